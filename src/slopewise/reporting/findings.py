"""Compute and summarize the findings on a fitted regression, for the terminal, JSON and the HTML report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.errors import InputError
from slopewise.estimands.effect_modification import EffectModification, find_effect_modification
from slopewise.estimands.mixin import ModelEstimands
from slopewise.estimands.random_effects import get_random_effects_by_column, summarize_random_effects
from slopewise.estimands.segments import estimate_summary_ratios, find_monotone_segments
from slopewise.models.model import Model
from slopewise.reporting.predictor_finding import PredictorFinding
from slopewise.reporting.sentences import build_paragraph, describe_interaction
from slopewise.reporting.terms import describe_group_term, describe_spatial_term
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.random_effects import RandomEffects
from slopewise.results.tests import Tests
from slopewise.results.text import format_column_name, format_share, join_truncated, join_words

# With more predictors than this, only the significant ones get curves and table rows.
MAX_PREDICTORS_REPORTED_IN_FULL = 12
# This many of the largest significant predictors get a paragraph whatever their share.
_MIN_PARAGRAPHS = 4
# The maximum number of predictors that get a paragraph.
_MAX_PARAGRAPHS = 8
# The share of the explained variation that a predictor needs for a paragraph beyond `_MIN_PARAGRAPHS`.
_MIN_PARAGRAPH_SHARE = 0.02
# The number of significant pairs, smallest p-value first, whose effect modification is estimated.
_MAX_EVALUATED_PAIRS = 12
# The number of those, largest first, that get a paragraph.
_MAX_REPORTED_PAIRS = 3
# A share this large is reported even if its predictor is not significant.
_LARGE_SHARE = 0.15
# If no predictor is significant, large shares are reported only if the fit explains this fraction of the variance.
_GOOD_FIT_EXPLAINED_VARIANCE = 0.5
# If no predictor is significant but the fit explains this fraction of the variance, a simpler model is suggested.
_MIN_EXPLAINED_VARIANCE_FOR_ADVICE = 0.3
# With fewer rows per predictor than this, the suggestion includes linear terms, which may have more power.
_MIN_ROWS_PER_SMOOTH = 50
_NONSIGNIFICANT_SHARE_TEXT = (
    "The share is large but unsure: the tests cannot tell it from chance, or from other predictors' effects."
)


@dataclass(frozen=True)
class Findings:
    """The tests and estimates of a regression summary.

    `predictors` are in the model's column order. `contrasts` are those that the user requested.
    """

    model: Model
    level: float
    tests: Tests
    predictors: list[PredictorFinding]
    contrasts: Sequence[Average | GroupAverages] = ()

    @cached_property
    def ranked_predictors(self) -> list[PredictorFinding]:
        """The significant predictors and then the others, each in order of decreasing share."""
        return sorted(self.predictors, key=lambda finding: (not finding.is_significant, -(finding.share or 0)))

    @property
    def reported_predictors(self) -> list[PredictorFinding]:
        """The ranked predictors that get table rows: all if there are few, and otherwise the significant ones."""
        return [
            finding
            for finding in self.ranked_predictors
            if finding.is_significant or len(self.predictors) <= MAX_PREDICTORS_REPORTED_IN_FULL
        ]

    @cached_property
    def leading_predictors(self) -> list[PredictorFinding]:
        """The significant predictors that get a paragraph each."""
        candidates = [finding for finding in self.ranked_predictors if finding.is_significant][:_MAX_PARAGRAPHS]
        leading = [
            finding
            for rank, finding in enumerate(candidates)
            if rank < _MIN_PARAGRAPHS or finding.share is None or finding.share >= _MIN_PARAGRAPH_SHARE
        ]
        # If only one candidate would be omitted, include it too.
        return candidates if len(candidates) == len(leading) + 1 else leading

    @cached_property
    def interaction_pairs(self) -> list[tuple[int, int]]:
        """The index pairs of the significant interactions that involve a leading predictor, by increasing p-value.

        Within a pair, a smooth predictor precedes a discrete one, and otherwise the higher-ranked one is first.
        """
        description = self.model.description
        leading_names = {finding.name for finding in self.leading_predictors}
        sort_keys = {
            finding.name: (not description.is_smooth(finding.predictor_index), rank)
            for rank, finding in enumerate(self.ranked_predictors)
        }
        rows = [
            row for row in self.tests if row.kind == "interaction" and row.selected and leading_names & set(row.wrt)
        ]
        rows.sort(key=lambda row: row.p_value)
        name_pairs = [sorted(row.wrt, key=sort_keys.__getitem__) for row in rows]
        return [(description.get_column_index(a), description.get_column_index(b)) for a, b in name_pairs]

    @cached_property
    @limit_blas_to_one_thread()
    def interactions(self) -> list[EffectModification]:
        """The interactions that materially modify an effect, largest first. Empty without the training rows."""
        pairs = self.interaction_pairs[:_MAX_EVALUATED_PAIRS] if self.model.has_training_rows else []
        modifications = filter(None, (find_effect_modification(self.model, *pair) for pair in pairs))
        return sorted(modifications, key=lambda modification: -modification.magnitude)[:_MAX_REPORTED_PAIRS]

    @property
    def significant_spatial_pairs(self) -> list[tuple[int, ...]]:
        """The index pairs of the spatial terms that contain a leading predictor."""
        leading_indices = {finding.predictor_index for finding in self.leading_predictors}
        return [pair for pair in self.model.description.spatial_pairs if leading_indices.intersection(pair)]

    @property
    def _significant_spatial_indices(self) -> set[int]:
        return {index for pair in self.significant_spatial_pairs for index in pair}

    @cached_property
    def random_effects(self) -> dict[int, RandomEffects]:
        """The random effects of each grouping column, by predictor index."""
        names = self.model.description.names
        return {
            index: summarize_random_effects(self.model, names[index], self.level)
            for index in get_random_effects_by_column(self.model)
        }

    def format_paragraphs(self) -> list[str]:
        """Format the summary: the leading terms by decreasing share, the interactions, then the other predictors."""
        sentence_lists = [
            *self._describe_leading_terms(),
            *self._describe_interactions(),
            self._describe_minor_effects(),
            self._describe_lack_of_fit_effects(),
            self._describe_nonsignificant_predictors(),
            self._suggest_simpler_model(),
        ]
        return list(filter(None, map(build_paragraph, sentence_lists)))

    def _describe_leading_terms(self) -> list[list[str]]:
        """Return the sentences on each leading predictor, spatial term and group term, by decreasing share."""
        description = self.model.description
        spatial_indices = self._significant_spatial_indices
        entries: list[tuple[float, list[str]]] = []
        for finding in self.leading_predictors:
            if finding.predictor_index not in spatial_indices:
                interacting_names = self._list_interacting_predictors(finding.predictor_index)
                entries.append((finding.share or 0, finding.format_sentences(self.model, interacting_names)))
        for pair in self.significant_spatial_pairs:
            entries.append(describe_spatial_term(self.model, pair))
        for index in description.group_indices:
            entries.append(describe_group_term(self.model, index, self.random_effects.get(index)))
        entries += self._describe_large_unconfirmed_shares()
        return [sentences for _, sentences in sorted(entries, key=lambda entry: -entry[0])]

    def _describe_interactions(self) -> list[list[str]]:
        """Return the sentences on each reported interaction. A loaded model only lists the significant pairs."""
        description = self.model.description
        if self.interaction_pairs and not self.model.has_training_rows:
            names = [format_column_name(name) for name in description.names]
            pairs = (f"{names[first]} with {names[second]}" for first, second in self.interaction_pairs)
            return [[f"The tests find interactions of {join_truncated(pairs, max_items=_MAX_REPORTED_PAIRS + 1)}."]]
        return [[describe_interaction(interaction, description)] for interaction in self.interactions]

    def _suggest_simpler_model(self) -> list[str]:
        """Suggest fewer predictors if they explain much together although none is significant."""
        overview = self.model.overview
        if self.leading_predictors or len(self.predictors) < 2:
            return []
        if not overview or overview.explained < _MIN_EXPLAINED_VARIANCE_FOR_ADVICE:
            return []
        advice = "try fewer"
        if self.model.description.rows_used < _MIN_ROWS_PER_SMOOTH * len(self.predictors):
            advice += ", or declare their terms linear, which takes fewer rows"
        return [f"Yet together they explain much. They may stand in for each other: {advice}."]

    def _list_interacting_predictors(self, predictor_index: int) -> list[Any]:
        """List the names of the predictors that share a reported interaction with the given one."""
        names = self.model.description.names
        pairs = [(interaction.predictor_index, interaction.modifier_index) for interaction in self.interactions]
        return [names[b if a == predictor_index else a] for a, b in pairs if predictor_index in (a, b)]

    def _describe_minor_effects(self) -> list[str]:
        """List the significant predictors that have no paragraph, with their total share."""
        significant = [finding for finding in self.ranked_predictors if finding.is_significant]
        spatial_indices = self._significant_spatial_indices
        minor = [
            finding
            for finding in significant[len(self.leading_predictors) :]
            if finding.predictor_index not in spatial_indices
        ]
        if not minor:
            return []
        names = join_truncated((format_column_name(finding.name) for finding in minor), max_items=6)
        verb_phrase = "has a clear but smaller effect" if len(minor) == 1 else "have clear but smaller effects"
        if minor[0].share is None:
            return [f"{names} {verb_phrase}."]
        share = format_share(sum(finding.share or 0 for finding in minor))
        qualifier = "" if len(minor) == 1 else "together "
        return [f"{names} {verb_phrase}, {qualifier}{share} of the explained variation."]

    @property
    def _reports_large_shares(self) -> bool:
        """Whether the shares are known, and either some predictor is significant or the fit is good."""
        overview = self.model.overview
        if not overview:
            return False
        return bool(self.leading_predictors) or overview.explained >= _GOOD_FIT_EXPLAINED_VARIANCE

    @property
    def _large_nonsignificant_indices(self) -> list[int]:
        """The indices of the nonsignificant predictors whose share is large enough to report."""
        if not self._reports_large_shares:
            return []
        spatial_indices = self._significant_spatial_indices
        return [
            finding.predictor_index
            for finding in self.ranked_predictors
            if not finding.is_significant
            and (finding.share or 0) >= _LARGE_SHARE
            and finding.predictor_index not in spatial_indices
        ]

    def _describe_large_unconfirmed_shares(self) -> list[tuple[float, list[str]]]:
        """Return (share, sentences) for each set of predictors that has a large share but no significant test."""
        description = self.model.description
        overview = self.model.overview
        if not overview or not self._reports_large_shares:
            return []
        predictor_sets = [(self._large_nonsignificant_indices, _NONSIGNIFICANT_SHARE_TEXT)]
        for collinear_set in description.collinear_sets:
            predictor_sets.append((list(collinear_set), "Being collinear, they have no slopes of their own."))
        predictor_sets.append(
            (list(description.cluster_confounded), "With one cluster to each level, there is no test of this.")
        )
        entries = []
        for indices, reason in predictor_sets:
            share = sum(overview.shares[index] for index in indices)
            if share >= _LARGE_SHARE:
                names = join_truncated(format_column_name(description.names[index]) for index in indices)
                qualifier = "together " if len(indices) > 1 else ""
                opening = f"{names} ({qualifier}{format_share(share)} of the explained variation)."
                entries.append((share, [opening, reason]))
        return entries

    def _describe_lack_of_fit_effects(self) -> list[str]:
        """List the nonsignificant predictors that have a lack-of-fit effect for each distinct value."""
        names = [
            format_column_name(finding.name)
            for finding in self.ranked_predictors
            if not finding.is_significant and finding.predictor_index in self.model.main_surface.lack_of_fit_effects
        ]
        if not names:
            return []
        response = self.model.description.response
        return [f"{response} differs between the values of {join_truncated(names)}, with no clear trend."]

    def _describe_nonsignificant_predictors(self) -> list[str]:
        """List the remaining nonsignificant predictors, and those whose unadjusted interval excludes zero."""
        described_indices = {
            *self.model.main_surface.lack_of_fit_effects,
            *self._significant_spatial_indices,
            *self._large_nonsignificant_indices,
        }

        def is_remaining(finding: PredictorFinding) -> bool:
            return not finding.is_significant and finding.predictor_index not in described_indices

        names = [format_column_name(finding.name) for finding in self.ranked_predictors if is_remaining(finding)]
        if not names:
            return []
        if len(names) <= _MAX_PARAGRAPHS:
            subject = join_words(names, "or")
        elif len(names) < len(self.predictors):
            subject = f"any of the other {len(names):,} predictors"
        else:
            subject = f"any of the {len(names):,} predictors"
        condition = ", given the others" if len(self.predictors) > 1 else ""
        sentences = [f"The tests find no clear evidence that {subject} matters{condition}."]
        nonzero_names = [
            format_column_name(finding.name)
            for finding in self.reported_predictors
            if is_remaining(finding) and isinstance(finding.average, Average) and finding.average.excludes_zero
        ]
        if nonzero_names:
            sentences.append(f"Taken by itself, the interval does exclude zero for {join_truncated(nonzero_names)}.")
        return sentences


def compute_findings(
    model: Model,
    level: float = 0.95,
    fdr: float = 0.05,
    by: Any = None,
    elasticities: bool = False,
    quantiles: Any = None,
) -> Findings:
    """Run the tests at the false discovery rate `fdr`, and estimate each predictor's effects at confidence `level`.

    `by` adds slopes by level of that column, `elasticities` adds average elasticities, and `quantiles` adds average
    slopes at those quantiles of the response.
    """
    estimands = ModelEstimands(model)
    description = model.description
    tests = estimands.tests(fdr)
    selected = [row.wrt for row in tests if row.selected]
    by_index = None if by is None else description.get_identifiable_index(by)
    # If `by` has fixed or random effects, only these predictors have slopes that vary with it.
    group_curve_indices = [
        index
        for effects in model.main_surface.groups
        if effects.grouping.column == by_index
        for index in effects.grouping.curve_predictors
    ]

    def compute_predictor_finding(index: int) -> PredictorFinding:
        name = description.names[index]
        is_smooth = description.is_smooth(index)
        share = model.overview.shares[index] if model.overview else None
        is_significant = any(name in wrt for wrt in selected)
        is_nonlinear = (name, name) in selected
        details: dict[str, Any] = {}
        if is_significant or len(description.estimable_indices) <= MAX_PREDICTORS_REPORTED_IN_FULL:
            if is_smooth:
                details["curve"] = estimands.curve(name, level=level)
            if is_nonlinear:
                with suppress(InputError):  # A model of order 2 has no second derivative.
                    details["second_derivative"] = estimands.curve((name, name), level=level)
            details["segments"] = find_monotone_segments(model, index, level)
            details["ratios"] = estimate_summary_ratios(model, index, details["segments"], level)
            if description.get_shape_constraint(index) and is_smooth:
                details["shape_test"] = estimands.test(name, shape=description.term_kinds[index])
            has_scalar_slope = is_smooth or len(description.quantiles[index]) == 2
            if quantiles and has_scalar_slope:
                details["quantile_slopes"] = estimands.average_slope(name, level=level, quantiles=quantiles)
            can_vary_by_group = by_index not in description.group_indices or index in group_curve_indices
            if by_index not in (None, index) and has_scalar_slope and can_vary_by_group:
                details["group_slopes"] = estimands.average_slope(name, by, level)
                details["group_curves"] = estimands.curve(name, by, level) if is_smooth else None
        if elasticities and is_smooth and description.columns[index].kind == "number":
            details["elasticity"] = ModelEstimands(model.base_model).elasticity(name, level=level)
        average = estimands.average_slope(name, level=level)
        return PredictorFinding(index, name, is_significant, is_nonlinear, share, average, **details)

    return Findings(model, level, tests, [compute_predictor_finding(index) for index in description.estimable_indices])
