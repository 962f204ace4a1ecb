import numpy as np
import pytest

from slopewise.io.data_file import DataFile
from slopewise.io.source import FileOptions


class FileReader:
    """A wrapper of `DataFile` that retains the `table` and `notes` of the last file that it read."""

    def __init__(self, directory):
        self._directory = directory
        self.table = None
        self.notes = None

    def read_columns(self, content, names=None, **options):
        """Read text, bytes or a path, and return {column name: decoded values, with None for missing}."""
        path = content
        if isinstance(content, str | bytes):
            path = self._directory / "data.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with DataFile(path, FileOptions(**options)) as file:
            self.table = file.read_table({file.find_column_index(name): name for name in names or file.names})
        self.notes = file.notes
        return {
            column.name: decode_values(column, values[:])
            for column, values in zip(self.table.columns, self.table.values, strict=True)
        }


def decode_values(column, values):
    """Decode `values` to numbers, levels or ISO 8601 timestamps, with None for NaN."""
    is_missing = np.isnan(values)
    decoded = column.decode(values[~is_missing])
    if column.kind == "date":
        decoded = decoded.astype("datetime64[s]").astype(str)
    decoded_iterator = iter(decoded.tolist())
    return [None if is_row_missing else next(decoded_iterator) for is_row_missing in is_missing]


@pytest.fixture
def reader(tmp_path):
    return FileReader(tmp_path)


@pytest.fixture
def enable_streaming(monkeypatch):
    """A function that lowers the size limits, so that files read afterwards are streamed and spilled to disk."""

    def lower_size_limits():
        monkeypatch.setattr("slopewise.io.delimited.SMALL_FILE_BYTES", 5000)
        monkeypatch.setattr("slopewise.io.delimited.HEAD_TAIL_BYTES", 500)
        monkeypatch.setattr("slopewise.io.delimited.BLOCK_BYTES", 3000)
        monkeypatch.setattr("slopewise.io.spill.MAX_MEMORY_BYTES", 4000)

    return lower_size_limits
