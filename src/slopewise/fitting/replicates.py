"""Detect rows with equal predictors that share an error: copies of a row, or specimens of one batch."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from slopewise.data.distinct import hash_rows, sum_rows_by_key
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.training import TrainingData

# With fewer groups of equal rows than this, their errors cannot be distinguished from the curve.
_MIN_GROUP_COUNT = 20
# Groups count as clusters if their errors are this correlated, and raise a mean's variance by this fraction.
_MIN_CORRELATION, _MIN_VARIANCE_INCREASE = 0.25, 0.3
# That increase must also be this many standard errors.
_MIN_Z_SCORE = 4.0
# In a large table, a sample of the groups is enough: at least this many groups, with at least this many rows.
_SAMPLED_GROUP_COUNT, _SAMPLED_ROW_COUNT = 1000, 16_384


@dataclass(frozen=True)
class Replicates:
    """Rows that are equal in these `columns` have errors with this `correlation`."""

    columns: tuple[int, ...]
    correlation: float

    def assign_clusters(self, rows: ChunkedRows) -> ChunkedRows:
        """Return `rows` with each group of replicates as a cluster, sorted by cluster."""
        chunk = rows.collect_rows()
        clustered = replace(chunk, cluster=hash_rows(chunk.x, np.array(self.columns)))
        return ChunkedRows.from_single_chunk(clustered, rows.thread_count).sort_by_cluster_and_time()


def detect_replicates(fit: Fit, training: TrainingData) -> Replicates | None:
    """Return the coarsest grouping of equal rows whose residuals are significantly correlated."""
    replicates = None
    for columns in _list_replicate_column_sets(training):
        key_columns = np.array(columns)
        sample_group_count = len(np.unique(hash_rows(training.profile.sample.x, key_columns)))
        fraction = max(_SAMPLED_ROW_COUNT / fit.noise.row_count, _SAMPLED_GROUP_COUNT / sample_group_count)
        powers = fit.map_reduce(partial(_list_residual_powers, key_columns, fraction), _merge_keyed_rows)
        _, sums, squares, fourth_powers, sizes = sum_rows_by_key(powers).T
        cross_products = np.sum(sums**2 - squares)
        standard_error = np.sqrt(2 * np.sum(np.maximum(squares**2 - fourth_powers, 0)))
        max_cross_products = (sizes - 1) @ squares
        threshold = max(
            _MIN_CORRELATION * max_cross_products, _MIN_VARIANCE_INCREASE * squares.sum(), _MIN_Z_SCORE * standard_error
        )
        # An exact fit has no errors to correlate, unless it interpolates every group.
        has_errors = not fit.is_exact or 2 * fit.solution.edf > len(sums)
        if len(sums) >= _MIN_GROUP_COUNT and has_errors and cross_products > threshold:
            replicates = Replicates(columns, cross_products / max_cross_products)
    return replicates


def _list_replicate_column_sets(training: TrainingData) -> list[tuple[int, ...]]:
    """List the sets of columns that may identify replicates.

    They are all the predictors and, since a batch is often measured under a few conditions, the high-cardinality ones.
    """
    distinct = training.distinct_values
    value_counts = {j: len(distinct[j]) for j in training.varying_columns if j in distinct}
    tied = [j for j in value_counts if distinct[j].tied_row_fraction >= _MIN_VARIANCE_INCREASE / 2]
    max_value_count = max((value_counts[j] for j in tied), default=0)
    many_valued = tuple(j for j in tied if value_counts[j] > max(_MIN_GROUP_COUNT, max_value_count / 8))
    keys = []
    # A contingency table has the terms that the user gave it, and no curve that could overfit.
    if len(tied) == len(value_counts) and max_value_count > 2:
        keys.append(tuple(training.varying_columns))
    # Ties in a single column are handled by its lack-of-fit effects.
    if len(many_valued) > 1 and many_valued not in keys:
        keys.append(many_valued)
    return keys


def _list_residual_powers(key_columns: np.ndarray, fraction: float, fit: PortableFit, chunk: Chunk) -> np.ndarray:
    """Return the key, r, r², r⁴ and 1 of each row in a hashed `fraction` of the groups, for weighted residuals r."""
    keys = hash_rows(chunk.x, key_columns)
    sampled = np.flatnonzero(keys < fraction)
    r = fit.working_model.compute_weighted_residuals(chunk, fit.smooth_predictor.evaluate(chunk))[sampled]
    return np.column_stack([keys[sampled], r, r**2, (r**2) ** 2, np.ones(len(r))])


def _merge_keyed_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    rows = np.vstack([left, right])
    return sum_rows_by_key(rows) if len(rows) > 4 * _SAMPLED_ROW_COUNT else rows
