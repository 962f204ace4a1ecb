"""Smoothing selection for the null model of a score test."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from slopewise.inference.column_split import ColumnSplit, Drift
from slopewise.inference.drift import estimate_drift_precision
from slopewise.linalg.dense import compute_cholesky, extract_submatrix, solve_transposed_triangular
from slopewise.smoothing.priors import FIRST_SWEEP, MIN_NULL_COLUMN_EDF, CandidatePriors, PenalizedBlock
from slopewise.smoothing.selection import Flexibility, NoiseModel, select_priors_from_reduced_gram

# A term's prior is refitted if its squared score exceeds this multiple of its expectation under noise alone.
_MIN_SCORE_RATIO = 1.5


class _CandidateTerm(NamedTuple):
    """The `columns` that a term may add to a null model, and their `reduced_indices` in the reduced Gram matrix."""

    columns: np.ndarray
    relative_variances: np.ndarray
    reduced_indices: np.ndarray


def refit_null_priors(gram: np.ndarray, split: ColumnSplit, noise: NoiseModel) -> ColumnSplit:
    """Return `split` with each null term's prior variance raised by the amount that the null residuals support.

    The null model's priors come from the full fit, where a tested term may have explained variation that a correlated
    term must now explain.
    """
    if split.drift:
        split = _add_drift(gram, split, split.drift, noise)
    if not split.null_candidates:
        return split
    candidate_columns = [columns for columns, _ in split.null_candidates]
    reduced_gram = _marginalize_null_model(gram, split, np.concatenate([*candidate_columns, [-1]]))
    unpenalized_count = int(np.count_nonzero(split.null_precision < 1))
    residual_dof = max(noise.available_dof - unpenalized_count, 1.0)
    dispersion = 1.0 if noise.is_variance_known else reduced_gram[-1, -1] / residual_dof

    underfitted_terms = []
    start = 0
    for columns, relative_variances in split.null_candidates:
        indices = np.arange(start, start + len(columns))
        start += len(columns)
        squared_score = relative_variances @ reduced_gram[-1, indices] ** 2
        information = relative_variances @ reduced_gram[indices, indices]
        if squared_score > _MIN_SCORE_RATIO * dispersion * noise.design_effect * information:
            underfitted_terms.append(_CandidateTerm(columns, relative_variances, indices))

    prior_variances = _estimate_added_variances(gram, reduced_gram, underfitted_terms, unpenalized_count, noise)
    prior_variances[split.null_columns] += 1 / split.null_precision
    null_columns = np.flatnonzero(prior_variances)
    null_precision = 1 / prior_variances[null_columns]
    return replace(split, null_columns=null_columns, null_precision=null_precision, null_candidates=())


def _add_drift(gram: np.ndarray, split: ColumnSplit, drift: Drift, noise: NoiseModel) -> ColumnSplit:
    """Add `drift` to the null model of `split`, with a variance that is estimated beside an unpenalized season."""
    intercept_precision = split.null_precision[0]
    with_season = _set_null_precision(split, drift.season_columns, intercept_precision)
    reduced_gram = _marginalize_null_model(gram, with_season, np.append(drift.columns, -1))
    unpenalized_count = int(np.count_nonzero(with_season.null_precision < 1))
    precision = estimate_drift_precision(reduced_gram, unpenalized_count, noise)
    return replace(_set_null_precision(split, drift.columns, precision), drift=None)


def _set_null_precision(split: ColumnSplit, columns: np.ndarray, precision: float) -> ColumnSplit:
    """Return `split` with `columns` in its null model, under this prior `precision`."""
    is_unchanged = ~np.isin(split.null_columns, columns)
    return replace(
        split,
        null_columns=np.append(split.null_columns[is_unchanged], columns),
        null_precision=np.append(split.null_precision[is_unchanged], np.full(len(columns), precision)),
    )


def _marginalize_null_model(gram: np.ndarray, split: ColumnSplit, columns: np.ndarray) -> np.ndarray:
    """Compute the Gram matrix of `columns` with the null model's coefficients integrated out."""
    null_rows = gram.take(split.null_columns, axis=0)
    cholesky_factor = compute_cholesky(null_rows.take(split.null_columns, axis=1) + np.diag(split.null_precision))
    whitened_cross = solve_transposed_triangular(cholesky_factor, null_rows.take(columns, axis=1))
    return extract_submatrix(gram, columns) - whitened_cross.T @ whitened_cross


def _estimate_added_variances(
    gram: np.ndarray, reduced_gram: np.ndarray, terms: list[_CandidateTerm], unpenalized_count: int, noise: NoiseModel
) -> np.ndarray:
    """Select priors for `terms` on the null residuals, and return the prior variance of each column of the design."""
    variances = np.zeros(len(gram) - 1)
    if not terms:
        return variances
    blocks = [
        PenalizedBlock(
            key, slice(0), np.eye(len(term.columns)), _build_diagonal_candidates(tuple(term.relative_variances))
        )
        for key, term in enumerate(terms)
    ]
    reduced_gram = extract_submatrix(reduced_gram, np.concatenate([*(term.reduced_indices for term in terms), [-1]]))
    term_grams = [extract_submatrix(gram, term.columns) for term in terms]
    priors = select_priors_from_reduced_gram(
        reduced_gram, term_grams, gram[-1:, -1:], unpenalized_count, blocks, noise, {}, Flexibility.STATIONARY
    )
    for key, term in enumerate(terms):
        term_variances = priors[key].covariance.diagonal()
        is_material = term_variances * gram.diagonal()[term.columns] > MIN_NULL_COLUMN_EDF
        variances[term.columns] = np.where(is_material, term_variances, 0.0)
    return variances


@lru_cache(maxsize=256)
def _build_diagonal_candidates(relative_variances: tuple[float, ...]) -> CandidatePriors:
    """Build a single candidate prior, whose covariance is proportional to diag(`relative_variances`)."""
    return CandidatePriors.from_factors([np.diag(np.sqrt(relative_variances))], [FIRST_SWEEP], [1.0], 0.5)
