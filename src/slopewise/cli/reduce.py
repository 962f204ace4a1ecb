"""`slopewise reduce`: the few combinations of the predictors on which the response depends."""

from argparse import ArgumentParser, Namespace
from pkgutil import resolve_name
from typing import Any

from slopewise.cli.options import add_data_arguments, build_file_options, check_output_paths
from slopewise.cli.output import print_json, print_table, print_text
from slopewise.estimators.reducers import REDUCER_CLASS_NAMES, REGISTRY
lazy from slopewise.cli.data import LoadedData, load_training_data
lazy from slopewise.estimators.reducers.base import Reducer
lazy from slopewise.estimators.reducers.slopes import estimate_direction_slopes
lazy from slopewise.reporting.directions import build_direction_tables
lazy from slopewise.reporting.page import write_reduction_report
lazy from slopewise.results.averages import Average
lazy from slopewise.storage.archive import save

# --method also accepts a reducer's class name.
_METHOD_BY_CLASS_NAME = {class_name.lower(): method for method, class_name in REDUCER_CLASS_NAMES.items()}


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    method_help = f"{', '.join(REDUCER_CLASS_NAMES)} (default: central)"
    add(
        "--method",
        type=_normalize_method_name,
        choices=REDUCER_CLASS_NAMES,
        default="central",
        metavar="NAME",
        help=method_help,
    )
    add("--components", type=int, metavar="D", help="the number of directions (default: chosen from the data)")
    add("--bootstrap", type=int, default=0, metavar="N", help="refit N times, for 95%% intervals of the loadings")
    add("--tests", action="store_true", help="test whether each predictor contributes")
    add("--seed", type=int, default=0, metavar="N", help="the seed of the resampling (default: 0)")


def _normalize_method_name(name: str) -> str:
    return _METHOD_BY_CLASS_NAME.get(name.lower(), name.lower())


def run_command(args: Namespace) -> None:
    """Find the few combinations of the predictors on which the response depends."""
    check_output_paths([args.file], [args.report, args.save])
    data = load_training_data(args.file, args.response, args.predictors, build_file_options(args))
    reducer_class = resolve_name(f"slopewise.estimators.reducers.{REGISTRY[args.method]}")
    reducer = reducer_class("auto" if args.components is None else args.components, args.seed)
    reducer.fit(data.predictors, data.response)
    loadings = reducer.loadings(args.bootstrap, standardized=not args.json)
    tests = reducer.tests() if args.tests else None
    slopes = estimate_direction_slopes(reducer)
    if args.report:
        write_reduction_report(args.report, reducer.summary(), args.command_line, data.format_notes(), slopes)
    if args.save:
        save(reducer, args.save)
    if args.json:
        print_json(_build_json_output(reducer, data, loadings, tests, slopes))
        return
    for sentence in (reducer.summary().format_headline(), *data.format_notes(), *reducer.notes_):
        print_text(sentence)
    for table in build_direction_tables(loadings, slopes, reducer.dimension_, tests):
        print_text()
        print_table(table.headers, table.rows, table.title, table.align)


def _build_json_output(
    reducer: Reducer, data: LoadedData, loadings: Any, tests: Any, slopes: list[Average]
) -> dict[str, Any]:
    def convert_to_records(result: Any) -> Any:
        return result and result.to_frame().reset_index().to_dict("records")

    slope_records = [
        {"direction": slope.group} | {key: value for key, value in slope.to_record().items() if key != "wrt"}
        for slope in slopes
    ]
    return {
        "method": type(reducer).__name__,
        "response": data.response.names[0],
        "rows_used": reducer.rows_used_,
        "rows_dropped": reducer.rows_dropped_,
        "predictors": reducer.predictors_,
        "kept": reducer.kept_,
        "n_components": reducer.n_components_,
        "components": reducer.components_,
        "mean": reducer.mean_,
        "dimension": convert_to_records(reducer.dimension_),
        "intervals": None if loadings.se is None else convert_to_records(loadings),
        "tests": convert_to_records(tests),
        "left_out": data.exclusion_reasons,
        "notes": [*data.notes, *reducer.notes_],
        "slopes": slope_records,
    }
