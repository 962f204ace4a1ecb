import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import slopewise as sw
from benchmarks.paper import literal
from slopewise.smoothing.kernel_ridge import ReweightedRidgeSolver

METHOD = "weighted-bootstrap"


@pytest.fixture(scope="module")
def model(make_sample):
    return sw.KernelANOVA().fit(*make_sample(120))


# The smallest penalty nearly interpolates, so both conjugate gradients and single precision fail there.
@pytest.mark.parametrize("penalty", [1e-3, 1e-6, 1e-10])
@pytest.mark.parametrize("two_point", [False, True])
@pytest.mark.parametrize(("q", "beta"), [(3, (1, 0, 0)), (2, (1, 0, 0)), (2, (0, 1, 1))])
def test_draws_match_reference_algorithm(make_sample, penalty, two_point, q, beta):
    x, y = make_sample(100)
    rng = np.random.default_rng(1)
    weights = 2.0 * rng.integers(2, size=(8, 100)) if two_point else rng.exponential(size=(8, 100))
    points = rng.random((9, 60, 3))
    statistic, draws = literal.run_algorithm_1(x, y, 2, q, beta, penalty, weights, points)
    model = sw.KernelANOVA(q, 2, penalty, (0, 1)).fit(x, y)
    wrt = np.flatnonzero(beta).tolist()
    test = model.test(
        wrt, METHOD, 8, 60, weights=literal.make_replay_sampler(weights), density=literal.make_replay_sampler(points)
    )
    assert_allclose([test.statistic, *test.draws], [statistic, *draws], rtol=1e-7)


def test_cluster_bootstrap_weight_multiplies_sample_weights(make_sample):
    x, y = make_sample(60)
    rng = np.random.default_rng(1)
    labels = np.arange(60) % 12
    sample_weight = rng.uniform(0.5, 2, 60)
    weights, points = rng.exponential(size=(1, 12)), rng.random((2, 10, 3))
    model = sw.KernelANOVA(penalty=1e-4, bounds=(0, 1)).fit(x, y, sample_weight, clusters=labels)
    test = model.test(
        0, METHOD, 1, 10, weights=literal.make_replay_sampler(weights), density=literal.make_replay_sampler(points)
    )
    gram = literal.evaluate_kernel(x, x, 2, 2)
    sample_weight = sample_weight / sample_weight.mean()
    reweighted = literal.solve_coefficients(gram, y, 1e-4, sample_weight * weights[0, labels])
    coefficient_change = reweighted - literal.solve_coefficients(gram, y, 1e-4, sample_weight)
    assert test.draws[0] == pytest.approx(
        np.abs(literal.evaluate_kernel(points[1], x, 2, 2, (1, 0, 0)) @ coefficient_change).max()
    )


def test_bootstrap_solves_are_reused_across_derivatives(make_sample, monkeypatch):
    solve_counts = []
    compute_changes = ReweightedRidgeSolver.compute_coefficient_changes

    def count_solves(solver, weights):
        solve_counts.append(len(weights))
        return compute_changes(solver, weights)

    monkeypatch.setattr(ReweightedRidgeSolver, "compute_coefficient_changes", count_solves)
    model = sw.KernelANOVA().fit(*make_sample())
    last_test = [model.test(wrt, METHOD, 200, 20) for wrt in (0, 1, (0, 1))][-1]
    assert sum(solve_counts) == 200
    assert_array_equal(last_test.draws, sw.KernelANOVA().fit(*make_sample()).test((0, 1), METHOD, 200, 20).draws)
    assert not np.allclose(model.test((0, 1), METHOD, 200, 20, weights="rademacher").draws, last_test.draws)


def test_draws_depend_on_seed_and_scale_with_x_unit(make_sample):
    x, y = make_sample()
    runs = [(0, x), (0, 1e9 * x), (1, x)]
    baseline, scaled, reseeded = (
        sw.KernelANOVA(random_state=seed).fit(data, y).test(2, METHOD, 50) for seed, data in runs
    )
    assert_allclose(scaled.draws * 1e9, baseline.draws, rtol=1e-4)
    assert scaled.p_value == baseline.p_value
    assert not np.allclose(reseeded.draws, baseline.draws)


def test_rejection_agrees_with_the_p_value(model):
    p_value = model.test(2, METHOD, 100, 50).p_value
    assert 0.02 < p_value < 0.98
    assert model.test(2, METHOD, 100, 50, alpha=p_value).reject
    assert not model.test(2, METHOD, 100, 50, alpha=p_value - 0.001).reject


@pytest.mark.parametrize("weights", ["rademacher", stats.poisson(1)])
def test_unit_variance_weight_distributions_agree_at_low_leverage(make_sample, weights):
    model = sw.KernelANOVA(penalty=1e-2).fit(*make_sample(300, 1))
    expected = model.test(0, METHOD).draws.mean()
    assert model.test(0, METHOD, weights=weights).draws.mean() == pytest.approx(expected, rel=0.12)


def test_density_sets_evaluation_points(make_sample):
    x, _ = make_sample(60, 1)
    model = sw.KernelANOVA(penalty=1e-8, bounds=(0, 2)).fit(x, x[:, 0] ** 2)
    empirical, uniform = (
        model.test(0, METHOD, 5, 3000, density=density).statistic for density in ("empirical", "uniform")
    )
    assert empirical == pytest.approx(model.derivative(0).estimate.max())
    assert uniform == pytest.approx(model.derivative(0, at=np.linspace(0, 2, 999)[:, None]).estimate.max(), rel=1e-3)


def test_weights_of_the_wrong_variance_warn(model):
    with pytest.warns(UserWarning, match="variance 0.33"):
        model.test(0, METHOD, weights=stats.uniform(0, 2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_draws": 0}, "n_draws is 0"),
        ({"n_draws": 10**9}, "n_draws"),
        ({"n_points": 2.5}, "n_points is 2.5"),
        ({"alpha": 5}, "alpha is 5"),
        ({"weights": "normal"}, "'exponential'"),
        ({"weights": stats.norm(1)}, "negative"),
        ({"weights": lambda rng, size: np.ones(3)}, "120 numbers"),
        ({"density": "grid"}, "'empirical'"),
        ({"density": lambda rng, size: rng.random((3, 3))}, "500 rows"),
    ],
)
def test_invalid_argument_is_named_in_error(model, settings, message):
    with pytest.raises(sw.InputError, match=message):
        model.test(0, METHOD, **settings)


def test_spline_bootstrap_error_recommends_kernel_anova(make_sample):
    with pytest.raises(sw.InputError, match="KernelANOVA"):
        sw.SplineANOVA().fit(*make_sample()).test(0, METHOD)


def test_result_prints_tabulates_and_plots(model):
    test = model.test(0, METHOD, 40, 30)
    assert "does not depend on x0" in str(test)
    assert test.to_frame().loc[0, ["n_draws", "n_points", "reject"]].tolist() == [40, 30, True]
    ax = test.plot(Figure().subplots())
    assert sum(bar.get_height() for bar in ax.patches) == 40
    assert [line.get_xdata()[0] for line in ax.lines] == [test.critical_value, test.statistic]
