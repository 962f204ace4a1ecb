"""Binned sufficient statistics for estimating a family's parameters, given the fitted means."""

from dataclasses import dataclass

import numpy as np

# Bins are equally spaced on the log scale, and 0.5% wide.
_BINS_PER_LOG_UNIT = 200
# Bins cover e⁻²⁰ to e²⁰ times the reference value. Values outside that range go to the end bins.
_MAX_LOG_RATIO = 20
_BIN_COUNT = 2 * _MAX_LOG_RATIO * _BINS_PER_LOG_UNIT + 1


@dataclass(frozen=True)
class MarginalHistograms:
    """Weighted histograms of the response y and of the fitted mean μ, which can be added across chunks."""

    # Σw and Σwy in each bin of y, of shape (2, bin count).
    by_response: np.ndarray
    # Σw, Σwμ and Σwy in each bin of μ, of shape (3, bin count).
    by_mean: np.ndarray

    @classmethod
    def from_rows(
        cls, y: np.ndarray, mean: np.ndarray, weights: np.ndarray, reference_value: float
    ) -> MarginalHistograms:
        return cls(
            _sum_by_log_bin(y / reference_value, weights, weights * y),
            _sum_by_log_bin(mean / reference_value, weights, weights * mean, weights * y),
        )

    def __add__(self, other: MarginalHistograms) -> MarginalHistograms:
        return MarginalHistograms(self.by_response + other.by_response, self.by_mean + other.by_mean)

    def compute_response_bin_averages(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the total weight and the average y of each non-empty bin of y."""
        weights, y_sums = self.by_response[:, self.by_response[0] > 0]
        return weights, y_sums / weights

    def compute_mean_bin_averages(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute the total weight, the average μ and the average y of each non-empty bin of μ."""
        weights, mean_sums, y_sums = self.by_mean[:, self.by_mean[0] > 0]
        return weights, mean_sums / weights, y_sums / weights


def _sum_by_log_bin(ratios: np.ndarray, *summands: np.ndarray) -> np.ndarray:
    """Sum each of `summands` within the bins of log(`ratios`). The result has one row per summand."""
    log_ratios = np.log(np.maximum(ratios, np.exp(-_MAX_LOG_RATIO))).clip(None, _MAX_LOG_RATIO)
    bin_indices = np.rint((log_ratios + _MAX_LOG_RATIO) * _BINS_PER_LOG_UNIT).astype(np.intp)
    return np.array([np.bincount(bin_indices, summand, _BIN_COUNT) for summand in summands])
