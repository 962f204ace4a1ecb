"""The exceptions for invalid input, and helpers for validating it and formatting their messages."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """Bad data or a bad argument. The message names the cause and the remedy."""


class InputTypeError(InputError, TypeError):
    """Input of an unsupported type."""


def is_count(value: Any, minimum: int = 1) -> bool:
    """Return whether `value` is an integer, not a bool, of at least `minimum`."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def format_quoted_list(names: Iterable[object], max_items: int = 12) -> str:
    """Format `names` as "'a', 'b' and 'c'". Those beyond `max_items` are replaced by their count."""
    quoted = [repr(name) for name in names]
    if len(quoted) > max_items:
        quoted = [*quoted[:max_items], f"{len(quoted) - max_items} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
