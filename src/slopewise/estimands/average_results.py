"""Construction and transformation of `Average` and `GroupAverages` results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.estimands.averaging import Population
from slopewise.inference.shape import clip_to_sign
from slopewise.inference.tails import compute_equality_p_value
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.differences import Differences

type AverageResult = Average | GroupAverages


class Caption(NamedTuple):
    """The `title` and `unit` with which an average is printed."""

    title: str
    unit: str


def decode_group_labels(population: Population, predictor_index: int, values: np.ndarray) -> list[Any]:
    """Convert encoded `values` of a predictor to the user's labels, with whole numbers as `int`."""
    labels = population.model.description.columns[predictor_index].decode(values).tolist()
    return [int(label) if isinstance(label, float) and label.is_integer() else label for label in labels]


def build_averages(
    caption: Caption, wrt: Hashable, estimates: Estimates, labels: Sequence[Any], level: float
) -> list[Average]:
    """Build one `Average` per estimate, with its confidence interval at `level` and its group label."""
    intervals = estimates.compute_confidence_interval(level)
    rows = np.column_stack([estimates.value, estimates.se, *intervals, estimates.compute_p_values()]).tolist()
    return [
        Average(caption.title, caption.unit, wrt, level, estimate, se, lower, upper, p_value, label)
        for (estimate, se, lower, upper, p_value), label in zip(rows, labels, strict=True)
    ]


def build_average_result(
    population: Population,
    caption: Caption,
    wrt: Hashable,
    estimates: Estimates,
    by: int | None,
    group_values: np.ndarray | None,
    level: float,
) -> AverageResult:
    """Build `GroupAverages` over the `group_values` of predictor `by`, or a single `Average` if `by` is None."""
    if by is None or group_values is None:
        return build_averages(caption, wrt, estimates, [None], level)[0]
    by_name = population.model.description.names[by]
    labels = decode_group_labels(population, by, group_values)
    return build_group_averages(caption, wrt, estimates, by_name, labels, level)


def build_group_averages(
    caption: Caption,
    wrt: Hashable,
    estimates: Estimates,
    by_name: Hashable,
    labels: list[Any],
    level: float,
    extrapolated: np.ndarray | None = None,
    comparison_estimates: Estimates | None = None,
) -> GroupAverages:
    """Build the groups' averages, their pairwise differences and the test that all are equal.

    If given, `comparison_estimates` are the same estimates with other errors, used for the differences and the test.
    """
    averages = build_averages(caption, wrt, estimates, labels, level)
    if extrapolated is not None:
        averages = [replace(average, extrapolated=bool(extrapolated[k])) for k, average in enumerate(averages)]
    compared = estimates if comparison_estimates is None else comparison_estimates
    return GroupAverages(
        title=caption.title,
        by=by_name,
        level=level,
        groups=dict(zip(labels, averages, strict=True)),
        differences=Differences(labels, partial(_build_group_difference, averages, compared)),
        p_value=compute_equality_p_value(compared.center, compared.loadings, _compute_equality_dof(compared)),
    )


def _compute_equality_dof(estimates: Estimates) -> float:
    """Compute the median degrees of freedom among the groups' differences from their mean."""
    return float(np.median((estimates - estimates.compute_mean()).pointwise_dof))


def _build_group_difference(averages: list[Average], estimates: Estimates, index: int, reference_index: int) -> Average:
    """Build the average of the group at `index` minus that of the group at `reference_index`."""
    average, reference = averages[index], averages[reference_index]
    (difference,) = build_averages(
        Caption(average.title, average.unit),
        average.wrt,
        estimates[[index]] - estimates[[reference_index]],
        [(average.group, reference.group)],
        average.level,
    )
    return replace(difference, extrapolated=average.extrapolated or reference.extrapolated)


def map_averages(
    result: AverageResult,
    transform: Callable[[Average], Average],
    transform_difference: Callable[[Average], Average] | None = None,
) -> AverageResult:
    """Apply `transform` to each average in `result` and, if given, `transform_difference` to each difference."""
    if isinstance(result, Average):
        return transform(result)
    groups = {label: transform(average) for label, average in result.groups.items()}
    if transform_difference is None:
        return replace(result, groups=groups)
    assert isinstance(result.differences, Differences)
    return replace(result, groups=groups, differences=result.differences.map_values(transform_difference))


def clip_intervals(
    result: AverageResult, bounds: tuple[float, float], difference_bounds: tuple[float, float]
) -> AverageResult:
    """Clip each estimate and its interval to `bounds`, and each difference between groups to `difference_bounds`."""
    return map_averages(result, partial(_clip_average, bounds), partial(_clip_average, difference_bounds))


def _clip_average(bounds: tuple[float, float], average: Average) -> Average:
    estimate, lower, upper = np.clip([average.estimate, average.lower, average.upper], *bounds).tolist()
    return replace(average, estimate=estimate, lower=lower, upper=upper)


def clip_intervals_to_sign(result: AverageResult, sign: int) -> AverageResult:
    """Truncate each interval at zero where a shape constraint fixes the `sign`. A `sign` of 0 changes nothing."""

    def clip_interval(average: Average) -> Average:
        lower, upper = clip_to_sign(np.array([average.lower, average.upper]), sign).tolist()
        return replace(average, lower=lower, upper=upper)

    return map_averages(result, clip_interval)
