"""AKIRE as a plain NumPy loop over rows: the baseline for its speed, and the reference in its tests."""

import numpy as np


def compute_kernel_matrix(x, y):
    """Compute the kernel inverse regression matrix (the paper's equations 5 to 7) of a neighborhood's centered `x`."""
    bandwidth = np.median(np.abs(y - np.median(y))) / 0.6745 * (4 / (3 * len(y))) ** 0.2
    kernel = np.exp(-0.5 * ((y[:, None] - y) / bandwidth) ** 2)
    conditional_means = kernel @ x / kernel.sum(axis=1, keepdims=True)
    return conditional_means.T @ conditional_means / len(y)


def compute_envelope_direction(covariance, xi, order=None):
    """Compute R(RᵀΣR)⁻¹Rᵀξ, where Σ is `covariance` and R = [ξ, Σξ, …] has `order` columns.

    By default, `order` is chosen from the ratios of successive eigenvalues of RRᵀ.
    """
    if order is None:
        krylov_vectors = [xi]
        for _ in range(len(xi) - 1):
            krylov_vectors.append(covariance @ krylov_vectors[-1])
        eigenvalues = np.linalg.svd(np.array(krylov_vectors), compute_uv=False) ** 2
        order = max(1, (eigenvalues[:-1] > 1.5 * eigenvalues[1:]).sum())
    # R itself is too ill-conditioned to use, so each new column is orthogonalized against the earlier ones.
    basis = np.empty((len(xi), order))
    basis[:, 0] = xi
    for index in range(1, order):
        column = covariance @ basis[:, index - 1]
        for _ in range(2):
            column -= basis[:, :index] @ (column @ basis[:, :index])
        basis[:, index] = column / np.linalg.norm(column)
    return basis @ np.linalg.solve(basis.T @ covariance @ basis, basis.T @ xi)


def aggregate_directions(x, y, dimension, compute_local_matrix=compute_kernel_matrix, order=None, rounds=11):
    """Estimate the directions, of shape (predictors, dimension) in the units of `x`, by aggregating local directions.

    `rounds` is the maximum number of iterations that adapt the neighborhoods to the current estimate.
    """
    predictor_count = x.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(x.T, bias=True))
    whitening_matrix = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T
    whitened = (x - x.mean(axis=0)) @ whitening_matrix
    basis = None
    for iteration in range(rounds + 1):
        projection_sum = np.zeros((predictor_count, predictor_count))
        for center in whitened:
            differences = whitened - center
            distances = np.linalg.norm(differences, axis=1)
            if iteration > 0:
                distances = np.linalg.norm(differences @ basis, axis=1) + distances / iteration ** (2 / 3)
            neighbors = np.argsort(distances)[1 : 4 * predictor_count + 1]
            local_x = whitened[neighbors] - whitened[neighbors].mean(axis=0)
            leading_eigenvector = np.linalg.eigh(compute_local_matrix(local_x, y[neighbors]))[1][:, -1]
            direction = compute_envelope_direction(local_x.T @ local_x / len(neighbors), leading_eigenvector, order)
            projection_sum += np.outer(direction, direction) / (direction @ direction)
        previous_basis = basis
        basis = np.linalg.eigh(projection_sum)[1][:, -dimension:]
        if iteration > 0 and np.linalg.norm(basis @ basis.T - previous_basis @ previous_basis.T, 2) < 0.01:
            break
    return whitening_matrix @ basis
