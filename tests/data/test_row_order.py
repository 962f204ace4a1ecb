"""Columns that a lazy engine computes separately must stay matched row by row."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import slopewise as sw
from slopewise.data.partitions import build_partitioned_rows

ROW_COUNT = 9000


@pytest.fixture(autouse=True)
def use_threaded_scheduler():
    with dask.config.set(scheduler="threads", num_workers=2):
        yield


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((ROW_COUNT, 6)), columns=list("xpqrst"))
    frame["y"] = 2 * frame.x + 0.1 * rng.normal(size=ROW_COUNT)
    return frame.assign(id=rng.permutation(ROW_COUNT), tied=rng.integers(900, size=ROW_COUNT))


@pytest.fixture(scope="module")
def parquet_frame(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table.assign(y=table.x), npartitions=6).to_parquet(directory, write_index=False)
    return dd.read_parquet(directory)


@pytest.fixture
def merged_frame(table):
    left = dd.from_pandas(table[["id", "x", "p"]], npartitions=4)
    return left.merge(dd.from_pandas(table[["id", "y"]], npartitions=3), on="id")


SHUFFLES = {
    "merge": lambda frame: frame.drop(columns="y").merge(frame[["id", "y"]], on="id"),
    "set_index": lambda frame: frame.set_index("tied"),
    "sort_values": lambda frame: frame.sort_values("tied"),
    "groupby": lambda frame: frame.groupby("tied").mean(split_out=3),
    "drop_duplicates": lambda frame: frame.drop_duplicates("tied"),
    "shuffle": lambda frame: frame.shuffle("tied", shuffle_method="disk"),
}


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_shuffled_rows_stay_paired_and_keep_their_order_between_passes(parquet_frame, shuffle, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = shuffle(parquet_frame)
        rows, _ = build_partitioned_rows(frame[["x", "p", "q", "r", "s"]], {"y": frame["y"]})
        first, second = rows.collect_rows(), rows.collect_rows()
    assert_array_equal(first.x[:, 0], first.y)
    assert_array_equal(first.x, second.x)


def test_arrays_from_a_merged_frame_stay_paired(merged_frame):
    rows, _ = build_partitioned_rows(merged_frame[["x"]].to_dask_array(lengths=True), {"y": merged_frame["y"].values})
    chunk = rows.collect_rows()
    assert np.std(chunk.y - 2 * chunk.x[:, 0]) < 0.11


def test_fit_score_and_subset_after_a_merge_match_memory(merged_frame, table):
    model = sw.SplineANOVA(1).fit(merged_frame[["x"]], merged_frame["y"])
    expected = sw.SplineANOVA(1).fit(table[["x"]], table["y"])
    assert model.average_slope("x").estimate == pytest.approx(2, abs=0.02)
    assert model.score(merged_frame[["x"]], merged_frame["y"]) == pytest.approx(
        expected.score(table[["x"]], table["y"])
    )
    assert model.curve("x", subset=merged_frame["x"] > 0.9).x.min() > 0.9


@pytest.mark.parametrize("max_rows", [2000, None])
def test_reducer_after_a_merge_finds_the_direction(merged_frame, max_rows):
    model = sw.SIR(1, max_rows=max_rows).fit(merged_frame[["x", "p"]], merged_frame["y"])
    x, y, _ = model.training_
    assert np.std(y[:, 0] - 2 * x[:, 0]) < 0.11
    assert_allclose(model.loadings(standardized=True).estimate, [[1, 0]], atol=0.02)
