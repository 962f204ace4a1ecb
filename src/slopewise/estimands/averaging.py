"""Averages over rows: of a derivative, of an elasticity, and of the mean before and after a step.

An average is accumulated as "sums": one row per group that holds the weighted sum of the gradient with respect to the
coefficients, then that of the value, then the sum of the weights. `by` is the index of the grouping predictor, and
`group_values` are its sorted encoded values; both are None for an ungrouped average.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from slopewise.compiled import resolve_thread_count
from slopewise.covariance.estimates import Estimates
from slopewise.data.dask_collections import compute_dask_collection, is_dask_collection
from slopewise.data.frames import check_index_alignment, convert_to_training_schema
from slopewise.data.partitions import build_partitioned_rows
from slopewise.data.profile import compute_data_profile
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.errors import InputError
from slopewise.families import get_family
from slopewise.limits import MAX_ABSORBED_BY_GROUPS, MAX_BY_GROUPS, MAX_COLUMNS
from slopewise.models.group_surface import expand_group_effects
from slopewise.models.model import Model
from slopewise.models.surface import LinearizedValues, RowAverageKey, Surface
from slopewise.terms.bases.basis import DerivativeOrders

# An elasticity divides by the fitted response, which must be this many standard errors from zero.
_MIN_STANDARD_ERRORS_FROM_ZERO = 2.0
# Standard errors are expensive, so that condition is checked only in this many rows per chunk: those nearest zero.
_CHECKED_ROW_COUNT = 256


@dataclass(frozen=True)
class Population:
    """The rows over which an estimand is averaged: the `subset`, or all training rows if that is None."""

    model: Model
    subset: ChunkedRows | None = None

    @classmethod
    def from_subset(cls, model: Model, subset: Any) -> Population:
        """Validate the `subset` parameter: None, a boolean mask of the training rows, or a table of rows."""
        if subset is None:
            return cls(model)
        if isinstance(subset, dict) or np.ndim(subset) == 2:
            rows, _, _ = read_new_rows(model, subset)
            return cls(model, rows.add_transform(model.description.check_known_levels))
        check_index_alignment(subset, model.training.index, "subset")
        mask = np.asarray(compute_dask_collection(subset))
        if mask.dtype != bool or len(mask) != model.training.input_row_count:
            raise InputError(
                f"subset should be True or False for each of the {model.training.input_row_count:,} input rows, "
                "or a table of the rows to average over."
            )
        return cls(model, model.training.rows.add_transform(lambda chunk: chunk.take_rows(mask[chunk.position])))

    @property
    def rows(self) -> ChunkedRows:
        return self.subset or self.model.training.rows

    @property
    def weight_function(self) -> Callable[[Chunk], np.ndarray]:
        """The function that gives each row's weight in an average."""
        return get_family(self.model.description.family).compute_averaging_weights

    def get_surface(
        self, orders: DerivativeOrders, by: int | None = None, fixed_values: Mapping[int, np.ndarray] | None = None
    ) -> Surface:
        """Return the fitted surface from which to average the derivative `orders`.

        The levels of a grouping factor keep their intercepts. They follow the population curve, without their random
        curves, unless the factor is `by` or is in `fixed_values`.
        """
        description = self.model.description
        surface = self.model.get_surface(orders, None if by in description.group_indices else by, debiased=True)
        if not description.group_indices:
            return surface
        surface = surface.make_view(include_group_curves=False)
        fixed_values = fixed_values or {}
        for j in description.group_indices:
            if j != by and j not in fixed_values:
                continue
            if len(description.columns[j].levels) > MAX_COLUMNS:
                raise InputError(
                    f"{description.names[j]!r} has over {MAX_COLUMNS:,} levels, too many for by= or at=. "
                    "Use subset= for averages, or derivative(at=) for a group's own slopes."
                )
            surface = expand_group_effects(surface, j, self.find_group_values(j) if j == by else fixed_values[j])
        return surface

    def fit_quantile_surfaces(
        self, quantiles: Any, orders: DerivativeOrders, by: int | None
    ) -> tuple[list[float], list[Surface]]:
        """Validate the `quantiles` parameter, and return the quantile levels with the fitted surface of each."""
        if np.ndim(quantiles) != 1 or len(set(quantiles)) != len(quantiles) or len(quantiles) < 2:
            raise InputError(f"quantiles is {quantiles!r}. Give two or more to compare, such as (0.1, 0.9).")
        surfaces = self.model.fit_quantile_surfaces(quantiles)
        if by is not None or not self.model.derivative_support.supports_derivative(orders):
            raise InputError(
                "Quantiles are compared for the model's own terms and all its rows. Use subset= for a group."
            )
        return list(map(float, quantiles)), [surface.make_view(include_group_curves=False) for surface in surfaces]

    def filter_by_value(self, predictor_index: int, value: float) -> Population:
        """Return the population of the rows in which a predictor equals the encoded `value`."""
        rows = self.rows.add_transform(lambda chunk: chunk.take_rows(chunk.x[:, predictor_index] == value))
        return Population(self.model, rows)

    def split_by_values(self, by: int | None, group_values: np.ndarray | None) -> list[Population]:
        """Return one population for each of the `group_values` of predictor `by`, or this one if `by` is None."""
        if by is None or group_values is None:
            return [self]
        return [self.filter_by_value(by, value) for value in group_values]

    def get_sample(self) -> Chunk:
        """Return an in-memory sample of the rows. For a subset this takes a pass over the data."""
        if self.subset is None:
            return self.model.training.profile.sample
        return _require_nonempty(compute_data_profile(self.subset, self.model.description.columns)).sample

    def sum_over_chunks[T](self, function: Callable[[Chunk], T], differentiated: Collection[int] = ()) -> T:
        """Sum `function` over all chunks, omitting rows at an isolated value of the `differentiated` predictors."""
        return _require_nonempty(self.select_differentiable_rows(differentiated).map_reduce(function))

    def get_or_compute_average(
        self, surface: Surface, key: RowAverageKey, compute: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Return `compute()`. For all training rows it is cached in `surface.averages`, and so saved with the model."""
        if self.subset is not None:
            return compute()
        key = key._replace(on_link=surface.on_link and key.kind != "factors")
        if key not in surface.averages:
            surface.averages[key] = compute()
        return surface.averages[key]

    def select_differentiable_rows(self, predictor_indices: Collection[int]) -> ChunkedRows:
        """Select the rows that are not at an isolated value of any of these predictors."""
        description = self.model.description
        if description.isolated_values.keys().isdisjoint(predictor_indices):
            return self.rows
        return self.rows.add_transform(lambda chunk: chunk.take_rows(description.has_slope(chunk.x, predictor_indices)))

    def compute_predictor_range(self, predictor_index: int) -> tuple[float, float]:
        """Compute a predictor's minimum and maximum in these rows, excluding its isolated values."""

        def list_extremes(chunk: Chunk) -> list[float]:
            values = chunk.x[:, predictor_index]
            return [values.min(), values.max()]

        extremes = self.sum_over_chunks(list_extremes, [predictor_index])  # the sum concatenates the lists
        return min(extremes), max(extremes)

    def find_group_values(self, by: int) -> np.ndarray:
        """Find the sorted distinct values of predictor `by` in these rows, and check their number."""
        description = self.model.description
        name = description.names[by]
        is_absorbed = by in description.group_indices
        max_groups = MAX_ABSORBED_BY_GROUPS if is_absorbed else MAX_BY_GROUPS
        values = description.quantiles[by]
        if len(values) <= max_groups or is_absorbed:
            values = _require_nonempty(self.rows.map_reduce(lambda chunk: np.unique(chunk.x[:, by]), np.union1d))
        if len(values) > max_groups:
            raise InputError(f"by={name!r} makes more than {max_groups} groups. Merge its values, or use subset=.")
        if len(values) < 2:
            raise InputError(f"by={name!r} makes one group of these rows. Leave out by=, or widen the subset.")
        return values


def _require_nonempty[T](result: T | None) -> T:
    """Return the `result` of a pass over the rows. It is None, and an error, if there were no rows."""
    if result is None:
        raise InputError("The subset holds no complete row. Widen it.")
    return result


def read_new_rows(
    model: Model, data: Any, estimator_name: str = "the model", allow_new_levels: bool = False
) -> tuple[ChunkedRows, int, Any]:
    """Encode `data` with the model's columns. Return the complete rows, the input row count and the input's index.

    `estimator_name` is used in error messages. Grouping factors always allow new levels.
    """
    description = model.description
    columns = [
        replace(column, allows_new_levels=allow_new_levels or j in description.group_indices)
        for j, column in enumerate(description.columns)
    ]
    if is_dask_collection(data):
        rows, row_count = build_partitioned_rows(data, {}, columns)
        return rows, row_count, None
    table = convert_to_training_schema(data, columns, estimator_name)
    thread_count = model.training.rows.thread_count if model.has_training_rows else resolve_thread_count()
    return ChunkedRows.from_table(table, [], thread_count), len(table), table.index


def _sum_by_group(
    values: LinearizedValues, chunk: Chunk, weights: np.ndarray, by: int | None, group_values: np.ndarray | None
) -> np.ndarray:
    """Compute the weighted sums of one chunk's `values`, of shape (group_count, basis.size + 2)."""
    if group_values is None:
        return values.compute_weighted_sums(weights)
    return values.compute_weighted_sums(weights, np.searchsorted(group_values, chunk.x[:, by]), len(group_values))


def estimate_mean_derivative(
    population: Population,
    surface: Surface,
    orders: DerivativeOrders,
    by: int | None = None,
    group_values: np.ndarray | None = None,
) -> Estimates:
    """Estimate each group's weighted mean of the derivative `orders`."""
    return surface.estimate_mean_slopes(compute_derivative_sums(population, surface, orders, by, group_values))


def compute_derivative_sums(
    population: Population,
    surface: Surface,
    orders: DerivativeOrders,
    by: int | None = None,
    group_values: np.ndarray | None = None,
) -> np.ndarray:
    """Compute each group's weighted sums of the derivative `orders`, of shape (group_count, basis.size + 2)."""
    compute_weights = population.weight_function

    def sum_chunk(chunk: Chunk) -> np.ndarray:
        return _sum_by_group(surface.evaluate(chunk.x, orders), chunk, compute_weights(chunk), by, group_values)

    key = RowAverageKey("derivative", tuple(sorted(orders.items())), by)
    return population.get_or_compute_average(surface, key, lambda: population.sum_over_chunks(sum_chunk, orders))


def compute_step_sums(
    population: Population,
    surface: Surface,
    predictor_index: int,
    step: float,
    by: int | None = None,
    group_values: np.ndarray | None = None,
    extrapolated_only: bool = False,
) -> list[np.ndarray]:
    """Compute the weighted sums of the fitted mean before, and after, adding `step` to a predictor in every row.

    With `extrapolated_only`, sum only the rows that the step moves outside the predictor's training range.
    """
    compute_weights = population.weight_function
    description = population.model.description
    column = description.columns[predictor_index]
    low, high = description.quantiles[predictor_index][[0, -1]]

    def sum_chunk(chunk: Chunk) -> np.ndarray:
        if extrapolated_only:
            shifted_values = chunk.x[:, predictor_index] + step
            chunk = chunk.take_rows((shifted_values < low) | (shifted_values > high))
            if not len(chunk):
                return np.zeros((2, surface.basis.size + 2))
        shifted = chunk.x.copy(order="F")
        shifted[:, predictor_index] += step
        if column.positive and shifted[:, predictor_index].min() <= 0:
            raise InputError(f"A step of {step:g} takes {column.name!r} to zero or below, where it has no logarithm.")
        weights = compute_weights(chunk)
        means = (surface.evaluate(x, {}, [predictor_index]) for x in (chunk.x, shifted))
        return np.vstack([_sum_by_group(mean, chunk, weights, by, group_values) for mean in means])

    # The key's field of fixed predictors, which a step does not otherwise use, records `extrapolated_only`.
    marker = (predictor_index,) if extrapolated_only else ()
    key = RowAverageKey("step", ((predictor_index, 1),), by, marker, np.array([step]).tobytes())
    compute_sums = partial(population.sum_over_chunks, sum_chunk, [predictor_index])
    return np.split(population.get_or_compute_average(surface, key, compute_sums), 2)


def is_step_dominated_by_extrapolation(
    population: Population, surface: Surface, predictor_index: int, step: float, step_sums: list[np.ndarray]
) -> bool:
    """Return whether most of the change across a `step` comes from rows that it moves outside the training range.

    Under a link, a few such rows can outweigh all others. `step_sums` is the result of `compute_step_sums` for all
    rows, grouped or not.
    """
    if surface.link.is_identity or predictor_index in population.model.description.cycles:
        return False
    try:
        extrapolated_sums = compute_step_sums(population, surface, predictor_index, step, extrapolated_only=True)
    except InputError:  # a loaded model has only the sums that were computed before it was saved
        return False
    total_change, extrapolated_change = (
        after[:, -2].sum() - before[:, -2].sum() for before, after in (step_sums, extrapolated_sums)
    )
    return bool(abs(extrapolated_change) > abs(total_change - extrapolated_change))


def estimate_mean_elasticity(
    population: Population, surface: Surface, predictor_index: int, by: int | None, group_values: np.ndarray | None
) -> Estimates:
    """Estimate each group's weighted mean of x·f'(x)/f(x), where x is the predictor and f the fitted mean."""
    compute_weights = population.weight_function
    response_name = population.model.description.response

    def sum_chunk(expected_sign: float, chunk: Chunk) -> np.ndarray:
        mean = surface.evaluate(chunk.x, {})
        slope = surface.evaluate(chunk.x, {predictor_index: 1})
        if surface.link.is_identity:
            _check_fitted_values_nonzero(response_name, surface, chunk, mean.value, expected_sign)
        x_over_mean = chunk.x[:, predictor_index] / mean.value
        elasticity = x_over_mean * slope.value
        gradient_terms = [(design, factor * x_over_mean) for design, factor in slope.gradient_terms]
        gradient_terms += [(design, -factor * elasticity / mean.value) for design, factor in mean.gradient_terms]
        values = LinearizedValues(elasticity, gradient_terms)
        return _sum_by_group(values, chunk, compute_weights(chunk), by, group_values)

    def compute_sums() -> np.ndarray:
        _ = surface.uncertainty  # compute the cached covariance once, before the parallel pass
        expected_sign = np.sign(np.median(surface.evaluate(population.get_sample().x, {}).value))
        return population.sum_over_chunks(partial(sum_chunk, expected_sign), [predictor_index])

    key = RowAverageKey("elasticity", ((predictor_index, 1),), by)
    return surface.estimate_mean_slopes(population.get_or_compute_average(surface, key, compute_sums))


def _check_fitted_values_nonzero(
    response_name: str, surface: Surface, chunk: Chunk, fitted: np.ndarray, expected_sign: float
) -> None:
    """Raise `InputError` unless the `fitted` values differ significantly from zero, with the `expected_sign`."""
    nearest_rows = np.argsort(expected_sign * fitted)[:_CHECKED_ROW_COUNT]
    se = np.sqrt(surface.compute_pointwise_variance(chunk.x[nearest_rows], {}))
    is_near_zero = expected_sign * fitted[nearest_rows] <= _MIN_STANDARD_ERRORS_FROM_ZERO * se
    if is_near_zero.any():
        row = nearest_rows[np.argmax(is_near_zero)]
        raise InputError(
            f"An elasticity divides by the fitted {response_name}, which nears zero: it is "
            f"{fitted[row]:.3g} in row {chunk.position[row] + 1} (counting from 1). Use subset= for rows where it "
            "is well away from zero, or ask for the average slope."
        )
