"""The design matrix at every combination of a set of points and a set of rows, as partial dependence needs."""

from dataclasses import dataclass

import numpy as np

from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.linalg.design_matrix import DesignMatrix


@dataclass(frozen=True)
class CrossedDesign(DesignMatrix):
    """A matrix F whose row for point p and data row i is `point_factors[p] * (row_factors[i] + constant_columns)`.

    That row has the index p·len(row_factors) + i. `constant_columns` is 1 in the columns that depend only on the point,
    where `row_factors` is zero, and 0 in the others.
    """

    point_factors: np.ndarray
    row_factors: BlockSparseDesign
    constant_columns: np.ndarray

    def __len__(self) -> int:
        return len(self.point_factors) * len(self.row_factors)

    def matvec(self, coefficients: np.ndarray) -> np.ndarray:
        """Compute F @ `coefficients`, for a vector or a matrix."""
        if coefficients.ndim > 1:
            return np.column_stack([self.matvec(column) for column in coefficients.T])
        point_coefficients = self.point_factors * coefficients
        # Most terms do not involve the point, so they are evaluated once for all points.
        is_shared = (point_coefficients == point_coefficients[0]).all(axis=0)
        values = self.row_factors.matvec((point_coefficients * ~is_shared).T)
        values += self.row_factors.matvec(point_coefficients[0] * is_shared)[:, None]
        values += point_coefficients @ self.constant_columns
        return values.T.ravel()

    def transpose_matvec(self, row_values: np.ndarray) -> np.ndarray:
        """Compute Fᵀ @ `row_values`, for a vector or a matrix."""
        if row_values.ndim > 1:
            return np.column_stack([self.transpose_matvec(column) for column in row_values.T])
        return self.sum_weighted_rows(row_values, None, len(self.point_factors)).sum(axis=0)

    def sum_weighted_rows(self, weights: np.ndarray, group_indices: np.ndarray | None, group_count: int) -> np.ndarray:
        """Compute Σ weights[k]·F[k] over the rows k of each point, of shape (group_count, columns).

        The signature is that of `BlockSparseDesign.sum_weighted_rows`, but the groups are always the points:
        `group_count` must be their number, and `group_indices` is ignored.
        """
        weights = weights.reshape(group_count, -1)
        row_sums = self.row_factors.transpose_matvec(weights.T).T + np.outer(weights.sum(axis=1), self.constant_columns)
        return self.point_factors * row_sums

    def to_matrix(self) -> np.ndarray:
        row_matrix = self.row_factors.to_matrix() + self.constant_columns
        return (self.point_factors[:, None] * row_matrix).reshape(len(self), len(self.constant_columns))
