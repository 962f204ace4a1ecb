"""Kernel ridge regression from a kernel matrix R: the solution, the selection of λ, and refits under row weights."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dpttrf, dsytrd
lazy from scipy.optimize import minimize_scalar

from slopewise.compiled import compiled
from slopewise.errors import InputError

# The range of λ over R's mean diagonal. Below it R + nλI is numerically singular, and above it the estimate is zero.
PENALTY_LIMITS = (1e-13, 1e6)
# The likelihood can have several maxima, so it is first evaluated on a grid of about five points a decade.
_PENALTY_GRID_SIZE = 100
# Conjugate gradients stop at this fraction of the initial residual norm.
_CG_TOLERANCE = 1e-10
# A direct solve costs about as much as n over this many iterations of conjugate gradients, so that is their limit.
_ROWS_PER_CG_ITERATION = 4
# The limit for small n, where a direct solve costs at least this many iterations.
_MIN_CG_ITERATION_LIMIT = 80


def select_penalty_by_likelihood(kernel_matrix: np.ndarray, y: np.ndarray) -> float:
    """Return the λ that maximizes the likelihood of y ~ N(0, σ²(R/nλ + I)) at σ² = λyᵀ(R + nλI)⁻¹y.

    That is, it minimizes n log yᵀ(R + nλI)⁻¹y + log det(R + nλI). One orthogonal transformation makes R tridiagonal
    and maps y onto a coordinate axis, after which each λ costs O(n).
    """
    n = len(y)
    bordered = np.zeros((n + 1, n + 1), order="F")
    bordered[1:, 1:] = kernel_matrix.T
    bordered[1:, 0] = y
    _, diagonal, off_diagonal, _, _ = dsytrd(bordered, lower=True, lwork=32 * (n + 1), overwrite_a=True)
    # Reversed, y's axis is last, so that the quadratic form is proportional to the inverse of the last pivot.
    diagonal = diagonal[:0:-1]
    off_diagonal = off_diagonal[:0:-1]

    def compute_deviance(log_penalty: float) -> float:
        pivots, _, failed = dpttrf(diagonal + n * np.exp(log_penalty), off_diagonal)
        return np.inf if failed else float(np.log(pivots).sum() - n * np.log(pivots[-1]))

    min_log_penalty, max_log_penalty = np.log(np.multiply(PENALTY_LIMITS, kernel_matrix.diagonal().mean()))
    grid = np.linspace(min_log_penalty, max_log_penalty, _PENALTY_GRID_SIZE)
    best_index = int(np.argmin([compute_deviance(log_penalty) for log_penalty in grid]))
    if best_index in (0, _PENALTY_GRID_SIZE - 1):
        return float(np.exp(grid[best_index]))
    optimum = minimize_scalar(compute_deviance, bounds=grid[[best_index - 1, best_index + 1]], options={"xatol": 1e-7})
    return float(np.exp(optimum.x))


def _compute_regularized_cholesky(kernel_matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Compute the lower Cholesky factor of R + `ridge`·I. `kernel_matrix` is overwritten."""
    kernel_matrix.flat[:: len(kernel_matrix) + 1] += ridge
    cholesky_factor, failed = dpotrf(kernel_matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise InputError(
            f"With penalty={ridge / len(kernel_matrix):.3g} the kernel system is numerically singular. "
            "Give a larger penalty, or penalty='auto'."
        )
    return cholesky_factor


def solve_kernel_ridge(kernel_matrix: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    """Compute the dual coefficients (R + `ridge`·I)⁻¹y. `kernel_matrix` is overwritten."""
    return dpotrs(_compute_regularized_cholesky(kernel_matrix, ridge), y, lower=True)[0]


def scale_kernel_in_place(kernel_matrix: np.ndarray, sqrt_weights: np.ndarray) -> np.ndarray:
    """Overwrite R with √W·R·√W, and return it.

    If the weighted problem has the dual coefficients α, the unweighted problem on this matrix and √W·y has α/√W.
    """
    kernel_matrix *= sqrt_weights
    kernel_matrix *= sqrt_weights[:, None]
    return kernel_matrix


class ReweightedRidgeSolver:
    """A solver for the change from α = (R + μI)⁻¹y to (WR + μI)⁻¹Wy, for many diagonal weight matrices W at once.

    With the hat matrix H = R(R + μI)⁻¹ and the residuals μα, the change is (I − H)v/μ, where
    v + (W − I)Hv = (W − I)μα. That operator is near I, and symmetric in the inner product uᵀHv, so conjugate gradients
    need few products with H. `build_kernel` returns a new copy of R, `ridge` is μ, and `coefficients` is α.
    """

    def __init__(
        self, build_kernel: Callable[[], np.ndarray], y: np.ndarray, ridge: float, coefficients: np.ndarray
    ) -> None:
        self._build_kernel = build_kernel
        self._y = y
        self._ridge = ridge
        self._coefficients = coefficients

    @cached_property
    def _hat_matrix(self) -> np.ndarray:
        cholesky_factor = _compute_regularized_cholesky(self._build_kernel(), self._ridge)
        matrix = dpotri(cholesky_factor, lower=True, overwrite_c=True)[0].T
        _convert_inverse_to_hat_matrix(matrix, self._ridge)
        return matrix

    def compute_coefficient_changes(self, weights: np.ndarray) -> np.ndarray:
        """Compute the change in α for each row of `weights`, of shape (replicates, n)."""
        excess_weights = weights - 1
        residual = excess_weights * self._coefficients
        solution, direction, hat_direction = np.zeros((3, *weights.shape))
        squared_norms, thresholds = np.full((2, len(weights)), np.inf)
        for _ in range(max(len(self._y) // _ROWS_PER_CG_ITERATION, _MIN_CG_ITERATION_LIMIT)):
            hat_residual = residual @ self._hat_matrix
            active_count = _take_conjugate_gradient_step(
                excess_weights, residual, hat_residual, direction, hat_direction, solution, squared_norms, thresholds
            )
            if not active_count:
                break
        changes = solution - solution @ self._hat_matrix
        # Near interpolation, small weights make a system ill-conditioned. Solve those that did not converge directly.
        has_converged = np.abs(squared_norms) <= thresholds
        for k in np.flatnonzero(~has_converged):
            sqrt_weights = np.sqrt(weights[k])
            weighted_kernel = scale_kernel_in_place(self._build_kernel(), sqrt_weights)
            scaled_coefficients = solve_kernel_ridge(weighted_kernel, sqrt_weights * self._y, self._ridge)
            changes[k] = sqrt_weights * scaled_coefficients - self._coefficients
        return changes


@compiled
def _convert_inverse_to_hat_matrix(matrix: np.ndarray, ridge: float) -> None:
    """Overwrite `matrix`, whose upper triangle holds (R + μI)⁻¹, with H = I − μ(R + μI)⁻¹."""
    for i in range(len(matrix)):
        for j in range(i, len(matrix)):
            matrix[j, i] = matrix[i, j] = (i == j) - ridge * matrix[i, j]


@compiled
def _take_conjugate_gradient_step(
    excess_weights: np.ndarray,
    residual: np.ndarray,
    hat_residual: np.ndarray,
    direction: np.ndarray,
    hat_direction: np.ndarray,
    solution: np.ndarray,
    squared_norms: np.ndarray,
    thresholds: np.ndarray,
) -> int:
    """Update in place each system that has not converged, a row each, and return their number.

    `hat_residual` and `hat_direction` are products with H. An infinite threshold is set from the first residual.
    """
    active_count = 0
    system_count, n = excess_weights.shape
    for k in range(system_count):
        squared_norm = 0.0
        for i in range(n):
            squared_norm += residual[k, i] * hat_residual[k, i]
        if thresholds[k] == np.inf:
            thresholds[k] = _CG_TOLERANCE**2 * abs(squared_norm)
        norm_ratio = squared_norm / squared_norms[k]
        squared_norms[k] = squared_norm
        if squared_norm <= thresholds[k]:
            continue
        active_count += 1
        curvature = 0.0
        for i in range(n):
            direction[k, i] = residual[k, i] + norm_ratio * direction[k, i]
            hat_direction[k, i] = hat_residual[k, i] + norm_ratio * hat_direction[k, i]
            curvature += hat_direction[k, i] * (direction[k, i] + excess_weights[k, i] * hat_direction[k, i])
        step_length = squared_norm / curvature
        for i in range(n):
            solution[k, i] += step_length * direction[k, i]
            residual[k, i] -= step_length * (direction[k, i] + excess_weights[k, i] * hat_direction[k, i])
    return active_count
