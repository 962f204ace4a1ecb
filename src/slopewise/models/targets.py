"""Targets: the quantity that a fitted surface estimates, and how estimands and summaries treat it.

A family names its target. Packages above `models` use the target, and never test which family they have.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, override

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.families.family import Family
from slopewise.families.links import LINKS, RATIO_NAMES, Link
from slopewise.inference.concordance import compute_concordance_index
from slopewise.models.surface import Surface
from slopewise.results.text import format_number, format_share


class GoodnessOfFit(NamedTuple):
    """A measure `explained` that is 0 for a constant and 1 for a perfect fit, and the RMSE `error` where it applies."""

    explained: float
    error: float = np.nan


class Target(ABC):
    """What a surface estimates."""

    # Whether the surface can be put on the response's scale. If not, only its differences on the link scale exist.
    has_response_scale: ClassVar[bool] = True

    @abstractmethod
    def measure_goodness_of_fit(
        self, sample: Chunk, fitted: np.ndarray, get_explained_deviance: Callable[[], float]
    ) -> GoodnessOfFit:
        """Measure how well the `fitted` values describe the training rows in `sample`."""

    @abstractmethod
    def format_goodness_of_fit(self, goodness: GoodnessOfFit, response_name: str, is_binary: bool) -> str:
        """Return the summary's sentence on `goodness`."""

    def get_ratio_name(self, family: Family, link: Link) -> str:
        """Return what exp(change in η) is a ratio of, such as "odds", or "" if it is not a ratio."""
        name = RATIO_NAMES.get(link.name, "")
        is_unbounded_count = family.response_resolution and family.mean_bounds[1] > 1
        return "rate" if name == "mean" and is_unbounded_count else name

    def make_elasticity_surface(self, surface: Surface, response_name: str) -> tuple[Surface, str]:
        """Return the surface whose elasticities are reported, and its name."""
        return surface, response_name

    def format_residual_check(self, residuals: np.ndarray, weights: np.ndarray) -> str:
        """Return a sentence that replaces the report's residual plots, or "" if the residuals should average zero."""
        return ""


class MeanTarget(Target):
    """The conditional mean of the response."""

    @override
    def measure_goodness_of_fit(
        self, sample: Chunk, fitted: np.ndarray, get_explained_deviance: Callable[[], float]
    ) -> GoodnessOfFit:
        """Compute R² and the RMSE."""
        # A rate's precision is proportional to its exposure.
        weights = sample.weights if sample.exposure is None else sample.weights * sample.exposure
        centered = sample.rate - np.average(sample.rate, weights=weights)
        total_variance = float(np.average(centered**2, weights=weights))
        mean_squared_error = float(np.average((sample.rate - fitted) ** 2, weights=weights))
        r_squared = max(1 - mean_squared_error / total_variance, 0.0) if total_variance else 0.0
        return GoodnessOfFit(r_squared, mean_squared_error**0.5)

    @override
    def format_goodness_of_fit(self, goodness: GoodnessOfFit, response_name: str, is_binary: bool) -> str:
        name = "the outcome" if is_binary else response_name
        error_text = ""
        if not is_binary and goodness.explained < 1 - 1e-9:
            error_text = f", with a root mean squared error of {format_number(goodness.error)}"
        explained = format_share(goodness.explained)
        return f"The fit explains {explained} of the variance of {name} in these rows{error_text}."


class QuantileTarget(Target):
    """A conditional quantile of the response."""

    @override
    def measure_goodness_of_fit(
        self, sample: Chunk, fitted: np.ndarray, get_explained_deviance: Callable[[], float]
    ) -> GoodnessOfFit:
        """Compute the relative reduction in the check loss."""
        return GoodnessOfFit(max(get_explained_deviance(), 0.0))

    @override
    def format_goodness_of_fit(self, goodness: GoodnessOfFit, response_name: str, is_binary: bool) -> str:
        return f"In these rows the fit has {format_share(goodness.explained)} less quantile loss than a constant."

    @override
    def format_residual_check(self, residuals: np.ndarray, weights: np.ndarray) -> str:
        return f"{np.average(residuals < 0, weights=weights):.1%} of the rows lie below the fitted quantile."


class LogHazardTarget(Target):
    """The log hazard, up to an unknown function of time."""

    has_response_scale = False

    @override
    def measure_goodness_of_fit(
        self, sample: Chunk, fitted: np.ndarray, get_explained_deviance: Callable[[], float]
    ) -> GoodnessOfFit:
        """Compute Somers' D, which is 2c − 1 for the concordance c."""
        assert sample.event is not None
        is_event = sample.event == sample.event.max()
        return GoodnessOfFit(2 * compute_concordance_index(fitted, sample.y, is_event, sample.weights) - 1)

    @override
    def format_goodness_of_fit(self, goodness: GoodnessOfFit, response_name: str, is_binary: bool) -> str:
        return f"The fit has a concordance of {(goodness.explained + 1) / 2:.2f} in these rows, where 0.5 is chance."

    @override
    def get_ratio_name(self, family: Family, link: Link) -> str:
        return "hazard"

    @override
    def make_elasticity_surface(self, surface: Surface, response_name: str) -> tuple[Surface, str]:
        return surface.make_view(link=LINKS["log"]), "the hazard"


_TARGETS: dict[str, Target] = {"mean": MeanTarget(), "quantile": QuantileTarget(), "log hazard": LogHazardTarget()}


def get_target(family: Family) -> Target:
    return _TARGETS[family.target_name]
