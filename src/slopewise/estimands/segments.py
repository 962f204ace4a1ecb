"""The monotone segments of a fitted curve that turns, which no single slope or ratio describes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from slopewise.errors import InputError
from slopewise.estimands.averaging import Population
from slopewise.estimands.contrasts import estimate_contrast, estimate_default_ratio
from slopewise.estimands.partial_dependence import compute_partial_dependence
from slopewise.estimands.ratios import get_link_ratio_name
from slopewise.inference.shape import find_direction_reversals
from slopewise.models.model import Model
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.text import format_column_name, format_predictor_value

# A reversal of at most this fraction of a curve's main change counts as flat.
NEGLIGIBLE_CHANGE_FRACTION = 0.2


class Segment(NamedTuple):
    """The `change` in the fitted curve, on the link scale, between the encoded predictor values `start` and `stop`."""

    start: float
    stop: float
    change: float


def find_monotone_segments(model: Model, predictor_index: int, level: float) -> list[Segment]:
    """Split the predictor's central range at the turning points that are significant at `level`.

    The segments are in order of x, and alternate in sign. The list is empty if the curve does not turn, or if the
    predictor has no average slope for them to replace.
    """
    description = model.description
    if not (description.is_smooth(predictor_index) and description.has_average_slope(predictor_index)):
        return []
    x = description.select_central_values(predictor_index)
    population = Population(model.with_scale("link"))
    try:
        curve = compute_partial_dependence(population, population.get_surface({}), {predictor_index: x}, {})
    except InputError:  # A loaded model may not store this curve.
        return []
    y = curve.value
    reversals = find_direction_reversals(curve, level, model.seed, NEGLIGIBLE_CHANGE_FRACTION * np.ptp(y))
    if not reversals:
        return []

    def locate_extremum(first: int, last: int, sign: int) -> int:
        return first + int(np.argmax(sign * y[first : last + 1]))

    # Consecutive reversals overlap, so each search starts at the previous turning point.
    turns: list[int] = []
    for first, last, sign in reversals:
        turns.append(locate_extremum(max([first, *turns]), last, sign))
    start = locate_extremum(0, turns[0], -reversals[0][2])
    stop = locate_extremum(turns[-1], len(x) - 1, -reversals[-1][2])
    return [Segment(x[first], x[last], y[last] - y[first]) for first, last in pairwise([start, *turns, stop])]


def select_main_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Select the largest rise and the largest fall of `segments`, the larger of the two first."""
    by_change = sorted(segments, key=lambda segment: segment.change)
    return sorted(by_change[:1] + by_change[-1:], key=lambda segment: -abs(segment.change))


def estimate_summary_ratios(
    model: Model, predictor_index: int, segments: Sequence[Segment], level: float
) -> list[Average | GroupAverages]:
    """Estimate the ratios across the main rise and fall of `segments` or, if it is empty, the default ratio."""
    if not segments:
        ratio = estimate_default_ratio(model, predictor_index, level)
        return [ratio] if ratio else []
    if not get_link_ratio_name(model):
        return []
    population = Population(model.with_scale("link"))
    column = model.description.columns[predictor_index]
    ratios = []
    for start, stop, _ in select_main_segments(segments):
        values = column.decode(np.array([start, stop]))
        contrast: Any = estimate_contrast(population, column.name, values, step=None, by=None, ratio=True, level=level)
        start_text, stop_text = (format_predictor_value(column, value, stop - start) for value in (start, stop))
        unit = f"{format_column_name(column.name)} from {start_text} to {stop_text}"
        ratios.append(replace(contrast, unit=unit))
    return ratios
