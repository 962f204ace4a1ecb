"""Score tests for the Cox model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
lazy from scipy.optimize import minimize

from slopewise.covariance.random_effects import compute_random_effect_terms
from slopewise.covariance.selection import get_covariance_estimator
from slopewise.errors import InputError
from slopewise.families.cox import get_risk_sets
from slopewise.fitting.baseline_hazard import RiskSetMoments
from slopewise.fitting.gram import build_normal_equations
from slopewise.fitting.omitted_pairs import ExtendedDesign
from slopewise.inference.column_split import ColumnSplit
from slopewise.inference.null_smoothing import refit_null_priors
from slopewise.inference.score_test import ScoreTest, ScoreTestResult
from slopewise.limits import SCORE_COST_BUDGET, SMALL_DATA_MAX_ROWS
from slopewise.linalg.dense import (
    BlockTransforms,
    assemble_block_transforms,
    compute_inverse_factor,
    extract_submatrix,
    transform_gram,
)
from slopewise.linalg.unit_sums import sum_by_unit
from slopewise.progress import track_progress
from slopewise.terms.anova import AnovaBasis

# A null fit has converged when no entry of its gradient exceeds this many standard errors.
_GRADIENT_TOLERANCE = 0.05
# A null fit that needs this many L-BFGS iterations raises an error.
_MAX_NULL_ITERATIONS = 500
# Risks relative to the largest are kept above exp(-this), so that no risk set is empty by underflow.
_MAX_LOG_RISK_RANGE = 200.0
# If the range of η(null fit) − η(full fit) exceeds this, the information is recomputed at the null fit, if affordable.
_MAX_ETA_CHANGE = 2.0
# With many events, the quadratic approximation at the full fit is accepted if that range is below this.
_NEAR_ETA_CHANGE = 1.0
# The approximation is also accepted if it gives a p-value below this.
_DECISIVE_P_VALUE = 1e-100
# Each fixed-point iteration for the leverages multiplies their error by their mean, so few are needed.
_LEVERAGE_ITERATIONS = 4


class CoxScoreTester:
    """Score tests in the design whose columns are `functions` of `basis`, which extends the basis of `design.fit`.

    The score and its covariance are evaluated at each null model's maximum. The information only weights the tested
    functions, so it is the full fit's unless the two fits differ much.
    """

    def __init__(self, design: ExtendedDesign, basis: AnovaBasis, functions: BlockTransforms) -> None:
        fit = design.fit
        estimator = get_covariance_estimator(fit)
        equations = build_normal_equations(basis, fit.working_model, fit.rows, fit.linear_predictor, fit)
        working_model = replace(fit.working_model, absorbed=equations.absorbed)
        chunk = fit.rows.collect_rows()
        self._chunk = chunk
        self._noise = fit.noise
        self._units = estimator.units
        self._unit_starts = estimator.units.find_start_indices(chunk)
        self._design = working_model.build_design(basis, chunk.x)
        self._offset = working_model.compute_absorbed_offset(chunk)
        self._full_eta = fit.linear_predictor.evaluate(chunk)
        self._weights = chunk.weights / working_model.mean_weight
        self._functions = assemble_block_transforms(basis.size, functions)
        self._gram = transform_gram(equations.gram, functions)
        self._random_effects = compute_random_effect_terms(equations.absorbed, functions, fit.solution.noise_variance)
        has_many_events = fit.noise.row_count * basis.informative_fraction > SMALL_DATA_MAX_ROWS
        self._can_use_quadratic_approximation = has_many_events and estimator.is_model_based and not equations.absorbed

    def test_splits(self, splits: Sequence[ColumnSplit]) -> list[ScoreTestResult]:
        """Run the score test of each split."""
        return [
            self._test_split(refit_null_priors(self._gram, split, self._noise))
            for split in track_progress(splits, "Testing", len(splits))
        ]

    def _test_split(self, split: ColumnSplit) -> ScoreTestResult:
        columns = split.columns[:-1]
        gram = extract_submatrix(self._gram, split.columns)
        if self._can_use_quadratic_approximation:
            result = self._test_with_quadratic_approximation(split, gram)
            if result is not None:
                return result

        null_coefficients = self._fit_null_model(split, gram)
        eta, _, gradient = self._evaluate_log_partial_likelihood(split.null_columns, null_coefficients)
        if np.ptp(eta - self._full_eta) > _MAX_ETA_CHANGE and len(eta) * len(columns) ** 2 < SCORE_COST_BUDGET:
            design = self._design.matvec(self._functions[:, columns])
            information = RiskSetMoments(self._chunk, design, eta, self._weights).compute_weighted_information(1)
            # The partial likelihood has no information on the intercept, column 0, so it retains the full fit's entry.
            information[0, 0] += gram[0, 0]
            gram[:-1, :-1] = information + extract_submatrix(self._random_effects.penalty, columns)
        # Make `gram` describe the quadratic that has this curvature and the exact gradient at the null fit.
        gram[-1, :-1] = gram[:-1, -1] = gram[:-1, : len(null_coefficients)] @ null_coefficients + gradient[columns]
        test = ScoreTest(gram, split, self._noise, units=self._units)

        directions = self._design.matvec(self._functions[:, columns] @ test.projection)
        null_moments = RiskSetMoments(self._chunk, directions, eta, self._weights)
        inflation = max(self._compute_leverage_inflation(split, gram, eta), self._noise.incidental_effect)
        row_scores = null_moments.compute_score_residuals() * np.sqrt(inflation)
        deficit = null_moments.compute_weighted_information(2) * inflation - row_scores.T @ row_scores
        return test.compute_p_value_and_statistic(
            test.build_moments(sum_by_unit(row_scores, self._unit_starts), deficit),
            pooled_covariance=None,
            random_effect_covariance=split.restrict_covariance(self._random_effects.score_covariance),
            random_effect_dof=self._random_effects.dof,
            is_deficit_model_based=self._units.are_single_rows,
        )

    def _test_with_quadratic_approximation(self, split: ColumnSplit, gram: np.ndarray) -> ScoreTestResult | None:
        """Test with the quadratic at the full fit, or return None if the null fit is far and the result indecisive."""
        test = ScoreTest(gram, split, self._noise, units=self._units)
        direction_count = len(test.score)
        empty_moments = test.build_moments(np.empty((0, direction_count)), np.zeros((direction_count, direction_count)))
        result = test.compute_p_value_and_statistic(empty_moments, pooled_covariance=gram[:-1, :-1])
        null_eta = self._design.matvec(self._functions[:, split.null_columns] @ test.null_coefficients)
        if result.p_value < _DECISIVE_P_VALUE or np.ptp(null_eta - self._full_eta) < _NEAR_ETA_CHANGE:
            return result
        return None

    def _compute_leverage_inflation(self, split: ColumnSplit, gram: np.ndarray, eta: np.ndarray) -> float:
        """Compute 1/(1 − h), where h is the rows' mean leverage in the null model, weighted by their information.

        Projecting the null columns out of a tested function shrinks it by that fraction, but not the martingale
        residuals. A row with information w is taken to have the leverage wq/(1 + wq), for the q that gives the edf.
        """
        inverse_factor = _compute_null_inverse_factor(split, gram)
        edf = len(split.null_columns) - 1 - split.null_precision @ np.sum(inverse_factor**2, axis=1)
        risk = np.exp(eta)
        information = self._weights * risk * get_risk_sets(self._chunk).estimate_baseline_hazards(risk).cumulative
        leverage = np.zeros(len(risk))
        for _ in range(_LEVERAGE_ITERATIONS):
            odds = information * max(edf, 0.0) / (information @ (1 - leverage))
            leverage = odds / (1 + odds)
        return float(information.sum() / (information @ (1 - leverage)))

    def _evaluate_log_partial_likelihood(
        self, columns: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Return η, the log partial likelihood less the random effects' penalty, and its gradient in all columns."""
        eta = self._design.matvec(self._functions[:, columns] @ coefficients) + self._offset
        eta = np.maximum(eta - eta.max(), -_MAX_LOG_RISK_RANGE)
        risk = np.exp(eta)
        risk_sets = get_risk_sets(self._chunk)
        hazards = risk_sets.estimate_baseline_hazards(risk)
        log_likelihood = (self._weights * risk_sets.event) @ eta - hazards.log_risk_sum / self._chunk.weights.mean()
        martingale_residuals = risk_sets.event - risk * hazards.cumulative
        gradient = self._design.sum_weighted_rows(self._weights * martingale_residuals)[0] @ self._functions

        penalty = self._random_effects.penalty
        penalty_gradient = penalty[:, columns] @ coefficients - penalty[:, -1]
        log_likelihood -= (coefficients @ penalty_gradient[columns] - penalty_gradient[-1]) / 2
        return eta, float(log_likelihood), gradient - penalty_gradient[:-1]

    def _fit_null_model(self, split: ColumnSplit, gram: np.ndarray) -> np.ndarray:
        """Return the coefficients that maximize the null model's penalized partial likelihood.

        L-BFGS runs in coordinates that `gram` whitens.
        """
        inverse_factor = _compute_null_inverse_factor(split, gram)

        def compute_loss_and_gradient(whitened_coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = inverse_factor @ whitened_coefficients
            _, log_likelihood, gradient = self._evaluate_log_partial_likelihood(split.null_columns, coefficients)
            penalty_gradient = split.null_precision * coefficients
            loss = coefficients @ penalty_gradient / 2 - log_likelihood
            return loss, (penalty_gradient - gradient[split.null_columns]) @ inverse_factor

        start = gram[-1, : len(split.null_columns)] @ inverse_factor
        options = {"gtol": _GRADIENT_TOLERANCE, "ftol": 0.0, "maxiter": _MAX_NULL_ITERATIONS}
        result = minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
        if result.nit >= _MAX_NULL_ITERATIONS:
            raise InputError(
                f"The null model of a test did not converge in {_MAX_NULL_ITERATIONS} iterations: the predictors "
                "almost determine the order of the events. Use fewer predictors, or make their terms 'linear'."
            )
        return inverse_factor @ result.x


def _compute_null_inverse_factor(split: ColumnSplit, gram: np.ndarray) -> np.ndarray:
    """Compute L such that LLᵀ is the inverse of the null model's penalized Hessian."""
    null_count = len(split.null_columns)
    return compute_inverse_factor(gram[:null_count, :null_count] + np.diag(split.null_precision))
