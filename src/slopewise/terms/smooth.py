"""A penalized B-spline smooth of one numeric predictor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.terms.bases.adaptation import DataAdaptedSpace
from slopewise.terms.bases.bsplines import (
    compute_knot_bin_indices,
    differentiate_pieces,
    evaluate_bsplines,
    find_interval_indices,
)
from slopewise.terms.bases.knots import select_knots
from slopewise.terms.bases.roughness import STANDARD_INTERVAL_COUNTS
from slopewise.terms.bases.spaces import MAX_MARGINAL_FUNCTIONS, SplineSpace, get_cached_spline_space, get_spline_degree
from slopewise.terms.bases.tensors import build_power_decay_candidates
from slopewise.terms.term import MainEffect, TermComponent, Variables

# The knot interval count of the coarse terms that model the error variance.
COARSE_INTERVALS = 8
# The Sobolev order of those terms.
COARSE_ORDER = 2
# Residuals are pooled in this many bins per knot interval, to reveal structure finer than the knots.
BINS_PER_INTERVAL = 6
# A skewed predictor's effect is rarely linear. It may be only if many predictors raise `null_odds` above this.
_LINEAR_ODDS_THRESHOLD = 5.0
# Where a B-spline covers no more distinct values than this, finer knots would only fit single values.
_MIN_VALUES_PER_SPLINE = 4
# A fit with fewer effective degrees of freedom (edf) than this never counts as saturating its basis.
_MIN_SATURATED_EDF = 4
# A basis is saturated if the edf exceed this fraction of its penalized dimension.
_SATURATED_EDF_FRACTION = 0.55
# It is also saturated if the mean edf of three adjacent coefficients exceeds this.
_SATURATED_LOCAL_EDF = 0.85
# The lower bound on a trend's `max_dof`, which applies to series of few periods.
_MIN_TREND_DOF = 6


@dataclass(frozen=True, eq=False)
class Smooth(MainEffect):
    """B-splines on `knots`, which run from 0 to 1 over the range of `data`.

    `order` is the Sobolev order, or None to adapt it to the data. Each of the `isolated_values` lies far from `data`
    and has an indicator column after the B-splines. `max_dof` restricts the term to that many of its smoothest
    functions.
    """

    data: DistinctValues
    knots: np.ndarray
    order: int | None
    isolated_values: np.ndarray
    saved_marginal_functions: np.ndarray | None = None
    max_dof: int | None = None
    kind = "smooth"
    is_numeric = True
    is_unrestricted = True

    @classmethod
    def from_data(cls, data: DistinctValues, column_budget: float, order: int | None, *arguments: float) -> Self:
        data, isolated_values = data.split_isolated_values() if cls.is_unrestricted else (data, np.empty(0))
        max_dof = int(arguments[0]) if arguments else None
        if max_dof and max_dof > MAX_MARGINAL_FUNCTIONS:
            # There are not that many marginal functions, so the limit is enforced through the number of knots.
            column_budget = min(column_budget, max_dof - get_spline_degree(order))
        return cls(data, _select_knots(data, column_budget, order), order, isolated_values, max_dof=max_dof)

    @classmethod
    def from_record(cls, record: Mapping[str, Any], marginal_functions: np.ndarray) -> Self:
        knots = record["knots"]
        if knots.ndim != 1 or knots[0] != 0 or not np.isclose(knots[-1], 1) or (np.diff(knots) <= 0).any():
            raise ValueError(f"knots must increase strictly from 0 to 1; got {knots}.")
        data = DistinctValues.from_array(np.array(record["range"]))
        return cls(data, knots, record["degree"], record["isolated"], marginal_functions)

    def to_record(self) -> dict[str, Any]:
        return {
            "range": self.data.values[[0, -1]].tolist(),
            "knots": self.knots,
            "degree": self.bandwidth - 1,
            "isolated": self.isolated_values,
        }

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached priors from pickles and Dask tasks: they take megabytes and are fast to rebuild."""
        return {name: value for name, value in vars(self).items() if name not in ("adaptation", "space")}

    def with_sobolev_order(self, order: int | None) -> Self:
        return replace(self, order=order)

    def make_coarse_term(self) -> MainEffect:
        return self._coarse_term

    @cached_property
    def _coarse_term(self) -> MainEffect:
        knots = _select_knots(self.data, COARSE_INTERVALS, COARSE_ORDER)
        return Smooth(self.data, knots, COARSE_ORDER, self.isolated_values)

    @cached_property
    def adaptation(self) -> DataAdaptedSpace:
        """The priors and functions that depend on the distribution of `data`."""
        return DataAdaptedSpace(self.space, self.data)

    @cached_property
    def space(self) -> SplineSpace:
        """The spline space, which terms with equal knots share."""
        function_count = min(len(self.data), MAX_MARGINAL_FUNCTIONS + 1)
        return get_cached_spline_space(self.knots.tobytes(), self.order, function_count)

    @property
    def bandwidth(self) -> int:
        return get_spline_degree(self.order) + 1

    @property
    def size(self) -> int:
        return len(self.knots) + self.bandwidth - 2 + len(self.isolated_values)

    def pad_isolated_rows(self, functions: np.ndarray) -> np.ndarray:
        """Extend B-spline coefficients to the term's full basis, with a row of zeros for each isolated value."""
        return np.pad(functions, ((0, len(self.isolated_values)), (0, 0))) if len(self.isolated_values) else functions

    @cached_property
    def unpenalized_functions(self) -> np.ndarray:
        isolated_indicators = np.eye(self.size)[:, self.space.size :]
        return np.hstack([isolated_indicators, self.pad_isolated_rows(self.space.unpenalized_functions)])

    @property
    def linear_functions(self) -> np.ndarray:
        return self.pad_isolated_rows(self.space.orthonormal_functions[:, :1])

    @cached_property
    def marginal_functions(self) -> np.ndarray:
        return self._smoothest_functions if self.saved_marginal_functions is None else self.saved_marginal_functions

    @property
    def _smoothest_functions(self) -> np.ndarray:
        """At most `max_dof` functions, smoothest first. Under a fixed `order` they start with the polynomials."""
        if self.order or not self.is_nonlinear:
            functions = self.space.orthonormal_functions
        else:
            functions = self.adaptation.marginal_functions
        return self.pad_isolated_rows(functions[:, : self.max_dof])

    @property
    def _is_dof_capped(self) -> bool:
        return self.max_dof is not None and self.max_dof < self.space.size - 1

    @property
    def is_nonlinear(self) -> bool:
        return len(self.data) > 2 and self.max_dof != 1

    @property
    def is_warped(self) -> bool:
        return not self.order and self.is_nonlinear and self.adaptation.warps.is_skewed

    def compute_orthonormal_functions(self, max_rank: int) -> np.ndarray:
        return self.pad_isolated_rows(self.adaptation.compute_orthonormal_functions(max_rank))

    def build_prior_blocks(self, variables: Variables, columns: slice, null_odds: float) -> list[PenalizedBlock]:
        if not self.is_nonlinear:
            return []
        if self._is_dof_capped:
            functions = self._smoothest_functions
            penalized_count = max(functions.shape[1] - self.space.unpenalized_functions.shape[1], 1)
            transform = functions[:, 1 : 1 + penalized_count]
            candidates = build_power_decay_candidates(transform.shape[1]).scale_null_mass(null_odds)
            return [PenalizedBlock(variables, columns, transform, candidates)]
        transform = self.pad_isolated_rows(self.space.transform)
        candidates = self.adaptation.candidates.scale_null_mass(null_odds)
        lack_of_fit = self.adaptation.lack_of_fit
        if lack_of_fit:
            padded_coefficients = self.pad_isolated_rows(lack_of_fit.spline_coefficients.T).T
            lack_of_fit = replace(lack_of_fit, spline_coefficients=padded_coefficients)
        may_be_linear = null_odds > _LINEAR_ODDS_THRESHOLD or not self.is_warped
        return [
            PenalizedBlock(
                variables, columns, transform, candidates, lack_of_fit, is_curve=True, may_be_linear=may_be_linear
            )
        ]

    def refine_basis(self, prior: AveragedPrior, row_count: float, has_residual_structure: Callable[[], bool]) -> Self:
        if self._is_dof_capped or len(self.knots) >= min(len(self.data), row_count / 4):
            return self
        # Lack-of-fit effects at single values already account for the structure that finer knots would fit.
        if not (self._is_basis_saturated(prior) or (prior.lack_of_fit_factor is None and has_residual_structure())):
            return self
        doubled_count = 2 * (len(self.knots) - 1)
        larger_counts = (count for count in STANDARD_INTERVAL_COUNTS if count >= doubled_count)
        interval_count = next(larger_counts, STANDARD_INTERVAL_COUNTS[-1])
        refined = replace(self, knots=_select_knots(self.data, interval_count, self.order))
        return refined if refined.size > self.size and not refined._is_dof_capped else self

    def _is_basis_saturated(self, prior: AveragedPrior) -> bool:
        """Return whether the data, rather than the prior, determine most coefficients or any run of adjacent ones.

        With F the prior covariance factor and P the data precision, the coefficients' effective degrees of freedom
        are the diagonal of F (FᵀPF + I)⁻¹ FᵀP.
        """
        if prior.edf < _MIN_SATURATED_EDF:
            return False
        factor = prior.covariance_factor
        weighted_factor = prior.data_precision @ factor
        posterior_precision = factor.T @ weighted_factor + np.eye(weighted_factor.shape[1])
        coefficient_edf = np.einsum("ij,ji->i", factor, np.linalg.solve(posterior_precision, weighted_factor.T))
        has_enough_values = self.adaptation.distinct_counts_by_coordinate > _MIN_VALUES_PER_SPLINE
        local_edf = np.convolve(coefficient_edf * has_enough_values, np.ones(3) / 3, "valid")
        return bool(
            prior.edf > _SATURATED_EDF_FRACTION * len(coefficient_edf) or local_edf.max() > _SATURATED_LOCAL_EDF
        )

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        smoothest = self.pad_isolated_rows(self.space.orthonormal_functions[:, :function_count])
        unpenalized = self.pad_isolated_rows(self.space.unpenalized_functions)
        isolated_indicators = self.unpenalized_functions[:, : len(self.isolated_values)]
        components = [
            TermComponent(isolated_indicators, ranks=0, precision=0.0, testable=False),
            TermComponent(unpenalized[:, :1], ranks=1, precision=0.0),
            # x with its widest gaps closed is unpenalized in the fit, but is not linear.
            TermComponent(unpenalized[:, 1:], ranks=2, precision=0.0),
            TermComponent(smoothest[:, 1:], self.get_roughness_ranks(smoothest.shape[1])[1:, None], precision=np.inf),
        ]
        if block and prior:
            prior_functions = block.transform @ prior.covariance_factor
            components.append(TermComponent(prior_functions, ranks=np.inf, precision=1.0, testable=False))
        if block and block.concurvity_directions is not None:
            # These are unpenalized, so that shrinkage does not attribute this effect to another predictor.
            concurvity_functions = block.transform @ block.concurvity_directions
            normalized = concurvity_functions / np.abs(concurvity_functions).max(axis=0)
            components.append(TermComponent(normalized, ranks=np.inf, precision=0.0, testable=False))
        return components

    @cached_property
    def _row_counts_by_interval(self) -> np.ndarray:
        """For each knot interval, the smaller row count under its two central B-splines, and at least 1."""
        counts = self.data.counts * 1.0
        counts[[0, -1]] *= self.data.sampling_fraction  # every sample includes the extremes
        spline_counts = np.maximum(self.adaptation.sum_by_bspline(counts), 0.5 / self.data.sampling_fraction)
        central_counts = spline_counts[self.space.degree // 2 :]
        interval_count = len(self.knots) - 1
        return np.minimum(central_counts[:interval_count], central_counts[1 : interval_count + 1]).clip(1)

    def count_nearby_rows(self, x: np.ndarray) -> np.ndarray:
        return self._row_counts_by_interval[self.assign_knot_bins(x, 1)]

    def assign_knot_bins(self, x: np.ndarray, bins_per_interval: int = BINS_PER_INTERVAL) -> np.ndarray:
        """Return the bin index of each of `x`, with each knot interval divided into `bins_per_interval` bins."""
        return compute_knot_bin_indices(x, self.data.values[0], self.data.span, self.knots, bins_per_interval)

    def assign_bins(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        """Return one bin per distinct value if the data have many ties, and otherwise the knot bins."""
        if self.data.has_many_ties and self.data.is_complete:
            indices = find_interval_indices(np.ascontiguousarray(x), self.data.values, np.empty(len(x), np.uint32))
            return indices, len(self.data)
        return self.assign_knot_bins(x), BINS_PER_INTERVAL * (len(self.knots) - 1)

    def evaluate_basis(self, x: np.ndarray, derivative: int, first_columns: np.ndarray, values: np.ndarray) -> None:
        pieces = differentiate_pieces(self.space.pieces, derivative, self.data.span)
        evaluate_bsplines(x, self.data.values[0], self.data.span, self.knots, pieces, first_columns, values)
        for column, isolated_value in enumerate(self.isolated_values, self.space.size):
            is_isolated = x == isolated_value
            first_columns[is_isolated] = column + 1 - self.bandwidth
            values[is_isolated] = 0.0 if derivative else np.eye(self.bandwidth)[-1]


class Trend(Smooth):
    """The trend of a seasonal term.

    It has at most one degree of freedom per longest period, or `_MIN_TREND_DOF` in a short series.
    """

    kind = "trend"

    @classmethod
    def from_data(cls, data: DistinctValues, column_budget: float, order: int | None, *arguments: float) -> Self:
        max_dof = max(data.span / max(arguments), _MIN_TREND_DOF)
        return super().from_data(data, column_budget, order, max_dof)

    @cached_property
    def marginal_functions(self) -> np.ndarray:
        """Only the smoothest functions: a rapidly changing seasonal pattern would be confounded with the trend."""
        if self.saved_marginal_functions is not None:
            return self.saved_marginal_functions
        function_count = None if self.max_dof is None else max(self.max_dof // _MIN_TREND_DOF, 1)
        return self._smoothest_functions[:, :function_count]


def _select_knots(data: DistinctValues, column_budget: float, order: int | None) -> np.ndarray:
    """Select knots with the largest standard interval count that `column_budget` and the distinct values allow."""
    interval_count = 1
    if len(data) > 2 and column_budget >= 2:
        max_intervals = max(min(column_budget, 2 * len(data)), STANDARD_INTERVAL_COUNTS[0])
        interval_count = max(count for count in STANDARD_INTERVAL_COUNTS if count <= max_intervals)
    return select_knots(data, interval_count, get_spline_degree(order))
