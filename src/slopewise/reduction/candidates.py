"""Candidate matrices of the inverse-regression methods, whose leading eigenvectors estimate the directions.

Each has shape (p, p), and is computed from the whitened rows z and either a scalar response y or its slice labels.
"""

import numpy as np
from scipy.sparse import csr_array

from slopewise.reduction.response import assign_slice_labels
from slopewise.reduction.subspaces import standardize_columns

# Kernel inverse regression bins y if it has more distinct values than this. The bins are far narrower than the kernel.
MAX_KERNEL_BINS = 1000
# The median absolute deviation of a standard normal variable.
NORMAL_MAD = 0.6745
# This many bisections reach the precision of a float64.
BISECTION_ITERATIONS = 60


def compute_slice_sums(z: np.ndarray, slice_labels: np.ndarray) -> np.ndarray:
    """Sum the rows of z within each slice, to shape (slice count, p)."""
    return csr_array((np.ones(len(z)), (slice_labels, np.arange(len(z))))) @ z


def _compute_slice_second_moments(z: np.ndarray, slice_labels: np.ndarray) -> np.ndarray:
    """Compute E[zz' | slice], of shape (slice count, p, p)."""
    slices = (z[slice_labels == label] for label in range(slice_labels.max() + 1))
    return np.array([slice_z.T @ slice_z / len(slice_z) for slice_z in slices])


def compute_sir_matrix(z: np.ndarray, slice_labels: np.ndarray) -> np.ndarray:
    """Compute the matrix of sliced inverse regression, Cov E[z | slice]."""
    slice_sums = compute_slice_sums(z, slice_labels)
    return (slice_sums.T / np.bincount(slice_labels)) @ slice_sums / len(z)


def compute_save_matrix(z: np.ndarray, slice_labels: np.ndarray) -> np.ndarray:
    """Compute the matrix of sliced average variance estimation, E (I - Cov[z | slice])²."""
    slice_sizes = np.bincount(slice_labels)
    means = compute_slice_sums(z, slice_labels) / slice_sizes[:, None]
    second_moments = _compute_slice_second_moments(z, slice_labels)
    deviations = np.eye(z.shape[1]) - second_moments + means[:, :, None] * means[:, None, :]
    return np.average(deviations @ deviations, axis=0, weights=slice_sizes)


def compute_directional_regression_matrix(z: np.ndarray, slice_labels: np.ndarray) -> np.ndarray:
    """Compute 2 E (E[zz' | slice] - I)² + 2 M² + 2 tr(M) M, where M is the SIR matrix."""
    deviations = _compute_slice_second_moments(z, slice_labels) - np.eye(z.shape[1])
    second_moment_term = np.average(deviations @ deviations, axis=0, weights=np.bincount(slice_labels))
    sir_matrix = compute_sir_matrix(z, slice_labels)
    return 2 * (second_moment_term + sir_matrix @ sir_matrix + np.trace(sir_matrix) * sir_matrix)


def compute_phd_matrix(z: np.ndarray, y: np.ndarray, use_residuals: bool) -> np.ndarray:
    """Compute the matrix of principal Hessian directions, (E[e zz'])².

    e is the standardized y or, with `use_residuals`, its least-squares residual on z.
    """
    e = standardize_columns(y)
    if use_residuals:
        e = e - z @ (z.T @ e) / len(z)
    hessian = (z.T * e) @ z / len(z)
    return hessian @ hessian


def compute_kir_matrix(z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute the matrix of kernel inverse regression, E[r(y) r(y)'], for the Nadaraya-Watson estimate r of E[z | y].

    The kernel is Gaussian, with bandwidth (MAD(y) / 0.6745) (4 / 3n)^(1/5). If the MAD is zero, the range is the scale.
    """
    scale = np.median(np.abs(y - np.median(y))) / NORMAL_MAD or np.ptp(y) or 1.0
    bandwidth = scale * (4 / (3 * len(y))) ** 0.2
    bin_labels = assign_slice_labels(y, MAX_KERNEL_BINS)
    bin_sizes = np.bincount(bin_labels)
    scaled_bin_means = np.bincount(bin_labels, y) / bin_sizes / bandwidth
    kernel = np.exp(-0.5 * np.subtract.outer(scaled_bin_means, scaled_bin_means) ** 2)
    conditional_means = kernel @ compute_slice_sums(z, bin_labels) / (kernel @ bin_sizes)[:, None]
    return (conditional_means.T * bin_sizes) @ conditional_means / len(z)


def compute_cume_matrix(z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute the matrix of cumulative mean estimation, E[m(y) m(y)'], where m(t) = E[z 1(y ≤ t)]."""
    value_labels = assign_slice_labels(y, len(y))
    cumulative_means = np.cumsum(compute_slice_sums(z, value_labels), axis=0) / len(z)
    return (cumulative_means.T * np.bincount(value_labels)) @ cumulative_means / len(z)


def compute_pir_matrix(z: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    """Compute the matrix of parametric inverse regression: the covariance of the fit of z on a polynomial in y."""
    powers = standardize_columns(standardize_columns(y)[:, None] ** np.arange(1, degree + 1))
    fitted = powers @ np.linalg.lstsq(powers, z, rcond=1e-9)[0]
    return fitted.T @ fitted / len(z)


def compute_contour_regression_matrix(z: np.ndarray, y: np.ndarray, pair_fraction: float) -> np.ndarray:
    """Compute the matrix of simple contour regression, (2I - K)².

    K is the mean of (zᵢ - zⱼ)(zᵢ - zⱼ)' over the pairs with |yᵢ - yⱼ| ≤ c, where the threshold c includes
    `pair_fraction` of all pairs. With y sorted, the rows paired with a given row are contiguous, so cumulative sums
    replace the loop over pairs.
    """
    n, p = z.shape
    order = np.argsort(y, kind="stable")
    z, y = z[order], y[order]
    stop_indices = _find_close_pair_stop_indices(y, max(1, round(pair_fraction * n * (n - 1) / 2)))
    later_pair_counts = stop_indices - np.arange(n) - 1
    earlier_pair_counts = np.arange(n) - np.searchsorted(stop_indices, np.arange(n), side="right")
    cumulative_sums = np.cumsum(z, axis=0)
    cross_products = z.T @ (cumulative_sums[stop_indices - 1] - cumulative_sums)
    self_products = (z.T * (later_pair_counts + earlier_pair_counts)) @ z
    deviation = 2 * np.eye(p) - (self_products - cross_products - cross_products.T) / later_pair_counts.sum()
    return deviation @ deviation


def _find_close_pair_stop_indices(sorted_y: np.ndarray, min_pair_count: int) -> np.ndarray:
    """Return, for each row i, the first index j with yⱼ > yᵢ + c.

    The threshold c is the smallest that gives at least `min_pair_count` pairs, and is found by bisection.
    """
    lower, upper = 0.0, float(np.ptp(sorted_y)) * 2
    for _ in range(BISECTION_ITERATIONS):
        threshold = (lower + upper) / 2
        stop_indices = np.searchsorted(sorted_y, sorted_y + threshold, side="right")
        pair_count = (stop_indices - np.arange(1, len(sorted_y) + 1)).sum()
        if pair_count >= min_pair_count:
            upper = threshold
        else:
            lower = threshold
    # Rounded data have many pairs exactly at the threshold. The margin includes all of them, whatever the unit of y.
    return np.searchsorted(sorted_y, sorted_y + upper * (1 + 1e-9), side="right")
