"""The clustered sandwich and its degrees of freedom when a few clusters determine an estimate.

In coordinates that whiten the penalized Hessian, cluster g has the information A_g, and Σ A_g ≤ I. Along an eigenvector
of A_g with eigenvalue λ, the fit absorbs the fraction λ of the variance of that cluster's score.
"""

from dataclasses import dataclass

import numpy as np

from slopewise.covariance.leverage import compute_row_leverage
from slopewise.linalg.unit_sums import sum_by_unit

# Eigenvalues below this leave at least 20 effective clusters, for which the t quantile hardly changes.
MIN_LEVERAGE = 0.05
# Above this eigenvalue one cluster dominates the direction, and no standard correction holds.
DOMINANT_LEVERAGE = 0.6
# A score that retains less than this fraction of its variance cannot estimate it, so the model supplies the remainder.
_MIN_RESIDUAL_FRACTION = 0.1
# Keeps 1/(1 − π) finite, where π is a cluster's fraction of the variance.
_MAX_VARIANCE_FRACTION = 0.9999


@dataclass(frozen=True)
class ClusterLeverage:
    """The high-leverage directions of all clusters. The field names are keys of saved models.

    The columns of `directions` are eigenvectors times √λ, and `starts` holds each cluster's first column. `whitening`
    takes a gradient with respect to the coefficients to the coordinates of the directions.
    """

    whitening: np.ndarray
    directions: np.ndarray
    starts: np.ndarray

    def compute_bell_mccaffrey_dof(self, whitened_gradients: np.ndarray) -> np.ndarray:
        """Compute the degrees of freedom for each row of `whitened_gradients`, as if that estimate were fitted alone.

        With π a cluster's fraction of the variance and r = π²/(1 − π), they are 1/(Σπ² + (Σr)² − Σr²): G − 1 for G
        equal clusters, and 1 where a single cluster determines the estimate.
        """
        cluster_variances = np.add.reduceat((whitened_gradients @ self.directions) ** 2, self.starts, axis=1)
        total_variances = np.sum(whitened_gradients**2, axis=1, keepdims=True) + 1e-300
        fractions = np.minimum(cluster_variances / total_variances, _MAX_VARIANCE_FRACTION)
        ratios = fractions**2 / (1 - fractions)
        inverse_dof = np.sum(fractions**2 - ratios**2, axis=1) + ratios.sum(axis=1) ** 2
        return np.maximum(1 / (inverse_dof + 1e-300), 1.0)


@dataclass(frozen=True)
class ScoreCovariance:
    """The sum `matrix` of the outer products of units' scores, and the directions of each unit with high leverage."""

    matrix: np.ndarray
    leverage_directions: list[np.ndarray]

    def __add__(self, other: ScoreCovariance) -> ScoreCovariance:
        return ScoreCovariance(self.matrix + other.matrix, self.leverage_directions + other.leverage_directions)

    def scale_matrix(self, multiplier: float) -> ScoreCovariance:
        return ScoreCovariance(self.matrix * multiplier, self.leverage_directions)

    def build_cluster_leverage(self, whitening: np.ndarray) -> ClusterLeverage | None:
        """Concatenate the units' high-leverage directions, or return None if there are none."""
        if not self.leverage_directions:
            return None
        starts = np.cumsum([0, *(directions.shape[1] for directions in self.leverage_directions[:-1])])
        return ClusterLeverage(whitening, np.hstack(self.leverage_directions), starts)


def compute_cluster_score_covariance(
    hat_factor: np.ndarray,
    cluster_starts: np.ndarray | None,
    raw_scores: np.ndarray,
    adjusted_scores: np.ndarray,
    noise_variance: float,
    min_corrected_leverage: float,
    cr1_factor: float | None = None,
    row_leverage: np.ndarray | None = None,
) -> ScoreCovariance:
    """Compute the score covariance of one chunk, with the exact CR2 correction for clusters of high leverage.

    The clusters begin at the rows `cluster_starts` of the whitened design `hat_factor`; with None, each row is one. The
    scores have a row for each cluster. Along eigenvectors with λ above `min_corrected_leverage`, `adjusted_scores` is
    replaced by (1 − λ)^(−1/2) times `raw_scores`. Pass `row_leverage` if it is already computed.

    If `adjusted_scores` are CR1's, with this `cr1_factor`, they understate a direction's variance by the ratio
    r = 1/(cr1_factor·(1 − λ)). Its weight in the degrees of freedom is then multiplied by r^(1/4), which gives about
    the critical value of CR2.
    """
    row_count, column_count = hat_factor.shape
    starts = np.arange(row_count) if cluster_starts is None else cluster_starts
    stops = np.append(starts[1:], row_count)
    row_leverage = compute_row_leverage(hat_factor) if row_leverage is None else row_leverage
    scores = adjusted_scores.copy()
    leverage_directions = []
    model_based_factors = [np.empty((column_count, 0))]
    for cluster in _find_high_leverage_clusters(hat_factor, row_leverage, starts, stops):
        eigenvalues, eigenvectors = _eigendecompose_cluster_information(hat_factor[starts[cluster] : stops[cluster]])
        if not len(eigenvalues):
            continue
        understatement = 1 / ((cr1_factor or np.inf) * (1 - np.minimum(eigenvalues, min_corrected_leverage)))
        leverage_directions.append(eigenvectors * np.sqrt(eigenvalues * np.maximum(understatement, 1.0) ** 0.25))

        is_corrected = eigenvalues > min_corrected_leverage
        eigenvalues, eigenvectors = eigenvalues[is_corrected], eigenvectors[:, is_corrected]
        residual_fractions = np.maximum(1 - eigenvalues, _MIN_RESIDUAL_FRACTION)
        corrected_score = raw_scores[cluster] @ eigenvectors / np.sqrt(residual_fractions)
        scores[cluster] += eigenvectors @ (corrected_score - scores[cluster] @ eigenvectors)

        missing_fractions = 1 - np.maximum(1 - eigenvalues, 0.0) / residual_fractions
        model_based_factors.append(eigenvectors * np.sqrt(noise_variance * eigenvalues * missing_fractions))
    model_based_factor = np.hstack(model_based_factors)
    return ScoreCovariance(scores.T @ scores + model_based_factor @ model_based_factor.T, leverage_directions)


def _find_high_leverage_clusters(
    hat_factor: np.ndarray, row_leverage: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """List the clusters that may have an eigenvalue above MIN_LEVERAGE. Those of one size are checked together."""
    is_candidate = sum_by_unit(row_leverage, starts) > MIN_LEVERAGE
    sizes = stops - starts
    for size in np.unique(sizes[is_candidate & (sizes < hat_factor.shape[1])]):
        clusters = np.flatnonzero(is_candidate & (sizes == size))
        if len(clusters) > size:
            rows = hat_factor[starts[clusters, None] + np.arange(size)]
            is_candidate[clusters] = np.linalg.eigvalsh(rows @ rows.mT)[:, -1] > MIN_LEVERAGE
    return np.flatnonzero(is_candidate)


def _eigendecompose_cluster_information(cluster_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of cluster_rowsᵀ·cluster_rows above MIN_LEVERAGE, and their eigenvectors."""
    row_count, column_count = cluster_rows.shape
    is_wide = row_count < column_count
    gram = cluster_rows @ cluster_rows.T if is_wide else cluster_rows.T @ cluster_rows
    if np.linalg.norm(gram) <= MIN_LEVERAGE:
        return np.empty(0), np.empty((column_count, 0))
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_large = eigenvalues > MIN_LEVERAGE
    eigenvalues, eigenvectors = eigenvalues[is_large], eigenvectors[:, is_large]
    if is_wide:
        eigenvectors = cluster_rows.T @ eigenvectors / np.sqrt(eigenvalues)
    return eigenvalues, eigenvectors
