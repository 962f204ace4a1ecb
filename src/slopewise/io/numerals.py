"""Parse formatted numbers, with locale-specific separators, currencies and units."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from slopewise.io.durations import HOURS_MINUTES_UNIT, parse_duration
from slopewise.io.source import Cell
from slopewise.io.text import EXACT_MISSING_TOKENS

_CURRENCY = r"(?:[A-Z]{0,2}[$£¥¢\u20a0-\u20bf]|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|kr\.?) ?)"
# Almost any non-ASCII character may prefix a number, because a few £ or € signs are too little evidence to detect the
# encoding and may be misdecoded. Mathematical operators such as ≤, and ideographs, are excluded.
_PREFIX_SYMBOL = rf"(?:{_CURRENCY}|[^\x00-\x7f\d±×÷\u2190-\u2a7f\u3040-\u9fff])"
_MAGNITUDE_UNIT = re.compile(
    rf"{_PREFIX_SYMBOL}?(?:[kKMB]|(?i:[bm]n|mio\.?|mrd\.?|thousand|[bm]illion)|[万亿億])|{_PREFIX_SYMBOL}[mb]"
)
_FORMATTED_NUMBER = re.compile(
    rf"(?P<leading_sign>[-+]?) ?(?P<currency>{_PREFIX_SYMBOL})? ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?)"
    r"(?P<trailing_sign>-?) ?(?P<unit>[^\d\s.,:+-][^\d\s]{0,7})?"
)
# A negative amount in parentheses, such as "$ (2.00)".
_ACCOUNTING_NEGATIVE = re.compile(rf"({_PREFIX_SYMBOL}? ?)\((.*)\)( ?\S?)")
_ASCII_PUNCTUATION = str.maketrans("−–’", "--'")


def _compile_digits_pattern(decimal_mark: str, group_separator: str) -> re.Pattern[str]:
    """Compile a pattern whose groups are a number's integer part, fractional digits and exponent."""
    ungrouped = r"\d*"
    thousands_grouping = rf"[1-9]\d{{0,2}}(?:[{group_separator}' ]\d{{3}})+"
    indian_grouping = rf"[1-9]\d?(?:[{group_separator}]\d\d)+[{group_separator}]\d{{3}}"
    integer_part = f"{ungrouped}|{thousands_grouping}|{indian_grouping}"
    return re.compile(rf"({integer_part})(?:[{decimal_mark}](\d*))?([eE][-+]?\d+)?")


_DIGITS_PATTERNS = {".": _compile_digits_pattern(".", ","), ",": _compile_digits_pattern(",", ".")}
DECIMAL_MARKS = tuple(_DIGITS_PATTERNS)


def parse_number_candidates(text: str) -> tuple[dict[str, float], str]:
    """Parse normalized `text` under each decimal mark.

    Return {decimal mark: value} for the marks that succeed, and the unit, such as "$", "%", "kg" or "".
    """
    if duration := parse_duration(text):
        days, unit = duration
        return dict.fromkeys(DECIMAL_MARKS, days), unit
    if not text.isascii():
        # NFKC converts full-width digits to ASCII. Superscripts and fractions are exempt, or 10² would become 102.
        text = "".join(
            character if unicodedata.category(character) == "No" else unicodedata.normalize("NFKC", character)
            for character in text
        )
        text = text.translate(_ASCII_PUNCTUATION)
    if text.endswith(")") or "(" in text:
        text = _ACCOUNTING_NEGATIVE.sub(r"-\1\2\3", text)
    if text.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return dict.fromkeys(DECIMAL_MARKS, -np.inf if text[0] == "-" else np.inf), ""
    match = _FORMATTED_NUMBER.fullmatch(text)
    if not match:
        return {}, ""
    sign = match["leading_sign"] + match["inner_sign"] + match["trailing_sign"]
    if len(sign) > 1:
        return {}, ""
    candidates = {}
    for decimal_mark, pattern in _DIGITS_PATTERNS.items():
        if digits_match := pattern.fullmatch(match["digits"]):
            integer_part, fraction, exponent = digits_match.groups("")
            integer_digits = "".join(filter(str.isdigit, integer_part))
            candidates[decimal_mark] = float(f"{sign}{integer_digits}.{fraction}{exponent}")
    return candidates, (match["currency"] or "").strip() + (match["unit"] or "")


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_same_unit_misdecoded(unit: str, other_unit: str) -> bool:
    """Return whether two units differ only in one non-ASCII symbol, which one file may have decoded as a letter."""
    symbols = [re.sub(r"[\x00-\x7f]", "", text) for text in (unit, other_unit)]
    if any(len(symbol) != 1 for symbol in symbols) or unit.replace(symbols[0], symbols[1]) != other_unit:
        return False
    return any(symbol in "£€¥°µ²" for symbol in symbols) and not all(map(is_currency, symbols))


def is_magnitude_unit(unit: str) -> bool:
    """Return whether `unit` may be a multiplier such as thousands or millions, as in 1.05K."""
    return bool(_MAGNITUDE_UNIT.fullmatch(unit))


def is_unit_required_in_cells(unit: str) -> bool:
    """Return whether a number without a unit is ambiguous in a column whose unit is `unit`.

    Among prices it is a price. But 0.5 may mean 0.5% or 50%, and 950 in a column with 1K does not mean 950K.
    """
    return unit in ("%", HOURS_MINUTES_UNIT) or is_magnitude_unit(unit)


def parse_plain_numbers(
    cells: Sequence[Cell], decimal_mark: str | None, missing_tokens: frozenset[str] = EXACT_MISSING_TOKENS
) -> np.ndarray | None:
    """Parse `cells` in one vectorized step, or return None if any is neither a plain number nor missing.

    A plain number has no unit or thousands separator. If `decimal_mark` is None, it has no decimal mark either.
    """
    cells = [np.nan if cell in missing_tokens else cell for cell in cells]
    joined_text = "".join(cell for cell in cells if isinstance(cell, str))
    # `float` would accept 1_000.
    if any(separator in joined_text for separator in ("_", *DECIMAL_MARKS) if separator != decimal_mark):
        return None
    if decimal_mark == ",":
        cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
    try:
        return np.array(cells, dtype=object).astype(float)
    except ValueError:
        return None
