"""pandas Period columns, which Arrow stores as integer ordinals with a frequency."""

import json
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

_EXTENSION_NAME = "pandas.period"


def get_period_frequency(arrow_type: Any, metadata: dict[bytes, bytes] | None = None) -> str | None:
    """Return the frequency of a Period column, or None for any other column.

    Until pandas registers its extension types, Arrow reports them only in the field's `metadata`.
    """
    if getattr(arrow_type, "extension_name", None) == _EXTENSION_NAME:
        return arrow_type.freq
    if metadata and metadata.get(b"ARROW:extension:name") == _EXTENSION_NAME.encode():
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return None


def convert_periods(array: Any, frequency: str) -> np.ndarray:
    """Return the start of each period in an Arrow `array` as datetime64, with NaT for null."""
    ordinals = array.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
    return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).start_time.to_numpy()
