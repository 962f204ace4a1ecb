"""Inverse-variance weights for heteroscedastic errors."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache
from slopewise.fitting.fit import Fit
from slopewise.fitting.linear_predictor import LinearPredictor, RowFunction
from slopewise.fitting.log_variance import (
    MAX_VARIANCE_TERMS,
    LogVarianceFunction,
    build_log_variance_rows,
    find_heteroscedastic_inputs,
    fit_log_variance,
    make_log_variance_term,
)
from slopewise.fitting.residuals import BinnedResiduals
from slopewise.fitting.working_model import WorkingModel

# The z-score from which the weights allow for heteroscedasticity along an input.
_MIN_Z_SCORE = 3.0
# No row's variance is below this fraction of the typical one, so that a few rows cannot carry the whole fit.
_MIN_RELATIVE_VARIANCE = 0.05
# The log variance is multiplied by this, since weights that follow skewed noise too closely bias the mean.
_SHRINKAGE = 0.7
# The variance over the rows of a change in the log variance that is too small to refit for.
_TOLERANCE = 0.05


@dataclass(frozen=True)
class PrecisionWeights:
    """Each row's inverse variance, exp(−(`log_variance` − `shift`)), with the bracket clipped to `limits`.

    `variable_indices` are the inputs of the log variance. The index after the last predictor is the fitted value.
    """

    log_variance: RowFunction
    variable_indices: list[int]
    shift: float
    limits: tuple[float, float]

    def __call__(self, chunk: Chunk) -> np.ndarray:
        return np.exp(-(self.log_variance(chunk) - self.shift).clip(*self.limits))


def is_heteroscedastic(fit: Fit) -> bool:
    """Return whether the variance of the fit's weighted residuals differs along a predictor or the fitted value."""
    return not fit.is_exact and bool(find_heteroscedastic_inputs(BinnedResiduals.from_fit(fit, -1), _MIN_Z_SCORE))


def update_variance_weights(fit: Fit, diagnostics: BinnedResiduals) -> WorkingModel | None:
    """Take one scoring step for the log variance, and return the working model with the new weights.

    Return None if the weights would hardly change. Weights that are nearly constant are removed.
    """
    old_weights = fit.working_model.precision
    inputs = old_weights.variable_indices if isinstance(old_weights, PrecisionWeights) else []
    inputs = list(dict.fromkeys(inputs + find_heteroscedastic_inputs(diagnostics, _MIN_Z_SCORE)))
    inputs = sorted(inputs[:MAX_VARIANCE_TERMS])
    if not inputs:
        return None
    log_variance = _estimate_log_variance(fit, diagnostics, inputs)

    def sum_moments(chunk: Chunk) -> np.ndarray:
        values = log_variance(chunk)
        change = values + np.log(old_weights(chunk)) if old_weights else values
        return np.array(
            [len(chunk), values.sum(), values @ values, np.exp(values).sum(), change.sum(), change @ change]
        )

    sums = fit.rows.map_reduce(sum_moments)
    mean, mean_square, mean_variance, mean_change, mean_square_change = sums[1:] / sums[0]
    spread, change_spread = mean_square - mean**2, mean_square_change - mean_change**2
    if spread < _TOLERANCE / 2 and old_weights:
        return replace(fit.working_model, precision=None)
    if min(spread, change_spread) < _TOLERANCE:
        return None
    # With a mean variance of 1, priors in units of the noise are valid with these weights or without.
    shift = np.log(mean_variance)
    limits = mean - shift + np.log(_MIN_RELATIVE_VARIANCE), np.log(fit.noise.row_count)
    return replace(fit.working_model, precision=PrecisionWeights(log_variance, inputs, shift, limits))


def _estimate_log_variance(fit: Fit, diagnostics: BinnedResiduals, inputs: list[int]) -> RowFunction:
    """Return each row's shrunken log variance after one scoring step on these `inputs`."""
    portable, old_weights = fit.portable, fit.working_model.precision

    def standardize_residuals(chunk: Chunk) -> tuple[np.ndarray, np.ndarray | float]:
        log_variance = -np.log(old_weights(chunk)) / _SHRINKAGE if old_weights else 0.0
        return portable.compute_residuals(chunk) / portable.residual_sd, log_variance

    rows = build_log_variance_rows(
        fit.rows,
        fit.linear_predictor.evaluate,
        standardize_residuals,
        mean=diagnostics.mean_log_square,
        slope=diagnostics.log_square_slope,
    )
    terms = {index: make_log_variance_term(diagnostics, index) for index in inputs}
    variance_fit = fit_log_variance(rows, terms, fit.noise.row_count, diagnostics.rows_per_unit)
    function = LogVarianceFunction.from_fit(variance_fit, _SHRINKAGE)
    return ChunkCache(partial(_evaluate_log_variance, function, fit.linear_predictor))


def _evaluate_log_variance(function: LogVarianceFunction, mean: LinearPredictor, chunk: Chunk) -> np.ndarray:
    return function(chunk.x, mean.evaluate(chunk))
