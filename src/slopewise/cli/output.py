"""Print text, tables and JSON to standard output. Control characters from a user's file are escaped."""

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from slopewise.results.text import escape_control_characters, format_text_table

# Lines of prose longer than this are hard to read, however wide the terminal.
_PROSE_WIDTH = 100


def print_text(text: str = "") -> None:
    """Print a paragraph, wrapped on a terminal and as one line in a pipe."""
    text = escape_control_characters(text)
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, _PROSE_WIDTH)
        text = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
    print(text)


def print_title(title: str) -> None:
    """Print `title`, in bold on a terminal other than Windows'."""
    title = escape_control_characters(title)
    supports_bold = sys.stdout.isatty() and sys.platform != "win32"
    print(f"\x1b[1m{title}\x1b[0m" if supports_bold else title)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None, align: str | None = None
) -> None:
    if title:
        print_title(title)
    print(format_text_table(headers, rows, align))


def print_json(value: Any) -> None:
    """Print strict JSON: NaN and infinities as null, NumPy values as Python values, and dates as ISO strings."""
    print(json.dumps(_convert_to_json_value(value), indent=2, allow_nan=False))


def _convert_to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = (value.astype("datetime64[ms]") if value.dtype.kind == "M" else value).tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value
