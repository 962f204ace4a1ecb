"""Conversion of the user's X and y to the complete, numeric rows that a reducer fits."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.data.columns import Column, Table
from slopewise.data.dask_collections import compute_dask_collection, compute_partition_lengths, is_dask_collection
from slopewise.data.frames import check_index_alignment, convert_single_column, convert_to_table
from slopewise.data.roles import split_role_columns
from slopewise.errors import InputError, format_quoted_list
from slopewise.estimators.reducers.dask_input import collect_dask_rows
from slopewise.reduction.response import ResponseMatrix, encode_one_hot
from slopewise.reduction.subspaces import standardize_columns

# The number of cells that are read at once, which bounds the memory for a table on disk.
CHUNK_CELLS = 2_000_000
# The number of cells beyond which the rows are sampled, unless `max_rows` is None. They take 160 MB.
MAX_CELLS = 20_000_000
# No method can estimate a direction from fewer rows.
MIN_ROWS = 8
# A categorical column with more levels than this is taken to be an identifier.
MAX_LEVELS = 100
# The rank targets include all pairs of responses, which are too many beyond this.
MAX_RESPONSES = 20
# At this variance inflation factor, collinearity multiplies a loading's standard error by 100.
MAX_VARIANCE_INFLATION = 1e4
# A row is reported as an outlier if it holds more than this fraction of a column's variance.
MIN_OUTLIER_VARIANCE_FRACTION = 0.8
# Its squared z-score must also exceed this, since among few rows an ordinary value can hold most of the variance.
MIN_OUTLIER_SQUARED_Z_SCORE = 50


@dataclass(frozen=True)
class ReducerTrainingData:
    """The complete rows, sorted by the response. Categories are dummy columns in `x`, and level codes in `y`.

    `input_row_count` is the number of rows before sampling, and `dropped_row_count` that of incomplete sampled rows.
    """

    columns: tuple[Column, ...]
    responses: tuple[Column, ...]
    x: np.ndarray
    y: np.ndarray
    dropped_row_count: int
    input_row_count: int

    def encode_response(self, seed: int) -> ResponseMatrix:
        """Return `y` as a numeric matrix, with indicator columns for each categorical response."""
        encodings = [
            encode_one_hot(np.unique(values, return_inverse=True)[1]) if column.kind == "category" else values[:, None]
            for column, values in zip(self.responses, self.y.T, strict=True)
        ]
        if len(encodings) == 1 and self.responses[0].kind == "category" and encodings[0].shape[1] > 2:
            return ResponseMatrix(encodings[0], is_multiclass=True, seed=seed)
        # A category's first indicator is a linear function of the others.
        independent_columns = [encoding[:, 1:] if encoding.shape[1] > 1 else encoding for encoding in encodings]
        return ResponseMatrix(np.hstack(independent_columns), is_multiclass=False, seed=seed)


def get_encoded_column_names(columns: Sequence[Column]) -> tuple[Hashable, ...]:
    """Return a name for each column of `encode_dummy_columns`, such as "site=north" for a dummy."""
    names: list[Hashable] = []
    for column in columns:
        names += [f"{column.name}={level}" for level in column.levels[1:]] or [column.name]
    return tuple(names)


def encode_dummy_columns(matrix: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Replace each categorical column of level codes by dummies for all its levels but the first.

    An unseen level gets the mean of the known levels' encodings, and a missing value gets NaN.
    """
    if not any(column.levels for column in columns):
        return matrix
    encodings = []
    for column, values in zip(columns, matrix.T[:, :, None], strict=True):
        level_count = len(column.levels)
        if not level_count:
            encodings.append(values)
            continue
        dummies = values == np.arange(1, max(level_count, 2))
        # An unseen level has the code `level_count`. So this is 0 for a known level, 1 if unseen and NaN if missing.
        unseen_indicator = values // level_count
        encodings.append(dummies + unseen_indicator / level_count)
    return np.hstack(encodings)


def iterate_row_chunks(table: Table) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each chunk's first row index and numeric matrix, so that a table on disk is never read at once."""
    chunk_size = max(CHUNK_CELLS // len(table.columns), 1)
    for start in range(0, max(len(table), 1), chunk_size):
        yield start, table.to_matrix(slice(start, start + chunk_size))


def read_training_data(X: Any, y: Any, max_rows: int | None, seed: int) -> ReducerTrainingData:
    """Read, check and sort all rows or, beyond `max_rows` or `MAX_CELLS`, a random sample of them.

    The sample is the same whether the rows are in memory, on disk or in a Dask collection.
    """
    if y is None:
        raise InputError("A reducer requires y to be passed, but the target y is None. Call fit(X, y).")
    X, roles = split_role_columns(X, {"y": y})
    y = roles["y"]
    if is_dask_collection(X):
        row_count = sum(compute_partition_lengths(X))
        column_count = X.shape[-1] if X.ndim > 1 else 1
    else:
        X = convert_to_table(X)
        row_count, column_count = len(X), len(X.columns)

    sample_size = row_count if max_rows is None else min(row_count, max_rows, max(MAX_CELLS // column_count, MIN_ROWS))
    if sample_size == row_count:
        X = convert_to_table(compute_dask_collection(X))
        y = compute_dask_collection(y)
    _check_row_alignment(X, y, row_count)
    row_indices = np.sort(np.random.default_rng(seed).choice(row_count, sample_size, replace=False))
    columns, x = _collect_rows(X, row_indices, "X")
    if not is_dask_collection(y):
        y = _convert_response_to_table(y, row_count)
    responses, response_values = _collect_rows(y, row_indices, "y")
    _check_level_counts([*columns, *responses])

    is_complete = ~(np.isnan(x).any(axis=1) | np.isnan(response_values).any(axis=1))
    x = encode_dummy_columns(x[is_complete], columns)
    response_values = response_values[is_complete]
    _check_responses(responses, response_values, sample_size)
    order = _argsort_by_response(x, response_values)
    return ReducerTrainingData(
        columns, responses, np.ascontiguousarray(x[order]), response_values[order], sample_size - len(x), row_count
    )


def format_column_diagnostics(
    names: Sequence[Hashable], x: np.ndarray, whitening_matrix: np.ndarray
) -> tuple[str, ...]:
    """Return notes on the columns that make the directions unreliable: nearly collinear, or dominated by one row."""
    notes = []
    variance_inflation = (whitening_matrix**2).sum(axis=1)
    collinear_names = [names[j] for j in np.flatnonzero(variance_inflation > MAX_VARIANCE_INFLATION).tolist()]
    if collinear_names:
        notes.append(
            f"Nearly collinear, so their loadings are unstable: {format_quoted_list(collinear_names)}. "
            "Consider leaving one out."
        )
    max_squared_z_scores = (standardize_columns(x) ** 2).max(axis=0)
    has_outlier = max_squared_z_scores > max(MIN_OUTLIER_VARIANCE_FRACTION * len(x), MIN_OUTLIER_SQUARED_Z_SCORE)
    outlier_names = [names[j] for j in np.flatnonzero(has_outlier).tolist() if len(np.unique(x[:, j])) > 2]
    if outlier_names:
        notes.append(
            f"One row holds most of the variance of {format_quoted_list(outlier_names)}. Check it, or take logarithms."
        )
    return tuple(notes)


def _argsort_by_response(x: np.ndarray, response_values: np.ndarray) -> np.ndarray:
    """Return the row order by response. Ties are broken by keys that ignore units and row and column order."""
    standardized = standardize_columns(x)
    row_sums = standardized.sum(axis=1).round(8)
    squared_norms = (standardized**2).sum(axis=1).round(8)
    return np.lexsort([row_sums, squared_norms, *response_values.T[::-1]])


def _convert_response_to_table(y: Any, row_count: int) -> Table:
    """Convert an in-memory y of one or more columns to a table, and check that it has `row_count` rows."""
    if isinstance(y, list | tuple) and y and isinstance(y[0], list | tuple | np.ndarray):
        y = np.asarray(y)
    if isinstance(y, Table):
        column_count = len(y.columns)
    else:
        shape: tuple[int, ...] = getattr(y, "shape", ())
        column_count = shape[1] if len(shape) > 1 else 1
    if column_count == 1:
        return convert_single_column(y, "y", row_count)
    table = convert_to_table(y)
    # Called only for its check of the length.
    convert_single_column(table.select_columns([0]), "y", row_count)
    return table


def _check_row_alignment(X: Any, y: Any, row_count: int) -> None:
    """Check that rows can be paired by position: y is as long as X, and its index is not a permutation of X's."""
    if is_dask_collection(y):
        y_row_count = sum(compute_partition_lengths(y))
        if y_row_count != row_count:
            raise InputError(
                f"y has {y_row_count} rows and the predictors have {row_count}. Give a value for each row."
            )
    x_index = getattr(X, "index", None)
    if x_index is None or not hasattr(y, "index"):
        return
    if is_dask_collection(X) and is_dask_collection(y) and row_count > MAX_CELLS:
        return
    indexed_y = compute_dask_collection(y.index).to_series() if is_dask_collection(y) else y
    check_index_alignment(indexed_y, compute_dask_collection(x_index), "y")


def _collect_rows(data: Any, row_indices: np.ndarray, parameter_name: str) -> tuple[tuple[Column, ...], np.ndarray]:
    """Return the columns of a table or Dask collection, and the matrix of its rows at the sorted `row_indices`."""
    if is_dask_collection(data):
        return collect_dask_rows(data, row_indices, parameter_name)
    selected_rows = []
    for start, chunk in iterate_row_chunks(data):
        is_in_chunk = (start <= row_indices) & (row_indices < start + len(chunk))
        selected_rows.append(chunk[row_indices[is_in_chunk] - start])
    return data.columns, np.vstack(selected_rows)


def _check_level_counts(columns: Sequence[Column]) -> None:
    for column in columns:
        if len(column.levels) > MAX_LEVELS:
            raise InputError(
                f"{column.name!r} has {len(column.levels)} levels, and the limit is {MAX_LEVELS}. "
                "Leave it out, or merge its rare levels."
            )


def _check_responses(responses: Sequence[Column], response_values: np.ndarray, sample_size: int) -> None:
    """Check that enough of the `sample_size` rows are complete, and that the responses are few and not constant."""
    complete_count = len(response_values)
    if complete_count < MIN_ROWS:
        incomplete_count = sample_size - complete_count
        cause = f" The other {incomplete_count} have missing values." if incomplete_count else ""
        raise InputError(
            f"Found {complete_count} sample(s), and a reducer needs {MIN_ROWS} complete rows.{cause} Give more rows."
        )
    if len(responses) > MAX_RESPONSES:
        raise InputError(f"y has {len(responses)} columns, and the limit is {MAX_RESPONSES}. Give fewer responses.")
    for column, y in zip(responses, response_values.T, strict=True):
        if not np.ptp(y):
            raise InputError(
                f"{column.name!r} takes one value ({column.decode(y[:1])[0]}), so nothing explains it. "
                "Choose another response."
            )
