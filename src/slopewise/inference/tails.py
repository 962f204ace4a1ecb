"""Tail probabilities and critical values, accurate for p-values too small to simulate."""

import math

import numpy as np
lazy from scipy.special import fdtrc, ndtri, stdtr, stdtrit

from slopewise.compiled import compiled

# P-values are raised to this, so that none underflows to zero.
MIN_P_VALUE = 1e-300
# P-values are capped at this in a Cauchy combination, where one near 1 would cancel any evidence in the others.
_MAX_COMBINED_P_VALUE = 0.9


@compiled
def compute_chi_square_mixture_tail(weights: np.ndarray, statistic: float) -> float:
    """Compute P(Σ weightⱼ·χ²₁ > statistic), by the saddlepoint approximation in Barndorff-Nielsen's form.

    With the weights w scaled to a maximum of 1, the cumulant generating function is K(t) = −Σ log(1 − 2wt)/2, and the
    saddlepoint t solves K′(t) = statistic.
    """
    max_weight = 0.0
    for weight in weights:
        max_weight = max(max_weight, weight)
    if not statistic > 1e-9 * max_weight:
        return 1.0
    statistic /= max_weight
    # Newton's method descends to the saddlepoint from that of the largest term alone.
    t = (1 - 1 / statistic) / 2
    cgf = second_derivative = 0.0
    for _ in range(200):
        first_derivative = second_derivative = cgf = 0.0
        for weight in weights:
            denominator = 1 - 2 * t * weight / max_weight
            first_derivative += weight / max_weight / denominator
            second_derivative += 2 * (weight / max_weight / denominator) ** 2
            cgf -= math.log(denominator) / 2
        if abs(first_derivative - statistic) < 1e-13 * statistic:
            break
        t -= (first_derivative - statistic) / second_derivative
    signed_root = math.copysign(math.sqrt(max(2 * (t * statistic - cgf), 0.0)), t)
    if abs(signed_root) < 1e-3:
        # At the mean the formula is 0/0, and this is its limit.
        third_cumulant = 0.0
        for weight in weights:
            third_cumulant += 8 * (weight / max_weight) ** 3
        normal_deviate = signed_root + third_cumulant / second_derivative**1.5 / 6
    else:
        normal_deviate = signed_root + math.log(t * math.sqrt(second_derivative) / signed_root) / signed_root
    return max(math.erfc(normal_deviate / math.sqrt(2)) / 2, MIN_P_VALUE)


def combine_p_values_cauchy(p_values: np.ndarray, weights: np.ndarray) -> float:
    """Combine dependent `p_values` by Liu and Xie's weighted Cauchy method. The result is at least their minimum."""
    cauchy_deviates = 1 / np.tan(np.pi * np.minimum(p_values, _MAX_COMBINED_P_VALUE))
    statistic = weights @ cauchy_deviates / weights.sum()
    return max(math.atan2(1, statistic) / math.pi, float(p_values.min()))


def compute_t_critical_value(level: float, dof: float) -> float:
    """Compute the t quantile for a two-sided interval at the confidence `level`."""
    return float(stdtrit(dof, (1 + level) / 2))


def compute_equality_p_value(estimate: np.ndarray, loadings: np.ndarray, dof: float) -> float:
    """Compute the p-value of the Wald F test that the entries of `estimate` have equal expectations.

    Their covariance is `loadings @ loadings.T`, estimated with `dof` degrees of freedom.
    """
    singular_vectors, singular_values, _ = np.linalg.svd(loadings[1:] - loadings[0], full_matrices=False)
    rank = int(np.count_nonzero(singular_values > 1e-7 * singular_values[0]))
    if not rank:
        return 1.0
    whitened = (estimate[1:] - estimate[0]) @ singular_vectors[:, :rank] / singular_values[:rank]
    denominator_dof = max(dof - rank + 1, 1.0)
    f_statistic = whitened @ whitened / rank * denominator_dof / dof
    return float(fdtrc(rank, denominator_dof, f_statistic))


def compute_t_tail(statistic: float, dof: float) -> float:
    """Compute P(T > statistic) for a t variable T with `dof` degrees of freedom."""
    return max(float(stdtr(dof, -statistic)), MIN_P_VALUE)


def convert_normal_p_value_to_t(p_value: float, dof: float) -> float:
    """Refer the normal deviate of a two-sided `p_value` to the t distribution with `dof` degrees of freedom."""
    return max(2 * compute_t_tail(-ndtri(p_value / 2), dof), p_value)
