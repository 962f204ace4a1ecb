"""Predictions with confidence and prediction intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from slopewise.results.text import Printable, format_percent
lazy from slopewise.results.frames import ResultFrame

_FRAME_COLUMNS = "estimate", "lower", "upper", "new_lower", "new_upper", "extrapolated"
# `str` truncates a longer frame; `to_frame` returns all of it.
_MAX_PRINTED_ROWS = 10


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(Printable):
    """The fitted mean at each input row, with confidence and prediction intervals.

    The arrays are NaN where a predictor is missing.

    Attributes
    ----------
    response : str
        The name of the predicted quantity.
    level : float
        The confidence level.
    index : pandas.Index or None
        The row labels of the input, if it has any.
    estimate : ndarray of shape (n_rows,)
        The fitted mean.
    lower, upper : ndarray of shape (n_rows,)
        The confidence interval for the mean.
    new_lower, new_upper : ndarray of shape (n_rows,)
        The prediction interval for a new observation of the response.
    extrapolated : ndarray of bool, shape (n_rows,)
        As in `Derivative`.
    """

    response: str
    level: float
    index: Any
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    new_lower: np.ndarray
    new_upper: np.ndarray
    extrapolated: np.ndarray

    def __len__(self) -> int:
        return len(self.estimate)

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each input row, and a column for each array.
        """
        return ResultFrame({name: np.asarray(getattr(self, name)) for name in _FRAME_COLUMNS}, index=self.index)

    def __str__(self) -> str:
        title = f"Predicted {self.response}, with {format_percent(self.level)} intervals"
        frame = self.to_frame()
        if np.isnan(self.new_lower).all():
            frame = frame.drop(columns=["new_lower", "new_upper"])
        else:
            title += " for the mean and for a new row"
        return f"{title}\n{frame.to_string(max_rows=_MAX_PRINTED_ROWS)}"
