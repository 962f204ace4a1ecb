"""Minimum average variance estimation (MAVE): local linear regressions of some targets on shared directions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.reduction.dimension import DimensionCriterion
from slopewise.reduction.parallel import map_in_threads
from slopewise.reduction.subspaces import (
    compute_sorted_eigenpairs,
    compute_squared_distances,
    compute_subspace_distance,
    orthonormalize_columns,
    select_evenly_spaced_indices,
    sum_kronecker_products,
)

# Local regressions are centered at no more than this many rows, the anchors. Each still weights all rows.
MAX_ANCHORS = 500
# The number of entries of the (anchor, row) weight matrix that are held in memory at once.
MAX_CHUNK_ENTRIES = 1_000_000
# Keeps a local regression solvable where few rows have weight, with negligible bias.
RIDGE = 1e-6
# Iterations of the outer product of gradients (OPG), which initializes MAVE.
OPG_ITERATIONS = 12
# The factor by which each OPG iteration reduces the bandwidth, from an initial value of 1.
BANDWIDTH_DECAY = 0.93
# The limit on MAVE's alternating least-squares iterations.
MAX_ITERATIONS = 25
# The sine of the angle between successive bases at which MAVE has converged.
TOLERANCE = 2e-3


@dataclass(frozen=True)
class _LocalLinearFits:
    """The local linear regressions at some anchor rows.

    `weights` is indexed (anchor, row), `predictor_means` (anchor, predictor), `target_means` (anchor, target) and
    `slopes` (anchor, predictor, target).
    """

    anchor_indices: np.ndarray
    weights: np.ndarray
    predictor_means: np.ndarray
    target_means: np.ndarray
    slopes: np.ndarray


def _compute_bandwidth(row_count: int, dimension: int) -> float:
    """Compute the bandwidth of a Gaussian kernel on `dimension` whitened directions."""
    return float(1.3 * row_count ** (-1 / (dimension + 4)))


def _fit_local_linear_regressions(
    x: np.ndarray, targets: np.ndarray, kernel_coordinates: np.ndarray, leave_one_out: bool = False
) -> Iterator[_LocalLinearFits]:
    """Yield the weighted regressions of `targets` on x, for one chunk of anchors at a time.

    The weights are a Gaussian kernel of unit bandwidth on the rows of `kernel_coordinates`. With `leave_one_out`, an
    anchor's own row has weight zero.
    """
    n, predictor_count = x.shape
    all_anchors = select_evenly_spaced_indices(n, MAX_ANCHORS)
    chunk_count = math.ceil(len(all_anchors) * n / MAX_CHUNK_ENTRIES)
    for anchor_indices in np.array_split(all_anchors, chunk_count):
        squared_distances = compute_squared_distances(kernel_coordinates[anchor_indices], kernel_coordinates)
        if leave_one_out:
            squared_distances[np.arange(len(anchor_indices)), anchor_indices] = np.inf
        weights = np.exp(-0.5 * (squared_distances - squared_distances.min(axis=1, keepdims=True)))
        weights /= weights.sum(axis=1, keepdims=True)
        x_and_targets = np.hstack([x, targets])
        means = weights @ x_and_targets
        covariances = np.stack([weights @ (x_and_targets * x[:, [k]]) for k in range(predictor_count)], axis=1)
        covariances -= means[:, :predictor_count, None] * means[:, None, :]
        # The ridge grows as the effective number of rows falls, which shrinks the slopes in sparse regions.
        ridge = RIDGE + (weights**2).sum(axis=1)[:, None, None] / np.sqrt(n)
        gram = covariances[:, :, :predictor_count] + ridge * np.eye(predictor_count)
        slopes = np.linalg.solve(gram, covariances[:, :, predictor_count:])
        yield _LocalLinearFits(anchor_indices, weights, means[:, :predictor_count], means[:, predictor_count:], slopes)


def estimate_opg_basis(z: np.ndarray, targets: np.ndarray, dimension: int) -> np.ndarray:
    """Estimate a basis as the leading eigenvectors of the outer product of local gradients (OPG).

    Each iteration narrows the kernel along the current eigenvectors.
    """
    n, p = z.shape
    kernel_transform = np.eye(p) / np.sqrt(p / 12 + 0.5)
    for iteration in range(OPG_ITERATIONS):
        outer_products = np.zeros((p, p))
        for fits in _fit_local_linear_regressions(z, targets, z @ kernel_transform):
            outer_products += np.einsum("ijk,ilk->jl", fits.slopes, fits.slopes)
        eigenvalues, eigenvectors = compute_sorted_eigenpairs(outer_products)
        # Every eigenvector keeps a weight that grows with its eigenvalue, so a weak direction is not lost early.
        axis_weights = np.minimum(eigenvalues / (eigenvalues[dimension - 1] or 1), 1) ** (0.5 + iteration / 12)
        bandwidth = max(BANDWIDTH_DECAY**iteration, _compute_bandwidth(n, dimension))
        kernel_transform = eigenvectors * axis_weights / bandwidth
    return eigenvectors[:, :dimension]


def update_mave_basis(z: np.ndarray, targets: np.ndarray, basis: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return the orthonormalized B that minimizes Σᵢ Σⱼ wᵢⱼ ‖tⱼ - aᵢ - bᵢ'B'(zⱼ - z̄ᵢ)‖².

    tⱼ is row j of `targets`. The weights wᵢⱼ, intercepts aᵢ and slopes bᵢ are those at anchor i under `basis`.
    """
    p, d = basis.shape
    normal_matrix = np.zeros((p * d, p * d))
    right_hand_side = np.zeros((p, d))
    for fits in _fit_local_linear_regressions(z @ basis, targets, z @ basis / bandwidth):
        local_means = fits.weights @ z
        slope_products = fits.slopes @ fits.slopes.transpose(0, 2, 1)
        uncentered_term = sum_kronecker_products(z, np.tensordot(fits.weights.T, slope_products, 1))
        normal_matrix += uncentered_term - sum_kronecker_products(local_means, slope_products)
        right_hand_side += z.T @ np.einsum("jak,jk->ja", np.tensordot(fits.weights.T, fits.slopes, 1), targets)
        right_hand_side -= local_means.T @ np.einsum("iak,ik->ia", fits.slopes, fits.target_means)
    # Damping keeps the current basis in any direction that the data do not determine.
    damping = RIDGE * (np.trace(normal_matrix) / len(normal_matrix) + RIDGE)
    solution = np.linalg.solve(normal_matrix + damping * np.eye(p * d), (right_hand_side + damping * basis).ravel())
    return orthonormalize_columns(solution.reshape(p, d))


def estimate_mave_basis(z: np.ndarray, targets: np.ndarray, dimension: int) -> np.ndarray:
    """Estimate a basis of shape (p, dimension) by iterating `update_mave_basis` from the OPG estimate."""
    basis = estimate_opg_basis(z, targets, dimension)
    bandwidth = _compute_bandwidth(len(z), dimension)
    for _ in range(MAX_ITERATIONS):
        previous_basis = basis
        basis = update_mave_basis(z, targets, basis, bandwidth)
        if compute_subspace_distance(previous_basis, basis) < TOLERANCE:
            break
    return basis


def select_dimension_by_cross_validation(
    z: np.ndarray, targets: np.ndarray, max_dimension: int, n_jobs: int | None
) -> DimensionCriterion:
    """Compute the leave-one-out error of kernel regression at each dimension, as a fraction of the variance."""

    def compute_loo_squared_error(dimension: int) -> float:
        u = z @ estimate_mave_basis(z, targets, dimension)
        chunks = _fit_local_linear_regressions(
            u, targets, u / _compute_bandwidth(len(z), dimension), leave_one_out=True
        )
        return sum(float(((targets[fits.anchor_indices] - fits.target_means) ** 2).sum()) for fits in chunks)

    anchor_indices = select_evenly_spaced_indices(len(z), MAX_ANCHORS)
    total_sum_of_squares = ((targets[anchor_indices] - targets.mean(axis=0)) ** 2).sum()
    errors = map_in_threads(compute_loo_squared_error, range(1, max_dimension + 1), n_jobs, "Choosing the dimension")
    relative_errors = np.r_[1, np.array(errors) / total_sum_of_squares]
    rule = "leave-one-out error, as a share of the variance"
    return DimensionCriterion(rule, np.arange(max_dimension + 1), relative_errors)
