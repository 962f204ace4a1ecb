"""Marginalization of the columns that several null models have in common, done once for them all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg.blas import dtrsm

from slopewise.inference.column_split import ColumnSplit
from slopewise.inference.score_test import MarginalizedColumns
from slopewise.linalg.dense import compute_cholesky, extract_submatrix, solve_transposed_triangular


class CommonNullReduction:
    """The problem that remains when each column is replaced by its residual from a ridge regression on the common ones.

    A column is common if every null model has it with the same prior precision. The attributes `gram` and `splits`
    refer to the residual columns, and give the same tests as the constructor's arguments.
    """

    def __init__(self, gram: np.ndarray, splits: Sequence[ColumnSplit]) -> None:
        precisions = np.full((len(splits), len(gram)), np.nan)
        for split_precision, split in zip(precisions, splits, strict=True):
            # The intercept is never common, so that no null model is empty.
            split_precision[split.null_columns[1:]] = split.null_precision[1:]
        common = np.flatnonzero((precisions == precisions[0]).all(axis=0))
        remaining = np.setdiff1d(np.concatenate([split.columns % len(gram) for split in splits]), common)
        self._common_columns = common
        self._remaining_columns = remaining

        common_precision = precisions[0, common]
        common_rows = gram.take(common, axis=0)
        self._cholesky_factor = compute_cholesky(common_rows.take(common, axis=1) + np.diag(common_precision))
        whitened_cross = solve_transposed_triangular(self._cholesky_factor, common_rows.take(remaining, axis=1))
        coefficients = dtrsm(1.0, self._cholesky_factor, whitened_cross) if len(common) else whitened_cross
        self._regression_coefficients = coefficients
        self._marginalized = MarginalizedColumns(
            penalty=coefficients.T * common_precision @ coefficients,
            sums_of_squares=gram.diagonal()[remaining],
            unpenalized_count=int(np.sum(common_precision < 1)),
        )
        self.gram = extract_submatrix(gram, remaining) - whitened_cross.T @ whitened_cross
        self.splits = [self._drop_common_columns(split) for split in splits]

    def _drop_common_columns(self, split: ColumnSplit) -> ColumnSplit:
        """Return `split` without the common columns, and with indices into the remaining ones."""
        is_remaining = ~np.isin(split.null_columns, self._common_columns)
        return replace(
            split,
            null_columns=np.searchsorted(self._remaining_columns, split.null_columns[is_remaining]),
            null_precision=split.null_precision[is_remaining],
            tested_columns=np.searchsorted(self._remaining_columns, split.tested_columns),
        )

    def get_marginalized_columns(self, split: ColumnSplit) -> MarginalizedColumns:
        """Return the common columns' contribution to the test of `split`, which is one of `self.splits`."""
        return self._marginalized._replace(
            penalty=extract_submatrix(self._marginalized.penalty, split.columns[:-1]),
            sums_of_squares=self._marginalized.sums_of_squares[split.columns],
        )

    def residualize_cross_products(self, products: np.ndarray | None) -> np.ndarray | None:
        """Transform a weighted sum of `products` of the original columns to that of the residual columns."""
        if products is None:
            return None
        common, remaining, coefficients = self._common_columns, self._remaining_columns, self._regression_coefficients
        residualized_rows = products.take(remaining, axis=0) - coefficients.T @ products.take(common, axis=0)
        return residualized_rows.take(remaining, axis=1) - residualized_rows.take(common, axis=1) @ coefficients

    def residualize_design(self, transposed_design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the transposed design of the residual columns, and the hat factor of the common columns."""
        common_design = transposed_design[self._common_columns]
        residuals = transposed_design[self._remaining_columns] - self._regression_coefficients.T @ common_design
        return residuals, solve_transposed_triangular(self._cholesky_factor, common_design).T
