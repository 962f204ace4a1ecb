"""Detect a first or last row of totals, from its label or from its values."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from math import isclose

import numpy as np

from slopewise.data.columns import ColumnValues
from slopewise.data.levels import normalize_text
from slopewise.io.source import Cell
from slopewise.io.spill import iter_value_chunks
from slopewise.io.text import NUMERIC_MISSING_TOKENS
from slopewise.io.type_inference import is_number_or_date

_SUM_LABEL = re.compile(
    r"((grand|overall) )?(total[esi]?|totaal|totalt|sum|summe|(ins)?gesamt|合计|合計|总计|итого|всего|all|overall)"
    r"( ?\(.*\))? ?:?",
    re.I,
)
_MEAN_LABEL = re.compile(r"((grand|overall) )?(average|mean|avg\.?) ?:?", re.I)
# The relative difference that is allowed between a total and the sum of its rounded terms.
_ROUNDING_TOLERANCE = 1e-3
# The last term of a doubling series is close to the sum of the others, but is only twice the largest of them.
_MIN_SUM_TO_MAX_RATIO = 2.05
# With fewer nonzero terms a matching sum may be a coincidence, so it must occur in most columns.
_CONCLUSIVE_TERM_COUNT = 10
# A matching sum of fewer nonzero terms is ignored.
_MIN_TERM_COUNT = 3
# This many leading rows rule out a sum in most columns, which avoids a full pass.
_SCREENING_ROW_COUNT = 1000


def is_labeled_total_row(
    cells: Sequence[Cell], other_rows: list[Sequence[Cell]], allowed_labels: Collection[str]
) -> bool:
    """Return whether `cells` has a label such as "Total" or "All" that is unique in its column.

    The casefolded `allowed_labels` never indicate a total.
    """
    texts = {
        j: text for j, text in enumerate(map(normalize_text, cells)) if text.casefold() not in NUMERIC_MISSING_TOKENS
    }
    labels = {j: text for j, text in texts.items() if _SUM_LABEL.fullmatch(text) or _MEAN_LABEL.fullmatch(text)}
    for j, label in labels.items():
        other_labels = Counter(normalize_text(row[j]).casefold() for row in other_rows if j < len(row))
        if label.casefold() in other_labels or label.casefold() in allowed_labels:
            continue
        preceding_texts = [text for index, text in texts.items() if index < j]
        if not preceding_texts:
            return True
        # After another label, the word is an attribute of the row. "Average" among repeated labels such as "Good" and
        # "Poor" is a rating.
        has_unique_labels = len(other_labels) == len(other_rows)
        if all(map(is_number_or_date, preceding_texts)) and (_SUM_LABEL.fullmatch(label) or has_unique_labels):
            return True
    return False


def is_sum_of_other_rows(row_index: int, columns: Sequence[ColumnValues]) -> bool:
    """Return whether the first or last row, at `row_index`, contains the sums of the other rows of `columns`."""
    # The columns whose value in this row is neither missing nor zero, each with that value.
    candidates = []
    for values in columns:
        row_value = values[row_index : row_index + 1][0]
        if not np.isnan(row_value) and row_value != 0:
            candidates.append((values, row_value))

    matching_term_counts = []
    could_be_exact_sum = len(candidates) > 1
    for values, row_value in candidates:
        sample = values[1 : min(_SCREENING_ROW_COUNT, len(values) - 1)]
        if (np.abs(sample) >= abs(row_value)).any():
            # A term can be as large as the sum only if terms cancel.
            could_be_exact_sum = could_be_exact_sum and bool((sample < 0).any())
            continue
        total, max_magnitude, term_count = _summarize_other_rows(values, row_index)
        if (
            term_count >= _MIN_TERM_COUNT
            and isclose(total, row_value, rel_tol=_ROUNDING_TOLERANCE)
            and abs(row_value) > _MIN_SUM_TO_MAX_RATIO * max_magnitude
        ):
            matching_term_counts.append(term_count)
    if max(matching_term_counts, default=0) >= _CONCLUSIVE_TERM_COUNT:
        return True
    if 2 * len(matching_term_counts) > max(len(candidates), 2):
        return True
    # If terms cancel or one dominates, the sum need not be much larger than them. It must then be exact in all columns.
    return could_be_exact_sum and all(_is_exact_sum(row_value, values, row_index) for values, row_value in candidates)


def _is_exact_sum(row_value: float, values: ColumnValues, row_index: int) -> bool:
    """Return whether `row_value` is the sum of the rows other than `row_index`, up to floating-point error."""
    total, _, term_count = _summarize_other_rows(values, row_index)
    return term_count >= _MIN_TERM_COUNT and isclose(total, row_value)


def _summarize_other_rows(values: ColumnValues, row_index: int) -> tuple[float, float, int]:
    """Return the sum, maximum magnitude and count of the nonzero `values`, excluding the first or last row."""
    start, stop = (1, len(values)) if row_index == 0 else (0, len(values) - 1)
    total = 0.0
    max_magnitude = 0.0
    term_count = 0
    for chunk in iter_value_chunks(values, start, stop):
        terms = chunk[np.abs(chunk) > 0]
        total += terms.sum()
        max_magnitude = np.abs(terms).max(initial=max_magnitude)
        term_count += len(terms)
    return total, max_magnitude, term_count
