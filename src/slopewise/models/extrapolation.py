"""Rows outside the training data: beyond a predictor's range, or with an unseen level."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slopewise.data.rows import CHUNK_ROWS
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.models.description import DataDescription
from slopewise.terms.bases.basis import Basis, DerivativeOrders


@dataclass(frozen=True)
class UnseenLevelBasis:
    """A wrapper of `basis` that, in rows with an unseen level, averages the design over the `known_levels`.

    A predictor with `parents` is averaged over the levels nested in the row's level of its finest known parent.
    The `separated_levels` have no finite effect, so they are used only if no other level remains.
    """

    basis: Basis
    known_levels: Mapping[int, np.ndarray]
    parents: Mapping[int, Mapping[int, np.ndarray]]
    separated_levels: Mapping[int, np.ndarray]
    kind: ClassVar[str] = ""

    @property
    def size(self) -> int:
        return self.basis.size

    def build_design(self, x: np.ndarray, orders: DerivativeOrders) -> BlockSparseDesign:
        # Parents have fewer levels and come first, so each has a known level when its children are averaged.
        for j in sorted(self.known_levels, key=lambda j: len(self.known_levels[j])):
            is_unseen = ~np.isin(x[:, j], self.known_levels[j])
            if is_unseen.any():
                return self._build_level_averaged_design(x, orders, j, is_unseen)
        return self.basis.build_design(x, orders)

    def _build_level_averaged_design(
        self, x: np.ndarray, orders: DerivativeOrders, predictor_index: int, is_unseen: np.ndarray
    ) -> BlockSparseDesign:
        """Build the design of `x`, averaged over this predictor's allowed levels in the rows that `is_unseen` marks."""
        levels = self.known_levels[predictor_index]
        matrix = np.empty((len(x), self.size))
        matrix[~is_unseen] = self.build_design(x[~is_unseen], orders).to_matrix()
        unseen_rows = np.flatnonzero(is_unseen)
        batch_count = -(-len(unseen_rows) * len(levels) // CHUNK_ROWS)
        for batch in np.array_split(unseen_rows, batch_count):
            is_allowed = self._find_allowed_levels(x[batch], predictor_index)
            row_indices, level_indices = np.nonzero(is_allowed)
            expanded_x = x[batch][row_indices]
            expanded_x[:, predictor_index] = levels[level_indices]
            weights = 1 / is_allowed.sum(axis=1)[row_indices]
            matrix[batch] = self.build_design(expanded_x, orders).sum_weighted_rows(weights, row_indices, len(batch))
        return BlockSparseDesign.from_matrix(matrix)

    def _find_allowed_levels(self, x: np.ndarray, predictor_index: int) -> np.ndarray:
        """Return a mask, of shape (rows, known levels), of the predictor's levels that are consistent with each row."""
        levels = self.known_levels[predictor_index].astype(np.intp)
        is_allowed = np.ones((len(x), len(levels)), bool)
        # A known level of a nested predictor determines its parent's level.
        for child, parents in self.parents.items():
            if predictor_index in parents:
                has_known_child = np.isin(x[:, child], self.known_levels[child])
                child_levels = x[has_known_child, child].astype(np.intp)
                is_allowed[has_known_child] = parents[predictor_index][child_levels, None] == levels
        conditions = [
            parent_levels[levels] == x[:, parent, None]
            for parent, parent_levels in self.parents.get(predictor_index, {}).items()
        ]
        if predictor_index in self.separated_levels:
            conditions.append(~self.separated_levels[predictor_index][levels])
        # A condition is skipped in the rows where it would exclude every level.
        for condition in conditions:
            restricted = is_allowed & condition
            is_allowed = np.where(restricted.any(axis=1, keepdims=True), restricted, is_allowed)
        return is_allowed


def is_extrapolated(
    description: DataDescription, level_ranges: Mapping[tuple[int, int], np.ndarray], x: np.ndarray
) -> np.ndarray:
    """Return a mask of the rows of `x` that are outside the training data. A NaN in `x` matches any value."""
    is_outside = np.any([description.is_outside_support(j, values) for j, values in enumerate(x.T)], axis=0)
    for j, levels in description.known_levels.items():
        is_outside |= ~np.isin(x[:, j], levels) & ~np.isnan(x[:, j])
    for (category_index, numeric_index), ranges in level_ranges.items():
        rows = np.flatnonzero(~is_outside & ~np.isnan(x[:, category_index]))
        lower, upper = ranges[x[rows, category_index].astype(np.intp)].T
        is_outside[rows] = (x[rows, numeric_index] < lower) | (x[rows, numeric_index] > upper)
    return is_outside
