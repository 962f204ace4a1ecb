"""A location-scale model, y = location(x) + scale(x)·ε, from which quantile regression starts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache, ChunkedRows
from slopewise.families.residual_histogram import ResidualHistogram
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.level_leverage import find_level_leverage
from slopewise.fitting.linear_predictor import LinearPredictor, RowFunction
from slopewise.fitting.point_masses import PointMass
from slopewise.fitting.scale import NoiseScale, fit_noise_scale, select_variance_terms
from slopewise.fitting.training import TrainingData

# A row with more leverage than this has almost no residual.
_MAX_LEVERAGE = 0.8


@dataclass(frozen=True)
class _AdjustedResiduals:
    """The residuals y − `center` − `location`, divided by √(1 − `leverage`) if that is given."""

    center: float
    location: LinearPredictor
    leverage: RowFunction | None

    def compute_inflation(self, chunk: Chunk) -> np.ndarray:
        leverage = self.leverage(chunk) if self.leverage else np.zeros(len(chunk))
        return (1 - np.minimum(leverage, _MAX_LEVERAGE)) ** -0.5

    def find_informative_rows(self, chunk: Chunk) -> np.ndarray:
        """Return a mask of the rows whose residuals show their error, as that of a level's only row does not."""
        return self.leverage(chunk) < _MAX_LEVERAGE if self.leverage else np.ones(len(chunk), bool)

    def __call__(self, chunk: Chunk) -> np.ndarray:
        residuals = chunk.y - self.center - self.location.evaluate(chunk)
        return residuals * self.compute_inflation(chunk) if self.leverage else residuals


@dataclass(frozen=True)
class LocationScaleFit:
    """A `fit` of the mean or the median, the errors' scale about it, and the standardized `residuals`."""

    fit: Fit
    row_scale: RowFunction
    typical_scale: float
    residuals: ResidualHistogram
    # Each row's leverage on its levels' effects, if many small levels absorb part of its error.
    leverage: RowFunction | None

    @classmethod
    def from_location_fit(cls, fit: Fit, training: TrainingData, point_masses: list[PointMass]) -> Self:
        leverage = find_level_leverage(fit)
        residuals = _AdjustedResiduals(fit.working_model.center, fit.linear_predictor, leverage)
        terms = {} if fit.is_exact else select_variance_terms(fit, len(training.columns))
        min_scale = 1e-9 * (training.profile.maximum[-1] - training.profile.minimum[-1])
        scale_residuals: RowFunction = residuals
        if point_masses or leverage:
            scale_residuals = _impute_absolute_residuals(fit.rows, residuals, point_masses, min_scale)
        # A predictor that is in the scale by chance would move the smoothed quantile, and seem to matter.
        scale = fit_noise_scale(
            fit.rows, fit.linear_predictor.evaluate, scale_residuals, terms, fit.noise, min_scale, select_terms=True
        )
        row_scale = ChunkCache(partial(_evaluate_scale, scale, fit.linear_predictor))

        def bin_residuals(chunk: Chunk) -> ResidualHistogram:
            weights = chunk.weights * residuals.find_informative_rows(chunk)
            return ResidualHistogram.from_residuals(residuals(chunk) / row_scale(chunk), weights)

        return cls(fit, row_scale, scale.unit, fit.rows.map_reduce(bin_residuals), leverage)

    def refit_weighted_mean(self) -> Fit:
        """Refit a mean with the inverse variances of this scale as weights."""
        precision = partial(_compute_relative_precision, self.row_scale, self.typical_scale)
        fit = self.fit
        return fit_irls(fit.basis, replace(fit.working_model, precision=precision), fit.rows, fit.noise, fit)

    def make_quantile_function(self, error_quantile: float) -> RowFunction:
        """Return each row's location plus `error_quantile` times its scale, without the working model's center."""
        return partial(_predict_quantile, self.fit.linear_predictor, self.row_scale, error_quantile)

    def make_one_step_start(self, error_quantile: float) -> RowFunction:
        """Return the `start_values` of `OneStepQuantile`: each row's η, residual and step length."""
        residuals = _AdjustedResiduals(self.fit.working_model.center, self.fit.linear_predictor, self.leverage)
        return ChunkCache(partial(_compute_one_step_start, residuals, self.row_scale, error_quantile))


def _evaluate_scale(scale: NoiseScale, location: LinearPredictor, chunk: Chunk) -> np.ndarray:
    return scale(chunk.x, location.evaluate(chunk))


def _compute_relative_precision(row_scale: RowFunction, typical_scale: float, chunk: Chunk) -> np.ndarray:
    return (typical_scale / row_scale(chunk)) ** 2


def _predict_quantile(
    location: LinearPredictor, row_scale: RowFunction, error_quantile: float, chunk: Chunk
) -> np.ndarray:
    return location.evaluate(chunk) + error_quantile * row_scale(chunk)


def _compute_one_step_start(
    residuals: _AdjustedResiduals, row_scale: RowFunction, error_quantile: float, chunk: Chunk
) -> np.ndarray:
    eta = residuals.center + _predict_quantile(residuals.location, row_scale, error_quantile, chunk)
    # A change in the scale moves a residual by only (1 − leverage) of itself, so the step is lengthened.
    step_length = residuals.compute_inflation(chunk)
    return np.array([eta, residuals(chunk) - error_quantile * row_scale(chunk), step_length])


def _impute_absolute_residuals(
    rows: ChunkedRows, residuals: _AdjustedResiduals, point_masses: list[PointMass], min_scale: float
) -> RowFunction:
    """Return absolute residuals in which uninformative rows also get the other rows' geometric mean.

    A fit can interpolate a whole point mass or a level's only row, which says nothing of the errors there.
    """
    point_mass_value = point_masses[0].value if point_masses else np.nan

    def find_informative_rows(chunk: Chunk) -> np.ndarray:
        return residuals.find_informative_rows(chunk) & (chunk.y != point_mass_value)

    def sum_log_residuals(chunk: Chunk) -> np.ndarray:
        absolute_residuals = np.abs(residuals(chunk)[find_informative_rows(chunk)])
        return np.array([np.log(absolute_residuals + min_scale).sum(), len(absolute_residuals)])

    log_sum, row_count = rows.map_reduce(sum_log_residuals)
    geometric_mean = np.exp(log_sum / max(row_count, 1))
    return lambda chunk: np.hypot(residuals(chunk), geometric_mean * ~find_informative_rows(chunk))
