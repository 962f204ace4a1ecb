"""Detect the delimiter of a text file."""

import re
from collections import Counter

from slopewise.data.levels import normalize_text
from slopewise.io.csv_parsing import decode_csv_block, parse_csv_rows
from slopewise.io.dates import parse_date_candidates
from slopewise.io.layout import HEADER_SEARCH_ROWS, is_blank_row
from slopewise.io.numerals import parse_number_candidates
from slopewise.io.type_inference import is_number_or_date

# In order of precedence for ties. The comma is last because it also occurs in numbers and text.
_CANDIDATE_DELIMITERS = "\t;|,"
# A first line such as "sep=;".
_DELIMITER_DECLARATION = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=([^"\r\n\x80-\xff])')
# A header without a comma, followed by one number per line, each with an optional decimal comma.
_DECIMAL_COMMA_COLUMN = re.compile(rb"[^,\r\n]*(\s+-?\d+(,\d+)?)+\s*")
_SPACE_DELIMITED_QUOTED_HEADER = re.compile(rb'("[^"\n]*" +)+"[^"\n]*" *\n')


def detect_delimiter(leading_bytes: bytes) -> str:
    """Return the declared delimiter, or else the one that splits the most rows into the same number of cells."""
    if declaration := _DELIMITER_DECLARATION.match(leading_bytes):
        return declaration[1].decode()
    sample = b"\n".join(line for line in leading_bytes.splitlines()[:HEADER_SEARCH_ROWS] if line.strip())
    scores = {delimiter: _count_equal_length_rows(sample, delimiter) for delimiter in _CANDIDATE_DELIMITERS}
    best_delimiter = max(scores, key=scores.__getitem__)
    # Spaces occur in any text, so they delimit cells only between quoted names or if no other candidate does.
    if _SPACE_DELIMITED_QUOTED_HEADER.match(sample):
        return " "
    if not scores[best_delimiter] and _is_space_delimited(_parse_non_blank_rows(sample, " ")):
        return " "
    return best_delimiter


def _parse_non_blank_rows(sample: bytes, delimiter: str) -> list[tuple[str, ...]]:
    rows = parse_csv_rows(decode_csv_block(sample, delimiter), delimiter)
    return [cells for cells in rows if not is_blank_row(cells)]


def _count_equal_length_rows(sample: bytes, delimiter: str) -> int:
    """Count the rows with the modal number of cells, among those that `delimiter` splits into two or more."""
    # A comma would split every row but the header of a single column with decimal commas.
    if delimiter == "," and _DECIMAL_COMMA_COLUMN.fullmatch(sample[:1000].rstrip(b"-,")):
        return 0
    length_counts = Counter(len(cells) for cells in _parse_non_blank_rows(sample, delimiter) if len(cells) > 1)
    return max(length_counts.values(), default=0)


def _is_space_delimited(rows: list[tuple[str, ...]]) -> bool:
    """Return whether `rows`, split at spaces, are several columns rather than one such as "12 kg" or "New York"."""
    if len(rows) < 2 or len(rows[0]) < 2:
        return False
    last_line = normalize_text(" ".join(rows[-1]))
    candidates, unit = parse_number_candidates(last_line)
    has_common_unit = bool(unit) and all(cells[-1] == rows[-1][-1] for cells in rows[1:])
    has_spaces_as_thousands_separators = (
        bool(candidates)
        and not unit
        and all(parse_number_candidates(normalize_text(" ".join(cells)))[0] for cells in rows[1:])
    )
    if not any(map(is_number_or_date, rows[-1])):
        return False
    return not (has_common_unit or has_spaces_as_thousands_separators or parse_date_candidates(last_line))
