"""The design matrix of interactions: row-wise products of marginal functions, formed as an array only on demand."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from slopewise.compiled import compiled
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.simd import StaticLength, add_outer_product

# With fewer rows than this, forming the columns costs less than a bilinear form for each pair.
_MIN_BILINEAR_ROWS = 3000


class _Margin(NamedTuple):
    """One predictor of a two-way term: its run, and the basis coefficients of its factor in each of the term's columns.

    `first_columns - column_offset` indexes the rows of `coefficients`.
    """

    first_columns: np.ndarray
    column_offset: int
    values: np.ndarray
    coefficients: np.ndarray


@dataclass(frozen=True)
class TensorProductDesign(DesignMatrix):
    """A matrix F whose entry in row i is `row_scale[i]` times a product of marginal functions at that row.

    `first_columns` and `values` hold one run of basis values for each predictor, as in `BlockSparseDesign`. Column k of
    `marginal_coefficients[run_slices[r]]` holds the basis coefficients of run r's k-th marginal function. Each of the
    `terms` is (runs, function_indices), where function_indices[c, d] selects the function of runs[d] in its column c.
    `level_counts` holds each run's number of levels if its basis is their indicators, and otherwise 0.

    It has the array operators that `BlockSparseDesign` applies to its dense block: `@`, row slicing and row scaling.
    """

    first_columns: np.ndarray
    values: np.ndarray
    run_slices: list[slice]
    marginal_coefficients: np.ndarray
    terms: list[tuple[list[int], np.ndarray]]
    row_scale: np.ndarray
    level_counts: list[int]

    __array_ufunc__ = None  # makes NumPy defer `weights @ design` to __rmatmul__

    def __len__(self) -> int:
        return len(self.row_scale)

    def __getitem__(self, rows: np.ndarray | slice) -> TensorProductDesign:
        first_columns = np.ascontiguousarray(self.first_columns[:, rows])
        values = np.ascontiguousarray(self.values[:, rows])
        return replace(self, first_columns=first_columns, values=values, row_scale=self.row_scale[rows])

    def __mul__(self, column_vector: np.ndarray) -> TensorProductDesign:
        return replace(self, row_scale=self.row_scale * column_vector[:, 0])

    def __matmul__(self, coefficients: np.ndarray) -> np.ndarray:
        return self.matvec(coefficients)

    def __rmatmul__(self, weights: np.ndarray) -> np.ndarray:
        return self.transpose_matvec(weights.T).T

    def matvec(self, coefficients: np.ndarray) -> np.ndarray:
        """Compute F @ `coefficients`, for a vector or a matrix."""
        is_used = np.logical_or.reduceat(
            coefficients.reshape(len(coefficients), -1).any(axis=1), self.column_offsets[:-1]
        )
        if not is_used.all() and "matrix" not in self.__dict__:
            columns, used_terms = self.select_terms(is_used)
            return (
                used_terms.matvec(coefficients[columns])
                if len(columns)
                else np.zeros((len(self), *coefficients.shape[1:]))
            )
        if coefficients.ndim > 1 or not self._uses_bilinear_forms:
            return self.matrix @ coefficients
        product = np.zeros(len(self))
        for pair_columns, margin_a, margin_b in self._iter_pair_terms():
            form_matrix = (margin_a.coefficients * coefficients[pair_columns]) @ margin_b.coefficients.T
            _accumulate_bilinear_form(
                margin_a.first_columns,
                margin_a.column_offset,
                margin_a.values,
                margin_b.first_columns,
                margin_b.column_offset,
                margin_b.values,
                self._static_width,
                form_matrix,
                product,
            )
        columns, higher_terms = self._select_higher_terms()
        return product * self.row_scale + (higher_terms.matrix @ coefficients[columns] if len(columns) else 0.0)

    def transpose_matvec(self, row_values: np.ndarray) -> np.ndarray:
        """Compute Fᵀ @ `row_values`, for a vector or a matrix."""
        if row_values.ndim > 1 or not self._uses_bilinear_forms:
            return (row_values.T @ self.matrix).T
        weights = row_values * self.row_scale
        products = np.empty(self.column_offsets[-1])
        columns, higher_terms = self._select_higher_terms()
        if len(columns):
            products[columns] = row_values @ higher_terms.matrix
        for pair_columns, margin_a, margin_b in self._iter_pair_terms():
            cross_products = np.zeros((len(margin_a.coefficients), len(margin_b.coefficients)))
            _accumulate_weighted_cross_products(
                margin_a.first_columns,
                margin_a.column_offset,
                margin_a.values,
                margin_b.first_columns,
                margin_b.column_offset,
                margin_b.values,
                self._static_width,
                weights,
                np.empty(len(self._static_width)),
                cross_products,
            )
            left_products = cross_products @ margin_b.coefficients
            products[pair_columns] = np.einsum("ij,ij->j", margin_a.coefficients, left_products)
        return products

    def to_matrix(self) -> np.ndarray:
        return self.matrix.copy()

    @cached_property
    def matrix(self) -> np.ndarray:
        """F as a dense array, which is cached and must not be modified."""
        # Each row's marginal functions are evaluated once into a buffer, whose entry 0 is the constant 1.
        function_counts = np.zeros(len(self.first_columns) + 1, np.int64)
        for runs, function_indices in self.terms:
            for run, max_index in zip(runs, function_indices.max(axis=0).tolist(), strict=True):
                function_counts[run + 1] = max(function_counts[run + 1], max_index + 1)
        buffer_offsets = 1 + function_counts.cumsum()
        max_order = max(2, *(len(runs) for runs, _ in self.terms))
        column_count = sum(len(function_indices) for _, function_indices in self.terms)
        factor_indices = np.zeros((max_order, column_count), np.uint32)
        start = 0
        for runs, function_indices in self.terms:
            stop = start + len(function_indices)
            factor_indices[: len(runs), start:stop] = (buffer_offsets[runs] + function_indices).T
            start = stop
        matrix = np.empty((len(self), column_count))
        _fill_tensor_product_columns(
            self.first_columns,
            self.values,
            self._static_width,
            self.marginal_coefficients,
            buffer_offsets,
            factor_indices,
            self.row_scale,
            np.ones(buffer_offsets[-1]),
            matrix,
        )
        return matrix

    @property
    def _static_width(self) -> StaticLength:
        return (0,) * self.values.shape[2]

    @property
    def _uses_bilinear_forms(self) -> bool:
        """Whether products with a vector bypass `matrix`.

        A linear combination of a two-way term's columns is one bilinear form in its two runs, which costs far less than
        forming the columns, unless they are already cached.
        """
        return len(self) >= _MIN_BILINEAR_ROWS and "matrix" not in self.__dict__

    @cached_property
    def column_offsets(self) -> np.ndarray:
        """The first column of each term, followed by the column count."""
        return np.cumsum([0, *(len(function_indices) for _, function_indices in self.terms)])

    def select_terms(self, mask: np.ndarray) -> tuple[np.ndarray, TensorProductDesign]:
        """Return the columns of the terms in `mask`, and the design of those terms."""
        columns = np.flatnonzero(mask.repeat(np.diff(self.column_offsets)))
        return columns, replace(self, terms=list(compress(self.terms, mask)))

    def decode_levels(self, run: int) -> np.ndarray:
        """Return each row's level in a `run` of indicators."""
        positions = self.values[run] @ np.arange(self.values.shape[2], dtype=float)
        return positions.astype(np.intp) + self.first_columns[run] - self.run_slices[run].start

    def _select_higher_terms(self) -> tuple[np.ndarray, TensorProductDesign]:
        """Select the terms of three or more predictors."""
        return self.select_terms(np.array([len(runs) > 2 for runs, _ in self.terms]))

    def _iter_pair_terms(self) -> Iterator[tuple[slice, _Margin, _Margin]]:
        """Yield the columns and the two margins of each two-way term."""
        for (start, stop), (runs, function_indices) in zip(pairwise(self.column_offsets), self.terms, strict=True):
            if len(runs) == 2:
                margin_a, margin_b = map(self._build_margin, runs, function_indices.T, strict=True)
                yield slice(start, stop), margin_a, margin_b

    def _build_margin(self, run: int, function_indices: np.ndarray) -> _Margin:
        basis_columns = self.run_slices[run]
        coefficients = self.marginal_coefficients[basis_columns][:, function_indices]
        return _Margin(self.first_columns[run], basis_columns.start, self.values[run], coefficients)


@compiled
def _fill_tensor_product_columns(
    first_columns: np.ndarray,
    values: np.ndarray,
    width: StaticLength,
    marginal_coefficients: np.ndarray,
    buffer_offsets: np.ndarray,
    factor_indices: np.ndarray,
    row_scale: np.ndarray,
    buffer: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write out[i, c] = row_scale[i]·Π_d buffer[factor_indices[d, c]], where `buffer` holds row i's marginal functions.

    Run r fills `buffer[buffer_offsets[r]:buffer_offsets[r + 1]]`. `buffer[0]` is 1, for terms with fewer factors.
    """
    for row in range(len(out)):
        for run in range(len(first_columns)):
            start = first_columns[run, row]
            offset = np.uint64(buffer_offsets[run])
            for k in range(buffer_offsets[run + 1] - buffer_offsets[run]):
                total = 0.0
                for j in range(len(width)):
                    total += values[run, row, j] * marginal_coefficients[start + np.uint32(j), k]
                buffer[offset + np.uint64(k)] = total
        scale = row_scale[row]
        for column in range(factor_indices.shape[1]):
            out[row, column] = scale * buffer[factor_indices[0, column]] * buffer[factor_indices[1, column]]
        for factor in range(2, len(factor_indices)):
            for column in range(factor_indices.shape[1]):
                out[row, column] *= buffer[factor_indices[factor, column]]


@compiled
def _accumulate_bilinear_form(
    first_columns_a: np.ndarray,
    column_offset_a: int,
    values_a: np.ndarray,
    first_columns_b: np.ndarray,
    column_offset_b: int,
    values_b: np.ndarray,
    width: StaticLength,
    form_matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add aᵢᵀ·`form_matrix`·bᵢ to out[i], where aᵢ and bᵢ are the basis values of the two margins at row i."""
    for row in range(len(out)):
        start_a = first_columns_a[row] - column_offset_a
        start_b = first_columns_b[row] - column_offset_b
        total = 0.0
        for i in range(len(width)):
            inner_sum = 0.0
            for j in range(len(width)):
                inner_sum += form_matrix[np.uint64(start_a + i), np.uint64(start_b + j)] * values_b[row, j]
            total += inner_sum * values_a[row, i]
        out[row] += total


@compiled
def _accumulate_weighted_cross_products(
    first_columns_a: np.ndarray,
    column_offset_a: int,
    values_a: np.ndarray,
    first_columns_b: np.ndarray,
    column_offset_b: int,
    values_b: np.ndarray,
    width: StaticLength,
    weights: np.ndarray,
    buffer: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add Σ weights[i]·aᵢbᵢᵀ to `out`, where aᵢ and bᵢ are the basis values of the two margins at row i."""
    for row in range(len(weights)):
        for i in range(len(width)):
            buffer[i] = weights[row] * values_a[row, i]
        out_start = first_columns_a[row] - column_offset_a, first_columns_b[row] - column_offset_b
        add_outer_product(out, out_start, buffer, (0,), values_b, (row, 0), width, width)
