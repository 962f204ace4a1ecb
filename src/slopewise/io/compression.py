"""Decompress a compressed file or a zip archive into a temporary file."""

import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from typing import IO

import pyarrow as pa

from slopewise.errors import InputError, format_quoted_list

# Patterns that match the magic bytes of the codecs that Arrow decompresses.
_CODEC_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d1AY&SY",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}
# The zip members that identify an Office Open XML or OpenDocument file.
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
# Directory entries and hidden files.
_HIDDEN_MEMBER = re.compile(r"/$|(^|/)(\.|__MACOSX/)")
# Documentation distributed with a table. A name such as licenses_2020.csv does not match.
_DOCUMENTATION_MEMBER = re.compile(
    r"(^|/)(read_?me[^/]*|licen[cs]e[^./]*(\.txt)?)$|\.(md|pdf|docx?|html?|json|xml|names)$", re.I
)


def decompress_if_needed(file: IO[bytes], exit_stack: ExitStack) -> IO[bytes]:
    """Return the uncompressed content of `file`, at offset 0. `exit_stack` closes any file that is opened."""
    try:
        if stream := _open_decompression_stream(file):
            file = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the stack closes it)
            shutil.copyfileobj(exit_stack.enter_context(stream), file)
    # zipfile raises RuntimeError for an encrypted member or an unsupported compression method.
    except (OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"The file cannot be unpacked ({error}). Unpack it yourself, or fetch it again.") from None
    file.seek(0)
    return file


def _open_decompression_stream(file: IO[bytes]) -> IO[bytes] | None:
    """Return a stream of the decompressed bytes, or None if `file` is uncompressed or is a workbook."""
    magic = file.read(10)
    file.seek(0)
    for codec, signature in _CODEC_SIGNATURES.items():
        if re.match(signature, magic):
            return pa.CompressedInputStream(file, codec)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if not (magic.startswith(b"PK\x03\x04") and zipfile.is_zipfile(file)):
        return None
    archive = zipfile.ZipFile(file)
    if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
        return None
    members = [name for name in archive.namelist() if not _HIDDEN_MEMBER.search(name)]
    if len(members) > 1:
        members = [name for name in members if not _DOCUMENTATION_MEMBER.search(name)]
    if len(members) != 1:
        raise InputError(
            f"The archive holds {format_quoted_list(members or archive.namelist())}. Unpack it and name one table."
        )
    return archive.open(members[0])
