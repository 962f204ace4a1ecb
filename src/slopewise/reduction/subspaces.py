"""Whitening, eigendecompositions and the comparison of subspaces."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from slopewise.errors import InputError

# A column is collinear, up to rounding error, if earlier columns explain all but this fraction of its variance.
COLLINEARITY_TOLERANCE = 1e-10


def vector_correlation(a: ArrayLike, b: ArrayLike) -> float:
    """Compute the product q of the cosines of the principal angles between two subspaces.

    Parameters
    ----------
    a : array-like of shape (p,), (d, p) or (p, d)
        The directions of the first subspace, as rows (like `components_`) or as columns. The shorter axis indexes
        the directions.
    b : array-like of shape (p,), (d, p) or (p, d)
        The directions of the second subspace, in either layout. Their number may differ from that of `a`.

    Returns
    -------
    float
        q, from 0 to 1. It is 1 when the subspaces are equal, or when the smaller one lies in the larger.
    """
    first_basis = _validate_and_orthonormalize(a, "a")
    second_basis = _validate_and_orthonormalize(b, "b")
    if len(first_basis) != len(second_basis):
        raise InputError(
            f"The directions in a have {len(first_basis)} entries, and those in b have {len(second_basis)}. "
            "Use the same predictors."
        )
    cosines = np.linalg.svd(first_basis.T @ second_basis, compute_uv=False)
    return float(min(cosines.prod(), 1.0))


def _validate_and_orthonormalize(directions: ArrayLike, parameter_name: str) -> np.ndarray:
    """Return an orthonormal basis of shape (p, d) for `directions`, which may be rows or columns."""
    matrix = np.atleast_2d(np.asarray(directions, dtype=float))
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(f"{parameter_name} must be a non-empty vector or matrix of finite numbers.")
    if len(matrix) < matrix.shape[1]:
        matrix = matrix.T
    norms = np.linalg.norm(matrix, axis=0)
    if not norms.all() or np.linalg.matrix_rank(matrix / norms) < len(norms):
        raise InputError(f"The directions in {parameter_name} are linearly dependent. Remove the redundant ones.")
    return orthonormalize_columns(matrix)


def orthonormalize_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the nearest matrix with orthonormal columns (the polar factor), which has the same span."""
    left_vectors, _, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    return left_vectors @ right_vectors


def compute_subspace_distance(first_basis: np.ndarray, second_basis: np.ndarray) -> float:
    """Compute the sine of the largest principal angle between two orthonormal bases of equal dimension."""
    return float(np.linalg.norm(second_basis - first_basis @ (first_basis.T @ second_basis), 2))


def compute_sorted_eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute a symmetric matrix's eigenvalues, in decreasing order and clipped at zero, and their eigenvectors."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.maximum(eigenvalues[::-1], 0), eigenvectors[:, ::-1]


def compute_leading_eigenvectors(matrix: np.ndarray, count: int) -> np.ndarray:
    return compute_sorted_eigenpairs(matrix)[1][:, :count]


def standardize_columns(x: np.ndarray) -> np.ndarray:
    """Scale each column to mean 0 and variance 1. A constant column becomes zeros."""
    centered = x - x.mean(axis=0)
    return centered / np.where(np.ptp(x, axis=0) > 0, centered.std(axis=0), np.inf)


def find_independent_columns(x: np.ndarray) -> np.ndarray:
    """Return the indices of the columns that are neither constant nor linear combinations of earlier ones."""
    standardized = standardize_columns(x)
    residual_covariance = standardized.T @ standardized / len(x)
    independent_indices = []
    for j in range(len(residual_covariance)):
        pivot = residual_covariance[j, j]
        if pivot > COLLINEARITY_TOLERANCE:
            independent_indices.append(j)
            residual_covariance[j:, j:] -= np.outer(residual_covariance[j:, j], residual_covariance[j, j:] / pivot)
    return np.array(independent_indices, dtype=int)


@dataclass(frozen=True)
class WhitenedData:
    """The rows z = standardize_columns(x) @ whitening_matrix, which have identity covariance.

    A basis B for z corresponds to the loadings whitening_matrix @ B for the standardized x. `unwhitening_matrix` is
    the inverse of `whitening_matrix`.
    """

    z: np.ndarray
    whitening_matrix: np.ndarray
    unwhitening_matrix: np.ndarray


def whiten_predictors(x: np.ndarray) -> WhitenedData:
    """Whiten by the inverse square root of the correlation matrix, so that units and column order do not matter."""
    standardized = standardize_columns(x)
    eigenvalues, eigenvectors = compute_sorted_eigenpairs(standardized.T @ standardized / len(x))
    # Only a bootstrap resample can be singular here. Its null directions get weight zero.
    is_nonzero = eigenvalues > COLLINEARITY_TOLERANCE / (10 * len(eigenvalues))
    inverse_scales = np.where(is_nonzero, eigenvalues, np.inf) ** -0.5
    whitening_matrix = (eigenvectors * inverse_scales) @ eigenvectors.T
    unwhitening_matrix = (eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T
    return WhitenedData(standardized @ whitening_matrix, whitening_matrix, unwhitening_matrix)


def select_evenly_spaced_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced row indices: a stratified sample, if rows are sorted by the response."""
    if row_count <= max_count:
        return np.arange(row_count)
    return ((np.arange(max_count) + 0.5) * row_count / max_count).astype(int)


def compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute ‖aᵢ - bⱼ‖² for all pairs of rows, of shape (len(a), len(b))."""
    # With the squared norms as extra columns, one matrix product gives ‖aᵢ‖² - 2aᵢ'bⱼ + ‖bⱼ‖².
    augmented_a = np.column_stack([a, np.einsum("ij,ij->i", a, a), np.ones(len(a))])
    augmented_b = np.vstack([-2 * b.T, np.ones(len(b)), np.einsum("ij,ij->i", b, b)])
    squared_distances = augmented_a @ augmented_b
    return np.abs(squared_distances, out=squared_distances)


def compute_rowwise_kronecker(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute the matrix with rows aᵢ ⊗ bᵢ, stored in column-major order."""
    return (np.ascontiguousarray(a.T)[:, None] * np.ascontiguousarray(b.T)).reshape(-1, len(a)).T


def sum_kronecker_products(x: np.ndarray, row_matrices: np.ndarray) -> np.ndarray:
    """Compute Σᵢ xᵢxᵢ' ⊗ Cᵢ, where `row_matrices`, of shape (n, d, d), holds the symmetric matrices Cᵢ."""
    p, d = x.shape[1], row_matrices.shape[1]
    total = np.empty((p, d, p, d))
    x_transposed = np.ascontiguousarray(x.T)
    for j in range(d):
        for k in range(j + 1):
            row_weights = np.ascontiguousarray(row_matrices[:, j, k])
            total[:, j, :, k] = total[:, k, :, j] = (x_transposed * row_weights) @ x_transposed.T
    return total.reshape(p * d, p * d)
