"""Fixed and random effects: an intercept per level of a grouping factor, and optional random curves."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.term import MainEffect

# The maximum number of marginal functions in a level's random curve.
_MAX_CURVE_FUNCTIONS = 11


@dataclass(frozen=True, eq=False)
class Grouping:
    """The effects of the grouping factor at index `column`.

    Each level has an intercept, which is unpenalized if `is_fixed` and otherwise random, and a random curve in each of
    the `curve_predictors`.
    """

    column: int
    is_fixed: bool
    curve_predictors: tuple[int, ...] = ()
    level_count: int = 0
    # Whether each level lies within one cluster.
    is_nested: bool = False
    # The number of intercepts that are aliased with those of other groupings.
    aliased_count: int = 0
    # The levels whose rows are not fitted exactly by an unpenalized intercept.
    informative_mask: np.ndarray = field(default_factory=lambda: np.ones(0, bool))
    # For each curve predictor, its main effect and those of its functions that span a level's random curve.
    curves: Mapping[int, tuple[MainEffect, np.ndarray]] = field(default_factory=dict)

    def with_main_effects(self, main_effects: Mapping[int, MainEffect]) -> Grouping:
        """Return the grouping with its random curves spanned by the smoothest functions of `main_effects`."""
        curves = {
            j: (main_effects[j], main_effects[j].marginal_functions[:, :_MAX_CURVE_FUNCTIONS])
            for j in self.curve_predictors
        }
        return replace(self, curves=curves)

    @cached_property
    def curve_slices(self) -> dict[int, slice]:
        """Each curve's coefficients within a level's vector of effects. The intercept is at index 0."""
        edges = np.cumsum([1, *(functions.shape[1] for _, functions in self.curves.values())]).tolist()
        return {j: slice(edges[k], edges[k + 1]) for k, j in enumerate(self.curves)}

    @property
    def effects_per_level(self) -> int:
        """The number of effects per level."""
        return 1 + sum(functions.shape[1] for _, functions in self.curves.values())

    @property
    def roughness_ranks(self) -> list[np.ndarray]:
        """For each curve, the roughness ranks of its functions: 1 for the linear function."""
        return [term.get_roughness_ranks(functions.shape[1]) for term, functions in self.curves.values()]

    def get_level_codes(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.column].astype(np.intp)

    def build_effect_design(self, x: np.ndarray, orders: DerivativeOrders | None = None) -> np.ndarray:
        """Build the level effects' design, or its derivative `orders`, of shape (len(x), effects_per_level)."""
        orders = orders or {}
        design = np.zeros((len(x), self.effects_per_level))
        design[:, 0] = 0.0 if orders else 1.0
        for j, (term, functions) in self.curves.items():
            if orders.keys() <= {j}:
                design[:, self.curve_slices[j]] = term.evaluate_functions(x[:, j], functions, orders.get(j, 0))
        return design
