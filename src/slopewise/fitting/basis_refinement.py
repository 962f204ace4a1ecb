"""Build a spline model's initial basis, and extend it with knots and interactions where the residuals need them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import cast

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.errors import InputError, format_quoted_list
from slopewise.fitting.fit import Fit
from slopewise.fitting.pair_screening import list_candidate_pairs, screen_pairs
from slopewise.fitting.residuals import BinnedResiduals
from slopewise.fitting.training import TrainingData
from slopewise.fitting.triple_screening import select_new_triples
from slopewise.limits import (
    CUBIC_START_PREDICTOR_THRESHOLD,
    DOMINANT_LOG_EVIDENCE_PER_COLUMN,
    INITIAL_MAIN_EFFECT_COLUMNS,
    INTERACTION_COST_BUDGET,
    MAX_BY_GROUPS,
    MAX_COLUMNS,
    MAX_INITIAL_INTERACTION_COLUMNS,
    MAX_INTERACTION_COLUMNS,
    MAX_PREDICTORS_FOR_ALL_PAIRS,
    MIN_INTERACTION_COLUMN_BUDGET,
)
from slopewise.terms import get_term_class
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.groups import Grouping
from slopewise.terms.interaction import Interaction
from slopewise.terms.specification import ModelSpecification
from slopewise.terms.term import MainEffect, Term, Variables

# The ranks at which new interactions are tried, until they fit in the column budget.
_INTERACTION_RANKS = 10, 6, 4, 3, 2
_MAX_TERMS_PER_ROUND = 10
# A screened pair may start with this many columns, and one more for each factor of e in its p-value.
_MIN_SCREENED_PAIR_COLUMNS = 14
# A screened −log p above this for each row, so 1% of the residual variance, doubles the column budget.
_DOMINANT_LOG_P_PER_ROW = 0.005
# Beyond the cost budget, a term grows only with this many degrees of freedom a column. With fewer it gains under 5%.
_COSTLY_GROWTH_EDF_FRACTION = 0.62
# A screened pair is added if no more than this many null pairs are expected to have a smaller p-value.
_MAX_EXPECTED_FALSE_PAIRS = 0.1


def build_initial_basis(training: TrainingData, specification: ModelSpecification) -> AnovaBasis:
    """Build the basis of `specification`. With automatic interactions and few predictors, it holds all pairs."""
    row_count = training.profile.row_count
    main_effects = _build_main_effects(training, specification)
    joint_terms = {}
    for variables in specification.joint_terms:
        marginals = tuple(main_effects[j] for j in variables)
        term = marginals[0].build_joint_term(marginals, row_count, is_only_term=len(marginals) == len(main_effects))
        joint_terms[variables] = cast(Interaction, term)
    groupings = tuple(
        _describe_levels(grouping, training).with_main_effects(main_effects) for grouping in specification.groupings
    )
    basis = AnovaBasis(
        main_effects, joint_terms, groupings, training.separation.single_level, training.informative_share
    )
    basis = add_interactions(basis, specification.interactions or [], training)
    return add_initial_pairs(basis, training) if specification.interactions is None else basis


def add_initial_pairs(basis: AnovaBasis, training: TrainingData) -> AnovaBasis:
    """Return `basis` with all pairs, or unchanged if it has so many predictors that pairs are screened."""
    if len(basis.main_effects) > MAX_PREDICTORS_FOR_ALL_PAIRS:
        return basis
    column_budget = compute_interaction_column_budget(training.profile.row_count)
    return add_interactions_within_budget(basis, list_candidate_pairs(basis), training, column_budget)


def _build_main_effects(training: TrainingData, specification: ModelSpecification) -> dict[int, MainEffect]:
    row_count, term_count = training.profile.row_count, len(specification.main_effects)
    if not term_count:
        return {}
    min_column_count = 1 if term_count > CUBIC_START_PREDICTOR_THRESHOLD else 8
    column_count = min(9 * row_count**0.2, 48, max(INITIAL_MAIN_EFFECT_COLUMNS / term_count, min_column_count))
    main_effects = {}
    for index, declaration in specification.main_effects.items():
        values = training.get_column_values(index)
        term_class = get_term_class(declaration.kind)
        term = term_class.from_data(values, column_count, specification.order, *declaration.arguments)
        if term.cycle and len(term.data) < 3:
            raise InputError(
                f"{training.names[index]!r} falls on {len(term.data)} place(s) of its period of {term.cycle[1]:g}, "
                "and a cycle needs three. Check the period, or make the term a 'category'."
            )
        main_effects[index] = term
    return main_effects


def _describe_levels(grouping: Grouping, training: TrainingData) -> Grouping:
    """Return `grouping` with the count, nesting, separation and aliasing of its levels in `training`."""
    return replace(
        grouping,
        level_count=len(training.columns[grouping.column].levels),
        is_nested=_is_nested_in_units(training, grouping.column),
        informative_mask=training.find_informative_levels(grouping.column),
        aliased_count=training.aliased_counts.get(grouping.column, 0),
    )


def _is_nested_in_units(training: TrainingData, column_index: int) -> bool:
    """Return whether each level of the column lies within one cluster or, without clusters, one time."""
    if training.profile.sample.cluster is None and training.profile.sample.time is None:
        return False

    def list_level_unit_pairs(chunk: Chunk) -> list[np.ndarray]:
        units = chunk.time if chunk.cluster is None else chunk.cluster
        assert units is not None
        return [np.unique(chunk.x[:, column_index] + 1j * units)]

    pair_count = len(np.unique(np.concatenate(training.rows.map_reduce(list_level_unit_pairs))))
    return pair_count == training.count_group_levels()[column_index]


def add_interactions(
    basis: AnovaBasis, requested: Iterable[Variables], training: TrainingData, max_rank: int | None = None
) -> AnovaBasis:
    """Return `basis` with the `requested` interactions. By default, their rank decreases with their number."""
    new_keys = [variables for variables in requested if variables not in basis.interactions]
    rank = max_rank or (10 if len(new_keys) <= 10 else 6 if len(new_keys) <= 50 else 4)
    interactions = dict(basis.interactions)
    for variables in new_keys:
        names = [training.names[j] for j in variables]
        main_effects = tuple(basis.main_effects[j] for j in variables)
        term = Interaction(main_effects, rank if len(variables) == 2 else round(0.7 * rank))
        _check_shape_constraints(term, names)
        if term.contrast_count > MAX_INTERACTION_COLUMNS:
            raise InputError(
                f"The interaction of {format_quoted_list(names)} has {term.contrast_count:,} combinations of levels, "
                f"and the limit is {MAX_INTERACTION_COLUMNS:,}. Merge some levels, or leave the term out."
            )
        rank_limit = max(MAX_INITIAL_INTERACTION_COLUMNS // term.contrast_count, 1)
        interactions[variables] = replace(term, max_rank=min(term.max_rank, rank_limit))
    extended = replace(basis, interactions=interactions) if new_keys else basis
    if extended.size > MAX_COLUMNS:
        raise InputError(
            f"The model would have {extended.size:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use fewer predictors, levels or interactions."
        )
    return extended


def _check_shape_constraints(term: Interaction, names: list[Hashable]) -> None:
    """Raise `InputError` if a constrained curve interacts with more than `MAX_BY_GROUPS` groups."""
    for position, main_effect in enumerate(term.main_effects):
        if not main_effect.shape_constraint:
            continue
        other, *further = term.main_effects[:position] + term.main_effects[position + 1 :]
        if further or (other.is_numeric and len(other.data) > MAX_BY_GROUPS):
            raise InputError(
                f"{names[position]!r} is {main_effect.kind}, which cannot be held throughout an interaction of "
                f"{format_quoted_list(names)}. It may interact with one category. Otherwise make it 'smooth'."
            )


def compute_interaction_column_budget(row_count: float) -> int:
    """Compute the total number of columns that automatically selected interactions may have."""
    budget = max((INTERACTION_COST_BUDGET / row_count) ** 0.5, MIN_INTERACTION_COLUMN_BUDGET)
    return int(min(budget, MAX_INTERACTION_COLUMNS))


def add_interactions_within_budget(
    basis: AnovaBasis, requested: Sequence[Variables], training: TrainingData, column_budget: float, max_rank: int = 10
) -> AnovaBasis:
    """Add the `requested` interactions at the highest rank that fits in `column_budget`, or else at the lowest."""
    for rank in (rank for rank in _INTERACTION_RANKS if rank <= max_rank):
        extended = add_interactions(basis, requested, training, rank)
        if extended.size - basis.size <= column_budget:
            break
    return extended


def propose_basis(
    fit: Fit, diagnostics: BinnedResiduals, training: TrainingData, remaining_screen_count: int | None
) -> AnovaBasis | None:
    """Return the basis with the knots, ranks and pairs that the residuals call for, or None if they call for none.

    `remaining_screen_count` more rounds may add pairs, and one further round triples. None means stated interactions.
    """
    if remaining_screen_count is None:
        return refine_basis(fit, diagnostics, MAX_INTERACTION_COLUMNS)
    column_budget = compute_interaction_column_budget(training.profile.row_count)
    is_screened = len(fit.basis.main_effects) > MAX_PREDICTORS_FOR_ALL_PAIRS and remaining_screen_count > 0
    p_values = _select_new_pairs(fit, remaining_screen_count == 1) if is_screened else {}
    if -np.log(min(p_values.values(), default=1.0)) > _DOMINANT_LOG_P_PER_ROW * training.profile.row_count:
        column_budget *= 2
    remaining_column_count = column_budget - fit.basis.interaction_column_count
    if not p_values or remaining_column_count <= 0:
        refined = refine_basis(fit, diagnostics, column_budget)
        if refined or remaining_screen_count < 0:
            return refined
        # A triple can be a proxy for a pair or a curve, so it waits until those are complete.
        return _add_new_triples(fit, training, remaining_column_count)
    for max_rank in _INTERACTION_RANKS:
        extended = _add_screened_pairs(fit.basis, p_values, training, max_rank)
        if extended.size - fit.basis.size <= remaining_column_count * 2 / 3:
            break
    refined = refine_basis(fit, diagnostics, column_budget - (extended.size - fit.basis.size))
    return _add_screened_pairs(refined, p_values, training, max_rank) if refined else extended


def _add_screened_pairs(
    basis: AnovaBasis, p_values: Mapping[Variables, float], training: TrainingData, max_rank: int
) -> AnovaBasis:
    """Add each pair at the highest rank up to `max_rank` whose columns the evidence of its p-value can inform."""
    for pair, p_value in p_values.items():
        column_budget = _MIN_SCREENED_PAIR_COLUMNS - np.log(p_value)
        basis = add_interactions_within_budget(basis, [pair], training, column_budget, max_rank)
    return basis


def _add_new_triples(fit: Fit, training: TrainingData, column_budget: int) -> AnovaBasis | None:
    """Return the basis with the significant triples that fit in the budget, and their pairs, or None if none does."""
    triples = select_new_triples(fit)[:_MAX_TERMS_PER_ROUND] if column_budget > 0 else []
    for count in range(len(triples), 0, -1):
        terms = dict.fromkeys(term for triple in triples[:count] for term in (*combinations(triple, 2), triple))
        basis = add_interactions_within_budget(fit.basis, list(terms), training, column_budget / 2)
        if basis.size - fit.basis.size <= column_budget:
            return basis
    return None


def _select_new_pairs(fit: Fit, is_last_screen: bool) -> dict[Variables, float]:
    """Return the pairs that the screen of the fit's residuals finds significant, with their p-values."""
    screen = screen_pairs(fit)
    p_values, pair_count = screen.p_values, max(screen.pair_count, 10)
    pairs = [pair for pair, p_value in p_values.items() if p_value * pair_count < _MAX_EXPECTED_FALSE_PAIRS]
    if not is_last_screen:  # a weaker pair may be a proxy for a stronger one, so it waits for the next residuals
        pairs = [pair for pair in pairs if p_values[pair] < max(p_values[pairs[0]] ** 0.8, 1e-12)]
    return {pair: p_values[pair] for pair in pairs[:_MAX_TERMS_PER_ROUND]}


def refine_basis(fit: Fit, diagnostics: BinnedResiduals, interaction_column_budget: int) -> AnovaBasis | None:
    """Enlarge each term that uses most of its columns or needs finer knots. Return None if no term is enlarged.

    The interactions with most evidence per column grow first. One that dominates the noise may exceed
    `interaction_column_budget`, since its approximation error would dominate its intervals.
    """
    basis, priors = fit.basis, fit.priors
    effective_row_count = fit.noise.row_count / fit.noise.design_effect

    def refine_term[T: Term](variables: Variables, term: T) -> T:
        if variables not in priors:
            return term
        needs_finer_knots = partial(diagnostics.needs_finer_knots, variables[0])
        return term.refine_basis(priors[variables], effective_row_count, needs_finer_knots)

    refined = basis.with_main_effects({j: refine_term((j,), term) for j, term in basis.main_effects.items()})
    terms = dict(refined.interactions)
    remaining_column_count = interaction_column_budget - refined.interaction_column_count
    affordable_column_count = compute_interaction_column_budget(fit.noise.row_count)
    for key in sorted(terms.keys() & priors, key=lambda key: -priors[key].log_evidence / terms[key].size):
        term = replace(terms[key], max_rank=refine_term(key, basis.interactions[key]).max_rank)
        prior, size = priors[key], terms[key].size
        added_column_count = term.size - size
        is_costly = interaction_column_budget - remaining_column_count + added_column_count > affordable_column_count
        if is_costly and prior.edf < _COSTLY_GROWTH_EDF_FRACTION * size:
            continue
        is_dominant = prior.log_evidence > DOMINANT_LOG_EVIDENCE_PER_COLUMN * size
        allowed_excess = MAX_INTERACTION_COLUMNS - interaction_column_budget if is_dominant else 0
        if 0 < added_column_count <= remaining_column_count + allowed_excess:
            terms[key] = term
            remaining_column_count -= added_column_count
    refined = replace(refined, interactions=terms)
    return refined if basis.size < refined.size <= MAX_COLUMNS else None
