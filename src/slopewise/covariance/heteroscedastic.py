"""The heteroscedasticity-consistent covariance, for independent errors of unequal variance."""

from functools import partial

import numpy as np

from slopewise.covariance.cluster_leverage import DOMINANT_LEVERAGE, MIN_LEVERAGE, ScoreCovariance
from slopewise.covariance.estimator import CovarianceEstimator, ScoreCovarianceEstimate, SolvedModel
from slopewise.covariance.influence import split_influential_rows
from slopewise.covariance.leverage import compute_row_leverage
from slopewise.covariance.sandwich import adjust_residuals_by_row
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting.fit import Fit
from slopewise.linalg.unit_sums import compute_unit_scores

# A row with this multiple of the mean leverage counts as a cluster in the degrees of freedom.
_OUTLYING_LEVERAGE_RATIO = 3.0


class HeteroscedasticEstimator(CovarianceEstimator):
    """The sandwich of leverage-adjusted residuals, a variant of HC2."""

    allows_residual_mixing = True

    def estimate_score_covariance(
        self, model: SolvedModel, rows: ChunkedRows, spline_fit: Fit | None
    ) -> ScoreCovarianceEstimate:
        pooled_covariance = None
        if spline_fit:
            rows, pooled_covariance = split_influential_rows(
                spline_fit, spline_fit.basis, model.working_model, self.units, model.solution.edf
            )
        covariance = rows.map_reduce(partial(_compute_chunk_score_covariance, model))
        if pooled_covariance is not None:
            covariance += ScoreCovariance(model.whitening.T @ pooled_covariance[:-1, :-1] @ model.whitening, [])
        covariance = covariance.scale_matrix(model.noise.profile_inflation)
        return ScoreCovarianceEstimate(covariance, model.residual_dof, evidence_row_count=model.noise.row_count)


def _compute_chunk_score_covariance(model: SolvedModel, chunk: Chunk) -> ScoreCovariance:
    hat_factor, residuals = model.compute_hat_factor_and_residuals(chunk)
    leverage = compute_row_leverage(hat_factor)
    adjusted_residuals = adjust_residuals_by_row(residuals, leverage, model.solution.noise_variance, model.noise)
    scores = compute_unit_scores(hat_factor, adjusted_residuals, None)
    rare_event_term = model.compute_rare_event_term(chunk, hat_factor, leverage, model.noise.is_mostly_zero)

    leverage_directions = []
    if not model.working_model.family.is_least_squares:
        # An estimate that few rows determine is as skewed as their responses, so it gets fewer degrees of freedom.
        outlying_leverage = _OUTLYING_LEVERAGE_RATIO * model.solution.edf / model.noise.row_count
        is_outlying = leverage > np.clip(outlying_leverage, MIN_LEVERAGE, DOMINANT_LEVERAGE)
        leverage_directions = list(hat_factor[is_outlying, :, None])
    return ScoreCovariance(scores.T @ scores + rare_event_term, leverage_directions)
