"""The parts of a cycle without training data are marked as extrapolated."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import slopewise as sw
from slopewise.data.distinct import DistinctValues
from slopewise.terms.cycle_gaps import find_cycle_gaps

RNG = np.random.default_rng(0)
MONTH_STARTS = (pd.date_range("2000", periods=240, freq="MS") - pd.Timestamp("1970")).days.to_numpy() % 365.2425


@pytest.mark.parametrize(
    ("values", "period", "expected"),
    [
        (np.tile(np.arange(5), 10), 7, [(4, 7)]),
        (np.tile(np.arange(6), 10), 7, [(5, 7)]),
        (np.tile([5, 6], 10), 7, [(6, 12)]),
        (np.tile([22, 23, 0, 1, 2], 10), 24, [(2, 22)]),
        (np.tile([6, 7, 8, 9, 16, 17, 18], 10), 24, [(9, 16), (18, 30)]),
        (np.linspace(8, 17, 500), 24, [(17, 32)]),
        (np.linspace(8, 8.2, 50), 24, [(8.2, 32)]),
        (np.tile(np.arange(7), 10), 7, []),
        (np.tile([0, 6, 12, 18], 100), 24, []),
        (MONTH_STARTS, 365.2425, []),
        (RNG.uniform(0, 24, 30), 24, []),
        (RNG.uniform(0, 24, 3000), 24, []),
    ],
)
def test_gaps_are_wider_than_the_typical_spacing_and_than_chance(values, period, expected):
    gaps = find_cycle_gaps(DistinctValues.from_array(values.astype(float)), period)
    assert gaps == pytest.approx(np.reshape(expected, (-1, 2)), abs=1e-3)


def test_weekends_are_extrapolated_from_weekdays(tmp_path):
    days = pd.bdate_range("2024-01-01", periods=150)
    y = np.sin(days.day_of_week.to_numpy()) + 0.2 * np.random.default_rng(0).normal(size=len(days))
    model = sw.SplineANOVA(terms={"day": "seasonal(week)"}).fit({"day": days}, y)
    sw.save(model, tmp_path / "model.sw")
    week = {"day": pd.date_range("2024-03-04", periods=7)}
    for estimator in (model, sw.load(tmp_path / "model.sw")):
        assert estimator.prediction(week).extrapolated.tolist() == [False] * 5 + [True] * 2
    assert not model.prediction({"day": days}).extrapolated.any()


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_night_hours_are_extrapolated_in_every_estimand(row_count):
    rng = np.random.default_rng(0)
    hour = rng.uniform(8, 17, row_count)
    y = np.cos(2 * np.pi * (hour - 12) / 24) + 0.1 * rng.normal(size=row_count)
    model = sw.SplineANOVA(terms={"hour": "cyclic(24)"}).fit({"hour": hour}, y)
    assert not model.derivative("hour").extrapolated.any()
    assert model.derivative("hour", at={"hour": [2, 12, 26, 36]}).extrapolated.tolist() == [True, False, True, False]
    assert model.contrast("hour", values=(12, 2)).extrapolated
    assert not model.contrast("hour", values=(9, 40)).extrapolated
    curve = model.curve("hour")
    assert curve.extrapolated[(curve.x < 7.9) | (curve.x > 17.1)].all()
    assert all(7.9 < end < 17.1 for interval in (*curve.rising, *curve.falling) for end in interval)
    assert [point.kind for point in curve.turning_points] == ["peak"]
    assert "extrapolated" in [text.get_text() for text in curve.plot(Figure().subplots()).get_legend().get_texts()]
