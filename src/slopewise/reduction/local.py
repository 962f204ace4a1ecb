"""Each neighborhood's direction for the aggregate estimators, in compiled loops.

Rows are sorted by the response, so a neighborhood whose rows are listed by index is sorted too. In this module, m is
the number of rows in a neighborhood, Σ is their covariance, ξ is the leading eigenvector of their candidate matrix,
and R = (ξ, Σξ, Σ²ξ, ...) is the Krylov matrix.
"""

import numpy as np

from slopewise.compiled import compiled
from slopewise.reduction.candidates import NORMAL_MAD
from slopewise.reduction.kernels import approximate_negative_exp

# The local candidate matrices: kernel inverse regression, two-slice SIR and cumulative mean estimation.
LOCAL_KIR, LOCAL_SIR, LOCAL_CUME = range(3)
# The paper's threshold on the ratio of consecutive eigenvalues of RR'.
MIN_EIGENVALUE_RATIO = 1.5
# If the squared length that each column of R adds falls by at least this factor, all eigenvalue ratios are assumed to
# exceed the threshold. That avoids nearly every singular value decomposition, which would be half of the total cost.
SHORTCUT_RATIO = 2 * MIN_EIGENVALUE_RATIO
# A Krylov vector shorter than this fraction of tr(Σ) is rounding error, and ends the sequence.
ZERO_TOLERANCE = 1e-9


@compiled
def _compute_median_absolute_deviation(sorted_y: np.ndarray) -> float:
    """Compute the MAD in linear time, by discarding the end that is farther from the median until half remain."""
    m = len(sorted_y)
    median = (sorted_y[(m - 1) // 2] + sorted_y[m // 2]) / 2
    low, high = 0, m - 1
    deviation = previous_deviation = 0.0
    for _ in range(m // 2 + 1):
        low_deviation = median - sorted_y[low]
        high_deviation = sorted_y[high] - median
        previous_deviation = deviation
        deviation = max(low_deviation, high_deviation)
        # Adding the comparisons keeps the loop free of branches.
        low += low_deviation > high_deviation
        high -= low_deviation <= high_deviation
    return deviation if m % 2 else (deviation + previous_deviation) / 2


@compiled
def _fill_gaussian_kernel(sorted_y: np.ndarray, kernel: np.ndarray) -> None:
    """Write exp(-(yᵢ - yⱼ)² / 2h²) into `kernel`, of shape (m, m), with the bandwidth h of `compute_kir_matrix`."""
    m = len(sorted_y)
    scale = _compute_median_absolute_deviation(sorted_y) / NORMAL_MAD
    bandwidth = (scale if scale > 0 else sorted_y[-1] - sorted_y[0]) * (4 / (3 * m)) ** 0.2
    half_precision = 0.5 / bandwidth**2
    for i in range(m):
        y_i = sorted_y[i]
        for j in range(m):
            kernel[i, j] = half_precision * (sorted_y[j] - y_i) ** 2
    flat_kernel = kernel.reshape(m * m)
    for j in range(m * m):
        flat_kernel[j] = approximate_negative_exp(flat_kernel[j])


@compiled
def _compute_inverse_regression_means(
    centered_z: np.ndarray, sorted_y: np.ndarray, local_method: int, kernel_buffer: np.ndarray
) -> np.ndarray:
    """Compute rows rⱼ such that the local candidate matrix is the mean of rⱼrⱼ'.

    `kernel_buffer` is scratch space of shape (m, m).
    """
    m, p = centered_z.shape
    if local_method == LOCAL_KIR:
        _fill_gaussian_kernel(sorted_y, kernel_buffer)
        means = kernel_buffer @ centered_z
        ones = np.ones(m)
        for i in range(m):
            normalizer = 1 / _compute_dot_product(kernel_buffer[i], ones)
            for k in range(p):
                means[i, k] *= normalizer
        return means
    cumulative_sums = centered_z.copy()
    for i in range(1, m):
        for k in range(p):
            cumulative_sums[i, k] += cumulative_sums[i - 1, k]
    if local_method == LOCAL_SIR:
        # Two slices, split at the change in y that is nearest the middle row.
        split = m
        for i in range(1, m):
            if sorted_y[i] > sorted_y[i - 1] and abs(2 * i - m) < abs(2 * split - m):
                split = i
        return cumulative_sums[split - 1 : split] * np.sqrt(1 / (split * (m - split)))
    # Tied rows share the cumulative sum at the last of them.
    for i in range(m - 2, -1, -1):
        if sorted_y[i] == sorted_y[i + 1]:
            cumulative_sums[i] = cumulative_sums[i + 1]
    return cumulative_sums * (1 / m)


@compiled
def _compute_leading_eigenvector(matrix: np.ndarray) -> np.ndarray:
    """Compute the unit leading eigenvector by repeated squaring, several times faster than LAPACK at this size."""
    power = matrix * (1 / np.trace(matrix))
    for _ in range(40):
        power = power @ power
        trace = np.trace(power)
        power *= 1 / trace
        if trace > 1 - 1e-6:
            break
    vector = power[np.argmax(np.diag(power))]
    return vector * (1 / np.sqrt(vector @ vector))


@compiled
def _run_lanczos(
    covariance: np.ndarray, start_vector: np.ndarray, max_steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run the Lanczos iteration from the unit `start_vector` ξ, with full reorthogonalization.

    Return orthonormal rows Q that span (ξ, Σξ, ...), and the diagonal and subdiagonal of the tridiagonal QΣQ'.
    """
    p = len(start_vector)
    basis = np.zeros((max_steps, p))
    diagonal = np.zeros(max_steps)
    subdiagonal = np.zeros(max_steps)
    vector = start_vector.copy()
    min_norm = ZERO_TOLERANCE * np.trace(covariance)
    for step in range(max_steps):
        for k in range(p):
            basis[step, k] = vector[k]
        for k in range(p):
            vector[k] = _compute_dot_product(covariance[k], basis[step])
        diagonal[step] = _compute_dot_product(vector, basis[step])
        for earlier_step in range(step, -1, -1):
            projection = _compute_dot_product(vector, basis[earlier_step])
            for k in range(p):
                vector[k] -= projection * basis[earlier_step, k]
        subdiagonal[step] = np.sqrt(_compute_dot_product(vector, vector))
        if subdiagonal[step] < min_norm:
            return basis[: step + 1], diagonal[: step + 1], subdiagonal[: step + 1]
        vector *= 1 / subdiagonal[step]
    return basis, diagonal, subdiagonal


@compiled
def _compute_dot_product(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@compiled
def _select_krylov_order(diagonal: np.ndarray, subdiagonal: np.ndarray) -> int:
    """Return the paper's order α: the number of ratios of consecutive eigenvalues of RR' that exceed the threshold.

    R has all its columns. In the Lanczos basis it is triangular and graded, so its smallest singular values keep their
    relative accuracy.
    """
    size = len(diagonal)
    if (subdiagonal[:-1] ** 2 * SHORTCUT_RATIO < 1).all():
        return size - 1
    tridiagonal = np.diag(diagonal) + np.diag(subdiagonal[:-1], 1) + np.diag(subdiagonal[:-1], -1)
    krylov_vectors = np.eye(size)
    for j in range(1, size):
        krylov_vectors[j] = tridiagonal @ krylov_vectors[j - 1]
    singular_values = np.linalg.svd(krylov_vectors.T)[1]
    return int((singular_values[:-1] ** 2 > MIN_EIGENVALUE_RATIO * singular_values[1:] ** 2).sum())


@compiled
def compute_krylov_direction(covariance: np.ndarray, start_vector: np.ndarray, krylov_order: int) -> np.ndarray:
    """Compute η = R(R'ΣR)⁻¹R'ξ at unit length, for R = (ξ, Σξ, ..., Σ^(α-1) ξ) and the unit `start_vector` ξ.

    α is `krylov_order` or, if that is 0, is selected by the paper's rule.
    """
    p = len(start_vector)
    max_steps = min(krylov_order, p) if krylov_order else p
    basis, diagonal, subdiagonal = _run_lanczos(covariance, start_vector, max_steps)
    order = len(diagonal)
    if not krylov_order:
        # A sequence that ended early has one more ratio, to an eigenvalue of zero.
        ended_early = order < p
        order = max(1, _select_krylov_order(diagonal, subdiagonal) + ended_early)
    # Only the first entry of the tridiagonal system's right-hand side is nonzero, so it is solved from the last row up.
    direction = np.zeros(p)
    coefficient, next_coefficient = 1.0, 0.0
    for step in range(order - 1, -1, -1):
        for k in range(p):
            direction[k] += coefficient * basis[step, k]
        if step:
            row_sum = diagonal[step] * coefficient + subdiagonal[step] * next_coefficient
            next_coefficient = coefficient
            coefficient = -row_sum / subdiagonal[step - 1]
    return direction * (1 / np.sqrt(_compute_dot_product(direction, direction)))


@compiled
def compute_local_directions(
    z: np.ndarray, neighbor_responses: np.ndarray, neighbor_indices: np.ndarray, local_method: int, krylov_order: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each neighborhood's unit direction η and its strength. Both are zero where the response is constant.

    `neighbor_responses[i]` holds the sorted responses of neighborhood i, and `neighbor_indices[i]` their rows of z.
    Strength is the local matrix's leading eigenvalue or, for `LOCAL_CUME`, that eigenvalue's fraction of the trace.
    """
    neighborhood_count, m = neighbor_indices.shape
    p = z.shape[1]
    directions = np.zeros((neighborhood_count, p))
    strengths = np.zeros(neighborhood_count)
    centered_z = np.empty((m, p))
    kernel_buffer = np.empty((m, m))
    for i in range(neighborhood_count):
        if neighbor_responses[i, 0] == neighbor_responses[i, m - 1]:
            continue
        local_mean = np.zeros(p)
        for j in range(m):
            row = z[neighbor_indices[i, j]]
            for k in range(p):
                centered_z[j, k] = row[k]
                local_mean[k] += row[k] * (1 / m)
        for j in range(m):
            for k in range(p):
                centered_z[j, k] -= local_mean[k]
        means = _compute_inverse_regression_means(centered_z, neighbor_responses[i], local_method, kernel_buffer)
        local_matrix = means.T @ means
        if np.trace(local_matrix) > ZERO_TOLERANCE**2:
            eigenvector = _compute_leading_eigenvector(local_matrix)
            eigenvalue = eigenvector @ local_matrix @ eigenvector
            strengths[i] = eigenvalue / (np.trace(local_matrix) if local_method == LOCAL_CUME else len(means))
            covariance = centered_z.T @ centered_z * (1 / m)
            directions[i] = compute_krylov_direction(covariance, eigenvector, krylov_order)
    return directions, strengths
