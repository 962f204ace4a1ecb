"""The interface of every file format: column names, and batches of rows that can be read repeatedly."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.data.columns import ColumnKind

# A workbook's numbers are floats, so the decimal mark does not apply to them.
type Cell = str | float

DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class FileOptions:
    """The options for reading a file. Those that are None are detected from its content."""

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    # Values and labels that are data, although they resemble a missing-value code or the label of a total row.
    keep: tuple[str, ...] = ()
    keep_totals: bool = False
    # The date columns that are read in local time instead of UTC.
    local_clock: tuple[str, ...] = ()
    # The columns that were dates in a fitted model. Stata's years are dates in these columns and numbers in others.
    date_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class RawCells:
    """An unparsed, dictionary-encoded column chunk: row i contains `distinct[codes[i]]`."""

    distinct: list[Cell]
    codes: np.ndarray
    # Whether `distinct` is in the level order that the file declares.
    ordered: bool = False

    @classmethod
    def from_cells(cls, cells: Sequence[Cell]) -> RawCells:
        code_by_cell = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        return cls(list(code_by_cell), np.fromiter(map(code_by_cell.__getitem__, cells), np.int32, len(cells)))

    def count_occurrences(self) -> list[int]:
        """Return the number of rows that contain each distinct cell."""
        return np.bincount(self.codes, minlength=len(self.distinct)).tolist()

    def compute_empty_mask(self) -> np.ndarray:
        """Return a Boolean array that marks the rows whose cell is empty or whitespace."""
        return np.array([not str(cell).strip() for cell in self.distinct])[self.codes]


@dataclass(frozen=True)
class ParsedValues:
    """A column chunk that the file format or Arrow's parser has already converted to numbers, or to dates in days.

    Dates are in UTC if they have a `zone`, which is an IANA name or an offset.
    """

    kind: ColumnKind
    values: np.ndarray
    unit: str = ""
    zone: str = ""

    def compute_empty_mask(self) -> np.ndarray:
        """Return a Boolean array that marks the rows whose value is NaN."""
        return np.isnan(self.values)


type ColumnChunk = RawCells | ParsedValues


@dataclass(frozen=True)
class RowBatch:
    """A batch of rows: their 1-based numbers, as a spreadsheet displays them, and chunks by column index."""

    row_numbers: Sequence[int]
    columns: Mapping[int, ColumnChunk]


class TableSource:
    """An open table. `head` contains the leading rows of every column, or all the rows of a small file."""

    names: list[str]
    head: RowBatch
    # Messages for the user on how the file was read.
    notes: list[str]
    # The remedy that is appended to the error for an unknown column name.
    missing_column_hint = ""
    # The columns that the file format declares categorical.
    categorical_indices: frozenset[int] = frozenset()
    is_comma_separated = False
    # The approximate length of `iter_remaining_batches`. If it is 0, `head` contains every row.
    estimated_batch_count = 0

    def iter_remaining_batches(
        self, needs_text: Mapping[int, bool], decimal_mark: str | None = None
    ) -> Iterator[RowBatch]:
        """Yield the rows after `head`, of which there are none by default.

        `needs_text` maps each requested column's index to whether it must remain text. The other columns may be
        parsed, using `decimal_mark`.
        """
        return iter(())
