"""Generated tables must become the same columns and the same rows in partitions as in memory."""

import datetime

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import slopewise as sw
from slopewise.data.columns import Table
from slopewise.data.frames import convert_single_column, convert_to_label_codes, convert_to_table
from slopewise.data.partitions import build_partitioned_rows
from slopewise.data.rows import ChunkedRows

DAYS = [datetime.date(2024, 1, day) for day in (9, 1, 31)]
TIMESTAMPS = pd.to_datetime(DAYS) + pd.Timedelta(hours=6)
# The values that a column may hold, and its type.
COLUMNS = [
    ([0.5, -2, 7], "float64"),
    ([1, 2, 2**60], "Int64"),
    ([1, 2, 2**60], "int64[pyarrow]"),
    ([True, False], "boolean"),
    (["b", "a", "c"], object),
    (["600", "b", "a"], "string"),
    (["1", "2", "oops"], "string"),
    (DAYS, object),
    (list(TIMESTAMPS), "datetime64[ns]"),
    (list(TIMESTAMPS.tz_localize("Europe/Paris")), "datetime64[ns, Europe/Paris]"),
    (list(TIMESTAMPS - TIMESTAMPS[0]), "timedelta64[ns]"),
    (["control", "case"], pd.CategoricalDtype(["control", "case"], ordered=True)),
    (["low", "mid", "high"], pd.CategoricalDtype(["none", "low", "mid", "high"])),
    ([10, 2, 1], pd.CategoricalDtype([1, 2, 10])),
]
CLUSTERS = [([2**60, 2**60 + 1, 2**60 + 2], "Int64"), (["600", "0600", "7"], "string"), *COLUMNS]


@pytest.fixture(autouse=True, scope="module")
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@st.composite
def draw_table(draw):
    row_count = draw(st.integers(4, 12))

    def draw_column(kinds):
        values, dtype = draw(st.sampled_from(kinds))
        cells = draw(
            st.lists(st.sampled_from([*values, *values, None]), min_size=row_count - 1, max_size=row_count - 1)
        )
        return pd.Series([*cells, values[0]], dtype=dtype)

    return pd.DataFrame(
        {"a": draw_column(COLUMNS), "b": draw_column(COLUMNS), "y": draw_column(COLUMNS), "id": draw_column(CLUSTERS)}
    )


def convert_in_memory(frame):
    column_tables = (
        convert_to_table(frame[["a", "b"]]),
        convert_single_column(frame.y, "y", len(frame)),
        convert_to_label_codes(frame.id, "id", len(frame)),
    )
    table = Table.join_columns(*column_tables)
    return table.columns[:3], ChunkedRows.from_table(table, ["y", "cluster"]).collect_rows()


@settings(max_examples=120, derandomize=True, deadline=None)
@given(draw_table(), st.integers(1, 4), st.integers(1, 4))
def test_partitioned_columns_rows_and_errors_match_in_memory_conversion(
    frame, predictor_partition_count, role_partition_count
):
    X, role_frame = (
        dd.from_pandas(frame[["a", "b"]], npartitions=predictor_partition_count),
        dd.from_pandas(frame, npartitions=role_partition_count),
    )
    roles = {"y": role_frame.y, "cluster": role_frame.id}
    try:
        columns, expected = convert_in_memory(frame)
    except sw.InputError as error:
        with pytest.raises(sw.InputError) as raised:
            build_partitioned_rows(X, roles)
        assert str(raised.value) == str(error)
        return
    rows, row_count = build_partitioned_rows(X, roles)
    assert (rows.columns[:3], row_count) == (columns, len(frame))
    actual = rows.collect_rows()
    for field in ("x", "y", "cluster", "position"):
        assert_array_equal(getattr(actual, field), getattr(expected, field))


def test_levels_inferred_per_partition_are_sorted():
    frame = pd.DataFrame({"g": [10, 10, 2, 2, 1, 2], "y": ["yes"] * 4 + ["no"] * 2})
    lazy = dd.from_pandas(frame, npartitions=3).astype("category")
    rows, _ = build_partitioned_rows(lazy[["g"]], {"y": lazy.y})
    assert [column.levels for column in rows.columns] == [(1, 2, 10), ("no", "yes")]


def test_response_with_permuted_index_is_rejected():
    frame = pd.DataFrame({"x": range(6), "y": range(6)})
    with pytest.raises(sw.InputError, match="index in another order"):
        build_partitioned_rows(dd.from_pandas(frame[["x"]], npartitions=1), {"y": frame.y[::-1]})


def test_fit_preserves_level_order_and_large_cluster_ids():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(9000), "id": 2**60 + rng.integers(60, size=9000)})
    cases = np.where(rng.random(9000) < frame.x, "case", "control")
    frame["y"] = pd.Categorical(np.sort(cases), ["control", "case"], ordered=True)
    frame["x"] = frame.x.to_numpy()[np.argsort(cases)]
    lazy = dd.from_pandas(frame, npartitions=3)
    actual, expected = (
        sw.SplineANOVA(family="binomial").fit(rows[["x"]], rows.y, clusters=rows.id).average_slope("x")
        for rows in (lazy, frame)
    )
    assert expected.estimate == pytest.approx(1, abs=0.1)
    assert (actual.estimate, actual.se) == pytest.approx((expected.estimate, expected.se))
