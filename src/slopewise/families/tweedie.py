"""The Tweedie family: a compound Poisson-gamma response with variance φ·μ^p, such as a claim total that may be zero.

The log density is log a(y, φ) + (y·μ^(1−p)/(1−p) − μ^(2−p)/(2−p))/φ, where a is a series (Dunn and Smyth, 2005).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import gammaln, logsumexp

from slopewise.data.rows import Chunk
from slopewise.families.family import Family, FittedRowsPass
from slopewise.families.histograms import MarginalHistograms
from slopewise.families.links import Log
from slopewise.families.response import Response

# The search range of p, inside the interval (1, 2) of the compound Poisson-gamma distributions.
_POWER_BOUNDS = 1.01, 1.99
# The series a(y, φ) is approximated from this many equally spaced terms.
_SERIES_TERM_COUNT = 24
# Those terms cover this many standard deviations of the term index on each side of the largest term.
_SERIES_HALF_WIDTH = 7.0
# The series is evaluated at no more than this many values of y, and interpolated between them.
_INTERPOLATION_NODE_COUNT = 48
# As p tends to 2 the distribution's shape depends on the exposure alone, which this exponent approximates.
_MAX_EXPOSURE_EXPONENT = 5.0


@dataclass(frozen=True)
class Tweedie(Family):
    """The Tweedie family. `power` is p, and `dispersion` is the φ of y / `response_mean`."""

    power: float = 1.5
    dispersion: float = 1.0

    name = "tweedie"
    exposure_suffix = "per unit of exposure"
    parameter_count = 2

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.power

    def validate_response(self, response: Response) -> Response:
        response.check_numeric()
        response.check_not_constant()
        response.check_no_invalid_rows(
            lambda chunk: chunk.y < 0, "but a Tweedie response is zero or more. Use family='gaussian'."
        )
        return response

    @property
    def has_event_count_weights(self) -> bool:
        return not self.link.has_units

    @cached_property
    def weight_normalizer(self) -> float:
        """The divisor of the working weights. Under the log link, a typical row's weight is `nonzero_fraction`."""
        weight = self._compute_weight_at_response_mean()
        return weight * self.mean_exposure / self.nonzero_fraction if self.has_event_count_weights else weight

    def format_parameter_note(self) -> str:
        return f"The Tweedie variance grows as the mean to the power {self.power:.2f}."

    @property
    def variance_power(self) -> float:
        return self.power

    @property
    def exposure_exponent(self) -> float:
        """1/(2 − p), since a row's expected number of gamma summands is proportional to exposure·μ^(2 − p)."""
        return min(1 / (2 - self.power), _MAX_EXPOSURE_EXPONENT)

    def _compute_marginal_histograms(self, mean: np.ndarray, chunk: Chunk) -> MarginalHistograms:
        """Compute the histograms of the rates. The power and the density assume one dispersion for all exposures."""
        return MarginalHistograms.from_rows(
            chunk.rate / self.response_mean, mean / self.response_mean, chunk.weights, reference_value=1.0
        )

    def estimate_parameters(self, sum_over_rows: FittedRowsPass) -> tuple[Tweedie, float]:
        histograms = sum_over_rows(self._compute_marginal_histograms)
        response_weights, y = histograms.compute_response_bin_averages()
        mean_weights, mean, observed_mean = histograms.compute_mean_bin_averages()

        def compute_negative_log_likelihood(parameters: np.ndarray) -> float:
            power, dispersion = parameters[0], np.exp(parameters[1])
            series_sum = response_weights @ _compute_log_series(y, power, dispersion)
            exponent_sum = mean_weights @ _compute_density_exponent(observed_mean, mean, power)
            return -(series_sum + exponent_sum / dispersion) / response_weights.sum()

        result = minimize(
            compute_negative_log_likelihood,
            [self.power, np.log(self.dispersion)],
            method="SLSQP",
            bounds=[_POWER_BOUNDS, (-20, 20)],
            options={"ftol": 1e-8},
        )
        power, log_dispersion = result.x.tolist()
        return replace(self, power=power, dispersion=float(np.exp(log_dispersion))), abs(power - self.power)

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        y, power = chunk.rate, self.power
        saturated_exponent = y ** (2 - power) / (1 - power) / (2 - power)
        return 2 * chunk.exposures * (saturated_exponent - _compute_density_exponent(y, mean, power))

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        scaled_y = chunk.rate / self.response_mean
        log_series = _compute_log_series(scaled_y, self.power, self.dispersion)
        exponent = _compute_density_exponent(scaled_y, mean / self.response_mean, self.power)
        # The point mass at zero has no Jacobian.
        log_jacobian = np.log(self.response_mean * chunk.exposures) * (scaled_y > 0)
        return log_series + exponent / self.dispersion - log_jacobian


def _compute_density_exponent(y: np.ndarray, mean: np.ndarray, power: float) -> np.ndarray:
    """Compute y·θ − κ(θ), the exponent of the density at unit dispersion."""
    return y * mean ** (1 - power) / (1 - power) - mean ** (2 - power) / (2 - power)


def _compute_log_series(y: np.ndarray, power: float, dispersion: float) -> np.ndarray:
    """Compute log a(y, φ), which is 0 at y = 0.

    For y > 0, a(y, φ) = Σⱼ zʲ / (j!·Γ(j·shape)) / y, where shape = (2 − p)/(p − 1) is that of the gamma summands.
    """
    shape = (2 - power) / (power - 1)
    log_y = np.log(y[y > 0])
    log_series = np.zeros(len(y))
    if not len(log_y):
        return log_series
    interpolate = len(log_y) > _INTERPOLATION_NODE_COUNT
    nodes = np.linspace(log_y.min(), log_y.max(), _INTERPOLATION_NODE_COUNT) if interpolate else log_y
    largest_term_index = np.exp((2 - power) * nodes) / (2 - power) / dispersion
    stride = np.ceil(2 * _SERIES_HALF_WIDTH * np.sqrt(largest_term_index / (1 + shape)) / _SERIES_TERM_COUNT)
    first_term_index = np.maximum(np.rint(largest_term_index - stride * _SERIES_TERM_COUNT / 2), 1)
    j = first_term_index[:, None] + stride[:, None] * np.arange(_SERIES_TERM_COUNT)
    log_z = (1 + shape) * np.log(largest_term_index) + shape * np.log(shape)
    log_sum = logsumexp(j * log_z[:, None] - gammaln(j + 1) - gammaln(j * shape), axis=1) + np.log(stride)
    # Only the smooth remainder is interpolated. The leading asymptotic term is evaluated exactly.
    remainder = log_sum - (1 + shape) * largest_term_index
    if interpolate:
        remainder = np.interp(log_y, nodes, remainder)
    leading_term = (1 + shape) * np.exp((2 - power) * log_y) / (2 - power) / dispersion
    log_series[y > 0] = remainder + leading_term - log_y
    return log_series


FAMILY = Tweedie(Log())
