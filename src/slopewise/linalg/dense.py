"""Factorizations of small dense matrices. They call LAPACK directly, since SciPy's checks cost more than the work."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf, dpotrs, dpstrf, dtrtri

# A sparse matrix T, block by block: a slice of the design's columns, and functions as coefficients of those columns.
type BlockTransforms = Sequence[tuple[slice, np.ndarray]]


def estimate_rss_rounding_error(gram: np.ndarray) -> float:
    """Return the residual sum of squares that rounding alone may leave. The response is the last column of `gram`."""
    return 1e-13 * gram[-1, -1] + 1e-300


def assemble_block_transforms(column_count: int, transforms: BlockTransforms) -> np.ndarray:
    """Form T as a dense matrix, with a row for each of the design's columns and a column for each function."""
    matrix = np.zeros((column_count, sum(transform.shape[1] for _, transform in transforms)))
    start = 0
    for columns, transform in transforms:
        stop = start + transform.shape[1]
        matrix[columns, start:stop] = transform
        start = stop
    return matrix


def extract_submatrix(gram: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the principal submatrix of `gram` on the indices `columns`."""
    return gram.take(columns, axis=0).take(columns, axis=1)


def transform_gram(gram: np.ndarray, transforms: BlockTransforms) -> np.ndarray:
    """Compute the Gram matrix of [FT, y] from that of [F, y], where T is given by `transforms`."""
    for _ in range(2):  # once for each side
        transformed_rows = [transform.T @ gram[:-1][columns] for columns, transform in transforms]
        gram = np.concatenate([*transformed_rows, gram[-1:]]).T
    return gram.T


def compute_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Compute the upper triangular R with RᵀR = `matrix`, which must be positive definite up to rounding error.

    If the factorization fails, it is repeated with increasing relative jitter on the diagonal.
    """
    cholesky_factor, failed = dpotrf(matrix)
    jitter = 1e-13
    while failed:
        if jitter > 1:
            raise np.linalg.LinAlgError("The normal equations are not positive definite.")
        cholesky_factor, failed = dpotrf(matrix + np.diag(jitter * np.abs(matrix.diagonal())))
        jitter *= 100
    return cholesky_factor


def solve_transposed_triangular(cholesky_factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Compute R⁻ᵀ·`rhs`, for an upper triangular R and a matrix `rhs`."""
    return dtrsm(1.0, cholesky_factor, rhs.T, side=1).T if rhs.size else rhs


def solve_cholesky(cholesky_factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Compute (RᵀR)⁻¹·`rhs`, for an upper triangular R."""
    return dpotrs(cholesky_factor, rhs)[0]


def invert_triangular(upper_triangular: np.ndarray) -> np.ndarray:
    return dtrtri(upper_triangular)[0] if upper_triangular.size else upper_triangular


def compute_inverse_factor(matrix: np.ndarray) -> np.ndarray:
    """Compute the upper triangular W with WWᵀ = `matrix`⁻¹."""
    return invert_triangular(compute_cholesky(matrix))


def compute_low_rank_factor(matrix: np.ndarray, tolerance: float) -> np.ndarray:
    """Compute L by pivoted Cholesky. `matrix` − LLᵀ is positive semi-definite, with a diagonal below `tolerance`."""
    if not matrix.size or matrix.diagonal().max() <= tolerance:
        return np.zeros((len(matrix), 0))
    cholesky_factor, pivots, rank, _ = dpstrf(matrix, tol=tolerance)
    indices = np.arange(len(matrix))
    is_lower_triangle = indices[:, None] >= indices[:rank]
    factor = np.empty((len(matrix), rank))
    factor[pivots - 1] = cholesky_factor[:rank].T * is_lower_triangle
    return factor


def select_independent_columns(gram: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the sorted indices of one or more columns that span the others.

    Regressed on them, no other column has a residual sum of squares above `tolerance`.
    """
    _, pivots, rank, _ = dpstrf(gram, tol=tolerance)
    return np.sort(pivots[: max(rank, 1)] - 1)


def compute_positive_part(matrices: np.ndarray) -> np.ndarray:
    """Set the negative eigenvalues of each symmetric matrix to zero."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * np.maximum(eigenvalues, 0.0)[..., None, :]) @ eigenvectors.mT


def compute_covariance_factor(covariance: np.ndarray) -> np.ndarray:
    """Compute L with LLᵀ = `covariance` to about ten digits in every entry, however much the variances differ."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-20 * np.abs(covariance).max(initial=0) + 1e-300))
    return scale[:, None] * compute_low_rank_factor(covariance / scale / scale[:, None], 1e-11)
