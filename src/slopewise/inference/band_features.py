"""Significant ranges and turning points of a confidence band, on a line or a cycle, at the resolution of the data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.inference.shape import (
    Run,
    SignChange,
    find_runs_excluding_zero,
    locate_peak,
    remove_overshoot_runs,
    shrink_run_to_steps,
    widen_interval_to_steps,
)


@dataclass(frozen=True)
class BandFeatures:
    """A locator of features in bands on `grid`. `steps` holds the values of a discrete predictor, or is None.

    If `is_cyclic`, the grid spans one period. Three periods are then concatenated, runs index that tiled grid, and only
    the features that begin in the middle period are reported.
    """

    grid: np.ndarray
    steps: np.ndarray | None
    is_cyclic: bool

    @property
    def _grid_span(self) -> float:
        return float(self.grid[-1] - self.grid[0])

    @property
    def _tiled_grid(self) -> np.ndarray:
        return self._tile_positions(self.grid[:-1] if self.is_cyclic else self.grid)

    @property
    def _tiled_steps(self) -> np.ndarray | None:
        return None if self.steps is None else self._tile_positions(self.steps)

    def _tile_values(self, values: np.ndarray) -> np.ndarray:
        return np.tile(values[:-1], 3) if self.is_cyclic else values

    def _tile_positions(self, positions: np.ndarray) -> np.ndarray:
        return (positions + self._grid_span * np.arange(-1, 2)[:, None]).ravel() if self.is_cyclic else positions

    def _map_to_base_period(self, positions: np.ndarray) -> np.ndarray | None:
        """Wrap a feature's `positions` into the middle period, or return None if the first one lies outside it."""
        if not self.is_cyclic:
            return positions
        period_offsets = np.floor((positions - self.grid[0]) / self._grid_span + 1e-9)
        return positions - period_offsets * self._grid_span if period_offsets[0] == 0 else None

    def find_significant_runs(
        self, estimate: np.ndarray, margin: np.ndarray, slope_margin: np.ndarray | None
    ) -> list[Run]:
        """Find the runs where `estimate` ± `margin` excludes zero, omitting any that span less than one step.

        If `estimate` is a slope, pass the half-width of its band as `slope_margin` to omit overshoots next to a jump.
        """
        grid, steps = self._tiled_grid, self._tiled_steps
        estimate = self._tile_values(estimate)
        runs = find_runs_excluding_zero(estimate, self._tile_values(margin))
        if slope_margin is not None:
            runs = remove_overshoot_runs(runs, grid, estimate, self._tile_values(slope_margin), self._grid_span)
        return [run for run in runs if steps is None or np.ptp(shrink_run_to_steps(grid, run, steps))]

    def find_signed_ranges(self, runs: list[Run], sign: int) -> list[np.ndarray]:
        """Return the (start, end) of each run with this `sign`. A range that wraps around has end < start."""
        grid, steps = self._tiled_grid, self._tiled_steps
        if self.is_cyclic and runs == [(0, len(grid) - 1, sign)]:
            return [self.grid[[0, -1]]]
        ranges = (self._map_to_base_period(shrink_run_to_steps(grid, run, steps)) for run in runs if run.sign == sign)
        return [endpoints for endpoints in ranges if endpoints is not None]

    def locate_turning_points(
        self, sign_changes: list[SignChange], estimate: np.ndarray, margin: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield for each sign change of `estimate` the sign before it, and its (location, lower, upper)."""
        grid, steps = self._tiled_grid, self._tiled_steps
        estimate, margin = self._tile_values(estimate), self._tile_values(margin)
        for first, last, sign in sign_changes:
            window = slice(first, last + 1)
            peak = np.array(locate_peak(grid[window], sign * estimate[window], margin[window]))
            turning_point = self._map_to_base_period(widen_interval_to_steps(peak, steps))
            if turning_point is not None:
                yield sign, turning_point
