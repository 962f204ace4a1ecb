"""A bound on the p-value of a predictor's effect from Wald tests of its summaries, so that tests and intervals agree.

The score test takes its variance from the null model's residuals. Where the effect is much larger than the noise in a
few rows, those residuals grow with it, and the test can fail to reject although an interval clearly excludes zero.
"""

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.inference.drift import is_season
from slopewise.terms.anova import AnovaBasis

# Each p-value is multiplied by this, as in a Bonferroni bound.
_BONFERRONI_FACTOR = 100.0
# Wald p-values are inaccurate far in the tail, so the bound is never below this.
MIN_P_VALUE_BOUND = 0.01
# Wald p-values are also inaccurate if the sandwich rests on fewer rows than this.
_MIN_ROW_COUNT = 30


def compute_effect_summary_gradients(basis: AnovaBasis, predictor_index: int) -> np.ndarray:
    """Compute the gradients of a main effect's summaries in the coefficients, of shape (summaries, basis.size).

    A numeric predictor's summaries are the change between its quartiles and the average slope. A categorical
    predictor's are the differences between each level and the mean over the rows. A season has none, since the
    coefficients' covariance does not allow for drift.
    """
    term = basis.main_effects[predictor_index]
    counts = term.data.counts
    if counts.sum() - counts.max() < _MIN_ROW_COUNT or is_season(basis, predictor_index):
        return np.empty((0, basis.size))
    is_observed = counts > 0
    values = term.data.values[is_observed]
    proportions = counts[is_observed] / counts.sum()
    identity = np.eye(term.size)
    if term.is_numeric:
        quartiles = values[np.searchsorted(proportions.cumsum(), [0.25, 0.75])]
        endpoints = quartiles if np.ptp(quartiles) else values[[0, -1]]
        lower_row, upper_row = term.evaluate_functions(endpoints, identity)
        gradients = np.array([upper_row - lower_row, proportions @ term.evaluate_functions(values, identity, 1)])
    else:
        design = term.evaluate_functions(values, identity)
        gradients = (design - proportions @ design)[counts[is_observed] >= _MIN_ROW_COUNT]
    return basis.embed_main_functions({predictor_index: gradients.T}).T


def compute_p_value_bound(summaries: Estimates, curvature_p_value: float) -> float:
    """Compute an upper bound on an effect's p-value from its `summaries` and the test of its curvature."""
    multiplicity = max(len(summaries.value) / 2, 1)
    wald_p_value = multiplicity * summaries.compute_p_values()[summaries.se > 0].min(initial=1.0)
    return float(max(_BONFERRONI_FACTOR * min(wald_p_value, curvature_p_value), MIN_P_VALUE_BOUND))
