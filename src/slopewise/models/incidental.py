"""The incidental-parameter bias correction of a fitted surface."""

from collections.abc import Mapping
from dataclasses import replace

from slopewise.fitting.fit import Fit
from slopewise.fitting.incidental import LevelRows
from slopewise.models.surface import Surface


def correct_incidental_bias(surface: Surface, fit: Fit, leverages: Mapping[int, float]) -> tuple[Surface, float]:
    """Return the corrected surface of `fit`, and the factor by which its coefficients were multiplied.

    `leverages` is `TrainingData.level_leverages`. Absorbed intercepts are re-estimated given the corrected effects.
    The intercepts of a categorical term are estimands and are kept, so the factor then applies only on the link scale:
    maximum-likelihood averages of the probability have negligible first-order bias.
    """
    if not leverages:
        return surface, 1.0
    column = max(leverages, key=leverages.__getitem__)
    rows = LevelRows.from_fit(fit, column)
    factor = rows.estimate_bias_factor(leverages)
    surface = replace(surface, bias_factor=factor)
    if surface.link.is_identity:
        return surface.correct_bias(), factor
    absorbed_columns = [effects.grouping.column for effects in surface.groups]
    if column not in absorbed_columns:
        return surface, 1.0
    surface = surface.correct_bias()
    effects = surface.groups[absorbed_columns.index(column)]
    eta_without_intercepts = factor * rows.eta - rows.expand_to_rows(effects.values[rows.levels, 0])
    values, variances = effects.values.copy(), effects.variances.copy()
    values[rows.levels, 0], variances[rows.levels, 0, 0] = rows.estimate_constants(eta_without_intercepts)
    variances[:, 0, 1:] = variances[:, 1:, 0] = 0.0
    corrected_effects = replace(effects, values=values, variances=variances, integrated=True)
    groups = tuple(corrected_effects if other is effects else other for other in surface.groups)
    return replace(surface, groups=groups), factor
