"""The split of a spline model's columns into a derivative's null model, where it is zero, and the tested columns."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.inference.column_split import SCALE_WEIGHTS, ColumnSplit, Drift
from slopewise.inference.drift import build_random_walk_functions, find_trends, is_season
from slopewise.smoothing.penalized_least_squares import compute_lack_of_fit_factors
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.term import TermComponent, Variables

# A tested function's weight decays as its rank to this power, like the eigenvalues of the cubic spline's kernel.
_WEIGHT_DECAY_POWER = 4.0
# The smoothest tested function is by far the most probable effect, so its weight is multiplied by this.
_SMOOTHEST_WEIGHT_FACTOR = 20.0
# Each further variable in a term multiplies its weight by this, divided among the terms of that size.
_INTERACTION_WEIGHT = 0.25
# Most effects are nearly linear, so these scale weights for a first derivative retain nearly the power of a t test.
_EFFECT_SCALE_WEIGHTS = (0.8, 0.08, 0.05, 0.04, 0.03)
# Scale weights for more than two contrasts, where the first scale would respond only to the largest levels.
_CONTRAST_SCALE_WEIGHTS = (0.1, 0.15, 0.15, 0.2, 0.4)
# A term's budget of tested functions is this divided by the number of main effects, which limits the cost.
_TESTED_COLUMN_BUDGET = 1000
# The lower limit of a term's budget.
_MIN_TERM_COLUMN_BUDGET = 6
# With more terms than this, null models retain the full fit's smoothing, since selecting it for each is too slow.
_MAX_REFITTED_TERMS = 15


@dataclass(frozen=True)
class _IndexedComponent:
    """A `TermComponent` of `term`, with the indices of its `columns` in the split design.

    `ranks` has the shape (columns, variables), and holds each function's roughness along each variable.
    """

    term: Variables
    columns: np.ndarray
    ranks: np.ndarray
    is_testable: bool
    min_derivative_order: int


class SplitDesign:
    """The design of score tests: the directions of `fit`, and fixed functions to test in each term of `basis`.

    `basis` extends the fit's. `functions` gives the design's columns as transforms of blocks of the basis's columns.
    """

    def __init__(self, fit: Fit, basis: AnovaBasis) -> None:
        self._unpenalized_precision = float(fit.solution.precision[0])
        components = _list_components(fit, basis)
        self.functions = [(basis_columns, component.functions) for _, basis_columns, component in components]
        self._components: list[_IndexedComponent] = []
        self._precision = np.empty(sum(functions.shape[1] for _, functions in self.functions))
        start = 0
        for term, _, component in components:
            columns = np.arange(start, start + component.functions.shape[1])
            start += len(columns)
            ranks = np.broadcast_to(component.ranks, (len(columns), len(term)))
            self._components.append(
                _IndexedComponent(term, columns, ranks, component.testable, component.min_derivative_order)
            )
            self._precision[columns] = np.where(component.precision, component.precision, self._unpenalized_precision)
        self._contrast_counts = {j: term.contrast_count for j, term in basis.main_effects.items()}
        self._warped_predictors = {j for j, term in basis.main_effects.items() if term.is_warped}
        fitted_terms = set(fit.basis.predictor_terms)
        self._refitted_terms = fitted_terms if len(fitted_terms) <= _MAX_REFITTED_TERMS else set()

        # The random walks come last, and have a finite precision only in the null model of a season.
        self._seasons = {j for j in basis.main_effects if is_season(basis, j)}
        self._trends = find_trends(basis)
        random_walks = [
            (basis.column_slices[j,], build_random_walk_functions(term)) for j, term in self._trends.items()
        ]
        self.functions += random_walks
        self._drift_columns = start + np.arange(sum(functions.shape[1] for _, functions in random_walks))
        self._precision = np.append(self._precision, np.full(len(self._drift_columns), np.inf))

    def split_columns(self, orders: DerivativeOrders, alternative_terms: Collection[Variables]) -> ColumnSplit:
        """Build the hypothesis that the derivative of these `orders` is zero.

        The null model excludes every column for which that derivative is nonzero. Of those, the columns in the
        derivative's term and in `alternative_terms` are tested.
        """
        derivative_term = tuple(sorted(orders))
        total_order = sum(orders.values())
        term_sizes = [len(term) for term in alternative_terms if all(j in term for j in orders)]
        term_counts_by_size = np.bincount(term_sizes, minlength=len(derivative_term) + 1)
        precision = self._precision.copy()
        weights = np.zeros(len(precision))
        is_allowed_in_null = np.ones(len(precision), bool)
        for component in self._components:
            if not orders.keys() <= set(component.term):
                continue
            has_derivative = np.all(
                [component.ranks[:, component.term.index(j)] >= order for j, order in orders.items()], axis=0
            )
            excluded_columns = component.columns[has_derivative]
            precision[excluded_columns] = np.inf
            is_allowed_in_null[excluded_columns] = False
            if len(component.term) == 1:
                # The powers below the derivative's order are unpenalized in its null model.
                precision[component.columns[~has_derivative]] = self._unpenalized_precision
            is_in_alternative = component.term == derivative_term or component.term in alternative_terms
            if component.is_testable and is_in_alternative and total_order >= component.min_derivative_order:
                weights[excluded_columns] = self._compute_tested_weights(
                    component.term, component.ranks[has_derivative], orders, term_counts_by_size
                )

        drift = None
        if seasons := self._seasons.intersection(orders):
            # A trend whose prior was refitted without the season would fit the season.
            is_allowed_in_null[self._list_testable_columns(self._trends)] = False
            drift = Drift(self._drift_columns, self._list_testable_columns(seasons))

        contrast_count = prod(self._contrast_counts[j] for j in derivative_term)
        if contrast_count > 2:
            scale_weights = _CONTRAST_SCALE_WEIGHTS
        elif total_order == 1 and not drift:  # drift masks the first harmonic most, so a season needs the other scales
            scale_weights = _EFFECT_SCALE_WEIGHTS
        else:
            scale_weights = SCALE_WEIGHTS
        null_columns = np.flatnonzero(precision < np.inf)
        tested_columns = np.flatnonzero(weights)
        return ColumnSplit(
            null_columns,
            precision[null_columns],
            tested_columns,
            weights[tested_columns],
            self._list_null_candidates(is_allowed_in_null, precision),
            scale_weights,
            contrast_count,
            drift,
        )

    def _list_testable_columns(self, predictor_indices: Collection[int]) -> np.ndarray:
        """List the columns of the testable components of these predictors' main effects."""
        terms = {(j,) for j in predictor_indices}
        return np.concatenate(
            [component.columns for component in self._components if component.term in terms and component.is_testable]
        )

    def _compute_tested_weights(
        self, term: Variables, ranks: np.ndarray, orders: DerivativeOrders, term_counts_by_size: np.ndarray
    ) -> np.ndarray:
        """Compute the relative prior variances of the tested functions of `term`, which have these `ranks`."""
        # In a product, a skewed variable's warped linear function is as smooth as its linear function.
        rank_reductions = [len(term) > 1 and j in self._warped_predictors and orders.get(j, 1) == 1 for j in term]
        relative_ranks = np.maximum(ranks - rank_reductions, 1).prod(axis=1) / np.prod(list(orders.values()))
        is_smoothest = relative_ranks == 1
        decay = relative_ranks**-_WEIGHT_DECAY_POWER
        if term == tuple(sorted(orders)):
            return np.where(is_smoothest, _SMOOTHEST_WEIGHT_FACTOR, 1.0) * decay
        term_weight = _INTERACTION_WEIGHT ** (len(term) - len(orders)) / term_counts_by_size[len(term)]
        return term_weight / max(np.count_nonzero(is_smoothest), 1) * decay

    def _list_null_candidates(
        self, is_allowed_in_null: np.ndarray, precision: np.ndarray
    ) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
        """List the penalized columns whose priors a null model may refit, with their relative variances, by term."""
        is_candidate = is_allowed_in_null & (precision > self._unpenalized_precision)
        candidates = []
        for component in self._components:
            is_refitted = component.term in self._refitted_terms
            if not (is_refitted and component.is_testable and component.min_derivative_order == 1):
                continue
            mask = is_candidate[component.columns]
            if mask.any():
                ranks = np.maximum(component.ranks[mask], 1).prod(axis=1).astype(float)
                candidates.append((component.columns[mask], ranks**-_WEIGHT_DECAY_POWER))
        return tuple(candidates)


def _list_components(fit: Fit, basis: AnovaBasis) -> list[tuple[Variables, slice, TermComponent]]:
    """List the design's components, each with its term and its columns in `basis`. The intercept is first."""
    components: list[tuple[Variables, slice, TermComponent]] = []
    blocks = {block.key: block for block in fit.blocks}
    column_budget = max(_TESTED_COLUMN_BUDGET // max(len(basis.main_effects), 1), _MIN_TERM_COLUMN_BUDGET)
    for key, term in basis.terms.items():
        sums_of_squares = fit.gram.diagonal()[fit.basis.column_slices.get(key, slice(0))]
        for component in term.build_test_components(
            column_budget, blocks.get(key), fit.priors.get(key), sums_of_squares
        ):
            if component.functions.shape[1]:
                components.append((key, basis.column_slices[key], component))
    # Lack of fit is part of the error, so it follows the intercept into every null model.
    components[1:1] = [
        ((), columns, TermComponent(functions, ranks=0, precision=1.0, testable=False))
        for columns, functions in compute_lack_of_fit_factors(fit.blocks, fit.priors)
    ]
    return components
