"""Run `map_reduce` over the partitions of Dask arrays and data frames."""

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import batched, pairwise
from typing import Any, cast

import numpy as np
lazy import dask
lazy import dask.array as da
lazy import pandas as pd

from slopewise.data.columns import Column, Table
from slopewise.data.dask_collections import compute_partition_lengths, get_delayed_partitions, is_dask_collection
from slopewise.data.frames import (
    cast_columns_to_category,
    check_index_alignment,
    convert_to_training_schema,
    encode_columns,
    encode_single_column,
)
from slopewise.data.level_order import merge_level_orders
from slopewise.data.rows import Chunk, ChunkedRows, make_none_safe_combiner
from slopewise.data.type_inference import ColumnContents
from slopewise.errors import InputError

# The number of partial results that one task merges, so that no worker must hold them all.
_FAN_IN = 8
# The role whose values are factorized rather than converted to numbers.
_LABEL_ROLE = "cluster"


@dataclass(frozen=True)
class _Partition:
    """The `row_count` rows from row `offset` on. `blocks` are the delayed predictors, then one column for each role."""

    blocks: tuple[Any, ...]
    offset: int
    row_count: int


@dataclass(frozen=True)
class PartitionedRows(ChunkedRows):
    """Rows whose `readers` are Dask partitions. A worker converts each partition to in-memory `ChunkedRows`."""

    columns: tuple[Column, ...] = ()
    roles: tuple[str, ...] = ()

    @property
    def _partitions(self) -> Sequence[_Partition]:
        return cast(Sequence[_Partition], self.readers)

    def _build_tasks(self, function: Callable[[ChunkedRows, int], Any], partitions: Sequence[_Partition]) -> list[Any]:
        """Build one delayed call of `function(rows, offset)` for each partition."""
        # As one delayed object, the job is sent once to each worker rather than with each task.
        job = dask.delayed(_PartitionJob(function, self.columns, self.roles, self.transforms), traverse=False)
        process_partition = dask.delayed(_PartitionJob.process_partition)
        return [process_partition(job, partition.offset, *partition.blocks) for partition in partitions]

    def map_reduce(self, function: Callable[[Chunk], Any], combine: Callable[[Any, Any], Any] = operator.add) -> Any:
        tasks = self._build_tasks(lambda rows, _: rows.map_reduce(function, combine), self._partitions)
        merge = make_none_safe_combiner(combine)
        while len(tasks) > 1:
            tasks = [dask.delayed(reduce)(merge, list(batch)) for batch in batched(tasks, _FAN_IN, strict=False)]
        return tasks[0].compute()

    def map_rows(self, function: Callable[[Chunk], np.ndarray], row_count: int, offset: int = 0) -> Any:
        """Return an uncomputed Dask array with one value for each input row, NaN for the dropped rows."""
        partitions = [partition for partition in self._partitions if partition.row_count]
        row_counts = {partition.offset: partition.row_count for partition in partitions}
        tasks = self._build_tasks(lambda rows, start: rows.map_rows(function, row_counts[start], start), partitions)
        blocks = [
            da.from_delayed(task, (partition.row_count,), float)
            for task, partition in zip(tasks, partitions, strict=True)
        ]
        return da.concatenate(blocks)


@dataclass(frozen=True)
class _PartitionJob:
    """The `function` to apply to each partition, with the schema that converts the partition to rows."""

    function: Callable[[ChunkedRows, int], Any]
    columns: tuple[Column, ...]
    roles: tuple[str, ...]
    transforms: tuple[Callable[[Chunk], Chunk], ...]

    def process_partition(self, offset: int, predictors: Any, *role_blocks: Any) -> Any:
        predictor_count = len(self.columns) - len(role_blocks)
        values = list(convert_to_training_schema(predictors, self.columns[:predictor_count]).values)
        for block, role, column in zip(role_blocks, self.roles, self.columns[predictor_count:], strict=True):
            values.append(encode_single_column(block, role, as_labels=role == _LABEL_ROLE).recode_for_column(column))
        rows = ChunkedRows.from_table(Table(self.columns, tuple(values)), self.roles, offset=offset)
        return self.function(replace(rows, transforms=self.transforms), offset)


def build_partitioned_rows(
    X: Any,
    role_columns: dict[str, Any],
    columns: Sequence[Column] | None = None,
    categorical_names: Collection[Hashable] = (),
) -> tuple[PartitionedRows, int]:
    """Build the rows of the Dask predictors `X` and of `role_columns`. Return them with the input's row count.

    If `columns` is None, one pass infers them, casting those in `categorical_names` to categories.
    """
    lengths = compute_partition_lengths(X)
    role_blocks = [_align_partitions(data, role, lengths) for role, data in role_columns.items()]
    partition_blocks = zip(get_delayed_partitions(X), *role_blocks, strict=True)
    offsets = np.cumsum([0, *lengths]).tolist()
    partitions: Any = list(map(_Partition, partition_blocks, offsets[:-1], lengths, strict=True))
    if columns is None:
        scan = dask.delayed(partial(_scan_partition_contents, list(role_columns), categorical_names))
        contents_by_partition = dask.compute(*(scan(partition.offset, *partition.blocks) for partition in partitions))
        contents_by_column = zip(*filter(None, contents_by_partition), strict=True)
        columns = [ColumnContents.merge_partitions(contents).infer_column() for contents in contents_by_column]
    return PartitionedRows(partitions, columns=tuple(columns), roles=tuple(role_columns)), offsets[-1]


def _align_partitions(data: Any, name: str, lengths: list[int]) -> list[Any]:
    """Split the column `data` into delayed blocks with the predictors' partition `lengths`."""
    source_lengths = compute_partition_lengths(data) if is_dask_collection(data) else [len(data)]
    if sum(source_lengths) != sum(lengths):
        raise InputError(
            f"{name} has {sum(source_lengths)} rows and the predictors have {sum(lengths)}. Give a value for each row."
        )
    boundaries = np.cumsum([0, *lengths])
    if not is_dask_collection(data):
        indexer = getattr(data, "iloc", data)
        return [dask.delayed(indexer[start:stop], traverse=False) for start, stop in pairwise(boundaries)]
    source_blocks = get_delayed_partitions(data)
    if source_lengths == lengths:
        return source_blocks
    source_boundaries = np.cumsum([0, *source_lengths])
    slice_blocks = dask.delayed(_slice_concatenated_blocks)
    aligned_blocks = []
    for start, stop in pairwise(boundaries):
        overlapping = np.flatnonzero((source_boundaries[:-1] < stop) & (source_boundaries[1:] > start)).tolist() or [0]
        offset = source_boundaries[overlapping[0]]
        blocks = [source_blocks[i] for i in overlapping]
        aligned_blocks.append(slice_blocks(blocks, int(start - offset), int(stop - offset)))
    return aligned_blocks


def _slice_concatenated_blocks(blocks: list[Any], start: int, stop: int) -> Any:
    """Return rows `start` to `stop` of the concatenated `blocks`, preserving their dtype and level order."""
    if not hasattr(blocks[0], "iloc"):
        return (np.ma if any(map(np.ma.isMaskedArray, blocks)) else np).concatenate(blocks)[start:stop]
    blocks = [block.squeeze(axis=1) if block.ndim == 2 else block for block in blocks]
    if all(hasattr(block, "cat") for block in blocks):
        levels = merge_level_orders(block.cat.categories.to_list() for block in blocks)
        blocks = [block.cat.set_categories(levels) for block in blocks]
    return pd.concat(blocks).iloc[start:stop]


def _scan_partition_contents(
    roles: list[str], categorical_names: Collection[Hashable], offset: int, predictors: Any, *role_blocks: Any
) -> list[ColumnContents] | None:
    """Summarize each column of the partition that starts at row `offset`. Return None if the partition is empty."""
    if not len(predictors):
        return None
    encoded_columns = cast_columns_to_category(encode_columns(predictors), categorical_names)
    for role, block in zip(roles, role_blocks, strict=True):
        check_index_alignment(block, getattr(predictors, "index", None), role)
        encoded_columns.append(encode_single_column(block, role, as_labels=role == _LABEL_ROLE))
    return [encoded.contents.shift_row_indices(offset) for encoded in encoded_columns]
