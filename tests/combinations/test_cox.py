"""Tests in the Cox model with few events, and the coding of events."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import ndtri

import slopewise as sw
from slopewise.data.rows import Chunk
from slopewise.families.cox import get_risk_sets
from slopewise.fitting.baseline_hazard import RiskSetMoments
from slopewise.inference import cox_tester


def fit_null_model(seed, row_count, predictor_count):
    rng = np.random.default_rng(seed)
    time, censoring = rng.exponential([[1.0], [0.55]], (2, row_count))
    x = rng.normal(size=(row_count, predictor_count))
    return sw.SplineANOVA(family="cox").fit(x, np.minimum(time, censoring), event=time <= censoring)


def test_size_is_controlled_in_a_small_sample():
    p_values = np.array([fit_null_model(seed, 115, 1).tests().p_value for seed in range(150)])
    assert np.mean(p_values < 0.05) < 0.08 and p_values.min() > 1e-4


def test_inactive_predictors_are_rarely_selected():
    assert sum(fit_null_model(seed, 200, 20).tests().selected.any() for seed in range(8)) <= 1


@pytest.fixture(scope="module")
def trial_without_treated_events():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treated": (np.arange(150) < 35) * 1.0})
    event_time = rng.exponential(size=150) + 1e9 * frame.treated
    censoring_time = rng.exponential(0.55, 150)
    time = np.minimum(event_time, censoring_time)
    status = 1 + (event_time <= censoring_time)  # 2 for an event
    return sw.SplineANOVA(family="cox").fit(frame, time, event=status), frame, time, status


def test_arm_without_events_is_significant(trial_without_treated_events):
    model, *_ = trial_without_treated_events
    assert model.test("treated").p_value < 0.001


def test_summary_reports_the_event_code_and_count(trial_without_treated_events):
    model, *_, status = trial_without_treated_events
    assert f"{np.sum(status == 2)} events, where event is 2, and {np.sum(status == 1)} censored" in str(model)


def test_score_without_events_is_undefined(trial_without_treated_events, tmp_path):
    model, frame, time, status = trial_without_treated_events
    sw.save(model, tmp_path / "model.sw")
    for estimator in model, sw.load(tmp_path / "model.sw"):
        assert np.isnan(estimator.score(frame, time, event=np.ones(150)))
        assert estimator.score(frame, time, event=status) > 0.55
    assert np.isnan(fit_null_model(0, 60, 1).score(np.zeros((9, 1)), np.arange(9), event=np.zeros(9)))


def test_risk_set_moments_match_partial_likelihood_derivatives():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(60, 2))
    weight = rng.uniform(0.5, 2, 60)
    event = rng.random(60) < 0.6
    chunk = Chunk(design, rng.random(60), np.arange(60), weight, event=event * 1.0)

    def compute_log_likelihood(beta):
        hazards = get_risk_sets(chunk).estimate_baseline_hazards(np.exp(design @ beta))
        return weight * event @ design @ beta - hazards.log_risk_sum

    def compute_numerical_gradient(function, beta):
        return np.array([(function(beta + step) - function(beta - step)) / 2e-4 for step in 1e-4 * np.eye(2)])

    beta = np.array([0.4, -0.2])
    moments = RiskSetMoments(chunk, design, design @ beta, weight)
    assert moments.compute_score_residuals().sum(axis=0) == approx(
        compute_numerical_gradient(compute_log_likelihood, beta), rel=1e-6
    )
    hessian = compute_numerical_gradient(lambda point: compute_numerical_gradient(compute_log_likelihood, point), beta)
    assert moments.compute_weighted_information(1) == approx(-hessian, rel=1e-4)


def test_quadratic_approximation_matches_exact_null_fits_with_many_events(monkeypatch):
    approximate = fit_null_model(0, 14_000, 2).tests().p_value
    monkeypatch.setattr(cox_tester, "SMALL_DATA_MAX_ROWS", np.inf)
    exact = fit_null_model(0, 14_000, 2).tests().p_value
    assert (approximate != exact).any() and ndtri(approximate / 2) == approx(ndtri(exact / 2), abs=0.05)
