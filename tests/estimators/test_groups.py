"""Categorical predictors, grouped estimates, aggregated trials and isolated values."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.model_selection import cross_val_score

import slopewise as sw


@pytest.mark.parametrize("seed", range(3))
def test_effect_of_small_levels_is_detected_in_any_level_order(seed):
    rng = np.random.default_rng(seed)
    level = np.arange(100).repeat([60] * 50 + [10] * 50)
    y = (rng.normal(size=100) * (np.arange(100) >= 50))[level] + rng.normal(size=len(level))
    p_values = [
        sw.SplineANOVA().fit(pd.DataFrame({"g": pd.Categorical(names[level])}), y).test("g").p_value
        for names in (np.arange(100), rng.permutation(100))
    ]
    assert stats.f_oneway(*(y[level == k] for k in range(100))).pvalue < 1e-30
    assert p_values[0] < 1e-30 and np.log(p_values[0]) == pytest.approx(np.log(p_values[1]), rel=1e-4)


def test_many_level_effect_test_keeps_its_size_under_heteroscedasticity():
    level = np.arange(60).repeat([20] * 30 + [4] * 30)
    data = pd.DataFrame({"g": pd.Categorical(level)})
    noise_sd = 1 + (level >= 30)
    draws = (noise_sd * rng.normal(size=len(level)) for rng in np.random.default_rng(0).spawn(100))
    assert np.mean([sw.SplineANOVA().fit(data, y).test("g").p_value < 0.05 for y in draws]) <= 0.1


def expand_trials(data, successes, trials):
    """Return one row per trial, with its binary outcome."""
    events = np.concatenate([np.arange(n) < k for k, n in zip(successes, trials, strict=True)])
    return data.loc[data.index.repeat(trials)].reset_index(drop=True), events


CELLS = pd.DataFrame({"arm": ["control", "treated"] * 4, "stratum": np.repeat(list("abcd"), 2)})
CELL_PROBABILITIES = expit(np.repeat([-2.0, -1.5, -1.0, -1.8], 2) + 0.08 * (CELLS.arm == "treated").to_numpy())


def test_aggregated_trials_match_bernoulli_rows():
    trials = np.full(8, 16_250)
    successes = np.round(CELL_PROBABILITIES * trials + [20, -30, 10, 35, -25, 0, 15, -10]).astype(int)
    model = sw.SplineANOVA(family="binomial").fit(CELLS, successes, exposure=trials)
    expanded = sw.SplineANOVA(family="binomial").fit(*expand_trials(CELLS, successes, trials))
    assert model.average_slope("arm").se == pytest.approx(expanded.average_slope("arm").se, rel=0.03)
    assert model.average_slope("arm").lower == pytest.approx(expanded.average_slope("arm").lower, rel=0.03)
    assert np.log(model.test("arm").p_value) == pytest.approx(np.log(expanded.test("arm").p_value), rel=0.1)
    assert model.test("arm").p_value < 1e-6


def test_overdispersed_trials_are_not_treated_as_independent():
    rng = np.random.default_rng(0)
    replicates = [rng.binomial(16_250, expit(-1.5 + 0.3 * rng.normal(size=8))) for _ in range(40)]
    models = [
        sw.SplineANOVA(family="binomial").fit(CELLS, successes, exposure=np.full(8, 16_250)) for successes in replicates
    ]
    assert np.mean([model.test("arm").p_value < 0.05 for model in models]) <= 0.15


def test_average_slope_is_weighted_by_trial_count():
    data = pd.DataFrame({"x": np.linspace(-4, 4, 41)})
    trials = np.round(5 + 1500 * np.exp(-(data.x**2))).astype(int).to_numpy()
    probability = expit(1.5 * data.x)
    successes = np.random.default_rng(0).binomial(trials, probability)
    slope = sw.SplineANOVA(family="binomial").fit(data, successes, exposure=trials).average_slope("x")
    expanded = sw.SplineANOVA(family="binomial").fit(*expand_trials(data, successes, trials)).average_slope("x")
    assert slope.estimate == pytest.approx(expanded.estimate, abs=0.5 * expanded.se)
    assert slope.lower < np.average(1.5 * probability * (1 - probability), weights=trials) < slope.upper


def test_points_outside_a_groups_range_are_flagged_and_excluded_from_rising_ranges():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.r_[rng.uniform(0, 6, 200), rng.uniform(4, 10, 200)], "g": np.repeat(["a", "b"], 200)})
    model = sw.SplineANOVA().fit(data, data.x * (1 + (data.g == "b")) + 0.3 * rng.normal(size=400))
    curves = model.curve("x", by="g")
    for curve in (curves["a"], model.curve("x", at={"g": "a"})):
        assert 5.8 < curve.rising[-1][1] < 6.2 and curve.extrapolated[curve.x > 6.2].all()
    assert curves["b"].rising[0][0] >= 4 and not curves["b"].extrapolated[curves["b"].x > 4.2].any()
    ((start, stop),) = curves.differences["b", "a"].rising
    assert 4 <= start < stop <= 6
    at = {"x": [3, 9, 3, 9], "g": ["a", "a", "b", "b"]}
    assert model.derivative("x", at=at).extrapolated.tolist() == [False, True, True, False]


@pytest.fixture(scope="module")
def eight_groups():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(400), "g": rng.choice(list("abcdefgh"), 400)})
    y = data.x * data.g.map(ord) / 20 + 0.3 * rng.normal(size=400)
    return data, y, sw.SplineANOVA().fit(data, y)


def test_group_differences_are_available_for_any_ordered_pair(eight_groups):
    model = eight_groups[2]
    for result in (pickle.loads(pickle.dumps(model.average_slope("x", by="g"))), model.curve("x", by="g")):
        difference, reversed_difference = result.differences["c", "f"], result.differences["f", "c"]
        np.testing.assert_allclose(difference.estimate, result["c"].estimate - result["f"].estimate, atol=1e-12)
        np.testing.assert_allclose(difference.lower, -reversed_difference.upper)
        assert len(result.differences) == 7 and ("c", "z") not in result.differences


def test_a_new_level_is_predicted_at_the_average_of_the_others(eight_groups):
    model = eight_groups[2]
    with_new_level = {"x": [0.5, 0.4], "g": ["new", "a"]}
    all_levels = {"x": 0.5, "g": list("abcdefgh")}
    assert model.predict(with_new_level) == pytest.approx(
        [model.predict(all_levels).mean(), model.predict({"x": 0.4, "g": "a"})[0]]
    )
    slope = model.derivative("x", at=with_new_level)
    assert slope.estimate[0] == pytest.approx(model.derivative("x", at=all_levels).estimate.mean())
    assert slope.extrapolated.tolist() == [True, False]
    with pytest.raises(sw.InputError, match="'new'"):
        model.curve("x", at={"g": "new"})


def test_cross_validation_handles_a_rare_level_and_missing_values(eight_groups):
    data, y = eight_groups[0].copy(), eight_groups[1].copy()
    data.loc[0, "g"], data.loc[1, "x"], y[2] = "rare", np.nan, np.nan
    assert cross_val_score(sw.SplineANOVA(1), data, y, error_score="raise").min() > 0.9


def test_score_of_a_count_model_uses_the_exposure():
    rng = np.random.default_rng(0)
    x, exposure = rng.random((300, 1)), rng.uniform(1, 100, 300)
    y = rng.poisson(np.exp(x[:, 0]) * exposure)
    model = sw.SplineANOVA(family="poisson").fit(x, y, exposure=exposure)
    residuals = y - model.predict(x) * exposure
    assert model.score(x, y, exposure=exposure) == pytest.approx(1 - np.mean(residuals**2) / y.var())
    with pytest.raises(sw.InputError, match="needs an exposure"):
        model.score(x, y)


def test_count_model_averages_match_means_over_all_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(20_000), "z": rng.normal(size=20_000), "g": rng.choice(["a", "b"], 20_000)})
    y = rng.poisson(np.exp(0.5 + data.x * (1 + 0.4 * data.z) + data.z + 0.5 * (data.g == "b")))
    model = sw.SplineANOVA(family="poisson").fit(data, y)
    contrast = model.predict(data.assign(g="b")).mean() - model.predict(data.assign(g="a")).mean()
    assert model.average_slope("g").estimate == pytest.approx(contrast)
    fitted, slope = model.fitted_curve("x"), model.curve("x")
    for k in range(0, 200, 33):
        at = data.assign(x=fitted.x[k])
        assert fitted.estimate[k] == pytest.approx(model.predict(at).mean(), abs=0.1 * fitted.se[k])
        assert slope.estimate[k] == pytest.approx(model.derivative("x", at).estimate.mean(), abs=0.1 * slope.se[k])


@pytest.mark.parametrize(("code", "coded_fraction"), [(-1000, 0.1), (-999, 1 / 24), (-99, 1 / 24), (9999, 1 / 24)])
def test_sentinel_value_in_a_predictor_does_not_change_its_slope(code, coded_fraction):
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 70, 120 if coded_fraction < 0.1 else 500)
    y = 0.05 * age + 0.3 * rng.normal(size=len(age))
    is_sentinel = np.arange(len(age)) < coded_fraction * len(age)
    model = sw.SplineANOVA().fit(np.where(is_sentinel, code, age)[:, None], y)
    valid_ages = age[~is_sentinel, None]
    expected = sw.SplineANOVA().fit(valid_ages, y[~is_sentinel]).average_slope(0)
    assert model.average_slope(0).estimate == pytest.approx(expected.estimate, abs=0.1 * expected.se)
    assert model.predict([[code]]) == pytest.approx(y[is_sentinel].mean()) and model.curve(0).x[0] == valid_ages.min()
    assert f"x0 is {code} lie far" in str(model)


def test_reducer_scores_a_new_level_at_the_mean_of_known_levels(eight_groups):
    reducer = sw.SIR(1).fit(*eight_groups[:2])
    level_scores = reducer.transform({"x": 0.5, "g": list("abcdefgh")})
    assert reducer.transform({"x": [0.5], "g": ["new"]})[0] == pytest.approx(level_scores.mean())


def test_small_dask_frame_has_the_same_event_class_as_pandas(eight_groups):
    data = eight_groups[0].assign(y=np.where(eight_groups[1] > eight_groups[1].iloc[0] - 0.01, "yes", "no"))
    dask_frame = dd.from_pandas(data, npartitions=3).astype({"y": "category"})
    slopes = [
        sw.SplineANOVA(1, family="binomial").fit(frame[["x"]], frame.y).average_slope("x")
        for frame in (data, dask_frame)
    ]
    assert slopes[1].estimate == pytest.approx(slopes[0].estimate) and slopes[0].estimate > 0


def test_critical_value_is_common_to_all_rows_unless_there_is_cluster_leverage(eight_groups):
    data, y, model = eight_groups
    x = model.model_.training.profile.sample.x
    surface = model.model_.main_surface
    assert np.all(surface.compute_critical_values(x, {0: 1}, 0.95) == surface.compute_common_critical_value(0.95))
    clustered = sw.SplineANOVA().fit(data, y, clusters=(12 * data.x).astype(int)).model_.main_surface
    assert clustered.compute_common_critical_value(0.95) is None
    assert np.ptp(clustered.compute_critical_values(x, {0: 1}, 0.95)) > 0
