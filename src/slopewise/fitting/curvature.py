"""Measure how far Fisher's information overstates the likelihood's curvature once many small levels are profiled out.

Under a link that is not canonical, a row's observed information depends on its response. In skewed noise one row then
holds most of its level's information, and little is left for the contrasts within the level.
"""

import numpy as np

from slopewise.data.rows import Chunk, add_elementwise
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.training import TrainingData, has_many_levels

# The step in η of the central difference that gives the observed information.
_STEP = 1e-4
# Levels that each have one event leave almost no curvature. This bounds the inflation at 25.
_MIN_RATIO = 0.2


def compute_profile_inflation(fit: Fit, training: TrainingData) -> float:
    """Compute the factor by which a sandwich with Fisher's information understates the variance of the estimates."""
    family, counts = fit.working_model.family, training.profile.level_counts
    sizes = {j: int(np.count_nonzero(counts[j])) for j in training.free_level_columns}
    columns = [j for j, size in sizes.items() if has_many_levels(size, training.profile.row_count)]
    if not columns or family.link.has_units or family.canonical_weights or family.has_incidental_bias:
        return 1.0

    def sum_information(fit: PortableFit, chunk: Chunk) -> list[np.ndarray]:
        def compute_score(values: np.ndarray) -> np.ndarray:
            weight, response = fit.working_model.compute_working_weights_and_response(chunk, values)
            return weight * (response - values)

        fitted = fit.linear_predictor.evaluate(chunk)
        observed = (compute_score(fitted - _STEP) - compute_score(fitted + _STEP)) / (2 * _STEP)
        expected = fit.working_model.compute_working_weights(chunk, fitted)
        summands = observed, observed**2, expected, expected**2
        tables = []
        for j in columns:
            codes = chunk.x[:, j].astype(np.intp)
            tables.append(np.array([np.bincount(codes, summand, len(counts[j])) for summand in summands]))
        return tables

    ratio = 1.0
    for table in fit.map_reduce(sum_information, add_elementwise):
        # A contrast within a level of weights w has the mean information Σw − Σw²/Σw.
        observed, expected = np.sum(table[::2] - table[1::2] / np.maximum(table[::2], 1e-300), axis=1)
        ratio *= min(observed / expected, 1.0) if expected > 0 else 1.0
    return max(float(ratio), _MIN_RATIO) ** -2
