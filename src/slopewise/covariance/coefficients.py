"""The covariance of the coefficients, built from an estimate of the score's covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from slopewise.covariance.cluster_leverage import ClusterLeverage
from slopewise.covariance.estimates import Estimates
from slopewise.covariance.estimator import ScoreCovarianceEstimate, SolvedModel
from slopewise.covariance.selection import select_default_estimator
from slopewise.data.rows import ChunkedRows
from slopewise.fitting.linear_predictor import LinearPredictor
from slopewise.fitting.working_model import WorkingModel
from slopewise.linalg.dense import compute_covariance_factor, compute_low_rank_factor
from slopewise.smoothing.penalized_least_squares import PenalizedSolution
from slopewise.smoothing.selection import NoiseModel

# A sandwich is noisy in small samples, so it is shrunk to the model-based covariance, which counts as this many rows.
_MODEL_PRIOR_ROW_COUNT = 100


@dataclass(frozen=True)
class CoefficientCovariance:
    """The covariance `factor @ factor.T` of the coefficients, whose scale has `dof` degrees of freedom.

    The first `sampling_column_count` columns of `factor` are sampling error. The others represent the smoothing bias
    and the uncertainty of the smoothing parameters. The sampling columns begin with those of the random effects:
    `random_effect_blocks` gives, for each set, its column count and the degrees of freedom of its variance.

    The covariance belongs to the reported coefficients plus `bias_correction`, which undoes any winsorizing and applies
    any wider prior that intervals use. `shrinkage_correction` estimates what smoothing removed from the coefficients.
    The intervals of average slopes allow for it.
    """

    factor: np.ndarray
    dof: float
    sampling_column_count: int | None = None
    bias_correction: np.ndarray | None = None
    random_effect_blocks: tuple[tuple[int, float], ...] = ()
    cluster_leverage: ClusterLeverage | None = None
    shrinkage_correction: np.ndarray | None = None

    def transform(self, linear_map: Callable[[np.ndarray], np.ndarray]) -> CoefficientCovariance:
        """Return the covariance of `linear_map` of the coefficients, which acts on the first axis."""
        bias, shrinkage, leverage = self.bias_correction, self.shrinkage_correction, self.cluster_leverage
        return replace(
            self,
            factor=linear_map(self.factor),
            bias_correction=None if bias is None else linear_map(bias),
            shrinkage_correction=None if shrinkage is None else linear_map(shrinkage),
            cluster_leverage=leverage and replace(leverage, whitening=linear_map(leverage.whitening)),
        )

    @property
    def min_dof(self) -> float:
        """The smallest degrees of freedom of any variance component."""
        return min([self.dof, *(dof for _, dof in self.random_effect_blocks)])

    def compute_min_dof(self, loadings: np.ndarray) -> float:
        """Compute the smallest degrees of freedom among the estimates whose `loadings` are gradients @ factor.

        An estimate's 1/dof is the mean of the components' 1/dof, weighted by their contributions to its variance.
        """
        if not self.random_effect_blocks or not len(loadings):
            return self.dof
        squares = loadings**2
        excess_inverse_dof = np.zeros(len(loadings))
        start = 0
        for column_count, block_dof in self.random_effect_blocks:
            block_variance = squares[:, start : start + column_count].sum(axis=1)
            excess_inverse_dof += block_variance * max(1 / block_dof - 1 / self.dof, 0.0)
            start += column_count
        return float(1 / (1 / self.dof + np.max(excess_inverse_dof / (squares.sum(axis=1) + 1e-300))))

    def scale_bias_variance(self, estimates: Estimates, fraction: float) -> Estimates:
        """Return `estimates` with only this `fraction` of the variance that represents smoothing bias."""
        loadings = estimates.loadings.copy()
        if self.sampling_column_count is not None:
            loadings[:, self.sampling_column_count :] *= fraction**0.5
        return Estimates(estimates.value, loadings, estimates.dof)


def estimate_coefficient_covariance(
    linear_predictor: LinearPredictor,
    working_model: WorkingModel,
    rows: ChunkedRows,
    solution: PenalizedSolution,
    noise: NoiseModel,
    extra_factor: np.ndarray,
) -> CoefficientCovariance:
    """Estimate the covariance of a kernel or index model's coefficients, with the default estimator.

    `extra_factor` is a factor of any further covariance of the coefficients, which is added.
    """
    model = build_unwinsorized_model(linear_predictor, working_model, noise, solution)
    estimator = select_default_estimator(working_model.correlation, noise)
    return build_coefficient_covariance(model, estimator.estimate_score_covariance(model, rows, None), extra_factor)


def build_unwinsorized_model(
    linear_predictor: LinearPredictor, working_model: WorkingModel, noise: NoiseModel, solution: PenalizedSolution
) -> SolvedModel:
    """Build the model with its raw response, since an outlier that the fit resisted is still evidence of the mean."""
    return SolvedModel(linear_predictor, replace(working_model, winsorized_response=None), noise, solution)


def build_coefficient_covariance(
    model: SolvedModel, score_estimate: ScoreCovarianceEstimate, extra_factor: np.ndarray, bias_weight: float = 1.0
) -> CoefficientCovariance:
    """Build the covariance A⁻¹(M + bσ²S)A⁻¹ + EEᵀ, where b is `bias_weight` and E is `extra_factor`.

    A is the penalized Hessian, and σ²S, with S the prior precision, represents the smoothing bias. M is the score's
    covariance: the random effects' part, plus `score_estimate` shrunk towards the model-based value.
    """
    solution = model.solution
    noise_variance, inverse_factor = solution.noise_variance, solution.covariance_factor
    random_effect_factor, random_effect_blocks = _compute_random_effect_factor(model)

    # Until the last step, everything is in whitened coordinates, where A = I.
    bias_covariance = noise_variance * (inverse_factor.T * solution.precision) @ inverse_factor
    model_based = noise_variance * np.eye(len(bias_covariance)) - bias_covariance
    model_based -= random_effect_factor @ random_effect_factor.T
    row_count = score_estimate.evidence_row_count
    weight = 1.0 if row_count == np.inf else row_count / (row_count + _MODEL_PRIOR_ROW_COUNT)
    score_covariance = weight * score_estimate.covariance.matrix + (1 - weight) * model_based
    sampling_factor = np.hstack([random_effect_factor, compute_covariance_factor(score_covariance)])
    bias_weights = np.where(solution.is_signal, bias_weight, 1.0)  # lack of fit is error, and not bias
    bias_factor = inverse_factor.T * np.sqrt(noise_variance * solution.precision * bias_weights)
    whitened_factor = np.hstack([sampling_factor, bias_factor])

    signal_directions = solution.signal_directions
    return CoefficientCovariance(
        np.hstack([signal_directions @ (inverse_factor @ whitened_factor), extra_factor]),
        score_estimate.dof,
        sampling_column_count=sampling_factor.shape[1],
        random_effect_blocks=random_effect_blocks,
        cluster_leverage=score_estimate.covariance.build_cluster_leverage(signal_directions @ inverse_factor),
    )


def _compute_random_effect_factor(model: SolvedModel) -> tuple[np.ndarray, tuple[tuple[int, float], ...]]:
    """Compute a factor of the random effects' whitened score covariance, and each set's column count and dof."""
    absorbed = model.working_model.absorbed
    factors = [np.empty((len(model.solution.covariance_factor), 0))]
    blocks = []
    for covariance, level_count in absorbed.compute_random_effect_score_covariances() if absorbed else []:
        whitened = model.whitening.T @ covariance[:-1, :-1] @ model.whitening
        factor = np.sqrt(model.solution.noise_variance) * compute_low_rank_factor(whitened, 1e-9)
        dof = max(level_count - min(whitened.trace(), level_count / 2), 1.0)
        factors.append(factor)
        blocks.append((factor.shape[1], dof))
    return np.hstack(factors), tuple(blocks)
