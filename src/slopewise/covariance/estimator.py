"""The interface of the covariance estimators."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from slopewise.covariance.cluster_leverage import ScoreCovariance
from slopewise.covariance.sandwich import compute_rare_event_score_covariance
from slopewise.covariance.units import ROW_UNITS, IndependentUnits
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting.fit import Fit
from slopewise.fitting.linear_predictor import LinearPredictor
from slopewise.fitting.working_model import WorkingModel
from slopewise.smoothing.penalized_least_squares import PenalizedSolution
from slopewise.smoothing.selection import NoiseModel


@dataclass(frozen=True)
class SolvedModel:
    """A fitted `linear_predictor`, which gives the residuals, and the `solution` whose covariance is estimated.

    It holds no rows, so it is cheap to send to Dask workers.
    """

    linear_predictor: LinearPredictor
    working_model: WorkingModel
    noise: NoiseModel
    solution: PenalizedSolution

    @cached_property
    def whitening(self) -> np.ndarray:
        """The matrix W that takes design columns to whitened coordinates, in which the penalized Hessian is I."""
        return self.solution.directions @ self.solution.covariance_factor

    @property
    def residual_dof(self) -> float:
        """The effective number of observations less the edf, and at least 1."""
        observation_count = max(self.noise.available_dof, self.noise.trial_count)
        return max(observation_count / self.noise.design_effect - self.solution.edf, 1.0)

    def compute_hat_factor_and_residuals(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Compute the weighted, decorrelated design times `whitening`, and the matching residuals."""
        return self.working_model.compute_whitened_design_and_residuals(chunk, self.linear_predictor, self.whitening)

    def compute_rare_event_term(
        self, chunk: Chunk, hat_factor: np.ndarray, leverage: np.ndarray, is_mostly_zero: bool
    ) -> np.ndarray | float:
        """Compute the model-based addition to the score covariance for rows with few events nearby.

        It is 0 unless the family's weights measure events, or the response `is_mostly_zero`.
        """
        family = self.working_model.family
        if not (family.has_event_count_weights or family.canonical_weights or is_mostly_zero):
            return 0.0
        noise_variance = self.solution.noise_variance
        event_counts = self.working_model.compute_effective_event_counts(chunk, self.linear_predictor, noise_variance)
        return compute_rare_event_score_covariance(hat_factor, leverage, event_counts, noise_variance)


@dataclass(frozen=True)
class ScoreCovarianceEstimate:
    """The `covariance` of the score in whitened coordinates, and the degrees of freedom `dof` of its scale.

    `evidence_row_count` weighs it against the model-based covariance: 0 means that only the model counts, and infinity
    that only this estimate does.
    """

    covariance: ScoreCovariance
    dof: float
    evidence_row_count: float = np.inf


@dataclass(frozen=True)
class CovarianceEstimator(ABC):
    """An assumption about the errors, and the estimator of the score's covariance that follows from it.

    Intervals call `estimate_score_covariance`. Score tests form a sandwich from each null model's residuals, over the
    same `units` and with the same leverage adjustment.
    """

    units: IndependentUnits = ROW_UNITS
    # Whether the covariance follows from the model, without residuals.
    is_model_based: ClassVar[bool] = False
    # Whether a score test may mix the full model's squared residuals with the null model's, row by row.
    allows_residual_mixing: ClassVar[bool] = False

    @abstractmethod
    def estimate_score_covariance(
        self, model: SolvedModel, rows: ChunkedRows, spline_fit: Fit | None
    ) -> ScoreCovarianceEstimate:
        """Estimate the covariance of the score of `model` over `rows`.

        `spline_fit` is the fit that `model` belongs to, or None for a kernel or index model.
        """
