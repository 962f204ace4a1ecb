"""The posterior of one term, averaged over its candidate priors and their scales by marginal likelihood (evidence).

With the other terms integrated out, the residual sum of squares in this term's coordinates d is Q − 2bᵀd + dᵀAd. In the
code Q is `sum_of_squares`, b is `score` and A is `precision`. Under the prior covariance τσ²CᵀC, with σ² integrated out
on ν = `dof` degrees of freedom, the evidence relative to the model without the term is

    det(I + τM)^(−1/2) · (1 − gᵀ(I/τ + M)⁻¹g / Q)^(−ν/2),   M = CACᵀ,  g = Cb.

M is reduced to tridiagonal form once, after which the cost of each τ is linear in the size of M.
"""

import math

import numpy as np

from slopewise.compiled import compiled, compiled_inner
from slopewise.smoothing.priors import FIRST_SWEEP, NO_PARENT

# The spacing of the quadrature grid in log τ.
_LOG_SCALE_STEP = 0.6
# The grid of τ·trace(M), from a term that the data barely inform to one that they determine to 7 digits.
_SIGNAL_TO_NOISE_GRID = np.exp(np.arange(-2.0, 32.0, _LOG_SCALE_STEP))
# The maximum of τ·cᵀGc (see `compute_candidate_posteriors`). A wider prior would magnify rounding error into signal.
_MAX_SIGNAL_TO_NOISE = 1e14
# The grid assumes trace(M) is at least this fraction of cᵀGc, or the priors of two collinear terms would diverge.
_MIN_TRACE_FRACTION = 0.01
# A candidate whose log posterior probability is this far below the best is excluded from the average.
_AVERAGING_LOG_GAP = 6.0
# The children of a candidate whose log evidence is this far below the best are not evaluated.
_PRUNING_LOG_GAP = 2.5

# (lower bound, decay rate below it, upper bound, decay rate above it): see `compute_effect_size_log_prior`.
type EffectSizePrior = tuple[float, float, float, float]
# One array for the term's `factor_rows` and one for its `shared_rows`, each in the coordinates of those rows.
type ArrayPair = tuple[np.ndarray, np.ndarray]


@compiled
def compute_effect_size_log_prior(log_size: float, size_prior: EffectSizePrior) -> float:
    """Compute the log prior density of `log_size`, the logarithm of a term's sum of squares.

    The density is constant between the two bounds of `size_prior`, and decays exponentially on each side.
    """
    lower, lower_rate, upper, upper_rate = size_prior
    decay = lower_rate * max(lower - log_size, 0.0) + upper_rate * max(log_size - upper, 0.0)
    return -decay - math.log(upper - lower + 1 / lower_rate + 1 / upper_rate)


@compiled_inner
def _reduce_to_tridiagonal(
    matrix: np.ndarray, vector: np.ndarray, diagonal: np.ndarray, off_diagonal: np.ndarray, workspace: np.ndarray
) -> None:
    """Write the Householder tridiagonal form of the symmetric `matrix` to `diagonal` and `off_diagonal`.

    `vector` is rotated in place to the same coordinates, and row k of `matrix` is overwritten by the k-th reflector.
    """
    size = len(matrix)
    for k in range(size - 1, 0, -1):
        reflector = matrix[k]
        diagonal[k] = reflector[k]
        squared_norm = 0.0
        for i in range(k):
            squared_norm += reflector[i] * reflector[i]
        norm = math.copysign(math.sqrt(squared_norm), reflector[k - 1])
        off_diagonal[k] = -norm
        scale = 1 / math.sqrt(squared_norm + reflector[k - 1] * norm) if squared_norm > 1e-290 else 0.0
        reflector[k - 1] += norm
        projection = 0.0
        for i in range(k):
            reflector[i] *= scale
            projection += reflector[i] * vector[i]
        quadratic_form = 0.0
        for i in range(k):
            total = 0.0
            for j in range(k):
                total += matrix[i, j] * matrix[k, j]
            workspace[i] = total
            quadratic_form += total * reflector[i]
        for i in range(k):
            workspace[i] -= 0.5 * quadratic_form * reflector[i]
            vector[i] -= projection * reflector[i]
        for i in range(k):
            reflector_entry = reflector[i]
            workspace_entry = workspace[i]
            for j in range(k):
                matrix[i, j] -= reflector_entry * workspace[j] + workspace_entry * matrix[k, j]
    diagonal[0] = matrix[0, 0]
    off_diagonal[0] = 0.0


@compiled_inner
def _back_transform_coefficients(
    reflectors: np.ndarray, coefficients: np.ndarray, factor: np.ndarray, out: np.ndarray
) -> None:
    """Rotate `coefficients` out of the tridiagonal coordinates in place, and add `coefficients @ factor` to `out`."""
    for k in range(1, len(coefficients)):
        projection = 0.0
        for i in range(k):
            projection += reflectors[k, i] * coefficients[i]
        for i in range(k):
            coefficients[i] -= projection * reflectors[k, i]
    for k in range(len(coefficients)):
        for i in range(factor.shape[1]):
            out[i] += coefficients[k] * factor[k, i]


@compiled_inner
def _compute_candidate_posterior(
    factor: np.ndarray,
    precision: np.ndarray,
    score: np.ndarray,
    block_gram: np.ndarray,
    sum_of_squares: float,
    dof: float,
    max_scale: float,
    size_prior: EffectSizePrior,
    min_log_evidence: float,
    posterior_mean: np.ndarray,
) -> tuple[float, float, float]:
    """Integrate over τ for the candidate whose C is `factor`.

    Return its log evidence, the posterior geometric mean of τ, and the sum of squares that it explains. If the log
    evidence is at least `min_log_evidence`, the posterior mean of d is added to `posterior_mean`.
    """
    rank = len(factor)
    grid_size = len(_SIGNAL_TO_NOISE_GRID)
    # Each NumPy routine is slow to compile, so this uses only two-dimensional np.zeros, and np.dot of matrices.
    factor_transpose = np.zeros((len(precision), rank))
    rank_buffers = np.zeros((5, rank))
    grid_buffers = np.zeros((5, grid_size))
    reduced_score = rank_buffers[0]  # g
    diagonal = rank_buffers[1]
    off_diagonal = rank_buffers[2]
    reduced_mean = rank_buffers[3]
    leading_norm = 1e-200  # cᵀGc
    for k in range(rank):
        for i in range(len(precision)):
            factor_transpose[i, k] = factor[k, i]
            reduced_score[k] += factor[k, i] * score[i]
    for i in range(len(precision)):
        for j in range(len(precision)):
            leading_norm += factor[0, i] * block_gram[i, j] * factor[0, j]
    reduced_precision = np.dot(np.dot(factor, precision), factor_transpose)  # M
    leading_norm = abs(leading_norm)
    trace = 0.0
    _reduce_to_tridiagonal(reduced_precision, reduced_score, diagonal, off_diagonal, rank_buffers[4])
    for k in range(rank):
        trace += abs(diagonal[k])
    trace = max(trace, _MIN_TRACE_FRACTION * leading_norm)
    max_scale = min(max_scale, _MAX_SIGNAL_TO_NOISE / leading_norm)
    while grid_size > 1 and _SIGNAL_TO_NOISE_GRID[grid_size - 1] > max_scale * trace:
        grid_size -= 1

    # The LDLᵀ factorization of I/τ + M, for all τ at once. Row k + 1 holds the k-th entries of D⁻¹ and of L⁻¹g.
    inverse_pivots = np.zeros((rank + 1, grid_size))
    forward_solutions = np.zeros((rank + 1, grid_size))
    explained = grid_buffers[0]
    determinant = grid_buffers[1]
    log_weights = grid_buffers[2]
    ridge = grid_buffers[3]  # 1/τ
    weights = grid_buffers[4]
    for t in range(grid_size):
        ridge[t] = max(trace / _SIGNAL_TO_NOISE_GRID[t], 1 / max_scale)
        determinant[t] = 1.0
    for k in range(rank):
        for t in range(grid_size):
            multiplier = off_diagonal[k] * inverse_pivots[k, t]
            pivot = diagonal[k] + ridge[t] - multiplier * off_diagonal[k]
            forward_solution = reduced_score[k] - multiplier * forward_solutions[k, t]
            if not pivot > ridge[t] / 2:  # no exact pivot is below 1/τ, so rounding error dominates at this τ
                pivot = ridge[t]
                forward_solution = 0.0
                log_weights[t] = -np.inf
            inverse_pivots[k + 1, t] = 1 / pivot
            forward_solutions[k + 1, t] = forward_solution
            explained[t] += forward_solution * forward_solution / pivot
            determinant[t] *= pivot / ridge[t]
        if k % 20 == 19 or k == rank - 1:  # before the product can overflow
            for t in range(grid_size):
                log_weights[t] -= 0.5 * math.log(determinant[t])
                determinant[t] = 1.0

    max_log_weight = -np.inf
    for t in range(grid_size):
        r_squared = explained[t] / sum_of_squares  # tiny if the variance is known, hence log1p below
        if r_squared < 1:
            log_size = math.log(leading_norm / ridge[t] * sum_of_squares * (1 - r_squared) / dof)
            log_weights[t] += compute_effect_size_log_prior(log_size, size_prior)
            log_weights[t] += math.log(_LOG_SCALE_STEP) - 0.5 * dof * math.log1p(-r_squared)
        else:
            log_weights[t] = -np.inf
        max_log_weight = max(max_log_weight, log_weights[t])
    if max_log_weight == -np.inf:
        return max_log_weight, 0.0, 0.0

    total_weight = index_sum = explained_sum = 0.0
    for t in range(grid_size):
        if log_weights[t] > max_log_weight - _AVERAGING_LOG_GAP - 2:
            weights[t] = math.exp(log_weights[t] - max_log_weight)
            total_weight += weights[t]
            index_sum += weights[t] * t
            explained_sum += weights[t] * explained[t]
    mean_index = index_sum / total_weight
    log_evidence = max_log_weight + math.log(total_weight)
    if log_evidence >= min_log_evidence:
        for t in range(grid_size):
            if weights[t] > 0:
                solution = 0.0
                for k in range(rank - 1, -1, -1):  # back substitution
                    coupling = off_diagonal[k + 1] * solution if k + 1 < rank else 0.0
                    solution = (forward_solutions[k + 1, t] - coupling) * inverse_pivots[k + 1, t]
                    reduced_mean[k] += weights[t] / total_weight * solution
        _back_transform_coefficients(reduced_precision, reduced_mean, factor, posterior_mean)
    return log_evidence, math.exp(_LOG_SCALE_STEP * mean_index) / ridge[0], explained_sum / total_weight


@compiled
def compute_candidate_posteriors(
    factor_rows: ArrayPair,
    precisions: ArrayPair,
    scores: ArrayPair,
    block_grams: ArrayPair,
    row_ranges: np.ndarray,
    parent_indices: np.ndarray,
    log_mass: np.ndarray,
    log_null_mass: float,
    sum_of_squares: float,
    dof: float,
    max_scale: float,
    size_prior: EffectSizePrior,
    max_rank: int,
    is_first_sweep: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    """Return each candidate's probability, τ, explained sum of squares and posterior mean, and the total log evidence.

    Only the first `max_rank` rows of each factor are used, and τ is at most `max_scale`. `block_grams` holds G, which
    is A before the other terms were integrated out. `size_prior` is the prior on the term's sum of squares, τσ²·cᵀGc,
    where c is the first row of C. The candidates are described as in `CandidatePriors`.
    """
    candidate_count = len(parent_indices)
    shared_start = len(factor_rows[0])
    buffers = np.zeros((4, candidate_count))
    log_evidence = buffers[0]
    weights = buffers[1]
    scales = buffers[2]
    explained = buffers[3]
    means = np.zeros((candidate_count, max(len(scores[0]), len(scores[1]))))
    max_log_posterior = log_null_mass
    max_log_evidence = 0.0
    for depth in range(2):  # the candidates without a parent, then their children
        min_parent_log_evidence = max_log_evidence - _PRUNING_LOG_GAP
        for k in range(candidate_count):
            parent = parent_indices[k]
            if depth:
                is_evaluated = parent >= 0 and log_evidence[parent] > min_parent_log_evidence
            else:
                log_evidence[k] = -np.inf
                is_evaluated = parent == FIRST_SWEEP or (parent == NO_PARENT and not is_first_sweep)
            if is_evaluated:
                pair_index = int(row_ranges[k, 0] >= shared_start)
                start = row_ranges[k, 0] - pair_index * shared_start
                rank = min(row_ranges[k, 1] - row_ranges[k, 0], max_rank)
                log_evidence[k], scales[k], explained[k] = _compute_candidate_posterior(
                    factor_rows[pair_index][start : start + rank],
                    precisions[pair_index],
                    scores[pair_index],
                    block_grams[pair_index],
                    sum_of_squares,
                    dof,
                    max_scale,
                    size_prior,
                    max_log_posterior - _AVERAGING_LOG_GAP - log_mass[k],
                    means[k],
                )
                max_log_posterior = max(max_log_posterior, log_evidence[k] + log_mass[k])
                max_log_evidence = max(max_log_evidence, log_evidence[k])
    total_weight = math.exp(log_null_mass - max_log_posterior)
    for k in range(candidate_count):
        if log_evidence[k] + log_mass[k] >= max_log_posterior - _AVERAGING_LOG_GAP:
            weights[k] = math.exp(log_evidence[k] + log_mass[k] - max_log_posterior)
            total_weight += weights[k]
    for k in range(candidate_count):
        weights[k] /= total_weight
    return weights, scales, explained, means, max_log_posterior + math.log(total_weight)
