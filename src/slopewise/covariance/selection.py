"""Selection of a fit's covariance estimator."""

from functools import singledispatch
from weakref import WeakKeyDictionary

from slopewise.covariance.clustered import Cr1Estimator, Cr2Estimator
from slopewise.covariance.cox import CoxInformationEstimator, CoxSandwichEstimator
from slopewise.covariance.estimator import CovarianceEstimator
from slopewise.covariance.heteroscedastic import HeteroscedasticEstimator
from slopewise.covariance.model_based import ModelBasedEstimator
from slopewise.covariance.survey import SurveyEstimator
from slopewise.covariance.units import ROW_UNITS, ClusterUnits, IndependentUnits, SerialUnits
from slopewise.fitting.cox import CoxWorkingModel
from slopewise.fitting.fit import Fit
from slopewise.fitting.variance_weights import is_heteroscedastic
from slopewise.fitting.working_correlation import WorkingCorrelation
from slopewise.fitting.working_model import WorkingModel
from slopewise.smoothing.selection import NoiseModel

# Selection can take a pass over the rows, so the result is cached for the lifetime of the fit.
_estimator_cache: WeakKeyDictionary[Fit, CovarianceEstimator] = WeakKeyDictionary()


def get_covariance_estimator(fit: Fit) -> CovarianceEstimator:
    """Return the estimator that the tests and intervals of `fit` share, selecting it on the first call."""
    if fit not in _estimator_cache:
        _estimator_cache[fit] = _select_spline_estimator(fit.working_model, fit)
    return _estimator_cache[fit]


def select_default_estimator(correlation: WorkingCorrelation | None, noise: NoiseModel) -> CovarianceEstimator:
    """Select a sandwich estimator, unless the variance follows from the mean, as for independent binary responses."""
    if correlation:
        return Cr2Estimator(_select_units(correlation))
    if noise.is_variance_known and noise.design_effect == 1:
        return ModelBasedEstimator()
    return SurveyEstimator() if noise.has_sampling_weights else HeteroscedasticEstimator()


@singledispatch
def _select_spline_estimator(working_model: WorkingModel, fit: Fit) -> CovarianceEstimator:
    """Select the default estimator, except for a parametric model with a conventional one.

    A parametric model with clusters and no random effects gets CR1. One with random effects and independent rows gets
    the model-based covariance, unless it has a design effect or heteroscedastic residuals.
    """
    correlation, noise = working_model.correlation, fit.noise
    if fit.basis.is_explicitly_parametric:
        has_random_effects = any(grouping.curve_predictors or not grouping.is_fixed for grouping in fit.basis.groupings)
        if correlation and not has_random_effects and _has_clusters(fit):
            return Cr1Estimator(_select_units(correlation))
        if not correlation and has_random_effects and noise.design_effect <= 1 and not is_heteroscedastic(fit):
            return ModelBasedEstimator()
    return select_default_estimator(correlation, noise)


@_select_spline_estimator.register
def _select_cox_estimator(working_model: CoxWorkingModel, fit: Fit) -> CovarianceEstimator:
    if not working_model.correlation and fit.noise.design_effect == 1:
        return CoxInformationEstimator()
    return CoxSandwichEstimator(_select_units(working_model.correlation), uses_cr1=fit.basis.is_explicitly_parametric)


def _select_units(correlation: WorkingCorrelation | None) -> IndependentUnits:
    if not correlation:
        return ROW_UNITS
    has_unwhitened_time_blocks = correlation.block_length > 1 and not correlation.is_whitening
    if correlation.ar1_coefficient or has_unwhitened_time_blocks:
        return SerialUnits(correlation)
    return ClusterUnits(correlation)


def _has_clusters(fit: Fit) -> bool:
    return bool(fit.rows.map_reduce(lambda chunk: chunk.cluster is not None))
