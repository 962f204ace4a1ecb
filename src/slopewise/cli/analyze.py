"""`slopewise analyze`: slopes, their shape and tests, from a file."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from typing import Any

from slopewise.cli.options import add_data_arguments, build_file_options, check_output_paths
from slopewise.cli.output import print_json, print_table, print_text, print_title
from slopewise.errors import InputError
from slopewise.families import FAMILIES
lazy from slopewise.cli.column_values import build_level_indicator, compute_requested_contrasts
lazy from slopewise.cli.data import LoadedData, load_training_data
lazy from slopewise.cli.hints import suggest_categorical_columns
lazy from slopewise.cli.terms import TermArguments
lazy from slopewise.compiled import limit_blas_to_one_thread
lazy from slopewise.estimators.spline import SplineANOVA
lazy from slopewise.fitting.preparation import prepare_training_data
lazy from slopewise.models.spline import SplineModel
lazy from slopewise.reporting.findings import Findings, compute_findings
lazy from slopewise.reporting.json_output import serialize_findings
lazy from slopewise.reporting.page import write_regression_report
lazy from slopewise.reporting.tables import build_findings_tables
lazy from slopewise.storage.archive import save

# The largest number of predictors, or of selected tests, that a table in the terminal lists.
_MAX_TABLE_ROWS = 12
# The option that supplies each role argument of `prepare_training_data`.
_OPTION_BY_ROLE = {"weight": "weights", "exposure": "exposure", "cluster": "clusters", "time": "time", "event": "event"}


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    add = parser.add_argument_group("the model").add_argument
    add("--family", choices=FAMILIES, help="default: binomial for a response with two values, else gaussian")
    add(
        "--link",
        metavar="NAME",
        help="identity, log, logit, probit, cloglog, sqrt or inverse (default: the family's; log if effects multiply)",
    )
    add(
        "--quantile",
        type=_parse_quantiles,
        metavar="Q[,Q...]",
        help="the quantile to fit, or several to compare (default: 0.5)",
    )
    add("--event", metavar="COL[=VALUE]", help="for survival times: 1 or VALUE where the event happened")
    add(
        "--term",
        action="append",
        default=[],
        metavar="COL=KIND",
        help="a column's kind (repeatable): smooth(4), linear, log, category, fixed, random, cyclic(24), "
        "seasonal(year), increasing, decreasing, convex or concave; or X:GROUP=random, LON:LAT=spatial",
    )
    add("--interactions", default="auto", metavar="N|A:B,...", help="the highest order, or a list (default: auto)")
    add("--weights", metavar="COL", help="each row's weight; only relative weights matter")
    add("--exposure", metavar="COL", help="a count's time at risk, or its number of trials")
    add("--clusters", metavar="COL", help="rows that share its value may share errors")
    add("--time", metavar="COL", help="errors may be serially correlated along it")
    add("--jobs", type=int, metavar="N", help="threads (default: as many as BLAS may use)")
    add = parser.add_argument_group("the answers").add_argument
    add("--by", metavar="COL", help="also give the slopes for each of its groups, and their differences")
    add("--elasticities", action="store_true", help="also give the average elasticities")
    add("--contrast", action="append", default=[], metavar="COL=A,B|COL=+STEP", help="also this change (repeatable)")
    add("--scale", choices=("response", "link"), help="of slopes, curves and contrasts (default: response)")
    add("--level", type=float, default=0.95, help="of intervals and bands (default: 0.95)")
    add("--fdr", type=float, default=0.05, help="the false discovery rate of the tests (default: 0.05)")


def _parse_quantiles(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number such as 0.9, or a list such as 0.1,0.9") from None


def run_command(args: Namespace) -> None:
    """How fast the response changes with each predictor, where, and whether that is real."""
    check_output_paths([args.file], [args.report, args.save])
    term_arguments = TermArguments.from_strings(args.term)
    data = _load_requested_columns(args, term_arguments)
    # Of several quantiles, the main fit is the one nearest the median.
    quantile = min(args.quantile or [0.5], key=lambda level: round(abs(level - 0.5), 9))
    model_parameters = {"terms": term_arguments.build_terms_parameter(data), "link": args.link, "quantile": quantile}
    model = _fit_spline_model(args, data, model_parameters)

    by = data.role_tables["by"].names[0] if args.by else None
    compared_quantiles = args.quantile if len(args.quantile or ()) > 1 else None
    findings = compute_findings(
        model.with_scale(args.scale), args.level, args.fdr, by, args.elasticities, compared_quantiles
    )
    findings = replace(findings, contrasts=compute_requested_contrasts(findings, args.contrast, by))
    data_notes = [*suggest_categorical_columns(findings), *data.format_notes()]

    if args.report:
        write_regression_report(args.report, findings, args.command_line, data_notes)
    if args.save:
        interactions = _parse_interactions(args.interactions, model.description.names)
        estimator = SplineANOVA(interactions, family=model.description.family, **model_parameters)
        save(estimator._set_fitted_spline_model(model), args.save)
    if args.json:
        notes = [*data.notes, *findings.model.format_preamble()[1:]]
        print_json({**serialize_findings(findings), "left_out": data.exclusion_reasons, "notes": notes})
    else:
        _print_findings(findings, data_notes)


def _load_requested_columns(args: Namespace, term_arguments: TermArguments) -> LoadedData:
    """Read the response, the predictors and every column that another option names."""
    event_name, equals_sign, event_level = (args.event or "").partition("=")
    role_names = {option: getattr(args, option) for option in ("weights", "exposure", "clusters", "time", "by")}
    role_names["event"] = event_name or None
    if equals_sign and not event_name:
        raise InputError(f"--event is {args.event!r}. Give a column before the value, as in status=died.")

    categorical_names = list(args.categorical or ())
    if args.by:
        categorical_names.append(args.by)  # groups may be coded 1, 2, 3
    if equals_sign:
        categorical_names.append(event_name)
    categorical_names += [name for name in term_arguments.categorical_columns if name != args.time]
    options = replace(
        build_file_options(args), categorical=tuple(categorical_names), local_clock=term_arguments.calendar_columns
    )
    data = load_training_data(args.file, args.response, args.predictors, options, role_names | term_arguments.roles)
    if equals_sign:
        data.role_tables["event"] = build_level_indicator(data.role_tables["event"], event_level)
    return data


def _select_family(args: Namespace) -> str | None:
    """Return the family that the options state or imply, or None to infer it from the response."""
    if args.family:
        return args.family
    if args.event:
        return "cox"
    return "quantile" if args.quantile else None


def _fit_spline_model(args: Namespace, data: LoadedData, model_parameters: dict[str, Any]) -> SplineModel:
    # The --by column is a predictor, since groups are compared within the model. The --time column is often of
    # interest, so it stays a default predictor.
    predictor_roles = ["by"] if args.predictors else ["by", "time"]
    predictor_roles += [role for role in data.role_tables if role.startswith("term ")]
    added_predictors = [data.role_tables[role] for role in predictor_roles if role in data.role_tables]
    predictors = data.predictors.join_columns(*added_predictors)
    role_tables: dict[str, Any] = {role: data.role_tables.get(option) for role, option in _OPTION_BY_ROLE.items()}
    with limit_blas_to_one_thread():
        training = prepare_training_data(
            predictors, data.response, _select_family(args), args.jobs, **model_parameters, **role_tables
        )
        return SplineModel(
            training, _parse_interactions(args.interactions, training.names), selects_link=args.link is None
        )


def _parse_interactions(text: str, names: list[Any]) -> Any:
    """Parse --interactions as "auto", an order or a list of tuples, matching `names` case-insensitively."""
    if text == "auto":
        return text
    if text.isdigit():
        return int(text)
    if ":" not in text:
        raise InputError(f"--interactions is {text!r}. Give auto, a number such as 1, or a list such as A:B,A:C.")
    names_by_casefold = {str(name).casefold(): name for name in names}
    return [
        tuple(names_by_casefold.get(name.strip().casefold(), name) for name in term.split(":"))
        for term in text.split(",")
    ]


def _print_findings(findings: Findings, data_notes: list[str]) -> None:
    headline, *model_notes = findings.model.format_preamble()
    for line in (headline, *findings.model.format_fit_quality()):
        print_text(line)
    for paragraph in findings.format_paragraphs():
        print_text()
        print_text(paragraph)
    for table in build_findings_tables(findings, _MAX_TABLE_ROWS):
        print_text()
        print_table(table.headers, table.rows, table.title, table.align)
        if table.footnote:
            print_text(table.footnote)
    notes = [*model_notes, *data_notes]
    if notes:
        print_text()
        print_title("Notes")
    for note in notes:
        print_text(f"- {note}")
