"""Update a working model from a fit's residuals: weights, correlation, winsorization and family parameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.families.histograms import MarginalHistograms
from slopewise.fitting.correlation_selection import update_working_correlation
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.residuals import BinnedResiduals, compute_outlier_bounds, measure_winsorization
from slopewise.fitting.variance_weights import update_variance_weights
from slopewise.fitting.working_model import WorkingModel

# The change in a winsorized response, in residual standard deviations, that is too small to refit for.
WINSORIZATION_TOLERANCE = 1.0
# The same for the relative change in the variance that a family's parameter gives.
_FAMILY_TOLERANCE = 0.05
# That tolerance for a parametric model, which should match maximum likelihood.
_PARAMETRIC_FAMILY_TOLERANCE = 1e-3


def update_error_model(fit: Fit, diagnostics: BinnedResiduals, reweights: bool) -> WorkingModel | None:
    """Return the working model that the residuals call for, or None if the fit's is within tolerance.

    The variance weights and the correlation are re-estimated only if `reweights`.
    """
    family = fit.working_model.family
    may_be_heteroscedastic = (
        family.constant_variance and not fit.basis.is_explicitly_parametric and not fit.noise.has_point_mass
    )
    reweighted = update_variance_weights(fit, diagnostics) if reweights and may_be_heteroscedastic else None
    correlation = update_working_correlation(fit) if reweights else None
    if reweighted:
        bounds = compute_outlier_bounds(fit, reweighted.precision)
        winsorization = measure_winsorization(bounds, fit)
    else:
        bounds, winsorization = diagnostics.bounds, diagnostics.winsorization
        if not correlation and not winsorization.max_change > WINSORIZATION_TOLERANCE:
            return None
    return replace(
        reweighted or fit.working_model,
        winsorized_response=bounds.winsorized_response if winsorization.has_outliers else None,
        correlation=correlation or fit.working_model.correlation,
    )


def update_family_parameters(fit: Fit, working_model: WorkingModel) -> WorkingModel | None:
    """Return `working_model` with its family's parameters re-estimated, or None if they are within tolerance."""
    family = working_model.family

    def sum_over_rows(compute_histograms: Callable[[np.ndarray, Chunk], MarginalHistograms]) -> MarginalHistograms:
        def apply_to_chunk(fit: PortableFit, chunk: Chunk) -> MarginalHistograms:
            mean = family.link.compute_mean(fit.working_model.center + fit.linear_predictor.evaluate(chunk))
            return compute_histograms(family.clip_mean(mean), chunk)

        return fit.map_reduce(apply_to_chunk)

    result = family.estimate_parameters(sum_over_rows)
    if result is None:
        return None
    estimate, variance_change = result
    tolerance = _PARAMETRIC_FAMILY_TOLERANCE if fit.basis.is_explicitly_parametric else _FAMILY_TOLERANCE
    if family.parameters_estimated and variance_change < tolerance:
        return None
    return replace(working_model, family=replace(estimate, parameters_estimated=True))
