"""A fitted function or its derivative over two variables."""

from dataclasses import dataclass

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from slopewise.data.columns import Column
from slopewise.results.quantity import Quantity
from slopewise.results.surface_plots import plot_surface
from slopewise.results.text import Printable, format_column_name, format_number, join_words
lazy from slopewise.results.frames import ResultFrame


@dataclass(frozen=True, repr=False, eq=False)
class PairSurface(Printable):
    """The fitted response or a derivative on a grid of two predictors, with a confidence band.

    Attributes
    ----------
    quantity : Quantity
        The estimated quantity. `str(quantity)` is its label.
    columns : tuple of Column
        The predictors on the x and y axes.
    level : float
        The confidence level.
    x, y : ndarray
        The grid of each predictor.
    estimate, se : ndarray of shape (len(x), len(y))
        The estimate and its standard error. `estimate[i, k]` is at `x[i]` and `y[k]`.
    lower, upper : ndarray of shape (len(x), len(y))
        The simultaneous confidence band.
    supported : ndarray of bool, shape (len(x), len(y))
        False where no training row is near.
    support : tuple of ndarray, or None
        The two predictors' values in a sample of the training rows.
    gradient : ndarray of shape (2, len(x), len(y)), or None
        For a spatial term, the slopes along x and y, which the plot draws as arrows.
    """

    quantity: Quantity
    columns: tuple[Column, Column]
    level: float
    x: np.ndarray
    y: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    supported: np.ndarray
    support: tuple[np.ndarray, np.ndarray] | None
    gradient: np.ndarray | None = None

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each grid point.
        """
        grid = {"x": self.x.repeat(len(self.y)), "y": np.tile(self.y, len(self.x))}
        names = ("estimate", "se", "lower", "upper", "supported")
        return ResultFrame(grid | {name: getattr(self, name).ravel() for name in names})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the surface as filled contours, masked where no training row is near.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_surface(self, ax)

    def __str__(self) -> str:
        values = self.estimate[self.supported]
        names = join_words(format_column_name(column.name) for column in self.columns)
        value_range = f"from {format_number(values.min())} to {format_number(values.max())}"
        return f"{self.quantity}, over {names}: {value_range} where there are data."
