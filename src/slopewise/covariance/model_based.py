"""The model-based covariance, for independent errors whose variance the model gives correctly."""

import numpy as np

from slopewise.covariance.cluster_leverage import ScoreCovariance
from slopewise.covariance.estimator import CovarianceEstimator, ScoreCovarianceEstimate, SolvedModel
from slopewise.data.rows import ChunkedRows
from slopewise.fitting.fit import Fit


class ModelBasedEstimator(CovarianceEstimator):
    """The inverse information times the dispersion. It needs no pass over the rows."""

    is_model_based = True
    allows_residual_mixing = True

    def estimate_score_covariance(
        self, model: SolvedModel, rows: ChunkedRows, spline_fit: Fit | None
    ) -> ScoreCovarianceEstimate:
        no_empirical_part = ScoreCovariance(np.zeros_like(model.solution.covariance_factor), [])
        return ScoreCovarianceEstimate(no_empirical_part, model.residual_dof, evidence_row_count=0.0)
