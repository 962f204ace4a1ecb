"""A function of the predictors, given by a basis and its coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache
from slopewise.fitting.group_effects import GroupEffects
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.basis import Basis

type RowFunction = Callable[[Chunk], np.ndarray]


@dataclass(frozen=True)
class LinearPredictor:
    """η(x) = design(x)·`coefficients`, plus any fixed or random `effects` of groups."""

    basis: Basis
    coefficients: np.ndarray
    effects: GroupEffects | None = None

    @classmethod
    def from_zeros(cls, basis: AnovaBasis) -> Self:
        """Create the function whose coefficients and group effects are all zero."""
        zeros = [np.zeros((grouping.level_count, grouping.effects_per_level)) for grouping in basis.groupings]
        return cls(basis, np.zeros(basis.size), GroupEffects(basis.groupings, zeros) if zeros else None)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = self.basis.build_design(x, {}).matvec(self.coefficients)
        return values + self.effects(x) if self.effects else values

    def embed_in(self, basis: AnovaBasis) -> LinearPredictor | None:
        """Return the same function in `basis`, or None unless that holds all of this one's columns."""
        if basis is self.basis:
            return self
        if not isinstance(self.basis, AnovaBasis):
            return None
        source_columns, target_columns = basis.find_shared_columns(self.basis)
        if len(source_columns) < self.basis.size:
            return None
        coefficients = np.zeros(basis.size)
        coefficients[target_columns] = self.coefficients[source_columns]
        return LinearPredictor(basis, coefficients, self.effects)

    @property
    def flat_parameters(self) -> np.ndarray:
        """The coefficients followed by the group effects, as one vector."""
        return np.concatenate([self.coefficients, *map(np.ravel, self.effects.values if self.effects else ())])

    def replace_flat_parameters(self, parameters: np.ndarray) -> LinearPredictor:
        size = len(self.coefficients)
        effects = self.effects and self.effects.replace_flat_values(parameters[size:])
        return LinearPredictor(self.basis, parameters[:size], effects)

    @cached_property
    def evaluate(self) -> RowFunction:
        """The function that gives η on a chunk, cached for as long as the chunk is in memory."""
        # The cache holds a copy, since a reference cycle would keep its arrays until the next garbage collection.
        return ChunkCache(partial(_evaluate_on_chunk, LinearPredictor(self.basis, self.coefficients, self.effects)))


@dataclass(frozen=True)
class RowValuesPredictor:
    """A linear predictor that lies in no basis and is known only by its value at each row. It can start IRLS."""

    evaluate: RowFunction


type LinearizationPoint = LinearPredictor | RowValuesPredictor


def _evaluate_on_chunk(linear_predictor: LinearPredictor, chunk: Chunk) -> np.ndarray:
    return linear_predictor(chunk.x)
