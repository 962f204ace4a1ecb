"""Atomic file writes: the target is either replaced completely or left unchanged."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from slopewise.errors import InputError


def validate_output_path(path: str | os.PathLike[str]) -> Path:
    """Return the resolved `path`. Raise `InputError` if its directory is missing or it is not a regular file."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: its directory does not exist. Create it, or choose another.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {str(path)!r}: it is not a regular file. Give a file's name.")
    return target


@contextmanager
def open_atomic_writer(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path`, keeping its permissions, if the block exits without an error."""
    target = validate_output_path(path)
    temporary_path = target.with_name(f".slopewise-{secrets.token_hex(4)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
