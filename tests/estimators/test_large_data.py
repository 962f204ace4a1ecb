"""Large inputs: bounded memory, and chunked, threaded or subsampled passes that match the direct computation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import ndtri

import slopewise as sw
from slopewise.covariance import influence


def make_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, 3))
    return x, np.sin(5 * x[:, 0]) + 0.3 * x[:, 0] * x[:, 1] + 0.5 * rng.normal(size=row_count)


def test_results_are_identical_for_any_thread_count():
    x, y = make_data(150_000)
    single_threaded, multi_threaded = (sw.SplineANOVA(n_jobs=n_jobs).fit(x, y) for n_jobs in (1, 2))
    np.testing.assert_array_equal(single_threaded.derivative(0).se, multi_threaded.derivative(0).se)
    np.testing.assert_array_equal(single_threaded.tests().p_value, multi_threaded.tests().p_value)


def test_results_are_stable_across_a_chunk_boundary():
    x, y = make_data(8193)
    one_chunk, two_chunks = sw.SplineANOVA().fit(x[:-1], y[:-1]), sw.SplineANOVA().fit(x, y)
    assert two_chunks.average_slope(0).se == pytest.approx(one_chunk.average_slope(0).se, rel=0.03)
    for wrt in (2, (1, 1), (1, 2)):
        assert two_chunks.test(wrt).p_value == pytest.approx(one_chunk.test(wrt).p_value, abs=0.03)


def test_peak_memory_does_not_grow_with_row_count():
    peaks = []
    for row_count in (1_100_000, 2_500_000):
        x, y = make_data(row_count)
        tracemalloc.start()
        sw.SplineANOVA(interactions=1, n_jobs=1).fit(x, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] + 2e6


def test_mutating_large_input_after_the_fit_raises_input_error():
    x, y = make_data(1_100_000)
    model = sw.SplineANOVA(interactions=1).fit(x, y)
    y[-1] += 1
    with pytest.raises(sw.InputError, match="changed after the fit"):
        model.average_slope(0)


def test_serial_and_cluster_correlation_are_handled_across_chunks():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.linspace(0, 1, 30_000), rng.random(30_000)])
    serial = sw.SplineANOVA().fit(x, x[:, 1] + lfilter([1], [1, -0.8], rng.normal(size=30_000)))
    assert "correlation along x0 is 0.80" in str(serial) and serial.test(0).p_value > 0.01
    cluster = rng.integers(0, 60, 30_000)
    x[:, 0] = rng.random(60)[cluster]
    clustered = sw.SplineANOVA().fit(
        x, x[:, 1] + rng.normal(size=60)[cluster] + rng.normal(size=30_000), clusters=cluster
    )
    assert clustered.test(0).p_value > 0.01 and clustered.test(1).p_value < 1e-6 and clustered.average_slope(0).se > 0.3


@pytest.mark.parametrize("case", ["plain", "heavy tails", "rare level", "weights", "counts", "clusters"])
def test_tests_on_influential_rows_match_tests_on_all_rows(case, monkeypatch):
    rng = np.random.default_rng(1)
    x, y = make_data(30_000)
    frame = pd.DataFrame(x, columns=list("abc"))
    weight = None
    clusters = rng.integers(8000, size=len(y)) if case == "clusters" else None
    if case == "heavy tails":
        y += np.exp(1.7 * rng.normal(size=len(y)))
    elif case == "rare level":
        frame["c"] = np.where(x[:, 2] < 2e-4, "rare", "usual")
    elif case == "weights":
        weight = np.exp(1.5 * rng.normal(size=len(y)))
    elif case == "clusters":
        y += rng.normal(size=8000)[clusters]
    elif case == "counts":
        y = rng.poisson(np.exp(np.sin(5 * x[:, 0]) - 4))

    def compute_z_scores():
        model = sw.SplineANOVA([("b", "c")], family="poisson" if case == "counts" else "gaussian")
        model.fit(frame, y, sample_weight=weight, clusters=clusters)
        return ndtri(np.clip(model.tests().p_value, 1e-5, 0.9) / 2)

    subsampled_z_scores = compute_z_scores()
    monkeypatch.setattr(influence, "MAX_INFLUENTIAL_ROWS", len(y))
    np.testing.assert_allclose(subsampled_z_scores, compute_z_scores(), atol=0.05)
