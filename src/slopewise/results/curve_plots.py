"""Plot a `Curve` or a `GroupCurves`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from slopewise.results.plots import (
    BLACK,
    BLUE,
    GRAY,
    PALETTE,
    RED,
    add_legend,
    downsample_points,
    escape_mathtext,
    prepare_axes,
    set_linear_ticks,
    set_log_ticks,
)
from slopewise.results.ranges import is_in_range
from slopewise.results.text import format_column_name, format_percent, join_words

# With fewer x values than this, an outlying one is not cropped from the plot.
_MIN_POINTS_TO_CROP = 50
# The y limits include a confidence band up to this multiple of its median width.
_MAX_BAND_WIDTH_RATIO = 2.0
# More groups than this cannot be distinguished, so they are plotted without bands or a legend.
_MAX_LEGEND_GROUPS = 12


def _add_rug_and_ticks(ax: Axes, curve: Any) -> None:
    """Add a rug of the observed x values, the null line of a derivative, difference or ratio, and the ticks."""
    rug_y = np.zeros(len(curve.support))
    ax.plot(curve.support, rug_y, "|", color=BLACK, alpha=0.4, ms=12, mew=0.6, transform=ax.get_xaxis_transform())
    if curve.quantity.columns or curve.is_difference:
        ax.axhline(1.0 if curve.is_ratio else 0.0, color=GRAY, lw=0.8, zorder=1)
    is_date = curve.along.kind == "date"
    set_linear_ticks(ax.xaxis, is_date, is_integer=not is_date and not (curve.support % 1).any())
    if ax.get_yscale() == "log":
        set_log_ticks(ax.yaxis)
    else:
        set_linear_ticks(ax.yaxis)


def _set_y_scale_and_limits(ax: Axes, curves: Sequence[Any], scatter_y: np.ndarray | None = None) -> None:
    """Choose a linear or logarithmic y axis, and limits that are robust to wide bands and outliers.

    A band widens at the edges of the data, and showing all of it would flatten the curve. So the limits include the
    estimates, the bands up to `_MAX_BAND_WIDTH_RATIO` times their median width, and `scatter_y` without its outliers.
    """
    # Ratios get a log axis, on which halving and doubling have the same length.
    is_log = all(curve.is_ratio and (curve.lower > 0).all() for curve in curves)
    transform, inverse_transform = (np.log, np.exp) if is_log else (np.asarray, np.asarray)
    ax.set_yscale("log" if is_log else "linear")
    null_value = np.array([1.0 if curves[0].is_ratio else 0.0])
    y_arrays = [transform(null_value)] if curves[0].quantity.columns or curves[0].is_difference else []
    for curve in curves:
        mask = curve.extrapolated if curve.extrapolated.all() else ~curve.extrapolated
        estimate, lower, upper = (transform(values[mask]) for values in (curve.estimate, curve.lower, curve.upper))
        max_half_width = _MAX_BAND_WIDTH_RATIO * np.median(upper - lower) / 2
        # Skip points whose band is far wider than both the median band and the point's distance from the median
        # estimate, unless the band excludes the null value.
        max_width = np.maximum(2 * _MAX_BAND_WIDTH_RATIO * max_half_width, np.abs(estimate - np.median(estimate)))
        excludes_null = (lower * upper > 0) & (is_log or bool(curve.quantity.columns))
        is_informative = (upper - lower <= max_width) | excludes_null
        y_arrays.append(np.maximum(lower, estimate - max_half_width)[is_informative])
        y_arrays.append(np.minimum(upper, estimate + max_half_width)[is_informative])
    if scatter_y is not None and len(scatter_y):
        low, high = np.quantile(scatter_y, [0.02, 0.98])
        y_arrays.append(scatter_y[np.abs(scatter_y - (low + high) / 2) <= 0.8 * (high - low)])
    y = np.concatenate(y_arrays)
    if not len(y):
        return
    span = np.ptp(y)
    if span > 1e-9 * np.abs(y).max():
        ax.set_ylim(*inverse_transform([y.min() - 0.08 * span, y.max() + 0.04 * span]))


def _crop_outlying_x(curve: Any) -> tuple[Any, str]:
    """Drop the tails of the grid where a few outlying x values would compress the remainder of the plot.

    Return the cropped curve and a note for the x label, which is empty if nothing was cropped.
    """
    if len(curve.support) < _MIN_POINTS_TO_CROP:
        return curve, ""
    tail_count = max(len(curve.support) // 100, 1)
    low, high = curve.support[[tail_count, -1 - tail_count]]
    outlying_ends = [end for end in curve.x[[0, -1]] if max(low - end, end - high) > high - low]
    mask = (curve.x >= low) | (curve.x[0] not in outlying_ends)
    mask &= (curve.x <= high) | (curve.x[-1] not in outlying_ends)
    if not outlying_ends or mask.sum() < _MIN_POINTS_TO_CROP:
        return curve, ""
    fields = "x", "estimate", "lower", "upper", "pointwise_lower", "pointwise_upper", "extrapolated"
    cropped = replace(curve, **{field: getattr(curve, field)[mask] for field in fields})
    return cropped, f" (rare values out to {join_words(map(curve.format_x, outlying_ends))} not shown)"


def plot_curve(curve: Any, ax: Axes | None = None, show_legend: bool = True) -> Axes:
    """Plot a `Curve` with its bands, partial residuals, significant ranges and turning points."""
    y_label = f"Difference: {curve.quantity}" if curve.is_difference and not curve.quantity.title else curve.quantity
    curve, crop_note = _crop_outlying_x(curve)
    ax = prepare_axes(ax, format_column_name(curve.along.name) + crop_note, y_label)
    band = ax.fill_between(curve.x, curve.lower, curve.upper, color="#DCE3E8", lw=0)
    pointwise_band = ax.fill_between(curve.x, curve.pointwise_lower, curve.pointwise_upper, color="#BAC7D1", lw=0)
    handles: dict[str, Any] = {f"{format_percent(curve.level)} band": band, "pointwise": pointwise_band}

    residual_y = None
    if curve.partial_residuals:
        residual_x, residual_y = downsample_points(*curve.partial_residuals())
        if crop_note:
            is_visible = is_in_range(residual_x, curve.x[0], curve.x[-1])
            residual_x, residual_y = residual_x[is_visible], residual_y[is_visible]
        opacity = float(np.clip(8 / max(len(residual_x), 1) ** 0.5, 0.18, 0.6))
        handles["partial residuals"] = ax.scatter(residual_x, residual_y, s=9, color=BLUE, alpha=opacity, lw=0)
    ax.plot(curve.x, np.where(curve.extrapolated, np.nan, curve.estimate), color=BLACK, lw=1.5)
    if curve.extrapolated.any():
        (handles["extrapolated"],) = ax.plot(curve.x, curve.estimate, ":", color=BLACK, lw=1.2)
    handles |= _plot_significant_ranges(ax, curve)
    handles |= _plot_turning_points(ax, curve)

    _set_y_scale_and_limits(ax, [curve], residual_y)
    if crop_note:
        ax.set_xlim(curve.x[0], curve.x[-1])
    _add_rug_and_ticks(ax, curve)
    if show_legend:
        add_legend(ax, list(handles.values()), list(handles))
    return ax


def _plot_significant_ranges(ax: Axes, curve: Any) -> dict[str, Any]:
    """Highlight the estimate where the band excludes the null value, and return the legend handles by label."""
    if curve.quantity.wrt == (curve.along.name,) and not curve.is_difference:
        labels = "rising", "falling"
    elif curve.is_ratio:
        labels = "above 1", "below 1"
    else:
        labels = "above zero", "below zero"
    handles = {}
    for label, ranges, color in zip(labels, (curve.rising, curve.falling), (BLUE, RED), strict=True):
        for start, stop in ranges:
            y = np.where(is_in_range(curve.x, start, stop), curve.estimate, np.nan)
            (handles[label],) = ax.plot(curve.x, y, color=color, lw=3)
    return handles


def _plot_turning_points(ax: Axes, curve: Any) -> dict[str, Any]:
    """Mark each turning point and its interval on the zero line, and return the legend handles by label."""
    handles = {}
    for point in curve.turning_points:
        segments = [(point.lower, point.upper)]
        if point.lower > point.upper:  # The interval wraps around the end of a cycle.
            segments = [(point.lower, curve.x[-1]), (curve.x[0], point.upper)]
        for segment in segments:
            ax.plot(segment, [0, 0], "|-", color=BLACK, lw=1.2, ms=7)
        (handles["turning point"],) = ax.plot([point.estimate], [0], "o", color=BLACK, mfc="white", ms=5)
    return handles


def plot_group_curves(curves: Any, ax: Axes | None = None) -> Axes:
    """Plot each group's curve of a `GroupCurves`, over the range of that group's data only."""
    first_curve = next(iter(curves.groups.values()))
    by_name = format_column_name(curves.by)
    ax = prepare_axes(ax, format_column_name(first_curve.along.name), first_curve.quantity)
    _set_y_scale_and_limits(ax, list(curves.groups.values()))
    if len(curves.groups) > _MAX_LEGEND_GROUPS:
        for curve in curves.groups.values():
            ax.plot(curve.x, np.where(curve.extrapolated, np.nan, curve.estimate), color=BLUE, lw=0.9, alpha=0.5)
        ax.set_title(escape_mathtext(f"A curve for each {by_name}"), loc="left", size="small")
        _add_rug_and_ticks(ax, first_curve)
        return ax
    lines = []
    for k, curve in enumerate(curves.groups.values()):
        color = PALETTE[k % len(PALETTE)]
        line_style = ("-", "--", ":")[k // len(PALETTE) % 3]
        supported = ~curve.extrapolated
        x = curve.x[supported]
        ax.fill_between(x, curve.lower[supported], curve.upper[supported], color=color, alpha=0.13, lw=0)
        lines += ax.plot(x, curve.estimate[supported], line_style, color=color, lw=1.8)
        _add_rug_and_ticks(ax, curve)
    title = f"{by_name}, with {format_percent(first_curve.level)} bands"
    add_legend(ax, lines, [str(group) for group in curves.groups], title)
    return ax
