"""Three-way terms are found, and pointwise intervals allow for pairs that are too weak to be selected."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import slopewise as sw
from slopewise.fitting import omitted_pairs
from slopewise.fitting.gram import build_normal_equations
from slopewise.fitting.pair_screening import compute_product_chi_squares


@pytest.mark.parametrize("predictor_count", [3, 7])
def test_three_way_interaction_is_found(predictor_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (5000, predictor_count))
    model = sw.SplineANOVA().fit(x, x[:, :3].sum(axis=1) + 2 * x[:, :3].prod(axis=1) + 0.5 * rng.normal(size=len(x)))
    slope = model.derivative(0, at=np.pad([[0, 0.9, -0.9]], ((0, 0), (0, predictor_count - 3))))
    assert slope.lower[0] < -0.62 < slope.upper[0] < -0.3
    assert [term for term in model.terms_ if len(term) == 3] == [(0, 1, 2)]
    assert model.test((0, 1)).p_value < 1e-4 and "Three predictors interact in x0 x x1 x x2" in model.summary()


def test_additive_response_gets_no_triple():
    rng = np.random.default_rng(0)
    for _ in range(10):
        x = rng.lognormal(size=(400, 4))
        model = sw.SplineANOVA().fit(x, np.log(x).sum(axis=1) + rng.standard_t(4, len(x)))
        assert max(map(len, model.terms_)) == 2


def test_triple_scores_equal_the_dense_formula():
    rng = np.random.default_rng(0)
    x = np.asfortranarray(rng.normal(size=(300, 3)))
    y = rng.normal(size=300)
    model = sw.SplineANOVA(1, terms=dict.fromkeys(range(3), "linear")).fit(x, y)
    fit = model.model_.fit
    functions = {j: term.compute_orthonormal_functions(1) for j, term in fit.basis.main_effects.items()}
    scores = (x - x.mean(axis=0)).prod(axis=1) * (y - model.predict(x))
    expected = scores.sum() ** 2 / (scores @ scores) * (1 - fit.edf / len(y))
    assert compute_product_chi_squares(fit, functions, order=3)[0, 1, 2] == pytest.approx(expected)


def draw_weak_pairs(seed):
    """Return the predictors, a response with 28 weak products, and its slope in the first predictor."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1000, 8))
    coefficients = np.zeros((8, 8))
    coefficients[*np.transpose(list(combinations(range(8), 2)))] = 0.05 * rng.choice([-1, 1], 28)
    y = x.sum(axis=1) + np.sum(x @ coefficients * x, axis=1) + rng.normal(size=len(x))
    return x, y, 1 + x @ coefficients[0]


def test_pointwise_intervals_cover_under_many_weak_pairs():
    coverages = []
    for seed in range(10):
        x, y, expected = draw_weak_pairs(seed)
        slopes = sw.SplineANOVA().fit(x, y).derivative(0)
        coverages.append(np.mean((slopes.lower < expected) & (expected < slopes.upper)))
    assert np.mean(coverages) > 0.9


def test_evidence_of_omitted_pairs_equals_the_dense_formula(monkeypatch):
    x, y, _ = draw_weak_pairs(0)
    fit = sw.SplineANOVA().fit(x, y).model_.fit
    basis = replace(fit.basis, interactions={**fit.basis.interactions, **omitted_pairs.build_omitted_pairs(fit)})
    gram = build_normal_equations(basis, fit.working_model, fit.rows, None, None).gram
    monkeypatch.setattr(omitted_pairs, "_VARIANCE_FRACTIONS", np.array([0.002]))
    design, solution = basis.build_design(np.asfortranarray(x), {}).to_matrix(), fit.solution
    fitted_design, added_design = design[:, : fit.basis.size], design[:, fit.basis.size :]
    fitted_columns = fitted_design @ solution.directions / np.sqrt(np.maximum(solution.precision, 1e-5))
    variances = 0.002 * np.concatenate(list(omitted_pairs._compute_unit_prior_variances(fit, basis, gram).values()))
    null_covariance = np.eye(len(y)) + fitted_columns @ fitted_columns.T
    response = y - fit.working_model.center - fitted_design @ solution.offset

    def compute_log_density(covariance):
        quadratic_form = response @ np.linalg.solve(covariance, response) / solution.noise_variance
        return -(quadratic_form + np.linalg.slogdet(covariance)[1]) / 2

    expected = compute_log_density(null_covariance + added_design * variances @ added_design.T)
    expected -= compute_log_density(null_covariance)
    assert omitted_pairs._estimate_variance_fraction(fit, basis, gram) == pytest.approx((0.002, expected), rel=1e-3)


def test_average_slopes_cover_on_the_borehole_function_without_noise():
    lower = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    span = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]) - lower

    def compute_flow(x):
        radius, influence_radius, transmissivity, head, lower_transmissivity, lower_head, length, conductivity = x.T
        log_ratio = np.log(influence_radius / radius)
        resistance = 1 / transmissivity + 2 * length / (log_ratio * radius**2 * conductivity) + 1 / lower_transmissivity
        return 2 * np.pi * (head - lower_head) / (log_ratio * resistance)

    x = lower + span * np.random.default_rng(0).random((300, 8))
    model = sw.SplineANOVA().fit(x, compute_flow(x))
    covered_count = 0
    for j, step in enumerate(1e-6 * np.diag(span)):
        average = model.average_slope(j)
        expected = np.mean(compute_flow(x + step) - compute_flow(x - step)) / (2 * step[j])
        covered_count += average.lower < expected < average.upper
    assert covered_count >= 7


def test_mostly_zero_noise_seldom_gets_the_omitted_pairs():
    added_count = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(1500, 7)), (rng.random(1500) < 0.04) * rng.exponential(size=1500)
        model = sw.SplineANOVA(family="tweedie").fit(x, y)
        added_count += model.model_.main_surface.basis is not model.model_.fit.basis
        assert model.predict(x).mean() == pytest.approx(y.mean(), rel=0.3)
    assert added_count <= 2


def test_selected_log_link_predicts_linearly_far_outside_the_data(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 3))
    y = np.exp(x @ [0.6, 0.4, 0.3]) * rng.gamma(30, 1 / 30, 1000)
    model = sw.SplineANOVA().fit(x, y)
    assert model.model_.family.link.name == "log"
    far_rows = np.outer([40.0, 50.0, 60.0], [1, 0, 0])
    predictions = model.predict(far_rows)
    assert 2 * y.max() < predictions[0] < predictions[2] < 200 * y.max()
    slope = model.derivative(0, at=far_rows).estimate[1]
    assert np.diff(predictions) / 10 == pytest.approx([slope, slope])
    sw.save(model, tmp_path / "model.sw")
    assert sw.load(tmp_path / "model.sw").predict(far_rows) == pytest.approx(predictions)
