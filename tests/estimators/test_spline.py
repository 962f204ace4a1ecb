"""`SplineANOVA`: derivatives, invariances, term selection and input errors."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks

import slopewise as sw

EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "only relative weights matter; they are not repeat counts",
}
SEEDS = st.integers(0, 10_000)


def make_data(seed, row_count=250):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random((row_count, 2)), np.exp(0.7 * rng.normal(size=row_count))])
    return x, np.sin(4 * x[:, 0]) * (1 + x[:, 1]) + np.log(x[:, 2]) + 0.3 * rng.normal(size=row_count)


def summarize_model(model, order=(0, 1, 2)):
    """Return slopes with their standard errors, an upper band, and log p-values. `order` undoes a permutation of X."""
    slopes = [model.derivative(j) for j in order]
    hypotheses = [(order[0],), (order[2], order[2]), (order[0], order[1]), (order[1], order[2])]
    log_p = np.log([model.test(wrt).p_value for wrt in hypotheses])
    return (
        np.array([[slope.estimate for slope in slopes], [slope.se for slope in slopes]]),
        model.curve(order[0]).upper,
        log_p,
    )


@parametrize_with_checks([sw.SplineANOVA()], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("wrt", [(0,), (2,), (0, 0), (0, 1), (0, 0, 1), (0, 1, 2)])
def test_derivatives_match_finite_differences(family, wrt):
    x, eta = make_data(0, 600)
    rng = np.random.default_rng(1)
    y = {"gaussian": eta, "binomial": rng.random(600) < expit(eta), "poisson": rng.poisson(np.exp(eta))}[family]
    model = sw.SplineANOVA(interactions=3, family=family).fit(x, y)
    at = 0.1 + 0.8 * rng.random((20, 3))
    step = 1e-6 * np.eye(3)[wrt[-1]]
    evaluate_lower_order = (lambda x: model.derivative(wrt[:-1], at=x).estimate) if wrt[:-1] else model.predict
    expected = (evaluate_lower_order(at + step) - evaluate_lower_order(at - step)) / 2e-6
    np.testing.assert_allclose(model.derivative(wrt, at=at).estimate, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("order", ["auto", 4, 6])
def test_third_derivative_is_recovered(order):
    x = np.linspace(0, 1, 500)[:, None]
    y = np.exp(2 * x[:, 0]) + 1e-3 * np.random.default_rng(0).normal(size=500)
    third_derivative = sw.SplineANOVA(order=order).fit(x, y).derivative((0, 0, 0), at=[[0.5]])
    assert third_derivative.estimate[0] == pytest.approx(8 * np.e, rel=0.1)


def test_null_of_a_third_derivative_test_is_a_quadratic():
    rng = np.random.default_rng(0)
    x = np.exp(0.5 * rng.normal(size=(300, 1)))
    noise = 0.1 * rng.normal(size=300)
    assert sw.SplineANOVA().fit(x, x[:, 0] ** 2 + noise).test((0, 0, 0)).p_value > 0.01
    assert sw.SplineANOVA().fit(x, x[:, 0] ** 3 + noise).test((0, 0, 0)).p_value < 1e-3


@given(SEEDS, st.sampled_from([1e-9, 1e9]), st.sampled_from([1e-6, 1e6]))
def test_results_scale_with_the_units(seed, x_unit, y_unit):
    x, y = make_data(seed)
    slopes, band, log_p = summarize_model(sw.SplineANOVA().fit(x, y))
    scaled = summarize_model(sw.SplineANOVA().fit(x * x_unit, (y + 50) * y_unit))
    np.testing.assert_allclose(scaled[0] * x_unit / y_unit, slopes, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(scaled[1] * x_unit / y_unit, band, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(scaled[2], log_p, rtol=1e-4, atol=1e-5)


@given(SEEDS)
def test_results_are_invariant_to_a_large_predictor_offset(seed):
    x, y = make_data(seed)
    x = np.round(x * 2**20) / 2**20  # so that adding 10⁹ loses no digit
    for expected, shifted in zip(
        summarize_model(sw.SplineANOVA().fit(x, y)), summarize_model(sw.SplineANOVA().fit(x + 1e9, y)), strict=True
    ):
        np.testing.assert_allclose(shifted, expected, rtol=1e-3, atol=1e-3)


@given(SEEDS)
def test_results_are_invariant_to_row_and_column_order(seed):
    x, y = make_data(seed)
    rows = np.random.default_rng(seed).permutation(len(y))
    slopes, band, log_p = summarize_model(sw.SplineANOVA().fit(x, y))
    permuted = summarize_model(sw.SplineANOVA().fit(x[rows][:, [2, 0, 1]], y[rows]), order=(1, 2, 0))
    np.testing.assert_allclose(permuted[0], slopes[..., rows], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(permuted[1], band, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(permuted[2], log_p, rtol=1e-4, atol=1e-5)


def test_arrays_pandas_and_polars_agree():
    x, y = make_data(0)
    expected = sw.SplineANOVA().fit(x, y).derivative(1).estimate
    for library in (pd, pl):
        frame = library.DataFrame(dict(zip("abc", x.T, strict=True)))
        model = sw.SplineANOVA().fit(frame, library.Series(y))
        np.testing.assert_allclose(model.derivative("b", at=frame[["c", "b", "a"]]).estimate, expected)


def test_interaction_list_fits_only_the_listed_terms():
    model = sw.SplineANOVA(interactions=[(1, 0)]).fit(*make_data(0))
    assert list(model.terms_) == [(0,), (1,), (2,), (0, 1)]
    assert [row.wrt for row in model.tests() if row.kind == "interaction"] == [(0, 1)]
    assert 0 < model.test((0, 2)).p_value <= 1


def test_a_single_test_agrees_with_the_table():
    model = sw.SplineANOVA().fit(*make_data(0))
    assert [model.test(row.wrt).p_value for row in model.tests()] == pytest.approx(model.tests().p_value)


def test_basis_grows_to_fit_a_high_frequency_signal():
    rng = np.random.default_rng(0)
    x = rng.random((2000, 1))
    model = sw.SplineANOVA().fit(x, np.sin(200 * x[:, 0]) + 0.3 * rng.normal(size=2000))
    assert np.std(model.derivative(0).estimate - 200 * np.cos(200 * x[:, 0])) < 20


@pytest.mark.parametrize("outlier", [50, 1e4, 1e9, -1e6])
def test_predictor_outlier_does_not_distort_other_rows_slopes(outlier):
    rng = np.random.default_rng(0)
    x = rng.random((300, 2))
    y = np.sin(5 * x[:, 0]) + 3 * x[:, 0] + x[:, 1] + 0.2 * rng.normal(size=300)
    x[0, 0] = outlier
    slopes = sw.SplineANOVA().fit(x, y).derivative(0).estimate[1:]
    assert np.sqrt(np.mean((slopes - 3 - 5 * np.cos(5 * x[1:, 0])) ** 2)) < 0.8


def test_linear_effect_with_a_predictor_outlier_passes_the_linearity_test():
    rng = np.random.default_rng(0)
    x = np.r_[1e4, rng.random(299)][:, None]
    model = sw.SplineANOVA().fit(x, 2 * x[:, 0] + 0.3 * rng.normal(size=300))
    assert model.test((0, 0)).p_value > 0.01
    assert model.average_slope(0).estimate == pytest.approx(2, abs=0.2)


def test_pure_interaction_is_selected_among_many_predictors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 30))
    model = sw.SplineANOVA().fit(x, np.sin(x[:, 0]) + 0.5 * x[:, 7] * x[:, 21] + 0.5 * rng.normal(size=600))
    selected = {row.wrt for row in model.tests() if row.selected}
    assert selected >= {(0,), (0, 0), (7,), (21,), (7, 21)} and len(selected) <= 8
    assert model.average_slope((7, 21)).estimate == pytest.approx(0.5, abs=0.1)
    assert model.average_slope((1, 2)).estimate == pytest.approx(0, abs=0.1)
    assert model.test(7).p_value == pytest.approx(model.tests()[7].p_value)


def test_pickled_model_gives_the_same_results():
    model = sw.SplineANOVA().fit(*make_data(0))
    expected_results = summarize_model(model)
    for actual, expected in zip(summarize_model(pickle.loads(pickle.dumps(model))), expected_results, strict=True):
        np.testing.assert_allclose(actual, expected)


def test_mutating_small_input_after_the_fit_does_not_change_results():
    x, y = make_data(0)
    model = sw.SplineANOVA().fit(x, y)
    expected = sw.SplineANOVA().fit(x, y).average_slope(0).se
    x[:], y[:] = 0, 0
    assert model.average_slope(0).se == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: sw.SplineANOVA().fit(x.assign(b=np.inf), y), "'b' is infinite in row 1"),
        (lambda x, y: sw.SplineANOVA().fit(x[:5], y[:5]), "Too few rows.*Add rows"),
        (lambda x, y: sw.SplineANOVA().fit(x.assign(b=np.nan), y), "'b' is missing in every row"),
        (lambda x, y: sw.SplineANOVA().fit(x, y[1:]), "249 rows and the predictors have 250"),
        (lambda x, y: sw.SplineANOVA().fit(x, y).derivative("A"), "no column 'A'. Did you mean 'a'"),
        (lambda x, y: sw.SplineANOVA(order=2).fit(x, y).derivative(("a", "a")), "order=3"),
        (lambda x, y: sw.SplineANOVA(order=1).fit(x, y).derivative("a"), "order=2"),
        (lambda x, y: sw.SplineANOVA(interactions=1).fit(x, y).derivative(("a", "b")), "interactions=2"),
        (lambda x, y: sw.SplineANOVA(interactions="all").fit(x, y), "interactions is 'all'"),
        (lambda x, y: sw.SplineANOVA(family="beta").fit(x, y), "no family 'beta'"),
        (lambda x, y: sw.SplineANOVA(family="poisson").fit(x, y), "cannot be negative"),
        (lambda x, y: sw.SplineANOVA(family="binomial").fit(x, np.abs(y)), "two values"),
        (lambda x, y: sw.SplineANOVA().fit(x, y, sample_weight=-np.ones(250)), "negative in row 1"),
        (lambda x, y: sw.SplineANOVA().fit(x, y, clusters=y > 0), "at least 3"),
        (lambda x, y: sw.SplineANOVA().fit(x, y).curve("a", level=95), "between 0 and 1"),
        (lambda x, y: sw.SplineANOVA().fit(np.zeros((5, 1001)), y[:5]), "limit is 1,000"),
        (lambda x, y: sw.SplineANOVA().fit(x.assign(b=["?", *map(str, x.b[1:])]), y), r"'\?' in row 1"),
    ],
)
def test_invalid_input_error_names_its_cause(call, message):
    x, y = make_data(0)
    with pytest.raises(sw.InputError, match=message):
        call(pd.DataFrame(x, columns=list("abc")), y)


def test_pair_correlated_with_a_true_interaction_is_rarely_selected():
    is_false_discovery = []
    for rng in map(np.random.default_rng, range(12)):
        x = rng.normal(size=(500, 12))
        x[:, 2] = x[:, 1] + 0.25 * rng.normal(size=500)
        y = x[:, :3].sum(axis=1) + 0.25 * x[:, 0] * x[:, 1] + rng.normal(size=500)
        is_false_discovery.append(any(row.selected for row in sw.SplineANOVA().fit(x, y).tests() if row.wrt == (0, 2)))
    assert sum(is_false_discovery) <= 1


def test_slope_of_a_parabola_is_accurate_over_a_long_tail():
    errors = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(size=(1000, 1))
        model = sw.SplineANOVA().fit(x, 0.2 * x[:, 0] ** 2 + rng.normal(size=len(x)))
        errors.append(model.derivative(0).estimate - 0.4 * x[:, 0])
    assert np.sqrt(np.mean(np.square(errors))) < 0.1
