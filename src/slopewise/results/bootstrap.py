"""The result of the weighted bootstrap test."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from slopewise.results.plots import BLACK, BLUE, RED, add_legend, prepare_axes
from slopewise.results.quantity import Quantity
from slopewise.results.tests import Test
from slopewise.results.text import format_number, format_percent


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapTest(Test):
    """A weighted bootstrap test that a derivative is zero everywhere.

    Attributes
    ----------
    wrt, null, method
        As in `Test`.
    p_value : float
        The fraction of `draws` at or above `statistic`, so it can be zero.
    statistic : float
        The maximum absolute derivative over `n_points` random points, in the units of the data.
    draws : ndarray of shape (n_draws,)
        For each set of random row weights, the maximum absolute change in the derivative.
    critical_value : float
        The upper `alpha` quantile of `draws`.
    alpha : float
        The significance level.
    n_points : int
        The number of random evaluation points.
    quantity : Quantity
        The derivative tested.
    reject : bool
        Whether `statistic` exceeds `critical_value`.
    """

    draws: np.ndarray
    critical_value: float
    alpha: float
    n_points: int
    quantity: Quantity

    @property
    def reject(self) -> bool:
        return self.statistic > self.critical_value

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            One row, with the columns of a `Test` and critical_value, alpha, reject, n_points and n_draws.
        """
        bootstrap_columns = {name: getattr(self, name) for name in ("critical_value", "alpha", "reject", "n_points")}
        return super().to_frame().assign(**bootstrap_columns, n_draws=len(self.draws))

    def __str__(self) -> str:
        return (
            f"Null: {self.null}.\nWeighted bootstrap: statistic {format_number(self.statistic)}, "
            f"{format_percent(self.alpha)} critical value {format_number(self.critical_value)}, p {self.p_value:.3g} "
            f"({round(self.p_value * len(self.draws)):,} of {len(self.draws):,} draws).\n"
            "This test can reject a true null too often; method='score' holds its level."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot a histogram of the draws, with the critical value and the statistic.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        ax = prepare_axes(ax, f"{self.quantity}: largest size", "draws")
        ax.xaxis.label.set_wrap(True)
        bin_count = int(np.clip(len(self.draws) ** 0.5, 5, 40))
        bars: Any = ax.hist(self.draws, bins=bin_count, color=BLUE, alpha=0.55)[2]
        critical_line = ax.axvline(self.critical_value, color=BLACK, ls="--", lw=1.2)
        statistic_line = ax.axvline(self.statistic, color=RED)
        ax.set_xlim(left=0)
        labels = ["draws", f"{format_percent(self.alpha)} critical value", f"statistic, p = {self.p_value:.3g}"]
        add_legend(ax, [bars[0], critical_line, statistic_line], labels)
        return ax
