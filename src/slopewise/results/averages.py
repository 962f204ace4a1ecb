"""Average slopes, elasticities and contrasts."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from slopewise.results.level_plots import plot_levels
from slopewise.results.text import (
    ColumnNames,
    Printable,
    format_column_name,
    format_number,
    format_p_clause,
    format_percent,
    format_text_table,
    format_to_common_precision,
)
lazy from slopewise.results.frames import ResultFrame

# A level is not ranked if its standard error exceeds this multiple of the median, unless its interval lies beyond
# the estimates of all the precise levels.
_MAX_RANKED_SE_RATIO = 3.0
# The limits of an interval wider than this many standard errors, as only a ratio's can be, are rounded separately.
_MAX_COMMON_SPAN = 1000.0


@dataclass(frozen=True, repr=False)
class Average(Printable):
    """A scalar estimate with its standard error and confidence interval.

    Attributes
    ----------
    title : str
        The name of the estimated quantity.
    unit : str
        Its unit, such as "per unit of Wind".
    wrt : hashable
        The predictor, or a tuple of predictors.
    level : float
        The confidence level.
    estimate, se : float
        The estimate and its standard error.
    lower, upper : float
        The confidence limits.
    p_value : float
        The two-sided p-value for a true value of zero, or of 1 for a ratio.
    group : object
        The level, or the pair of levels for a difference. None if the result is not by group.
    extrapolated : bool
        Whether the estimate extrapolates. A level's mean does if most rows have values of an interacting predictor
        that were never observed with that level.
    """

    title: str
    unit: str
    wrt: Hashable
    level: float
    estimate: float
    se: float
    lower: float
    upper: float
    p_value: float
    group: Any = None
    extrapolated: bool = False

    def to_record(self) -> dict[str, Any]:
        """Return `wrt` and the numeric fields as a dict, for a frame row or JSON."""
        fields = {name: getattr(self, name) for name in ("estimate", "se", "lower", "upper", "p_value")}
        return {"wrt": ColumnNames(self.wrt) if isinstance(self.wrt, tuple) else self.wrt, **fields}

    @property
    def excludes_zero(self) -> bool:
        return not self.lower <= 0 <= self.upper

    def scale_by(self, step: float) -> Average:
        """Return the average slope for a positive `step` of the predictor instead of one unit."""
        return replace(self, **{name: step * getattr(self, name) for name in ("estimate", "se", "lower", "upper")})

    def negate(self) -> Average:
        """Return a copy with the estimate and interval negated, to report the size of a decrease."""
        return replace(self, estimate=-self.estimate, lower=-self.upper, upper=-self.lower)

    def format_cells(self) -> list[str]:
        """Format the estimate and its interval as two table cells."""
        values = self.lower, self.estimate, self.upper
        resolution = max(self.se, 1e-6 * abs(self.estimate))
        if self.upper - self.lower > _MAX_COMMON_SPAN * resolution:
            lower, estimate, upper = map(format_number, values)
        else:
            lower, estimate, upper = format_to_common_precision(values, resolution)
        suffix = " (extrapolated)" if self.extrapolated else ""
        return [estimate, f"{lower} to {upper}{suffix}"]

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            One row, with the columns wrt, estimate, se, lower, upper and p_value.
        """
        return ResultFrame([self.to_record()])

    def __float__(self) -> float:
        return self.estimate

    def __str__(self) -> str:
        estimate, interval = self.format_cells()
        return f"{self.title}: {estimate} ({format_percent(self.level)} interval {interval})"


@dataclass(frozen=True, repr=False)
class GroupAverages(Printable):
    """An `Average` for each level of a grouping predictor, and the differences between levels.

    `result[level]` is `result.groups[level]`.

    Attributes
    ----------
    title : str
        The name of the estimated quantity.
    by : hashable
        The grouping predictor.
    level : float
        The confidence level.
    groups : dict
        The `Average` of each level.
    differences : dict
        `differences[a, b]` is the `Average` of level a minus level b, for any two levels in either order.
    p_value : float
        The p-value for the null hypothesis that all groups are equal.
    ratios : bool
        Whether the groups hold ratios. If so, `differences[a, b]` is a divided by b.
    estimate, se, lower, upper : ndarray of shape (n_groups,)
        The fields of `groups`, as arrays.
    """

    title: str
    by: Hashable
    level: float
    groups: dict[Any, Average]
    differences: dict[tuple[Any, Any], Average]
    p_value: float
    ratios: bool = False

    def __getitem__(self, group: Any) -> Average:
        return self.groups[group]

    def _get_field_array(self, name: str) -> np.ndarray:
        return np.array([getattr(average, name) for average in self.groups.values()])

    estimate = property(lambda self: self._get_field_array("estimate"))
    se = property(lambda self: self._get_field_array("se"))
    lower = property(lambda self: self._get_field_array("lower"))
    upper = property(lambda self: self._get_field_array("upper"))

    def rank_groups(self) -> list[Average]:
        """Sort the groups by increasing estimate, omitting those that are extrapolated or too imprecise to rank."""
        supported = [average for average in self.groups.values() if not average.extrapolated]
        max_se = _MAX_RANKED_SE_RATIO * np.median([average.se for average in supported]) if supported else 0.0
        precise_estimates = [average.estimate for average in supported if average.se <= max_se]
        rankable = (
            average
            for average in supported
            if average.se <= max_se or average.lower > max(precise_estimates) or average.upper < min(precise_estimates)
        )
        return sorted(rankable, key=float)

    def list_labeled_averages(self) -> list[tuple[Any, Average]]:
        """List (label, average) pairs: the groups, then their differences."""
        operator = "/" if self.ratios else "-"
        differences = [(f"{a} {operator} {b}", average) for (a, b), average in self.differences.items()]
        return [*self.groups.items(), *differences]

    def format_rows(self) -> list[list[str]]:
        """Format the label, estimate and interval of each group and difference as table rows."""
        return [[str(name), *average.format_cells()] for name, average in self.list_labeled_averages()]

    def to_records(self) -> list[dict[str, Any]]:
        """Return a dict for each group and each difference, for frame rows or JSON."""
        kinds = ["group"] * len(self.groups) + ["difference"] * len(self.differences)
        return [
            {"group": label, "kind": kind, **average.to_record(), "extrapolated": average.extrapolated}
            for (label, average), kind in zip(self.list_labeled_averages(), kinds, strict=True)
        ]

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each group and each difference, distinguished by the column kind.
        """
        return ResultFrame(self.to_records())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each group's estimate and confidence interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_levels(list(self.groups.values()), self.title.split(" with ")[0], format_column_name(self.by), ax)

    def __str__(self) -> str:
        headers = [format_column_name(self.by), "estimate", f"{format_percent(self.level)} interval"]
        table = format_text_table(headers, self.format_rows())
        return f"{self.title}\n{table}\nAll groups equal: {format_p_clause(self.p_value)}"
