"""Contrasts: the average change in the mean between two values of a predictor, or across a step."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.errors import InputError
from slopewise.estimands.average_results import (
    AverageResult,
    Caption,
    build_average_result,
    build_group_averages,
    clip_intervals,
    clip_intervals_to_sign,
    decode_group_labels,
    map_averages,
)
from slopewise.estimands.averaging import Population, compute_step_sums, is_step_dominated_by_extrapolation
from slopewise.estimands.ratios import compare_means, exponentiate_clipped, format_comparison_title, get_link_ratio_name
from slopewise.estimands.requests import encode_predictor_values
from slopewise.estimands.slopes import estimate_counterfactual_means, estimate_difference_slope
from slopewise.models.model import Model
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.text import escape_control_characters, format_column_name, format_number


def estimate_contrast(
    population: Population,
    wrt: Any,
    values: Any,
    step: Any,
    by: int | None,
    ratio: bool,
    level: float,
    within_data: bool = False,
) -> AverageResult:
    """Estimate the average difference or `ratio` of means. The parameters are those of the public `contrast`.

    If `within_data`, a step is averaged only over the rows that it keeps within the predictor's training range. For
    a predictor with few values it is then the step times the average slope, which needs the link scale and no `by`.
    """
    model = population.model
    description = model.description
    orders = description.parse_derivative_orders(wrt, allow_categories=True)
    description.check_not_cluster_confounded(orders)
    if sum(orders.values()) > 1:
        raise InputError(f"A contrast changes one predictor, not {wrt!r}. Use by= to compare it between groups.")
    (predictor_index,) = orders
    name = description.names[predictor_index]
    title = format_comparison_title(model, ratio)
    surface = population.get_surface(orders, by)
    group_values = None if by is None else population.find_group_values(by)

    points = _resolve_contrast_values(population, predictor_index, values, step)
    if points is None and within_data and predictor_index in description.value_weights:
        changes = estimate_difference_slope(population, surface, predictor_index) / (1 / step)
        direction, is_extrapolated = int(np.sign(step)), False
    elif points is None:
        step = 1.0 if step is None else float(step)
        step_sums = compute_step_sums(population, surface, predictor_index, step, by, group_values)
        if within_data and abs(step) <= np.ptp(description.quantiles[predictor_index]):
            with suppress(InputError):  # An older saved model lacks these sums, and keeps its average over all rows.
                outside_sums = compute_step_sums(
                    population, surface, predictor_index, step, by, group_values, extrapolated_only=True
                )
                step_sums = [total - outside for total, outside in zip(step_sums, outside_sums, strict=True)]
        before, after = map(surface.estimate_means, step_sums)
        changes = compare_means(model, before, after, ratio)
        direction = int(np.sign(step))
        shifted_median = np.array([np.median(description.quantiles[predictor_index]) + step])
        is_extrapolated = bool(description.is_outside_support(predictor_index, shifted_median).any())
        if not is_extrapolated:
            is_extrapolated = is_step_dominated_by_extrapolation(population, surface, predictor_index, step, step_sums)
    else:
        means = estimate_counterfactual_means(population, surface, predictor_index, points, by, group_values)
        changes = Estimates.concatenate([compare_means(model, means[0], after, ratio) for after in means[1:]])
        direction = int(np.sign(points[1] - points[0]))
        is_extrapolated = bool(description.is_outside_support(predictor_index, points).any())
    if points is None:
        step_unit = " days" if description.columns[predictor_index].kind == "date" else ""
        unit = f"per step of {step:g}{step_unit} in {format_column_name(name)}"
    else:
        unit = _format_contrast_values(population, predictor_index, points)
    if description.term_kinds.get(predictor_index) == "trend":
        unit += ", apart from the season"
    caption = Caption(f"{title}, {unit}", unit)

    result: AverageResult
    if points is not None and len(points) > 2:
        if by is not None:
            raise InputError(f"{name!r} has more than two levels. Choose two with values=, or leave out by=.")
        labels = _decode_contrast_values(population, predictor_index, points)[1:]
        result = build_group_averages(caption, name, changes, name, labels, level)
    else:
        result = build_average_result(population, caption, name, changes, by, group_values, level)

    max_change = np.inf if ratio else description.get_bounds(difference=True)[1]
    result = clip_intervals(result, (-max_change, max_change), (-2 * max_change, 2 * max_change))
    result = clip_intervals_to_sign(result, direction * description.get_constrained_sign(orders, identity_link=True))

    def finalize_average(average: Average) -> Average:
        return replace(_exponentiate_average(average) if ratio else average, extrapolated=is_extrapolated)

    result = map_averages(result, finalize_average, finalize_average)
    return replace(result, ratios=ratio) if isinstance(result, GroupAverages) else result


def _resolve_contrast_values(population: Population, predictor_index: int, values: Any, step: Any) -> np.ndarray | None:
    """Validate `values` and `step`. Return the encoded values to compare, or None if the contrast is a step."""
    description = population.model.description
    column = description.columns[predictor_index]
    training_values = description.quantiles[predictor_index]
    is_category = column.kind == "category"
    if values is not None:
        if step is not None or np.ndim(values) != 1 or len(values) != 2:
            raise InputError("Give either values=(a, b), to compare b with a, or a step.")
        points = encode_predictor_values(population, predictor_index, values)
        if is_category and len(unseen := np.setdiff1d(points, training_values)):
            raise InputError(f"{column.name!r} is {column.decode(unseen)[0]!r} in no complete row. Choose another.")
        return points
    if step is None:
        return None if description.is_smooth(predictor_index) else training_values
    if is_category:
        raise InputError(f"{column.name!r} is categorical, so it has no step. Give values=(a, b).")
    if not isinstance(step, int | float | np.number) or not np.isfinite(step) or not step:
        raise InputError(f"step is {step!r}. Give a number other than zero; for a date, a number of days.")
    return None


def _decode_contrast_values(population: Population, predictor_index: int, points: np.ndarray) -> list[Any]:
    """Convert encoded `points` to the user's labels, numbers or NumPy dates."""
    column = population.model.description.columns[predictor_index]
    if column.kind == "date":
        return list(column.decode(points))
    return decode_group_labels(population, predictor_index, points)


def _format_contrast_values(population: Population, predictor_index: int, points: np.ndarray) -> str:
    """Format the comparison of `points` as "x from a to b", or "x from a to each other level"."""
    column = population.model.description.columns[predictor_index]
    labels = _decode_contrast_values(population, predictor_index, points)
    if column.kind == "date":
        resolution = 1.0 if (points % 1).any() else None  # 1.0 shows the time of day
        texts = [format_number(label, resolution) for label in labels]
    else:
        texts = [escape_control_characters(label) for label in labels]
    target = texts[1] if len(points) == 2 else "each other level"
    return f"{format_column_name(column.name)} from {texts[0]} to {target}"


def _exponentiate_average(log_ratio: Average) -> Average:
    """Convert a log ratio to a ratio, with the delta-method standard error."""
    estimate, lower, upper = exponentiate_clipped([log_ratio.estimate, log_ratio.lower, log_ratio.upper]).tolist()
    return replace(log_ratio, estimate=estimate, se=estimate * log_ratio.se, lower=lower, upper=upper)


def estimate_default_ratio(model: Model, predictor_index: int, level: float) -> AverageResult | None:
    """Estimate the odds, rate or hazard ratio for a predictor's default step, or for each level against the first.

    Return None if the link or the predictor has no such ratio.
    """
    description = model.description
    if not (get_link_ratio_name(model) and description.has_average_slope(predictor_index)):
        return None
    step = description.compute_default_step(predictor_index) if description.is_smooth(predictor_index) else None
    name = description.names[predictor_index]
    try:
        population = Population(model.with_scale("link"))
        return estimate_contrast(
            population, name, values=None, step=step, by=None, ratio=True, level=level, within_data=True
        )
    except InputError:  # a model saved in an older format does not have the sums
        return None
