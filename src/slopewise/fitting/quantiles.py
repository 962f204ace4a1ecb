"""Quantile regression: a location-scale pilot fit, then the smoothed check loss from that start."""

from dataclasses import replace
from functools import partial

import numpy as np
lazy from scipy.special import ndtr

from slopewise.errors import InputError
from slopewise.families.gaussian import FAMILY as GAUSSIAN
from slopewise.families.quantile import FAMILY as MEDIAN
from slopewise.families.quantile import OneStepQuantile, Quantile
from slopewise.fitting.exact_quantiles import MAX_TAIL_FRACTION, convert_quantile_family, minimize_check_loss
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.linear_predictor import RowValuesPredictor
from slopewise.fitting.location_scale import LocationScaleFit
from slopewise.fitting.mean_model import select_mean_model
from slopewise.fitting.point_masses import check_quantile_varies, find_point_masses
from slopewise.fitting.selected_model import SelectedModel
from slopewise.fitting.selection import ModelSelector
from slopewise.fitting.training import TrainingData
from slopewise.terms.specification import ModelSpecification

# With m rows in the nearer tail, the density is estimated over the fraction this/m^(1/5) of them on each side.
_DENSITY_WINDOW = 1.5
# That window is at least this wide, in units of the errors' scale.
_MIN_DENSITY_BANDWIDTH = 0.02
# The loss is smoothed over 0.4·(20/m)^(1/5) of that width. Its bias is then O(m^(−4/5)), below the error's O(m^(−1/2)).
_LOSS_BANDWIDTH, _REFERENCE_TAIL_ROWS = 0.4, 20
# The pilot becomes a median fit if the central 98% of the residuals span this many interquartile ranges. Normal: 3.4.
_HEAVY_TAIL_RATIO = 6.0
# That median fit is repeated while it shrinks the scale to this fraction, which shows that outliers had moved it.
_RESTART_SCALE_RATIO = 0.8
_MAX_RESTARTS = 20
# With three rows a level, each reweighting leaves under half of the error in the scale.
_MAX_REWEIGHTINGS = 4
# A quantile needs this many expected rows beyond it.
_MIN_TAIL_ROWS = 5


def select_quantile_model(family: Quantile, training: TrainingData, specification: ModelSpecification) -> SelectedModel:
    """Select a model of the mean, and continue from it to the quantile of `family`."""
    # Sums of squares are taken about `response_mean`. About the true mean, gross outliers would leave only rounding.
    pilot_family = replace(GAUSSIAN, response_mean=float(np.median(training.profile.sample.y)))
    mean_model = select_mean_model(pilot_family, replace(training, family=pilot_family), specification)
    selector = ModelSelector(training, specification.interactions is None)
    pilot = _fit_location_scale_pilot(mean_model.fit, training)
    fit = fit_quantile(pilot, selector, family)
    return replace(mean_model, fit=fit, fit_at_quantile=partial(_fit_at_level, pilot, selector, family, fit))


def _fit_at_level(pilot: LocationScaleFit, selector: ModelSelector, family: Quantile, fit: Fit, level: float) -> Fit:
    """Fit the quantile at `level`. If that is the level of `family`, return its existing `fit`."""
    requested = family.with_quantile(level)
    return fit if requested.level == family.level else fit_quantile(pilot, selector, requested)


def fit_quantile(pilot: LocationScaleFit, selector: ModelSelector, family: Quantile) -> Fit:
    """Fit the quantile of `family`, starting from `pilot`. A linear model minimizes the exact check loss."""
    _check_tail_has_rows(selector.training, family)
    fit = selector.fit_until_converged(_fit_smoothed_quantile(pilot, family, is_final=True), has_error_model=True)
    if _can_minimize_exactly(fit, pilot):
        fit = minimize_check_loss(fit, pilot.residuals)
    check_quantile_varies(fit, selector.training, family)
    return fit


def _fit_location_scale_pilot(mean_fit: Fit, training: TrainingData) -> LocationScaleFit:
    """Fit the errors' scale about `mean_fit` or, if the errors have heavy tails, about a median fit."""
    point_masses = find_point_masses(training)
    fit_scale_about = partial(LocationScaleFit.from_location_fit, training=training, point_masses=point_masses)
    pilot, is_median = fit_scale_about(mean_fit), False
    # A median inside a point mass would leave small residuals by staying there.
    max_restarts = 0 if any(mass.contains_quantile(0.5) for mass in point_masses) else _MAX_RESTARTS
    for _ in range(max_restarts):
        low, lower_quartile, upper_quartile, high = pilot.residuals.compute_quantiles(
            np.array([0.01, 0.25, 0.75, 0.99])
        )
        if high - low < _HEAVY_TAIL_RATIO * (upper_quartile - lower_quartile):
            break
        previous_scale = pilot.typical_scale
        pilot, is_median = fit_scale_about(_fit_smoothed_quantile(pilot, MEDIAN)), True
        if pilot.typical_scale > _RESTART_SCALE_RATIO * previous_scale:
            break
    # A residual's variance is (1 − leverage) times its error's only in a fit with inverse-variance weights.
    for _ in range(_MAX_REWEIGHTINGS if pilot.leverage else 0):
        pilot = fit_scale_about(_fit_smoothed_quantile(pilot, MEDIAN) if is_median else pilot.refit_weighted_mean())
    return pilot


def _fit_smoothed_quantile(pilot: LocationScaleFit, family: Quantile, is_final: bool = False) -> Fit:
    """Fit a quantile in the pilot's basis. Unless `is_final`, its loss has the density estimate's wider bandwidth."""
    fit, residuals, tail = pilot.fit, pilot.residuals, family.tail_probability
    tail_row_count = tail * fit.noise.row_count
    window = tail * min(_DENSITY_WINDOW * tail_row_count**-0.2, MAX_TAIL_FRACTION)
    low, quantile, high = residuals.compute_quantiles(family.level + window * np.array([-1, 0, 1]))
    density_bandwidth = loss_bandwidth = max((high - low) / 2, _MIN_DENSITY_BANDWIDTH)
    if is_final:
        loss_bandwidth *= _LOSS_BANDWIDTH * min((tail_row_count / _REFERENCE_TAIL_ROWS) ** -0.2, 1.0)
    kernel_mean = residuals.compute_mean(lambda r: np.exp(-(((r - quantile) / density_bandwidth) ** 2) / 2))
    family = replace(
        family,
        noise_scale=pilot.row_scale,
        typical_scale=pilot.typical_scale,
        bandwidth=loss_bandwidth,
        weight_exponent=1
        if is_final and (fit.basis.is_explicitly_parametric or _can_minimize_exactly(fit, pilot))
        else 2,
        density=kernel_mean / density_bandwidth / (2 * np.pi) ** 0.5,
        adjusted_level=residuals.compute_mean(lambda r: ndtr((quantile - r) / loss_bandwidth)),
    )
    if is_final and pilot.leverage:
        family = convert_quantile_family(family, OneStepQuantile)
        family = replace(family, start_values=pilot.make_one_step_start(quantile))
    working_model = replace(fit.working_model, family=family, precision=None, winsorized_response=None)
    warm_start = replace(fit, priors={}, solver_blocks=None)
    start = RowValuesPredictor(pilot.make_quantile_function(quantile))
    return fit_irls(fit.basis, working_model, fit.rows, fit.noise, warm_start, initial_point=start)


def _can_minimize_exactly(fit: Fit, pilot: LocationScaleFit) -> bool:
    """Return whether the model has only lines and a few categories, and is not whitened."""
    basis, correlation = fit.basis, fit.working_model.correlation
    if pilot.leverage or (correlation and correlation.is_whitening):
        return False
    return not (basis.groupings or basis.interactions or any(term.is_nonlinear for term in basis.main_effects.values()))


def _check_tail_has_rows(training: TrainingData, family: Quantile) -> None:
    row_count, tail = training.profile.row_count, family.tail_probability
    if round(tail * row_count, 6) >= _MIN_TAIL_ROWS:
        return
    min_level = np.ceil(1000 * _MIN_TAIL_ROWS / row_count) / 1000
    remedy = "Use family='gaussian'"
    if min_level <= 0.5:
        remedy = f"Ask for a quantile from {min_level:g} to {1 - min_level:g}"
    raise InputError(
        f"Of {row_count:,} rows, {tail * row_count:.2g} would lie beyond the {family.level:g} quantile of "
        f"{training.response.name!r}, and it takes {_MIN_TAIL_ROWS} to place it. "
        f"{remedy}, or give at least {np.ceil(round(_MIN_TAIL_ROWS / tail, 6)):,.0f} rows."
    )
