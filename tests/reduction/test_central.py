"""The default reducer on simulated data with a known central subspace."""

import numpy as np
import pytest

import slopewise as sw
from slopewise import vector_correlation


@pytest.mark.parametrize("model_number", range(1, 7))
def test_paper_models_are_recovered_with_correct_dimension(model_number, simulate_index_model):
    x, y, basis = simulate_index_model(model_number, 400, 10, 500)
    fit = sw.CentralSubspace().fit(x, y)
    assert fit.n_components_ == basis.shape[1]
    assert vector_correlation(fit.components_, basis) > 0.92


@pytest.mark.parametrize(
    ("dimension", "simulate_response"),
    [
        (1, lambda u, rng: np.exp(u[0]) * rng.normal(size=600)),
        (1, lambda u, rng: u[0]),
        (1, lambda u, rng: np.maximum(u[0] + 0.3 * rng.normal(size=600), 0)),
        (2, lambda u, rng: u[0] * u[1] > 0),
        (2, lambda u, rng: u[0] + u[1] ** 2 + 0.3 * rng.standard_cauchy(600)),
        (2, lambda u, rng: 4 * u[0] + 0.3 * np.exp(u[1]) * rng.normal(size=600)),
    ],
    ids=["scale", "noiseless", "censored", "exclusive or", "outliers", "scale with a strong mean effect"],
)
def test_dense_directions_are_recovered_for_each_effect_type(dimension, simulate_response, rng):
    x = rng.uniform(-1.7, 1.7, size=(600, 8))
    basis = np.linalg.qr(rng.normal(size=(8, dimension)))[0]
    fit = sw.CentralSubspace().fit(x, simulate_response((x @ basis).T, rng))
    assert fit.n_components_ == dimension
    assert vector_correlation(fit.components_, basis) > 0.97


def test_predictor_affecting_only_response_correlation_is_recovered(rng):
    x = rng.normal(size=(800, 5))
    shared_noise, independent_noise = rng.normal(size=(2, 800))
    y = np.column_stack([shared_noise, np.tanh(x[:, 2]) * shared_noise + independent_noise / np.cosh(x[:, 2])])
    assert vector_correlation(sw.CentralSubspace().fit(x, y).components_, np.eye(5)[2]) > 0.95


def test_pure_noise_gives_one_direction_with_a_note(rng):
    fit = sw.CentralSubspace().fit(rng.normal(size=(300, 6)), rng.normal(size=300))
    assert fit.n_components_ == 1 and "better than chance" in str(fit)


def test_selected_dimension_can_equal_predictor_count(rng):
    x = rng.normal(size=(300, 2))
    assert sw.CentralSubspace().fit(x, x[:, 0] * x[:, 1] + 0.1 * rng.normal(size=300)).n_components_ == 2


def test_shrinkage_improves_accuracy_for_sparse_directions(simulate_index_model):
    x, y, basis = simulate_index_model(3, 200, 20, 500)
    shrunk, unshrunk = (sw.CentralSubspace(2, shrink=shrink).fit(x, y).components_ for shrink in (True, False))
    assert vector_correlation(shrunk, basis) > vector_correlation(unshrunk, basis) > 0.7


@pytest.mark.parametrize("reducer_class", [sw.CentralSubspace, sw.AKIRE])
def test_accuracy_improves_with_row_count(reducer_class, simulate_index_model):
    x, y, basis = simulate_index_model(2, 12_000, 10, 500)
    small_sample_correlation, large_sample_correlation = (
        vector_correlation(reducer_class(2).fit(x[:n], y[:n]).components_, basis) for n in (600, 12_000)
    )
    assert large_sample_correlation > max(small_sample_correlation, 0.99)


def test_blockwise_refinement_is_independent_of_thread_count(simulate_index_model):
    x, y, _ = simulate_index_model(3, 11_000, 10, 500)
    serial, threaded = (sw.CentralSubspace(2, n_jobs=n_jobs).fit(x, y) for n_jobs in (1, 2))
    np.testing.assert_array_equal(serial.components_, threaded.components_)


def test_search_is_robust_to_rare_levels_with_large_effects(benchmark_datasets):
    predictors = benchmark_datasets.encode_columns(benchmark_datasets.load_table("ames")[0])
    samples = [benchmark_datasets.simulate_response(predictors, "trend", seed, 2000) for seed in range(6)]
    correlations = [vector_correlation(sw.CentralSubspace(1).fit_transform(x, y), x @ basis) for x, y, basis in samples]
    assert np.mean(correlations) > 0.9
