"""The random walk in the null model of a season's test.

A trend is limited to few degrees of freedom, so it leaves out drift at the season's frequencies. The variance of that
drift is estimated from the frequencies between the season's harmonics.
"""

from dataclasses import replace

import numpy as np

from slopewise.smoothing.penalized_least_squares import compute_log_evidence
from slopewise.smoothing.selection import NoiseModel
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.cyclic import Cyclic
from slopewise.terms.smooth import Trend

# The largest prior standard deviation of the first cosine, over that of the noise. The functions are multiplied by it,
# so that their prior precision is at least 1, below which a column counts as unpenalized.
_MAX_DRIFT_SD = 100.0


def find_trends(basis: AnovaBasis) -> dict[int, Trend]:
    """Find the trends of the seasonal terms of `basis`, by predictor index."""
    return {j: term for j, term in basis.main_effects.items() if isinstance(term, Trend)}


def is_season(basis: AnovaBasis, predictor_index: int) -> bool:
    """Return whether a predictor is cyclic in a model with a trend, so that its test must allow for drift."""
    return isinstance(basis.main_effects[predictor_index], Cyclic) and bool(find_trends(basis))


def build_random_walk_functions(trend: Trend) -> np.ndarray:
    """Project multiples of cos(πku)/k on the B-splines of `trend`, for k = 1, 2, ... and u from 0 to 1 over its range.

    With independent coefficients of equal variance they are the Karhunen–Loève expansion of a centered Brownian motion.
    """
    frequencies = np.arange(1, len(trend.knots))
    positions = np.linspace(0, 1, 4 * trend.size)
    design = trend.evaluate_functions(trend.data.values[0] + trend.data.span * positions, np.eye(trend.size))
    cosines = _MAX_DRIFT_SD * np.cos(np.pi * np.outer(positions, frequencies)) / frequencies
    return np.linalg.lstsq(design, cosines)[0]


def estimate_drift_precision(reduced_gram: np.ndarray, unpenalized_count: int, noise: NoiseModel) -> float:
    """Estimate 1/τ, the prior precision of the random walk's coefficients.

    `reduced_gram` is the Gram matrix of [random walk, response], with the null model and the season integrated out;
    `unpenalized_count` of their columns are unpenalized. τ maximizes √τ times the restricted likelihood. Few
    frequencies determine τ, so the likelihood alone often peaks at zero under drift that can pass for a season.
    """
    noise = replace(noise, absorbed_dof=min(noise.absorbed_dof + unpenalized_count, noise.row_count - 1))

    def compute_log_posterior(precision: float) -> float:
        precisions = np.full(len(reduced_gram) - 1, precision)
        prior_normalization = np.log(precisions).sum() / 2  # which `compute_log_evidence` omits
        return compute_log_evidence(reduced_gram, precisions, noise) + prior_normalization - np.log(precision) / 2

    return float(max(np.geomspace(1, 1e13, 100), key=compute_log_posterior))
