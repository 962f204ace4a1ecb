"""The estimated random effects of one grouping column."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from slopewise.results.plots import BLUE, GRAY, escape_mathtext, prepare_axes
from slopewise.results.text import Printable, format_column_name, format_number, format_text_table
lazy from slopewise.results.frames import ResultFrame

# With more levels than this, the plot has no tick labels.
_MAX_LABELED_LEVELS = 30
# With more levels than this, the plot shows a systematic sample of them.
_MAX_PLOTTED_LEVELS = 300


@dataclass(frozen=True)
class OwnCurves:
    """Each group's deviation from the population curve along one predictor.

    Attributes
    ----------
    x : ndarray of shape (n_points,)
        The grid.
    estimate, se : ndarray of shape (n_levels, n_points)
        The deviation and its standard error. `estimate[g, i]` is that of level g at `x[i]`.
    """

    x: np.ndarray
    estimate: np.ndarray
    se: np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class RandomEffects(Printable):
    """Each level's deviation from the population, on the link scale, and the variance components.

    Attributes
    ----------
    group : hashable
        The grouping column.
    response : str
        The name of the response on the link scale.
    level : float
        The confidence level.
    levels : list
        The levels of `group`.
    effects : list of str
        The names of the effects: the constant (random intercept), and any random slopes.
    estimate, se, lower, upper : ndarray of shape (n_levels, n_effects)
        The predicted effects, their standard errors and their confidence limits.
    variances : dict
        The between-group variance of each effect by name, and that of any random curve, averaged along the curve.
    covariance : ndarray of shape (n_effects, n_effects)
        The between-group covariance of the effects.
    residual_variance : float or None
        The residual variance. None unless the model is of a mean with the identity link.
    curves : dict
        An `OwnCurves` for each numeric predictor that has them.
    """

    group: Hashable
    response: str
    level: float
    levels: list[Any]
    effects: list[str]
    estimate: np.ndarray
    se: np.ndarray
    _critical_value: float
    variances: dict[str, float]
    covariance: np.ndarray
    residual_variance: float | None
    curves: dict[Hashable, OwnCurves]

    lower = property(lambda self: self.estimate - self._critical_value * self.se)
    upper = property(lambda self: self.estimate + self._critical_value * self.se)

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each level and effect.
        """
        index = pd.MultiIndex.from_product([self.levels, self.effects], names=["level", "effect"])
        columns = {name: getattr(self, name).ravel() for name in ("estimate", "se", "lower", "upper")}
        return ResultFrame(index.to_frame(index=False)).assign(**columns)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each group's random curve or, if there are no curves, its random intercept.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        deviation_label = f"Departure in {self.response}"
        group_name = format_column_name(self.group)
        stride = math.ceil(len(self.levels) / _MAX_PLOTTED_LEVELS)
        if self.curves:
            name, curves = next(iter(self.curves.items()))
            ax = prepare_axes(ax, format_column_name(name), f"{deviation_label}, by {group_name}")
            ax.plot(curves.x, curves.estimate[::stride].T, color=BLUE, lw=0.9, alpha=0.5)
            ax.axhline(0, color=GRAY, lw=0.8)
            return ax
        ax = prepare_axes(ax, deviation_label, group_name)
        order = np.argsort(self.estimate[:, 0])[::stride]
        positions = np.arange(len(order))
        ax.axvline(0, color=GRAY, lw=0.8)
        ax.hlines(positions, self.lower[order, 0], self.upper[order, 0], color=BLUE, lw=0.9, alpha=0.5)
        ax.plot(self.estimate[order, 0], positions, "o", color=BLUE, ms=3)
        labels = [escape_mathtext(self.levels[k]) for k in order] if len(order) <= _MAX_LABELED_LEVELS else []
        ax.set_yticks(positions[: len(labels)], labels, fontsize="x-small")
        return ax

    def format_variance_rows(self) -> list[list[str]]:
        """Format the name, variance and standard deviation of each variance component as table rows."""
        variances = self.variances | {"residual": self.residual_variance} if self.residual_variance else self.variances
        return [[name, format_number(variance), format_number(variance**0.5)] for name, variance in variances.items()]

    def __str__(self) -> str:
        group_name = format_column_name(self.group)
        table = format_text_table(["effect", "variance", "standard deviation"], self.format_variance_rows())
        return f"Random effects on {self.response} of {group_name}, with {len(self.levels):,} levels\n{table}"
