"""Select the ranges of x, among those where a `Curve` is significant, that are large enough to report."""

from typing import Any

import numpy as np

# A (start, stop) pair of x values. If start > stop, the range wraps around the end of a cycle.
type XRange = tuple[Any, Any]

# A range whose `compute_range_fraction` is below this is too narrow to report.
_MIN_RANGE_FRACTION = 0.05
# A narrow range is still reported if its area is over this fraction of the main range's, as at a step or a spike.
_MIN_AREA_FRACTION = 1 / 3


def is_in_range(x: np.ndarray, start: Any, stop: Any) -> np.ndarray:
    """Return a mask of the `x` in [start, stop]. A range with start > stop wraps around the end of a cycle."""
    return (x >= start) & (x <= stop) if start <= stop else (x >= start) | (x <= stop)


def compute_range_fraction(curve: Any, start: Any, stop: Any) -> float:
    """Compute the mean of two fractions that a range covers: of the curve's x axis, and of the observed x values."""
    axis_fraction = 1.0
    if len(curve.x) > 1:
        axis_fraction = (stop - start) / (curve.x[-1] - curve.x[0])
        if start > stop:
            axis_fraction += 1
    return float(axis_fraction + is_in_range(curve.support, start, stop).mean()) / 2


def select_reported_ranges(curve: Any) -> tuple[list[XRange], list[XRange]]:
    """Return the curve's rising and falling ranges, with short gaps merged and negligible ranges dropped."""
    rising, falling = _merge_ranges(curve, curve.rising, 1), _merge_ranges(curve, curve.falling, -1)
    main_area = max((compute_area_fraction(curve, *x_range) for x_range in rising + falling), default=0.0)

    def is_reported(x_range: XRange) -> bool:
        is_wide = compute_range_fraction(curve, *x_range) >= _MIN_RANGE_FRACTION
        return is_wide or compute_area_fraction(curve, *x_range) >= _MIN_AREA_FRACTION * main_area

    return list(filter(is_reported, rising)), list(filter(is_reported, falling))


def _merge_ranges(curve: Any, ranges: list[XRange], sign: int) -> list[XRange]:
    """Merge `ranges` across short gaps in which the estimate keeps its `sign`."""
    merged: list[XRange] = []
    for start, stop in ranges:
        if merged and merged[-1][0] <= merged[-1][1] <= start <= stop:
            gap = merged[-1][1], start
            is_short = compute_range_fraction(curve, *gap) < 2 * _MIN_RANGE_FRACTION
            if is_short and (sign * _subtract_null_value(curve)[is_in_range(curve.x, *gap)] > 0).all():
                start = merged.pop()[0]
        merged.append((start, stop))
    return merged


def compute_area_fraction(curve: Any, start: Any, stop: Any) -> float:
    """Compute the fraction of the area between the curve and its null value that lies in a range.

    Extrapolated points contribute no area.
    """
    spacing = np.gradient((curve.x - curve.x[0]).astype(float)) if len(curve.x) > 1 else 1.0
    areas = np.abs(_subtract_null_value(curve)) * spacing * ~curve.extrapolated
    return float(areas[is_in_range(curve.x, start, stop)].sum() / (areas.sum() or 1.0))


def _subtract_null_value(curve: Any) -> np.ndarray:
    """Return the curve's estimate minus its null value, which is 1 for a ratio and 0 otherwise."""
    return curve.estimate - (1 if curve.is_ratio else 0)
