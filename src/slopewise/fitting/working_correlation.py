"""The working correlation of errors that are shared within clusters or serially correlated.

Rows with the same cluster and time form a group. The fraction `intraclass_correlation` of each row's variance is common
to its group. The common errors follow an AR(1) process, which restarts in each cluster. Smoothing is selected under
this model. Tests and intervals do not rely on it: they assume only that units are independent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np
lazy from scipy.special import expit, logit

from slopewise.compiled import compiled
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.linalg.block_sparse import BlockSparseDesign

_AR1_LIMITS = (-0.9, 0.98)
# The limits of the intraclass correlation's log odds.
_LOG_ODDS_LIMITS = (-9.0, 9.0)
# The first step of the search for a parameter, as a fraction of the distance between its limits.
_SEARCH_STEP_FRACTION = 0.04
# Fixed effects of the clusters leave the intraclass correlation unidentified. This penalty then keeps it near zero.
_INTRACLASS_CORRELATION_PENALTY = 0.5


@dataclass(frozen=True)
class GroupedMatrix:
    """A matrix sorted by cluster and time, as its groups' `means` and the rows' `deviations` from them.

    If every group has one row, `deviations` has no rows.
    """

    sizes: np.ndarray
    is_cluster_start: np.ndarray
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, chunk: Chunk) -> GroupedMatrix:
        starts, sizes, is_cluster_start = _find_group_boundaries(chunk)
        if len(starts) == len(chunk):
            return cls(sizes, is_cluster_start, matrix, matrix[:0])
        return cls(sizes, is_cluster_start, *_compute_group_means_and_deviations(np.ascontiguousarray(matrix), sizes))

    def select_groups(self, mask: np.ndarray) -> GroupedMatrix:
        """Return the groups in `mask`, with all `deviations`."""
        return replace(
            self, sizes=self.sizes[mask], is_cluster_start=self.is_cluster_start[mask], means=self.means[mask]
        )


def _find_group_boundaries(chunk: Chunk) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each group's first row, its size, and whether it begins a cluster."""
    is_cluster_start = _mark_label_changes(chunk.cluster, len(chunk))
    starts = np.flatnonzero(is_cluster_start | _mark_label_changes(chunk.time, len(chunk)))
    return starts, np.diff(starts, append=len(chunk)), is_cluster_start[starts]


@compiled
def _compute_group_means_and_deviations(matrix: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, deviations, start = np.zeros((len(sizes), matrix.shape[1])), np.empty(matrix.shape), 0
    for group, size in enumerate(sizes):
        for row in range(start, start + size):
            for column in range(matrix.shape[1]):
                means[group, column] += matrix[row, column] / size
        for row in range(start, start + size):
            for column in range(matrix.shape[1]):
                deviations[row, column] = matrix[row, column] - means[group, column]
        start += size
    return means, deviations


def _mark_label_changes(labels: np.ndarray | None, row_count: int) -> np.ndarray:
    """Return a mask of the first row and of each row whose label differs from the one before."""
    return np.concatenate([[True], np.zeros(row_count - 1, bool) if labels is None else labels[1:] != labels[:-1]])


@compiled
def _run_kalman_filter(
    means: np.ndarray, sizes: np.ndarray, is_cluster_start: np.ndarray, icc: float, ar1: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group mean's standardized innovation, and its variance. `icc` is the intraclass correlation."""
    innovations, variances = np.empty(means.shape), np.empty(len(sizes))
    predicted, state_variance = np.zeros(means.shape[1]), icc
    for group in range(len(sizes)):
        if is_cluster_start[group]:
            predicted[:] = 0.0
            state_variance = icc
        variances[group] = state_variance + (1 - icc) / sizes[group]
        gain, scale = state_variance / variances[group], variances[group] ** -0.5
        for column in range(len(predicted)):
            error = means[group, column] - predicted[column]
            innovations[group, column] = scale * error
            predicted[column] = ar1 * (predicted[column] + gain * error)
        state_variance = ar1**2 * state_variance * (1 - gain) + icc * (1 - ar1**2)
    return innovations, variances


@dataclass(frozen=True)
class WorkingCorrelation:
    """Exchangeable errors within groups and AR(1) errors between them.

    An independent unit is a cluster or, without clusters, `block_length` successive times.
    """

    intraclass_correlation: float = 0.0
    ar1_coefficient: float = 0.0
    block_length: int = 1
    is_whitening: ClassVar[bool] = True

    def _compute_innovations(self, groups: GroupedMatrix) -> tuple[np.ndarray, np.ndarray]:
        means = np.ascontiguousarray(groups.means)
        return _run_kalman_filter(
            means, groups.sizes, groups.is_cluster_start, self.intraclass_correlation, self.ar1_coefficient
        )

    def whiten(self, matrix: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Transform the rows of `matrix` so that their errors are independent, if the working model holds."""
        groups = GroupedMatrix.from_matrix(matrix, chunk)
        innovations = self._compute_innovations(groups)[0]
        if not len(groups.deviations):
            return innovations
        between = (innovations / np.sqrt(groups.sizes)[:, None]).repeat(groups.sizes, axis=0)
        return groups.deviations / np.sqrt(1 - self.intraclass_correlation) + between

    def compute_whitened_gram(
        self, design: BlockSparseDesign, response: np.ndarray, chunk: Chunk, columns: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute `design.compute_gram(response, columns)` after whitening. Only the groups' means are made dense."""
        _, sizes, is_cluster_start = _find_group_boundaries(chunk)
        icc, ar1 = self.intraclass_correlation, self.ar1_coefficient
        group_indices = np.arange(len(sizes)).repeat(sizes)

        def multiply_columns(matrix: np.ndarray) -> np.ndarray:
            return matrix.T @ (matrix if columns is None else matrix.take(np.append(columns, -1), axis=1))

        def sum_by_group(rows: np.ndarray | slice, weights: np.ndarray) -> np.ndarray:
            """Compute the weighted sums of [design, response] over these `rows`, which are whole groups."""
            indices = np.unique(group_indices[rows], return_inverse=True)[1]
            sums = np.zeros((indices.max(initial=-1) + 1, design.column_count + 1))
            design[rows].sum_weighted_rows(weights[rows], indices, out=sums)
            sums[:, -1] = np.bincount(indices, (weights * response)[rows])
            return sums

        row_sizes = sizes[group_indices]
        if len(sizes) == len(chunk) or ar1:
            means = sum_by_group(slice(None), 1 / row_sizes)
            between = multiply_columns(_run_kalman_filter(means, sizes, is_cluster_start, icc, ar1)[0])
            if len(sizes) == len(chunk):
                return between
            means *= np.sqrt(sizes)[:, None]
            return between + (design.compute_gram(response, columns) - multiply_columns(means)) / (1 - icc)
        # A group's inverse correlation matrix is (I − c·11ᵀ)/(1 − icc). For a single row that is a weight of 1.
        sums = sum_by_group(np.flatnonzero(row_sizes > 1), np.sqrt(icc / (1 - icc + row_sizes * icc) / (1 - icc)))
        row_scale = np.where(row_sizes > 1, (1 - icc) ** -0.5, 1.0)
        return design.scale_rows(row_scale).compute_gram(response * row_scale, columns) - multiply_columns(sums)

    def compute_log_jacobian(self, grouped_chunks: Sequence[GroupedMatrix]) -> float:
        """Compute the log determinant of the whitening transform."""
        log_determinant = 0.0
        for groups in grouped_chunks:
            _, variances = self._compute_innovations(replace(groups, means=groups.means[:, :0]))
            log_determinant += np.log(groups.sizes * variances).sum()
            if len(groups.deviations):
                log_determinant += (groups.sizes - 1).sum() * np.log(1 - self.intraclass_correlation)
        return -float(log_determinant) / 2

    def find_unit_starts(self, chunk: Chunk) -> np.ndarray:
        """Return the first row of each independent unit."""
        if chunk.cluster is not None:
            return np.flatnonzero(_mark_label_changes(chunk.cluster, len(chunk)))
        return np.flatnonzero(_mark_label_changes(chunk.time, len(chunk)))[:: self.block_length]

    def count_units(self, rows: ChunkedRows) -> int:
        return rows.map_reduce(lambda chunk: len(self.find_unit_starts(chunk)))

    def estimate_parameters(
        self, grouped_chunks: Sequence[GroupedMatrix], compute_log_evidence: Callable[[np.ndarray], float]
    ) -> WorkingCorrelation:
        """Maximize the marginal likelihood in each parameter in turn. `compute_log_evidence` takes a Gram matrix."""
        within = sum(groups.deviations.T @ groups.deviations for groups in grouped_chunks)
        lag_count = sum(np.count_nonzero(~groups.is_cluster_start) for groups in grouped_chunks)
        # Without lags, a single row is its own innovation under any parameters.
        is_varying = [(groups.sizes > 1) | bool(lag_count) for groups in grouped_chunks]
        single_rows = np.vstack([groups.means[~mask] for groups, mask in zip(grouped_chunks, is_varying, strict=True)])
        constant_gram = single_rows.T @ single_rows
        grouped_chunks = list(map(GroupedMatrix.select_groups, grouped_chunks, is_varying, strict=True))

        def compute_loss(model: WorkingCorrelation) -> float:
            gram = constant_gram + within / max(1 - model.intraclass_correlation, 1e-300)
            for rows, _ in map(model._compute_innovations, grouped_chunks):
                gram += rows.T @ rows
            log_evidence = compute_log_evidence(gram) + model.compute_log_jacobian(grouped_chunks)
            return _INTRACLASS_CORRELATION_PENALTY * model.intraclass_correlation - log_evidence

        def set_log_odds(log_odds: float) -> WorkingCorrelation:
            return replace(self, intraclass_correlation=float(expit(log_odds)))

        model = self
        if any(len(groups.deviations) for groups in grouped_chunks):
            start = logit(self.intraclass_correlation)
            model = set_log_odds(_minimize_from(lambda x: compute_loss(set_log_odds(x)), start, _LOG_ODDS_LIMITS))
        if not lag_count:
            return model
        ar1 = _minimize_from(
            lambda x: compute_loss(replace(model, ar1_coefficient=x)), model.ar1_coefficient, _AR1_LIMITS
        )
        # Too low a correlation does more harm than too high a one, so it is raised by a standard error.
        standard_error = np.sqrt((1 - ar1**2) / lag_count)
        return replace(model, ar1_coefficient=float(min(ar1 + standard_error, _AR1_LIMITS[1])))


def _minimize_from(compute_loss: Callable[[float], float], start: float, limits: tuple[float, float]) -> float:
    """Minimize a smooth loss within `limits`: step downhill from `start`, then interpolate by a parabola.

    A start near the minimum needs three evaluations.
    """
    low, high = limits
    step = _SEARCH_STEP_FRACTION * (high - low)
    center = float(np.clip(start, low + step, high - step))
    points = [center - step, center, center + step]
    losses = list(map(compute_loss, points))
    while (best := int(np.argmin(losses))) in (0, len(points) - 1) and low < points[best] < high:
        step *= 1.6
        point = min(points[best] + step, high) if best else max(points[best] - step, low)
        position = len(points) if best else 0
        points.insert(position, point)
        losses.insert(position, compute_loss(point))
    if best in (0, len(points) - 1):
        return points[best]
    neighbors = slice(best - 1, best + 2)
    curvature, slope, _ = np.polyfit(points[neighbors], np.subtract(losses[neighbors], losses[best]), 2)
    return float(-slope / (2 * curvature))


class WorkingIndependence(WorkingCorrelation):
    """Rows are fitted as if independent. Only tests and intervals use the units."""

    is_whitening = False

    @override
    def whiten(self, matrix: np.ndarray, chunk: Chunk) -> np.ndarray:
        return matrix

    @override
    def compute_whitened_gram(
        self, design: BlockSparseDesign, response: np.ndarray, chunk: Chunk, columns: np.ndarray | None = None
    ) -> np.ndarray:
        return design.compute_gram(response, columns)
