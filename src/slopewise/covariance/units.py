"""The units of rows whose errors a covariance estimator treats as independent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting.working_correlation import WorkingCorrelation
from slopewise.fitting.working_model import WorkingModel
from slopewise.linalg.unit_sums import sum_by_unit

# Clusters with more rows than this on average are not pooled, so that every row is treated individually.
_MAX_POOLED_CLUSTER_SIZE = 8


class IndependentUnits(ABC):
    """A partition of the rows into consecutive units, with arbitrary error correlation within each unit."""

    are_single_rows: ClassVar[bool]
    # The degrees of freedom that a t statistic loses because the units' scores sum to zero.
    centering_dof: ClassVar[int]

    @abstractmethod
    def find_start_indices(self, chunk: Chunk) -> np.ndarray | None:
        """Return the index of each unit's first row in `chunk`, or None if every row is a unit."""

    @abstractmethod
    def can_pool_rows(self, rows: ChunkedRows, row_count: float) -> bool:
        """Return whether one shared sum may replace the units of low influence (see `split_influential_rows`)."""

    @abstractmethod
    def sum_squared_diagonal_terms(self, unit_scores: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        """Compute Σ_g (Σⱼ kⱼ·s_gj²)² over the units' scores s_g, for each row k of `kernels`.

        In the statistic Σⱼ kⱼ·(Σ_g s_gj)², a unit's product with itself is constant under random signs, though it would
        vary for a Gaussian score. The result measures the variance that the statistic therefore lacks.
        """

    def count_informative_units_and_rows(self, working_model: WorkingModel, rows: ChunkedRows) -> tuple[int, int]:
        """Count the units (at least 2) and the rows, excluding those that a fixed effect fits exactly."""
        groupings = working_model.absorbed.groups if working_model.absorbed else ()
        fixed_groupings = [grouping for grouping in groupings if grouping.is_fixed]

        def count_in_chunk(chunk: Chunk) -> np.ndarray:
            is_informative = np.ones(len(chunk), bool)
            for grouping in fixed_groupings:
                is_informative &= grouping.informative_mask[grouping.get_level_codes(chunk.x)]
            unit_sizes = sum_by_unit(is_informative.astype(int), self.find_start_indices(chunk))
            return np.array([np.count_nonzero(unit_sizes), is_informative.sum()])

        unit_count, row_count = rows.map_reduce(count_in_chunk).tolist()
        return max(unit_count, 2), row_count


@dataclass(frozen=True)
class RowUnits(IndependentUnits):
    """Independent rows."""

    are_single_rows = True
    centering_dof = 0

    def find_start_indices(self, chunk: Chunk) -> None:
        return None

    def can_pool_rows(self, rows: ChunkedRows, row_count: float) -> bool:
        return True

    def sum_squared_diagonal_terms(self, unit_scores: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        # For single rows the correction is small, and skewed noise offsets it.
        return np.zeros(len(kernels))


@dataclass(frozen=True)
class ClusterUnits(IndependentUnits):
    """Clusters or, without clusters, blocks of consecutive times, as `correlation` delimits them."""

    correlation: WorkingCorrelation
    are_single_rows = False
    centering_dof = 1

    def find_start_indices(self, chunk: Chunk) -> np.ndarray:
        return self.correlation.find_unit_starts(chunk)

    def can_pool_rows(self, rows: ChunkedRows, row_count: float) -> bool:
        return row_count <= _MAX_POOLED_CLUSTER_SIZE * self.correlation.count_units(rows)

    def sum_squared_diagonal_terms(self, unit_scores: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        return ((unit_scores**2 @ kernels.T) ** 2).sum(axis=0)


class SerialUnits(ClusterUnits):
    """Units whose rows form a time series, so that no row can be separated from its neighbors."""

    def can_pool_rows(self, rows: ChunkedRows, row_count: float) -> bool:
        return False


ROW_UNITS = RowUnits()
