"""The negative binomial family: counts with variance μ + μ²/size."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import betaln, digamma, rel_entr

from slopewise.data.rows import Chunk
from slopewise.families.family import FittedRowsPass
from slopewise.families.histograms import MarginalHistograms
from slopewise.families.links import Log
from slopewise.families.poisson import Poisson

# The bounds of `size`, as multiples of the mean count. At the upper bound the distribution is practically Poisson.
_RELATIVE_SIZE_BOUNDS = 1e-9, 1e4


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    size: float = 3.0

    name = "negative-binomial"
    parameter_count = 1

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + mean**2 / self.size

    def compute_row_variance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        return mean + chunk.exposures * mean**2 / self.size

    def format_parameter_note(self) -> str:
        return f"The negative binomial's size is {self.size:.3g}."

    def _compute_marginal_histograms(self, mean: np.ndarray, chunk: Chunk) -> MarginalHistograms:
        return MarginalHistograms.from_rows(chunk.y, mean * chunk.exposures, chunk.weights, reference_value=1e4)

    def estimate_parameters(self, sum_over_rows: FittedRowsPass) -> tuple[NegativeBinomial, float]:
        histograms = sum_over_rows(self._compute_marginal_histograms)
        response_weights, y = histograms.compute_response_bin_averages()
        mean_weights, mean, observed_mean = histograms.compute_mean_bin_averages()

        def compute_size_score(log_size: float) -> float:
            """Compute the derivative of the log likelihood with respect to the size."""
            size = np.exp(log_size)
            mean_terms = mean_weights @ ((mean - observed_mean) / (size + mean) - np.log1p(mean / size))
            return response_weights @ (digamma(y + size) - digamma(size)) + mean_terms

        mean_count = mean_weights @ mean / mean_weights.sum()
        min_log_size, max_log_size = np.log(_RELATIVE_SIZE_BOUNDS) + np.log(mean_count)
        if compute_size_score(max_log_size) >= 0:
            log_size = max_log_size
        elif compute_size_score(min_log_size) <= 0:
            log_size = min_log_size
        else:
            log_size = brentq(compute_size_score, min_log_size, max_log_size)
        size = float(np.exp(log_size))
        variance_change = abs(np.log((1 + mean_count / size) / (1 + mean_count / self.size)))
        return replace(self, size=size), variance_change

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        y = chunk.y
        expected = mean * chunk.exposures
        return 2 * (rel_entr(y, expected) - (y + self.size) * np.log1p((y - expected) / (expected + self.size)))

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        y = chunk.y
        odds = mean * chunk.exposures / self.size
        return y * np.log(odds) - (y + self.size) * np.log1p(odds) - betaln(y + 1, self.size) - np.log(y + self.size)


FAMILY = NegativeBinomial(Log())
