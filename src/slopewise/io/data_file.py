"""Open a file in any supported format, and read selected columns into a `Table`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
lazy from concurrent.futures import ThreadPoolExecutor

from slopewise.data.columns import Column, Table
from slopewise.errors import InputError
from slopewise.io.column_reader import ColumnReader
from slopewise.io.conventions import FormatConventions
from slopewise.io.format_detection import open_source
from slopewise.io.source import FileOptions, RowBatch
from slopewise.io.spill import SpilledValues, SpillFile
from slopewise.io.text import resolve_column_lists, resolve_column_name
from slopewise.io.totals import is_sum_of_other_rows
from slopewise.io.type_inference import infer_kind_and_unit
from slopewise.progress import track_progress

# Date and time components are numbers even if they are zero-padded.
_CALENDAR_NAME = re.compile(r"(^|[\W_])(year|month|week|day|hour|minute|second|time|age)s?($|[\W_])", re.I)


class DataFile(ExitStack):
    """A context manager for a file, or for standard input ("-"). Tables read from it remain valid after it closes."""

    def __init__(self, path: str | Path, options: FileOptions) -> None:
        super().__init__()
        self.options = options
        with ExitStack() as exit_stack:
            self.source = open_source(path, options, exit_stack)
            if not self.source.head.row_numbers:
                raise InputError("The file has column names but no rows of data.")
            self.push(exit_stack.pop_all())
        self.names = self.source.names
        self.notes = self.source.notes
        # The columns in which zero-padded digits are numbers rather than category codes.
        self.numeric_indices = resolve_column_lists(options.numeric, self.names, self.source.missing_column_hint)
        self.numeric_indices |= {j for j, name in enumerate(self.names) if _CALENDAR_NAME.search(name)}
        # By column index, for the columns that have been read.
        self.non_missing_fractions: dict[int, float] = {}
        self._readers: dict[int, ColumnReader] = {}

    def find_column_index(self, name: str) -> int:
        """Return the index of the column called `name`, ignoring case and separators if no name matches exactly."""
        return resolve_column_name(name, self.names, self.source.missing_column_hint)

    def is_padding_column(self, column_index: int) -> bool:
        """Return whether a column has no name and no values, as results from a trailing delimiter in each row."""
        if self.names[column_index]:
            return False
        kind, _ = infer_kind_and_unit(self.source.head.columns[column_index])
        return kind is None

    def read_table(
        self, names: Mapping[int, str], templates: Mapping[int, Column] | None = None, drop_sum_row: bool = True
    ) -> Table:
        """Read the columns in `names`, which maps each column's index in the file to its name in the result.

        `templates` fixes the kind, and any levels or unit, of some columns by index. With `drop_sum_row`, a first or
        last row that is the sum of the others is removed.
        """
        categorical_indices = resolve_column_lists(
            self.options.categorical, self.names, self.source.missing_column_hint
        )
        categorical_indices |= self.source.categorical_indices
        templates = {j: Column(self.names[j], "category") for j in categorical_indices} | dict(templates or {})
        non_categorical_indices = [j for j in names if j not in templates or templates[j].kind != "category"]
        training_conventions = {column.kind: column.convention for column in templates.values() if column.convention}
        conventions = FormatConventions(self.source, non_categorical_indices, self.options, training_conventions)
        local_clock_indices = {self.find_column_index(name) for name in self.options.local_clock}
        spill_file = SpillFile()
        self._readers = {
            j: ColumnReader(
                name,
                template=templates.get(j),
                force_numeric=j in self.numeric_indices,
                conventions=conventions,
                values=SpilledValues(spill_file),
                local_clock=j in local_clock_indices,
            )
            for j, name in names.items()
        }
        for batch in self._iter_batches(conventions):
            for j, reader in self._readers.items():
                reader.append_chunk(batch.columns[j], batch.row_numbers)
            if batch.row_numbers:
                last_row_number = batch.row_numbers[-1]
        if drop_sum_row and not self.options.keep_totals:
            self._drop_sum_row(self.source.head.row_numbers[0], last_row_number)
        columns, values = zip(*(reader.build_column() for reader in self._readers.values()), strict=True)
        row_count = len(values[0])
        for j, reader in self._readers.items():
            self.non_missing_fractions[j] = reader.non_missing_count / row_count
            self.notes.extend(reader.notes)
        return Table(columns, values)

    def check_no_missing_value_codes(self, column_indices: Iterable[int]) -> None:
        """Raise `InputError` if one of these columns from the last `read_table` contains a code such as -999."""
        for j in column_indices:
            self._readers[j].check_no_missing_value_codes()

    def _iter_batches(self, conventions: FormatConventions) -> Iterator[RowBatch]:
        """Yield the head, and then the remaining batches in the form that the readers have inferred from it."""
        yield self.source.head
        if self.source.estimated_batch_count:
            # Local times need text, because Arrow's CSV parser converts to UTC and discards each cell's offset.
            needs_text = {j: reader.needs_text or reader.local_clock for j, reader in self._readers.items()}
            batches = self.source.iter_remaining_batches(needs_text, conventions.resolved["number"])
            yield from track_progress(_prefetch_batches(batches), "Reading", self.source.estimated_batch_count)

    def _drop_sum_row(self, first_row_number: int, last_row_number: int) -> None:
        """Remove the last row, or else the first, if it is the sum of the others in the numeric columns."""
        numeric_columns = [reader.values for reader in self._readers.values() if reader.is_numeric]
        if not numeric_columns:
            return
        last_row_index = len(numeric_columns[0]) - 1
        for row_index, row_number in ((last_row_index, last_row_number), (0, first_row_number)):
            if is_sum_of_other_rows(row_index, numeric_columns):
                for reader in self._readers.values():
                    reader.drop_boundary_row(row_index)
                self.notes.append(
                    f"Row {row_number} is the total of the others and is not read; --keep-totals reads it."
                )
                return


def _prefetch_batches(batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
    """Yield `batches`, parsing the next one in a background thread while the caller processes the current one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while batch := future.result():
            future = executor.submit(next, batches, None)
            yield batch
