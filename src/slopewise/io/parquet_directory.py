"""Read a directory of Parquet files as one table."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from slopewise.errors import InputError, format_quoted_list
from slopewise.io.columnar import PARQUET_MAGIC, ColumnarSource, open_parquet_file, translate_read_errors
from slopewise.io.source import FileOptions, TableSource

# Hive's name for the partition of rows whose key is null.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Table formats whose transaction log lists the current data files, and a glob pattern that finds that log.
_TABLE_FORMATS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}
_PARQUET_SUFFIX = re.compile(r"\.(parquet|parq|pq)(\.|$)", re.I)
_FORMAT_NAME = "directory of Parquet files"


def open_parquet_directory(directory: Path, options: FileOptions) -> TableSource:
    """Open the files in natural sort order. A Hive partition such as `year=2024` adds a column."""
    with translate_read_errors(_FORMAT_NAME):
        _check_no_transaction_log(directory)
        paths, skipped_paths = _find_parquet_files(directory)
        row_count = 0
        for path in paths:
            with open_parquet_file(path) as file:
                row_count += file.metadata.num_rows
        with open_parquet_file(paths[0]) as file:
            schema = file.schema_arrow
    partition_keys = {path: _parse_partition_keys(path.relative_to(directory)) for path in paths}
    for name in dict.fromkeys(name for keys in partition_keys.values() for name in keys):
        # Polars stores a partition's key in its files too, with its original type.
        if name not in schema.names:
            schema = schema.append(pa.field(name, pa.string()))

    def scan_batches(field_names: list[str], batch_size: int) -> Iterator[dict[str, pa.Array]]:
        for path, keys in partition_keys.items():
            with open_parquet_file(path) as file:
                stored_names = [name for name in field_names if name in file.schema_arrow.names]
                for name in field_names:
                    if name not in stored_names and name not in keys:
                        raise InputError(f"{str(path)!r} has no column {name!r}. Keep one table in a directory.")
                for batch in file.iter_batches(batch_size, columns=stored_names):
                    yield {
                        name: batch[name] if name in stored_names else pa.repeat(keys[name], len(batch))
                        for name in field_names
                    }

    source = ColumnarSource(_FORMAT_NAME, schema, row_count, scan_batches, options)
    if skipped_paths:
        source.notes.append(f"Files that are not Parquet were not read: {format_quoted_list(skipped_paths)}.")
    return source


def _check_no_transaction_log(directory: Path) -> None:
    """Raise `InputError` if `directory` contains, or is a partition of, a table with a transaction log."""
    table_directory = directory.resolve()
    while "=" in table_directory.name:
        table_directory = table_directory.parent
    # Iceberg keeps its files in a subdirectory named "data".
    log_directories = [table_directory, table_directory.parent] if table_directory.name == "data" else [table_directory]
    for name, pattern in _TABLE_FORMATS.items():
        if any(directory.rglob(pattern)) or any(any(path.glob(pattern)) for path in log_directories):
            raise InputError(
                f"{str(directory)!r} holds files of a table in {name} format, which may include deleted and "
                f"overwritten rows. Export the current rows to Parquet with a {name} reader, and name that file."
            )


def _find_parquet_files(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the Parquet files, identified by content, and the relative paths of the other non-empty visible files."""
    paths = []
    skipped_paths = []
    for path in sorted(directory.rglob("*", recurse_symlinks=True), key=_make_natural_sort_key):
        relative_path = path.relative_to(directory)
        if not path.is_file() or any(map(_is_hidden_name, relative_path.parts)):
            continue
        with path.open("rb") as file:
            magic = file.read(len(PARQUET_MAGIC))
        if magic == PARQUET_MAGIC:
            paths.append(path)
        elif _PARQUET_SUFFIX.search(path.name) and path.suffix != ".crc":
            raise InputError(f"{str(path)!r} is named like a Parquet file but is not one. Unpack, repair or remove it.")
        elif magic:
            skipped_paths.append(relative_path.as_posix())
    if not paths:
        raise InputError(f"Cannot read {str(directory)!r}: the directory has no Parquet files. Name a file in it.")
    return paths, skipped_paths


def _make_natural_sort_key(path: Path) -> str:
    """Zero-pad the numbers in `path`, so that part.2 sorts before part.10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), path.as_posix())


def _is_hidden_name(name: str) -> bool:
    """Return whether `name` is hidden or is metadata, such as `_SUCCESS`. The partition `_year=2024` is not."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _parse_partition_keys(relative_path: Path) -> dict[str, str]:
    """Return the text of each `key=value` directory in the path, with "" for null."""
    pairs = (part.split("=", 1) for part in relative_path.parent.parts if "=" in part)
    return {unquote(key): "" if value == _NULL_PARTITION else unquote(value) for key, value in pairs}
