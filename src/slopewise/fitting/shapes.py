"""Enforce shape constraints: the posterior mode of the coefficients under linear inequalities."""

import numpy as np
lazy from scipy.optimize import nnls

from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import refit_linearized
from slopewise.linalg.dense import assemble_block_transforms
from slopewise.smoothing.penalized_least_squares import compute_smoothing_error_factor
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.term import Variables

_MAX_ITERATIONS = 10
# The iteration ends at a step of this many squared standard errors.
_TOLERANCE = 0.01
# Each B-spline gets a prior SD of this fraction of the mean's standard error, so that every shape is feasible.
_JITTER_SD = 0.03


def build_shape_constraints(basis: AnovaBasis) -> np.ndarray:
    """Build D such that the shapes hold if Dβ ≥ 0. A curve that interacts with a category is held in each level."""
    constraints = [np.empty((0, basis.size))]
    for index, term in basis.main_effects.items():
        if not term.shape_constraint:
            continue
        curves = [assemble_block_transforms(basis.size, [(basis.column_slices[index,], np.eye(term.size))]).T]
        for variables in (variables for variables in basis.interactions if index in variables):
            deviations = _build_level_deviations(basis, variables, variables.index(index))
            curves = [curve + deviation for curve in curves for deviation in deviations]
        constraints += [term.build_constraint_matrix() @ curve for curve in curves]
    return np.vstack(constraints)


def _build_level_deviations(basis: AnovaBasis, variables: Variables, position: int) -> list[np.ndarray]:
    """Build, for each level, the map from β to what the interaction adds to the curve at `position` in `variables`."""
    interaction = basis.interactions[variables]
    curve, category = basis.main_effects[variables[position]], interaction.main_effects[1 - position]
    levels = category.evaluate_functions(category.data.values[category.data.counts > 0], category.marginal_functions)
    curve_factors = curve.marginal_functions[:, interaction.product_indices[:, position]]
    return [
        assemble_block_transforms(basis.size, [(basis.column_slices[variables], (curve_factors * weights).T)]).T
        for weights in levels[:, interaction.product_indices[:, 1 - position]]
    ]


def project_onto_shapes(fit: Fit) -> np.ndarray:
    """Return the signal coefficients that meet the shape constraints and are nearest in the posterior's metric."""
    constraints, projected = build_shape_constraints(fit.basis), fit.solution.signal_coefficients
    if not len(constraints):
        return projected
    for _ in range(_MAX_ITERATIONS):
        solution, previous = fit.solution, projected
        projected = solve_least_distance(solution.signal_coefficients, _compute_posterior_factor(fit), constraints)
        step = (projected - previous) @ fit.gram[:-1, :-1] @ (projected - previous) / solution.noise_variance
        if fit.working_model.family.is_least_squares or step < _TOLERANCE:
            break
        coefficients = projected + solution.coefficients - solution.signal_coefficients
        fit = refit_linearized(fit, fit.make_linear_predictor(coefficients))
    return projected


def _compute_posterior_factor(fit: Fit) -> np.ndarray:
    """Compute F such that FFᵀ is the signal coefficients' posterior covariance, with jitter on constrained terms."""
    solution, basis = fit.solution, fit.basis
    sampling = solution.signal_directions @ solution.covariance_factor * np.sqrt(solution.noise_variance)
    smoothing = compute_smoothing_error_factor(fit.gram, fit.blocks, fit.priors, solution)
    total_weight = basis.intercept_coefficients @ fit.gram[:-1, :-1] @ basis.intercept_coefficients
    jitter_sd = _JITTER_SD * np.sqrt(solution.noise_variance / total_weight)
    jitter = {j: jitter_sd * np.eye(term.size) for j, term in basis.main_effects.items() if term.shape_constraint}
    return np.hstack([sampling, smoothing, basis.embed_main_functions(jitter)])


def solve_least_distance(center: np.ndarray, covariance_factor: np.ndarray, constraints: np.ndarray) -> np.ndarray:
    """Return β = `center` + `covariance_factor`·z for the shortest z with `constraints`·β ≥ 0 (Lawson and Hanson)."""
    slack = constraints @ center
    if slack.min() >= 0:
        return center
    system = np.column_stack([constraints @ covariance_factor, -slack])
    system /= np.linalg.norm(system[:, :-1], axis=1, keepdims=True)
    scale = max(system[:, -1].max(), 1.0)
    # The small margin keeps the constraints satisfied after rounding.
    system[:, -1] = system[:, -1] / scale + 1e-9
    target = np.eye(1, system.shape[1], system.shape[1] - 1)[0]
    residual = nnls(system.T, target, maxiter=50 * len(system))[0] @ system - target
    return center - covariance_factor @ residual[:-1] * scale / residual[-1]
