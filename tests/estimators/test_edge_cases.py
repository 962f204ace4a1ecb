"""Degenerate, discrete, dependent and weighted inputs."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import slopewise as sw


def make_uniform_data(seed, row_count=300):
    """Return a frame of uniform predictors x and z, Gaussian noise, and the generator."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.random((row_count, 2)), columns=["x", "z"]), 0.3 * rng.normal(size=row_count), rng


def interval_covers(result, truth):
    return result.lower <= truth <= result.upper


def test_predictor_with_five_values_gets_a_nonlinear_fit():
    data, noise, rng = make_uniform_data(0)
    data["x"] = rng.choice([1, 2, 5, 10, 50], 300)
    model = sw.SplineANOVA().fit(data[["x"]], np.log(data.x) + noise)
    np.testing.assert_allclose(model.predict({"x": [1, 2, 5, 10, 50]}), np.log([1, 2, 5, 10, 50]), atol=0.15)
    assert model.test(("x", "x")).p_value < 1e-6


def test_binary_predictor_has_a_slope_but_no_linearity_test():
    data, noise, _ = make_uniform_data(0)
    data["x"] = 4.0 * (data.x > 0.5)
    model = sw.SplineANOVA().fit(data, data.x / 2 + data.z + noise)
    assert interval_covers(model.average_slope("x"), 0.5)
    assert ("x", "x") not in model.tests().wrt
    with pytest.raises(sw.InputError, match="'x' takes 2 values"):
        model.test(("x", "x"))


def test_constant_column_is_excluded_and_reported():
    data, noise, _ = make_uniform_data(0)
    model = sw.SplineANOVA().fit(data.assign(dose=5), data.x + noise)
    assert "dose is constant" in str(model)
    np.testing.assert_allclose(
        model.predict(data.assign(dose=5)), sw.SplineANOVA().fit(data, data.x + noise).predict(data)
    )
    with pytest.raises(sw.InputError, match=r"'dose' takes one value \(5\)"):
        model.average_slope("dose")


@pytest.mark.parametrize(("expression", "expected_names"), [("x", "'x' and 'w'"), ("x + z", "'x', 'z' and 'w'")])
def test_collinear_columns_predict_but_have_no_slopes(expression, expected_names):
    data, noise, rng = make_uniform_data(0)
    data = data.assign(w=data.eval(expression), v=rng.random(300))
    model = sw.SplineANOVA().fit(data, np.sin(4 * data.x) + data.v + noise)
    assert np.std(model.predict(data) - np.sin(4 * data.x) - data.v) < 0.1
    assert model.average_slope("v").estimate == pytest.approx(1, abs=0.2)
    with pytest.raises(sw.InputError, match=f"{expected_names} are collinear"):
        model.derivative("x")


@pytest.mark.parametrize(
    ("mean", "wrt"),
    [("0 * x", "x"), ("2 * x", ("x", "x")), ("sin(3 * x) + z**2", ("x", "z"))],
)
def test_rejection_rate_under_the_null_matches_the_nominal_size(mean, wrt):
    p_values = []
    for data, noise, _ in map(make_uniform_data, range(200)):
        p_values.append(sw.SplineANOVA().fit(data, data.eval(mean) + noise).test(wrt).p_value)
    assert 0.04 <= np.mean(np.array(p_values) < 0.1) <= 0.16


def test_pure_noise_selects_nothing():
    has_discovery = [
        sw.SplineANOVA().fit(data, noise).tests().selected.any()
        for data, noise, _ in map(make_uniform_data, range(150))
    ]
    assert np.mean(has_discovery) <= 0.1


@pytest.mark.parametrize("slope", [2, 0])
def test_noiseless_linear_response_gives_the_exact_slope(slope):
    data, _, _ = make_uniform_data(0)
    model = sw.SplineANOVA().fit(data, slope * data.x + 1)
    np.testing.assert_allclose(model.derivative("x").estimate, slope, atol=1e-8)
    assert model.derivative("x").se.max() < 1e-4
    assert [row.wrt for row in model.tests() if row.selected] == ([("x",)] if slope else [])
    assert not model.curve("z").rising + model.curve("z").falling


def test_extrapolation_is_linear_and_flagged():
    data, noise, _ = make_uniform_data(0)
    model = sw.SplineANOVA().fit(data, np.sin(4 * data.x) + noise)
    at = pd.DataFrame({"x": [0.5, data.x.max(), 2, 3], "z": 0.5})
    slope = model.derivative("x", at=at)
    assert slope.extrapolated.tolist() == [False, False, True, True]
    np.testing.assert_allclose(slope.estimate[2:], slope.estimate[1])
    np.testing.assert_allclose(np.diff(model.predict(at)[1:]) / np.diff(at.x[1:]), slope.estimate[1])


def test_incomplete_rows_are_dropped_counted_and_keep_their_index():
    data, noise, _ = make_uniform_data(0)
    data = data.set_axis([f"r{i}" for i in range(300)]).assign(y=lambda frame: frame.x + noise)
    data.loc["r3", "x"] = data.loc["r7", "y"] = np.nan
    model = sw.SplineANOVA().fit(data[["x", "z"]], data.y)
    slopes = model.derivative("x").to_frame()
    assert (model.rows_used_, model.rows_dropped_) == (298, 2)
    assert slopes.index.equals(data.index) and list(slopes.index[slopes.estimate.isna()]) == ["r3", "r7"]
    assert np.isnan(model.predict(data.assign(unused=np.nan))).sum() == 1


@pytest.mark.parametrize("levels", [["down", "up"], [False, True], [0, 1]])
def test_grouped_intervals_cover_opposite_slopes(levels):
    data, noise, _ = make_uniform_data(1)
    is_up = (data.pop("z") > 0.5).to_numpy()
    data["g"] = np.array(levels)[is_up.astype(int)]
    model = sw.SplineANOVA().fit(data, np.where(is_up, 1, -1) * data.x + noise)
    slopes, curves = model.average_slope("x", by="g"), model.curve("x", by="g")
    down, up = levels
    assert (
        interval_covers(slopes[up], 1)
        and interval_covers(slopes[down], -1)
        and interval_covers(slopes.differences[up, down], 2)
    )
    assert slopes.to_frame().kind.tolist() == ["group", "group", "difference"]
    difference = curves.differences[up, down]
    assert (difference.lower < 2).all() and (difference.upper > 2).all() and difference.rising
    assert slopes.p_value < 1e-6 and curves.p_value < 0.01


def test_binary_slopes_are_on_the_probability_scale():
    data, _, rng = make_uniform_data(0, 3000)
    probability = expit(6 * data.x - 3)
    model = sw.SplineANOVA(family="binomial").fit(data, np.where(rng.random(3000) < probability, "yes", "no"))
    assert interval_covers(model.average_slope("x"), np.mean(6 * probability * (1 - probability)))
    assert model.curve("x", grid=[0.5]).estimate[0] == pytest.approx(1.5, abs=0.25)
    assert "P(y = yes)" in str(model)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_separation_gives_finite_estimates(family):
    data, _, rng = make_uniform_data(0)
    y = (data.x > 0.5) * (1 if family == "binomial" else rng.poisson(5, 300))
    model = sw.SplineANOVA(family=family).fit(data, y)
    assert np.isfinite(model.derivative("x").se).all()
    assert np.abs(model.predict(data)[data.x < 0.4]).max() < 0.05
    assert model.test("x").p_value < 1e-6


def test_counts_are_per_unit_of_exposure_and_may_be_overdispersed():
    data, _, rng = make_uniform_data(0, 2000)
    exposure, rate = rng.uniform(1, 20, 2000), np.exp(data.x)
    counts = rng.poisson(exposure * rate * rng.gamma(3, 1 / 3, 2000))
    model = sw.SplineANOVA(family="poisson").fit(data, counts, exposure=exposure)
    assert interval_covers(model.average_slope("x"), rate.mean()) and interval_covers(
        model.elasticity("x"), data.x.mean()
    )
    assert model.average_slope("x").se > 0.06


def test_successes_out_of_trials_are_binomial():
    data, _, rng = make_uniform_data(0)
    trials = rng.integers(1, 30, 300)
    model = sw.SplineANOVA(family="binomial").fit(data, rng.binomial(trials, expit(2 * data.x)), exposure=trials)
    assert np.abs(model.predict(data) - expit(2 * data.x)).max() < 0.06


def test_inflection_point_of_a_logistic_curve_is_its_midpoint():
    data, noise, _ = make_uniform_data(0)
    model = sw.SplineANOVA().fit(data[["x"]], 2 * expit(15 * (data.x - 0.5)) + noise)
    (turning_point,) = model.curve(("x", "x")).turning_points
    assert (
        turning_point.kind == "steepest"
        and interval_covers(turning_point, 0.5)
        and turning_point.upper - turning_point.lower < 0.2
    )
    assert model.curve("x").turning_points == []


@pytest.mark.parametrize("time_given", [True, False])
def test_autocorrelated_noise_is_not_detected_as_a_trend(time_given):
    x = np.linspace(0, 1, 300)
    rejected = []
    for seed in range(60):
        y = lfilter([1], [1, -0.7], np.random.default_rng(seed).normal(size=300))
        model = sw.SplineANOVA().fit(x[:, None], y, time=x if time_given else None)
        rejected.append(model.test(0).p_value < 0.05)
    assert np.mean(rejected) <= 0.13
    assert "serial correlation" in str(model)


def test_dates_give_slopes_per_day_in_any_row_order():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300, freq="2D")})
    y = 0.1 * np.arange(300) + lfilter([1], [1, -0.7], rng.normal(size=300))
    order = rng.permutation(300)
    model, shuffled = (sw.SplineANOVA().fit(data.iloc[rows], y[rows]) for rows in (slice(None), order))
    assert interval_covers(model.average_slope("day"), 0.05) and "per day" in str(model.average_slope("day"))
    assert shuffled.average_slope("day").se == pytest.approx(model.average_slope("day").se)
    assert model.curve("day").x[0] == np.datetime64("2020-01-01")


def test_clusters_widen_the_interval_of_a_cluster_level_predictor():
    rng = np.random.default_rng(0)
    cluster = rng.integers(0, 40, 800)
    x = rng.random(40)[cluster][:, None]
    y = x[:, 0] + rng.normal(size=40)[cluster] + 0.3 * rng.normal(size=800)
    slope = sw.SplineANOVA().fit(x, y, clusters=[f"school {code}" for code in cluster]).average_slope(0)
    assert 0.4 < slope.se < 1.0  # OLS on the 40 cluster means gives 0.55


def test_only_relative_weights_matter_and_zero_drops_the_row():
    data, noise, rng = make_uniform_data(0)
    y, weight = np.sin(4 * data.x) + noise, rng.random(300) * (np.arange(300) >= 20)
    with_zero_weights = sw.SplineANOVA().fit(data, y, sample_weight=1000 * weight)
    without_rows = sw.SplineANOVA().fit(data[20:], y[20:], sample_weight=weight[20:])
    assert with_zero_weights.rows_dropped_ == 20
    assert with_zero_weights.average_slope("x").to_record() == pytest.approx(
        without_rows.average_slope("x").to_record()
    )
    np.testing.assert_allclose(with_zero_weights.tests().p_value, without_rows.tests().p_value, rtol=1e-6)


def test_few_extreme_weights_do_not_inflate_the_rejection_rate():
    weight = np.r_[[1e3] * 3, np.ones(297)]
    rejected = []
    for data, noise, _ in map(make_uniform_data, range(30)):
        rejected.append(sw.SplineANOVA().fit(data, 2 * data.x + noise, sample_weight=weight).test("z").p_value < 0.05)
    assert np.mean(rejected) <= 0.1


@pytest.mark.parametrize(("row_count", "clusters"), [(12, None), (300, np.arange(300) % 4)])
def test_large_effect_is_significant_with_few_rows_or_clusters(row_count, clusters):
    data, noise, _ = make_uniform_data(0, row_count)
    assert sw.SplineANOVA().fit(data, 10 * data.x + noise, clusters=clusters).test("x").p_value < 0.005


@pytest.mark.parametrize("seed", range(10))
def test_response_outlier_is_not_fitted_as_a_peak(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(np.exp(rng.normal(size=400)))[:, None]
    y = x[:, 0] * (1 + 0.2 * rng.normal(size=400))
    y[-6] += 60
    assert np.abs(sw.SplineANOVA().fit(x, y).derivative(0).estimate - 1).max() < 2


def test_permuted_pandas_index_raises_input_error():
    data, noise, _ = make_uniform_data(0)
    y = data.x + noise
    with pytest.raises(sw.InputError, match="another order"):
        sw.SplineANOVA().fit(data, y[::-1])
    with pytest.raises(sw.InputError, match="another order"):
        sw.SplineANOVA().fit(data, y).average_slope("x", subset=(data.z > 0.5)[::-1])


def test_summary_reports_nearly_collinear_columns():
    data, noise, _ = make_uniform_data(0)
    assert "x and w nearly follow" in str(sw.SplineANOVA().fit(data.assign(w=data.x + noise / 30), data.z))


def test_a_named_series_is_one_predictor():
    data, noise, _ = make_uniform_data(0)
    assert interval_covers(sw.SplineANOVA().fit(data.x, 2 * data.x + noise).average_slope("x"), 2)


@pytest.mark.parametrize("seed", range(3))
def test_noiseless_sum_of_integer_predictors_gives_exact_slopes(seed):
    x = np.random.default_rng(seed).binomial(10, 0.5, (1200, 5)) * 1.0
    model = sw.SplineANOVA().fit(x, x[:, :3].sum(axis=1))
    for j, slope in enumerate([1, 1, 1, 0, 0]):
        np.testing.assert_allclose(model.derivative(j).estimate, slope, atol=1e-6)


def test_values_that_differ_by_rounding_error_are_treated_as_ties():
    _, noise, rng = make_uniform_data(0)
    x = rng.choice([0, 3.333333, 3.333334, 5, 6.666666, 6.666667, 8, 9.999999, 10], 300)
    unrounded, rounded = (
        sw.SplineANOVA().fit(values[:, None], np.sin(x / 2) + noise).derivative(0) for values in (x, x.round(4))
    )
    np.testing.assert_allclose([unrounded.estimate, unrounded.se], [rounded.estimate, rounded.se], atol=1e-3)


def test_empty_factorial_cell_gives_the_additive_estimate():
    _, noise, rng = make_uniform_data(0)
    x = np.array([[0, 0], [1, 0], [1, 1.0]])[rng.integers(3, size=300)]
    slope = sw.SplineANOVA().fit(x, x @ [2, 1] + noise).average_slope(0)
    assert interval_covers(slope, 2) and slope.se < 0.06


def test_rare_events_do_not_inflate_basis_size_or_interaction_count():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 8))
    model = sw.SplineANOVA(family="binomial").fit(x, rng.random(3000) < expit(2 * x[:, 0] - 7))
    basis = model.model_.fit.basis
    assert max(main_effect.size for main_effect in basis.main_effects.values()) < 40 and len(basis.interactions) < 2


def test_predictor_nested_in_one_group_keeps_the_standard_error_bounded():
    data, noise, rng = make_uniform_data(0)
    smokes = (data.x < 0.4) * 1.0
    amount = smokes * rng.lognormal(2, 0.7, 300).round()
    y = smokes + 3 * np.log1p(amount / 5) + noise
    slope = sw.SplineANOVA().fit(np.c_[smokes, amount, data.z], y).average_slope(0)
    assert interval_covers(slope, 1) and slope.se < 10 * y.std()
