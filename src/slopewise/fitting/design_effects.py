"""Design effects: by how much sampling weights and clusters inflate the variance that the working model implies."""

from dataclasses import replace

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.fitting.curvature import compute_profile_inflation
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.residuals import BinnedResiduals
from slopewise.fitting.training import TrainingData
from slopewise.linalg.unit_sums import compute_design_effect, compute_leave_one_out_residuals, compute_unit_scores
from slopewise.smoothing.selection import NoiseModel

# The change in the log of a design effect that is too small to refit for.
_LOG_TOLERANCE = 0.1


def update_design_effect(fit: Fit, diagnostics: BinnedResiduals, training: TrainingData) -> NoiseModel | None:
    """Return the noise model with the design effect that the residuals show, or None if it is within tolerance."""
    correlation, noise = fit.working_model.correlation, fit.noise
    # Without whitening, the errors' shared part matters only as far as the penalized terms' scores show it.
    effect = diagnostics.group_design_effect if correlation and correlation.is_whitening else 1.0
    if training.kish_design_effect > 1:
        effect *= compute_survey_design_effect(fit)
    inflation = compute_profile_inflation(fit, training)
    effect = max(effect * noise.incidental_effect, compute_cluster_design_effect(fit)) * inflation
    log_changes = np.log([effect / noise.design_effect, inflation / noise.profile_inflation])
    if np.abs(log_changes).max() > _LOG_TOLERANCE:
        return replace(noise, design_effect=effect, profile_inflation=inflation)
    return None


def compute_survey_design_effect(fit: Fit) -> float:
    """Compute the sampling weights' design effect.

    The fit nearly interpolates a very heavy row, so leave-one-out residuals are used.
    """
    covariance_factor = fit.solution.directions @ fit.solution.covariance_factor
    working_model = fit.partialled_model

    def sum_squared_residuals(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        design = working_model.build_design(fit.basis, chunk.x)
        design, _ = working_model.apply_working_weights(chunk, design, fit.linear_predictor.evaluate(chunk))
        hat_factor = design.matvec(covariance_factor)
        leverage = np.einsum("ij,ij->i", hat_factor, hat_factor)
        squares = compute_leave_one_out_residuals(fit.compute_residuals(chunk), leverage) ** 2
        return np.array([chunk.weights @ squares / working_model.mean_weight, squares.sum()])

    return compute_design_effect(*fit.map_reduce(sum_squared_residuals))


def compute_cluster_design_effect(fit: Fit) -> float:
    """Compute the ratio, at least 1, of the penalized terms' score variance between units to the working model's.

    That model has one shared error for each cluster. If each also has a trend, the smoothing would follow those.
    """
    correlation, solution = fit.working_model.correlation, fit.solution
    if correlation is None:
        return 1.0
    signal_count = len(solution.precision) - solution.lack_of_fit_count
    penalized = np.flatnonzero(solution.precision[:signal_count] == 1)
    if not len(penalized):
        if correlation.is_whitening or not fit.priors:
            return 1.0
        # A curve that has been shrunk to zero must stay so under the same design effect.
        return fit.noise.design_effect / fit.noise.profile_inflation
    covariance_factor = solution.directions @ solution.covariance_factor[:, penalized]
    working_model = fit.partialled_model

    def sum_observed_and_expected_squares(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        if chunk.cluster is None and correlation.is_whitening:
            return np.ones(2)
        hat_factor, residuals = working_model.compute_whitened_design_and_residuals(
            chunk, fit.linear_predictor, covariance_factor
        )
        scores = compute_unit_scores(hat_factor, residuals, correlation.find_unit_starts(chunk))
        return np.array([np.vdot(scores, scores), np.vdot(hat_factor, hat_factor) * fit.residual_sd**2])

    return compute_design_effect(*fit.map_reduce(sum_observed_and_expected_squares))
