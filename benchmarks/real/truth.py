"""A known mean function on a real table's predictors, with their skewness, ties and correlation.

The function is fitted to the real response by a method unlike slopewise's or mgcv's. The noise is resampled from the
table's residuals or, for a binary or count response, drawn from its family.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit

# The number of random features. Half of them depend on a single predictor.
_FEATURE_COUNT = 120
# Residuals are resampled within blocks of about this many rows of similar mean.
_RESAMPLING_BLOCK_SIZE = 40
# The number of IRLS iterations for a binary or count response.
_IRLS_ITERATIONS = 12
# Each family's link, inverse link, and dμ/dη as a function of the mean μ.
_LINKS = {
    "gaussian": (lambda mean: mean, lambda eta: eta, np.ones_like),
    "binomial": (logit, expit, lambda mean: mean * (1 - mean)),
    "poisson": (np.log, np.exp, lambda mean: mean),
}


def fit_weighted_ridge(features, y, weights):
    """Return the intercept and coefficients of a ridge regression tuned by leave-one-out. `weights` have mean 1."""
    row_count = len(y)
    feature_means = weights @ features / row_count
    y_mean = weights @ y / row_count
    u, singular_values, vt = np.linalg.svd((features - feature_means) * np.sqrt(weights)[:, None], full_matrices=False)
    whitened_y = (y - y_mean) * np.sqrt(weights)

    def compute_leave_one_out_mse(penalty):
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
        residuals = whitened_y - u @ (shrinkage * (u.T @ whitened_y))
        return np.mean((residuals / (1 - weights / row_count - u**2 @ shrinkage)) ** 2)

    penalty = min(row_count * np.logspace(-3, -0.5, 11), key=compute_leave_one_out_mse)
    coefficients = vt.T @ (singular_values / (singular_values**2 + penalty) * (u.T @ whitened_y))
    return y_mean - feature_means @ coefficients, coefficients


class SyntheticTruth:
    """A ridge regression on random tanh features of the standardized predictors or, if `use_arcsinh`, of their arcsinh.

    The columns of `x` are the numeric predictors, then an indicator for each level of a category except its first.
    """

    def __init__(self, table, use_arcsinh, seed=7):
        self.table = table
        self.use_arcsinh = use_arcsinh
        frame, self.y = table.data
        self.x = pd.get_dummies(frame, drop_first=True).to_numpy(float)
        self.x_min = self.x.min(axis=0)
        self.arcsinh_scale = (self.x - self.x_min).mean(axis=0)
        inputs, _ = self._transform_predictors(self.x)
        self.input_mean = inputs.mean(axis=0)
        self.input_sd = inputs.std(axis=0)
        self.feature_weights, self.feature_biases = self._draw_feature_parameters(np.random.default_rng(seed))
        self._link, self._inverse_link, self._mean_derivative = _LINKS[table.family]
        features = self._evaluate_features(self.x)
        self.intercept, self.coefficients = self._fit_irls(features)
        self.mean = self._inverse_link(self.intercept + features @ self.coefficients)
        self._get_slope_spline = cache(self._build_slope_spline)

    def _draw_feature_parameters(self, rng):
        """Draw the features' weights, of shape (columns, features), and their biases."""
        column_count = self.x.shape[1]
        weights = rng.normal(size=(column_count, _FEATURE_COUNT)) / np.sqrt(column_count)
        univariate_count = _FEATURE_COUNT // 2
        unit_vectors = np.eye(column_count)[:, np.arange(univariate_count) % column_count]
        weights[:, :univariate_count] = unit_vectors * rng.uniform(0.3, 1.5, univariate_count)
        return weights, rng.normal(size=_FEATURE_COUNT)

    def _fit_irls(self, features):
        """Return the intercept and coefficients from IRLS, with each row's step in η clipped to ±2."""
        eta = np.full(len(self.y), self._link(self.y.mean()))
        for _ in range(1 if self.table.family == "gaussian" else _IRLS_ITERATIONS):
            mean = self._inverse_link(eta)
            weights = self._mean_derivative(mean)
            working_response = eta + (self.y - mean) / weights
            intercept, coefficients = fit_weighted_ridge(features, working_response, weights / weights.mean())
            eta += np.clip(intercept + features @ coefficients - eta, -2, 2)
        return intercept, coefficients

    def _transform_predictors(self, x):
        """Return the inputs of the features, and their derivatives in `x`."""
        if not self.use_arcsinh:
            return x, np.ones_like(x)
        scaled = (x - self.x_min) / self.arcsinh_scale
        return np.arcsinh(scaled), 1 / np.hypot(1, scaled) / self.arcsinh_scale

    def _evaluate_features(self, x):
        inputs, _ = self._transform_predictors(x)
        return np.tanh((inputs - self.input_mean) / self.input_sd @ self.feature_weights + self.feature_biases)

    def compute_slopes(self, x):
        """Compute the derivative of the mean in each numeric predictor, at each row of `x`."""
        features = self._evaluate_features(x)
        _, input_derivatives = self._transform_predictors(x)
        mean = self._inverse_link(self.intercept + features @ self.coefficients)
        eta_slopes = (
            ((1 - features**2) * self.coefficients) @ self.feature_weights.T * input_derivatives / self.input_sd
        )
        return (self._mean_derivative(mean)[:, None] * eta_slopes)[:, : len(self.table.numeric_predictors)]

    def compute_slope_curve(self, predictor_index, grid):
        """Compute the derivative in one predictor at each value of `grid`, averaged over the rows' other predictors."""
        scaled = (grid - self.x_min[predictor_index]) / self.arcsinh_scale[predictor_index]
        return self._get_slope_spline(predictor_index)(np.arcsinh(scaled))

    def _build_slope_spline(self, predictor_index):
        """Interpolate the slope curve on 80 knots that are equally spaced on the predictor's arcsinh scale."""
        scale = self.arcsinh_scale[predictor_index]
        knots = np.linspace(0, np.arcsinh(np.ptp(self.x[:, predictor_index]) / scale), 80)
        is_other_column = np.arange(self.x.shape[1]) != predictor_index
        unique_rows, counts = np.unique(self.x * is_other_column, axis=0, return_counts=True)
        slopes = []
        for value in self.x_min[predictor_index] + scale * np.sinh(knots):
            unique_rows[:, predictor_index] = value
            slopes.append(np.average(self.compute_slopes(unique_rows)[:, predictor_index], weights=counts))
        return CubicSpline(knots, slopes)

    def draw_response(self, seed):
        """Draw a response. Resampling residuals among rows of similar mean keeps skewness and heteroscedasticity."""
        rng = np.random.default_rng(seed)
        mean = self.mean
        if self.table.family == "binomial":
            return (rng.random(len(mean)) < mean).astype(float)
        if self.table.family == "poisson":  # negative binomial, with the real response's overdispersion
            overdispersion = max(np.sum((self.y - mean) ** 2 - mean) / np.sum(mean**2), 1e-6)
            return rng.poisson(mean * rng.gamma(1 / overdispersion, overdispersion, len(mean))).astype(float)
        y = mean.copy()
        for block in np.array_split(np.argsort(mean, kind="stable"), max(len(y) // _RESAMPLING_BLOCK_SIZE, 1)):
            residuals = self.y[block] - mean[block]
            y[block] += rng.choice(residuals - residuals.mean(), len(block))
        return y
