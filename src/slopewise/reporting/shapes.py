"""Describe the shape of a nonlinear effect in sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.errors import InputError
from slopewise.estimands.mixin import ModelEstimands
from slopewise.estimands.segments import NEGLIGIBLE_CHANGE_FRACTION, Segment, select_main_segments
from slopewise.models.model import Model
from slopewise.results.curves import Curve, TurningPoint
from slopewise.results.ranges import XRange, compute_range_fraction, is_in_range, select_reported_ranges
from slopewise.results.text import (
    format_column_name,
    format_number,
    format_percent,
    format_predictor_value,
    format_to_common_precision,
)

# A curve is described as linear if it deviates from its chord by at most this fraction of its range.
_MIN_CHORD_DEVIATION = 0.1
# One segment is flatter than another if the ratio of their absolute slopes is at most this.
_MAX_FLAT_SLOPE_RATIO = 0.5
# A fitted value is plausible up to this fraction of the response's observed range beyond either end.
_RESPONSE_RANGE_MARGIN = 0.2
_EXTRAPOLATION_TEXT = "Moving it with the others held leads beyond the data, so read this with care."


def compute_plausible_response_range(model: Model) -> tuple[float, float]:
    """Compute the observed range of the response plus a margin, not extending a positive response below zero.

    The range is unbounded for a loaded model, and off the response's scale.
    """
    if not model.has_training_rows or not model.description.is_response_scale:
        return -np.inf, np.inf
    rates = model.training.profile.sample.rate
    low, high = rates.min(), rates.max()
    margin = _RESPONSE_RANGE_MARGIN * np.ptp(rates)
    return max(low - margin, 0.0) if low > 0 else low - margin, high + margin


def describe_fitted_curve(
    model: Model, predictor_index: int, fitted_curve: Curve, is_nonlinear: bool, include_linear: bool
) -> str:
    """State the fitted values at both ends of the central range, and where the curve is farthest from its chord.

    The average slope already describes a linear effect, so that gets an empty string unless `include_linear` is set.
    """
    description = model.description
    x = description.select_central_values(predictor_index)
    y = np.interp(x, description.get_grid(predictor_index), fitted_curve.estimate)
    low, high = compute_plausible_response_range(model)
    if y.min() < low or y.max() > high:
        return _EXTRAPOLATION_TEXT
    chord_deviation = np.abs(y - np.interp(x, x[[0, -1]], y[[0, -1]]))
    is_curved = is_nonlinear and chord_deviation.max() > _MIN_CHORD_DEVIATION * np.ptp(y)
    indices = [0, int(chord_deviation.argmax()), -1] if is_curved else [0, -1]
    x, y = x[indices], y[indices]

    x_texts = [format_predictor_value(fitted_curve.along, value, np.diff(x).min() * 10) for value in x]
    x_texts[0] = f"{format_column_name(fitted_curve.along.name)} {x_texts[0]}"
    y_texts = format_to_common_precision(y.tolist(), np.ptp(y) / 10)
    first, *middle, last = (f"{y_text} at {x_text}" for y_text, x_text in zip(y_texts, x_texts, strict=True))
    subject = "the fit" if description.target.has_response_scale else description.response
    if is_curved:
        return f"The effect {_describe_curvature(x, y)}: {subject} goes from {first} through {middle[0]} to {last}."
    if include_linear and y_texts[0] != y_texts[-1]:
        return f"{subject.capitalize()} goes from {first} to {last}."
    return ""


def describe_segments(model: Model, predictor_index: int, segments: Sequence[Segment]) -> list[str]:
    """State that the curve turns, and its fitted values across the main rise and fall, the larger first."""
    description = model.description
    column = description.columns[predictor_index]
    if len(segments) > 2:
        shape = "rises and falls in turn"
    else:
        shape = "rises and then falls" if segments[0].change > 0 else "falls and then rises"
    opening = f"As {format_column_name(column.name)} increases, {description.response} {shape}"
    try:
        fitted_curve: Any = ModelEstimands(model).fitted_curve(column.name)
    except InputError:  # A loaded model may not store this curve.
        return [f"{opening}."]
    x = np.array([(segment.start, segment.stop) for segment in select_main_segments(segments)])
    y = np.interp(x, description.get_grid(predictor_index), fitted_curve.estimate)
    low, high = compute_plausible_response_range(model)
    if y.min() < low or y.max() > high:
        return [f"{opening}.", _EXTRAPOLATION_TEXT]
    x_texts = [format_predictor_value(column, value, np.diff(x).min()) for value in x.ravel()]
    y_texts = format_to_common_precision(y.ravel().tolist(), np.ptp(y) / 10)
    points = [f"{y_text} at {x_text}" for y_text, x_text in zip(y_texts, x_texts, strict=True)]
    larger, smaller = ("rise" if after > before else "fall" for before, after in y)
    return [
        f"{opening}: its main {larger} is from {points[0]} to {points[1]}, "
        f"and its main {smaller} from {points[2]} to {points[3]}."
    ]


def describe_central_contrast(model: Model, predictor_index: int, level: float) -> str:
    """Describe the contrast between the ends of the predictor's central range, or return "" if not significant."""
    description = model.description
    column = description.columns[predictor_index]
    endpoints = description.select_central_values(predictor_index)[[0, -1]]
    is_ratio = not description.target.has_response_scale
    try:
        contrast: Any = ModelEstimands(model).contrast(
            column.name, column.decode(endpoints), ratio=is_ratio, level=level
        )
    except InputError:  # A loaded model may not store this contrast.
        return ""
    null_value = 1 if is_ratio else 0
    if contrast.lower <= null_value <= contrast.upper:
        return ""
    if is_ratio:
        phrase = "the hazard ratio is"
    elif contrast.estimate > 0:
        phrase = f"{description.response} rises by"
    else:
        phrase = f"{description.response} falls by"
        contrast = contrast.negate()
    magnitude, limits = contrast.format_cells()
    start, stop = (format_predictor_value(column, value, np.ptp(endpoints)) for value in endpoints)
    interval = f"{format_percent(level)} interval {limits}"
    return f"As {format_column_name(column.name)} goes from {start} to {stop}, {phrase} {magnitude} ({interval})."


def describe_cycle_extremes(model: Model, predictor_index: int) -> str:
    """Locate the minimum and the maximum of a cyclic effect among the predictor's observed values."""
    description = model.description
    try:
        fitted_curve: Any = ModelEstimands(model).fitted_curve(description.names[predictor_index])
    except InputError:  # A loaded model may not store this curve.
        return ""
    x = description.quantiles[predictor_index]
    y = np.interp(x, description.get_grid(predictor_index), fitted_curve.estimate)
    period = description.cycles[predictor_index][1]
    lowest, highest = (format_predictor_value(fitted_curve.along, x[k], period) for k in (y.argmin(), y.argmax()))
    difference = format_number(float(np.ptp(y)))
    return f"{description.response} is lowest near {lowest} and highest, by {difference} more, near {highest}."


def _describe_curvature(x: np.ndarray, y: np.ndarray) -> str:
    """Return "steepens", "flattens" or "is curved" for the two segments through three points (x, y)."""
    changes = np.diff(y)
    slopes = np.abs(changes / np.diff(x))
    flatter_index = int(slopes.argmin())
    is_negligible = abs(changes[flatter_index]) <= NEGLIGIBLE_CHANGE_FRACTION * abs(changes[1 - flatter_index])
    reverses = changes[0] * changes[1] < 0 and not is_negligible
    if reverses or slopes[flatter_index] > _MAX_FLAT_SLOPE_RATIO * slopes.max():
        return "is curved"
    return "steepens" if flatter_index == 0 else "flattens"


def describe_steepest_point(slope: Curve, second_derivative: Curve | None) -> str:
    """Locate the steepest point of the effect, or return "" if none qualifies.

    The point must lie where `slope` is significant, have an interval narrower than a third of the range, and have over
    80% of the largest significant slope.
    """
    rising, falling = select_reported_ranges(slope)
    ranges = rising + falling

    def get_absolute_slope(point: TurningPoint) -> float:
        return abs(slope.get_nearest_estimate(point.estimate))

    candidates = [
        point
        for point in (second_derivative.turning_points if second_derivative else [])
        if point.kind == "steepest"
        and any(is_in_range(point.estimate, start, stop) for start, stop in ranges)
        and compute_range_fraction(slope, point.lower, point.upper) < 1 / 3
        and get_absolute_slope(point) > 0.8 * np.abs(slope.estimate[_compute_range_mask(slope, ranges)]).max()
    ]
    return slope.describe_turning_point(max(candidates, key=get_absolute_slope)) if candidates else ""


def _compute_range_mask(curve: Curve, ranges: list[XRange]) -> np.ndarray:
    """Return a mask of the curve's grid points that lie in any of `ranges`."""
    return np.any([is_in_range(curve.x, start, stop) for start, stop in ranges], axis=0)
