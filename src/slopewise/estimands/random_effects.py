"""The summary of a grouping factor's random effects, in the user's units."""

from typing import Any

import numpy as np

from slopewise.data.distinct import select_evenly_by_rank
from slopewise.errors import InputError, format_quoted_list
from slopewise.families import get_family
from slopewise.inference.tails import compute_t_critical_value
from slopewise.models.groups import GroupEffects
from slopewise.models.model import Model
from slopewise.results.random_effects import OwnCurves, RandomEffects
from slopewise.results.text import format_column_name

# The number of predictor values at which each level's random curve is reported.
_CURVE_POINT_COUNT = 40


def get_random_effects_by_column(model: Model) -> dict[int, GroupEffects]:
    """Return the effects of each grouping factor that has a nonzero prior covariance, by column index."""
    return {effects.grouping.column: effects for effects in model.main_surface.groups if effects.prior_covariance.any()}


def summarize_random_effects(model: Model, group: Any, level: float) -> RandomEffects:
    """Report the variance components of the column `group`, and each level's predicted effects with their errors."""
    description = model.description
    effects = _select_random_effect_set(model, group)
    grouping = effects.grouping
    uncertainty = model.main_surface.uncertainty
    codes = description.quantiles[grouping.column].astype(np.intp)

    def estimate_combinations(combinations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Estimate linear `combinations` of each level's effects. The estimates and errors have one row per level."""
        error_variances = []
        for combination in combinations:
            design = np.tile(combination, (len(codes), 1))
            loadings, independent_variance = effects.compute_error_components(codes, design, uncertainty.factor)
            error_variances.append(np.sum(np.atleast_2d(loadings) ** 2, axis=1) + independent_variance)
        return effects.values[codes] @ combinations.T, np.sqrt(np.transpose(error_variances))

    named_combinations = _build_intercept_slope_combinations(model, effects)
    combinations = np.array(list(named_combinations.values()))
    covariance = combinations @ effects.prior_covariance @ combinations.T
    variances = dict(zip(named_combinations, covariance.diagonal().tolist(), strict=True))
    if grouping.is_fixed:
        del variances["constant"]

    curves = {}
    for j, (term, functions) in grouping.curves.items():
        column = description.columns[j]
        x = select_evenly_by_rank(description.get_grid(j), _CURVE_POINT_COUNT)
        curve_design = np.zeros((len(x), grouping.effects_per_level))
        curve_design[:, grouping.curve_slices[j]] = term.evaluate_functions(x, functions)
        if functions.shape[1] > 1:
            mean_variance = np.vdot(curve_design @ effects.prior_covariance, curve_design) / len(x)
            variances[f"curve along {format_column_name(column.name)}"] = float(mean_variance)
        curve_design[:, 0] = 1.0  # the reported curves include the intercept
        curves[column.name] = OwnCurves(column.decode(x), *estimate_combinations(curve_design))

    estimate, se = estimate_combinations(combinations)
    is_least_squares = get_family(description.family).constant_variance and model.main_surface.link.is_identity
    return RandomEffects(
        group=description.names[grouping.column],
        response=model.with_scale("link").description.response,
        level=level,
        levels=description.columns[grouping.column].decode(codes).tolist(),
        effects=list(named_combinations),
        estimate=estimate,
        se=se,
        _critical_value=compute_t_critical_value(level, uncertainty.dof),
        variances=variances,
        covariance=covariance,
        residual_variance=effects.residual_variance if is_least_squares else None,
        curves=curves,
    )


def _select_random_effect_set(model: Model, group: Any) -> GroupEffects:
    """Return the random effects of the column `group`, which may be None if only one column has any."""
    effect_sets = get_random_effects_by_column(model)
    if group is not None:
        index = model.description.get_column_index(group)
        if index in effect_sets:
            return effect_sets[index]
    elif len(effect_sets) == 1:
        return next(iter(effect_sets.values()))
    if not effect_sets:
        raise InputError("The model has no random effects. Ask for them with terms={'group': 'random'}.")
    names = format_quoted_list(model.description.names[j] for j in effect_sets)
    raise InputError(f"Name one of the columns with random effects: {names}.")


def _build_intercept_slope_combinations(model: Model, effects: GroupEffects) -> dict[str, np.ndarray]:
    """Express the random intercept, and each linear term's random slope, as linear combinations of a level's effects.

    With a random slope, the intercept is the value at x = 0, or at x = 1 for a log term. With a random curve, it is
    the curve's mean.
    """
    grouping = effects.grouping
    intercept = np.eye(grouping.effects_per_level)[0]
    slopes = {}
    for j, (term, functions) in grouping.curves.items():
        if functions.shape[1] != 1:
            continue
        column = model.description.columns[j]
        origin = np.array([1.0 if term.requires_positive else 0.0])
        slope = np.zeros(grouping.effects_per_level)
        slope[grouping.curve_slices[j]] = term.evaluate_functions(origin, functions, derivative=1)
        if column.kind == "number":
            intercept[grouping.curve_slices[j]] = term.evaluate_functions(origin, functions)
        prefix = "log " if term.requires_positive else ""
        slopes[f"slope of {prefix}{format_column_name(column.name)}"] = slope
    return {"constant": intercept, **slopes}
