"""Shares of the explained variation, and a model's printed summary and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import slopewise as sw


def make_predictors_and_noise(row_count=2000, predictor_count=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(row_count, predictor_count)), 0.2 * rng.normal(size=row_count)


def get_share_array(model):
    return np.array([model.shares()[j] for j in range(model.n_features_in_)])


@pytest.fixture(scope="module")
def ozone_model():
    air = sw.example("airquality")
    return sw.SplineANOVA().fit(air[["Solar.R", "Wind", "Temp"]].assign(hot=air.Month > 6), air["Ozone"])


@pytest.mark.parametrize("estimator", [sw.SplineANOVA(), sw.KernelANOVA(), sw.IndexModel(sw.SIR(1))], ids=type)
def test_shares_are_proportional_to_effect_variances(estimator):
    x, noise = make_predictors_and_noise(400)
    variances = x.var(axis=0) * [4, 1, 0]
    shares = get_share_array(estimator.fit(x, 2 * x[:, 0] - x[:, 1] + noise))
    assert shares == pytest.approx(variances / variances.sum(), abs=0.03) and shares.sum() == pytest.approx(1)


def test_an_interaction_is_split_between_its_predictors():
    x, noise = make_predictors_and_noise()
    model = sw.SplineANOVA().fit(x, x[:, 0] + x[:, 1] * x[:, 2] + noise)
    assert get_share_array(model) == pytest.approx([0.5, 0.25, 0.25], abs=0.05)


def test_correlated_inactive_predictor_gets_no_share_and_duplicates_split_one():
    x, noise = make_predictors_and_noise()
    x[:, 1] = x[:, 0] + 0.3 * x[:, 1]
    model = sw.SplineANOVA().fit(x[:, [0, 1, 2, 2]], x[:, 0] + x[:, 2] + noise)
    assert get_share_array(model) == pytest.approx([0.5, 0, 0.25, 0.25], abs=0.03)


def test_shares_depend_on_weights_but_not_on_row_order():
    x, noise = make_predictors_and_noise(predictor_count=2)
    y = x.sum(axis=1) + noise
    weight = np.where(np.abs(x[:, 0]) < 0.5, 1, 1e-3)
    shares = get_share_array(sw.SplineANOVA().fit(x, y, weight))
    assert shares[0] < 0.12 and get_share_array(sw.SplineANOVA().fit(x[::-1], y[::-1], weight[::-1])) == pytest.approx(
        shares
    )


def test_rare_indicator_gets_its_share_among_many_predictors():
    x, noise = make_predictors_and_noise(predictor_count=200)
    x[:, 7] = np.arange(len(x)) % 50 == 0
    shares = get_share_array(sw.SplineANOVA(1).fit(x, x[:, 0] + x[:, 7] / x[:, 7].std() + noise))
    assert shares[[0, 7]] == pytest.approx(0.5, abs=0.05)


def test_summary_reports_r_squared_slopes_and_missing_counts(ozone_model):
    air = sw.example("airquality")
    score = ozone_model.score(air.assign(hot=air.Month > 6), air["Ozone"])
    for text in (str(ozone_model), ozone_model._repr_html_()):
        assert f"explains {score:.0%}" in text and ozone_model.average_slope("Wind").format_cells()[1] in text
        assert "in Ozone (37) and Solar.R (7)" in text


def test_plot_has_a_panel_per_predictor_in_descending_share(ozone_model):
    figure = ozone_model.plot()
    assert [ax.get_xlabel() if ax.get_ylabel() != "hot" else "hot" for ax in figure.axes] == list(ozone_model.shares())
    assert ozone_model.plot("Wind", slopes=True).axes[0].get_ylabel().startswith("Slope")
    plt.close("all")


def test_contours_are_labeled_and_wide_band_tails_do_not_set_axis_limits(ozone_model):
    assert len(ozone_model.pair_surface(("Wind", "Temp")).plot(Figure().subplots()).texts) > 2
    x, noise = make_predictors_and_noise(500, 1)
    curve = sw.SplineANOVA().fit(np.exp(x / 2), np.sin(2 * x[:, 0]) + 3 * noise).curve(0)
    assert np.ptp(curve.plot(Figure().subplots()).get_ylim()) < 0.8 * (curve.upper.max() - curve.lower.min())


def test_frames_export_without_tuples(ozone_model):
    pair = ("Wind", "Temp")
    results = [
        ozone_model.tests(),
        ozone_model.test(pair),
        ozone_model.average_slope(pair),
        ozone_model.average_slope("Wind", by="hot"),
    ]
    results += [
        ozone_model.curve("Wind"),
        ozone_model.curve("Wind", by="hot"),
        ozone_model.derivative("Wind"),
        ozone_model.pair_surface(pair),
    ]
    for frame in (result.to_frame() for result in results):
        assert "('" not in frame.to_markdown() + frame.to_latex(escape=True)
    assert ozone_model.test(pair).to_frame().wrt[0] == pair


def test_every_example_loads_by_name(examples):
    for path in examples.glob("*.csv"):
        assert sw.example(path.stem).shape == pd.read_csv(path).shape
    with pytest.raises(sw.InputError, match="'airquality'"):
        sw.example("ozone")
