"""Known mean functions on a real table's predictors, with interactions of every order."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.misspecified.tables import sample_rows
from benchmarks.real.tables import Table
from benchmarks.real.truth import SyntheticTruth

TRUTH_KINDS = ("multiplicative", "network")
# The number of random tanh features.
_FEATURE_COUNT = 200
# The ridge penalty per row. It is fixed, so that the truth has the same smoothness at any number of rows.
_PENALTY_PER_ROW = 0.01
# The number of IRLS iterations for a binary or count response, and the largest change in a row's η in one of them.
_IRLS_ITERATIONS = 12
_MAX_IRLS_STEP = 2.0
# The step of a central difference, in standard deviations of the predictor.
_RELATIVE_STEP = 1e-5


class MisspecifiedTruth:
    """A ridge regression on random tanh features of the encoded predictors, fitted to the table's real response.

    For the `kind` "multiplicative", each feature depends on one predictor, and their sum is the log of the mean or, for
    a binary response, of the odds. An additive model with that link is then correct, and one with the identity link is
    not. For "network", each feature depends on all predictors, and their sum is on the scale of the family's link.
    """

    # It reads `table.family`, `y` and `mean`: resampled residuals, Bernoulli draws or negative binomial draws.
    draw_response = SyntheticTruth.draw_response

    def __init__(self, table: Table, kind: str, max_rows: int, seed: int = 0) -> None:
        self.table = table
        self.kind = kind
        self.frame, self.y = sample_rows(table, max_rows)
        numeric = self.frame[table.numeric_predictors]
        self.median = numeric.median()
        self.sd = numeric.std()
        categorical_names = self.frame.columns.difference(numeric.columns)
        self.levels = [(name, level) for name in categorical_names for level in sorted(set(self.frame[name]))]
        self.directions, self.biases = self._draw_feature_parameters(np.random.default_rng(seed))
        features = self._evaluate_features(self.frame)
        if table.family != "gaussian":
            self.intercept, self.coefficients = self._fit_irls(features)
        elif kind == "network":
            self.intercept, self.coefficients = _fit_ridge(features, self.y)
        else:
            self.intercept, self.coefficients = _fit_ridge(features, np.log(self.y))
            self.intercept += np.log(self.y.mean() / self.compute_mean(self.frame).mean())
        self.mean = self.compute_mean(self.frame)

    def _draw_feature_parameters(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw the features' directions, of shape (inputs, features), and their biases."""
        input_count = len(self.sd) + len(self.levels)
        directions = rng.normal(size=(input_count, _FEATURE_COUNT)) / np.sqrt(self.frame.shape[1])
        if self.kind == "multiplicative":
            unit_vectors = np.eye(input_count)[:, np.arange(_FEATURE_COUNT) % input_count]
            directions = unit_vectors * rng.uniform(0.3, 1.2, _FEATURE_COUNT)
        return directions, rng.normal(size=_FEATURE_COUNT)

    def _evaluate_features(self, frame: pd.DataFrame) -> np.ndarray:
        numeric = np.arcsinh((frame[self.sd.index] - self.median) / self.sd)
        indicators = [frame[name] == level for name, level in self.levels]
        return np.tanh(np.column_stack([numeric, *indicators]) @ self.directions + self.biases)

    def _apply_inverse_link(self, eta: np.ndarray) -> np.ndarray:
        if self.table.family == "binomial":
            return expit(eta)
        return eta if self.table.family == "gaussian" and self.kind == "network" else np.exp(eta)

    def _fit_irls(self, features: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the intercept and coefficients of a penalized logistic or Poisson regression."""
        is_binary = self.table.family == "binomial"
        eta = np.full(len(self.y), logit(self.y.mean()) if is_binary else np.log(self.y.mean()))
        for _ in range(_IRLS_ITERATIONS):
            mean = self._apply_inverse_link(eta)
            weights = mean * (1 - mean) if is_binary else mean
            intercept, coefficients = _fit_ridge(features, eta + (self.y - mean) / weights, weights)
            eta += np.clip(intercept + features @ coefficients - eta, -_MAX_IRLS_STEP, _MAX_IRLS_STEP)
        return intercept, coefficients

    def compute_mean(self, frame: pd.DataFrame) -> np.ndarray:
        """Compute the true mean at each row of `frame`."""
        return self._apply_inverse_link(self.intercept + self._evaluate_features(frame) @ self.coefficients)

    def compute_counterfactual_mean(self, name: str, value: object) -> np.ndarray:
        """Compute the true mean at each row, with predictor `name` set to `value`: a scalar, or one for each row."""
        return self.compute_mean(self.frame.assign(**{name: value}))

    def compute_slopes(self, name: str) -> np.ndarray:
        """Compute the true derivative in predictor `name` at each row."""
        step = _RELATIVE_STEP * self.sd[name]
        upper = self.compute_counterfactual_mean(name, self.frame[name] + step)
        lower = self.compute_counterfactual_mean(name, self.frame[name] - step)
        return (upper - lower) / (2 * step)


def _fit_ridge(features: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, np.ndarray]:
    """Return the intercept and coefficients of a ridge regression. `weights` are rescaled to a mean of 1."""
    feature_means = np.average(features, axis=0, weights=weights)
    centered = features - feature_means
    weighted = centered if weights is None else centered * (weights / weights.mean())[:, None]
    penalty = _PENALTY_PER_ROW * len(y) * np.eye(_FEATURE_COUNT)
    coefficients = np.linalg.solve(weighted.T @ centered + penalty, weighted.T @ y)
    return np.average(y, weights=weights) - feature_means @ coefficients, coefficients
