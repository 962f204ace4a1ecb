"""Aggregate dimension reduction: pool the directions of nearest-neighbor sets, and adapt the sets to the estimate."""

import math
from dataclasses import dataclass, replace

import numpy as np

from slopewise.errors import InputError
from slopewise.reduction.dimension import BasesByDimension, DimensionCriterion, compute_bootstrap_instability
from slopewise.reduction.local import compute_local_directions
from slopewise.reduction.parallel import map_in_threads, track_top_level_progress
from slopewise.reduction.subspaces import (
    compute_leading_eigenvectors,
    compute_squared_distances,
    compute_subspace_distance,
    select_evenly_spaced_indices,
)

# Neighbors are searched for within blocks of this many rows. The cost is then linear in n, and the neighborhoods'
# radius stops shrinking with n, which would reduce the signal in a neighborhood of 4p rows.
BLOCK_ROWS = 2000
# With several blocks, one row in this many is a center. The neighborhoods still cover each row many times.
ROWS_PER_CENTER = 10
# Small enough that a task's distances stay in the CPU cache, and that there are tasks for several threads.
CENTERS_PER_TASK = 100
# The cost of a neighborhood is quadratic in its size.
MAX_NEIGHBORS = 1000
# The iteration limit in the stopping rule of the method's authors.
MAX_ITERATIONS = 11
# The subspace distance between iterations at which that rule stops.
TOLERANCE = 0.01
# Selecting the dimension takes about a hundred fits, so it uses a subsample.
MAX_DIMENSION_SELECTION_ROWS = 1200

# The row indices of a block, and the indices of some neighborhood centers within that block.
type NeighborhoodTask = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class NeighborhoodAggregator:
    """The settings and algorithm of an aggregate estimator.

    `local_method` is `LOCAL_KIR`, `LOCAL_SIR` or `LOCAL_CUME`. `krylov_order=0` selects the order by the paper's
    eigenvalue-ratio rule. `adaptive` recomputes the neighborhoods from the estimated directions. `keep_fraction` is
    the fraction of neighborhoods that are pooled, in decreasing order of strength.

    In the methods, `scalar_responses` has shape (response count, n).
    """

    local_method: int
    neighbor_count: int
    krylov_order: int
    adaptive: bool
    keep_fraction: float
    n_jobs: int | None = None

    def estimate_basis(
        self, z: np.ndarray, scalar_responses: np.ndarray, dimension: int, initial_matrix: np.ndarray | None = None
    ) -> np.ndarray:
        """Estimate the leading directions, of shape (p, dimension).

        `initial_matrix` is the candidate matrix of the Euclidean neighborhoods, if it has been computed already.
        """
        if initial_matrix is None:
            initial_matrix = self.compute_candidate_matrix(z, scalar_responses)
        basis = compute_leading_eigenvectors(initial_matrix, dimension)
        if not self.adaptive:
            return basis
        for iteration in track_top_level_progress(range(1, MAX_ITERATIONS + 1), "Adapting the neighbourhoods"):
            previous_basis = basis
            matrix = self.compute_candidate_matrix(z, scalar_responses, basis, iteration)
            basis = compute_leading_eigenvectors(matrix, dimension)
            if compute_subspace_distance(previous_basis, basis) < TOLERANCE:
                break
        return basis

    def compute_candidate_matrix(
        self, z: np.ndarray, scalar_responses: np.ndarray, basis: np.ndarray | None = None, iteration: int = 0
    ) -> np.ndarray:
        """Compute the mean of ηη'/‖η‖² over the local directions η of the strongest neighborhoods.

        `basis` and `iteration` set the distance, as in `find_nearest_neighbors`. With several scalar responses,
        successive centers cycle through them.
        """

        def compute_task_directions(task: NeighborhoodTask) -> tuple[np.ndarray, np.ndarray]:
            block_rows, center_indices = task
            neighbor_count = min(self.neighbor_count, len(block_rows) - 1)
            neighbors_in_block = find_nearest_neighbors(z[block_rows], center_indices, neighbor_count, basis, iteration)
            neighbor_rows = block_rows[neighbors_in_block]
            response_indices = block_rows[center_indices] % len(scalar_responses)
            y = scalar_responses[response_indices[:, None], neighbor_rows]
            if len(scalar_responses) > 1:
                order = np.argsort(y, axis=1, kind="stable")
                neighbor_rows = np.take_along_axis(neighbor_rows, order, 1)
                y = np.take_along_axis(y, order, 1)
            return compute_local_directions(z, y, neighbor_rows, self.local_method, self.krylov_order)

        tasks = _split_centers_into_tasks(len(z), self.neighbor_count)
        task_results = map_in_threads(compute_task_directions, tasks, self.n_jobs)
        directions, strengths = (np.concatenate(arrays) for arrays in zip(*task_results, strict=True))
        if not strengths.any():
            # With well-separated classes, each neighborhood holds one class. Larger ones may span the boundary.
            if self.neighbor_count >= min(len(z) - 1, MAX_NEIGHBORS):
                raise InputError(
                    f"y is constant in every neighbourhood of {self.neighbor_count} rows. Use CentralSubspace or SIR."
                )
            enlarged = replace(self, neighbor_count=2 * self.neighbor_count)
            return enlarged.compute_candidate_matrix(z, scalar_responses, basis, iteration)
        pooled_directions = directions[strengths >= np.quantile(strengths, 1 - self.keep_fraction)]
        return pooled_directions.T @ pooled_directions / len(pooled_directions)


def _split_centers_into_tasks(row_count: int, neighbor_count: int) -> list[NeighborhoodTask]:
    """Split the rows into blocks, and each block's centers into tasks.

    The blocks are interleaved, so each covers the range of the response.
    """
    block_count = math.ceil(row_count / max(BLOCK_ROWS, 4 * neighbor_count))
    centers_per_block = max(BLOCK_ROWS, row_count // ROWS_PER_CENTER) // block_count
    tasks = []
    for block_index in range(block_count):
        block_rows = np.arange(block_index, row_count, block_count)
        center_indices = select_evenly_spaced_indices(len(block_rows), centers_per_block)
        for start in range(0, len(center_indices), CENTERS_PER_TASK):
            tasks.append((block_rows, center_indices[start : start + CENTERS_PER_TASK]))
    return tasks


def find_nearest_neighbors(
    z: np.ndarray, center_indices: np.ndarray, neighbor_count: int, basis: np.ndarray | None, iteration: int
) -> np.ndarray:
    """Return the sorted row indices of each center's nearest other rows, of shape (center count, neighbor_count).

    For a difference Δ between rows, the distance is ‖Δ‖ without a `basis`, and ‖B'Δ‖ + ‖Δ‖ / iteration^(2/3) with one.
    """
    distances = compute_squared_distances(z[center_indices], z)
    if basis is not None:
        u = z @ basis * iteration ** (2 / 3)
        projected_distances = compute_squared_distances(u[center_indices], u)
        np.sqrt(distances, out=distances)
        distances += np.sqrt(projected_distances, out=projected_distances)
    distances[np.arange(len(center_indices)), center_indices] = np.inf
    neighbor_indices = np.argpartition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
    return np.sort(neighbor_indices, axis=1)


def select_dimension_by_bootstrap(
    aggregator: NeighborhoodAggregator,
    z: np.ndarray,
    scalar_responses: np.ndarray,
    max_dimension: int,
    resample_count: int,
    seed: int,
) -> DimensionCriterion:
    """Compute Ye and Weiss's criterion, which selects the dimension whose estimate varies least under resampling."""
    subsample = select_evenly_spaced_indices(len(z), MAX_DIMENSION_SELECTION_ROWS)

    def estimate_bases_by_dimension(row_indices: np.ndarray) -> BasesByDimension:
        sample_z = z[subsample[row_indices]]
        sample_responses = scalar_responses[:, subsample[row_indices]]
        initial_matrix = aggregator.compute_candidate_matrix(sample_z, sample_responses)
        return [
            aggregator.estimate_basis(sample_z, sample_responses, dimension, initial_matrix)
            for dimension in range(1, max_dimension + 1)
        ]

    bases = estimate_bases_by_dimension(np.arange(len(subsample)))
    instabilities = compute_bootstrap_instability(
        bases, estimate_bases_by_dimension, len(subsample), resample_count, seed, aggregator.n_jobs
    )
    rule = "the bootstrap's mean distance 1 - q from the estimate"
    return DimensionCriterion(rule, np.arange(1, max_dimension + 1), instabilities)
