"""Finish a linear quantile regression at the minimum of the exact check loss."""

from dataclasses import fields, replace
from typing import cast

import numpy as np
lazy from scipy.special import ndtr, ndtri

from slopewise.families.quantile import ExactQuantile, Quantile
from slopewise.families.residual_histogram import ResidualHistogram
from slopewise.fitting.equations import NormalEquations
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import refit_linearized

# A window for the density at a quantile reaches over at most this fraction of the nearer tail.
MAX_TAIL_FRACTION = 0.85
_MAX_ITERATIONS = 300
# The iteration ends at a step of this many squared standard errors.
_TOLERANCE = 1e-7


def convert_quantile_family[T: Quantile](family: Quantile, subclass: type[T]) -> T:
    """Return an instance of `subclass` with the fields of `family`."""
    return subclass(**{field.name: getattr(family, field.name) for field in fields(family)})


def minimize_check_loss(smoothed: Fit, residuals: ResidualHistogram) -> Fit:
    """Return the fit with the exact minimizer as its coefficients, and the `smoothed` fit's information."""
    family = cast(Quantile, smoothed.working_model.family)
    information = smoothed.gram[:-1, :-1]
    exact = _replace_family(smoothed, convert_quantile_family(family, ExactQuantile))
    for _ in range(_MAX_ITERATIONS):
        previous_coefficients = exact.solution.coefficients
        exact = refit_linearized(exact, exact.linear_predictor)
        step = exact.solution.coefficients - previous_coefficients
        if step @ information @ step < _TOLERANCE * smoothed.solution.noise_variance:
            break
    family = _restore_score_variance(family, residuals, exact.noise.row_count)
    smoothed = refit_linearized(_replace_family(smoothed, family), exact.linear_predictor)
    coefficients = exact.solution.coefficients
    # The equations move with the estimate, so that tests and intervals agree.
    gram = smoothed.gram.copy()
    gram[-1, :-1] = gram[:-1, -1] = information @ coefficients
    gram[-1, -1] += coefficients @ gram[-1, :-1] - smoothed.solution.coefficients @ smoothed.gram[-1, :-1]
    solution = replace(
        smoothed.solution, coefficients=coefficients, direction_coefficients=exact.solution.direction_coefficients
    )
    return replace(smoothed, equations=NormalEquations(gram), solution=solution)


def _replace_family(fit: Fit, family: Quantile) -> Fit:
    return replace(fit, working_model=replace(fit.working_model, family=family))


def _restore_score_variance(family: Quantile, residuals: ResidualHistogram, row_count: float) -> Quantile:
    """Rescale the density so that the smoothed score has the exact loss's variance, which smoothing lowers.

    The sparsity is estimated with Hall and Sheather's bandwidth.
    """
    level, z_score = family.level, ndtri(family.level)
    window = (1.5 * 1.96**2 * np.exp(-z_score * z_score) / (2 * np.pi) / (2 * z_score * z_score + 1) / row_count) ** (
        1 / 3
    )
    window = min(window, MAX_TAIL_FRACTION * family.tail_probability)
    low, quantile, high = residuals.compute_quantiles(level + window * np.array([-1, 0, 1]))
    score_variance = residuals.compute_mean(
        lambda r: (family.adjusted_level - ndtr((quantile - r) / family.bandwidth)) ** 2
    )
    score_sd = score_variance**0.5
    exact_sd = (level * (1 - level)) ** 0.5 * (high - low) / (2 * window)
    return replace(family, density=score_sd / max(exact_sd, score_sd / family.density))
