import numpy as np
import pytest
from numpy.testing import assert_allclose

import slopewise as sw
from benchmarks.paper import literal


def compute_posterior_slope_sd(model, x, at, q):
    """Compute the posterior standard deviation of the slope in the first predictor at the rows `at`.

    The prior is the Gaussian process whose posterior mean is the estimate. `q` is the interaction order.
    """
    ridge = len(x) * model.penalty_
    beta = (1,) + (0,) * (x.shape[1] - 1)
    step = 1e-5 * np.eye(x.shape[1])[0]
    prior_variance = (
        literal.evaluate_kernel(at, at + step, 2, q, beta) - literal.evaluate_kernel(at, at - step, 2, q, beta)
    ).diagonal() / 2e-5
    cross_covariance = literal.evaluate_kernel(at, x, 2, q, beta)
    variance_reduction = np.einsum(
        "ij,ji->i",
        cross_covariance,
        np.linalg.solve(literal.evaluate_kernel(x, x, 2, q) + ridge * np.eye(len(x)), cross_covariance.T),
    )
    return np.sqrt(model.noise_variance_ / ridge * (prior_variance - variance_reduction))


@pytest.mark.parametrize(("n", "column_count", "q"), [(12, 1, 1), (200, 1, 1), (40, 3, 3), (300, 3, 2), (60, 10, 2)])
def test_standard_errors_match_gaussian_process_posterior(make_sample, monkeypatch, n, column_count, q):
    # Use the model-based covariance alone, with no weight on the residuals and no bias correction.
    monkeypatch.setattr("slopewise.covariance.coefficients._MODEL_PRIOR_ROW_COUNT", 1e12)
    monkeypatch.setattr("slopewise.models.kernel_fit._UNDERSMOOTHING_FACTOR", 1.0)
    x, y = make_sample(n, column_count)
    at = 0.01 + 0.98 * make_sample(30, column_count, seed=1)[0]
    x[:, 0] *= 0.7  # so that some points lie far from any row
    model = sw.KernelANOVA(q, bounds=(0, 1)).fit(x, y)
    assert_allclose(model.derivative(0, at=at).se, compute_posterior_slope_sd(model, x, at, q), rtol=0.06)


def test_series_sums_to_the_kernel_also_outside_the_bounds(make_sample):
    x, y = make_sample(30, 2)
    basis = sw.KernelANOVA().fit(x, y).model_.fit.basis
    at = 2 * make_sample(20, 2, seed=1)[0] - 0.5
    for orders in ({}, {0: 1}, {0: 1, 1: 1}):
        design = basis.build_design(at, orders).dense_matrix
        assert_allclose(design[:, 30:] @ basis.build_design(x, {}).dense_matrix[:, 30:].T, design[:, :30], atol=3e-5)


def test_intervals_and_bands_reach_nominal_coverage(make_sample):
    pointwise, bands = [], []
    for seed in range(20):
        x, y = make_sample(100, 2, seed)
        model = sw.KernelANOVA().fit(x, y)
        slope = model.derivative(0)
        true_slope = 4 * np.cos(4 * x[:, 0]) * (1 + x[:, 1])
        pointwise.append(np.mean((slope.lower < true_slope) & (true_slope < slope.upper)))
        curve = model.curve(0, at={1: 0.5})
        bands.append(np.all(np.abs(curve.estimate - 6 * np.cos(4 * curve.x)) < curve.upper - curve.estimate))
    assert np.mean(pointwise) > 0.93
    assert np.mean(bands) >= 0.9


def test_intervals_cover_despite_boundary_bias(make_sample):
    covered = []
    for seed in range(30):
        x, _ = make_sample(300, 1, seed)
        y = np.log(x[:, 0] + 0.1) + 0.3 * np.random.default_rng([seed, 1]).normal(size=300)
        average = sw.KernelANOVA().fit(x, y).average_slope(0)
        covered.append(average.lower < np.mean(1 / (x + 0.1)) < average.upper)
    assert np.mean(covered) >= 0.8


def test_clusters_change_standard_error_but_not_estimate():
    rng = np.random.default_rng(0)
    labels = rng.permutation(300) % 30
    x = rng.random((30, 1))[labels] + 0.01 * rng.random((300, 1))
    y = 2 * x[:, 0] + rng.normal(size=30)[labels] + 0.3 * rng.normal(size=300)
    baseline, clustered = (
        sw.KernelANOVA(penalty=1e-3).fit(x, y, clusters=clusters).average_slope(0) for clusters in (None, labels)
    )
    assert clustered.estimate == pytest.approx(baseline.estimate)
    assert clustered.se == pytest.approx((12 / 30) ** 0.5, rel=0.35)  # that of a line through 30 points, not 300


def test_score_test_is_invariant_to_response_shift_and_penalty(make_sample):
    x, y = make_sample(150)
    baseline, shifted = sw.KernelANOVA().fit(x, y), sw.KernelANOVA(penalty=10.0).fit(x, y + 1000)
    assert baseline.test(0).p_value < 1e-6
    assert shifted.test(2).p_value == pytest.approx(baseline.test(2).p_value, rel=1e-3)


def test_table_includes_nonlinearity_tests_only_from_order_three(make_sample):
    second, third = (sw.KernelANOVA(order=m).fit(*make_sample(200)).tests() for m in (2, 3))
    assert second.kind.tolist() == ["effect"] * 3 + ["interaction"] * 3
    assert {row.wrt for row in third if row.selected} >= {(0,), (1,), (0, 0), (0, 1)}
