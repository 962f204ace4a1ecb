"""The results of sufficient dimension reduction: the dimension, loadings, predictor tests and summary."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes

from slopewise.data.columns import Column, find_column_index
from slopewise.errors import InputError
from slopewise.reduction.dimension import DimensionCriterion
from slopewise.reduction.subspaces import select_evenly_spaced_indices
from slopewise.results.frames import ResultFrame
from slopewise.results.plots import escape_mathtext
from slopewise.results.text import (
    Printable,
    escape_control_characters,
    format_column_name,
    format_number,
    format_percent,
    format_text_table,
    join_words,
)

# More scatter points than this only add overplotting.
MAX_PLOTTED_POINTS = 5000
# More predictor labels than this are illegible, so only the largest loadings are plotted.
MAX_PLOTTED_PREDICTORS = 30


def _get_or_create_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


class _TabularResult(Printable):
    """A result that prints as sentences above a table."""

    @abstractmethod
    def format_sentences(self) -> list[str]:
        """Return the sentences printed above the table."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the table as a data frame."""

    def __str__(self) -> str:
        frame = self.to_frame()
        index_level_count = frame.index.nlevels
        frame = frame.reset_index()
        rows = ([format_number(cell) for cell in row] for row in frame.itertuples(index=False))
        align = ("l" * index_level_count).ljust(frame.shape[1], "r")
        table = format_text_table(list(frame.columns), rows, align)
        return "\n".join([*map(escape_control_characters, self.format_sentences()), table])


def make_direction_names(direction_count: int) -> list[str]:
    return [f"direction {k + 1}" for k in range(direction_count)]


@dataclass(frozen=True, repr=False, eq=False)
class Dimension(_TabularResult, DimensionCriterion):
    """The selection criterion for the number of directions.

    Attributes
    ----------
    rule : str
        A description of the criterion.
    dimensions : ndarray of int
        The candidate dimensions.
    criterion : ndarray
        The criterion at each candidate. Smaller is better.
    chosen : int
        The selected dimension.
    """

    chosen: int

    def format_sentences(self) -> list[str]:
        return [f"Dimension {self.chosen}, chosen by {self.rule}."]

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each candidate dimension.
        """
        columns = {"criterion": self.criterion, "chosen": self.dimensions == self.chosen}
        return ResultFrame(columns, pd.Index(self.dimensions, name="dimension"))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the criterion against the dimension.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        ax = _get_or_create_axes(ax)
        ax.plot(self.dimensions, self.criterion, "o-")
        ax.axvline(self.chosen, color="grey", linestyle=":")
        ax.set(xticks=self.dimensions, xlabel="dimension", ylabel="criterion")
        ax.set_title(self.rule.capitalize(), fontsize="medium", wrap=True)
        return ax


@dataclass(frozen=True, repr=False, eq=False)
class Loadings(_TabularResult):
    """The loadings of each direction, with bootstrap confidence intervals if they were requested.

    Attributes
    ----------
    predictors : tuple
        The names of the p predictors.
    standardized : bool
        Whether the loadings are per standard deviation of each predictor, rather than per unit.
    estimate : ndarray of shape (d, p)
        The loadings of the d directions.
    se, lower, upper : ndarray of shape (d, p), or None
        The bootstrap standard errors and confidence limits.
    level : float
        The confidence level.
    """

    predictors: tuple[Hashable, ...]
    standardized: bool
    estimate: np.ndarray
    se: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    level: float = 0.95

    def format_columns(self) -> dict[str, list[str]]:
        """Format each direction's loadings, with any intervals, as a table column keyed by the direction's name."""
        if self.se is None:
            cells = np.vectorize("{:z.3f}".format)(self.estimate)
        else:
            cells = np.vectorize("{:z.3f} ({:z6.3f}, {:z6.3f})".format)(self.estimate, self.lower, self.upper)
        return dict(zip(make_direction_names(len(cells)), cells.tolist(), strict=True))

    def format_sentences(self) -> list[str]:
        unit = "standard deviation" if self.standardized else "unit"
        intervals = "" if self.se is None else f", with {format_percent(self.level)} bootstrap intervals"
        return [f"Loadings per {unit} of each predictor{intervals}."]

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A column for each direction or, with intervals, a row for each direction and predictor.
        """
        directions = make_direction_names(len(self.estimate))
        predictors = pd.Index(self.predictors, name="predictor", tupleize_cols=False)
        if self.se is None:
            return ResultFrame(self.estimate.T, predictors, directions)
        index = pd.MultiIndex.from_product([directions, predictors], names=["direction", "predictor"])
        return ResultFrame({name: getattr(self, name).ravel() for name in ("estimate", "se", "lower", "upper")}, index)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each direction's loadings, with any confidence intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        ax = _get_or_create_axes(ax)
        names = make_direction_names(len(self.estimate))
        indices = np.sort(np.argsort(-np.abs(self.estimate).max(axis=0), kind="stable")[:MAX_PLOTTED_PREDICTORS])
        for k, name in enumerate(names):
            positions = np.arange(len(indices)) + 0.6 * ((k + 0.5) / len(names) - 0.5)
            half_widths = None if self.upper is None else (self.upper - self.estimate)[k, indices]
            ax.errorbar(self.estimate[k, indices], positions, xerr=half_widths, fmt="o", label=name)
        ax.axvline(0, color="grey", linewidth=0.8)
        ax.set_yticks(range(len(indices)), [escape_mathtext(self.predictors[j]) for j in indices])
        ax.set_ylim(len(indices) - 0.5, -0.5)
        ax.set_xlabel(self.format_sentences()[0].rstrip("."), wrap=True)
        ax.legend()
        return ax


@dataclass(frozen=True, repr=False, eq=False)
class Contributions(_TabularResult):
    """For each predictor, a test of whether it contributes to the subspace.

    Attributes
    ----------
    predictors : tuple
        The names of the p predictors.
    p_value, q_value : ndarray of shape (p,)
        The p-values, unadjusted and adjusted for the false discovery rate.
    selected : ndarray of bool, shape (p,)
        Whether each null hypothesis is rejected.
    null : str
        The null hypothesis, in words.
    """

    predictors: tuple[Hashable, ...]
    p_value: np.ndarray
    q_value: np.ndarray
    selected: np.ndarray
    null: str = "the response is independent of this predictor, given the others"

    def format_sentences(self) -> list[str]:
        return [f"Null hypothesis in each row: {self.null}."]

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each predictor.
        """
        columns = {"p_value": self.p_value, "q_value": self.q_value, "selected": self.selected}
        return ResultFrame(columns, pd.Index(self.predictors, name="predictor", tupleize_cols=False))


@dataclass(frozen=True, repr=False, eq=False)
class Subspace(_TabularResult):
    """The summary of a fitted reducer.

    Attributes
    ----------
    method : str
        The name of the reducer.
    responses : tuple of Column
        The response columns.
    loadings : Loadings
        The loadings of the d directions.
    dimension : Dimension or None
        The selection criterion for d. None if d was given.
    notes : tuple of str
        Remarks on the fit.
    rows_used : int
        The number of rows fitted.
    scores : ndarray of shape (n_rows, d)
        The scores of the rows used, sorted by the response. Empty for a loaded reducer.
    y : ndarray of shape (n_rows, n_responses)
        The responses of the same rows.
    """

    method: str
    responses: tuple[Column, ...]
    loadings: Loadings
    dimension: Dimension | None
    notes: tuple[str, ...]
    rows_used: int
    scores: np.ndarray
    y: np.ndarray

    def format_headline(self) -> str:
        """State the method, dimension, responses and row count in one sentence."""
        direction_count = self.scores.shape[1]
        noun = "directions" if direction_count > 1 else "direction"
        names = ", ".join(str(column.name) for column in self.responses)
        return f"{self.method}: {direction_count} {noun} for {names}, from {self.rows_used:,} rows."

    def describe_directions(self) -> list[str]:
        """Name each direction's dominant predictors: up to four, with loadings above a third of the largest."""
        names = [format_column_name(name) for name in self.loadings.predictors]
        sentences = []
        for k, loadings in enumerate(self.loadings.estimate):
            order = np.argsort(-np.abs(loadings), kind="stable")[:4]
            dominant = [index for index in order if abs(loadings[index]) > abs(loadings[order[0]]) / 3]
            listing = join_words(f"{names[index]} ({loadings[index]:+.2f})" for index in dominant)
            sentences.append(f"Direction {k + 1} is mostly {listing}.")
        return sentences

    def format_sentences(self) -> list[str]:
        dimension_lines = []
        if self.dimension:
            pairs = zip(self.dimension.dimensions, self.dimension.criterion, strict=True)
            dimension_lines = [
                *self.dimension.format_sentences(),
                "  " + "   ".join(f"{d}: {format_number(value)}" for d, value in pairs),
            ]
        return [self.format_headline(), *self.notes, *dimension_lines, *self.loadings.format_sentences()]

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            The loadings, as `Loadings.to_frame` gives them.
        """
        return self.loadings.to_frame()

    def plot(self, ax: Any = None, directions: Any = None, response: Hashable | None = None) -> Axes:
        """Plot the response against one or two directions.

        Two directions give a 3-D scatter plot on 3-D axes. On 2-D axes, the response is the color.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, those of a new figure.
        directions : int or pair of int, optional
            The directions, numbered from 1, such as 1 or (1, 2). By default the first two, if there are two.
        response : hashable, optional
            The name of the response to plot. By default, the first.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        available = list(range(1, self.scores.shape[1] + 1))
        requested = available[:2] if directions is None else np.atleast_1d(directions).tolist()
        if len(requested) not in (1, 2) or any(k not in available for k in requested):
            raise InputError(f"directions={directions!r} cannot be drawn. Choose one or two of {available}.")
        response_names = [column.name for column in self.responses]
        response_index = 0 if response is None else find_column_index(response, response_names)
        column = self.responses[response_index]
        # Shuffle the rows, which are sorted by the response, or high values would be drawn over low ones.
        rows = np.random.default_rng(0).permutation(select_evenly_spaced_indices(len(self.y), MAX_PLOTTED_POINTS))
        scores = [self.scores[rows, available.index(k)] for k in requested]
        y = self.y[rows, response_index]

        ax = _get_or_create_axes(ax)
        ax.set(xlabel=f"direction {requested[0]:g}", ylabel=f"direction {requested[-1]:g}")
        if len(requested) == 1:
            response_axis = ax.scatter(*scores, y, s=10, alpha=0.6, linewidths=0).axes.yaxis
        elif ax.name == "3d":
            response_axis = ax.scatter(*scores, y, c=y, s=10, linewidths=0).axes.zaxis
        else:
            response_axis = ax.figure.colorbar(ax.scatter(*scores, c=y, s=14, linewidths=0), ax=ax).ax.yaxis
        response_axis.set_label_text(escape_mathtext(column.name))
        if column.kind == "category":
            response_axis.set_ticks(range(len(column.levels)), [escape_mathtext(level) for level in column.levels])
        return ax
