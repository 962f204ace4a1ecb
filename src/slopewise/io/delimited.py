"""Read delimited text, such as CSV and TSV, in blocks."""

import codecs
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from slopewise.errors import InputError
from slopewise.io.csv_parsing import decode_csv_block, parse_csv_columns, parse_csv_rows, strip_cell_padding
from slopewise.io.delimiters import detect_delimiter
from slopewise.io.layout import HEADER_SEARCH_ROWS, GridSource, NumberedRow, has_header_row, is_blank_row
from slopewise.io.source import Cell, FileOptions, RowBatch
from slopewise.io.text import EXACT_MISSING_TOKENS

# A file up to this size is read entirely into the head, so type inference covers every row.
SMALL_FILE_BYTES = 2_000_000
# The bytes of a larger file that are parsed by row: at the start to infer column kinds, and at the end to find totals.
HEAD_TAIL_BYTES = 200_000
# Large enough to occupy Arrow's threads, and small enough to parse by row in bounded memory.
BLOCK_BYTES = 8_000_000
# Leading "#" comments and blank lines. Group 1 is the last comment.
_LEADING_COMMENTS = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:(?:#[^\r\n]*|[ \t]*)(?:\r\n?|\n))*?(#[^\r\n]*)(?:\r\n?|\n)\s*?(?=[ \t]*[^#\s])"
)


class DelimitedSource(GridSource):
    """A delimited text file in UTF-8."""

    missing_column_hint = "If these are not the column names, set --header-row, --delimiter or --encoding."

    def __init__(self, file: IO[bytes], options: FileOptions) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._file_size = file.seek(0, os.SEEK_END)
        sample = self._read_bytes(0, SMALL_FILE_BYTES)
        comments = _LEADING_COMMENTS.match(sample) if options.header_row is None else None
        if comments:
            sample = sample[comments.end() :]
        self._delimiter = options.delimiter or detect_delimiter(sample)
        self._missing_tokens = EXACT_MISSING_TOKENS.union(options.missing)
        self.is_comma_separated = self._delimiter == ","
        first_data_lines = sample[:HEAD_TAIL_BYTES].splitlines()[1:3]
        self._has_quoted_first_column = all(line.startswith(b'"') for line in first_data_lines)

        table_offset = self._find_table_offset(comments, sample) if comments else 0
        skipped_row_count = len(self._read_bytes(0, table_offset).splitlines())
        head_byte_count = SMALL_FILE_BYTES if self._file_size <= SMALL_FILE_BYTES else HEAD_TAIL_BYTES
        rows, self._head_end_offset, self._head_end_row_number = self._read_rows(
            table_offset, skipped_row_count, head_byte_count, expected_column_count=1, min_row_count=HEADER_SEARCH_ROWS
        )
        rows = [(row_number, cells) for row_number, cells in rows if not str(cells[0]).startswith("sep=")]
        if comments and rows and self._delimiter == " ":
            # In a header such as "# x y", the comment marker is not a column name.
            row_number, cells = rows[0]
            if cells[0] == "#":
                rows[0] = (row_number, cells[1:])

        is_end_of_file = self._head_end_offset == self._file_size
        super().__init__(rows, options, is_end_of_file)
        if comments and table_offset > len(codecs.BOM_UTF8):
            self.notes.insert(0, f"The comments above row {skipped_row_count + 1} are not read.")
        if not is_end_of_file:
            self.estimated_batch_count = (self._file_size - self._head_end_offset) // BLOCK_BYTES + 2

    def iter_remaining_batches(
        self, needs_text: Mapping[int, bool], decimal_mark: str | None = None
    ) -> Iterator[RowBatch]:
        """Yield a batch per block. Irregular blocks and the end of the file are parsed by row, the others by column."""
        offset = self._head_end_offset
        last_row_number = self._head_end_row_number
        column_count = len(self.names)
        while offset < self._file_size:
            bytes_before_tail = max(self._file_size - offset - HEAD_TAIL_BYTES, 0)
            block = self._read_bytes(offset, min(BLOCK_BYTES, bytes_before_tail))
            last_line_end = max(block.rfind(b"\n"), block.rfind(b"\r", -HEAD_TAIL_BYTES, -1)) + 1
            parsed_block = None
            if last_line_end:
                lines = strip_cell_padding(block[:last_line_end], self._delimiter)
                parsed_block = parse_csv_columns(
                    lines, self._delimiter, column_count, needs_text, decimal_mark, self._missing_tokens
                )
            if parsed_block:
                row_count, chunks = parsed_block
                batch = RowBatch(range(last_row_number + 1, last_row_number + 1 + row_count), chunks)
                offset += last_line_end
                last_row_number += row_count
            else:
                byte_count = last_line_end or 2 * HEAD_TAIL_BYTES
                rows, offset, last_row_number = self._read_rows(offset, last_row_number, byte_count, column_count)
                batch = self.build_batch(rows, needs_text.keys(), is_end_of_file=offset == self._file_size)
            yield batch

    def _find_table_offset(self, comments: re.Match[bytes], body: bytes) -> int:
        """Return the byte offset of the table, given the leading `comments` and the `body` that follows them.

        The last comment is the header if it has one cell per column and `body` has no header, as with NumPy's
        `savetxt`, or if its first column is named "#".
        """
        comment_text = decode_csv_block(comments[1].replace(b"# ", b"#", 1), self._delimiter)
        comment_cells = parse_csv_rows(comment_text, self._delimiter)[0]
        body_text = decode_csv_block(b"\n".join(body.splitlines()[:HEADER_SEARCH_ROWS]), self._delimiter)
        rows = parse_csv_rows(body_text, self._delimiter)
        if len(comment_cells) == len(rows[0]) and (not has_header_row(rows) or comment_cells[0].strip() == "#"):
            return comments.start(1)
        return comments.end()

    def _has_unnamed_index_column(self, leading_rows: list[Sequence[Cell]]) -> bool:
        """Detect the row names that R's `write.table` writes without a header cell.

        In a comma-separated file an extra cell may result from a decimal comma, so the row names must be quoted.
        """
        return (
            all(len(cells) == len(self.names) + 1 for cells in leading_rows)
            and not is_blank_row([cells[-1] for cells in leading_rows])
            and len({cells[0] for cells in leading_rows}) == len(leading_rows)
            and (self._has_quoted_first_column or not self.is_comma_separated)
        )

    def _read_bytes(self, offset: int, byte_count: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(byte_count)

    def _read_rows(
        self, offset: int, last_row_number: int, byte_count: int, expected_column_count: int, min_row_count: int = 1
    ) -> tuple[list[NumberedRow], int, int]:
        """Parse the complete rows in `byte_count` bytes from `offset`, numbering them from `last_row_number` + 1.

        `byte_count` doubles until there are `min_row_count` non-blank rows or the file ends. Return the non-blank
        rows, the offset of the next row, and the number of the last row that was parsed.
        """
        block = self._read_bytes(offset, byte_count)
        text = decode_csv_block(block, self._delimiter)
        records = parse_csv_rows(text, self._delimiter, expected_column_count)
        # The last record may continue in the next block. A cell longer than a block implies an unclosed quote.
        partial_record = records.pop() if offset + byte_count < self._file_size else ()
        if any(len(cell) > BLOCK_BYTES for cell in partial_record):
            raise _make_unclosed_quote_error(last_row_number + len(records) + 1)
        rows: list[NumberedRow] = [
            (row_number, cells)
            for row_number, cells in enumerate(records, last_row_number + 1)
            if not is_blank_row(cells)
        ]
        if partial_record and len(rows) < min_row_count:
            return self._read_rows(offset, last_row_number, 2 * byte_count, expected_column_count, min_row_count)
        line_count = _count_physical_lines(records, text, last_row_number + 1)
        next_offset = offset + sum(map(len, block.splitlines(keepends=True)[:line_count]))
        return rows, next_offset, last_row_number + len(records)


def _count_physical_lines(records: list[tuple[str, ...]], text: str, first_row_number: int) -> int:
    """Count the lines of `text` that `records` span, and raise `InputError` for an unclosed quote.

    An unclosed quote makes the following lines part of its cell. A valid multiline cell is quoted at both ends.
    """
    line_count = len(records)
    search_start = 0
    for row_number, cells in enumerate(records, first_row_number):
        for cell in cells:
            if "\n" in cell:
                quoted_cell = '"' + cell.replace('"', '""') + '"'
                search_start = text.find(quoted_cell, search_start)
                if search_start < 0:
                    raise _make_unclosed_quote_error(row_number)
                line_count += cell.count("\n")
    return line_count


def _make_unclosed_quote_error(row_number: int) -> InputError:
    return InputError(f'Row {row_number} opens a quote (") and does not close it. Close or remove it.')
