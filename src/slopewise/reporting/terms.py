"""Describe spatial terms and fixed or random group effects in sentences."""

import math

import numpy as np

from slopewise.models.model import Model
from slopewise.reporting.sentences import format_predictor_value
from slopewise.results.random_effects import RandomEffects
from slopewise.results.text import format_column_name, format_number, format_share, join_words

# The number of observed locations searched for the extremes of a spatial term.
_MAX_LOCATIONS = 300
# The number of rows over which the other predictors are averaged at each location.
_MAX_BACKGROUND_ROWS = 20


def _describe_term_share(model: Model, predictor_indices: tuple[int, ...], name: str) -> tuple[float, str]:
    """Return a term's share of the explained variation, and the opening sentence that states it."""
    share = sum(model.overview.shares[index] for index in predictor_indices) if model.overview else 0.0
    if not model.overview or len(predictor_indices) == len(model.description.columns):
        return share, f"{name}."
    return share, f"{name} ({format_share(share)} of the explained variation)."


def describe_spatial_term(model: Model, pair: tuple[int, ...]) -> tuple[float, list[str]]:
    """Return the share of the spatial term in the predictors `pair`, and sentences that locate its extremes."""
    description = model.description
    names = join_words(format_column_name(description.names[index]) for index in pair)
    share, opening = _describe_term_share(model, pair, f"The map of {names}")
    if not model.has_training_rows:
        return share, [opening]

    # Compute the partial dependence at each location.
    x = model.training.profile.sample.x
    sorted_x = x[np.lexsort(x.T)]
    locations = sorted_x[:: math.ceil(len(x) / _MAX_LOCATIONS)]
    background = sorted_x[:: math.ceil(len(x) / _MAX_BACKGROUND_ROWS)]
    points = np.asfortranarray(np.tile(background, (len(locations), 1)))
    points[:, pair] = locations[:, pair].repeat(len(background), axis=0)
    means = model.get_surface({}).evaluate(points, {}).value.reshape(len(locations), -1).mean(axis=1)

    lowest, highest = (
        ", ".join(
            format_predictor_value(description.columns[index], location[index], np.ptp(x[:, index])) for index in pair
        )
        for location in (locations[means.argmin()], locations[means.argmax()])
    )
    extremes = f"is lowest near ({lowest}) and highest, by {format_number(float(np.ptp(means)))} more, near ({highest})"
    return share, [opening, f"Other things equal, {description.response} {extremes}."]


def describe_group_term(model: Model, predictor_index: int, effects: RandomEffects | None) -> tuple[float, list[str]]:
    """Return the share of a grouping column, and sentences on its fixed effects or its random `effects`."""
    description = model.description
    share, opening = _describe_term_share(
        model, (predictor_index,), format_column_name(description.names[predictor_index])
    )
    levels = f"{len(description.quantiles[predictor_index]):,} levels"
    sentences = [opening]
    if description.term_kinds[predictor_index] == "fixed":
        sentences.append(f"Each of its {levels} has a fixed effect, so slopes come from changes within them.")
    if effects:
        deviations = join_words(
            f"{format_number(variance**0.5)} in the {name}" for name, variance in effects.variances.items()
        )
        sentences.append(f"Among its {levels}, {effects.response} has a standard deviation of {deviations}.")
    return share, sentences
