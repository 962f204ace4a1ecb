"""The quantities that every method estimates, and their true values. They are selected from the predictors alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from benchmarks.misspecified.truth import MisspecifiedTruth

# A curve is evaluated at these quantiles of its predictor, so that a single outlier does not dominate its RMSE.
_GRID_QUANTILES = np.linspace(0.01, 0.99, 20)
# Pointwise slopes are compared at no more rows than this. The rows are shuffled, so the first are a random sample.
_MAX_POINTWISE_ROWS = 500
# A subgroup holds as nearly this fraction of the rows as ties allow.
_SUBGROUP_FRACTION = 1 / 3


class Measure(StrEnum):
    """A kind of estimand. The R scripts use the same values."""

    AVERAGE_SLOPE = "average slope"
    CONTRAST = "level contrast"
    SUBGROUP_SLOPE = "subgroup slope"
    SUBGROUP_CONTRAST = "subgroup contrast"
    FITTED_CURVE = "fitted curve"
    POINTWISE_SLOPE = "pointwise slope"


@dataclass(frozen=True, eq=False)
class Estimand:
    """A scalar or vector quantity on the response scale.

    `row_mask` selects the rows to average over or, for pointwise slopes, to evaluate at; None selects all rows.
    `values` holds a contrast's (reference level, compared level), or a curve's grid.
    """

    measure: Measure
    predictor: str
    true_value: float | np.ndarray
    row_mask: np.ndarray | None = None
    values: tuple[str, ...] | tuple[float, ...] = ()


def build_estimands(truth: MisspecifiedTruth) -> list[Estimand]:
    """Build the estimands of every predictor. Its subgroup is defined by the next predictor, in cyclic order."""
    names = list(truth.frame)
    estimands: list[Estimand] = []
    for name, next_name in zip(names, names[1:] + names[:1], strict=True):
        build = _build_slopes_and_curve if name in truth.table.numeric_predictors else _build_contrasts
        estimands += build(truth, name, _select_subgroup(truth.frame[next_name]))
    return estimands


def _select_subgroup(column: pd.Series) -> np.ndarray:
    """Return the mask of the level, or of the upper range of a numeric column, nearest to _SUBGROUP_FRACTION."""
    fractions = column.value_counts(normalize=True).sort_index(ascending=False)
    is_numeric = column.dtype.kind == "f"
    if is_numeric:
        fractions = fractions.cumsum()
    value = (fractions - _SUBGROUP_FRACTION).abs().idxmin()
    return (column >= value if is_numeric else column == value).to_numpy()


def _build_slopes_and_curve(truth: MisspecifiedTruth, name: str, subgroup: np.ndarray) -> Iterator[Estimand]:
    slopes = truth.compute_slopes(name)
    yield Estimand(Measure.AVERAGE_SLOPE, name, slopes.mean())
    yield Estimand(Measure.SUBGROUP_SLOPE, name, slopes[subgroup].mean(), subgroup)
    is_compared = np.arange(len(slopes)) < _MAX_POINTWISE_ROWS
    yield Estimand(Measure.POINTWISE_SLOPE, name, slopes[is_compared], is_compared)
    grid = np.unique(np.quantile(truth.frame[name], _GRID_QUANTILES, method="nearest"))
    partial_dependence = np.array([truth.compute_counterfactual_mean(name, value).mean() for value in grid])
    yield Estimand(Measure.FITTED_CURVE, name, partial_dependence, values=tuple(grid.tolist()))


def _build_contrasts(truth: MisspecifiedTruth, name: str, subgroup: np.ndarray) -> Iterator[Estimand]:
    """Compare each level with the most frequent one. In the subgroup, compare only the two most frequent levels."""
    counts = truth.frame[name].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    reference, *levels = counts.index
    reference_mean = truth.compute_counterfactual_mean(name, reference)
    for level in levels:
        differences = truth.compute_counterfactual_mean(name, level) - reference_mean
        pair = (reference, level)
        yield Estimand(Measure.CONTRAST, name, differences.mean(), values=pair)
        if level == levels[0]:
            yield Estimand(Measure.SUBGROUP_CONTRAST, name, differences[subgroup].mean(), subgroup, pair)
