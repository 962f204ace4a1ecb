"""Many small levels, random intercepts under a link, and nested categories."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, logsumexp

import slopewise as sw
from slopewise.data.rows import Chunk
from slopewise.families.conditional import (
    compute_conditional_logit_log_likelihood,
    compute_stratified_cox_log_likelihood,
)
from slopewise.families.cox import get_risk_sets


def simulate_panel(level_count, level_size, effect_sd=1.0, confounding=0.5):
    """Return the predictors, the linear predictor, whose slope in x is 1, and the generator for the response."""
    rng = np.random.default_rng(0)
    group = np.arange(level_count * level_size) // level_size
    effects = effect_sd * rng.normal(size=level_count)[group]
    x = rng.normal(size=len(group)) + confounding * effects
    return pd.DataFrame({"x": x, "group": group}), effects + x, rng


@pytest.mark.parametrize("level_size", [2, 5, 12])
def test_binary_fixed_effects_leave_slopes_unbiased_on_both_scales(level_size):
    frame, eta, rng = simulate_panel(24_000 // level_size, level_size)
    model = sw.SplineANOVA(family="binomial", terms={"x": "linear", "group": "fixed"})
    y = rng.random(len(eta)) < expit(eta)
    model.fit(frame, y)
    assert model.average_slope("x", scale="link").estimate == approx(1, abs=0.06)
    assert model.average_slope("x").estimate == approx(np.mean(expit(eta) * expit(-eta)), rel=0.05)
    assert model.predict(frame).mean() == approx(y.mean(), abs=0.005)


@pytest.mark.parametrize("level_size", [2, 5])
def test_cox_fixed_effects_leave_the_log_hazard_unbiased(level_size):
    frame, eta, rng = simulate_panel(6000 // level_size, level_size)
    time = rng.exponential(np.exp(-eta))
    censoring = rng.exponential(3, len(eta))
    model = sw.SplineANOVA(family="cox", terms={"x": "linear", "group": "fixed"})
    slope = model.fit(frame, np.minimum(time, censoring), event=time <= censoring).average_slope("x")
    assert slope.lower < 1 < slope.upper and slope.se < 0.06


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_category_of_small_levels_is_corrected_like_fixed_effects(family):
    frame, eta, rng = simulate_panel(200, 4)
    y = rng.random(800) < expit(eta) if family == "binomial" else rng.exponential(np.exp(-eta))
    fit_arguments = {"event": np.ones(800)} if family == "cox" else {}
    category, fixed = (
        sw.SplineANOVA(family=family, terms={"x": "linear", "group": kind})
        .fit(frame, y, **fit_arguments)
        .average_slope("x", scale="link")
        for kind in ("category", "fixed")
    )
    assert category.estimate == approx(fixed.estimate, rel=0.01)
    assert category.lower < 1 < category.upper


def test_conditional_logit_matches_enumeration():
    log_odds = np.random.default_rng(0).normal(size=9)
    y = np.array([1, 0, 0, 1, 0, 1, 1, 0, 0])
    stratum_offsets = np.array([0, 5, 7, 9])
    expected = 0.0
    for rows in np.split(np.arange(9), stratum_offsets[1:-1]):
        subsets = combinations(log_odds[rows], y[rows].sum())
        expected += log_odds[rows] @ y[rows] - logsumexp([sum(subset) for subset in subsets])
    assert compute_conditional_logit_log_likelihood(log_odds, y, np.ones(9, np.intp), stratum_offsets) == approx(
        expected
    )


def test_stratified_partial_likelihood_is_the_sum_over_strata():
    rng = np.random.default_rng(0)
    time = -np.sort(-rng.integers(4, size=(3, 8))) * 1.0
    event = rng.random((3, 8)) < 0.7
    eta = rng.normal(size=(3, 8))
    expected = 0.0
    for times, events, etas in zip(time, event * 1.0, eta, strict=True):
        risk_sets = get_risk_sets(Chunk(etas[:, None], times, np.arange(8), event=events))
        expected += events @ etas - risk_sets.estimate_baseline_hazards(np.exp(etas)).log_risk_sum
    actual = compute_stratified_cox_log_likelihood(eta.ravel(), time.ravel(), event.ravel() * 1.0, np.arange(0, 25, 8))
    assert actual == approx(expected)


def test_probability_is_integrated_over_random_intercepts():
    frame, eta, rng = simulate_panel(4000, 3, effect_sd=2.0, confounding=0.0)
    model = sw.SplineANOVA(family="binomial", terms={"group": "random"}).fit(frame, rng.random(len(eta)) < expit(eta))
    slope = model.average_slope("x")
    assert slope.lower < np.mean(expit(eta) * expit(-eta)) < slope.upper and slope.se < 0.03 * slope.estimate
    change = model.predict(frame.assign(x=frame.x + 1e-4)) - model.predict(frame.assign(x=frame.x - 1e-4))
    assert slope.estimate == approx(change.mean() / 2e-4, rel=1e-4)
    assert model.predict({"x": [1.5], "group": [-1]})[0] == approx(expit(eta - frame.x + 1.5).mean(), abs=0.02)


@pytest.mark.parametrize("kind", ["category", "fixed"])
def test_unseen_nested_level_is_predicted_at_its_parent_mean(kind, tmp_path):
    rng = np.random.default_rng(0)
    city = rng.integers(8, size=800)
    frame = pd.DataFrame({"region": np.where(city < 4, "north", "south"), "city": city, "x": rng.random(800)})
    y = 6 * (city >= 4) + frame.x - 0.5 + 0.3 * rng.normal(size=800)
    model = sw.SplineANOVA(terms={"region": kind, "city": kind}).fit(frame, y)
    sw.save(model, tmp_path / "model.sw")
    for estimator in model, sw.load(tmp_path / "model.sw"):
        prediction = estimator.prediction({"region": ["north", "south"], "city": [99, 99], "x": 0.5})
        assert prediction.estimate == approx([0, 6], abs=0.05)
        assert (prediction.upper - prediction.lower).max() < 0.2


def test_size_is_controlled_with_skewed_gamma_fixed_effects():
    p_values = []
    for rng in np.random.default_rng(0).spawn(20):
        frame = pd.DataFrame(rng.normal(size=(900, 10))).add_prefix("x")
        model = sw.SplineANOVA(1, family="gamma", terms=dict.fromkeys(frame, "linear") | {"group": "fixed"})
        p_values += model.fit(frame.assign(group=frame.index // 3), rng.gamma(0.7, size=900)).tests().p_value.tolist()
    assert 0.01 < np.mean(np.array(p_values) < 0.05) < 0.09


def test_clusters_do_not_shrink_the_random_intercept_variance():
    frame, eta, rng = simulate_panel(300, 12, effect_sd=0.5, confounding=0.0)
    y = eta + rng.normal(size=len(eta))
    model = sw.SplineANOVA(terms={"x": "linear", "group": "random"})
    unclustered, clustered = (
        model.fit(frame, y, clusters=clusters).random_effects().variances["constant"]
        for clusters in (None, frame.group)
    )
    assert clustered == approx(unclustered, rel=0.02)
