"""The debiasing step: one Newton step from a fit, so that its averages hold when the model lacks a term.

For a linear functional ℓ, the step turns ℓ(μ̂) into ℓ(μ̂) + Σ αᵢ(yᵢ − μ̂ᵢ), where α is the penalized projection of
ℓ's Riesz representer on the design. The remaining bias is the product of the errors in μ̂ and in α. So the step uses
only the sampling weights, since precision weights would make α represent an average over the low-variance rows. And its
design holds the pairs that the fit lacks, since the representer of a slope or a subgroup's effect is not additive.
"""

from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import fit_irls, solve_penalized_system
from slopewise.fitting.omitted_pairs import ExtendedDesign, solve_with_added_pairs

# The prior expects each omitted pair to explain this fraction of the residual variance.
_PAIR_VARIANCE_FRACTION = 0.003


def has_weight_shrunk_contrasts(fit: Fit) -> bool:
    """Return whether the priors of `fit` must be selected again, without precision weights, for contrasts of levels.

    Groups that start equal and diverge have a low variance where they agree. With correlated errors, precision weights
    then shrink their differences far outside the intervals.
    """
    working_model, terms = fit.working_model, fit.basis.main_effects.values()
    has_levels = any(not term.is_numeric or len(term.data) == 2 for term in terms)
    return bool(working_model.correlation and working_model.precision and has_levels)


def debias_fit(design: ExtendedDesign) -> Fit:
    """Return the one-step update of `design.fit` in `design.basis`, under the fit's priors.

    Return the fit itself if it is classical or exact, or if no term can be missing.
    """
    fit, working_model = design.fit, design.unweighted_model
    if working_model and has_weight_shrunk_contrasts(fit):
        equations = design.unweighted_equations
        reselected = solve_penalized_system(
            fit.basis, working_model, fit.rows, fit.noise, equations.select_first_columns(fit.basis.size), fit
        )
        return solve_with_added_pairs(reselected, design.basis, working_model, equations, _PAIR_VARIANCE_FRACTION)
    is_saturated = tuple(sorted(fit.basis.main_effects)) in fit.basis.terms
    if is_saturated or fit.basis.is_explicitly_parametric or fit.is_exact or working_model is None:
        return fit
    if design.basis is fit.basis and working_model == fit.working_model:
        return fit
    equations = design.unweighted_equations
    debiased = solve_with_added_pairs(fit, design.basis, working_model, equations, _PAIR_VARIANCE_FRACTION)
    if working_model.family.step_tolerance:  # a non-smooth score has an approximate information, so it needs more steps
        return fit_irls(design.basis, working_model, fit.rows, fit.noise, debiased, flexibility=None)
    return debiased
