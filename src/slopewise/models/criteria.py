"""Likelihood-based measures of fit, and the suggestion of a family for a skewed response."""

from dataclasses import dataclass

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache
from slopewise.families.family import Family
from slopewise.fitting.training import TrainingData
from slopewise.models.surface import Surface

# Another family is suggested only if the residuals' skewness is at least this.
_MIN_SKEWNESS = 1.0
# Residuals are heteroscedastic if their SD grows by this factor from the lowest to the highest tercile of the fit.
_MIN_DEVIATION_RATIO = 1.5
# The largest value that is a small count.
_MAX_SMALL_COUNT = 5
# An integer response is treated as counts if more than this fraction of its values are small counts.
_MIN_SMALL_COUNT_FRACTION = 0.05


@dataclass(frozen=True)
class FitCriteria:
    """The fraction of the null deviance that a fit explains, and its conditional AIC."""

    explained_deviance: float
    aic: float

    @classmethod
    def from_surface(cls, surface: Surface, training: TrainingData, family: Family, edf: float) -> FitCriteria:
        rows, profile = training.rows, training.profile
        link_scale_surface = surface.link_scale_view
        null_mean = family.fit_null_model(rows, profile)

        @ChunkCache
        def compute_mean(chunk: Chunk) -> np.ndarray:
            eta = link_scale_surface.evaluate(chunk.x, {}).value
            mean = family.link.integrate_mean(eta, surface.compute_posterior_variance(chunk.x))
            return family.clip_mean(mean, family.variance_margin)

        def sum_deviances(chunk: Chunk) -> np.ndarray:
            means = compute_mean(chunk), np.full(len(chunk), null_mean)
            return np.array([chunk.weights @ family.compute_deviance(mean, chunk) for mean in means])

        residual_deviance, null_deviance = rows.map_reduce(sum_deviances) / profile.total_weight + 1e-300
        log_density_sum = rows.map_reduce(
            lambda chunk: chunk.weights @ family.compute_log_density(compute_mean(chunk), chunk, residual_deviance)
        )
        log_likelihood = log_density_sum * profile.row_count / profile.total_weight
        parameter_count = edf + family.parameter_count
        return cls(float(1 - residual_deviance / null_deviance), float(2 * parameter_count - 2 * log_likelihood))


def suggest_family(surface: Surface, training: TrainingData) -> str:
    """Return the name of a better family for a least-squares fit to a skewed non-negative response, or ""."""
    profile = training.profile
    y, min_response = profile.sample.y, profile.minimum[-1]
    if not training.family.is_least_squares or min_response < 0 or len(y) < 30 or profile.has_binary_response:
        return ""
    fitted = surface.evaluate(profile.sample.x, {}).value
    residuals = (y - fitted)[np.argsort(fitted, kind="stable")]
    residual_sd = residuals.std()
    if residual_sd <= 1e-6 * y.std():
        return ""
    skewness = np.mean((residuals - residuals.mean()) ** 3) / residual_sd**3
    lower_tercile_sd, _, upper_tercile_sd = (tercile.std() for tercile in np.array_split(residuals, 3))
    is_homoscedastic = upper_tercile_sd < _MIN_DEVIATION_RATIO * lower_tercile_sd
    if skewness < _MIN_SKEWNESS or (is_homoscedastic and y.mean() > 2 * residual_sd):
        return ""
    is_small = y <= _MAX_SMALL_COUNT
    if not np.any(y % 1) and np.mean(is_small) > _MIN_SMALL_COUNT_FRACTION and np.any((y > 0) & is_small):
        return "negative-binomial"
    return "tweedie" if min_response == 0 else "gamma"
