"""Build the tables and report sections of a fitted reducer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from slopewise.reporting.elements import ReportTable, Section, SvgFigure
from slopewise.results.averages import Average
from slopewise.results.subspace import Contributions, Dimension, Loadings, Subspace
from slopewise.results.text import format_column_name, format_percent


def build_subspace_findings_section(subspace: Subspace) -> Section:
    """Build the opening section, which names the dominant predictors of each direction."""
    return Section("Findings", [subspace.format_headline(), *subspace.describe_directions()], is_highlighted=True)


def build_direction_tables(
    loadings: Loadings, slopes: Sequence[Average], dimension: Dimension | None, tests: Contributions | None
) -> list[ReportTable]:
    """Build the tables of the dimension criterion, the loadings with any `tests`, and the directions' `slopes`."""
    tables = []
    rows: list[tuple[object, ...]]
    if dimension:
        rows = [
            (direction_count, f"{criterion:.4g}", "chosen" if is_chosen else "")
            for direction_count, criterion, is_chosen in dimension.to_frame().itertuples()
        ]
        tables.append(ReportTable(dimension.format_sentences()[0], ["dimension", "criterion", ""], rows, "rrl"))
    columns = {"predictor": list(map(format_column_name, loadings.predictors)), **loadings.format_columns()}
    if tests:
        columns["p-value"] = [f"{p_value:.2g}" for p_value in tests.p_value]
        columns["contributes"] = ["yes" if selected else "" for selected in tests.selected]
    rows = list(zip(*columns.values(), strict=True))
    tables.append(ReportTable(loadings.format_sentences()[0], list(columns), rows, "l".ljust(len(columns), "r")))
    if slopes:
        headers = ["direction", "slope", f"{format_percent(slopes[0].level)} interval"]
        rows = [(slope.group, *slope.format_cells()) for slope in slopes]
        tables.append(ReportTable(f"{slopes[0].title}, {slopes[0].unit}", headers, rows, "lrr"))
    return tables


def build_direction_sections(subspace: Subspace, slopes: Sequence[Average] = ()) -> list[Section]:
    """Build the section with the loadings, the plots of the response and the dimension criterion."""
    tables = [
        replace(table, title=table.title.rstrip("."))
        for table in build_direction_tables(subspace.loadings, slopes, None, None)
    ]
    figures = [SvgFigure.from_plot("The loadings.", subspace.loadings.plot)]
    # A loaded reducer has no training rows to plot.
    direction_count = subspace.scores.shape[1] if len(subspace.y) else 0
    for k in range(1, direction_count + 1):
        plot = partial(subspace.plot, directions=k)
        figures.append(SvgFigure.from_plot(f"The response along direction {k}.", plot))
    if direction_count > 1:
        figures.append(SvgFigure.from_plot("The response over the first two directions.", subspace.plot))
    if subspace.dimension:
        figures.append(SvgFigure.from_plot("The evidence on the number of directions.", subspace.dimension.plot))
    return [Section("Directions", tables=tables, figures=figures)]
