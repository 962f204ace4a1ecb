"""The validated, encoded specification of a curve."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.data.frames import convert_to_training_schema
from slopewise.errors import InputError
from slopewise.estimands.averaging import Population
from slopewise.estimands.local_effects import estimate_local_average_derivative
from slopewise.estimands.partial_dependence import compute_partial_dependence
from slopewise.estimands.ratios import compare_means, format_comparison_title
from slopewise.models.model import Model
from slopewise.models.surface import Surface
from slopewise.results.quantity import Quantity
from slopewise.results.text import format_column_name, format_number
from slopewise.terms.bases.basis import DerivativeOrders

# The number of points in a curve's default grid over a subset, and the maximum in its `support`.
GRID_POINT_COUNT = 200


def encode_predictor_values(population: Population, predictor_index: int, values: Any) -> np.ndarray:
    """Validate the user's `values` of a predictor, and convert them to the model's numeric encoding."""
    column = population.model.description.columns[predictor_index]
    name = column.name if isinstance(column.name, str) else format_column_name(column.name)
    # The values are given directly, not derived from a date column, and positivity has a specific message below.
    input_column = replace(column, name=name, season=None, positive=False)
    encoded = convert_to_training_schema({name: values}, [input_column]).to_matrix()[:, 0]
    if column.positive and (encoded <= 0).any():
        raise InputError(
            f"{column.name!r} enters by its logarithm, and {encoded.min():g} has none. Give values above 0."
        )
    if not np.isfinite(encoded).all() or not len(encoded):
        raise InputError(f"The values given for {column.name!r} are missing. Give numbers within its range.")
    return encoded


def encode_fixed_values(
    population: Population, at: Mapping[Any, Any] | None, grid_indices: tuple[int, ...]
) -> dict[int, np.ndarray]:
    """Encode the `at` parameter by predictor index. It must not include the predictors in `grid_indices`."""
    if at is not None and not isinstance(at, Mapping):
        raise InputError("at should give other predictors one value each, such as at={'Temp': 70}.")
    description = population.model.description
    fixed_values = {}
    for name, value in (at or {}).items():
        index = description.get_column_index(name)
        fixed_values[index] = encode_predictor_values(population, index, value)
    for j, values in fixed_values.items():
        if j in grid_indices or len(values) > 1:
            name = description.names[j]
            raise InputError(
                f"at should give other predictors one value each, and {name!r} varies here. Use grid= for it."
            )
    return fixed_values


@dataclass(frozen=True)
class CurveRequest:
    """The derivative `orders`, or the fitted mean if that is empty, on a `grid` of one predictor's values."""

    orders: DerivativeOrders
    predictor_index: int
    grid: np.ndarray
    # Other predictors that are fixed instead of averaged over.
    fixed_values: dict[int, np.ndarray]
    level: float
    # A discrete predictor's values, which limit the resolution of ranges and turning points. None for a user's grid.
    discrete_values: np.ndarray | None
    # Whether the grid spans exactly one period, so that ranges and turning points wrap around.
    is_full_cycle: bool = False
    # Whether to average over the rows near each grid point, instead of all rows.
    is_local: bool = False
    # A value of the predictor with whose fitted mean the curve is compared, as a difference or a `ratio`.
    reference: float | None = None
    ratio: bool = False

    @classmethod
    def from_arguments(
        cls, population: Population, orders: DerivativeOrders, predictor_index: int, grid: Any, at: Any, level: float
    ) -> CurveRequest:
        """Validate and encode the `grid` and `at` parameters of the public `curve`."""
        description = population.model.description
        description.parse_derivative_orders(description.names[predictor_index])  # raises for a categorical predictor
        is_cyclic = predictor_index in description.cycles
        points = description.get_grid(predictor_index)
        if grid is not None:
            points = np.unique(encode_predictor_values(population, predictor_index, grid))
        elif population.subset and not is_cyclic:  # restrict the grid to where the subset has rows
            low, high = population.compute_predictor_range(predictor_index)
            if low < high:
                points = np.linspace(low, high, GRID_POINT_COUNT)
        return cls(
            orders,
            predictor_index,
            points,
            encode_fixed_values(population, at, (predictor_index,)),
            level,
            discrete_values=description.discrete_values.get(predictor_index) if grid is None else None,
            is_full_cycle=grid is None and is_cyclic,
        )

    def compute_estimates(
        self, population: Population, surface: Surface, orders: DerivativeOrders | None = None
    ) -> Estimates:
        """Estimate the curve on the grid, or another derivative `orders`. A ratio is on the log scale."""
        orders = self.orders if orders is None else orders
        if self.is_local:
            return estimate_local_average_derivative(
                population, surface, self.predictor_index, self.grid, self.fixed_values, orders
            )
        points = self.grid if self.reference is None else np.append(self.grid, self.reference)
        fixed_values = {**self.fixed_values, self.predictor_index: points}
        means = compute_partial_dependence(population, surface, fixed_values, orders)
        if self.reference is None:
            return means
        return compare_means(population.model, means[-1:], means[:-1], self.ratio)

    def with_reference(self, population: Population, reference: Any, ratio: bool) -> CurveRequest:
        """Return the request relative to the user's `reference` value, or unchanged if that is None."""
        if np.ndim(reference) or (reference is None and ratio):
            raise InputError("A curve is drawn against one value of its predictor. Give it, as in reference=0.")
        if reference is None:
            return self
        encoded = encode_predictor_values(population, self.predictor_index, reference)
        return replace(self, reference=encoded[0], ratio=ratio)

    def build_quantity(self, model: Model) -> Quantity:
        """Build the description of the estimand that titles the curve."""
        quantity = model.description.make_quantity(self.orders)
        if self.reference is None:
            return quantity
        column = model.description.columns[self.predictor_index]
        reference = column.decode(np.array([self.reference]))[0]
        if isinstance(reference, float) and reference.is_integer():
            reference = int(reference)
        title = format_comparison_title(model, self.ratio)
        return replace(quantity, title=f"{title}, against {format_column_name(column.name)} {format_number(reference)}")

    def find_extrapolated_points(self, population: Population) -> np.ndarray:
        """Return a mask of the grid points outside the range of the population's rows, or of a fixed level's rows."""
        description = population.model.description
        x = np.full((len(self.grid), len(description.columns)), np.nan)
        for j, values in self.fixed_values.items():
            x[:, j] = values
        x[:, self.predictor_index] = self.grid
        extrapolated = population.model.extrapolation_predicate(x)
        if population.subset and self.predictor_index not in description.cycles:
            low, high = population.compute_predictor_range(self.predictor_index)
            extrapolated |= (self.grid < low) | (self.grid > high)
        return extrapolated
