"""Accumulate over chunks the cross-products from which fixed and random effects are absorbed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
lazy from scipy.sparse import coo_array

from slopewise.linalg.absorption import GroupSums
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.groups import Grouping

# Pending rows are summed by level once there are this many for each level.
_MAX_PENDING_ROWS_PER_LEVEL = 4
# Duplicate entries of a cross table are merged once the unmerged ones exceed the merged by this many.
_MAX_EXCESS_ENTRIES = 2**21


@dataclass(frozen=True)
class _PendingRows:
    """Weighted rows: the design, the response, and each grouping's level codes and design."""

    design: BlockSparseDesign
    response: np.ndarray
    level_codes: list[np.ndarray]
    group_designs: list[np.ndarray]


@dataclass
class GroupSumsAccumulator:
    """Partial `GroupSums`. Rows stay pending until they outnumber the levels, so that a pass is linear in both."""

    level_counts: list[int]
    gram: np.ndarray
    pending_rows: list[_PendingRows]
    # For each pair of sets, the summands of the sparse product of their designs.
    cross_tables: dict[tuple[int, int], list[coo_array]]
    # For each set, an array by effect and level of the products with [design, response] and then with the set's design.
    level_sums: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def from_rows(
        cls,
        groupings: Sequence[Grouping],
        x: np.ndarray,
        sqrt_weights: np.ndarray,
        design: BlockSparseDesign,
        response: np.ndarray,
    ) -> GroupSumsAccumulator:
        """Start from one chunk, whose `design` and `response` are already multiplied by `sqrt_weights`."""
        level_codes = [grouping.get_level_codes(x) for grouping in groupings]
        group_designs = [grouping.build_effect_design(x) * sqrt_weights[:, None] for grouping in groupings]
        rows = _PendingRows(design, response, level_codes, group_designs)
        level_counts = [grouping.level_count for grouping in groupings]
        pairs = combinations(range(len(groupings)), 2)
        cross_tables = {pair: [_build_cross_table(rows, level_counts, *pair)] for pair in pairs}
        return cls(level_counts, design.compute_gram(response), [rows], cross_tables)._flush_if_full()

    def __add__(self, other: GroupSumsAccumulator) -> GroupSumsAccumulator:
        # Nothing is changed in place: Dask may run a sum again after losing a worker.
        level_sums = self.level_sums or other.level_sums
        if self.level_sums and other.level_sums:
            level_sums = list(map(np.add, self.level_sums, other.level_sums, strict=True))
        cross_tables = {
            pair: _merge_duplicates_if_large(tables + other.cross_tables[pair])
            for pair, tables in self.cross_tables.items()
        }
        pending_rows = self.pending_rows + other.pending_rows
        total = GroupSumsAccumulator(self.level_counts, self.gram + other.gram, pending_rows, cross_tables, level_sums)
        return total._flush_if_full()

    def _flush_if_full(self) -> GroupSumsAccumulator:
        pending_count = sum(len(rows.response) for rows in self.pending_rows)
        is_full = pending_count > _MAX_PENDING_ROWS_PER_LEVEL * sum(self.level_counts)
        return self._flush_pending_rows() if is_full else self

    def _flush_pending_rows(self) -> GroupSumsAccumulator:
        """Return a copy in which the pending rows are added to `level_sums`."""
        level_sums = []
        for set_index, level_count in enumerate(self.level_counts):
            effects_per_level = self.pending_rows[0].group_designs[set_index].shape[1]
            width = len(self.gram) + effects_per_level
            sums = (
                self.level_sums[set_index].copy()
                if self.level_sums
                else np.zeros((effects_per_level, level_count, width))
            )
            for rows in self.pending_rows:
                design, group_design = rows.design, rows.group_designs[set_index]
                dense = np.column_stack([design.dense_matrix, rows.response, group_design])
                dense_columns = np.append(design.dense_columns, np.arange(len(self.gram) - 1, width))
                augmented = BlockSparseDesign(width, design.first_columns, design.values, dense, dense_columns)
                for effect_sums, weights in zip(sums, group_design.T, strict=True):
                    augmented.sum_weighted_rows(weights, rows.level_codes[set_index], level_count, effect_sums)
            level_sums.append(sums)
        return GroupSumsAccumulator(self.level_counts, self.gram, [], self.cross_tables, level_sums)

    def to_group_sums(self) -> GroupSums:
        flushed = self._flush_pending_rows() if self.pending_rows else self
        by_level, size = [sums.transpose(1, 0, 2) for sums in flushed.level_sums], len(self.gram)
        cross_products = [np.ascontiguousarray(sums[..., :size]) for sums in by_level]
        level_grams = [np.ascontiguousarray(sums[..., size:]) for sums in by_level]
        between_sets = {pair: _concatenate_coo_arrays(tables).tocsr() for pair, tables in self.cross_tables.items()}
        return GroupSums(self.gram, cross_products, level_grams, between_sets)


def _build_cross_table(rows: _PendingRows, level_counts: list[int], first_set: int, second_set: int) -> coo_array:
    """Build the product of two sets' designs, with an entry for each row and pair of effects."""
    left, right = rows.group_designs[first_set], rows.group_designs[second_set]
    row_indices = (rows.level_codes[first_set][:, None] * left.shape[1] + np.arange(left.shape[1]))[:, :, None]
    column_indices = (rows.level_codes[second_set][:, None] * right.shape[1] + np.arange(right.shape[1]))[:, None, :]
    entries = np.broadcast_arrays(left[:, :, None] * right[:, None, :], row_indices, column_indices)
    values, *coordinates = (array.ravel() for array in entries)
    shape = level_counts[first_set] * left.shape[1], level_counts[second_set] * right.shape[1]
    return coo_array((values, tuple(coordinates)), shape=shape)


def _concatenate_coo_arrays(tables: list[coo_array]) -> coo_array:
    values = np.concatenate([table.data for table in tables])
    row_indices = np.concatenate([table.row for table in tables])
    column_indices = np.concatenate([table.col for table in tables])
    return coo_array((values, (row_indices, column_indices)), shape=tables[0].shape)


def _merge_duplicates_if_large(tables: list[coo_array]) -> list[coo_array]:
    """Sum the entries for equal pairs of levels, once those may be most of the list."""
    if sum(table.nnz for table in tables[1:]) > tables[0].nnz + _MAX_EXCESS_ENTRIES:
        return [_concatenate_coo_arrays(tables).tocsr().tocoo()]
    return tables
