"""The base class of the response families."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from slopewise.data.profile import DataProfile
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.errors import InputError
from slopewise.families.derivatives import LikelihoodDerivatives
from slopewise.families.histograms import MarginalHistograms
from slopewise.families.links import Link
from slopewise.families.response import Response

# A row with a near-zero fitted likelihood would make IRLS diverge. Raising its working weight until its working
# residual is at most this shortens the steps, and does not change the solution.
MAX_WORKING_RESIDUAL = 30.0
# Constant weights cannot be raised, so the working residual itself is capped, far above any that a good fit leaves.
_MAX_CONSTANT_WEIGHT_RESIDUAL = 1e4
# An out-of-range mean is clipped to this distance from the bound, as a fraction of the response mean's distance.
_MIN_BOUNDARY_MARGIN = 0.01
# `variance_margin` is this many relative standard errors of a fitted mean.
_MARGIN_STANDARD_ERRORS = 1.5
# The upper limit of `variance_margin`.
_MAX_VARIANCE_MARGIN = 0.7
# Above this `variance_margin`, the fitted means of a mostly zero response approach zero by chance.
_SPARSE_RESPONSE_MARGIN = 0.2

# A pass over the training rows. It sums a function of each chunk's fitted means and the chunk.
type FittedRowsPass = Callable[[Callable[[np.ndarray, Chunk], MarginalHistograms]], MarginalHistograms]


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution with its link, where Var(y) = dispersion · `compute_variance(mean)`."""

    link: Link
    # The overall mean of the response.
    response_mean: float = 1.0
    # The variance function is evaluated at least this far inside `mean_bounds`, as the `margin` of `clip_mean`.
    variance_margin: float = _MIN_BOUNDARY_MARGIN
    # Whether rows are weighted as if the link were canonical, so that the score sums the raw residuals.
    canonical_weights: bool = False
    # The fraction of rows with a nonzero response.
    nonzero_fraction: float = 1.0
    mean_exposure: float = 1.0
    # Whether every response value is an integer.
    integer_response: bool = True
    # Whether the family's parameters have been estimated, or still have their initial values.
    parameters_estimated: bool = False

    name: ClassVar[str]
    # The supported links.
    link_names: ClassVar[tuple[str, ...]] = ("log", "identity", "sqrt")
    mean_bounds: ClassVar[tuple[float, float]] = (0.0, np.inf)
    # Whether the variance function is constant, so that any heteroscedasticity is estimated from the data.
    constant_variance: ClassVar[bool] = False
    # The text appended to the response's name when there is an exposure. Empty if the family accepts no exposure.
    exposure_suffix: ClassVar[str] = ""
    # The minimum difference between two response values: 1 for counts, 0 for a continuous response.
    response_resolution: ClassVar[float] = 0.0
    # What the fit estimates: the key of a `Target` in `models.targets`.
    target_name: ClassVar[str] = "mean"
    # K, the number of linear predictors in `compute_derivatives`.
    linear_predictor_count: ClassVar[int] = 1
    # For a non-smooth score, the tolerance on the last IRLS step, in squared standard errors per degree of freedom.
    step_tolerance: ClassVar[float] = 0.0
    # The number of estimated family parameters, including the dispersion.
    parameter_count: ClassVar[int] = 1

    @abstractmethod
    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Compute the variance function V(mean)."""

    @abstractmethod
    def validate_response(self, response: Response) -> Response:
        """Return `response` encoded for fitting. Raise `InputError` if it is outside the family's support."""

    @abstractmethod
    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Compute each row's deviance, without its sample weight."""

    @abstractmethod
    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        """Compute each row's log density, without its sample weight. `dispersion` is the mean deviance."""

    def compute_row_variance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Compute exposure · Var(y / exposure) for each row, at unit dispersion."""
        return self.compute_variance(mean)

    def with_quantile(self, quantile: float | None) -> Family:
        """Return the family that fits `quantile`. Families other than `Quantile` accept only None or 0.5."""
        if quantile is not None and quantile != 0.5:
            raise InputError(f"quantile is {quantile!r}, but the family is {self.name}. Use family='quantile'.")
        return self

    def format_target_name(self, response_name: str) -> str:
        """Return the name of the fitted quantity, such as "median price"."""
        return response_name

    def format_parameter_note(self) -> str:
        """Return the summary's sentence on the estimated family parameters, or an empty string."""
        return ""

    def check_roles(self, roles: Collection[str], is_partitioned: bool) -> None:
        """Raise `InputError` unless the family accepts these optional fields of `Chunk`, and partitioned rows if so."""
        if "exposure" in roles and not self.exposure_suffix:
            raise InputError("An exposure is for counts. Choose a family such as poisson or binomial, or use weights.")
        if "event" in roles:
            raise InputError("event is for censored times. Use family='cox'.")

    def compute_response_mean(self, profile: DataProfile) -> float:
        """Compute the `response_mean`, at whose link the linear predictor is centered."""
        return float(profile.response_total / profile.total_weight)

    def fit_null_model(self, rows: ChunkedRows, profile: DataProfile) -> float:
        """Return the fitted value of the intercept-only model."""
        response_sum, exposure_sum = rows.map_reduce(
            lambda chunk: np.array([chunk.weights @ chunk.y, np.sum(chunk.weights * chunk.exposures)])
        )
        return float(response_sum / exposure_sum)

    def has_known_dispersion(self, is_binary: bool) -> bool:
        """Return whether the dispersion is 1 by construction, as for a binary response under its own variance."""
        return is_binary and not self.canonical_weights

    @property
    def models_mean(self) -> bool:
        """Whether the fit estimates the response's mean, so that the variance function describes its residuals."""
        return self.target_name == "mean"

    @property
    def variance_power(self) -> float:
        """The p for which V(mean) is proportional to mean^p as the mean tends to zero."""
        return 1.0

    @property
    def exposure_exponent(self) -> float:
        """The k for which the shape of a rate's distribution depends on the row only through mean·exposure^k.

        It is 0 if prediction intervals need no such adjustment.
        """
        return 0.0

    @property
    def is_least_squares(self) -> bool:
        """Whether one weighted least-squares solve gives the fit, without IRLS iterations."""
        return self.constant_variance and self.link.is_identity

    @property
    def has_constant_weights(self) -> bool:
        """Whether the working weights are independent of η."""
        return self.is_least_squares

    @property
    def has_event_count_weights(self) -> bool:
        """Whether the working weights are event counts and η is dimensionless, so priors can have a fixed scale."""
        return bool(self.response_resolution and not self.link.has_units)

    @property
    def has_incidental_bias(self) -> bool:
        """Whether an unpenalized intercept for each of many small levels inflates the other effects."""
        return False

    @cached_property
    def weight_normalizer(self) -> float:
        """The divisor that makes the working weights independent of the response's unit. It is 1 for event counts."""
        return 1.0 if self.has_event_count_weights else self._compute_weight_at_response_mean()

    def _compute_weight_at_response_mean(self) -> float:
        """Compute the IRLS weight (dμ/dη)² / V(μ) at μ = `response_mean`."""
        mean = np.asarray(self.response_mean)
        return float(self.link.compute_mean(self.link(mean), 1) ** 2 / self.compute_variance(mean))

    def remove_precision_weights(self) -> Family | None:
        """Return the family of a debiasing step, whose score does not favor low-variance rows. None means no step.

        The score of a count or binary response keeps its weights, since the priors' scale depends on them.
        """
        if self.link.name == "log" and self.models_mean and not self.has_event_count_weights:
            return replace(self, canonical_weights=True)
        return self

    def compute_min_dispersion(self, separated_fraction: float) -> float:
        """Compute a lower bound on the variance of the weighted working residuals, outside the separated rows.

        A response that is zero with probability P has a squared coefficient of variation of at least P/(1 − P).
        Without the bound, a fit that drives most rows' means to zero would underestimate the dispersion.
        """
        if self.response_resolution and self.has_event_count_weights and self.integer_response:
            return max(1 - self.response_mean * self.mean_exposure, 0.0)
        if self.is_least_squares or not self.models_mean:
            return 0.0
        # Zeros that the predictors determine are not noise, so the bound is positive only if most rows are zero.
        zero_excess = max(1 - 2 * self.nonzero_fraction / max(1 - separated_fraction, _MIN_BOUNDARY_MARGIN), 0.0)
        mean = np.asarray(self.response_mean)
        min_variance = zero_excess / self.nonzero_fraction * self.mean_exposure * mean**2
        return float(min_variance / self.compute_variance(mean) / self.weight_normalizer)

    def estimate_response_moments(
        self, rows: ChunkedRows, row_count: int, parameter_count: int, has_many_levels: bool
    ) -> Family:
        """Return the family with the fields that describe the response in `rows`, except `response_mean`.

        Under a link that `has_units`, a fitted mean can reach its bound by chance, where its weight is unbounded. So
        `variance_margin` is about the relative standard error of a mean fitted with `parameter_count` parameters.
        If the model `has_many_levels`, or few rows are nonzero, the fitted means are too noisy to define weights. A
        link that `has_units`, or any link with a constant variance, then gets `canonical_weights`.
        """
        if self.is_least_squares or not self.models_mean:
            return self

        def sum_moments(chunk: Chunk) -> np.ndarray:
            exposure = np.broadcast_to(chunk.exposures, len(chunk))
            squared_deviations = (chunk.rate / self.response_mean - 1) ** 2
            return np.array(
                [np.count_nonzero(chunk.y), exposure.sum(), exposure**2 @ squared_deviations, np.sum(chunk.y % 1)]
            )

        nonzero_count, total_exposure, sum_of_squares, fractional_part_sum = rows.map_reduce(sum_moments).tolist()
        relative_error = (parameter_count * sum_of_squares) ** 0.5 / total_exposure
        margin = float(np.clip(_MARGIN_STANDARD_ERRORS * relative_error, _MIN_BOUNDARY_MARGIN, _MAX_VARIANCE_MARGIN))
        has_noisy_means = has_many_levels or (2 * nonzero_count < row_count and margin > _SPARSE_RESPONSE_MARGIN)
        return replace(
            self,
            variance_margin=margin,
            canonical_weights=has_noisy_means and (self.link.has_units or self.constant_variance),
            nonzero_fraction=nonzero_count / row_count,
            integer_response=not fractional_part_sum,
            mean_exposure=total_exposure / row_count,
        )

    def clip_mean(self, mean: np.ndarray, margin: float = _MIN_BOUNDARY_MARGIN) -> np.ndarray:
        """Clip `mean` to the interior of `mean_bounds`, if the link does not already keep it there.

        `margin` is the minimum distance from a bound, as a fraction of the distance of `response_mean` from it.
        """
        lower, upper = self.mean_bounds
        if lower == -np.inf or (not self.link.has_units and (upper == np.inf or self.link.name != "log")):
            return mean
        min_mean = (margin if self.link.has_units else _MIN_BOUNDARY_MARGIN) * self.response_mean
        max_mean = upper - margin * (1 - self.response_mean) if upper < np.inf else None
        return mean.clip(min_mean, max_mean)

    def compute_initial_eta(self, y: np.ndarray) -> np.ndarray:
        """Compute each row's starting value of η for IRLS, of shape (K, n)."""
        return self.link(np.maximum((y + self.response_mean) / 2, self.response_mean / 10))[None]

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray, chunk: Chunk) -> LikelihoodDerivatives:
        """Compute the log likelihood's gradient and negative Hessian at the linear predictors `eta`, of shape (K, n).

        `y` is the response per unit of exposure. This default is the quasi-likelihood of `compute_variance` for K = 1:
        the gradient (y − μ)·μ′/V(μ) and the information μ′²/V(μ), both divided by `weight_normalizer`.
        """
        if self.canonical_weights:
            return self._compute_canonical_derivatives(eta[0], y)
        link, valid_eta = self.link, eta[0]
        if link.has_units:
            max_mean = None if link.is_increasing else np.maximum(y, self.response_mean) / _MIN_BOUNDARY_MARGIN
            valid_eta = link(link.compute_mean(eta[0]).clip(_MIN_BOUNDARY_MARGIN * self.response_mean, max_mean))
        mean = link.compute_mean(valid_eta)
        mean_derivative = link.compute_mean(valid_eta, 1)
        variance = self.compute_row_variance(self.clip_mean(mean, self.variance_margin), chunk)
        score_per_residual = mean_derivative / (variance * self.weight_normalizer)
        score = (y - mean) * score_per_residual
        information = mean_derivative * score_per_residual
        if self.has_constant_weights:
            score = np.minimum(score, _MAX_CONSTANT_WEIGHT_RESIDUAL * information)
        elif not link.has_units:
            information = np.maximum(information, np.abs(score) / MAX_WORKING_RESIDUAL)
        if link.has_units:  # outside the mean's valid range, the log likelihood continues as a quadratic
            score += information * (valid_eta - eta[0])
        return LikelihoodDerivatives.from_single_predictor(score, information)

    def _compute_canonical_derivatives(self, eta: np.ndarray, y: np.ndarray) -> LikelihoodDerivatives:
        """Compute the derivatives for V(μ) ∝ |dμ/dη|, which makes the loss convex in η."""
        link = self.link
        reference_derivative = link.compute_mean(link(np.asarray(self.response_mean)), 1)
        # Near the end of η's range the mean is extrapolated linearly, so that every row has a finite solution.
        min_mean = np.asarray(_MIN_BOUNDARY_MARGIN * self.response_mean)
        if link.is_identity:
            clipped_eta = eta
        elif link.is_increasing:
            clipped_eta = np.maximum(eta, link(min_mean))
        else:
            max_mean = np.maximum(y, self.response_mean) / _MIN_BOUNDARY_MARGIN
            clipped_eta = eta.clip(link(max_mean), link(min_mean))
        mean_derivative = link.compute_mean(clipped_eta, 1)
        residuals = y - link.compute_mean(clipped_eta) - mean_derivative * (eta - clipped_eta)
        information = mean_derivative / reference_derivative
        score = residuals / reference_derivative
        if not link.has_units:
            information = np.maximum(information, np.abs(score) / MAX_WORKING_RESIDUAL)
        return LikelihoodDerivatives.from_single_predictor(score, information)

    def estimate_parameters(self, sum_over_rows: FittedRowsPass) -> tuple[Family, float] | None:
        """Return the family with maximum-likelihood parameters, and the relative change that they make to V(μ).

        Return None if the only parameter is the dispersion.
        """
        return None

    def compute_observed_and_expected(
        self, mean: np.ndarray, chunk: Chunk
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute each row's response, its expected value, and its variance at unit dispersion."""
        return chunk.y, mean * chunk.exposures, self.compute_row_variance(mean, chunk) * chunk.exposures

    def compute_conditional_log_likelihood(self, eta: np.ndarray, chunk: Chunk, level_edges: np.ndarray) -> float:
        """Compute the log likelihood with the levels' intercepts conditioned out.

        Level k has the rows `level_edges[k]` to `level_edges[k + 1]`, in descending order of y.
        Only a family that `has_incidental_bias` implements this.
        """
        raise NotImplementedError

    def compute_averaging_weights(self, chunk: Chunk) -> np.ndarray:
        """Compute each row's weight in averages over the rows."""
        return chunk.weights

    def count_trials(self, rows: ChunkedRows) -> float:
        """Count the Bernoulli trials that `rows` aggregate, whose variance is known. Return 0 if there are none."""
        return 0.0

    def compute_trial_pearson_squares(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Compute the mean squared Pearson residual of each row's trials, where `y` is the proportion of successes.

        Only a family that overrides `count_trials` implements this.
        """
        raise NotImplementedError

    def stabilize_squared_residuals(self, observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Estimate each row's variance from its `observed` squared residual and the model's `expected` value of it.

        Where large residuals are rare and none occurs, `observed` alone underestimates the variance.
        """
        return observed if self.constant_variance else (observed + expected) / 2
