"""The metadata that a model keeps about its training data, and the validation of requests against it."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slopewise.data.columns import Column, resolve_column_index
from slopewise.data.distinct import select_evenly_by_rank
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.errors import InputError, format_quoted_list
from slopewise.families import get_family
from slopewise.fitting.nesting import find_parent_levels
from slopewise.fitting.preparation import ARGUMENT_NAMES
from slopewise.fitting.training import TrainingData
from slopewise.models.targets import Target, get_target
from slopewise.results.quantity import Quantity
from slopewise.results.text import format_column_name
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.bases.knots import place_knots
from slopewise.terms.cycle_gaps import find_cycle_gaps, is_in_gap
from slopewise.terms.declaration import GROUPING_KINDS
from slopewise.terms.shapes import SHAPE_CONSTRAINTS
from slopewise.terms.term import MainEffect

# The number of quantiles that summarize a predictor's distribution. It also sets the size of a curve's grid.
_QUANTILE_COUNT = 200
_DAYS_PER_YEAR = 365.25
# A curve's shape is described between these quantiles of the predictor, since few rows support its ends.
_CENTRAL_QUANTILES = (0.05, 0.95)
# Up to this many values, a spline's derivatives at them are poorly identified (benchmarks/terms/few_values.py).
_MAX_DIFFERENCED_VALUES = 4


@dataclass(frozen=True)
class DataDescription:
    """Metadata about the training data, without its rows. Predictors are identified by their index in `columns`."""

    columns: tuple[Column, ...]
    # The printed name of the fitted quantity.
    response: str
    family: str
    rows_used: int
    rows_dropped: int
    # For each predictor, its sorted values or an evenly ranked subset of them that includes both extremes.
    quantiles: tuple[np.ndarray, ...]
    # The sets of predictors that are linear combinations of each other.
    collinear_sets: tuple[tuple[int, ...], ...] = ()
    # The names of the optional per-row arguments that were passed to `fit`.
    fit_arguments: tuple[str, ...] = ()
    # The one of a binary response's `classes` that is encoded as 1.
    event: Any = None
    # The categorical predictors with one cluster per level, whose effects have no estimable standard error.
    cluster_confounded: tuple[int, ...] = ()
    # All values of each predictor that has few or repeated values. They limit the resolution of reported ranges.
    discrete_values: Mapping[int, np.ndarray] = field(default_factory=dict)
    # The cache of `get_grid`.
    grids: dict[int, np.ndarray] = field(default_factory=dict)
    # Values at which a predictor has no slope. They are excluded from `quantiles` and `discrete_values`.
    isolated_values: Mapping[int, np.ndarray] = field(default_factory=dict)
    # The kind of each term that the user declared.
    term_kinds: Mapping[int, str] = field(default_factory=dict)
    # The start and the period of each cyclic predictor.
    cycles: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    spatial_pairs: tuple[tuple[int, ...], ...] = ()
    classes: tuple[Any, ...] = ()
    # Whether estimates are on the link scale instead of the response scale.
    on_link: bool = False
    # For censored times, the value of the event indicator that marks an event.
    event_code: int | None = None
    # The range of the response's mean, to which intervals are clipped.
    mean_bounds: tuple[float, float] = (-np.inf, np.inf)
    # The family's `variance_power`.
    variance_power: float = 1.0
    # For each categorical predictor that has any, a mask of the levels whose responses all equal a bound of the mean.
    separated_levels: Mapping[int, np.ndarray] = field(default_factory=dict)
    # For nested categorical predictors, `parents[child][parent]` holds the parent's level for each level of the child.
    parents: Mapping[int, Mapping[int, np.ndarray]] = field(default_factory=dict)
    # For each cyclic predictor, the intervals of its period that have no training data.
    cycle_gaps: Mapping[int, np.ndarray] = field(default_factory=dict)
    # The rows' total weight at each value, for the predictors with over two values whose slopes are finite differences.
    value_weights: Mapping[int, np.ndarray] = field(default_factory=dict)
    # The `_CENTRAL_QUANTILES` over the rows of each numeric predictor with over two values, without isolated values.
    central_ranges: Mapping[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_training(
        cls,
        training: TrainingData,
        collinear_sets: tuple[tuple[int, ...], ...],
        main_effects: Mapping[int, MainEffect],
    ) -> DataDescription:
        profile = training.profile
        isolated = {j: term.isolated_values for j, term in main_effects.items() if len(term.isolated_values)}
        cycles = {j: term.cycle for j, term in main_effects.items() if term.cycle}
        distinct = training.distinct_values | {j: main_effects[j].data for j in cycles}

        sorted_values = []
        for j in range(len(training.columns)):
            column_values = distinct[j] if j in cycles else training.get_column_values(j)
            observed = column_values.values[column_values.counts > 0]
            sorted_values.append(np.setdiff1d(observed, isolated[j]) if j in isolated else observed)
        quantiles = tuple(
            select_evenly_by_rank(values, _QUANTILE_COUNT) if j in training.distinct_values else values
            for j, values in enumerate(sorted_values)
        )

        declared_terms = [term for term in training.terms if term.columns[-1] in training.varying_columns]
        # Single-column terms come last, so that a group with fixed intercepts and random curves has the kind "fixed".
        declared_terms.sort(key=lambda term: -len(term.columns))
        description = cls(
            columns=training.columns,
            response=_format_response_name(training),
            family=training.family.name,
            rows_used=profile.row_count,
            rows_dropped=training.input_row_count - profile.row_count,
            quantiles=quantiles,
            collinear_sets=collinear_sets,
            fit_arguments=tuple(
                name for role, name in ARGUMENT_NAMES.items() if getattr(profile.sample, role) is not None
            ),
            event=training.event,
            cluster_confounded=tuple(j for j in training.varying_columns if _has_one_cluster_per_level(training, j)),
            discrete_values={j: sorted_values[j] for j, values in distinct.items() if values.is_discrete},
            isolated_values=isolated,
            term_kinds={j: term.kind for term in declared_terms for j in (term.categorical_columns or term.columns)},
            cycles=cycles,
            cycle_gaps={j: find_cycle_gaps(distinct[j], period) for j, (_, period) in cycles.items()},
            classes=training.classes,
            mean_bounds=training.family.mean_bounds,
            event_code=training.event_code,
            separated_levels={j: mask for j, mask in training.separation.levels.items() if j in profile.level_counts},
            parents=find_parent_levels(training, collinear_sets),
            spatial_pairs=tuple(term.columns for term in declared_terms if term.is_spatial),
        )
        return replace(
            description,
            value_weights=description._compute_value_weights(training.rows),
            central_ranges=description._compute_central_ranges(profile.sample),
        )

    def _compute_value_weights(self, rows: ChunkedRows) -> dict[int, np.ndarray]:
        """Compute `value_weights`. It takes a pass over `rows` only if a predictor has few values."""
        predictor_indices = [
            j
            for j, values in enumerate(self.quantiles)
            if self.is_smooth(j)
            and self.has_average_slope(j)
            and len(values) <= _MAX_DIFFERENCED_VALUES
            and self.term_kinds.get(j) not in ("linear", "log")  # a parametric form identifies the derivative
        ]
        if not predictor_indices:
            return {}
        weights = rows.map_reduce(
            lambda chunk: [self.sum_weights_by_value(j, chunk) for j in predictor_indices],
            lambda first, second: list(map(np.add, first, second, strict=True)),
        )
        return dict(zip(predictor_indices, weights, strict=True))

    def _compute_central_ranges(self, sample: Chunk) -> dict[int, np.ndarray]:
        """Compute `central_ranges` from a `sample` of the rows."""
        x = self.wrap_cyclic_predictors(sample.x)
        return {
            j: _compute_central_range(x[has_slope, j])
            for j in range(len(self.columns))
            if self.is_smooth(j) and (has_slope := self.has_slope(x, [j])).any()
        }

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def target(self) -> Target:
        return get_target(get_family(self.family))

    @property
    def is_response_scale(self) -> bool:
        """Whether estimates are in the response's units, and not those of η."""
        return self.target.has_response_scale and not self.on_link

    @property
    def has_predictive_distribution(self) -> bool:
        """Whether prediction intervals come from the residuals' distribution, as they do not for a binary response."""
        return self.target.has_response_scale and self.event is None

    @property
    def group_indices(self) -> list[int]:
        """The indices of the predictors with fixed or random effects."""
        return [j for j, kind in self.term_kinds.items() if kind in GROUPING_KINDS]

    @property
    def constant_indices(self) -> list[int]:
        """The indices of the predictors that take one value."""
        return [j for j, values in enumerate(self.quantiles) if len(values) == 1]

    @property
    def estimable_indices(self) -> list[int]:
        """The indices of the predictors that are not constant, collinear, absorbed or confounded with clusters."""
        excluded = set(self.constant_indices).union(self.cluster_confounded, self.group_indices, *self.collinear_sets)
        return [j for j in range(len(self.columns)) if j not in excluded]

    @property
    def known_levels(self) -> dict[int, np.ndarray]:
        """For each categorical predictor, the levels that had complete training rows."""
        return {j: self.quantiles[j] for j, column in enumerate(self.columns) if column.kind == "category"}

    def get_bounds(self, difference: bool) -> tuple[float, float]:
        """Return the range of a mean on the current scale, or that of a `difference` between two means."""
        lower, upper = (-np.inf, np.inf) if self.on_link else self.mean_bounds
        return (lower - upper, upper - lower) if difference else (lower, upper)

    def get_shape_constraint(self, predictor_index: int) -> tuple[int, int] | None:
        """Return the (derivative order, sign) of a predictor's shape constraint, or None if it has none."""
        return SHAPE_CONSTRAINTS.get(self.term_kinds.get(predictor_index, ""))

    def get_constrained_sign(self, orders: DerivativeOrders, identity_link: bool) -> int:
        """Return the sign that a shape constraint imposes on the derivative `orders`, or 0 if there is none.

        A link other than the identity preserves only the sign of a first derivative.
        """
        predictor_index = next(iter(orders), -1)
        order, sign = self.get_shape_constraint(predictor_index) or (0, 0)
        return sign if orders == {predictor_index: order} and (identity_link or order == 1) else 0

    def has_average_slope(self, predictor_index: int) -> bool:
        """Return whether a predictor's average slope is meaningful, which it is not for cyclic and spatial terms."""
        return predictor_index not in self.cycles and all(predictor_index not in pair for pair in self.spatial_pairs)

    def is_smooth(self, predictor_index: int) -> bool:
        """Return whether a predictor is not categorical and has more than two values."""
        return self.columns[predictor_index].kind != "category" and len(self.quantiles[predictor_index]) > 2

    def uses_finite_differences(self, predictor_index: int) -> bool:
        """Return whether a predictor's average slope comes from differences between its values, not derivatives."""
        return predictor_index in self.value_weights or not self.is_smooth(predictor_index)

    def sum_weights_by_value(self, predictor_index: int, chunk: Chunk) -> np.ndarray:
        """Sum the averaging weights of the rows of `chunk` at each of a predictor's `quantiles`.

        A row between two values is divided between them by linear interpolation.
        """
        values = self.quantiles[predictor_index]
        weights = get_family(self.family).compute_averaging_weights(chunk)
        x = chunk.x[:, predictor_index]
        return np.array([weights @ np.interp(x, values, indicator) for indicator in np.eye(len(values))])

    def get_column_index(self, name: Any) -> int:
        """Return the index of the column called `name`. An integer that names no column is read as an index."""
        return resolve_column_index(name, self.names)

    def get_identifiable_index(self, name: Any) -> int:
        """Return the index of the predictor `name`. Raise `InputError` if it is constant or collinear."""
        predictor_index = self.get_column_index(name)
        column = self.columns[predictor_index]
        if predictor_index in self.constant_indices:
            value = column.decode(self.quantiles[predictor_index]).tolist()[0]
            value_text = f"{value:g}" if isinstance(value, float) else value
            raise InputError(
                f"{column.name!r} takes one value ({value_text}), so it has no slope. Leave it out of the predictors."
            )
        for collinear_set in self.collinear_sets:
            if predictor_index in collinear_set:
                raise InputError(
                    f"{format_quoted_list(self.names[j] for j in collinear_set)} are collinear: one is a linear "
                    "combination of the others, so their slopes are not identified. "
                    "Leave one of them out of the predictors."
                )
        return predictor_index

    def parse_derivative_orders(self, wrt: Any, allow_categories: bool = False) -> dict[int, int]:
        """Convert `wrt`, a name or a sequence of names, to a mapping from predictor index to derivative order.

        With `allow_categories`, as for tests and contrasts, a categorical predictor may appear once.
        """
        names = list(wrt) if isinstance(wrt, list | tuple) and wrt not in self.names else [wrt]
        if not names:
            raise InputError(f"Name at least one predictor to differentiate by: {format_quoted_list(self.names)}.")
        orders = dict(Counter(self.get_identifiable_index(name) for name in names))
        for j, order in orders.items():
            name = self.names[j]
            if j in self.group_indices:
                kind = self.term_kinds[j]
                availability = f"random_effects({name!r}) reports them" if kind == "random" else "they are not reported"
                raise InputError(
                    f"The {kind} effects of {name!r} are absorbed, and {availability}. "
                    "To compare or test its levels, make its term a 'category'."
                )
            if self.columns[j].kind == "category" and (order > 1 or not allow_categories):
                raise InputError(
                    f"{name!r} is categorical, so it has no derivative. average_slope({name!r}) gives the "
                    f"differences between its levels, and by={name!r} gives other slopes for each level."
                )
            if order >= len(self.quantiles[j]):
                raise InputError(
                    f"{name!r} takes {len(self.quantiles[j])} values, and a derivative of order {order} needs at "
                    f"least {order + 1}. Ask for a lower order."
                )
        return orders

    def check_not_cluster_confounded(self, orders: DerivativeOrders) -> None:
        """Raise `InputError` if `orders` includes a predictor with one cluster per level."""
        for j in set(orders).intersection(self.cluster_confounded):
            raise InputError(
                f"{self.names[j]!r} has one cluster to each level, so its effect cannot be told from the clusters' "
                "errors. For its tests and intervals, fit without clusters."
            )

    def make_quantity(self, orders: DerivativeOrders) -> Quantity:
        """Return the label of the derivative `orders` of the response."""
        return Quantity(self.response, tuple(self.columns[j] for j in Counter(orders).elements()))

    def wrap_cyclic_predictors(self, x: np.ndarray) -> np.ndarray:
        """Return `x` with each cyclic predictor reduced to [start, start + period)."""
        x = x.copy(order="F") if self.cycles else x
        for j, (start, period) in self.cycles.items():
            x[:, j] = start + (x[:, j] - start) % period
        return x

    def is_outside_support(self, predictor_index: int, values: np.ndarray) -> np.ndarray:
        """Return whether each of a predictor's `values` is outside its training range or, if cyclic, in a gap."""
        if predictor_index in self.cycles:
            _, period = self.cycles[predictor_index]
            return is_in_gap(values, self.cycle_gaps.get(predictor_index, np.empty((0, 2))), period)
        quantiles = self.quantiles[predictor_index]
        return (values < quantiles[0]) | (values > quantiles[-1])

    def compute_default_step(self, predictor_index: int) -> float:
        """Compute the step for which a predictor's slope is reported.

        For a number it is the largest power of ten that is at most half the range between the 5th and 95th
        percentiles, and at least 1 for integers. For a date it is a day or a year.
        """
        quantiles = self.quantiles[predictor_index]
        central_range = float(np.ptp(_compute_central_range(quantiles)))
        if self.columns[predictor_index].kind == "date":
            return _DAYS_PER_YEAR if central_range > 2 * _DAYS_PER_YEAR else 1.0
        step = 10.0 ** np.floor(np.log10(central_range / 2))
        return float(max(step, 1.0) if np.all(quantiles % 1 == 0) else step)

    def select_central_values(self, predictor_index: int) -> np.ndarray:
        """Select a predictor's sorted distinct values within its central range, or all if fewer than three are.

        A saved model without `central_ranges` takes the range from its `quantiles`.
        """
        values = self.quantiles[predictor_index]
        low, high = self.central_ranges.get(predictor_index, _compute_central_range(values))
        central = np.union1d(values[(values > low) & (values < high)], [low, high])
        return central if len(central) > 2 else values

    def get_grid(self, predictor_index: int) -> np.ndarray:
        """Return the evaluation points of a predictor's curves: denser where its data are, or uniform over a cycle."""
        if predictor_index in self.cycles:
            start, period = self.cycles[predictor_index]
            return start + np.linspace(0, period, _QUANTILE_COUNT + 1)
        if predictor_index not in self.grids:
            values = self.quantiles[predictor_index]
            grid = values[0] + place_knots(values, _QUANTILE_COUNT - 1, 3) * (values[-1] - values[0])
            grid[-1] = values[-1]
            self.grids[predictor_index] = grid
        return self.grids[predictor_index]

    def has_slope(self, x: np.ndarray, predictor_indices: Collection[int]) -> np.ndarray:
        """Return a mask of the rows of `x` in which none of these predictors is at an isolated value."""
        masks = [np.isin(x[:, j], self.isolated_values[j]) for j in predictor_indices if j in self.isolated_values]
        return ~np.any(masks, axis=0) if masks else np.ones(len(x), bool)

    def check_known_levels(self, chunk: Chunk) -> Chunk:
        """Return `chunk` unchanged. Raise `InputError` if it has a level that had no complete training row."""
        for j, levels in self.known_levels.items():
            if j in self.group_indices:
                continue
            unseen_levels = np.setdiff1d(chunk.x[:, j], levels)
            if len(unseen_levels):
                raise InputError(
                    f"{self.names[j]!r} holds {format_quoted_list(self.columns[j].decode(unseen_levels))}, of which "
                    "the training data had no complete row. Leave those rows out."
                )
        return chunk


def _compute_central_range(values: np.ndarray) -> np.ndarray:
    """Compute the elements of `values` that are nearest to its `_CENTRAL_QUANTILES`."""
    return np.quantile(values, _CENTRAL_QUANTILES, method="nearest")


def _format_response_name(training: TrainingData) -> str:
    """Return the printed name of the fitted quantity, such as "P(switch = yes)" or "claims per unit of exposure"."""
    # A series that was computed from a predictor inherits that predictor's name.
    name = "y" if training.response.name in training.names else format_column_name(training.response.name)
    event = training.event
    if event is not None:
        event_text = f"{event:g}" if isinstance(event, float) else format_column_name(str(event))
        name = f"P({name} = {event_text})"
    elif training.profile.sample.exposure is not None:
        name += f" {training.family.exposure_suffix}"
    return training.family.format_target_name(name)


def _has_one_cluster_per_level(training: TrainingData, predictor_index: int) -> bool:
    level_counts = training.profile.level_counts
    if (
        predictor_index not in level_counts
        or training.profile.sample.cluster is None
        or predictor_index in training.count_group_levels()
    ):
        return False

    def find_level_cluster_pairs(chunk: Chunk) -> np.ndarray:
        """Find the distinct (level, cluster) pairs, each encoded as one complex number."""
        assert chunk.cluster is not None
        return np.unique(chunk.x[:, predictor_index] + 1j * chunk.cluster)

    pair_count = len(training.rows.map_reduce(find_level_cluster_pairs, np.union1d))
    return pair_count == np.count_nonzero(level_counts[predictor_index])
