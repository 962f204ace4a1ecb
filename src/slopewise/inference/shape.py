"""Inference on where a function increases, decreases and turns, from a confidence band for it or its derivative."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.inference.tails import compute_t_tail

# The number of grid points whose pairwise differences `find_direction_reversals` examines.
_COMPARISON_POINT_COUNT = 28
# An overshoot and the abrupt change that causes it span less than this fraction of the grid.
_MAX_OVERSHOOT_SPAN = 0.15
# The lower confidence bound of an overshoot's size is less than this fraction of the abrupt change.
_MAX_OVERSHOOT_RATIO = 0.03

# The first and last grid indices of a range that contains a change of sign, and the sign before it.
type SignChange = tuple[int, int, int]


class Run(NamedTuple):
    """The grid indices from `first` to `last` inclusive, with a `sign` of 1 or -1."""

    first: int
    last: int
    sign: int


def find_runs_excluding_zero(estimate: np.ndarray, margin: np.ndarray) -> list[Run]:
    """Find the maximal runs of one sign in which the band `estimate` ± `margin` excludes zero."""
    signs = np.sign(estimate) * (np.abs(estimate) > margin)
    firsts = np.flatnonzero(np.diff(signs, prepend=np.nan) != 0)
    lasts = np.append(firsts[1:], len(signs)) - 1
    return [
        Run(int(first), int(last), int(signs[first])) for first, last in zip(firsts, lasts, strict=True) if signs[first]
    ]


def remove_overshoot_runs(
    runs: list[Run], x: np.ndarray, slope: np.ndarray, margin: np.ndarray, grid_span: float
) -> list[Run]:
    """Remove each small change next to an abrupt one of the opposite sign, since a smooth fit overshoots at a jump."""
    if len(runs) < 2:
        return runs
    widths = np.gradient(x)

    def integrate_over_run(rate: np.ndarray, run: Run) -> float:
        return rate[run.first : run.last + 1] @ widths[run.first : run.last + 1]

    def is_overshoot_of(run: Run, other: Run) -> bool:
        joint_span = x[max(run.last, other.last)] - x[min(run.first, other.first)]
        min_change = integrate_over_run(np.abs(slope) - margin, run)
        is_small = min_change < _MAX_OVERSHOOT_RATIO * integrate_over_run(np.abs(slope), other)
        return run.sign != other.sign and joint_span < _MAX_OVERSHOOT_SPAN * grid_span and is_small

    return [run for run in runs if not any(is_overshoot_of(run, other) for other in runs)]


def shrink_run_to_steps(x: np.ndarray, run: Run, steps: np.ndarray | None) -> np.ndarray:
    """Return the run's endpoints, moved inwards to the nearest `steps`. They are equal if it spans no full step."""
    endpoints = x[[run.first, run.last]]
    if steps is None:
        return endpoints
    tolerance = 1e-9 * (steps[-1] - steps[0])
    inner_steps = steps[(steps >= endpoints[0] - tolerance) & (steps <= endpoints[1] + tolerance)]
    return inner_steps[[0, -1]] if len(inner_steps) else endpoints[[0, 0]]


def widen_interval_to_steps(turning_point: np.ndarray, steps: np.ndarray | None) -> np.ndarray:
    """Return (location, lower, upper) of `turning_point`, with the limits moved outwards to the nearest `steps`."""
    if steps is None:
        return turning_point
    location, lower, upper = turning_point
    lower_step = steps[steps <= lower].max(initial=steps[0])
    upper_step = steps[steps >= upper].min(initial=steps[-1])
    return np.array([location, lower_step, upper_step])


def find_sign_changes(runs: list[Run]) -> list[SignChange]:
    """Find the gaps between consecutive `runs` of opposite signs, each with the sign before it."""
    return [(before.last, after.first, before.sign) for before, after in pairwise(runs) if before.sign != after.sign]


def locate_peak(x: np.ndarray, slope: np.ndarray, margin: np.ndarray) -> tuple[float, float, float]:
    """Return (location, lower, upper) for the maximum of a function whose `slope` goes from positive to negative.

    The interval extends each way to where the pointwise interval, `slope` ± `margin`, first has the sign of that side.
    """
    heights = np.concatenate([[0.0], np.cumsum((slope[1:] + slope[:-1]) * np.diff(x))])
    crossings = np.flatnonzero((slope[:-1] > 0) & (slope[1:] <= 0))
    peak = int(crossings[np.argmax(heights[crossings])]) if len(crossings) else min(int(np.argmax(heights)), len(x) - 2)
    last_increasing = np.flatnonzero((slope > margin)[: peak + 1]).max(initial=-1)
    before_first_decreasing = peak + np.flatnonzero((slope < -margin)[peak + 1 :]).min(initial=len(x))
    return (
        _interpolate_zero_crossing(x, slope, peak),
        _interpolate_zero_crossing(x, slope - margin, last_increasing),
        _interpolate_zero_crossing(x, slope + margin, before_first_decreasing),
    )


def _interpolate_zero_crossing(x: np.ndarray, values: np.ndarray, index: int | np.integer) -> float:
    """Return where decreasing `values` cross zero between x[index] and x[index + 1], or the nearer end of x."""
    if not 0 <= index < len(x) - 1:
        return float(x[0] if index < 0 else x[-1])
    return float(np.interp(0.0, [values[index + 1], values[index]], [x[index + 1], x[index]]))


def find_direction_reversals(curve: Estimates, level: float, seed: int, min_change: float = 0.0) -> list[SignChange]:
    """Find the ranges in which `curve` changes direction, each with the prior direction, from pairwise differences.

    This has more power than `find_sign_changes` on the curve's derivative, whose band is wide. Differences up to
    `min_change` are ignored.
    A false reversal needs a change against the true curve's one direction, so the band is one-sided.
    """
    if len(curve.value) < 3:
        return []
    indices = np.unique(np.linspace(0, len(curve.value) - 1, _COMPARISON_POINT_COUNT).astype(int))
    firsts, lasts = (indices[positions] for positions in np.triu_indices(len(indices), 1))
    differences = curve[lasts] - curve[firsts]
    margins = differences.compute_simultaneous_margin(2 * level - 1, seed)
    signs = np.sign(differences.value) * (np.abs(differences.value) > np.maximum(margins, min_change))
    runs: list[Run] = []
    # Greedy selection by the earliest end gives the longest sequence of disjoint, alternating changes.
    for k in np.lexsort([-firsts, lasts]):
        if signs[k] and (not runs or (firsts[k] >= runs[-1].last and signs[k] != runs[-1].sign)):
            runs.append(Run(int(firsts[k]), int(lasts[k]), int(signs[k])))
    return [(before.first, after.last, before.sign) for before, after in pairwise(runs)]


def clip_to_sign(values: np.ndarray, sign: int) -> np.ndarray:
    """Set the `values` of the opposite sign to zero. A `sign` of 0 leaves them unchanged."""
    if not sign:
        return values
    return np.maximum(values, 0.0) if sign > 0 else np.minimum(values, 0.0)


def tighten_monotone_band(lower: np.ndarray, upper: np.ndarray, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the narrowest band that contains every increasing (`sign` 1) or decreasing (-1) curve in this one."""
    ascending = slice(None, None, sign)
    tight_lower = np.maximum.accumulate(lower[ascending])
    tight_upper = np.minimum.accumulate(upper[ascending][::-1])[::-1]
    return tight_lower[ascending], tight_upper[ascending]


def compute_shape_violation_test(
    x: np.ndarray, curve: Estimates, order: int, sign: int, seed: int
) -> tuple[float, float]:
    """Test that the derivative of this `order`, 1 or 2, has this `sign`. Return the p-value and the statistic.

    The statistic is the largest t statistic of a difference between two of the points x, or of a second difference over
    three with evenly spaced indices. Its reference distribution is that under a constant or linear curve, which is the
    least favorable case.
    """
    first, last = np.triu_indices(len(x), order)
    if order == 1:
        violations = curve[first] - curve[last]
    else:
        middle = (first + last) // 2
        fraction = (x[middle] - x[first]) / (x[last] - x[first])
        violations = (curve[middle] - curve[first]) - (curve[last] - curve[first]) / (1 / fraction)
    statistic = float(np.max(sign * violations.center / (violations.se + 1e-300)))
    draws = violations.simulate_max_t_statistics(seed, two_sided=False)
    simulated_p_value = (1 + np.count_nonzero(draws >= statistic)) / (1 + len(draws))
    bonferroni_p_value = len(first) * compute_t_tail(statistic, violations.dof)
    return float(min(simulated_p_value, bonferroni_p_value)), statistic
