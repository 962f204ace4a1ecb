"""Common support between a category's levels and the predictors that they interact with."""

from functools import partial
from itertools import permutations

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.fitting.fit import Fit, PortableFit

# A level's mean is extrapolated if its support for an interacting predictor holds under this fraction of all rows.
_MIN_OVERLAP = 0.5
# An interaction with fewer effective degrees of freedom than this hardly moves an answer.
_MIN_INTERACTION_EDF = 0.5
# A new row of a level seldom lies more than this many mean spacings beyond the level's training rows.
_RANGE_MARGIN_SPACINGS = 4.0


def find_extrapolated_levels(fit: Fit, category_index: int) -> np.ndarray:
    """Return, for each level of the category that has rows, whether its standardized mean is extrapolated."""
    has_rows = fit.basis.main_effects[category_index].data.counts > 0
    keys = [key for key, prior in fit.priors.items() if category_index in key and prior.edf > _MIN_INTERACTION_EDF]
    is_extrapolated = np.zeros(len(has_rows), bool)
    for other_index in {index for key in keys for index in key} - {category_index}:
        counts = fit.map_reduce(partial(_cross_tabulate, category_index, other_index))
        support = counts > 0
        if other_index in fit.basis.numeric_effects:  # a curve interpolates the gaps within a level's range
            support = (support.cumsum(axis=1) > 0) & (support[:, ::-1].cumsum(axis=1) > 0)[:, ::-1]
        is_extrapolated |= support @ counts.sum(axis=0) < _MIN_OVERLAP * counts.sum()
    return is_extrapolated[has_rows]


def _cross_tabulate(category_index: int, other_index: int, fit: PortableFit, chunk: Chunk) -> np.ndarray:
    """Count the rows in each level of the category and each bin of the other predictor."""
    level_count = len(fit.basis.main_effects[category_index].data.counts)
    bins, bin_count = fit.basis.main_effects[other_index].assign_bins(chunk.x[:, other_index])
    cells = chunk.x[:, category_index].astype(np.intp) * bin_count + bins
    return np.bincount(cells, minlength=level_count * bin_count).reshape(-1, bin_count)


def compute_level_ranges(fit: Fit) -> dict[tuple[int, int], np.ndarray]:
    """Compute, for each interacting category and numeric predictor, the latter's range in each level, with a margin."""
    numeric, terms = fit.basis.numeric_effects, fit.basis.main_effects
    pairs = sorted(
        {
            (category, predictor)
            for variables in fit.basis.interactions
            for category, predictor in permutations(variables, 2)
            if category not in numeric and predictor in numeric and not terms[predictor].cycle
        }
    )
    if not pairs:
        return {}

    def compute_signed_minima(fit: PortableFit, chunk: Chunk) -> list[np.ndarray]:
        tables = [np.full((2, len(fit.basis.main_effects[category].data)), np.inf) for category, _ in pairs]
        for (category, predictor), table in zip(pairs, tables, strict=True):
            for minima, sign in zip(table, (1, -1), strict=True):
                np.minimum.at(minima, chunk.x[:, category].astype(np.intp), sign * chunk.x[:, predictor])
        return tables

    tables = fit.map_reduce(compute_signed_minima, lambda left, right: list(map(np.minimum, left, right, strict=True)))
    ranges = {}
    for (category, predictor), table in zip(pairs, tables, strict=True):
        low, high = np.where(np.isfinite(table), table, 0.0) * [[1], [-1]]
        margin = (high - low) * _RANGE_MARGIN_SPACINGS / np.maximum(terms[category].data.counts, 1)
        ranges[category, predictor] = np.column_stack([low - margin, high + margin])
    return ranges
