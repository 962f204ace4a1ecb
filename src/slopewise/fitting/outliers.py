"""Winsorize the response, so that no single row bends a least-squares curve."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache
from slopewise.fitting.linear_predictor import LinearPredictor, RowFunction
from slopewise.fitting.working_model import WorkingModel
from slopewise.terms.term import MainEffect

# Among m nearby rows, a residual is bounded at 0.3·m^0.75 standard deviations. Slower growth biases skewed noise.
_BOUND_SCALE, _BOUND_EXPONENT = 0.3, 0.75
# No bound is below this many standard deviations.
_MIN_BOUND_SD = 3.0
# This fraction of the signal's size is added to the noise: a departure that is small beside the signal may be signal.
_SIGNAL_SD_FRACTION = 0.2
# A residual of this many times its bound is a gross outlier, whose bound counts only the noise.
_GROSS_OUTLIER_RATIO = 2.0


@dataclass(frozen=True)
class OutlierBounds:
    """Bounds about `mean` on the response. They grow with the number of nearby rows, so the fit is still of the mean.

    Nearby rows are counted along each of `main_effects`. If there are none, nothing is winsorized.
    """

    mean: LinearPredictor
    working_model: WorkingModel
    residual_sd: float
    signal_variance: float
    main_effects: Mapping[int, MainEffect]

    @cached_property
    def winsorized_response(self) -> RowFunction:
        """A cached form of this function. It holds a copy, to avoid a reference cycle."""
        return ChunkCache(replace(self))

    def __call__(self, chunk: Chunk) -> np.ndarray:
        """Return the response, clipped to the bounds."""
        fitted, y = self.mean.evaluate(chunk), chunk.y
        if not self.main_effects:
            return y
        if chunk.weight is not None:  # a heavy row of a survey is no more precise than any other
            chunk = replace(chunk, weight=np.minimum(chunk.weight, self.working_model.mean_weight))
        mean = self.working_model.center + fitted
        noise_variance = self.residual_sd**2 / self.working_model.compute_working_weights(chunk, fitted)
        variance = noise_variance + _SIGNAL_SD_FRACTION**2 * (self.signal_variance + fitted**2)
        sd, distance = np.sqrt(variance), np.abs(y - mean)
        rows = np.flatnonzero(distance > _MIN_BOUND_SD * sd)
        if not len(rows):
            return y
        nearby_counts = [term.count_nearby_rows(chunk.x[rows, index]) for index, term in self.main_effects.items()]
        bound = sd[rows] * np.maximum(_BOUND_SCALE * np.min(nearby_counts, axis=0) ** _BOUND_EXPONENT, _MIN_BOUND_SD)
        bound *= np.where(distance[rows] > _GROSS_OUTLIER_RATIO * bound, np.sqrt(noise_variance / variance)[rows], 1.0)
        winsorized = y.copy()
        winsorized[rows] = np.clip(y[rows], mean[rows] - bound, mean[rows] + bound)
        return winsorized

    def measure_winsorization_change(self, previous: RowFunction | None, chunk: Chunk) -> np.ndarray:
        """Return whether any row is clipped, and the largest change from the `previous` response, in residual SDs."""
        has_outliers = bool(self.main_effects) and (self.winsorized_response(chunk) != chunk.y).any()
        if not has_outliers and not previous:
            return np.zeros(2)
        fitted = self.mean.evaluate(chunk)
        new, old = (
            replace(self.working_model, winsorized_response=response).compute_weighted_residuals(chunk, fitted)
            for response in (self.winsorized_response, previous)
        )
        return np.array([has_outliers, np.abs(new - old).max() / self.residual_sd])
