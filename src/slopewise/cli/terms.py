"""Parse the `--term` arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from slopewise.cli.data import LoadedData
from slopewise.errors import InputError
from slopewise.terms.declaration import parse_terms

# The kinds of term whose columns may be given as A:B.
_TWO_COLUMN_KINDS = "spatial", "random"


@dataclass(frozen=True)
class TermArguments:
    """The parsed --term arguments. Each of `entries` is (column names in the user's spelling, kind of term)."""

    entries: list[tuple[tuple[str, ...], str]]

    @classmethod
    def from_strings(cls, texts: Sequence[str]) -> Self:
        entries = []
        for text in texts:
            column_text, _, kind = (part.strip() for part in text.rpartition("="))
            if not column_text:
                raise InputError(
                    f"--term is {text!r}. Give a column and its kind, such as price=log or lon:lat=spatial."
                )
            if kind.lower() in _TWO_COLUMN_KINDS:
                entries.append((tuple(name.strip() for name in column_text.split(":")), kind))
            else:
                entries.append(((column_text,), kind))
        return cls(entries)

    @property
    def roles(self) -> dict[str, str]:
        """A role for each term's column, so that it is read even if it is an identifier or not in --predictors."""
        return {f"term {name}": name for names, _ in self.entries for name in names}

    @property
    def categorical_columns(self) -> list[str]:
        return [name for term in parse_terms(dict(self.entries)) for name in term.categorical_columns]

    @property
    def calendar_columns(self) -> tuple[str, ...]:
        """The date columns with a period of a day, a week or a year."""
        return tuple(term.columns[0] for term in parse_terms(dict(self.entries)) if term.has_calendar_period)

    def build_terms_parameter(self, data: LoadedData) -> dict[Any, str] | None:
        """Build the `terms` parameter of `SplineANOVA`, keyed by the column names in `data`."""
        terms: dict[Any, str] = {}
        for requested_names, kind in self.entries:
            names = tuple(data.role_tables[f"term {name}"].names[0] for name in requested_names)
            if data.response.names[0] in names:
                raise InputError(f"{data.response.names[0]!r} is the response, so it has no term. See --family.")
            if terms.setdefault(names if len(names) > 1 else names[0], kind) != kind:
                raise InputError(f"--term gives {':'.join(requested_names)!r} two kinds. Give it one.")
        return terms or None
