"""Estimates of absorbed fixed and random effects, with their covariances."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import brentq

from slopewise.data.rows import Chunk
from slopewise.families.links import Link
from slopewise.fitting.fit import Fit
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.groups import Grouping

# `sensitivities` with more elements than this are dropped. With so many levels they add little to an effect's variance.
_MAX_JACOBIAN_SIZE = 2_000_000
# The weight of a separated level in a mean over levels, which is negligible next to the other levels' weight of 1.
_SEPARATED_WEIGHT = 1e-9


@dataclass(frozen=True)
class GroupEffects:
    """The estimated effects of one grouping factor. Effect 0 of a level is its intercept; any others are its curves."""

    grouping: Grouping
    # The estimates, of shape (levels, effects).
    values: np.ndarray
    # Their covariance given the basis coefficients, of shape (levels, effects, effects).
    variances: np.ndarray
    # −∂values/∂coefficients, of shape (levels, effects, basis size), or None if it was too large to keep.
    sensitivities: np.ndarray | None
    # The effects' covariance between levels, which is zero for fixed effects.
    prior_covariance: np.ndarray
    residual_variance: float
    # As `variances`, given the effects of the other grouping factors too.
    conditional_variances: np.ndarray | None = None
    # Whether the response's mean is integrated over each intercept's normal posterior.
    integrated: bool = False

    def build_design(self, x: np.ndarray, orders: DerivativeOrders) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's level code, and the design of its effects, which is zero for a new level."""
        level_codes = np.minimum(self.grouping.get_level_codes(x), len(self.values) - 1)
        design = self.grouping.build_effect_design(x, orders) * self.is_known_level(x)[:, None]
        return level_codes, design

    def is_known_level(self, x: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `x` whose level had training rows."""
        level_codes = self.grouping.get_level_codes(x)
        return (level_codes < len(self.values)) & (self.variances[:, 0, 0].take(level_codes, mode="clip") > 0)

    def get_intercepts(self, x: np.ndarray) -> np.ndarray:
        """Return the intercept of each row's level, which is zero for a new level."""
        return self.values[:, 0].take(self.grouping.get_level_codes(x), mode="clip") * self.is_known_level(x)

    def get_posterior_variances(self, x: np.ndarray) -> np.ndarray:
        """Return the posterior variance of each row's intercept, which is the prior variance for a new level."""
        covariances = self.variances if self.conditional_variances is None else self.conditional_variances
        variances = covariances[:, 0, 0].take(self.grouping.get_level_codes(x), mode="clip")
        return np.where(self.is_known_level(x), variances, self.prior_covariance[0, 0])

    def shift_intercepts(self, shift: np.ndarray | float) -> GroupEffects:
        """Return the effects with `shift` added to each level's intercept."""
        values = self.values.copy()
        values[:, 0] += shift
        return replace(self, values=values)

    def scale_effects(self, factor: float) -> GroupEffects:
        """Return the effects of an η that is multiplied by `factor`."""
        conditional_variances = None if self.conditional_variances is None else factor**2 * self.conditional_variances
        return replace(
            self,
            values=factor * self.values,
            variances=factor**2 * self.variances,
            prior_covariance=factor**2 * self.prior_covariance,
            conditional_variances=conditional_variances,
        )

    def evaluate_curves(self, x: np.ndarray, orders: DerivativeOrders) -> np.ndarray:
        """Evaluate the derivative `orders` of each row's level-specific curves, without the intercept."""
        level_codes, design = self.build_design(x, orders)
        return np.einsum("ij,ij->i", design[:, 1:], self.values[level_codes, 1:])

    def compute_error_components(
        self,
        level_codes: np.ndarray,
        design: np.ndarray,
        covariance_factor: np.ndarray,
        sums_all_groupings: np.ndarray | None = None,
    ) -> tuple[np.ndarray | float, np.ndarray]:
        """Split the error of the linear combinations `design` of the effects of `level_codes` into two parts.

        Return their loadings on the columns of the coefficients' `covariance_factor`, and their remaining variance.
        `sums_all_groupings` marks the rows that add the effects of every grouping factor. The errors that are
        confounded between factors cancel there, so those rows use `conditional_variances`.
        """
        covariances = self.variances[level_codes]
        if sums_all_groupings is not None and self.conditional_variances is not None:
            covariances = np.where(
                sums_all_groupings[:, None, None], self.conditional_variances[level_codes], covariances
            )
        remaining_variance = np.einsum("ij,ijk,ik->i", design, covariances, design)
        if self.sensitivities is None:
            return 0.0, remaining_variance
        loadings = -np.einsum("ij,ijk->ik", design, self.sensitivities[level_codes]) @ covariance_factor
        return loadings, remaining_variance

    def compute_new_level_variance(self, x: np.ndarray) -> np.ndarray:
        """Compute the variance that the unknown effects of a new level add to each row. It is 0 for a known level."""
        design = self.grouping.build_effect_design(x) * ~self.is_known_level(x)[:, None]
        covariance = self.prior_covariance.copy()
        if self.grouping.is_fixed:
            is_known = self.variances[:, 0, 0] > 0
            intercepts = self.values[is_known, 0]
            variances = self.variances[is_known, 0, 0]
            # A level without events has an extreme intercept with a very large variance, so it is downweighted.
            weights = 1 / np.maximum(variances, 10 * np.median(variances)) ** 2
            covariance[0, 0] = np.average((intercepts - np.average(intercepts, weights=weights)) ** 2, weights=weights)
        return np.einsum("ij,jk,ik->i", design, covariance, design)


def estimate_group_effects(fit: Fit, coefficients: np.ndarray) -> tuple[GroupEffects, ...]:
    """Estimate the effects of each absorbed grouping factor of `fit`, given the basis `coefficients`."""
    absorbed = fit.equations.absorbed
    if not absorbed or not fit.equations.sums:
        return ()
    absorption = absorbed.absorption
    family = fit.working_model.family
    noise_variance = fit.solution.noise_variance
    effect_values = absorption.compute_group_effects(coefficients)
    group_effects = []
    for k, (grouping, values) in enumerate(zip(absorbed.groups, effect_values, strict=True)):
        is_random = np.arange(grouping.effects_per_level) >= grouping.is_fixed
        prior_factor = absorption.covariance_factors[k] * is_random
        has_rows = fit.equations.sums.level_grams[k][:, :1, :1] > 0
        variances = noise_variance * absorption.level_covariances[k] * has_rows
        if grouping.is_fixed and family.has_event_count_weights and not family.link.has_units:
            # Rescale to the width of a score interval, which unlike Wald's is valid for a level with few or no events.
            se = variances[:, 0, 0] ** 0.5
            scale = np.arcsinh(se) / np.maximum(se, 1e-300)
            variances[:, 0] *= scale[:, None]
            variances[:, :, 0] *= scale[:, None]
        conditional_variances = None
        if len(absorbed.groups) > 1 and not grouping.is_fixed:
            conditional_variances = noise_variance * absorption.conditional_covariances[k] * has_rows
        projection = absorption.projection_coefficients[k]
        group_effects.append(
            GroupEffects(
                grouping=grouping,
                values=values,
                variances=variances,
                sensitivities=projection[..., :-1] if projection.size <= _MAX_JACOBIAN_SIZE else None,
                prior_covariance=noise_variance * prior_factor @ prior_factor.T,
                residual_variance=fit.residual_sd**2,
                conditional_variances=conditional_variances,
                integrated=fit.working_model.random_effect_variance is not None and not grouping.is_fixed,
            )
        )
    return tuple(group_effects)


def center_nested_effects(
    groups: tuple[GroupEffects, ...],
    parents: Mapping[int, Mapping[int, np.ndarray]],
    separated_levels: Mapping[int, np.ndarray],
) -> tuple[GroupEffects, ...]:
    """Center each nested factor's intercepts within its parent's levels, and add the means to the parent's.

    A new child level then gets its parent's mean. The sums of the fixed effects on the training rows do not change.
    `parents` is from `find_parent_levels`. The `separated_levels` have no finite effect, so they contribute only to a
    parent level that has no other children.
    """
    by_column = {effects.grouping.column: effects for effects in groups}
    for child, ancestors in parents.items():  # from the finest factor to the coarsest
        parent, parent_levels = next(iter(ancestors.items()))
        has_rows = parent_levels >= 0
        level_count = len(by_column[parent].values)
        weights = np.where(separated_levels.get(child, False), _SEPARATED_WEIGHT, has_rows)[has_rows]
        sums = np.bincount(parent_levels[has_rows], weights * by_column[child].values[has_rows, 0], level_count)
        means = sums / (np.bincount(parent_levels[has_rows], weights, level_count) + 1e-300)
        by_column[child] = by_column[child].shift_intercepts(-means[parent_levels] * has_rows)
        by_column[parent] = by_column[parent].shift_intercepts(means)
    return tuple(by_column.values())


def center_fixed_effects(
    groups: tuple[GroupEffects, ...], link: Link, eta: np.ndarray, fitted_mean: np.ndarray, sample: Chunk
) -> tuple[tuple[GroupEffects, ...], float]:
    """Shift the fixed intercepts so that an intercept of zero, which a new level gets, preserves the average mean.

    `eta` and `fitted_mean` are the fit on the rows of `sample`. Return the shifted effects, and the amount to add to
    the model's intercept.
    """
    centered_groups = []
    intercept_shift = 0.0
    for effects in groups:
        intercepts = effects.get_intercepts(sample.x)
        if effects.grouping.is_fixed and np.ptp(intercepts) > 1e-9:
            center = _find_mean_preserving_intercept(link, eta, intercepts, fitted_mean, sample.weights)
            effects = effects.shift_intercepts(-center)
            intercept_shift += center
        centered_groups.append(effects)
    return tuple(centered_groups), intercept_shift


def _find_mean_preserving_intercept(
    link: Link, eta: np.ndarray, intercepts: np.ndarray, fitted_mean: np.ndarray, weights: np.ndarray
) -> float:
    """Find the common value that can replace all `intercepts` in `eta` and keep the weighted sum of `fitted_mean`."""
    eta_without_intercepts = eta - intercepts
    target_sum = weights @ fitted_mean

    def compute_sum_difference(intercept: float) -> float:
        return weights @ link.compute_mean(eta_without_intercepts + intercept) - target_sum

    lower, upper = intercepts.min(), intercepts.max()
    if compute_sum_difference(lower) * compute_sum_difference(upper) < 0:
        return brentq(compute_sum_difference, lower, upper)
    # If the mean is integrated over random effects, the solution can lie just outside the intercepts' range.
    return min(lower, upper, key=lambda intercept: abs(compute_sum_difference(intercept)))
