"""The axes within a subspace in which a surface's Hessian is sparsest."""

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize

# A Hessian entry below this fraction of the Hessians' overall norm is treated as zero.
_NOISE_FLOOR = 0.005


def find_sparse_hessian_axes(hessians: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Find the matrix A, of shape (d, d), for which the fewest second derivatives in the scores Au are nonzero.

    `hessians`, of shape (n, d, d), holds the Hessian H in u at each row, and `covariance` is that of u. A minimizes
    the sum, over the entries of A⁻ᵀHA⁻¹, of their root mean squares over the rows, subject to each new score having
    unit variance. The axes need not be orthogonal.
    """
    d = len(covariance)
    _, singular_values, right_vectors = np.linalg.svd(hessians.reshape(len(hessians), -1), full_matrices=False)
    if not singular_values[0] > 0:
        return np.eye(d)
    principal_hessians = (singular_values[:, None] / np.linalg.norm(singular_values) * right_vectors).reshape(-1, d, d)

    def scale_axes_to_unit_variance(flat_axes: np.ndarray) -> np.ndarray:
        axes = flat_axes.reshape(d, d)
        return axes / np.sqrt(np.einsum("ij,jk,ik->i", axes, covariance, axes))[:, None]

    def compute_sparsity_loss(flat_axes: np.ndarray) -> float:
        inverse_axes = np.linalg.inv(scale_axes_to_unit_variance(flat_axes))
        mean_squares = ((inverse_axes.T @ principal_hessians @ inverse_axes) ** 2).sum(axis=0)
        return float(np.sqrt(mean_squares + _NOISE_FLOOR**2).sum())

    initial_axes = [np.eye(d), *(np.linalg.eigh(hessian)[1].T for hessian in principal_hessians[:2])]
    results = [minimize(compute_sparsity_loss, axes.ravel()) for axes in initial_axes]
    axes = scale_axes_to_unit_variance(min(results, key=lambda result: result.fun).x)
    # Each new axis takes the index and the sign of the original axis that it is closest to.
    _, permutation = linear_sum_assignment(np.abs(axes.T), maximize=True)
    axes = axes[permutation]
    return axes * np.where(axes.diagonal() < 0, -1, 1)[:, None]
