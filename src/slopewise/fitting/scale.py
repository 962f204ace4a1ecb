"""The scale of the errors at each row, for quantile regression and prediction intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from slopewise.data.rows import Chunk, ChunkedRows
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
from slopewise.smoothing.selection import NoiseModel
from slopewise.terms.term import MainEffect

# Intervals rest on the scale, so weak evidence of heteroscedasticity is enough to model it.
_MIN_Z_SCORE = 1.0
_MAX_ITERATIONS = 4
# The iteration ends when the mean square change of the log variance is below this.
_TOLERANCE = 0.02
# The mean of log(r² + LOG_SQUARE_OFFSET) for a standard normal r, and about its derivative in the log variance.
_NORMAL_LOG_SQUARE_MEAN, _NORMAL_LOG_SQUARE_SLOPE = -0.4, 0.6
# The log variance stays within this distance of its typical value.
_MAX_ABS_LOG_VARIANCE = 12.0
# Forward selection keeps a term that lowers the AIC by this much.
_MIN_AIC_GAIN = 5.0


@dataclass(frozen=True)
class NoiseScale:
    """The scale `unit`·exp(`log_variance`/2), as a function of the predictors and the fitted value."""

    unit: float
    log_variance: LinearPredictor | None = None
    inner_ranges: Mapping[int, np.ndarray] | None = None

    def __call__(self, x: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        if self.log_variance is None:
            return np.full(len(x), self.unit)
        log_variance = LogVarianceFunction(self.log_variance, self.inner_ranges or {})(x, fitted)
        return self.unit * np.exp(log_variance.clip(-_MAX_ABS_LOG_VARIANCE, _MAX_ABS_LOG_VARIANCE) / 2)


def select_variance_terms(fit: Fit, predictor_count: int) -> dict[int, MainEffect]:
    """Return a term for each input along which the errors' scale may vary, strongest evidence first.

    The input with index `predictor_count` is the fitted value.
    """
    unweighted = replace(fit, working_model=replace(fit.working_model, precision=None))
    diagnostics = BinnedResiduals.from_fit(unweighted, predictor_count)
    inputs = find_heteroscedastic_inputs(diagnostics, _MIN_Z_SCORE)[:MAX_VARIANCE_TERMS]
    return {index: make_log_variance_term(diagnostics, index) for index in inputs}


def fit_noise_scale(
    rows: ChunkedRows,
    fitted: RowFunction,
    residuals: RowFunction,
    terms: Mapping[int, MainEffect],
    noise: NoiseModel,
    min_scale: float,
    select_terms: bool = False,
) -> NoiseScale:
    """Fit the scale of `residuals` as a function of the additive `terms`. Its unit is above `min_scale`.

    With `select_terms`, a term is kept only if it clearly improves on those before it.
    """
    log_sum = rows.map_reduce(lambda chunk: np.sum(np.log(np.abs(residuals(chunk)) + min_scale)))
    scale = NoiseScale(2 * float(np.exp(log_sum / noise.row_count)))
    if select_terms and terms:
        terms = _select_terms_by_aic(_build_scoring_rows(rows, fitted, residuals, scale), terms, noise)
    if not terms:
        return scale
    previous_coefficients: np.ndarray | float = 0.0
    for _ in range(_MAX_ITERATIONS):
        scoring_rows = _build_scoring_rows(rows, fitted, residuals, scale)
        fit = fit_log_variance(scoring_rows, terms, noise.row_count, noise.design_effect)
        log_variance = LogVarianceFunction.from_fit(fit)
        scale = NoiseScale(scale.unit, log_variance.function, log_variance.inner_ranges)
        change = fit.solution.signal_coefficients - previous_coefficients
        if change @ fit.gram[:-1, :-1] @ change < _TOLERANCE * noise.row_count:
            break
        previous_coefficients = fit.solution.signal_coefficients
    return scale


def _build_scoring_rows(
    rows: ChunkedRows, fitted: RowFunction, residuals: RowFunction, scale: NoiseScale
) -> ChunkedRows:
    """Build the rows of a scoring step for the log variance that starts from `scale`."""

    def standardize_residuals(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        row_scale = scale(chunk.x, fitted(chunk))
        return residuals(chunk) / row_scale, 2 * np.log(row_scale / scale.unit)

    return build_log_variance_rows(
        rows, fitted, standardize_residuals, _NORMAL_LOG_SQUARE_MEAN, _NORMAL_LOG_SQUARE_SLOPE
    )


def _select_terms_by_aic(
    rows: ChunkedRows, terms: Mapping[int, MainEffect], noise: NoiseModel
) -> dict[int, MainEffect]:
    """Select among `terms` by one forward pass, in their order."""
    total, sum_of_squares = rows.map_reduce(lambda chunk: np.array([chunk.y.sum(), chunk.y @ chunk.y]))
    effective_row_count = noise.row_count / noise.design_effect
    selected: dict[int, MainEffect] = {}
    best_aic = effective_row_count * np.log(sum_of_squares - total**2 / noise.row_count + 1e-300) + 2
    for index, term in terms.items():
        candidate = selected | {index: term}
        fit = fit_log_variance(rows, candidate, noise.row_count, noise.design_effect)
        augmented = np.append(fit.solution.coefficients, -1)
        aic = effective_row_count * np.log(max(augmented @ fit.gram @ augmented, 1e-300)) + 2 * fit.solution.edf
        if aic < best_aic - _MIN_AIC_GAIN:
            selected, best_aic = candidate, aic
    return selected
