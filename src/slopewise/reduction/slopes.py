"""The average slope of the mean response along each direction, with errors that include the directions' uncertainty."""

import math

import numpy as np

from slopewise.reduction.refinement import compute_kernel_center_count
from slopewise.reduction.smoother import MAX_LEVERAGE, PENALTY_GRID, KernelSmoother
from slopewise.reduction.subspaces import compute_rowwise_kronecker, standardize_columns
from slopewise.reduction.surfaces import compute_metric_from_gradients

# The prior standard deviation of each rotation of a direction, in radians. It allows for an inaccurate reducer.
ROTATION_PRIOR_SD = 0.4
# Estimating a slope needs more kernel centers than estimating a direction does.
CENTER_MULTIPLIER = 2.2
# The number of fits that adapt the metric and the row weights before the final fit.
PILOT_FIT_COUNT = 2
# The floor on a row's residual scale, relative to the mean scale, so that no row's weight dominates.
MIN_RELATIVE_SCALE = 0.25
# More rows than this are fitted in interleaved blocks, which bounds the memory.
BLOCK_ROWS = 20_000


def estimate_average_slopes(z: np.ndarray, basis: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the derivative of E[y | z] along each column of `basis`, averaged over the rows, and its error."""
    block_count = math.ceil(len(z) / BLOCK_ROWS)
    standardized_y = standardize_columns(y)
    block_results = [
        _estimate_block_slopes(z[start::block_count], basis, standardized_y[start::block_count])
        for start in range(block_count)
    ]
    slopes, variances, squared_biases = np.mean(block_results, axis=0)
    # The blocks have independent noise, but the same smoothing bias.
    return y.std() * slopes, y.std() * np.sqrt(variances / block_count + squared_biases)


def _estimate_block_slopes(
    z: np.ndarray, basis: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Estimate the average slopes a'c on one block, with their sandwich variances and expected squared biases.

    c holds the ridge coefficients of y = f(u) + (x ⊗ g)'t. f is a smooth function, and t is a rotation of the
    directions, linearized at the gradient g of f. x is a row's component orthogonal to `basis`, and a holds each
    feature's mean gradient in u.
    """
    u = z @ basis
    x = z - u @ basis.T
    smoother = _build_adapted_smoother(u, y[:, None])
    weights = smoother.weights
    fit = smoother.fit(y[:, None])
    gradients = smoother.compute_gradients(fit.coefficients)[:, 0]
    hessians = smoother.compute_gradients(smoother.fit(gradients).coefficients)

    rotation_features = compute_rowwise_kronecker(x, gradients)
    design = np.hstack([smoother.design, rotation_features - smoother.normalized_weights @ rotation_features])
    rotation_gradients = np.tensordot(x.T, hessians, 1).reshape(-1, u.shape[1]) / len(z)
    mean_gradients = np.vstack([smoother.compute_mean_feature_gradients(), rotation_gradients])

    gram = (design.T * weights) @ design
    noise_variance = np.mean(weights * fit.loo_residuals[:, 0] ** 2)
    smooth_penalties = 1 / fit.inverse_eigenvalues[:, 0] - gram.diagonal()[: len(fit.inverse_eigenvalues)]
    rotation_penalties = np.full(rotation_features.shape[1], noise_variance / ROTATION_PRIOR_SD**2)
    penalties = np.maximum(np.r_[smooth_penalties, rotation_penalties], PENALTY_GRID[0] * weights.sum())
    inverse_gram = np.linalg.inv(gram + np.diag(penalties))

    influence = design @ inverse_gram * weights[:, None]
    centered_y = y - smoother.normalized_weights @ y
    leverages = np.minimum((influence * design).sum(axis=1) + smoother.normalized_weights, MAX_LEVERAGE)
    coefficients = centered_y @ influence
    loo_residuals = (centered_y - design @ coefficients) / (1 - leverages)

    slopes = coefficients @ mean_gradients
    variances = loo_residuals**2 @ (influence @ mean_gradients) ** 2
    squared_biases = noise_variance * penalties @ (inverse_gram @ mean_gradients) ** 2
    return slopes, variances, squared_biases


def _build_adapted_smoother(u: np.ndarray, y: np.ndarray) -> KernelSmoother:
    """Build a smoother whose metric is adapted to the gradients of y, with inverse-variance weights."""
    n, d = u.shape
    center_count = compute_kernel_center_count(n, d, CENTER_MULTIPLIER)
    smoother = KernelSmoother(u, np.eye(d), center_count)
    scale_smoother = KernelSmoother(u, np.eye(d), center_count // 2)
    for _ in range(PILOT_FIT_COUNT):
        fit = smoother.fit(y)
        absolute_residuals = np.abs(fit.loo_residuals) + 1e-12
        fitted_scales = (absolute_residuals - scale_smoother.fit(absolute_residuals).residuals)[:, 0]
        relative_scales = np.maximum(fitted_scales / absolute_residuals.mean(), MIN_RELATIVE_SCALE)
        gradients = smoother.compute_gradients(fit.coefficients) * np.sqrt(smoother.weights)[:, None, None]
        smoother = KernelSmoother(u, compute_metric_from_gradients(gradients), center_count, relative_scales**-2)
    return smoother
