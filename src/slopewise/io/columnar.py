"""Read Parquet and Feather, which store each column's type, in batches of rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

import pyarrow as pa
lazy from pyarrow.parquet import FileMetaData, ParquetFile

from slopewise.data.level_order import find_ordered_fields
from slopewise.data.levels import normalize_text
from slopewise.data.periods import convert_periods, get_period_frequency
from slopewise.errors import InputError
from slopewise.io.arrow import convert_arrow_array, is_supported_type
from slopewise.io.layout import check_column_count
from slopewise.io.source import ColumnChunk, FileOptions, RowBatch, TableSource
from slopewise.io.text import resolve_column_lists
from slopewise.io.wide_integers import is_int64_overflow_error, rewrite_wide_integers

PARQUET_MAGIC = b"PAR1"
# A batch of this many cells takes 16 MB as float64.
CELLS_PER_BATCH = 2_000_000
# The number of leading rows from which each column's kind is inferred.
HEAD_ROW_COUNT = 2_000
# Buffered reading avoids loading an entire large row group into memory.
_BUFFER_BYTES = 1 << 16
# Spark's INT96 timestamps overflow after the year 2262 if they are read in nanoseconds.
_INT96_UNIT = "us"

# scan(field_names, batch_size) returns those fields in batches of at most `batch_size` rows.
type ScanFunction = Callable[[list[str], int], Iterable[Mapping[str, pa.Array]]]


class ColumnarSource(TableSource):
    """A table with an Arrow schema, whose rows come from `scan`. Nested and binary columns are omitted.

    A pandas Period is read as its start date or, if `options.numeric` names the column, as its ordinal.
    `format_name` is used in error messages, and `row_count` only to estimate the number of batches.
    """

    def __init__(
        self, format_name: str, schema: pa.Schema, row_count: int, scan: ScanFunction, options: FileOptions
    ) -> None:
        check_column_count(len(schema))
        self._period_frequencies = {field.name: get_period_frequency(field.type, field.metadata) for field in schema}
        fields = [field for field in schema if is_supported_type(field.type) or self._period_frequencies[field.name]]
        if not fields:
            raise InputError("The file has no column of numbers, dates or text.")
        self._format_name = format_name
        self._scan = scan
        self._ordered_field_names = find_ordered_fields(schema)
        self._field_names = [field.name for field in fields]
        self.names = [normalize_text(name) for name in self._field_names]
        self.notes = []
        self._numeric_field_names = {self._field_names[j] for j in resolve_column_lists(options.numeric, self.names)}
        self.categorical_indices = frozenset(j for j, field in enumerate(fields) if pa.types.is_dictionary(field.type))
        self._rows_per_batch = CELLS_PER_BATCH // len(fields)
        self.estimated_batch_count = row_count // self._rows_per_batch + 1
        self.head = next(self._iter_batches(range(len(fields)), HEAD_ROW_COUNT, skip_rows=0), RowBatch([], {}))

    def iter_remaining_batches(
        self, needs_text: Mapping[int, bool], decimal_mark: str | None = None
    ) -> Iterator[RowBatch]:
        return self._iter_batches(needs_text.keys(), self._rows_per_batch, skip_rows=len(self.head.row_numbers))

    def _iter_batches(self, column_indices: Iterable[int], batch_size: int, skip_rows: int) -> Iterator[RowBatch]:
        """Yield the requested columns in batches of at most `batch_size` rows, after the first `skip_rows` rows."""
        name_by_index = {j: self._field_names[j] for j in column_indices}
        field_names = list(name_by_index.values())
        scanned_row_count = 0
        with translate_read_errors(self._format_name):
            for arrays in self._scan(field_names, batch_size):
                start = max(skip_rows - scanned_row_count, 0)
                stop = len(arrays[field_names[0]])
                if start < stop:
                    chunks = {
                        j: self._convert_field_array(name, arrays[name][start:]) for j, name in name_by_index.items()
                    }
                    yield RowBatch(range(scanned_row_count + start + 1, scanned_row_count + stop + 1), chunks)
                scanned_row_count += stop

    def _convert_field_array(self, field_name: str, array: pa.Array) -> ColumnChunk:
        if frequency := self._period_frequencies[field_name]:
            if field_name in self._numeric_field_names:
                array = array.cast(pa.int64())
            else:
                array = pa.array(convert_periods(array, frequency))
        return convert_arrow_array(array, ordered=field_name in self._ordered_field_names)


@contextmanager
def translate_read_errors(format_name: str) -> Iterator[None]:
    """Re-raise Arrow and I/O errors as an `InputError` that names `format_name`."""
    try:
        yield
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"The {format_name} cannot be read ({error}). Export it again.") from None


def open_parquet_source(file: IO[bytes], options: FileOptions) -> TableSource:
    with translate_read_errors("Parquet file"):
        reader, handle = _open_arrow_reader(file, "parquet", _create_parquet_reader)

    def scan_batches(field_names: list[str], batch_size: int) -> Iterable[pa.RecordBatch]:
        return _create_parquet_reader(handle, reader.metadata).iter_batches(batch_size, columns=field_names)

    return ColumnarSource("Parquet file", reader.schema_arrow, reader.metadata.num_rows, scan_batches, options)


def open_parquet_file(path: Path) -> ParquetFile:
    """Open a Parquet reader, which the caller must close."""
    reader, _ = _open_arrow_reader(path, "parquet", _create_parquet_reader)
    return reader


def open_feather_source(file: IO[bytes], options: FileOptions) -> TableSource:
    with translate_read_errors("Feather file"):
        reader, _ = _open_arrow_reader(file, "ipc", pa.ipc.open_file)
        estimated_row_count = len(reader.get_batch(0)) * reader.num_record_batches if reader.num_record_batches else 0

    def scan_batches(field_names: list[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        for i in range(reader.num_record_batches):
            yield from pa.Table.from_batches([reader.get_batch(i)]).to_batches(batch_size)

    return ColumnarSource("Feather file", reader.schema, estimated_row_count, scan_batches, options)


def _open_arrow_reader[Reader](
    source: IO[bytes] | Path,
    file_format: Literal["parquet", "ipc"],
    create_reader: Callable[[pa.NativeFile | Path], Reader],
) -> tuple[Reader, pa.NativeFile | Path]:
    """Return a reader and its file handle. A file with 128-bit integers is first rewritten in memory.

    A file object is wrapped in an Arrow handle, which allows two concurrent scans.
    """
    handle = source if isinstance(source, Path) else pa.PythonFile(source, mode="r")
    try:
        return create_reader(handle), handle
    except pa.ArrowNotImplementedError as error:
        if not is_int64_overflow_error(error):
            raise
    handle = pa.PythonFile(rewrite_wide_integers(source, file_format), mode="r")
    return create_reader(handle), handle


def _create_parquet_reader(handle: pa.NativeFile | Path, metadata: FileMetaData | None = None) -> ParquetFile:
    return ParquetFile(
        handle, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=_INT96_UNIT
    )
