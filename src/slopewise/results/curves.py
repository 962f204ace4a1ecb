"""A fitted function or its derivative along one variable."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from slopewise.data.columns import Column
from slopewise.results.curve_plots import plot_curve, plot_group_curves
from slopewise.results.quantity import Quantity
from slopewise.results.ranges import XRange, compute_area_fraction, select_reported_ranges
from slopewise.results.text import (
    Printable,
    escape_control_characters,
    format_column_name,
    format_fixed_point,
    format_number,
    format_p_clause,
    format_percent,
    join_words,
)
lazy from slopewise.results.frames import ResultFrame

# The maximum number of ranges or turning points that the printed description lists.
_MAX_LISTED_ITEMS = 3


@dataclass(frozen=True)
class TurningPoint:
    """A value of x at which a derivative changes sign.

    Attributes
    ----------
    kind : str
        "peak" or "trough" for a first derivative; "steepest" or "flattest" for a second derivative.
    estimate : float or datetime64
        The estimated value of x.
    lower, upper : float or datetime64
        Its confidence limits.
    """

    kind: str
    estimate: Any
    lower: Any
    upper: Any


@dataclass(frozen=True, repr=False, eq=False)
class Curve(Printable):
    """The fitted response, a derivative or a contrast on a grid of one predictor, with a confidence band.

    Attributes
    ----------
    quantity : Quantity
        The estimated quantity. `str(quantity)` is its label.
    along : Column
        The predictor on the x axis.
    level : float
        The confidence level.
    x : ndarray of shape (n_points,)
        The grid.
    estimate, se : ndarray of shape (n_points,)
        The estimate and its standard error.
    lower, upper : ndarray of shape (n_points,)
        The simultaneous confidence band.
    pointwise_lower, pointwise_upper : ndarray of shape (n_points,)
        The pointwise confidence intervals, which are narrower.
    rising, falling : list of (start, stop)
        The ranges of x where the band is above and below zero, or 1 for a ratio. For a first derivative, the response
        rises and falls there; for a second derivative, its slope does.
    turning_points : list of TurningPoint
        The values of x at which the derivative changes sign.
    support : ndarray
        A sample of the observed values of x.
    partial_residuals : callable or None
        A function that returns the x and y coordinates of the partial residuals, if the curve has them.
    is_difference : bool
        Whether the curve compares two groups, or each x with a reference value.
    extrapolated : ndarray of bool, shape (n_points,)
        True beyond the range of the data, or of the group's data. No range or turning point is reported there.
    is_ratio : bool
        Whether the comparison is a ratio.
    """

    quantity: Quantity
    along: Column
    level: float
    x: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    pointwise_lower: np.ndarray
    pointwise_upper: np.ndarray
    rising: list[XRange]
    falling: list[XRange]
    turning_points: list[TurningPoint]
    support: np.ndarray
    partial_residuals: Callable[[], tuple[np.ndarray, np.ndarray]] | None
    is_difference: bool
    extrapolated: np.ndarray
    is_ratio: bool = False

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each grid point.
        """
        names = ("x", "estimate", "se", "lower", "upper", "pointwise_lower", "pointwise_upper", "extrapolated")
        return ResultFrame({name: getattr(self, name) for name in names})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the curve with its simultaneous and pointwise bands.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_curve(self, ax)

    def format_x(self, x: Any) -> str:
        """Format a value of x to a resolution of 1% of the grid's range, or as an integer if the predictor is one."""
        if isinstance(x, float) and x.is_integer() and abs(x) < 1e12 and not (self.support % 1).any():
            return format_fixed_point(x, 0)
        span = self.x[-1] - self.x[0]
        if self.along.kind == "date":
            span = span / np.timedelta64(1, "D")
        return format_number(x, float(span) / 100 or None)

    def get_nearest_estimate(self, x: Any) -> float:
        """Return the estimate at the grid point nearest to `x`."""
        return float(self.estimate[np.argmin(np.abs(self.x - x))])

    def _format_ranges(self, ranges: list[XRange]) -> str:
        """Format the first `_MAX_LISTED_ITEMS` of `ranges` as a phrase."""
        phrases = []
        for x_range in ranges[:_MAX_LISTED_ITEMS]:
            start, stop = map(self.format_x, x_range)
            phrases.append(f"near {start}" if start == stop else f"from {start} to {stop}")
        if len(ranges) > _MAX_LISTED_ITEMS:
            phrases.append("less in other ranges")
        return join_words(phrases)

    def format_sentences(self) -> list[str]:
        """Describe the ranges where the band excludes the null value, then the turning points."""
        rising, falling = select_reported_ranges(self)
        sentences = self._describe_significant_ranges(rising, falling)
        points = self.turning_points
        if len(self.quantity.columns) == 1:
            points = [point for point in points if self._is_between_matching_ranges(point, rising, falling)]
        if len(points) > _MAX_LISTED_ITEMS:
            return [*sentences, f"It turns {len(points)} times."]
        return sentences + [self.describe_turning_point(point) for point in points]

    def _describe_significant_ranges(self, rising: list[XRange], falling: list[XRange]) -> list[str]:
        """Describe the `rising` and `falling` ranges in one sentence. A plain fitted curve gets none."""
        name = format_column_name(self.along.name)
        order = len(self.quantity.columns)
        if not rising and not falling:
            null_value = "1" if self.is_ratio else "zero"
            if order or self.is_difference:
                return [f"At no value of {name} does the band exclude {null_value}."]
            return []

        if self.is_ratio:
            subject = "The ratio"
            verbs = "is above 1 for", "is below 1 for"
        elif order in (1, 2) and self.quantity.wrt == (self.along.name,) * order and not self.is_difference:
            subject = self.quantity.response if order == 1 else f"The slope of {self.quantity.response}"
            verbs = "rises with", "falls with"
        else:
            subject = "The difference" if self.is_difference else str(self.quantity)
            verbs = "is positive for", "is negative for"
        # Clauses and their ranges are in order of decreasing area, which for a slope is the size of the rise or fall.
        ranges_by_verb: dict[str, list[XRange]] = {}
        for x_range in sorted(rising + falling, key=lambda x_range: -compute_area_fraction(self, *x_range)):
            ranges_by_verb.setdefault(verbs[0] if x_range in rising else verbs[1], []).append(x_range)
        clauses = [f"{verb} {name} {self._format_ranges(ranges)}" for verb, ranges in ranges_by_verb.items()]
        return [f"{subject} {', and '.join(clauses)}."]

    @staticmethod
    def _is_between_matching_ranges(point: TurningPoint, rising: list[XRange], falling: list[XRange]) -> bool:
        """Return whether a peak follows a rising range and precedes a falling one, or a trough does the reverse.

        The ranges may wrap around the end of a cycle.
        """
        # Tag each range with the kind of turning point that can follow it.
        ranges = sorted([(*x_range, "peak") for x_range in rising] + [(*x_range, "trough") for x_range in falling])
        previous_index = sum(start < point.estimate for start, _, _ in ranges) - 1
        wraps_around = any(start > stop for start, stop, _ in ranges)
        if not (0 <= previous_index < len(ranges) - 1 or wraps_around):
            return False
        next_index = (previous_index + 1) % len(ranges)
        return ranges[previous_index][2] == point.kind != ranges[next_index][2]

    def describe_turning_point(self, point: TurningPoint) -> str:
        """Describe the location of `point` and its confidence interval in one sentence."""
        verbs = {"peak": "peaks", "trough": "bottoms out", "steepest": "changes fastest", "flattest": "changes slowest"}
        location = f"{format_column_name(self.along.name)} {self.format_x(point.estimate)}"
        interval = f"{format_percent(self.level)} interval {self.format_x(point.lower)} to {self.format_x(point.upper)}"
        return f"It {verbs[point.kind]} at {location} ({interval})."

    def __str__(self) -> str:
        span = f"{format_column_name(self.along.name)} from {self.format_x(self.x[0])} to {self.format_x(self.x[-1])}"
        return "\n".join(
            [f"{self.quantity}, for {span}, with a {format_percent(self.level)} band.", *self.format_sentences()]
        )


@dataclass(frozen=True, repr=False, eq=False)
class GroupCurves(Printable):
    """A `Curve` for each level of a grouping predictor, and the differences between levels.

    `result[level]` is `result.groups[level]`.

    Attributes
    ----------
    by : hashable
        The grouping predictor.
    groups : dict
        The `Curve` of each level.
    differences : dict
        `differences[a, b]` is the `Curve` of level a minus level b, for any two levels in either order.
    p_value : float
        The p-value for the null hypothesis that all the curves are equal.
    """

    by: Hashable
    groups: dict[Any, Curve]
    differences: dict[tuple[Any, Any], Curve]
    p_value: float

    def __getitem__(self, group: Any) -> Curve:
        return self.groups[group]

    def list_labeled_curves(self) -> list[tuple[Any, Curve]]:
        """List (label, curve) pairs: the groups, then their differences."""
        return [*self.groups.items(), *((f"{a} - {b}", curve) for (a, b), curve in self.differences.items())]

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each grid point of each group and difference, identified by the columns group and kind.
        """
        frames = [
            curve.to_frame().assign(group=label, kind="difference" if curve.is_difference else "group")
            for label, curve in self.list_labeled_curves()
        ]
        return pd.concat(frames, ignore_index=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each group's curve over the range of its data.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_group_curves(self, ax)

    def __str__(self) -> str:
        lines = [
            f"{escape_control_characters(name)}: {' '.join(curve.format_sentences())}"
            for name, curve in self.list_labeled_curves()
        ]
        title = f"{next(iter(self.groups.values())).quantity}, by {format_column_name(self.by)}"
        return "\n".join([title, *lines, f"All curves equal: {format_p_clause(self.p_value)}"])
