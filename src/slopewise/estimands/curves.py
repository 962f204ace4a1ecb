"""Curves along one predictor, with simultaneous bands, significant ranges and turning points."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.data.distinct import select_evenly_by_rank
from slopewise.estimands.average_results import decode_group_labels
from slopewise.estimands.averaging import Population
from slopewise.estimands.ratios import exponentiate_clipped
from slopewise.estimands.requests import GRID_POINT_COUNT, CurveRequest
from slopewise.inference.band_features import BandFeatures
from slopewise.inference.shape import (
    Run,
    clip_to_sign,
    find_direction_reversals,
    find_sign_changes,
    tighten_monotone_band,
)
from slopewise.inference.tails import compute_equality_p_value
from slopewise.models.model import Model
from slopewise.models.surface import Surface
from slopewise.results.curves import Curve, GroupCurves, TurningPoint
from slopewise.results.differences import Differences, list_comparison_pairs

# Smoothing flattens a peak far more than it moves it, so only this fraction of the variance that accounts for
# smoothing bias enters the interval for the peak's location.
_TURNING_POINT_BIAS_FRACTION = 0.1
# The joint test of several curves thins them to about this many points in total.
_JOINT_TEST_POINT_COUNT = 600


def estimate_curve(
    population: Population, request: CurveRequest, by: int | None, quantiles: Any = None
) -> Curve | GroupCurves:
    """Estimate the requested curve: one overall, one per value of predictor `by`, or one for each of `quantiles`."""
    if quantiles is not None:
        return _estimate_quantile_curves(population, request, by, quantiles)
    if by is None:
        surface = population.get_surface(request.orders, None, request.fixed_values)
        estimates = request.compute_estimates(population, surface)
        return _build_curve(population, surface, request, estimates, request.find_extrapolated_points(population))
    surface = population.get_surface(request.orders or {request.predictor_index: 1}, by, request.fixed_values)
    group_values = population.find_group_values(by)
    groups = [(population.filter_by_value(by, value), surface) for value in group_values]
    labels = decode_group_labels(population, by, group_values)
    return _estimate_group_curves(population, request, population.model.description.names[by], labels, groups)


def _estimate_quantile_curves(
    population: Population, request: CurveRequest, by: int | None, quantiles: Any
) -> GroupCurves:
    """Estimate the curve for each of `quantiles`, with a Bonferroni combination of two tests that all are equal."""
    labels, surfaces = population.fit_quantile_surfaces(quantiles, request.orders, by)
    groups = [(population, surface) for surface in surfaces]
    curves = _estimate_group_curves(population, request, "quantile", labels, groups)
    # Quantile curves mostly differ by a similar amount everywhere, and a test of their means then has far more power.
    means = Estimates.concatenate(
        [request.compute_estimates(population, surface).compute_mean() for surface in surfaces]
    )
    min_p_value = min(curves.p_value, compute_equality_p_value(means.center, means.loadings, means.dof))
    return replace(curves, p_value=min(2 * min_p_value, 1.0))


def _estimate_group_curves(
    population: Population,
    request: CurveRequest,
    by_name: Hashable,
    labels: list[Any],
    groups: list[tuple[Population, Surface]],
) -> GroupCurves:
    """Estimate the curve for each group's rows and surface, the pairwise differences and the test of equality."""
    estimates = [request.compute_estimates(rows, surface) for rows, surface in groups]
    extrapolated = [request.find_extrapolated_points(rows) for rows, _ in groups]
    curves = [
        _build_curve(rows, surface, request, estimates[k], extrapolated[k]) for k, (rows, surface) in enumerate(groups)
    ]
    supported_differences = [
        (estimates[i] - estimates[k])[~(extrapolated[i] | extrapolated[k])]
        for i, k in list_comparison_pairs(len(groups))
    ]
    _, first_surface = groups[0]
    build_difference = partial(_build_difference_curve, population, first_surface, request, estimates, extrapolated)
    return GroupCurves(
        by=by_name,
        groups=dict(zip(labels, curves, strict=True)),
        differences=Differences(labels, build_difference),
        p_value=_compute_all_zero_p_value(supported_differences, population.model.seed),
    )


def _build_difference_curve(
    population: Population,
    surface: Surface,
    request: CurveRequest,
    estimates: list[Estimates],
    extrapolated: list[np.ndarray],
    index: int,
    reference_index: int,
) -> Curve:
    """Build the curve of the group at `index` minus that of the group at `reference_index`."""
    difference = estimates[index] - estimates[reference_index]
    either_extrapolated = extrapolated[index] | extrapolated[reference_index]
    return _build_curve(population, surface, request, difference, either_extrapolated, is_group_difference=True)


def _compute_all_zero_p_value(curves: list[Estimates], seed: int) -> float:
    """Compute the simulated p-value of the maximum |t| statistic, for the hypothesis that all `curves` are zero."""
    if not any(len(curve.value) for curve in curves):
        return 1.0
    thinned = [curve[:: max(len(curve.value) * len(curves) // _JOINT_TEST_POINT_COUNT, 1)] for curve in curves]
    stacked = Estimates.concatenate(thinned)
    statistic = np.abs(stacked.value / (stacked.se + 1e-300)).max()
    draws = stacked.simulate_max_t_statistics(seed)
    return float((1 + np.count_nonzero(draws >= statistic)) / (1 + len(draws)))


class _CurveIntervals(NamedTuple):
    """A curve's estimate, its simultaneous band and its pointwise intervals."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    pointwise_lower: np.ndarray
    pointwise_upper: np.ndarray


def _build_curve(
    population: Population,
    surface: Surface,
    request: CurveRequest,
    estimates: Estimates,
    extrapolated: np.ndarray,
    is_group_difference: bool = False,
) -> Curve:
    """Build the `Curve` result from the `estimates` on the grid. No feature is reported at `extrapolated` points."""
    model = population.model
    predictor_index = request.predictor_index
    column = model.description.columns[predictor_index]
    is_difference = is_group_difference or request.reference is not None
    is_mean = not request.orders and not is_difference
    band_margin = estimates.compute_simultaneous_margin(request.level, model.seed)

    # The sign of a fitted mean is of no interest, so an infinite margin suppresses its ranges.
    sign_margin = np.full(len(request.grid), np.inf) if is_mean else np.where(extrapolated, np.inf, band_margin)
    is_slope = request.orders == {predictor_index: 1} and not is_difference
    band_features = BandFeatures(request.grid, request.discrete_values, request.is_full_cycle)
    runs = band_features.find_significant_runs(estimates.value, sign_margin, band_margin if is_slope else None)
    rising, falling = (
        [tuple(column.decode(endpoints)) for endpoints in band_features.find_signed_ranges(runs, sign)]
        for sign in (1, -1)
    )
    turning_points = []
    if not is_difference and request.orders in ({predictor_index: 1}, {predictor_index: 2}):
        turning_points = _find_turning_points(
            population, surface, request, estimates, extrapolated, band_features, runs
        )

    intervals = _compute_curve_intervals(model, surface, request, estimates, band_margin, is_group_difference)
    has_partial_residuals = (
        is_mean
        and not request.fixed_values
        and model.has_training_rows
        and model.main_surface.link.is_identity
        and model.description.is_response_scale
    )
    compute_residuals = partial(_compute_partial_residuals, population, surface, request, intervals.estimate)
    return Curve(
        quantity=request.build_quantity(model),
        along=column,
        level=request.level,
        x=column.decode(request.grid),
        estimate=intervals.estimate,
        se=intervals.estimate * estimates.se if request.ratio else estimates.se,
        lower=intervals.lower,
        upper=intervals.upper,
        pointwise_lower=intervals.pointwise_lower,
        pointwise_upper=intervals.pointwise_upper,
        rising=rising,
        falling=falling,
        turning_points=turning_points,
        support=column.decode(_select_support_values(population, predictor_index)),
        partial_residuals=compute_residuals if has_partial_residuals else None,
        is_difference=is_difference,
        extrapolated=extrapolated,
        is_ratio=request.ratio,
    )


def _find_turning_points(
    population: Population,
    surface: Surface,
    request: CurveRequest,
    estimates: Estimates,
    extrapolated: np.ndarray,
    band_features: BandFeatures,
    significant_runs: list[Run],
) -> list[TurningPoint]:
    """Find the peaks and troughs from a first derivative, or the steepest and flattest points from a second."""
    predictor_index = request.predictor_index
    uncertainty = surface.uncertainty
    slope = None
    if request.orders[predictor_index] == 2:
        slope = request.compute_estimates(population, surface, {predictor_index: 1})
        slope = uncertainty.scale_bias_variance(slope, _TURNING_POINT_BIAS_FRACTION)
    location_estimates = uncertainty.scale_bias_variance(estimates, _TURNING_POINT_BIAS_FRACTION)
    location_margin = location_estimates.compute_pointwise_margin(request.level)

    if slope is not None and not request.is_full_cycle:
        supported = np.flatnonzero(~extrapolated)
        reversals = find_direction_reversals(slope[supported], request.level, population.model.seed)
        sign_changes = [(int(supported[first]), int(supported[last]), sign) for first, last, sign in reversals]
    else:
        sign_changes = find_sign_changes(significant_runs)
    # For a full cycle, `band_features` indexes three consecutive copies of the grid.
    in_gap = np.tile(extrapolated[:-1], 3) if request.is_full_cycle else extrapolated
    sign_changes = [(first, last, sign) for first, last, sign in sign_changes if not in_gap[first:last].any()]

    column = population.model.description.columns[predictor_index]
    turning_points = []
    for sign, location_and_interval in band_features.locate_turning_points(
        sign_changes, estimates.value, location_margin
    ):
        if slope is None:
            kind = "peak" if sign > 0 else "trough"
        else:
            local_slope = np.interp(location_and_interval[0], request.grid, slope.value)
            kind = "steepest" if sign * local_slope > 0 else "flattest"
        turning_points.append(TurningPoint(kind, *column.decode(location_and_interval)))
    return turning_points


def _compute_curve_intervals(
    model: Model,
    surface: Surface,
    request: CurveRequest,
    estimates: Estimates,
    band_margin: np.ndarray,
    is_group_difference: bool,
) -> _CurveIntervals:
    """Compute the band and the pointwise intervals, within the response's range and any shape constraint."""
    description = model.description
    has_reference = request.reference is not None
    is_difference = is_group_difference or has_reference
    is_mean = not request.orders and not is_difference
    estimate = estimates.value
    lower, upper = surface.compute_interval(estimate, band_margin, is_mean)
    pointwise_margin = estimates.compute_pointwise_margin(request.level)
    pointwise_lower, pointwise_upper = surface.compute_interval(estimate, pointwise_margin, is_mean)
    if not request.orders and not request.ratio:
        # A difference between groups of differences from a reference has twice the range of a single difference.
        bounds = np.multiply(description.get_bounds(is_difference), 2 if is_group_difference and has_reference else 1)
        estimate, lower, upper, pointwise_lower, pointwise_upper = np.clip(
            [estimate, lower, upper, pointwise_lower, pointwise_upper], *bounds
        )
    if not is_group_difference:
        sign = description.get_constrained_sign(request.orders, surface.link.is_identity)
        estimate, lower, upper = (clip_to_sign(values, sign) for values in (estimate, lower, upper))
        next_orders = Counter(request.orders) + Counter([request.predictor_index])
        if monotone_direction := description.get_constrained_sign(next_orders, surface.link.is_identity):
            lower, upper = tighten_monotone_band(lower, upper, monotone_direction)
        pointwise_lower, pointwise_upper = np.clip([pointwise_lower, pointwise_upper], lower, upper)
    intervals = _CurveIntervals(estimate, lower, upper, pointwise_lower, pointwise_upper)
    return _CurveIntervals(*exponentiate_clipped(intervals)) if request.ratio else intervals


def _select_support_values(population: Population, predictor_index: int) -> np.ndarray:
    """Select encoded values that show the predictor's distribution in the population, without isolated values."""
    description = population.model.description
    if population.subset is None or predictor_index in description.cycles:
        values = description.quantiles[predictor_index]
    else:
        values = np.unique(population.get_sample().x[:, predictor_index])
    values = np.setdiff1d(values, description.isolated_values.get(predictor_index, ()))
    return select_evenly_by_rank(values, GRID_POINT_COUNT)


def _compute_partial_residuals(
    population: Population, surface: Surface, request: CurveRequest, fitted_curve: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the predictor's values, and the curve plus the residuals, for a sample of rows within the grid."""
    description = population.model.description
    predictor_index = request.predictor_index
    sample = population.get_sample()
    x = description.wrap_cyclic_predictors(sample.x)[:, predictor_index]
    is_within_grid = (x >= request.grid[0]) & (x <= request.grid[-1])
    sample = sample.take_rows(is_within_grid)
    x = x[is_within_grid]
    residuals = sample.y - surface.evaluate(sample.x, {}, [predictor_index]).value
    return description.columns[predictor_index].decode(x), np.interp(x, request.grid, fitted_curve) + residuals
