"""Compiled loops over the sections R(·, c) of the Bernoulli tensor-product kernel, on a unit cube centered at zero.

With kᵥ = Bᵥ/v!, one predictor's kernel of order m is R̃(x, c) = Σᵥ kᵥ(x)kᵥ(c) + (−1)^(m−1) k₂ₘ({x − c}), v = 1..m, where
{·} is the fractional part. As kᵥ' = kᵥ₋₁, each of its derivatives in x is a polynomial in c plus one in {x − c}: the
center polynomial and the lag polynomial. Polynomials are stored in increasing powers.
"""

from fractions import Fraction
from functools import cache
from math import comb, factorial
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.np.unsafe import ndarray

from slopewise.compiled import compiled
from slopewise.linalg.simd import StaticLength

_inlined: Any = numba.njit(inline="always")
_to_fixed_tuple: Any = ndarray.to_fixed_tuple
# A float32, so that it does not promote a single-precision loop to double precision.
_HALF = np.float32(0.5)


class UnitCubePoints(NamedTuple):
    """Points scaled and clipped to the cube, in arrays of shape (predictors, points).

    Functions continue linearly outside the cube. So the derivative of order `orders[j]` in predictor j at the original
    point is `derivative_mask` times that derivative at `x`, plus `extrapolation_distance` times the slope at `x`.
    `scale` converts the mixed derivative to the original units.
    """

    x: np.ndarray
    derivative_mask: np.ndarray
    extrapolation_distance: np.ndarray
    orders: np.ndarray
    scale: float


@cache
def build_bernoulli_table(order: int) -> np.ndarray:
    """Build the matrix whose row v holds the coefficients of kᵥ in powers of x − ½, for v up to twice the `order`."""
    size = 2 * order + 1
    bernoulli_numbers = [Fraction(1)]
    for v in range(1, size):
        bernoulli_numbers.append(-sum((comb(v + 1, k) * bernoulli_numbers[k] for k in range(v)), Fraction()) / (v + 1))
    midpoint_values = [(Fraction(2, 2**v) - 1) * bernoulli_numbers[v] / factorial(v) for v in range(size)]
    return np.array(
        [[float(midpoint_values[v - k] / factorial(k)) if k <= v else 0.0 for k in range(size)] for v in range(size)]
    )


@_inlined
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[len(coefficients) - 1]
    for k in range(len(coefficients) - 2, -1, -1):
        total = total * x + coefficients[k]
    return total


@_inlined
def _evaluate_univariate_kernel(
    center_polynomial: tuple[float, ...], lag_polynomial: tuple[float, ...], x: float, center: float
) -> float:
    """Add the two polynomials. `center_polynomial` has no constant term, and the lag is centered as {x − c} − ½."""
    return _evaluate_polynomial(center_polynomial, center) * center + _evaluate_polynomial(
        lag_polynomial, (x + _HALF if x < center else x - _HALF) - center
    )


@compiled
def evaluate_bernoulli_polynomials(
    points: UnitCubePoints, bernoulli_table: np.ndarray, width: StaticLength
) -> np.ndarray:
    """Evaluate the derivatives of k₁..kₘ at `points`, of shape (predictors, m, points). `width` has length m + 1."""
    values = np.zeros((len(points.x), len(width) - 1, points.x.shape[1]))
    for j, derivative_order in enumerate(points.orders):
        for v in range(max(derivative_order, 1), len(width)):
            derivative_polynomial = _to_fixed_tuple(bernoulli_table[v - derivative_order], len(width))
            slope_polynomial = _to_fixed_tuple(bernoulli_table[v - 1], len(width))
            for i in range(points.x.shape[1]):
                x = points.x[j, i]
                derivative = points.derivative_mask[j, i] * _evaluate_polynomial(derivative_polynomial, x)
                extrapolation = points.extrapolation_distance[j, i] * _evaluate_polynomial(slope_polynomial, x)
                values[j, v - 1, i] = derivative + extrapolation
    return values


@compiled
def evaluate_kernel_sections(
    points: UnitCubePoints,
    centers: np.ndarray,
    interaction_order: int,
    bernoulli_table: np.ndarray,
    center_width: StaticLength,
    lag_width: StaticLength,
    coefficients: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the differentiated kernel between point i and all n `centers`, of shape (predictors, n), to out[i, :n].

    If `coefficients` has rows, the points are divided among them in equal consecutive groups, and out[i, 0] gets the
    inner product of that kernel row with the point's coefficients instead. The arithmetic is in the precision of
    `centers`. `center_width` and `lag_width` have lengths m + 1 and 2m + 1, which lets the loops vectorize.
    """
    predictor_count, n = centers.shape
    m = len(center_width) - 1
    dtype = centers.dtype
    # Each term that survives differentiation has all differentiated predictors, and up to `max_degree` of the others.
    other_count = predictor_count - np.count_nonzero(points.orders)
    max_degree = interaction_order - (predictor_count - other_count)
    # If terms of every degree are present their sum is Π(1 + R̃). Otherwise partial_sums[k] totals those up to degree k.
    is_truncated = 0 < max_degree < other_count
    partial_sums = np.ones((max_degree + 1 if is_truncated else 1, n), dtype)
    univariate_kernel = np.empty(n, dtype)
    kernel_row = np.empty(n, dtype)
    center_coefficients = np.empty(m + 1, dtype)
    lag_coefficients = np.empty(2 * m + 1, dtype)
    sign = 1.0 if m % 2 else -1.0
    bernoulli_values = evaluate_bernoulli_polynomials(points, bernoulli_table, center_width)
    points_per_function = len(out) // max(len(coefficients), 1)
    for i in range(len(out)):
        for column in range(n):
            kernel_row[column] = 1.0
        if is_truncated:
            partial_sums[1:] = 1.0
        remaining_count = other_count
        for j in range(predictor_count):
            x = dtype.type(points.x[j, i])
            mask = points.derivative_mask[j, i]
            distance = points.extrapolation_distance[j, i]
            derivative_order = points.orders[j]
            if derivative_order == 0 and max_degree == 0:
                continue
            for k in range(len(lag_width)):
                lag_coefficients[k] = sign * (
                    mask * bernoulli_table[2 * m - derivative_order, k] + distance * bernoulli_table[2 * m - 1, k]
                )
            for k in range(len(center_width)):
                coefficient = 1.0 if k == 0 and derivative_order == 0 and not is_truncated else 0.0
                for v in range(1, len(center_width)):
                    coefficient += bernoulli_values[j, v - 1, i] * bernoulli_table[v, k]
                center_coefficients[k] = coefficient
            lag_coefficients[0] += center_coefficients[0]  # one constant term serves both polynomials
            center_polynomial = _to_fixed_tuple(center_coefficients, len(center_width))[1:]
            lag_polynomial = _to_fixed_tuple(lag_coefficients, len(lag_width))
            if derivative_order or not is_truncated:
                for column in range(n):
                    center = centers[j, column]
                    kernel_row[column] *= _evaluate_univariate_kernel(center_polynomial, lag_polynomial, x, center)
                continue
            for column in range(n):
                center = centers[j, column]
                univariate_kernel[column] = _evaluate_univariate_kernel(center_polynomial, lag_polynomial, x, center)
            remaining_count -= 1
            for k in range(max_degree, max(max_degree - remaining_count, 1) - 1, -1):
                for column in range(n):
                    partial_sums[k, column] += univariate_kernel[column] * partial_sums[k - 1, column]
        if is_truncated:
            for column in range(n):
                kernel_row[column] *= partial_sums[max_degree, column]
        if len(coefficients):
            function_index = i // points_per_function
            total = dtype.type(0)
            for column in range(n):
                total += kernel_row[column] * coefficients[function_index, column]
            out[i, 0] = total * points.scale
        else:
            for column in range(n):
                out[i, column] = kernel_row[column] * points.scale
