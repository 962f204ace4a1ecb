"""An interaction: the smoothest tensor products of its predictors' marginal functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import ClassVar, Self

import numpy as np

from slopewise.limits import MAX_INTERACTION_COLUMNS
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import MIN_NULL_COLUMN_EDF, PenalizedBlock
from slopewise.terms.bases.spaces import MAX_MARGINAL_FUNCTIONS
from slopewise.terms.bases.tensors import (
    MarginalRanks,
    build_hyperbolic_cross,
    build_tensor_candidates,
    compute_column_ranks,
)
from slopewise.terms.term import MainEffect, Term, TermComponent, Variables

# The basis is refined when the fit's effective degrees of freedom exceed this fraction of its columns.
_SATURATED_EDF_FRACTION = 0.45


@dataclass(frozen=True, eq=False)
class Interaction(Term):
    """Tensor products of the marginal functions of `main_effects`, up to roughness `max_rank` along any one axis.

    `by_axis` is the index in `main_effects` of a predictor whose group differences were requested. Those must not be
    shrunk toward zero, so the products of linear functions and contrasts are then unpenalized, like linear main
    effects.
    """

    main_effects: tuple[MainEffect, ...]
    max_rank: int
    by_axis: int | None = None
    saved_product_indices: np.ndarray | None = None
    # Whether it was declared as one term of all its inputs, and so is not tested as an interaction among them.
    is_joint_effect: ClassVar[bool] = False

    @property
    def contrast_count(self) -> int:
        """The number of products of linear functions and contrasts."""
        return prod(term.contrast_count for term in self.main_effects)

    @cached_property
    def _axis_ranks(self) -> MarginalRanks:
        """For each axis, the roughness ranks of its marginal functions up to `max_rank`."""
        axis_ranks = (term.get_roughness_ranks(term.marginal_functions.shape[1]) for term in self.main_effects)
        return tuple(tuple(ranks[ranks <= self.max_rank].tolist()) for ranks in axis_ranks)

    @cached_property
    def product_indices(self) -> np.ndarray:
        """The index of each column's marginal function along each axis, of shape (size, len(main_effects))."""
        if self.saved_product_indices is not None:
            return self.saved_product_indices
        return build_hyperbolic_cross(self._axis_ranks, self.max_rank)

    @cached_property
    def roughness_ranks(self) -> np.ndarray:
        """Each column's roughness rank along each axis, of shape (size, len(main_effects))."""
        return compute_column_ranks(self._axis_ranks, self.max_rank)

    @property
    def size(self) -> int:
        return len(self.product_indices)

    def find_shared_columns(self, other: Interaction) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices, in `other` and in this term, of the products that both hold. Their inputs must agree."""
        if other is self:
            return np.arange(self.size), np.arange(self.size)
        other_indices, indices = np.nonzero((other.product_indices[:, None] == self.product_indices).all(axis=2))
        return other_indices, indices

    @property
    def unpenalized_functions(self) -> np.ndarray:
        if self.by_axis is None:
            return np.empty((self.size, 0))
        return np.eye(self.size)[:, self.roughness_ranks.max(axis=1) == 1]

    def build_prior_blocks(self, variables: Variables, columns: slice, null_odds: float) -> list[PenalizedBlock]:
        if self.by_axis is not None and self.roughness_ranks.max() == 1:
            return []
        is_warped = tuple(term.is_warped for term in self.main_effects)
        candidates = build_tensor_candidates(self._axis_ranks, self.max_rank, is_warped)
        blocks = [PenalizedBlock(variables, columns, np.eye(self.size), candidates, stage=len(variables))]
        if self.by_axis is None or len(variables) > 2 or self.main_effects[self.by_axis].is_numeric:
            return blocks
        return blocks + self._build_level_curve_blocks(variables, columns, self.by_axis)

    def _build_level_curve_blocks(self, variables: Variables, columns: slice, by_axis: int) -> list[PenalizedBlock]:
        """Build a block for each level's deviation from the common curve, with the priors of the main effect.

        One level's deviation may be larger and rougher than the others', which a shared prior cannot represent.
        """
        contrasts = self.main_effects[by_axis].unpenalized_functions
        contrast_indices = self.product_indices[:, by_axis]
        curve_term = self.main_effects[1 - by_axis]
        function_indices = self.product_indices[:, 1 - by_axis]
        marginal_basis = np.column_stack(
            [curve_term.marginal_functions[:, : function_indices.max() + 1], np.ones(curve_term.size)]
        )
        level_count = contrasts.shape[1] + 1
        stage = len(variables) + 1
        blocks = []
        for curve_block in curve_term.build_prior_blocks(variables, columns, null_odds=1.0):
            projection = np.linalg.lstsq(marginal_basis, curve_block.transform)[0][function_indices] / level_count
            for level in np.flatnonzero(contrasts.any(axis=1)).tolist():
                transform = projection * contrasts[level, contrast_indices, None]
                blocks.append(
                    PenalizedBlock((variables, level), columns, transform, curve_block.candidates, stage=stage)
                )
        return blocks

    def compute_confounding_factor(self, block: PenalizedBlock, prior: AveragedPrior) -> np.ndarray:
        """Compute a factor F of the extra prior covariance F Fᵀ that inference on other predictors must allow for."""
        return np.empty((self.size, 0))

    def refine_basis(self, prior: AveragedPrior, row_count: float, has_residual_structure: Callable[[], bool]) -> Self:
        is_saturated = prior.edf > _SATURATED_EDF_FRACTION * self.size
        if is_saturated and self.size < min(MAX_INTERACTION_COLUMNS, row_count) / 3:
            return replace(self, max_rank=min(2 * self.max_rank, 4 * MAX_MARGINAL_FUNCTIONS))
        return self

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        precision = np.full(self.size, np.inf)
        if prior:
            variance = prior.covariance.diagonal()
            is_active = variance * gram_diagonal > MIN_NULL_COLUMN_EDF
            precision = np.where(is_active, 1 / np.maximum(variance, 1e-300), np.inf)
        return [TermComponent(np.eye(self.size), self.roughness_ranks, precision)]
