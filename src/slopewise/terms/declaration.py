"""Parsing and validation of the `terms` parameter."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from slopewise.data.columns import DAY, WEEK, YEAR, Column, Season, resolve_column_index
from slopewise.errors import InputError, format_quoted_list
from slopewise.terms import TERM_CLASSES
from slopewise.terms.smooth import Trend

# The kinds below are not main effect classes: groupings are absorbed, and a seasonal term expands into several terms.
GROUPING_KINDS = "fixed", "random"
_SEASONAL = "seasonal"
# The kind that declares a pair of coordinates.
_SPATIAL = "spatial"
# For each named period: its length in days, a day on which it starts, its length in its own units, and its label.
_CALENDAR_PERIODS = {"year": (*YEAR, "day of year"), "week": (*WEEK, "day of week"), "day": (*DAY, "hour of day")}
_TERMS_EXAMPLE = "{'price': 'log', 'state': 'fixed', ('lon', 'lat'): 'spatial'}"
_PERIOD_HINT = "its period, such as {0}(24) or, for dates, {0}(year), {0}(week) or {0}(day)"


@dataclass(frozen=True)
class TermDeclaration:
    """One entry of `terms`: a `kind` and its `arguments` for its `columns`.

    `columns` are the user's names until `resolve_term_columns` replaces them with indices.
    """

    columns: tuple[Any, ...]
    kind: str
    arguments: tuple[Any, ...] = ()

    @property
    def is_grouping(self) -> bool:
        """Whether the last column is a grouping factor, whose effects are absorbed."""
        return self.kind in GROUPING_KINDS

    @property
    def is_joint(self) -> bool:
        """Whether it declares one effect of several columns."""
        return len(self.columns) > 1 and not self.is_grouping

    @property
    def is_spatial(self) -> bool:
        return self.kind == _SPATIAL

    @property
    def requires_positive(self) -> bool:
        """Whether the column's values must be greater than zero."""
        return self.kind in TERM_CLASSES and TERM_CLASSES[self.kind].requires_positive

    @property
    def has_calendar_period(self) -> bool:
        """Whether a period is "day", "week" or "year", which are measured in local time."""
        return any(argument in _CALENDAR_PERIODS for argument in self.arguments)

    @property
    def categorical_columns(self) -> tuple[Any, ...]:
        """The columns that must be read as categorical."""
        is_categorical = self.kind in TERM_CLASSES and not TERM_CLASSES[self.kind].is_numeric
        return self.columns[-1:] if self.is_grouping or is_categorical else ()


def parse_terms(terms: Any) -> tuple[TermDeclaration, ...]:
    """Parse the `terms` parameter, which is None or a mapping from columns to kinds."""
    if terms is not None and not isinstance(terms, Mapping):
        raise InputError(f"terms is {terms!r}. Give a dictionary from columns to kinds, such as {_TERMS_EXAMPLE}.")
    return tuple(_parse_term(key, text) for key, text in (terms or {}).items())


def _parse_term(key: Hashable, text: Any) -> TermDeclaration:
    """Parse one entry of `terms`, where `text` is "kind" or "kind(arguments)"."""
    kinds = [*TERM_CLASSES, *GROUPING_KINDS, _SEASONAL]
    match = re.fullmatch(r"(\w+) *(?:\((.*)\))?", text.strip().lower()) if isinstance(text, str) else None
    if not match or match[1] not in kinds:
        choices = format_quoted_list(kinds, max_items=20)
        raise InputError(f"There is no kind of term {text!r}, as given for {key!r}. Choose from {choices}.")
    kind = match[1]

    columns = key if isinstance(key, tuple) else (key,)
    term_class = TERM_CLASSES.get(kind, Trend)  # seasonal terms and fixed effects take one column, as a trend does
    allowed_counts, expected = term_class.input_counts, term_class.input_description
    if kind == "random":
        allowed_counts, expected = (1, 2), "a column, or (number, group)"
    if len(set(columns)) != len(columns) or len(columns) not in allowed_counts:
        raise InputError(f"A {kind} term takes {expected}, not {key!r}.")

    tokens = [token.strip() for token in (match[2] or "").split(",")]
    arguments = tuple(_parse_term_argument(token) for token in tokens if token)
    if kind in ("cyclic", _SEASONAL):
        has_valid_count = len(arguments) >= 1 if kind == _SEASONAL else len(arguments) == 1
        if not (has_valid_count and all(map(_is_valid_period, arguments))):
            raise InputError(f"{key!r} is {text!r}, but a {kind} term needs {_PERIOD_HINT.format(kind)}.")
    elif arguments and kind != "smooth":
        raise InputError(f"{key!r} is {text!r}, but {kind} takes nothing in brackets. Write {kind!r}.")
    elif arguments and (len(arguments) > 1 or isinstance(arguments[0], str) or arguments[0] < 1):
        raise InputError(f"{key!r} is {text!r}. Give the maximum degrees of freedom, 1 or more, as in 'smooth(4)'.")
    return TermDeclaration(columns, kind, tuple(dict.fromkeys(arguments)))


def _parse_term_argument(token: str) -> float | str:
    """Convert `token` to a float if it is an unsigned number, and otherwise return it unchanged."""
    return float(token) if re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", token) else token


def _is_valid_period(period: float | str) -> bool:
    return period in _CALENDAR_PERIODS or (isinstance(period, float) and period > 0)


def resolve_term_columns(
    terms: Sequence[TermDeclaration], input_columns: Sequence[Column]
) -> tuple[tuple[TermDeclaration, ...], tuple[Column, ...]]:
    """Return the terms with column indices and numeric arguments, and the model's columns.

    A seasonal term expands into a trend and one cyclic term per period. Each of those cyclic terms gets a derived
    column, appended after the `input_columns`.
    """
    names = [column.name for column in input_columns]
    columns = list(input_columns)
    resolved = []
    for term in terms:
        indices = tuple(resolve_column_index(name, names) for name in term.columns)
        for j in indices[: len(indices) - len(term.categorical_columns)]:
            _check_numeric_column(columns[j], term)
        index = indices[0]
        if term.has_calendar_period:
            columns[index] = replace(columns[index], local_clock=True)
        if term.requires_positive:
            columns[index] = replace(columns[index], positive=True)
        kind = term.kind
        if kind == _SEASONAL:
            kind = Trend.kind
            source_name = columns[index].name
            for period in term.arguments:
                days, origin, length, label = _describe_period(period)
                resolved.append(TermDeclaration((len(columns),), "cyclic", (length,)))
                columns.append(Column(f"{source_name} ({label})", season=Season(source_name, days, origin, length)))
        arguments = tuple(
            _CALENDAR_PERIODS[argument][0] if argument in _CALENDAR_PERIODS else argument for argument in term.arguments
        )
        resolved.append(TermDeclaration(indices, kind, arguments))
    for column in columns[len(input_columns) :]:
        if column.name in names:
            raise InputError(f"A season would be called {column.name!r}, as a column already is. Rename that column.")
    return tuple(resolved), tuple(columns)


def _describe_period(period: float | str) -> tuple[float, float, float, str]:
    """Return a named or numeric `period` in the form of the `_CALENDAR_PERIODS` entries."""
    if isinstance(period, str):
        return _CALENDAR_PERIODS[period]
    return period, 0.0, period, f"cycle of {period:g}"


def _check_numeric_column(column: Column, term: TermDeclaration) -> None:
    """Raise `InputError` unless the type of `column` suits its use as a numeric input of `term`."""
    if column.kind == "category":
        levels = format_quoted_list(column.levels, max_items=3)
        hint = " A random curve is written (number, group)." if term.is_grouping else ""
        raise InputError(
            f"{column.name!r} holds categories ({levels}), and a {term.kind} term needs numbers. "
            f"Convert the column, or leave it out of terms.{hint}"
        )
    if column.kind != "date" and term.has_calendar_period:
        period = next(argument for argument in term.arguments if argument in _CALENDAR_PERIODS)
        raise InputError(f"{column.name!r} holds no dates, so it has no {period}. Give the period as a number.")
    if column.kind == "date" and (term.is_spatial or term.requires_positive):
        raise InputError(f"{column.name!r} holds dates, which cannot be a {term.kind} term. Use 'linear' or 'smooth'.")
