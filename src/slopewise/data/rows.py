"""Training rows as re-readable chunks. Every computation over the rows is one `map_reduce` pass."""

import math
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import reduce
from itertools import batched, pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from slopewise.data.columns import Table
from slopewise.errors import InputError
from slopewise.progress import track_progress

# A chunk's design matrix fits in the CPU cache, yet the work on it outweighs the interpreter's overhead.
CHUNK_ROWS = 8192
# Tall, narrow tables get chunks this many times as long, because threads contend between short operations.
_LONG_CHUNK_MULTIPLIER = 4
# The smallest row count of a table with long chunks.
_LONG_CHUNK_MIN_ROWS = 1_000_000
# The largest column count of a table with long chunks.
_LONG_CHUNK_MAX_COLUMNS = 16
# The batch size of the reduction. It is independent of the thread count, and so is the rounding error.
_CHUNKS_PER_BATCH = 8
# At most this many batches for each thread are submitted ahead, which bounds the results that await their turn.
_BATCHES_PER_THREAD = 4
# Input with up to this many cells is copied. Larger input is read again in each pass, which bounds memory use.
_MAX_COPIED_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Chunk:
    """A block of rows without missing values. `position` holds each row's index in the input."""

    x: np.ndarray
    y: np.ndarray
    position: np.ndarray
    weight: np.ndarray | None = None
    exposure: np.ndarray | None = None
    cluster: np.ndarray | None = None
    time: np.ndarray | None = None
    event: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def rate(self) -> np.ndarray:
        """The response per unit of exposure."""
        return self.y if self.exposure is None else self.y / self.exposure

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def exposures(self) -> np.ndarray | float:
        return 1.0 if self.exposure is None else self.exposure

    def _get_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields that are not None, by name."""
        return {field.name: array for field in fields(self) if (array := getattr(self, field.name)) is not None}

    def take_rows(self, rows: np.ndarray | slice) -> Chunk:
        return Chunk(**{name: np.asfortranarray(array[rows]) for name, array in self._get_arrays().items()})

    @staticmethod
    def concatenate(chunks: Sequence[Chunk]) -> Chunk:
        if len(chunks) == 1:
            return chunks[0]
        arrays = {name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in chunks[0]._get_arrays()}
        return Chunk(**arrays).take_rows(slice(None))  # take_rows restores column-major order


class ChunkCache[T]:
    """A function of a chunk, memoized for the chunk's lifetime. Results for in-memory chunks persist across passes."""

    def __init__(self, function: Callable[[Chunk], T]) -> None:
        self._function = function
        self._results: WeakKeyDictionary[Chunk, T] = WeakKeyDictionary()

    def __call__(self, chunk: Chunk) -> T:
        if chunk not in self._results:
            self._results[chunk] = self._function(chunk)
        return self._results[chunk]

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return ChunkCache, (self._function,)


def read_complete_rows(table: Table, roles: Sequence[str], rows: slice, offset: int = 0) -> Chunk:
    """Read a slice of `table`, dropping the rows with a missing value, a zero weight or a zero exposure.

    The predictors come first in `table`, followed by one column for each of `roles`, which are field names of `Chunk`.
    `offset` is the position of the table's first row in the input.
    """
    matrix = table.to_matrix(rows)
    predictor_count = matrix.shape[1] - len(roles)
    role_columns = {role: matrix[:, predictor_count + k] for k, role in enumerate(roles)}
    position = offset + (rows.start or 0) + np.arange(len(matrix))
    arrays = {"x": matrix[:, :predictor_count], "y": np.zeros(len(matrix)), "position": position}
    chunk = Chunk(**arrays | role_columns)
    is_dropped = np.isnan(matrix).any(axis=1)
    for role in {"weight", "exposure"}.intersection(roles):
        is_negative = role_columns[role] < 0
        if is_negative.any():
            name = table.names[predictor_count + roles.index(role)]
            raise InputError(
                f"{name!r} is negative in row {position[is_negative][0] + 1} (counting from 1). "
                f"A row's {role} must be zero or more."
            )
        is_dropped |= role_columns[role] == 0
    return chunk.take_rows(~is_dropped) if is_dropped.any() else chunk


@dataclass(frozen=True)
class _InMemoryReader:
    chunk: Chunk

    def __call__(self) -> Chunk:
        return self.chunk


@dataclass
class _TableSliceReader:
    """A reader of a slice of the caller's arrays. A checksum detects their mutation between passes."""

    table: Table
    roles: Sequence[str]
    rows: slice
    offset: int
    checksum: tuple[float, ...] | None = None

    def __call__(self) -> Chunk:
        chunk = read_complete_rows(self.table, self.roles, self.rows, self.offset)
        checksum = tuple(float(array.sum()) for array in chunk._get_arrays().values())
        if self.checksum not in (None, checksum):
            raise InputError("The training data changed after the fit. Leave large input as it was, or fit again.")
        self.checksum = checksum
        return chunk


@dataclass(frozen=True)
class ChunkedRows:
    """A re-readable sequence of chunks.

    Each of `readers` returns a chunk, to which `transforms` are applied in order. The nominal chunk size is
    `chunk_size_multiplier` · `CHUNK_ROWS`.
    """

    readers: Sequence[Callable[[], Chunk]]
    thread_count: int = 1
    transforms: tuple[Callable[[Chunk], Chunk], ...] = ()
    chunk_size_multiplier: int = 1

    @classmethod
    def from_single_chunk(cls, chunk: Chunk, thread_count: int = 1) -> ChunkedRows:
        return cls([_InMemoryReader(chunk)], thread_count)

    @classmethod
    def from_split_chunk(cls, chunk: Chunk, thread_count: int, starts: np.ndarray | None = None) -> ChunkedRows:
        """Split an in-memory `chunk` at the row indices `starts`, by default every `CHUNK_ROWS` rows."""
        if starts is None:
            starts = np.arange(0, len(chunk), CHUNK_ROWS)
        boundaries = np.unique(np.r_[starts, len(chunk)])
        readers = [_InMemoryReader(chunk.take_rows(slice(start, stop))) for start, stop in pairwise(boundaries)]
        return cls(readers, thread_count)

    @classmethod
    def from_table(cls, table: Table, roles: Sequence[str], thread_count: int = 1, offset: int = 0) -> ChunkedRows:
        """Chunk the complete rows of `table`. See `read_complete_rows` for `roles` and `offset`."""
        row_count, column_count = len(table), len(table.columns)
        if row_count * column_count <= _MAX_COPIED_CELLS:
            all_rows = read_complete_rows(table, roles, slice(0, row_count), offset)
            if len(all_rows) > CHUNK_ROWS:
                return cls.from_split_chunk(all_rows, thread_count)
            return cls.from_single_chunk(all_rows, thread_count)
        is_tall_and_narrow = row_count >= _LONG_CHUNK_MIN_ROWS and column_count <= _LONG_CHUNK_MAX_COLUMNS
        multiplier = _LONG_CHUNK_MULTIPLIER if is_tall_and_narrow else 1
        chunk_size = multiplier * CHUNK_ROWS
        row_slices = [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]
        readers = [_TableSliceReader(table, roles, rows, offset) for rows in row_slices]
        return cls(readers, thread_count, chunk_size_multiplier=multiplier)

    def add_transform(self, transform: Callable[[Chunk], Chunk]) -> ChunkedRows:
        """Return a copy that also applies `transform` to each chunk when it is read."""
        return replace(self, transforms=(*self.transforms, transform))

    def materialize_transforms(self) -> ChunkedRows:
        """Apply the transforms of in-memory rows once, rather than in each pass. Return other rows unchanged."""
        if not self.transforms or not all(isinstance(reader, _InMemoryReader) for reader in self.readers):
            return self
        chunks = self.map_reduce(lambda chunk: [chunk])
        return ChunkedRows([_InMemoryReader(chunk) for chunk in chunks], self.thread_count)

    def subsample_chunks(self, max_chunks: int) -> ChunkedRows:
        """Select at most `max_chunks` evenly spaced chunks, or proportionally fewer if the chunks are long."""
        stride = math.ceil(len(self.readers) * self.chunk_size_multiplier / max_chunks)
        return replace(self, readers=self.readers[::stride])

    def map_reduce[T](self, function: Callable[[Chunk], T], combine: Callable[[T, T], T] = operator.add) -> T:
        """Apply `function` to each nonempty chunk, and reduce the results in row order with `combine`.

        Return None if there are no rows. The result is independent of `thread_count`.
        """
        batches = list(batched(self.readers, _CHUNKS_PER_BATCH, strict=False))
        merge = make_none_safe_combiner(combine)

        def reduce_batch(readers: Sequence[Callable[[], Chunk]]) -> Any:
            chunks = map(self._read_transformed_chunk, readers)
            return reduce(merge, (function(chunk) for chunk in chunks if len(chunk)), None)

        if self.thread_count == 1 or len(batches) == 1:
            return reduce(merge, track_progress(map(reduce_batch, batches), "Passing over the rows", len(batches)))
        with ThreadPoolExecutor(self.thread_count) as pool:
            results = pool.map(reduce_batch, batches, buffersize=_BATCHES_PER_THREAD * self.thread_count)
            return reduce(merge, track_progress(results, "Passing over the rows", len(batches)))

    def _read_transformed_chunk(self, reader: Callable[[], Chunk]) -> Chunk:
        chunk = reader()
        for transform in self.transforms:
            chunk = transform(chunk)
        return chunk

    def map_rows(self, function: Callable[[Chunk], np.ndarray], row_count: int, offset: int = 0) -> np.ndarray:
        """Evaluate `function` for each of the `row_count` input rows from position `offset`. Dropped rows get NaN."""
        values = np.full(row_count, np.nan)
        self.map_reduce(lambda chunk: values.put(chunk.position - offset, function(chunk)))
        return values

    def collect_rows(self) -> Chunk:
        """Concatenate all rows into one in-memory chunk."""
        return Chunk.concatenate(self.map_reduce(lambda chunk: [chunk]))

    def sort_by_cluster_and_time(self) -> ChunkedRows:
        """Sort the rows by cluster and then by time, so that no cluster spans two chunks.

        Unclustered rows that are already in time order are returned unchanged. All others are collected in memory.
        """
        time_ranges = self.map_reduce(lambda chunk: [_get_time_range_if_sorted(chunk)])
        if (np.diff(np.ravel(time_ranges)) >= 0).all():
            return self
        all_rows = self.collect_rows()
        sort_keys = [key for key in (all_rows.time, all_rows.cluster) if key is not None]
        all_rows = all_rows.take_rows(np.lexsort(sort_keys))
        primary_key = all_rows.time if all_rows.cluster is None else all_rows.cluster
        assert primary_key is not None
        starts = np.searchsorted(primary_key, primary_key[::CHUNK_ROWS])
        return ChunkedRows.from_split_chunk(all_rows, self.thread_count, starts)


def add_elementwise(first: list[Any], second: list[Any]) -> list[Any]:
    """Add two lists entry by entry. This is the `combine` of a `map_reduce` that computes several sums."""
    return list(map(np.add, first, second, strict=True))


def make_none_safe_combiner(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Wrap `combine` so that None, the result for no rows, is its identity element."""

    def combine_unless_none(first: Any, second: Any) -> Any:
        if first is None:
            return second
        return first if second is None else combine(first, second)

    return combine_unless_none


def _get_time_range_if_sorted(chunk: Chunk) -> tuple[float, float]:
    """Return the first and last time of an unclustered chunk that is in time order, and NaNs for any other."""
    if chunk.cluster is not None or chunk.time is None or (np.diff(chunk.time) < 0).any():
        return np.nan, np.nan
    return chunk.time[0], chunk.time[-1]
