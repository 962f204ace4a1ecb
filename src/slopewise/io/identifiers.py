"""Detect identifier, index and free-text columns from their names and leading rows."""

import re

import numpy as np

from slopewise.data.levels import normalize_text
from slopewise.io.numerals import parse_plain_numbers
from slopewise.io.source import ColumnChunk, ParsedValues, RawCells
from slopewise.io.text import MISSING_TOKENS
from slopewise.io.type_inference import infer_kind_and_unit

# With fewer rows, a real predictor may be unique in every row or count up from 1.
_MIN_ROW_COUNT = 10
# Labels with a higher mean word count are free text.
_MAX_MEAN_LABEL_WORDS = 5
# "id" as a word, in snake case or in camel case, but not "humid" or "COVID".
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|identifier)$|^id[\W_])|[a-z]I[Dd]$")
# The names that pandas, Dask, readr, R and R's data sets give to a column of row names.
_INDEX_NAME = re.compile(
    r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__|__null_dask_index__|row[._ ]?names?", re.I
)
_TIME_NAME = re.compile(r"t|.*(time|day|week|month|quarter|year|period|hour|minute|second|trend|step|age).*", re.I)

ROW_NUMBER_REASON = "it numbers the rows"


def find_predictor_exclusion_reason(name: str, head: ColumnChunk, numeric: bool) -> str | None:
    """Return the reason to exclude a column from the default predictors, or None to include it.

    `head` is the column's leading rows. With `numeric`, zero-padded digits are numbers rather than codes.
    """
    if _INDEX_NAME.fullmatch(name):
        return "it is an index without a name"
    if _ID_NAME.search(name):
        return "its name marks it as an identifier"
    if not _TIME_NAME.fullmatch(name) and _is_row_number_column(head):
        return ROW_NUMBER_REASON
    if isinstance(head, ParsedValues) or 2 * len(head.distinct) <= _MIN_ROW_COUNT:
        return None
    kind, _ = infer_kind_and_unit(head, numeric=numeric)
    if kind != "category":
        return None
    label_counts = {
        label: count
        for label, count in zip(map(normalize_text, head.distinct), head.count_occurrences(), strict=True)
        if count and label.casefold() not in MISSING_TOKENS
    }
    row_count = sum(label_counts.values())
    if row_count < _MIN_ROW_COUNT or 2 * len(label_counts) <= row_count:
        return None
    word_count = sum(label.count(" ") + 1 for label in label_counts)
    if word_count > _MAX_MEAN_LABEL_WORDS * len(label_counts):
        return "it is free text"
    return f"its text differs in {'every row' if len(label_counts) == row_count else 'most rows'}, like an identifier"


def _is_row_number_column(head: ColumnChunk) -> bool:
    """Return whether `head` contains consecutive integers from 0 or 1, apart from a total row."""
    if isinstance(head, RawCells) and len(head.distinct) < len(head.codes):
        return False
    values = head.values if isinstance(head, ParsedValues) else parse_plain_numbers(head.distinct, ".")
    if values is None or len(values) < _MIN_ROW_COUNT or np.isinf(values).any():
        return False
    # In a total row, the value is missing or is the sum of the others.
    total_row_indices = [i for i in (0, -1) if np.isnan(values[i]) or 2 * values[i] == values.sum()]
    values = np.delete(values, total_row_indices)
    return values[0] in (0, 1) and all(np.diff(values) == 1)
