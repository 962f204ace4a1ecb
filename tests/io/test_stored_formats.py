"""Compressed files, and formats that store types and labels."""

import bz2
import datetime
import gzip
import io
import lzma
import sys
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from slopewise import InputError

CSV_BYTES = b"x,g\n1.5,a\n2,b\n"
EXPECTED_COLUMNS = {"x": [1.5, 2], "g": ["a", "b"]}


def make_zip_bytes(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def make_workbook_bytes(rows, merged_ranges=(), formats=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    for cell, number_format in formats:
        workbook.active[cell].number_format = number_format
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        lambda text: gzip.compress(text[:7]) + gzip.compress(text[7:]),
        bz2.compress,
        lzma.compress,
        lambda text: pa.compress(text, "zstd", asbytes=True),
        lambda text: pa.compress(text, "lz4", asbytes=True),
        lambda text: make_zip_bytes({"README.txt": "About", "__MACOSX/._data.csv": "", "export/data.csv": text}),
    ],
)
def test_compressed_files_are_decompressed(reader, compress):
    assert reader.read_columns(compress(CSV_BYTES)) == EXPECTED_COLUMNS


def test_workbook_in_zip_archive_is_read(reader):
    assert (
        reader.read_columns(make_zip_bytes({"book.xlsx": make_workbook_bytes([["x", "g"], [1.5, "a"], [2, "b"]])}))
        == EXPECTED_COLUMNS
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CSV_BYTES * 100)[:-12], "cannot be unpacked"),
        (lzma.compress(CSV_BYTES * 100)[:-12], "cannot be unpacked"),
        (make_zip_bytes({"a.csv": CSV_BYTES, "b.csv": CSV_BYTES}), "holds 'a.csv'.*'b.csv'"),
        (b"ARROW1 cut short", "Feather file cannot be read"),
        (b"<stata_dta><header>", "Stata file cannot be read"),
        (b"$FL2 cut short", "SPSS file cannot be read"),
        (make_workbook_bytes([["x", "y"], [1, 1e11]], formats=[("B2", "[h]:mm")]), "too large for one"),
        (make_workbook_bytes([["x", "y"], [1, -1e15]], formats=[("B2", "yyyy-mm-dd")]), "too large for one"),
    ],
    ids=range(8),
)
def test_corrupt_file_error_states_cause(reader, content, message):
    with pytest.raises(InputError, match=message):
        reader.read_columns(content)


def test_merged_cells_are_filled_except_titles(reader):
    rows = [
        ["Trial"],
        ["site", "dose", "low", "high"],
        ["A", 5, 1, 2],
        [None, None, 3],
        ["B", 7, 4, 5],
        [None, 8, 6, 7],
    ]
    table = reader.read_columns(
        make_workbook_bytes([*rows, [], ["From the lab"]], ["A1:D1", "A3:A4", "B3:B4", "C4:D4", "A5:A6", "A8:D9"])
    )
    assert table == {"site": list("AABB"), "dose": [5, 5, 7, 8], "low": [1, 3, 4, 6], "high": [2, 3, 5, 7]}


def test_times_are_days_in_every_format(reader, tmp_path):
    times = [datetime.time(6), datetime.time(18)]
    durations = [datetime.timedelta(hours=36), datetime.timedelta(hours=3)]
    path = tmp_path / "times.parquet"
    pq.write_table(pa.table({"start": times, "duration": durations}), path)
    text = pd.DataFrame({"start": times, "duration": durations}).to_csv(index=False)
    workbook = make_workbook_bytes([["start", "duration"], *zip(times, durations, strict=True)])
    assert (
        reader.read_columns(path)
        == reader.read_columns(text)
        == reader.read_columns(workbook)
        == {"start": [0.25, 0.75], "duration": [1.5, 0.125]}
    )


@pytest.mark.parametrize(
    "writer",
    [
        lambda frame, path: frame.to_parquet(path, row_group_size=2),
        lambda frame, path: frame.assign(y=frame.y.cat.as_unordered()).to_parquet(path),
        lambda frame, path: frame.to_feather(path, chunksize=2),
        lambda frame, path: frame.to_stata(path, write_index=False),
        lambda frame, path: frame.to_stata(path, write_index=False, version=118),
        lambda frame, path: convert_to_polars(frame).write_ipc(path),
    ],
)
def test_levels_keep_their_declared_order(reader, tmp_path, writer):
    labels = ["case", "case", "control", None]
    frame = pd.DataFrame({"y": pd.Categorical(labels, ["control", "unseen", "case"], ordered=True), "g": list("baba")})
    path = tmp_path / "data"
    writer(frame, path)
    assert reader.read_columns(path) == {"y": labels, "g": list("baba")}
    assert [column.levels for column in reader.table.columns] == [("control", "case"), ("a", "b")]


def convert_to_polars(frame):
    return pl.from_pandas(frame.astype(object)).cast({"y": pl.Enum(list(frame.y.cat.categories))})


@pytest.mark.parametrize("writer", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_value_labels_define_levels_and_nonresponse(reader, tmp_path, writer):
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)]
    frame = pd.DataFrame({"arm": [2.0, 1, 8, 9], "age": [30.0, 98, 89, 41], "seen": days})
    labels = {"arm": {1: "placebo", 2: "drug", 8: "other", 9: "other"}, "age": {89: "89 or older", 98: "Refused"}}
    path = tmp_path / "data"
    writer(frame, str(path), variable_value_labels=labels)
    table = reader.read_columns(path)
    assert table["arm"] == ["drug", "placebo", "other", "other"] and table["age"] == [30, None, 89, 41]
    assert reader.table.columns[0].levels == ("placebo", "drug", "other") and table["seen"][1] == "2024-01-02T00:00:00"
    assert "'Refused'" in reader.notes[0]
    assert reader.read_columns(path, ["arm"], missing=("9",))["arm"] == ["drug", "placebo", "other", None]
    assert reader.read_columns(path, ["arm"], numeric=("arm",))["arm"] == [2, 1, 8, 9]


def test_missing_pyreadstat_error_gives_install_command(reader, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match="pip install pyreadstat"):
        reader.read_columns(b"$FL2")


def test_parquet_directory_is_one_table_with_partition_columns(reader, tmp_path):
    for site, part in (("north", 2), ("north", 10), ("south", 1)):
        directory = tmp_path / "table" / f"site={site}"
        directory.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [part, -part]}), directory / f"part.{part}.parquet")
        (directory / "_SUCCESS").touch()
    assert reader.read_columns(tmp_path / "table") == {
        "x": [2, -2, 10, -10, 1, -1],
        "site": ["north"] * 4 + ["south"] * 2,
    }
    assert reader.read_columns(tmp_path / "table", ["site"]) == {"site": ["north"] * 4 + ["south"] * 2}
    pq.write_table(pa.table({"z": [1]}), directory / "part.2.parquet")
    with pytest.raises(InputError, match="part.2.parquet' has no column 'x'"):
        reader.read_columns(tmp_path / "table")


def test_parquet_uuids_int96_timestamps_and_float32_codes_are_read(reader, tmp_path):
    identifiers = [uuid.UUID(int=2**127 + i) for i in (0, 1)]
    columns = {
        "id": pa.array([identifier.bytes for identifier in identifiers], getattr(pa, "uuid", lambda: pa.binary(16))()),
        "until": pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 1)], pa.timestamp("us")),
        "x": np.float32([-99.9, 0.5]),
    }
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True)
    expected_dates = ["9999-12-31T00:00:00", "2024-01-01T00:00:00"]
    assert reader.read_columns(path, missing=("-99.9",)) == {
        "id": list(map(str, identifiers)),
        "until": expected_dates,
        "x": [None, 0.5],
    }
    assert reader.read_columns(path, ["until"], missing=("9999-12-31",)) == {"until": [None, expected_dates[1]]}
