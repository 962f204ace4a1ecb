"""Each optimized routine against its direct formula, or against reference values from R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import slopewise as sw
from slopewise.reduction import candidates, local
from slopewise.reduction.kernels import compute_matern_kernel
from slopewise.reduction.mave import _fit_local_linear_regressions, update_mave_basis
from slopewise.reduction.response import assign_slice_labels
from slopewise.reduction.smoother import KernelSmoother
from slopewise.reduction.subspaces import (
    compute_rowwise_kronecker,
    orthonormalize_columns,
    sum_kronecker_products,
    whiten_predictors,
)

STORED_DIRECTORY = Path(__file__).parent / "stored"


@pytest.fixture
def whitened_data(rng):
    z = whiten_predictors(rng.normal(size=(60, 4))).z
    return z, np.round(z[:, 0] + z[:, 1] ** 2, 1)


@pytest.mark.parametrize(
    ("r_method", "model", "tolerance"),
    [
        ("sir", sw.SIR(2), 1e-10),
        ("save", sw.SAVE(2), 1e-10),
        ("phdy", sw.PHD(2), 1e-10),
        ("phdres", sw.PHD(2, residuals=True), 1e-10),
        # These differ from R's in bandwidths and slices.
        ("meanMAVE", sw.MAVE(2), 1e-3),
        ("csMAVE", sw.SlicedRegression(2), 1e-2),
    ],
)
def test_directions_match_r_reference(r_method, model, tolerance):
    sample = pd.read_csv(STORED_DIRECTORY / "sample.csv")
    directions = pd.read_csv(STORED_DIRECTORY / "directions.csv", index_col=0)
    model.fit(sample.drop(columns="y"), sample.y)
    assert sw.vector_correlation(model.components_, directions.loc[r_method]) > 1 - tolerance


def test_vector_correlation_is_the_product_of_cosines():
    rotated = np.array([[np.cos(0.3), 0, np.sin(0.3), 0], [0, np.cos(0.5), 0, np.sin(0.5)]])
    assert sw.vector_correlation([[2, 1], [0, 3]] @ rotated, np.eye(4)[:, :2]) == pytest.approx(
        np.cos(0.3) * np.cos(0.5)
    )
    with pytest.raises(sw.InputError, match="dependent"):
        sw.vector_correlation([[1, 0, 0], [2, 0, 0]], [1, 0, 0])


def test_tied_responses_share_a_slice():
    assert assign_slice_labels(np.array([0, 0, 0, 0, 0, 1, 2, 3, 4, 5]), 2).tolist() == [0] * 5 + [1] * 5


def test_directional_regression_is_the_mean_over_pairs_of_slices(whitened_data):
    z, y = whitened_data
    labels = assign_slice_labels(y, 4)
    expected = 0
    for a in range(4):
        for b in range(4):
            differences = (z[labels == a][:, None] - z[labels == b]).reshape(-1, 4)
            expected += (
                np.linalg.matrix_power(2 * np.eye(4) - differences.T @ differences / len(differences), 2)
                * len(differences)
                / 60**2
            )
    np.testing.assert_allclose(candidates.compute_directional_regression_matrix(z, labels), expected, atol=1e-12)


def test_contour_regression_is_the_mean_over_close_pairs(whitened_data):
    z, y = whitened_data
    i, j = np.triu_indices(60, 1)
    response_distances = np.abs(y[i] - y[j]).round(6)
    differences = (z[i] - z[j])[response_distances <= np.sort(response_distances)[176]]
    expected = np.linalg.matrix_power(2 * np.eye(4) - differences.T @ differences / len(differences), 2)
    np.testing.assert_allclose(candidates.compute_contour_regression_matrix(z, y, 0.1), expected, atol=1e-12)


def compute_cumulative_mean_matrix(x, y):
    means = (y <= y[:, None]) @ x / len(y)
    return means.T @ means / len(y)


def compute_two_slice_matrix(x, y):
    mean = x[y < np.median(y)].mean(axis=0)
    return np.outer(mean, mean)


def test_kernel_cumulative_and_polynomial_moments_match_their_definitions(whitened_data, reference_implementation):
    z, y = whitened_data
    np.testing.assert_allclose(
        candidates.compute_kir_matrix(z, y), reference_implementation.compute_kernel_matrix(z, y), atol=1e-12
    )
    np.testing.assert_allclose(candidates.compute_cume_matrix(z, y), compute_cumulative_mean_matrix(z, y), atol=1e-12)
    fitted = np.vander(y, 4) @ np.polyfit(y, z, 3)
    np.testing.assert_allclose(candidates.compute_pir_matrix(z, y, 3), fitted.T @ fitted / 60, atol=1e-10)


@pytest.mark.parametrize("reducer_class", [sw.AKIRE, sw.AIME, sw.KNNSIR])
@pytest.mark.parametrize(("order", "adaptive"), [(None, True), (3, False)])
def test_aggregate_methods_match_reference_implementation(
    reducer_class, order, adaptive, reference_implementation, simulate_index_model
):
    x, y, _ = simulate_index_model(1, 120, 10, 0)
    compute_local_matrix = {
        sw.AKIRE: reference_implementation.compute_kernel_matrix,
        sw.AIME: compute_cumulative_mean_matrix,
        sw.KNNSIR: compute_two_slice_matrix,
    }[reducer_class]
    expected = reference_implementation.aggregate_directions(
        x, y, 2, compute_local_matrix, order, rounds=11 if adaptive else 0
    )
    model = reducer_class(2, krylov_order=order or "auto", adaptive=adaptive).fit(x, y)
    assert sw.vector_correlation(model.components_, expected) > 1 - 1e-9


@pytest.mark.parametrize("scale", [0.1, 1, 2, 4])
def test_krylov_order_rule_matches_explicit_eigenvalue_ratios(scale, reference_implementation, rng):
    errors = []
    for _ in range(100):
        covariance = scale * np.cov(rng.normal(size=(6, 24)))
        start_vector = orthonormalize_columns(rng.normal(size=(6, 1)))[:, 0].copy()
        expected = reference_implementation.compute_envelope_direction(covariance, start_vector)
        errors.append(1 - sw.vector_correlation(local.compute_krylov_direction(covariance, start_vector, 0), expected))
    # The shortcut that skips the SVD may, rarely, count one ratio too many.
    assert np.quantile(errors, 0.95) < 1e-10 and max(errors) < 1e-4


def test_early_terminating_krylov_sequence_gives_exact_solution():
    covariance = np.diag([1.0, 1, 4, 4, 9])
    start_vector = np.array([0.6, 0, 0.8, 0, 0])
    assert (
        sw.vector_correlation(local.compute_krylov_direction(covariance, start_vector, 0), [0.6, 0, 0.2, 0, 0])
        > 1 - 1e-12
    )


def test_mave_update_matches_least_squares_over_all_pairs(whitened_data):
    z, y = whitened_data
    basis = np.eye(4)[:, :2]
    (fit,) = _fit_local_linear_regressions(z @ basis, y[:, None], z @ basis / 0.7)
    sqrt_weights = np.sqrt(fit.weights)
    design = np.einsum("ij,ijp,ia->ijpa", sqrt_weights, z - (fit.weights @ z)[:, None], fit.slopes[:, :, 0]).reshape(
        -1, 8
    )
    expected = np.linalg.lstsq(design, (sqrt_weights * (y - fit.target_means)).ravel())[0].reshape(4, 2)
    assert sw.vector_correlation(update_mave_basis(z, y[:, None], basis, 0.7), expected) > 1 - 1e-8


def test_smoother_gradient_matches_true_gradient(rng):
    u = rng.uniform(-2, 2, size=(1500, 2))
    smoother = KernelSmoother(u, np.array([[1, 0.3], [0, 0.8]]), 60, rng.uniform(0.5, 2, 1500))
    fit = smoother.fit((np.sin(u[:, 0]) * u[:, 1])[:, None])
    expected = np.column_stack([np.cos(u[:, 0]) * u[:, 1], np.sin(u[:, 0])])
    assert np.abs(smoother.compute_gradients(fit.coefficients)[:, 0] - expected).mean() < 0.02


def test_compiled_kernel_matches_matern_formula(rng):
    points = rng.normal(size=(200, 3)) * 10 ** rng.uniform(-2, 2, (200, 1))
    center_indices = np.arange(0, 200, 7)
    s = cdist(points[center_indices], points)
    expected = (1 + s + s**2 / 3) * np.exp(-s), (1 + s) * np.exp(-s)
    np.testing.assert_allclose(compute_matern_kernel(points.T.copy(), center_indices), expected, rtol=0, atol=3e-12)


def test_smoother_matches_dense_hat_matrix(rng):
    u = rng.normal(size=(80, 2))
    weights = rng.uniform(0.5, 2, 80)
    columns = rng.normal(size=(80, 3))
    y = np.sin(u[:, :1]) + 0.1 * columns[:, :1]
    smoother = KernelSmoother(u, np.array([[1, 0.3], [0, 0.8]]), 12, weights)
    fit = smoother.fit(y)
    design = np.column_stack([np.ones(80), smoother.design]) * np.sqrt(weights)[:, None]
    hat_matrix = design * np.r_[1 / weights.sum(), fit.inverse_eigenvalues[:, 0]] @ design.T
    np.testing.assert_allclose(
        smoother.compute_hat_quadratic_form(columns, fit.inverse_eigenvalues[:, 0]), columns.T @ hat_matrix @ columns
    )
    sqrt_weights = np.sqrt(weights)[:, None]
    np.testing.assert_allclose(
        fit.loo_residuals, (y - hat_matrix @ (sqrt_weights * y) / sqrt_weights) / (1 - hat_matrix.diagonal()[:, None])
    )
    np.testing.assert_allclose(
        smoother.compute_mean_feature_gradients(), smoother.compute_gradients(np.eye(12)).mean(axis=0), atol=1e-10
    )


def test_kronecker_products_match_numpy(rng):
    x, g = rng.normal(size=(9, 4)), rng.normal(size=(9, 3))
    expected = np.array(list(map(np.kron, x, g, strict=True)))
    np.testing.assert_allclose(compute_rowwise_kronecker(x, g), expected)
    np.testing.assert_allclose(sum_kronecker_products(x, g[:, :, None] * g[:, None]), expected.T @ expected)
