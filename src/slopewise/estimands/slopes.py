"""Average slopes, adjusted level means and elasticities, overall and by group."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.errors import InputError
from slopewise.estimands.average_results import (
    AverageResult,
    Caption,
    build_average_result,
    build_averages,
    build_group_averages,
    clip_intervals,
    clip_intervals_to_sign,
    decode_group_labels,
)
from slopewise.estimands.averaging import Population, estimate_mean_derivative, estimate_mean_elasticity
from slopewise.estimands.partial_dependence import compute_partial_dependence
from slopewise.estimands.ratios import compare_means, inflate_sparse_mean_errors
from slopewise.models.surface import Surface
from slopewise.results.averages import GroupAverages
from slopewise.results.text import format_column_name
from slopewise.terms.bases.basis import DerivativeOrders


def estimate_average_slope(
    population: Population, wrt: Any, by: int | None, level: float, quantiles: Any = None
) -> AverageResult:
    """Estimate the average derivative or, for a categorical predictor, the differences between its levels."""
    description = population.model.description
    is_single_predictor = not isinstance(wrt, list | tuple) or len(wrt) == 1
    orders = description.parse_derivative_orders(wrt, allow_categories=is_single_predictor)
    description.check_not_cluster_confounded(orders)
    quantity = description.make_quantity(orders)
    name = quantity.wrt[0] if len(quantity.wrt) == 1 else quantity.wrt
    predictor_index = next(iter(orders))
    column = description.columns[predictor_index]
    values = description.quantiles[predictor_index]
    group_values = None if by is None else population.find_group_values(by)
    surface = population.get_surface(orders, by)

    if column.kind != "category":
        level_pair = None
        quantity_text = str(quantity)
        caption = Caption(f"Average {quantity_text[0].lower()}{quantity_text[1:]}", quantity.unit_text)
    elif len(values) <= 2:
        reference_label, label = column.decode(values).tolist()
        level_pair = label, reference_label
        unit = f"{format_column_name(str(label))} less {format_column_name(str(reference_label))}"
        caption = Caption(f"Average difference in {description.response} by {format_column_name(name)}, {unit}", unit)
    elif by is None and quantiles is None:
        return _estimate_adjusted_level_means(population, surface, predictor_index, level)
    else:
        raise InputError(
            f"{name!r} has more than two levels, so there is no one difference to compare. "
            "Use contrast with values=, or subset=."
        )

    if quantiles is not None:
        labels, surfaces = population.fit_quantile_surfaces(quantiles, orders, by)
        estimates = Estimates.concatenate(
            [_estimate_mean_slopes(population, quantile_surface, orders) for quantile_surface in surfaces]
        )
        title = f"Average difference, {caption.unit}" if level_pair else f"Average slope {caption.unit}"
        caption = Caption(f"{title}, by quantile", caption.unit)
        return build_group_averages(caption, name, estimates, "quantile", labels, level)

    estimates = _estimate_mean_slopes(population, surface, orders, by, group_values)
    result: AverageResult
    if level_pair and by is None:
        (result,) = build_averages(caption, name, estimates, [level_pair], level)
    else:
        result = build_average_result(population, caption, name, estimates, by, group_values, level)
        result = clip_intervals_to_sign(result, description.get_constrained_sign(orders, surface.link.is_identity))
    if sum(orders.values()) > 1 or not description.uses_finite_differences(predictor_index):
        return result
    # The slope is an average of scaled differences of two means, so the response's range bounds it.
    max_slope = description.get_bounds(difference=True)[1] / (1.0 if level_pair else np.diff(values).min())
    return clip_intervals(result, (-max_slope, max_slope), (-2 * max_slope, 2 * max_slope))


def _estimate_adjusted_level_means(
    population: Population, surface: Surface, predictor_index: int, level: float
) -> AverageResult:
    """Estimate the mean with all rows set to each level of a categorical predictor, and the pairwise differences."""
    model = population.model
    description = model.description
    name = description.names[predictor_index]
    codes = description.quantiles[predictor_index]
    title = f"Average {description.response} with every row set to each level of {format_column_name(name)}"
    extrapolated = None if population.subset else model.find_extrapolated_levels(predictor_index)
    means = compute_partial_dependence(population, surface, {predictor_index: codes}, {})
    labels = decode_group_labels(population, predictor_index, codes)
    comparison_means = inflate_sparse_mean_errors(model, means)
    result = build_group_averages(Caption(title, ""), name, means, name, labels, level, extrapolated, comparison_means)
    result = _transform_intervals_through_link(result, surface)
    return clip_intervals(result, description.get_bounds(difference=False), description.get_bounds(difference=True))


def _transform_intervals_through_link(means: GroupAverages, surface: Surface) -> GroupAverages:
    """Replace the means' symmetric intervals by those formed on the link scale, which stay in the response's range."""
    if surface.link.is_identity:
        return means
    lower_limits, upper_limits = surface.compute_interval(means.estimate, (means.upper - means.lower) / 2)
    rows = zip(means.groups.items(), lower_limits.tolist(), upper_limits.tolist(), strict=True)
    groups = {label: replace(average, lower=lower, upper=upper) for (label, average), lower, upper in rows}
    return replace(means, groups=groups)


def _estimate_mean_slopes(
    population: Population,
    surface: Surface,
    orders: DerivativeOrders,
    by: int | None = None,
    group_values: np.ndarray | None = None,
) -> Estimates:
    """Estimate each group's mean derivative or, for a predictor with few values, its mean difference per unit."""
    description = population.model.description
    predictor_index = next(iter(orders))
    if sum(orders.values()) > 1 or not description.uses_finite_differences(predictor_index):
        return estimate_mean_derivative(population, surface, orders, by, group_values)
    groups = population.split_by_values(by, group_values)
    return Estimates.concatenate([estimate_difference_slope(group, surface, predictor_index) for group in groups])


def estimate_difference_slope(population: Population, surface: Surface, predictor_index: int) -> Estimates:
    """Estimate the least-squares slope of the partial dependence m on a predictor x with few values v.

    That is Σ wₖ·(m(vₖ₊₁) − m(vₖ))/(vₖ₊₁ − vₖ), where wₖ = cov(x, 1[x > vₖ])·(vₖ₊₁ − vₖ)/var(x) over the rows of
    `population`. The wₖ are nonnegative and sum to 1. The two levels of a category are one unit apart.
    """
    description = population.model.description
    values = description.quantiles[predictor_index]
    means = compute_partial_dependence(population, surface, {predictor_index: values}, {})
    x = np.arange(2.0) if description.columns[predictor_index].kind == "category" else values - values[0]
    weights = _compute_value_weights(population, predictor_index)
    deviations = x - np.average(x, weights=weights)
    indicator_covariances = -np.cumsum(weights * deviations)[:-1]
    gap_indices = np.flatnonzero(indicator_covariances > 0)
    differences = compare_means(population.model, means[gap_indices], means[gap_indices + 1], ratio=False)
    effective_gaps = weights @ deviations**2 / indicator_covariances[gap_indices]
    return (differences / effective_gaps).compute_mean() / (1 / len(gap_indices))


def _compute_value_weights(population: Population, predictor_index: int) -> np.ndarray:
    """Compute the weight of each of a predictor's values in the rows of `population`.

    If the rows all have one value, that value and its neighbors get equal weights, so that there is a slope.
    """
    description = population.model.description
    if not description.is_smooth(predictor_index):  # the line through two points does not depend on their weights
        return np.ones(2)
    if population.subset is None:
        weights = description.value_weights[predictor_index]
    else:
        weights = population.sum_over_chunks(partial(description.sum_weights_by_value, predictor_index))
    return weights if np.count_nonzero(weights) > 1 else np.convolve(weights, np.ones(3), "same")


def estimate_counterfactual_means(
    population: Population,
    surface: Surface,
    predictor_index: int,
    values: np.ndarray,
    by: int | None,
    group_values: np.ndarray | None,
) -> list[Estimates]:
    """Estimate, for each of a predictor's `values`, every group's mean with all its rows set to that value."""
    groups = population.split_by_values(by, group_values)
    group_means = [compute_partial_dependence(group, surface, {predictor_index: values}, {}) for group in groups]
    return [Estimates.concatenate([means[[k]] for means in group_means]) for k in range(len(values))]


def estimate_elasticity(population: Population, wrt: Any, by: int | None, level: float) -> AverageResult:
    """Estimate the average elasticity of the fitted mean, or of a Cox model's hazard, with respect to `wrt`."""
    description = population.model.description
    orders = description.parse_derivative_orders(wrt)
    predictor_index = next(iter(orders))
    column = description.columns[predictor_index]
    if sum(orders.values()) > 1 or column.kind == "date":
        raise InputError(
            f"An elasticity is for one numeric predictor with a true zero, which {wrt!r} is not. Use average_slope."
        )
    group_values = None if by is None else population.find_group_values(by)
    surface = population.get_surface(orders, by)
    surface, response_name = description.target.make_elasticity_surface(surface, description.response)
    estimates = estimate_mean_elasticity(population, surface, predictor_index, by, group_values)
    title = f"Average elasticity of {response_name} in {format_column_name(column.name)}"
    caption = Caption(title, "per cent per per cent")
    return build_average_result(population, caption, column.name, estimates, by, group_values, level)
