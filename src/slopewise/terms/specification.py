"""The validated model specification, from the `terms`, `interactions` and `order` parameters."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any

from slopewise.data.columns import Column, find_column_index
from slopewise.errors import InputError, format_quoted_list, is_count
from slopewise.limits import MAX_INTERACTIONS, MAX_ORDER
from slopewise.terms import get_term_class
from slopewise.terms.declaration import TermDeclaration
from slopewise.terms.groups import Grouping
from slopewise.terms.term import Variables


@dataclass(frozen=True)
class ModelSpecification:
    """Each predictor's main effect, the interactions and the Sobolev order. None means selection from the data.

    `joint_terms` are the sets of columns that were declared as one term.
    The effects of `groupings` are absorbed, so they have no main effect.
    """

    main_effects: Mapping[int, TermDeclaration]
    interactions: list[Variables] | None
    order: int | None
    joint_terms: tuple[Variables, ...] = ()
    groupings: tuple[Grouping, ...] = ()

    @classmethod
    def from_arguments(
        cls,
        columns: Sequence[Column],
        varying_indices: list[int],
        declarations: Sequence[TermDeclaration],
        interactions: Any,
        order: Any,
    ) -> ModelSpecification:
        """Validate the estimator's parameters. Only the non-constant columns, `varying_indices`, get terms."""
        if not is_auto(order) and (not is_count(order) or order > MAX_ORDER):
            raise InputError(f"order is {order!r}. Give 'auto' or a whole number from 1 to {MAX_ORDER}.")
        names = [column.name for column in columns]
        terms_by_column = _index_terms_by_column(declarations, names, varying_indices)
        groupings = _build_groupings(declarations, terms_by_column, names, varying_indices)
        grouping_indices = {grouping.column for grouping in groupings}
        main_effects = {}
        for j in varying_indices:
            if j not in grouping_indices:
                default_kind = "category" if columns[j].kind == "category" else "smooth"
                main_effects[j] = terms_by_column.get(j, TermDeclaration((j,), default_kind))
        return cls(
            main_effects,
            None if is_auto(interactions) else _resolve_interactions(interactions, names, main_effects, groupings),
            None if is_auto(order) else int(order),
            joint_terms=tuple(tuple(sorted(term.columns)) for term in declarations if term.is_joint),
            groupings=groupings,
        )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _index_terms_by_column(
    declarations: Sequence[TermDeclaration], names: list[Hashable], varying_indices: list[int]
) -> dict[int, TermDeclaration]:
    """Map each column index to the term declared for it. A random curve belongs to neither of its columns."""
    terms_by_column: dict[int, TermDeclaration] = {}
    for term in declarations:
        constant_names = [names[j] for j in term.columns if j not in varying_indices]
        if len(term.columns) > 1 and constant_names:
            raise InputError(
                f"{constant_names[0]!r} takes one value, so it cannot be in a {term.kind} term. Leave it out."
            )
        if len(term.columns) > 1 and not term.is_joint:
            continue
        for j in term.columns:
            if j in terms_by_column:
                raise InputError(
                    f"{names[j]!r} is both {terms_by_column[j].kind} and {term.kind} in terms. Give it one kind."
                )
            terms_by_column[j] = term
    return terms_by_column


def _build_groupings(
    declarations: Sequence[TermDeclaration],
    terms_by_column: Mapping[int, TermDeclaration],
    names: list[Hashable],
    varying_indices: list[int],
) -> tuple[Grouping, ...]:
    """Build one `Grouping` for each non-constant column that has fixed or random effects."""
    grouping_terms = [term for term in declarations if term.is_grouping]
    groupings = []
    for j in sorted({term.columns[-1] for term in grouping_terms}.intersection(varying_indices)):
        intercept_term = terms_by_column.get(j)
        if intercept_term and not intercept_term.is_grouping:
            raise InputError(f"{names[j]!r} has random curves, so it cannot be a category too. Make it 'fixed'.")
        curve_predictors = tuple(term.columns[0] for term in grouping_terms if term.columns[1:] == (j,))
        for k in curve_predictors:
            if k in terms_by_column and _is_joint_or_shape_constrained(terms_by_column[k]):
                raise InputError(
                    f"{names[k]!r} is {terms_by_column[k].kind}, which a random curve for each {names[j]!r} would "
                    f"not be. Make it 'smooth', or give {names[j]!r} random intercepts only."
                )
        is_fixed = intercept_term is not None and intercept_term.kind == "fixed"
        groupings.append(Grouping(j, is_fixed, curve_predictors))
    return tuple(groupings)


def _is_joint_or_shape_constrained(term: TermDeclaration) -> bool:
    return term.is_joint or get_term_class(term.kind).shape_constraint is not None


def _resolve_interactions(
    requested: Any, names: list[Hashable], main_effects: Mapping[int, TermDeclaration], groupings: Sequence[Grouping]
) -> list[Variables]:
    """Convert the `interactions` parameter, a maximum order or a list of column tuples, to tuples of indices."""
    if is_count(requested):
        eligible = [j for j, term in main_effects.items() if not _is_joint_or_shape_constrained(term)]
        orders = range(2, min(requested, len(eligible)) + 1)
        term_count = sum(comb(len(eligible), order) for order in orders)
        if term_count > MAX_INTERACTIONS:
            raise InputError(
                f"interactions={requested} with {len(eligible)} predictors makes {term_count:,} terms, and the limit "
                f"is {MAX_INTERACTIONS:,}. List the terms that you want, or use interactions='auto'."
            )
        return [term for order in orders for term in combinations(eligible, order)]
    if not isinstance(requested, list | tuple) or not all(isinstance(term, list | tuple) for term in requested):
        raise InputError(
            f"interactions is {requested!r}. Give 'auto', the highest order (1 for none), "
            "or a list of tuples of columns such as [('Wind', 'Temp')]."
        )
    terms = sorted({tuple(sorted({find_column_index(name, names) for name in term})) for term in requested})
    terms = [term for term in terms if len(term) > 1]
    for term in terms:
        if absorbed := [names[grouping.column] for grouping in groupings if grouping.column in term]:
            raise InputError(
                f"The effects of {absorbed[0]!r} are absorbed, so it cannot be in the interaction of "
                f"{format_quoted_list(names[j] for j in term)}. Make it a 'category', or give "
                f"terms (number, {absorbed[0]!r}): 'random'."
            )
    return [term for term in terms if main_effects.keys() >= set(term)]
