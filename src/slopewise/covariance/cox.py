"""Covariances for the Cox model, whose score comes from the partial likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from slopewise.covariance.cluster_leverage import (
    DOMINANT_LEVERAGE,
    MIN_LEVERAGE,
    ScoreCovariance,
    compute_cluster_score_covariance,
)
from slopewise.covariance.estimator import CovarianceEstimator, ScoreCovarianceEstimate, SolvedModel
from slopewise.covariance.leverage import compute_row_leverage
from slopewise.covariance.sandwich import compute_rare_event_score_covariance
from slopewise.data.rows import ChunkedRows
from slopewise.fitting.baseline_hazard import RiskSetMoments
from slopewise.fitting.fit import Fit
from slopewise.linalg.unit_sums import sum_by_unit

# With this many degrees of freedom, the t distribution is normal.
_MAX_DOF = 1e9


class CoxInformationEstimator(CovarianceEstimator):
    """The information of the partial likelihood, for independent rows with a design effect of 1."""

    is_model_based = True

    def estimate_score_covariance(
        self, model: SolvedModel, rows: ChunkedRows, spline_fit: Fit | None
    ) -> ScoreCovarianceEstimate:
        assert spline_fit is not None
        absorbed = model.working_model.absorbed
        information = spline_fit.gram - sum(absorbed.absorption.penalties if absorbed else ())
        whitened_information = model.whitening.T @ information[:-1, :-1] @ model.whitening
        return ScoreCovarianceEstimate(ScoreCovariance(whitened_information, []), _MAX_DOF)


@dataclass(frozen=True)
class CoxSandwichEstimator(CovarianceEstimator):
    """Lin and Wei's sandwich times G/(G − 1) for G units, for weights, clusters or many small levels.

    If `uses_cr1`, only directions that one unit dominates get the CR2 correction.
    """

    uses_cr1: bool = False

    def estimate_score_covariance(
        self, model: SolvedModel, rows: ChunkedRows, spline_fit: Fit | None
    ) -> ScoreCovarianceEstimate:
        working_model, noise = model.working_model, model.noise
        noise_variance = model.solution.noise_variance
        chunk = rows.collect_rows()
        design = working_model.build_design(model.linear_predictor.basis, chunk.x).matvec(model.whitening)
        eta = model.linear_predictor.evaluate(chunk)
        moments = RiskSetMoments(chunk, design, eta, chunk.weights / working_model.mean_weight)

        unit_starts = self.units.find_start_indices(chunk)
        if self.units.are_single_rows:
            unit_count = noise.row_count / noise.design_effect
        else:
            unit_count, _ = self.units.count_informative_units_and_rows(working_model, rows)
        cr1_factor = unit_count / (unit_count - 1)
        raw_scores = sum_by_unit(moments.compute_score_residuals(), unit_starts) * np.sqrt(noise.incidental_effect)

        # Each row has the information of a Poisson count, with the design centered at its mean over all events.
        event_counts = working_model.compute_working_weights(chunk, eta)
        hat_factor = (design - event_counts @ design / event_counts.sum()) * np.sqrt(event_counts)[:, None]
        leverage = compute_row_leverage(hat_factor)
        covariance = compute_cluster_score_covariance(
            hat_factor,
            unit_starts,
            raw_scores,
            raw_scores * np.sqrt(cr1_factor),
            noise_variance,
            DOMINANT_LEVERAGE if self.uses_cr1 else MIN_LEVERAGE,
            cr1_factor if self.uses_cr1 else None,
            leverage,
        )
        rare_event_term = compute_rare_event_score_covariance(hat_factor, leverage, event_counts, noise_variance)
        covariance = replace(covariance, matrix=covariance.matrix + rare_event_term)
        return ScoreCovarianceEstimate(covariance, max(unit_count - 1, 1.0))
