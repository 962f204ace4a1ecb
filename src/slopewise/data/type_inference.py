"""Infer a column's kind and levels from its values, identically in memory and across Dask partitions."""

import datetime
import numbers
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np
lazy import pandas as pd

from slopewise.data.columns import Column, ColumnKind
from slopewise.data.level_order import merge_level_orders
from slopewise.errors import InputError

# Dask converts `datetime.date` objects to strings of this form.
_ISO_DATE_PATTERN = re.compile(r"\d{4}-(0\d|1[0-2])-[0-3]\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")


@dataclass(frozen=True)
class ColumnContents:
    """A mergeable summary of the values in a column, or in one partition of it.

    `kind` is None if the dtype does not determine it. `level_order` is the order that a categorical dtype declares.
    `first_row_by_label` maps each distinct value to its first row index. It is empty for numeric and date dtypes.
    `zone` is the IANA time zone of zone-aware dates.
    """

    name: Hashable
    kind: ColumnKind | None
    first_row_by_label: Mapping[Any, int] = field(default_factory=dict)
    level_order: Sequence[Any] | None = None
    zone: str = ""

    def shift_row_indices(self, offset: int) -> ColumnContents:
        shifted = {label: row_index + offset for label, row_index in self.first_row_by_label.items()}
        return replace(self, first_row_by_label=shifted)

    @staticmethod
    def merge_partitions(partitions: Sequence[ColumnContents]) -> ColumnContents:
        """Merge the summaries of consecutive partitions of one column."""
        first_row_by_label: dict[Any, int] = {}
        for partition in partitions:
            for label, row_index in partition.first_row_by_label.items():
                first_row_by_label.setdefault(label, row_index)
        # A partition whose values are all missing may have any dtype, so the kind comes from the most informative one.
        representative = max(
            partitions, key=lambda contents: (bool(contents.first_row_by_label), contents.kind == "date")
        )
        level_orders = [partition.level_order for partition in partitions if partition.level_order is not None]
        level_order = merge_level_orders(level_orders) if level_orders else None
        return replace(representative, first_row_by_label=first_row_by_label, level_order=level_order)

    def infer_column(self) -> Column:
        """Infer the column's kind and levels. Declared levels that never occur are omitted."""
        if self.kind == "category":
            levels = dict.fromkeys([*(self.level_order or ()), *self.first_row_by_label])
            return Column(self.name, "category", tuple(level for level in levels if level in self.first_row_by_label))
        if self.kind:
            return Column(self.name, self.kind, zone=self.zone)
        if all(map(is_number, self.first_row_by_label)):
            return Column(self.name)
        if all(map(_is_date, self.first_row_by_label)):
            return Column(self.name, "date", zone=self.zone)
        self._check_no_numbers_as_text()
        return Column(self.name, "category", tuple(sorted(self.first_row_by_label, key=str)))

    def _check_no_numbers_as_text(self) -> None:
        """Raise `InputError` if most labels parse as numbers, so that a numeric column is not read as a category."""
        labels = list(self.first_row_by_label)
        is_numeric = pd.to_numeric(pd.Series([str(label) for label in labels]), errors="coerce").notna().to_numpy()
        if 2 * is_numeric.sum() <= len(labels):
            return
        remedy = "Convert it to numbers, or to a categorical type if its values are categories."
        if is_numeric.all():
            raise InputError(f"{self.name!r} holds numbers written as text, such as {labels[0]!r}. {remedy}")
        text_label = labels[int(np.argmin(is_numeric))]
        row_number = self.first_row_by_label[text_label] + 1
        raise InputError(
            f"{self.name!r} holds numbers, but also {text_label!r} in row {row_number} (counting from 1). {remedy}"
        )


def is_number(label: Any) -> bool:
    return isinstance(label, numbers.Real | Decimal) and not isinstance(label, bool | np.bool_)


def _is_date(label: Any) -> bool:
    """Return whether `label` is a date, a pandas Period or an ISO 8601 string."""
    if isinstance(label, str):
        return bool(_ISO_DATE_PATTERN.fullmatch(label))
    return isinstance(label, datetime.date) or hasattr(label, "start_time")
