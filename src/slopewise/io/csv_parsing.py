"""Parse blocks of delimited UTF-8 text. Only Arrow's parser determines cell and row boundaries."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
from pyarrow import csv

from slopewise.io.arrow import DICTIONARY_STRING_TYPE, convert_arrow_array
from slopewise.io.source import ColumnChunk


def parse_csv_rows(text: str, delimiter: str, expected_column_count: int = 1) -> list[tuple[str, ...]]:
    """Return the cells of every row, whatever its length. Rows without `expected_column_count` cells are slower."""
    irregular_rows_by_length: dict[int, list[csv.InvalidRow]] = defaultdict(list)

    def defer_irregular_row(row: csv.InvalidRow) -> str:
        irregular_rows_by_length[row.actual_columns].append(row)
        return "skip"

    block = text.encode() or b"\n"
    column_names = _make_column_names(expected_column_count)
    table = csv.read_csv(
        pa.py_buffer(block),
        csv.ReadOptions(column_names=column_names, use_threads=False, block_size=len(block) + 1),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=defer_irregular_row,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string())),
    )
    regular_rows = zip(*table.to_pydict().values(), strict=True)
    irregular_row_by_index: dict[int, tuple[str, ...]] = {}
    for column_count, rows in irregular_rows_by_length.items():
        parsed_rows = parse_csv_rows("".join(f"{row.text}\n" for row in rows), delimiter, column_count)
        irregular_row_by_index.update(zip((row.number - 1 for row in rows), parsed_rows, strict=True))
    row_count = len(table) + len(irregular_row_by_index)
    return [irregular_row_by_index.get(i) or next(regular_rows) for i in range(row_count)]


def parse_csv_columns(
    block: bytes,
    delimiter: str,
    column_count: int,
    needs_text: Mapping[int, bool],
    decimal_mark: str | None,
    missing_tokens: Iterable[str],
) -> tuple[int, dict[int, ColumnChunk]] | None:
    """Return the row count and the requested columns, or None unless each line is a non-blank row of `column_count`.

    `needs_text` maps each requested column's index to whether it must remain text. Arrow infers the other types.
    """
    has_quotes = b'"' in block
    if has_quotes and block.count(b'"') % 2:
        return None
    try:
        table = csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(column_names=_make_column_names(column_count)),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False),
            csv.ConvertOptions(
                include_columns=[str(j) for j in needs_text],
                column_types={str(j): DICTIONARY_STRING_TYPE for j in needs_text if needs_text[j]},
                null_values=list(missing_tokens),
                true_values=[],
                false_values=[],
                # While the decimal mark is unknown, DEL is a placeholder, so that "1.5" and "1,5" remain text.
                decimal_point=decimal_mark or "\x7f",
            ),
        )
        chunks = {j: convert_arrow_array(table[str(j)].combine_chunks()) for j in needs_text}
    except pa.ArrowInvalid:
        return None
    # Parse time columns again as text, which alone distinguishes 06:05 from 06:05:00.
    time_columns = {j: True for j in needs_text if pa.types.is_time(table[str(j)].type)}
    if time_columns:
        needs_text = {**needs_text, **time_columns}
        return parse_csv_columns(block, delimiter, column_count, needs_text, decimal_mark, missing_tokens)
    if has_quotes and len(table) != block.count(b"\n"):
        return None
    empty_row_indices = np.flatnonzero(np.logical_and.reduce([chunk.compute_empty_mask() for chunk in chunks.values()]))
    if len(empty_row_indices):
        # These rows are empty in the requested columns. Only the row parser drops those that are entirely blank.
        lines = block.splitlines()
        blank_characters = f' \t"{delimiter}'.encode()
        if not all(lines[i].strip(blank_characters) for i in empty_row_indices):
            return None
    return len(table), chunks


def strip_cell_padding(block: bytes, delimiter: str) -> bytes:
    """Remove leading spaces that Arrow would parse as empty cells, or that would hide a cell's opening quote."""
    if b" " not in block or (delimiter != " " and b' "' not in block):
        return block
    cell_character = rf"[^{re.escape(delimiter)}\r\n]"
    quote_lookahead = "" if delimiter == " " else rf'(?="(?!"{cell_character}))'
    return re.sub(rf" (?<!{cell_character} ) *{quote_lookahead}".encode(), b"", block)


def decode_csv_block(block: bytes, delimiter: str) -> str:
    """Decode `block` for `parse_csv_rows`, with cell padding removed and each line terminated by a line feed."""
    lines = strip_cell_padding(block, delimiter).splitlines()
    return b"\n".join([*lines, b""]).decode(errors="replace")


def _make_column_names(column_count: int) -> list[str]:
    return [str(j) for j in range(column_count)]
