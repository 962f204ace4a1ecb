"""Confidence intervals and simultaneous bands for any quantity that is linear in the coefficients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
lazy from scipy.special import gammaincinv, stdtr, stdtrit

from slopewise.covariance.cluster_leverage import ClusterLeverage
from slopewise.linalg.dense import compute_low_rank_factor

# With this many draws, the Monte Carlo error of a critical value is under 1%.
_DRAW_COUNT = 4000
# The largest rank of the correlation matrix that is simulated.
_MAX_SIMULATION_RANK = 400
# Normal draws are generated for a rank rounded up to a multiple of this, so that few arrays are cached.
_RANK_STEP = 50
# The quantile function of the scale is interpolated between this many points.
_SCALE_QUANTILE_COUNT = 100


@dataclass(frozen=True)
class Estimates:
    """Estimates `value` with the covariance `loadings @ loadings.T`, whose scale has `dof` degrees of freedom.

    `bias_corrected` holds the same estimates from an undersmoothed fit, if there is one. If some clusters have high
    leverage, `whitened_gradients` holds the estimates' gradients in the coordinates of `cluster_leverage`.
    """

    value: np.ndarray
    loadings: np.ndarray
    dof: float
    bias_corrected: np.ndarray | None = None
    cluster_leverage: ClusterLeverage | None = None
    whitened_gradients: np.ndarray | None = None
    symmetric_intervals: bool = True

    @property
    def center(self) -> np.ndarray:
        """The bias-corrected estimates if there are any, and otherwise `value`."""
        return self.value if self.bias_corrected is None else self.bias_corrected

    @cached_property
    def se(self) -> np.ndarray:
        """The standard errors."""
        return np.sqrt(np.einsum("ij,ij->i", self.loadings, self.loadings))

    @cached_property
    def pointwise_dof(self) -> np.ndarray | float:
        """The degrees of freedom of each estimate, which are below `dof` where few clusters determine it."""
        if self.cluster_leverage is None or self.whitened_gradients is None:
            return self.dof
        return np.minimum(self.cluster_leverage.compute_bell_mccaffrey_dof(self.whitened_gradients), self.dof)

    @staticmethod
    def _apply_linear_map(operands: Sequence[Estimates], linear_map: Callable[..., np.ndarray]) -> Estimates:
        """Apply `linear_map`, which is linear along the first axis, to the corresponding arrays of the `operands`."""
        leverage = operands[0].cluster_leverage
        if any(operand.cluster_leverage is not leverage for operand in operands):
            leverage = None
        gradients = None if leverage is None else linear_map(*(operand.whitened_gradients for operand in operands))
        return Estimates(
            value=linear_map(*(operand.value for operand in operands)),
            loadings=linear_map(*(operand.loadings for operand in operands)),
            dof=min(operand.dof for operand in operands),
            bias_corrected=linear_map(*(operand.center for operand in operands)),
            cluster_leverage=leverage,
            whitened_gradients=gradients,
            symmetric_intervals=operands[0].symmetric_intervals,
        )

    @staticmethod
    def concatenate(parts: Sequence[Estimates]) -> Estimates:
        return Estimates._apply_linear_map(parts, lambda *arrays: np.concatenate(arrays))

    def __getitem__(self, index: slice | np.ndarray | list[int]) -> Estimates:
        return self._apply_linear_map([self], lambda array: array[index])

    def __sub__(self, other: Estimates) -> Estimates:
        return self._apply_linear_map([self, other], np.subtract)

    def __truediv__(self, divisor: np.ndarray | float) -> Estimates:
        return self._apply_linear_map([self], lambda array: (array.T / divisor).T)

    def compute_mean(self) -> Estimates:
        """Compute the unweighted mean of the estimates, as estimates of length 1."""
        return self._apply_linear_map([self], lambda array: array.mean(axis=0, keepdims=True))

    def transform_to_log(self) -> Estimates:
        """Return the logarithms of positive estimates, by the delta method."""
        relative = self / self.value
        log_value = np.log(self.value)
        return replace(relative, value=log_value, bias_corrected=log_value + relative.center - 1)

    def compute_pointwise_margin(self, level: float) -> np.ndarray:
        """Compute the half-width of each pointwise interval at the confidence `level`."""
        return stdtrit(self.pointwise_dof, (1 + level) / 2) * self.se

    def _get_midpoint_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the midpoint of each confidence interval, and the scale of its t distribution.

        Averaging reduces the sampling error but not the smoothing bias. So a symmetric interval's scale includes the
        estimated bias, and any other interval is centered on the bias-corrected estimate.
        """
        if self.symmetric_intervals:
            return self.value, np.hypot(self.se, self.center - self.value)
        return self.center, self.se

    def compute_confidence_interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Compute the lower and upper pointwise limits at the confidence `level`. They contain `value`."""
        midpoint, scale = self._get_midpoint_and_scale()
        margin = stdtrit(self.pointwise_dof, (1 + level) / 2) * scale
        return np.minimum(midpoint - margin, self.value), np.maximum(midpoint + margin, self.value)

    def compute_p_values(self) -> np.ndarray:
        """Compute the two-sided p-value of each t test against zero."""
        midpoint, scale = self._get_midpoint_and_scale()
        return 2 * stdtr(self.pointwise_dof, -np.abs(midpoint) / (scale + 1e-300))

    def compute_simultaneous_margin(self, level: float, seed: int) -> np.ndarray:
        """Compute the half-widths of a band that covers all the true values with probability `level`."""
        critical_value = np.quantile(self.simulate_max_t_statistics(seed), level)
        return np.maximum(critical_value * self.se, self.compute_pointwise_margin(level))

    def simulate_max_t_statistics(self, seed: int, two_sided: bool = True) -> np.ndarray:
        """Draw from the distribution of the largest error/se over the estimates, in absolute value if `two_sided`."""
        standardized = self.loadings / (self.se[:, None] + 1e-300)
        # A slight perturbation breaks ties between pivots, so that the draws depend only on the correlations.
        perturbation = np.linspace(1, 1 - 1e-4, len(standardized))[:, None]
        correlation = (standardized * perturbation) @ (standardized * perturbation).T
        factor = compute_low_rank_factor(correlation, 1e-3)[:, :_MAX_SIMULATION_RANK]
        rank = factor.shape[1]
        normals = _draw_standard_normals(seed, math.ceil(rank / _RANK_STEP) * _RANK_STEP)[:rank]
        errors = factor.astype(np.float32) @ normals
        if two_sided:
            np.abs(errors, out=errors)
        return errors.max(axis=0) / _compute_scale_quantiles(self.dof)


@cache
def _draw_standard_normals(seed: int, row_count: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((row_count, _DRAW_COUNT), dtype=np.float32)


def _compute_scale_quantiles(dof: float) -> np.ndarray:
    """Compute _DRAW_COUNT evenly spaced quantiles of √(χ²/dof), the denominator of a t statistic."""
    probabilities = np.linspace(0.5 / _DRAW_COUNT, 1 - 0.5 / _DRAW_COUNT, _SCALE_QUANTILE_COUNT)
    draw_indices = np.linspace(0, _DRAW_COUNT - 1, _SCALE_QUANTILE_COUNT)
    half_chi_squares = np.interp(np.arange(_DRAW_COUNT), draw_indices, gammaincinv(dof / 2, probabilities))
    return np.sqrt(half_chi_squares / (dof / 2))
