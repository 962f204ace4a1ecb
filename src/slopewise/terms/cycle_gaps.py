"""The parts of a cycle that the training data do not cover."""

import numpy as np

from slopewise.data.distinct import DistinctValues

# Values closer than this fraction of the period count as one when the typical spacing is measured. It exceeds the drift
# of a calendar date from year to year, so monthly rows have a spacing of a month.
_RESOLUTION = 0.02
# A gap is wider than this multiple of the typical spacing: above the variation of months, below one skipped value.
_MIN_SPACING_RATIO = 1.4
# A gap counts only if uniformly distributed rows would leave one as wide with less than this probability.
_SIGNIFICANCE_LEVEL = 0.05
# Gaps shrink at each end by this fraction of the period, so that rounding marks no training row.
_ROUNDING_MARGIN = 1e-6
# If the values are a sample, gaps shrink by this many mean spacings, so that the other training rows are not marked.
_SAMPLING_MARGIN = 10


def find_cycle_gaps(data: DistinctValues, period: float) -> np.ndarray:
    """Return the (start, end) of each gap, with shape (gap_count, 2). A gap that wraps ends in the next period.

    `data` are the sorted values within one period.
    """
    values = data.values
    widths = np.diff(values, append=values[0] + period) / period
    thinned = [values[0]]
    for value in values:
        if value - thinned[-1] >= _RESOLUTION * period:
            thinned.append(value)
    spacings = np.diff(thinned, append=values[0] + period) / period
    typical_spacing = np.quantile(spacings, 0.5, method="lower") if len(thinned) > 1 else _RESOLUTION
    probabilities = len(thinned) * (1 - widths) ** data.counts.sum()
    is_gap = (widths > _MIN_SPACING_RATIO * typical_spacing) & (probabilities < _SIGNIFICANCE_LEVEL)
    margin = _ROUNDING_MARGIN if data.is_complete else _SAMPLING_MARGIN * widths[~is_gap].mean()
    starts = values[is_gap]
    return np.column_stack([starts + margin * period, starts + (widths[is_gap] - margin) * period])


def is_in_gap(x: np.ndarray, gaps: np.ndarray, period: float) -> np.ndarray:
    """Return whether each of `x`, in any period, lies inside one of the `gaps`. NaN does not."""
    inside = np.zeros(len(x), bool)
    for start, end in gaps:
        inside |= (x - start) % period < end - start
    return inside
