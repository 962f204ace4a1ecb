"""Encode one array or series of any library as numbers, or as integer codes of its distinct values."""

import datetime
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd

from slopewise.data.columns import Column, ColumnValues
from slopewise.data.levels import map_labels_to_training_levels
from slopewise.data.periods import convert_periods, get_period_frequency
from slopewise.data.time_zones import convert_to_local_days, get_zone_name
from slopewise.data.type_inference import ColumnContents, is_number
from slopewise.errors import InputError, InputTypeError, format_quoted_list

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")


@dataclass(frozen=True)
class EncodedColumn:
    """A column as an array of `numbers`, before its final kind and levels are inferred.

    For numeric and date dtypes, `numbers` are the values. Otherwise they are indices of labels, with -1 for missing.
    For zone-aware dates, `numbers` are in UTC and `local_days` are on the values' own clock.
    """

    contents: ColumnContents
    numbers: np.ndarray
    local_days: np.ndarray | None = None

    def infer_column_and_values(self) -> tuple[Column, np.ndarray]:
        column = self.contents.infer_column()
        return column, self.recode_for_column(column)

    def cast_to_category(self) -> EncodedColumn:
        """Cast a column of any kind to a category. Levels without a declared order are sorted."""
        if self.contents.kind == "category":
            return self
        labels, codes = self._factorize_values()
        is_sortable = self.contents.kind or all(map(is_number, labels))
        level_order = sorted(labels, key=None if is_sortable else str)
        contents = ColumnContents(self.contents.name, "category", dict.fromkeys(labels, 0), level_order)
        return EncodedColumn(contents, codes)

    def _factorize_values(self) -> tuple[list[Any], np.ndarray]:
        """Return the distinct labels, and each row's index among them, with -1 for missing."""
        kind = self.contents.kind
        if kind not in ("number", "date"):
            return list(self.contents.first_row_by_label), self.numbers
        codes, distinct_values = pd.factorize(self.numbers, sort=True)
        labels = Column(self.contents.name, kind).decode(distinct_values).tolist()
        return [int(label) if isinstance(label, float) and label.is_integer() else label for label in labels], codes

    def recode_for_column(self, column: Column) -> np.ndarray:
        """Return the numbers that represent these values under the kind, levels and time zone of `column`."""
        if column.local_clock and self.local_days is not None:
            needs_conversion = column.zone not in ("", self.contents.zone)
            return convert_to_local_days(self.numbers, column.zone) if needs_conversion else self.local_days
        kind = self.contents.kind
        if kind == column.kind != "category":
            return self.numbers
        labels, codes = self._factorize_values()
        label_numbers = _convert_labels_to_numbers(labels, kind or "category", column)
        return np.array([*label_numbers, np.nan], dtype=float)[codes]  # the code -1 selects NaN


def encode_series(name: Hashable, data: Any, keep_level_order: bool = False) -> EncodedColumn:
    """Encode an array or a series according to its dtype.

    `keep_level_order` keeps the level order of an Arrow dictionary whose type is not marked as ordered.
    """
    if hasattr(data, "iloc") and isinstance(data.dtype, np.dtype) and data.dtype.kind in "fiu":
        data = data.to_numpy()
    elif not isinstance(data, np.ndarray) and not (hasattr(data, "iloc") and data.dtype == "string"):
        if zone_aware := _encode_zone_aware(name, data):
            return zone_aware
        data, level_order = _extract_values_and_level_order(name, data, keep_level_order)
        if level_order is not None:
            encoded = encode_labels(name, data)
            return replace(encoded, contents=replace(encoded.contents, level_order=level_order))
    if data.dtype.kind in "fium":
        return EncodedColumn(ColumnContents(name, "number"), data / _DAY if data.dtype.kind == "m" else data)
    if data.dtype.kind == "M":
        return EncodedColumn(ColumnContents(name, "date"), (data - _EPOCH) / _DAY)
    if data.dtype.kind == "c":
        raise InputError(f"Complex data not supported: give the real and imaginary parts of {name!r} separately.")
    encoded = encode_labels(name, data)
    if any(getattr(label, "tzinfo", None) for label in encoded.contents.first_row_by_label):
        encoded = _resolve_zones(encoded, data)
    return replace(encoded, contents=replace(encoded.contents, kind=None))


def _encode_zone_aware(name: Hashable, native_series: Any) -> EncodedColumn | None:
    """Encode a series whose dtype has a time zone. Return None for any other."""
    if hasattr(native_series, "iloc") and hasattr(native_series, "cat"):
        return None
    series = nw.from_native(native_series, series_only=True)
    dtype = series.dtype
    if not (isinstance(dtype, nw.Datetime) and dtype.time_zone):
        return None
    utc_times = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
    local_times = series.dt.replace_time_zone(None).to_numpy()
    contents = ColumnContents(name, "date", zone=get_zone_name(dtype.time_zone))
    return EncodedColumn(contents, (utc_times - _EPOCH) / _DAY, (local_times - _EPOCH) / _DAY)


def _resolve_zones(encoded: EncodedColumn, values: np.ndarray) -> EncodedColumn:
    """Record the zone that datetime objects share, or encode them as ISO text if they have several.

    Equal instants in different zones compare equal, so as objects they would share one label and one clock time.
    """
    zones = {str(value.tzinfo) for value in values if getattr(value, "tzinfo", None)}
    if len(zones) == 1:
        return replace(encoded, contents=replace(encoded.contents, zone=get_zone_name(zones.pop())))
    texts = (value.isoformat() if getattr(value, "tzinfo", None) else value for value in values)
    return encode_labels(encoded.contents.name, np.fromiter(texts, dtype=object))


def encode_labels(name: Hashable, data: Any) -> EncodedColumn:
    """Factorize values of any type, with levels in order of appearance. Large integers are not rounded to floats."""
    if not isinstance(data, np.ndarray | pd.Series):
        data = np.fromiter(nw.from_native(data, series_only=True).to_list(), dtype=object)
    try:
        codes, labels = pd.factorize(data)
    except TypeError, NotImplementedError:
        raise _make_nested_values_error(name) from None
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    first_row_by_label = dict(zip(labels.tolist(), first_rows.tolist(), strict=True))
    return EncodedColumn(ColumnContents(name, "category", first_row_by_label), codes)


def encode_table_column(column: Column, values: ColumnValues) -> EncodedColumn:
    """Encode one column of a `Table`, so that it can be cast or recoded."""
    numbers = np.asarray(values[:], dtype=float)
    if column.kind != "category":
        return EncodedColumn(ColumnContents(column.name, column.kind), numbers)
    levels = np.fromiter([*column.levels, None], dtype=object)
    return encode_labels(column.name, levels[np.nan_to_num(numbers, nan=-1).astype(int)])


def _extract_values_and_level_order(
    name: Hashable, native_series: Any, keep_level_order: bool
) -> tuple[Any, list[Any] | None]:
    """Return the values of a series, and its ordered levels if its dtype is categorical, or else None."""
    if hasattr(native_series, "iloc") and hasattr(native_series, "cat"):
        return native_series, native_series.cat.categories.to_list()
    if not hasattr(native_series, "iloc") and (frequency := get_period_frequency(getattr(native_series, "type", None))):
        return convert_periods(native_series, frequency), None
    series = nw.from_native(native_series, series_only=True)
    dtype = series.dtype
    if dtype.is_nested():
        raise _make_nested_values_error(name)
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return np.fromiter(series.to_list(), dtype=object), None
    if dtype.is_integer():
        # Arrow rejects a lossy cast, and large integers may be labels.
        values = series.to_numpy()
        return values if values.dtype.kind in "iu" else values.astype(float), None
    if dtype.is_numeric():
        return series.cast(nw.Float64).to_numpy(), None
    if dtype not in (nw.Enum, nw.Categorical):
        return series.to_numpy(), None
    labels = np.fromiter(series.to_list(), dtype=object)
    if isinstance(dtype, nw.Enum):
        return labels, list(dtype.categories)
    arrow = series.to_arrow()
    level_order = arrow.dictionary.drop_null().to_pylist()
    return labels, level_order if keep_level_order or arrow.type.ordered else sorted(level_order)


def _make_nested_values_error(name: Hashable) -> InputTypeError:
    return InputTypeError(
        f"{name!r} holds containers: each argument must be a string or a number. Give each part its own column."
    )


def _convert_labels_to_numbers(labels: list[Any], source_kind: str, column: Column) -> list[Any]:
    """Return the number that represents each label in `column`. The labels come from a column of `source_kind`."""
    if column.kind == "category":
        codes = {level: code for code, level in enumerate(column.levels)}
        codes |= _match_levels_across_types([label for label in labels if label not in codes], codes)
        new_levels = [label for label in labels if label not in codes]
        if new_levels and not column.allows_new_levels:
            raise InputError(
                f"{column.name!r} holds {format_quoted_list(new_levels)}, which the model was not fitted on. "
                f"Use its levels: {format_quoted_list(column.levels)}."
            )
        return [codes.get(label, len(column.levels)) for label in labels]
    if column.kind == "date" and not any(map(is_number, labels)):
        return [_convert_to_epoch_days(label, column) for label in labels]
    if invalid_labels := [label for label in labels if column.kind == "date" or not is_number(label)]:
        invalid_kind = "number" if is_number(invalid_labels[0]) else source_kind
        raise InputError(
            f"{column.name!r} held {column.kind} values in training and now holds "
            f"{invalid_kind} values, such as {invalid_labels[0]!r}. Convert the column."
        )
    return labels


def _match_levels_across_types(labels: list[Any], codes: dict[Any, int]) -> dict[Any, int]:
    """Return the code of each label that is a level in another type, such as "2009" for 2009, as files are matched.

    `codes` maps the levels to their codes. Two different strings stay different levels.
    """
    if not labels:
        return {}
    levels = map_labels_to_training_levels([str(label) for label in labels], tuple(codes))
    matches = {label: levels[str(label)] for label in labels}
    return {
        label: codes[level]
        for label, level in matches.items()
        if level in codes and not (isinstance(label, str) and isinstance(level, str))
    }


def _convert_to_epoch_days(label: Any, column: Column) -> float:
    """Convert a date, a pandas Period or an ISO string to days since 1970-01-01, on the clock of `column`."""
    timestamp = getattr(label, "start_time", label)
    try:
        if isinstance(timestamp, str) and len(timestamp) > len("2024-03-31"):
            timestamp = datetime.datetime.fromisoformat(timestamp)
        if getattr(timestamp, "tzinfo", None):
            if not column.local_clock:
                timestamp = timestamp.astimezone(datetime.UTC)
            elif column.zone:
                timestamp = timestamp.astimezone(ZoneInfo(column.zone))
            timestamp = timestamp.replace(tzinfo=None)
        return float((np.datetime64(timestamp, "us") - _EPOCH) / _DAY)
    except ValueError:
        raise InputError(f"{column.name!r} should hold dates, but holds {label!r}. Write them as 2024-03-31.") from None
