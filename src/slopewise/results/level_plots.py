"""Plot an estimate and its confidence interval for each level of a categorical predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from slopewise.results.plots import BLUE, GRAY, escape_mathtext, prepare_axes, set_linear_ticks
from slopewise.results.text import truncate_middle

# The number of tick labels that fit on the y axis. With more levels, only the highest and the lowest are plotted.
_MAX_PLOTTED_LEVELS = 16


def plot_levels(averages: Sequence[Any], x_label: str, y_label: str, ax: Axes | None = None) -> Axes:
    """Plot each `Average` in `averages` as a point with a horizontal interval, in gray if it is extrapolated."""
    is_truncated = len(averages) > _MAX_PLOTTED_LEVELS
    if is_truncated:
        y_label = f"{y_label} (highest and lowest of {len(averages):,})"
        averages = _select_extreme_levels(averages)
    estimate, lower, upper, extrapolated = (
        np.array([getattr(average, field) for average in averages])
        for field in ("estimate", "lower", "upper", "extrapolated")
    )
    if extrapolated.any():
        x_label += " (grey: extrapolated)"
    ax = prepare_axes(ax, x_label, y_label)

    positions = np.arange(len(averages))[::-1]
    colors = np.where(extrapolated, GRAY, BLUE).tolist()
    ax.hlines(positions, lower, upper, colors=colors, lw=1.8)
    ax.scatter(estimate, positions, s=28, c=colors, zorder=3)
    tick_labels = [escape_mathtext(truncate_middle(average.group)) for average in averages]
    ax.set_yticks(positions, tick_labels, size="small" if len(positions) > 8 else None)
    if is_truncated and len(positions) == _MAX_PLOTTED_LEVELS:
        ax.axhline(_MAX_PLOTTED_LEVELS / 2 - 0.5, color=GRAY, lw=0.8, ls=":")
    ax.set_ylim(-0.6, len(positions) - 0.4)

    # Clip intervals to three times the median width, or one rare level's interval would compress all the others.
    max_half_width = 3 * np.median(upper - lower) / 2
    low = np.maximum(lower, estimate - max_half_width).min()
    high = np.minimum(upper, estimate + max_half_width).max()
    if low < high:
        ax.set_xlim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    set_linear_ticks(ax.xaxis)
    return ax


def _select_extreme_levels(averages: Sequence[Any]) -> list[Any]:
    """Return the highest and the lowest averages in descending order, without extrapolated ones if two others exist."""
    supported = [average for average in averages if not average.extrapolated]
    ranked = sorted(supported if len(supported) > 1 else averages, key=float, reverse=True)
    half_count = _MAX_PLOTTED_LEVELS // 2
    return ranked if len(ranked) <= _MAX_PLOTTED_LEVELS else ranked[:half_count] + ranked[-half_count:]
