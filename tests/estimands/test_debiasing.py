"""Averages hold when the model lacks a term."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import stdtrit
from scipy.stats import gamma

import slopewise as sw
from slopewise.fitting.debiasing import debias_fit
from slopewise.fitting.omitted_pairs import _MAX_COLUMN_BUDGET, ExtendedDesign

COEFFICIENTS = np.array([0.6, 0.4, 0.3, 0.2, 0.1, 0.0])


def draw_multiplicative_data(row_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, len(COEFFICIENTS)))
    mean = np.exp(x @ COEFFICIENTS)
    return x, mean * rng.gamma(8, 1 / 8, row_count), mean


@pytest.fixture(scope="module")
def multiplicative_model():
    x, y, _ = draw_multiplicative_data(1500)
    return sw.SplineANOVA(link="identity").fit(x, y)


def test_average_slopes_are_unbiased_when_effects_multiply():
    x, y, mean = draw_multiplicative_data(10_000)
    model = sw.SplineANOVA(link="identity").fit(x, y)
    for j, coefficient in enumerate(COEFFICIENTS):
        average = model.average_slope(j)
        assert average.estimate == pytest.approx(coefficient * mean.mean(), abs=3 * average.se) and average.se < 0.02
    assert model.derivative(0).estimate.mean() < model.average_slope(0).lower


def test_subgroup_interval_covers_under_a_mild_interaction():
    covered = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1000, 6))
        x[:, 0] = x[:, 0] > 0
        effect, is_in_subgroup = 1 + 0.12 * x[:, 1], x[:, 1] > 1
        model = sw.SplineANOVA().fit(x, effect * x[:, 0] + x[:, 1] + rng.normal(size=1000))
        contrast = model.contrast(0, subset=is_in_subgroup)
        covered.append(contrast.lower < effect[is_in_subgroup].mean() < contrast.upper)
    assert sum(covered) >= 17


def test_step_equals_the_dense_formula(multiplicative_model):
    x, y, _ = draw_multiplicative_data(1500)
    fit = multiplicative_model.model_.fit
    debiased = debias_fit(ExtendedDesign(fit, adds_pairs=True))
    assert fit.working_model.precision and len(debiased.basis.interactions) == 15 > len(fit.basis.interactions)
    solution = debiased.solution
    design = debiased.basis.build_design(np.asfortranarray(x), {}).to_matrix()
    columns, residuals = design @ solution.directions, y - fit.working_model.center - design @ solution.offset
    step = np.linalg.solve(columns.T @ columns + np.diag(solution.precision), columns.T @ residuals)
    assert design @ solution.coefficients == pytest.approx(design @ solution.offset + columns @ step, abs=1e-6)


def test_averages_agree_with_each_other(multiplicative_model):
    model, x = multiplicative_model, draw_multiplicative_data(1500)[0]
    average, is_positive = model.average_slope(0), x[:, 1] > 0
    assert average.estimate == pytest.approx((average.lower + average.upper) / 2)
    parts = [mask.mean() * model.average_slope(0, subset=mask).estimate for mask in (is_positive, ~is_positive)]
    assert sum(parts) == pytest.approx(average.estimate)
    curve = model.fitted_curve(0, grid=[-1, 1])
    assert model.contrast(0, (-1, 1)).estimate == pytest.approx(curve.estimate[1] - curve.estimate[0])


def test_loaded_model_keeps_the_debiased_averages(multiplicative_model, tmp_path):
    sw.save(multiplicative_model, tmp_path / "model")
    loaded, rows = sw.load(tmp_path / "model"), draw_multiplicative_data(50)[0]
    for subset in (None, rows):
        actual, expected = (model.average_slope(2, subset=subset) for model in (loaded, multiplicative_model))
        assert (actual.estimate, actual.upper) == pytest.approx((expected.estimate, expected.upper))


def test_linear_terms_stay_least_squares():
    x, y, _ = draw_multiplicative_data(500)
    frame = pd.DataFrame(x, columns=list("abcdef"))
    model = sw.SplineANOVA(terms=dict.fromkeys(frame, "linear")).fit(frame, y)
    expected = np.linalg.lstsq(np.column_stack([x, np.ones(500)]), y)[0][:-1]
    assert [model.average_slope(name).estimate for name in frame] == pytest.approx(expected)


def test_added_pairs_are_those_of_the_largest_effects_within_the_budget():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 40))
    fit = sw.SplineANOVA().fit(x, x[:, -3:].sum(axis=1) + rng.normal(size=600)).model_.fit
    basis = debias_fit(ExtendedDesign(fit, adds_pairs=True)).basis
    assert basis.size - fit.basis.size == _MAX_COLUMN_BUDGET
    assert {(37, 38), (37, 39), (38, 39)} <= basis.interactions.keys()


def test_average_slopes_of_a_median_are_unbiased_when_effects_multiply():
    x, y, mean = draw_multiplicative_data(4000)
    model = sw.SplineANOVA(family="quantile").fit(x, y)
    for j, coefficient in enumerate(COEFFICIENTS):
        average = model.average_slope(j)
        expected = coefficient * mean.mean() * gamma.median(8, scale=1 / 8)
        assert average.estimate == pytest.approx(expected, abs=3 * average.se) and average.se < 0.03
    compared = model.average_slope(2, quantiles=(0.5, 0.75))
    assert compared.estimate[0] == pytest.approx(model.average_slope(2).estimate)


def test_subgroup_log_hazard_ratio_covers_under_a_mild_interaction():
    covered = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1500, 6))
        x[:, 0] = x[:, 0] > 0
        effect, is_in_subgroup = 0.5 + 0.15 * x[:, 1], x[:, 1] > 1
        time, limit = rng.exponential(np.exp(-effect * x[:, 0] - 0.5 * x[:, 1])), rng.exponential(2, len(x))
        model = sw.SplineANOVA(family="cox").fit(x, np.minimum(time, limit), event=time < limit)
        contrast = model.contrast(0, subset=is_in_subgroup)
        covered.append(contrast.lower < effect[is_in_subgroup].mean() < contrast.upper)
    assert sum(covered) >= 8


def test_gamma_step_equals_the_dense_poisson_step():
    x, y, _ = draw_multiplicative_data(1500)
    model = sw.SplineANOVA(1, family="gamma").fit(x, y)
    fit = model.model_.fit
    solution, relative_mean = debias_fit(ExtendedDesign(fit, adds_pairs=False)).solution, model.predict(x) / y.mean()
    design = fit.basis.build_design(np.asfortranarray(x), {}).to_matrix()
    columns = design @ solution.directions
    scores = y / y.mean() - relative_mean + relative_mean * (design @ (fit.solution.coefficients - solution.offset))
    step = np.linalg.solve(columns.T * relative_mean @ columns + np.diag(solution.precision), columns.T @ scores)
    assert design @ solution.coefficients == pytest.approx(design @ solution.offset + columns @ step, abs=1e-6)


def test_shape_constrained_gamma_model_has_finite_averages():
    x, y, mean = draw_multiplicative_data(600)
    average = sw.SplineANOVA(family="gamma", terms={5: "increasing"}).fit(x, y).average_slope(0)
    assert average.estimate == pytest.approx(COEFFICIENTS[0] * mean.mean(), abs=3 * average.se) and average.se < 0.1


def test_interval_of_an_average_slope_counts_the_smoothed_residuals():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (300, 1))
    y = np.sin(4 * x[:, 0]) + rng.uniform(-1, 1, 300)
    model = sw.SplineANOVA().fit(x, y)
    fit = model.model_.fit
    columns = fit.basis.build_design(x, {}).matvec(fit.solution.directions)
    step = np.linalg.solve(columns.T @ columns + np.diag(fit.solution.precision), columns.T @ (y - model.predict(x)))
    correction = model.model_.main_surface.uncertainty.shrinkage_correction
    assert correction == pytest.approx(fit.solution.directions @ step, abs=1e-8)
    shift = fit.basis.build_design(x, {0: 1}).matvec(correction).mean()
    average, critical_value = model.average_slope(0), stdtrit(model.model_.main_surface.uncertainty.dof, 0.975)
    assert abs(shift) > 0.01 * average.se  # large enough for the next comparison to detect
    assert average.upper - average.estimate == pytest.approx(critical_value * np.hypot(average.se, shift))
