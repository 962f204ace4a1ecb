"""The baseline methods of the paper's benchmarks recover known functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.paper.baselines import (
    estimate_with_b_splines,
    estimate_with_local_polynomial,
    predict_with_single_index,
)


def test_baselines_recover_derivatives_without_noise(make_sample):
    (x, _), (at, _) = make_sample(300, 2), make_sample(20, 2, seed=1)
    y = x[:, 0] ** 2 + 3 * x[:, 0] * x[:, 1]
    assert_allclose(estimate_with_local_polynomial(x, y, (1, 1), at), 3, atol=1e-4)
    assert_allclose(estimate_with_b_splines(x, y, (1, 0), at, additive=False), 2 * at[:, 0] + 3 * at[:, 1], atol=0.02)
    assert_allclose(
        estimate_with_b_splines(x, x[:, 0] ** 2 + x[:, 1], (1, 0), at, additive=True), 2 * at[:, 0], atol=0.02
    )


@pytest.mark.parametrize(
    ("model", "true_function"),
    [
        ("a", lambda u, v, w: np.exp(u - v + 0.5 * w)),
        ("b", lambda u, v, w: u + np.exp(v - w)),
        ("c", lambda u, v, w: np.sin(4 * u) + np.exp(v - w)),
    ],
)
def test_single_index_baselines_recover_correctly_specified_function(make_sample, model, true_function):
    (x, _), (at, _) = make_sample(), make_sample(20, seed=1)
    y = true_function(*x.T) + 0.01 * np.random.default_rng(2).normal(size=len(x))
    assert_allclose(predict_with_single_index(model, x, y, at), true_function(*at.T), atol=0.08)
