"""Generate each family's response from its true mean by inversion, so that dependent rows keep their marginals."""

import numpy as np
from scipy import special, stats

from benchmarks.sweep.scenarios import Scenario

# Each link function and its inverse.
LINK_FUNCTIONS = {
    "identity": (lambda mean: mean, lambda eta: eta),
    "log": (np.log, np.exp),
    "logit": (special.logit, special.expit),
    "probit": (special.ndtri, special.ndtr),
    "cloglog": (lambda mean: np.log(-np.log1p(-mean)), lambda eta: -np.expm1(-np.exp(eta))),
    "inverse": (np.reciprocal, np.reciprocal),
    "sqrt": (np.sqrt, np.square),
}
# The fraction of rows with an event or a non-zero value in a sparse response.
SPARSE_EVENT_FRACTION = 0.04
# In a small table, that fraction is raised until this many events are expected.
MIN_EXPECTED_EVENTS = 12
# The variance power of the compound Poisson-gamma responses.
TWEEDIE_POWER = 1.5


def compute_event_fraction(scenario: Scenario) -> float:
    """Compute the typical fraction of rows with an event in a sparse scenario."""
    return max(SPARSE_EVENT_FRACTION, MIN_EXPECTED_EVENTS / scenario.row_count)


def compute_baseline_mean(scenario: Scenario) -> float:
    """Compute the mean (for Cox, the relative hazard) of a row with no effects."""
    sparse = scenario.noise == "sparse"
    if scenario.family == "binomial":
        return compute_event_fraction(scenario) if sparse else 0.35
    if scenario.family in ("poisson", "negative-binomial"):
        return compute_event_fraction(scenario) if sparse else 3.0
    return 1.0 if scenario.family == "cox" else 10.0


def generate_response(
    scenario: Scenario,
    mean: np.ndarray,
    uniform: np.ndarray,
    exposure: np.ndarray,
    noise_scale: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return y and, for Cox, the event. `uniform` holds each row's probability integral transform."""
    family = scenario.family
    baseline = compute_baseline_mean(scenario)
    sparse = scenario.noise == "sparse"
    if family == "binomial":
        return stats.binom.ppf(uniform, exposure, mean), None
    if family == "poisson":
        return stats.poisson.ppf(uniform, mean * exposure), None
    if family == "negative-binomial":
        size = 0.5 if sparse else 2.0
        return stats.nbinom.ppf(uniform, size, size / (size + mean * exposure)), None
    if family == "gamma":
        shape = 0.7 if scenario.noise == "skewed" else 5.0
        return mean * stats.gamma.ppf(uniform, shape) / shape, None
    if family == "cox":
        time = -np.log(uniform) / mean
        censoring = rng.exponential(compute_event_fraction(scenario) if sparse else 2.0, len(mean))
        return np.minimum(time, censoring), time <= censoring
    if family == "tweedie" or sparse:
        rate = (compute_event_fraction(scenario) if sparse else 1.5) * (mean / baseline) ** (2 - TWEEDIE_POWER)
        claim_counts = stats.poisson.ppf(uniform, rate * exposure)
        return rng.gamma(claim_counts * (2 - TWEEDIE_POWER) / (TWEEDIE_POWER - 1)) * mean / rate, None
    errors = stats.gamma(2.0) if scenario.noise == "skewed" else stats.norm()
    center = errors.ppf(scenario.quantile) if family == "quantile" else errors.mean()
    return mean + 3.0 * noise_scale * (errors.ppf(uniform) - center) / errors.std(), None
