"""Duplicated, correlated, weighted, dropped, permuted and outlying rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import slopewise as sw


def interval_covers(result, truth):
    return result.lower <= truth <= result.upper


@pytest.mark.parametrize("clusters_given", [False, True])
@pytest.mark.parametrize(("seed", "row_count"), [(0, 60), (1, 300), (2, 2000)])
def test_duplicate_rows_do_not_reduce_the_standard_error(seed, row_count, clusters_given):
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, 2))
    y = x[:, 0] + 0.2 * rng.normal(size=row_count)
    row_indices = np.tile(np.arange(row_count), 5)
    model = sw.SplineANOVA().fit(x[row_indices], y[row_indices], clusters=row_indices if clusters_given else None)
    slope = model.average_slope(0)
    original = sw.SplineANOVA().fit(x, y).average_slope(0)
    assert slope.estimate == pytest.approx(original.estimate, abs=original.se / 2)
    assert slope.se == pytest.approx(original.se, rel=0.25)
    assert not model.curve(0).falling


def test_unit_weights_match_no_weights_under_heteroscedasticity():
    rng = np.random.default_rng(0)
    x = rng.random((300, 2))
    y = np.sin(3 * x[:, 0]) + np.exp(4 * x[:, 0] - 3) * rng.standard_t(3, 300)
    unweighted, weighted = (sw.SplineANOVA().fit(x, y, sample_weight=weight) for weight in (None, np.ones(300)))
    assert weighted.average_slope(0).to_record() == pytest.approx(unweighted.average_slope(0).to_record())
    assert "noise varies in size" in str(weighted)


def test_rows_with_a_missing_response_do_not_change_results():
    rng = np.random.default_rng(0)
    x = rng.random((8220, 1))
    y = np.where(np.arange(8220) % 411 == 0, 0.5 * x[:, 0] + 0.3 * rng.normal(size=8220), np.nan)
    with_missing, complete = sw.SplineANOVA().fit(x, y), sw.SplineANOVA().fit(x[::411], y[::411])
    assert with_missing.test(0).p_value == pytest.approx(complete.test(0).p_value)
    assert with_missing.average_slope(0).to_record() == pytest.approx(complete.average_slope(0).to_record())


@pytest.mark.parametrize("seed", range(4))
def test_serial_correlation_is_detected_in_any_unit_of_a_weighted_response(seed):
    rng = np.random.default_rng(seed)
    x, weight = np.linspace(0, 1, 300)[:, None], np.exp(0.5 * rng.normal(size=300))
    y = lfilter([1], [1, -0.4], rng.normal(size=300))
    models = [sw.SplineANOVA().fit(x, unit * y, sample_weight=weight) for unit in (1e-3, 1, 1e3)]
    assert all("serial correlation" in str(model) for model in models)
    np.testing.assert_allclose(
        [model.tests().p_value for model in models[1:]], [models[0].tests().p_value] * 2, rtol=1e-4
    )


def test_curve_of_a_large_skewed_sample_is_invariant_to_row_order():
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(size=(100_000, 1)))
    y = np.log(x[:, 0] + 0.2) + rng.standard_t(3, 100_000)
    orders = (np.arange(100_000), rng.permutation(100_000), np.argsort(x[:, 0]))
    first, *others = (sw.SplineANOVA().fit(x[rows], y[rows]).curve(0) for rows in orders)
    assert len(first.rising) == 1 and not first.falling
    for curve in others:
        np.testing.assert_allclose(curve.rising, first.rising)
        np.testing.assert_allclose(curve.estimate / first.se, first.estimate / first.se, atol=1e-4)


def test_seasonal_effect_is_not_attributed_to_a_correlated_predictor():
    days = pd.date_range("2010-01-01", periods=2922)
    covered_count = 0
    season = np.sin(2 * np.pi * np.arange(2922) / 365.25)
    for rng in map(np.random.default_rng, range(10)):
        data = pd.DataFrame({"date": days, "temperature": 9 * season + 3 * rng.normal(size=2922)})
        model = sw.SplineANOVA().fit(data, 0.5 * season + rng.normal(size=2922))
        covered_count += (
            interval_covers(model.average_slope("temperature"), 0) and model.test("temperature").p_value > 0.01
        )
        assert np.std(model.predict(data) - 0.5 * season) < 0.12
    assert covered_count >= 9


@pytest.mark.parametrize("value_count", [12, 40, 400])
def test_lack_of_fit_at_repeated_values_is_not_reported_as_slope(value_count):
    false_decrease_count = covered_count = 0
    for rng in map(np.random.default_rng, range(15)):
        x = rng.integers(value_count, size=3000)
        y = 2 * x / value_count + 0.3 * rng.normal(size=value_count)[x] + 0.5 * rng.normal(size=3000)
        model = sw.SplineANOVA().fit(np.c_[x, rng.random(3000)], y)
        false_decrease_count += bool(model.curve(0).falling)
        covered_count += interval_covers(model.average_slope(0), 2 / value_count)
    assert false_decrease_count <= 1 and covered_count >= 13


def test_discontinuity_at_zero_is_predicted_but_excluded_from_the_slope(tmp_path):
    rng = np.random.default_rng(0)
    x = (rng.exponential(size=2000) * (rng.random(2000) < 0.4))[:, None]
    mean = 2.0 * (x[:, 0] > 0) + 0.5 * x[:, 0]
    model = sw.SplineANOVA().fit(x, mean + 0.5 * rng.normal(size=2000))
    assert np.abs(model.predict(x) - mean).mean() < 0.05
    assert interval_covers(model.average_slope(0), 0.5) and model.average_slope(0).se < 0.3
    sw.save(model, tmp_path / "model.sw")
    np.testing.assert_allclose(sw.load(tmp_path / "model.sw").predict(x), model.predict(x))


def test_monotone_ranges_of_an_integer_predictor_have_integer_bounds():
    rng = np.random.default_rng(0)
    month = rng.integers(1, 13, 20_000) * 1.0
    curve = sw.SplineANOVA().fit(month[:, None], np.sin(month / 2.8) + 0.3 * rng.normal(size=20_000)).curve(0)
    assert (curve.rising, curve.falling) == ([(1, 4)], [(5, 12)])
    assert [(point.lower, point.upper) for point in curve.turning_points] == [(4, 5)]


@pytest.mark.parametrize("row_count", [300, 30_000])
def test_outlier_in_a_sparse_tail_does_not_distort_slopes(row_count):
    rng = np.random.default_rng(0)
    x = np.sort(rng.gamma(3, size=row_count))[:, None]
    y = x[:, 0] + rng.normal(size=row_count)
    y[-4] += 200
    model = sw.SplineANOVA().fit(x, y)
    assert np.abs(model.derivative(0).estimate - 1).max() < 0.5 and not model.curve(0).turning_points


def test_fitted_mean_is_unbiased_under_skewed_noise():
    rng = np.random.default_rng(0)
    x = rng.random((400, 1))
    y = x[:, 0] + np.exp(1.5 * rng.normal(size=400))
    assert sw.SplineANOVA().fit(x, y).predict(x).mean() == pytest.approx(y.mean(), rel=0.02)


def test_precision_weights_stay_low_at_the_end_of_a_high_variance_tail():
    for rng in map(np.random.default_rng, range(5)):
        x = np.sort(np.exp(0.4 * rng.standard_t(4, 4000).clip(-3, 7)))
        fit = sw.SplineANOVA().fit(x[:, None], x * (1 + 0.4 * rng.normal(size=4000))).model_.fit
        weights = fit.working_model.precision(fit.rows.collect_rows())
        assert weights[-20:].max() <= weights[-21] * 1.01 < weights[2000] / 4


def test_contrast_interval_covers_a_group_that_diverges_where_variance_is_high(tmp_path):
    time, subject = np.tile(np.linspace(0, 1, 12), 48), np.arange(48).repeat(12)
    X = pd.DataFrame({"time": time, "diet": pd.Categorical(subject % 4)})
    covered_count = 0
    mean = 40 + 140 * time**1.5 + 90 * (subject % 4 == 2) * time**2.5 + 50 * (subject % 4 == 3) * time
    for rng in np.random.default_rng(0).spawn(20):
        subject_effects = 0.25 * time * rng.normal(size=48)[subject] + 0.1 * time**2 * rng.normal(size=48)[subject]
        y = mean * (1 + subject_effects + 0.02 * rng.normal(size=len(X)))
        contrast = sw.SplineANOVA().fit(X, y, clusters=subject).average_slope("diet").differences[2, 0]
        covered_count += interval_covers(contrast, 90 * np.mean(time**2.5))
    assert covered_count >= 17
    model = sw.SplineANOVA().fit(X, y, clusters=subject)
    sw.save(model, tmp_path / "model")
    loaded = sw.load(tmp_path / "model")
    assert loaded.average_slope("diet").differences[2, 0].estimate == pytest.approx(contrast.estimate)
    assert loaded.average_slope("diet", subset=X).differences[2, 0].estimate == pytest.approx(contrast.estimate)


def test_loaded_model_uses_the_contrast_refit_for_a_difference_of_contrasts(tmp_path):
    rng = np.random.default_rng(0)
    subject = np.arange(60).repeat(10)
    X = pd.DataFrame({"time": np.tile(np.linspace(0, 1, 10), 60), "a": subject % 2, "b": subject // 2 % 2})
    y = (1 + 4 * X.time + X.a * X.b * X.time) * (1 + 0.3 * X.time * rng.normal(size=60)[subject])
    model = sw.SplineANOVA().fit(X, y + 0.02 * rng.normal(size=len(X)), clusters=subject)
    sw.save(model, tmp_path / "model")
    fitted, loaded = (
        estimator.derivative(("a", "b"), at=X[:10]).estimate for estimator in (model, sw.load(tmp_path / "model"))
    )
    assert model.model_.refits
    np.testing.assert_allclose(loaded, fitted)
