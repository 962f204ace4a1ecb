import numpy as np
from scipy import stats

from slopewise.covariance.estimates import Estimates


def test_band_over_independent_estimates_matches_sidak():
    margin = Estimates(np.zeros(30), np.eye(30), 1e6).compute_simultaneous_margin(0.95, seed=0)
    np.testing.assert_allclose(margin, stats.norm.ppf((1 + 0.95 ** (1 / 30)) / 2), rtol=0.02)
