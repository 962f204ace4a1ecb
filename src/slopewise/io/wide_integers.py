"""Support files with 128-bit integer columns, which Polars writes and Arrow cannot parse."""

import io
from pathlib import Path
from typing import IO, Literal

from slopewise.errors import InputError


def is_int64_overflow_error(error: Exception) -> bool:
    return "more than 64 bits" in str(error)


def rewrite_wide_integers(source: IO[bytes] | Path, file_format: Literal["parquet", "ipc"]) -> IO[bytes]:
    """Return a copy of the file in memory, with its 128-bit integers as text so that long labels stay distinct."""
    try:
        import polars as pl
    except ImportError:
        raise InputError(
            "The file has 128-bit integer columns, which need Polars. Install it with: pip install polars"
        ) from None
    if not isinstance(source, Path):
        source.seek(0)
    frame = pl.read_parquet(source) if file_format == "parquet" else pl.read_ipc(source)
    frame = frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String})
    buffer = io.BytesIO()
    if file_format == "parquet":
        frame.write_parquet(buffer)
    else:
        frame.write_ipc(buffer)
    return buffer
