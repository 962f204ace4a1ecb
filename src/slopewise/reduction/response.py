"""The encodings of the response that the methods use: scalar projections, slice labels and functions of ranks."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from slopewise.reduction.subspaces import standardize_columns

# Random projections of a multivariate response. With this many, the Monte Carlo error is well below the sampling error.
PROJECTION_COUNT = 60


@dataclass(frozen=True)
class ResponseMatrix:
    """The numeric response. `values` has a column for each response or, if `is_multiclass`, for each class.

    `seed` fixes the random projections of a multivariate response.
    """

    values: np.ndarray
    is_multiclass: bool = False
    seed: int = 0

    def select_rows(self, row_indices: np.ndarray) -> ResponseMatrix:
        return ResponseMatrix(self.values[row_indices], self.is_multiclass, self.seed)

    def compute_scalar_responses(self) -> np.ndarray:
        """Return scalar responses, one per row of the result, whose central subspaces together span the response's.

        A multivariate response gives random projections of its ranks (projective resampling).
        """
        column_count = self.values.shape[1]
        if column_count == 1 or self.is_multiclass:
            return self.values.T
        # Ranks keep a heavy-tailed column from dominating every projection.
        projections = np.random.default_rng(self.seed).normal(size=(PROJECTION_COUNT, column_count))
        return projections @ standardize_columns(compute_normalized_ranks(self.values)).T

    def compute_slice_labels(self, max_slices: int) -> list[np.ndarray]:
        """Return the slice labels of each scalar response. A multiclass response has one slice for each class."""
        if self.is_multiclass:
            return [np.unique(self.values.argmax(axis=1), return_inverse=True)[1]]
        return [assign_slice_labels(y, max_slices) for y in self.compute_scalar_responses()]


def compute_normalized_ranks(values: np.ndarray) -> np.ndarray:
    """Compute each column's mid-ranks, scaled to the interval (0, 1)."""
    return (rankdata(values, axis=0) - 0.5) / len(values)


def assign_slice_labels(y: np.ndarray, max_slices: int) -> np.ndarray:
    """Assign the rows to slices 0, 1, ... of nearly equal size, in increasing order of y. Ties share a slice."""
    distinct_values, value_indices, value_counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(distinct_values) <= max_slices:
        return value_indices
    mid_quantiles = (np.cumsum(value_counts) - value_counts / 2) / len(y)
    _, value_labels = np.unique((mid_quantiles * max_slices).astype(int), return_inverse=True)
    return value_labels[value_indices]


def encode_one_hot(labels: np.ndarray) -> np.ndarray:
    """Return a float indicator column for each label from 0 to `labels.max()`."""
    return (labels[:, None] == np.arange(labels.max() + 1)).astype(float)


def compute_rank_targets(response: ResponseMatrix, cosine_count: int) -> np.ndarray:
    """Compute bounded, uncorrelated functions of the response with unit variance, from cosines of its ranks.

    A multivariate response adds pairwise products, which detect a predictor that changes only a correlation. A
    multiclass response uses its class indicators instead.
    """
    values = response.values
    if response.is_multiclass:
        features = values
    else:
        angles = np.pi * compute_normalized_ranks(values)
        cosines = [np.cos(frequency * angles) for frequency in range(1, cosine_count + 1)]
        first_indices, second_indices = np.triu_indices(values.shape[1], 1)
        pairwise_products = cosines[0][:, first_indices] * cosines[0][:, second_indices]
        features = np.hstack([*cosines, pairwise_products])
    singular_vectors, singular_values, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    # With few distinct values, the higher frequencies are linear combinations of the lower ones.
    is_independent = singular_values > 1e-6 * singular_values[0]
    return singular_vectors[:, is_independent] * np.sqrt(len(features))
