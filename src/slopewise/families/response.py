"""The response variable, and the input checks that families share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.data.columns import Column
from slopewise.data.profile import DataProfile
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.errors import InputError, format_quoted_list


@dataclass(frozen=True)
class Response:
    """The response `column` in the complete `rows`, which remain of `input_row_count` rows.

    A binary response is encoded as 1 for the class `event` and 0 for the other of its `classes`.
    """

    column: Column
    rows: ChunkedRows
    profile: DataProfile
    input_row_count: int
    event: Any = None
    classes: tuple[Any, ...] = ()
    # For censored times, the value of the event indicator that marks an event.
    event_code: int | None = None

    def check_not_constant(self) -> None:
        minimum = self.profile.minimum[-1:]
        if minimum == self.profile.maximum[-1:]:
            has_dropped_rows = self.profile.row_count < self.input_row_count
            scope = " in the complete rows" if has_dropped_rows else ""
            remedy = " Leave out the predictors that are missing elsewhere." if has_dropped_rows else ""
            raise InputError(
                f"{self.column.name!r} takes one value ({self.column.decode(minimum).tolist()[0]!r}){scope}, "
                f"so there is nothing to explain.{remedy}"
            )

    def check_numeric(self) -> None:
        """Raise `InputError` unless the response is numeric or boolean."""
        column = self.column
        if column.kind == "category":
            self.check_not_constant()
        if column.kind != "number" and set(column.levels) != {False, True}:
            if column.kind == "category":
                contents = f"categories ({format_quoted_list(column.levels, max_items=4)})"
            else:
                contents = "dates"
            raise InputError(
                f"The response {column.name!r} holds {contents}. "
                "Give numbers, or two categories with family='binomial'."
            )

    def check_counts(self) -> None:
        """Raise `InputError` unless the response is numeric, non-negative and not constant.

        A constant positive count is valid with an exposure, since the rate can still vary.
        """
        if self.profile.sample.exposure is None or self.profile.minimum[-1] <= 0:
            self.check_not_constant()
        self.check_numeric()
        self.check_no_invalid_rows(
            lambda chunk: chunk.y < 0, "and counts cannot be negative. Correct it, or use family='gaussian'."
        )

    def check_no_invalid_rows(self, is_invalid: Callable[[Chunk], np.ndarray], reason: str) -> None:
        """Raise an `InputError` that names the first row for which `is_invalid` is true and ends with `reason`."""

        def find_first_invalid_row(chunk: Chunk) -> tuple[float, float]:
            invalid_rows = np.flatnonzero(is_invalid(chunk))
            if not len(invalid_rows):
                return np.inf, 0.0
            return chunk.position[invalid_rows[0]], chunk.y[invalid_rows[0]]

        row_index, value = self.rows.map_reduce(find_first_invalid_row, min)
        if row_index < np.inf:
            raise InputError(f"{self.column.name!r} is {value:g} in row {row_index + 1} (counting from 1), {reason}")
