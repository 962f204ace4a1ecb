"""The default reducer."""

from dataclasses import replace
from typing import Annotated

from slopewise.estimators.reducers.base import BasisEstimate, Reducer
from slopewise.estimators.reducers.constraints import BOOLEAN
from slopewise.reduction.central import fit_central_subspace, order_basis_by_importance
from slopewise.reduction.response import ResponseMatrix
from slopewise.reduction.screening import estimate_screened_initial_basis
from slopewise.reduction.subspaces import WhitenedData
from slopewise.reduction.surfaces import build_regression_targets


class CentralSubspace(Reducer):
    """The directions on which the response's distribution depends: its mean, its spread or its shape.

    Smooth regressions of the response's ranks, location and scale share the directions.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    shrink : bool, default=True
        Whether to shrink the loadings, as far as the data support, under a spike-and-slab prior.
    """

    shrink: Annotated[bool, BOOLEAN] = True

    def _estimate_basis(self, data: WhitenedData, response: ResponseMatrix, dimension: int | None) -> BasisEstimate:
        targets = build_regression_targets(response)
        max_dimension = min(self.max_components, data.z.shape[1])
        initial_basis = estimate_screened_initial_basis(data, targets, dimension)
        fit, criterion = fit_central_subspace(
            data, targets, dimension, max_dimension, self.shrink, initial_basis, self.n_jobs
        )
        return order_basis_by_importance(fit), criterion

    def _get_bootstrap_estimator(self) -> Reducer:
        # With shrinkage, every refit would set a small loading to zero, so its interval would be far too short.
        return replace(self, shrink=False)
