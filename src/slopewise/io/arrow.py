"""Convert Arrow arrays to column chunks."""

import uuid

import numpy as np
import pyarrow as pa

from slopewise.io.durations import DAYS_UNIT
from slopewise.io.source import Cell, ColumnChunk, ParsedValues, RawCells

DICTIONARY_STRING_TYPE = pa.dictionary(pa.int32(), pa.string())
_UNITS_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
# From this magnitude on, distinct integers can round to the same float64.
_EXACT_INTEGER_LIMIT = 2**53


def is_supported_type(data_type: pa.DataType) -> bool:
    """Return whether `convert_arrow_array` accepts `data_type`.

    Nested, binary, interval and extension types are unsupported, except for UUIDs.
    """
    if pa.types.is_dictionary(data_type):
        return is_supported_type(data_type.value_type)
    is_extension = isinstance(data_type, pa.BaseExtensionType)
    is_binary_or_interval = any(keyword in str(data_type) for keyword in ("binary", "interval"))
    return _is_uuid_type(data_type) or not (is_extension or is_binary_or_interval or pa.types.is_nested(data_type))


def convert_arrow_array(array: pa.Array, ordered: bool = False) -> ColumnChunk:
    """Convert a numeric or temporal `array` to `ParsedValues`, with times in days, and any other to `RawCells`.

    `ordered` marks the dictionary of a dictionary array as the declared order of its levels.
    """
    if _is_uuid_type(array.type):
        uuid_bytes = getattr(array, "storage", array).to_pylist()
        return RawCells.from_cells([str(uuid.UUID(bytes=value)) if value else "" for value in uuid_bytes])
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    elif pa.types.is_time(array.type):
        array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
    data_type = array.type
    if pa.types.is_timestamp(data_type) or pa.types.is_duration(data_type):
        days = _convert_to_float_array(array.view(pa.int64())) / _UNITS_PER_DAY[data_type.unit]
        if pa.types.is_duration(data_type):
            return ParsedValues("number", days, DAYS_UNIT)
        return ParsedValues("date", days, zone=data_type.tz or "")
    if pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        return ParsedValues("number", _convert_to_float_array(array))
    if pa.types.is_integer(data_type):
        values = _convert_to_float_array(array)
        # Integers that float64 cannot represent exactly become text, so that they remain distinct as labels.
        if not (np.abs(values) >= _EXACT_INTEGER_LIMIT).any():
            return ParsedValues("number", values)
    return _encode_as_text_cells(array, ordered)


def _encode_as_text_cells(array: pa.Array, ordered: bool) -> RawCells:
    """Dictionary-encode the values of `array` as text, with "" for null."""
    if not pa.types.is_dictionary(array.type):
        if "string_view" in str(array.type):
            array = pa.array(array.to_pylist())
        array = array.cast(pa.string()).dictionary_encode()
    distinct: list[Cell] = ["" if label is None else str(label) for label in array.dictionary.to_pylist()]
    codes = np.nan_to_num(_convert_to_float_array(array.indices), nan=len(distinct)).astype(np.int32)
    if array.null_count:
        distinct.append("")
    return RawCells(distinct, codes, ordered)


def _is_uuid_type(data_type: pa.DataType) -> bool:
    return getattr(data_type, "storage_type", data_type) == pa.binary(16)


def _convert_to_float_array(array: pa.Array) -> np.ndarray:
    """Convert `array` to float64, with NaN for null. Read its buffers directly, because `to_numpy` imports pandas."""
    if array.type != pa.float64():
        array = array.cast(pa.float64(), safe=False)
    validity_buffer, data_buffer = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data_buffer or b"", float, rows.stop)[rows]
    if not array.null_count:
        return values
    is_valid = np.unpackbits(np.frombuffer(validity_buffer, np.uint8), bitorder="little")[rows]
    return np.where(is_valid, values, np.nan)
