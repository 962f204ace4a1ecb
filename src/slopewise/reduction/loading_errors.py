"""Standard errors of a subspace's loadings."""

from collections.abc import Callable

import numpy as np

from slopewise.reduction.central import refine_basis_to_local_optimum
from slopewise.reduction.parallel import compute_bootstrap_replicates
from slopewise.reduction.refinement import SubspaceProblem
from slopewise.reduction.response import ResponseMatrix
from slopewise.reduction.subspaces import WhitenedData, orthonormalize_columns, whiten_predictors
from slopewise.reduction.surfaces import build_regression_targets


def estimate_loading_standard_errors(
    x: np.ndarray,
    response: ResponseMatrix,
    loadings: np.ndarray,
    estimate_basis: Callable[[WhitenedData, ResponseMatrix], np.ndarray],
    resample_count: int,
    seed: int,
    n_jobs: int | None,
) -> np.ndarray:
    """Estimate each loading's error as its bootstrap root mean square error, or its bias if that is larger.

    `loadings` and the result have shape (d, p), and apply to the standardized columns of x.

    Resamples share a method's bias, such as that of inverse moments on skewed predictors, so the bootstrap misses it.
    Smooth regressions on the directions assume nothing about the predictors' distribution, so the distance to their
    nearest optimum estimates that bias.
    """
    data = whiten_predictors(x)
    column_scales = x.std(axis=0)
    basis = data.unwhitening_matrix @ loadings.T

    def compute_aligned_difference(other_loadings: np.ndarray) -> np.ndarray:
        """Subtract `loadings` from `other_loadings`, of shape (p, d), after a Procrustes rotation of the latter.

        The rotation is needed because only the subspace is identified.
        """
        rotation = orthonormalize_columns(other_loadings.T @ data.unwhitening_matrix @ basis)
        return (other_loadings @ rotation).T - loadings

    def compute_resample_difference(row_indices: np.ndarray) -> np.ndarray:
        resample = whiten_predictors(x[row_indices])
        resample_scales = x[row_indices].std(axis=0)
        resample_loadings = resample.whitening_matrix @ estimate_basis(resample, response.select_rows(row_indices))
        scale_ratios = column_scales / np.where(resample_scales > 0, resample_scales, np.inf)
        return compute_aligned_difference(resample_loadings * scale_ratios[:, None])

    differences = compute_bootstrap_replicates(
        compute_resample_difference, len(x), resample_count, seed, n_jobs, "Bootstrapping"
    )
    bootstrap_rmse = np.sqrt(np.mean(np.square(differences), axis=0))
    problem = SubspaceProblem(data, build_regression_targets(response), shrink=False)
    optimal_basis = refine_basis_to_local_optimum(problem, basis, n_jobs)
    bias = compute_aligned_difference(data.whitening_matrix @ optimal_basis)
    return np.maximum(bootstrap_rmse, np.abs(bias))
