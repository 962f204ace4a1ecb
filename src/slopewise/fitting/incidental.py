"""Correct the bias that a free constant for each of many small levels gives log-odds and log hazards.

With T rows a level, maximum likelihood inflates every other effect by about T/(T − 1), however many levels there are.
The factor that undoes this is estimated by the conditional likelihood, from which the levels' constants cancel.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import minimize_scalar

from slopewise.data.rows import Chunk
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.group_effects import MAX_POSTERIOR_VARIANCE

# The factor's prior has the mean 1 − 1/T and this many times 1/T as its SD. It matters only for weak effects.
_RELATIVE_PRIOR_SD = 0.5
_FACTOR_BOUNDS = 0.05, 1.0
_MAX_ITERATIONS = 200
# The longest step of a level's constant, in η.
_MAX_STEP = 1.0
# The iteration ends at a step of this many squared standard errors.
_TOLERANCE = 0.01


@dataclass(frozen=True)
class LevelRows:
    """The rows of `fit`, sorted by the level of `column` and then by decreasing y. `eta` is the fitted η.

    Each of the `levels` has the rows from one of `edges` to the next.
    """

    fit: Fit
    column: int
    rows: Chunk
    eta: np.ndarray
    levels: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_fit(cls, fit: Fit, column: int) -> LevelRows:
        def extract_level_and_eta(fit: PortableFit, chunk: Chunk) -> list[Chunk]:
            eta = fit.working_model.center + fit.linear_predictor.evaluate(chunk)
            return [replace(chunk, x=np.column_stack([chunk.x[:, column], eta]))]

        rows = Chunk.concatenate(fit.map_reduce(extract_level_and_eta))
        rows = rows.take_rows(np.lexsort([-rows.y, rows.x[:, 0]]))
        levels, starts = np.unique(rows.x[:, 0].astype(np.intp), return_index=True)
        return cls(fit, column, rows, rows.x[:, 1], levels, np.append(starts, len(rows)))

    def sum_levels(self, values: np.ndarray) -> np.ndarray:
        """Sum the rows' `values` within each level."""
        return np.add.reduceat(values, self.edges[:-1])

    def expand_to_rows(self, level_values: np.ndarray) -> np.ndarray:
        """Return each row's value, given each level's."""
        return level_values.repeat(np.diff(self.edges))

    def estimate_bias_factor(self, leverages: Mapping[int, float]) -> float:
        """Estimate the ratio of the true effects in η to the fitted ones. `leverages` is 1/T for each set of levels."""
        family, leverage = self.fit.working_model.family, leverages[self.column]
        level_means = self.expand_to_rows(self.sum_levels(self.eta) / np.diff(self.edges))

        def compute_loss(factor: float) -> float:
            eta = level_means + factor * (self.eta - level_means)
            log_prior = -(((factor - 1 + leverage) / (_RELATIVE_PRIOR_SD * leverage)) ** 2) / 2
            return -family.compute_conditional_log_likelihood(eta, self.rows, self.edges) - log_prior

        factor = minimize_scalar(compute_loss, bounds=_FACTOR_BOUNDS, options={"xatol": 1e-5}).x
        # Any smaller sets of levels get the first-order correction.
        return float(factor * np.prod([1 - other for column, other in leverages.items() if column != self.column]))

    def estimate_constants(self, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and variance of each level's constant in η = `offset` + constant.

        Free constants are infinite for a level whose outcome never varies, and then say nothing of its mean. So they
        get a normal prior about a line in the level's mean `offset` (Mundlak, 1978), fitted by empirical Bayes.
        """
        working_model, counts = self.fit.working_model, np.diff(self.edges)
        design = np.column_stack([np.ones(len(counts)), self.sum_levels(offset) / counts])

        def linearize_levels(constants: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return each level's information and its working estimate, averaged over its posterior."""
            integrated = replace(
                working_model,
                random_effect_variance=lambda _: self.expand_to_rows(np.minimum(variances, MAX_POSTERIOR_VARIANCE)),
            )
            weight, response = integrated.compute_working_weights_and_response(
                self.rows, offset + self.expand_to_rows(constants) - working_model.center
            )
            assert weight is not None
            information = self.sum_levels(weight)
            return information, self.sum_levels(weight * (response + working_model.center - offset)) / information

        means, variances, prior_variance = working_model.center - design[:, 1], np.zeros(len(counts)), 1.0
        for _ in range(_MAX_ITERATIONS):
            information, estimates = linearize_levels(means, variances)
            sqrt_weights = (prior_variance + 1 / information) ** -0.5
            prior_means = design @ np.linalg.lstsq(design * sqrt_weights[:, None], estimates * sqrt_weights)[0]
            variances = 1 / (information + 1 / prior_variance)
            change = prior_means + variances * information * (estimates - prior_means) - means
            means = means + change.clip(-_MAX_STEP, _MAX_STEP)
            if change**2 @ information < _TOLERANCE:
                break
            prior_variance = (np.sum((means - prior_means) ** 2) + 1) / (variances @ information + 1)
        return means, variances
