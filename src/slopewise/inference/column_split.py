"""The hypothesis of a score test, in terms of a design's columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.linalg.dense import extract_submatrix

# The default weight of each scale of the score test in the Cauchy combination, from smooth effects to local ones.
SCALE_WEIGHTS = (0.5, 0.2, 0.12, 0.1, 0.08)


class Drift(NamedTuple):
    """The `columns` of a null model's random walk, and the `season_columns` that are free while it is estimated."""

    columns: np.ndarray
    season_columns: np.ndarray


@dataclass(frozen=True)
class ColumnSplit:
    """A hypothesis, as the indices of the null model's columns and of the tested columns in a design.

    `null_precision` holds the null columns' prior precisions, and `tested_weights` the tested columns' relative prior
    variances. `null_candidates` holds, for each term of the null model, the columns that it may add and their relative
    prior variances. `contrast_count` of the tested columns are contrasts of levels, which have no order of smoothness.
    The null model of a season also gains the columns of `drift`.
    """

    null_columns: np.ndarray
    null_precision: np.ndarray
    tested_columns: np.ndarray
    tested_weights: np.ndarray
    null_candidates: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    scale_weights: tuple[float, ...] = SCALE_WEIGHTS
    contrast_count: int = 1
    drift: Drift | None = None

    @property
    def columns(self) -> np.ndarray:
        """The indices of the null columns, the tested columns and the response, in that order."""
        return np.concatenate([self.null_columns, self.tested_columns, [-1]])

    def restrict_covariance(self, covariance: np.ndarray | None) -> np.ndarray | None:
        """Return the block of `covariance` for the null and tested columns, or None if there is no covariance."""
        return None if covariance is None else extract_submatrix(covariance, self.columns[:-1])
