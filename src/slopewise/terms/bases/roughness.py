"""Candidate priors for the roughness of a function f of one predictor, as covariances of its second derivative.

Positions run from 0 to 1 with the index of the knots, so the same priors serve any spacing of the knots. If the Sobolev
order is fixed, the priors are on the derivative of that order, and modulate one `base_covariance`. If it adapts,
`base_covariance` is None.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dgeqrf, dpstrf

from slopewise.smoothing.priors import FIRST_SWEEP, NO_PARENT, CandidatePriors

# Only these numbers of knot intervals are used, so that the priors built for one predictor serve the others.
STANDARD_INTERVAL_COUNTS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# The prior probability that a main effect is exactly linear.
NULL_MASS = 0.1
# Directions of a prior with less than this fraction of its largest variance are rounding error.
_VARIANCE_TOLERANCE = 1e-13
# The ratio between the length scales of successive squared-exponential (RBF) priors.
_LENGTH_SCALE_RATIO = 1.7


@dataclass(frozen=True)
class _RoughnessPrior:
    """One candidate. `parent` is the `name` of another, or NO_PARENT, or FIRST_SWEEP."""

    name: tuple[object, ...]
    covariance: np.ndarray
    mass: float
    parent: tuple[object, ...] | int = NO_PARENT


def _compute_matern32_covariance(positions: np.ndarray, length_scale: float) -> np.ndarray:
    distance = np.abs(positions[:, None] - positions) * (3**0.5 / length_scale)
    return (1 + distance) * np.exp(-distance)


def _compute_exponential_covariance(positions: np.ndarray, length_scale: float) -> np.ndarray:
    return np.exp(-np.abs(positions[:, None] - positions) / length_scale)


def _compute_rbf_curvature_covariance(positions: np.ndarray, length_scale: float) -> np.ndarray:
    """Compute the covariance of f'', up to a factor, when f has the squared-exponential covariance."""
    squared_distance = ((positions[:, None] - positions) / length_scale) ** 2
    return (3 - 6 * squared_distance + squared_distance**2) * np.exp(-squared_distance / 2)


def _apply_envelope(envelope: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the covariance of the process multiplied pointwise by `envelope`."""
    return envelope[:, None] * covariance * envelope


def _generate_stationary_priors(positions: np.ndarray, base_covariance: np.ndarray | None) -> Iterator[_RoughnessPrior]:
    """Yield priors with one smoothness everywhere: Sobolev orders 2, 3 and 4, and RBF at several length scales."""
    if base_covariance is not None:
        yield _RoughnessPrior(("stationary",), base_covariance, 0.5, FIRST_SWEEP)
        return
    yield _RoughnessPrior(("order 3",), _compute_exponential_covariance(positions, 1.0), 0.12, FIRST_SWEEP)
    yield _RoughnessPrior(("order 2",), np.eye(len(positions)), 0.08, FIRST_SWEEP)
    yield _RoughnessPrior(("order 4",), _compute_matern32_covariance(positions, 1.0), 0.1)
    yield _RoughnessPrior(("order 4, short",), _compute_matern32_covariance(positions, 0.15), 0.05)
    for length_scale in _list_resolvable_length_scales(positions):
        mass = 0.08 if 0.1 < length_scale < 0.5 else 0.03
        yield _RoughnessPrior(("rbf", length_scale), _compute_rbf_curvature_covariance(positions, length_scale), mass)


def _list_resolvable_length_scales(positions: np.ndarray) -> list[float]:
    """Return the RBF length scales that exceed the spacing of `positions`."""
    length_scales = (2.0 / _LENGTH_SCALE_RATIO ** np.arange(14)).tolist()
    return [length_scale for length_scale in length_scales if length_scale * len(positions) > 1]


def _generate_boundary_priors(positions: np.ndarray, base_covariance: np.ndarray | None) -> Iterator[_RoughnessPrior]:
    """Yield priors with high curvature at one end or both, as a logarithm or a saturating curve has."""
    distances_by_end = {"low": positions, "high": 1 - positions}
    parent_offset = 0.1
    for offset in (parent_offset, 0.3, 0.03, 0.01):
        both_ends = np.zeros((len(positions), len(positions)))
        for end, distance in distances_by_end.items():
            parent_name = ("boundary", end, parent_offset)
            shifted = distance + offset
            if base_covariance is None:
                rough = _apply_envelope(shifted**-1.5, _compute_exponential_covariance(np.log(shifted), 1.0))
            else:
                rough = _apply_envelope(shifted**-1.5, base_covariance)
            parent = NO_PARENT if offset == parent_offset else parent_name
            yield _RoughnessPrior(("boundary", end, offset), rough, 0.01, parent)
            if base_covariance is None:
                smooth = _apply_envelope(shifted**-2.0, _compute_matern32_covariance(np.log(shifted), 3.0))
                yield _RoughnessPrior(("smooth boundary", end, offset), smooth, 0.015, parent_name)
            both_ends += rough
        if offset == parent_offset:
            yield _RoughnessPrior(("both boundaries",), both_ends, 0.02)


def _generate_bump_priors(positions: np.ndarray, base_covariance: np.ndarray | None) -> Iterator[_RoughnessPrior]:
    """Yield priors with high curvature around one position, as at a peak, step or kink, and less or none elsewhere."""
    background = _compute_exponential_covariance(positions, 1.0) if base_covariance is None else base_covariance

    def compute_bump_covariance(center: float, width: float, background_scale: float) -> np.ndarray:
        # A Gaussian envelope would decay so fast that confidence bands missed the tails of a peak.
        envelope = (1 + ((positions - center) / width) ** 2 / 3) ** -2.0
        local = _compute_matern32_covariance(positions, width) if base_covariance is None else base_covariance
        return _apply_envelope(envelope, local) + background_scale**2 * background

    coarse_centers = np.linspace(0.08, 0.92, 8)
    for index, center in enumerate(coarse_centers):
        yield _RoughnessPrior(("bump", index), compute_bump_covariance(center, 0.07, 0.03), 0.04 / len(coarse_centers))
    background_scales_by_width = {0.15: (0.02,), 0.07: (0.004,), 0.03: (0.002, 0.02), 0.012: (0.001, 0.01)}
    for width, background_scales in background_scales_by_width.items():
        if width * len(positions) < 0.3:
            continue
        centers = np.linspace(0.04, 0.96, round(0.92 / max(width, 0.02)) + 1)
        for center in centers:
            # A bump halfway between two coarse bumps is a child of both, with half of its mass under each.
            distances = np.abs(coarse_centers - center)
            nearest_indices = np.flatnonzero(distances < distances.min() + 1e-9).tolist()
            mass = 0.05 / (len(centers) * len(nearest_indices) * len(background_scales))
            for index in nearest_indices:
                for background_scale in background_scales:
                    covariance = compute_bump_covariance(center, width, background_scale)
                    yield _RoughnessPrior(("bump", width, center), covariance, mass, ("bump", index))
    if base_covariance is not None:
        return
    # A short length scale may be a compromise between one narrow feature and broader ones elsewhere.
    for length_scale in _list_resolvable_length_scales(positions):
        if not 0.04 < length_scale < 0.15:
            continue
        centers = np.linspace(0.06, 0.94, round(0.9 / length_scale) + 1)
        rbf_background = 0.15**2 / 3 * _compute_rbf_curvature_covariance(positions, _LENGTH_SCALE_RATIO * length_scale)
        mass = 0.03 / len(centers)
        for center in centers:
            covariance = compute_bump_covariance(center, 0.8 * length_scale, 0) + rbf_background
            yield _RoughnessPrior(("bump on rbf", length_scale, center), covariance, mass, ("rbf", length_scale))


def build_roughness_candidates(coordinate_count: int, order: int | None) -> CandidatePriors:
    """Build priors on the B-spline coefficients of f'' or, for a fixed `order`, on [powers of x, f^(order)]."""
    # Building priors is slow, so those of an adaptive order are interpolated from a standard size and share its rows.
    if order:
        reference_count = coordinate_count
    else:
        standard_counts = (count + 1 for count in STANDARD_INTERVAL_COUNTS if count < coordinate_count)
        reference_count = max(standard_counts, default=coordinate_count)
    reference = _build_reference_candidates(reference_count, order)
    reference_indices = (np.arange(coordinate_count) + 0.5) / coordinate_count * reference_count - 0.5
    distances = np.abs(reference_indices.clip(0, reference_count - 1) - np.arange(reference_count)[:, None])
    interpolation = np.maximum(1 - distances, 0.0)
    assert reference.local_variance is not None
    return replace(
        reference,
        factor_rows=interpolation[:0],
        shared_rows=reference.factor_rows,
        shared_transform=interpolation,
        local_variance=reference.local_variance @ interpolation,
    )


@lru_cache(maxsize=64)
def _build_reference_candidates(coordinate_count: int, order: int | None) -> CandidatePriors:
    """Build and factorize all roughness priors on a grid of exactly `coordinate_count` coordinates."""
    derivative_order = order or 2
    power_count = max(derivative_order - 2, 0)
    position_count = coordinate_count - power_count
    positions = (np.arange(position_count) + 0.5) / position_count
    base_covariance = None if order is None else np.eye(position_count)
    priors = list(_generate_stationary_priors(positions, base_covariance))
    if position_count >= 8:
        priors.extend(_generate_boundary_priors(positions, base_covariance))
        priors.extend(_generate_bump_priors(positions, base_covariance))
    metric = _build_integrated_function_metric(position_count, derivative_order)
    factors = [
        _prepend_polynomial_block(compute_eigenfunction_factor(prior.covariance, metric), power_count)
        for prior in priors
    ]
    index_by_name = {prior.name: index for index, prior in enumerate(priors)}
    parent_indices = [
        prior.parent if isinstance(prior.parent, int) else index_by_name[prior.parent] for prior in priors
    ]
    variances = np.pad([prior.covariance.diagonal() for prior in priors], ((0, 0), (power_count, 0)), mode="edge")
    candidates = CandidatePriors.from_factors(factors, parent_indices, [prior.mass for prior in priors], NULL_MASS)
    return replace(candidates, local_variance=variances / variances.max(axis=1, keepdims=True))


def _build_integrated_function_metric(coefficient_count: int, derivative_order: int) -> np.ndarray:
    """Build the map from a derivative's coefficients to f on [0, 1], less its best polynomial of lower degree.

    The values are scaled so that their norm is their root mean square.
    """
    values = np.eye(coefficient_count)
    for _ in range(derivative_order):
        values = np.vstack([np.zeros(coefficient_count), values.cumsum(axis=0)]) / coefficient_count
    polynomials = np.linalg.qr(np.vander(np.linspace(-1, 1, len(values)), derivative_order))[0]
    return (values - polynomials @ (polynomials.T @ values)) / len(values) ** 0.5


def compute_pivoted_cholesky_rows(covariance: np.ndarray, relative_tolerance: float) -> np.ndarray:
    """Compute C with CᵀC = `covariance`, largest rows first, to `relative_tolerance` times the largest variance."""
    cholesky_factor, pivots, rank, _ = dpstrf(covariance, tol=relative_tolerance * covariance.diagonal().max())
    return np.triu(cholesky_factor[:rank])[:, np.argsort(pivots)]


def compute_eigenfunction_factor(
    covariance: np.ndarray, metric: np.ndarray, transform: np.ndarray | None = None
) -> np.ndarray:
    """Compute C with CᵀC proportional to T·`covariance`·Tᵀ, where T is `transform` or the identity.

    The rows of C are orthogonal eigenfunctions in the norm ‖`metric` @ row‖, which decreases from 1.
    """
    factor = compute_pivoted_cholesky_rows(covariance, _VARIANCE_TOLERANCE)
    if transform is not None:
        factor = factor @ transform.T
    if len(factor) > factor.shape[1]:  # the same covariance from fewer rows, since the cost below is cubic in them
        factor = np.triu(dgeqrf(factor)[0][: factor.shape[1]])
    function_values = factor @ metric.T
    variances, rotation = np.linalg.eigh(function_values @ function_values.T)
    return (rotation.T @ factor)[::-1] / variances[-1] ** 0.5


def _prepend_polynomial_block(factor: np.ndarray, power_count: int) -> np.ndarray:
    """Prepend independent coordinates for the powers of x from 2 to below the Sobolev order.

    Each has 4 times the standard deviation of the next.
    """
    extended_factor = np.zeros((power_count + len(factor), power_count + factor.shape[1]))
    extended_factor[:power_count, :power_count] = np.diag(4.0 ** np.arange(power_count, 0, -1))
    extended_factor[power_count:, power_count:] = factor
    return extended_factor
