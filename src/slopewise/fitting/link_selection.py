"""Choose, by evidence, whether the effects on a positive Gaussian response add or multiply.

The log-link model takes its weights, winsorized response and working correlation from the identity-link fit. Both then
have one likelihood, so their evidence differs only by the mean.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.errors import InputError
from slopewise.families.links import LINKS
from slopewise.fitting.basis_refinement import add_initial_pairs
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import fit_irls, solve_penalized_system
from slopewise.fitting.linear_predictor import LinearPredictor, RowValuesPredictor
from slopewise.fitting.omitted_pairs import ExtendedDesign
from slopewise.fitting.selection import ModelSelector
from slopewise.fitting.training import TrainingData

# A response counts as positive if at most this fraction of it is negative, as additive noise can make it.
_MAX_NEGATIVE_FRACTION = 0.05
# The log evidence by which the log link must exceed the identity. Below it, the identity's slopes are as accurate.
_MIN_LOG_BAYES_FACTOR = 10.0


def select_link(identity_design: ExtendedDesign, training: TrainingData) -> ExtendedDesign:
    """Return the design of the log-link model if its evidence is clearly the higher, and else `identity_design`."""
    fit = identity_design.fit
    if not _may_multiply(fit, training):
        return identity_design
    # Effects that multiply show as interactions. Without any, the log link could win only by simpler curves.
    has_interactions = fit.has_interaction_evidence or identity_design.completed_fit is not fit
    log_fit = _select_log_link_fit(fit, training) if has_interactions else None
    return replace(identity_design, fit=log_fit) if log_fit else identity_design


def _select_log_link_fit(identity_fit: Fit, training: TrainingData) -> Fit | None:
    """Return the model with the log link, or None unless its evidence is clearly above that of `identity_fit`.

    Its pairs are selected only if it is already the better of the two models without pairs.
    """
    additive_fit = _drop_interactions(identity_fit)
    try:
        fit = _refit_with_log_link(additive_fit)
        if not _is_log_link_better(fit, additive_fit, min_log_bayes_factor=0.0):
            return None
        basis = add_initial_pairs(fit.basis, training)
        if basis is not fit.basis:
            fit = fit_irls(basis, fit.working_model, fit.rows, fit.noise, fit)
        selector = ModelSelector(training, searches_interactions=True, updates_error_model=False)
        fit = selector.fit_until_converged(fit, has_error_model=True)
    except InputError:  # IRLS did not converge, as when the mean is not positive everywhere
        return None
    return fit if _is_log_link_better(fit, identity_fit, _MIN_LOG_BAYES_FACTOR) else None


def _may_multiply(fit: Fit, training: TrainingData) -> bool:
    """Return whether `fit` is a least-squares fit of a noisy positive response on two or more predictors."""
    if not fit.working_model.family.is_least_squares or fit.is_exact or fit.noise.has_point_mass:
        return False
    is_positive = np.mean(training.profile.sample.y < 0) <= _MAX_NEGATIVE_FRACTION and fit.working_model.center > 0
    return bool(is_positive and len(fit.basis.main_effects) > 1)


def _drop_interactions(fit: Fit) -> Fit:
    """Refit a least-squares model with its main effects alone, from its Gram matrix."""
    if not fit.basis.interactions:
        return fit
    basis = replace(fit.basis, interactions={})
    equations = fit.equations.select_first_columns(basis.size)
    return solve_penalized_system(basis, fit.working_model, fit.rows, fit.noise, equations, fit)


def _refit_with_log_link(fit: Fit) -> Fit:
    """Fit the basis of the identity-link `fit` with the log link, starting from its fitted means."""
    response_mean = fit.working_model.center
    family = replace(fit.working_model.family, link=LINKS["log"])
    working_model = replace(fit.working_model, family=family, center=float(np.log(response_mean)))
    start = RowValuesPredictor(partial(_compute_centered_log_mean, fit.linear_predictor, response_mean))
    return fit_irls(fit.basis, working_model, fit.rows, fit.noise, fit, initial_point=start)


def _compute_centered_log_mean(deviation: LinearPredictor, response_mean: float, chunk: Chunk) -> np.ndarray:
    """Compute log(μ / `response_mean`) for μ = `response_mean` + `deviation`, with μ at least a tenth of the mean."""
    return np.log1p(np.maximum(deviation.evaluate(chunk) / response_mean, -0.9))


def _is_log_link_better(log_fit: Fit, identity_fit: Fit, min_log_bayes_factor: float) -> bool:
    """Return whether the evidence favors `log_fit` and, for dependent rows, whether its errors are smaller too.

    Whitening discounts the level of the mean, which the log link can then give up for a better fit of the differences.
    """
    if _compute_log_bayes_factor(log_fit, identity_fit) < min_log_bayes_factor:
        return False
    return not log_fit.working_model.correlation or _sum_squared_errors(log_fit) <= _sum_squared_errors(identity_fit)


def _sum_squared_errors(fit: Fit) -> float:
    """Sum the weighted squared residuals in the response's unit, without whitening."""
    residual_unit = 1.0 if fit.working_model.family.is_least_squares else fit.working_model.family.response_mean
    return residual_unit**2 * fit.map_reduce(lambda fit, chunk: np.sum(fit.compute_residuals(chunk) ** 2))


def _compute_log_bayes_factor(log_fit: Fit, identity_fit: Fit) -> float:
    """Compute the log Bayes factor for `log_fit`, whose working residuals are in units of the response's mean."""
    noise = identity_fit.noise
    dof = noise.available_dof - identity_fit.basis.unpenalized_functions.shape[1]
    log_jacobian = dof * np.log(identity_fit.working_model.center) / noise.design_effect
    return float(log_fit.solution.log_evidence - log_jacobian - identity_fit.solution.log_evidence)
