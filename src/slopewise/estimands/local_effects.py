"""The derivative of the accumulated local effect (Apley and Zhu, 2020): an average over the rows near each value."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.data.profile import subsample_chunk
from slopewise.data.rows import Chunk
from slopewise.estimands.averaging import Population
from slopewise.models.surface import RowAverageKey, Surface
from slopewise.terms.bases.basis import DerivativeOrders

# The number of sampled rows between adjacent nodes, which sets how local the average is.
_ROWS_PER_NODE = 20
# The maximum number of nodes.
_MAX_NODES = 30
# Each row is evaluated at about thirty points, so with more training rows than this a sample is taken.
_MAX_ROWS = 20_000


def estimate_local_average_derivative(
    population: Population,
    surface: Surface,
    predictor_index: int,
    grid: np.ndarray,
    fixed_values: Mapping[int, np.ndarray],
    orders: DerivativeOrders,
) -> Estimates:
    """Estimate the derivative `orders` at each point of `grid`, averaged over the rows with nearby predictor values.

    Nodes lie at quantiles of the predictor. Each row and each grid point is assigned to its two nearest nodes by
    linear interpolation, and a row's weight at a point is proportional to the product of those assignments.
    """
    points = np.concatenate([grid, *fixed_values.values()]).tobytes()
    key = RowAverageKey("nearby", tuple(sorted(orders.items())), None, (predictor_index, *fixed_values), points)
    compute_sums = partial(_compute_local_sums, population, surface, predictor_index, grid, fixed_values, orders)
    return surface.estimate_means(population.get_or_compute_average(surface, key, compute_sums))


def _compute_local_sums(
    population: Population,
    surface: Surface,
    predictor_index: int,
    grid: np.ndarray,
    fixed_values: Mapping[int, np.ndarray],
    orders: DerivativeOrders,
) -> np.ndarray:
    """Compute the locally weighted sums at each point of `grid`, of shape (len(grid), basis.size + 2)."""
    description = population.model.description
    compute_weights = population.weight_function
    sample = population.get_sample()
    has_slope = description.has_slope(sample.x, [predictor_index])
    sample_values = description.wrap_cyclic_predictors(sample.x[has_slope])[:, predictor_index]
    node_count = np.clip(len(sample_values) // _ROWS_PER_NODE, 2, _MAX_NODES)
    nodes = np.unique(np.quantile(sample_values, np.linspace(0, 1, node_count), method="nearest"))
    node_masses = compute_weights(sample)[has_slope] @ _evaluate_hat_functions(sample_values, nodes)
    grid_node_weights = _evaluate_hat_functions(grid, nodes) / node_masses

    def sum_chunk(chunk: Chunk) -> np.ndarray:
        row_values = description.wrap_cyclic_predictors(chunk.x)[:, predictor_index]
        weights = _evaluate_hat_functions(row_values, nodes) @ grid_node_weights.T * compute_weights(chunk)[:, None]
        row_indices, point_indices = np.nonzero(weights)
        sums = np.zeros((len(grid), surface.basis.size + 2))
        for batch in np.array_split(np.arange(len(row_indices)), len(row_indices) // _MAX_ROWS + 1):
            batch_rows, batch_points = row_indices[batch], point_indices[batch]
            x = np.asfortranarray(chunk.x[batch_rows])
            for j, values in fixed_values.items():
                x[:, j] = values
            x[:, predictor_index] = grid[batch_points]
            derivatives = surface.evaluate(x, orders, [predictor_index, *fixed_values])
            sums += derivatives.compute_weighted_sums(weights[batch_rows, batch_points], batch_points, len(grid))
        return sums

    sampling_fraction = 1.0 if population.subset else _MAX_ROWS / description.rows_used
    rows = population.select_differentiable_rows([predictor_index])
    return rows.add_transform(partial(subsample_chunk, sampling_fraction)).map_reduce(sum_chunk)


def _evaluate_hat_functions(x: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Evaluate the piecewise linear basis on `nodes` at `x`, with shape (len(x), len(nodes))."""
    node_indices = np.arange(len(nodes))
    fractional_indices = np.interp(x, nodes, node_indices)
    return np.maximum(1 - np.abs(fractional_indices[:, None] - node_indices), 0)
