"""Selection of the number of directions by resampling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.reduction.parallel import compute_bootstrap_replicates
from slopewise.reduction.subspaces import vector_correlation

# Element k is an estimated basis with k + 1 directions.
type BasesByDimension = list[np.ndarray]


@dataclass(frozen=True, repr=False, eq=False)
class DimensionCriterion:
    """The value of a `criterion`, to be minimized, at each of `dimensions`. `rule` describes it for users."""

    rule: str
    dimensions: np.ndarray
    criterion: np.ndarray

    @property
    def best_dimension(self) -> int:
        return int(self.dimensions[np.argmin(self.criterion)])


def compute_bootstrap_instability(
    bases: BasesByDimension,
    refit_on_rows: Callable[[np.ndarray], BasesByDimension],
    row_count: int,
    resample_count: int,
    seed: int,
    n_jobs: int | None,
) -> np.ndarray:
    """Compute the mean of 1 - q for each of `bases`, where q is its vector correlation with a bootstrap refit.

    `refit_on_rows` maps the row indices of a resample to that resample's bases.
    """
    replicates = compute_bootstrap_replicates(
        refit_on_rows, row_count, resample_count, seed, n_jobs, "Choosing the dimension"
    )
    correlations = [list(map(vector_correlation, bases, replicate, strict=True)) for replicate in replicates]
    return 1 - np.mean(correlations, axis=0)


def compute_ladle_criterion(eigenvalues: np.ndarray, instabilities: np.ndarray) -> DimensionCriterion:
    """Compute the ladle criterion for dimensions 0 to len(instabilities).

    It adds the normalized next eigenvalue, which is large below the true dimension, and the normalized bootstrap
    instability of the eigenvectors, which is large above it.
    """
    instabilities = np.r_[0, instabilities]
    next_eigenvalues = np.r_[eigenvalues, 0][: len(instabilities)]
    criterion = instabilities / (1 + instabilities.sum()) + next_eigenvalues / (1 + next_eigenvalues.sum())
    rule = "ladle (next eigenvalue plus bootstrap instability)"
    return DimensionCriterion(rule, np.arange(len(instabilities)), criterion)
