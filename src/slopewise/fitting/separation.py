"""Find levels whose responses all lie at one limit of the mean, so that their effect has no finite estimate.

Such rows, like those of a fixed effect with one row, say nothing about any other term or about the dispersion.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from slopewise.data.profile import DataProfile
from slopewise.data.rows import Chunk, ChunkedRows, add_elementwise
from slopewise.families.family import Family


@dataclass(frozen=True)
class Separation:
    """For each column that has any, a mask of its separated `levels`; and the `row_count` in any of them.

    `single_level` lists the columns that have only one level that is not separated.
    """

    levels: Mapping[int, np.ndarray] = field(default_factory=dict)
    row_count: int = 0
    single_level: tuple[int, ...] = ()

    @property
    def level_count(self) -> int:
        return sum(int(np.count_nonzero(mask)) for mask in self.levels.values())


def find_separation(
    rows: ChunkedRows, profile: DataProfile, family: Family, level_counts: Mapping[int, np.ndarray]
) -> Separation:
    """Search the columns in `level_counts`: categories, and numbers with two values, whose levels are 0 and 1."""
    if not level_counts or family.link.is_identity:
        return Separation()

    limits = 0.0, family.mean_bounds[1]  # no link but the identity lets a mean fall below zero

    def get_level_codes(chunk: Chunk, j: int) -> np.ndarray:
        return (chunk.x[:, j] if j in profile.level_counts else chunk.x[:, j] > profile.minimum[j]).astype(np.intp)

    def count_at_limits(chunk: Chunk) -> list[np.ndarray]:
        response = chunk.rate if chunk.event is None else chunk.event
        return [
            np.array([np.bincount(get_level_codes(chunk, j), response == limit, len(counts)) for limit in limits])
            for j, counts in level_counts.items()
        ]

    totals = zip(level_counts.items(), rows.map_reduce(count_at_limits, add_elementwise), strict=True)
    levels = {j: (at_limits == counts).any(axis=0) & (counts > 0) for (j, counts), at_limits in totals}
    levels = {j: mask for j, mask in levels.items() if mask.any()}
    if not levels:
        return Separation()

    def count_separated_rows(chunk: Chunk) -> int:
        return int(np.any([mask[get_level_codes(chunk, j)] for j, mask in levels.items()], axis=0).sum())

    row_count = rows.map_reduce(count_separated_rows)
    single_level = tuple(j for j, mask in levels.items() if np.count_nonzero(level_counts[j][~mask]) < 2)
    return Separation(levels, row_count, single_level)
