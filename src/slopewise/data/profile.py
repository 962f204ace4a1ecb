"""Summary statistics from one pass over the rows: counts, ranges, level counts, monotonicity and a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from slopewise.data.columns import Column
from slopewise.data.rows import CHUNK_ROWS, Chunk, ChunkedRows

# Its multiples modulo 1 are a minimum-discrepancy sequence, which aliases with no period in the data.
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class DataProfile:
    """Mergeable summary statistics of the complete rows.

    Each array has one entry for each predictor and a last one for the response. `level_counts` maps the index of each
    categorical predictor to its rows per level. `response_total` is the weighted sum of y / exposure.

    `sample` is for plots and starting values. It is selected by row position, so no estimate may depend on it.
    """

    row_count: int
    total_weight: float
    minimum: np.ndarray
    maximum: np.ndarray
    first_row: np.ndarray
    last_row: np.ndarray
    is_nondecreasing: np.ndarray
    is_nonincreasing: np.ndarray
    level_counts: dict[int, np.ndarray]
    response_total: float
    has_binary_response: bool
    sample: Chunk


def compute_data_profile(rows: ChunkedRows, columns: Sequence[Column]) -> DataProfile | None:
    """Compute the profile of `rows` in one pass. Return None if there are no complete rows."""

    def compute_chunk_profile(chunk: Chunk) -> DataProfile:
        values = np.concatenate([chunk.x.T, chunk.y[None]])
        minimum, maximum = values.min(axis=1), values.max(axis=1)
        earlier, later = values[:, :-1], values[:, 1:]
        weights = chunk.weights
        return DataProfile(
            row_count=len(chunk),
            total_weight=weights.sum(),
            minimum=minimum,
            maximum=maximum,
            first_row=values[:, 0].copy(),
            last_row=values[:, -1].copy(),
            is_nondecreasing=np.all(later >= earlier, axis=1),
            is_nonincreasing=np.all(later <= earlier, axis=1),
            level_counts={
                j: np.bincount(values[j].astype(np.intp), minlength=len(column.levels))
                for j, column in enumerate(columns)
                if column.kind == "category"
            },
            response_total=weights @ chunk.rate,
            has_binary_response=bool(((chunk.y == minimum[-1]) | (chunk.y == maximum[-1])).all()),
            sample=chunk,
        )

    return rows.map_reduce(compute_chunk_profile, _merge_profiles)


def _merge_profiles(earlier: DataProfile, later: DataProfile) -> DataProfile:
    """Merge the profiles of two consecutive ranges of rows."""
    row_count = earlier.row_count + later.row_count
    response_extremes = {earlier.minimum[-1], earlier.maximum[-1], later.minimum[-1], later.maximum[-1]}
    samples = [subsample_chunk(CHUNK_ROWS / row_count, profile.sample) for profile in (earlier, later)]
    return replace(
        earlier,
        row_count=row_count,
        total_weight=earlier.total_weight + later.total_weight,
        minimum=np.minimum(earlier.minimum, later.minimum),
        maximum=np.maximum(earlier.maximum, later.maximum),
        last_row=later.last_row,
        is_nondecreasing=earlier.is_nondecreasing & later.is_nondecreasing & (earlier.last_row <= later.first_row),
        is_nonincreasing=earlier.is_nonincreasing & later.is_nonincreasing & (earlier.last_row >= later.first_row),
        level_counts={j: counts + later.level_counts[j] for j, counts in earlier.level_counts.items()},
        response_total=earlier.response_total + later.response_total,
        has_binary_response=earlier.has_binary_response and later.has_binary_response and len(response_extremes) <= 2,
        sample=Chunk.concatenate(samples),
    )


def subsample_chunk(fraction: float, chunk: Chunk) -> Chunk:
    """Select about `fraction` of the rows. The selection depends on their input positions, not on the chunking."""
    return chunk.take_rows(np.flatnonzero(hash_row_positions(chunk.position) < fraction))


def hash_row_positions(positions: np.ndarray) -> np.ndarray:
    """Map row positions to deterministic, uniformly distributed numbers in [0, 1), for sampling."""
    multiples = positions * _GOLDEN_RATIO_CONJUGATE
    return multiples - np.floor(multiples)
