"""Loadings, summaries and plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import t

import slopewise as sw

PREDICTOR_NAMES = ["$x^$", "<b>", "c", "d", "e"]


@pytest.fixture
def model(quadratic_data):
    x, y, _ = quadratic_data
    return sw.CentralSubspace().fit(
        pd.DataFrame(x, columns=PREDICTOR_NAMES), pd.Series(y + 3 * x[:, 2] ** 2, name="$y_$")
    )


@pytest.mark.parametrize("reducer_class", [sw.SIR, sw.CentralSubspace])
def test_standard_errors_match_sampling_standard_deviation(reducer_class, rng):
    def fit_new_sample():
        x = rng.normal(size=(300, 4)) * [1, 10, 1, 1]
        return reducer_class(1).fit(x, x[:, 0] + x[:, 1] / 20 + x[:, 2] / 3 + 0.5 * rng.normal(size=300))

    sampling_sd = np.std([fit_new_sample().components_[0] for _ in range(30)], axis=0)
    loadings = fit_new_sample().loadings(n_bootstrap=40)
    np.testing.assert_allclose(loadings.se[0, :3], sampling_sd[:3], rtol=0.5)
    assert loadings.lower[0, 3] < 0 < loadings.upper[0, 3] and loadings.se[0, 3] > 0.01
    assert list(loadings.to_frame()) == ["estimate", "se", "lower", "upper"]


def test_loadings_are_indexed_by_predictor_name(model):
    frame = model.loadings().to_frame()
    assert list(frame.index) == PREDICTOR_NAMES
    np.testing.assert_allclose(frame.T, model.components_)


def test_summary_shows_dimension_criterion_and_escapes_names(model):
    assert "2 directions for $y_$" in str(model) and "deviance" in str(model)
    assert "&lt;b&gt;" in model._repr_mimebundle_()["text/html"]


def test_plots_draw_scores_and_escape_names(model):
    figure = Figure()
    one_direction_ax = model.plot(figure.add_subplot(231), directions=2)
    two_direction_ax = model.plot(figure.add_subplot(232))
    ax_3d = model.plot(figure.add_subplot(233, projection="3d"))
    model.loadings(3).plot(figure.add_subplot(234))
    model.dimension_.plot(figure.add_subplot(235))
    figure.draw_without_rendering()
    labels = one_direction_ax.get_xlabel(), two_direction_ax.get_ylabel(), ax_3d.get_zlabel()
    assert labels == ("direction 2", "direction 2", r"\$y_\$")
    plotted_scores = one_direction_ax.collections[0].get_offsets()[:, 0]
    np.testing.assert_allclose(np.sort(plotted_scores), np.sort(model.summary().scores[:, 1]))
    with pytest.raises(sw.InputError, match=r"one or two of \[1, 2\]"):
        model.plot(directions=3)


def test_intervals_cover_despite_sir_bias_on_nonelliptical_predictors(rng):
    x = rng.normal(size=(2000, 3))
    x[:, 1] = x[:, 0] ** 2 + 0.5 * x[:, 1]
    true_loadings = np.array([1, 0.3, 0]) / np.std(x @ [1, 0.3, 0])
    loadings = sw.SIR(1).fit(x, (x @ true_loadings) ** 2 + x @ true_loadings + rng.normal(size=2000)).loadings(30)
    assert np.abs(loadings.estimate - true_loadings).max() > 0.05
    assert ((loadings.lower < true_loadings) & (true_loadings < loadings.upper)).all()


def test_critical_value_adjusts_for_resample_count_and_screening(quadratic_data, rng):
    def compute_critical_value(loadings):
        return ((loadings.upper - loadings.estimate) / loadings.se)[0, 0]

    x, y, _ = quadratic_data
    assert compute_critical_value(sw.SIR(1).fit(x, y).loadings(5)) == pytest.approx(t.ppf(0.975, 5))
    screened = sw.SIR(1, screen=True).fit(np.hstack([x, rng.normal(size=(500, 95))]), y)
    assert compute_critical_value(screened.loadings(5)) == pytest.approx(
        t.ppf(1 - 0.025 * len(screened.kept_) / 100, 5)
    )
