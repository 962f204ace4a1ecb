"""Parse one column's cells as numbers or dates, in a single unit and under the file's conventions."""

import re
from collections.abc import Callable

import numpy as np

from slopewise.data.columns import ColumnKind
from slopewise.data.levels import normalize_text
from slopewise.io.conventions import FormatConventions
from slopewise.io.durations import DAYS_UNIT, HOURS_MINUTES_UNIT
from slopewise.io.numerals import (
    DECIMAL_MARKS,
    is_currency,
    is_magnitude_unit,
    is_same_unit_misdecoded,
    is_unit_required_in_cells,
    parse_number_candidates,
    parse_plain_numbers,
)
from slopewise.io.source import DATE_ORDERS, Cell, ColumnChunk, RawCells
from slopewise.io.text import NUMERIC_MISSING_TOKENS

_CONVENTION_OPTIONS = {
    "number": "--decimal point or --decimal comma",
    "date": "--dates dmy, --dates mdy or --dates ymd",
}


class CellParseError(Exception):
    """An invalid cell. The message is a clause, which the caller prefixes with the column, cell and row number."""


class ValueParser:
    """A parser of one column's numbers or dates.

    `training_unit` is the column's unit in a fitted model: "" if it had none, and None if there is no model.
    `parse_date` is `parse_date_candidates` bound to the column's time zone settings. Messages for the user are
    appended to `notes`.
    """

    def __init__(
        self,
        column_name: str,
        training_unit: str | None,
        conventions: FormatConventions,
        notes: list[str],
        parse_date: Callable[[str], dict[str, float]],
    ) -> None:
        self._column_name = column_name
        self._training_unit = training_unit
        self._conventions = conventions
        self._notes = notes
        self._parse_date = parse_date
        self.unit = ""
        self.requires_unit = False

    def resolve_unit(self, head: ColumnChunk, inferred_unit: str) -> None:
        """Set `unit` and `requires_unit` from the training unit or from the `inferred_unit` of `head`."""
        unit = inferred_unit
        if self._training_unit and (self._training_unit, unit) != (DAYS_UNIT, HOURS_MINUTES_UNIT):
            unit = self._training_unit
        elif self._training_unit == "" and is_magnitude_unit(unit):
            unit = ""
        has_clock_times = (
            unit == DAYS_UNIT and isinstance(head, RawCells) and any(":" in str(cell) for cell in head.distinct)
        )
        self.unit = unit
        self.requires_unit = has_clock_times or is_unit_required_in_cells(unit)
        name = self._column_name
        if unit == HOURS_MINUTES_UNIT:
            self._notes.append(f"{name!r} holds hours and minutes, which are read in days.")
        elif unit == DAYS_UNIT and not self._training_unit:
            self._notes.append(f"{name!r} holds times, which are read in days.")
        elif unit and not self._training_unit:
            encoding_hint = "" if unit.isascii() or is_currency(unit) else " If that is garbled, set --encoding."
            self._notes.append(f"{name!r} is read in the unit written in its cells, {unit}.{encoding_hint}")

    def parse_plain_cells(self, cells: list[Cell]) -> np.ndarray | None:
        """Parse `cells` in one vectorized step, or return None if they need `parse_cell`."""
        if self.requires_unit:
            return None
        decimal_mark = self._conventions.resolved["number"]
        missing_tokens = self._conventions.exact_missing_tokens
        values = parse_plain_numbers(cells, decimal_mark, missing_tokens)
        if values is None and decimal_mark is None and re.search(r"[.,]\d", "".join(map(str, cells))):
            return parse_plain_numbers(cells, self._conventions.resolve_convention("number"), missing_tokens)
        return values

    def parse_cell(self, cell: Cell, kind: ColumnKind) -> float:
        """Return the number or the date in days, or NaN if `cell` is missing. Raise `CellParseError` if invalid."""
        if kind == "number" and not isinstance(cell, str) and not is_unit_required_in_cells(self.unit):
            return cell
        text = normalize_text(cell)
        if text.casefold() in NUMERIC_MISSING_TOKENS or text.casefold() in self._conventions.missing_tokens:
            return np.nan
        candidates, cell_unit = parse_number_candidates(text) if kind == "number" else (self._parse_date(text), "")
        if not candidates:
            raise CellParseError(self._format_mismatch_message(text, kind, cell_unit=None))
        if is_currency(cell_unit) and not self.unit:
            self.unit = cell_unit
        if self._training_unit and is_same_unit_misdecoded(cell_unit, self._training_unit):
            cell_unit = self.unit
        # A cell may omit the column's unit if the unit is optional or the value is zero.
        if cell_unit != self.unit and (cell_unit or (self.requires_unit and any(candidates.values()))):
            raise CellParseError(self._format_mismatch_message(text, kind, cell_unit))
        if kind == "date" and np.isnan(max(candidates.values())):
            raise CellParseError(
                "whose time zone is unknown or has several meanings. Write its offset, such as +05:30."
            )
        return self._select_candidate_value(candidates, kind)

    def _select_candidate_value(self, candidates: dict[str, float], kind: ColumnKind) -> float:
        """Select from {convention: value}, resolving the file's convention only if the result depends on it."""
        all_conventions = DECIMAL_MARKS if kind == "number" else DATE_ORDERS
        has_single_value = len(set(candidates.values())) == 1
        if has_single_value and len(candidates) == len(all_conventions):
            return candidates.popitem()[1]
        convention = self._conventions.resolve_convention(kind)
        if convention in candidates:
            return candidates[convention]
        options = _CONVENTION_OPTIONS[kind]
        if convention:
            raise CellParseError(f"which does not fit the file's other {kind}s. Correct it, or set {options}.")
        if has_single_value and len(candidates) > 1:
            return candidates.popitem()[1]
        raise CellParseError(f"which can be read in more than one way. Say how with {options}.")

    def _format_mismatch_message(self, text: str, kind: ColumnKind, cell_unit: str | None) -> str:
        """Explain why `text` does not match the column's kind or unit. `cell_unit` is None if it did not parse."""
        encoding_hint = "" if (text + self.unit).isascii() else " If it is garbled, set --encoding."
        if cell_unit is not None and self._training_unit:
            return (
                f"but the model was fitted on numbers in {self._training_unit}. "
                f"Write the column in that unit.{encoding_hint}"
            )
        remedy = "Correct it"
        if cell_unit is not None and (is_magnitude_unit(cell_unit) or is_magnitude_unit(self.unit)):
            remedy = "Write every number in full, such as 1050 for 1.05K"
        elif self.unit in (DAYS_UNIT, HOURS_MINUTES_UNIT):
            remedy = "Write every time as hours:minutes:seconds"
        unit_clause = f" in {self.unit}" if self.unit else ""
        return (
            f"among {kind}s{unit_clause}. {remedy}, drop such rows with --missing {text[:60]!r}, "
            f"or read the column as categories with --categorical {self._column_name!r}.{encoding_hint}"
        )
