"""The basis of a multi-index model: a function of a few linear combinations (scores) of the predictors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import ClassVar

import numpy as np

from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.bases.basis import Basis, DerivativeOrders


@dataclass(frozen=True)
class Projection:
    """The map from predictors to the scores z = components @ (u − mean).

    Input k of u is the predictor `predictor_indices[k]` if `indicator_levels[k]` is NaN. Otherwise that predictor is
    categorical, and the input is the indicator of that level.
    """

    predictor_indices: np.ndarray
    indicator_levels: np.ndarray
    mean: np.ndarray
    components: np.ndarray

    def encode_centered_inputs(self, x: np.ndarray) -> np.ndarray:
        """Compute u − mean for each row of `x`."""
        values = x[:, self.predictor_indices]
        return np.where(np.isnan(self.indicator_levels), values, values == self.indicator_levels) - self.mean

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        return np.asfortranarray(self.encode_centered_inputs(x) @ self.components.T)


@dataclass(frozen=True)
class ProjectedBasis:
    """The composition of `score_basis` with `projection`, as functions of the predictors."""

    score_basis: Basis
    projection: Projection

    @property
    def size(self) -> int:
        return self.score_basis.size

    def build_derivative_directions(self, orders: DerivativeOrders) -> list[np.ndarray]:
        """Return a direction in the inputs u for each differentiation in `orders`."""
        predictor_indices = self.projection.predictor_indices
        return [(predictor_indices == index).astype(float) for index in Counter(orders).elements()]

    def evaluate_directional_derivative(
        self, scores: np.ndarray, directions: Sequence[np.ndarray], score_indices: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Evaluate the basis at `scores`, differentiated by the chain rule along each of the input `directions`.

        It is also differentiated with respect to each score in `score_indices`.
        """
        score_directions = [self.projection.components @ direction for direction in directions]
        multipliers: Counter[tuple[int, ...]] = Counter()
        for indices in product(range(scores.shape[1]), repeat=len(directions)):
            entries = [direction[k] for direction, k in zip(score_directions, indices, strict=True)]
            multipliers[tuple(sorted(indices + score_indices))] += np.prod(entries)
        terms = (
            multiplier * self.score_basis.build_design(scores, Counter(key)).to_matrix()
            for key, multiplier in multipliers.items()
        )
        return sum(terms)  # type: ignore[return-value]


@dataclass(frozen=True)
class IndexBasis:
    """The projected basis, then the derivative of the fitted function with respect to each entry of the components.

    The fitted function has `fitted_coefficients` in the projected basis. The added columns propagate the uncertainty of
    the components to every derivative.
    """

    projected_basis: ProjectedBasis
    fitted_coefficients: np.ndarray
    kind: ClassVar[str] = "index"

    @cached_property
    def size(self) -> int:
        return self.projected_basis.size + self.projected_basis.projection.components.size

    def build_design(self, x: np.ndarray, orders: DerivativeOrders) -> BlockSparseDesign:
        projection = self.projected_basis.projection
        inputs = projection.encode_centered_inputs(x)
        scores = projection.compute_scores(x)
        directions = self.projected_basis.build_derivative_directions(orders)
        evaluate_derivative = partial(self.projected_basis.evaluate_directional_derivative, scores)
        columns = [evaluate_derivative(directions)]
        for k in range(scores.shape[1]):
            # With g the fitted function, ∂g/∂components[k] = inputs·∂g/∂zₖ. Differentiate that by the product rule.
            jacobian = inputs * (evaluate_derivative(directions, (k,)) @ self.fitted_coefficients)[:, None]
            for i, direction in enumerate(directions):
                other_directions = directions[:i] + directions[i + 1 :]
                jacobian += np.outer(evaluate_derivative(other_directions, (k,)) @ self.fitted_coefficients, direction)
            columns.append(jacobian)
        return BlockSparseDesign.from_matrix(np.hstack(columns))
