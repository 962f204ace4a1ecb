"""Read and validate the arguments of `fit`, once, where they enter."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slopewise.compiled import resolve_thread_count
from slopewise.data.columns import Column, Table
from slopewise.data.dask_collections import compute_dask_collection, is_dask_collection
from slopewise.data.frames import (
    check_index_alignment,
    convert_predictors,
    convert_single_column,
    convert_to_label_codes,
    convert_to_table,
    convert_to_training_schema,
)
from slopewise.data.missing import count_missing_values
from slopewise.data.partitions import build_partitioned_rows
from slopewise.data.profile import compute_data_profile
from slopewise.data.roles import split_role_columns
from slopewise.data.rows import CHUNK_ROWS, Chunk, ChunkedRows
from slopewise.errors import InputError, format_quoted_list
from slopewise.families import configure_family, get_default_family, get_family
from slopewise.families.response import Response
from slopewise.fitting.training import TrainingData, has_many_levels
from slopewise.limits import MAX_ABSORBED_LEVELS, MAX_LEVELS, MAX_PREDICTORS, MAX_WIDE_PREDICTORS
from slopewise.terms.declaration import TermDeclaration, parse_terms, resolve_term_columns

# The argument of `fit` for each field of `Chunk` that may be given with the response.
ARGUMENT_NAMES = {
    "weight": "sample_weight",
    "cluster": "clusters",
    "time": "time",
    "exposure": "exposure",
    "event": "event",
}
# Beyond one for each line and contrast, this many rows are needed to estimate the intercept and the noise.
_MIN_EXTRA_ROWS = 4


class _Input(NamedTuple):
    """The input as chunks. `columns` are the predictors, followed by the response and the other roles."""

    rows: ChunkedRows
    columns: tuple[Column, ...]
    # The declared terms, with column indices in place of names.
    terms: tuple[TermDeclaration, ...]
    row_count: int
    # None for a Dask collection.
    table: Table | None


def prepare_training_data(
    X: Any,
    y: Any,
    family: str | None,
    n_jobs: int | None = None,
    wide: bool = False,
    terms: Any = None,
    link: Any = None,
    quantile: Any = None,
    **extras: Any,
) -> TrainingData:
    """Validate the input of a regression. `extras` are values for each row, under the keys of ARGUMENT_NAMES.

    If `family` is None, the response's values choose it. A `wide` model reduces the predictors first, so they may
    outnumber the rows.
    """
    stated_family = None if family is None else get_family(family)
    if y is None:
        raise InputError("The fit requires y to be passed, but the target y is None. Give the response.")
    roles = {role: values for role, values in {"y": y, **extras}.items() if values is not None}
    # A family that the response is to choose accepts only what the Gaussian one does.
    checked_family = configure_family(stated_family, link, quantile) if stated_family else get_default_family(False)
    checked_family.check_roles(roles, is_dask_collection(X))
    declarations = parse_terms(terms)
    X, roles = split_role_columns(X, roles, [name for term in declarations for name in term.columns])
    read_input = _read_partitioned_input if is_dask_collection(X) else _read_in_memory_input
    data = read_input(X, roles, declarations, resolve_thread_count(n_jobs))
    _check_columns(data.columns, list(roles), data.terms, MAX_WIDE_PREDICTORS if wide else MAX_PREDICTORS)
    *predictors, response = data.columns[: len(data.columns) - len(roles) + 1]
    profile = compute_data_profile(data.rows, predictors)
    if profile is None:
        cause = _explain_empty_input(X, roles)
        raise InputError(f"There are 0 samples to fit: {cause}. Check the data, or use other columns.")
    is_binary = profile.has_binary_response and profile.minimum[-1] < profile.maximum[-1]
    configured_family = configure_family(stated_family or get_default_family(is_binary), link, quantile)
    if "event" in roles:
        _check_event_column(data.columns[-1])
        data = data._replace(rows=data.rows.add_transform(partial(_decode_event, data.columns[-1])))
    training = TrainingData(
        columns=tuple(predictors),
        response=response,
        family=configured_family,
        rows=data.rows,
        profile=profile,
        input_row_count=data.row_count,
        index=data.table and data.table.index,
        missing=count_missing_values(data.table) if data.table and profile.row_count < data.row_count else (),
        terms=data.terms,
    )
    _check_row_count(training, wide)
    return _encode_response(training)


def _encode_response(training: TrainingData) -> TrainingData:
    """Return `training` with the response as its family fits it, and with the response's moments in the family."""
    family, row_count = training.family, training.profile.row_count
    response = Response(training.response, training.rows, training.profile, training.input_row_count)
    response = family.validate_response(response)
    # The intercept, each level, and about two degrees of freedom for each numeric predictor.
    parameter_count = 1 + sum(len(training.columns[j].levels) or 2 for j in training.varying_columns)
    many_levels = any(has_many_levels(len(column.levels), row_count) for column in training.columns)
    family = replace(family, response_mean=family.compute_response_mean(response.profile))
    return replace(
        training,
        family=family.estimate_response_moments(response.rows, row_count, parameter_count, many_levels),
        rows=response.rows,
        profile=response.profile,
        event=response.event,
        classes=response.classes,
        event_code=response.event_code,
    )


def _read_partitioned_input(
    X: Any, roles: dict[str, Any], terms: tuple[TermDeclaration, ...], thread_count: int
) -> _Input:
    """Read a Dask collection. Its scheduler, and not `thread_count`, decides the parallelism."""
    rows, row_count = build_partitioned_rows(X, roles, None, _list_categorical_columns(terms))
    terms, predictors = resolve_term_columns(terms, rows.columns[: -len(roles)])
    rows = replace(rows, columns=(*predictors, *rows.columns[-len(roles) :]))
    # Passes over so few rows cost less than scheduling them.
    chunks = rows.map_reduce(lambda chunk: [chunk]) if row_count <= CHUNK_ROWS else None
    fitted_rows = ChunkedRows.from_single_chunk(Chunk.concatenate(chunks)) if chunks else rows
    return _Input(fitted_rows, rows.columns, terms, row_count, None)


def _read_in_memory_input(
    X: Any, roles: dict[str, Any], terms: tuple[TermDeclaration, ...], thread_count: int
) -> _Input:
    table = convert_predictors(X, _list_categorical_columns(terms))
    terms, predictors = resolve_term_columns(terms, table.columns)
    roles = {role: compute_dask_collection(values) for role, values in roles.items()}
    if any(column.local_clock for column in predictors):  # `table` holds these dates in UTC
        table = convert_to_training_schema(X, predictors)
    else:
        table = table.add_season_columns(predictors)
    table = _append_role_columns(table, roles)
    return _Input(ChunkedRows.from_table(table, list(roles), thread_count), table.columns, terms, len(table), table)


def _list_categorical_columns(terms: tuple[TermDeclaration, ...]) -> list[Hashable]:
    return [name for term in terms for name in term.categorical_columns]


def _explain_empty_input(X: Any, roles: dict[str, Any]) -> str:
    """Return the reason why no row is usable."""
    table = None if is_dask_collection(X) else _append_role_columns(convert_to_table(X), roles)
    if table:
        names = [name for name, values in zip(table.names, table.values, strict=True) if np.isnan(values[:]).all()]
        if names:
            return f"{format_quoted_list(names)} is missing in every row"
    return "no row is complete with a weight above zero" if "weight" in roles else "no row is complete"


def _append_role_columns(predictors: Table, roles: dict[str, Any]) -> Table:
    columns, values = list(predictors.columns), list(predictors.values)
    for role, data in roles.items():
        argument_name = ARGUMENT_NAMES.get(role, role)
        check_index_alignment(data, predictors.index, argument_name)
        convert_column = convert_to_label_codes if role == "cluster" else convert_single_column
        role_table = convert_column(data, argument_name, len(predictors))
        columns += role_table.columns
        values += role_table.values
    return Table(tuple(columns), tuple(values), predictors.index)


def _decode_event(event: Column, chunk: Chunk) -> Chunk:
    assert chunk.event is not None
    return replace(chunk, event=event.convert_indicator_codes(chunk.event))


def _check_event_column(event: Column) -> None:
    if event.kind != "number" and not {False, True}.issuperset(event.levels):
        raise InputError(
            f"The event {event.name!r} holds {format_quoted_list(event.levels, max_items=4) or 'dates'}. Say which is "
            "the event, as in event=status == 'dead' or, in the command, --event status=dead."
        )


def _check_columns(
    columns: tuple[Column, ...], roles: list[str], terms: tuple[TermDeclaration, ...], max_predictors: int
) -> None:
    """Check the types of the columns with `roles`, and the numbers of predictors and of their levels."""
    predictors = columns[: -len(roles)]
    for role, column in zip(roles, columns[-len(roles) :], strict=True):
        if role in ("weight", "exposure", "time") and column.kind == "category":
            raise InputError(f"{ARGUMENT_NAMES[role]} holds text such as {column.levels[0]!r}. Give numbers or dates.")
    if len(predictors) > max_predictors:
        alternative = ", or use IndexModel, which reduces them first" if max_predictors < MAX_WIDE_PREDICTORS else ""
        raise InputError(
            f"There are {len(predictors):,} predictors and the limit is {max_predictors:,}. Choose some{alternative}."
        )
    absorbed_columns = {term.columns[-1] for term in terms if term.is_grouping}
    for index, column in enumerate(predictors):
        max_levels = MAX_ABSORBED_LEVELS if index in absorbed_columns else MAX_LEVELS
        if len(column.levels) > max_levels:
            alternative = "" if index in absorbed_columns else "make its term fixed or random, "
            raise InputError(
                f"{column.name!r} has {len(column.levels):,} levels and the limit is {max_levels:,}. Merge its levels, "
                f"{alternative}give it as the clusters, or leave it out."
            )


def _check_row_count(training: TrainingData, wide: bool) -> None:
    """Check that the complete rows identify the unpenalized parameters and the noise."""
    row_count = training.profile.row_count
    level_counts = {j: int(np.count_nonzero(counts)) for j, counts in training.profile.level_counts.items()}
    for j, level_count in training.count_group_levels("random").items():
        if level_count == row_count and training.family.constant_variance:
            raise InputError(
                f"{training.names[j]!r} has a level for each row, so its random effects cannot be told from the noise. "
                "Leave it out."
            )
        level_counts[j] = level_count if j in training.count_group_levels("fixed") else 2
    parameter_count = 1 if wide else sum(level_counts.get(j, 2) - 1 for j in training.varying_columns)
    min_row_count = _MIN_EXTRA_ROWS + parameter_count
    if row_count < min_row_count and not wide:  # counting aliased effects costs a pass
        min_row_count -= sum(training.aliased_counts.values())
    if row_count < min_row_count:
        identifiers = [
            training.names[j] for j, count in level_counts.items() if 2 * count > row_count > _MIN_EXTRA_ROWS
        ]
        remedy = "use fewer predictors or IndexModel"
        if identifiers:
            remedy = f"leave out {format_quoted_list(identifiers)}, with a level for most rows"
        incomplete = format_quoted_list((name for name, _ in training.missing), max_items=4)
        missing_note = f" Values are missing in {incomplete}." if training.missing else ""
        raise InputError(
            f"Too few rows: {row_count} sample(s) of {training.input_row_count} are complete, and these predictors "
            f"need at least {min_row_count}. Add rows, or {remedy}.{missing_note}"
        )
    if not training.varying_columns:
        raise InputError(
            f"No predictor varies: {format_quoted_list(training.names)} take one value each. Add one that does."
        )
