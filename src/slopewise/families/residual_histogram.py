"""The distribution of standardized residuals, as a histogram that can be summed over chunks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# The bins are evenly spaced in arcsinh(_RESOLUTION·r), from −_MAX_ARCSINH to _MAX_ARCSINH.
_BIN_COUNT, _RESOLUTION, _MAX_ARCSINH = 4096, 4.0, 12.0


@dataclass(frozen=True)
class ResidualHistogram:
    """The total weight of the standardized residuals in each bin."""

    weights: np.ndarray

    @classmethod
    def from_residuals(cls, residuals: np.ndarray, weights: np.ndarray) -> ResidualHistogram:
        positions = (np.arcsinh(_RESOLUTION * residuals) / _MAX_ARCSINH + 1) * (_BIN_COUNT / 2)
        return cls(np.bincount(positions.clip(0, _BIN_COUNT - 1).astype(np.intp), weights, _BIN_COUNT))

    def __add__(self, other: ResidualHistogram) -> ResidualHistogram:
        return ResidualHistogram(self.weights + other.weights)

    @property
    def _occupied_bin_centers(self) -> np.ndarray:
        return np.sinh(((np.flatnonzero(self.weights) + 0.5) / (_BIN_COUNT / 2) - 1) * _MAX_ARCSINH) / _RESOLUTION

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        weights = self.weights[self.weights > 0]
        return np.interp(probabilities, (weights.cumsum() - weights / 2) / weights.sum(), self._occupied_bin_centers)

    def compute_mean(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """Compute the weighted mean of `function` of the residuals."""
        return float(np.average(function(self._occupied_bin_centers), weights=self.weights[self.weights > 0]))
