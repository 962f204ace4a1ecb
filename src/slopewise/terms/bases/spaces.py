"""The space of splines on given knots, and the functions in it from which priors and tests are built."""

from functools import cached_property, lru_cache

import numpy as np

from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.bases.bsplines import (
    build_integration_matrix,
    build_padded_knots,
    compute_polynomial_pieces,
    evaluate_bsplines,
)
from slopewise.terms.bases.knots import compute_capped_knot_spacing, is_evenly_spaced

# The maximum number of functions of one predictor that interactions and tests use.
MAX_MARGINAL_FUNCTIONS = 24


def get_spline_degree(order: int | None) -> int:
    """Return the polynomial degree for a Sobolev `order`: cubic at least."""
    return max(order or 0, 3)


class SplineSpace:
    """The splines on `knots` from 0 to 1. A function is a column of B-spline coefficients.

    `order` is the Sobolev order, or None if it adapts to the data. A predictor with `distinct_count` values identifies
    `distinct_count - 1` nonconstant functions. The coordinates of a function are the coefficients that have a prior.
    """

    def __init__(self, knots: np.ndarray, order: int | None, distinct_count: int) -> None:
        self.knots = knots
        self.order = order
        self.distinct_count = distinct_count
        self.degree = get_spline_degree(order)
        interval_count = len(knots) - 1
        self.size = interval_count + self.degree
        self.pieces = compute_polynomial_pieces(np.diff(knots), self.degree)
        self.has_uniform_knots = is_evenly_spaced(knots)
        # The remaining attributes are on the scale from 0 to 1 on which gaps are narrowed.
        capped_spacing = compute_capped_knot_spacing(knots)
        self._has_gap = bool(capped_spacing.sum() < 1 - 1e-9)
        self._gapless_spacing = capped_spacing / capped_spacing.sum()
        self.gapless_knots = np.append(0.0, self._gapless_spacing.cumsum())
        # Enough points for a spline's values at them to determine it.
        self.collocation_points = self._interpolate_gapless_knots(max(2 * interval_count + 1, self.size))
        self.bspline_centers = self._interpolate_gapless_knots(self.size)

    def _interpolate_gapless_knots(self, point_count: int) -> np.ndarray:
        """Return `point_count` points from 0 to 1 that are evenly spaced in the index of the knots."""
        knot_count = len(self.knots)
        return np.interp(np.linspace(0, knot_count - 1, point_count), range(knot_count), self.gapless_knots)

    def build_design(self, positions: np.ndarray) -> BlockSparseDesign:
        """Evaluate the B-splines at `positions` on the scale of `knots`."""
        return _build_bspline_design(positions, self.knots, self.pieces)

    def _compute_linear_coefficients(self, spacing: np.ndarray) -> np.ndarray:
        """Compute the coefficients of x for knots with this `spacing`, with median 0 and mean square 1."""
        linear = build_integration_matrix(build_padded_knots(spacing, self.degree), self.degree, 1).sum(axis=1)
        linear -= (linear[(self.size - 1) // 2] + linear[self.size // 2]) / 2
        return linear / np.sqrt(linear @ linear / self.size)

    @cached_property
    def unpenalized_functions(self) -> np.ndarray:
        """The linear function x and, if the knots have gaps, x with the gaps narrowed."""
        spacings = [np.diff(self.knots)]
        if self._has_gap and self.distinct_count > 2:
            spacings.append(self._gapless_spacing)
        return np.column_stack([self._compute_linear_coefficients(spacing) for spacing in spacings])

    @cached_property
    def _local_spacing(self) -> np.ndarray:
        """The knot spacing around each coefficient of the penalized derivative, over its median."""
        knots = build_padded_knots(self._gapless_spacing, self.degree)
        derivative_order = self.order or 2
        support_widths = knots[self.degree + 1 : len(knots) - derivative_order] - knots[derivative_order : self.size]
        # Smoothed, so that sampling noise in the spacing of quantiles leaves no oscillation in the derivative.
        log_widths = np.pad(np.log(support_widths / np.median(support_widths)), 2, mode="edge")
        return np.exp(np.convolve(log_widths, np.array([1, 4, 6, 4, 1]) / 16, "valid"))

    @cached_property
    def transform(self) -> np.ndarray:
        """The map from coordinates to functions. The coordinates measure roughness on the scale of the knot index."""
        derivative_order = self.order or 2
        knots = build_padded_knots(self._gapless_spacing, self.degree)
        integrals = build_integration_matrix(knots, self.degree, derivative_order)
        integrals *= self._local_spacing**-derivative_order
        powers = [
            build_integration_matrix(knots, self.degree, power).sum(axis=1) for power in range(2, derivative_order)
        ]
        affine_functions = np.column_stack([np.ones(self.size), self.unpenalized_functions[:, -1]])
        if not powers:
            return integrals - affine_functions @ np.linalg.lstsq(affine_functions, integrals)[0]
        polynomials = np.linalg.qr(np.column_stack([affine_functions, *powers]))[0]
        integrals -= polynomials @ (polynomials.T @ integrals)
        return np.hstack([polynomials[:, 2:] * self.size**0.5, integrals])

    @cached_property
    def inverse_transform(self) -> np.ndarray:
        """The map from a function to its coordinates, which discards its constant and linear parts."""
        full_transform = np.column_stack([self.transform, np.ones(self.size), self.unpenalized_functions[:, -1]])
        norms = np.linalg.norm(full_transform, axis=0)
        return (np.linalg.pinv(full_transform / norms) / norms[:, None])[:-2]

    @cached_property
    def _collocation_matrix(self) -> np.ndarray:
        """The B-splines on `gapless_knots` at the `collocation_points`."""
        pieces = compute_polynomial_pieces(self._gapless_spacing, self.degree)
        return _build_bspline_design(self.collocation_points, self.gapless_knots, pieces).to_matrix()

    @cached_property
    def interpolation_matrix(self) -> np.ndarray:
        """The map from values at the `collocation_points` to their weighted least-squares spline.

        Closely spaced points have more weight. Otherwise the error in a long interval would propagate into the short
        ones, as oscillations with steep slopes.
        """
        weights = (np.gradient(self.collocation_points) * len(self.collocation_points)) ** -1.5
        return np.linalg.pinv(self._collocation_matrix * weights[:, None]) * weights

    @cached_property
    def gram(self) -> np.ndarray:
        """The mean products of the B-splines over the `collocation_points`."""
        return self._collocation_matrix.T @ self._collocation_matrix / len(self.collocation_points)

    def rebin_to_coordinates(self, amounts_by_bspline: np.ndarray) -> np.ndarray:
        """Redistribute an amount for each B-spline among the coordinates, preserving the total."""
        # The outermost B-splines barely overlap the range, so they are merged with their neighbors.
        edges = np.linspace(1, self.size - 1, self.transform.shape[1] + 1)
        edges[[0, -1]] = 0, self.size
        return np.diff(np.interp(edges, np.arange(self.size + 1), np.append(0, amounts_by_bspline.cumsum())))

    @cached_property
    def orthonormal_functions(self) -> np.ndarray:
        """Centered, orthonormal functions of increasing roughness: x, its powers below the order, then cosines."""
        position_count = len(self._local_spacing)
        power_count = self.transform.shape[1] - position_count
        positions = (np.arange(position_count) + 0.5) / position_count
        min_frequency = 1 if self.order == 1 else 0
        cosines = np.cos(np.pi * np.outer(positions, np.arange(min_frequency, position_count)))
        if self.order is None:  # so that the first three functions span all cubics
            cosines[:, 1] = np.linspace(1, -1, position_count)
        columns = [
            np.ones(self.size),
            self.unpenalized_functions[:, -1],
            self.transform[:, :power_count],
            self.transform[:, power_count:] @ cosines,
        ]
        functions = np.column_stack(columns)[:, : min(self.distinct_count, MAX_MARGINAL_FUNCTIONS + 1)]
        # The outermost B-splines barely overlap the range, so they get little weight.
        distance_from_end = np.minimum(np.arange(self.size), np.arange(self.size)[::-1])
        weights = np.sqrt(np.clip(distance_from_end / (self.degree - 1), 0.04, 1))[:, None]
        orthonormal, triangular = np.linalg.qr(functions * weights)
        return (orthonormal * np.sign(triangular.diagonal()) / weights)[:, 1:] * np.linalg.norm(weights)


def _build_bspline_design(positions: np.ndarray, knots: np.ndarray, pieces: np.ndarray) -> BlockSparseDesign:
    width = pieces.shape[1]
    first_columns = np.empty((1, len(positions)), np.uint32)
    values = np.empty((1, len(positions), width))
    evaluate_bsplines(positions, 0.0, 1.0, knots, pieces, first_columns[0], values[0])
    return BlockSparseDesign.from_runs(len(knots) + width - 2, first_columns, values)


@lru_cache(maxsize=256)
def get_cached_spline_space(knot_bytes: bytes, order: int | None, distinct_count: int) -> SplineSpace:
    """Return a `SplineSpace` that predictors with the same knots share. `knot_bytes` is `knots.tobytes()`."""
    return SplineSpace(np.frombuffer(knot_bytes).copy(), order, distinct_count)
