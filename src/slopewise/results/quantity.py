"""The description of the quantity that a result estimates."""

from collections.abc import Hashable
from dataclasses import dataclass

from slopewise.data.columns import Column
from slopewise.results.text import format_column_name, join_words

_ORDINALS = {2: "Second", 3: "Third", 4: "Fourth"}


@dataclass(frozen=True)
class Quantity:
    """The partial derivative of `response` with respect to `columns`, or the fitted response if `columns` is empty.

    Any other quantity has a `title`, which replaces the generated label.
    """

    response: str
    columns: tuple[Column, ...]
    title: str = ""

    @property
    def wrt(self) -> tuple[Hashable, ...]:
        """The names of `columns`."""
        return tuple(column.name for column in self.columns)

    @property
    def unit_text(self) -> str:
        """The derivative's unit, such as "per unit of Wind", or "per day" for a date."""
        return " ".join(
            "per day" if column.kind == "date" else f"per unit of {format_column_name(column.name)}"
            for column in self.columns
        )

    def __str__(self) -> str:
        if self.title:
            return self.title
        order = len(self.columns)
        if order == 0:
            return f"Fitted {self.response.removeprefix('the ')}"
        if order == 1:
            return f"Slope of {self.response} {self.unit_text}"
        ordinal = _ORDINALS.get(order, f"{order}th")
        names = join_words(dict.fromkeys(format_column_name(name) for name in self.wrt))
        time_unit = " (time in days)" if any(column.kind == "date" for column in self.columns) else ""
        return f"{ordinal} derivative of {self.response} in {names}{time_unit}"
