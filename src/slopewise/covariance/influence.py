"""The split of large data into influential rows and a pooled remainder.

Tests and intervals compute exact leverages and residuals only for the influential rows. All other rows enter through
one matrix, Σ eᵢ²fᵢfᵢᵀ, where eᵢ is a row's residual in the full fit and fᵢ its row of the design.
"""

from dataclasses import dataclass

import numpy as np

from slopewise.covariance.sandwich import adjust_residuals_by_row
from slopewise.covariance.units import IndependentUnits
from slopewise.data.profile import hash_row_positions
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.working_model import WorkingModel
from slopewise.limits import MAX_INFLUENTIAL_ROWS, SCORE_COST_BUDGET
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.linalg.unit_sums import sum_by_unit
from slopewise.terms.anova import AnovaBasis

# The lower limit of the base rate at which pooled rows are subsampled to meet SCORE_COST_BUDGET.
_MIN_SAMPLING_RATE = 1 / 8
# However rare the events, pooling starts at no more than eight times the usual row count.
_MIN_INFORMATIVE_FRACTION = 1 / 8


@dataclass(frozen=True)
class _InfluenceSums:
    """The `score_covariance` of some rows, and the most influential `rows` among them with their `influence`."""

    score_covariance: np.ndarray
    rows: Chunk
    influence: np.ndarray

    def __add__(self, other: _InfluenceSums) -> _InfluenceSums:
        influence = np.append(self.influence, other.influence)
        selected = _select_most_influential(influence)
        rows = Chunk.concatenate([self.rows, other.rows]).take_rows(selected)
        return _InfluenceSums(self.score_covariance + other.score_covariance, rows, influence[selected])


def _select_most_influential(influence: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the MAX_INFLUENTIAL_ROWS largest values.

    Ties at the cutoff are included if that at most doubles the count, so that a cluster's rows stay together.
    """
    if len(influence) <= MAX_INFLUENTIAL_ROWS:
        return np.arange(len(influence))
    largest = np.argpartition(influence, -MAX_INFLUENTIAL_ROWS)[-MAX_INFLUENTIAL_ROWS:]
    with_ties = np.flatnonzero(influence >= influence[largest].min() * (1 - 1e-9))
    return with_ties if len(with_ties) <= 2 * MAX_INFLUENTIAL_ROWS else np.sort(largest)


def split_influential_rows(
    fit: Fit, basis: AnovaBasis, working_model: WorkingModel, units: IndependentUnits, edf: float
) -> tuple[ChunkedRows, np.ndarray | None]:
    """Return the influential rows and the score covariance of all other rows, or all rows and None.

    The covariance is in `basis`, which extends the fit's, and is corrected for `edf` fitted degrees of freedom. Like a
    Gram matrix it has a last row and column for the response, which are zero.
    """
    row_count = fit.noise.row_count
    # With few events a null fit is far from the full fit, at which the pooled rows would be linearized.
    informative_row_count = row_count * max(basis.informative_fraction, _MIN_INFORMATIVE_FRACTION)
    if informative_row_count <= 2 * MAX_INFLUENTIAL_ROWS or not units.can_pool_rows(fit.rows, row_count):
        return fit.rows, None

    intercept = fit.basis.intercept_coefficients
    affordable_rate = SCORE_COST_BUDGET / row_count / max(basis.interaction_column_count, 1) ** 2
    pooler = _RowPooler(
        basis,
        working_model,
        units,
        edf,
        edf_per_spline_column=_compute_edf_per_spline_column(basis, edf),
        mean_weight=intercept @ fit.gram[:-1, :-1] @ intercept / row_count,
        sampling_rate=max(affordable_rate, _MIN_SAMPLING_RATE),
    )
    totals = fit.map_reduce(pooler.compute_influence_sums)
    pooled_covariance = totals.score_covariance
    pooled_covariance -= pooler.compute_influence_sums(fit.portable, totals.rows).score_covariance
    return ChunkedRows.from_single_chunk(totals.rows), pooled_covariance


def _compute_edf_per_spline_column(basis: AnovaBasis, edf: float) -> float:
    """Divide the `edf` that categorical contrasts do not use evenly among the columns of the numeric main effects."""
    if not basis.numeric_effects:
        return 1.0
    contrast_count = sum(term.contrast_count for term in basis.main_effects.values() if not term.is_numeric)
    return max(edf - contrast_count, 1.0) / sum(term.size for term in basis.numeric_effects.values())


@dataclass(frozen=True)
class _RowPooler:
    """The settings of the pass that ranks rows by influence and sums their score covariance."""

    basis: AnovaBasis
    working_model: WorkingModel
    units: IndependentUnits
    edf: float
    edf_per_spline_column: float
    mean_weight: float
    sampling_rate: float

    def compute_influence_sums(self, fit: PortableFit, chunk: Chunk) -> _InfluenceSums:
        """Compute the score covariance of all rows of `chunk`, and select its most influential rows."""
        noise, noise_variance = fit.noise, fit.solution.noise_variance
        eta = fit.linear_predictor.evaluate(chunk)
        weights = self.working_model.compute_working_weights(chunk, eta)
        residuals = self.working_model.compute_weighted_residuals(chunk, eta)
        leverage = self._approximate_leverage(chunk)
        standardized_squares = residuals**2 / noise_variance
        # A level with no events has no weight in the full fit, but has the mean weight in a null model.
        influence = leverage * (1 + standardized_squares) * np.maximum(weights, self.mean_weight)

        if noise.trial_count:
            residuals = self.working_model.compute_trial_residual_rms(chunk, eta)
        else:
            residuals = residuals * self.working_model.compute_residual_inflation(chunk, eta)
            residuals = self.working_model.whiten(chunk, residuals)

        unit_starts = self.units.find_start_indices(chunk)
        if unit_starts is None:
            residuals = adjust_residuals_by_row(residuals, np.minimum(leverage, 0.5), noise_variance, noise)
            relative_leverage = np.maximum(leverage * noise.row_count / self.edf, 1.0)
            importance = relative_leverage * np.maximum(standardized_squares * weights, 0.5)
            scores = self._sample_row_scores(chunk, np.sqrt(weights) * residuals, importance)
        else:
            unit_sizes = np.diff(unit_starts, append=len(chunk))
            # A cluster's rows are selected together.
            influence = sum_by_unit(influence, unit_starts).repeat(unit_sizes)
            # Whitening the residuals again is equivalent to whitening the design, which would make it dense.
            multipliers = self.working_model.whiten(chunk, residuals)
            multipliers *= np.sqrt(weights * noise.row_count / max(noise.row_count - self.edf, 1.0))
            scores = self._sum_cluster_scores(chunk, multipliers, unit_sizes)

        selected = _select_most_influential(influence)
        score_covariance = scores.compute_gram(np.zeros(len(scores)))
        return _InfluenceSums(score_covariance, chunk.take_rows(selected), influence[selected])

    def _approximate_leverage(self, chunk: Chunk) -> np.ndarray:
        """Approximate each row's leverage, summed over the main effects.

        The rows of a level share one degree of freedom, and those of a knot interval share `edf_per_spline_column`.
        """
        leverage_by_term = [
            (self.edf_per_spline_column if term.is_numeric else 1.0) / term.count_nearby_rows(chunk.x[:, j])
            for j, term in self.basis.main_effects.items()
        ]
        return np.sum(leverage_by_term, axis=0) if leverage_by_term else np.zeros(len(chunk))

    def _sample_row_scores(self, chunk: Chunk, multipliers: np.ndarray, importance: np.ndarray) -> BlockSparseDesign:
        """Return design rows times `multipliers`, sampled in proportion to `importance` and reweighted accordingly."""
        x = chunk.x
        if self.sampling_rate < 1:
            probabilities = np.minimum(self.sampling_rate * importance, 1.0)
            sampled = np.flatnonzero(hash_row_positions(chunk.position) < probabilities)
            x = np.asfortranarray(x[sampled])
            multipliers = multipliers[sampled] / np.sqrt(probabilities[sampled])
        return self.working_model.build_design(self.basis, x).scale_rows(multipliers)

    def _sum_cluster_scores(self, chunk: Chunk, multipliers: np.ndarray, unit_sizes: np.ndarray) -> BlockSparseDesign:
        """Return each cluster's sum of design rows times `multipliers`."""
        cluster_indices = np.arange(len(unit_sizes)).repeat(unit_sizes)
        design = self.working_model.build_design(self.basis, chunk.x)
        return BlockSparseDesign.from_matrix(design.sum_weighted_rows(multipliers, cluster_indices, len(unit_sizes)))
