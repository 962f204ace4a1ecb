"""Knot placement for one predictor: uniform or geometric if its values allow, and otherwise near its quantiles."""

import numpy as np

from slopewise.data.distinct import DistinctValues

# Limits on the density of knots, relative to knots at the quantiles. The upper one applies where values are sparse.
_MAX_KNOT_DENSITY_RATIO = 2.0
# The lower one applies where values are dense.
_MIN_KNOT_DENSITY_RATIO = 0.8
# Quantiles with fewer distinct values than this between them mostly reflect sampling noise.
_VALUES_PER_QUANTILE = 16
# The maximum number of quantile intervals that summarize the distribution.
_MAX_QUANTILES = 16
# A knot interval longer than this many times the median one is a gap: an empty range before a distant outlier.
_GAP_SPACING_RATIO = 200.0
# The logarithm of the maximum ratio between the spacings of geometric knots.
_MAX_GEOMETRIC_LOG_RATIO = 16.0
# The minimum distance between knots, in ranks of the distinct values, if the data have many ties.
_MIN_TIED_RANK_SPACING = 0.618
# Tied data are replaced by at least this many distinct values before knots are placed.
_MIN_UNTIED_VALUE_COUNT = 200
# The maximum length of a knot interval that is not a gap, relative to uniform intervals.
_MAX_INTERVAL_RATIO = 1.618


def select_knots(data: DistinctValues, interval_count: int, degree: int) -> np.ndarray:
    """Select knots from 0 to 1 with about `interval_count` intervals, adjusted for ties and for a long tail."""
    untied_values = _interpolate_tied_values(data.values, data.counts) if data.has_many_ties else data.values
    knots = place_knots(untied_values, interval_count, degree)
    if data.has_many_ties and not is_evenly_spaced(knots):
        knots = _remove_redundant_knots(knots, data.values)
    return _subdivide_tail_intervals(knots) if len(data.values) > 2 * interval_count else knots


def is_evenly_spaced(knots: np.ndarray) -> bool:
    return bool(np.ptp(np.diff(knots)) < 1e-12)


def place_knots(distinct_values: np.ndarray, interval_count: int, degree: int) -> np.ndarray:
    """Place knots from the first to the last of the sorted `distinct_values`, scaled to run from 0 to 1."""
    uniform_knots = np.arange(interval_count + 1) / interval_count
    max_rank = len(distinct_values) - 1
    unit_values = _scale_to_unit_interval(distinct_values)
    rank_step = max_rank / min(_MAX_QUANTILES, max(max_rank // _VALUES_PER_QUANTILE, min(max_rank, 4)))
    quantiles = unit_values[np.round(np.arange(0, max_rank + 0.5, rank_step)).astype(int)]
    if _are_quantiles_near_uniform(quantiles):
        return uniform_knots
    # The shifted logarithm that maps the median to ½ makes a lognormal or an exponential predictor near uniform.
    median = np.interp(max_rank / 2, np.arange(max_rank + 1), unit_values)
    log_ratio = 2 * np.log(1 / median - 1)
    if 1 < abs(log_ratio) < _MAX_GEOMETRIC_LOG_RATIO:
        log_quantiles = np.log1p(quantiles * np.expm1(log_ratio)) / log_ratio
        if _are_quantiles_near_uniform(log_quantiles):
            knots = np.expm1(log_ratio * uniform_knots)
            return knots / knots[-1]
    return _insert_gap_boundary_knots(_place_knots_near_quantiles(unit_values, rank_step, uniform_knots), degree)


def _place_knots_near_quantiles(unit_values: np.ndarray, rank_step: float, uniform_knots: np.ndarray) -> np.ndarray:
    """Place knots as uniformly as the limits on their density allow, given segments of `rank_step` sorted values."""
    interval_count = len(uniform_knots) - 1
    max_rank = len(unit_values) - 1
    # The tails have shorter segments, down to single values, since the spacing changes fastest there.
    tail_ranks = rank_step / 2 ** np.arange(1, np.ceil(np.log2(rank_step)) + 1)
    lower_ranks = np.round(np.r_[0, tail_ranks, np.arange(rank_step, max_rank / 2 + 0.5, rank_step)]).astype(int)
    ranks = np.unique(np.r_[lower_ranks, max_rank - lower_ranks])
    segment_widths = np.diff(unit_values[ranks])
    segment_masses = np.diff(ranks) / max_rank
    lower_quartile, upper_quartile = np.interp([max_rank / 4, 3 * max_rank / 4], np.arange(max_rank + 1), unit_values)
    # The lower limit is raised near both ends, where a skewed predictor's effect is often steepest.
    min_fractions = _MIN_KNOT_DENSITY_RATIO * np.diff(np.arcsin(2 * ranks / max_rank - 1)) / np.pi
    max_fractions = _MAX_KNOT_DENSITY_RATIO * segment_masses + 0.5 / interval_count
    knot_fractions = np.clip(segment_widths / (2 * (upper_quartile - lower_quartile)), min_fractions, max_fractions)
    cumulative_fractions = np.r_[0, np.cumsum(knot_fractions)]
    return np.interp(uniform_knots, cumulative_fractions / cumulative_fractions[-1], unit_values[ranks])


def _scale_to_unit_interval(sorted_values: np.ndarray) -> np.ndarray:
    return (sorted_values - sorted_values[0]) / (sorted_values[-1] - sorted_values[0])


def _interpolate_tied_values(distinct_values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return values without ties, whose density follows the square root of the row `counts`."""
    weights = np.sqrt(counts)
    midpoints = weights.cumsum() - weights / 2
    grid = np.linspace(midpoints[0], midpoints[-1], max(len(distinct_values), _MIN_UNTIED_VALUE_COUNT))
    return np.interp(grid, midpoints, distinct_values)


def _remove_redundant_knots(knots: np.ndarray, distinct_values: np.ndarray) -> np.ndarray:
    """Remove knots that would divide the range between two adjacent values more than about once."""
    ranks = np.interp(knots, _scale_to_unit_interval(distinct_values), np.arange(len(distinct_values)))
    retained_indices = [0]
    for k in range(1, len(knots) - 1):
        if min(ranks[k] - ranks[retained_indices[-1]], ranks[-1] - ranks[k]) > _MIN_TIED_RANK_SPACING:
            retained_indices.append(k)
    return knots[[*retained_indices, -1]] if len(retained_indices) > 1 else np.arange(3) / 2


def _subdivide_tail_intervals(knots: np.ndarray) -> np.ndarray:
    """Divide the widest intervals of a long tail, since a confidence band covers only what the splines can express."""
    spacing = np.diff(knots)
    if spacing.max() * len(spacing) < _MAX_INTERVAL_RATIO or (compute_capped_knot_spacing(knots) < spacing).any():
        return knots
    part_counts = np.ceil(spacing * len(spacing) / _MAX_INTERVAL_RATIO).astype(int)
    subdivisions = [
        np.linspace(start, stop, part_count, endpoint=False)
        for start, stop, part_count in zip(knots[:-1], knots[1:], part_counts, strict=True)
    ]
    return np.concatenate([*subdivisions, [1.0]])


def compute_capped_knot_spacing(knots: np.ndarray) -> np.ndarray:
    """Compute the spacing of `knots` with gaps narrowed, so that an outlier does not set the scale of the others."""
    spacing = np.diff(knots)
    if spacing.max() * len(spacing) < 2 * _MAX_INTERVAL_RATIO:  # a subdivided tail is no gap
        return spacing
    if np.allclose(spacing[2:] * spacing[:-2], spacing[1:-1] ** 2, atol=0):  # nor are geometric knots
        return spacing
    return np.minimum(spacing, _GAP_SPACING_RATIO * np.sort(spacing)[len(spacing) // 2])


def _are_quantiles_near_uniform(quantiles: np.ndarray) -> bool:
    """Return whether uniform knots suit these `quantiles`, as they do for a uniform or a normal predictor."""
    relative_spacing = np.diff(quantiles) * (len(quantiles) - 1)
    return bool(relative_spacing.min() > 0.25 and relative_spacing.max() < 7)


def _insert_gap_boundary_knots(knots: np.ndarray, degree: int) -> np.ndarray:
    """Add knots just inside each gap, so that no B-spline both spans the gap and overlaps the data next to it."""
    spacing = np.diff(knots)
    offsets = np.cumsum(2.0 ** np.arange(degree))
    knot_arrays = [knots]
    for gap in np.flatnonzero(compute_capped_knot_spacing(knots) < spacing):
        for side, edge in ((-1, knots[gap]), (1, knots[gap + 1])):
            neighbor = gap + side
            if 0 <= neighbor < len(spacing) and 4 * offsets[-1] * spacing[neighbor] < spacing[gap]:
                knot_arrays.append(edge - side * offsets * spacing[neighbor])
    return np.unique(np.concatenate(knot_arrays))
