"""The sweep's identities, as property tests over its small scenarios."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from benchmarks.sweep.datasets import simulate_dataset
from benchmarks.sweep.evaluation import evaluate_scenario, get_scored_predictors
from benchmarks.sweep.identities import find_violations
from benchmarks.sweep.report import print_report
from benchmarks.sweep.scenarios import LINKS, draw_scenario
from slopewise.fitting import irls


def draw_small_scenario(seed, family):
    scenario = draw_scenario(seed, list(LINKS).index(family))
    return replace(scenario, row_count=min(scenario.row_count, 600), predictor_count=min(scenario.predictor_count, 5))


@pytest.mark.parametrize("family", LINKS)
@given(seed=st.integers(0, 10**6))
def test_identities_hold(family, seed):
    result = evaluate_scenario(draw_small_scenario(seed, family))
    assert result.failures == []
    assert not result.input_error or "inverse link" in result.input_error


def test_identities_detect_a_biased_fit():
    dataset = simulate_dataset(replace(draw_small_scenario(0, "poisson"), row_count=600, noise="regular"))
    model = replace(dataset, y=2 * dataset.y).fit_model()
    violations = find_violations(dataset, model, get_scored_predictors(dataset))
    assert any("mean residual" in violation for violation in violations)


def test_report_prints_the_command_that_reproduces_a_failure(capsys):
    results = [evaluate_scenario(draw_small_scenario(seed, "gamma")) for seed in range(3)]
    results[2].failures.append("an implausible estimate")
    print_report(results)
    assert "python -m benchmarks.sweep --seed 2 --index 4 --truths additive  # gamma" in capsys.readouterr().out


def test_unconverged_fit_raises_an_error(monkeypatch):
    monkeypatch.setattr(irls, "_MAX_ITERATIONS", 2)
    x = np.linspace(0, 1, 300)
    with pytest.raises(sw.InputError, match="did not converge in 2 steps"):
        sw.SplineANOVA(family="poisson").fit(x[:, None], np.random.default_rng(0).poisson(np.exp(9 * x - 4)))


@pytest.mark.parametrize(("seed", "index"), [(9, 1356), (23, 9041)], ids=["gamma-identity", "binomial-logit"])
def test_identities_hold_for_a_short_series_with_many_terms(seed, index):
    assert evaluate_scenario(draw_scenario(seed, index)).failures == []


def test_map_coordinate_is_not_credited_with_the_curve_of_the_other():
    assert evaluate_scenario(draw_scenario(30, 3800)).null_p_values["x26",] > 0.01
