"""Build the sections of the HTML report of a regression."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from slopewise.errors import InputError
from slopewise.estimands.effect_plots import make_level_plotter
from slopewise.estimands.mixin import ModelEstimands
from slopewise.reporting.elements import Section, SvgFigure
from slopewise.reporting.findings import Findings
from slopewise.reporting.predictor_finding import PredictorFinding
from slopewise.reporting.residuals import build_residual_section
from slopewise.reporting.tables import build_findings_tables
from slopewise.results.text import format_column_name, format_p_clause, format_percent, join_words

# The number of predictors that get figures, limited to keep the report readable.
_MAX_PLOTTED_PREDICTORS = 12
# The number of interactions that get a figure, limited for the same reason.
_MAX_PLOTTED_PAIRS = 4
# An interaction with a discrete predictor is plotted, a curve for each value, if it has at most this many values.
_MAX_PLOTTED_GROUPS = 8
# Dropped rows beyond this many are counted instead of listed.
_MAX_LISTED_ROW_NUMBERS = 20


def build_findings_section(findings: Findings) -> Section:
    """Build the opening section: the data and goodness of fit, then the paragraphs of the summary."""
    model = findings.model
    paragraphs = findings.format_paragraphs() or ["No predictor has an effect of its own to report."]
    introduction = " ".join([model.format_preamble()[0], *model.format_fit_quality()])
    return Section("Findings", [introduction, *paragraphs], is_highlighted=True)


def build_regression_sections(findings: Findings) -> list[Section]:
    """Build the sections of tables and figures. The last one holds the residual diagnostics."""
    spatial_indices = {index for pair in findings.model.description.spatial_pairs for index in pair}
    nonspatial = [finding for finding in findings.reported_predictors if finding.predictor_index not in spatial_indices]
    estimands = ModelEstimands(findings.model)
    figures = [
        figure
        for finding in nonspatial[:_MAX_PLOTTED_PREDICTORS]
        for figure in _render_predictor_figures(estimands, finding, findings.level)
    ]
    explanation = (
        f"The light band holds the whole true curve with {format_percent(findings.level)} confidence; the darker one "
        "holds at each point by itself. Other predictors are averaged over. Ticks along the foot show where the data "
        "lie."
    )
    return [
        Section("Tables", tables=build_findings_tables(findings)),
        Section("Fits and slopes", [explanation] if figures else [], figures=figures),
        Section("Maps and groups", figures=_render_spatial_and_random_effect_figures(estimands, findings)),
        Section("Pairs that interact", figures=_render_interaction_figures(estimands, findings)),
        build_residual_section(findings.model),
    ]


def _render_predictor_figures(estimands: ModelEstimands, finding: PredictorFinding, level: float) -> list[SvgFigure]:
    """Render whichever apply of a predictor's fitted curve, slope, level means, ratio curve and slopes by group."""
    model = estimands.model
    index = finding.predictor_index
    name = format_column_name(finding.name)
    figures = []
    if finding.curve:
        fitted_curve = estimands.fitted_curve(finding.name, level=level)
        figures.append(SvgFigure.from_plot(f"The fit along {name}.", fitted_curve.plot))
        figures.append(SvgFigure.from_plot(f"The slope along {name}.", finding.curve.plot))
    if not model.description.is_smooth(index):
        with suppress(InputError):  # A loaded model may not store these means.
            plot = make_level_plotter(model, index, level)
            figures.append(SvgFigure.from_plot(f"The mean with every row set to each value of {name}.", plot))
    if finding.curve and finding.ratios:
        if model.has_training_rows:
            sorted_values = np.sort(model.training.profile.sample.x[:, index])
        else:
            sorted_values = model.description.quantiles[index]
        median = model.description.columns[index].decode(sorted_values)[len(sorted_values) // 2]
        with suppress(InputError):
            ratio_curve = estimands.fitted_curve(finding.name, level=level, scale="link", reference=median, ratio=True)
            figures.append(SvgFigure.from_plot(f"The ratio along {name}.", ratio_curve.plot))
    if curves := finding.group_curves:
        by_name = format_column_name(curves.by)
        caption = f"The slope along {name}, by {by_name}. All curves equal: {format_p_clause(curves.p_value)}."
        figures.append(SvgFigure.from_plot(caption, curves.plot))
    return figures


def _render_spatial_and_random_effect_figures(estimands: ModelEstimands, findings: Findings) -> list[SvgFigure]:
    description = findings.model.description
    figures = []
    for pair in description.spatial_pairs:
        names = tuple(description.names[index] for index in pair)
        caption = f"The map of {join_words(map(format_column_name, names))}. Arrows point uphill."
        with suppress(InputError):  # A loaded model may not store this surface.
            figures.append(SvgFigure.from_plot(caption, estimands.pair_surface(names).plot))
    for effects in findings.random_effects.values():
        caption = f"How each {format_column_name(effects.group)} departs from the population."
        figures.append(SvgFigure.from_plot(caption, effects.plot))
    return figures


def _render_interaction_figures(estimands: ModelEstimands, findings: Findings) -> list[SvgFigure]:
    """Render a surface or curves by group for each significant interaction, those in the summary first."""
    if not findings.model.has_training_rows:
        return []
    description = findings.model.description
    reported_pairs = [(effect.predictor_index, effect.modifier_index) for effect in findings.interactions]
    pairs = list(dict.fromkeys(reported_pairs + findings.interaction_pairs))
    figures = []
    for predictor_index, modifier_index in pairs[:_MAX_PLOTTED_PAIRS]:
        if not description.is_smooth(predictor_index):
            continue
        predictor, modifier = description.names[predictor_index], description.names[modifier_index]
        predictor_name, modifier_name = format_column_name(predictor), format_column_name(modifier)
        if description.is_smooth(modifier_index):
            caption = f"The fit over {predictor_name} and {modifier_name}; blank where there are no data."
            figures.append(SvgFigure.from_plot(caption, estimands.pair_surface((predictor, modifier)).plot))
        elif len(description.quantiles[modifier_index]) <= _MAX_PLOTTED_GROUPS:
            curves = estimands.fitted_curve(predictor, by=modifier, level=findings.level)
            figures.append(SvgFigure.from_plot(f"The fit along {predictor_name}, by {modifier_name}.", curves.plot))
    return figures


def build_notes_section(findings: Findings, notes: Sequence[str]) -> Section:
    """Build the section with the model's notes, the caller's `notes` and the numbers of the dropped rows."""
    model = findings.model
    paragraphs = [*model.format_preamble()[1:], *notes]
    if model.has_training_rows and model.description.rows_dropped:
        training = model.training
        # `map_rows` gives NaN at the dropped rows.
        y = np.asarray(training.rows.map_rows(lambda chunk: chunk.y, training.input_row_count))
        row_numbers = np.flatnonzero(np.isnan(y)) + 1
        items = list(map(str, row_numbers[:_MAX_LISTED_ROW_NUMBERS]))
        if len(row_numbers) > _MAX_LISTED_ROW_NUMBERS:
            items.append(f"{len(row_numbers) - _MAX_LISTED_ROW_NUMBERS:,} more")
        paragraphs.append(f"Dropped rows, counting the data's first as 1: {join_words(items)}.")
    return Section("Notes", paragraphs)
