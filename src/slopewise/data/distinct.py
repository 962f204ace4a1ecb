"""The distinct values of each predictor, and hashes that identify duplicate rows.

Beyond `MAX_DISTINCT_VALUES`, the values with the smallest hashes are sampled, independently of the row order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slopewise.data.profile import DataProfile
from slopewise.data.rows import Chunk, ChunkedRows

# The sample size of distinct values. More would not improve the placement of knots.
MAX_DISTINCT_VALUES = 8192
# Values closer than this fraction of the 10% to 90% range of the distinct values are duplicates for a spline.
_DUPLICATE_TOLERANCE = 1e-9
# Below this number of distinct values, a predictor is discrete.
_MAX_DISCRETE_VALUES = 200
# In a discrete predictor, a gap below this fraction of the other gaps is a rounding error, as from 9.999999 to 10.
_NEAR_DUPLICATE_GAP_RATIO = 1e-4
# The largest number of values that can be isolated at each end of the range.
_MAX_ISOLATED_VALUES = 3
# The gap to an isolated value exceeds the range of the remaining values, and this multiple of their widest gap.
_ISOLATION_GAP_RATIO = 5.0
# With fewer remaining values, the extremes could be the ends of a dose scale, so none is isolated.
_MIN_REMAINING_VALUES = 8
# The factor by which the first hash threshold exceeds the estimate of the one that fills the sample.
_THRESHOLD_MARGIN = 1.2
# The factor by which a hash threshold grows after a pass that did not fill the sample.
_THRESHOLD_GROWTH = 8


@dataclass(frozen=True, eq=False)
class DistinctValues:
    """A predictor's sorted distinct `values` and their row `counts`.

    `sampling_fraction` is the probability with which each distinct value was included.
    """

    values: np.ndarray
    counts: np.ndarray
    sampling_fraction: float = 1.0

    @classmethod
    def from_array(cls, x: np.ndarray) -> DistinctValues:
        return cls(*np.unique(x, return_counts=True))

    @cached_property
    def deduplicated(self) -> DistinctValues:
        """A copy in which values that differ only by rounding error are merged."""
        values = self.values
        spread = values[-1 - len(values) // 10] - values[len(values) // 10]
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > _DUPLICATE_TOLERANCE * spread)
        starts = starts[_mask_well_separated_values(values[starts])]
        merged_values = np.append(values[starts[:-1]], values[-1])
        return replace(self, values=merged_values, counts=np.add.reduceat(self.counts, starts))

    @cached_property
    def has_many_ties(self) -> bool:
        """Whether the mean over rows of the count of the row's value, Σc²/Σc, is at least 2."""
        return bool(self.counts @ self.counts >= 2 * self.counts.sum())

    @property
    def tied_row_fraction(self) -> float:
        """The fraction of rows whose value occurs more than once."""
        return float((self.counts > 1) @ self.counts / self.counts.sum())

    @property
    def is_discrete(self) -> bool:
        """Whether the values are few or most of them repeat, so that there are no data between them."""
        return len(self) < _MAX_DISCRETE_VALUES or (self.is_complete and np.median(self.counts) > 1)

    @property
    def is_complete(self) -> bool:
        """Whether `values` holds every distinct value rather than a sample."""
        return self.sampling_fraction == 1

    @property
    def span(self) -> float:
        return float(self.values[-1] - self.values[0])

    def split_isolated_values(self) -> tuple[DistinctValues, np.ndarray]:
        """Split off repeated extreme values that lie far from all others, such as the code −999.

        Return the remaining distinct values and the array of isolated values, which may be empty.
        """
        if len(self) <= _MIN_REMAINING_VALUES or self.counts[[0, -1]].max() == 1:
            return self, np.empty(0)
        gaps = np.diff(self.values)
        # Try the splits that isolate the most values first. The last, (0, 0), isolates none.
        splits = sorted(product(range(_MAX_ISOLATED_VALUES + 1), repeat=2), key=sum, reverse=True)[:-1]
        for lower_count, upper_count in splits:
            remaining = slice(lower_count, len(self) - upper_count)
            values = self.values[remaining]
            isolated_counts = [*self.counts[:lower_count], *self.counts[remaining.stop :]]
            if min(isolated_counts) <= 1 or len(values) < _MIN_REMAINING_VALUES:
                continue
            lower_gap = gaps[lower_count - 1] if lower_count else np.inf
            upper_gap = gaps[-upper_count] if upper_count else np.inf
            widest_remaining_gap = gaps[lower_count : remaining.stop - 1].max()
            if min(lower_gap, upper_gap) > max(values[-1] - values[0], _ISOLATION_GAP_RATIO * widest_remaining_gap):
                return replace(self, values=values, counts=self.counts[remaining]), np.delete(self.values, remaining)
        return self, np.empty(0)

    def compute_trimmed_range(self, tail_fraction: float) -> np.ndarray:
        """Return [minimum, maximum] after trimming `tail_fraction` of the rows from each end."""
        cumulative_fractions = self.counts.cumsum() / self.counts.sum()
        probabilities = [tail_fraction + 1e-9, 1 - tail_fraction - 1e-9]
        return self.values[np.searchsorted(cumulative_fractions[:-1], probabilities)]

    def __len__(self) -> int:
        return len(self.values)


def _mask_well_separated_values(values: np.ndarray) -> np.ndarray:
    """Return a mask that is False where one of a few sorted `values` is a near duplicate of its predecessor."""
    if not 3 < len(values) <= _MAX_DISCRETE_VALUES:
        return np.ones(len(values), bool)
    gaps = np.diff(values)
    upper_quartile_gap = np.sort(gaps)[3 * (len(gaps) - 1) // 4]
    reference_gap = upper_quartile_gap
    if gaps.min() <= _NEAR_DUPLICATE_GAP_RATIO * upper_quartile_gap:
        # The quartile alone is too large for doses on a log scale, and the local maximum alone next to an outlier.
        local_max_gap = sliding_window_view(np.pad(gaps, 2), 5).max(axis=1)
        reference_gap = np.minimum(upper_quartile_gap, local_max_gap)
    return np.append(True, gaps > _NEAR_DUPLICATE_GAP_RATIO * reference_gap)


def select_evenly_by_rank(values: np.ndarray, max_count: int) -> np.ndarray:
    """Select up to `max_count` of the sorted `values` at evenly spaced ranks, including the first and the last."""
    return values[np.linspace(0.5, len(values) - 0.5, min(len(values), max_count)).astype(int)]


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finalizer in place, so that every input bit affects every output bit."""
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits


def _scale_to_unit_interval(bits: np.ndarray) -> np.ndarray:
    """Map 64-bit hashes to floats in [0, 1), using their leading 53 bits."""
    return (bits >> np.uint64(11)).view(np.int64) / 2.0**53


def _hash_values(x: np.ndarray, minimum: float, maximum: float) -> np.ndarray:
    """Hash each value to a pseudorandom number in [0, 1). Both extremes hash to 0, so every sample includes them.

    The hash uses the leading bits of (x − minimum)/(maximum − x), which is invariant to a change of unit.
    """
    with np.errstate(all="ignore"):
        bits = ((x - minimum) / (maximum - x)).view(np.uint64)
    leading_bits = (bits + np.uint64(1 << 27)) >> np.uint64(28)
    return _scale_to_unit_interval(_mix_bits(leading_bits)) * ((minimum < x) & (x < maximum))


def hash_rows(x: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
    """Hash each row of `x` to [0, 1). Up to collisions, rows share a hash only if they agree in `column_indices`."""
    state = np.zeros(len(x), np.uint64)
    for j in column_indices:  # adding zero turns −0 into 0
        state = _mix_bits(state + (x[:, j] + 0.0).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return _scale_to_unit_interval(state)


def sum_rows_by_key(table: np.ndarray, hash_keys: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """Sum the rows of `table` that share a key in column 0, and return them sorted by key.

    Of more than `MAX_DISTINCT_VALUES` keys, retain that many: those with the smallest `hash_keys(keys)`.
    """
    keys, key_indices = np.unique(table[:, 0], return_inverse=True)
    sums = np.column_stack([keys, *(np.bincount(key_indices, column, len(keys)) for column in table.T[1:])])
    if len(keys) <= MAX_DISTINCT_VALUES:
        return sums
    hashes = hash_keys(keys)
    return sums[hashes <= np.partition(hashes, MAX_DISTINCT_VALUES - 1)[MAX_DISTINCT_VALUES - 1]]


def compute_distinct_values(
    rows: ChunkedRows, profile: DataProfile, predictor_indices: Sequence[int]
) -> dict[int, DistinctValues]:
    """Count the distinct values of each predictor j in `predictor_indices`, sampling them where there are too many."""
    if len(profile.sample) == profile.row_count <= MAX_DISTINCT_VALUES:
        return {j: DistinctValues.from_array(profile.sample.x[:, j]) for j in predictor_indices}

    def hash_predictor_values(j: int, x: np.ndarray) -> np.ndarray:
        return _hash_values(np.ascontiguousarray(x), profile.minimum[j], profile.maximum[j])

    def count_chunk_values(chunk: Chunk) -> dict[int, np.ndarray]:
        tables = {}
        for j, threshold in thresholds.items():
            x = chunk.x[:, j]
            if threshold < 1:
                x = x[hash_predictor_values(j, x) < threshold]
            tables[j] = np.column_stack(np.unique(x, return_counts=True))
        return tables

    def merge_value_counts(first: dict[int, np.ndarray], second: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        tables = {}
        for j in first:
            tables[j] = np.vstack([first[j], second[j]])
            if len(tables[j]) > 2 * MAX_DISTINCT_VALUES:
                tables[j] = sum_rows_by_key(tables[j], partial(hash_predictor_values, j))
        return tables

    # A hash above the threshold is unlikely to be among the smallest. A threshold that is too low costs another pass.
    thresholds = {
        j: _THRESHOLD_MARGIN * MAX_DISTINCT_VALUES / _estimate_distinct_count(profile, j) for j in predictor_indices
    }
    distinct_values = {}
    while thresholds:
        for j, table in rows.map_reduce(count_chunk_values, merge_value_counts).items():
            values, counts = sum_rows_by_key(table, partial(hash_predictor_values, j)).T
            is_sample_full = len(values) >= MAX_DISTINCT_VALUES
            if is_sample_full or thresholds[j] >= 1:
                sampling_fraction = float(hash_predictor_values(j, values).max()) if is_sample_full else 1.0
                distinct_values[j] = DistinctValues(
                    np.ascontiguousarray(values), counts.astype(np.int64), sampling_fraction
                )
        thresholds = {
            j: _THRESHOLD_GROWTH * threshold for j, threshold in thresholds.items() if j not in distinct_values
        }
    return {j: distinct_values[j] for j in predictor_indices}


def _estimate_distinct_count(profile: DataProfile, predictor_index: int) -> float:
    """Compute Chao's estimate of the number of distinct values from the singletons and doubletons in the sample."""
    counts = DistinctValues.from_array(profile.sample.x[:, predictor_index]).counts
    singleton_count = np.count_nonzero(counts == 1)
    doubleton_count = np.count_nonzero(counts == 2)
    return min(len(counts) + singleton_count**2 / (2 * doubleton_count + 1), profile.row_count)
