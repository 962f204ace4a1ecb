"""Locate the table in a grid of cells, excluding titles, a row of units, totals and footnotes."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from slopewise.data.levels import normalize_text
from slopewise.errors import InputError
from slopewise.io.source import Cell, FileOptions, RawCells, RowBatch, TableSource
from slopewise.io.text import MISSING_TOKENS, NUMERIC_MISSING_TOKENS
from slopewise.io.totals import is_labeled_total_row
from slopewise.io.type_inference import is_number_or_date

# A row's 1-based number in the file, and its cells.
type NumberedRow = tuple[int, Sequence[Cell]]

# Above the 16,384 columns that a worksheet can have.
MAX_COLUMN_COUNT = 20_000
# The leading rows that are searched for the header. Titles and export metadata are assumed to take fewer than half.
HEADER_SEARCH_ROWS = 100
# The number of leading columns that header detection examines.
_SAMPLE_COLUMN_COUNT = 24
# The number of non-missing cells, at the end of the leading rows, that decide whether a column has numbers or dates.
_SAMPLE_ROW_COUNT = 7
_TOTAL_ROW_NOTE = "a total and is not read; --keep-totals reads it"


def is_blank_row(cells: Sequence[Cell]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in cells)


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"The file has {column_count:,} columns and the limit is {MAX_COLUMN_COUNT:,}. Save fewer columns."
        )


class GridSource(TableSource):
    """A table in an untyped grid of cells, whose leading non-blank rows are `rows`.

    `is_end_of_file` is true if no rows follow them. `notes` reports the rows that are skipped.
    """

    def __init__(self, rows: list[NumberedRow], options: FileOptions, is_end_of_file: bool = True) -> None:
        if not rows:
            raise InputError("The file is empty.")
        check_column_count(max(len(cells) for _, cells in rows[:HEADER_SEARCH_ROWS]))
        self.notes = []
        self._options = options
        self._read_header(rows, options.header_row)
        data_rows = [(row_number, cells) for row_number, cells in rows if row_number > self._last_header_row_number]
        if self._has_unnamed_index_column([cells for _, cells in data_rows[:HEADER_SEARCH_ROWS]]):
            self.names.insert(0, "")
        if len(data_rows) > 1 and self._is_total_row(data_rows[0], data_rows[1:]):
            row_number, _ = data_rows.pop(0)
            self.notes.append(f"Row {row_number} is {_TOTAL_ROW_NOTE}.")
        self.head = self.build_batch(data_rows, range(len(self.names)), is_end_of_file)

    def _has_unnamed_index_column(self, leading_rows: list[Sequence[Cell]]) -> bool:
        """Return whether the data rows begin with row names for which the header has no cell."""
        return False

    def _read_header(self, rows: list[NumberedRow], header_row: int | None) -> None:
        """Set `names` and `_last_header_row_number`. `header_row` is a row number, 0 for none, or None to detect it."""
        if header_row == 0:
            _, first_cells = rows[0]
            self.names = [f"column{j + 1}" for j in range(len(first_cells))]
            self._last_header_row_number = 0
            return
        row_numbers = [row_number for row_number, _ in rows]
        if header_row is not None and header_row not in row_numbers:
            raise InputError(f"Row {header_row} holds no column names. Correct --header-row; the first row is 1.")
        leading_rows = _normalize_leading_columns(cells for _, cells in rows[:HEADER_SEARCH_ROWS])
        value_columns = _find_number_or_date_columns(leading_rows[len(leading_rows) // 2 :])
        if header_row is None:
            header_index = _find_header_index(leading_rows, value_columns)
        else:
            header_index = row_numbers.index(header_row)
        row_number, header_cells = rows[header_index]
        self.names = [normalize_text(cell) for cell in header_cells]
        if header_index and header_row is None:
            self.notes.append(f"The column names are taken from row {row_number}; the rows above it are not read.")
        if header_index + 1 < len(leading_rows) and _is_units_row(leading_rows[header_index + 1], value_columns):
            row_number = row_numbers[header_index + 1]
            self.notes.append(f"Row {row_number}, below the column names, holds no numbers and is not read.")
        self._last_header_row_number = row_number

    def build_batch(self, rows: list[NumberedRow], column_indices: Iterable[int], is_end_of_file: bool) -> RowBatch:
        """Check the lengths of the non-blank `rows`, and return the requested columns.

        If `is_end_of_file`, trailing totals and footnotes are first removed from `rows`.
        """
        if is_end_of_file:
            self._drop_footer_rows(rows)
        column_count = len(self.names)
        # Trailing columns without a name may be absent from a row.
        min_cell_count = max((j + 1 for j, name in enumerate(self.names) if name), default=0)
        for row_number, cells in rows:
            if len(cells) == column_count:
                continue
            if len(cells) < min_cell_count or not is_blank_row(cells[column_count:]):
                raise InputError(
                    f"Row {row_number} has {len(cells)} cells and the header has {column_count}. Give every row a cell "
                    "for each column and quote text that holds the separator, or set --delimiter or --header-row."
                )
        # Transposing with the header included gives every column an entry, even if all rows are shorter.
        columns = list(zip_longest(self.names, *(cells for _, cells in rows), fillvalue=""))
        chunks = {j: RawCells.from_cells(columns[j][1:]) for j in column_indices}
        return RowBatch([row_number for row_number, _ in rows], chunks)

    def _drop_footer_rows(self, rows: list[NumberedRow]) -> None:
        while len(rows) > 1 and (description := self._describe_footer_row(rows)):
            row_number, _ = rows.pop()
            note = f"Row {row_number} is {description}."
            if note not in self.notes:
                self.notes.append(note)

    def _describe_footer_row(self, rows: list[NumberedRow]) -> str | None:
        """Describe the last of `rows` if it is a total or a footnote, or return None if it is data."""
        if self._is_total_row(rows[-1], rows[:-1]):
            return _TOTAL_ROW_NOTE
        row_number, cells = rows[-1]
        non_empty_texts = [text for text in map(normalize_text, cells) if text]
        if len(non_empty_texts) != 1 or len(self.names) == 1:
            return None
        text = non_empty_texts[0]
        if is_number_or_date(text) or text.casefold() in NUMERIC_MISSING_TOKENS:
            return None
        previous_row_number, _ = rows[-2]
        follows_blank_row = row_number > previous_row_number + 1
        is_footnote = len(cells) == 1 or follows_blank_row or re.match(r"[*#]|\w+: ", text)
        return "a footnote and is not read" if is_footnote else None

    def _is_total_row(self, row: NumberedRow, other_rows: list[NumberedRow]) -> bool:
        if self._options.keep_totals:
            return False
        allowed_labels = {normalize_text(text).casefold() for text in self._options.keep}
        return is_labeled_total_row(row[1], [cells for _, cells in other_rows], allowed_labels)


def _normalize_leading_columns(rows: Iterable[Sequence[Cell]]) -> list[list[str]]:
    return [[normalize_text(cell) for cell in cells[:_SAMPLE_COLUMN_COUNT]] for cells in rows]


def _find_number_or_date_columns(rows: list[list[str]]) -> list[int]:
    """Return the indices of the columns whose last non-missing cells are mostly numbers or dates."""
    column_indices = []
    for j, column in enumerate(zip_longest(*rows, fillvalue="")):
        sample = [text for text in column if text.casefold() not in NUMERIC_MISSING_TOKENS][-_SAMPLE_ROW_COUNT:]
        if 2 * sum(map(is_number_or_date, sample)) > len(sample):
            column_indices.append(j)
    return column_indices


def has_header_row(rows: Sequence[Sequence[Cell]]) -> bool:
    """Return whether the first row has text above a column of numbers or dates, or there is no such column."""
    first_row, *other_rows = _normalize_leading_columns(rows)
    value_columns = _find_number_or_date_columns(other_rows)
    return not value_columns or bool(_select_text_cells([first_row[j] for j in value_columns if j < len(first_row)]))


def _select_text_cells(cells: list[str]) -> set[str]:
    """Return the distinct `cells` that are not missing, numbers or dates."""
    return {text for text in cells if text.casefold() not in NUMERIC_MISSING_TOKENS and not is_number_or_date(text)}


def _find_header_index(rows: list[list[str]], value_columns: list[int]) -> int:
    """Return the index of the first row with the most text cells in `value_columns`, the columns of numbers or dates.

    The candidates are the rows with more than half as many non-empty cells as the fullest row. The first is the
    default.
    """
    # The header of an unnamed index and one column resembles a title, but values follow it directly.
    has_one_named_column = len(rows[0]) == 2 and not rows[0][0]
    if len(rows) > 1 and has_one_named_column and _select_text_cells(rows[0]) and not _select_text_cells(rows[1][1:]):
        return 0
    non_empty_counts = [sum(map(bool, cells)) for cells in rows]
    candidates = [i for i, count in enumerate(non_empty_counts) if 2 * count > max(non_empty_counts)] or [0]
    best_index = candidates[0]
    best_score = (0, 0)
    for i in candidates:
        value_cells = [rows[i][j] for j in value_columns if j < len(rows[i])]
        text_count = len(_select_text_cells(value_cells))
        score = (text_count, len(_select_text_cells(rows[i])))
        if 2 * text_count > len(value_columns) and score > best_score:
            best_index = i
            best_score = score
        elif (
            best_score[0]
            and any(map(is_number_or_date, value_cells))
            and non_empty_counts[i] >= non_empty_counts[best_index]
        ):
            # The data rows have begun.
            break
    return best_index


def _is_units_row(cells: list[str], value_columns: list[int]) -> bool:
    """Return whether `cells` has several non-missing entries in `value_columns`, none of which resembles a value."""
    texts = [cells[j] for j in value_columns if j < len(cells) and cells[j].casefold() not in MISSING_TOKENS]
    return len(texts) > 1 and not any(re.match(r"\W*\d", text) or is_number_or_date(text) for text in texts)
