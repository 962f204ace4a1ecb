"""The sweep's non-additive truths have the stated form, and only exact nulls are scored as nulls."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.sweep.datasets import Dataset, simulate_dataset
from benchmarks.sweep.evaluation import evaluate_scenario
from benchmarks.sweep.scenarios import TRUTHS, Scenario, draw_scenario

SEED = 3
NON_ADDITIVE_TRUTHS = "multiplicative", "ridge"


def build_scenario(truth: str) -> Scenario:
    """Build a Gaussian scenario with the identity link, in which x0 to x2 are active and x3 and x4 are inactive."""
    return replace(
        draw_scenario(SEED, 0),
        link="identity",
        term="smooth",
        row_count=600,
        predictor_count=5,
        distribution="normal",
        noise="regular",
        weights=False,
        dependence="none",
        signal=True,
        truth=truth,
    )


def compute_observed_effects(dataset: Dataset) -> list[np.ndarray]:
    return [effect(dataset.predictors[name].to_numpy()) for name, effect in dataset.effects.items()]


def test_truth_changes_no_other_factor() -> None:
    scenarios = [draw_scenario(SEED, index, TRUTHS) for index in range(60)]
    assert {scenario.truth for scenario in scenarios} == set(TRUTHS)
    for scenario in scenarios:
        assert replace(scenario, truth="additive") == draw_scenario(SEED, scenario.index)
        assert scenario == draw_scenario(SEED, scenario.index, [scenario.truth])


def test_multiplicative_mean_is_log_linear_in_the_sum_of_effects() -> None:
    dataset = simulate_dataset(build_scenario("multiplicative"))
    effects = compute_observed_effects(dataset)
    assert np.corrcoef(np.log(dataset.compute_eta(effects)), sum(effects))[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("truth", TRUTHS)
def test_only_non_additive_truths_have_a_three_way_component(truth: str) -> None:
    dataset = simulate_dataset(build_scenario(truth))
    corners = [dataset.compute_eta(list(0.3 * np.array(corner)))[0] for corner in np.ndindex(2, 2, 2)]
    third_difference = np.einsum("ijk,i,j,k", np.reshape(corners, (2, 2, 2)), [-1, 1], [-1, 1], [-1, 1])
    assert (abs(third_difference) > 1e-9) == (truth != "additive")


@pytest.mark.parametrize("truth", NON_ADDITIVE_TRUTHS)
def test_inactive_predictor_has_no_effect_on_either_scale(truth: str) -> None:
    dataset = simulate_dataset(replace(build_scenario(truth), family="binomial", link="logit"))
    for scale in "link", "response":
        compute_average = partial(dataset.compute_true_average, scale=scale)
        assert compute_average("x4", -1.0) == compute_average("x4", 1.0)
        assert compute_average("x0", -1.0) != compute_average("x0", 1.0)


@pytest.mark.parametrize("truth", NON_ADDITIVE_TRUTHS)
def test_every_scored_null_has_an_inactive_predictor(truth: str) -> None:
    result = evaluate_scenario(build_scenario(truth))
    nulls = result.null_p_values | result.screened_p_values
    assert any(len(names) == 2 for names in nulls)
    assert all({"x3", "x4"} & set(names) for names in nulls)


def test_log_binomial_step_that_overshoots_one_is_shortened():
    assert evaluate_scenario(draw_scenario(33, 601, ["additive"])).failures == []


def test_priors_of_a_mostly_zero_response_do_not_keep_roughening():
    assert evaluate_scenario(draw_scenario(36, 1717, ["additive"])).failures == []
