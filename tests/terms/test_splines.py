"""The ANOVA design matrix against SciPy and dense formulas."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

from slopewise.data.distinct import DistinctValues
from slopewise.terms import Category, Smooth
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.bsplines import build_integration_matrix, build_padded_knots
from slopewise.terms.interaction import Interaction

RNG = np.random.default_rng(0)
VALUES = {"uniform": np.linspace(2, 5, 300), "skewed": np.sort(np.exp(1.5 * RNG.normal(size=300)))}


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
@pytest.mark.parametrize("order", [None, 5])
@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_splines_match_scipy(values, order, derivative):
    term = Smooth.from_data(DistinctValues.from_array(values), 12, order)
    degree = term.space.degree
    actual = AnovaBasis({0: term}).build_design(values[:, None], {0: derivative}).to_matrix()
    knots = values[0] + build_padded_knots(np.diff(term.knots), degree) * np.ptp(values)
    expected = BSpline(knots, np.eye(term.size), degree)(values, derivative)
    np.testing.assert_allclose(actual, expected, atol=1e-9 * np.abs(expected).max())


def test_integration_matrix_inverts_differentiation():
    knots = build_padded_knots(np.random.default_rng(1).uniform(0.5, 2, 9), 3)
    second_derivative_coefficients = np.random.default_rng(2).normal(size=10)
    spline = BSpline(knots, build_integration_matrix(knots, 3, 2) @ second_derivative_coefficients, 3)
    np.testing.assert_allclose(spline.derivative(2).c[:10], second_derivative_coefficients)


def build_basis(x, max_ranks):
    """Build a basis of two smooths and a categorical term, with interactions up to `max_ranks`."""
    main_effects = {
        j: term_class.from_data(DistinctValues.from_array(x[:, j]), 8, None)
        for j, term_class in enumerate([Smooth, Smooth, Category])
    }
    interactions = {
        variables: Interaction(tuple(main_effects[j] for j in variables), max_rank)
        for variables, max_rank in max_ranks.items()
    }
    return AnovaBasis(main_effects, interactions)


def test_sparse_design_operations_match_dense_matrix():
    rng = np.random.default_rng(3)
    x = np.column_stack([rng.random((80, 2)), rng.integers(0, 6, 80)])
    basis = build_basis(x, {(0, 1): 6, (0, 1, 2): 2})
    design = basis.build_design(x, {})
    dense = design.to_matrix()
    y = rng.normal(size=80)
    coefficients = rng.normal(size=(basis.size, 3))
    augmented = np.column_stack([dense, y])
    np.testing.assert_allclose(design.compute_gram(y), augmented.T @ augmented, atol=1e-10)
    np.testing.assert_allclose(design.matvec(coefficients), dense @ coefficients)
    np.testing.assert_allclose(design.matvec(coefficients[:, 0]), dense @ coefficients[:, 0])
    np.testing.assert_allclose(design.transpose_matvec(x), dense.T @ x, atol=1e-10)
    np.testing.assert_allclose(design.scale_rows(y).sum_weighted_rows(y)[0], y**2 @ dense, atol=1e-10)
    linear = [dense[:, basis.column_slices[j,]] @ basis.main_effects[j].marginal_functions[:, 0] for j in (0, 1)]
    np.testing.assert_allclose(dense[:, basis.column_slices[0, 1].start], linear[0] * linear[1])


@pytest.mark.parametrize(("orders", "included"), [({}, None), ({0: 1}, None), ({0: 1, 1: 2}, None), ({0: 0}, {1, 2})])
def test_pair_interactions_match_dense_matrix_without_materializing_it(orders, included):
    rng = np.random.default_rng(4)
    x = np.column_stack([rng.random((4000, 2)), rng.integers(0, 6, 4000)])
    basis = build_basis(x, {(0, 1): 6, (0, 2): 3, (1, 2): 2})
    row_scales = rng.random(4000)
    weights = rng.normal(size=4000)
    coefficients = rng.normal(size=basis.size)
    dense = basis.build_design(x, orders, included).to_matrix() * row_scales[:, None]
    design = basis.build_design(x, orders, included).scale_rows(row_scales)
    np.testing.assert_allclose(design.matvec(coefficients), dense @ coefficients, atol=1e-8)
    np.testing.assert_allclose(design.sum_weighted_rows(weights)[0], weights @ dense, atol=1e-8)
    assert "matrix" not in vars(design.dense_block)
