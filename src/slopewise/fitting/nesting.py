"""Find categories whose levels are nested in another category's, as cities are in regions."""

from collections.abc import Collection, Sequence
from itertools import permutations

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.fitting.training import TrainingData


def find_parent_levels(
    training: TrainingData, column_sets: Sequence[Collection[int]]
) -> dict[int, dict[int, np.ndarray]]:
    """Search each of `column_sets` for nested categories.

    `result[child][parent]` holds the parent's level for each level of the child, or -1 for a level with no rows.
    A child's parents are ordered from the finest to the coarsest.
    """
    counts = training.profile.level_counts
    sizes = {j: np.count_nonzero(level_counts) for j, level_counts in counts.items()}
    parents: dict[int, dict[int, np.ndarray]] = {}
    for columns in column_sets:
        for child, parent in permutations(sorted(sizes.keys() & columns, key=lambda j: -sizes[j]), 2):
            if sizes[child] > sizes[parent] and (levels := _map_child_levels(training, child, parent)) is not None:
                parents.setdefault(child, {})[parent] = levels
    return parents


def _map_child_levels(training: TrainingData, child: int, parent: int) -> np.ndarray | None:
    """Return the parent's level for each level of `child`, or None if one of those occurs with several."""
    level_count = len(training.profile.level_counts[child])

    def compute_extremes(chunk: Chunk) -> np.ndarray:
        extremes = np.full((2, level_count), -np.inf)
        for row, sign in zip(extremes, (1, -1), strict=True):
            np.maximum.at(row, chunk.x[:, child].astype(np.intp), sign * chunk.x[:, parent])
        return extremes

    highest, negated_lowest = training.rows.map_reduce(compute_extremes, lambda left, right: np.maximum(left, right))
    return None if np.any(highest > -negated_lowest) else np.maximum(highest, -1).astype(np.intp)
