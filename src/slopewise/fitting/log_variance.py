"""The regression of the errors' log variance on predictors and the fitted value.

Its response is z = log(r² + LOG_SQUARE_OFFSET), for standardized residuals r, which outliers hardly move. The inputs of
the fitted function are the predictors and, in one more column, the fitted value of the mean model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.families.gaussian import FAMILY as GAUSSIAN
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.linear_predictor import LinearPredictor, RowFunction
from slopewise.fitting.residuals import LOG_SQUARE_OFFSET, BinnedResiduals
from slopewise.fitting.working_model import WorkingModel
from slopewise.smoothing.selection import NoiseModel
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.smooth import COARSE_INTERVALS, COARSE_ORDER, Smooth
from slopewise.terms.term import MainEffect

MAX_VARIANCE_TERMS = 6
# The fit nearly interpolates the outermost rows. So this many at each end have no less variance than those within.
_BOUNDARY_ROWS = 20
# Those rows are at most this fraction of all.
_MAX_BOUNDARY_FRACTION = 0.05
# The fitted value may be a sum of the other inputs' lines. This prior precision keeps such lines from cancelling.
_LINEAR_PRECISION = 0.1


@dataclass(frozen=True)
class LogVarianceFunction:
    """A fitted log variance. Beyond the `inner_ranges` of its inputs it may rise, but not fall."""

    function: LinearPredictor
    inner_ranges: Mapping[int, np.ndarray]

    @classmethod
    def from_fit(cls, fit: Fit, shrinkage: float = 1.0) -> LogVarianceFunction:
        """Take the function from a `fit_log_variance`, multiplied by `shrinkage`."""
        fraction = min(_BOUNDARY_ROWS / fit.noise.row_count, _MAX_BOUNDARY_FRACTION)
        terms = fit.basis.numeric_effects
        ranges = {index: term.data.compute_trimmed_range(fraction) for index, term in terms.items() if not term.cycle}
        return cls(LinearPredictor(fit.basis, shrinkage * fit.solution.signal_coefficients), ranges)

    def __call__(self, x: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        inputs = _append_fitted_column(x, fitted)
        values = self.function(inputs)
        is_outside = np.zeros(len(inputs), bool)
        for index, (low, high) in self.inner_ranges.items():
            is_outside |= (inputs[:, index] < low) | (inputs[:, index] > high)
        clipped = np.asfortranarray(inputs[is_outside])
        for index, (low, high) in self.inner_ranges.items():
            clipped[:, index] = clipped[:, index].clip(low, high)
        values[is_outside] = np.maximum(values[is_outside], self.function(clipped))
        return values


def build_log_variance_rows(
    rows: ChunkedRows,
    fitted: RowFunction,
    standardize_residuals: Callable[[Chunk], tuple[np.ndarray, np.ndarray | float]],
    mean: float,
    slope: float,
) -> ChunkedRows:
    """Build the rows of one scoring step, whose working response is v + (z − `mean`)/`slope`.

    `standardize_residuals` returns r and the current log variance v, by which r was standardized.
    `mean` is the expected z if the current variance is right, and `slope` its derivative in the log variance.
    """

    def transform_chunk(chunk: Chunk) -> Chunk:
        residuals, log_variance = standardize_residuals(chunk)
        response = log_variance + (np.log(residuals**2 + LOG_SQUARE_OFFSET) - mean) / slope
        return Chunk(_append_fitted_column(chunk.x, fitted(chunk)), response, chunk.position)

    return rows.add_transform(transform_chunk).materialize_transforms()


def fit_log_variance(rows: ChunkedRows, terms: Mapping[int, MainEffect], row_count: float, design_effect: float) -> Fit:
    """Fit the additive `terms` to the result of `build_log_variance_rows`."""
    noise = NoiseModel(row_count, design_effect, min_linear_precision=_LINEAR_PRECISION)
    return fit_irls(AnovaBasis(dict(sorted(terms.items()))), WorkingModel(GAUSSIAN, 0.0), rows, noise)


def find_heteroscedastic_inputs(diagnostics: BinnedResiduals, min_z_score: float) -> list[int]:
    """List the inputs along which the residual variance differs, strongest first.

    The threshold is `min_z_score` for up to five inputs, and rises with their number.
    """
    z_scores = diagnostics.compute_heteroscedasticity_scores()
    threshold = np.sqrt(min_z_score**2 + 2 * np.log(max(len(z_scores) / 5, 1)))
    return sorted((index for index in z_scores if z_scores[index] > threshold), key=lambda index: -z_scores[index])


def make_log_variance_term(diagnostics: BinnedResiduals, input_index: int) -> MainEffect:
    """Make a coarse term for one input. The variance needs only one kind of prior, which is quick to build."""
    if input_index != diagnostics.fitted_index:
        return diagnostics.fit.basis.main_effects[input_index].make_coarse_term()
    fitted_values = DistinctValues.from_array(diagnostics.compute_fitted_quantiles())
    return Smooth.from_data(fitted_values, COARSE_INTERVALS, COARSE_ORDER)


def _append_fitted_column(x: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return np.vstack([x.T, fitted]).T
