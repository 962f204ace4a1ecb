"""The design matrix of a chunk of rows: sparse B-spline columns for main effects, and a block of dense columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import dsyrk

from slopewise.compiled import compiled
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.level_runs import LevelRuns, split_level_runs
from slopewise.linalg.simd import StaticLength, add_outer_product, add_outer_products
from slopewise.linalg.tensor_product import TensorProductDesign

# With more runs than this, each with few columns, dense BLAS computes the Gram matrix faster than the sparse loop.
_BLAS_RUN_COUNT_THRESHOLD = 8
# "Few columns" above: the mean number of columns for each run is below this.
_BLAS_COLUMNS_PER_RUN_THRESHOLD = 8
# Up to this many columns of a Gram matrix are computed alone, even if the whole has a sparse form.
_MAX_DIRECT_GRAM_COLUMNS = 40
# The number of dense elements in one row block, so that the block stays in the processor's cache.
_ROW_BLOCK_ELEMENTS = 200_000
# The minimum number of rows in one row block, however many columns it has.
_MIN_ROW_BLOCK_ROWS = 512


@dataclass(frozen=True)
class BlockSparseDesign(DesignMatrix):
    """A matrix F whose rows each have a few runs of consecutive nonzeros, and a block of dense columns.

    Run r of row i holds `values[r, i]`, starting at column `first_columns[r, i]`. The shapes are (runs, n, width) and
    (runs, n). Runs lie in increasing, disjoint ranges of columns, all before `dense_columns`, which are the indices of
    the columns of `dense_block`. All other entries are zero.
    """

    column_count: int
    first_columns: np.ndarray
    values: np.ndarray
    dense_block: np.ndarray | TensorProductDesign
    dense_columns: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> BlockSparseDesign:
        """Wrap a dense matrix as a design with no runs."""
        row_count, column_count = matrix.shape
        first_columns = np.empty((0, row_count), np.uint32)
        values = np.empty((0, row_count, 4))
        return cls(column_count, first_columns, values, np.ascontiguousarray(matrix), np.arange(column_count))

    @classmethod
    def from_runs(cls, column_count: int, first_columns: np.ndarray, values: np.ndarray) -> BlockSparseDesign:
        """Build a design with no dense columns."""
        row_count = first_columns.shape[1]
        return cls(column_count, first_columns, values, np.empty((row_count, 0)), np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.dense_block)

    def __getitem__(self, rows: np.ndarray | slice) -> BlockSparseDesign:
        first_columns = np.ascontiguousarray(self.first_columns[:, rows])
        values = np.ascontiguousarray(self.values[:, rows])
        return replace(self, first_columns=first_columns, values=values, dense_block=self.dense_block[rows])

    @property
    def dense_matrix(self) -> np.ndarray:
        """F[:, dense_columns] as an array."""
        return self.dense_block.matrix if isinstance(self.dense_block, TensorProductDesign) else self.dense_block

    @property
    def _static_width(self) -> StaticLength:
        return (0,) * self.values.shape[2]

    def scale_rows(self, row_scale: np.ndarray) -> BlockSparseDesign:
        """Return diag(`row_scale`) @ F."""
        scaled_values = np.empty(self.values.shape)
        _scale_sparse_rows(self.values, self._static_width, np.ascontiguousarray(row_scale), scaled_values)
        return replace(self, values=scaled_values, dense_block=self.dense_block * row_scale[:, None])

    def matvec(self, coefficients: np.ndarray) -> np.ndarray:
        """Compute F @ `coefficients`, for a vector or a matrix."""
        product = self.dense_block @ coefficients[self.dense_columns]
        accumulate = _accumulate_sparse_matvec if coefficients.ndim == 1 else _accumulate_sparse_matmul
        accumulate(self.first_columns, self.values, self._static_width, np.ascontiguousarray(coefficients), product)
        return product

    def transpose_matvec(self, row_values: np.ndarray) -> np.ndarray:
        """Compute Fᵀ @ `row_values`, for a vector or a matrix."""
        if row_values.ndim == 1:
            return self.sum_weighted_rows(row_values)[0]
        product = np.zeros((self.column_count, row_values.shape[1]))
        product[self.dense_columns] = self.dense_matrix.T @ row_values
        _accumulate_sparse_transpose_matmul(
            self.first_columns, self.values, self._static_width, np.ascontiguousarray(row_values, float), product, 0
        )
        return product

    def sum_weighted_rows(
        self,
        weights: np.ndarray,
        group_indices: np.ndarray | None = None,
        group_count: int = 1,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Compute Σ weights[i]·F[i] over the rows i of each group, of shape (group_count, column_count).

        Without `group_indices`, all rows are in group 0. If `out` is given, the sums are added to it in place.
        """
        out = np.zeros((group_count, self.column_count)) if out is None else out
        weights = np.ascontiguousarray(weights, float)
        if group_indices is None:
            out[0, self.dense_columns] += weights @ self.dense_block
            group_indices = np.zeros(len(self), np.intp)
        else:
            _accumulate_dense_group_sums(self.dense_matrix, self.dense_columns, weights, group_indices, out)
        _accumulate_sparse_group_sums(self.first_columns, self.values, self._static_width, weights, group_indices, out)
        return out

    def to_matrix(self) -> np.ndarray:
        return self.sum_weighted_rows(np.ones(len(self)), np.arange(len(self)), len(self))

    def compute_gram(self, response: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Compute [F, response]ᵀ[F, response]. `dense_columns` must be the last columns of F.

        If `columns`, which must be among those, are given, compute only [F, response]ᵀ[F[:, columns], response].
        """
        # With few columns to compute, their dense products are the fastest.
        if columns is not None and len(columns) <= _MAX_DIRECT_GRAM_COLUMNS:
            return self._compute_gram_columns(response, columns)
        if isinstance(self.dense_block, TensorProductDesign) and (
            level_runs := split_level_runs(self.dense_block, self.column_count)
        ):
            gram = self._compute_gram_from_level_runs(response, level_runs)
            return gram if columns is None else gram.take(np.append(columns, -1), axis=1)
        return self._compute_full_gram(response) if columns is None else self._compute_gram_columns(response, columns)

    def _compute_gram_from_level_runs(self, response: np.ndarray, level_runs: LevelRuns) -> np.ndarray:
        main_count = self.column_count - len(self.dense_columns)
        dense_start = main_count + level_runs.indicator_count
        size = dense_start + len(level_runs.dense_columns)
        gram = BlockSparseDesign(
            size,
            np.concatenate([self.first_columns, main_count + level_runs.first_columns]),
            np.concatenate([self.values, level_runs.values]),
            level_runs.dense,
            np.arange(dense_start, size),
        )._compute_full_gram(response)
        for _ in range(2):  # once for each side
            transformed = np.empty((self.column_count + 1, gram.shape[1]))
            transformed[:main_count] = gram[:main_count]
            transformed[np.append(main_count + level_runs.dense_columns, -1)] = gram[dense_start:]
            for indicators, columns, transform in level_runs.transforms:
                transformed[main_count + columns] = transform.T @ gram[main_count:][indicators]
            gram = transformed.T
        return transformed

    def _compute_full_gram(self, response: np.ndarray) -> np.ndarray:
        dense_start = self.column_count - len(self.dense_columns)
        run_count = len(self.first_columns)
        if run_count > _BLAS_RUN_COUNT_THRESHOLD and dense_start < _BLAS_COLUMNS_PER_RUN_THRESHOLD * run_count:
            return self._compute_gram_with_blas(response, dense_start)
        # Rows a power of two apart evict each other from the cache, so the stride is an odd number of 8-float lines.
        cache_line_count = (self.column_count // 8 + 1) | 1
        padded_gram = np.zeros((self.column_count + 1, cache_line_count * 8))
        gram = padded_gram[:, : self.column_count + 1]
        for rows, row_block in self.iter_row_blocks(len(self.dense_columns)):
            dense = np.ascontiguousarray(row_block.dense_matrix)
            y = np.ascontiguousarray(response[rows])
            runs = row_block.first_columns, row_block.values, self._static_width
            _accumulate_sparse_gram(*runs, y, padded_gram)
            if not len(self.dense_columns):
                continue
            _accumulate_sparse_transpose_matmul(*runs, dense, padded_gram, dense_start)
            gram[dense_start:-1, dense_start:-1] += dense.T @ dense
            gram[dense_start:-1, -1] += y @ dense
        gram[-1, -1] = response @ response
        _copy_upper_triangle_to_lower(padded_gram)
        return gram

    def _compute_gram_columns(self, response: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if not len(columns):
            return np.append(self.sum_weighted_rows(response), response @ response)[:, None]
        products = np.zeros((self.column_count + 1, len(columns) + 1))
        for rows, row_block in self.iter_row_blocks(len(self.dense_columns)):
            selected = row_block.dense_matrix.take(np.append(columns - self.dense_columns[0], 0), axis=1)
            selected[:, -1] = response[rows]
            products += np.vstack([row_block.transpose_matvec(selected), response[rows] @ selected])
        return products

    def _compute_gram_with_blas(self, response: np.ndarray, dense_start: int) -> np.ndarray:
        size = self.column_count + 1
        gram = np.zeros((size, size), order="F")
        for rows, row_block in self.iter_row_blocks(self.column_count):
            augmented = BlockSparseDesign.from_runs(size, row_block.first_columns, row_block.values).to_matrix()
            augmented[:, dense_start:-1] = row_block.dense_matrix
            augmented[:, -1] = response[rows]
            gram = dsyrk(1.0, augmented.T, 1.0, gram, lower=True, overwrite_c=True)
        _copy_upper_triangle_to_lower(gram.T)
        return gram.T

    def iter_row_blocks(self, dense_column_count: int) -> Iterator[tuple[slice, BlockSparseDesign]]:
        """Yield (rows, F[rows]) for consecutive slices in which `dense_column_count` columns fit in the cache."""
        block_size = max(_ROW_BLOCK_ELEMENTS // max(dense_column_count, 1), _MIN_ROW_BLOCK_ROWS)
        for start in range(0, max(len(self), 1), block_size):
            rows = slice(start, start + block_size)
            yield rows, self[rows]


# In the loops below, S is the sparse part of F, which `first_columns` and `values` hold.


@compiled
def _accumulate_sparse_matvec(
    first_columns: np.ndarray, values: np.ndarray, width: StaticLength, vector: np.ndarray, out: np.ndarray
) -> None:
    """Add S @ `vector` to `out`."""
    for run in range(len(first_columns)):
        for row in range(len(out)):
            total = 0.0
            for j in range(len(width)):
                total += values[run, row, j] * vector[first_columns[run, row] + np.uint32(j)]
            out[row] += total


@compiled
def _accumulate_sparse_matmul(
    first_columns: np.ndarray, values: np.ndarray, width: StaticLength, matrix: np.ndarray, out: np.ndarray
) -> None:
    """Add S @ `matrix` to `out`."""
    for row in range(len(out)):
        for run in range(len(first_columns)):
            start = first_columns[run, row]
            for k in range(matrix.shape[1]):
                total = out[row, k]
                for j in range(len(width)):
                    total += values[run, row, j] * matrix[start + np.uint32(j), k]
                out[row, k] = total


@compiled
def _accumulate_sparse_transpose_matmul(
    first_columns: np.ndarray,
    values: np.ndarray,
    width: StaticLength,
    matrix: np.ndarray,
    out: np.ndarray,
    out_start: int,
) -> None:
    """Add Sᵀ @ `matrix` to the columns of `out` from `out_start` on."""
    column_count = matrix.shape[1]
    length_4 = (0, 0, 0, 0)
    length_1 = (0,)
    # For each first column, the rows that wait until four of them can share one update of `out`.
    waiting_rows = np.zeros((len(out), 4), np.int64)
    waiting_counts = np.zeros(len(out), np.int64)
    for run in range(len(first_columns)):
        for row in range(len(matrix)):
            out_row = first_columns[run, row]
            waiting_rows[out_row, waiting_counts[out_row]] = row
            waiting_counts[out_row] = (waiting_counts[out_row] + 1) % 4
            if not waiting_counts[out_row]:
                rows = waiting_rows[out_row, 0], waiting_rows[out_row, 1], waiting_rows[out_row, 2], row
                for k in range(0, column_count - 3, 4):
                    start = out_row, out_start + k
                    add_outer_products(out, start, values, (run, 0, 0), matrix, (0, k), width, length_4, rows)
                for k in range(column_count - column_count % 4, column_count):
                    start = out_row, out_start + k
                    add_outer_products(out, start, values, (run, 0, 0), matrix, (0, k), width, length_1, rows)
        for row in range(len(matrix)):  # the rows that still wait
            out_row = first_columns[run, row]
            for position in range(waiting_counts[out_row]):
                waiting_row = waiting_rows[out_row, position]
                for j in range(len(width)):
                    for k in range(column_count):
                        out[out_row + j, np.uint64(out_start + k)] += (
                            values[run, waiting_row, j] * matrix[waiting_row, k]
                        )
            waiting_counts[out_row] = 0


@compiled
def _scale_sparse_rows(values: np.ndarray, width: StaticLength, row_scale: np.ndarray, out: np.ndarray) -> None:
    """Write the run values of diag(`row_scale`) @ S to `out`."""
    for run in range(len(values)):
        for row in range(len(row_scale)):
            for j in range(len(width)):
                out[run, row, j] = row_scale[row] * values[run, row, j]


@compiled
def _accumulate_sparse_group_sums(
    first_columns: np.ndarray,
    values: np.ndarray,
    width: StaticLength,
    weights: np.ndarray,
    group_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add weights[i]·S[i] to out[group_indices[i]], for each row i."""
    for run in range(len(first_columns)):
        for row in range(len(weights)):
            out_start = group_indices[row], first_columns[run, row]
            add_outer_product(out, out_start, weights, (row,), values, (run, row, 0), (0,), width)


@compiled
def _accumulate_dense_group_sums(
    dense: np.ndarray, dense_columns: np.ndarray, weights: np.ndarray, group_indices: np.ndarray, out: np.ndarray
) -> None:
    """Add weights[i]·dense[i] to out[group_indices[i], dense_columns], for each row i."""
    for row in range(len(weights)):
        group_sum = out[group_indices[row]]
        for k in range(len(dense_columns)):
            group_sum[np.uint64(dense_columns[k])] += weights[row] * dense[row, k]


@compiled
def _accumulate_sparse_gram(
    first_columns: np.ndarray, values: np.ndarray, width: StaticLength, response: np.ndarray, gram: np.ndarray
) -> None:
    """Add SᵀS and Sᵀ·`response` to `gram`, whose last row is the response's. Only the upper triangle is complete."""
    for run in range(len(first_columns)):
        for other_run in range(run, len(first_columns)):
            for row in range(len(response)):
                gram_start = first_columns[run, row], first_columns[other_run, row]
                add_outer_product(gram, gram_start, values, (run, row, 0), values, (other_run, row, 0), width, width)
        for row in range(len(response)):
            gram_start = first_columns[run, row], len(gram) - 1
            add_outer_product(gram, gram_start, values, (run, row, 0), response, (row,), width, (0,))


@compiled
def _copy_upper_triangle_to_lower(matrix: np.ndarray) -> None:
    for block_start in range(0, len(matrix), 8):  # a cache line of columns at a time
        for j in range(min(block_start + 8, len(matrix))):
            for i in range(max(block_start, j + 1), min(block_start + 8, len(matrix))):
                matrix[i, j] = matrix[j, i]
