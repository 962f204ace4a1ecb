"""Interactions with categories as sparse runs, so that a Gram matrix costs no more for many levels than for few.

A term's columns are contrasts of levels times numeric functions, and are dense. With indicators in place of the
contrasts, a row is zero outside its own cell of levels. The Gram matrix is accumulated in that form, then transformed.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from slopewise.linalg.tensor_product import TensorProductDesign

# A run costs as much as this many dense columns.
_COLUMNS_PER_RUN = 10
# Transforming one entry of the Gram matrix costs as much as this many rows' dense products for it.
_ROWS_PER_TRANSFORM = 600


class _Run(NamedTuple):
    """Some `columns` of one term: the products of contrasts on the `level_runs` and functions on the `numeric_runs`.

    `contrast_indices` has a row for each column. `function_indices` has a row for each distinct numeric function, and
    `function_positions` gives each column's row in it.
    """

    columns: np.ndarray
    level_runs: list[int]
    contrast_indices: np.ndarray
    numeric_runs: list[int]
    function_indices: np.ndarray
    function_positions: np.ndarray


@dataclass(frozen=True)
class LevelRuns:
    """A tensor-product design as runs of indicator columns, and the `dense` design of its `dense_columns`.

    `first_columns` and `values` are as in `BlockSparseDesign`. Each of `transforms` is (indicator columns, design
    columns, T), where the indicator columns times T give the design columns.
    """

    first_columns: np.ndarray
    values: np.ndarray
    transforms: list[tuple[slice, np.ndarray, np.ndarray]]
    dense: TensorProductDesign | np.ndarray
    dense_columns: np.ndarray

    @property
    def indicator_count(self) -> int:
        return self.transforms[-1][0].stop


def split_level_runs(design: TensorProductDesign, total_column_count: int) -> LevelRuns | None:
    """Return `design` as runs, or None unless that is faster in a Gram matrix of `total_column_count` columns."""
    width, offsets = design.values.shape[2], design.column_offsets
    if len(design) * offsets[-1] ** 2 < _ROWS_PER_TRANSFORM * total_column_count**2:
        return None
    runs_by_term = [_list_term_runs(design, index, width) for index in range(len(design.terms))]
    runs = [run for term_runs in runs_by_term for run in term_runs]
    dense_columns, dense = design.select_terms(np.array([not term_runs for term_runs in runs_by_term]))
    if len(design) * (offsets[-1] ** 2 - len(dense_columns) ** 2) < _ROWS_PER_TRANSFORM * total_column_count**2:
        return None

    # A run with fewer functions than `width` repeats them, and then has zeros there.
    numeric_terms = [
        (run.numeric_runs, run.function_indices.take(np.arange(width), axis=0, mode="wrap")) for run in runs
    ]
    values = (
        replace(design, terms=numeric_terms).matrix.reshape(len(design), len(runs), width).transpose(1, 0, 2).copy()
    )
    codes = {index: design.decode_levels(index) for index in {index for run in runs for index in run.level_runs}}
    first_columns = np.empty(values.shape[:2], np.uint32)
    transforms, start = [], 0
    for run, run_first_columns, run_values in zip(runs, first_columns, values, strict=True):
        function_count = len(run.function_indices)
        run_values[:, function_count:] = 0.0
        cells = np.ravel_multi_index([codes[index] for index in run.level_runs], _get_level_counts(design, run))
        run_first_columns[:] = start + cells * function_count
        transform = _build_transform(design, run, width)
        transforms.append((slice(start, start + len(transform)), run.columns, transform))
        start += len(transform)
    return LevelRuns(
        first_columns, values, transforms, dense if len(dense_columns) else values[0, :, :0], dense_columns
    )


def _list_term_runs(design: TensorProductDesign, term_index: int, width: int) -> list[_Run]:
    """Divide a term into runs of up to `width` numeric functions. Return none if dense columns are faster."""
    runs, indices = design.terms[term_index]
    is_level = np.array([design.level_counts[run] > 2 for run in runs])
    if not is_level.any() or len(indices) < _COLUMNS_PER_RUN:
        return []
    level_runs, numeric_runs = np.array(runs)[is_level].tolist(), np.array(runs)[~is_level].tolist()
    keys = indices[:, ~is_level] @ (indices.max() + 1) ** np.arange(len(numeric_runs))
    _, first_indices, positions = np.unique(keys, return_index=True, return_inverse=True)
    term_runs = []
    for start in range(0, len(first_indices), width):
        columns = np.flatnonzero((positions >= start) & (positions < start + width))
        term_runs.append(
            _Run(
                design.column_offsets[term_index] + columns,
                level_runs,
                indices[columns][:, is_level],
                numeric_runs,
                indices[first_indices[start : start + width]][:, ~is_level],
                positions[columns] - start,
            )
        )
    return term_runs if len(indices) >= _COLUMNS_PER_RUN * len(term_runs) else []


def _get_level_counts(design: TensorProductDesign, run: _Run) -> list[int]:
    return [design.level_counts[index] for index in run.level_runs]


def _build_transform(design: TensorProductDesign, run: _Run, width: int) -> np.ndarray:
    """Build T, which has a row for each cell and numeric function, and rows of zeros for the last cell's overhang."""
    function_count, level_counts = len(run.function_indices), _get_level_counts(design, run)
    transform = np.ones((1, len(run.columns)))
    for index, level_count, contrast_indices in zip(run.level_runs, level_counts, run.contrast_indices.T, strict=True):
        contrasts = design.marginal_coefficients[design.run_slices[index]][:level_count, contrast_indices]
        transform = (transform[:, None] * contrasts).reshape(-1, len(run.columns))
    padded = np.zeros((prod(level_counts) * function_count + width - function_count, len(run.columns)))
    rows = np.arange(len(transform))[:, None] * function_count + run.function_positions
    padded[rows, np.arange(len(run.columns))] = transform
    return padded
