"""Isotropic priors for a surface over two coordinates, on the products of functions of each coordinate (axis).

A squared-exponential covariance is a product of one for each axis, and a Matérn covariance is a mixture of those over
their length scales. So each has a cheap and exact matrix in the products, with no boundary artifacts.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from slopewise.smoothing.priors import FIRST_SWEEP, NO_PARENT, CandidatePriors
from slopewise.terms.bases.roughness import compute_pivoted_cholesky_rows
from slopewise.terms.bases.spaces import get_cached_spline_space


class _MaternCandidate(NamedTuple):
    smoothness: float
    length_scale: float
    parent_index: int


# The number of uniform knot intervals along each axis.
AXIS_INTERVAL_COUNT = 48
# The number of smoothest functions along each axis from which products are formed.
AXIS_FUNCTION_COUNT = 40
AXIS_KNOTS = np.arange(AXIS_INTERVAL_COUNT + 1) / AXIS_INTERVAL_COUNT
# The midpoint rule on [0, 1], with four points in each knot interval.
_QUADRATURE_GRID = (np.arange(4 * AXIS_INTERVAL_COUNT) + 0.5) / (4 * AXIS_INTERVAL_COUNT)
# The length scales of the mixture components, relative to the longer side of the domain.
_MIXTURE_LENGTH_SCALES = 2.0 / 1.5 ** np.arange(14)
# The first is close to a thin-plate spline. Infinite smoothness gives the squared-exponential covariance.
_MATERN_CANDIDATES = [
    _MaternCandidate(1.5, 0.6, FIRST_SWEEP),
    _MaternCandidate(0.5, 0.4, NO_PARENT),
    _MaternCandidate(3.5, 0.4, NO_PARENT),
    _MaternCandidate(3.5, 0.15, NO_PARENT),
    _MaternCandidate(1.0, 0.12, 1),
    _MaternCandidate(3.5, 1.2, 2),
    _MaternCandidate(2.5, 0.06, 3),
    _MaternCandidate(np.inf, 0.6, 2),
    _MaternCandidate(np.inf, 0.4, 2),
    _MaternCandidate(np.inf, 0.27, 2),
    _MaternCandidate(np.inf, 0.18, 2),
    _MaternCandidate(np.inf, 0.12, 3),
    _MaternCandidate(np.inf, 0.08, 3),
]
# The prior probability that the surface is exactly a plane.
_NULL_MASS = 0.1
# A candidate's factor omits directions with less than this fraction of its largest variance.
_VARIANCE_TOLERANCE = 1e-7


@cache
def _build_orthonormal_axis_basis(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Build orthonormal splines on [0, 1] of increasing roughness, starting with the constant.

    Return their B-spline coefficients, and their values on the quadrature grid.
    """
    bsplines = get_cached_spline_space(AXIS_KNOTS.tobytes(), degree, 2).build_design(_QUADRATURE_GRID).to_matrix()
    gram = bsplines.T @ bsplines / len(_QUADRATURE_GRID)
    size = bsplines.shape[1]
    polynomials = np.vander(np.linspace(-1, 1, size), 3, increasing=True)
    differences = np.diff(np.eye(size), 3, axis=0)
    _, eigenvectors = eigh(differences.T @ differences, gram + 1e-9 * np.eye(size))
    functions = np.column_stack([polynomials, eigenvectors[:, 3:AXIS_FUNCTION_COUNT]])
    functions = functions @ np.linalg.inv(np.linalg.cholesky(functions.T @ gram @ functions)).T
    functions *= np.sign(bsplines[-1] @ functions)
    return functions, bsplines @ functions


def get_axis_coefficients(degree: int) -> np.ndarray:
    """Return the B-spline coefficients of the orthonormal functions along an axis, a column each."""
    return _build_orthonormal_axis_basis(degree)[0]


@lru_cache(maxsize=64)
def select_smoothest_products(side_lengths: tuple[float, float], product_count: int) -> np.ndarray:
    """Select the `product_count` products of lowest frequency, and any ties, as pairs of axis function indices.

    The constant and the two linear functions are excluded.
    """
    index_pairs = np.indices((AXIS_FUNCTION_COUNT, AXIS_FUNCTION_COUNT)).reshape(2, -1).T
    index_pairs = index_pairs[index_pairs.sum(axis=1) > 1]
    frequencies = np.round(np.linalg.norm(np.maximum(index_pairs - 0.5, 0) / side_lengths, axis=1), 9)
    order = np.argsort(frequencies, kind="stable")
    max_frequency = frequencies[order[product_count - 1]]
    return index_pairs[order[frequencies[order] <= max_frequency]]


@lru_cache(maxsize=16)
def build_isotropic_candidates(side_lengths: tuple[float, float], product_count: int, degree: int) -> CandidatePriors:
    """Build Matérn priors on the products of `select_smoothest_products`. The longer of the `side_lengths` is 1."""
    index_pairs = select_smoothest_products(side_lengths, product_count)
    first_axis, second_axis = (
        _compute_axis_covariances(side_length, degree)[:, indices[:, None], indices]
        for side_length, indices in zip(side_lengths, index_pairs.T, strict=True)
    )
    mixture_weights = np.array(
        [_compute_matern_mixture_weights(matern.smoothness, matern.length_scale) for matern in _MATERN_CANDIDATES]
    )
    factors = [
        compute_pivoted_cholesky_rows(covariance / covariance.diagonal().max(), _VARIANCE_TOLERANCE)
        for covariance in np.tensordot(mixture_weights, first_axis * second_axis, 1)
    ]
    parent_indices = [matern.parent_index for matern in _MATERN_CANDIDATES]
    return CandidatePriors.from_factors(factors, parent_indices, [1.0] * len(factors), _NULL_MASS)


@lru_cache(maxsize=16)
def _compute_axis_covariances(side_length: float, degree: int) -> np.ndarray:
    """For each mixture length scale, compute the squared-exponential covariance of the axis functions' coefficients."""
    grid_size = len(_QUADRATURE_GRID)
    weighted_values = _build_orthonormal_axis_basis(degree)[1] / grid_size
    lags = np.arange(grid_size)
    distances = side_length * lags / grid_size / _MIXTURE_LENGTH_SCALES[:, None]
    covariance_by_lag = np.exp(-np.minimum(distances**2 / 2, 50))
    return weighted_values.T @ covariance_by_lag[:, np.abs(lags[:, None] - lags)] @ weighted_values


def _compute_matern_mixture_weights(smoothness: float, length_scale: float) -> np.ndarray:
    """Compute unnormalized weights of the mixture length scales, whose squares are gamma with shape `smoothness`."""
    squared_ratios = (_MIXTURE_LENGTH_SCALES / length_scale) ** 2
    log_weights = min(smoothness, 1e3) * (np.log(squared_ratios) - squared_ratios)
    return np.exp(np.maximum(log_weights - log_weights.max(), -50))
