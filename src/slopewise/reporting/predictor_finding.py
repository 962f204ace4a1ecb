"""The estimates of one predictor's effect, and the sentences that describe them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.errors import InputError
from slopewise.estimands.mixin import ModelEstimands
from slopewise.estimands.segments import Segment
from slopewise.models.model import Model
from slopewise.reporting.sentences import (
    choose_slope_step,
    describe_average_slope,
    describe_binary_difference,
    describe_group_equality_test,
    describe_level_means,
    describe_quantile_slopes,
    describe_ratio,
    is_ratio_informative,
)
from slopewise.reporting.shapes import (
    compute_plausible_response_range,
    describe_central_contrast,
    describe_cycle_extremes,
    describe_fitted_curve,
    describe_segments,
    describe_steepest_point,
)
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.curves import Curve, GroupCurves
from slopewise.results.ranges import select_reported_ranges
from slopewise.results.tests import Test, describe_shape_violation
from slopewise.results.text import format_column_name, format_predictor_value, format_share, join_words

# A predictor that explains more than this fraction of the response's variance suggests target leakage.
_LEAKAGE_VARIANCE_FRACTION = 0.995


@dataclass(frozen=True)
class PredictorFinding:
    """The estimates that the summary reports for one predictor. A field is None if it was not computed.

    `share` is the predictor's share of the explained variation, `average` its average slope or level means, and `curve`
    its slope curve. `group_slopes` and `group_curves` are by level of the summary's `by` column. If the curve
    turns, `segments` holds its rises and falls, and `ratios` spans the main ones. Otherwise there is at most one ratio.
    """

    predictor_index: int
    name: Any
    is_significant: bool
    is_nonlinear: bool
    share: float | None
    average: Average | GroupAverages
    curve: Curve | None = None
    second_derivative: Curve | None = None
    elasticity: Average | None = None
    group_slopes: GroupAverages | None = None
    group_curves: GroupCurves | None = None
    segments: Sequence[Segment] = ()
    ratios: Sequence[Average | GroupAverages] = ()
    shape_test: Test | None = None
    quantile_slopes: GroupAverages | None = None

    def format_sentences(self, model: Model, interacting_names: Sequence[Any] = ()) -> list[str]:
        """Return this predictor's sentences in order of priority, for `build_paragraph`. Some may be empty."""
        description = model.description
        name = format_column_name(self.name)
        explained_fraction = 0.0
        if self.share is None or len(description.columns) == 1:
            sentences = [f"{name} matters."]
        else:
            sentences = [f"{name} ({format_share(self.share)} of the explained variation)."]
            if model.overview:
                explained_fraction = model.overview.explained * self.share
        if self.shape_test:
            sentences.append(describe_shape_violation(self.shape_test, description.term_kinds[self.predictor_index]))
        main_sentence, *detail_sentences = self._describe_effect(model)
        sentences.append(main_sentence)
        if explained_fraction > _LEAKAGE_VARIANCE_FRACTION:
            sentences.append("It all but determines the response: if one was computed from the other, leave it out.")
        if self.group_slopes:
            sentences.append(describe_group_equality_test(self.group_slopes))
        if self.quantile_slopes:
            step, _ = self._choose_reporting_step(model)
            sentences.append(describe_quantile_slopes(self.quantile_slopes, step))
        sentences += detail_sentences
        if interacting_names:
            sentences.append(f"The effect depends on {join_words(map(format_column_name, interacting_names))}.")
        if self.curve and self.predictor_index not in description.cycles:
            sentences.append(describe_steepest_point(self.curve, self.second_derivative))
        return sentences

    def _describe_effect(self, model: Model) -> list[str]:
        """Describe the average effect and the shape.

        A curve that turns gets only its shape. Otherwise the average comes first, unless it is not significant.
        """
        description = model.description
        turn_sentences = []
        if self.curve and all(select_reported_ranges(self.curve)):
            turn_sentences = self.curve.format_sentences()
        if self.predictor_index in description.cycles:
            extremes = describe_cycle_extremes(model, self.predictor_index)
            is_seasonal = description.columns[self.predictor_index].season
            return [extremes] if is_seasonal else [extremes, *turn_sentences[:1]]
        if turn_sentences and len(self.segments) > 2:  # three fitted values would omit a turning point
            return turn_sentences
        if turn_sentences:
            return [*turn_sentences, self._describe_fitted_curve(model, include_linear=False)]
        if self.segments:
            return describe_segments(model, self.predictor_index, self.segments)

        average_sentences = self._describe_average_effect(model)
        is_average_significant = not isinstance(self.average, Average) or self.average.excludes_zero
        ratio = self.ratios[0] if self.ratios else None
        if ratio and not description.target.has_response_scale:  # only ratios are identified
            average_sentences = [describe_ratio(ratio)]
            is_average_significant = is_ratio_informative(ratio)
        elif ratio and is_ratio_informative(ratio):
            average_sentences.insert(1, describe_ratio(ratio))

        # With few distinct values, or values concentrated at one end, a contrast is more precise than any slope.
        if self.curve and not is_average_significant:
            contrast_sentence = describe_central_contrast(model, self.predictor_index, self.average.level)
            if contrast_sentence:
                return [
                    contrast_sentence,
                    *average_sentences[1:],
                    self._describe_fitted_curve(model, include_linear=False),
                ]
        shape_sentence = self._describe_fitted_curve(model, include_linear=not is_average_significant)
        if is_average_significant or not shape_sentence:
            return [*average_sentences, shape_sentence]
        return [shape_sentence, *average_sentences]

    def _describe_average_effect(self, model: Model) -> list[str]:
        """Describe the level means of a category, the difference of a binary predictor, or the average slope."""
        description = model.description
        if isinstance(self.average, GroupAverages):
            return describe_level_means(self.average, description.response, compute_plausible_response_range(model))
        step, step_text = self._choose_reporting_step(model)
        average = self.average.scale_by(step)
        values = description.quantiles[self.predictor_index]
        if len(values) == 2:
            column = description.columns[self.predictor_index]
            reference_text, value_text = (format_predictor_value(column, value, step) for value in values)
            return [describe_binary_difference(average, description.response, value_text, reference_text)]
        return [describe_average_slope(average, description.response, step_text)]

    def _choose_reporting_step(self, model: Model) -> tuple[float, str]:
        """Return the change in the predictor per which its effect is reported, and its text ("" if binary)."""
        column = model.description.columns[self.predictor_index]
        values = model.description.quantiles[self.predictor_index]
        if len(values) == 2:
            return 1.0 if column.kind == "category" else float(np.ptp(values)), ""
        return choose_slope_step(column, float(np.ptp(model.description.select_central_values(self.predictor_index))))

    def _describe_fitted_curve(self, model: Model, include_linear: bool) -> str:
        """Compute and describe the fitted curve if the effect is nonlinear or `include_linear` is set."""
        if self.curve and (self.is_nonlinear or include_linear):
            with suppress(InputError):  # A loaded model may not store this curve.
                fitted_curve: Any = ModelEstimands(model).fitted_curve(self.name)
                return describe_fitted_curve(
                    model, self.predictor_index, fitted_curve, self.is_nonlinear, include_linear
                )
        return ""

    def list_slopes_with_units(self) -> list[tuple[str, Average]]:
        """List (unit, average slope) pairs. A category has one for each level's difference from the first."""
        if isinstance(self.average, Average):
            return [(self.average.unit, self.average)]
        reference = next(iter(self.average.groups))
        return [
            (f"{a} less {b}", difference) for (a, b), difference in self.average.differences.items() if b == reference
        ]
