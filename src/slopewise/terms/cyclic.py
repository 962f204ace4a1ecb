"""A periodic spline: its value and derivatives are continuous across the ends of the period."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.errors import InputError
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.terms.bases.bsplines import (
    compute_knot_bin_indices,
    differentiate_pieces,
    evaluate_bsplines,
    find_interval_indices,
)
from slopewise.terms.bases.harmonics import build_periodic_candidates, evaluate_fourier_basis
from slopewise.terms.bases.spaces import MAX_MARGINAL_FUNCTIONS, get_cached_spline_space, get_spline_degree
from slopewise.terms.smooth import BINS_PER_INTERVAL
from slopewise.terms.term import MainEffect, TermComponent, Variables

# Knot intervals per period of the highest harmonic, enough to keep its derivative smooth.
_INTERVALS_PER_HARMONIC = 3
# The minimum number of knot intervals, which applies when there are few harmonics.
_MIN_INTERVALS = 24
# The harmonic counts from which the initial basis is chosen. The last also limits refinement.
_HARMONIC_COUNTS = 2, 4, 8, 12, 16, 32, 64


@dataclass(frozen=True, eq=False)
class Cyclic(MainEffect):
    """B-splines on equally spaced knots over one `period` from `start`, combined into `harmonic_count` harmonics.

    `data` holds the predictor's values reduced to that period. The first harmonic is unpenalized, as the linear
    function is in other smooths.
    """

    data: DistinctValues
    start: float
    period: float
    harmonic_count: int
    degree: int
    saved_marginal_functions: np.ndarray | None = None
    kind = "cyclic"
    is_numeric = True
    isolated_values = np.empty(0)

    @classmethod
    def from_data(cls, data: DistinctValues, column_budget: float, order: int | None, *arguments: float) -> Self:
        (period,) = arguments
        start = _select_period_start(data, period)
        phases, phase_indices = np.unique(_compute_phases(data.values, start, period), return_inverse=True)
        counts = np.bincount(phase_indices, data.counts).astype(np.int64)
        wrapped = DistinctValues(start + period * phases, counts, data.sampling_fraction)
        harmonic_budget = max(column_budget / _INTERVALS_PER_HARMONIC, 4)
        harmonic_count = max(count for count in _HARMONIC_COUNTS if count <= harmonic_budget)
        harmonic_count = max(min(harmonic_count, len(wrapped) // 2), 1)
        return cls(wrapped, start, period, harmonic_count, get_spline_degree(order))

    @classmethod
    def from_record(cls, record: Mapping[str, Any], marginal_functions: np.ndarray) -> Self:
        data = DistinctValues.from_array(np.array([record["start"]]))
        return cls(data, record["start"], record["period"], record["harmonics"], record["degree"], marginal_functions)

    def to_record(self) -> dict[str, Any]:
        return {"start": self.start, "period": self.period, "harmonics": self.harmonic_count, "degree": self.degree}

    def with_sobolev_order(self, order: int | None) -> Self:
        return replace(self, degree=get_spline_degree(order))

    def make_coarse_term(self) -> MainEffect:
        harmonic_count = min(self.harmonic_count, _HARMONIC_COUNTS[1])
        return replace(self, harmonic_count=harmonic_count, degree=get_spline_degree(None))

    @cached_property
    def knots(self) -> np.ndarray:
        """The knots as fractions of the period, from 0 to 1."""
        interval_count = max(_INTERVALS_PER_HARMONIC * self.harmonic_count, _MIN_INTERVALS)
        return np.arange(interval_count + 1) / interval_count

    @property
    def bandwidth(self) -> int:
        return self.degree + 1

    @property
    def size(self) -> int:
        return len(self.knots) - 1 + self.degree

    @property
    def cycle(self) -> tuple[float, float]:
        return self.start, self.period

    @property
    def contrast_count(self) -> int:
        return 2

    @property
    def is_nonlinear(self) -> bool:
        return True

    @property
    def has_linearity_test(self) -> bool:
        return False

    @cached_property
    def _harmonics(self) -> np.ndarray:
        """The B-spline coefficients of the harmonics. The last rows repeat the first, which makes them periodic."""
        centers = (np.arange(self.size) - (self.degree - 1) / 2) / (len(self.knots) - 1)
        return evaluate_fourier_basis(centers, self.harmonic_count)

    @property
    def unpenalized_functions(self) -> np.ndarray:
        return self._harmonics[:, :2]

    @property
    def marginal_functions(self) -> np.ndarray:
        if self.saved_marginal_functions is not None:
            return self.saved_marginal_functions
        return self._harmonics[:, :MAX_MARGINAL_FUNCTIONS]

    def get_roughness_ranks(self, function_count: int) -> np.ndarray:
        return np.arange(function_count) // 2 + 1

    def compute_orthonormal_functions(self, max_rank: int) -> np.ndarray:
        harmonics = self._harmonics[:, : min(2 * max_rank, len(self.data) - 1)]
        frequencies = self.data.counts / self.data.counts.sum()
        centered = harmonics - frequencies @ self.evaluate_functions(self.data.values, harmonics)
        values = self.evaluate_functions(self.data.values, centered)
        covariance = values.T * frequencies @ values + 1e-10 * np.eye(values.shape[1])
        return centered @ np.linalg.inv(np.linalg.cholesky(covariance)).T

    def build_prior_blocks(self, variables: Variables, columns: slice, null_odds: float) -> list[PenalizedBlock]:
        if self.harmonic_count < 2:
            return []
        candidates = build_periodic_candidates(self.harmonic_count).scale_null_mass(null_odds)
        return [
            PenalizedBlock(variables, columns, self._harmonics[:, 2:], candidates, is_curve=True, may_be_linear=True)
        ]

    def refine_basis(self, prior: AveragedPrior, row_count: float, has_residual_structure: Callable[[], bool]) -> Self:
        refined_count = min(2 * self.harmonic_count, len(self.data) // 2, _HARMONIC_COUNTS[-1])
        can_refine = self.harmonic_count < refined_count <= row_count / 8
        if can_refine and (prior.edf > self.harmonic_count or has_residual_structure()):
            return replace(self, harmonic_count=refined_count)
        return self

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        higher_harmonics = self._harmonics[:, 2 : min(function_count, MAX_MARGINAL_FUNCTIONS)]
        ranks = self.get_roughness_ranks(higher_harmonics.shape[1] + 2)[2:, None]
        components = [
            TermComponent(self.unpenalized_functions, ranks=1, precision=0.0),
            TermComponent(higher_harmonics, ranks, precision=np.inf),
        ]
        if block and prior:
            prior_functions = block.transform @ prior.covariance_factor
            components.append(TermComponent(prior_functions, ranks=np.inf, precision=1.0, testable=False))
        return components

    def check_derivative_testable(self, order: int, name: Hashable) -> None:
        if order > 1:
            raise InputError(f"{name!r} is cyclic, so it is a line only if it is flat. Use test({name!r}).")

    @cached_property
    def _row_counts_by_interval(self) -> np.ndarray:
        """The number of training rows in each knot interval and its two neighbors, and at least 1."""
        counts = np.bincount(self.assign_knot_bins(self.data.values, 1), self.data.counts, len(self.knots) - 1)
        return np.maximum((np.roll(counts, 1) + counts + np.roll(counts, -1)) / self.data.sampling_fraction, 1.0)

    def count_nearby_rows(self, x: np.ndarray) -> np.ndarray:
        return self._row_counts_by_interval[self.assign_knot_bins(x, 1)]

    def assign_knot_bins(self, x: np.ndarray, bins_per_interval: int = BINS_PER_INTERVAL) -> np.ndarray:
        """Return the bin index of each of `x`, with each knot interval divided into `bins_per_interval` bins."""
        phases = _compute_phases(x, self.start, self.period)
        return compute_knot_bin_indices(phases, 0.0, 1.0, self.knots, bins_per_interval)

    def assign_bins(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        if self.data.has_many_ties and self.data.is_complete:
            wrapped = self.start + self.period * _compute_phases(x, self.start, self.period)
            return find_interval_indices(wrapped, self.data.values, np.empty(len(x), np.uint32)), len(self.data)
        return self.assign_knot_bins(x), BINS_PER_INTERVAL * (len(self.knots) - 1)

    def evaluate_basis(self, x: np.ndarray, derivative: int, first_columns: np.ndarray, values: np.ndarray) -> None:
        space = get_cached_spline_space(self.knots.tobytes(), self.degree, 2)
        pieces = differentiate_pieces(space.pieces, derivative, self.period)
        cycles = (x - self.start) / self.period
        evaluate_bsplines(cycles - np.floor(cycles), 0.0, 1.0, self.knots, pieces, first_columns, values)


def _select_period_start(data: DistinctValues, period: float) -> float:
    """Select 0 or -period/2 if the period from there contains all of `data`, and otherwise their minimum."""
    low, high = data.values[[0, -1]]
    is_one_based = low > 0 and high == period  # such as the months 1 to 12
    if not is_one_based:
        for start in (0.0, -period / 2):
            if start <= low and high <= start + period:
                return float(start)
    return float(low)


def _compute_phases(x: np.ndarray, start: float, period: float) -> np.ndarray:
    """Compute the phase of `x` in [0, 1), rounded so that equal phases in different cycles compare equal."""
    cycles = np.round((x - start) / period, 9)
    return np.round(cycles - np.floor(cycles), 9)
