"""Residual diagnostics from one pass: sums in bins along each predictor and along the fitted value."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.compiled import compiled
from slopewise.data.rows import Chunk
from slopewise.fitting.correlation_selection import compute_group_design_effect
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.linear_predictor import RowFunction
from slopewise.fitting.outliers import OutlierBounds
from slopewise.terms.smooth import BINS_PER_INTERVAL

# Variances are modelled through log(r² + this). Without the offset, the smallest residuals would dominate.
LOG_SQUARE_OFFSET = 0.15
# A curve needs finer knots if its residuals differ between parts of the knot intervals with this z-score.
_FINER_KNOTS_Z_SCORE = 3.5
# The residual variance is compared between this many quantile groups of a numeric input.
_QUANTILE_GROUP_COUNT = 5
# It is compared between a category's levels only if each has this many independent units.
_MIN_UNITS_PER_LEVEL = 20
# The standardized fitted value s is binned by s/(1 + |s|). The count is odd, so that no edge lies at the mean.
_FITTED_BIN_COUNT = 81
# The columns of a table of binned sums.
_COUNT, _SUM, _SUM_OF_SQUARES, _SUM_OF_LOG_SQUARES = range(4)


class Winsorization(NamedTuple):
    """The effect of new outlier bounds. `max_change` is of any row's response, in residual standard deviations."""

    has_outliers: float
    max_change: float


@dataclass(frozen=True)
class BinnedResiduals:
    """Sums of a fit's standardized residuals r, and of z = log(r² + LOG_SQUARE_OFFSET)."""

    fit: Fit
    # For each input, a row for each bin with its count and its sums of r, r² and z. Tied values have a bin each.
    tables: dict[int, np.ndarray]
    # The sums over all rows of z² and of ½·dz/d log|r|.
    totals: np.ndarray
    # The key of the fitted value in `tables`.
    fitted_index: int
    group_design_effect: float
    # The outlier bounds that the fit implies, and their effect.
    bounds: OutlierBounds
    winsorization: Winsorization
    # The mean size of an independent unit.
    rows_per_unit: float

    @classmethod
    def from_fit(cls, fit: Fit, fitted_index: int) -> BinnedResiduals:
        bounds = compute_outlier_bounds(fit, fit.working_model.precision)
        fitted_mean, fitted_sd = _get_fitted_mean_and_sd(fit)

        def bin_chunk(fit: PortableFit, chunk: Chunk) -> list[np.ndarray]:
            r = fit.compute_residuals(chunk) / fit.residual_sd
            offset_squares = r * r + LOG_SQUARE_OFFSET
            z = np.log(offset_squares)
            binnings = [term.assign_bins(chunk.x[:, index]) for index, term in fit.basis.main_effects.items()]
            fitted_bins = _assign_fitted_bins(fit.linear_predictor.evaluate(chunk), fitted_mean, fitted_sd)
            binnings.append((fitted_bins, _FITTED_BIN_COUNT))
            return [
                bounds.measure_winsorization_change(fit.working_model.winsorized_response, chunk),
                np.array([z @ z, len(z) - LOG_SQUARE_OFFSET * np.sum(1 / offset_squares)]),
                *(_accumulate_bin_sums(bins, r, z, np.zeros((bin_count, 4))) for bins, bin_count in binnings),
            ]

        winsorization, totals, *tables = fit.map_reduce(bin_chunk, _merge_binned_sums)
        correlation = fit.working_model.correlation
        return cls(
            fit=fit,
            tables=dict(zip([*fit.basis.main_effects, fitted_index], tables, strict=True)),
            totals=totals,
            fitted_index=fitted_index,
            group_design_effect=compute_group_design_effect(fit.rows, fit.working_model, fit.linear_predictor),
            bounds=bounds,
            winsorization=Winsorization(*winsorization),
            rows_per_unit=fit.noise.row_count / correlation.count_units(fit.rows) if correlation else 1.0,
        )

    @property
    def mean_log_square(self) -> float:
        """The mean of z."""
        return self.tables[self.fitted_index][:, _SUM_OF_LOG_SQUARES].sum() / self.fit.noise.row_count

    @property
    def log_square_slope(self) -> float:
        """The derivative of the mean of z in the log variance."""
        return max(self.totals[1] / self.fit.noise.row_count, 0.4)

    def compute_fitted_quantiles(self) -> np.ndarray:
        """Compute 100 quantiles of the fitted values, at evenly spaced probabilities."""
        counts = self.tables[self.fitted_index][:, _COUNT]
        probabilities = np.append(0, (counts + 1e-9).cumsum()) / counts.sum()
        edges = np.linspace(-1, 1, _FITTED_BIN_COUNT + 1) * (1 - 1 / _FITTED_BIN_COUNT)
        bounded = np.interp(np.linspace(0.002, 0.998, 100), probabilities, edges)
        mean, sd = _get_fitted_mean_and_sd(self.fit)
        return mean + sd * bounded / (1 - np.abs(bounded))

    def compute_heteroscedasticity_scores(self) -> dict[int, float]:
        """Compute, for each input, the z-score of a test that the residual variance is constant along it."""
        row_count, mean = self.fit.noise.row_count, self.mean_log_square
        variance = max(self.totals[0] / row_count - mean**2, 1e-12) * self.rows_per_unit
        z_scores = {}
        for index, table in self.tables.items():
            is_fitted_value = index == self.fitted_index
            # With one predictor, the fitted value adds nothing. In a small group, it holds the group's noise.
            if is_fitted_value and (len(self.tables) == 2 or self.fit.basis.groupings):
                continue
            counts = table[:, _COUNT]
            if is_fitted_value or index in self.fit.basis.numeric_effects:
                midranks = (counts.cumsum() - counts / 2) / row_count
                table = _pool_bins(table, (midranks * _QUANTILE_GROUP_COUNT + 1e-6).astype(np.intp))
            elif counts[counts > 0].min() < _MIN_UNITS_PER_LEVEL * self.rows_per_unit:
                continue
            table = table[table[:, _COUNT] > 0]
            counts, sums = table[:, _COUNT], table[:, _SUM_OF_LOG_SQUARES]
            chi_square = np.sum((sums - mean * counts) ** 2 / counts) / variance
            z_scores[index] = _convert_chi_square_to_z_score(chi_square, len(counts) - 1)
        return z_scores

    def needs_finer_knots(self, predictor_index: int) -> bool:
        """Return whether the mean residual differs between parts of the predictor's knot intervals.

        Rows with a tied value may share an error, so each value counts once.
        """
        if self.fit.working_model.correlation:  # neighboring residuals then agree in any case
            return False
        term: Any = self.fit.basis.main_effects[predictor_index]
        table = self.tables[predictor_index].copy()
        bins = np.arange(len(table))
        if term.data.has_many_ties and term.data.is_complete:
            table[:, _SUM_OF_SQUARES] = table[:, _SUM] ** 2
            bins = term.assign_knot_bins(term.data.values)
        z_scores = []
        for bins_per_group in (1, BINS_PER_INTERVAL // 2):
            pooled = _pool_bins(table, bins // bins_per_group)
            counts, sums, squares, _ = pooled[pooled[:, _COUNT] > 0].T
            squares = self.fit.working_model.family.stabilize_squared_residuals(squares, counts)
            z_scores.append(_convert_chi_square_to_z_score(np.sum(sums**2 / (squares + 1e-300)), len(counts)))
        return max(z_scores) > _FINER_KNOTS_Z_SCORE


def compute_outlier_bounds(fit: Fit, precision: RowFunction | None) -> OutlierBounds:
    """Compute the bounds about `fit` beyond which a response is winsorized, under the variance weights `precision`."""
    working_model, residual_sd = replace(fit.working_model, precision=precision), fit.residual_sd

    def sum_squared_residuals(fit: PortableFit, chunk: Chunk) -> float:
        return np.sum(working_model.compute_weighted_residuals(chunk, fit.linear_predictor.evaluate(chunk)) ** 2)

    if precision is not fit.working_model.precision:
        residual_sd = np.sqrt(fit.map_reduce(sum_squared_residuals) / max(fit.noise.row_count - fit.edf, 1.0))
    # Under a link or a variance function, the large responses carry the mean, so none is an outlier.
    may_have_outliers = working_model.family.is_least_squares and not fit.noise.has_point_mass
    curves = {index: term for index, term in fit.basis.main_effects.items() if term.is_nonlinear and may_have_outliers}
    unwinsorized = replace(working_model, winsorized_response=None)
    return OutlierBounds(fit.linear_predictor, unwinsorized, residual_sd, fit.fitted_moments[1], curves)


def measure_winsorization(bounds: OutlierBounds, fit: Fit) -> Winsorization:
    """Measure how `bounds` would change the response that `fit` used."""
    if not bounds.main_effects:
        return Winsorization(False, 0.0)
    previous = fit.working_model.winsorized_response
    measure_change = partial(bounds.measure_winsorization_change, previous)
    change = fit.rows.map_reduce(measure_change, lambda left, right: np.maximum(left, right))
    return Winsorization(*change)


def _merge_binned_sums(left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    """Take the maximum of the first entries, which measure winsorization, and add the others."""
    return [np.maximum(left[0], right[0]), *map(np.add, left[1:], right[1:], strict=True)]


def _convert_chi_square_to_z_score(chi_square: float, dof: int) -> float:
    """Apply the Wilson-Hilferty approximation."""
    if dof <= 0:
        return 0.0
    return float(((chi_square / dof) ** (1 / 3) - 1 + 2 / (9 * dof)) / (2 / (9 * dof)) ** 0.5)


def _get_fitted_mean_and_sd(fit: Fit) -> tuple[float, float]:
    mean, variance = fit.fitted_moments
    return mean, max(np.sqrt(variance), 1e-6 * fit.residual_sd)


def _assign_fitted_bins(fitted: np.ndarray, mean: float, sd: float) -> np.ndarray:
    bounded = (fitted - mean) / (sd + np.abs(fitted - mean))
    return np.minimum((bounded + 1) * (_FITTED_BIN_COUNT / 2), _FITTED_BIN_COUNT - 1).astype(np.uint32)


def _pool_bins(table: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(group_indices, column) for column in table.T])


@compiled
def _accumulate_bin_sums(bins: np.ndarray, r: np.ndarray, z: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Add each row's 1, r, r² and z to its bin's row of `table`, and return `table`."""
    for row in range(len(bins)):
        index = bins[row]
        table[index, _COUNT] += 1
        table[index, _SUM] += r[row]
        table[index, _SUM_OF_SQUARES] += r[row] ** 2
        table[index, _SUM_OF_LOG_SQUARES] += z[row]
    return table
