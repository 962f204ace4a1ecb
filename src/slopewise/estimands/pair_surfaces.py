"""The fitted mean, or a derivative, on a grid over two predictors."""

from typing import Any

import numpy as np

from slopewise.errors import InputError
from slopewise.estimands.averaging import Population
from slopewise.estimands.partial_dependence import compute_partial_dependence
from slopewise.estimands.requests import encode_fixed_values
from slopewise.results.surfaces import PairSurface
from slopewise.terms.bases.basis import DerivativeOrders

# The number of grid points along each predictor.
_GRID_SIDE_POINT_COUNT = 40
# A grid point is supported if a row lies within this distance of it, with each side of the grid scaled to 1.
_SUPPORT_RADIUS = 0.1
# A spatial surface fitted to many rows resolves finer detail, so its radius shrinks with the row count, down to this.
_MIN_SPATIAL_SUPPORT_RADIUS = 0.04


def estimate_pair_surface(
    population: Population, pair: Any, orders: DerivativeOrders, at: Any, level: float
) -> PairSurface:
    """Estimate the partial dependence of the derivative `orders` on a `pair` of predictors, with its band."""
    model = population.model
    description = model.description
    if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"A surface is over two predictors, such as ('Wind', 'Temp'), not {pair!r}.")
    x_index, y_index = description.parse_derivative_orders(pair)
    x_column, y_column = description.columns[x_index], description.columns[y_index]
    x, y = (
        np.linspace(grid[0], grid[-1], _GRID_SIDE_POINT_COUNT) for grid in map(description.get_grid, (x_index, y_index))
    )
    grid_shape = len(x), len(y)
    fixed_values = encode_fixed_values(population, at, (x_index, y_index))
    fixed_values |= {x_index: x.repeat(len(y)), y_index: np.tile(y, len(x))}
    surface = population.get_surface(orders, None, fixed_values)
    estimates = compute_partial_dependence(population, surface, fixed_values, orders)
    is_spatial = any({x_index, y_index} == set(spatial_pair) for spatial_pair in description.spatial_pairs)

    supported = np.ones(grid_shape, bool)
    support = None
    if population.subset or model.has_training_rows:
        rows = population.get_sample().x
        rows = description.wrap_cyclic_predictors(rows[description.has_slope(rows, (x_index, y_index))])
        radius = _SUPPORT_RADIUS
        if is_spatial:
            radius = np.clip(2 / np.sqrt(len(rows)), _MIN_SPATIAL_SUPPORT_RADIUS, _SUPPORT_RADIUS)
        supported = _compute_nearest_row_distances(x, y, rows[:, x_index], rows[:, y_index]) < radius
        support = x_column.decode(rows[:, x_index]), y_column.decode(rows[:, y_index])

    estimate = estimates.value.reshape(grid_shape)
    band_margin = estimates.compute_simultaneous_margin(level, model.seed).reshape(grid_shape)
    lower, upper = surface.compute_interval(estimate, band_margin, is_mean=not orders)
    gradient = None
    if is_spatial and not orders:
        slopes = (compute_partial_dependence(population, surface, fixed_values, {j: 1}) for j in (x_index, y_index))
        gradient = np.array([slope.value.reshape(grid_shape) for slope in slopes])
    return PairSurface(
        quantity=description.make_quantity(orders),
        columns=(x_column, y_column),
        level=level,
        x=x_column.decode(x),
        y=y_column.decode(y),
        estimate=estimate,
        se=estimates.se.reshape(grid_shape),
        lower=lower,
        upper=upper,
        supported=supported,
        support=support,
        gradient=gradient,
    )


def _compute_nearest_row_distances(
    x_grid: np.ndarray, y_grid: np.ndarray, row_x: np.ndarray, row_y: np.ndarray
) -> np.ndarray:
    """Compute each grid point's distance to the nearest row, with each side of the grid scaled to 1."""
    squared_x_distances = ((x_grid[:, None] - row_x) / (x_grid[-1] - x_grid[0])) ** 2
    squared_y_distances = ((y_grid[:, None] - row_y) / (y_grid[-1] - y_grid[0])) ** 2
    return np.sqrt([(squared_x + squared_y_distances).min(axis=1) for squared_x in squared_x_distances])
