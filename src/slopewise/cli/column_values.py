"""Parse the column values in `--contrast` and `--event`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from slopewise.data.columns import Column, Table
from slopewise.errors import InputError, format_quoted_list
from slopewise.estimands.mixin import ModelEstimands
from slopewise.estimands.ratios import get_link_ratio_name
from slopewise.reporting.findings import Findings
from slopewise.results.averages import Average, GroupAverages


def _parse_column_value(column: Column, text: str) -> Any:
    """Parse `text` as a level of `column` (ignoring case), a date string or a number, according to its kind."""
    if column.kind == "category":
        for level in column.levels:
            if str(level).casefold() == text.strip().casefold():
                return level
        raise InputError(f"{column.name!r} is never {text!r}. Choose from {format_quoted_list(column.levels)}.")
    with suppress(ValueError):
        return text.strip() if column.kind == "date" else float(text)
    raise InputError(f"{column.name!r} holds numbers, and {text!r} is not one. Write it as in 2.5.")


def build_level_indicator(table: Table, text: str) -> Table:
    """Build the 0/1 indicator of the level `text` in a one-column categorical `table`. Missing values stay NaN."""
    (column,) = table.columns
    codes = table.to_matrix()[:, 0]
    is_level = codes == column.levels.index(_parse_column_value(column, text))
    return Table((Column(column.name),), (np.where(np.isnan(codes), np.nan, is_level),))


def compute_requested_contrasts(
    findings: Findings, contrast_arguments: Sequence[str], by: Any
) -> list[Average | GroupAverages]:
    """Estimate each --contrast as a difference, except in a survival model, and as a ratio if the link defines one."""
    model = findings.model
    description = model.description
    estimands = ModelEstimands(model)
    names_by_casefold = {str(name).casefold(): name for name in description.names}
    contrasts = []
    for text in contrast_arguments:
        name, _, change = (part.strip() for part in text.partition("="))
        column = description.columns[description.get_identifiable_index(names_by_casefold.get(name.casefold(), name))]
        options: dict[str, Any] = {"by": None if by == column.name else by, "level": findings.level}
        values = change.split(",")
        if len(values) == 2:
            options["values"] = [_parse_column_value(column, value) for value in values]
        elif len(values) == 1 and change.startswith(("+", "-")):
            options["step"] = _parse_column_value(Column(column.name), change)
        else:
            raise InputError(f"--contrast is {text!r}. Give two values, as in dose=0,10, or a step, as in age=+5.")
        if description.target.has_response_scale:
            contrasts.append(estimands.contrast(column.name, **options))
        if get_link_ratio_name(model):
            contrasts.append(estimands.contrast(column.name, ratio=True, scale="link", **options))
    return contrasts
