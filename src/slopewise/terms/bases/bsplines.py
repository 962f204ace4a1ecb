"""B-splines and their derivatives, stored as one polynomial for each knot interval.

Knots run from 0 to 1. A predictor x is mapped to their scale by t = (x − lower_bound) / span.
"""

import numpy as np

from slopewise.compiled import compiled
from slopewise.linalg.simd import StaticLength, evaluate_polynomials


def build_padded_knots(spacing: np.ndarray, degree: int) -> np.ndarray:
    """Return knots that start at 0 with this `spacing`, extended by `degree` intervals beyond each end."""
    padded_spacing = np.concatenate([spacing[:1].repeat(degree), spacing, spacing[-1:].repeat(degree)])
    return np.concatenate([[0.0], padded_spacing.cumsum()]) - degree * spacing[0]


def build_integration_matrix(padded_knots: np.ndarray, degree: int, derivative_order: int) -> np.ndarray:
    """Build the matrix that maps the B-spline coefficients of a derivative to those of the function itself."""
    size = len(padded_knots) - degree - 1
    matrix = np.eye(size - derivative_order)
    for order in range(derivative_order, 0, -1):
        support_widths = padded_knots[degree + 1 : degree + 1 + size - order] - padded_knots[order:size]
        increments = matrix * (support_widths / (degree + 1 - order))[:, None]
        matrix = np.vstack([np.zeros(size - derivative_order), increments.cumsum(axis=0)])
    return matrix


def compute_polynomial_pieces(spacing: np.ndarray, degree: int) -> np.ndarray:
    """Compute pieces[i, k, j], the k-th Taylor coefficient of the j-th nonzero B-spline at interval i's left knot.

    The first and last intervals lie outside the knots, where each function continues as its tangent at the end knot.
    """
    interval_count = len(spacing)
    intervals = np.arange(interval_count)[:, None]
    offsets = np.arange(degree)
    # Distances to the knots are summed from each interval, so that a large gap elsewhere costs no precision.
    right_distances = spacing[np.minimum(intervals + offsets, interval_count - 1)].cumsum(axis=1)[:, None]
    left_spacing = spacing[np.maximum(intervals - offsets, 0)] * (offsets > 0)
    left_distances = left_spacing.cumsum(axis=1)[:, None]
    pieces = np.zeros((interval_count + 2, degree + 1, degree + 1))
    interior = pieces[1:-1]
    interior[:, 0, 0] = 1.0
    for current_degree in range(1, degree + 1):  # the Cox-de Boor recursion, on polynomials
        to_left_knot = left_distances[..., current_degree - 1 :: -1]
        to_right_knot = right_distances[..., :current_degree]
        normalized = interior[..., :current_degree] / (to_left_knot + to_right_knot)
        normalized_times_t = np.roll(normalized, 1, axis=1)
        interior[..., :current_degree] = to_right_knot * normalized - normalized_times_t
        interior[..., 1 : current_degree + 1] += to_left_knot * normalized + normalized_times_t
    powers = spacing[-1] ** np.arange(degree + 1)
    pieces[0, :2] = interior[0, :2]
    pieces[-1, 0] = powers @ interior[-1]
    pieces[-1, 1] = (offsets + 1) * powers[:-1] @ interior[-1, 1:]
    return pieces


def differentiate_pieces(pieces: np.ndarray, derivative_order: int, span: float) -> np.ndarray:
    """Return the polynomial pieces of a derivative with respect to x, where the knots cover a range `span` of x."""
    for _ in range(derivative_order):
        derivative = np.zeros_like(pieces)
        derivative[:, :-1] = pieces[:, 1:] * (np.arange(1, pieces.shape[1])[:, None] / span)
        pieces = derivative
    return pieces


@compiled
def find_interval_indices(x: np.ndarray, edges: np.ndarray, out: np.ndarray) -> np.ndarray:
    """For each x, write to `out` the index of the last of the sorted `edges` at or below it, or 0. Return `out`.

    All rows take each step of the binary search together, so that it has no branch to mispredict.
    """
    for row in range(len(x)):
        out[row] = 0
    remaining_count = len(edges)
    while remaining_count > 1:
        half = np.uint32(remaining_count >> 1)
        for row in range(len(x)):
            out[row] += half * np.uint32(edges[np.uint32(out[row] + half)] <= x[row])
        remaining_count -= remaining_count >> 1
    return out


@compiled
def _rescale_and_locate_uniform(
    x: np.ndarray, lower_bound: float, span: float, knots: np.ndarray, t: np.ndarray, interval_indices: np.ndarray
) -> bool:
    """Write `t`, and the `interval_indices` that uniform knots would give. Return whether `knots` are uniform."""
    interval_count = len(knots) - 1
    deviation = 0.0
    for k in range(interval_count):
        deviation += abs(knots[k] * interval_count - k)
    for row in range(len(x)):
        t[row] = (x[row] - lower_bound) / span
        interval_indices[row] = np.int32(min(max(t[row] * interval_count, 0.0), interval_count - 1.0))
    return deviation <= 1e-11


def _rescale_and_find_intervals(
    x: np.ndarray, lower_bound: float, span: float, knots: np.ndarray, interval_indices: np.ndarray
) -> np.ndarray:
    """Return `x` on the scale of the knots, and write each value's knot interval to `interval_indices`."""
    t = np.empty(len(x))
    has_uniform_knots = _rescale_and_locate_uniform(
        np.ascontiguousarray(x), lower_bound, span, knots, t, interval_indices
    )
    if not has_uniform_knots:
        find_interval_indices(t, knots[:-1], interval_indices)
    return t


def compute_knot_bin_indices(
    x: np.ndarray, lower_bound: float, span: float, knots: np.ndarray, bins_per_interval: int
) -> np.ndarray:
    """Return the bin of each x, where each knot interval is divided into `bins_per_interval` equal bins."""
    interval_indices = np.empty(len(x), np.uint32)
    positions = _rescale_and_find_intervals(x, lower_bound, span, knots, interval_indices)
    if bins_per_interval == 1:
        return interval_indices
    positions -= knots.take(interval_indices)
    positions *= (bins_per_interval / np.diff(knots)).take(interval_indices)
    last_bin = bins_per_interval * (len(knots) - 1) - 1
    # The small offset puts a value on a bin's edge in the same bin, whatever the unit of x.
    return (positions + bins_per_interval * interval_indices + 1e-4).clip(0, last_bin).astype(np.uint32)


def evaluate_bsplines(
    x: np.ndarray,
    lower_bound: float,
    span: float,
    knots: np.ndarray,
    pieces: np.ndarray,
    first_columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """For each x, write the index of the first nonzero B-spline to `first_columns`, and the nonzeros to `values`."""
    t = _rescale_and_find_intervals(x, lower_bound, span, knots, first_columns)
    _evaluate_polynomial_pieces(t, first_columns, knots, pieces, (0,) * values.shape[1], values)


@compiled
def _evaluate_polynomial_pieces(
    positions: np.ndarray,
    interval_indices: np.ndarray,
    knots: np.ndarray,
    pieces: np.ndarray,
    width: StaticLength,
    out: np.ndarray,
) -> None:
    """Write the `width` nonzero B-splines at each of the `positions`, which are on the scale of the knots, to `out`."""
    for row in range(len(positions)):
        position = positions[row]
        interval = interval_indices[row]
        is_above_range = np.uint64(position > 1)
        piece = np.uint64(position >= 0) * (interval + np.uint64(1) + is_above_range)
        evaluate_polynomials(out, (row, 0), pieces, (piece, 0, 0), position - knots[interval + is_above_range], width)
