"""The smoothing spline ANOVA basis: the main effects' columns, followed by the interactions' tensor products."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.linalg.crossed import CrossedDesign
from slopewise.linalg.dense import assemble_block_transforms
from slopewise.linalg.tensor_product import TensorProductDesign
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.groups import Grouping
from slopewise.terms.interaction import Interaction
from slopewise.terms.intercept import Intercept
from slopewise.terms.term import MainEffect, Term, Variables

# With more predictors than this, the prior odds that each one is linear or inactive increase.
_SPARSITY_PREDICTOR_COUNT = 5
# Those odds also increase, steeply, with fewer residual degrees of freedom per main effect than this.
_MIN_RESIDUAL_DOF_PER_CURVE = 6
# The bandwidth of cubic B-splines, which are the default.
_CUBIC_BANDWIDTH = 4


@dataclass(frozen=True, eq=False)
class AnovaBasis:
    """An intercept, the main effects by predictor index, and the interactions. `groupings` have no columns."""

    main_effects: Mapping[int, MainEffect]
    interactions: Mapping[Variables, Interaction] = field(default_factory=dict)
    groupings: tuple[Grouping, ...] = ()
    # Predictors that are informative at one level only, so that no interaction with them is identified.
    separated_predictors: tuple[int, ...] = ()
    # Below 1 where events are so rare that fewer parameters than rows can cause separation.
    informative_fraction: float = 1.0
    # The number of columns if there is no main effect. The first is 1, and any others are 0.
    intercept_only_size: int = 1
    kind: ClassVar[str] = "anova"

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached priors from pickles and Dask tasks: they take megabytes and are fast to rebuild."""
        return {name: value for name, value in vars(self).items() if name != "blocks"}

    def with_main_effects(self, main_effects: Mapping[int, MainEffect]) -> AnovaBasis:
        """Return the basis with its interactions and groupings rebuilt on other `main_effects`."""
        interactions = {}
        for variables, term in self.interactions.items():
            marginals = tuple(main_effects[j] for j in variables)
            interactions[variables] = term if term.main_effects == marginals else replace(term, main_effects=marginals)
        groupings = tuple(grouping.with_main_effects(main_effects) for grouping in self.groupings)
        return replace(self, main_effects=main_effects, interactions=interactions, groupings=groupings)

    @property
    def is_explicitly_parametric(self) -> bool:
        """Whether linear terms or group effects were requested and no term is nonlinear.

        The estimates are then the classical ones of a linear, generalized linear or mixed model.
        """
        terms = self.main_effects.values()
        if any(term.is_nonlinear for term in terms):
            return False
        return bool(self.groupings) or not all(term.allows_auto_interactions for term in terms)

    @cached_property
    def predictor_terms(self) -> dict[Variables, Term]:
        """The terms that have inputs, in column order."""
        return {**{(j,): term for j, term in self.main_effects.items()}, **self.interactions}

    @cached_property
    def terms(self) -> dict[Variables, Term]:
        """All terms by their inputs. The intercept is first, and has the key ()."""
        first_term = next(iter(self.main_effects.values()), None)
        return {(): Intercept(first_term.size if first_term else self.intercept_only_size), **self.predictor_terms}

    @cached_property
    def numeric_effects(self) -> dict[int, MainEffect]:
        return {j: term for j, term in self.main_effects.items() if term.is_numeric}

    @cached_property
    def column_slices(self) -> dict[Variables, slice]:
        """Each term's columns in the design matrix. Only the intercept's overlap another term's."""
        edges = np.cumsum([0, *(term.size for term in self.predictor_terms.values())]).tolist()
        slices = {variables: slice(edges[k], edges[k + 1]) for k, variables in enumerate(self.predictor_terms)}
        return {(): slice(0, self.terms[()].size), **slices}

    @cached_property
    def size(self) -> int:
        """The number of columns of the design matrix."""
        return max(columns.stop for columns in self.column_slices.values())

    @property
    def bandwidth(self) -> int:
        """The bandwidth that all main effects share."""
        return next((term.bandwidth for term in self.main_effects.values()), _CUBIC_BANDWIDTH)

    @property
    def interaction_column_count(self) -> int:
        return sum(term.size for term in self.interactions.values())

    def find_shared_columns(self, other: AnovaBasis) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices, in `other` and in this basis, of the columns that both hold."""
        if not self.main_effects or self.main_effects != other.main_effects:
            return np.empty(0, np.intp), np.empty(0, np.intp)
        main_columns = np.arange(self.size - self.interaction_column_count)
        other_columns, columns = [main_columns], [main_columns]
        for key, term in self.interactions.items():
            if key in other.interactions:
                other_indices, indices = term.find_shared_columns(other.interactions[key])
                other_columns.append(other.column_slices[key].start + other_indices)
                columns.append(self.column_slices[key].start + indices)
        return np.concatenate(other_columns), np.concatenate(columns)

    def embed_main_functions(self, functions: Mapping[int, np.ndarray]) -> np.ndarray:
        """Express main effects' `functions`, given by predictor index, as columns of coefficients of the full basis."""
        transforms = [(self.column_slices[j,], coefficients) for j, coefficients in functions.items()]
        return assemble_block_transforms(self.size, transforms)

    def evaluate_main_functions(self, x: np.ndarray, functions: Mapping[int, np.ndarray]) -> np.ndarray:
        """Evaluate main effects' `functions`, given by predictor index, at the rows `x`: one column per function."""
        return np.hstack(
            [self.main_effects[j].evaluate_functions(x[:, j], coefficients) for j, coefficients in functions.items()]
        )

    @cached_property
    def intercept_coefficients(self) -> np.ndarray:
        """The coefficients of the constant function 1."""
        return (np.arange(self.size) < self.terms[()].size).astype(float)

    @cached_property
    def unpenalized_functions(self) -> np.ndarray:
        """The functions in the null space of the penalty, with the intercept first."""
        transforms = [
            (self.column_slices[variables], term.unpenalized_functions) for variables, term in self.terms.items()
        ]
        return assemble_block_transforms(self.size, transforms)

    @cached_property
    def blocks(self) -> list[PenalizedBlock]:
        """The penalized blocks of all terms, with their candidate priors."""
        if not self.main_effects:
            return []
        null_odds = self._compute_null_odds()
        return [
            block
            for variables, term in self.terms.items()
            for block in term.build_prior_blocks(variables, self.column_slices[variables], null_odds)
        ]

    def _compute_null_odds(self) -> float:
        """Compute the multiplier of the prior odds that a main effect has no penalized part."""
        predictor_count = len(self.main_effects)
        # Among many predictors, most are linear or inactive.
        sparsity_odds = max(predictor_count / _SPARSITY_PREDICTOR_COUNT, 1) ** 1.5
        # With few rows per predictor, nonlinear effects in all of them could interpolate the data.
        row_count = max(term.data.counts.sum() / term.data.sampling_fraction for term in self.main_effects.values())
        absorbed_dof = sum(
            grouping.level_count - 1 - grouping.aliased_count for grouping in self.groupings if grouping.is_fixed
        )
        informative_row_count = (row_count - absorbed_dof) * self.informative_fraction
        residual_dof = max(informative_row_count - self.unpenalized_functions.shape[1], 1)
        return sparsity_odds * (1 + (_MIN_RESIDUAL_DOF_PER_CURVE * (predictor_count - 1) / residual_dof) ** 4)

    @cached_property
    def used_marginal_functions(self) -> dict[int, np.ndarray]:
        """For each predictor in an interaction, its marginal functions up to the last one that a product uses."""
        counts: dict[int, int] = {}
        for variables, term in self.interactions.items():
            for j, max_index in zip(variables, term.product_indices.max(axis=0).tolist(), strict=True):
                counts[j] = max(counts.get(j, 0), max_index + 1)
        return {j: self.main_effects[j].marginal_functions[:, :count] for j, count in counts.items()}

    @cached_property
    def _stacked_marginal_functions(self) -> np.ndarray:
        """The `used_marginal_functions` in one matrix, each in the rows that match its main effect's columns.

        The last `bandwidth` rows are ones, so that an excluded predictor can contribute a factor of 1.
        """
        max_function_count = max(functions.shape[1] for functions in self.used_marginal_functions.values())
        stacked = np.zeros((self.size + self.bandwidth, max_function_count))
        stacked[self.size :] = 1.0
        for j, functions in self.used_marginal_functions.items():
            stacked[self.column_slices[j,], : functions.shape[1]] = functions
        return stacked

    def build_design(
        self, x: np.ndarray, orders: DerivativeOrders, included: Collection[int] | None = None
    ) -> BlockSparseDesign:
        """Build the design matrix of the derivative `orders` at the rows `x`, of shape (len(x), size).

        If `included` is given, every other predictor has zeros in its main effect's columns and contributes a factor
        of 1 to tensor products.
        """
        if not self.main_effects:
            return BlockSparseDesign.from_matrix(np.tile(np.eye(1, self.size) * (not orders), (len(x), 1)))
        nonzero_terms = [term for term in self.predictor_terms if all(j in term for j in orders)]
        interactions = [term for term in nonzero_terms if len(term) > 1]
        main_indices = [
            term[0] for term in nonzero_terms if len(term) == 1 and (included is None or term[0] in included)
        ]
        variables = main_indices + sorted({j for term in interactions for j in term}.difference(main_indices))

        first_columns = np.empty((len(variables), len(x)), np.uint32)
        values = np.empty((len(variables), len(x), self.bandwidth))
        slices = [self.column_slices[j,] for j in variables]
        for k, j in enumerate(variables):
            if included is None or j in included:
                self.main_effects[j].evaluate_basis(x[:, j], orders.get(j, 0), first_columns[k], values[k])
                first_columns[k] += slices[k].start
            else:  # average the rows of ones in `_stacked_marginal_functions`
                first_columns[k] = self.size
                values[k] = 1 / self.bandwidth
                slices[k] = slice(self.size, None)

        main_first_columns = first_columns[: len(main_indices)]
        main_values = values[: len(main_indices)]
        if not interactions:
            return BlockSparseDesign.from_runs(self.size, main_first_columns, main_values)
        product_terms = [
            ([variables.index(j) for j in term], self.interactions[term].product_indices) for term in interactions
        ]
        level_counts = [self.main_effects[j].indicator_count if included is None else 0 for j in variables]
        products = TensorProductDesign(
            first_columns,
            values,
            slices,
            self._stacked_marginal_functions,
            product_terms,
            np.ones(len(x)),
            level_counts,
        )
        product_columns = np.concatenate(
            [np.arange(self.column_slices[term].start, self.column_slices[term].stop) for term in interactions]
        )
        return BlockSparseDesign(self.size, main_first_columns, main_values, products, product_columns)

    def build_crossed_design(
        self, points: np.ndarray, rows: np.ndarray, fixed_indices: Collection[int], orders: DerivativeOrders
    ) -> CrossedDesign:
        """Build the design matrix for the Cartesian product of `points` and `rows`.

        The predictors in `fixed_indices` take their values from `points`, and all others from `rows`.
        """
        other_indices = self.main_effects.keys() - set(fixed_indices)
        point_orders = {j: order if j in fixed_indices else 0 for j, order in orders.items()}
        row_orders = {j: order if j in other_indices else 0 for j, order in orders.items()}
        point_factors = self.build_design(points, point_orders, fixed_indices).to_matrix()
        return CrossedDesign(
            point_factors + self.build_complement_indicator(fixed_indices),
            self.build_design(rows, row_orders, other_indices),
            self.build_complement_indicator(other_indices),
        )

    def build_complement_indicator(self, included: Collection[int]) -> np.ndarray:
        """Build the 0/1 indicator of the main effect columns that `build_design(..., included)` leaves at zero."""
        indicator = np.zeros(self.size)
        for j in self.main_effects:
            indicator[self.column_slices[j,]] = j not in included
        return indicator
