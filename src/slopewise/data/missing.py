"""Count missing values, and select the columns whose removal leaves enough complete rows."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from slopewise.data.columns import ColumnValues, Table

# The number of rows read from a column at a time, which bounds memory use.
_SLICE_ROWS = 1_000_000


def _iter_row_slices(row_count: int) -> Iterator[slice]:
    return (slice(start, start + _SLICE_ROWS) for start in range(0, row_count, _SLICE_ROWS))


def count_missing_values(table: Table) -> tuple[tuple[Hashable, int], ...]:
    """Return (name, missing count) for each column that has missing values, in decreasing order of count."""
    row_slices = list(_iter_row_slices(len(table)))
    counts = [sum(int(np.isnan(values[rows]).sum()) for rows in row_slices) for values in table.values]
    unique_pairs = dict.fromkeys((name, count) for name, count in zip(table.names, counts, strict=True) if count)
    return tuple(sorted(unique_pairs, key=lambda pair: -pair[1]))


def select_incomplete_columns(optional: Sequence[ColumnValues], required: Sequence[ColumnValues]) -> dict[int, float]:
    """Select the `optional` columns to drop so that at least half of the usable rows are complete.

    A row is usable if it has a value in every `required` column. Columns are dropped in decreasing order of their
    missing counts, and one always remains. Return each dropped column's index and its missing fraction of usable rows.
    """

    def iter_missing_masks(columns: Sequence[ColumnValues], rows: slice) -> Iterator[np.ndarray]:
        is_usable = ~np.any([np.isnan(values[rows]) for values in required], axis=0)
        return (np.isnan(values[rows][is_usable]) for values in columns)

    row_slices = list(_iter_row_slices(len(required[0])))
    missing_counts = np.sum(
        [[mask.sum() for mask in iter_missing_masks(optional, rows)] for rows in row_slices], axis=0
    )
    drop_order = np.argsort(-missing_counts, kind="stable")[: np.count_nonzero(missing_counts)].tolist()
    if not drop_order:
        return {}
    # completed_counts[k] rows become complete when the k-th column of `drop_order` is dropped, counting from 1.
    completed_counts = np.zeros(len(drop_order) + 1, int)
    for rows in row_slices:
        last_missing_rank: np.ndarray | int = 0
        for rank, is_missing in enumerate(iter_missing_masks([optional[j] for j in drop_order], rows), 1):
            last_missing_rank = np.where(is_missing, rank, last_missing_rank)
        completed_counts += np.bincount(last_missing_rank, minlength=len(completed_counts))
    usable_count = completed_counts.sum()
    drop_count = min(int(np.argmax(2 * completed_counts.cumsum() >= usable_count)), len(optional) - 1)
    return {j: float(missing_counts[j] / usable_count) for j in drop_order[:drop_count]}
