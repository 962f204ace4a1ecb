"""Open the `TableSource` for a file's format, detected from its leading bytes because extensions are often wrong."""

import codecs
import io
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import chardet

from slopewise.errors import InputError
from slopewise.io.columnar import PARQUET_MAGIC, open_feather_source, open_parquet_source
from slopewise.io.compression import decompress_if_needed
from slopewise.io.delimited import SMALL_FILE_BYTES, DelimitedSource
from slopewise.io.parquet_directory import open_parquet_directory
from slopewise.io.source import FileOptions, TableSource
lazy from slopewise.io.stata_spss import open_spss_source, open_stata_source
lazy from slopewise.io.workbook import WorkbookSource

# .xlsx, .xlsb and .ods files are zip archives, and .xls files are OLE compound files.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Before Stata 13, a file begins with the format version, the byte order and a constant.
_STATA_SIGNATURE = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")
_SPSS_SIGNATURES = (b"$FL2", b"$FL3")
_FEATHER_MAGIC = b"ARROW1"


def open_source(path: str | Path, options: FileOptions, exit_stack: ExitStack) -> TableSource:
    """Open a file, a Parquet directory, or standard input ("-"). `exit_stack` closes any file that is opened."""
    if path != "-" and Path(path).is_dir():
        return open_parquet_directory(Path(path), options)
    file = decompress_if_needed(_open_seekable_file(path, exit_stack), exit_stack)
    leading_bytes = file.read(SMALL_FILE_BYTES)
    file.seek(0)
    if leading_bytes.startswith(_WORKBOOK_SIGNATURES):
        return WorkbookSource(file, options)
    if options.sheet:
        raise InputError("The file is not a workbook, so it has no sheets. Leave out --sheet.")
    if leading_bytes.startswith(PARQUET_MAGIC):
        return open_parquet_source(file, options)
    if leading_bytes.startswith(_FEATHER_MAGIC):
        return open_feather_source(file, options)
    if _STATA_SIGNATURE.match(leading_bytes):
        return open_stata_source(file, options)
    if leading_bytes.startswith(_SPSS_SIGNATURES):
        return open_spss_source(file, options)
    encoding = options.encoding or chardet.detect(leading_bytes, max_bytes=SMALL_FILE_BYTES)["encoding"]
    if encoding is None:
        raise InputError(
            "The file is not CSV, TSV, a workbook, Parquet, Feather, Stata or SPSS. If it is text, set --encoding."
        )
    return DelimitedSource(_transcode_to_utf8(file, encoding, exit_stack), options)


def _open_seekable_file(path: str | Path, exit_stack: ExitStack) -> IO[bytes]:
    """Open `path` for binary reading. Standard input and pipes are copied to a temporary file."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("'-' stands for standard input, but nothing is piped in. Give a file's name.")
        file: IO[bytes] = sys.stdin.buffer
    else:
        try:
            file = exit_stack.enter_context(open(path, "rb"))  # noqa: SIM115 (the stack closes it)
        except OSError as error:
            remedy = "Download it first." if "://" in str(path) else "Check the path."
            raise InputError(f"Cannot read {str(path)!r}: {error.strerror}. {remedy}") from None
        if file.seekable():
            return file
    temporary_file = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, temporary_file)
    temporary_file.seek(0)
    return temporary_file


def _transcode_to_utf8(file: IO[bytes], encoding: str, exit_stack: ExitStack) -> IO[bytes]:
    """Return `file` if it is ASCII or UTF-8, and otherwise a UTF-8 copy with U+FFFD for undecodable bytes."""
    if codecs.lookup(encoding).name in ("ascii", "utf-8"):
        return file
    temporary_file = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with io.TextIOWrapper(file, encoding, errors="replace", newline="") as text_stream:
        shutil.copyfileobj(text_stream, codecs.getwriter("utf-8")(temporary_file))
    return temporary_file
