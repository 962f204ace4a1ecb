"""Response families and link functions: the mean as a function of the linear predictor η, and its distribution."""

from dataclasses import replace
from importlib import import_module

from slopewise.errors import InputError, format_quoted_list
lazy from slopewise.families.family import Family
lazy from slopewise.families.links import LINKS

# Each name has a module that defines FAMILY. Modules are imported on first use, to keep the command's start-up fast.
FAMILIES = ("gaussian", "binomial", "poisson", "negative-binomial", "gamma", "tweedie", "quantile", "cox")


def get_family(name: str) -> Family:
    """Return the family called `name`, with its default link and initial parameters."""
    if name not in FAMILIES:
        raise InputError(f"There is no family {name!r}. Choose from {format_quoted_list(FAMILIES)}.")
    return import_module(f"{__name__}.{name.replace('-', '_')}").FAMILY


def get_default_family(binary_response: bool) -> Family:
    return get_family("binomial" if binary_response else "gaussian")


def configure_family(family: Family, link: str | None, quantile: float | None) -> Family:
    """Return `family` with the user's `link` and `quantile`. A `link` of None keeps the family's link."""
    if link is not None and link not in family.link_names:
        raise InputError(
            f"The {family.name} family has no link {link!r}. Choose from {format_quoted_list(family.link_names)}."
        )
    return replace(family, link=LINKS[link or family.link.name]).with_quantile(quantile)
