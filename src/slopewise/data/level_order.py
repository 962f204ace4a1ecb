"""The order of a category's levels, which decides the reference level and the event of a binary response."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any


def merge_level_orders(orders: Iterable[Sequence[Any]]) -> list[Any]:
    """Merge the level orders that a column's partitions declare. If each order is sorted, so is the result."""
    orders = sorted(orders, key=len, reverse=True)
    levels = list(dict.fromkeys(chain.from_iterable(orders)))
    with suppress(TypeError):
        if all(list(order) == sorted(order) for order in orders):
            return sorted(levels)
    return levels


def find_ordered_fields(schema: Any) -> set[str]:
    """Return the names of the dictionary fields of an Arrow `schema` whose level order is meaningful.

    Those are the ordered dictionaries, pandas categoricals and R factors. Others list levels in order of appearance.
    """
    pandas_columns = (schema.pandas_metadata or {}).get("columns", ())
    categorical_names = {
        column.get("field_name") for column in pandas_columns if column["pandas_type"] == "categorical"
    }
    is_written_by_r = b"r" in (schema.metadata or {})
    return {
        field.name
        for field in schema
        if hasattr(field.type, "ordered") and (field.type.ordered or is_written_by_r or field.name in categorical_names)
    }
