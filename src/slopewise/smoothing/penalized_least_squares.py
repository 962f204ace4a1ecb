"""Penalized least squares under given priors, from the Gram matrix of the design F and the response y."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from slopewise.linalg.dense import (
    BlockTransforms,
    assemble_block_transforms,
    compute_cholesky,
    compute_covariance_factor,
    estimate_rss_rounding_error,
    invert_triangular,
    solve_transposed_triangular,
    transform_gram,
)
from slopewise.smoothing.prior_averaging import BlockPriors
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.smoothing.selection import NoiseModel


@dataclass(frozen=True)
class PenalizedSolution:
    """A ridge regression on the columns F @ `directions`."""

    # The coefficients of F: `offset + directions @ direction_coefficients`.
    coefficients: np.ndarray
    offset: np.ndarray
    directions: np.ndarray
    # The diagonal prior precision of `direction_coefficients`, over the noise precision.
    precision: np.ndarray
    # W, where WWᵀ is the inverse of the penalized normal matrix of the directions.
    covariance_factor: np.ndarray
    noise_variance: float
    edf: float
    # The log marginal likelihood, up to a constant.
    log_evidence: float
    direction_coefficients: np.ndarray
    # The last so many directions are lack of fit, which counts as error and is excluded from every estimand.
    lack_of_fit_count: int = 0

    @property
    def is_signal(self) -> np.ndarray:
        """The mask of the `directions` that are not lack of fit."""
        direction_count = len(self.direction_coefficients)
        return np.arange(direction_count) < direction_count - self.lack_of_fit_count

    @property
    def signal_directions(self) -> np.ndarray:
        """`directions`, with the lack-of-fit columns set to zero."""
        return self.directions * self.is_signal

    @property
    def signal_coefficients(self) -> np.ndarray:
        """`coefficients`, without the lack of fit."""
        if not self.lack_of_fit_count:
            return self.coefficients
        return self.offset + self.signal_directions @ self.direction_coefficients


def _compute_log_evidence_from_cholesky(
    cholesky_factor: np.ndarray, penalized_rss: float, precision: np.ndarray, noise: NoiseModel
) -> float:
    if noise.is_variance_known:
        half_deviance = penalized_rss / 2
    else:
        half_deviance = _compute_residual_dof(precision, noise) / 2 * np.log(penalized_rss)
    return float(-np.log(cholesky_factor.diagonal()).sum() - half_deviance / noise.design_effect)


def _compute_residual_dof(precision: np.ndarray, noise: NoiseModel) -> float:
    """Compute the REML degrees of freedom. A direction with a `precision` below 1 counts as unpenalized."""
    return max(noise.available_dof - np.count_nonzero(precision < 1), 1.0)


def _factorize_normal_equations(gram: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return R with RᵀR = FᵀF + diag(`precision`), the whitened score R⁻ᵀFᵀy, and the penalized sum of squares."""
    cholesky_factor = compute_cholesky(gram[:-1, :-1] + np.diag(precision))
    whitened_score = solve_transposed_triangular(cholesky_factor, gram[:-1, -1:])[:, 0]
    penalized_rss = max(gram[-1, -1] - whitened_score @ whitened_score, 0.0) + estimate_rss_rounding_error(gram)
    return cholesky_factor, whitened_score, penalized_rss


def compute_log_evidence(gram: np.ndarray, precision: np.ndarray, noise: NoiseModel) -> float:
    """Compute the `log_evidence` that `solve_ridge` would give if its directions were the columns of F."""
    cholesky_factor, _, penalized_rss = _factorize_normal_equations(gram, precision)
    return _compute_log_evidence_from_cholesky(cholesky_factor, penalized_rss, precision, noise)


def solve_ridge(
    gram: np.ndarray,
    transforms: BlockTransforms,
    precision: np.ndarray,
    noise: NoiseModel,
    offset: np.ndarray | None = None,
) -> PenalizedSolution:
    """Minimize ‖y − Fβ‖² + Σ precision·c² over β = offset + directions @ c, from the `gram` of [F, y].

    The directions are the columns of `transforms`. The evidence and the noise variance are those for a zero `offset`.
    """
    column_count = len(gram) - 1
    directions = assemble_block_transforms(column_count, transforms)
    offset = np.zeros(column_count) if offset is None else offset
    direction_gram = transform_gram(gram, transforms)
    cholesky_factor, whitened_score, penalized_rss = _factorize_normal_equations(direction_gram, precision)
    covariance_factor = invert_triangular(cholesky_factor)
    offset_score = offset @ gram[:-1, :-1] @ directions @ covariance_factor
    direction_coefficients = covariance_factor @ (whitened_score - offset_score)
    edf = len(precision) - precision @ np.einsum("ij,ij->i", covariance_factor, covariance_factor)
    if noise.is_variance_known:
        dispersion = 1.0
    else:
        dispersion = max(penalized_rss / _compute_residual_dof(precision, noise), noise.min_variance)
    return PenalizedSolution(
        coefficients=offset + directions @ direction_coefficients,
        offset=offset,
        directions=directions,
        precision=precision,
        covariance_factor=covariance_factor,
        noise_variance=float(noise.design_effect * dispersion),
        edf=float(edf),
        log_evidence=_compute_log_evidence_from_cholesky(cholesky_factor, penalized_rss, precision, noise),
        direction_coefficients=direction_coefficients,
    )


def solve_with_block_priors(
    gram: np.ndarray,
    unpenalized_functions: np.ndarray,
    unpenalized_precision: float,
    blocks: Sequence[PenalizedBlock],
    priors: BlockPriors,
    noise: NoiseModel,
) -> PenalizedSolution:
    """Solve with each block under its prior, and `unpenalized_functions` under the small `unpenalized_precision`."""
    offset = np.zeros(len(unpenalized_functions))
    for block in blocks:
        offset[block.columns] += block.transform @ priors[block.key].offset
    prior_factors = [(block.columns, block.transform @ priors[block.key].covariance_factor) for block in blocks]
    lack_of_fit_factors = compute_lack_of_fit_factors(blocks, priors)
    transforms = [(slice(None), unpenalized_functions), *prior_factors, *lack_of_fit_factors]
    precision = np.ones(sum(transform.shape[1] for _, transform in transforms))
    precision[: unpenalized_functions.shape[1]] = unpenalized_precision
    solution = solve_ridge(gram, transforms, precision, noise, offset)
    return replace(solution, lack_of_fit_count=sum(factor.shape[1] for _, factor in lack_of_fit_factors))


def compute_lack_of_fit_factors(
    blocks: Sequence[PenalizedBlock], priors: BlockPriors
) -> list[tuple[slice, np.ndarray]]:
    """For each block with a lack-of-fit component, return its columns and the covariance factor in them."""
    factors = []
    for block in blocks:
        factor = priors[block.key].lack_of_fit_factor
        if block.lack_of_fit and factor is not None:
            factors.append((block.columns, block.lack_of_fit.spline_coefficients.T @ factor))
    return factors


def compute_smoothing_error_factor(
    gram: np.ndarray, blocks: Sequence[PenalizedBlock], priors: BlockPriors, solution: PenalizedSolution
) -> np.ndarray:
    """Compute a covariance factor of the coefficients' error from solving under one truncated prior for each block.

    Each column is an error in a prior's offset, less the part of it that the solve would correct.
    """
    offset_factors = []
    for block in blocks:
        factor = compute_covariance_factor(priors[block.key].compute_offset_covariance(solution.noise_variance))
        offset_factors.append((block.columns, block.transform @ factor))
    whitened_gram = (solution.directions @ solution.covariance_factor).T @ gram[:-1, :-1]
    block_scores = [whitened_gram[:, columns] @ factor for columns, factor in offset_factors]
    whitened_scores = np.hstack([np.empty((len(whitened_gram), 0)), *block_scores])
    estimates = solution.signal_directions @ solution.covariance_factor @ whitened_scores
    return assemble_block_transforms(len(gram) - 1, offset_factors) - estimates
