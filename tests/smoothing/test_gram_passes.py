"""Gram matrices that reuse earlier passes or sparse levels equal the dense formula, and a job needs few passes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import slopewise as sw
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting import gram as gram_module
from slopewise.fitting.basis_refinement import add_interactions
from slopewise.fitting.reference_gram import ReferenceGram, compute_working_gram
from slopewise.fitting.working_correlation import WorkingCorrelation, _minimize_from
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.linalg.level_runs import split_level_runs

# The budget that docs/architecture.md states for a whole job, in Gram passes, by the link that it ends with.
MAX_DENSE_PASSES = {"identity": 6, "logit": 6, "log": 14}


def make_table(row_count, seed=0):
    """Return predictors with categories of 2, 5 and 12 levels, and an η in which most of them interact."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, row_count))
    pair, five, twelve = (rng.integers(count, size=row_count) for count in (2, 5, 12))
    eta = 0.4 * a + 0.3 * a * b + np.sin(a) * (twelve - 6) / 12 + 0.2 * (five - 2) * c + 0.3 * pair * b
    x = pd.DataFrame({"a": a, "b": b, "c": c, "pair": pair, "five": five, "twelve": twelve})
    return x.astype(dict.fromkeys(["pair", "five", "twelve"], "category")), eta, rng


def compute_dense_gram(design, response):
    augmented = np.column_stack([design, response])
    return augmented.T @ augmented


@pytest.fixture(scope="module")
def model():
    x, eta, rng = make_table(4000)
    return sw.SplineANOVA([("a", "b")], family="poisson").fit(x, rng.poisson(np.exp(eta))).model_


@pytest.mark.parametrize("columns", [None, np.arange(-60, 0)])
def test_gram_matrix_from_level_runs_equals_the_dense_one(model, columns):
    terms = [(0, 5), (4, 5), (2, 4), (3, 5), (1, 3), (0, 3, 5), (2, 4, 5)]
    basis = add_interactions(model.fit.basis, terms, model.training, max_rank=6)
    chunk = model.fit.rows.collect_rows()
    design = basis.build_design(chunk.x, {}).scale_rows(1 + chunk.y)
    level_runs = split_level_runs(design.dense_block, basis.size)
    assert 0 < len(level_runs.dense_columns) < 100
    expected = compute_dense_gram(design.to_matrix(), chunk.y)
    if columns is not None:
        columns = basis.size + columns
        expected = expected[:, np.append(columns, -1)]
    assert_allclose(design.compute_gram(chunk.y, columns), expected, atol=1e-12 * expected.max())


@pytest.mark.parametrize("correlation", [None, WorkingCorrelation(0.6), WorkingCorrelation(0.6, 0.5)])
@pytest.mark.parametrize("added_interactions", [[], [(0, 3)]])
def test_extended_gram_matrix_equals_the_dense_one(model, added_interactions, correlation):
    fit = model.fit
    chunk = fit.rows.collect_rows()
    labels = np.sort(np.random.default_rng(1).integers(len(chunk), size=len(chunk))).astype(float)
    is_serial = correlation and correlation.ar1_coefficient
    chunk = Chunk(chunk.x, chunk.y, chunk.position, **{"time" if is_serial else "cluster": labels})
    rows, point = ChunkedRows.from_single_chunk(chunk), fit.linear_predictor
    working_model = replace(fit.working_model, correlation=correlation)
    smaller = replace(fit.basis, interactions={(0, 1): replace(fit.basis.interactions[0, 1], max_rank=4)})
    matrix = compute_working_gram(smaller, working_model, rows, point)
    basis = add_interactions(fit.basis, added_interactions, model.training)
    extended = ReferenceGram(smaller, working_model, rows, point, matrix).extend(basis, working_model, point)
    design, response = working_model.build_least_squares_problem(chunk, basis, point)
    expected = compute_dense_gram(
        working_model.whiten(chunk, design.to_matrix()), working_model.whiten(chunk, response)
    )
    assert_allclose(extended.matrix, expected, atol=1e-12 * expected.max())


def test_reused_hessian_has_the_exact_score_and_is_within_tolerance(model):
    fit = model.fit
    basis, working_model, point = fit.basis, fit.working_model, fit.linear_predictor
    old_point = fit.make_linear_predictor(0.9 * point.coefficients)
    matrix = compute_working_gram(basis, working_model, fit.rows, old_point)
    updated = ReferenceGram(basis, working_model, fit.rows, old_point, matrix).update_weights(working_model, point)
    exact = compute_working_gram(basis, working_model, fit.rows, point)
    residual_coefficients = np.append(-point.coefficients, 1.0)
    assert_allclose((updated @ residual_coefficients)[:-1], (exact @ residual_coefficients)[:-1], atol=1e-7)
    assert residual_coefficients @ updated @ residual_coefficients == pytest.approx(
        residual_coefficients @ exact @ residual_coefficients
    )
    directions = fit.solution.directions
    ratios = np.diag(directions.T @ updated[:-1, :-1] @ directions) / np.diag(
        directions.T @ exact[:-1, :-1] @ directions
    )
    assert 1e-3 < np.abs(ratios - 1).max() < 0.053


def test_reusing_the_hessian_moves_no_slope_by_a_tenth_of_its_error(monkeypatch):
    x, eta, rng = make_table(6000)
    y = rng.random(len(x)) < 1 / (1 + np.exp(-2 * eta))
    reused = sw.SplineANOVA(family="binomial").fit(x, y)
    assert reused.model_.fit.gram is not reused.model_.fit.equations.reference.matrix
    monkeypatch.setattr(gram_module, "MIN_REUSED_HESSIAN_COLUMNS", np.inf)
    expected = sw.SplineANOVA(family="binomial").fit(x, y).derivative("a", at=x[:200])
    actual = reused.derivative("a", at=x[:200])
    assert np.abs((actual.estimate - expected.estimate) / expected.se).max() < 0.1
    assert_allclose(actual.se, expected.se, rtol=0.03)


@pytest.mark.parametrize("response", ["additive noise", "multiplicative", "binary", "clustered"])
def test_whole_job_stays_within_the_budget_of_dense_passes(monkeypatch, response):
    x, eta, rng = make_table(8000)
    clusters = np.arange(len(x)) // 4 if response == "clustered" else None
    noise = rng.normal(size=len(x)) + (rng.normal(size=len(x))[clusters] if response == "clustered" else 0)
    y = {"multiplicative": np.exp(eta + 0.3 * noise), "binary": eta + noise > 0}.get(response, eta + noise)
    row_counts, compute_gram = [], BlockSparseDesign.compute_gram

    def count_rows(design, response, columns=None):
        """Count a pass for some of the columns by their fraction of the dense ones."""
        dense_count = len(design.dense_columns)
        fraction = 1.0 if columns is None else len(columns) / max(dense_count, 1)
        row_counts.append(len(design) * fraction * bool(dense_count))
        return compute_gram(design, response, columns)

    monkeypatch.setattr(BlockSparseDesign, "compute_gram", count_rows)
    model = sw.SplineANOVA(family="binomial" if response == "binary" else "gaussian").fit(x, y, clusters=clusters)
    model.tests()
    for name in x:
        model.average_slope(name)
    assert len(model.model_.fit.basis.interactions) >= 3
    assert 1 <= sum(row_counts) / len(x) <= MAX_DENSE_PASSES[model.model_.family.link.name]


@pytest.mark.parametrize(("start", "minimum", "expected"), [(0, 0.2, 0.2), (0, -6, -6), (8.9, 3, 3), (0, 20, 9)])
def test_search_for_a_correlation_parameter_finds_the_minimum_within_its_limits(start, minimum, expected):
    assert _minimize_from(lambda x: (x - minimum) ** 2, start, (-9, 9)) == pytest.approx(expected)
