"""A derivative evaluated at each input row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from slopewise.results.quantity import Quantity
from slopewise.results.text import Printable, format_number
lazy from slopewise.results.frames import ResultFrame


@dataclass(frozen=True, repr=False, eq=False)
class Derivative(Printable):
    """A derivative at each input row, with pointwise confidence intervals.

    The arrays are NaN at dropped rows. `se`, `lower`, `upper` and `extrapolated` are computed on first access.

    Attributes
    ----------
    quantity : Quantity
        The estimated derivative. `str(quantity)` is its label.
    level : float
        The confidence level.
    index : pandas.Index or None
        The row labels of the input, if it has any.
    estimate, se : ndarray of shape (n_rows,)
        The estimate and its standard error.
    lower, upper : ndarray of shape (n_rows,)
        The pointwise confidence limits.
    extrapolated : ndarray of bool, shape (n_rows,)
        True for a row outside the training range, in a gap of a cycle, outside its level's range of a predictor that
        the level interacts with, or with a level that was not seen in training.
    """

    quantity: Quantity
    level: float
    index: Any
    estimate: np.ndarray
    _compute_se: Callable[[], np.ndarray]
    _compute_critical_value: Callable[[], np.ndarray | float]
    _compute_extrapolated: Callable[[], np.ndarray]
    _clip_to_shape_constraint: Callable[[np.ndarray], np.ndarray]

    @cached_property
    def se(self) -> np.ndarray:
        return self._compute_se()

    @cached_property
    def _margin_of_error(self) -> np.ndarray:
        return self._compute_critical_value() * self.se

    @cached_property
    def lower(self) -> np.ndarray:
        return self._clip_to_shape_constraint(self.estimate - self._margin_of_error)

    @cached_property
    def upper(self) -> np.ndarray:
        return self._clip_to_shape_constraint(self.estimate + self._margin_of_error)

    @cached_property
    def extrapolated(self) -> np.ndarray:
        return self._compute_extrapolated()

    def __len__(self) -> int:
        return len(self.estimate)

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each input row, with the columns estimate, se, lower, upper and extrapolated.
        """
        names = ("estimate", "se", "lower", "upper", "extrapolated")
        return ResultFrame({name: np.asarray(getattr(self, name)) for name in names}, index=self.index)

    def __str__(self) -> str:
        estimate = np.asarray(self.estimate)
        nonmissing = estimate[~np.isnan(estimate)]
        text = f"{self.quantity}, at {len(nonmissing):,} of {len(estimate):,} rows"
        if not len(nonmissing):
            return text
        minimum, median, maximum = map(format_number, np.quantile(nonmissing, [0, 0.5, 1]))
        return f"{text}: from {minimum} to {maximum}, median {median}. to_frame() lists the rows with their intervals."
