"""A Gram matrix with the weights that it was computed under, so that a later pass computes only what has changed."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache, ChunkedRows
from slopewise.fitting.linear_predictor import LinearizationPoint, RowFunction
from slopewise.fitting.working_model import WorkingModel
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.basis import Basis

# A row keeps its reference weight in the Hessian while its weight is within this fraction of that.
_WEIGHT_TOLERANCE = 0.05
# If more than this fraction of the rows are outside that tolerance, a new reference costs less than their updates.
_MAX_UPDATED_FRACTION = 0.4


@dataclass(frozen=True, eq=False)
class ReferenceGram:
    """The Gram `matrix` of the whitened [design, working response] of `basis`, linearized at `point`."""

    basis: AnovaBasis
    working_model: WorkingModel
    rows: ChunkedRows
    point: LinearizationPoint | None
    matrix: np.ndarray

    def has_same_weights(
        self, working_model: WorkingModel, rows: ChunkedRows, point: LinearizationPoint | None
    ) -> bool:
        """Return whether `working_model` at `point` weights and whitens `rows` exactly as in `matrix`."""
        reference_model = self.working_model
        has_same_response = working_model.winsorized_response is reference_model.winsorized_response
        has_same_point = point is self.point and has_same_response
        return (
            rows is self.rows
            and working_model.family is reference_model.family
            and working_model.precision is reference_model.precision
            and working_model.correlation == reference_model.correlation
            and (working_model.family.has_constant_weights or has_same_point)
        )

    def shares_most_columns(self, basis: AnovaBasis) -> bool:
        """Return whether over half of the columns of `basis` are in `matrix`, so that reusing them is the faster."""
        return 2 * len(basis.find_shared_columns(self.basis)[0]) > basis.size

    def has_similar_weights(self, working_model: WorkingModel, rows: ChunkedRows, point: LinearizationPoint) -> bool:
        """Return whether `update_weights` applies, and would visit few enough rows to be the faster."""
        correlation = working_model.correlation
        if rows is not self.rows or correlation != self.working_model.correlation or self.point is None:
            return False
        if correlation and correlation.is_whitening:  # a row's weight then enters its neighbors' products
            return False
        updated_count, row_count = rows.map_reduce(partial(_count_updated_rows, working_model, point, self._weights))
        return bool(updated_count <= _MAX_UPDATED_FRACTION * row_count)

    @cached_property
    def _weights(self) -> RowFunction:
        assert self.point is not None
        return ChunkCache(partial(_compute_weights, self.working_model, self.point))

    def extend(self, basis: AnovaBasis, working_model: WorkingModel, point: LinearizationPoint | None) -> ReferenceGram:
        """Compute the Gram matrix of `basis`, given that `has_same_weights`. Shared columns are reused if they pay."""
        if not self.shares_most_columns(basis):
            matrix = compute_working_gram(basis, working_model, self.rows, point)
            return ReferenceGram(basis, working_model, self.rows, point, matrix)
        old_columns, reused_columns = basis.find_shared_columns(self.basis)
        new_columns = np.setdiff1d(np.arange(basis.size + 1), reused_columns)
        products = self.rows.map_reduce(partial(_compute_chunk_gram, basis, working_model, point, new_columns[:-1]))
        matrix = np.empty((basis.size + 1, basis.size + 1))
        matrix[np.ix_(reused_columns, reused_columns)] = self.matrix[np.ix_(old_columns, old_columns)]
        matrix[:, new_columns] = products
        matrix[new_columns] = products.T
        return ReferenceGram(basis, working_model, self.rows, point, matrix)

    def update_weights(self, working_model: WorkingModel, point: LinearizationPoint) -> np.ndarray:
        """Compute the Gram matrix of a quasi-Newton step from `point`.

        Its score and residual sum of squares at `point` are exact. Its Hessian has each row's reference weight if that
        is within tolerance, and the row's exact weight otherwise.
        """
        gram = self.rows.map_reduce(partial(_compute_gram_update, self.basis, working_model, point, self._weights))
        gram[:-1, :-1] += self.matrix[:-1, :-1]
        return gram


def compute_working_gram(
    basis: Basis, working_model: WorkingModel, rows: ChunkedRows, point: LinearizationPoint | None
) -> np.ndarray:
    """Compute the Gram matrix of the whitened [design, working response], of shape (basis.size + 1, basis.size + 1).

    `point` sets the IRLS weights.
    """
    return rows.map_reduce(partial(_compute_chunk_gram, basis, working_model, point, None))


def _compute_chunk_gram(
    basis: Basis,
    working_model: WorkingModel,
    point: LinearizationPoint | None,
    columns: np.ndarray | None,
    chunk: Chunk,
) -> np.ndarray:
    design, response = working_model.build_least_squares_problem(chunk, basis, point)
    return working_model.compute_whitened_gram(chunk, design, response, columns)


def _compute_weights(working_model: WorkingModel, point: LinearizationPoint, chunk: Chunk) -> np.ndarray:
    return working_model.compute_working_weights(chunk, point.evaluate(chunk))


def _find_updated_rows(weights: np.ndarray, reference_weights: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose weight is outside the tolerance."""
    return ~(np.abs(weights - reference_weights) < _WEIGHT_TOLERANCE * reference_weights)


def _count_updated_rows(
    working_model: WorkingModel, point: LinearizationPoint, get_reference_weights: RowFunction, chunk: Chunk
) -> np.ndarray:
    is_updated = _find_updated_rows(_compute_weights(working_model, point, chunk), get_reference_weights(chunk))
    return np.array([np.count_nonzero(is_updated), len(chunk)])


def _compute_gram_update(
    basis: AnovaBasis,
    working_model: WorkingModel,
    point: LinearizationPoint,
    get_reference_weights: RowFunction,
    chunk: Chunk,
) -> np.ndarray:
    """Compute one chunk's change in the Hessian, with the whole of the response's row and column."""
    fitted, reference_weights = point.evaluate(chunk), get_reference_weights(chunk)
    weights, response = working_model.compute_working_weights_and_response(chunk, fitted)
    assert weights is not None
    hessian_weights = np.where(_find_updated_rows(weights, reference_weights), weights, reference_weights)
    gram = np.zeros((basis.size + 1, basis.size + 1))
    for sign in 1, -1:
        changes = sign * (hessian_weights - reference_weights)
        rows = np.flatnonzero(changes > 0)
        if len(rows):
            design = basis.build_design(np.asfortranarray(chunk.x[rows]), {}).scale_rows(np.sqrt(changes[rows]))
            gram += sign * design.compute_gram(np.zeros(len(rows)))
    residuals = response - fitted
    scores = weights * residuals
    design = basis.build_design(chunk.x, {})
    gram[-1, :-1] = gram[:-1, -1] = design.transpose_matvec(hessian_weights * fitted + scores)
    gram[-1, -1] = hessian_weights @ fitted**2 + scores @ (2 * fitted + residuals)
    return gram
