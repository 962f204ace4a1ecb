import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import slopewise as sw


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(30_000), "b": np.exp(rng.normal(size=30_000))})
    frame["g"] = np.sort(rng.choice(["u", "v", "w"], 30_000))  # no partition holds every level
    noise = (0.2 + frame.a) * rng.normal(size=30_000)
    frame["y"] = np.sin(5 * frame.a) * (1 + (frame.g == "v")) + np.log(frame.b) + noise
    frame.loc[::97, "b"] = np.nan
    return frame


def assert_same_results(lazy, eager, name):
    for actual, expected in zip(
        *((model.average_slope(name).se, model.curve(name).upper) for model in (lazy, eager)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(lazy.derivative(name).estimate.compute(), eager.derivative(name).estimate, atol=1e-8)
    np.testing.assert_allclose(lazy.tests().p_value, eager.tests().p_value, atol=1e-8)


def test_dask_frame_fit_matches_in_memory_fit(client, data):
    frame, columns = dd.from_pandas(data, npartitions=5), ["a", "b", "g"]
    lazy, eager = sw.SplineANOVA().fit(frame[columns], frame["y"]), sw.SplineANOVA().fit(data[columns], data.y)
    assert lazy.rows_dropped_ == eager.rows_dropped_ == 310
    assert_same_results(lazy, eager, "a")
    np.testing.assert_allclose(lazy.predict(frame).compute(), eager.predict(data), atol=1e-8)
    np.testing.assert_allclose(eager.derivative("b", at=frame).upper.compute(), eager.derivative("b", at=data).upper)


def test_differently_chunked_arrays_match_in_memory_fit(client, data):
    x, y, weight = data[["a", "b"]].to_numpy(), (data.y > 0).to_numpy(), 0.5 + data.a.to_numpy()
    lazy = sw.SplineANOVA(family="binomial").fit(da.from_array(x, (7000, 1)), da.from_array(y, 11_000), weight)
    assert_same_results(lazy, sw.SplineANOVA(family="binomial").fit(x, y, weight), 0)


def test_dask_reducer_matches_in_memory_fit(client, data):
    x, y = data[["a", "b"]].to_numpy(), data.y.to_numpy()
    lazy, eager = (
        sw.SIR(1, max_rows=5000).fit(da.from_array(x, 7000), da.from_array(y, 7000)),
        sw.SIR(1, max_rows=5000).fit(x, y),
    )
    np.testing.assert_allclose(lazy.transform(da.from_array(x, 7000)).compute(), eager.transform(x), atol=1e-8)


def test_fit_is_unchanged_by_worker_failure(client, data, tmp_path):
    x, y = data[["a", "b"]].to_numpy(), data.y.to_numpy()

    def kill_worker_on_third_read(block, block_id=None):
        if block_id == (2, 0):
            read_count = len(list(tmp_path.iterdir()))
            (tmp_path / f"{os.getpid()}-{time.time_ns()}").touch()
            if read_count == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    initial_pids = set(client.run(os.getpid).values())
    lazy_x = da.from_array(x, (6000, 2)).map_blocks(kill_worker_on_third_read, dtype=float)
    lazy = sw.SplineANOVA().fit(lazy_x, da.from_array(y, 6000))
    assert initial_pids - set(client.run(os.getpid).values())
    assert_same_results(lazy, sw.SplineANOVA().fit(x, y), 0)


def test_small_dask_frame_is_collected_in_memory(data):
    with dask.config.set(scheduler="synchronous"):
        frame = dd.from_pandas(data[:500], npartitions=3)
        lazy = sw.SplineANOVA().fit(frame[["a", "b"]], frame["y"])
    assert lazy.average_slope("a") == sw.SplineANOVA().fit(data[["a", "b"]][:500], data.y[:500]).average_slope("a")
