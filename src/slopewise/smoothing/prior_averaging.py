"""The model-averaged prior of one term, from its likelihood with the other terms integrated out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.linalg.dense import compute_cholesky, compute_low_rank_factor, solve_transposed_triangular
from slopewise.smoothing.evidence import compute_candidate_posteriors
from slopewise.smoothing.priors import CandidatePriors, PenalizedBlock

# A direction of the prior with fewer effective degrees of freedom than this is omitted from the solve.
_MIN_DIRECTION_EDF = 0.02
# Curvature with weak evidence is mostly noise. The estimate keeps half of it at this Bayes factor against a line.
_HALF_SHRINKAGE_BAYES_FACTOR = 0.85
# The prior on the logarithm of a term's fraction of the response's sum of squares is flat between these fractions.
_VARIANCE_FRACTION_RANGE = (0.005, 0.5)
# Below and above that range, its density decays exponentially at these rates.
_TAIL_DECAY_RATES = (0.5, 0.2)
# The log evidence by which a curve with a lack-of-fit component must exceed the curve alone.
_LACK_OF_FIT_LOG_EVIDENCE = 3.0
# The search for lack of fit starts from a pilot curve with this many weakly penalized functions.
_PILOT_FUNCTION_COUNT = 4
# The maximum signal-to-noise ratio of the pilot's prior. In an exact fit, a wider one would magnify rounding error.
_MAX_PILOT_SIGNAL_TO_NOISE = 1e10


@dataclass(frozen=True)
class QuadraticLoss:
    """The residual sum of squares in a term's coordinates d: `sum_of_squares` − 2·`score`ᵀd + dᵀ·`precision`·d."""

    precision: np.ndarray
    score: np.ndarray
    sum_of_squares: float

    def marginalize_component(self, covariance_factor: np.ndarray, dof: float) -> tuple[QuadraticLoss, float]:
        """Integrate out an additive component of d with this prior `covariance_factor`.

        Return the remaining loss, and the component's log evidence if the noise variance has `dof` degrees of freedom.
        """
        cross_precision = covariance_factor.T @ self.precision
        cholesky_factor = compute_cholesky(cross_precision @ covariance_factor + np.eye(len(cross_precision)))
        cross_products = np.column_stack([cross_precision, covariance_factor.T @ self.score])
        whitened = solve_transposed_triangular(cholesky_factor, cross_products)
        explained_gram = whitened.T @ whitened
        r_squared = min(explained_gram[-1, -1] / self.sum_of_squares, 1 - 1e-13)
        marginal_loss = QuadraticLoss(
            self.precision - explained_gram[:-1, :-1],
            self.score - explained_gram[:-1, -1],
            self.sum_of_squares * (1 - r_squared),
        )
        log_evidence = -np.log(cholesky_factor.diagonal()).sum() - dof / 2 * np.log1p(-r_squared)
        return marginal_loss, log_evidence


@dataclass(frozen=True)
class AveragedPrior:
    """A term's candidate priors averaged by posterior probability, in its coordinates and over the noise variance."""

    covariance: np.ndarray
    # A factor of `covariance` truncated to the directions that the data inform. The solve uses this.
    covariance_factor: np.ndarray
    # The average of the candidates' posterior means.
    posterior_mean: np.ndarray
    # The `precision` of the `QuadraticLoss` from which this prior was estimated.
    data_precision: np.ndarray
    # The prior mean with which `covariance_factor` reproduces `posterior_mean`.
    offset: np.ndarray
    edf: float
    # The posterior probability of each candidate. The remainder is the probability that the term is absent.
    candidate_weights: np.ndarray
    # The τ of each candidate.
    candidate_scales: np.ndarray
    residual_sum_of_squares: float = 0.0
    log_evidence: float = 0.0
    # If the term has a lack-of-fit component, its covariance factor, in the rows of the block's `lack_of_fit`.
    lack_of_fit_factor: np.ndarray | None = None
    # The candidates' posterior means less `posterior_mean`, a row each, times the roots of their probabilities.
    mean_deviations: np.ndarray | None = None

    @classmethod
    def from_covariance(cls, covariance: np.ndarray, data_precision: np.ndarray) -> AveragedPrior:
        """Return a fixed zero-mean prior, which is not estimated from the response."""
        factor, edf = _compute_truncated_prior_factor(covariance, data_precision)
        zeros = np.zeros(len(covariance))
        return cls(covariance, factor, zeros, data_precision, zeros, edf, np.ones(1), np.ones(1))

    def build_factor_with_lack_of_fit(self, block: PenalizedBlock) -> np.ndarray:
        """Return a covariance factor of the sum of the term and its lack-of-fit component."""
        if self.lack_of_fit_factor is None:
            return self.covariance_factor
        assert block.lack_of_fit is not None
        return np.hstack([self.covariance_factor, block.lack_of_fit.candidates.factor_rows.T @ self.lack_of_fit_factor])

    def add_covariance(self, extra_factor: np.ndarray) -> AveragedPrior:
        """Return the zero-mean prior whose covariance is larger by `extra_factor @ extra_factor.T`."""
        covariance = self.covariance + extra_factor @ extra_factor.T
        factor, edf = _compute_truncated_prior_factor(covariance, self.data_precision)
        return replace(self, covariance=covariance, covariance_factor=factor, edf=edf, offset=np.zeros(len(factor)))

    def compute_offset_covariance(self, noise_variance: float) -> np.ndarray:
        """Compute the covariance of an error in `offset` that stands for what a solve with `covariance_factor` ignores.

        That is the directions that the factor omits, and the spread of the candidates' means. With the factor F and
        the data precision A, the offset (I + FFᵀA)δ moves the estimate by δ.
        """
        factor = self.covariance_factor
        covariance = noise_variance * (self.covariance - factor @ factor.T)
        if self.mean_deviations is None:
            return covariance
        offsets = self.mean_deviations + self.mean_deviations @ self.data_precision @ factor @ factor.T
        return covariance + offsets.T @ offsets


# Each block's prior, by its key.
type BlockPriors = Mapping[Any, AveragedPrior]


@dataclass(frozen=True)
class PriorAverager:
    """The estimator of one block's prior, with the quantities that do not change between sweeps."""

    block: PenalizedBlock
    # The Gram matrix of the block's coordinates, before the other terms are integrated out.
    block_gram: np.ndarray
    # The degrees of freedom of the noise variance.
    dof: float
    # The upper bound on τ.
    max_scale: float
    # The response's sum of squares.
    total_sum_of_squares: float

    def estimate_prior(
        self, loss: QuadraticLoss, max_rank: int, is_first_sweep: bool, previous_prior: AveragedPrior | None
    ) -> AveragedPrior:
        """Average the block's candidates, with a lack-of-fit component if the evidence for one is strong.

        Each candidate is truncated to `max_rank` rows. The lack of fit and the curve are estimated alternately,
        starting from `previous_prior` if that has a lack-of-fit component.
        """
        curve_only = self._average_candidates(self.block.candidates, loss, max_rank, is_first_sweep)
        if self.block.lack_of_fit is None:
            return curve_only
        error_candidates = self.block.lack_of_fit.candidates
        if previous_prior is not None and previous_prior.lack_of_fit_factor is not None:
            curve_factor = previous_prior.covariance_factor
            iteration_count = 1
        else:
            curve_factor = self._build_pilot_curve_factor(loss)
            iteration_count = 2
        for _ in range(iteration_count):
            error_loss, _ = loss.marginalize_component(curve_factor, self.dof)
            error_prior = self._average_candidates(error_candidates, error_loss, len(self.block_gram), False)
            if error_prior.log_evidence < _LACK_OF_FIT_LOG_EVIDENCE:
                return curve_only
            (error_scale,) = error_prior.candidate_scales
            error_factor = np.sqrt(error_scale) * np.eye(len(error_candidates.factor_rows))
            curve_loss, error_log_evidence = loss.marginalize_component(
                error_candidates.factor_rows.T @ error_factor, self.dof
            )
            curve_prior = self._average_candidates(self.block.candidates, curve_loss, max_rank, is_first_sweep)
            curve_factor = curve_prior.covariance_factor
        if error_log_evidence + curve_prior.log_evidence > curve_only.log_evidence + _LACK_OF_FIT_LOG_EVIDENCE:
            return replace(curve_prior, lack_of_fit_factor=error_factor)
        return curve_only

    def _build_pilot_curve_factor(self, loss: QuadraticLoss) -> np.ndarray:
        """Return the first candidate's smoothest functions, scaled to explain up to the response's sum of squares."""
        functions = self.block.candidates.get_factor(0)[:_PILOT_FUNCTION_COUNT].T
        signal_to_noise = min(self.total_sum_of_squares * self.dof / loss.sum_of_squares, _MAX_PILOT_SIGNAL_TO_NOISE)
        leading_norm = functions[:, 0] @ self.block_gram @ functions[:, 0]
        return functions * np.sqrt(min(signal_to_noise / (leading_norm + 1e-300), self.max_scale))

    def _average_candidates(
        self, candidates: CandidatePriors, loss: QuadraticLoss, max_rank: int, is_first_sweep: bool
    ) -> AveragedPrior:
        min_fraction, max_fraction = _VARIANCE_FRACTION_RANGE
        lower_rate, upper_rate = _TAIL_DECAY_RATES
        total = self.total_sum_of_squares
        size_prior = np.log(min_fraction * total), lower_rate, np.log(max_fraction * total), upper_rate
        transform = candidates.shared_transform
        weights, scales, explained, means, log_evidence = compute_candidate_posteriors(
            (candidates.factor_rows, candidates.shared_rows),
            (loss.precision, transform @ loss.precision @ transform.T),
            (loss.score, transform @ loss.score),
            (self.block_gram, transform @ self.block_gram @ transform.T),
            candidates.row_ranges,
            candidates.parent_indices,
            candidates.log_mass,
            candidates.log_null_mass,
            loss.sum_of_squares,
            self.dof,
            self.max_scale,
            size_prior,
            max_rank,
            is_first_sweep,
        )
        shared_start = len(candidates.factor_rows)
        shared_weights = weights * (candidates.row_ranges[:, 0] >= shared_start)
        unshared_weights = weights - shared_weights
        # The last row is the mean of the absent term.
        candidate_means = np.zeros((len(weights) + 1, len(loss.score)))
        candidate_means[:-1] = means[:, : len(loss.score)]
        covariance = _sum_scaled_covariances(candidates.factor_rows, candidates.row_ranges, unshared_weights * scales)
        if shared_weights.any():
            shared_ranges = candidates.row_ranges - shared_start
            shared_covariance = _sum_scaled_covariances(candidates.shared_rows, shared_ranges, shared_weights * scales)
            shared_indices = np.flatnonzero(shared_weights)
            candidate_means[shared_indices] = means[shared_indices, : len(transform)] @ transform
            covariance += transform.T @ shared_covariance @ transform
        probabilities = np.append(weights, max(1 - weights.sum(), 0.0))
        mean = probabilities @ candidate_means
        if self.block.may_be_linear:
            nonlinear_mass = max(1 - math.exp(candidates.log_null_mass), 0.5)
            linear_bayes_factor = math.exp(-log_evidence) * nonlinear_mass / max(weights.sum(), 1e-100)
            mean /= 1 + min(_HALF_SHRINKAGE_BAYES_FACTOR * linear_bayes_factor, 1e100) ** 3
        factor, edf = _compute_truncated_prior_factor(covariance, loss.precision)
        return AveragedPrior(
            covariance=covariance,
            covariance_factor=factor,
            posterior_mean=mean,
            data_precision=loss.precision,
            offset=mean - factor @ (factor.T @ (loss.score - loss.precision @ mean)),
            edf=edf,
            candidate_weights=weights,
            candidate_scales=scales,
            residual_sum_of_squares=loss.sum_of_squares - weights @ explained,
            log_evidence=log_evidence,
            mean_deviations=((candidate_means - mean) * np.sqrt(probabilities)[:, None])[probabilities > 0],
        )


def _sum_scaled_covariances(factor_rows: np.ndarray, row_ranges: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Compute Σ scales[k]·CₖᵀCₖ, where Cₖ is the range `row_ranges[k]` of `factor_rows`."""
    is_used = scales > 0
    starts, stops = row_ranges[is_used].T
    lengths = stops - starts
    row_indices = np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths)
    factor = factor_rows.take(row_indices, axis=0)
    factor *= np.sqrt(scales[is_used]).repeat(lengths)[:, None]
    return factor.T @ factor


def _compute_truncated_prior_factor(covariance: np.ndarray, data_precision: np.ndarray) -> tuple[np.ndarray, float]:
    """Compute a factor of `covariance` in only the directions that the data inform, and their effective dof."""
    tie_breaker = 1 + np.arange(len(covariance))[:, None] / 4096  # or rounding would choose between equal pivots
    tolerance = 1e-14 * covariance.diagonal().max()
    factor = compute_low_rank_factor(covariance * tie_breaker * tie_breaker.T, tolerance) / tie_breaker
    if not factor.shape[1]:
        return factor, 0.0
    information_factor = compute_low_rank_factor(factor.T @ data_precision @ factor, _MIN_DIRECTION_EDF)
    if not information_factor.shape[1]:
        return factor[:, :0], 0.0
    cholesky_factor = compute_cholesky(information_factor.T @ information_factor)
    orthonormal_directions = solve_transposed_triangular(cholesky_factor, information_factor.T).T
    # With R the Cholesky factor, the information in those directions is RRᵀ, and edf = trace(Rᵀ(RRᵀ + I)⁻¹R).
    posterior_precision = cholesky_factor @ cholesky_factor.T
    posterior_precision.flat[:: len(posterior_precision) + 1] += 1
    whitened = solve_transposed_triangular(compute_cholesky(posterior_precision), cholesky_factor)
    return factor @ orthonormal_directions, float(np.vdot(whitened, whitened))
