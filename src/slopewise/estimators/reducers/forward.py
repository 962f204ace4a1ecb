"""Reducers that fit local linear regressions on the directions."""

from typing import Annotated

import numpy as np

from slopewise.estimators.reducers.base import BasisEstimate, Reducer, RowLimit
from slopewise.estimators.reducers.constraints import make_integer_constraint
from slopewise.reduction.mave import estimate_mave_basis, select_dimension_by_cross_validation
from slopewise.reduction.response import ResponseMatrix, encode_one_hot
from slopewise.reduction.subspaces import WhitenedData, standardize_columns

# The number of projections of a multivariate response that are fitted. Each adds `n_slices` regressions.
MAX_SLICED_RESPONSES = 8


class MAVE(Reducer):
    """Minimum average variance estimation. It finds the directions of the mean, and not those of the spread.

    Parameters
    ----------
    n_components, random_state, max_components, screen, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    max_rows : int or None, default=10000
        The size of the random sample that is fitted if there are more rows. None fits them all.
    """

    max_rows: RowLimit = 10_000

    _max_predictors = 100

    def _build_targets(self, response: ResponseMatrix) -> np.ndarray:
        """Return the columns that the local linear regressions predict."""
        return standardize_columns(response.values)

    def _estimate_basis(self, data: WhitenedData, response: ResponseMatrix, dimension: int | None) -> BasisEstimate:
        targets = self._build_targets(response)
        if dimension is not None:
            return estimate_mave_basis(data.z, targets, dimension), None
        max_dimension = min(self.max_components, data.z.shape[1])
        criterion = select_dimension_by_cross_validation(data.z, targets, max_dimension, self.n_jobs)
        return estimate_mave_basis(data.z, targets, max(criterion.best_dimension, 1)), criterion


class SlicedRegression(MAVE):
    """Sliced regression: MAVE on the indicators of slices, which detects any change in the response's distribution.

    Parameters
    ----------
    n_components, random_state, max_components, screen, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    max_rows : int or None, default=10000
        The size of the random sample that is fitted if there are more rows. None fits them all.
    n_slices : int, default=5
        The largest number of slices of the response.
    """

    n_slices: Annotated[int, make_integer_constraint(2)] = 5

    def _build_targets(self, response: ResponseMatrix) -> np.ndarray:
        label_arrays = response.compute_slice_labels(self.n_slices)[:MAX_SLICED_RESPONSES]
        return np.hstack([encode_one_hot(slice_labels) for slice_labels in label_arrays])
