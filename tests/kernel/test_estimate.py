import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import check_estimator

import slopewise as sw
from benchmarks.paper import literal


def evaluate_derivative(model, beta, at):
    """Evaluate the derivative with multi-index `beta` at the rows `at`, or the prediction if `beta` is zero."""
    wrt = tuple(np.repeat(np.arange(len(beta)), beta).tolist())
    return model.derivative(wrt, at=at).estimate if wrt else model.predict(at)


@pytest.mark.parametrize(
    ("m", "q", "beta"),
    [
        (1, 2, (0, 0, 0)),
        (2, 1, (1,)),
        (2, 1, (0, 0, 0, 0)),
        (2, 2, (1, 1)),
        (2, 2, (0, 1, 0, 0)),
        (2, 3, (0, 0, 0, 0, 0)),
        (2, 5, (1, 0, 1)),
        (3, 3, (2, 0, 0, 0, 0)),
        (3, 3, (1, 2, 2)),
        (5, 2, (0, 4, 1)),
    ],
)
def test_estimate_agrees_with_the_dense_equations(make_sample, m, q, beta):
    (x, y), (at, _) = make_sample(column_count=len(beta)), make_sample(25, len(beta), seed=1)
    model = sw.KernelANOVA(q, m, 1e-5, [(0, 1)] * len(beta)).fit(x, y)
    expected = literal.evaluate_kernel(at, x, m, q, beta) @ literal.solve_coefficients(
        literal.evaluate_kernel(x, x, m, q), y, 1e-5
    )
    assert_allclose(evaluate_derivative(model, beta, at), expected, rtol=0, atol=1e-9)


def test_weighted_fit_agrees_with_the_weighted_equations(make_sample):
    x, y = make_sample()
    weights = np.random.default_rng(1).exponential(size=len(y))
    model = sw.KernelANOVA(penalty=1e-4, bounds=(0, 1)).fit(x, y, 7 * weights)
    gram = literal.evaluate_kernel(x, x, 2, 2)
    assert_allclose(
        model.predict(x), gram @ literal.solve_coefficients(gram, y, 1e-4, weights / weights.mean()), atol=1e-9
    )


@given(st.integers(0, 1000))
def test_chosen_penalty_maximizes_the_marginal_likelihood(make_sample, seed):
    x, y = make_sample(50, seed=seed)
    model = sw.KernelANOVA(bounds=(0, 1)).fit(x, y)
    gram = literal.evaluate_kernel(x, x, 2, 2)
    other_penalties = [*np.logspace(-9, 2, 30), 0.999 * model.penalty_, 1.001 * model.penalty_]
    assert literal.compute_log_likelihood(gram, y, model.penalty_) > max(
        literal.compute_log_likelihood(gram, y, penalty) for penalty in other_penalties
    )
    assert model.noise_variance_ == pytest.approx(
        model.penalty_ * y @ literal.solve_coefficients(gram, y, model.penalty_)
    )


@pytest.mark.parametrize("beta", [(1, 0, 0), (1, 1, 0), (2, 0, 0), (2, 0, 1)])
def test_derivatives_match_finite_differences_inside_and_outside_bounds(make_sample, beta):
    x, y = make_sample()
    model = sw.KernelANOVA(order=3, penalty=1e-5).fit(x * [3, 1, 20], y)
    at, step = np.random.default_rng(2).uniform(-0.5, 1.5, (60, 3)) * [3, 1, 20], np.array([1e-4, 0, 0])
    lower_beta = (beta[0] - 1, *beta[1:])
    differences = (
        evaluate_derivative(model, lower_beta, at + step) - evaluate_derivative(model, lower_beta, at - step)
    ) / 2e-4
    assert_allclose(evaluate_derivative(model, beta, at), differences, atol=1e-5)


def test_extrapolation_is_linear_and_flagged(make_sample):
    x, y = make_sample(column_count=1)
    model = sw.KernelANOVA().fit(x, y)
    at = x.max() + np.array([[0.0], [1.0], [5.0]])
    slope = model.derivative(0, at=at)
    assert_allclose(model.predict(at), model.predict(at[:1]) + slope.estimate[0] * np.array([0, 1, 5]))
    assert_allclose(slope.estimate, slope.estimate[0])
    assert slope.extrapolated.tolist() == [False, True, True]


@given(st.integers(0, 1000), st.sampled_from([1e-9, 1.0, 1e9]), st.sampled_from([1e-9, -3.0, 1e9]))
def test_slopes_scale_with_units_and_are_permutation_invariant(make_sample, seed, x_unit, y_unit):
    x, y = make_sample(seed=seed)
    rows = np.random.default_rng(seed).permutation(len(y))
    baseline = sw.KernelANOVA().fit(x, y).derivative(0)
    transformed = sw.KernelANOVA().fit((x[rows, ::-1] + 100) * x_unit, y[rows] * y_unit).derivative(2)
    assert_allclose(transformed.estimate * x_unit / y_unit, baseline.estimate[rows], atol=1e-4)
    assert_allclose(transformed.se * x_unit / abs(y_unit), baseline.se[rows], rtol=1e-4)


def test_noiseless_line_slope_is_recovered(make_sample):
    x, _ = make_sample(300, 1)
    slope = sw.KernelANOVA().fit(x, 2 * x[:, 0]).derivative(0)
    assert_allclose(slope.estimate, 2, atol=1e-4)
    assert slope.se.max() < 0.01


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_constant_response_has_zero_slope(make_sample, value):
    x, y = make_sample()
    slope = sw.KernelANOVA().fit(x, np.full_like(y, value)).derivative(0)
    assert_allclose(slope.estimate, 0, atol=0.1)  # not exactly, since the constant is penalized
    assert (slope.lower <= 0).all() and (slope.upper >= 0).all()


def test_pickle_round_trip_preserves_draws_and_standard_errors(make_sample):
    model = sw.KernelANOVA().fit(*make_sample())
    expected = model.test(0, "weighted-bootstrap", 20, 20).draws, model.derivative(0).se
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.test(0, "weighted-bootstrap", 20, 20).draws, expected[0])
    assert_allclose(copy.derivative(0).se, expected[1])


def test_scikit_learn_checks_pass():
    expected_failures = {
        "check_sample_weight_equivalence_on_dense_data": "weights are relative, not repeat counts",
        "check_supervised_y_no_nan": "a row with a missing response is dropped",
    }
    results = check_estimator(sw.KernelANOVA(), expected_failed_checks=expected_failures, on_fail=None, on_skip=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
