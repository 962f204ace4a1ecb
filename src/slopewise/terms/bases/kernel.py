"""The exact reproducing kernel of the smoothing spline ANOVA space, as a basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.bases.kernel_sections import UnitCubePoints, build_bernoulli_table, evaluate_kernel_sections
from slopewise.terms.bases.kernel_series import evaluate_series_terms

# The number of points with the largest single-precision values that are evaluated again in double precision.
_SHORTLIST_SIZE = 8
# The shortlist is accepted if its maximum exceeds all other points by this many times its largest rounding error.
_ROUNDING_SAFETY_FACTOR = 20.0


@dataclass(frozen=True)
class KernelBasis:
    """The kernel sections R(·, c) at the rows c of `centers`, followed by the `series_terms` of the kernel's expansion.

    The estimate lies in the span of the sections. The series terms represent the part of its error outside that span.
    The kernel has the Sobolev `order`, and terms of up to `interaction_order` of the predictors `predictor_indices`,
    each mapped from [`low`, `high`] to the unit interval.
    """

    centers: np.ndarray
    predictor_indices: np.ndarray
    low: np.ndarray
    high: np.ndarray
    order: int
    interaction_order: int
    series_terms: np.ndarray
    kind: ClassVar[str] = "kernel"

    @property
    def size(self) -> int:
        return len(self.centers) + len(self.series_terms)

    def build_design(self, x: np.ndarray, orders: DerivativeOrders) -> BlockSparseDesign:
        points = self._map_to_unit_cube(x, orders)
        matrix = np.empty((len(x), self.size))
        self._evaluate_sections(points, np.empty((0, 0)), matrix)
        evaluate_series_terms(points, self.series_terms, self.order, matrix)
        return BlockSparseDesign.from_matrix(matrix)

    def compute_kernel_matrix(self) -> np.ndarray:
        """Compute the kernel between all pairs of `centers`."""
        matrix = np.empty((len(self.centers), len(self.centers)))
        self._evaluate_sections(self._map_to_unit_cube(self.centers, {}), np.empty((0, 0)), matrix)
        return matrix

    def compute_max_abs_derivatives(
        self, x: np.ndarray, orders: DerivativeOrders, coefficients: np.ndarray
    ) -> np.ndarray:
        """Compute the maximum absolute derivative over the points `x[k]` of each function with `coefficients[k]`.

        `x` has the shape (functions, points, predictors), and `coefficients` (functions, centers). Single precision, at
        twice the speed, selects a shortlist of points. The result is in double precision.
        """
        function_count, point_count, _ = x.shape
        if point_count > 4 * _SHORTLIST_SIZE:
            scale = np.abs(coefficients).max() or 1.0
            approximate = scale * self._compute_abs_derivatives(x, orders, (coefficients / scale).astype(np.float32))
            point_indices = np.argpartition(approximate, -_SHORTLIST_SIZE)[:, -_SHORTLIST_SIZE:]
            shortlist = np.arange(function_count)[:, None], point_indices
            approximate = approximate[shortlist]
            exact = self._compute_abs_derivatives(x[shortlist], orders, coefficients)
            maxima = exact.max(axis=1)
            rounding_errors = np.abs(approximate - exact).max(axis=1)
            needs_all_points = ~(maxima - approximate.min(axis=1) > _ROUNDING_SAFETY_FACTOR * rounding_errors)
        else:
            maxima = np.empty(function_count)
            needs_all_points = np.ones(function_count, bool)
        exact = self._compute_abs_derivatives(x[needs_all_points], orders, coefficients[needs_all_points])
        maxima[needs_all_points] = exact.max(axis=1)
        return maxima

    def _compute_abs_derivatives(self, x: np.ndarray, orders: DerivativeOrders, coefficients: np.ndarray) -> np.ndarray:
        """Evaluate function k at the points `x[k]`, in the precision of `coefficients`, and take absolute values."""
        points = self._map_to_unit_cube(x.reshape(-1, x.shape[2]), orders)
        values = np.empty((x.shape[0] * x.shape[1], 1))
        self._evaluate_sections(points, np.ascontiguousarray(coefficients), values)
        return np.abs(values).reshape(x.shape[:2])

    def _evaluate_sections(self, points: UnitCubePoints, coefficients: np.ndarray, out: np.ndarray) -> None:
        evaluate_kernel_sections(
            points,
            self._scaled_centers.astype(coefficients.dtype),
            self.interaction_order,
            build_bernoulli_table(self.order),
            (0,) * (self.order + 1),
            (0,) * (2 * self.order + 1),
            coefficients,
            out,
        )

    @cached_property
    def _scaled_centers(self) -> np.ndarray:
        return self._map_to_unit_cube(self.centers, {}).x

    def _map_to_unit_cube(self, x: np.ndarray, orders: DerivativeOrders) -> UnitCubePoints:
        derivative_orders = np.array([orders.get(index, 0) for index in self.predictor_indices.tolist()])
        span = self.high - self.low
        scaled = (np.ascontiguousarray(x.T[self.predictor_indices]) - self.low[:, None]) / span[:, None] - 0.5
        clipped = np.clip(scaled, -0.5, 0.5)
        derivative_mask = (scaled == clipped) | (derivative_orders[:, None] < 2)
        is_extrapolated = (derivative_orders[:, None] == 0) & (self.order > 1)  # order 1 has no slope to continue with
        extrapolation_distance = (scaled - clipped) * is_extrapolated
        scale = float(np.prod(span**-derivative_orders))
        return UnitCubePoints(clipped, derivative_mask, extrapolation_distance, derivative_orders, scale)
