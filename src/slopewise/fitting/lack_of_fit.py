"""Lack-of-fit effects: the error that the rows at one tied value of a predictor share."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.terms.bases.bsplines import find_interval_indices

# Rows of one value whose errors are more correlated than this are copies, and their error is no part of the mean.
_MAX_INTRACLASS_CORRELATION = 0.9


@dataclass(frozen=True)
class LackOfFitEffects:
    """The `effects` by which rows at a predictor's sorted tied `values` depart from its curve, and their `mean`."""

    values: np.ndarray
    effects: np.ndarray
    mean: float = 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        indices, is_tied = _match_values(self.values, x)
        return self.effects[indices] * is_tied


def estimate_lack_of_fit_effects(fit: Fit, replicated_columns: Collection[int]) -> dict[int, LackOfFitEffects]:
    """Estimate the effects of the predictors that show lack of fit, and of the `replicated_columns`.

    Each is the sum of the part that the splines represent and a random effect for the residual.
    """
    coefficients, terms = fit.solution.coefficients - fit.solution.signal_coefficients, fit.basis.numeric_effects
    estimates: dict[int, LackOfFitEffects] = {}
    residual_effects: dict[int, LackOfFitEffects] = {}
    for index, term in sorted(terms.items(), key=lambda item: -len(item[1].data)):
        term_coefficients = coefficients[fit.basis.column_slices[index,]]
        if not term.is_unrestricted or not (index in replicated_columns or term_coefficients.any()):
            continue
        is_tied = term.data.counts > 1
        values, counts = term.data.values[is_tied], term.data.counts[is_tied]
        residual_effects[index] = _estimate_residual_effects(fit, index, values, residual_effects)
        effects = term.evaluate_functions(values, term_coefficients) + residual_effects[index].effects
        if effects.any():
            estimates[index] = LackOfFitEffects(values, effects, float(counts @ effects / fit.noise.row_count))
    return estimates


def _match_values(values: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each x, an index into the sorted `values`, and whether the value there equals x."""
    indices = find_interval_indices(np.ascontiguousarray(x), values, np.empty(len(x), np.uint32))
    return indices, values[indices] == x


def _estimate_residual_effects(
    fit: Fit, predictor_index: int, values: np.ndarray, other_effects: dict[int, LackOfFitEffects]
) -> LackOfFitEffects:
    """Shrink each value's mean residual, net of `other_effects`, as a random effect with moment variance estimates."""

    def sum_weights_and_scores_by_value(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        weights, residuals = fit.compute_weights_and_residuals(chunk)
        indices, is_tied = _match_values(values, chunk.x[:, predictor_index])
        scores = weights * (residuals - sum(effects(chunk.x[:, index]) for index, effects in other_effects.items()))
        summands = weights, weights**2, scores, scores**2
        return np.array([np.bincount(indices, is_tied * summand, len(values)) for summand in summands])

    weights, weight_squares, scores, score_squares = fit.map_reduce(sum_weights_and_scores_by_value)
    between_variance = max(np.sum(scores**2 - score_squares), 0.0) / (np.sum(weights**2 - weight_squares) + 1e-300)
    between_squares = between_variance * weight_squares.sum()
    if between_squares >= _MAX_INTRACLASS_CORRELATION * score_squares.sum():
        return LackOfFitEffects(values, np.zeros(len(values)))
    within_variance = (score_squares.sum() - between_squares) / weights.sum()
    return LackOfFitEffects(values, between_variance * scores / (between_variance * weights + within_variance))
