"""Estimation of the variances of random effects by restricted maximum likelihood (REML).

In coordinates v where a level's effects have the prior N(0, σ²I), let S = Σ vvᵀ/σ² over the levels, and let
E = Σ (I − posterior covariance/σ²) be their effective degrees of freedom. The restricted likelihood is stationary where
S = E, and multiplying the prior covariance by S/E converges to that point (MacKay's fixed-point iteration).
"""

from collections.abc import Sequence

import numpy as np

from slopewise.linalg.absorption import GroupSums, absorb_group_effects
from slopewise.smoothing.penalized_least_squares import PenalizedSolution, solve_ridge
from slopewise.smoothing.selection import NoiseModel

# The limit on fixed-point iterations. The last iterate is returned if it is reached.
_MAX_ITERATIONS = 150
# This fraction of a level is added to S, to keep a variance above zero, where a multiplicative update would stall.
_PSEUDO_LEVEL_COUNT = 2e-3
# The maximum prior variance, over the sampling variance of a typical level's mean.
_MAX_VARIANCE_RATIO = 1e8
# The variances of a random curve's functions fall as a power of their rank. This is the prior mean of the exponent.
_DECAY_PRIOR_MEAN = -5.0
# The prior precision of that exponent.
_DECAY_PRIOR_PRECISION = 0.25

# For each random curve of a set, the ranks of its functions by roughness. A linear function has rank 1.
type RoughnessRanks = Sequence[np.ndarray]


def make_initial_covariance_factor(level_grams: np.ndarray, ranks: RoughnessRanks) -> np.ndarray:
    """Return a diagonal factor in which the intercept's standard deviation is twice that of a typical level's mean."""
    relative_deviations = np.concatenate([[1.0], *(curve_ranks ** (_DECAY_PRIOR_MEAN / 2) for curve_ranks in ranks)])
    return np.diag(relative_deviations) * 2 / level_grams[:, 0, 0].mean() ** 0.5


def estimate_variance_components(
    sums: GroupSums,
    initial_factors: Sequence[np.ndarray],
    is_fixed: Sequence[bool],
    ranks: Sequence[RoughnessRanks],
    solution: PenalizedSolution,
    noise: NoiseModel,
    tolerance: float,
) -> tuple[list[np.ndarray], float]:
    """Estimate each set's covariance factor, with the priors of the other terms held at those of `solution`.

    A set's intercept and linear functions have an unstructured covariance, and its other functions are independent.
    Return the factors and the size of the first update. That size and `tolerance` are in squared standard errors.
    """
    direction_count = len(solution.precision)
    transform = np.zeros((len(sums.gram), direction_count + 1))
    transform[:-1, :-1] = solution.directions
    transform[:, -1] = np.append(-solution.offset, 1.0)
    sums = sums.transform_columns(transform)
    factors = list(initial_factors)
    update_sizes = []
    for _ in range(_MAX_ITERATIONS):
        absorption = absorb_group_effects(sums, factors, is_fixed)
        fit = solve_ridge(absorption.gram, [(slice(None), np.eye(direction_count))], solution.precision, noise)
        update_size = 0.0
        for s, effects in enumerate(absorption.compute_group_effects(fit.coefficients)):
            if is_fixed[s] and not ranks[s]:
                continue
            factor = absorption.covariance_factors[s]
            inverse_factor = np.linalg.inv(factor)
            projection = absorption.projection_coefficients[s]
            # A factor of the covariance that the effects inherit from the uncertainty of the coefficients.
            inherited = projection.reshape(-1, projection.shape[2])[:, :-1] @ fit.covariance_factor
            inherited = inherited.reshape(*projection.shape[:2], -1)
            inherited_covariance = np.tensordot(inherited, inherited, ((0, 2), (0, 2)))
            posterior_covariance = absorption.level_covariances[s].sum(axis=0) + inherited_covariance
            edf = len(effects) * np.eye(len(factor)) - inverse_factor @ posterior_covariance @ inverse_factor.T
            scatter = inverse_factor @ effects.T @ effects @ inverse_factor.T / fit.noise_variance
            max_variance = _MAX_VARIANCE_RATIO / sums.level_grams[s][:, 0, 0].mean()
            factors[s], set_size = _update_covariance_factor(factor, scatter, edf, is_fixed[s], ranks[s], max_variance)
            update_size += set_size
        update_sizes.append(update_size)
        if update_size < tolerance:
            break
    return factors, update_sizes[0]


def _update_covariance_factor(
    factor: np.ndarray, scatter: np.ndarray, edf: np.ndarray, is_fixed: bool, ranks: RoughnessRanks, max_variance: float
) -> tuple[np.ndarray, float]:
    """Update one set's `factor` from S (`scatter`) and E (`edf`). Return it, and the size of the update."""
    factor = factor.copy()
    update_size = 0.0
    intercept_rank = 0 if is_fixed else 1
    is_linear = np.concatenate([[intercept_rank], *ranks]) == 1
    if is_linear.any():
        linear = np.ix_(is_linear, is_linear)
        factor[linear], update_size = _update_unstructured_factor(
            factor[linear], scatter[linear], edf[linear], max_variance
        )
    start = 1
    for curve_ranks in ranks:
        is_nonlinear = curve_ranks > 1
        indices = start + np.flatnonzero(is_nonlinear)
        start += len(curve_ranks)
        if len(indices):
            diagonal = indices, indices
            factor[diagonal], curve_size = _update_power_law_standard_deviations(
                factor[diagonal], scatter[diagonal], edf[diagonal], curve_ranks[is_nonlinear], max_variance
            )
            update_size += curve_size
    return factor, update_size


def _update_unstructured_factor(
    factor: np.ndarray, scatter: np.ndarray, edf: np.ndarray, max_variance: float
) -> tuple[np.ndarray, float]:
    """Multiply the covariance by E^(−1/2)·S·E^(−1/2). Return its new factor, and the size of the update."""
    dof, eigenvectors = np.linalg.eigh(edf)
    dof = np.maximum(dof, _PSEUDO_LEVEL_COUNT / 2)
    identity = np.eye(len(dof))
    whitening = eigenvectors / np.sqrt(dof)
    ratio = whitening.T @ (scatter + _PSEUDO_LEVEL_COUNT * identity) @ whitening
    update_size = float(np.sum((ratio - identity) ** 2 * np.sqrt(np.outer(dof, dof)))) / 2
    rotated_factor = factor @ (whitening * np.sqrt(dof))
    variances, eigenvectors = np.linalg.eigh(rotated_factor @ ratio @ rotated_factor.T)
    return eigenvectors * np.sqrt(variances.clip(1e-10 * variances[-1], max_variance)), update_size


def _update_power_law_standard_deviations(
    standard_deviations: np.ndarray, scatter: np.ndarray, edf: np.ndarray, ranks: np.ndarray, max_variance: float
) -> tuple[np.ndarray, float]:
    """Take one scoring step for (a, b) in log variance = a + b·log(rank/2).

    The arguments hold the diagonal entries for one curve's nonlinear functions. Return their new standard deviations,
    and the size of the update.
    """
    design = np.column_stack([np.ones(len(ranks)), np.log(ranks / 2)])
    parameters = np.linalg.lstsq(design, 2 * np.log(standard_deviations))[0]
    dof = np.maximum(edf, 0.0)
    prior_score = [_PSEUDO_LEVEL_COUNT, 2 * _DECAY_PRIOR_PRECISION * (_DECAY_PRIOR_MEAN - parameters[1])]
    score = (scatter - dof) @ design + prior_score
    information = design.T * dof @ design + np.diag([_PSEUDO_LEVEL_COUNT, 2 * _DECAY_PRIOR_PRECISION])
    step = np.linalg.solve(information, score)
    variances = np.exp(design @ (parameters + step / max(np.abs(step).max(), 1)))
    return np.sqrt(np.minimum(variances, max_variance)), float(step @ score) / 2
