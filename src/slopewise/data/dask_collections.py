"""Dask collections as delayed partitions whose row order is reproducible.

Rows are matched by position: between X and y, and between one pass and the next. Dask guarantees neither, so every
collection that comes from the user is computed through `get_delayed_partitions`.
"""

from typing import Any

import numpy as np
lazy import dask
lazy from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues
lazy from dask.dataframe.dispatch import concat
lazy from dask.delayed import Delayed
lazy from dask.graph_manipulation import chunks
lazy from dask.highlevelgraph import HighLevelGraph

# The key prefix of the tasks that append input partitions to Dask's disk shuffle, its default without a Client.
_DISK_SHUFFLE_WRITE = "shuffle-partition-"


def is_dask_collection(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "npartitions")


def get_delayed_partitions(data: Any) -> list[Any]:
    """Return delayed blocks of entire rows. Any two selections of columns from one frame have the same row order."""
    if hasattr(data, "map_partitions"):
        partitions = _get_frame_partitions(data)
    else:
        partitions = list((data.rechunk({1: -1}) if data.ndim == 2 else data).to_delayed().ravel())
    return _serialize_shuffle_writes(partitions)


def compute_partition_lengths(data: Any) -> list[int]:
    if hasattr(data, "chunks") and not np.isnan(data.shape[0]):
        return list(data.chunks[0])
    return list(dask.compute(*map(dask.delayed(len), get_delayed_partitions(data))))


def compute_dask_collection(data: Any) -> Any:
    """Compute a Dask collection in the row order of `get_delayed_partitions`. Return any other `data` unchanged."""
    if not is_dask_collection(data):
        return data
    blocks = dask.compute(*get_delayed_partitions(data))
    if not hasattr(data, "map_partitions"):
        return (np.ma if any(map(np.ma.isMaskedArray, blocks)) else np).concatenate(blocks)
    # An empty partition may have other dtypes than the rest.
    return concat([block for block in blocks if len(block)] or list(blocks[:1]), uniform=True)


def _get_frame_partitions(frame: Any) -> list[Any]:
    """Apply only the optimizations that leave the row order independent of the selected columns.

    Full optimization merges Parquet partitions according to the columns read, which changes the output of a later
    shuffle. Pushing a column selection below a sort changes its sampled divisions, and with them the order of ties.
    """
    is_sorted = any(isinstance(node, BaseSetIndexSortValues) for node in frame.expr.walk())
    return (frame if is_sorted else frame.simplify()).to_delayed(optimize_graph=False)


def _serialize_shuffle_writes(partitions: list[Any]) -> list[Any]:
    """Make each write to a disk shuffle depend on the previous one. Otherwise rows are stored in completion order."""
    tasks = dict(partitions[0].__dask_graph__())
    writes = [key for key in tasks if isinstance(key, tuple) and str(key[0]).startswith(_DISK_SHUFFLE_WRITE)]
    if not writes:
        return partitions
    for name, index in writes:
        if (name, index - 1) in tasks:
            tasks[name, index] = (chunks.bind, tasks[name, index], (name, index - 1))
    layer = f"ordered-{writes[0][0]}-{partitions[0].key[0]}"
    graph = HighLevelGraph.from_collections(layer, tasks)
    return [Delayed(partition.key, graph, layer=layer) for partition in partitions]
