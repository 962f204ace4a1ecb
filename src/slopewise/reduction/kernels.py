"""Kernel matrices, in compiled loops that vectorize."""

import numpy as np

from slopewise.compiled import compiled


@compiled
def approximate_negative_exp(s: float) -> float:
    """Compute e⁻ˢ for s ≥ 0 to within 1e-13, as the 64th power of a Taylor series. Unlike `np.exp`, it vectorizes."""
    t = max(s * (-1 / 64), -0.75)
    exp_t = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720 + t * (1 / 5040)))))))
    return exp_t**64


@compiled
def compute_matern_kernel(points: np.ndarray, center_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the Matérn-5/2 kernel k(s) = (1 + s + s²/3) e⁻ˢ and its radial derivative -3 k'(s)/s = (1 + s) e⁻ˢ.

    `points` has shape (d, n), and `center_indices` selects some of its columns. s is the distance from a center to a
    point, so both results have shape (center count, n).
    """
    d, n = points.shape
    kernel = np.empty((len(center_indices), n))
    radial_derivatives = np.empty((len(center_indices), n))
    squared_distances = np.empty(n)
    for j in range(len(center_indices)):
        squared_distances[:] = 0
        for axis in range(d):
            center_coordinate = points[axis, center_indices[j]]
            for i in range(n):
                squared_distances[i] += (points[axis, i] - center_coordinate) ** 2
        for i in range(n):
            s = np.sqrt(squared_distances[i])
            decay = approximate_negative_exp(s)
            radial_derivatives[j, i] = (1 + s) * decay
            kernel[j, i] = (1 + s + squared_distances[i] * (1 / 3)) * decay
    return kernel, radial_derivatives
