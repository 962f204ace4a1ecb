"""Reducers that pool the inverse regressions of nearest-neighbor sets."""

from typing import Annotated, ClassVar

import numpy as np

from slopewise.errors import InputError
from slopewise.estimators.reducers.base import BasisEstimate, Reducer
from slopewise.estimators.reducers.constraints import BOOLEAN, LEFT_OPEN_UNIT_INTERVAL, make_integer_constraint
from slopewise.reduction.aggregate import MAX_NEIGHBORS, NeighborhoodAggregator, select_dimension_by_bootstrap
from slopewise.reduction.local import LOCAL_CUME, LOCAL_KIR, LOCAL_SIR
from slopewise.reduction.response import ResponseMatrix
from slopewise.reduction.subspaces import WhitenedData


class _AggregateReducer(Reducer):
    """The base of the aggregate reducers, which differ only in the local candidate matrix, `_local_method`."""

    max_components: Annotated[int, make_integer_constraint(1)] = 5
    n_neighbors: Annotated[int | str, make_integer_constraint(3, "auto")] = "auto"
    krylov_order: Annotated[int | str, make_integer_constraint(1, "auto")] = "auto"
    adaptive: Annotated[bool, BOOLEAN] = True
    keep: Annotated[float, LEFT_OPEN_UNIT_INTERVAL] = 1.0
    n_bootstrap: Annotated[int, make_integer_constraint(2)] = 20

    _local_method: ClassVar[int]
    _max_predictors = 100

    def _estimate_basis(self, data: WhitenedData, response: ResponseMatrix, dimension: int | None) -> BasisEstimate:
        row_count, predictor_count = data.z.shape
        aggregator = self._build_aggregator(row_count, predictor_count)
        scalar_responses = np.ascontiguousarray(response.compute_scalar_responses())
        if dimension is not None:
            return aggregator.estimate_basis(data.z, scalar_responses, dimension), None
        max_dimension = min(self.max_components, predictor_count - 1)
        criterion = select_dimension_by_bootstrap(
            aggregator, data.z, scalar_responses, max_dimension, self.n_bootstrap, self.random_state
        )
        return aggregator.estimate_basis(data.z, scalar_responses, criterion.best_dimension), criterion

    def _build_aggregator(self, row_count: int, predictor_count: int) -> NeighborhoodAggregator:
        """Resolve the "auto" settings for data of this shape, and check `n_neighbors` against it."""
        if self.n_neighbors == "auto":
            neighbor_count = min(4 * predictor_count, row_count // 2)
        else:
            neighbor_count = int(self.n_neighbors)
        max_neighbors = min(row_count - 1, MAX_NEIGHBORS)
        if neighbor_count > max_neighbors:
            raise InputError(f"n_neighbors={neighbor_count} is too large. Give at most {max_neighbors}.")
        krylov_order = 0 if self.krylov_order == "auto" else int(self.krylov_order)
        return NeighborhoodAggregator(
            self._local_method, neighbor_count, krylov_order, self.adaptive, self.keep, self.n_jobs
        )


class AKIRE(_AggregateReducer):
    """Aggregate kernel inverse regression estimation: kernel inverse regression in each row's neighbourhood.

    Parameters
    ----------
    n_components, random_state, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    max_components : int, default=5
        The largest number of directions that n_components="auto" considers.
    n_neighbors : int or "auto", default="auto"
        The number of rows in a neighbourhood. "auto" is 4p, and at most half the rows.
    krylov_order : int or "auto", default="auto"
        The order α of the Σ-envelope. "auto" applies the paper's rule on eigenvalue ratios.
    adaptive : bool, default=True
        Whether to recompute the neighbourhoods along the estimated directions.
    keep : float, default=1.0
        The fraction of the neighbourhoods that is pooled, the strongest first.
    n_bootstrap : int, default=20
        The number of resamples in Ye and Weiss's selection of the dimension.
    """

    _local_method = LOCAL_KIR


class KNNSIR(_AggregateReducer):
    """Aggregate sliced inverse regression: two-slice inverse regression in each row's neighbourhood.

    Parameters
    ----------
    n_components, random_state, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    max_components, n_neighbors, krylov_order, adaptive, keep, n_bootstrap
        As for `AKIRE`.
    """

    _local_method = LOCAL_SIR


class AIME(_AggregateReducer):
    """Aggregate inverse mean estimation: cumulative mean estimation in each row's neighbourhood.

    Parameters
    ----------
    n_components, random_state, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    max_components, n_neighbors, krylov_order, adaptive, keep, n_bootstrap
        As for `AKIRE`.
    """

    _local_method = LOCAL_CUME
