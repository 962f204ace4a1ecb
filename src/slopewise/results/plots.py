"""Colors, axis labels, ticks and legends shared by all plots.

Every plot function draws on its `ax` argument, or on a new figure if that is None, and returns the axes.
"""

import math
import textwrap
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis
lazy from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from slopewise.results.text import truncate_middle

# The hues are Okabe and Ito's, which color-blind readers can distinguish.
BLUE = "#0072B2"
RED = "#D55E00"
BLACK = "#222222"
GRAY = "#8C8C8C"
PALETTE = (BLUE, RED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", BLACK, GRAY)
# More scatter points than this only add overplotting and file size.
_MAX_SCATTER_POINTS = 1500
# The mean width of a character, as a fraction of the font size.
_CHARACTER_WIDTH_EM = 0.53
# matplotlib's "small" font size in points, at its default base size of 10.
_LEGEND_FONT_SIZE = 8.3
_POINTS_PER_INCH = 72


def escape_mathtext(text: object) -> str:
    """Escape dollar signs, so that matplotlib does not parse `text` as a formula."""
    return str(text).replace("$", r"\$")


def prepare_axes(ax: Axes | None, x_label: object, y_label: object) -> Axes:
    """Label `ax` and hide its top and right spines. Create a new figure if `ax` is None."""
    if ax is None:
        ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    set_wrapped_label(ax.xaxis, x_label)
    set_wrapped_label(ax.yaxis, y_label)
    return ax


def set_wrapped_label(axis: Any, text: object) -> None:
    """Set the label of `axis`, wrapped to the axis length. matplotlib itself wraps only at the figure's edges."""
    box = axis.axes.bbox
    length_pixels = box.width if axis.axis_name == "x" else box.height
    length_points = length_pixels * _POINTS_PER_INCH / axis.figure.dpi
    line_length = max(int(length_points / (_CHARACTER_WIDTH_EM * axis.label.get_size())), 16)
    wrapped = textwrap.fill(str(text), line_length, max_lines=3, placeholder="…", break_on_hyphens=False)
    axis.set_label_text(escape_mathtext(wrapped))


def set_linear_ticks(axis: Any, is_date: bool = False, is_integer: bool = False) -> None:
    """Set few enough ticks on a linear axis that their labels do not overlap, and disable offset notation."""
    if is_date:
        axis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
        return
    limits = axis.get_view_interval()
    magnitude = np.abs(limits).max()
    has_long_labels = axis.axis_name == "x" and not 0.1 < magnitude < min(1e4, 100 * np.ptp(limits))
    max_bins, min_ticks = (4, 2) if has_long_labels else (6, 3)
    axis.set_major_locator(MaxNLocator(max_bins, steps=[1, 2, 5, 10], integer=is_integer, min_n_ticks=min_ticks))
    if not 1e-3 < magnitude < 1e4:
        axis.set_major_formatter(lambda value, _: format_tick(value))
    elif hasattr(formatter := axis.get_major_formatter(), "set_useOffset"):
        formatter.set_useOffset(False)


def set_log_ticks(axis: Axis) -> None:
    """Set ticks at round numbers on a logarithmic axis."""
    low, high = axis.get_view_interval()
    multiples = (1, 2, 5) if high / low < 300 else (1,)
    axis.set_major_locator(LogLocator(subs=multiples) if high / low > 8 else MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: format_tick(value))


def format_tick(value: float) -> str:
    """Format a tick label, with the suffix M for millions and B for billions."""
    for scale, suffix in ((1e6, "M"), (1e9, "B")):
        if scale <= abs(value) < 1000 * scale:
            return f"{value / scale:.10g}{suffix}"
    return f"{value:z,.10g}".replace("-", "−")


def create_subplot_grid(panel_count: int) -> tuple[Figure, list[Axes]]:
    """Create a figure with `panel_count` axes in up to four columns."""
    if panel_count <= 3:
        column_count = panel_count
    elif panel_count == 4:
        column_count = 2
    else:
        column_count = 3 if panel_count <= 9 else 4
    row_count = math.ceil(panel_count / column_count)
    figure = plt.figure(figsize=(max(4.0 * column_count, 5.5), 3.1 * row_count + 0.5), layout="constrained")
    grid = figure.add_gridspec(row_count, column_count)
    return figure, [figure.add_subplot(grid[k]) for k in range(panel_count)]


def add_legend(ax: Axes, handles: list[Any], labels: list[str], title: str | None = None) -> None:
    """Add a legend above the axes, where it hides no data, in as many columns as fit."""
    labels = [truncate_middle(label, 30) for label in labels]
    # Both widths are in characters.
    entry_widths = [len(label) + 5 for label in labels]
    axes_width = ax.bbox.width * _POINTS_PER_INCH / ax.figure.dpi / (_CHARACTER_WIDTH_EM * _LEGEND_FONT_SIZE)
    legend = ax.legend(
        handles,
        ["name"] * len(labels),
        title=title and escape_mathtext(title),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=len(labels) if sum(entry_widths) < axes_width else max(int(axes_width / max(entry_widths)), 1),
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        columnspacing=1.0,
        handlelength=1.4,
    )
    # The labels are set afterwards, since `ax.legend` would drop one that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(escape_mathtext(label))


def downsample_points(*arrays: np.ndarray) -> list[np.ndarray]:
    """Return every k-th element of each array, with the smallest k that leaves at most `_MAX_SCATTER_POINTS`."""
    return [array[:: math.ceil(len(array) / _MAX_SCATTER_POINTS) or 1] for array in arrays]
