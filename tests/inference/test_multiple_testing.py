import numpy as np
from scipy import stats

from slopewise.inference.multiple_testing import HypothesisFamily


def test_q_values_with_equal_weights_match_benjamini_hochberg():
    p_values = np.random.default_rng(3).random(20) ** 3
    hypotheses = tuple((j,) for j in range(20))

    def compute_q_values(total_weight):
        return HypothesisFamily(hypotheses, p_values, p_values, np.ones(20), total_weight).compute_q_values()

    np.testing.assert_allclose(compute_q_values(20), stats.false_discovery_control(p_values))
    np.testing.assert_allclose(compute_q_values(30), stats.false_discovery_control(np.r_[p_values, np.ones(10)])[:20])
