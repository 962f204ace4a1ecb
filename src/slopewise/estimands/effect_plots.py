"""A figure with one panel per predictor's effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from slopewise.errors import InputError
from slopewise.estimands.average_results import Caption, build_averages, decode_group_labels
from slopewise.estimands.averaging import Population
from slopewise.estimands.mixin import ModelEstimands
from slopewise.estimands.partial_dependence import compute_partial_dependence
from slopewise.models.model import Model
from slopewise.results.averages import GroupAverages
from slopewise.results.curve_plots import plot_curve
from slopewise.results.level_plots import plot_levels
from slopewise.results.plots import create_subplot_grid, escape_mathtext
from slopewise.results.text import format_column_name, format_percent, format_share

# A figure with more panels than this is slow to draw and unreadable.
_MAX_PANELS = 48


def plot_predictors(model: Model, names: Any, slopes: bool, level: float) -> Figure:
    """Plot the fitted curve, or its derivative if `slopes`, of each predictor in `names`.

    If `names` is None, plot the predictors with the largest shares of the explained variation.
    """
    description = model.description
    if names is None:
        indices = model.sort_predictors_by_share()[:_MAX_PANELS]
    else:
        requested_names = [names] if isinstance(names, str | int) else names
        indices = [description.get_identifiable_index(name) for name in requested_names]
    if not indices:
        raise InputError("There is no predictor with an effect of its own to draw. print(model) says why.")
    # Compute all estimates first, so that an error does not leave an empty figure open.
    plotters = [_make_effect_plotter(model, j, slopes, level) for j in indices]
    figure, axes = create_subplot_grid(len(indices))
    for j, plot_effect, ax in zip(indices, plotters, axes, strict=True):
        plot_effect(ax)
        if model.overview:
            ax.set_title(f"{format_share(model.overview.shares[j])} of the explained variation", loc="left", size=9)
    estimable_count = len(description.estimable_indices)
    is_truncated = names is None and len(indices) < estimable_count
    scope = f"the {len(indices)} largest of {estimable_count:,} predictors" if is_truncated else "each predictor"
    title = f"{description.response} by {scope}, with {format_percent(level)} bands"
    figure.suptitle(escape_mathtext(title), wrap=True)
    return figure


def _make_effect_plotter(model: Model, predictor_index: int, slopes: bool, level: float) -> Callable[[Axes], Any]:
    """Estimate one predictor's effect, and return a function that plots it on given axes."""
    if not model.description.is_smooth(predictor_index):
        return make_level_plotter(model, predictor_index, level)
    estimands = ModelEstimands(model)
    estimate_curve = estimands.curve if slopes else estimands.fitted_curve
    curve = estimate_curve(model.description.names[predictor_index], level=level)
    return partial(plot_curve, curve, show_legend=False)


def make_level_plotter(model: Model, predictor_index: int, level: float) -> Callable[[Axes], Any]:
    """Return a function that plots each level's adjusted mean on given axes, for a categorical or binary predictor."""
    description = model.description
    name = description.names[predictor_index]
    values = description.quantiles[predictor_index]
    result = ModelEstimands(model).average_slope(name, level=level)
    if isinstance(result, GroupAverages):  # more than two levels
        return result.plot
    population = Population(model)
    surface = population.get_surface({predictor_index: 1})
    means = compute_partial_dependence(population, surface, {predictor_index: values}, {})
    labels = decode_group_labels(population, predictor_index, values)
    averages = build_averages(Caption("", ""), name, means, labels, level)
    return partial(plot_levels, averages, f"Average {description.response}", format_column_name(name))
