"""Parquet directories, and column types that Arrow does not support natively."""

import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from slopewise import InputError
from slopewise.data.frames import convert_predictors, convert_to_table


def write_parquet_file(path, value=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": [value]}), path)


def test_parquet_files_are_identified_by_content(reader, tmp_path):
    for value, name in enumerate(["000000_0", "a.parquet.gzip", "b.parquet", "c.PARQUET"]):
        write_parquet_file(tmp_path / name, value)
    write_parquet_file(tmp_path / "_temporary" / "d.parquet")
    (tmp_path / "notes.txt").write_text("About the table")
    assert reader.read_columns(tmp_path) == {"x": [0, 1, 2, 3]}
    assert reader.notes == ["Files that are not Parquet were not read: 'notes.txt'."]
    (tmp_path / "e.parquet").touch()
    with pytest.raises(InputError, match="e.parquet' is named like a Parquet file"):
        reader.read_columns(tmp_path)


def test_underscore_prefixed_and_symlinked_partitions_are_read(reader, tmp_path):
    write_parquet_file(tmp_path / "table" / "_year=2023" / "a.parquet", 1)
    write_parquet_file(tmp_path / "elsewhere" / "a.parquet", 2)
    (tmp_path / "table" / "_year=2024").symlink_to(tmp_path / "elsewhere")
    assert reader.read_columns(tmp_path / "table") == {"x": [1, 2], "_year": [2023, 2024]}


@pytest.mark.parametrize("relative_path", ["", "table", "table/data", "table/data/year=2024"])
@pytest.mark.parametrize(
    ("format_name", "log_path"),
    [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_table_with_transaction_log_raises(reader, tmp_path, format_name, log_path, relative_path):
    write_parquet_file(tmp_path / "table" / "data" / "year=2024" / "a.parquet")
    (tmp_path / "table" / log_path).parent.mkdir()
    (tmp_path / "table" / log_path).write_text("{}")
    with pytest.raises(InputError, match=f"in {format_name} format"):
        reader.read_columns(tmp_path / relative_path)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([2023, 2024, None], [2023, 2024, None]),
        (["a b/c", "d=e", None], ["a b/c", "d=e", None]),
        ([0.5, 1.25, 2.0], [0.5, 1.25, 2.0]),
        ([True, False, True], [True, False, True]),
        (pd.date_range("2024", periods=3).date.tolist(), [f"2024-01-0{day}T00:00:00" for day in (1, 2, 3)]),
    ],
)
@pytest.mark.parametrize("writer", ["polars", "arrow"])
def test_partition_keys_become_columns(reader, tmp_path, keys, expected, writer):
    frame = pl.DataFrame({"x": [0, 1, 2], "key": keys})
    if writer == "polars":
        frame.write_parquet(tmp_path / "table", partition_by="key")
    else:
        pq.write_to_dataset(frame.to_arrow(), tmp_path / "table", partition_cols=["key"])
    table = reader.read_columns(tmp_path / "table")
    assert dict(zip(table["x"], table["key"], strict=True)) == dict(enumerate(expected))


@pytest.mark.parametrize("frequency", ["Y", "Q-MAR", "M", "W", "D", "h"])
@pytest.mark.parametrize("writer", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_periods_are_their_start_dates(reader, tmp_path, frequency, writer):
    periods = pd.Series(pd.period_range("2020-04-01", periods=3, freq=frequency)).mask(lambda values: values.index == 1)
    frame = pd.DataFrame({"p": periods, "x": [1, 2, 3]})
    writer(frame, tmp_path / "data")
    first, last = (periods[row].start_time.isoformat() for row in (0, 2))
    assert reader.read_columns(tmp_path / "data")["p"] == [first, None, last]
    assert reader.read_columns(tmp_path / "data", numeric=("p",))["p"] == [periods[0].ordinal, None, periods[2].ordinal]
    assert_array_equal(convert_to_table(pa.Table.from_pandas(frame)).to_matrix(), convert_to_table(frame).to_matrix())


def test_periods_are_dates_before_pandas_registers_their_type(tmp_path):
    pd.DataFrame({"p": pd.period_range("1970-02", periods=2, freq="M")}).to_parquet(tmp_path / "data")
    script = (
        "import sys; from slopewise.io.data_file import DataFile, FileOptions;"
        "print(DataFile(sys.argv[1], FileOptions()).read_table({0: 'p'}).values[0].tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "data"], text=True) == "[31.0, 59.0]\n"


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
@pytest.mark.parametrize("relative_path", ["table/data.parquet", "table", "data.arrow"])
def test_128_bit_integers_are_read(reader, tmp_path, dtype, relative_path, monkeypatch):
    frame = pl.DataFrame({"n": pl.Series([1, None, 2**100, 2**100 + 1], dtype=dtype), "x": [1, 2, 3, 4]})
    frame.write_parquet(tmp_path / "table" / "data.parquet", mkdir=True)
    frame.write_ipc(tmp_path / "data.arrow")
    assert reader.read_columns(tmp_path / relative_path) == {"n": [1, None, 2.0**100, 2.0**100], "x": [1, 2, 3, 4]}
    assert reader.read_columns(tmp_path / relative_path, categorical=("n",))["n"] == [
        "1",
        None,
        str(2**100),
        str(2**100 + 1),
    ]
    assert_array_equal(convert_to_table(frame).to_matrix()[:, 0], [1, np.nan, 2.0**100, 2.0**100])
    assert convert_predictors(frame, ["n"]).columns[0].levels == (1, 2**100, 2**100 + 1)
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(InputError, match="pip install polars"):
        reader.read_columns(tmp_path / relative_path)


@pytest.mark.parametrize(
    "names",
    [
        ["licenses_2020.csv"],
        ["readme_scores.csv"],
        ["licenses/data.csv", "README.txt"],
        ["licenses_2020.csv", "LICENSE", "LICENSE.txt", "LICENSE-MIT", "readme.md"],
    ],
)
def test_zip_member_named_like_documentation_is_read(reader, tmp_path, names):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in names:
            archive.writestr(name, "x,y\n1,2\n3,4\n" if name == names[0] else "Terms of use")
    assert reader.read_columns(tmp_path / "data.zip") == {"x": [1, 3], "y": [2, 4]}
