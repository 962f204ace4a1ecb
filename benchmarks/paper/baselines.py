"""The paper's baseline methods. It describes each in one sentence, so the docstrings state the choices made here.

`beta` holds the order of differentiation in each predictor, and `points` the rows at which to estimate.
"""

from functools import reduce
from itertools import product

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import perm

# The candidates for leave-one-out cross-validation.
BANDWIDTHS = np.geomspace(0.05, 2, 14)
RIDGE_PENALTIES = np.logspace(-6, 3, 37)
# Six equally spaced knots on [0, 1], with the boundary knots repeated for cubic B-splines.
KNOTS = np.r_[0, 0, 0, np.linspace(0, 1, 6), 1, 1, 1]


def estimate_with_local_polynomial(x, y, beta, points):
    """Estimate a derivative by local quadratic regression, the lowest degree that has a mixed derivative.

    The kernel is Gaussian, and its bandwidth is chosen by leave-one-out cross-validation.
    """
    exponents = np.array([powers for powers in product(range(3), repeat=x.shape[1]) if sum(powers) <= 2])
    column_count = len(exponents)

    def evaluate_monomials(rows, orders):
        return (perm(exponents, orders) * (rows[:, None] - 0.5) ** np.maximum(exponents - orders, 0)).prod(axis=2)

    design = evaluate_monomials(x, 0)
    outer_products = (design[:, :, None] * design[:, None]).reshape(len(x), -1)

    def evaluate_local_fits(target_design, squared_distances, bandwidth):
        weights = np.exp(-0.5 * (squared_distances - squared_distances.min(axis=1, keepdims=True)) / bandwidth**2)
        grams = (weights @ outer_products).reshape(-1, column_count, column_count) + 1e-10 * np.eye(column_count)
        coefficients = np.linalg.solve(grams, ((weights * y) @ design)[..., None])[..., 0]
        return (target_design * coefficients).sum(axis=1)

    leave_one_out_distances = cdist(x, x, "sqeuclidean") + np.diag(np.full(len(x), np.inf))

    def compute_leave_one_out_mse(bandwidth):
        return np.mean((y - evaluate_local_fits(design, leave_one_out_distances, bandwidth)) ** 2)

    bandwidth = min(BANDWIDTHS, key=compute_leave_one_out_mse)
    return evaluate_local_fits(evaluate_monomials(points, np.array(beta)), cdist(points, x, "sqeuclidean"), bandwidth)


def estimate_with_b_splines(x, y, beta, points, additive):
    """Estimate a derivative by ridge regression on `additive` or tensor-product cubic B-splines.

    The intercept is unpenalized, and the penalty is chosen by leave-one-out cross-validation.
    """
    splines = BSpline(KNOTS, np.eye(len(KNOTS) - 4), 3)

    def build_design(rows, orders):
        marginals = [splines(column, order) for column, order in zip(rows.T, orders, strict=True)]
        if additive:  # a derivative in any other predictor removes a predictor's columns
            return np.hstack([block * (order == sum(orders)) for block, order in zip(marginals, orders, strict=True)])
        return reduce(lambda first, second: (first[:, :, None] * second[:, None]).reshape(len(first), -1), marginals)

    design = build_design(x, [0] * len(beta))
    y = y - y.mean()
    u, singular_values, vt = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
    shrinkage = singular_values**2 / (singular_values**2 + RIDGE_PENALTIES[:, None])
    leave_one_out_errors = (y - (shrinkage * (y @ u)) @ u.T) / (1 - 1 / len(y) - shrinkage @ u.T**2)
    penalty = RIDGE_PENALTIES[np.argmin((leave_one_out_errors**2).mean(axis=1))]
    coefficients = (singular_values / (singular_values**2 + penalty) * (y @ u)) @ vt
    return build_design(points, beta) @ coefficients


def _fit_additive_smoothing_spline(columns, kernel_weights, y):
    """Fit a linear term in each column, plus a natural cubic spline in each whose kernel weight is positive.

    Return the minimal generalized cross-validation (GCV) score and the prediction function.
    """
    center = columns.mean(axis=0)
    scale = columns.std(axis=0)
    knots = (columns - center) / scale

    def build_design_blocks(rows):
        standardized = (rows - center) / scale
        linear_block = np.column_stack([np.ones(len(rows)), standardized])
        return linear_block, np.abs(standardized[:, None] - knots) ** 3 @ kernel_weights

    linear_design, kernel = build_design_blocks(columns)
    complement = np.linalg.qr(linear_design, mode="complete")[0][:, linear_design.shape[1] :]
    eigenvalues, eigenvectors = np.linalg.eigh(complement.T @ kernel @ complement)
    eigenvectors = complement @ eigenvectors
    penalties = len(y) * np.logspace(-3, 3, 31)[:, None]
    residual_fractions = penalties / (eigenvalues + penalties)
    gcv_scores = ((residual_fractions * (y @ eigenvectors)) ** 2).sum(axis=1) / residual_fractions.sum(axis=1) ** 2
    kernel_coefficients = eigenvectors @ ((y @ eigenvectors) / (eigenvalues + penalties[gcv_scores.argmin()]))
    linear_coefficients = np.linalg.lstsq(linear_design, y - kernel @ kernel_coefficients)[0]
    coefficients = np.r_[linear_coefficients, kernel_coefficients]
    return gcv_scores.min(), lambda rows: np.hstack(build_design_blocks(rows)) @ coefficients


def predict_with_single_index(model, x, y, points):
    """Predict at `points` with single-index `model` "a", "b" or "c" of section 6, using cubic smoothing splines.

    GCV chooses the smoothing and `theta`: the angles of the index and, for "c", the log ratio of the kernel weights.
    """

    def project_predictors(rows, theta):
        index = np.cos(theta[0]) * rows[:, 1] + np.sin(theta[0]) * rows[:, 2]
        if model == "a":
            return (np.sin(theta[1]) * rows[:, 0] + np.cos(theta[1]) * index)[:, None]
        return np.column_stack([rows[:, 0], index])

    def fit_spline(theta):
        kernel_weights = {"a": [1.0], "b": [0.0, 1.0], "c": [np.exp(np.clip(theta[-1], -8, 4)), 1.0]}[model]
        return _fit_additive_smoothing_spline(project_predictors(x, theta), np.array(kernel_weights), y)

    slopes = np.linalg.lstsq(x - x.mean(axis=0), y)[0]
    initial_theta = [np.arctan2(slopes[2], slopes[1])]
    initial_theta += {"a": [np.arctan2(slopes[0], np.hypot(*slopes[1:]))], "b": [], "c": [-1.0]}[model]
    optimum = minimize(
        lambda theta: np.log(fit_spline(theta)[0]), initial_theta, method="Nelder-Mead", options={"xatol": 0.01}
    )
    _, predict = fit_spline(optimum.x)
    return predict(project_predictors(points, optimum.x))
