"""Build the tables of `Findings`, for the terminal and the HTML report."""

from slopewise.reporting.elements import ReportTable
from slopewise.reporting.findings import MAX_PREDICTORS_REPORTED_IN_FULL, Findings
from slopewise.results.averages import GroupAverages
from slopewise.results.slope_table import build_ratio_table, build_slope_table
from slopewise.results.text import format_column_name, format_p_clause, format_percent

# With more tests than this, only the significant ones are listed.
_MAX_TESTS_LISTED_IN_FULL = 2 * MAX_PREDICTORS_REPORTED_IN_FULL


def build_findings_tables(findings: Findings, max_rows: int | None = None) -> list[ReportTable]:
    """Build all nonempty tables. `max_rows` limits the number of predictors, and of significant tests, listed."""
    predictors = findings.reported_predictors[:max_rows]
    interval_header = f"{format_percent(findings.level)} interval"
    elasticity_title = f"Average elasticities of {findings.model.base_model.description.response}"
    elasticity_rows = [
        [format_column_name(finding.name), *finding.elasticity.format_cells()]
        for finding in findings.reported_predictors
        if finding.elasticity
    ]
    tables = [
        ReportTable("Contrasts", ["contrast", "estimate", interval_header], _format_contrast_rows(findings), "lrr"),
        _build_average_slope_table(findings, max_rows),
        ReportTable(*build_ratio_table([ratio for finding in predictors for ratio in finding.ratios])),
        ReportTable(elasticity_title, ["predictor", "elasticity", interval_header], elasticity_rows, "lrr"),
    ]
    for effects in findings.random_effects.values():
        title = f"Random effects of {format_column_name(effects.group)}"
        headers = ["effect", "variance", "standard deviation"]
        tables.append(ReportTable(title, headers, effects.format_variance_rows(), "lrr"))
    for finding in predictors:
        for slopes in filter(None, (finding.group_slopes, finding.quantile_slopes)):
            title = f"{slopes.title} (all groups equal: {format_p_clause(slopes.p_value)})"
            headers = [format_column_name(slopes.by), "estimate", interval_header]
            tables.append(ReportTable(title, headers, slopes.format_rows(), "lrr"))
    tables.append(_build_tests_table(findings, max_rows))
    return [table for table in tables if table.rows]


def _format_contrast_rows(findings: Findings) -> list[list[str]]:
    """Format a table row for each requested contrast, or for each of its groups and their differences."""
    rows = []
    for contrast in findings.contrasts:
        if isinstance(contrast, GroupAverages):
            for label, average in contrast.list_labeled_averages():
                rows.append([f"{average.title}, {format_column_name(contrast.by)} {label}", *average.format_cells()])
        else:
            rows.append([contrast.title, *contrast.format_cells()])
    return rows


def _build_average_slope_table(findings: Findings, max_predictors: int | None) -> ReportTable:
    """Build the table of average slopes. It shows the shares only if some predictor is significant."""
    description = findings.model.description
    predictors = findings.reported_predictors[:max_predictors]
    headers, rows, align = build_slope_table(
        [
            (finding.name, finding.share if findings.leading_predictors else None, finding.average)
            for finding in predictors
            if description.has_average_slope(finding.predictor_index)
        ],
        turning_names=[finding.name for finding in predictors if finding.segments],
    )
    omitted_count = len(findings.reported_predictors) - len(predictors)
    footnote = f"{omitted_count:,} more predictors matter; --json and --report have them." if omitted_count else ""
    return ReportTable(f"Average slopes of {description.response}", headers, rows, align, footnote)


def _build_tests_table(findings: Findings, max_rows: int | None) -> ReportTable:
    """Build the table of tests. A long one keeps at most `max_rows` significant tests, in order of predictor rank."""
    tests = findings.tests
    selected_only = len(tests) > _MAX_TESTS_LISTED_IN_FULL
    footnote = tests.format_footnote(selected_only)
    rows = list(tests)
    if selected_only:
        names = findings.model.description.names
        ranks = {finding.name: rank for rank, finding in enumerate(findings.ranked_predictors)}
        reported_pairs = [
            {names[effect.predictor_index], names[effect.modifier_index]} for effect in findings.interactions
        ]
        selected = sorted((row for row in tests if row.selected), key=lambda row: max(ranks[name] for name in row.wrt))
        # Priority goes to the interactions in the summary, then single predictors, then the other interactions.
        by_priority = sorted(selected, key=lambda row: (set(row.wrt) not in reported_pairs, row.kind == "interaction"))
        listed = by_priority[:max_rows]
        if len(listed) < len(selected):
            footnote = f"{len(selected) - len(listed):,} more say yes. {footnote}"
        rows = [row for row in selected if row in listed]
    cells = [tests.format_row(row) for row in rows]
    return ReportTable(tests.title, ["question", "p", "q", "answer"], cells, "lrrl", footnote.strip())
