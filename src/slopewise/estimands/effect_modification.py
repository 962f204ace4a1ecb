"""Effect modification: the clearest 2 × 2 comparison of one predictor's effect at two values of another."""

from dataclasses import dataclass
from itertools import combinations, product
from math import ceil

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.data.rows import Chunk
from slopewise.estimands.averaging import Population
from slopewise.models.model import Model

# A numeric predictor is compared at these quantiles: a low, a middle and a high value.
_QUANTILES = 0.15, 0.5, 0.85
# A categorical predictor is compared at no more than this many of its most frequent levels.
_MAX_LEVELS = 6
# A cell, which is a combination of the two predictors' values, is used only if this many rows are nearest to it.
_MIN_CELL_ROWS = 3
# The cell must also have this fraction of the rows.
_MIN_CELL_FRACTION = 0.005
# The maximum number of rows over which the other predictors are averaged.
_AVERAGED_ROW_COUNT = 100
# A modification is reported only if the two effects differ by this fraction of the larger one.
_MIN_FRACTION_OF_EFFECT = 1 / 3
# They must also differ by this fraction of the response's standard deviation, which is taken as 1 on a link scale.
_MIN_FRACTION_OF_RESPONSE_SD = 0.15
# They must also differ by this many standard errors.
_MIN_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class EffectModification:
    """The change in the mean between two `predictor_values`, at each of two `modifier_values`. Values are encoded."""

    predictor_index: int
    modifier_index: int
    predictor_values: tuple[float, float]
    modifier_values: tuple[float, float]
    effects: tuple[float, float]

    @property
    def magnitude(self) -> float:
        """The absolute difference between the two `effects`."""
        return abs(self.effects[0] - self.effects[1])


def find_effect_modification(model: Model, predictor_index: int, modifier_index: int) -> EffectModification | None:
    """Find the comparison with the largest t statistic among those in which the predictor's effect differs materially.

    Return None if the effect is similar at all representative values of the modifier.
    """
    pair = predictor_index, modifier_index
    population = Population(model)
    sample = population.get_sample()
    sample = sample.take_rows(model.description.has_slope(sample.x, pair))
    predictor_values, predictor_membership = _select_representative_values(model, sample, predictor_index)
    modifier_values, modifier_membership = _select_representative_values(model, sample, modifier_index)
    cell_counts = predictor_membership.T.astype(int) @ modifier_membership
    corners = _list_supported_rectangles(cell_counts >= max(_MIN_CELL_ROWS, _MIN_CELL_FRACTION * len(sample)))
    if not len(corners):
        return None

    cells = np.array(list(product(predictor_values, modifier_values)))
    means = _estimate_cell_means(model, sample, population.weight_function(sample), pair, cells)
    first_effects = means[corners[:, 2]] - means[corners[:, 0]]
    second_effects = means[corners[:, 3]] - means[corners[:, 1]]
    differences = first_effects - second_effects
    magnitudes = np.abs(differences.value)
    larger_effects = np.maximum(np.abs(first_effects.value), np.abs(second_effects.value))
    response_sd = sample.rate.std() if model.description.is_response_scale else 1.0
    is_material = (
        (magnitudes > _MIN_FRACTION_OF_EFFECT * larger_effects)
        & (magnitudes > _MIN_STANDARD_ERRORS * differences.se)
        & (magnitudes > _MIN_FRACTION_OF_RESPONSE_SD * response_sd)
    )
    if not is_material.any():
        return None

    best = int(np.argmax(is_material * magnitudes / (differences.se + 1e-9 * magnitudes.max())))
    (start, first_modifier), (stop, second_modifier) = cells[corners[best, [0, 3]]].tolist()
    return EffectModification(
        predictor_index,
        modifier_index,
        predictor_values=(start, stop),
        modifier_values=(first_modifier, second_modifier),
        effects=(float(first_effects.value[best]), float(second_effects.value[best])),
    )


def _list_supported_rectangles(is_supported: np.ndarray) -> np.ndarray:
    """List the four flat cell indices, in row-major order, of each 2 × 2 subtable whose cells are all supported."""
    row_pairs, column_pairs = (combinations(range(length), 2) for length in is_supported.shape)
    subtables = (np.ix_(rows, columns) for rows, columns in product(row_pairs, column_pairs))
    return np.array(
        [np.ravel_multi_index(cells, is_supported.shape).ravel() for cells in subtables if is_supported[cells].all()]
    )


def _select_representative_values(model: Model, sample: Chunk, predictor_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Select a few typical values of a predictor, with a (row, value) mask of the value assigned to each row."""
    x = model.description.wrap_cyclic_predictors(sample.x)[:, predictor_index]
    distinct_values, counts = np.unique(x, return_counts=True)
    if model.description.is_smooth(predictor_index) and len(distinct_values) > len(_QUANTILES):
        selected = np.unique(np.quantile(x, _QUANTILES, method="nearest"))
        other_values = x[x != selected[0]]
        if len(selected) == 1 and len(other_values):  # most rows have one value, such as zero
            selected = np.union1d(selected, np.quantile(other_values, 0.5, method="nearest"))
        nearest_indices = np.abs(x[:, None] - selected).argmin(axis=1)
        return selected, nearest_indices[:, None] == np.arange(len(selected))
    selected = np.sort(distinct_values[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
    return selected, x[:, None] == selected


def _estimate_cell_means(
    model: Model, sample: Chunk, weights: np.ndarray, fixed_indices: tuple[int, int], cells: np.ndarray
) -> Estimates:
    """Estimate the mean with two predictors fixed at each row of `cells`, over a systematic subsample of `sample`."""
    stride = ceil(len(sample) / _AVERAGED_ROW_COUNT)
    rows = np.lexsort((*sample.x[:, fixed_indices].T, sample.y))[::stride]
    x = np.asfortranarray(np.tile(sample.x[rows], (len(cells), 1)))
    x[:, fixed_indices] = cells.repeat(len(rows), axis=0)
    cell_indices = np.arange(len(cells)).repeat(len(rows))
    surface = model.get_surface({})
    values = surface.evaluate(x, {}, fixed_indices)
    sums = values.compute_weighted_sums(np.tile(weights[rows], len(cells)), cell_indices, len(cells))
    return surface.estimate_means(sums)
