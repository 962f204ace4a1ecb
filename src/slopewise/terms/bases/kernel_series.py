"""The leading terms of the kernel's expansion R(x, y) = Σ ψ(x)ψ(y), which represent the prior between the data rows.

For order m, one predictor's ψ are k₁..kₘ, then √2 cos(2πfx)/(2πf)^m and √2 sin(2πfx)/(2πf)^m for f = 1, 2, ... Their
ranks count from 0 in that order. The tensor-product kernel's ψ are their products over up to `interaction_order`
predictors.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from math import comb

import numpy as np

from slopewise.compiled import compiled
from slopewise.terms.bases.kernel_sections import UnitCubePoints, build_bernoulli_table, evaluate_bernoulli_polynomials

# With few predictors, this many terms hold nearly all of a derivative's prior variance.
_MIN_TERMS = 300
# With more predictors the term budget grows by this much for each, since each has terms of its own.
_TERMS_PER_PREDICTOR = 250
# The upper limit on the term budget.
_MAX_TERMS = 3000


@cache
def select_leading_series_terms(predictor_count: int, interaction_order: int, order: int) -> np.ndarray:
    """Select the products ψ with the largest mean squares, as an array of shape (terms, factors, 2).

    Each factor is (predictor, rank). Terms with fewer factors are padded with rank −1.
    """
    budget = min(max(_TERMS_PER_PREDICTOR * predictor_count, _MIN_TERMS), _MAX_TERMS)
    # ∫kᵥ² = |k₂ᵥ(1)|
    polynomial_mean_squares = np.abs(build_bernoulli_table(order)[2::2] @ 0.5 ** np.arange(2 * order + 1))
    fourier_mean_squares = (2 * np.pi * np.arange(1, budget).repeat(2)) ** (-2.0 * order)
    log_mean_squares = np.log(np.r_[polynomial_mean_squares, fourier_mean_squares])
    sorted_factors = sorted(enumerate(log_mean_squares.tolist()), key=lambda factor: -factor[1])
    max_log_mean_square = sorted_factors[0][1]

    def generate_terms_above(
        log_threshold: float, first_predictor: int = 0, max_factors: int = interaction_order
    ) -> Iterator[list[tuple[int, int]]]:
        """Yield the products whose log mean square is at least `log_threshold`."""
        if not max_factors:
            return
        for predictor in range(first_predictor, predictor_count):
            for rank, log_mean_square in sorted_factors:
                if log_mean_square < log_threshold:
                    break
                yield [(predictor, rank)]
                remaining_threshold = log_threshold - log_mean_square
                if max_log_mean_square >= remaining_threshold:
                    for other_factors in generate_terms_above(remaining_threshold, predictor + 1, max_factors - 1):
                        yield [(predictor, rank), *other_factors]

    # Bisect on a threshold, which admits tied terms together, so that the order of the predictors does not matter.
    low = sorted_factors[-1][1]
    high = 0.0
    while high - low > 0.1:
        middle = (low + high) / 2
        exceeds_budget = next(islice(generate_terms_above(middle), budget, None), None) is not None
        if exceeds_budget:
            low = middle
        else:
            high = middle
    terms = [[], *generate_terms_above(high)]
    factor_count = max(*map(len, terms), 1)
    return np.array([term + [(0, -1)] * (factor_count - len(term)) for term in terms])


def compute_linear_variance_fraction(terms: np.ndarray, predictor_count: int, interaction_order: int) -> float:
    """Compute the fraction that `terms` hold of a slope's prior variance in products of k₁ (of mean square 1/12)."""
    variances_by_degree = [comb(predictor_count - 1, degree) / 12**degree for degree in range(interaction_order)]
    return sum(variances_by_degree[: terms.shape[1]]) / sum(variances_by_degree)


def evaluate_series_terms(points: UnitCubePoints, terms: np.ndarray, order: int, out: np.ndarray) -> None:
    """Write the derivative of each of the `terms` at each of the `points` to the last columns of `out`."""
    predictors = terms[..., 0]
    ranks = terms[..., 1]
    frequency_count = max(ranks.max() - order + 2, 0) // 2
    factor_indices = np.where(ranks < 0, 0, 1 + predictors * (order + 2 * frequency_count) + ranks)
    # A term that lacks a differentiated predictor vanishes.
    differentiated_counts = ((points.orders[predictors] > 0) & (ranks >= 0)).sum(axis=1)
    is_nonzero = differentiated_counts == np.count_nonzero(points.orders)
    angular_frequencies = 2 * np.pi * np.arange(1, frequency_count + 1)
    amplitudes = 2**0.5 * (1j * angular_frequencies) ** points.orders[:, None] / angular_frequencies**order
    polynomials = evaluate_bernoulli_polynomials(points, build_bernoulli_table(order), (0,) * (order + 1))
    _fill_series_columns(
        points, polynomials, amplitudes, factor_indices.astype(np.uint32), is_nonzero * points.scale, out
    )


@compiled
def _fill_series_columns(
    points: UnitCubePoints,
    polynomials: np.ndarray,
    amplitudes: np.ndarray,
    factor_indices: np.ndarray,
    term_scales: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each point, fill a buffer with 1 and then each predictor's ψ, and multiply its entries `factor_indices`."""
    predictor_count, frequency_count = amplitudes.shape
    m = polynomials.shape[1]
    buffer = np.ones(1 + predictor_count * (m + 2 * frequency_count))
    for i in range(len(out)):
        for j in range(predictor_count):
            predictor_values = buffer[1 + j * (m + 2 * frequency_count) :]
            for v in range(m):
                predictor_values[v] = polynomials[j, v, i]
            fundamental = np.exp(2j * np.pi * points.x[j, i])
            harmonic = 1.0 + 0j
            for f in range(frequency_count):
                harmonic *= fundamental
                value = (
                    harmonic
                    * amplitudes[j, f]
                    * (points.derivative_mask[j, i] + 2j * np.pi * (f + 1) * points.extrapolation_distance[j, i])
                )
                predictor_values[m + 2 * f] = value.real
                predictor_values[m + 2 * f + 1] = value.imag
        out_row = out[i, out.shape[1] - len(factor_indices) :]
        for term in range(len(factor_indices)):
            product = term_scales[term]
            for k in range(factor_indices.shape[1] if product else 0):
                product *= buffer[factor_indices[term, k]]
            out_row[term] = product
