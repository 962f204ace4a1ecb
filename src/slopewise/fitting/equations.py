"""The normal equations of a design, with any group effects absorbed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy.linalg import eigh

from slopewise.fitting.group_effects import AbsorbedGroups
from slopewise.fitting.reference_gram import ReferenceGram
from slopewise.linalg.absorption import Absorption, GroupSums, absorb_group_effects
from slopewise.linalg.dense import extract_submatrix
from slopewise.smoothing.penalized_least_squares import PenalizedSolution
from slopewise.smoothing.selection import NoiseModel
from slopewise.smoothing.variance_components import estimate_variance_components, make_initial_covariance_factor
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.groups import Grouping

# A linear effect or contrast is not identified if fixed effects leave less than this fraction of its sum of squares.
_MIN_RESIDUAL_FRACTION = 1e-7


class AbsorbedPredictorError(Exception):
    """Fixed effects determine a predictor. The argument is that predictor's index."""


@dataclass(frozen=True)
class NormalEquations:
    """The Gram matrix of [design, response], with the effects of any `groups` integrated out.

    `sums` are the cross-products before that `absorption`. Their sets of effects are those of `groups`, followed by
    any nuisance sets of the working model, which are fixed effects. Without groups, later passes start from
    `reference`.
    """

    gram: np.ndarray
    groups: Sequence[Grouping] = ()
    sums: GroupSums | None = None
    absorption: Absorption | None = None
    reference: ReferenceGram | None = None

    @classmethod
    def from_group_sums(cls, basis: AnovaBasis, sums: GroupSums, previous: NormalEquations | None) -> Self:
        """Absorb the effects in `sums`, with the variance components of the `previous` equations where they apply."""
        ranks = _list_roughness_ranks(basis.groupings, sums)
        factors = list(map(make_initial_covariance_factor, sums.level_grams, ranks, strict=True))
        if previous and previous.absorption:
            pairs = zip(previous.absorption.covariance_factors, factors, strict=True)
            factors = [old if old.shape == initial.shape else initial for old, initial in pairs]
        nuisance_set_count = len(factors) - len(basis.groupings)
        is_fixed = [grouping.is_fixed for grouping in basis.groupings]
        absorption = absorb_group_effects(sums, factors, is_fixed + nuisance_set_count * [True])
        if nuisance_set_count:  # such a set is an approximation, which can absorb more than the whole response
            absorption.gram[-1, -1] = max(absorption.gram[-1, -1], 1.0)
        if not previous and any(is_fixed):
            _check_predictors_identified(basis, sums.gram[:-1, :-1], absorption.gram[:-1, :-1])
        return cls(absorption.gram, basis.groupings, sums, absorption)

    @property
    def absorbed(self) -> AbsorbedGroups | None:
        """The regression of the design and the response on `groups`, without the nuisance sets."""
        if not self.groups or not self.absorption:
            return None
        return AbsorbedGroups(self.groups, self.absorption.select_first_sets(len(self.groups)))

    @property
    def random_effect_edf(self) -> float:
        """The effective degrees of freedom of the random effects."""
        if not self.absorption:
            return 0.0
        edf = 0.0
        for factor, is_fixed, covariances in zip(
            self.absorption.covariance_factors, self.absorption.is_fixed, self.absorption.level_covariances, strict=True
        ):
            whitener = np.linalg.inv(factor)[int(is_fixed) :]
            edf += len(covariances) * len(whitener) - np.vdot(whitener @ covariances.sum(axis=0), whitener)
        return float(edf)

    def select_first_columns(self, column_count: int) -> NormalEquations:
        """Return the equations of a basis that consists of the first `column_count` columns."""
        columns = np.r_[:column_count, -1]
        if not self.sums or not self.absorption:
            return replace(self, gram=extract_submatrix(self.gram, columns))
        sums = self.sums.transform_columns(np.eye(len(self.gram))[:, columns])
        absorption = absorb_group_effects(sums, self.absorption.covariance_factors, self.absorption.is_fixed)
        return replace(self, gram=absorption.gram, sums=sums, absorption=absorption)

    def update_variance_components(
        self, solution: PenalizedSolution, noise: NoiseModel, tolerance: float
    ) -> Self | None:
        """Return the equations under the REML variance components, or None if those move less than `tolerance`."""
        has_random_effects = any(grouping.curve_predictors or not grouping.is_fixed for grouping in self.groups)
        if not self.absorption or not self.sums or not has_random_effects:
            return None
        is_fixed, ranks = self.absorption.is_fixed, _list_roughness_ranks(self.groups, self.sums)
        factors, step_size = estimate_variance_components(
            self.sums, self.absorption.covariance_factors, is_fixed, ranks, solution, noise, tolerance
        )
        if step_size < tolerance:
            return None
        absorption = absorb_group_effects(self.sums, factors, is_fixed)
        return replace(self, gram=absorption.gram, absorption=absorption)


def _list_roughness_ranks(groupings: Sequence[Grouping], sums: GroupSums) -> list[list[np.ndarray]]:
    """List the roughness ranks of each set's random curves. A nuisance set has none."""
    nuisance_set_count = len(sums.level_grams) - len(groupings)
    return [grouping.roughness_ranks for grouping in groupings] + nuisance_set_count * [[]]


def _check_predictors_identified(basis: AnovaBasis, raw_gram: np.ndarray, absorbed_gram: np.ndarray) -> None:
    """Raise `AbsorbedPredictorError` if the fixed effects span a predictor's line or one of its contrasts."""
    for predictor_index, term in basis.main_effects.items():
        if not term.contrast_count:
            continue
        columns = basis.column_slices[predictor_index,]
        functions = np.column_stack([np.ones(term.size), term.linear_functions])
        residual = functions.T @ absorbed_gram[columns, columns] @ functions
        total = functions.T @ raw_gram[columns, columns] @ functions
        ridge = 1e-13 * np.diag(total.diagonal())
        if eigh(residual + ridge, total + ridge, eigvals_only=True)[0] < _MIN_RESIDUAL_FRACTION:
            raise AbsorbedPredictorError(predictor_index)
