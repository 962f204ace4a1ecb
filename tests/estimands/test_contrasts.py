"""Contrasts, ratios, the link scale, and per-row results."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import logit

import slopewise as sw

WELLS = sw.example("wells")
X = WELLS[["arsenic", "distance", "association"]]


@pytest.fixture(scope="module")
def wells_model():
    return sw.SplineANOVA(family="binomial").fit(X, WELLS["switch"])


def test_contrast_equals_change_in_mean_prediction(wells_model):
    before, after, observed = (wells_model.predict(X.assign(distance=value)) for value in (20.5, 99.5, X["distance"]))
    assert wells_model.contrast("distance", values=(20.5, 99.5)).estimate == approx(np.mean(after - before))
    assert wells_model.contrast("distance", (20.5, 99.5), ratio=True).estimate == approx(after.mean() / before.mean())
    odds_ratio = wells_model.contrast("distance", (20.5, 99.5), ratio=True, scale="link")
    assert odds_ratio.estimate == approx(np.exp(np.mean(logit(after) - logit(before)))) and "Odds ratio" in str(
        odds_ratio
    )
    shifted = wells_model.predict(X.assign(distance=X["distance"] + 10))
    assert wells_model.contrast("distance", step=10).estimate == approx(np.mean(shifted - observed))
    assert wells_model.contrast("arsenic").estimate == approx(0.11, abs=0.01)


def test_small_step_contrast_approximates_average_slope_on_both_scales(wells_model):
    for scale in "response", "link":
        step, slope = (
            wells_model.contrast("distance", step=1e-4, scale=scale),
            wells_model.average_slope("distance", scale=scale),
        )
        assert [step.estimate / 1e-4, step.se / 1e-4] == approx([slope.estimate, slope.se], rel=1e-3)


def test_ratios_by_group_are_compared_as_ratios(wells_model):
    ratios = wells_model.contrast("arsenic", (1, 2), by="association", ratio=True, scale="link")
    assert ratios.differences["yes", "no"].estimate == approx(ratios["yes"].estimate / ratios["no"].estimate)
    assert "yes / no" in str(ratios) and np.all(ratios.lower > 1)


def test_category_contrast_uses_first_level_as_reference():
    wage = sw.example("wage")
    model = sw.SplineANOVA(family="gamma").fit(wage[["age", "education"]], wage["wage"])
    ratios, means = model.contrast("education", ratio=True), model.average_slope("education")
    assert ratios.estimate == approx(means.estimate[1:] / means.estimate[0])


def test_reference_curve_equals_contrast_with_reference(wells_model):
    curve = wells_model.fitted_curve("arsenic", grid=[0.6, 1.0, 3.0], reference=1, ratio=True, scale="link")
    contrast = wells_model.contrast("arsenic", (1, 3), ratio=True, scale="link")
    assert [curve.estimate[2], curve.se[2]] == approx([contrast.estimate, contrast.se])
    assert curve.lower[1] == curve.upper[1] == 1 and "above 1" in str(
        wells_model.fitted_curve("arsenic", reference=1, ratio=True)
    )
    assert "Odds ratio" in curve.plot().get_ylabel()


def test_loaded_model_reproduces_contrasts_on_both_scales(wells_model, tmp_path):
    def compute_estimates(model):
        contrasts = [model.contrast("arsenic", scale=scale) for scale in ("response", "link")]
        contrasts += [model.contrast("distance", (20, 90), ratio=True, scale=scale) for scale in ("response", "link")]
        return [
            value
            for contrast in (*contrasts, model.contrast("association"))
            for value in (contrast.estimate, contrast.se)
        ]

    sw.save(wells_model, tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    assert (
        compute_estimates(loaded) == approx(compute_estimates(wells_model), rel=0.02)
        and loaded.aic_ == wells_model.aic_
    )
    assert loaded.fitted_curve("arsenic", reference=1).estimate == approx(
        wells_model.fitted_curve("arsenic", reference=1).estimate, abs=1e-3
    )
    assert loaded.predict_proba(X) == approx(wells_model.predict_proba(X))


def test_nearby_curve_averages_over_conditional_distribution():
    rng = np.random.default_rng(0)
    a = rng.uniform(-1, 1, 3000)
    data = pd.DataFrame({"a": a, "b": a + 0.3 * rng.normal(size=3000)})
    y = a * data["b"] + rng.normal(size=3000) / 10
    model = sw.SplineANOVA().fit(data, y)
    grid = [-0.7, 0, 0.7]
    assert model.curve("a", grid=grid, over="nearby").estimate == approx(grid, abs=0.08)
    assert model.curve("a", grid=grid).estimate == approx([0, 0, 0], abs=0.1)
    additive = sw.SplineANOVA(1).fit(data, y)
    assert additive.curve("a", over="nearby").upper == approx(additive.curve("a").upper)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "tweedie", "poisson"])
def test_prediction_intervals_cover_each_tercile_under_skewed_heteroscedastic_noise(family):
    rng = np.random.default_rng(0)
    x = rng.random((12_000, 2))
    y = np.exp(1.5 + 2 * x[:, 0]) * rng.gamma(2, 0.5, len(x)) ** (0.5 + x[:, 1])
    zero_probability = 0.15 if family == "tweedie" else 0.0
    y = rng.poisson(y) if family == "poisson" else y * (rng.random(len(y)) > zero_probability)
    prediction = sw.SplineANOVA(family=family).fit(x[:3000], y[:3000]).prediction(x[3000:], level=0.9)
    y = y[3000:]
    is_covered = ((prediction.new_lower <= y) & (y <= prediction.new_upper))[np.argsort(prediction.estimate)]
    assert is_covered.reshape(3, -1).mean(axis=1) == approx(0.9, abs=0.03)
    assert np.median((prediction.new_upper - prediction.estimate) / (prediction.estimate - prediction.new_lower)) > 1.05


def test_predictions_residuals_and_contributions_preserve_row_index():
    air = sw.example("airquality").set_index(np.arange(100, 253))
    model = sw.SplineANOVA().fit(air[["Solar.R", "Wind", "Temp"]], air["Ozone"])
    np.testing.assert_allclose(model.residuals(), air["Ozone"] - model.predict(air), atol=1e-9)
    contributions = model.contributions()
    assert contributions.index.equals(air.index) and model.prediction(air).to_frame().index.equals(air.index)
    assert contributions.mean().iloc[1:].to_numpy() == approx(0, abs=1e-8) and "Wind x Temp" in contributions


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda model: model.contrast("arsenic", (1, 2), step=1), "either values"),
        (lambda model: model.contrast("association", step=1), "no step"),
        (lambda model: model.contrast("association", ("no", "maybe")), "'maybe'"),
        (lambda model: model.contrast("arsenic", step=0), "other than zero"),
        (lambda model: model.curve("arsenic", scale="odds"), "'response' or 'link'"),
        (lambda model: model.curve("arsenic", over="near"), "'nearby'"),
        (lambda model: model.fitted_curve("arsenic", ratio=True), "reference="),
        (lambda model: model.average_slope("arsenic", quantiles=(0.1, 0.9)), "family='quantile'"),
        (lambda model: model.residuals("raw"), "'pearson'"),
    ],
)
def test_invalid_arguments_raise_input_error(wells_model, call, message):
    with pytest.raises(sw.InputError, match=message):
        call(wells_model)
