"""Dask arrays and data frames as input to a reducer, which collects only a sample of their rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
lazy import dask
lazy import dask.array as da

from slopewise.data.columns import Column
from slopewise.data.dask_collections import compute_partition_lengths, get_delayed_partitions
from slopewise.data.frames import convert_to_training_schema
from slopewise.data.partitions import build_partitioned_rows


def map_partitions_to_array(collection: Any, function: Callable[[Any], np.ndarray], column_count: int) -> Any:
    """Return a Dask array that stacks `function` of each partition, a float array with `column_count` columns."""
    partitions = zip(get_delayed_partitions(collection), compute_partition_lengths(collection), strict=True)
    blocks = [
        da.from_delayed(dask.delayed(function)(partition), (row_count, column_count), float)
        for partition, row_count in partitions
    ]
    return da.concatenate(blocks)


def collect_dask_rows(
    collection: Any, row_indices: np.ndarray, parameter_name: str
) -> tuple[tuple[Column, ...], np.ndarray]:
    """Return the columns, inferred from all rows, and the numeric matrix of the rows at the sorted `row_indices`.

    `parameter_name` is "X" or "y". It names an unnamed series, and the only column of an array y.
    """
    is_frame = hasattr(collection, "index")
    if collection.ndim == 1 and is_frame:
        collection = collection.to_frame(parameter_name if collection.name in (None, "") else collection.name)
    elif collection.ndim == 1:
        collection = collection[:, None]
    columns = build_partitioned_rows(collection, {})[0].columns

    def encode_partition(partition: Any) -> np.ndarray:
        return convert_to_training_schema(partition, columns).to_matrix()

    matrix = map_partitions_to_array(collection, encode_partition, len(columns))[row_indices].compute()
    if parameter_name == "y" and not is_frame and len(columns) == 1:
        return (replace(columns[0], name=parameter_name),), matrix
    return columns, matrix
