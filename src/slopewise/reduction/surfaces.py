"""Regressions of the response on fixed projections u, with their deviance and gradients.

There are three kinds. Regressions of functions of the response's rank detect any change in its distribution. The other
two are the location and the log scale of a Student t model, which is far more efficient where it is nearly correct.

Regression 0 is that of the rank targets. Continuous response k has regressions 2k + 1 (location) and 2k + 2 (scale).
"""

from dataclasses import dataclass

import numpy as np

from slopewise.reduction.response import ResponseMatrix, compute_rank_targets
from slopewise.reduction.smoother import KernelSmoother

# Enough cosines of the rank to represent location, scale, skewness and tail weight.
COSINE_COUNT = 4
# Added to the rank targets' residual variances. Variance below this is the smoother's approximation error, not noise.
RANK_VARIANCE_FLOOR = 0.04
# The t model's degrees of freedom: little efficiency is lost under normal noise, and outliers have bounded influence.
STUDENT_DF = 5
# The median of the square of a t variable with STUDENT_DF degrees of freedom.
STUDENT_MEDIAN_SQUARE = 0.528
# The t model's Fisher information about the log scale, per row.
LOG_SCALE_INFORMATION = 2 * STUDENT_DF / (STUDENT_DF + 3)
# A response with this fraction of its rows at one value is left out of the t model, whose scale would tend to zero.
MAX_TIED_FRACTION = 0.15
# The floor on the fitted scale, in interquartile ranges, which keeps the weights finite.
MIN_SCALE = 3e-3
# Responses are clipped at this many interquartile ranges from the median, for the same reason.
MAX_ABSOLUTE_RESPONSE = 1e3
# The floor on an axis's relative length in a metric, so that a later fit can still detect an effect along it.
MIN_AXIS_LENGTH = 0.1
# An axis's relative length is this power of its relative mean squared gradient.
AXIS_LENGTH_EXPONENT = 0.33
# The initial length of the axis of a newly added direction: half the maximum.
NEW_AXIS_LENGTH = 0.5
# With no direction, the t model's location and scale converge in this many fits.
NULL_FIT_ITERATIONS = 4
# Fisher scoring iterations in each fit of the log scale.
SCALE_SCORING_ITERATIONS = 2


@dataclass(frozen=True)
class RegressionTargets:
    """The columns to regress on u: functions of the responses' ranks, and the robustly scaled continuous responses."""

    ranks: np.ndarray
    continuous: np.ndarray

    def select_rows(self, row_indices: np.ndarray | slice) -> RegressionTargets:
        return RegressionTargets(self.ranks[row_indices], self.continuous[row_indices])


def build_regression_targets(response: ResponseMatrix) -> RegressionTargets:
    """Compute the rank targets, and scale each response with few ties by its median and interquartile range."""
    is_continuous = [np.unique(y, return_counts=True)[1].max() < MAX_TIED_FRACTION * len(y) for y in response.values.T]
    continuous = response.values[:, is_continuous]
    if continuous.size:
        lower_quartile, median, upper_quartile = np.quantile(continuous, [0.25, 0.5, 0.75], axis=0)
        continuous = (continuous - median) / (upper_quartile - lower_quartile)
        continuous = np.clip(continuous, -MAX_ABSOLUTE_RESPONSE, MAX_ABSOLUTE_RESPONSE)
    return RegressionTargets(compute_rank_targets(response, COSINE_COUNT), continuous)


@dataclass(frozen=True)
class SurfaceFit:
    """The fits of some targets with one smoother, each scaled to unit noise variance.

    `inverse_eigenvalues` is indexed (feature, target), `residuals` (row, target) and `gradients`
    (row, target, direction).
    """

    smoother: KernelSmoother
    inverse_eigenvalues: np.ndarray
    residuals: np.ndarray
    gradients: np.ndarray


def compute_metric_from_gradients(gradients: np.ndarray) -> np.ndarray:
    """Compute a kernel metric, of shape (d, d), that shortens the axes along which `gradients` are small."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.einsum("ika,ikb->ab", gradients, gradients))
    axis_lengths = (np.maximum(eigenvalues, 0) / (eigenvalues[-1] or 1)) ** AXIS_LENGTH_EXPONENT
    return (eigenvectors * np.maximum(axis_lengths, MIN_AXIS_LENGTH)) @ eigenvectors.T


@dataclass(frozen=True)
class WarmStart:
    """The initial state of a fit: each regression's metric, and the continuous responses' residuals and log scales."""

    metrics: np.ndarray
    residuals: np.ndarray
    log_scales: np.ndarray

    def select_rows(self, row_indices: np.ndarray) -> WarmStart:
        return WarmStart(self.metrics, self.residuals[row_indices], self.log_scales[row_indices])

    def resize_metrics(self, dimension: int, retained_dimension: int = 0) -> WarmStart:
        """Return the state for `dimension` directions. The first `retained_dimension` keep their current metrics."""
        axis_length = NEW_AXIS_LENGTH if retained_dimension else 1
        metrics = np.tile(np.eye(dimension) * axis_length, (len(self.metrics), 1, 1))
        retained = slice(retained_dimension)
        metrics[:, retained, retained] = self.metrics[:, retained, retained]
        return WarmStart(metrics, self.residuals, self.log_scales)


def make_cold_start(targets: RegressionTargets, dimension: int) -> WarmStart:
    """Return the state before any fit: identity metrics, zero location and unit scale."""
    regression_count = 1 + 2 * targets.continuous.shape[1]
    metrics = np.tile(np.eye(dimension), (regression_count, 1, 1))
    return WarmStart(metrics, targets.continuous, np.zeros_like(targets.continuous))


@dataclass(frozen=True)
class JointSurfaceFit:
    """All the regressions at one basis. `deviance` is -2 times their leave-one-out log likelihood."""

    regressions: list[SurfaceFit]
    deviance: float
    warm_start: WarmStart

    @property
    def residuals(self) -> np.ndarray:
        """The scaled residuals of all regressions, with a column for each target."""
        return np.hstack([regression.residuals for regression in self.regressions])

    @property
    def row_scores(self) -> np.ndarray:
        """The derivative of each row's log likelihood with respect to its u, of shape (n, d)."""
        scores = [np.einsum("ik,ika->ia", fit.residuals, fit.gradients) for fit in self.regressions]
        return np.sum(scores, axis=0)


def fit_surfaces(
    u: np.ndarray, targets: RegressionTargets, warm_start: WarmStart, center_count: int
) -> JointSurfaceFit:
    """Fit the rank targets on u, and update each continuous response's location and log scale from `warm_start`."""
    rank_fit, deviance = _fit_rank_targets(KernelSmoother(u, warm_start.metrics[0], center_count), targets.ranks)
    regressions = [rank_fit]
    residuals = warm_start.residuals.copy()
    log_scales = warm_start.log_scales.copy()
    for k, y in enumerate(targets.continuous.T):
        weights = (STUDENT_DF + 1) / (STUDENT_DF * np.exp(2 * log_scales[:, k]) + residuals[:, k] ** 2)
        location_smoother = KernelSmoother(u, warm_start.metrics[2 * k + 1], center_count, weights)
        location_fit, _, loo_residuals = _fit_single_target(location_smoother, y)
        residuals[:, k] = loo_residuals

        scale_smoother = KernelSmoother(u, warm_start.metrics[2 * k + 2], center_count)
        scale_fit, log_scales[:, k], loo_log_scales = _fit_log_scale(scale_smoother, loo_residuals**2, log_scales[:, k])

        squared_t_values = loo_residuals**2 * np.exp(-2 * loo_log_scales)
        deviance += (2 * loo_log_scales + (STUDENT_DF + 1) * np.log1p(squared_t_values / STUDENT_DF)).sum()
        regressions += [location_fit, scale_fit]
    metrics = np.array([compute_metric_from_gradients(regression.gradients) for regression in regressions])
    return JointSurfaceFit(regressions, deviance, WarmStart(metrics, residuals, log_scales))


def fit_null_surfaces(targets: RegressionTargets) -> JointSurfaceFit:
    """Fit the intercept-only model, which has no direction."""
    warm_start = make_cold_start(targets, 1)
    constant_u = np.zeros((len(targets.ranks), 1))
    for _ in range(NULL_FIT_ITERATIONS):
        surfaces = fit_surfaces(constant_u, targets, warm_start, 1)
        warm_start = surfaces.warm_start
    return surfaces


def _fit_rank_targets(smoother: KernelSmoother, rank_targets: np.ndarray) -> tuple[SurfaceFit, float]:
    """Fit the rank targets, and return the fit with its leave-one-out deviance.

    The targets are first rotated into combinations in increasing order of explained variance, so that each
    combination gets its own smoothness.
    """
    fitted = rank_targets - smoother.fit(rank_targets).residuals
    _, rotation = np.linalg.eigh(fitted.T @ fitted)
    fit = smoother.fit(rank_targets @ rotation)
    variances, eigenvectors = np.linalg.eigh(fit.loo_residuals.T @ fit.loo_residuals / len(rank_targets))
    noise_whitening = (eigenvectors / np.sqrt(variances + RANK_VARIANCE_FLOOR)) @ eigenvectors.T
    gradients = smoother.compute_gradients(fit.coefficients @ noise_whitening)
    surface = SurfaceFit(smoother, fit.inverse_eigenvalues, fit.residuals @ noise_whitening, gradients)
    return surface, len(rank_targets) * np.log(variances + RANK_VARIANCE_FLOOR).sum()


def _fit_single_target(smoother: KernelSmoother, target: np.ndarray) -> tuple[SurfaceFit, np.ndarray, np.ndarray]:
    """Fit one target. Return the scaled fit, and its ordinary and leave-one-out residuals in the target's units."""
    fit = smoother.fit(target[:, None])
    noise_variance = np.mean(smoother.weights * fit.loo_residuals[:, 0] ** 2)
    inverse_scales = np.sqrt(smoother.weights / max(noise_variance, 0.1))[:, None]
    gradients = smoother.compute_gradients(fit.coefficients) * inverse_scales[:, :, None]
    surface = SurfaceFit(smoother, fit.inverse_eigenvalues, fit.residuals * inverse_scales, gradients)
    return surface, fit.residuals[:, 0], fit.loo_residuals[:, 0]


def _fit_log_scale(
    smoother: KernelSmoother, squared_residuals: np.ndarray, log_scales: np.ndarray
) -> tuple[SurfaceFit, np.ndarray, np.ndarray]:
    """Update the t model's `log_scales` by Fisher scoring. Return the fit, and its fitted and leave-one-out values."""
    min_log_scale = np.log(MIN_SCALE)
    # A good step of the basis lowers all residuals at once, which scoring would take many iterations to follow.
    # So the log scales are first shifted to match the median squared residual.
    median_square = np.median(squared_residuals * np.exp(-2 * log_scales))
    log_scales = np.maximum(log_scales + 0.5 * np.log(median_square / STUDENT_MEDIAN_SQUARE + 1e-12), min_log_scale)
    for _ in range(SCALE_SCORING_ITERATIONS):
        scores = (STUDENT_DF + 1) * squared_residuals / (STUDENT_DF * np.exp(2 * log_scales) + squared_residuals) - 1
        working_response = log_scales + scores / LOG_SCALE_INFORMATION
        surface, residuals, loo_residuals = _fit_single_target(smoother, working_response)
        log_scales = np.maximum(working_response - residuals, min_log_scale)
    return surface, log_scales, np.maximum(working_response - loo_residuals, min_log_scale)
