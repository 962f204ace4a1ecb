"""The average slope along each direction, which `slopewise reduce` prints."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import slopewise as sw
from slopewise.estimators.reducers.slopes import estimate_direction_slopes


def test_slope_standard_errors_are_calibrated(rng):
    z_scores = []
    for _ in range(25):
        x = rng.normal(size=(400, 5))
        model = sw.CentralSubspace(2).fit(x, x[:, 0] + x[:, 1] ** 2 + 0.5 * rng.normal(size=400))
        slopes = estimate_direction_slopes(model)
        true_slopes = model.components_ @ np.cov(x.T, bias=True) @ [1, 2 * x[:, 1].mean(), 0, 0, 0]
        z_scores += [
            (slope.estimate - expected) / slope.se for slope, expected in zip(slopes, true_slopes, strict=True)
        ]
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.3


@pytest.mark.parametrize(("values", "event"), [([3, 7], "7"), (["no", "yes"], "yes")])
def test_binary_response_gives_slope_of_event_probability(rng, values, event):
    x = rng.normal(size=(3000, 3))
    y = pd.Series(np.array(values)[1 * (x[:, 0] > rng.normal(size=3000))], name="ill")
    (slope,) = estimate_direction_slopes(sw.SIR(1).fit(x, y))
    assert slope.title == f"Average slope of P(ill = {event}) along a direction"
    assert slope.estimate == pytest.approx(norm.pdf(x[:, 0]).mean(), abs=0.025)


def test_blockwise_standard_error_reflects_total_row_count(rng):
    x = rng.normal(size=(50_000, 3))
    (slope,) = estimate_direction_slopes(sw.SIR(1).fit(x, 2 * x[:, 0] + rng.normal(size=len(x))))
    assert slope.se == pytest.approx(len(x) ** -0.5, rel=0.25)
    assert slope.estimate == pytest.approx(2 * x[:, 0].std(), abs=3 * slope.se)


@pytest.mark.parametrize(("n", "p"), [(8, 1), (12, 4), (300, 1)])
def test_noiseless_linear_response_gives_true_slope(rng, n, p):
    x = rng.normal(size=(n, p))
    (slope,) = estimate_direction_slopes(sw.CentralSubspace(1).fit(x, 5 * x[:, 0]))
    assert slope.estimate == pytest.approx(5 * x[:, 0].std(), rel=0.02) and np.isfinite(slope.se)


def test_multiclass_response_has_no_slopes(quadratic_data):
    x, y, _ = quadratic_data
    assert estimate_direction_slopes(sw.SIR(1).fit(x, np.array(list("abc"))[np.digitize(y, [0.5, 2])])) == []
