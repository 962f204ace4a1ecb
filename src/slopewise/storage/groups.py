"""Serialize the fixed or random effects of one grouping column."""

from typing import Any

from slopewise.models.groups import GroupEffects
from slopewise.storage.bases import Record
from slopewise.storage.encoding import check_consistency
from slopewise.terms.groups import Grouping


def serialize_group_effects(effects: GroupEffects) -> Record:
    grouping = effects.grouping
    return {
        "predictor": grouping.column,
        "fixed": grouping.is_fixed,
        "values": effects.values,
        "curves": [{"predictor": j, "functions": functions} for j, (_, functions) in grouping.curves.items()],
        "variances": effects.variances,
        "slopes": effects.sensitivities,
        "prior": effects.prior_covariance,
        "noise": effects.residual_variance,
        "variances_given_other_sets": effects.conditional_variances,
        "integrated": effects.integrated,
    }


def deserialize_group_effects(record: Record, basis: Any) -> GroupEffects:
    """Rebuild the group effects of a fit with this `basis`, whose main effects define any random curves."""
    curves = {
        entry["predictor"]: (basis.main_effects[entry["predictor"]], entry["functions"]) for entry in record["curves"]
    }
    grouping = Grouping(record["predictor"], record["fixed"], tuple(curves), len(record["values"]), curves=curves)
    effects = GroupEffects(
        grouping=grouping,
        values=record["values"],
        variances=record["variances"],
        sensitivities=record["slopes"],
        prior_covariance=record["prior"],
        residual_variance=record["noise"],
        conditional_variances=record["variances_given_other_sets"],
        integrated=record["integrated"],
    )
    level_count, effects_per_level = grouping.level_count, grouping.effects_per_level
    check_consistency(effects.values.shape == (level_count, effects_per_level))
    check_consistency(effects.prior_covariance.shape == (effects_per_level, effects_per_level))
    check_consistency(effects.variances.shape == (level_count, effects_per_level, effects_per_level))
    check_consistency(all(len(functions) == main_effect.size for main_effect, functions in curves.values()))
    if effects.conditional_variances is not None:
        check_consistency(effects.conditional_variances.shape == effects.variances.shape)
    if effects.sensitivities is not None:
        check_consistency(effects.sensitivities.shape == (level_count, effects_per_level, basis.size))
    return effects
