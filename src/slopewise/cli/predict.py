"""`slopewise predict`: a saved model's predictions and slopes for each row of a new file."""

import csv
import io
import sys
from argparse import ArgumentParser, Namespace
from typing import Any, TextIO

lazy import numpy as np

from slopewise.cli.options import add_file_arguments, build_file_options, check_output_paths
from slopewise.results.text import escape_control_characters, format_column_name
lazy from slopewise.atomic import open_atomic_writer
lazy from slopewise.cli.data import load_prediction_data
lazy from slopewise.data.columns import Column, Table, allow_new_levels, get_input_columns
lazy from slopewise.data.frames import convert_to_training_schema
lazy from slopewise.progress import track_progress
lazy from slopewise.storage.archive import load

# The number of rows predicted and written at a time, which bounds memory use.
_BATCH_ROWS = 50_000
# A spreadsheet would evaluate a cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from --save or slopewise.save")
    add_file_arguments(parser)
    parser.add_argument("--output", metavar="FILE", help="the CSV file to write (default: standard output)")
    parser.add_argument("--intervals", action="store_true", help="also give intervals for the mean and for a new row")
    parser.add_argument("--level", type=float, default=0.95, help="of all intervals (default: 0.95)")


def run_command(args: Namespace) -> None:
    """Write a CSV row for each row of FILE: its predictors, the prediction, and each slope with its interval."""
    check_output_paths([args.model, args.file], [args.output])
    estimator = load(args.model)
    columns = estimator.model_.description.columns if hasattr(estimator, "model_") else estimator.columns_
    notes: list[str] = []
    table = load_prediction_data(args.file, get_input_columns(columns), build_file_options(args), notes)
    for note in notes:
        print(escape_control_characters(note), file=sys.stderr)
    if args.output is None:
        _write_predictions_csv(sys.stdout, estimator, table, args.level, args.intervals)
        return
    with open_atomic_writer(args.output) as file:
        text_file = io.TextIOWrapper(file, encoding="utf-8", newline="")
        _write_predictions_csv(text_file, estimator, table, args.level, args.intervals)
        text_file.detach()


def _write_predictions_csv(file: TextIO, estimator: Any, table: Table, level: float, include_intervals: bool) -> None:
    writer = csv.writer(file, lineterminator="\n")
    starts = range(0, len(table), _BATCH_ROWS)
    for start in track_progress(starts, "Predicting", len(starts)):
        batch = Table(table.columns, tuple(values[start : start + _BATCH_ROWS] for values in table.values))
        outputs = _compute_output_columns(estimator, batch, level, include_intervals)
        if start == 0:
            header = [*map(format_column_name, table.names), *outputs]
            writer.writerow(map(_escape_spreadsheet_formula, header))
        input_cells = map(_format_input_cells, batch.columns, batch.to_matrix().T, strict=True)
        output_cells = (_replace_nan_with_blank(values.tolist()) for values in outputs.values())
        writer.writerows(zip(*input_cells, *output_cells, strict=True))


def _compute_output_columns(
    estimator: Any, rows: Table, level: float, include_intervals: bool
) -> dict[str, np.ndarray]:
    """Compute a reducer's scores, or a regression's predictions, slopes and extrapolation flags, by column name."""
    if not hasattr(estimator, "model_"):
        return {f"direction_{k + 1}": scores for k, scores in enumerate(estimator.transform(rows).T)}
    model = estimator.model_
    description = model.description
    outputs = {"prediction": estimator.predict(rows)}
    if include_intervals:
        prediction = estimator.prediction(rows, level)
        outputs |= {"prediction_lower": prediction.lower, "prediction_upper": prediction.upper}
        outputs |= {"new_lower": prediction.new_lower, "new_upper": prediction.new_upper}
    differentiable_indices = description.estimable_indices if model.derivative_support.max_order else ()
    for j in differentiable_indices:
        if description.columns[j].kind != "category":
            slope = estimator.derivative(description.names[j], rows, level)
            name = f"slope_{format_column_name(description.names[j])}"
            outputs |= {name: slope.estimate, f"{name}_lower": slope.lower, f"{name}_upper": slope.upper}
    x = convert_to_training_schema(rows, allow_new_levels(description.columns)).to_matrix()
    return outputs | {"extrapolated": model.extrapolation_predicate(x)}


def _format_input_cells(column: Column, values: np.ndarray) -> list[Any]:
    """Decode the stored `values` of a predictor to CSV cells, with "" for missing values."""
    if column.kind == "category":
        levels = [_escape_spreadsheet_formula(level) for level in column.levels]
        return ["" if code != code else levels[int(code)] for code in values.tolist()]
    if column.kind == "date":
        timestamps = column.decode(values).tolist()
        return ["" if timestamp is None else str(timestamp).removesuffix(" 00:00:00") for timestamp in timestamps]
    return _replace_nan_with_blank(values.tolist())


def _replace_nan_with_blank(values: list[Any]) -> list[Any]:
    return ["" if value != value else value for value in values]


def _escape_spreadsheet_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
