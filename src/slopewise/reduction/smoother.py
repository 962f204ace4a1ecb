"""Low-rank kernel ridge regression on the projections u, at a cost linear in the number of rows."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from slopewise.reduction.kernels import compute_matern_kernel
from slopewise.reduction.subspaces import select_evenly_spaced_indices

# The kernel's inverse length scale, per standard deviation of u. A long length scale extrapolates like a polynomial,
# and the kernel's algebraically decaying spectrum lets the penalty alone control the smoothness.
INVERSE_LENGTH_SCALE = 0.35
# Keeps the centers' kernel matrix positive definite when centers coincide.
JITTER = 1e-9
# Candidate penalties per unit of total weight, from a nearly interpolating fit to a nearly constant one.
PENALTY_GRID = np.logspace(-10, 2, 49)
# Bounds the leave-one-out residual of a row whose leverage is near 1, where that residual is uninformative.
MAX_LEVERAGE = 0.95


@dataclass(frozen=True)
class SmootherFit:
    """The fits of several targets, one per column of each array.

    `coefficients` apply to the smoother's `design`, and `loo_residuals` are leave-one-out residuals.
    `inverse_eigenvalues` holds each feature's 1 / (eigenvalue + penalty), averaged over the penalties.
    """

    coefficients: np.ndarray
    residuals: np.ndarray
    loo_residuals: np.ndarray
    inverse_eigenvalues: np.ndarray


class KernelSmoother:
    """Weighted ridge regression on Matérn-5/2 functions k(s) = (1 + s + s²/3) e⁻ˢ of the distances to some rows.

    Distances are between rows of u @ metric. The intercept is unpenalized. The features in `design` are centered and
    orthogonal under the weights, so one eigendecomposition serves all targets and penalties.
    """

    def __init__(self, u: np.ndarray, metric: np.ndarray, center_count: int, weights: np.ndarray | None = None) -> None:
        self.metric = INVERSE_LENGTH_SCALE * metric
        self.points = self.metric.T @ u.T
        self.center_indices = select_evenly_spaced_indices(len(u), center_count)
        self.weights = np.ones(len(u)) if weights is None else weights
        self.normalized_weights = self.weights / self.weights.sum()

        kernel, self.radial_derivatives = compute_matern_kernel(self.points, self.center_indices)
        cholesky_factor = np.linalg.cholesky(kernel[:, self.center_indices] + JITTER * np.eye(len(self.center_indices)))
        # After this transform, the Gaussian-process prior on the coefficients is N(0, I).
        prior_whitening = lapack.dtrtri(cholesky_factor, lower=True)[0].T
        kernel -= (kernel @ self.normalized_weights)[:, None]
        features = blas.dtrmm(1.0, prior_whitening, kernel.T, side=1, overwrite_b=True).T
        weighted_features = features if weights is None else features * np.sqrt(weights)
        eigenvalues, eigenvectors = np.linalg.eigh(weighted_features @ weighted_features.T)
        self.design = (eigenvectors.T @ features).T
        self.to_kernel_coefficients = prior_whitening @ eigenvectors
        # `features` is not needed again, so its memory is reused.
        self.squared_design = np.square(self.design, out=features.T)

        penalties = self.weights.sum() * PENALTY_GRID[:, None]
        self.inverse_eigenvalue_grid = 1 / (np.maximum(eigenvalues, 0) + penalties)
        self.log_determinants = -np.log(self.inverse_eigenvalue_grid * penalties).sum(axis=1)

    def fit(self, targets: np.ndarray) -> SmootherFit:
        """Fit each column of `targets`, averaging over the penalties with weights from its marginal likelihood."""
        centered_targets = targets - self.normalized_weights @ targets
        weighted_targets = centered_targets * self.weights[:, None]
        cross_products = self.design.T @ weighted_targets
        total_squares = (centered_targets * weighted_targets).sum(axis=0)
        penalized_rss = total_squares - self.inverse_eigenvalue_grid @ cross_products**2
        penalized_rss = np.maximum(penalized_rss, 1e-12 * total_squares + 1e-300)
        marginal_deviances = (len(targets) - 1) * np.log(penalized_rss) + self.log_determinants[:, None]
        penalty_posterior = np.exp((marginal_deviances.min(axis=0) - marginal_deviances) / 2)
        inverse_eigenvalues = self.inverse_eigenvalue_grid.T @ (penalty_posterior / penalty_posterior.sum(axis=0))

        coefficients = inverse_eigenvalues * cross_products
        residuals = centered_targets - self.design @ coefficients
        feature_leverages = (self.squared_design @ inverse_eigenvalues) * self.weights[:, None]
        leverages = feature_leverages + self.normalized_weights[:, None]
        loo_residuals = residuals / (1 - np.minimum(leverages, MAX_LEVERAGE))
        return SmootherFit(coefficients, residuals, loo_residuals, inverse_eigenvalues)

    def compute_gradients(self, coefficients: np.ndarray) -> np.ndarray:
        """Compute the gradient in u of each fitted function at each row, indexed (row, target, direction)."""
        kernel_coefficients = self.to_kernel_coefficients @ coefficients
        center_count, target_count = kernel_coefficients.shape
        # The gradient is Σⱼ hⱼ (1 + s) e⁻ˢ (cⱼ - u) / 3, over centers cⱼ with kernel coefficients hⱼ.
        # Rows are the last axis, for speed.
        weighted_centers = kernel_coefficients.T[:, None] * self.points[:, self.center_indices]
        gradients = weighted_centers.reshape(-1, center_count) @ self.radial_derivatives
        gradients = gradients.reshape(target_count, *self.points.shape)
        gradients -= (kernel_coefficients.T @ self.radial_derivatives)[:, None] * self.points
        return (self.metric / 3 @ gradients).transpose(2, 0, 1)

    def compute_mean_feature_gradients(self) -> np.ndarray:
        """Compute each feature's gradient in u, averaged over the rows and indexed (feature, direction)."""
        centers = self.points[:, self.center_indices]
        gradient_sums = centers * self.radial_derivatives.sum(axis=1) - self.points @ self.radial_derivatives.T
        return (self.metric @ gradient_sums @ self.to_kernel_coefficients).T / (3 * len(self.design))

    def compute_hat_quadratic_form(self, columns: np.ndarray, inverse_eigenvalues: np.ndarray) -> np.ndarray:
        """Compute C'HC, where C is `columns` and H is the hat matrix of a fit with `inverse_eigenvalues`.

        C and H are both in coordinates where each row is multiplied by the square root of its weight.
        """
        weighted_columns = columns.T * np.sqrt(self.weights)
        feature_products = weighted_columns @ self.design * np.sqrt(inverse_eigenvalues)
        column_sums = weighted_columns.sum(axis=1)
        return feature_products @ feature_products.T + np.outer(column_sums, column_sums) / self.weights.sum()

    def residualize_columns(self, columns: np.ndarray, inverse_eigenvalues: np.ndarray) -> np.ndarray:
        """Return the residuals of `columns` after smoothing at the fixed penalty given by `inverse_eigenvalues`."""
        centered_columns = columns - self.normalized_weights @ columns
        coefficients = inverse_eigenvalues[:, None] * ((self.design.T * self.weights) @ centered_columns)
        return centered_columns - self.design @ coefficients
