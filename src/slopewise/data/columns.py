"""Numeric columns, with the metadata that maps them back to the user's names, units and levels."""

import datetime
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal, Protocol

import numpy as np

from slopewise.errors import InputError, format_quoted_list

type ColumnKind = Literal["number", "category", "date"]

# The calendar periods, each as the (period, origin, length) of a `Season`.
# The mean Gregorian year, in days from 1 January.
YEAR = (365.2425, 0.0, 365.2425)
# The week, in days from Monday. 1970-01-01 was a Thursday.
WEEK = (7.0, -3.0, 7.0)
# The day, in hours from midnight.
DAY = (1.0, 0.0, 24.0)


@dataclass(frozen=True)
class Season:
    """The phase of the column `source` within a cycle: ((value − `origin`) / `period` mod 1) · `length`."""

    source: Hashable
    period: float
    origin: float
    length: float

    def format_day_name(self, value: float) -> str:
        """Format the phase `value` as "Monday" for a week or "1 March" for a year. Return "" for other periods."""
        day = datetime.datetime(1970, 1, 1) + datetime.timedelta(round(self.origin + value))
        return {WEEK: f"{day:%A}", YEAR: f"{day.day} {day:%B}"}.get((self.period, self.origin, self.length), "")

    def __call__(self, values: np.ndarray) -> np.ndarray:
        # Rounding makes equal phases of different cycles compare equal.
        return np.round((np.asarray(values, dtype=float) - self.origin) / self.period, 9) % 1 * self.length


@dataclass(frozen=True)
class Column:
    """The metadata of a column whose values are stored as numbers.

    A number is stored as itself, a date as days since 1970-01-01 UTC, and a category as an index into `levels`.
    NaN is a missing value of any kind.

    Three fields record how a file formatted the column, so that new rows are parsed the same way: the `unit` in its
    cells, the user's `missing` tokens, and the `convention`, which is a decimal mark or a date order such as "dmy".
    With `allows_new_levels`, an unseen level gets the code len(levels).
    A model may require a column to be `positive`, or derive it as the `season` of another.

    A date column with `local_clock` counts days on the local clock instead of UTC. Zone-aware values are converted to
    `zone`, the IANA zone of the training data; if that is "", each value keeps the clock time that it shows.
    """

    name: Hashable
    kind: ColumnKind = "number"
    levels: tuple[Any, ...] = ()
    unit: str = field(default="", compare=False)
    missing: tuple[str, ...] = field(default=(), compare=False)
    convention: str = field(default="", compare=False)
    allows_new_levels: bool = field(default=False, compare=False)
    positive: bool = field(default=False, compare=False)
    season: Season | None = None
    local_clock: bool = False
    zone: str = field(default="", compare=False)

    def convert_indicator_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return the codes of a 0/1 or Boolean column as numbers. If all values are True, that one level has code 0."""
        return codes + 1 if self.levels == (True,) else codes

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Convert stored numbers back to the user's dates, levels or numbers."""
        if self.kind == "date":
            return np.round(np.asarray(values) * 86_400_000).astype("datetime64[ms]")
        if self.kind == "category":
            return np.array(self.levels, dtype=object)[np.asarray(values, dtype=int)]
        return np.asarray(values)


class ColumnValues(Protocol):
    """One column's stored numbers, in memory or on disk. Slicing returns a NumPy array of any numeric dtype."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Table:
    """Columns of equal length. `index` is the pandas index of the input, where it had one."""

    columns: tuple[Column, ...]
    values: tuple[ColumnValues, ...]
    index: Any = None

    def __len__(self) -> int:
        return len(self.values[0])

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    def select_columns(self, indices: Sequence[int]) -> Table:
        return Table(tuple(self.columns[j] for j in indices), tuple(self.values[j] for j in indices), self.index)

    def join_columns(self, *others: Table) -> Table:
        """Return this table followed by the columns of `others`. Of columns with one name, keep the first."""
        columns_by_name: dict[Hashable, tuple[Column, ColumnValues]] = {}
        for table in (self, *others):
            for column, values in zip(table.columns, table.values, strict=True):
                columns_by_name.setdefault(column.name, (column, values))
        pairs = columns_by_name.values()
        return Table(tuple(column for column, _ in pairs), tuple(values for _, values in pairs), self.index)

    def to_matrix(self, rows: slice = slice(None)) -> np.ndarray:
        """Copy `rows` to a column-major float array of shape (row count, column count).

        Raise `InputError` for an infinite value, or for a value of at most 0 in a `positive` column.
        """
        matrix = np.array([values[rows] for values in self.values], dtype=float).T
        if np.isinf(matrix).any():
            row, j = np.argwhere(np.isinf(matrix))[0]
            raise InputError(
                f"{self.columns[j].name!r} is infinite in row {row + (rows.start or 0) + 1} (counting from 1). "
                "Correct the value, or make it missing so that the row is dropped."
            )
        for column, values in zip(self.columns, matrix.T, strict=True):
            if column.positive and (values <= 0).any():
                row = int(np.argmax(values <= 0))
                raise InputError(
                    f"{column.name!r} is {values[row]:g} in row {row + (rows.start or 0) + 1} (counting from 1), which "
                    "has no logarithm. Leave out such rows, or make the term 'smooth'."
                )
        return matrix

    def add_season_columns(self, columns: Sequence[Column]) -> Table:
        """Append the derived season columns. `columns` describes this table's columns, followed by those seasons."""
        seasons = [column.season for column in columns if column.season]
        derived = [_SeasonValues(self.values[self.names.index(season.source)], season) for season in seasons]
        return Table(tuple(columns), (*self.values, *derived), self.index)


@dataclass(frozen=True)
class _SeasonValues:
    """The `ColumnValues` of a season column, computed from its `source` on each read."""

    source: ColumnValues
    season: Season

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        return self.season(self.source[rows])


def get_input_columns(columns: Sequence[Column]) -> list[Column]:
    """Return the columns that the user supplies, omitting the derived season columns."""
    return [column for column in columns if not column.season]


def allow_new_levels(columns: Sequence[Column]) -> list[Column]:
    return [replace(column, allows_new_levels=True) for column in columns]


def resolve_column_index(name: Any, names: Sequence[Hashable]) -> int:
    """Return the index of the column `name`. An integer that is not among `names` is taken as an index."""
    if isinstance(name, int | np.integer) and name not in names and 0 <= name < len(names):
        return int(name)
    return find_column_index(name, names)


def find_column_index(name: Hashable, names: Sequence[Hashable]) -> int:
    """Return the index of `name` in `names`, or raise an `InputError` that suggests the closest match."""
    if name in names:
        return list(names).index(name)
    close_matches = get_close_matches(str(name).casefold(), [str(candidate).casefold() for candidate in names], n=1)
    suggestions = [candidate for candidate in names if str(candidate).casefold() in close_matches]
    hint = f" Did you mean {suggestions[0]!r}?" if suggestions else ""
    raise InputError(f"There is no column {name!r}.{hint} Choose from {format_quoted_list(names, max_items=30)}.")
