"""Plot a `PairSurface` as filled contours."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.contour import ContourSet
lazy from matplotlib.dates import date2num
lazy from matplotlib.ticker import FuncFormatter, MaxNLocator
lazy from scipy.ndimage import gaussian_filter, zoom

from slopewise.results.plots import (
    BLACK,
    RED,
    downsample_points,
    format_tick,
    prepare_axes,
    set_linear_ticks,
    set_wrapped_label,
)
from slopewise.results.text import format_column_name

# The grid is interpolated by this factor, and the support mask is smoothed over about one original cell.
_UPSAMPLING_FACTOR = 4
# The number of grid cells between gradient arrows.
_ARROW_STRIDE = 4
# Gradient arrows are clipped to this multiple of their median length.
_MAX_ARROW_LENGTH_RATIO = 2.0
# The minimum distance between contour labels, as a fraction of the axes.
_MIN_LABEL_DISTANCE = 0.17


def plot_surface(surface: Any, ax: Axes | None = None) -> Axes:
    """Plot a `PairSurface` with a color bar, masked where no training row is near."""
    ax = prepare_axes(ax, *(format_column_name(column.name) for column in surface.columns))
    x_is_date, y_is_date = (column.kind == "date" for column in surface.columns)
    x = _upsample_grid(date2num(surface.x) if x_is_date else surface.x)
    y = _upsample_grid(date2num(surface.y) if y_is_date else surface.y)
    values = _upsample_grid(surface.estimate.T * 1.0)
    support_weight = gaussian_filter(_upsample_grid(surface.supported.T * 1.0), _UPSAMPLING_FACTOR)

    # These values set the color scale.
    visible_values = values[support_weight > 0.5] if (support_weight > 0.5).any() else values
    if surface.gradient is not None and surface.support:
        # A rough spatial term takes extreme values just beyond the data, so use only the values at the rows.
        x_indices = np.searchsorted(x[:-1], surface.support[0])
        y_indices = np.searchsorted(y[:-1], surface.support[1])
        visible_values = values[y_indices, x_indices]
    low, high = visible_values.min(), visible_values.max()
    magnitude = np.abs(visible_values).max()
    # A constant surface needs a nonzero range, or rounding errors would produce contours.
    is_constant = high - low <= 1e-9 * magnitude
    margin = 0.01 * (magnitude or 1.0) if is_constant else 0.0
    levels = np.asarray(MaxNLocator(10, steps=[1, 2, 2.5, 5, 10]).tick_values(low - margin, high + margin))
    color_limit = np.abs(levels).max()
    color_options: dict[str, Any] = {"cmap": "viridis"}
    if surface.quantity.columns:
        color_options = {"cmap": "RdBu", "vmin": -color_limit, "vmax": color_limit}

    filled_contours = ax.contourf(x, y, np.clip(values, levels[0], levels[-1]), levels, **color_options)
    if support_weight.min() < 0.5:
        ax.contourf(x, y, support_weight, [-1, 0.5], colors=[ax.get_facecolor()])
    if surface.support:
        row_x, row_y = downsample_points(*surface.support)
        ax.scatter(row_x, row_y, s=6, color="white", alpha=0.7, ec=BLACK, lw=0.4)
    if surface.gradient is not None and not is_constant:
        _plot_gradient_arrows(ax, surface)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    interior_levels = levels[(levels > low) & (levels < high)]
    if not is_constant and len(interior_levels):
        masked_values = np.ma.masked_where(support_weight < 0.5, values)
        _label_contours(ax, ax.contour(x, y, masked_values, interior_levels, colors=BLACK, linewidths=0.5))
    set_linear_ticks(ax.xaxis, x_is_date)
    set_linear_ticks(ax.yaxis, y_is_date)
    color_bar = ax.figure.colorbar(filled_contours, ax=ax, format=FuncFormatter(lambda value, _: format_tick(value)))
    set_wrapped_label(color_bar.ax.yaxis, surface.quantity)
    return ax


def _upsample_grid(values: np.ndarray) -> np.ndarray:
    """Interpolate `values` linearly by `_UPSAMPLING_FACTOR` along each axis."""
    return zoom(values, _UPSAMPLING_FACTOR, order=1, mode="nearest")


def _plot_gradient_arrows(ax: Axes, surface: Any) -> None:
    """Draw the gradient of a `PairSurface` on a subgrid of its supported cells."""
    in_subgrid = np.zeros(surface.supported.shape, bool)
    in_subgrid[_ARROW_STRIDE // 2 :: _ARROW_STRIDE, _ARROW_STRIDE // 2 :: _ARROW_STRIDE] = True
    x_indices, y_indices = np.nonzero(in_subgrid & surface.supported)
    arrows = surface.gradient[:, x_indices, y_indices]
    lengths = np.hypot(*arrows) + 1e-300
    if len(lengths):
        arrows *= np.minimum(_MAX_ARROW_LENGTH_RATIO * np.median(lengths) / lengths, 1.0)
        ax.quiver(surface.x[x_indices], surface.y[y_indices], *arrows, angles="xy", color=RED, width=0.005)


def _label_contours(ax: Axes, contours: ContourSet) -> None:
    """Label the contour lines, hiding each label within `_MIN_LABEL_DISTANCE` of an earlier one."""
    label_positions: list[np.ndarray] = []
    for text in ax.clabel(contours, fmt=format_tick, fontsize="x-small", inline=False):
        position = ax.transLimits.transform(text.get_position())
        if any(np.hypot(*(position - other)) < _MIN_LABEL_DISTANCE for other in label_positions):
            text.set_visible(False)
            continue
        label_positions.append(position)
        text.set_clip_on(False)
        text.set_bbox({"boxstyle": "round,pad=0.12", "fc": "white", "lw": 0, "alpha": 0.85})
