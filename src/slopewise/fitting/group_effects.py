"""Fixed and random effects at the rows: their values, their leverage, and designs residualized on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from slopewise.data.rows import Chunk, ChunkCache
from slopewise.linalg.absorption import Absorption
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.groups import Grouping

# Leverage is capped here, since a row that is alone in its level has no residual to inflate.
_MAX_LEVERAGE = 0.8
# Three-point quadrature cannot integrate over a wider posterior than this.
MAX_POSTERIOR_VARIANCE = 4.0

# A grouping, and a covariance matrix for each of its levels' effects.
type _LevelCovariances = tuple[Grouping, np.ndarray]


@dataclass(frozen=True)
class GroupEffects:
    """The `values` of each grouping's effects, with a row for each level."""

    groups: Sequence[Grouping]
    values: Sequence[np.ndarray]

    def __call__(self, x: np.ndarray, orders: DerivativeOrders | None = None) -> np.ndarray:
        """Evaluate the sum of the effects at each row of `x`, or its derivative of these `orders`."""
        total = np.zeros(len(x))
        for grouping, values in zip(self.groups, self.values, strict=True):
            total += np.einsum("ij,ij->i", grouping.build_effect_design(x, orders), values[grouping.get_level_codes(x)])
        return total

    def replace_flat_values(self, flat_values: np.ndarray) -> GroupEffects:
        """Return the effects with other values, given as one vector."""
        parts = np.split(flat_values, np.cumsum([values.size for values in self.values])[:-1])
        reshaped = [part.reshape(values.shape) for part, values in zip(parts, self.values, strict=True)]
        return GroupEffects(self.groups, reshaped)


@dataclass(frozen=True)
class AbsorbedGroups:
    """The penalized regression of a design and its response on the effects of these `groups`."""

    groups: Sequence[Grouping]
    absorption: Absorption

    def compute_effects(self, coefficients: np.ndarray) -> GroupEffects:
        """Compute the group effects that are optimal for the design's `coefficients`."""
        return GroupEffects(self.groups, self.absorption.compute_group_effects(coefficients))

    def predict_response(self, x: np.ndarray) -> np.ndarray:
        """Predict the working response from the group effects alone."""
        return GroupEffects(self.groups, [table[..., -1] for table in self.absorption.projection_coefficients])(x)

    def residualize_design(self, design: BlockSparseDesign, x: np.ndarray) -> BlockSparseDesign:
        """Subtract from `design`, at the rows `x`, its projection on the group effects."""
        matrix = design.to_matrix()
        for grouping, table in zip(self.groups, self.absorption.projection_coefficients, strict=True):
            coefficients = table.take(grouping.get_level_codes(x), axis=0)[..., :-1]
            if grouping.effects_per_level == 1:
                matrix -= coefficients[:, 0]
            else:
                matrix -= np.einsum("ij,ijk->ik", grouping.build_effect_design(x), coefficients)
        return BlockSparseDesign.from_matrix(matrix)

    def compute_posterior_variances(self, variance: float) -> dict[int, np.ndarray]:
        """Compute the posterior covariance of each level's effects, by set, for the sets with random intercepts."""
        return {
            set_index: variance * self.absorption.conditional_covariances[set_index]
            for set_index, grouping in enumerate(self.groups)
            if not grouping.is_fixed
        }

    def make_random_effect_variance_function(
        self, variances: dict[int, np.ndarray]
    ) -> Callable[[Chunk], np.ndarray] | None:
        """Return the posterior variance of each row's random effects, if there are any."""
        sets = [(self.groups[set_index], covariances) for set_index, covariances in variances.items()]
        return ChunkCache(partial(_compute_random_effect_variance, sets)) if sets else None

    def compute_residual_inflation(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute (1 − leverage)^(−1/2) for the effects that are not nested in clusters.

        Nested effects are allowed for by `compute_random_effect_score_covariances`.
        """
        crossed_sets = []
        for grouping, covariances in zip(self.groups, self.absorption.conditional_covariances, strict=True):
            if grouping.is_nested:
                continue
            if grouping.aliased_count and not grouping.curve_predictors:
                covariances = covariances * (1 - grouping.aliased_count / (grouping.level_count - 1))
            crossed_sets.append((grouping, covariances))
        return (1 - np.minimum(weights * _compute_row_variances(crossed_sets, x), _MAX_LEVERAGE)) ** -0.5

    def compute_leverage(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute each row's leverage on its levels' effects, taking each set as if the others were known."""
        sets = list(zip(self.groups, self.absorption.conditional_covariances, strict=True))
        return weights * _compute_row_variances(sets, x)

    def compute_random_effect_score_covariances(self) -> list[tuple[np.ndarray, int]]:
        """List, for each set of random effects, the score covariance over σ² that residuals omit, and its level count.

        With the projection coefficients Γ, the prior precision Λ and the posterior precision A, that is ΓᵀΛΓ. Effects
        that are nested in clusters add ΓᵀΛA⁻¹ΛΓ, which they absorb from each cluster's sum.
        """
        absorption, results = self.absorption, []
        for set_index, grouping in enumerate(self.groups):
            if grouping.is_fixed and not grouping.curve_predictors:
                continue
            covariance = absorption.penalties[set_index]
            if grouping.is_nested:
                whitener = np.linalg.inv(absorption.covariance_factors[set_index])[int(grouping.is_fixed) :]
                scores = whitener.T @ whitener @ absorption.projection_coefficients[set_index]
                shifts = absorption.conditional_covariances[set_index] @ scores
                covariance = covariance + np.tensordot(scores, shifts, ((0, 1), (0, 1)))
            results.append((covariance, grouping.level_count))
        return results


def _compute_row_variances(sets: Sequence[_LevelCovariances], x: np.ndarray) -> np.ndarray:
    """Compute the variance of the sum of each row's effects, for independent `sets`."""
    variances = np.zeros(len(x))
    for grouping, covariances in sets:
        design = grouping.build_effect_design(x)
        variances += np.einsum("ij,ijk,ik->i", design, covariances[grouping.get_level_codes(x)], design)
    return variances


def _compute_random_effect_variance(sets: Sequence[_LevelCovariances], chunk: Chunk) -> np.ndarray:
    return np.minimum(_compute_row_variances(sets, chunk.x), MAX_POSTERIOR_VARIANCE)
