import numpy as np
import pytest
from scipy import stats

from slopewise.inference.tails import compute_chi_square_mixture_tail, compute_equality_p_value


@pytest.mark.parametrize("dof", [1, 4, 20])
@pytest.mark.parametrize("p_value", [0.9, 0.4, 0.05, 1e-4, 1e-12])
def test_saddlepoint_tail_matches_chi_square(dof, p_value):
    statistic = 3 * stats.chi2.isf(p_value, dof)
    assert compute_chi_square_mixture_tail(np.full(dof, 3.0), statistic) == pytest.approx(p_value, rel=0.1)


def test_saddlepoint_tail_matches_simulation_for_unequal_weights():
    weights = np.array([1, 0.4, 0.1, 0.02])
    draws = np.random.default_rng(0).normal(size=(200_000, 4)) ** 2 @ weights
    assert compute_chi_square_mixture_tail(weights, np.quantile(draws, 0.95)) == pytest.approx(0.05, rel=0.05)


def test_equality_test_of_two_groups_matches_t_test():
    expected = 2 * stats.t.sf(3 / 2**0.5, 12)
    assert compute_equality_p_value(np.array([0.0, 3.0]), np.eye(2), 12) == pytest.approx(expected)
