"""Score tests of whether the response is independent of a predictor, given a subspace of the other predictors."""

import numpy as np
from scipy.special import chdtrc

from slopewise.reduction.parallel import map_in_threads
from slopewise.reduction.refinement import SubspaceProblem
from slopewise.reduction.subspaces import standardize_columns, whiten_predictors
from slopewise.reduction.surfaces import JointSurfaceFit, RegressionTargets, fit_null_surfaces

# The null fit starts from the full fit, so it converges in few iterations.
NULL_ITERATIONS = 5
# The sine of the angle between successive bases at which the null fit has converged.
NULL_TOLERANCE = 0.01
# A direction that is shorter than this without the tested predictor consisted of that predictor, and is dropped.
MIN_SINGULAR_VALUE = 0.05
# A standardized column whose residuals are smaller than this duplicates other columns, up to rounding error.
MIN_RESIDUAL_SD = 1e-5


def compute_added_predictor_p_values(
    candidate_columns: np.ndarray, z: np.ndarray, null_fit: JointSurfaceFit
) -> np.ndarray:
    """Compute a p-value for adding each of `candidate_columns` to `null_fit`, a fit on the whitened columns z.

    With ξ a candidate's residual on z and on the fit's smoother, a Bonferroni correction combines three tests: of ξ
    against the fit's residuals, of the magnitude of ξ against them, and of ξ against the current directions' scores.
    """
    rank_regression = null_fit.regressions[0]

    def residualize_on_null_model(columns: np.ndarray) -> np.ndarray:
        linear_residuals = columns - z @ (z.T @ columns) / len(z)
        return rank_regression.smoother.residualize_columns(
            linear_residuals, rank_regression.inverse_eigenvalues[:, -1]
        )

    candidate_residuals = residualize_on_null_model(standardize_columns(candidate_columns))
    magnitudes = residualize_on_null_model(np.log1p(standardize_columns(candidate_residuals) ** 2))
    response_residuals = null_fit.residuals
    component_p_values = [
        _compute_score_test_p_values(candidate_residuals, response_residuals),
        _compute_score_test_p_values(magnitudes, response_residuals),
    ]
    if z.size:
        component_p_values.append(_compute_score_test_p_values(candidate_residuals, null_fit.row_scores))
    p_values = np.minimum(len(component_p_values) * np.min(component_p_values, axis=0), 1)
    return np.where(candidate_residuals.std(axis=0) > MIN_RESIDUAL_SD, p_values, 1.0)


def _compute_score_test_p_values(columns: np.ndarray, row_scores: np.ndarray) -> np.ndarray:
    """Compute, for each column ξ, the χ² p-value for E[Σ ξᵢfᵢ] = 0, where fᵢ is row i of `row_scores`.

    The covariance is estimated as Σ ξᵢ²fᵢfᵢ', and its rank is the degrees of freedom.
    """
    n, score_count = row_scores.shape
    outer_products = (row_scores[:, :, None] * row_scores[:, None, :]).reshape(n, -1)
    covariances = ((columns**2).T @ outer_products).reshape(-1, score_count, score_count)
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    is_nonzero = eigenvalues > 1e-10 * eigenvalues[:, -1:] + 1e-20
    rotated_scores = np.einsum("jab,ja->jb", eigenvectors, columns.T @ row_scores)
    statistics = (rotated_scores**2 / np.where(is_nonzero, eigenvalues, np.inf)).sum(axis=1)
    return chdtrc(np.maximum(is_nonzero.sum(axis=1), 1), statistics)


def compute_conditional_independence_p_values(
    x: np.ndarray, targets: RegressionTargets, loadings: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Compute, for each column j, the p-value of y ⟂ xⱼ given the other columns.

    `loadings`, of shape (p, d), apply to the standardized x and initialize each null fit.
    """

    def compute_column_p_value(column_index: int) -> float:
        tested_column = x[:, [column_index]]
        other_columns = np.delete(x, column_index, axis=1)
        if not other_columns.size:
            return compute_added_predictor_p_values(tested_column, other_columns, fit_null_surfaces(targets))[0]
        data = whiten_predictors(other_columns)
        reduced_basis = data.unwhitening_matrix @ np.delete(loadings, column_index, axis=0)
        singular_vectors, singular_values, _ = np.linalg.svd(reduced_basis, full_matrices=False)
        dimension = max((singular_values > MIN_SINGULAR_VALUE).sum(), 1)
        problem = SubspaceProblem(data, targets)
        initial_fit = problem.fit_from_cold_start(singular_vectors[:, :dimension])
        null_fit = problem.refine_fit(initial_fit, NULL_ITERATIONS, NULL_TOLERANCE)
        return compute_added_predictor_p_values(tested_column, data.z, null_fit.surfaces)[0]

    return np.array(map_in_threads(compute_column_p_value, range(x.shape[1]), n_jobs, "Testing the predictors"))
