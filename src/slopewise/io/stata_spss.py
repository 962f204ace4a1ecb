"""Read Stata and SPSS files into memory, applying their value labels and date formats."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from slopewise.data.levels import normalize_label, normalize_text
from slopewise.errors import InputError, format_quoted_list
from slopewise.io.columnar import ColumnarSource
from slopewise.io.nonresponse import find_nonresponse_codes
from slopewise.io.source import FileOptions, TableSource
from slopewise.io.stata_spss_dates import (
    convert_spss_dates,
    convert_spss_durations,
    convert_stata_dates,
    get_stata_date_unit,
    is_spss_date_format,
    is_spss_duration_format,
)
from slopewise.io.text import resolve_column_lists

# Converts a column's stored numbers to datetime64 or timedelta64.
type TimeConverter = Callable[[np.ndarray], np.ndarray]


def open_stata_source(file: IO[bytes], options: FileOptions) -> TableSource:
    try:
        with pd.read_stata(file, iterator=True, convert_categoricals=False, convert_dates=False) as reader:
            frame = reader.read()
            label_sets = reader.value_labels()
            # pandas has no public access to a column's label set or format, and rejects sets with duplicate labels.
            value_labels = {
                name: label_sets.get(set_name, {}) for name, set_name in zip(frame, reader._lbllist, strict=True)
            }
            date_units = [get_stata_date_unit(display_format) for display_format in reader._fmtlist]
    except (ValueError, struct.error, OverflowError) as error:
        raise InputError(f"The Stata file cannot be read ({error}). Save it again.") from None
    numeric_indices = resolve_column_lists(options.numeric, list(frame))
    date_indices = resolve_column_lists(options.date_columns, list(frame))
    converters: dict[str, TimeConverter] = {}
    for j, (name, unit) in enumerate(zip(frame, date_units, strict=True)):
        # A year remains a number by default, so that slopes are per year.
        if unit and j not in numeric_indices and (unit != "y" or j in date_indices):
            converters[name] = partial(convert_stata_dates, unit=unit)
    return _create_labeled_source("Stata file", frame, value_labels, converters, options)


def open_spss_source(file: Any, options: FileOptions) -> TableSource:
    try:
        import pyreadstat
    except ImportError:
        raise InputError("An SPSS file needs pyreadstat. Install it with: pip install pyreadstat") from None
    try:
        frame, metadata = pyreadstat.read_sav(file, encoding=options.encoding, disable_datetime_conversion=True)
    except pyreadstat.ReadstatError as error:
        raise InputError(f"The SPSS file cannot be read ({error}). Save it again, or set --encoding.") from None
    numeric_indices = resolve_column_lists(options.numeric, list(frame))
    converters: dict[str, TimeConverter] = {}
    for j, name in enumerate(frame):
        display_format = metadata.original_variable_types.get(name) or ""
        # A saved model may have been fitted on MTIME in seconds. It then lists the column as numeric.
        keeps_seconds = j in numeric_indices and display_format.startswith("M")
        if is_spss_date_format(display_format) and j not in numeric_indices:
            converters[name] = convert_spss_dates
        elif is_spss_duration_format(display_format) and not keeps_seconds:
            converters[name] = convert_spss_durations
    return _create_labeled_source("SPSS file", frame, metadata.variable_value_labels, converters, options)


def _create_labeled_source(
    format_name: str,
    frame: pd.DataFrame,
    value_labels: Mapping[str, Mapping[Any, str]],
    converters: Mapping[str, TimeConverter],
    options: FileOptions,
) -> TableSource:
    """Apply `value_labels` and `converters` to `frame` in place, and return it as a source.

    A column in which every value has a label becomes a category in code order, unless it has a converter or is in
    `options.numeric`. In other labeled columns, nonresponse codes become missing.
    """
    missing_tokens = {normalize_text(text).casefold() for text in options.missing}
    numeric_indices = resolve_column_lists(options.numeric, list(frame))
    notes = []
    for j, name in enumerate(frame):
        label_by_code = {code: normalize_text(label) for code, label in value_labels.get(name, {}).items()}
        if not label_by_code:
            continue
        # `options.missing` may name either a code or its label.
        missing_codes = [
            code
            for code, label in label_by_code.items()
            if normalize_label(str(code)) in missing_tokens or label.casefold() in missing_tokens
        ]
        values = frame[name].mask(frame[name].isin(missing_codes))
        observed_codes = sorted(
            code for code in values.dropna().unique() if normalize_label(str(code)) not in missing_tokens
        )
        is_fully_labeled = all(code in label_by_code for code in observed_codes)
        if is_fully_labeled and j not in numeric_indices and name not in converters:
            levels = list(dict.fromkeys(label_by_code[code] for code in observed_codes))
            values = pd.Categorical(values.map(label_by_code), levels, ordered=True)
        elif nonresponse_codes := find_nonresponse_codes(observed_codes, label_by_code):
            values = values.mask(values.isin(nonresponse_codes))
            nonresponse_labels = format_quoted_list(label_by_code[code] for code in nonresponse_codes)
            notes.append(f"In {name!r}, the codes for {nonresponse_labels} are missing values.")
        frame[name] = values
    missing_numbers = pd.to_numeric(pd.Series(options.missing, dtype=object), errors="coerce")
    for name, convert in converters.items():
        stored_numbers = frame[name].mask(frame[name].isin(missing_numbers))
        frame[name] = convert(stored_numbers.to_numpy(dtype=float))
    table = pa.Table.from_pandas(frame, preserve_index=False)

    def scan_batches(field_names: list[str], batch_size: int) -> list[pa.RecordBatch]:
        return table.select(field_names).to_batches(batch_size)

    source = ColumnarSource(format_name, table.schema, len(table), scan_batches, options)
    source.notes += notes
    return source
