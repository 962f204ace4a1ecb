"""Dates, durations and value labels in Stata and SPSS files."""

import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from slopewise import InputError
from slopewise.cli.data import load_prediction_data
from slopewise.data.columns import Column
from slopewise.io.source import FileOptions

SPSS_SECONDS = (datetime.datetime(2000, 4, 1) - datetime.datetime(1582, 10, 14)).total_seconds()


@pytest.fixture
def write_column(tmp_path):
    """A function that writes `values` as column v with a pyreadstat `writer`, and returns the path."""

    def write_file(writer, values, display_format=None, labels=None):
        frame = pd.DataFrame({"v": np.array(values, dtype=float), "x": 1.0})
        formats = {"v": display_format} if display_format else None
        value_labels = {"v": labels} if labels else None
        writer(frame, str(tmp_path / "data"), variable_format=formats, variable_value_labels=value_labels)
        return tmp_path / "data"

    return write_file


@pytest.mark.parametrize("display_format", ["TIME8", "TIME11.2", "DTIME11", "MTIME8"])
def test_spss_durations_are_days(reader, write_column, display_format):
    path = write_column(pyreadstat.write_sav, [25 * 3600, -1800, np.nan], display_format)
    assert reader.read_columns(path)["v"] == [25 / 24, -0.5 / 24, None]


@pytest.mark.parametrize(
    "display_format",
    ["DATE11", "ADATE10", "EDATE10", "JDATE7", "SDATE10", "MOYR8", "QYR8", "WKYR10", "DATETIME20", "YMDHMS19"],
)
def test_spss_dates_are_converted(reader, write_column, display_format):
    path = write_column(pyreadstat.write_sav, [SPSS_SECONDS, 86_400, np.nan], display_format)
    assert reader.read_columns(path)["v"] == ["2000-04-01T00:00:00", "1582-10-15T00:00:00", None]


@pytest.mark.parametrize("display_format", ["WKDAY3", "MONTH3"])
def test_spss_weekdays_and_months_stay_numbers(reader, write_column, display_format):
    assert reader.read_columns(write_column(pyreadstat.write_sav, [1, 7], display_format))["v"] == [1, 7]


@pytest.mark.parametrize(
    ("writer", "display_format"),
    [(pyreadstat.write_sav, "DATE11"), (pyreadstat.write_dta, "%td"), (pyreadstat.write_dta, "%tm")],
)
def test_out_of_range_date_raises_only_in_requested_column(reader, write_column, writer, display_format):
    path = write_column(writer, [1, 1e15], display_format)
    assert reader.read_columns(path, ["x"]) == {"x": [1, 1]}
    with pytest.raises(InputError, match="'v' holds a date outside the years 1 to 9999 in row 2"):
        reader.read_columns(path)
    assert reader.read_columns(path, missing=("1e15",))["v"][1] is None


def compute_stata_milliseconds(*fields, leap_seconds=0):
    return 1000 * ((datetime.datetime(*fields) - datetime.datetime(1960, 1, 1)).total_seconds() + leap_seconds)


@pytest.mark.parametrize(
    ("display_format", "stored", "expected"),
    [
        ("%ty", 2009, 2009),
        ("%tg", 5, 5),
        ("%td", 18_282, "2010-01-20T00:00:00"),
        ("%-td", 18_282, "2010-01-20T00:00:00"),
        ("%-tdCCYY-NN-DD", -1, "1959-12-31T00:00:00"),
        ("%dD_m_Y", 1, "1960-01-02T00:00:00"),
        ("%tc", 1_579_619_730_000, "2010-01-20T15:15:30"),
        ("%tC", 1_579_619_754_000, "2010-01-20T15:15:30"),
        ("%tC", compute_stata_milliseconds(2016, 12, 31, 23, 59, 59, leap_seconds=26), "2016-12-31T23:59:59"),
        ("%-tC", compute_stata_milliseconds(2017, 1, 1, leap_seconds=27), "2017-01-01T00:00:00"),
        ("%tw", -1, "1959-12-24T00:00:00"),
        ("%-tm", 481, "2000-02-01T00:00:00"),
        ("%tq", -1, "1959-10-01T00:00:00"),
        ("%th", 81, "2000-07-01T00:00:00"),
    ],
)
def test_stata_values_are_converted_by_their_format(reader, write_column, display_format, stored, expected):
    assert reader.read_columns(write_column(pyreadstat.write_dta, [stored, np.nan], display_format))["v"] == [
        expected,
        None,
    ]


@pytest.mark.parametrize(
    ("writer", "display_format", "stored", "training_column", "expected"),
    [
        (pyreadstat.write_dta, "%ty", 1971, Column("v", "date"), 365),
        (pyreadstat.write_dta, "%-td", 5000, Column("v"), 5000),
        (pyreadstat.write_sav, "MOYR8", SPSS_SECONDS, Column("v"), SPSS_SECONDS),
        (pyreadstat.write_sav, "MTIME8", 43_200, Column("v"), 43_200),
        (pyreadstat.write_sav, "MTIME8", 43_200, Column("v", unit="days"), 0.5),
        (pyreadstat.write_sav, "TIME8", 43_200, Column("v"), 0.5),
    ],
)
def test_new_rows_are_read_in_the_unit_of_a_saved_model(
    write_column, writer, display_format, stored, training_column, expected
):
    table = load_prediction_data(write_column(writer, [stored], display_format), [training_column], FileOptions())
    assert table.to_matrix().item() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2000m1", "2000m12"], ["2000-01-01", "2000-12-01"]),
        (["2000h1", "2000h2"], ["2000-01-01", "2000-07-01"]),
        (["2000w1", "2000w52"], ["2000-01-01", "2000-12-23"]),
        (["2000-W01", "2020W53"], ["2000-01-03", "2020-12-28"]),
        (["1 Q 2000", "4 Q 2000"], ["2000-01-01", "2000-10-01"]),
    ],
)
def test_periods_as_text_are_dates(reader, cells, expected):
    assert reader.read_columns(f"v,x\n{cells[0]},1\n{cells[1]},2\n")["v"] == [f"{date}T00:00:00" for date in expected]


@pytest.mark.parametrize("writer", [pyreadstat.write_sav, pyreadstat.write_dta])
@pytest.mark.parametrize(
    ("scale", "labels"),
    [
        (range(1, 6), {1: "Strong decline", 5: "Strong growth"}),
        (range(1, 6), {1: "Declined", 5: "Improved"}),
        (range(1, 6), {1: "Unknown", 5: "Famous"}),
        (range(1, 6), {1: "Don't know at all", 5: "Know very well"}),
        (range(1, 6), {1: "Very inappropriate", 5: "Would refuse"}),
        (range(1, 8), {6: "Decline", 7: "Strong decline"}),
        (range(-2, 3), {-2: "Strong decline", -1: "Decline", 2: "Strong growth"}),
        (range(-2, 3), {-2: "Declined a lot", -1: "Declined", 2: "Grew a lot"}),
        (range(-1, 4), {-1: "Decline"}),
        ([0, 3, 4, 9, 32], {0: "None missing", 32: "All missing"}),
    ],
)
def test_labeled_scale_points_are_not_nonresponse(reader, write_column, writer, scale, labels):
    assert reader.read_columns(write_column(writer, scale, labels=labels))["v"] == list(scale)
    assert reader.notes == []


@pytest.mark.parametrize(
    ("code", "label"),
    [
        (6, "Don't know"),
        (3, "Don’t know / no opinion"),
        (0, "Not applicable"),
        (0, "N/A"),
        (0, "Unknown"),
        (6, "Declined to answer"),
        (6, "6. Missing: skipped"),
        (9, "Declined"),
        (98, "Respondent refused this item"),
        (-1, "Question not asked in this wave"),
    ],
)
def test_nonresponse_code_in_scale_column_is_missing(reader, write_column, code, label):
    path = write_column(pyreadstat.write_sav, [1, 2, 4, 5, code], labels={1: "Strong decline", code: label})
    assert reader.read_columns(path)["v"] == [1, 2, 4, 5, None]
