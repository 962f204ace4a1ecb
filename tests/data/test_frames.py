import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from slopewise import InputError
from slopewise.data.columns import Column
from slopewise.data.frames import (
    convert_single_column,
    convert_to_label_codes,
    convert_to_table,
    convert_to_training_schema,
)

NAN = np.nan
TIMESTAMPS = [datetime.datetime(1970, 1, 2, 12), None, datetime.datetime(1970, 1, 4)]
DATES = [day and day.date() for day in TIMESTAMPS]


@pytest.mark.parametrize(
    ("series", "kind", "levels", "numbers"),
    [
        (pd.Series([1.5, NAN, 3]), "number", (), [1.5, NAN, 3]),
        (pd.Series([1, None, 3], dtype="Int64"), "number", (), [1, NAN, 3]),
        (pd.Series([1, None, 3], dtype="Float32"), "number", (), [1, NAN, 3]),
        (pd.Series([1, None, 3], dtype="int64[pyarrow]"), "number", (), [1, NAN, 3]),
        (pd.Series([1, pd.NA, 3], dtype=object), "number", (), [1, NAN, 3]),
        (pd.Series([True, False, True]), "category", (False, True), [1, 0, 1]),
        (pd.Series([True, None, False], dtype="boolean"), "category", (False, True), [1, NAN, 0]),
        (pd.Series(["b", None, "a"], dtype="string"), "category", ("a", "b"), [1, NAN, 0]),
        (pd.Series(pd.Categorical(["lo", None, "hi"], ["lo", "mid", "hi"])), "category", ("lo", "hi"), [0, NAN, 1]),
        (pd.Series([10, None, 2], dtype="category"), "category", (2, 10), [1, NAN, 0]),
        (pd.Series(TIMESTAMPS), "date", (), [1.5, NAN, 3]),
        (pd.Series(DATES), "date", (), [1, NAN, 3]),
        (pd.Series(TIMESTAMPS).dt.tz_localize("Etc/GMT-6"), "date", (), [1.25, NAN, 2.75]),
        (pd.Series(TIMESTAMPS).dt.to_period("D"), "date", (), [1, NAN, 3]),
        (pd.Series(pd.to_timedelta([12, None, 48], unit="h")), "number", (), [0.5, NAN, 2]),
        (pd.Series(["1970-01-02 12:00", None, "1970-01-04T01:00+01:00"]), "date", (), [1.5, NAN, 3]),
        (pd.Series([datetime.date(9999, 12, 31), None]), "date", (), [2_932_896, NAN]),
        (pd.Series([2**60, None], dtype="int64[pyarrow]"), "number", (), [2.0**60, NAN]),
        (pl.Series([1, None, 3]), "number", (), [1, NAN, 3]),
        (pl.Series([True, None, False]), "category", (False, True), [1, NAN, 0]),
        (pl.Series(["b", None, "a"]), "category", ("a", "b"), [1, NAN, 0]),
        (pl.Series(["b", None, "a"], dtype=pl.Categorical), "category", ("a", "b"), [1, NAN, 0]),
        (pl.Series(["2", None, "1"], dtype=pl.Categorical), "category", ("1", "2"), [1, NAN, 0]),
        (pl.Series(["lo", None, "hi"], dtype=pl.Enum(["lo", "hi"])), "category", ("lo", "hi"), [0, NAN, 1]),
        (pl.Series(DATES), "date", (), [1, NAN, 3]),
        (pl.Series(TIMESTAMPS).dt.replace_time_zone("Etc/GMT-6"), "date", (), [1.25, NAN, 2.75]),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_series_of_each_dtype_is_encoded_as_numbers(series, kind, levels, numbers):
    table = convert_to_table((pd if isinstance(series, pd.Series) else pl).DataFrame({"x": series}))
    assert table.columns == (Column("x", kind, levels),)
    assert_array_equal(table.to_matrix()[:, 0], numbers)


def test_array_columns_are_named_by_index_and_masked_values_are_missing():
    table = convert_to_table(np.ma.masked_equal([[1, 2], [3, 4]], 2))
    assert table.names == [0, 1]
    assert_array_equal(table.to_matrix(), [[1, NAN], [3, 4]])
    assert [column.kind for column in convert_to_table([[1, "a"], [2, "b"]]).columns] == ["number", "category"]


def test_pandas_index_and_series_name_are_preserved():
    frame = pd.DataFrame({"x": [1, 2], "y": [3, 4]}, index=["a", "b"])
    assert list(convert_to_table(frame, ["x"]).index) == ["a", "b"]
    assert convert_single_column(frame["y"], "response", 2).names == ["y"]
    assert convert_single_column([3, 4], "response", 2).names == ["response"]


def test_new_columns_are_matched_by_name_and_coded_as_in_training():
    training_columns = convert_to_table(pd.DataFrame({"g": ["a", "b", "c"], "on": TIMESTAMPS})).columns
    new_rows = pl.LazyFrame({"on": ["1970-01-03", None], "other": [1, 2], "g": ["c", None]})
    assert_array_equal(convert_to_training_schema(new_rows, training_columns).to_matrix(), [[2, 2], [NAN, NAN]])
    with pytest.raises(InputError, match="'g' holds 'z'"):
        convert_to_training_schema({"g": "z", "on": TIMESTAMPS[0]}, training_columns)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: convert_to_table(np.arange(3)), "2D array"),
        (lambda: convert_to_table(pd.DataFrame([[1, 2]], columns=["x", "x"])), "More than one column is named 'x'"),
        (lambda: convert_to_table(pd.DataFrame({"x": ["1", "2", "oops"]})), "'oops' in row 3"),
        (lambda: convert_to_table(pd.DataFrame({"wind": [1]}), ["Wind"]), "Did you mean 'wind'"),
        (lambda: convert_to_table({"x": [1, np.inf]}).to_matrix(), "'x' is infinite in row 2"),
        (
            lambda: convert_to_table(pl.DataFrame({"x": pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2))})),
            "'x' holds cont",
        ),
        (lambda: convert_single_column([1, 2], "y", 3), "2 rows and the predictors have 3"),
    ],
)
def test_invalid_input_error_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("ordered", [True, False])
def test_levels_keep_their_declared_order_in_arrow(ordered):
    outcome = pd.Categorical(["case", None, "control"], ["control", "case"], ordered=ordered)
    table = convert_to_table(pa.Table.from_pandas(pd.DataFrame({"y": outcome})))
    assert table.columns[0].levels == convert_single_column(outcome, "y", 3).columns[0].levels == ("control", "case")
    assert_array_equal(table.to_matrix()[:, 0], [1, NAN, 0])


def test_an_arrow_dictionary_without_a_declared_order_is_sorted():
    assert convert_to_table(pa.table({"g": pa.array(["b", "a"]).dictionary_encode()})).columns[0].levels == ("a", "b")


def test_large_arrow_integers_are_rounded_to_floats():
    assert_array_equal(convert_to_table(pa.table({"x": [2**60 + 1, None]})).to_matrix()[:, 0], [2.0**60, NAN])


@pytest.mark.parametrize(
    "make_series", [list, pl.Series, lambda ids: pa.chunked_array([ids]), lambda ids: pd.array(ids)]
)
def test_large_integer_labels_stay_distinct_with_missing_values(make_series):
    labels = convert_to_label_codes(make_series([2**60, 2**60 + 1, None, 2**60]), "clusters", 4)
    assert_array_equal(labels.to_matrix()[:, 0], [0, 1, NAN, 0])


def test_numeric_or_date_like_strings_match_training_levels():
    training_columns = convert_to_table({"g": ["600", "2024-01-01", "a", "b"]}).columns
    assert [
        convert_to_training_schema({"g": level}, training_columns).to_matrix().item() for level in ("2024-01-01", "600")
    ] == [0, 1]
