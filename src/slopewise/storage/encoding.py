"""Encode values as JSON plus a list of arrays. A type that JSON lacks becomes a tagged object: {"$tag": content}."""

import datetime
import math
import zlib
from typing import Any

import numpy as np
import pandas as pd

from slopewise.errors import InputError


def check_consistency(condition: Any) -> None:
    """Raise `ValueError` unless `condition` holds. `load` reports it as a damaged file."""
    if not condition:
        raise ValueError("The saved model has inconsistent shapes, indices or checksums.")


def compute_array_checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.tobytes(), zlib.crc32(repr(array.shape).encode()))


def encode_json_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Encode `value` for JSON. Its arrays are appended to `arrays` and referenced by index and checksum."""
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode_json_value(item, arrays) for item in value]
        case tuple():
            return {"$tuple": encode_json_value(list(value), arrays)}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode_json_value(item, arrays) for key, item in value.items()}
        case dict():
            return {"$dict": encode_json_value(list(map(list, value.items())), arrays)}
        case np.ndarray() if value.dtype == object:
            return {"$objects": encode_json_value(value.tolist(), arrays)}
        case np.ndarray():
            arrays.append(value)
            return {"$array": [len(arrays) - 1, compute_array_checksum(value)]}
        case datetime.date():
            return {"$datetime" if isinstance(value, datetime.datetime) else "$date": value.isoformat()}
        case pd.Interval():
            return {"$interval": encode_json_value([value.left, value.right, value.closed], arrays)}
    raise InputError(f"{value!r} cannot be saved. Use text, numbers or dates for names, levels and settings.")


def decode_json_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Invert `encode_json_value`, verifying the checksum of each referenced array."""

    def resolve_array_reference(reference: list[int]) -> np.ndarray:
        array = arrays[reference[0]]
        check_consistency(compute_array_checksum(array) == reference[1])
        return array

    if isinstance(value, list):
        return [decode_json_value(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    decoded = {key: decode_json_value(item, arrays) for key, item in value.items()}
    tag = next(iter(value), "")
    if not tag.startswith("$"):
        return decoded
    constructors: dict[str, Any] = {
        "$float": float,
        "$tuple": tuple,
        "$dict": dict,
        "$objects": lambda items: np.array(items, dtype=object),
        "$array": resolve_array_reference,
        "$date": datetime.date.fromisoformat,
        "$datetime": pd.Timestamp,
        "$interval": lambda arguments: pd.Interval(*arguments),
    }
    return constructors[tag](decoded[tag])
