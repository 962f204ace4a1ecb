"""A spatial term: an isotropic surface over two coordinates."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.errors import InputError
from slopewise.limits import MAX_SPATIAL_COLUMNS
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.terms.bases.planar import (
    AXIS_FUNCTION_COUNT,
    AXIS_KNOTS,
    build_isotropic_candidates,
    get_axis_coefficients,
    select_smoothest_products,
)
from slopewise.terms.interaction import Interaction
from slopewise.terms.smooth import Smooth
from slopewise.terms.term import MainEffect, TermComponent, Variables

# The log aspect ratio is rounded to multiples of 1 over this, so that similar domains share cached priors.
_ASPECT_RATIO_STEPS = 30
# Tests use this many of the smoothest products, and all functions of a single coordinate.
_MAX_TESTED_PRODUCTS = 60
# The basis is refined when the fit's effective degrees of freedom exceed this fraction of its columns.
_SATURATED_EDF_FRACTION = 0.5


class Coordinate(Smooth):
    """The main effect of one coordinate, which is linear.

    Its last marginal function is the constant, so that the `SpatialSurface` contains all nonlinearity.
    """

    kind = "spatial"
    allows_auto_interactions = False
    is_unrestricted = False
    input_counts = (2,)
    input_description = "two columns, such as ('lon', 'lat')"

    @classmethod
    def build_joint_term(
        cls, marginals: tuple[MainEffect, ...], row_count: float, is_only_term: bool
    ) -> SpatialSurface:
        """Build the surface with its initial size.

        With other predictors in the model it starts larger, because spatial variation that it cannot represent would
        be attributed to them.
        """
        size = np.clip(3 * row_count**0.5, 30, 150) if is_only_term else np.clip(row_count / 2.5, 30, 200)
        return SpatialSurface(marginals, int(size))

    @classmethod
    def from_data(cls, data: DistinctValues, column_budget: float, order: int | None, *arguments: float) -> Self:
        return cls(data, AXIS_KNOTS, order, isolated_values=np.empty(0))

    @cached_property
    def marginal_functions(self) -> np.ndarray:
        if self.saved_marginal_functions is not None:
            return self.saved_marginal_functions
        return np.roll(get_axis_coefficients(self.bandwidth - 1), -1, axis=1)

    @property
    def linear_functions(self) -> np.ndarray:
        return self.unpenalized_functions

    @property
    def has_linearity_test(self) -> bool:
        return False

    @property
    def is_warped(self) -> bool:
        return False

    def get_roughness_ranks(self, function_count: int) -> np.ndarray:
        """Return the ranks, with the largest possible one for the constant, so that other interactions omit it."""
        indices = np.arange(function_count)
        return np.where(indices < AXIS_FUNCTION_COUNT - 1, indices + 1, np.iinfo(np.int32).max)

    def build_prior_blocks(self, variables: Variables, columns: slice, null_odds: float) -> list[PenalizedBlock]:
        return []

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        return [TermComponent(self.unpenalized_functions, ranks=1, precision=0.0)]

    def check_derivative_testable(self, order: int, name: Hashable) -> None:
        if order > 1:
            raise InputError(
                f"{name!r} is a coordinate of a spatial term, so it has no separate curve. Use test({name!r}), or "
                "make it 'smooth' to ask whether it is a line."
            )


class SpatialSurface(Interaction):
    """The smoothest tensor products of two coordinates' functions. `max_rank` is approximately their number."""

    is_joint_effect = True

    @cached_property
    def _relative_side_lengths(self) -> tuple[float, float]:
        """The two coordinates' ranges divided by the larger, rounded on the log scale."""
        spans = np.array([coordinate.data.span for coordinate in self.main_effects])
        log_lengths = np.round(np.log(spans / spans.max()) * _ASPECT_RATIO_STEPS) / _ASPECT_RATIO_STEPS
        width, height = np.exp(log_lengths).tolist()
        return width, height

    @cached_property
    def roughness_ranks(self) -> np.ndarray:
        return select_smoothest_products(self._relative_side_lengths, self.max_rank)

    @cached_property
    def product_indices(self) -> np.ndarray:
        # Rank 0 is the constant, which is the last marginal function.
        return (self.roughness_ranks - 1) % AXIS_FUNCTION_COUNT

    def build_prior_blocks(self, variables: Variables, columns: slice, null_odds: float) -> list[PenalizedBlock]:
        degree = self.main_effects[0].bandwidth - 1
        candidates = build_isotropic_candidates(self._relative_side_lengths, self.max_rank, degree)
        return [PenalizedBlock(variables, columns, np.eye(self.size), candidates)]

    def refine_basis(self, prior: AveragedPrior, row_count: float, has_residual_structure: Callable[[], bool]) -> Self:
        if prior.edf > _SATURATED_EDF_FRACTION * self.size and self.size < row_count / 2:
            return replace(self, max_rank=min(2 * self.max_rank, MAX_SPATIAL_COLUMNS))
        return self

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        is_tested = (np.arange(self.size) < _MAX_TESTED_PRODUCTS) | (self.roughness_ranks.min(axis=1) == 0)
        components = [TermComponent(np.eye(self.size)[:, is_tested], self.roughness_ranks[is_tested], precision=np.inf)]
        if block and prior:
            prior_functions = np.hstack([prior.covariance_factor, self.compute_confounding_factor(block, prior)])
            components.append(TermComponent(prior_functions, ranks=np.inf, precision=1.0, testable=False))
            # The null model of one coordinate drops that prior, so the other coordinate's curve needs another.
            for ranks in np.diag([np.inf, np.inf]):
                is_along_axis = self.roughness_ranks[:, ranks.argmin()] == 0
                axis_functions = np.diag(np.sqrt(prior.covariance.diagonal()))[:, is_along_axis]
                components.append(TermComponent(axis_functions, ranks=ranks, precision=1.0, testable=False))
        return components

    def compute_confounding_factor(self, block: PenalizedBlock, prior: AveragedPrior) -> np.ndarray:
        """Give the spatial pattern of each other predictor the surface's total prior variance (spatial confounding)."""
        directions = np.empty((self.size, 0)) if block.concurvity_directions is None else block.concurvity_directions
        return directions * np.sqrt(prior.covariance.trace())
