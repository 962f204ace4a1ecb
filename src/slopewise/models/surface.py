"""A fitted function with its covariance: response-scale values and derivatives, and their coefficient gradients."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.covariance.coefficients import CoefficientCovariance
from slopewise.covariance.estimates import Estimates
from slopewise.errors import InputError
from slopewise.families.links import LINKS, Directions, Link
from slopewise.fitting.lack_of_fit import LackOfFitEffects
from slopewise.inference.tails import compute_t_critical_value
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.models.groups import GroupEffects
from slopewise.terms.bases.basis import Basis, DerivativeOrders, make_derivative_key


@dataclass(frozen=True)
class LinearizedValues:
    """A `value` for each row, with its gradient with respect to the coefficients.

    The gradient is the sum of diag(row_factors) @ design over the (design, row_factors) pairs in `gradient_terms`.
    """

    value: np.ndarray
    gradient_terms: list[tuple[BlockSparseDesign, np.ndarray]]

    def compute_weighted_sums(
        self, weights: np.ndarray, group_codes: np.ndarray | None = None, group_count: int = 1
    ) -> np.ndarray:
        """Compute [Σ w·gradient, Σ w·value, Σ w] for each group, of shape (group_count, basis size + 2)."""
        gradient_sums = sum(
            design.sum_weighted_rows(weights * row_factors, group_codes, group_count)
            for design, row_factors in self.gradient_terms
        )
        value_and_weight_sums = [
            summand.sum(keepdims=True) if group_codes is None else np.bincount(group_codes, summand, group_count)
            for summand in (weights * self.value, weights)
        ]
        return np.column_stack([gradient_sums, *value_and_weight_sums])


class RowAverageKey(NamedTuple):
    """The cache key of an average over the training rows. `kind` says what is averaged:

    - "derivative", "elasticity": that quantity, for each level of `by` if given.
    - "step": the mean before and after a step, whose size is the one element of `points`; likewise by level.
    - "held", "nearby": a derivative with the `held` predictors fixed at each of `points`, over all rows or nearby ones.
    - "factors": each basis column's factor in the predictors that are not held.
    """

    kind: Literal["derivative", "elasticity", "step", "held", "nearby", "factors"]
    orders: tuple[tuple[int, int], ...]
    by: int | None = None
    held: tuple[int, ...] = ()
    points: bytes = b""
    on_link: bool = False


@dataclass(frozen=True)
class Surface:
    """A fitted mean g⁻¹(η), where η = intercept + design @ coefficients + lack-of-fit effects + group effects."""

    basis: Basis
    coefficients: np.ndarray
    link: Link
    intercept: float
    # Called once, when `uncertainty` is first read.
    uncertainty_factory: Callable[[], CoefficientCovariance]
    lack_of_fit_effects: Mapping[int, LackOfFitEffects] = field(default_factory=dict)
    # Whether intervals for a mean are computed on the link scale, which keeps them in the mean's range.
    intervals_on_link: bool = True
    # The cache of sums over the training rows.
    averages: dict[RowAverageKey, np.ndarray] = field(default_factory=dict)
    groups: tuple[GroupEffects, ...] = ()
    # Whether η includes the curves of `groups`, in addition to their intercepts.
    include_group_curves: bool = True
    # Whether this is the `link_scale_view` of another surface.
    on_link: bool = False
    # The ratio of the true effects in η to the fitted ones, which incidental parameters inflate. See `correct_bias`.
    bias_factor: float = 1.0
    # Whether an average's interval is symmetric about it. It is False in models saved in format version 5 or earlier.
    symmetric_intervals: bool = True

    def make_view(self, **changes: Any) -> Surface:
        """Return a copy with the fields in `changes` replaced, which shares this surface's `uncertainty`."""
        return replace(self, uncertainty_factory=partial(getattr, self, "uncertainty"), **changes)

    @property
    def link_scale_view(self) -> Surface:
        """The surface of η."""
        return self if self.link.is_identity else self.make_view(link=LINKS["identity"], on_link=True)

    def correct_bias(self) -> Surface:
        """Return the surface with η multiplied by `bias_factor`."""
        factor = self.bias_factor
        if factor == 1:
            return self
        return replace(
            self,
            coefficients=factor * self.coefficients,
            intercept=factor * self.intercept,
            uncertainty_factory=partial(_scale_uncertainty, self, factor),
            lack_of_fit_effects={
                j: LackOfFitEffects(lack_of_fit.values, factor * lack_of_fit.effects, factor * lack_of_fit.mean)
                for j, lack_of_fit in self.lack_of_fit_effects.items()
            },
            groups=tuple(effects.scale_effects(factor) for effects in self.groups),
            bias_factor=1.0,
        )

    @cached_property
    def uncertainty(self) -> CoefficientCovariance:
        """The covariance of the coefficients."""
        with limit_blas_to_one_thread():
            return self.uncertainty_factory()

    def evaluate(self, x: np.ndarray, orders: DerivativeOrders, held_indices: Collection[int] = ()) -> LinearizedValues:
        """Evaluate the derivative `orders` of the mean at each row of `x`. Empty `orders` give the mean itself.

        The lack-of-fit effects of the predictors in `held_indices` are omitted.
        """
        row_intercepts = 0.0 if orders and self.link.is_identity else self.compute_row_intercepts(x, held_indices)
        groups_with_curves = [
            effects for effects in self.groups if self.include_group_curves and effects.grouping.curve_predictors
        ]
        return self.evaluate_from_design(
            row_intercepts,
            make_derivative_key(orders),
            lambda block: self.basis.build_design(x, Counter(block)),
            lambda block: sum(effects.evaluate_curves(x, Counter(block)) for effects in groups_with_curves),
            self.compute_posterior_variance(x),
        )

    def compute_row_intercepts(self, x: np.ndarray, held_indices: Collection[int] = ()) -> np.ndarray:
        """Compute each row's sum of `intercept`, group intercepts, and lack-of-fit effects outside `held_indices`."""
        lack_of_fit = [effects(x[:, j]) for j, effects in self.lack_of_fit_effects.items() if j not in held_indices]
        group_intercepts = [effects.get_intercepts(x) for effects in self.groups]
        return sum([*lack_of_fit, *group_intercepts], np.full(len(x), self.intercept))

    def compute_posterior_variance(self, x: np.ndarray) -> np.ndarray | None:
        """Compute each row's variance of the group intercepts that the mean is integrated over, or None if none is."""
        integrated = [] if self.link.is_identity else [effects for effects in self.groups if effects.integrated]
        return np.sum([effects.get_posterior_variances(x) for effects in integrated], axis=0) if integrated else None

    def evaluate_from_design(
        self,
        row_intercepts: np.ndarray | float,
        directions: Sequence[int],
        build_design: Callable[[Directions], BlockSparseDesign],
        compute_offset: Callable[[Directions], np.ndarray | float] = lambda _: 0.0,
        variance: np.ndarray | None = None,
    ) -> LinearizedValues:
        """Evaluate the mean's derivative along `directions` by the chain rule.

        Each derivative d of η is `build_design(d) @ coefficients + compute_offset(d)`, and η itself also has
        `row_intercepts`. If `variance` is given, the result is integrated over normal intercepts with that variance.
        """
        designs = {block: build_design(block) for block in self.link.list_required_derivatives(directions)}
        eta_derivatives = {
            block: design.matvec(self.coefficients) + compute_offset(block) for block, design in designs.items()
        }
        if () in eta_derivatives:
            eta_derivatives[()] += row_intercepts
        value, partials = self.link.apply_chain_rule(eta_derivatives, directions, variance)
        return LinearizedValues(value, [(design, partials[block]) for block, design in designs.items()])

    def compute_pointwise_variance(self, x: np.ndarray, orders: DerivativeOrders) -> np.ndarray:
        """Compute the delta-method variance of the derivative `orders` at each row of `x`, with the group effects'."""
        covariance_factor = self.uncertainty.factor
        gradient_terms = self.evaluate(x, orders).gradient_terms
        loadings = sum(
            design.matvec(covariance_factor) * row_factors[:, None] for design, row_factors in gradient_terms
        )
        sums_all_groupings = None
        if self.groups and not orders:
            sums_all_groupings = np.all([effects.is_known_level(x) for effects in self.groups], axis=0)
        group_variance: np.ndarray | float = 0.0
        for effects in self.groups:
            blocks = self.link.list_required_derivatives(make_derivative_key(orders))
            level_codes, designs = zip(*(effects.build_design(x, Counter(block)) for block in blocks), strict=True)
            effect_gradient = sum(
                design * row_factors[:, None] for design, (_, row_factors) in zip(designs, gradient_terms, strict=True)
            )
            effect_loadings, effect_variance = effects.compute_error_components(
                level_codes[0], np.asarray(effect_gradient), covariance_factor, sums_all_groupings
            )
            loadings = loadings + effect_loadings  # type: ignore[assignment]
            group_variance = group_variance + effect_variance
        return np.einsum("ij,ij->i", loadings, loadings) + group_variance

    def compute_common_critical_value(self, level: float) -> float | None:
        """Compute the t quantile of every row's pointwise interval at `level`, without a pass over the rows.

        Return None if there is cluster leverage, under which the degrees of freedom differ by row.
        """
        covariance = self.uncertainty
        return compute_t_critical_value(level, covariance.min_dof) if covariance.cluster_leverage is None else None

    def compute_critical_values(self, x: np.ndarray, orders: DerivativeOrders, level: float) -> np.ndarray:
        """Compute the t quantile of the pointwise interval at `level` for the derivative `orders` at each row."""
        covariance = self.uncertainty
        leverage = covariance.cluster_leverage
        if leverage is None:
            return np.full(len(x), self.compute_common_critical_value(level))
        gradient_terms = self.evaluate(x, orders).gradient_terms
        whitened_gradient = np.sum(
            [design.matvec(leverage.whitening) * row_factors[:, None] for design, row_factors in gradient_terms], axis=0
        )
        dof = np.minimum(leverage.compute_bell_mccaffrey_dof(whitened_gradient), covariance.min_dof)
        return stdtrit(dof, (1 + level) / 2)

    def make_estimates(self, value: np.ndarray, gradient: np.ndarray) -> Estimates:
        """Return the `Estimates` of quantities with this `value` and this `gradient` in the coefficients."""
        covariance = self.uncertainty
        bias_corrected = None if covariance.bias_correction is None else value + gradient @ covariance.bias_correction
        used = np.flatnonzero(gradient.any(axis=0))  # a slope under the identity link involves few terms
        loadings = (
            gradient.take(used, axis=1) @ covariance.factor[used]
            if 2 * len(used) < len(covariance.factor)
            else gradient @ covariance.factor
        )
        leverage = covariance.cluster_leverage
        whitened_gradient = None if leverage is None else gradient @ leverage.whitening
        dof = covariance.compute_min_dof(loadings)
        return Estimates(value, loadings, dof, bias_corrected, leverage, whitened_gradient, self.symmetric_intervals)

    def compute_mean_intercept(self, held_indices: Collection[int]) -> float:
        """Compute `intercept` plus the mean lack-of-fit effects of the predictors outside `held_indices`."""
        return self.intercept + sum(
            effects.mean for j, effects in self.lack_of_fit_effects.items() if j not in held_indices
        )

    def compute_interval(
        self, value: np.ndarray, margin: np.ndarray, is_mean: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute `value` ± `margin`, on the link scale if `value` is a mean (`is_mean`) and `intervals_on_link`."""
        if is_mean and self.intervals_on_link:
            return self.link.compute_mean_interval(value, margin)
        return value - margin, value + margin

    def estimate_means(self, sums: np.ndarray) -> Estimates:
        """Estimate the weighted means from `sums`, the result of `LinearizedValues.compute_weighted_sums`."""
        means = sums[:, :-1] / np.maximum(sums[:, -1:], 1e-300)
        value, gradient = means[:, -1], means[:, :-1]
        if self.link.find_undefined_means(value).any():
            raise InputError(
                f"Under the {self.link.name} link the fitted linear predictor reaches zero at some of these values, "
                "where the mean is infinite. Ask about values nearer the data, or fit with link='log'."
            )
        return self.make_estimates(value, gradient)

    def estimate_mean_slopes(self, sums: np.ndarray) -> Estimates:
        """Estimate the means of derivatives or elasticities from their `sums`, with intervals that count the shrinkage.

        Such a mean depends most on the function's ends, where smoothing biases it most.
        """
        estimates, correction = self.estimate_means(sums), self.uncertainty.shrinkage_correction
        if correction is None:
            return estimates
        shifts = sums[:, :-2] @ correction / np.maximum(sums[:, -1], 1e-300)
        return replace(estimates, bias_corrected=estimates.center + shifts)


def _scale_uncertainty(surface: Surface, factor: float) -> CoefficientCovariance:
    """Return the covariance of `factor` times the coefficients of `surface`."""
    return surface.uncertainty.transform(partial(np.multiply, factor))
