"""Load the columns that the command line names from a file, as the tables that a model takes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slopewise.data.columns import Column, Table
from slopewise.data.levels import normalize_text
from slopewise.data.missing import select_incomplete_columns
from slopewise.errors import InputError, format_quoted_list
from slopewise.io.data_file import DataFile
from slopewise.io.durations import DAYS_UNIT
from slopewise.io.identifiers import ROW_NUMBER_REASON, find_predictor_exclusion_reason
from slopewise.io.source import FileOptions, ParsedValues
from slopewise.io.text import resolve_column_lists, split_column_names
from slopewise.io.type_inference import infer_kind_and_unit
from slopewise.results.text import join_truncated

# A column with a smaller non-missing fraction, such as remarks, is no default predictor: it would drop most rows.
MIN_FILLED_FRACTION = 0.2
# The roles whose columns are parsed as numbers even if they look like codes.
_NUMERIC_ROLES = "weights", "exposure", "time"

_MOSTLY_EMPTY_REASON = "it is empty in most rows"
_INCOMPLETE_ROWS_REASON = "with it, most rows would lack a value"


@dataclass(frozen=True)
class LoadedData:
    """The tables read from a training file.

    `role_tables` holds a one-column table for each role that was given a column.
    `exclusion_reasons` maps each column excluded from the default predictors to a reason such as "it is free text".
    `notes` are sentences on how the file was parsed, for the summary.
    """

    predictors: Table
    response: Table
    role_tables: dict[str, Table]
    exclusion_reasons: dict[str, str]
    notes: tuple[str, ...]

    def format_notes(self) -> list[str]:
        """Return `notes`, followed by one sentence for each distinct reason for excluding columns."""
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.exclusion_reasons.items():
            names_by_reason.setdefault(reason, []).append(repr(name))
        notes = list(self.notes)
        for reason, names in names_by_reason.items():
            if len(names) == 1:
                notes.append(f"{join_truncated(names)} was left out: {reason}.")
            else:
                notes.append(f"{join_truncated(names)} were left out, each because {reason}.")
        return notes


def load_training_data(
    path: str | Path,
    response: str,
    predictors: str | None,
    options: FileOptions,
    role_names: Mapping[str, str | None] | None = None,
) -> LoadedData:
    """Read the response, the predictors ("A,B,C", or None for the default ones) and the column of each role.

    `role_names` maps a role, such as "weights", to a column name or None. The role "clusters" is read as labels.
    The response and the named predictors keep the user's spelling. Below, j is a column's index in the file.
    """
    with DataFile(path, options) as file:
        response_index = file.find_column_index(response)
        role_indices = {
            role: file.find_column_index(name) for role, name in (role_names or {}).items() if name is not None
        }
        required_indices = {response_index, *role_indices.values()}
        exclusion_reasons: dict[int, str] = {}
        if predictors is None:
            predictor_names, exclusion_reasons = _select_default_predictors(file, required_indices)
        else:
            predictor_names = {
                file.find_column_index(name): name for name in split_column_names(predictors, file.names)
            }
        if response_index in predictor_names:
            raise InputError(f"{response!r} is the response, so it cannot be a predictor. Take it out of --predictors.")
        names = {j: file.names[j] for j in role_indices.values()} | predictor_names
        names[response_index] = normalize_text(response)
        file.numeric_indices |= {response_index, *(j for role, j in role_indices.items() if role in _NUMERIC_ROLES)}
        label_columns = {}
        cluster_index = role_indices.get("clusters", response_index)
        if cluster_index != response_index and (
            cluster_index not in predictor_names or _has_integer_codes(file, cluster_index)
        ):
            label_columns[cluster_index] = Column(names[cluster_index], "category")
        table = file.read_table(names, label_columns)

    for j, filled_fraction in file.non_missing_fractions.items():
        if predictors is None and j in predictor_names and filled_fraction < MIN_FILLED_FRACTION:
            exclusion_reasons[j] = _MOSTLY_EMPTY_REASON if filled_fraction else "it is empty"
            del predictor_names[j]
        elif not filled_fraction:
            raise InputError(f"{names[j]!r} has no values. Choose another column.")
    table_indices = {j: table_index for table_index, j in enumerate(names)}
    if predictors is None and any(file.non_missing_fractions[j] < 1 for j in predictor_names):
        candidates = list(predictor_names)
        optional = [table.values[table_indices[j]] for j in candidates]
        required = [table.values[table_indices[j]] for j in required_indices]
        for candidate_index, missing_fraction in select_incomplete_columns(optional, required).items():
            j = candidates[candidate_index]
            exclusion_reasons[j] = _MOSTLY_EMPTY_REASON if missing_fraction > 0.5 else _INCOMPLETE_ROWS_REASON
            del predictor_names[j]
    file.check_no_missing_value_codes(j for j in names if j not in exclusion_reasons)

    reasons_by_name = {file.names[j] or f"column {j + 1}": reason for j, reason in sorted(exclusion_reasons.items())}
    if not predictor_names and not any(role.startswith("term ") for role in role_indices):
        detail = f" ({format_quoted_list(reasons_by_name)} cannot be default predictors)" if reasons_by_name else ""
        raise InputError(f"No column is left to explain {response!r}{detail}. Name some with --predictors.")
    return LoadedData(
        predictors=table.select_columns([table_indices[j] for j in predictor_names]),
        response=table.select_columns([table_indices[response_index]]),
        role_tables={role: table.select_columns([table_indices[j]]) for role, j in role_indices.items()},
        exclusion_reasons=reasons_by_name,
        notes=tuple(file.notes),
    )


def load_prediction_data(
    path: str | Path, columns: Sequence[Column], options: FileOptions, notes: list[str] | None = None
) -> Table:
    """Read a fitted model's `columns` from a file, parsed as in training. Append the parser's notes to `notes`."""
    missing_tokens = dict.fromkeys([*options.missing, *(token for column in columns for token in column.missing)])
    levels = [str(level) for column in columns for level in column.levels]
    options = replace(
        options,
        missing=tuple(missing_tokens),
        keep=(*options.keep, *levels),
        # Labelled codes and stored dates must stay numbers if they were numbers in training. Durations are converted.
        numeric=tuple(str(column.name) for column in columns if column.kind == "number" and column.unit != DAYS_UNIT),
        date_columns=tuple(str(column.name) for column in columns if column.kind == "date"),
    )
    with DataFile(path, options) as file:
        training_columns = {file.find_column_index(str(column.name)): column for column in columns}
        if len(training_columns) < len(columns):
            required_names = format_quoted_list(column.name for column in columns)
            raise InputError(f"The file needs a column for each of {required_names}.")
        names = {j: str(column.name) for j, column in training_columns.items()}
        table = file.read_table(names, training_columns, drop_sum_row=False)
    if notes is not None:
        notes += file.notes
    # The parsed columns list any new levels after the training levels.
    updated_columns = (
        replace(column, levels=parsed.levels) for column, parsed in zip(columns, table.columns, strict=True)
    )
    return Table(tuple(updated_columns), table.values)


def _has_integer_codes(file: DataFile, column_index: int) -> bool:
    """Return whether a column's first rows are unitless integers and the column is not listed in --numeric."""
    head = file.source.head.columns[column_index]
    if column_index in resolve_column_lists(file.options.numeric, file.names):
        return False
    if infer_kind_and_unit(head, numeric=True) != ("number", ""):
        return False
    cells = head.values.tolist() if isinstance(head, ParsedValues) else head.distinct
    return not any(re.search(r"[.,]\d*[1-9]", normalize_text(cell)) for cell in cells)


def _select_default_predictors(file: DataFile, reserved_indices: set[int]) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names of the default predictors and the reasons for excluding other columns, both by column index."""
    candidates = [j for j in range(len(file.names)) if j not in reserved_indices and not file.is_padding_column(j)]
    reasons = {
        j: find_predictor_exclusion_reason(file.names[j], file.source.head.columns[j], j in file.numeric_indices)
        for j in candidates
    }
    # If no other column qualifies, a column of 1, 2, 3, ... is the variable along which the response was measured.
    accepted_reason = None if None in reasons.values() else ROW_NUMBER_REASON
    predictor_names = {j: file.names[j] for j in candidates if reasons[j] == accepted_reason}
    if len(set(predictor_names.values())) < len(predictor_names):
        for name in predictor_names.values():
            file.find_column_index(name)  # raises InputError for the duplicate name
    return predictor_names, {j: reason for j, reason in reasons.items() if reason and j not in predictor_names}
