"""The paper's equations, transcribed with dense matrices on [0, 1]^r. The tests and the timings compare with these.

The notation is the paper's: m is the Sobolev order, q the interaction order, `beta` the order of differentiation in
each predictor, and `penalty` λ. `sign` = −1 gives the kernel as printed, whose last term has the wrong sign.
"""

from functools import cache
from itertools import combinations
from math import comb, factorial, prod

import numpy as np
from scipy.special import bernoulli


@cache
def _compute_scaled_bernoulli_coefficients(degree):
    return np.array([comb(degree, k) * number for k, number in enumerate(bernoulli(degree))]) / factorial(degree)


def evaluate_scaled_bernoulli(degree, x, derivative_order=0):
    """Evaluate a derivative of Bᵥ(x)/v!, where Bᵥ is the Bernoulli polynomial of `degree` v."""
    if derivative_order > degree:
        return np.polyval([0.0], x)
    return np.polyval(np.polyder(_compute_scaled_bernoulli_coefficients(degree), derivative_order), x)


def evaluate_univariate_kernel(x, y, m, derivative_order=0, sign=1):
    """Evaluate a derivative in x of R̃(x, y), as a matrix of shape (len(x), len(y))."""
    differences = x[:, None] - y
    polynomial_part = sum(
        np.outer(evaluate_scaled_bernoulli(degree, x, derivative_order), evaluate_scaled_bernoulli(degree, y))
        for degree in range(1, m + 1)
    )
    spline_part = evaluate_scaled_bernoulli(2 * m, np.abs(differences), derivative_order)
    if derivative_order % 2:
        spline_part = spline_part * np.sign(differences)
    return polynomial_part + sign * (-1) ** (m - 1) * spline_part


def evaluate_kernel(x, y, m, q, beta=None, sign=1):
    """Evaluate ∂^β R^(q)(x, y): a sum over the sets of at most q predictors that include all differentiated ones."""
    beta = beta or (0,) * x.shape[1]
    differentiated = set(np.flatnonzero(beta))
    subsets = [subset for size in range(q + 1) for subset in combinations(range(len(beta)), size)]
    terms = [subset for subset in subsets if differentiated <= set(subset)]
    factors = {
        index: evaluate_univariate_kernel(x[:, index], y[:, index], m, beta[index], sign)
        for index in set().union(*terms)
    }
    return sum((prod(factors[index] for index in term) for term in terms), np.zeros((len(x), len(y))))


def solve_coefficients(gram, y, penalty, weights=None):
    """Compute (WR + nλI)⁻¹Wy of equations 3.1 and 4.3, where R is `gram` and W = diag(`weights`)."""
    weights = np.ones(len(y)) if weights is None else weights
    return np.linalg.solve(weights[:, None] * gram + len(y) * penalty * np.eye(len(y)), weights * y)


def compute_log_likelihood(gram, y, penalty):
    """Compute the log marginal likelihood of section 5, up to a constant."""
    variance = penalty * y @ solve_coefficients(gram, y, penalty)
    covariance = variance * (gram / (len(y) * penalty) + np.eye(len(y)))
    return -(np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)) / 2


def run_algorithm_1(x, y, m, q, beta, penalty, weights, points, sign=1):
    """Return the statistic at `points[0]`, and the bootstrap draws, each from `weights[i]` at `points[i + 1]`."""
    gram = evaluate_kernel(x, x, m, q, sign=sign)
    fitted_coefficients = solve_coefficients(gram, y, penalty)
    draws = []
    for draw_weights, draw_points in zip(weights, points[1:], strict=True):
        coefficient_change = solve_coefficients(gram, y, penalty, draw_weights) - fitted_coefficients
        draws.append(np.abs(evaluate_kernel(draw_points, x, m, q, beta, sign) @ coefficient_change).max())
    statistic = np.abs(evaluate_kernel(points[0], x, m, q, beta, sign) @ fitted_coefficients).max()
    return statistic, np.array(draws)


def make_replay_sampler(draws):
    """Make a sampler (rng, size) that returns successive `draws`, so two implementations share random numbers."""
    iterator = iter(draws)
    return lambda rng, size: next(iterator)
