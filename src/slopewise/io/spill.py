"""Append-only column storage that spills from memory to a temporary file when it becomes large."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator

import numpy as np

from slopewise.data.columns import ColumnValues
from slopewise.errors import InputError

# A larger table is stored on disk, which reserves most of a gigabyte for the fit.
MAX_MEMORY_BYTES = 64_000_000
# The number of rows that a pass over one column loads at a time.
_ROWS_PER_CHUNK = 1_000_000
_FLOAT64_BYTES = 8


class SpillFile:
    """The float64 storage for all columns of a table. The file is anonymous, so it is deleted even after a crash."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115 (the finalizer closes it)
        self._lock = threading.Lock()
        self.byte_count = 0
        weakref.finalize(self, self._file.close)

    def append_values(self, values: np.ndarray) -> int:
        """Append contiguous float64 `values`, and return their offset, counted in values."""
        try:
            self._file.seek(0, os.SEEK_END)
            self.byte_count += self._file.write(values.data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"The columns cannot be stored in {tempfile.gettempdir()}: {error.strerror}. "
                f"Set TMPDIR to a directory with {_FLOAT64_BYTES} bytes of free space per value."
            ) from None
        return self.byte_count // _FLOAT64_BYTES - len(values)

    def read_values(self, offset: int, count: int) -> np.ndarray:
        """Read `count` values from `offset`, counted in values. This method is thread-safe."""
        values = np.empty(count)
        with self._lock:
            self._file.seek(_FLOAT64_BYTES * offset)
            self._file.readinto(values.data)
        return values


class SpilledValues:
    """One column's `ColumnValues` in a `SpillFile`. They are not memory-mapped, which would add to resident memory."""

    def __init__(self, spill_file: SpillFile) -> None:
        self._spill_file = spill_file
        # The first row of each chunk, followed by the row count.
        self._chunk_start_rows = [0]
        self._chunk_offsets: list[int] = []
        self._recoding: np.ndarray | None = None

    def append_chunk(self, values: np.ndarray) -> None:
        self._chunk_offsets.append(self._spill_file.append_values(np.ascontiguousarray(values, dtype=float)))
        self._chunk_start_rows.append(len(self) + len(values))

    def drop_first_row(self) -> None:
        self._chunk_offsets[0] += 1
        self._chunk_start_rows = [max(start - 1, 0) for start in self._chunk_start_rows]

    def drop_last_row(self) -> None:
        self._chunk_start_rows = [min(start, len(self) - 1) for start in self._chunk_start_rows]

    def finalize_values(self, recoding: np.ndarray | None = None) -> ColumnValues:
        """Return the column as an array if the table fits in memory, and otherwise return `self`.

        With `recoding`, the stored value i is read as `recoding[i]`, and NaN as `recoding[-1]`.
        """
        self._recoding = recoding
        return self if self._spill_file.byte_count > MAX_MEMORY_BYTES else self[:]

    def __len__(self) -> int:
        return self._chunk_start_rows[-1]

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        requested = range(len(self))[rows]
        if requested and requested.step < 0:
            return self[requested[-1] : requested[0] + 1 : -requested.step][::-1]
        values = np.empty(len(requested))
        # The number of requested rows before each chunk: ceil((chunk start - requested.start) / requested.step).
        output_starts = -((requested.start - np.array(self._chunk_start_rows)) // requested.step)
        output_starts = np.clip(output_starts, 0, len(requested))
        for i in np.flatnonzero(np.diff(output_starts)):
            output_slice = slice(output_starts[i], output_starts[i + 1])
            chunk_rows = requested[output_slice]
            offset = self._chunk_offsets[i] + chunk_rows[0] - self._chunk_start_rows[i]
            span = self._spill_file.read_values(offset, chunk_rows[-1] - chunk_rows[0] + 1)
            values[output_slice] = span[:: requested.step]
        if self._recoding is None:
            return values
        return self._recoding[np.nan_to_num(values, nan=-1).astype(np.intp)]


def iter_value_chunks(values: ColumnValues, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
    """Yield `values[start:stop]` in chunks of bounded size."""
    if stop is None:
        stop = len(values)
    for chunk_start in range(start, stop, _ROWS_PER_CHUNK):
        yield values[chunk_start : min(chunk_start + _ROWS_PER_CHUNK, stop)]
