"""Partial dependence: averages over rows with some predictors fixed at given values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.interpolate import CubicSpline

from slopewise.covariance.estimates import Estimates
from slopewise.data.rows import CHUNK_ROWS, Chunk
from slopewise.estimands.averaging import Population
from slopewise.linalg.dense import select_independent_columns
from slopewise.models.surface import LinearizedValues, RowAverageKey, Surface
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.basis import DerivativeKey, DerivativeOrders, make_derivative_key

# Where the mean does not factorize, every point needs every row. With more points than this, a sample is used first.
_MAX_EXACT_POINTS = 8
# The sample size is this multiple of the square root of the row count.
_SAMPLE_SIZE_FACTOR = 3
# The minimum and maximum sample size.
_SAMPLE_SIZE_LIMITS = 200, 800
# The sampling error allowed to remain, in standard errors of the estimate, even without the gain from stratification.
_MAX_SAMPLING_ERROR = 0.04
# Those standard errors are interpolated between every so many points.
_SE_POINT_STRIDE = 4
# A cached curve with more points than this may be interpolated.
_MIN_INTERPOLATION_POINTS = 100
# A crossed design is not materialized, so one batch may have this many times `CHUNK_ROWS` (point, row) pairs.
_CROSSED_BATCH_FACTOR = 16


def compute_partial_dependence(
    population: Population, surface: Surface, fixed_values: Mapping[int, np.ndarray], orders: DerivativeOrders
) -> Estimates:
    """Estimate the derivative `orders` at each point, averaged over the rows' values of the other predictors.

    `fixed_values` gives, by predictor index, one value per point or a single value for all points.
    """
    description = population.model.description
    fixed_indices = tuple(sorted(fixed_values))
    point_count = max(map(len, fixed_values.values()))
    points = np.zeros((point_count, len(description.columns)), order="F")
    for j, values in fixed_values.items():
        points[:, j] = values

    if set(range(len(description.columns))) <= {*fixed_indices, *description.constant_indices}:  # nothing to average
        point_values = surface.evaluate(points, orders, fixed_indices)
        point_sums = point_values.compute_weighted_sums(np.ones(point_count), np.arange(point_count), point_count)
        return surface.estimate_means(point_sums)
    if surface.link.is_identity and isinstance(surface.basis, AnovaBasis):
        return _compute_factorized_dependence(population, surface, surface.basis, points, fixed_indices, orders)

    key = RowAverageKey("held", tuple(sorted(orders.items())), None, fixed_indices, points[:, fixed_indices].tobytes())
    if not population.model.has_training_rows and population.subset is None and len(fixed_indices) == 1:
        cached_sums = _interpolate_cached_sums(surface, key, points[:, fixed_indices[0]])
        if cached_sums is not None:
            return surface.estimate_means(cached_sums)
    compute_sums = partial(_compute_dependence_sums, population, surface, points, fixed_indices, orders)
    return surface.estimate_means(population.get_or_compute_average(surface, key, compute_sums))


def _interpolate_cached_sums(surface: Surface, requested_key: RowAverageKey, x: np.ndarray) -> np.ndarray | None:
    """Derive a loaded model's sums at `x` from those cached for other points, by lookup or cubic interpolation.

    Return None if `requested_key` is itself cached, or if no cached entry covers `x`.
    """
    if requested_key in surface.averages:
        return None
    for key, sums in surface.averages.items():
        if key._replace(points=requested_key.points) != requested_key:
            continue
        cached_x = np.frombuffer(key.points)
        if np.isin(x, cached_x).all():
            return sums[np.argmax(x[:, None] == cached_x, axis=1)]
        is_dense_grid = len(cached_x) > _MIN_INTERPOLATION_POINTS and (np.diff(cached_x) > 0).all()
        if is_dense_grid and cached_x[0] <= x.min() and x.max() <= cached_x[-1]:
            return CubicSpline(cached_x, sums)(x)
    return None


def _compute_factorized_dependence(
    population: Population,
    surface: Surface,
    basis: AnovaBasis,
    points: np.ndarray,
    fixed_indices: tuple[int, ...],
    orders: DerivativeOrders,
) -> Estimates:
    """Compute the partial dependence under the identity link, with one pass over the rows for any number of `points`.

    Each basis column is a function of the fixed predictors times a function of the others. Only the second factor
    has to be averaged.
    """
    compute_weights = population.weight_function
    averaged_indices = {j for j in basis.main_effects if j not in fixed_indices}
    averaged_orders = {j: 0 if j in fixed_indices else order for j, order in orders.items()}

    def sum_weighted_design_rows(chunk: Chunk) -> np.ndarray:
        weights = compute_weights(chunk)
        design = basis.build_design(chunk.x, averaged_orders, averaged_indices)
        return np.append(design.sum_weighted_rows(weights), weights.sum())

    def compute_mean_row_factors() -> np.ndarray:
        sums = population.sum_over_chunks(sum_weighted_design_rows)
        return sums[:-1] / sums[-1] + basis.build_complement_indicator(averaged_indices)

    def sum_group_intercepts(chunk: Chunk) -> np.ndarray:
        intercepts = sum(effects.get_intercepts(chunk.x) for effects in surface.groups)
        return np.array([intercepts, np.ones(len(chunk))]) @ compute_weights(chunk)

    fixed_complement = basis.build_complement_indicator(fixed_indices)
    nonzero_terms = (term for term in basis.column_slices if all(j in term for j in orders))
    if any(averaged_indices.intersection(term) for term in nonzero_terms):
        key = RowAverageKey("factors", tuple(sorted(averaged_orders.items())), None, fixed_indices)
        row_factors = population.get_or_compute_average(surface, key, compute_mean_row_factors)
    else:  # the derivative does not depend on the averaged predictors
        row_factors = 1 - fixed_complement
    point_factors = basis.build_design(points, orders, fixed_indices).to_matrix() + fixed_complement
    gradient = point_factors * row_factors
    intercept = 0.0 if orders else surface.compute_mean_intercept(fixed_indices)
    if population.subset and surface.groups and not orders:  # over all rows, the mean group intercept is taken as zero
        intercept_sum, weight_sum = population.sum_over_chunks(sum_group_intercepts)
        intercept += intercept_sum / weight_sum
    return surface.make_estimates(gradient @ surface.coefficients + intercept, gradient)


def _compute_dependence_sums(
    population: Population,
    surface: Surface,
    points: np.ndarray,
    fixed_indices: tuple[int, ...],
    orders: DerivativeOrders,
) -> np.ndarray:
    """Compute the weighted sums over the rows at each of `points`, of shape (len(points), basis.size + 2).

    With many points, the sums come from a stratified sample of rows and are corrected by control variates: a row's
    values at a few anchor points predict its values at all points. All rows are evaluated at the anchors only, and a
    regression in the sample transfers the sampling error found there to the other points.
    """
    compute_weights = population.weight_function
    evaluate_pairs = partial(_evaluate_point_row_pairs, surface, fixed_indices, orders)

    def sum_over_rows(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums at each point, and the values, of shape (len(points), len(rows))."""
        sums, values = [], []
        for batch in evaluate_pairs(points, rows):
            point_count = len(batch.value) // len(rows)
            point_indices = np.arange(point_count).repeat(len(rows))
            sums.append(batch.compute_weighted_sums(np.tile(weights, point_count), point_indices, point_count))
            values.append(batch.value.reshape(point_count, -1))
        return np.vstack(sums), np.vstack(values)

    sample = population.get_sample()
    sample_size = int(np.clip(_SAMPLE_SIZE_FACTOR * population.model.description.rows_used**0.5, *_SAMPLE_SIZE_LIMITS))
    if len(points) <= _MAX_EXACT_POINTS or len(sample) <= sample_size:
        return population.sum_over_chunks(lambda chunk: sum_over_rows(chunk.x, compute_weights(chunk))[0])

    # Stratify by the value at the middle point, which reflects the contribution of the averaged predictors.
    middle_values = next(evaluate_pairs(points[[len(points) // 2]], sample.x)).value
    row_order = np.argsort(middle_values, kind="stable")
    cumulative_weights = np.cumsum(compute_weights(sample)[row_order])
    stratum_midpoints = (np.arange(sample_size) + 0.5) / sample_size * cumulative_weights[-1]
    selected_rows = row_order[np.searchsorted(cumulative_weights, stratum_midpoints)]
    sums, values = sum_over_rows(sample.x[selected_rows], np.full(sample_size, 1 / sample_size))

    # The covariance of the sample means, in units of the estimates' standard errors.
    se_indices = np.r_[: len(points) - 1 : _SE_POINT_STRIDE, len(points) - 1]
    se = np.interp(np.arange(len(points)), se_indices, surface.estimate_means(sums[se_indices]).se) + 1e-100
    deviations = (values - sums[:, -2:-1]) / se[:, None] / sample_size
    covariance = deviations @ deviations.T
    anchors = select_independent_columns(covariance, _MAX_SAMPLING_ERROR**2)

    def sum_anchor_values(chunk: Chunk) -> np.ndarray:
        batches = evaluate_pairs(points[anchors], chunk.x)
        anchor_values = np.concatenate([batch.value for batch in batches]).reshape(len(anchors), -1)
        weights = compute_weights(chunk)
        return np.append(anchor_values @ weights, weights.sum())

    anchor_sums = population.sum_over_chunks(sum_anchor_values)
    anchor_errors = (anchor_sums[:-1] / anchor_sums[-1] - sums[anchors, -2]) / se[anchors]
    coefficients = np.linalg.lstsq(covariance[anchors][:, anchors], anchor_errors)[0]
    sums[:, -2] += se * (covariance[:, anchors] @ coefficients)
    return sums


def _evaluate_point_row_pairs(
    surface: Surface, fixed_indices: tuple[int, ...], orders: DerivativeOrders, points: np.ndarray, rows: np.ndarray
) -> Iterator[LinearizedValues]:
    """Yield the derivative `orders` for every (point, row) pair, in batches of points, with rows varying fastest."""
    basis = surface.basis
    pairs_per_batch = CHUNK_ROWS * (_CROSSED_BATCH_FACTOR if isinstance(basis, AnovaBasis) else 1)
    batch_size = max(pairs_per_batch // len(rows), 1)
    batches = np.split(points, range(batch_size, len(points), batch_size))
    if not isinstance(basis, AnovaBasis):
        for batch in batches:
            pairs = np.asfortranarray(np.tile(rows, (len(batch), 1)))
            pairs[:, fixed_indices] = batch[:, fixed_indices].repeat(len(rows), axis=0)
            yield surface.evaluate(pairs, orders, fixed_indices)
        return
    rows = np.asfortranarray(rows)
    intercepts = surface.compute_row_intercepts(rows, fixed_indices)
    has_integrated_intercepts = any(effects.integrated for effects in surface.groups)
    for batch in batches:
        variance = None
        if has_integrated_intercepts:
            modified_rows = rows.copy(order="F")
            modified_rows[:, fixed_indices] = batch[0, fixed_indices]  # a grouping factor is fixed at a single level
            variance = surface.compute_posterior_variance(modified_rows)
        yield surface.evaluate_from_design(
            np.tile(intercepts, len(batch)),
            make_derivative_key(orders),
            partial(_build_crossed_design, basis, batch, rows, fixed_indices),
            variance=None if variance is None else np.tile(variance, len(batch)),
        )


def _build_crossed_design(
    basis: AnovaBasis, points: np.ndarray, rows: np.ndarray, fixed_indices: tuple[int, ...], derivative: DerivativeKey
) -> Any:
    """Call `basis.build_crossed_design` with the `derivative` given as a key, as `evaluate_from_design` passes it."""
    return basis.build_crossed_design(np.asfortranarray(points), rows, fixed_indices, Counter(derivative))
