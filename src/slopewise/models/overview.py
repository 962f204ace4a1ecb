"""The statistics in a model's summary that need the training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.fitting.training import TrainingData
from slopewise.models.shares import estimate_variance_shares
from slopewise.models.surface import Surface
from slopewise.models.targets import get_target
from slopewise.results.text import format_column_name


@dataclass(frozen=True)
class FitOverview:
    """Goodness of fit and variance shares, computed on the training rows or a sample of them.

    `explained` and `error` are those of the target's `GoodnessOfFit`.
    `shares` has each predictor's share of the explained variation. `missing` has the (name, count) of each column with
    missing values, in descending order of count.
    """

    explained: float
    error: float
    shares: tuple[float, ...]
    missing: tuple[tuple[str, int], ...]

    @classmethod
    @limit_blas_to_one_thread()
    def from_surface(
        cls,
        surface: Surface,
        training: TrainingData,
        collinear_sets: Sequence[tuple[int, ...]],
        get_explained_deviance: Callable[[], float],
    ) -> FitOverview:
        sample = training.profile.sample
        fitted = surface.evaluate(sample.x, {}).value
        goodness = get_target(training.family).measure_goodness_of_fit(sample, fitted, get_explained_deviance)
        averaging_weights = training.family.compute_averaging_weights(sample)
        shares = estimate_variance_shares(surface, sample.x, averaging_weights, fitted, collinear_sets)
        missing = tuple((format_column_name(name), count) for name, count in training.missing)
        return cls(goodness.explained, goodness.error, tuple(shares.tolist()), missing)
