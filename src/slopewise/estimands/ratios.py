"""Differences and ratios between two means."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slopewise.covariance.estimates import Estimates
from slopewise.errors import InputError
from slopewise.families import get_family
from slopewise.models.model import Model

# A lower bound on a mean, which keeps its link finite.
_MIN_MEAN = 1e-80
# A bound on exponents. The exponential of a double overflows above about 709.
_MAX_EXPONENT = 700


def get_link_ratio_name(model: Model) -> str:
    """Return what exp(change in η) is a ratio of: "odds", "rate", "hazard" or "mean", or "" if it is not a ratio."""
    return model.description.target.get_ratio_name(get_family(model.description.family), model.main_surface.link)


def format_comparison_title(model: Model, ratio: bool) -> str:
    """Format the title of a difference or a `ratio`. Raise `InputError` if the model's scale has no ratio."""
    if not ratio:
        return f"Average change in {model.description.response}"
    if model.description.is_response_scale:
        return f"Ratio of mean {model.description.response}"
    name = get_link_ratio_name(model)
    if not name:
        raise InputError(
            f"A change on the {model.main_surface.link.scale_name} scale is no ratio. Use scale='response'."
        )
    return "Ratio of means" if name == "mean" else f"{name.capitalize()} ratio"


def inflate_sparse_mean_errors(model: Model, means: Estimates) -> Estimates:
    """Inflate the errors of means that are based on few events, so that their differences can have Wald intervals.

    A mean that is estimated as zero has no error by the delta method. With v its variance on the link scale, about
    1/events, its variance is multiplied by 1 + 8v²/(1 + v). For one event, that gives the exact Poisson upper limit.
    """
    link = model.main_surface.link
    description = model.description
    if link.has_units or description.get_bounds(difference=False)[0] < 0:
        return means
    clipped_means = means.value.clip(_MIN_MEAN, description.mean_bounds[1] * (1 - 1e-15))
    link_variance = (means.se / link.compute_mean(link(clipped_means), 1)) ** 2
    # A Tweedie model's event size shrinks with its mean, but unobserved events would have had the typical size.
    typical_mean = link.compute_mean(np.asarray(model.main_surface.intercept))
    size_ratio = np.maximum(typical_mean / clipped_means, 1.0) ** (description.variance_power - 1)
    inflation = np.sqrt(1 + 8 * (size_ratio * link_variance) ** 2 / (1 + link_variance))
    return replace(means, loadings=means.loadings * inflation[:, None])


def compare_means(model: Model, before: Estimates, after: Estimates, ratio: bool) -> Estimates:
    """Estimate `after` − `before` or, for a `ratio`, its logarithm. On the link scale the two are the same."""
    if not ratio or not model.description.is_response_scale:
        return inflate_sparse_mean_errors(model, after) - inflate_sparse_mean_errors(model, before)
    min_mean = min(before.value.min(), after.value.min())
    if min_mean <= 0:
        raise InputError(
            f"A ratio needs means above zero, and {model.description.response} is {min_mean:.3g} here. "
            "Ask for the difference, or fit with a log link."
        )
    return after.transform_to_log() - before.transform_to_log()


def exponentiate_clipped(log_values: Sequence[float] | Sequence[np.ndarray]) -> np.ndarray:
    """Compute exp(`log_values`), with the exponents clipped so that the result is finite and positive."""
    return np.exp(np.clip(np.asarray(log_values), -_MAX_EXPONENT, _MAX_EXPONENT))
