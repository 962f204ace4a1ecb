"""Describe average effects and interactions in sentences."""

import math
from collections.abc import Iterable

import numpy as np

from slopewise.data.columns import Column
from slopewise.estimands.effect_modification import EffectModification
from slopewise.models.description import DataDescription
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.slope_table import list_ratios_with_units
from slopewise.results.text import (
    escape_control_characters,
    format_column_name,
    format_number,
    format_p_clause,
    format_percent,
    format_predictor_value,
    format_to_common_precision,
    truncate_middle,
)

# The word limit of each paragraph of the summary.
MAX_PARAGRAPH_WORDS = 60
# A ratio is too imprecise to report if its upper confidence limit is this multiple of the lower one, or more.
_MAX_RATIO_INTERVAL_SPAN = 1000
_DAYS_PER_YEAR = 365.25
# A slope is reported per unit only if the predictor's central range is at least this wide.
_MIN_SPAN_FOR_UNIT_STEP = 0.75


def build_paragraph(sentences: Iterable[str]) -> str:
    """Join the `sentences`, given in order of priority, that fit within `MAX_PARAGRAPH_WORDS`.

    Empty sentences are skipped. The first is always included, truncated if it exceeds the limit.
    """
    included: list[str] = []
    for sentence in filter(None, sentences):
        if not included or len(" ".join([*included, sentence]).split()) <= MAX_PARAGRAPH_WORDS:
            included.append(sentence)
    words = " ".join(included).split(" ")
    ellipsis = "..." if len(words) > MAX_PARAGRAPH_WORDS else ""
    return " ".join(words[:MAX_PARAGRAPH_WORDS]) + ellipsis


def choose_slope_step(column: Column, span: float) -> tuple[float, str]:
    """Choose a round step for a predictor whose central range is `span`. Return it with its text, as "per year"."""
    if column.kind == "date":
        return (_DAYS_PER_YEAR, "per year") if span > 2 * _DAYS_PER_YEAR else (1.0, "per day")
    step = 10.0 ** math.floor(math.log10(span / 2))
    if span >= _MIN_SPAN_FOR_UNIT_STEP and step < 100:
        return 1.0, f"per unit of {format_column_name(column.name)}"
    return step, f"per {format_predictor_value(column, step, step)} units of {format_column_name(column.name)}"


def _format_magnitude_and_interval(average: Average) -> tuple[str, str]:
    """Format the estimate and its interval, both negated if the estimate is significantly negative."""
    if average.excludes_zero and average.estimate < 0:
        average = average.negate()
    magnitude, limits = average.format_cells()
    return magnitude, f"{format_percent(average.level)} interval {limits}"


def describe_average_slope(average: Average, response: str, step_text: str) -> str:
    """Describe an average slope, already scaled to the step that `step_text` names."""
    magnitude, interval = _format_magnitude_and_interval(average)
    if not average.excludes_zero:
        return f"The average slope, {magnitude} {step_text}, may be zero ({interval})."
    verb = "rises" if average.estimate > 0 else "falls"
    return f"On average, {response} {verb} by {magnitude} {step_text} ({interval})."


def describe_binary_difference(average: Average, response: str, value: str, reference: str) -> str:
    """Describe the average difference in the response between a binary predictor's `value` and its `reference`."""
    magnitude, interval = _format_magnitude_and_interval(average)
    if not average.excludes_zero:
        return f"On average its two values may not differ ({value} less {reference}: {interval})."
    direction = "higher" if average.estimate > 0 else "lower"
    comparison = f"where {format_column_name(average.wrt)} is {value} than where it is {reference}"
    return f"Other things equal, {response} is {magnitude} {direction} {comparison} ({interval})."


def describe_level_means(means: GroupAverages, response: str, plausible_range: tuple[float, float]) -> list[str]:
    """Describe the levels with the lowest and the highest adjusted means.

    A mean outside `plausible_range` would confuse the reader, so in that case only the difference is stated.
    """
    ranked = means.rank_groups()
    if len(ranked) < 2:
        return ["Its levels overlap too little in the other predictors to be ranked."]
    lowest, highest = ranked[0], ranked[-1]
    difference = highest.estimate - lowest.estimate
    low_level, high_level = (truncate_middle(escape_control_characters(mean.group), 40) for mean in (lowest, highest))
    sentence = f"Other things equal, {response} is lowest where {format_column_name(means.by)} is {low_level}"
    if lowest.estimate < plausible_range[0] or highest.estimate > plausible_range[1]:
        sentence += f", and highest, by {format_number(difference)} more, where it is {high_level}."
    else:
        low_mean, high_mean = format_to_common_precision([lowest.estimate, highest.estimate], difference / 10)
        sentence += f" ({low_mean}) and highest where it is {high_level} ({high_mean})."
    unranked_count = len(means.groups) - len(ranked)
    caveat = f"The data are too thin to rank {unranked_count} of its {len(means.groups)} levels."
    return [sentence, caveat if unranked_count else ""]


def _select_most_significant_ratio(ratio: Average | GroupAverages) -> tuple[str, Average]:
    """Return the (unit, ratio) pair with the smallest p-value among a predictor's ratios."""
    return min(list_ratios_with_units(ratio), key=lambda pair: pair[1].p_value)


def is_ratio_informative(ratio: Average | GroupAverages) -> bool:
    """Return whether the most significant ratio's interval excludes 1 and is within `_MAX_RATIO_INTERVAL_SPAN`."""
    _, average = _select_most_significant_ratio(ratio)
    return not average.lower <= 1 <= average.upper and average.upper < _MAX_RATIO_INTERVAL_SPAN * average.lower


def describe_ratio(ratio: Average | GroupAverages) -> str:
    """Describe a ratio. For a category, use the level that differs most significantly from the first."""
    unit, average = _select_most_significant_ratio(ratio)
    estimate, limits = average.format_cells()
    ratio_name = ratio.title.split(",")[0].lower()
    return f"The {ratio_name} is {estimate} {unit} ({format_percent(average.level)} interval {limits})."


def describe_quantile_slopes(slopes: GroupAverages, step: float) -> str:
    """Compare the average slopes, per `step` of the predictor, at the lowest and the highest quantile."""
    if slopes.p_value >= 1 - slopes.level:
        return f"The effect does not clearly differ between the quantiles ({format_p_clause(slopes.p_value)})."
    low = slopes[min(slopes.groups)].scale_by(step)
    high = slopes[max(slopes.groups)].scale_by(step)
    low_text, high_text = format_to_common_precision([low.estimate, high.estimate], max(low.se, high.se))
    comparison = f"{low_text} at the {low.group:g} quantile but {high_text} at the {high.group:g}"
    return f"The average effect is {comparison} ({format_p_clause(slopes.p_value)})."


def describe_group_equality_test(averages: GroupAverages) -> str:
    """State whether the average slope differs significantly between the groups."""
    verb = "differs" if averages.p_value < 1 - averages.level else "does not clearly differ"
    return f"On average the effect {verb} by {format_column_name(averages.by)} ({format_p_clause(averages.p_value)})."


def describe_interaction(interaction: EffectModification, description: DataDescription) -> str:
    """Describe the effect of one change in the predictor at two values of the modifier."""
    predictor = description.columns[interaction.predictor_index]
    modifier = description.columns[interaction.modifier_index]
    predictor_name, modifier_name = format_column_name(predictor.name), format_column_name(modifier.name)
    start, stop = (
        format_predictor_value(predictor, value, np.ptp(interaction.predictor_values))
        for value in interaction.predictor_values
    )
    first_value, second_value = (
        format_predictor_value(modifier, value, np.ptp(interaction.modifier_values))
        for value in interaction.modifier_values
    )
    resolution = interaction.magnitude / 10
    magnitudes = format_to_common_precision([abs(effect) for effect in interaction.effects], resolution)
    first_effect, second_effect = (
        "hardly changes" if abs(effect) < resolution else f"{'rises' if effect > 0 else 'falls'} by {magnitude}"
        for effect, magnitude in zip(interaction.effects, magnitudes, strict=True)
    )
    opening = "From" if predictor.kind == "category" else f"As {predictor_name} goes from"
    return (
        f"The effect of {predictor_name} depends on {modifier_name}. {opening} {start} to {stop}, "
        f"{description.response} {first_effect} where {modifier_name} is {first_value}, "
        f"but {second_effect} where it is {second_value}."
    )
