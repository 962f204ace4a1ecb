"""The description of a penalized term for the solver: its columns, and the candidate priors of its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# The parent index of a candidate that is evaluated in every sweep but the first.
NO_PARENT = -1
# The parent index of a candidate that is evaluated in every sweep, including the first.
FIRST_SWEEP = -2
# A column whose prior allows it fewer effective degrees of freedom than this is excluded from a null model.
MIN_NULL_COLUMN_EDF = 0.01


@dataclass(frozen=True)
class CandidatePriors:
    """Alternative zero-mean Gaussian priors, each known up to a scale τ: candidate k has the covariance τCᵀC."""

    # The factors C, stacked. Each has its most important rows first.
    factor_rows: np.ndarray
    # The (start, stop) of each candidate's rows. A range that starts beyond `factor_rows` continues in `shared_rows`.
    row_ranges: np.ndarray
    # A candidate is evaluated only if the candidate at this index has high evidence. Or NO_PARENT, or FIRST_SWEEP.
    parent_indices: np.ndarray
    # The log prior probability of each candidate.
    log_mass: np.ndarray
    # The log prior probability that the term is absent.
    log_null_mass: float
    # Factors on a reference grid, which many terms use without copying.
    shared_rows: np.ndarray
    # `shared_rows @ shared_transform` is in the term's coordinates.
    shared_transform: np.ndarray
    # For a main effect, each candidate's variance along the predictor, relative to its maximum.
    local_variance: np.ndarray | None = None

    @classmethod
    def from_factors(
        cls, factors: Sequence[np.ndarray], parent_indices: Sequence[int], masses: Sequence[float], null_mass: float
    ) -> CandidatePriors:
        """Build candidates with no shared rows. `masses` are normalized to sum to 1 − `null_mass`."""
        boundaries = np.cumsum([0, *map(len, factors)])
        factor_rows = np.ascontiguousarray(np.vstack(factors))
        return cls(
            factor_rows=factor_rows,
            row_ranges=np.column_stack([boundaries[:-1], boundaries[1:]]),
            parent_indices=np.array(parent_indices, dtype=np.int64),
            log_mass=np.log(np.asarray(masses) / np.sum(masses) * (1 - null_mass)),
            log_null_mass=float(np.log(null_mass)),
            shared_rows=np.empty((0, 0)),
            shared_transform=factor_rows[:0],
        )

    def scale_null_mass(self, odds_ratio: float) -> CandidatePriors:
        """Multiply the prior odds that the term is absent by `odds_ratio`."""
        return replace(self, log_null_mass=self.log_null_mass + float(np.log(odds_ratio)))

    def shift_log_mass(self, log_factor: np.ndarray | float) -> CandidatePriors:
        return replace(self, log_mass=self.log_mass + log_factor)

    def get_factor(self, candidate_index: int) -> np.ndarray:
        """Return a candidate's factor C in the term's coordinates."""
        start, stop = self.row_ranges[candidate_index]
        shared_start = len(self.factor_rows)
        if start < shared_start:
            return self.factor_rows[start:stop]
        return self.shared_rows[start - shared_start : stop - shared_start] @ self.shared_transform

    def concatenate(self, other: CandidatePriors) -> CandidatePriors:
        """Append the `other` candidates, with no renormalization of masses. At most one list may have shared rows."""
        shared_source = other if len(other.shared_rows) else self
        is_shared = self.row_ranges[:, :1] >= len(self.factor_rows)
        row_ranges = self.row_ranges + len(other.factor_rows) * is_shared
        other_parents = np.where(
            other.parent_indices < 0, other.parent_indices, other.parent_indices + len(self.parent_indices)
        )
        return CandidatePriors(
            factor_rows=np.vstack([self.factor_rows, other.factor_rows]),
            row_ranges=np.vstack([row_ranges, len(self.factor_rows) + other.row_ranges]),
            parent_indices=np.append(self.parent_indices, other_parents),
            log_mass=np.append(self.log_mass, other.log_mass),
            log_null_mass=self.log_null_mass,
            shared_rows=shared_source.shared_rows,
            shared_transform=shared_source.shared_transform,
        )


@dataclass(frozen=True)
class LackOfFitPriors:
    """The prior for a random error shared by all rows with the same value of a predictor, projected onto the splines.

    Its one candidate's rows are in the term's coordinates. `spline_coefficients` holds them as B-spline coefficients.
    """

    candidates: CandidatePriors
    spline_coefficients: np.ndarray


@dataclass(frozen=True)
class PenalizedBlock:
    """A penalized term, whose coefficients in `columns` of the design are `transform` times its coordinates."""

    key: Any
    columns: slice
    transform: np.ndarray
    candidates: CandidatePriors
    lack_of_fit: LackOfFitPriors | None = None
    # A sweep updates blocks of a lower stage first.
    stage: int = 0
    # Whether it is the nonlinear part of a main effect, which the leading rows of its candidates approximate well.
    is_curve: bool = False
    # Whether curvature with weak evidence is shrunk out of its estimate.
    may_be_linear: bool = False
    # Directions in its coordinates, a column each, along which it can approximate other predictors.
    concurvity_directions: np.ndarray | None = None
