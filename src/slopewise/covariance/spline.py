"""The coefficient covariance of a spline fit, and the joint covariance of several fits to the same rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from slopewise.covariance.coefficients import (
    CoefficientCovariance,
    build_coefficient_covariance,
    build_unwinsorized_model,
)
from slopewise.covariance.estimator import SolvedModel
from slopewise.covariance.leverage import Leverage
from slopewise.covariance.sandwich import adjust_residuals_for_leverage
from slopewise.covariance.selection import get_covariance_estimator
from slopewise.data.rows import Chunk
from slopewise.fitting.fit import Fit
from slopewise.linalg.dense import compute_covariance_factor
from slopewise.linalg.unit_sums import compute_unit_scores
from slopewise.smoothing.penalized_least_squares import (
    PenalizedSolution,
    compute_smoothing_error_factor,
    solve_with_block_priors,
)
from slopewise.smoothing.priors import PenalizedBlock

# The multiplier of the smoothing bias that the priors expect, since a true function is seldom as regular as they are.
_BIAS_WEIGHT = 2.0


def estimate_spline_covariance(fit: Fit, clipped_mean: float, clipped_score: np.ndarray) -> CoefficientCovariance:
    """Estimate the coefficient covariance: sampling error, smoothing bias and the uncertainty of the smoothing.

    `clipped_mean` and `clipped_score` undo winsorization. They are the mean of what was clipped from the response, and
    its products with the design's columns.
    """
    solution, smoothing_factor = _solve_for_intervals(fit, clipped_score)
    model = build_unwinsorized_model(fit.linear_predictor, fit.partialled_model, fit.noise, solution)
    score_estimate = get_covariance_estimator(fit).estimate_score_covariance(model, fit.rows, fit)
    covariance = build_coefficient_covariance(model, score_estimate, smoothing_factor, _BIAS_WEIGHT)

    bias_correction = solution.signal_coefficients - fit.solution.signal_coefficients
    bias_correction -= clipped_mean * fit.basis.intercept_coefficients
    covariance = replace(covariance, bias_correction=bias_correction, shrinkage_correction=_estimate_shrinkage(fit))
    if fit.working_model.is_intercept_identified:
        return covariance

    # η is then relative to its mean over the rows, so that mean has no error.
    centering = np.eye(fit.basis.size) - np.outer(fit.basis.intercept_coefficients, fit.column_means)
    return covariance.transform(centering.__matmul__)


def _estimate_shrinkage(fit: Fit) -> np.ndarray | None:
    """Estimate what the penalty removed from the coefficients, by smoothing the residuals e: (FᵀF + S)⁻¹Fᵀe.

    Unlike the bias that the priors expect, it is large where this function is rougher than they are. Return None for a
    classical fit, which has no penalty.
    """
    solution = fit.solution
    if fit.basis.is_explicitly_parametric:
        return None
    score = fit.gram[:-1, -1] - fit.gram[:-1, :-1] @ solution.coefficients
    whitened_score = score @ solution.directions @ solution.covariance_factor
    return solution.signal_directions @ (solution.covariance_factor @ whitened_score)


def estimate_joint_covariances(
    fits: Sequence[Fit], marginal_covariances: Sequence[CoefficientCovariance]
) -> list[CoefficientCovariance]:
    """Estimate each fit's covariance with factors on common columns, so that fits can be compared.

    The first columns are the rows' sampling error, which the fits share. The random effects and the bias in each of the
    `marginal_covariances` are taken as independent between fits.
    """
    noise = fits[0].noise
    solutions = [_solve_for_intervals(fit, 0.0)[0] for fit in fits]
    models = [
        SolvedModel(fit.linear_predictor, fit.partialled_model, noise, solution)
        for fit, solution in zip(fits, solutions, strict=True)
    ]
    units_by_fit = [get_covariance_estimator(fit).units for fit in fits]

    def compute_joint_score_covariance(chunk: Chunk) -> np.ndarray:
        scores = []
        for model, units in zip(models, units_by_fit, strict=True):
            hat_factor, residuals = model.compute_hat_factor_and_residuals(chunk)
            unit_starts = units.find_start_indices(chunk)
            noise_variance = model.solution.noise_variance
            leverage = Leverage.from_factor(hat_factor, unit_starts)
            residuals = adjust_residuals_for_leverage(residuals, leverage, noise_variance, noise)
            scores.append(compute_unit_scores(hat_factor, residuals, unit_starts))
        joint_scores = np.hstack(scores)
        return joint_scores.T @ joint_scores

    score_factor = compute_covariance_factor(fits[0].rows.map_reduce(compute_joint_score_covariance))
    to_coefficients = block_diag(*(solution.signal_directions @ solution.covariance_factor for solution in solutions))
    shared_factor = to_coefficients @ score_factor
    independent_factor = block_diag(*map(_drop_row_sampling_columns, marginal_covariances))
    boundaries = np.cumsum([fit.basis.size for fit in fits])[:-1]
    factors = np.split(np.hstack([shared_factor, independent_factor]), boundaries)
    return [
        CoefficientCovariance(
            factor,
            marginal.min_dof,
            shared_factor.shape[1],
            marginal.bias_correction,
            shrinkage_correction=marginal.shrinkage_correction,
        )
        for factor, marginal in zip(factors, marginal_covariances, strict=True)
    ]


def _drop_row_sampling_columns(covariance: CoefficientCovariance) -> np.ndarray:
    """Return the columns of the covariance factor that represent random effects and bias."""
    random_effect_column_count = sum(count for count, _ in covariance.random_effect_blocks)
    return np.delete(covariance.factor, np.s_[random_effect_column_count : covariance.sampling_column_count], axis=1)


def _solve_for_intervals(fit: Fit, clipped_score: np.ndarray | float) -> tuple[PenalizedSolution, np.ndarray]:
    """Return the solution that intervals use, and a covariance factor of its error from the choice of the priors.

    It is the fit's solution, unless `clipped_score` adds to the right-hand side or a term needs a wider prior.
    """
    solution = fit.solution
    wider_priors = {
        block.key: fit.priors[block.key].add_covariance(factor)
        for block in fit.blocks
        if (factor := _compute_extra_prior_factor(fit, block)).size
    }
    priors = {**fit.priors, **wider_priors}
    if wider_priors or np.any(clipped_score):
        gram = fit.gram.copy()
        gram[-1, :-1] = gram[:-1, -1] = gram[:-1, -1] + clipped_score
        solution = solve_with_block_priors(
            gram, fit.basis.unpenalized_functions, solution.precision[0], fit.blocks, priors, fit.noise
        )
        solution = replace(solution, noise_variance=fit.solution.noise_variance)
    return solution, compute_smoothing_error_factor(fit.gram, fit.blocks, priors, solution)


def _compute_extra_prior_factor(fit: Fit, block: PenalizedBlock) -> np.ndarray:
    """Compute a factor of the prior covariance that intervals add for a spatial term or for curves by group."""
    interaction, prior = fit.basis.interactions.get(block.key), fit.priors[block.key]
    if not interaction:
        return block.transform.T[:, :0]
    if interaction.by_axis is None:
        return interaction.compute_confounding_factor(block, prior)
    # Small groups do not identify their roughness, so every candidate prior contributes.
    candidate_sds = np.sqrt(prior.candidate_scales / len(prior.candidate_scales))
    candidate_ranks = np.diff(block.candidates.row_ranges)[:, 0]
    return block.candidates.factor_rows.T * candidate_sds.repeat(candidate_ranks)
