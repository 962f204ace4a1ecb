"""Cluster-robust covariances, for errors that are correlated within clusters or blocks of time."""

from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.covariance.cluster_leverage import (
    DOMINANT_LEVERAGE,
    MIN_LEVERAGE,
    ScoreCovariance,
    compute_cluster_score_covariance,
)
from slopewise.covariance.estimator import CovarianceEstimator, ScoreCovarianceEstimate, SolvedModel
from slopewise.covariance.leverage import Leverage, compute_row_leverage
from slopewise.covariance.sandwich import adjust_residuals_for_leverage
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting.fit import Fit
from slopewise.linalg.unit_sums import compute_unit_scores


class Cr2Estimator(CovarianceEstimator):
    """The sandwich of G units' scores, with Bell and McCaffrey's leverage correction and at most G − 1 dof."""

    def estimate_score_covariance(
        self, model: SolvedModel, rows: ChunkedRows, spline_fit: Fit | None
    ) -> ScoreCovarianceEstimate:
        unit_count, _ = self.units.count_informative_units_and_rows(model.working_model, rows)
        covariance = rows.map_reduce(partial(self._compute_chunk_score_covariance, model))
        dof = min(model.residual_dof, unit_count - 1)
        return ScoreCovarianceEstimate(covariance.scale_matrix(model.noise.profile_inflation), dof)

    def _compute_chunk_score_covariance(self, model: SolvedModel, chunk: Chunk) -> ScoreCovariance:
        hat_factor, residuals = model.compute_hat_factor_and_residuals(chunk)
        unit_starts = self.units.find_start_indices(chunk)
        unit_leverage = Leverage.from_factor(hat_factor, unit_starts)
        leverage, noise_variance = unit_leverage.diagonal, model.solution.noise_variance
        adjusted_residuals = adjust_residuals_for_leverage(residuals, unit_leverage, noise_variance, model.noise)
        raw_scores = compute_unit_scores(hat_factor, residuals, unit_starts)
        adjusted_scores = compute_unit_scores(hat_factor, adjusted_residuals, unit_starts)
        covariance = compute_cluster_score_covariance(
            hat_factor, unit_starts, raw_scores, adjusted_scores, noise_variance, MIN_LEVERAGE, row_leverage=leverage
        )
        rare_event_term = model.compute_rare_event_term(chunk, hat_factor, leverage, model.noise.is_mostly_zero)
        return replace(covariance, matrix=covariance.matrix + rare_event_term)


class Cr1Estimator(CovarianceEstimator):
    """The sandwich of G clusters' unadjusted scores times G/(G − 1)·(n − 1)/(n − k), with G − 1 dof.

    n counts the rows and k the parameters, including fixed effects that are not nested in the clusters.
    """

    def estimate_score_covariance(
        self, model: SolvedModel, rows: ChunkedRows, spline_fit: Fit | None
    ) -> ScoreCovarianceEstimate:
        cluster_count, row_count = self.units.count_informative_units_and_rows(model.working_model, rows)
        absorbed = model.working_model.absorbed
        fixed_effect_count = sum(
            np.sum(grouping.informative_mask) - 1
            for grouping in (absorbed.groups if absorbed else ())
            if grouping.is_fixed and not grouping.is_nested
        )
        parameter_count = model.solution.edf + fixed_effect_count
        cr1_factor = cluster_count / (cluster_count - 1) * (row_count - 1) / max(row_count - parameter_count, 1.0)
        covariance = rows.map_reduce(partial(self._compute_chunk_score_covariance, model, cr1_factor))
        return ScoreCovarianceEstimate(covariance.scale_matrix(model.noise.profile_inflation), cluster_count - 1)

    def _compute_chunk_score_covariance(self, model: SolvedModel, cr1_factor: float, chunk: Chunk) -> ScoreCovariance:
        hat_factor, _ = model.compute_hat_factor_and_residuals(chunk)
        leverage = compute_row_leverage(hat_factor)
        unit_starts = self.units.find_start_indices(chunk)
        residuals = model.working_model.compute_weighted_residuals(chunk, model.linear_predictor.evaluate(chunk))
        raw_scores = compute_unit_scores(hat_factor, residuals, unit_starts)
        adjusted_scores = compute_unit_scores(hat_factor, np.sqrt(cr1_factor) * residuals, unit_starts)
        covariance = compute_cluster_score_covariance(
            hat_factor,
            unit_starts,
            raw_scores,
            adjusted_scores,
            model.solution.noise_variance,
            DOMINANT_LEVERAGE,
            cr1_factor,
            leverage,
        )
        rare_event_term = model.compute_rare_event_term(chunk, hat_factor, leverage, is_mostly_zero=False)
        return replace(covariance, matrix=covariance.matrix + rare_event_term)
