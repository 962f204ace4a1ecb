"""The term types, one module each, and the ANOVA basis that combines them."""

from slopewise.terms.category import Category
from slopewise.terms.cyclic import Cyclic
from slopewise.terms.linear import Linear, Log
from slopewise.terms.shapes import Concave, Convex, Decreasing, Increasing
from slopewise.terms.smooth import Smooth, Trend
from slopewise.terms.spatial import Coordinate
from slopewise.terms.term import MainEffect

_MAIN_EFFECT_CLASSES = Smooth, Linear, Log, Category, Cyclic, Coordinate, Increasing, Decreasing, Convex, Concave
# The main effect classes by their `kind`, which is the name used in `terms=` and in saved models. A class whose
# `input_counts` exceed 1 is the marginal of a joint term.
TERM_CLASSES: dict[str, type[MainEffect]] = {term_class.kind: term_class for term_class in _MAIN_EFFECT_CLASSES}
_INTERNAL_TERM_CLASSES: dict[str, type[MainEffect]] = {Trend.kind: Trend}


def get_term_class(kind: str) -> type[MainEffect]:
    """Return the main effect class of a `kind`, including the internal kinds that `terms=` does not accept."""
    return _INTERNAL_TERM_CLASSES.get(kind) or TERM_CLASSES[kind]
