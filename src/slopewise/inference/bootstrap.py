"""The weighted bootstrap of a derivative's maximum absolute value (Algorithm 1 of the derivative paper)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256

import numpy as np

from slopewise.progress import track_progress
from slopewise.terms.bases.basis import DerivativeOrders

# Refits per batch: enough for efficient matrix products, and few enough for the arrays to stay in the CPU cache.
_REFIT_BATCH_SIZE = 128
# The approximate number of points that are drawn and evaluated in one call.
_POINT_BATCH_SIZE = 16_384


@dataclass
class BootstrapRefitter:
    """A fit that can be repeated, at fixed smoothing, with a random weight for each independent unit.

    `unit_sizes` holds each unit's row count, and `bounds` each predictor's (lower, upper) limits. `make_solver()`
    returns a function from row weights, of shape (refits, rows), to changes in `coefficients`, one row for each refit.
    `compute_max_abs_derivative(x, orders, coefficients)` returns, for each k, the maximum over the points `x[k]` of the
    absolute derivative of the function with `coefficients[k]`.
    """

    coefficients: np.ndarray
    unit_sizes: np.ndarray
    bounds: np.ndarray
    make_solver: Callable[[], Callable[[np.ndarray], np.ndarray]]
    compute_max_abs_derivative: Callable[[np.ndarray, DerivativeOrders, np.ndarray], np.ndarray]
    _shift_cache: dict[bytes, np.ndarray] = field(default_factory=dict)

    def compute_coefficient_shifts(self, unit_weights: np.ndarray) -> np.ndarray:
        """Compute the change in the coefficients for each row of `unit_weights`, of shape (refits, units).

        The last result is cached, since the tests of all derivatives use the same weights.
        """
        key = sha256(np.ascontiguousarray(unit_weights).data).digest()
        shifts = self._shift_cache.get(key)
        if shifts is None:
            solve = self.make_solver()
            batches = np.array_split(unit_weights, math.ceil(len(unit_weights) / _REFIT_BATCH_SIZE))
            tracked_batches = track_progress(batches, "Refitting under random weights", len(batches))
            shifts = np.vstack([solve(batch.repeat(self.unit_sizes, axis=1)) for batch in tracked_batches])
            self._shift_cache = {key: shifts}
        return shifts


def bootstrap_max_derivative(
    refitter: BootstrapRefitter,
    orders: DerivativeOrders,
    unit_weights: np.ndarray,
    draw_points: Callable[[], np.ndarray],
) -> tuple[float, np.ndarray]:
    """Compute the statistic φ = max |∂f̂|, and its replicate φ* = max |∂f̂* − ∂f̂| for each row of `unit_weights`.

    Each maximum is over the points from a new call of `draw_points`.
    """
    points = draw_points()
    statistic = refitter.compute_max_abs_derivative(points[None], orders, refitter.coefficients[None])[0]
    shifts = refitter.compute_coefficient_shifts(unit_weights)
    batch_size = max(_POINT_BATCH_SIZE // len(points), 1)
    starts = range(0, len(shifts), batch_size)
    replicates = []
    for start in track_progress(starts, "Evaluating the refits", len(starts)):
        batch_shifts = shifts[start : start + batch_size]
        batch_points = np.stack([draw_points() for _ in batch_shifts])
        replicates.append(refitter.compute_max_abs_derivative(batch_points, orders, batch_shifts))
    return float(statistic), np.concatenate(replicates)


def compute_critical_value(replicates: np.ndarray, alpha: float) -> float:
    """Return the replicate that a statistic exceeds exactly when its bootstrap p-value is at most `alpha`."""
    max_exceedance_count = np.count_nonzero(np.arange(1, len(replicates) + 1) / len(replicates) <= alpha)
    return float(np.sort(replicates)[-1 - max_exceedance_count])
