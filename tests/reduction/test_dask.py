"""Reducers on Dask arrays and data frames."""

import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slopewise as sw


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("max_rows", [300, None])
def test_dask_array_fit_matches_in_memory_fit(quadratic_data, max_rows):
    x, y, _ = quadratic_data
    x[::50, 2] = np.nan
    dask_data = da.from_array(x, chunks=(70, 2))
    expected = sw.CentralSubspace(1, max_rows=max_rows).fit(x, y)
    model = sw.CentralSubspace(1, max_rows=max_rows).fit(dask_data, da.from_array(y, chunks=110))
    assert (model.notes_, model.responses_) == (expected.notes_, expected.responses_)
    np.testing.assert_allclose(model.transform(dask_data).compute(), expected.transform(x), atol=1e-10)


def test_dask_frame_fit_matches_in_memory_fit(quadratic_data):
    frame = pd.DataFrame(quadratic_data[0], columns=list("abcde")).assign(site=list("pqrr") * 125, y=quadratic_data[1])
    dask_data = dd.from_pandas(frame, npartitions=7)
    expected = sw.SIR(1, max_rows=300).fit(frame.drop(columns="y"), frame.y)
    model = sw.SIR(1, max_rows=300).fit(dask_data.drop(columns="y"), dask_data.y)
    assert model.predictors_ == expected.predictors_ and "sample of 300 of the 500" in model.notes_[0]
    np.testing.assert_allclose(model.transform(dask_data).compute(), expected.transform(frame), atol=1e-10)


def make_mixed_type_frame(seed):
    """Return numbers with NaNs, dates, booleans, and text and numeric categories that vary by partition."""
    rng = np.random.default_rng(seed)
    n = 240
    frame = pd.DataFrame(
        {
            "number": np.where(rng.random(n) < 0.05, np.nan, rng.normal(size=n)),
            "count": rng.poisson(3, n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=n), "D"),
            "flag": rng.random(n) < 0.4,
            "site": np.sort(rng.choice(["north", "east", "west"], n))[::-1],
            "code": np.sort(rng.choice([10, 20, 50], n)),
        }
    )
    frame.loc[rng.integers(n), "site"] = "rare"
    y = frame.number + (frame.code == 20) + 0.3 * rng.normal(size=n)
    return frame.assign(y=y, other=y**2 + rng.normal(size=n), grade=np.where(y > 1, "a", np.where(y > 0, "b", "c")))


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10_000),
    partition_count=st.integers(1, 6),
    max_rows=st.sampled_from([60, 150, None]),
    response=st.sampled_from(["y", "grade", ["y", "other"]]),
    is_dask_y=st.booleans(),
)
def test_dask_fit_matches_in_memory_fit_on_mixed_type_tables(seed, partition_count, max_rows, response, is_dask_y):
    frame = make_mixed_type_frame(seed)
    names = ["number", "count", "day", "flag", "site", "code"]
    # Dask does not know these categories' levels until it has read every partition.
    dask_data = dd.from_pandas(frame, partition_count).astype({"code": "category"})
    frame = frame.astype({"code": "category"})
    expected = sw.SIR(1, max_rows=max_rows).fit(frame[names], frame[response])
    model = sw.SIR(1, max_rows=max_rows).fit(dask_data[names], (dask_data if is_dask_y else frame)[response])
    assert (model.columns_, model.responses_, model.notes_) == (expected.columns_, expected.responses_, expected.notes_)
    np.testing.assert_allclose(model.transform(dask_data).compute(), expected.transform(frame), atol=1e-9)


@pytest.mark.parametrize("max_rows", [100, None])
@pytest.mark.parametrize("dask_arguments", ["X", "y", "Xy"])
def test_response_with_permuted_index_or_wrong_length_is_rejected(quadratic_data, dask_arguments, max_rows):
    def convert_if_requested(data, argument_name):
        return dd.from_pandas(data, 3, sort=False) if argument_name in dask_arguments else data

    X = convert_if_requested(pd.DataFrame(quadratic_data[0]), "X")
    y = pd.Series(quadratic_data[1])
    for invalid_y, message in [(y.sort_values(), "another order"), (y[1:], "499 rows")]:
        with pytest.raises(sw.InputError, match=message):
            sw.SIR(1, max_rows=max_rows).fit(X, convert_if_requested(invalid_y, "y"))


def test_peak_memory_is_a_fraction_of_input_size():
    x = da.random.default_rng(0).random((2_000_000, 10), chunks=(50_000, 10))
    model = sw.SIR(1, max_rows=5000)
    tracemalloc.start()
    model.fit(x, x[:, 0] + x[:, 1])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < x.nbytes / 4
    assert sw.vector_correlation(model.components_, [1, 1] + [0] * 8) > 0.99
