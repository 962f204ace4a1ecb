"""Point masses of a response, such as zero, and the quantiles that they make constant."""

from dataclasses import dataclass

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.errors import InputError
from slopewise.families.quantile import Quantile
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.training import TrainingData

# By default, a value is a point mass if it has this probability.
_MIN_PROBABILITY = 0.2
# It must also occur this often in the profile's sample.
_MIN_SAMPLE_COUNT = 5


@dataclass(frozen=True)
class PointMass:
    """A `value` of the response with its `probability`, and the probability of the values below it."""

    value: float
    probability: float
    probability_below: float

    def contains_quantile(self, level: float) -> bool:
        return self.probability_below < level <= self.probability_below + self.probability


def find_point_masses(training: TrainingData, min_probability: float = _MIN_PROBABILITY) -> list[PointMass]:
    """List the point masses, largest first. The profile's sample gives the candidates, and a pass their sizes."""
    sample = training.profile.sample
    values, value_indices, counts = np.unique(sample.y, return_inverse=True, return_counts=True)
    is_frequent = np.bincount(value_indices, sample.weights) > min_probability / 2 * sample.weights.sum()
    values = values[is_frequent & (counts >= _MIN_SAMPLE_COUNT)]
    if not len(values):
        return []

    def sum_weights_at_and_below(chunk: Chunk) -> np.ndarray:
        return np.array([[chunk.weights @ (chunk.y == value), chunk.weights @ (chunk.y < value)] for value in values])

    probabilities = training.rows.map_reduce(sum_weights_at_and_below) / training.profile.total_weight
    masses = map(PointMass, values, *probabilities.T, strict=True)
    return sorted((mass for mass in masses if mass.probability >= min_probability), key=lambda mass: -mass.probability)


def check_quantile_varies(fit: Fit, training: TrainingData, family: Quantile) -> None:
    """Refuse a quantile inside a point mass, unless `fit` has a lower AIC than that constant.

    Such a quantile is constant, while the smoothed loss follows the mass's probability and finds false slopes.
    """
    for mass in find_point_masses(training, min(family.tail_probability, _MIN_PROBABILITY)):
        if not mass.contains_quantile(family.level):
            continue
        if _compute_log_likelihood_gain(fit, family, mass.value) <= fit.solution.edf:
            mean_family = "family='tweedie'" if mass.value == mass.probability_below == 0 else "the default family"
            raise InputError(
                f"{training.response.name!r} is {mass.value:g} in {mass.probability:.0%} of the rows, and no smooth "
                f"function follows its {family.level:g} quantile better than that constant. Ask for a quantile "
                f"{_format_levels_outside(mass)}, or for the mean with {mean_family}."
            )


def _compute_log_likelihood_gain(fit: Fit, family: Quantile, constant: float) -> float:
    """Compute the asymmetric Laplace log likelihood of `fit`, minus that of `constant`."""

    def sum_losses(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        fitted = fit.working_model.center + fit.linear_predictor.evaluate(chunk)
        predictions = np.full(len(chunk), constant), fitted
        return np.array([chunk.weights @ family.compute_deviance(values, chunk) for values in predictions])

    constant_loss, fit_loss = fit.map_reduce(sum_losses) + 1e-300
    return float(fit.noise.row_count * np.log(constant_loss / fit_loss))


def _format_levels_outside(mass: PointMass) -> str:
    low = np.floor(100 * mass.probability_below) / 100
    high = np.ceil(100 * (mass.probability_below + mass.probability) - 1e-6) / 100
    options = []
    if low > 0:
        options.append(f"below {low:g}")
    if high < 1:
        options.append(f"above {high:g}")
    return " or ".join(options) or "nearer 0 or 1"
