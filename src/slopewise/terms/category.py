"""The main effect of a categorical predictor: one coefficient per level."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.terms.bases.spaces import get_spline_degree
from slopewise.terms.term import MainEffect, TermComponent


@dataclass(frozen=True, eq=False)
class Category(MainEffect):
    """An indicator column for each level in `data`, including levels without rows.

    The columns are padded to the bandwidth of B-splines of this `degree`, which all main effects share.
    """

    data: DistinctValues
    degree: int
    saved_marginal_functions: np.ndarray | None = None
    kind = "category"
    is_numeric = False
    isolated_values = np.empty(0)

    @classmethod
    def from_data(cls, data: DistinctValues, column_budget: float, order: int | None, *arguments: float) -> Self:
        return cls(data, get_spline_degree(order))

    @classmethod
    def from_record(cls, record: Mapping[str, Any], marginal_functions: np.ndarray) -> Self:
        return cls(DistinctValues.from_array(np.arange(record["levels"])), record["degree"], marginal_functions)

    def to_record(self) -> dict[str, Any]:
        return {"levels": len(self.data), "degree": self.degree}

    def with_sobolev_order(self, order: int | None) -> Self:
        return replace(self, degree=get_spline_degree(order))

    @property
    def bandwidth(self) -> int:
        return self.degree + 1

    @property
    def size(self) -> int:
        return max(len(self.data), self.bandwidth)

    @property
    def indicator_count(self) -> int:
        return len(self.data)

    @property
    def contrast_count(self) -> int:
        return int(np.count_nonzero(self.data.counts)) - 1

    @cached_property
    def unpenalized_functions(self) -> np.ndarray:
        """Orthonormal cosine contrasts among the observed levels, so that there is no reference level."""
        level_count = self.contrast_count + 1
        contrasts = np.zeros((self.size, level_count - 1))
        angles = np.pi * np.outer((np.arange(level_count) + 0.5) / level_count, np.arange(1, level_count))
        contrasts[np.flatnonzero(self.data.counts)] = 2**0.5 * np.cos(angles)
        return contrasts

    @property
    def marginal_functions(self) -> np.ndarray:
        return self.unpenalized_functions if self.saved_marginal_functions is None else self.saved_marginal_functions

    def compute_orthonormal_functions(self, max_rank: int) -> np.ndarray:
        frequencies = np.pad(self.data.counts, (0, self.size - len(self.data))) / self.data.counts.sum()
        centered = self.unpenalized_functions - frequencies @ self.unpenalized_functions
        eigenvalues, eigenvectors = np.linalg.eigh(centered.T * frequencies @ centered)
        return centered @ eigenvectors / np.sqrt(eigenvalues)

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        return [TermComponent(self.unpenalized_functions, ranks=1, precision=0.0)]

    def count_nearby_rows(self, x: np.ndarray) -> np.ndarray:
        return self.data.counts[x.astype(np.intp)]

    def assign_bins(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        return x.astype(np.uint32), len(self.data)

    def evaluate_basis(self, x: np.ndarray, derivative: int, first_columns: np.ndarray, values: np.ndarray) -> None:
        codes = x.astype(np.intp)
        band_starts = np.minimum(codes, self.size - self.bandwidth)
        first_columns[:] = band_starts
        np.eye(self.bandwidth).take(codes - band_starts, axis=0, out=values, mode="clip")
