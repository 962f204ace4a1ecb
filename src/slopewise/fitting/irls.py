"""Penalized iteratively reweighted least squares (IRLS) in a fixed basis.

Each iteration has four steps:

1. Linearize the likelihood at the current point, and build the normal equations.
2. Select the smoothing priors and the variance components from those, and solve.
3. Update the posterior variances over which the random effects are integrated.
4. Take a damped Newton step towards the solution.

IRLS has converged when the Newton decrement is below its tolerance and the step did not have to be shortened.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from slopewise.data.rows import ChunkedRows
from slopewise.errors import InputError
from slopewise.fitting.concurvity import build_concurvity_blocks
from slopewise.fitting.equations import NormalEquations
from slopewise.fitting.fit import Fit
from slopewise.fitting.gram import build_normal_equations
from slopewise.fitting.linear_predictor import LinearizationPoint, LinearPredictor
from slopewise.fitting.working_model import WorkingModel
from slopewise.linalg.dense import select_independent_columns
from slopewise.smoothing.newton import DampedNewton
from slopewise.smoothing.penalized_least_squares import solve_with_block_priors
from slopewise.smoothing.selection import Flexibility, NoiseModel, select_priors
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.term import Variables

# The ridge on unpenalized functions, per row: enough for collinear columns, too small to show in eight digits.
_UNPENALIZED_PRECISION = 1e-11
# A prior standard deviation of 30 in η, far above real effects, keeps a fit finite under separation.
_SEPARATION_PRECISION = 30.0**-2
# The smoothing selection can alternate between two choices, so it is frozen after this many iterations.
_MAX_SMOOTHING_ITERATIONS = 10
# It is also frozen after this many short steps, which change the weights too little to call for a new selection.
_MAX_SHORT_STEPS = 3
# A step is short if its decrement is below the edf, or its root mean square in η is below this. Without the first
# rule, a mostly zero response can get ever rougher priors as its zeros' means fall.
_SHORT_STEP = 0.2
_MAX_ITERATIONS = 80
# The tolerance on the Newton decrement, in squared standard errors.
_STEP_TOLERANCE = 0.3
# What a provisional fit adds to that, for each effective degree of freedom.
_PROVISIONAL_STEP_TOLERANCE = 1.0
# The tolerance for variance components. It is smaller, since their steps understate the distance to the optimum.
_VARIANCE_STEP_TOLERANCE = 3e-3
# Both tolerances for a parametric model, which is taken to its exact maximum.
_PARAMETRIC_STEP_TOLERANCE = 1e-6
# Effects with no finite maximum can keep the decrement up. The last iteration may move a tenth of a standard error.
_FINAL_STEP_TOLERANCE = 0.01
# The most updates of the variance components for one set of cross-products.
_MAX_VARIANCE_UPDATES = 3
# The most by which a bounded step may raise any row's η.
_MAX_ETA_INCREASE = 3.0
# Under separation a coefficient moves by ½ to 1 in each step, with almost no decrement. A step this long is not final.
_SEPARATION_STEP = 0.3


@dataclass
class IrlsState:
    """What one iteration of IRLS passes to the next."""

    working_model: WorkingModel
    # Where the likelihood is linearized next. If None, at the family's initial η.
    point: LinearizationPoint | None
    iteration: int = 0
    # It is created once `point` lies in the basis that is being fitted.
    newton: DampedNewton | None = None
    short_step_count: int = 0
    # For each set of random effects, the posterior covariance of each level's effects.
    posterior_variances: dict[int, np.ndarray] = field(default_factory=dict)


def fit_irls(
    basis: AnovaBasis,
    working_model: WorkingModel,
    rows: ChunkedRows,
    noise: NoiseModel,
    warm_start: Fit | None = None,
    flexibility: Flexibility | None = Flexibility.FULL,
    initial_point: LinearizationPoint | None = None,
    is_provisional: bool = False,
) -> Fit:
    """Fit `basis` to `rows`, with smoothing priors of this `flexibility` or, if it is None, those of `warm_start`.

    The fit starts from the priors of `warm_start` where they apply, and from `initial_point` or else its function. If
    it `is_provisional`, and `can_be_provisional`, its tolerance grows with its edf.
    """
    family = working_model.family
    if family.has_event_count_weights:
        noise = replace(noise, max_prior_variance=1 / _SEPARATION_PRECISION)
    state = IrlsState(working_model, initial_point or (warm_start.linear_predictor if warm_start else None))
    if isinstance(state.point, LinearPredictor) and not family.is_least_squares:
        state.point = state.point.embed_in(basis) or state.point
    if state.point is None and working_model.bounds_every_step:
        state.point = LinearPredictor.from_zeros(basis)
    is_provisional = is_provisional and can_be_provisional(basis, working_model)
    fit, max_short_steps = warm_start, 1 if is_provisional else _MAX_SHORT_STEPS
    while state.iteration < _MAX_ITERATIONS:
        equations = build_normal_equations(basis, state.working_model, rows, state.point, fit, reuses_hessian=True)
        is_frozen = state.iteration >= _MAX_SMOOTHING_ITERATIONS or state.short_step_count >= max_short_steps
        smoothing = None if is_frozen else flexibility
        fit = solve_penalized_system(basis, state.working_model, rows, noise, equations, fit, smoothing)
        if family.is_least_squares:
            return fit
        _update_random_effect_variances(state, fit)
        has_converged = _take_newton_step(state, fit, is_provisional)
        if has_converged:
            return fit
        state.iteration += 1
    if fit and state.newton and state.newton.last_decrement < _FINAL_STEP_TOLERANCE * fit.solution.noise_variance:
        return fit
    raise InputError(
        f"The {family.name} fit with the {family.link.name} link did not converge in {_MAX_ITERATIONS} steps: "
        "the predictors all but determine the response. Use fewer predictors or levels, or another link."
    )


def can_be_provisional(basis: AnovaBasis, working_model: WorkingModel) -> bool:
    """Return whether a short Newton step leaves an error far below its length, so that selection can go on from it."""
    family = working_model.family
    return not (family.link.has_units or basis.groupings or basis.is_explicitly_parametric)


def refit_linearized(fit: Fit, point: LinearPredictor) -> Fit:
    """Take one undamped Newton step from `point`, with the smoothing priors of `fit`."""
    equations = build_normal_equations(fit.basis, fit.working_model, fit.rows, point, fit)
    return solve_penalized_system(fit.basis, fit.working_model, fit.rows, fit.noise, equations, fit, None)


def solve_penalized_system(
    basis: AnovaBasis,
    working_model: WorkingModel,
    rows: ChunkedRows,
    noise: NoiseModel,
    equations: NormalEquations,
    previous: Fit | None,
    flexibility: Flexibility | None = Flexibility.FULL,
) -> Fit:
    """Solve `equations`, alternating between the smoothing priors and the variance components.

    If `flexibility` is None, the priors of the `previous` fit are kept.
    """
    family, unpenalized = working_model.family, basis.unpenalized_functions
    precision = _SEPARATION_PRECISION if family.has_event_count_weights else _UNPENALIZED_PRECISION * noise.row_count
    precision = max(precision, noise.min_linear_precision)
    tolerance = _PARAMETRIC_STEP_TOLERANCE if basis.is_explicitly_parametric else _VARIANCE_STEP_TOLERANCE
    priors = previous.priors if previous else {}
    if previous and previous.basis is basis and not family.is_least_squares:
        blocks = previous.blocks
    else:
        blocks = build_concurvity_blocks(basis, equations.gram)
    unchanged_keys = _list_unchanged_terms(previous, basis, working_model, rows, noise) if previous else ()
    for update_count in range(_MAX_VARIANCE_UPDATES + 1):
        gram = equations.gram
        if flexibility is not None:
            functions, ridge = unpenalized, precision
            if not family.has_event_count_weights:
                # In an exact fit, curves would take up what a ridge leaves of the lines. So a flat prior is used.
                independent = select_independent_columns(unpenalized.T @ gram[:-1, :-1] @ unpenalized, precision)
                functions, ridge = unpenalized[:, independent], 0.0
            priors = select_priors(gram, functions, ridge, blocks, noise, priors, flexibility, unchanged_keys)
        solution = solve_with_block_priors(gram, unpenalized, precision, blocks, priors, noise)
        if update_count == _MAX_VARIANCE_UPDATES:
            break
        updated_equations = equations.update_variance_components(solution, noise, tolerance)
        if updated_equations is None:
            break
        equations = updated_equations
    return Fit(basis, working_model, rows, noise, equations, priors, solution, blocks)


def _list_unchanged_terms(
    previous: Fit, basis: AnovaBasis, working_model: WorkingModel, rows: ChunkedRows, noise: NoiseModel
) -> Collection[Variables]:
    """List the terms that `basis` keeps from `previous`, if it differs from that model only by larger interactions."""
    is_same_problem = previous.working_model is working_model and previous.rows is rows and previous.noise == noise
    if not is_same_problem or basis.main_effects != previous.basis.main_effects or basis.size <= previous.basis.size:
        return ()
    return {key for key, term in basis.terms.items() if previous.basis.terms.get(key) is term}


def _update_random_effect_variances(state: IrlsState, fit: Fit) -> None:
    """Store the random effects' posterior variances in `state`, if the likelihood is to be integrated over them."""
    family, absorbed = state.working_model.family, fit.equations.absorbed
    if not absorbed or not family.models_mean or family.link.has_units:
        return
    variances = absorbed.compute_posterior_variances(fit.solution.noise_variance)
    if state.iteration >= _MAX_SMOOTHING_ITERATIONS:  # the variances and the effects can alternate between two states
        variances = {key: (values + state.posterior_variances[key]) / 2 for key, values in variances.items()}
    state.posterior_variances = variances
    row_variance = absorbed.make_random_effect_variance_function(variances)
    state.working_model = replace(state.working_model, random_effect_variance=row_variance)


def _take_newton_step(state: IrlsState, fit: Fit, is_provisional: bool) -> bool:
    """Move `state.point` towards the solution in `fit`, and return whether that solution is the maximum."""
    working_model, basis, point = state.working_model, fit.basis, state.point
    if not isinstance(point, LinearPredictor) or point.basis is not basis:
        state.point = _choose_point_in_basis(point, fit)
        return False
    family, start = working_model.family, point.flat_parameters
    if state.newton is None:
        tolerance = _PARAMETRIC_STEP_TOLERANCE if basis.is_explicitly_parametric else _STEP_TOLERANCE
        tolerance += (_PROVISIONAL_STEP_TOLERANCE if is_provisional else family.step_tolerance) * fit.solution.edf
        state.newton = DampedNewton(start, tolerance, state.iteration)
    newton, design_gram = state.newton, fit.gram[:-1, :-1]
    total_weight = basis.intercept_coefficients @ design_gram @ basis.intercept_coefficients
    scales = working_model.compute_newton_step_scales(total_weight, fit.solution.noise_variance)
    has_converged = newton.take_step(fit.linear_predictor.flat_parameters, fit.equations.sums or design_gram, *scales)
    total_weight, dispersion = scales
    max_short_decrement = max(_SHORT_STEP**2 * total_weight, fit.solution.edf * dispersion)
    state.short_step_count += bool(newton.last_decrement < max_short_decrement < np.inf)
    # A row with almost no weight can rise far within a small decrement, to where it outweighs all others.
    is_long_step = family.has_event_count_weights and np.abs(newton.coefficients - start).max() > 1
    if working_model.bounds_every_step or (has_converged and is_long_step):
        increase = _compute_max_eta_increase(point, point.replace_flat_parameters(newton.coefficients), fit.rows)
        newton.coefficients = start + (newton.coefficients - start) / max(increase / _MAX_ETA_INCREASE, 1.0)
        has_converged = has_converged and not increase > _MAX_ETA_INCREASE
    state.point = point.replace_flat_parameters(newton.coefficients)
    if family.has_event_count_weights and not is_provisional and state.iteration < _MAX_SMOOTHING_ITERATIONS:
        return has_converged and np.abs(state.point.coefficients - point.coefficients).max() < _SEPARATION_STEP
    return has_converged


def _choose_point_in_basis(point: LinearizationPoint | None, fit: Fit) -> LinearPredictor:
    """Return the solution in `fit` or, if the step to it from `point` exceeds a required bound, the zero function.

    A step from outside the basis cannot be shortened.
    """
    if point is None or not fit.working_model.bounds_every_step:
        return fit.linear_predictor
    increase = _compute_max_eta_increase(point, fit.linear_predictor, fit.rows)
    return LinearPredictor.from_zeros(fit.basis) if increase > _MAX_ETA_INCREASE else fit.linear_predictor


def _compute_max_eta_increase(before: LinearizationPoint, after: LinearPredictor, rows: ChunkedRows) -> float:
    return rows.map_reduce(lambda chunk: (after(chunk.x) - before.evaluate(chunk)).max(), max)
