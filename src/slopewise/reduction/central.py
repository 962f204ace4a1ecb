"""The search behind `CentralSubspace`: add directions one at a time, from several starts, while a criterion falls."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slopewise.reduction.dimension import DimensionCriterion
from slopewise.reduction.mave import estimate_opg_basis
from slopewise.reduction.parallel import track_top_level_progress
from slopewise.reduction.refinement import SubspaceFit, SubspaceProblem
from slopewise.reduction.subspaces import (
    WhitenedData,
    compute_leading_eigenvectors,
    compute_sorted_eigenpairs,
    select_evenly_spaced_indices,
    standardize_columns,
)
from slopewise.reduction.surfaces import RegressionTargets, WarmStart, fit_null_surfaces, make_cold_start

# The search uses a subsample of this size. Its result is then refined on all rows, in blocks of the same size.
MAX_SEARCH_ROWS = 5000
# Gauss-Newton iterations from each start, before the starts are compared.
TRIAL_ITERATIONS = 2
# Further iterations from the best start.
BEST_START_ITERATIONS = 3
# Iterations of the final fit on all rows.
FINAL_ITERATIONS = 8
# The sine of the angle between successive bases at which a fit within the search has converged.
SEARCH_TOLERANCE = 0.02
# The same, for the final fit.
FINAL_TOLERANCE = 0.004
# The final fit's number of kernel centers, relative to the search's.
FINAL_CENTER_MULTIPLIER = 1.7
# The criterion's penalty for each loading, in units of log n. It doubles if the t model counts the same rows again.
LOADING_PENALTY = 0.65
# Each direction is penalized as this many more loadings, for the degrees of freedom that it adds to the surfaces.
EXTRA_LOADINGS_PER_DIRECTION = 2
# Eigenvectors of each moment matrix that are tried as starts if the leading ones do not lower the criterion.
MAX_START_EIGENVECTORS = 4
# The fallback starts are compared on a subsample of this size.
MAX_TRIAL_ROWS = 1000
# The outer product of gradients (OPG) is the last start. Local gradients are too noisy with more predictors than this.
MAX_OPG_PREDICTORS = 30

# An initial basis, and the initial state of its surfaces.
type StartingPoint = tuple[np.ndarray, WarmStart]


def fit_central_subspace(
    data: WhitenedData,
    targets: RegressionTargets,
    dimension: int | None,
    max_dimension: int,
    shrink: bool = True,
    initial_basis: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> tuple[SubspaceFit, DimensionCriterion | None]:
    """Fit `dimension` directions or, if that is None, select their number up to `max_dimension`.

    The leading columns of `initial_basis` are an additional start at each dimension. Return the fit and, if the
    dimension was selected, its criterion.
    """
    search_rows = select_evenly_spaced_indices(len(data.z), MAX_SEARCH_ROWS)
    search = _StepwiseSearch(SubspaceProblem(data, targets).select_rows(search_rows), initial_basis)
    criterion = None
    for _ in track_top_level_progress(range(dimension or max_dimension), "Finding directions"):
        search.add_direction()
        if dimension is None:
            search.refit_lower_dimensions()
            criterion = search.compute_dimension_criterion()
            # Stop one dimension past the best. If that is dimension 0, stop two past it.
            if len(search.fits) > max(criterion.best_dimension, 1):
                break
    fit = search.fits[-1] if criterion is None else search.fits[max(criterion.best_dimension, 1) - 1]
    return _refine_on_all_rows(SubspaceProblem(data, targets, shrink=shrink), fit, n_jobs), criterion


def refine_basis_to_local_optimum(problem: SubspaceProblem, basis: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return the local optimum of `problem` that is reached from `basis`, such as another method's estimate."""
    search_rows = select_evenly_spaced_indices(len(problem.data.z), MAX_SEARCH_ROWS)
    initial_fit = problem.select_rows(search_rows).fit_from_cold_start(basis)
    return _refine_on_all_rows(problem, initial_fit, n_jobs).basis


def _refine_on_all_rows(problem: SubspaceProblem, initial_fit: SubspaceFit, n_jobs: int | None) -> SubspaceFit:
    """Refine a fit from the search on all rows, with more kernel centers and a tighter tolerance."""
    problem = replace(problem, center_multiplier=FINAL_CENTER_MULTIPLIER)
    block_count = math.ceil(len(problem.data.z) / MAX_SEARCH_ROWS)
    if block_count > 1:
        return problem.refine_fit_in_blocks(initial_fit, block_count, FINAL_ITERATIONS, FINAL_TOLERANCE, n_jobs)
    return problem.refine_fit(initial_fit, FINAL_ITERATIONS, FINAL_TOLERANCE)


def order_basis_by_importance(fit: SubspaceFit) -> np.ndarray:
    """Rotate the basis within its span so that the response's distribution varies most along the first direction."""
    rank_regression = fit.surfaces.regressions[0]
    gradients = rank_regression.gradients.reshape(-1, fit.basis.shape[1])
    _, rotation = compute_sorted_eigenpairs(gradients.T @ gradients)
    return fit.basis @ rotation


def compute_residual_moment_matrices(
    z: np.ndarray, basis: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute two candidate matrices for an additional direction, each of shape (p, p).

    With x the component of z orthogonal to `basis` and r the standardized `residuals`, the first is built from the
    moments E[x r] and E[x r tanh(u)], and the second from E[r xx'].
    """
    n, p = z.shape
    u = z @ basis
    x = z - u @ basis.T
    r = standardize_columns(residuals)
    multipliers = np.column_stack([np.ones(n), standardize_columns(np.tanh(u))])
    first_moments = x.T @ (r[:, :, None] * multipliers[:, None, :]).reshape(n, -1) / n
    # Outlying rows are shrunk towards zero, or they would dominate the second moments.
    x = x / np.sqrt((1 + (x**2).sum(axis=1, keepdims=True) / p) / 2)
    hessians = np.array([(x.T * column) @ x / n for column in r.T])
    return first_moments @ first_moments.T, (hessians @ hessians).sum(axis=0)


class _StepwiseSearch:
    """A forward and backward search over dimensions. `fits[d - 1]` is the best fit so far with d directions."""

    def __init__(self, problem: SubspaceProblem, initial_basis: np.ndarray | None) -> None:
        self.problem = problem
        self.z = problem.data.z
        self.targets = problem.targets
        self.initial_basis = initial_basis
        self.fits: list[SubspaceFit] = []
        self.null_deviance = fit_null_surfaces(self.targets).deviance
        empty_basis = np.empty((self.z.shape[1], 0))
        self.marginal_moments = compute_residual_moment_matrices(self.z, empty_basis, self.targets.ranks)

    def compute_penalized_deviance(self, fit: SubspaceFit) -> float:
        """Compute the leave-one-out deviance plus penalties for the free loadings and the selection of predictors."""
        d = fit.basis.shape[1]
        loading_count = d * (max(fit.prior.inclusion_probabilities.sum() - d, 0) + EXTRA_LOADINGS_PER_DIRECTION)
        penalty = LOADING_PENALTY * np.log(len(self.z)) * loading_count + 2 * fit.prior.selection_entropy
        likelihood_count = 2 if self.targets.continuous.size else 1
        return fit.surfaces.deviance + likelihood_count * penalty

    def compute_dimension_criterion(self) -> DimensionCriterion:
        """Compute the penalized deviance of each dimension from 0 up, relative to the minimum."""
        deviances = np.array([self.null_deviance, *map(self.compute_penalized_deviance, self.fits)])
        rule = "penalised leave-one-out deviance, above its least"
        return DimensionCriterion(rule, np.arange(len(deviances)), deviances - deviances.min())

    def add_direction(self) -> None:
        """Append a fit with one more direction. Try the fallback starts if the primary ones raise the criterion."""
        dimension = len(self.fits) + 1
        starting_points = self._generate_starting_points()
        primary_count = 3 if self.fits else 2
        initial_fits = [self.problem.fit_at_basis(*next(starting_points)) for _ in range(primary_count)]
        if self.initial_basis is not None and self.initial_basis.shape[1] >= dimension:
            initial_fits.append(self.problem.fit_from_cold_start(self.initial_basis[:, :dimension]))
        fit = self._refine_best_start(self.problem, initial_fits)

        previous_deviance = self.compute_penalized_deviance(self.fits[-1]) if self.fits else self.null_deviance
        if self.compute_penalized_deviance(fit) > previous_deviance:
            fallback_points = list(starting_points)
            if fallback_points:
                fallback_fit = self._select_fallback_start(fallback_points, fit)
                fit = self._refine_best_start(self.problem, [fit, fallback_fit])
        self.fits.append(fit)

    def _select_fallback_start(self, starting_points: list[StartingPoint], primary_fit: SubspaceFit) -> SubspaceFit:
        """Return the fit from the best of `starting_points`.

        Fallback starts are seldom the best, so they are compared on a subsample and only one is fitted to all the
        search's rows, with the residuals and scales of `primary_fit` as its warm start.
        """
        trial_rows = select_evenly_spaced_indices(len(self.z), MAX_TRIAL_ROWS)
        trial_problem = self.problem.select_rows(trial_rows)
        trial_fits = []
        for basis, warm_start in starting_points:
            initial_fit = trial_problem.fit_at_basis(basis, warm_start.select_rows(trial_rows))
            trial_fits.append(trial_problem.refine_fit(initial_fit, TRIAL_ITERATIONS, SEARCH_TOLERANCE))
        best_fit = min(trial_fits, key=self.compute_penalized_deviance)
        if len(trial_rows) == len(self.z):
            return best_fit
        warm_start = replace(primary_fit.surfaces.warm_start, metrics=best_fit.surfaces.warm_start.metrics)
        return self.problem.fit_at_basis(best_fit.basis, warm_start, best_fit.prior)

    def refit_lower_dimensions(self) -> None:
        """Improve each lower-dimensional fit, by dropping the least important direction of the next higher one.

        The refits have as many kernel centers as the highest dimension, so that only the number of directions differs.
        """
        for d in range(len(self.fits) - 1, 0, -1):
            current_fit, higher_fit = self.fits[d - 1], self.fits[d]
            problem = replace(self.problem, center_multiplier=(len(self.fits) + 1) / (d + 1))
            truncated_basis = order_basis_by_importance(higher_fit)[:, :d]
            initial_fits = [
                problem.fit_at_basis(truncated_basis, higher_fit.surfaces.warm_start.resize_metrics(d)),
                problem.fit_at_basis(current_fit.basis, current_fit.surfaces.warm_start, current_fit.prior),
            ]
            new_fit = self._refine_best_start(problem, initial_fits)
            self.fits[d - 1] = min(new_fit, current_fit, key=self.compute_penalized_deviance)
            if self.compute_penalized_deviance(self.fits[d - 1]) > self.compute_penalized_deviance(higher_fit):
                break

    def _refine_best_start(self, problem: SubspaceProblem, initial_fits: list[SubspaceFit]) -> SubspaceFit:
        """Refine each of `initial_fits` briefly, then continue with the one of lowest penalized deviance."""
        trial_fits = [problem.refine_fit(fit, TRIAL_ITERATIONS, SEARCH_TOLERANCE) for fit in initial_fits]
        best_fit = min(trial_fits, key=self.compute_penalized_deviance)
        return problem.refine_fit(best_fit, BEST_START_ITERATIONS, SEARCH_TOLERANCE)

    def _generate_starting_points(self) -> Iterator[StartingPoint]:
        """Yield starts with one more direction than the last fit, the most promising first."""
        p, d = self.z.shape[1], len(self.fits)
        cold_start = make_cold_start(self.targets, d + 1)
        if self.fits:
            basis, surfaces = self.fits[-1].basis, self.fits[-1].surfaces
            warm_start = surfaces.warm_start.resize_metrics(d + 1, retained_dimension=d)
            moment_matrices = compute_residual_moment_matrices(self.z, basis, surfaces.residuals)
        else:
            basis = np.empty((p, 0))
            warm_start = cold_start
            moment_matrices = self.marginal_moments
        # Subtracting the projection matrix puts the current directions last among the eigenvectors.
        eigenvector_sets = [compute_sorted_eigenpairs(matrix - basis @ basis.T)[1] for matrix in moment_matrices]
        for k in range(min(MAX_START_EIGENVECTORS, p - d)):
            for eigenvectors in eigenvector_sets:
                yield np.column_stack([basis, eigenvectors[:, k]]), warm_start
            if self.fits and k == 0:
                first_moment_matrix, second_moment_matrix = self.marginal_moments
                yield compute_leading_eigenvectors(first_moment_matrix + second_moment_matrix / 2, d + 1), cold_start
        if p <= MAX_OPG_PREDICTORS:
            trial_rows = select_evenly_spaced_indices(len(self.z), MAX_TRIAL_ROWS)
            yield estimate_opg_basis(self.z[trial_rows], self.targets.ranks[trial_rows], d + 1), cold_start
