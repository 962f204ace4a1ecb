"""Screen all pairs of predictors for interaction by score statistics, in two passes over the residuals."""

from dataclasses import dataclass
from functools import partial
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.special import chdtrc

from slopewise.data.profile import subsample_chunk
from slopewise.data.rows import Chunk
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.limits import MAX_INITIAL_INTERACTION_COLUMNS, PILOT_ROWS
from slopewise.linalg.unit_sums import sum_by_unit
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.term import Variables

# The screen multiplies this many of each predictor's smoothest functions.
_SCREENED_FUNCTION_COUNT = 3
# For this many of the best pairs, the score's variance is corrected for what the model already spans.
_CORRECTED_PAIR_COUNT = 30
# A p-value is computed for this many of the best pairs under each statistic.
_REPORTED_PAIR_COUNT = 200
# The Bonferroni weights of the statistics from the functions of rank 1, of rank up to 2, and of any rank.
_STATISTIC_WEIGHTS = 0.5, 0.3, 0.2
# The correction takes the model to leave at least this fraction of a product's sum of squares.
_MIN_UNEXPLAINED_FRACTION = 0.05


@dataclass(frozen=True)
class PairScreen:
    """Approximate p-values of the best of `pair_count` screened pairs, smallest first."""

    p_values: dict[Variables, float]
    pair_count: int


_SCREEN_CACHE: WeakKeyDictionary[Fit, PairScreen] = WeakKeyDictionary()


def list_interacting_predictors(basis: AnovaBasis) -> list[int]:
    """List the predictors that may enter an interaction automatically."""
    terms = basis.main_effects
    return [j for j, term in terms.items() if term.allows_auto_interactions and j not in basis.separated_predictors]


def list_candidate_pairs(basis: AnovaBasis) -> list[Variables]:
    """List the pairs of predictors that may get an interaction automatically."""
    predictors, mask = list(basis.main_effects), _build_candidate_mask(basis)
    return [(predictors[first], predictors[second]) for first, second in np.argwhere(mask)]


def screen_pairs(fit: Fit) -> PairScreen:
    """Screen the pairs that `fit` lacks. The result is cached, since selection and testing both need the last one."""
    if fit not in _SCREEN_CACHE:
        _SCREEN_CACHE[fit] = _compute_pair_screen(fit)
    return _SCREEN_CACHE[fit]


def _build_candidate_mask(basis: AnovaBasis) -> np.ndarray:
    """Return an upper triangular mask, over the main effects' positions, of the pairs that may interact."""
    terms = basis.main_effects
    contrast_counts = np.array([term.contrast_count for term in terms.values()])
    is_allowed = np.isin(list(terms), list_interacting_predictors(basis))
    is_small = np.outer(contrast_counts, contrast_counts) <= MAX_INITIAL_INTERACTION_COLUMNS
    return np.triu(is_small & np.outer(is_allowed, is_allowed), 1)


def _compute_pair_screen(fit: Fit) -> PairScreen:
    """Score the products of each pair's functions, so that a pure interaction is found as easily as any other."""
    terms, is_screened = fit.basis.main_effects, _build_candidate_mask(fit.basis)
    predictors = list(terms)
    positions = {predictor: position for position, predictor in enumerate(predictors)}
    for first, second in (variables for variables in fit.basis.interactions if len(variables) == 2):
        is_screened[positions[first], positions[second]] = False
    if not is_screened.any():
        return PairScreen({}, 0)
    is_in_a_pair = (is_screened | is_screened.T).any(axis=0)
    functions = {
        j: term.compute_orthonormal_functions(_SCREENED_FUNCTION_COUNT)[:, : None if is_in_a_pair[positions[j]] else 1]
        for j, term in terms.items()
    }
    ranks = np.concatenate([terms[j].get_roughness_ranks(matrix.shape[1]) for j, matrix in functions.items()])
    starts = np.cumsum([0, *(matrix.shape[1] for matrix in functions.values())])[:-1]
    chi_squares = compute_product_chi_squares(fit, functions, order=2)
    p_values = _rank_pairs(chi_squares, ranks, starts, is_screened)
    numeric_pairs = [pair for pair in p_values if all(terms[predictors[position]].is_numeric for position in pair)]
    best_pairs = numeric_pairs[:_CORRECTED_PAIR_COUNT]
    if best_pairs and fit.working_model.correlation is None and not fit.equations.sums:
        used_positions = np.unique(best_pairs)
        lines = {predictors[position]: functions[predictors[position]][:, :1] for position in used_positions}
        fractions = _compute_unexplained_fractions(fit, lines, np.searchsorted(used_positions, best_pairs))
        chi_squares[tuple(starts[np.transpose(best_pairs)])] /= fractions
        p_values = _rank_pairs(chi_squares, ranks, starts, is_screened)
    by_predictor: dict[Variables, float] = {
        (predictors[first], predictors[second]): p_value for (first, second), p_value in p_values.items()
    }
    return PairScreen(by_predictor, int(is_screened.sum()))


def compute_product_chi_squares(fit: Fit, functions: dict[int, np.ndarray], order: Literal[2, 3]) -> np.ndarray:
    """Compute the squared score statistic of the product of each `order` of `functions`, with an axis for each."""
    correlation = fit.working_model.correlation

    def sum_scores_and_variances(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        weights, residuals = fit.compute_weights_and_residuals(chunk)
        values = fit.basis.evaluate_main_functions(chunk.x, functions)
        row_variances = fit.working_model.family.stabilize_squared_residuals(
            (weights * residuals) ** 2, weights * fit.solution.noise_variance
        )
        scores = weights * residuals
        moments = np.zeros((2 if correlation is None else 3, *[values.shape[1]] * order))
        _sum_products(values, scores, moments[0])
        if correlation:  # the covariances within a unit, for the product of the functions' means in it
            starts = correlation.find_unit_starts(chunk)
            means = sum_by_unit(values, starts) / np.diff(starts, append=len(chunk))[:, None]
            _sum_products(means**2, sum_by_unit(scores, starts) ** 2 - sum_by_unit(scores**2, starts), moments[2])
        _sum_products(np.square(values, out=values), row_variances, moments[1])
        return moments

    scores, variances, *covariances = fit.map_reduce(sum_scores_and_variances)
    if covariances:
        variances = np.maximum(variances + covariances[0], variances * fit.noise.design_effect)
    variances *= fit.noise.row_count / max(fit.noise.row_count - fit.edf, 1.0)
    scores *= scores / (variances + 1e-300)
    return scores


def _sum_products(values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Write the weighted sums of all products of the columns of `values` to `out`, which has an axis per factor.

    With three axes, only the entries whose first index is the smallest are written.
    """
    if out.ndim == 2:
        np.matmul(values.T * weights, values, out=out)
        return
    values = np.asfortranarray(values)
    for index in range(len(out) - 1):
        later = slice(index + 1, None)
        _sum_products(values[:, later], weights * values[:, index], out[index, later, later])


def _rank_pairs(
    chi_squares: np.ndarray, ranks: np.ndarray, starts: np.ndarray, is_screened: np.ndarray
) -> dict[Variables, float]:
    """Return the best pairs of positions with their p-values, smallest first.

    `ranks` is each function's roughness rank, and `starts` the index of each predictor's first function.
    """
    pairs, statistics = np.nonzero(is_screened), []
    for max_rank in (1, 2, ranks.max()):
        is_used = ranks <= max_rank
        counts = np.diff(np.append(0, is_used.cumsum())[np.append(starts, len(ranks))])
        offsets = counts.cumsum() - counts
        sums = np.add.reduceat(np.add.reduceat(chi_squares[is_used], offsets)[:, is_used], offsets, axis=1)[pairs]
        statistics.append((sums, counts[pairs[0]] * counts[pairs[1]]))
    z_scores = [((sums / dof) ** (1 / 3) - 1) * np.sqrt(4.5 * dof) for sums, dof in statistics]
    count = min(_REPORTED_PAIR_COUNT, len(pairs[0]))
    best = np.unique([np.argpartition(-z, count - 1)[:count] for z in z_scores])
    weighted_p_values = [
        chdtrc(dof[best], sums[best]) / weight
        for (sums, dof), weight in zip(statistics, _STATISTIC_WEIGHTS, strict=True)
    ]
    p_values = np.min(weighted_p_values, axis=0).clip(1e-300, 1)
    # The z-scores break ties among p-values that underflow.
    order = np.lexsort([-np.max([z[best] for z in z_scores], axis=0), p_values])
    return dict(zip(map(tuple, np.transpose(pairs)[best[order]].tolist()), p_values[order].tolist(), strict=True))


def _compute_unexplained_fractions(fit: Fit, lines: dict[int, np.ndarray], pairs: np.ndarray) -> np.ndarray:
    """Compute, for the product of each of the `pairs` of `lines`, the fraction of its sum of squares that `fit` leaves.

    Products of correlated predictors resemble their main effects, so their scores vary far less than they seem to.
    """

    def sum_cross_products(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        values = fit.basis.evaluate_main_functions(chunk.x, lines)
        products = values[:, pairs[:, 0]] * values[:, pairs[:, 1]]
        weighted = products * fit.compute_weights_and_residuals(chunk)[0][:, None]
        design_products = fit.basis.build_design(chunk.x, {}).transpose_matvec(weighted)
        return np.vstack([design_products, np.einsum("ij,ij->j", weighted, products)])

    sampling_fraction = min(PILOT_ROWS / fit.noise.row_count, 1.0)
    rows = fit.rows.add_transform(partial(subsample_chunk, sampling_fraction)) if sampling_fraction < 1 else fit.rows
    sums = fit.map_reduce(sum_cross_products, rows=rows) / sampling_fraction
    explained = np.sum((fit.solution.covariance_factor.T @ (fit.solution.directions.T @ sums[:-1])) ** 2, axis=0)
    return np.maximum(1 - explained / (sums[-1] + 1e-300), _MIN_UNEXPLAINED_FRACTION)
