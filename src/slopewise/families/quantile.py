"""Quantile regression by a smoothed check loss (Fernandes, Guerre and Horta, 2021)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import ndtr

from slopewise.data.profile import DataProfile
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.errors import InputError
from slopewise.families.derivatives import LikelihoodDerivatives
from slopewise.families.family import Family
from slopewise.families.links import Identity
from slopewise.families.residual_histogram import ResidualHistogram
from slopewise.families.response import Response

# Added to |residual| in the exact check loss, as a fraction of the noise scale, to keep its weights finite.
_MAJORIZATION_EPSILON = 1e-5


@dataclass(frozen=True)
class Quantile(Family):
    """The conditional quantile at `level`, estimated by a check loss convolved with a Gaussian kernel."""

    level: float = 0.5
    # The function that gives each row's noise scale, and a typical value of that scale.
    noise_scale: Callable[[Chunk], np.ndarray] | None = None
    typical_scale: float = 1.0
    # The kernel's bandwidth, and the residuals' density at the quantile, both in units of a row's noise scale.
    bandwidth: float = 1.0
    density: float = 0.3
    # The target for the smoothed fraction of rows below the fit, which corrects `level` for the smoothing bias.
    adjusted_level: float = 0.5
    # A row's working weight is (typical_scale / noise_scale) to this power.
    weight_exponent: int = 2

    name = "quantile"
    link_names = ("identity",)
    mean_bounds = (-np.inf, np.inf)
    target_name = "quantile"
    step_tolerance = 0.02

    @property
    def tail_probability(self) -> float:
        """The probability of the smaller tail."""
        return min(self.level, 1 - self.level)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def validate_response(self, response: Response) -> Response:
        response.check_numeric()
        response.check_not_constant()
        if response.profile.has_binary_response:
            raise InputError(
                f"{response.column.name!r} takes two values, so its quantiles have no slope. Use family='binomial'."
            )
        return response

    def with_quantile(self, quantile: float | None) -> Quantile:
        if quantile is not None and not (isinstance(quantile, float | np.floating) and 0 < quantile < 1):
            raise InputError(f"quantile is {quantile!r}. Give a number between 0 and 1, such as 0.9.")
        return replace(self, level=float(quantile or 0.5))

    def format_target_name(self, response_name: str) -> str:
        return f"median {response_name}" if self.level == 0.5 else f"the {self.level:g} quantile of {response_name}"

    @property
    def has_constant_weights(self) -> bool:
        return True

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray, chunk: Chunk) -> LikelihoodDerivatives:
        assert self.noise_scale is not None
        scale = self.noise_scale(chunk)
        weights = (self.typical_scale / scale) ** self.weight_exponent
        step = (self.adjusted_level - ndtr((eta[0] - y) / (self.bandwidth * scale))) * scale / self.density
        return LikelihoodDerivatives.from_single_predictor(weights * step, weights)

    def remove_precision_weights(self) -> Family | None:
        return replace(self, weight_exponent=0)

    def fit_null_model(self, rows: ChunkedRows, profile: DataProfile) -> float:
        """Estimate the response's weighted quantile from a histogram of all rows."""
        lower, center, upper = np.quantile(profile.sample.y, [0.01, self.level, 0.99])
        scale = (upper - lower) / 10 or 1.0

        def sum_by_bin(chunk: Chunk) -> np.ndarray:
            standardized = (chunk.y - center) / scale
            summands = chunk.weights, chunk.weights * standardized
            return np.array([ResidualHistogram.from_residuals(standardized, summand).weights for summand in summands])

        # The mean of the quantile's bin is exact for tied values, unlike interpolation between bins.
        bin_weights, bin_sums = rows.map_reduce(sum_by_bin)
        bin_index = np.searchsorted(bin_weights.cumsum(), self.level * bin_weights.sum())
        return float(center + scale * bin_sums[bin_index] / bin_weights[bin_index])

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Compute each row's check loss, where `mean` is the fitted quantile."""
        return (chunk.y - mean) * (self.level - (chunk.y < mean))

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        """Compute each row's log density under the asymmetric Laplace distribution."""
        return np.log(self.level * (1 - self.level) / dispersion) - self.compute_deviance(mean, chunk) / dispersion


class ExactQuantile(Quantile):
    """The unsmoothed check loss, minimized by Hunter and Lange's majorization."""

    @property
    def has_constant_weights(self) -> bool:
        return False

    def remove_precision_weights(self) -> None:
        """The majorization's weights are not an information, so they give no Newton step."""

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray, chunk: Chunk) -> LikelihoodDerivatives:
        residuals = y - eta[0]
        weights = self.typical_scale / (np.abs(residuals) + _MAJORIZATION_EPSILON * self.typical_scale)
        score = weights * residuals + (2 * self.level - 1) * self.typical_scale
        return LikelihoodDerivatives.from_single_predictor(score, weights)


@dataclass(frozen=True)
class OneStepQuantile(Quantile):
    """A one-step estimator: a single Newton step from a consistent initial estimate.

    `start_values` gives each row's initial η, residual and step length. The working response does not depend on the
    current η, so the fit cannot interpolate the rows of a small level.
    """

    start_values: Callable[[Chunk], np.ndarray] | None = None

    def remove_precision_weights(self) -> None:
        """The estimate is already one step from its start, and a second would interpolate the small levels."""

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray, chunk: Chunk) -> LikelihoodDerivatives:
        assert self.start_values is not None
        initial_eta, residuals, step_length = self.start_values(chunk)
        gradient, negative_hessian = super().compute_derivatives(initial_eta[None], initial_eta + residuals, chunk)
        gradient = step_length * gradient + negative_hessian[0] * (initial_eta - eta)
        return LikelihoodDerivatives(gradient, negative_hessian)


FAMILY = Quantile(Identity())
