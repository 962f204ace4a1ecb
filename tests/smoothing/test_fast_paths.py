"""Each fast path agrees with the direct computation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import fractional_matrix_power
from scipy.special import expit, ndtri

import slopewise as sw
from slopewise.covariance.leverage import Leverage
from slopewise.covariance.sandwich import adjust_residuals_for_leverage
from slopewise.data.distinct import DistinctValues
from slopewise.data.rows import Chunk
from slopewise.fitting.basis_refinement import add_interactions
from slopewise.fitting.gram import build_normal_equations
from slopewise.fitting.reference_gram import compute_working_gram
from slopewise.fitting.working_correlation import WorkingCorrelation
from slopewise.inference.column_split import ColumnSplit
from slopewise.inference.common_null import CommonNullReduction
from slopewise.inference.score_test import ScoreTest
from slopewise.linalg.dense import extract_submatrix
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.smoothing.selection import NoiseModel, _iter_marginalized_grams
from slopewise.terms import Smooth
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.bsplines import find_interval_indices


def simulate_predictors_and_mean(row_count, seed=0):
    """Return the predictors, the true mean, and the generator from which to draw the noise."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"a": rng.random(row_count), "b": np.exp(rng.normal(size=row_count)), "c": rng.random(row_count)}
    )
    data["g"] = rng.choice(list("uvw"), row_count)
    return data, np.sin(4 * data.a) * (1 + data.c) + np.log1p(data.b), rng


@pytest.fixture(scope="module")
def model():
    data, mean, rng = simulate_predictors_and_mean(1500)
    return sw.SplineANOVA([("a", "c")]).fit(data, mean + (0.2 + data.c) * rng.normal(size=len(data))).model_


def test_branchless_interval_search_matches_searchsorted():
    rng = np.random.default_rng(0)
    for edge_count in (1, 2, 7, 64):
        edges = np.sort(rng.normal(size=edge_count))
        x = np.append(rng.normal(size=100), edges)
        expected = np.maximum(np.searchsorted(edges, x, side="right") - 1, 0)
        np.testing.assert_array_equal(find_interval_indices(x, edges, np.empty(len(x), np.uint32)), expected)


@pytest.mark.parametrize(("rows_per_period", "ar1_coefficient"), [(None, 0.0), (3, 0.6), (1, 0.6)])
def test_gram_matrix_of_correlated_rows_matches_the_whitened_design(model, rows_per_period, ar1_coefficient):
    rows = model.fit.rows.collect_rows()
    design = model.fit.basis.build_design(rows.x, {})
    row_indices = np.arange(len(rows))
    time = None if rows_per_period is None else row_indices // rows_per_period
    chunk = Chunk(rows.x, rows.y, row_indices, cluster=row_indices // 12, time=time)
    correlation = WorkingCorrelation(0.4, ar1_coefficient)
    whitened = correlation.whiten(np.column_stack([design.to_matrix(), rows.y]), chunk)
    gram = correlation.compute_whitened_gram(design, rows.y, chunk)
    np.testing.assert_allclose(gram, whitened.T @ whitened, atol=1e-7)


def test_gram_matrix_of_many_small_terms_matches_the_dense_product():
    x = np.random.default_rng(0).random((700, 300))
    basis = AnovaBasis({j: Smooth.from_data(DistinctValues.from_array(x[:, j]), 1, None) for j in range(300)})
    design = basis.build_design(x, {})
    augmented = np.column_stack([design.to_matrix(), x[:, 0]])
    np.testing.assert_allclose(design.compute_gram(x[:, 0]), augmented.T @ augmented, atol=1e-9)


@pytest.mark.parametrize(("fixed_predictors", "orders"), [((0,), {}), ((0,), {0: 1}), ((0, 1), {0: 2}), ((0,), {2: 1})])
def test_crossed_design_matches_the_design_of_all_combinations(model, fixed_predictors, orders):
    basis = model.fit.basis
    x = model.fit.rows.collect_rows().x
    points, rows = x[-4:], x[:30]
    combinations = np.tile(rows, (4, 1))
    combinations[:, fixed_predictors] = points[:, fixed_predictors].repeat(30, axis=0)
    dense = basis.build_design(combinations, orders).to_matrix()
    crossed = basis.build_crossed_design(points, rows, fixed_predictors, orders)
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=basis.size)
    weights = rng.normal(size=120)
    np.testing.assert_allclose(crossed.matvec(coefficients), dense @ coefficients, atol=1e-8)
    expected_sums = (dense * weights[:, None]).reshape(4, 30, -1).sum(axis=1)
    np.testing.assert_allclose(crossed.sum_weighted_rows(weights, None, 4), expected_sums, atol=1e-8)


def test_recursive_sweep_marginalizes_the_other_blocks_under_their_latest_priors():
    rng = np.random.default_rng(0)
    augmented_design = rng.normal(size=(40, 16))
    gram = augmented_design.T @ augmented_design
    blocks = [PenalizedBlock(k, slice(0), np.eye(3), None) for k in range(5)]
    unused_fields = [None] * 6
    priors = {k: AveragedPrior(None, rng.normal(size=(3, 2)), *unused_fields) for k in range(5)}
    for k, (_, marginal_gram) in enumerate(_iter_marginalized_grams(gram, blocks, priors)):
        other_columns = np.hstack(
            [augmented_design[:, 3 * i : 3 * i + 3] @ priors[i].covariance_factor for i in range(5) if i != k]
        )
        covariance = np.eye(40) + other_columns @ other_columns.T
        block_columns = augmented_design[:, [*range(3 * k, 3 * k + 3), -1]]
        np.testing.assert_allclose(marginal_gram, block_columns.T @ np.linalg.solve(covariance, block_columns))
        priors[k] = replace(priors[k], covariance_factor=rng.normal(size=(3, 1)))


def test_score_tests_are_unchanged_by_marginalizing_their_common_null_columns():
    rng = np.random.default_rng(0)
    augmented_design = np.column_stack([np.ones(60), rng.normal(size=(60, 9))])
    augmented_design[:, -1] += augmented_design[:, 6]
    gram = augmented_design.T @ augmented_design
    pooled_scores = rng.normal(size=(30, 10))
    pooled_covariance = pooled_scores.T @ pooled_scores / 9
    precision = np.array([1e-9, 1e-9, 30, 8, 5])
    splits = [ColumnSplit(np.r_[:4, k], precision, np.array([k + 2, 8]), np.array([3.0, 1])) for k in (4, 5)]
    reduction = CommonNullReduction(gram, splits)
    reduced_columns, hat_factor = reduction.residualize_design(augmented_design.T)
    reduced_covariance = reduction.residualize_cross_products(pooled_covariance)
    for split, reduced_split in zip(splits, reduction.splits, strict=True):
        columns = split.columns[:-1]
        full_test = ScoreTest(extract_submatrix(gram, split.columns), split, NoiseModel(60))
        moments = full_test.compute_score_moments(augmented_design[:, columns], augmented_design[:, -1], None)
        expected = full_test.compute_p_value_and_statistic(moments, extract_submatrix(pooled_covariance, columns))

        columns = reduced_split.columns[:-1]
        reduced_gram = extract_submatrix(reduction.gram, reduced_split.columns)
        marginalized = reduction.get_marginalized_columns(reduced_split)
        reduced_test = ScoreTest(reduced_gram, reduced_split, NoiseModel(60), marginalized)
        moments = reduced_test.compute_score_moments(
            reduced_columns[columns].T,
            reduced_columns[-1],
            None,
            marginalized_leverage=Leverage.from_factor(hat_factor, None),
        )
        actual = reduced_test.compute_p_value_and_statistic(moments, extract_submatrix(reduced_covariance, columns))
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize(("column_count", "tolerance"), [(4, 1e-4), (250, 1e-2)])
def test_cluster_leverage_series_matches_the_matrix_power(column_count, tolerance):
    rng = np.random.default_rng(0)
    hat_factor = np.linalg.qr(rng.normal(size=(400, column_count)))[0]
    residuals = rng.normal(size=400)
    leverage = Leverage.from_factor(hat_factor, np.arange(0, 400, 10))
    adjusted = adjust_residuals_for_leverage(residuals, leverage, 1.0, NoiseModel(400))
    expected = fractional_matrix_power(np.eye(10) - hat_factor[:10] @ hat_factor[:10].T, -0.5) @ residuals[:10]
    np.testing.assert_allclose(adjusted[:10], expected, atol=tolerance)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_subsampling_changes_results_by_less_than_a_tenth_of_a_standard_error(family, monkeypatch):
    data, mean, rng = simulate_predictors_and_mean(80_000)
    y = mean + (0.2 + data.c) * rng.standard_t(5, len(data))
    y = y if family == "gaussian" else rng.random(len(data)) < expit(mean - 1)

    def compute_slopes_and_z_score():
        model = sw.SplineANOVA(family=family).fit(data, y)
        slopes = [model.average_slope(name) for name in "abc"]
        z_score = ndtri(model.test(("b", "g")).p_value)
        return np.array([(slope.estimate, slope.lower, slope.se) for slope in slopes]).T, z_score

    (estimate, lower, se), z_score = compute_slopes_and_z_score()
    monkeypatch.setattr("slopewise.fitting.mean_model.PILOT_ROW_THRESHOLD", 0)
    monkeypatch.setattr("slopewise.covariance.influence.SCORE_COST_BUDGET", 0)
    subsampled_slopes, subsampled_z_score = compute_slopes_and_z_score()
    assert np.abs((subsampled_slopes[:2] - [estimate, lower]) / se).max() < 0.1
    assert subsampled_z_score == pytest.approx(z_score, abs=0.1)


def test_column_budget_limits_automatic_interactions_but_not_requested_ones(monkeypatch):
    monkeypatch.setattr("slopewise.fitting.basis_refinement.INTERACTION_COST_BUDGET", 0)
    monkeypatch.setattr("slopewise.fitting.basis_refinement.MIN_INTERACTION_COLUMN_BUDGET", 60)
    data, _, rng = simulate_predictors_and_mean(5000)
    x = data[["a", "c"]]
    y = np.sin(25 * data.a * data.c) + rng.normal(size=5000)
    automatic_count, requested_count = (
        sw.SplineANOVA(interactions).fit(x, y).model_.fit.basis.interaction_column_count for interactions in ("auto", 2)
    )
    assert automatic_count <= 60 < requested_count


def test_interaction_with_high_signal_to_noise_exceeds_the_column_budget(monkeypatch):
    monkeypatch.setattr("slopewise.fitting.basis_refinement.INTERACTION_COST_BUDGET", 0)
    rng = np.random.default_rng(0)
    x = rng.random((20_000, 3))
    y = 2 * np.tanh(10 * (x[:, 0] - x[:, 1])) + 0.2 * rng.normal(size=len(x))
    slope = sw.SplineANOVA().fit(x, y).derivative(0, at=x[:500])
    true_slope = 20 / np.cosh(10 * (x[:500, 0] - x[:500, 1])) ** 2
    assert np.mean((slope.lower <= true_slope) & (true_slope <= slope.upper)) > 0.85


def test_long_chunks_give_the_same_average_slope(monkeypatch):
    monkeypatch.setattr("slopewise.data.rows._MAX_COPIED_CELLS", 0)
    data, mean, rng = simulate_predictors_and_mean(70_000)
    y = mean + (0.2 + data.c) * rng.normal(size=len(data))
    expected = sw.SplineANOVA().fit(data, y).average_slope("a")
    monkeypatch.setattr("slopewise.data.rows._LONG_CHUNK_MIN_ROWS", 0)
    model = sw.SplineANOVA().fit(data, y)
    assert len(model.model_.fit.rows.readers) == 3
    assert model.average_slope("a").estimate == pytest.approx(expected.estimate, abs=0.01 * expected.se)
    assert model.average_slope("a").se == pytest.approx(expected.se, rel=0.01)


@pytest.mark.parametrize("added_interactions", [[], [(0, 3)]])
def test_extended_gram_matrix_matches_a_recomputed_one(model, added_interactions):
    fit = model.fit
    basis = add_interactions(fit.basis, added_interactions, model.training)
    working_model = replace(fit.working_model, winsorized_response=lambda chunk: chunk.y.clip(-1, 2))
    expected = compute_working_gram(basis, working_model, fit.rows, None)
    actual = build_normal_equations(basis, working_model, fit.rows, None, fit).gram
    np.testing.assert_allclose(actual, expected, atol=1e-8)
