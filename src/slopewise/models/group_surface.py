"""Conversion of absorbed group effects to basis coefficients, so that every estimand applies to single groups."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from slopewise.data.distinct import DistinctValues
from slopewise.models.surface import Surface
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.category import Category
from slopewise.terms.groups import Grouping
from slopewise.terms.interaction import Interaction


def expand_group_effects(surface: Surface, group_column: int, levels: np.ndarray) -> Surface:
    """Return `surface` with the absorbed effects of these `levels` of `group_column` as explicit basis terms.

    Their intercepts become a categorical main effect, and their curves become its interactions.
    """
    effects = next(effects for effects in surface.groups if effects.grouping.column == group_column)
    levels = levels.astype(np.intp)
    old_basis = surface.basis
    assert isinstance(old_basis, AnovaBasis)
    basis, group_columns = _extend_basis(old_basis, effects.grouping, levels)
    old_columns = np.r_[*(basis.column_slices[variables] for variables in old_basis.predictor_terms)]

    def merge_rows(old_rows: np.ndarray, group_rows: np.ndarray) -> np.ndarray:
        """Merge the rows for the old coefficients and for the group effects, in the order of the new basis."""
        merged = np.zeros((basis.size, *old_rows.shape[1:]))
        merged[old_columns] = old_rows
        merged[group_columns] = group_rows
        return merged

    if effects.sensitivities is None:
        sensitivities = np.zeros((len(group_columns), old_basis.size))
    else:
        sensitivities = np.vstack(effects.sensitivities[levels])

    def propagate_to_effects(coefficient_errors: np.ndarray) -> np.ndarray:
        """Extend errors in the old coefficients by the errors that they cause in the group effects."""
        return merge_rows(coefficient_errors, -sensitivities @ coefficient_errors)

    covariance = surface.uncertainty.transform(propagate_to_effects)
    conditional_factor = block_diag(*np.linalg.cholesky(effects.variances[levels]))
    independent_factor = merge_rows(np.zeros((old_basis.size, len(group_columns))), conditional_factor)
    factor = np.hstack([covariance.factor, independent_factor])
    covariance_factory = partial(replace, covariance, factor=factor, sampling_column_count=None)

    groups = tuple(replace(other, sensitivities=None) for other in surface.groups if other is not effects)
    if effects.integrated:  # the values are now coefficients, but the mean is still integrated over their posterior
        groups += (replace(effects, values=np.zeros_like(effects.values), sensitivities=None),)
    return replace(
        surface,
        basis=basis,
        coefficients=merge_rows(surface.coefficients, effects.values[levels].ravel()),
        uncertainty_factory=covariance_factory,
        groups=groups,
        averages={},
    )


def _extend_basis(basis: AnovaBasis, grouping: Grouping, levels: np.ndarray) -> tuple[AnovaBasis, np.ndarray]:
    """Return `basis` with terms for the effects of these `levels`, and those effects' columns, level by level."""
    group_column = grouping.column
    category = Category(DistinctValues.from_array(np.arange(grouping.level_count)), basis.bandwidth - 1)
    indicators = (np.arange(category.size)[:, None] == levels).astype(float)
    main_effects: dict[int, Any] = dict(basis.main_effects)
    main_effects[group_column] = replace(category, saved_marginal_functions=indicators)
    product_indices = {variables: term.product_indices for variables, term in basis.interactions.items()}
    curve_terms = []
    for j, (main_effect, curve_functions) in grouping.curves.items():
        used_functions = basis.used_marginal_functions.get(j, curve_functions[:, :0])
        marginal_functions = np.hstack([used_functions, curve_functions])
        main_effects[j] = replace(main_effect, saved_marginal_functions=marginal_functions)  # type: ignore[type-var]
        level_indices, function_indices = np.indices((len(levels), curve_functions.shape[1])).reshape(2, -1)
        indices_by_variable = {group_column: level_indices, j: used_functions.shape[1] + function_indices}
        variables = tuple(sorted(indices_by_variable))
        product_indices[variables] = np.column_stack([indices_by_variable[k] for k in variables])
        curve_terms.append(variables)
    interactions = {
        variables: Interaction(tuple(main_effects[j] for j in variables), 0, saved_product_indices=indices)
        for variables, indices in product_indices.items()
    }
    extended = AnovaBasis(main_effects, interactions)
    intercept_columns = extended.column_slices[group_column,].start + levels
    curve_columns = [np.r_[extended.column_slices[variables]].reshape(len(levels), -1) for variables in curve_terms]
    return extended, np.column_stack([intercept_columns, *curve_columns]).ravel()
