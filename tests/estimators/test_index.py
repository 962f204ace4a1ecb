"""`IndexModel`: derivatives, intervals and tests through estimated directions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks

import slopewise as sw


def make_single_index_data(seed, row_count=300, predictor_count=6):
    """Return x, a single-index response, and the true gradient at each row."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, predictor_count))
    index = x[:, 0] - 0.5 * x[:, 1]
    return (
        x,
        np.tanh(index) + 0.3 * rng.normal(size=row_count),
        np.outer(np.cosh(index) ** -2, np.r_[1, -0.5, np.zeros(predictor_count - 2)]),
    )


@pytest.fixture(scope="module")
def two_direction_fit():
    x, y, _ = make_single_index_data(0)
    return x, sw.IndexModel(sw.CentralSubspace(2)).fit(x, y + 0.5 * x[:, 2] ** 2)


@parametrize_with_checks(
    [sw.IndexModel(sw.SIR(1))],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "only relative weights matter; they are not repeat counts"
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("wrt", [(0,), (2,), (0, 1), (2, 2)])
def test_the_chain_rule_matches_finite_differences(two_direction_fit, wrt):
    x, model = two_direction_fit
    step = 1e-6 * np.eye(6)[wrt[-1]]
    evaluate_lower_order = (lambda x: model.derivative(wrt[:-1], at=x).estimate) if wrt[:-1] else model.predict
    expected = (evaluate_lower_order(x[:20] + step) - evaluate_lower_order(x[:20] - step)) / 2e-6
    np.testing.assert_allclose(model.derivative(wrt, at=x[:20]).estimate, expected, atol=1e-6)


@pytest.mark.parametrize("orders", [{}, {1: 1}, {0: 1, 1: 1}])
def test_trailing_design_columns_are_derivatives_in_the_loadings(two_direction_fit, orders):
    x, model = two_direction_fit
    basis = model.model_.get_surface({}).basis
    projection = basis.projected_basis.projection
    values = []
    for step in (1e-6, -1e-6):
        components = projection.components.copy()
        components[1, 1] += step
        perturbed = replace(basis.projected_basis, projection=replace(projection, components=components))
        values.append(
            perturbed.evaluate_directional_derivative(
                perturbed.projection.compute_scores(x[:20]), perturbed.build_derivative_directions(orders)
            )
            @ basis.fitted_coefficients
        )
    column = basis.build_design(x[:20], orders).dense_matrix[:, basis.projected_basis.size + 6 + 1]
    np.testing.assert_allclose(column, (values[0] - values[1]) / 2e-6, atol=1e-5)


def test_intervals_and_tests_are_calibrated_with_estimated_directions():
    covered, rejected = [], []
    for x, y, gradient in map(make_single_index_data, range(40)):
        model = sw.IndexModel(sw.SIR(1)).fit(x, y)
        slopes = [model.average_slope(j) for j in range(6)]
        covered += [
            slope.lower <= truth <= slope.upper for slope, truth in zip(slopes, gradient.mean(axis=0), strict=True)
        ]
        rejected += [model.test(j).p_value < 0.05 for j in range(2, 6)]
    assert 0.9 <= np.mean(covered) <= 0.99 and np.mean(rejected) <= 0.1


def test_active_predictors_are_selected_with_more_predictors_than_rows():
    x, y, gradient = make_single_index_data(0, row_count=150, predictor_count=400)
    model = sw.IndexModel().fit(x, y)
    assert model.average_slope(0).estimate == pytest.approx(gradient[:, 0].mean(), abs=0.1)
    assert model.average_slope(399).lower < 0 < model.average_slope(399).upper
    assert {row.wrt for row in model.tests(0.01) if row.selected and row.kind == "effect"} == {(0,), (1,)}


def test_binary_index_model_handles_categorical_and_rescaled_predictors():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"a": 1000 * rng.normal(size=1500), "b": rng.normal(size=1500), "g": rng.choice(list("uvw"), 1500)}
    )
    probability = expit(data.a / 1000 + (data.g == "w"))
    model = sw.IndexModel(sw.SIR(1), sw.SplineANOVA(family="binomial")).fit(data, rng.random(1500) < probability)
    assert model.average_slope("a").estimate == pytest.approx(np.mean(probability * (1 - probability)) / 1000, rel=0.15)
    assert model.test("g").p_value < 1e-4 and model.average_slope("g").differences["w", "u"].lower > 0


def test_directions_rotate_to_the_additive_axes():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(500, 5)), np.array([[1, 1, 0, 0, 0], [0, 1, 1, -1, 0]])
    y = np.sin(x @ truth[0]) + 0.2 * (x @ truth[1]) ** 2 + 0.1 * rng.normal(size=500)
    scores = x @ sw.IndexModel(sw.CentralSubspace(2)).fit(x, y).components_.T
    assert np.abs(np.corrcoef(scores.T, truth @ x.T)[:2, 2:]).max(axis=0).min() > 0.999


def test_single_level_category_is_accepted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": "same", "a": rng.normal(size=200), "b": rng.normal(size=200)})
    model = sw.IndexModel(sw.SIR(1)).fit(data, 2 * data.a + 0.1 * rng.normal(size=200))
    assert model.average_slope("a").estimate == pytest.approx(2, abs=0.05)


def test_untested_hypotheses_count_in_the_total_weight():
    x, y, _ = make_single_index_data(0)
    model = sw.IndexModel(sw.SIR(1)).fit(x, y)
    tests = model.tests()
    predictor_count = x.shape[1]
    assert (
        tests.screened_out
        == predictor_count * (predictor_count - 1) // 2 - np.count_nonzero(tests.kind == "interaction")
        > 0
    )
    assert model.model_.standard_tests.total_weight == pytest.approx(3 * predictor_count)
