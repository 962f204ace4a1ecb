"""Infer whether a column's cells are numbers, dates or categories."""

import re
from collections import Counter

from slopewise.data.columns import ColumnKind
from slopewise.data.levels import normalize_text
from slopewise.io.dates import parse_date_candidates
from slopewise.io.durations import DAYS_UNIT, HOURS_MINUTES_UNIT
from slopewise.io.numerals import is_currency, is_magnitude_unit, parse_number_candidates, parse_plain_numbers
from slopewise.io.source import ColumnChunk, ParsedValues, RawCells
from slopewise.io.text import MISSING_TOKENS, NUMERIC_MISSING_TOKENS

# An evenly spaced sample of this many distinct cells is enough for a majority vote.
_MAX_SAMPLED_CELLS = 200
# YYYYMMDD.
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_YEAR_RANGE = re.compile(r"[12]\d(\d\d)[-/](\d\d)")
_ZERO_PADDED = re.compile(r"0\d+")


def infer_kind_and_unit(
    chunk: ColumnChunk, missing_tokens: frozenset[str] = frozenset(), numeric: bool = False
) -> tuple[ColumnKind | None, str]:
    """Return the kind of `chunk` (None if every cell is missing), and the unit of its numbers.

    A majority of the rows or of the distinct cells decides, so that invalid text among numbers is reported instead of
    making the column categorical. Zero-padded digits are category codes unless `numeric` is true.
    `missing_tokens` are casefolded, and supplement the standard ones.
    """
    if isinstance(chunk, ParsedValues):
        return chunk.kind, chunk.unit
    stride = len(chunk.distinct) // _MAX_SAMPLED_CELLS + 1
    row_counts: Counter[str] = Counter()
    for cell, count in zip(chunk.distinct[::stride], chunk.count_occurrences()[::stride], strict=True):
        row_counts[normalize_text(cell)] += count
    texts = [
        text
        for text in row_counts
        if text.casefold() not in NUMERIC_MISSING_TOKENS and text.casefold() not in missing_tokens
    ]
    if not texts:
        # Tokens such as "none" are missing only among numbers and dates. Otherwise they are labels.
        labels = {text.casefold() for text in row_counts} - MISSING_TOKENS - missing_tokens - {"-"}
        return ("category" if labels else None), ""
    if all(map(_COMPACT_DATE.fullmatch, texts)):
        return "date", ""
    if all(map(_is_year_range, texts)) or (not numeric and _is_zero_padded_code_column(texts, chunk)):
        return "category", ""
    if parse_plain_numbers(texts, ".") is not None:
        return "number", ""
    return _infer_formatted_kind_and_unit(texts, row_counts)


def _infer_formatted_kind_and_unit(texts: list[str], row_counts: Counter[str]) -> tuple[ColumnKind, str]:
    """Infer the kind and unit of distinct, non-missing `texts` that are not all plain numbers."""

    def is_majority(subset: list[str]) -> bool:
        """Return whether `subset` covers more than half of the distinct texts or of their rows."""
        subset_row_count = sum(row_counts[text] for text in subset)
        return 2 * len(subset) > len(texts) or 2 * subset_row_count > sum(row_counts[text] for text in texts)

    unit_by_number: dict[str, str] = {}
    for text in texts:
        candidates, unit = parse_number_candidates(text)
        if candidates:
            unit_by_number[text] = unit
    units = list(unit_by_number.values())
    unit_counts = Counter(unit for unit in units if unit)
    modal_unit = unit_counts.most_common(1)[0][0] if unit_counts else ""
    modal_unit_count = units.count(modal_unit)

    # Durations and magnitude suffixes can mix formats of one quantity. An inconsistent cell is reported when parsed.
    if is_majority([text for text, unit in unit_by_number.items() if unit in (DAYS_UNIT, HOURS_MINUTES_UNIT)]):
        return ("category", "") if _is_ratio_column(texts, unit_by_number) else ("number", modal_unit)
    if len(units) == len(texts) and is_magnitude_unit(modal_unit) and all(map(_is_currency_or_magnitude_unit, units)):
        return "number", modal_unit if 2 * modal_unit_count >= len(texts) else ""

    # A suffix is a unit only if most distinct cells share it: "1 Yes" and "2 No" are labels.
    min_unit_count = 1 if modal_unit == "%" else 2
    is_shared = 2 * modal_unit_count > len(texts) and modal_unit_count >= min_unit_count
    column_unit = modal_unit if is_currency(modal_unit) or is_shared else ""
    numbers = [text for text, unit in unit_by_number.items() if unit in ("", "%", column_unit) or is_currency(unit)]
    if is_majority(numbers):
        return "number", column_unit
    if is_majority([text for text in texts if parse_date_candidates(text)]):
        return "date", ""
    return "category", ""


def _is_year_range(text: str) -> bool:
    """Return whether `text` spans two consecutive years, as in 2009-10."""
    match = _YEAR_RANGE.fullmatch(text)
    return bool(match and (int(match[1]) + 1) % 100 == int(match[2]))


def _is_ratio_column(texts: list[str], unit_by_number: dict[str, str]) -> bool:
    """Return whether `texts` such as 1:20 are dilutions, scores or ranges rather than times.

    They are if all begin with "1:", or if several did not parse and so are absent from `unit_by_number`.
    """
    ratios = [text for text in texts if re.fullmatch(r"\d+:\d+", text)]
    is_dilution_series = len(ratios) == len(texts) > 1 and all(text.startswith("1:") for text in ratios)
    return is_dilution_series or sum(text not in unit_by_number for text in ratios) > 1


def _is_zero_padded_code_column(sampled_texts: list[str], cells: RawCells) -> bool:
    """Return whether `cells` are zero-padded to a fixed width, or have leading zeros too often for typos."""
    if not all(map(str.isalnum, sampled_texts)) or not any(str(cell).lstrip()[:1] == "0" for cell in cells.distinct):
        return False
    padded_texts = [text for text in map(normalize_text, cells.distinct) if _ZERO_PADDED.fullmatch(text)]
    digit_texts = [text for text in sampled_texts if text.isdigit()]
    if not padded_texts or 2 * len(digit_texts) <= len(sampled_texts):
        return False
    has_fixed_width = len({len(text) for text in padded_texts + digit_texts}) == 1
    return has_fixed_width or len(padded_texts) > 2


def _is_currency_or_magnitude_unit(unit: str) -> bool:
    """Return whether `unit` is a currency, a magnitude suffix such as "K", or empty."""
    return not unit or is_magnitude_unit(unit) or is_currency(unit)


def is_number_or_date(text: str) -> bool:
    """Return whether normalized `text` is a number, percentage, currency amount, clock time or date."""
    candidates, unit = parse_number_candidates(text)
    if candidates and (unit in ("", "%") or ":" in text or is_currency(unit)):
        return True
    return bool(parse_date_candidates(text))
