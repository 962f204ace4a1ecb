"""The summary's notes on the rows, predictors and values that a model excludes."""

from collections.abc import Sequence

from slopewise.models.description import DataDescription
from slopewise.results.text import format_column_name, format_number, join_truncated, join_words

# The arguments of `fit` in which a zero drops the row, with their printed names.
_ZERO_DROPPING_ARGUMENTS = {"sample_weight": "weight", "exposure": "exposure"}
# Further sets of collinear predictors are counted, not listed.
_MAX_LISTED_COLLINEAR_SETS = 4


def format_data_notes(description: DataDescription, missing_counts: Sequence[tuple[str, int]]) -> list[str]:
    """Return the row counts, and notes on constant, collinear and cluster-confounded predictors and isolated values.

    `missing_counts` has the (name, count) of each column with missing values.
    """
    names = [format_column_name(name) for name in description.names]
    notes = [_format_row_counts(description, missing_counts)]
    if constant_names := [names[j] for j in description.constant_indices]:
        verb, pronoun = ("is", "it") if len(constant_names) == 1 else ("are", "them")
        scope = " in the complete rows" if description.rows_dropped else ""
        notes.append(f"{join_truncated(constant_names)} {verb} constant{scope}, so the model goes without {pronoun}.")
    if description.collinear_sets:
        notes.append(_format_collinear_sets(description.collinear_sets, names))
    for j in description.cluster_confounded:
        notes.append(f"{names[j]} has one cluster to each level, so the model allows for it but cannot test it.")
    for j, values in description.isolated_values.items():
        value_texts = (format_number(value).removesuffix(".0") for value in description.columns[j].decode(values))
        notes.append(
            f"Rows where {names[j]} is {join_words(value_texts, 'or')} lie far from all others, and count in no slope "
            "of it. If that is a code for a missing value, make it missing."
        )
    return notes


def _format_row_counts(description: DataDescription, missing_counts: Sequence[tuple[str, int]]) -> str:
    """Return the sentence on the numbers of rows used and dropped."""
    if not description.rows_dropped:
        return f"{description.rows_used:,} rows used, none dropped."
    reason = "missing values"
    if missing_counts:
        reason += f" in {join_truncated((f'{name} ({count:,})' for name, count in missing_counts), max_items=4)}"
    for argument, printed_name in _ZERO_DROPPING_ARGUMENTS.items():
        if argument in description.fit_arguments:
            reason += f" or a zero {printed_name}"
    return f"{description.rows_used:,} rows used, {description.rows_dropped:,} dropped for {reason}."


def _format_collinear_sets(collinear_sets: Sequence[tuple[int, ...]], names: Sequence[str]) -> str:
    """Return the note that lists the `collinear_sets` by their predictors' `names`."""
    first_set, *other_sets = (
        join_truncated(names[j] for j in collinear_set) for collinear_set in collinear_sets[:_MAX_LISTED_COLLINEAR_SETS]
    )
    clauses = [f"{first_set} are collinear", *(f"so are {other_set}" for other_set in other_sets)]
    if len(collinear_sets) > _MAX_LISTED_COLLINEAR_SETS:
        clauses.append(f"and so are {len(collinear_sets) - _MAX_LISTED_COLLINEAR_SETS} more sets")
    scope = "each set" if other_sets else "them"
    return f"{'; '.join(clauses)}. Their slopes are not identified: leave one of {scope} out."
