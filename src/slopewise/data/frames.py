"""Convert arrays, series and data frames of any library to a `Table`."""

import sys
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy from narwhals.dependencies import is_into_series

from slopewise.data.columns import Column, Table, find_column_index, get_input_columns, resolve_column_index
from slopewise.data.dask_collections import compute_dask_collection
from slopewise.data.level_order import find_ordered_fields
from slopewise.data.series import EncodedColumn, encode_labels, encode_series, encode_table_column
from slopewise.errors import InputError, InputTypeError, format_quoted_list


def convert_to_table(data: Any, names: Sequence[Hashable] | None = None) -> Table:
    """Convert a data frame (only the columns `names`, if given) or a 2-D array, whose columns are named by index."""
    if isinstance(data, Table):
        return data if names is None else data.select_columns([find_column_index(name, data.names) for name in names])
    return _build_table(encode_columns(data, names), data)


def _build_table(encoded_columns: list[EncodedColumn], source: Any) -> Table:
    """Infer each column's kind and levels, and attach the pandas index of `source` if it has one."""
    columns, values = zip(*(encoded.infer_column_and_values() for encoded in encoded_columns), strict=True)
    return Table(columns, values, source.index if _is_pandas(source) else None)


def convert_predictors(data: Any, categorical_names: Collection[Hashable]) -> Table:
    """Convert all columns of `data` to a table, casting those in `categorical_names` to categories."""
    if not isinstance(data, Table):
        return _build_table(cast_columns_to_category(encode_columns(data), categorical_names), data)
    columns, values = list(data.columns), list(data.values)
    for name in categorical_names:
        j = resolve_column_index(name, data.names)
        if data.columns[j].kind != "category":
            encoded = encode_table_column(columns[j], values[j]).cast_to_category()
            columns[j], values[j] = encoded.infer_column_and_values()
    return Table(tuple(columns), tuple(values), data.index)


def cast_columns_to_category(
    encoded_columns: list[EncodedColumn], categorical_names: Collection[Hashable]
) -> list[EncodedColumn]:
    names = [encoded.contents.name for encoded in encoded_columns]
    indices = {resolve_column_index(name, names) for name in categorical_names}
    return [encoded.cast_to_category() if j in indices else encoded for j, encoded in enumerate(encoded_columns)]


def encode_columns(data: Any, names: Sequence[Hashable] | None = None) -> list[EncodedColumn]:
    """Encode the columns that `convert_to_table` selects, without inferring their kinds and levels."""
    data = compute_dask_collection(data)
    is_named_series = _is_series(data) and getattr(data, "name", None) not in (None, "")
    named_columns = [(data.name, data)] if is_named_series else _get_named_columns(data)
    if named_columns is None:
        named_columns = list(enumerate(_convert_to_matrix(data).T))
    elif names is not None:
        available_names = [name for name, _ in named_columns]
        named_columns = [named_columns[find_column_index(name, available_names)] for name in names]
    if not named_columns:
        raise InputError("The data frame has no columns. Give it at least one predictor.")
    selected_names = [name for name, _ in named_columns]
    if len(set(selected_names)) < len(selected_names):
        duplicates = sorted({name for name in selected_names if selected_names.count(name) > 1}, key=str)
        raise InputError(f"More than one column is named {format_quoted_list(duplicates)}. Give each its own name.")
    is_arrow_table = hasattr(data, "replace_schema_metadata")
    ordered_names = find_ordered_fields(data.schema) if is_arrow_table else ()
    return [encode_series(name, column, name in ordered_names) for name, column in named_columns]


def convert_single_column(data: Any, name: Hashable, row_count: int) -> Table:
    """Convert a response, weights or labels to a table of shape (`row_count`, 1). A named series keeps its name."""
    if not isinstance(data, Table):
        column, values = encode_single_column(data, name).infer_column_and_values()
        data = Table((column,), (values,), data.index if _is_pandas(data) and data.ndim == 2 else None)
    if len(data.columns) != 1:
        raise InputError(f"{name} has {len(data.columns)} columns. Give it one.")
    if len(data) != row_count:
        raise InputError(f"{name} has {len(data)} rows and the predictors have {row_count}. Give a value for each row.")
    return data


def encode_single_column(data: Any, name: Hashable, as_labels: bool = False) -> EncodedColumn:
    """Encode one column without inferring its kind and levels. With `as_labels`, only factorize its values."""
    data = compute_dask_collection(data)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].api.extensions.ExtensionArray):
        data = sys.modules["pandas"].Series(data)
    if (named_columns := _get_named_columns(data)) is not None:
        if len(named_columns) != 1:
            raise InputError(f"{name} has {len(named_columns)} columns. Give it one.")
        name, data = named_columns[0]
    elif _is_series(data):
        name = name if getattr(data, "name", None) in (None, "") else data.name
    else:
        if as_labels and isinstance(data, list | tuple):
            # NumPy would round large integers to floats if the list also holds a NaN.
            data = np.asarray(data, dtype=object)
        else:
            data = _convert_to_array(data)
        data = data[:, 0] if data.ndim == 2 and data.shape[1] == 1 else data
        if data.ndim != 1:
            raise InputError(f"{name} should be a 1d array, a value for each row, not of shape {data.shape}.")
    return encode_labels(name, data) if as_labels else encode_series(name, data)


def convert_to_label_codes(data: Any, name: Hashable, row_count: int) -> Table:
    """Convert labels of any type to a one-column table of codes, which are equal where the labels are."""
    if not isinstance(data, Table):
        codes = encode_single_column(data, name, as_labels=True).numbers
        data = np.where(codes < 0, np.nan, codes)
    return convert_single_column(data, name, row_count)


def convert_to_training_schema(data: Any, columns: Sequence[Column], estimator_name: str = "the model") -> Table:
    """Convert new rows to a table with the training `columns` and their codes. Named columns are matched by name."""
    names = [column.name for column in columns]
    input_columns = get_input_columns(columns)
    if len(input_columns) < len(columns):
        return convert_to_training_schema(data, input_columns, estimator_name).add_season_columns(columns)
    if isinstance(data, Table):
        table = convert_to_table(data, names)
        recoded_values = [
            values
            if column == training_column
            else encode_table_column(column, values).recode_for_column(training_column)
            for values, column, training_column in zip(table.values, table.columns, columns, strict=True)
        ]
        return Table(tuple(columns), tuple(recoded_values), table.index)
    is_positional = names == list(range(len(names)))
    encoded_columns = encode_columns(data, None if is_positional else names)
    if len(encoded_columns) != len(columns):
        raise InputError(
            f"X has {len(encoded_columns)} features, but {estimator_name} is expecting {len(columns)} features as "
            f"input: {format_quoted_list(names)}."
        )
    return Table(
        tuple(columns),
        tuple(map(EncodedColumn.recode_for_column, encoded_columns, columns, strict=True)),
        data.index if _is_pandas(data) else None,
    )


def check_index_alignment(data: Any, index: Any, name: Hashable) -> None:
    """Raise `InputError` if the pandas index of `data` is a permutation of the predictors' `index`.

    Rows are matched by position, so such an index would pair the wrong rows.
    """
    if index is None or not _is_pandas(data) or len(data) != len(index) or data.index.equals(index):
        return
    if data.index.isin(index).all() and index.isin(data.index).all():
        raise InputError(
            f"{name} has the predictors' index in another order. Align it with .loc[X.index], or pass "
            ".to_numpy() to match the rows by position."
        )


def _is_pandas(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame | sys.modules["pandas"].Series)


def _is_series(data: Any) -> bool:
    if isinstance(data, np.ndarray | list | tuple):
        return False
    return is_into_series(data)


def _get_named_columns(data: Any) -> list[tuple[Hashable, Any]] | None:
    """Return the (name, column) pairs of a data frame or a dictionary, or None for any other `data`."""
    if isinstance(data, np.ndarray | list | tuple):
        return None
    if isinstance(data, dict) and not hasattr(data, "tocsr"):
        try:
            arrays = np.broadcast_arrays(*(np.atleast_1d(_convert_to_array(values)) for values in data.values()))
        except ValueError:
            raise InputError("The columns differ in length. Give each one value, or a value for each row.") from None
        return list(zip(data, arrays, strict=True))
    if _is_pandas(data):
        return list(data.items()) if data.ndim == 2 else None
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return [(name, frame[name].to_native()) for name in frame.columns] if isinstance(frame, nw.DataFrame) else None


def _convert_to_array(data: Any) -> np.ndarray:
    if hasattr(data, "tocsr"):
        raise InputTypeError("Sparse input is not supported. Convert it with .toarray().")
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float), np.nan)
    data = compute_dask_collection(data)
    array = np.asarray(data)
    # NumPy would convert numbers to strings if the list also holds a string.
    return np.asarray(data, dtype=object) if array.dtype.kind in "US" else array


def _convert_to_matrix(data: Any) -> np.ndarray:
    array = _convert_to_array(data)
    if array.ndim != 2:
        raise InputError(
            f"The predictors should be a 2D array or a data frame, not of shape {array.shape}. "
            "Reshape your data: x.reshape(-1, 1) for one predictor, or frame[['x']]."
        )
    if array.shape[1] == 0:
        raise InputError(f"Found 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    return array
