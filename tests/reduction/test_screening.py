"""Screening, and the conditional independence test of each predictor."""

import numpy as np
import pytest

import slopewise as sw


@pytest.mark.parametrize("reducer_class", [sw.CentralSubspace, sw.AKIRE])
def test_more_predictors_than_rows_are_screened(reducer_class, simulate_index_model):
    x, y, basis = simulate_index_model(1, 300, 1000, 500)
    fit = reducer_class(2).fit(x, y)
    assert {0, 1, 2, 4, 5} <= set(fit.kept_) and len(fit.kept_) < 15
    assert not fit.components_[:, ~fit.support_].any() and "A screen kept" in str(fit)
    assert sw.vector_correlation(fit.components_, basis) > 0.9


def test_screening_detects_scale_only_effect(rng):
    x = rng.normal(size=(300, 600))
    fit = sw.CentralSubspace().fit(x, 2 * x[:, 17] + x[:, 400] ** 2 * rng.normal(size=300))
    assert np.array(fit.kept_)[fit.tests().selected].tolist() == [17, 400]


def test_too_many_predictors_without_screening_are_rejected(rng):
    with pytest.raises(sw.InputError, match="screen='auto'"):
        sw.SIR(screen=False).fit(rng.normal(size=(30, 40)), rng.normal(size=30))


def test_predictor_tests_separate_active_from_correlated_inactive_predictors(simulate_index_model):
    x, y, basis = simulate_index_model(4, 400, 10, 500)
    tests = sw.CentralSubspace(2).fit(x, y).tests(fdr=0.01)
    assert (tests.selected == basis.any(axis=1)).all()
    assert list(tests.to_frame()) == ["p_value", "q_value", "selected"]


def test_predictor_tests_have_power_and_control_type_i_error(simulate_index_model):
    fits = (sw.CentralSubspace(3).fit(*simulate_index_model(5, 300, 10, seed)[:2]) for seed in range(500, 510))
    p_values = np.array([fit.tests().p_value for fit in fits])
    assert (p_values[:, :3] < 0.01).all() and (p_values[:, 3:] < 0.05).mean() <= 0.1


def test_single_predictor_can_be_tested(rng):
    x = rng.normal(size=(200, 1))
    assert sw.SIR().fit(x, x[:, 0] ** 2 + rng.normal(size=200)).tests().p_value[0] < 1e-4
