"""Each row's leverage on the effects of many small levels."""

from dataclasses import dataclass

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache
from slopewise.fitting.fit import Fit
from slopewise.fitting.group_effects import AbsorbedGroups
from slopewise.fitting.linear_predictor import LinearPredictor, RowFunction
from slopewise.fitting.training import has_many_levels
from slopewise.fitting.working_model import WorkingModel
from slopewise.terms.term import MainEffect


@dataclass(frozen=True)
class _LevelLeverage:
    working_model: WorkingModel
    linear_predictor: LinearPredictor
    absorbed: AbsorbedGroups | None
    categories: dict[int, MainEffect]

    def __call__(self, chunk: Chunk) -> np.ndarray:
        leverage = np.zeros(len(chunk))
        for index, term in self.categories.items():
            leverage += 1 / term.count_nearby_rows(chunk.x[:, index])
        if self.absorbed:
            weights = self.working_model.compute_working_weights(chunk, self.linear_predictor.evaluate(chunk))
            leverage += self.absorbed.compute_leverage(chunk.x, weights)
        return leverage


def find_level_leverage(fit: Fit) -> RowFunction | None:
    """Return each row's leverage on the effects of its levels, or None if those are too few to bias a fit."""
    row_count = fit.noise.row_count
    categories = {
        index: term
        for index, term in fit.basis.main_effects.items()
        if not term.is_numeric and has_many_levels(term.contrast_count + 1, row_count)
    }
    absorbed = fit.equations.absorbed if has_many_levels(fit.edf - fit.solution.edf + 1, row_count) else None
    if not categories and not absorbed:
        return None
    return ChunkCache(_LevelLeverage(fit.working_model, fit.linear_predictor, absorbed, categories))
