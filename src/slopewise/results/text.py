"""Format numbers, column names and tables as text, escaping any text that comes from the data."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
lazy from tabulate import tabulate

from slopewise.data.columns import Column

# The scales that a predictor's value is abbreviated to, with their names.
_LARGE_NUMBERS = (1e6, "million"), (1e9, "billion"), (1e12, "trillion")
# C0 and C1 control characters, Unicode line separators, and bidirectional overrides and isolates.
_ESCAPES = {
    code: ascii(chr(code))[1:-1]
    for code in (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
}


def escape_control_characters(value: object) -> str:
    """Return `str(value)` as one line, with the characters that could control a terminal backslash-escaped."""
    return str(value).translate(_ESCAPES)


def format_column_name(name: Hashable) -> str:
    """Format a column name for display. An array's integer column indices become x0, x1 and so on."""
    return f"x{name}" if isinstance(name, int) else escape_control_characters(name)


def format_fixed_point(value: float, decimals: int) -> str:
    """Format `value` in fixed-point notation. Thousands separators start at five digits, since four may be a year."""
    separator = "," if abs(value) >= 1e4 else ""
    return f"{value:z{separator}.{max(decimals, 0)}f}"


def format_number(value: Any, resolution: float | None = None) -> str:
    """Format a float to three significant digits, or as many (up to 12) as show a difference of `resolution`.

    A datetime64 is formatted to the day, or to the minute if `resolution` is at most 3 days. Any other value is
    formatted as escaped text.
    """
    if hasattr(value, "dtype") and value.dtype.kind == "M":
        return str(value.astype("datetime64[D]" if resolution is None or resolution > 3 else "datetime64[m]"))
    if not isinstance(value, float):
        return escape_control_characters(value)
    if not math.isfinite(value) or value == 0:
        return "0" if value == 0 else str(value)
    exponent = math.floor(math.log10(abs(value)))
    required_digits = exponent - math.floor(math.log10(resolution)) + 1 if resolution else 3
    digits = min(max(3, required_digits), 12)
    if -5 < exponent < 12:
        return format_fixed_point(value, digits - 1 - exponent)
    return f"{value:.{digits - 1}e}"


def format_predictor_value(column: Column, value: float, span: float) -> str:
    """Decode `value` to a level, date or number of `column`, and format it to a resolution of `span` / 20."""
    decoded = column.decode(np.array([value]))[0]
    if column.kind == "category":
        return truncate_middle(escape_control_characters(decoded), 40)
    if column.season and (day := column.season.format_day_name(value)):
        return day
    for scale, word in _LARGE_NUMBERS if column.kind == "number" else ():
        if scale <= abs(value) < 1000 * scale and span >= scale:
            return f"{format_predictor_value(column, value / scale, span / scale)} {word}"
    text = format_number(decoded, span / 20).removesuffix("T00:00")
    return text.rstrip("0").rstrip(".") if column.kind == "number" and "." in text and "e" not in text else text


def format_to_common_precision(values: Sequence[float], resolution: float) -> list[str]:
    """Format `values` with equal decimals: enough for three digits of the largest and a difference of `resolution`."""
    step = min(max(map(abs, values)) / 100, resolution or math.inf)
    if not 1e-9 < step < 1e9:
        return [format_number(float(value)) for value in values]
    return [format_fixed_point(value, -math.floor(math.log10(step))) for value in values]


def format_p_value(p_value: float) -> str:
    """Format a p-value for a table cell, as "0.032" or "<0.0001"."""
    if p_value < 1e-4:
        return "<0.0001"
    return f"{p_value:.4f}" if p_value < 0.001 else f"{p_value:.3f}"


def format_p_clause(p_value: float) -> str:
    """Format a p-value for a sentence, as "p = 0.032" or "p < 0.0001"."""
    return "p < 0.0001" if p_value < 1e-4 else f"p = {format_p_value(p_value)}"


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def join_words(words: Iterable[str], conjunction: str = "and") -> str:
    """Join `words` in the form "a, b and c"."""
    words = list(words)
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def join_truncated(words: Iterable[str], conjunction: str = "and", max_items: int = 5) -> str:
    """Join `words` in the form "a, b and 7 more", with at most `max_items` items, the count included."""
    words = list(words)
    if len(words) > max_items:
        words = [*words[: max_items - 1], f"{len(words) - max_items + 1:,} more"]
    return join_words(words, conjunction)


def truncate_middle(text: object, max_length: int = 22) -> str:
    """Replace the middle of a long label by an ellipsis, since labels often differ only at one end."""
    text = str(text)
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"


def format_share(share: float) -> str:
    """Format a fraction as an integer percentage, with "<1%" and ">99%" where rounding would give 0% or 100%."""
    if share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def format_text_table(headers: Sequence[str], rows: Iterable[Sequence[object]], align: str | None = None) -> str:
    """Format a table with aligned columns and no truncation.

    `align` has "l" (left) or "r" (right) for each column. By default only the first column is left-aligned.
    """
    alignments = [{"l": "left", "r": "right"}[code] for code in align or "l".ljust(len(headers), "r")]
    header_row, *body = [[escape_control_characters(cell) for cell in row] for row in (headers, *rows)]
    return tabulate(body, header_row, colalign=alignments if body else None, disable_numparse=True)


class ColumnNames(tuple[Hashable, ...]):
    """A tuple of column names that a frame's Markdown and LaTeX render as a comma-separated list."""

    def __str__(self) -> str:
        return ", ".join(map(format_column_name, self))


class Printable(ABC):
    """A result whose `repr` and notebook HTML are both its `str`."""

    def __repr__(self) -> str:
        return str(self)

    @abstractmethod
    def __str__(self) -> str: ...

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"
