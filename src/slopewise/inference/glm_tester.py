"""Score tests for models with a row-wise likelihood, and the passes over the rows that they need.

A hypothesis needs its null model's residuals only for the influential rows. The other rows enter through sums that all
hypotheses share, so the cost stays that of one pass.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from slopewise.covariance.coefficients import build_unwinsorized_model
from slopewise.covariance.influence import split_influential_rows
from slopewise.covariance.leverage import Leverage, compute_row_leverage
from slopewise.covariance.random_effects import compute_random_effect_terms
from slopewise.covariance.sandwich import adjust_residuals_by_row
from slopewise.covariance.selection import get_covariance_estimator
from slopewise.data.rows import Chunk, ChunkCache
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.gram import build_normal_equations
from slopewise.fitting.omitted_pairs import ExtendedDesign
from slopewise.fitting.reference_gram import compute_working_gram
from slopewise.fitting.working_model import WorkingModel
from slopewise.inference.column_split import ColumnSplit
from slopewise.inference.common_null import CommonNullReduction
from slopewise.inference.null_smoothing import refit_null_priors
from slopewise.inference.score_test import ScoreMoments, ScoreTest, ScoreTestResult
from slopewise.linalg.dense import BlockTransforms, compute_cholesky, extract_submatrix, solve_cholesky, transform_gram
from slopewise.progress import track_progress
from slopewise.smoothing.newton import DampedNewton
from slopewise.terms.anova import AnovaBasis

# The number of hypotheses that share one pass over the rows.
_HYPOTHESIS_BATCH_SIZE = 16
# After this many Newton iterations a null fit is used as it is.
_MAX_NULL_ITERATIONS = 25
# A null fit has converged when a step is below this, in squared standard errors.
_NULL_STEP_TOLERANCE = 0.05


class _ChunkDesign(NamedTuple):
    """A chunk's transposed [design, response] as `columns`, of shape (column count + 1, rows).

    For least squares it is weighted and whitened, and `full_model_residuals` is set if the covariance estimator allows.
    """

    columns: np.ndarray
    full_model_residuals: np.ndarray | None = None


def compute_residual_skewness(fit: Fit, working_model: WorkingModel) -> float:
    """Compute Σe³/Σe², the slope of e² on e, for the fit's weighted residuals e under `working_model`."""

    def sum_cubes_and_squares(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        residuals = working_model.compute_weighted_residuals(chunk, fit.linear_predictor.evaluate(chunk))
        return np.array([residuals**2 @ residuals, residuals @ residuals])

    sum_of_cubes, sum_of_squares = fit.map_reduce(sum_cubes_and_squares)
    return float(sum_of_cubes / (sum_of_squares + 1e-300))


class GlmScoreTester:
    """Score tests in the design whose columns are `functions` of `basis`, which extends that of `design.fit`."""

    def __init__(self, design: ExtendedDesign, basis: AnovaBasis, functions: BlockTransforms) -> None:
        fit = design.fit
        self._basis = basis
        self._functions = functions
        self._noise = fit.noise
        self._estimator = get_covariance_estimator(fit)
        self._full_model = build_unwinsorized_model(fit.linear_predictor, fit.partialled_model, fit.noise, fit.solution)

        # In skewed noise, estimated variance weights favor rows with low residuals, so tests would reject too often.
        unweighted_model = fit.working_model
        if unweighted_model.precision or unweighted_model.winsorized_response:
            unweighted_model = replace(unweighted_model, precision=None, winsorized_response=None)
        shares_weights = unweighted_model == design.unweighted_model and not basis.groupings
        reference = design.unweighted_equations.reference if shares_weights else None
        equations = build_normal_equations(
            basis, unweighted_model, fit.rows, fit.linear_predictor, fit, reference=reference
        )
        self._working_model = replace(unweighted_model, absorbed=equations.absorbed)
        self._gram = transform_gram(equations.gram, functions)
        self._skewness = compute_residual_skewness(fit, unweighted_model)
        self._random_effects = compute_random_effect_terms(equations.absorbed, functions, fit.solution.noise_variance)

        self._influential_rows, pooled_covariance = split_influential_rows(
            fit, basis, self._working_model, self._estimator.units, fit.solution.edf
        )
        self._pooled_covariance = None if pooled_covariance is None else transform_gram(pooled_covariance, functions)
        # The part of the Gram matrix that is not recomputed at each null fit.
        self._fixed_gram = self._random_effects.penalty
        if pooled_covariance is not None and not self._working_model.family.is_least_squares:
            influential_gram = compute_working_gram(
                basis, self._working_model, self._influential_rows, fit.linear_predictor
            )
            self._fixed_gram = self._gram - transform_gram(influential_gram, functions)

    def test_splits(self, splits: Sequence[ColumnSplit]) -> list[ScoreTestResult]:
        """Run the score test of each split."""
        is_least_squares = self._working_model.family.is_least_squares
        test_batch = self._test_least_squares_batch if is_least_squares else self._test_glm_batch
        batches = list(batched(splits, _HYPOTHESIS_BATCH_SIZE, strict=False))
        results = []
        for batch in track_progress(batches, "Testing", len(batches)):
            results += test_batch([refit_null_priors(self._gram, split, self._noise) for split in batch])
        return results

    def _test_least_squares_batch(self, splits: Sequence[ColumnSplit]) -> list[ScoreTestResult]:
        """Test `splits` with the columns that their null models have in common integrated out."""
        reduction = CommonNullReduction(self._gram, splits)
        tests = [
            ScoreTest(
                extract_submatrix(reduction.gram, split.columns),
                split,
                self._noise,
                reduction.get_marginalized_columns(split),
                self._estimator.units,
            )
            for split in reduction.splits
        ]
        compute_moments = partial(self._compute_least_squares_moments, reduction, tests)
        moments = self._influential_rows.map_reduce(compute_moments, _add_lists)
        return self._compute_results(
            tests,
            moments,
            reduction.residualize_cross_products(self._pooled_covariance),
            reduction.residualize_cross_products(self._random_effects.score_covariance),
        )

    def _test_glm_batch(self, splits: Sequence[ColumnSplit]) -> list[ScoreTestResult]:
        """Test `splits`, each in the least-squares problem that is linearized at its null fit."""
        null_fits = self._fit_null_models(splits)
        grams = self._compute_grams_at_null_fits(null_fits, [split.columns for split in splits])
        tests = [
            ScoreTest(gram, split, self._noise, units=self._estimator.units)
            for gram, split in zip(grams, splits, strict=True)
        ]
        moment_functions = [
            partial(self._compute_moments_at_null_fit, test, null_coefficients)
            for test, null_coefficients in zip(tests, null_fits, strict=True)
        ]
        moments = self._sum_over_influential_rows(moment_functions)
        return self._compute_results(tests, moments, self._pooled_covariance, self._random_effects.score_covariance)

    def _compute_results(
        self,
        tests: Sequence[ScoreTest],
        moments: Sequence[ScoreMoments],
        pooled_covariance: np.ndarray | None,
        random_effect_covariance: np.ndarray | None,
    ) -> list[ScoreTestResult]:
        """Compute each test's result. The covariances are in the columns that the tests' splits index."""
        results = []
        for test, test_moments in zip(tests, moments, strict=True):
            pooled_part = test.split.restrict_covariance(pooled_covariance)
            random_effect_part = test.split.restrict_covariance(random_effect_covariance)
            dof = self._random_effects.dof
            results.append(test.compute_p_value_and_statistic(test_moments, pooled_part, random_effect_part, dof))
        return results

    def _compute_least_squares_moments(
        self, reduction: CommonNullReduction, tests: Sequence[ScoreTest], chunk: Chunk
    ) -> list[ScoreMoments]:
        design = self._get_chunk_design(chunk)
        unit_starts = self._estimator.units.find_start_indices(chunk)
        residualized_columns, common_hat_factor = reduction.residualize_design(design.columns)
        common_leverage = Leverage.from_factor(common_hat_factor, unit_starts)
        residual_inflation = self._compute_residual_inflation(chunk)
        moments = []
        for test in tests:
            columns = residualized_columns[test.split.columns]
            test_moments = test.compute_score_moments(
                columns[:-1].T,
                columns[-1],
                unit_starts,
                full_model_residuals=design.full_model_residuals,
                marginalized_leverage=common_leverage,
                residual_inflation=residual_inflation,
                skewness=self._skewness,
            )
            moments.append(test_moments)
        return moments

    def _compute_moments_at_null_fit(
        self, test: ScoreTest, null_coefficients: np.ndarray, chunk: Chunk, design: _ChunkDesign
    ) -> ScoreMoments:
        columns = design.columns[test.split.columns]
        null_eta = null_coefficients @ columns[: len(null_coefficients)]
        columns = self._whiten_columns(chunk, columns, null_eta)
        trial_residual_rms = None
        if self._noise.trial_count:
            offset = self._working_model.compute_absorbed_offset(chunk)
            trial_residual_rms = self._working_model.compute_trial_residual_rms(chunk, null_eta + offset)
        return test.compute_score_moments(
            columns[:-1].T,
            columns[-1],
            self._estimator.units.find_start_indices(chunk),
            trial_residual_rms=trial_residual_rms,
            residual_inflation=self._compute_residual_inflation(chunk),
            skewness=self._skewness,
        )

    def _fit_null_models(self, splits: Sequence[ColumnSplit]) -> list[np.ndarray]:
        """Fit each null model's coefficients by Newton's method, from its solution under the full fit's weights."""
        column_sets = [np.append(split.null_columns, -1) for split in splits]
        solvers = [
            DampedNewton(_solve_null_equations(extract_submatrix(self._gram, columns), split), _NULL_STEP_TOLERANCE)
            for columns, split in zip(column_sets, splits, strict=True)
        ]
        noise_variance = self._full_model.solution.noise_variance
        unconverged = list(range(len(splits)))
        for _ in range(_MAX_NULL_ITERATIONS):
            null_fits = [solvers[k].coefficients for k in unconverged]
            grams = self._compute_grams_at_null_fits(null_fits, [column_sets[k] for k in unconverged])
            for k, gram in zip(unconverged.copy(), grams, strict=True):
                solution = _solve_null_equations(gram, splits[k])
                step_scales = self._working_model.compute_newton_step_scales(gram[0, 0], noise_variance)
                has_converged = solvers[k].take_step(solution, gram[:-1, :-1], *step_scales)
                if has_converged:
                    unconverged.remove(k)
            if not unconverged:
                break
        return [solver.coefficients for solver in solvers]

    def _compute_grams_at_null_fits(
        self, null_fits: Sequence[np.ndarray], column_sets: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Compute the Gram matrix of each of `column_sets`, linearized at the coefficients of its leading columns."""
        gram_functions = [
            partial(self._compute_chunk_gram, null_coefficients, columns)
            for null_coefficients, columns in zip(null_fits, column_sets, strict=True)
        ]
        grams = []
        for products, columns in zip(self._sum_over_influential_rows(gram_functions), column_sets, strict=True):
            if products.ndim == 1:
                gram = extract_submatrix(self._gram, columns)
                gram[-1] = gram[:, -1] = products + self._fixed_gram[-1, columns]
            else:
                gram = products + extract_submatrix(self._fixed_gram, columns)
            grams.append(gram)
        return grams

    def _compute_chunk_gram(
        self, null_coefficients: np.ndarray, column_indices: np.ndarray, chunk: Chunk, design: _ChunkDesign
    ) -> np.ndarray:
        """Compute one chunk's Gram matrix or, if the weights are constant, only the response's row of it."""
        columns = design.columns[column_indices]
        null_eta = null_coefficients @ columns[: len(null_coefficients)]
        whitened = self._whiten_columns(chunk, columns, null_eta)
        return whitened @ (whitened[-1] if self._working_model.family.has_constant_weights else whitened.T)

    def _sum_over_influential_rows[T](self, summands: Sequence[Callable[[Chunk, _ChunkDesign], T]]) -> list[T]:
        """Sum each of `summands` over the chunks, all in one pass."""

        def evaluate_summands(chunk: Chunk) -> list[T]:
            design = self._get_chunk_design(chunk)
            return [summand(chunk, design) for summand in summands]

        return self._influential_rows.map_reduce(evaluate_summands, _add_lists)

    @cached_property
    def _get_chunk_design(self) -> Callable[[Chunk], _ChunkDesign]:
        """`_build_chunk_design`, with its result cached if there is only one chunk."""
        if len(self._influential_rows.readers) == 1:
            return ChunkCache(self._build_chunk_design)
        return self._build_chunk_design

    def _build_chunk_design(self, chunk: Chunk) -> _ChunkDesign:
        basis_columns = self._working_model.build_design(self._basis, chunk.x).to_matrix().T
        blocks = [transform.T @ basis_columns[indices] for indices, transform in self._functions]
        columns = np.concatenate([*blocks, chunk.y[None]])
        if not self._working_model.family.is_least_squares:
            return _ChunkDesign(columns)
        residuals = self._compute_full_model_residuals(chunk) if self._estimator.allows_residual_mixing else None
        return _ChunkDesign(self._whiten_columns(chunk, columns, None), residuals)

    def _compute_full_model_residuals(self, chunk: Chunk) -> np.ndarray:
        """Compute the full model's residuals, adjusted for each row's leverage, which is large in a small level."""
        hat_factor, _ = self._full_model.compute_hat_factor_and_residuals(chunk)
        eta = self._full_model.linear_predictor.evaluate(chunk)
        residuals = self._working_model.compute_weighted_residuals(chunk, eta) * self._compute_residual_inflation(chunk)
        noise_variance = self._full_model.solution.noise_variance
        return adjust_residuals_by_row(residuals, compute_row_leverage(hat_factor), noise_variance, self._noise)

    def _whiten_columns(self, chunk: Chunk, columns: np.ndarray, eta: np.ndarray | None) -> np.ndarray:
        """Return the transposed [design, working response], weighted at `eta` and whitened. Overwrites `columns`."""
        offset = self._working_model.compute_absorbed_offset(chunk)
        weights, response = self._working_model.compute_working_weights_and_response(
            chunk, None if eta is None else eta + offset
        )
        columns[-1] = response - offset
        if weights is not None:
            columns *= np.sqrt(weights)
        return np.ascontiguousarray(self._working_model.whiten(chunk, columns.T).T)

    def _compute_residual_inflation(self, chunk: Chunk) -> np.ndarray | float:
        """Compute the factors that undo the shrinkage of the residuals by absorbed group effects."""
        if not self._working_model.absorbed:
            return 1.0
        return self._working_model.compute_residual_inflation(chunk, self._full_model.linear_predictor.evaluate(chunk))


def _solve_null_equations(gram: np.ndarray, split: ColumnSplit) -> np.ndarray:
    """Solve the null model's penalized normal equations, from the `gram` matrix of [null columns, response]."""
    return solve_cholesky(compute_cholesky(gram[:-1, :-1] + np.diag(split.null_precision)), gram[:-1, -1])


def _add_lists[T](first: list[T], second: list[T]) -> list[T]:
    return list(map(operator.add, first, second, strict=True))
