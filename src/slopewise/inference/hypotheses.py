"""The hypotheses that a spline model tests, their alternatives, and their weights in false-discovery control."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slopewise.fitting.basis_refinement import add_interactions_within_budget, compute_interaction_column_budget
from slopewise.fitting.cox import CoxWorkingModel
from slopewise.fitting.omitted_pairs import ExtendedDesign
from slopewise.fitting.pair_screening import list_candidate_pairs, screen_pairs
from slopewise.fitting.training import TrainingData
from slopewise.fitting.working_model import WorkingModel
from slopewise.inference.cox_tester import CoxScoreTester
from slopewise.inference.glm_tester import GlmScoreTester
from slopewise.inference.multiple_testing import HypothesisFamily
from slopewise.inference.proxies import compute_proxy_probabilities
from slopewise.inference.score_test import ScoreTestResult
from slopewise.inference.splits import SplitDesign
from slopewise.limits import MAX_LISTED_PAIRS, MAX_TESTED_PAIRS, SMALL_DATA_MAX_ROWS
from slopewise.terms.bases.basis import DerivativeKey, DerivativeOrders

# The largest rank of an interaction that is added to the basis only to be tested.
_TESTED_RANK = 6
# A pair whose screening p-value is at least this gets no score test, and retains that p-value.
_SCREENING_P_VALUE = 0.2
# The fraction of an effect test's significance level that is allocated to the predictor's screened pairs.
_PAIR_ALPHA_FRACTION = 0.03
# The weight of a curvature hypothesis among many predictors, where it matters less than whether there is an effect.
_CURVATURE_WEIGHT = 0.25
# A predictor is active if its p-value is below this, and its pairs then get more weight.
_ACTIVE_P_VALUE = 0.01
# A possible proxy is downweighted until its q-value is about this times the probability that it is a proxy.
_PROXY_Q_VALUE_FACTOR = 0.25
# Only this many terms, the least significant, are checked for being proxies: each costs a product over all pairs.
_MAX_PROXY_CHECKS = 20

_TESTER_CLASSES: dict[type[WorkingModel], type[GlmScoreTester | CoxScoreTester]] = {
    WorkingModel: GlmScoreTester,
    CoxWorkingModel: CoxScoreTester,
}


class _TestSetup(NamedTuple):
    """A `design` for score tests, and the `tester` that runs them on it."""

    design: SplitDesign
    tester: GlmScoreTester | CoxScoreTester


class SplineTests:
    """The score tests of the spline fit of `extended_design`, for the `testable_predictors`.

    If that design adds pairs, the model's interactions were selected from the data, so all pairs are candidates.
    """

    def __init__(self, extended_design: ExtendedDesign, training: TrainingData, testable_predictors: list[int]) -> None:
        self._extended_design = extended_design
        self._fit = fit = extended_design.fit
        has_automatic_interactions = extended_design.adds_pairs
        self._training = training
        self._testable_predictors = testable_predictors
        interactions = fit.basis.interactions
        joint_effects = {key for key, interaction in interactions.items() if interaction.is_joint_effect}
        if has_automatic_interactions:
            pairs = list_candidate_pairs(fit.basis)
        else:
            pairs = [key for key in interactions if len(key) == 2 and key not in joint_effects]
        self._candidate_pairs = list(filter(set(testable_predictors).issuperset, pairs))
        self._is_screened = has_automatic_interactions and len(self._candidate_pairs) > MAX_TESTED_PAIRS
        # Terms selected from the data must not be in an alternative, or the selection would bias the p-value down.
        # A triple is exempt, since the level of its screen is far below that of any test.
        triples = {key for key in interactions if len(key) == 3}
        self._prespecified_terms = (
            joint_effects | triples if self._is_screened else {*self._candidate_pairs, *interactions}
        )

    @cached_property
    def _screening_p_values(self) -> dict[DerivativeKey, float]:
        """The screening p-value of each pair of testable predictors, smallest first."""
        testable = set(self._testable_predictors)
        p_values = screen_pairs(self._fit).p_values
        return {pair: p_value for pair, p_value in p_values.items() if testable.issuperset(pair)}

    @cached_property
    def _tested_pairs(self) -> list[DerivativeKey]:
        """The pairs that get a score test: all candidates, or those that pass the screen or are in the model."""
        if not self._is_screened:
            return self._candidate_pairs
        passing_pairs = [pair for pair, p_value in self._screening_p_values.items() if p_value < _SCREENING_P_VALUE]
        if len(self._candidate_pairs) > MAX_LISTED_PAIRS or self._fit.noise.row_count > SMALL_DATA_MAX_ROWS:
            passing_pairs = passing_pairs[:MAX_TESTED_PAIRS]
        fitted_pairs = [pair for pair in self._candidate_pairs if pair in self._fit.basis.interactions]
        return sorted({*passing_pairs, *fitted_pairs})

    @cached_property
    def _default_setup(self) -> _TestSetup:
        return self._build_test_setup(self._tested_pairs)

    def _build_test_setup(self, interactions: Sequence[DerivativeKey]) -> _TestSetup:
        """Build the design and the tester for the fit's basis extended by `interactions`."""
        fit = self._fit
        column_budget = compute_interaction_column_budget(fit.noise.row_count) / 3
        basis = add_interactions_within_budget(fit.basis, interactions, self._training, column_budget, _TESTED_RANK)
        design = SplitDesign(fit, basis)
        tester_class = _TESTER_CLASSES[type(fit.working_model)]
        return _TestSetup(design, tester_class(self._extended_design, basis, design.functions))

    def _run_score_tests(self, derivatives: Sequence[DerivativeOrders], setup: _TestSetup) -> list[ScoreTestResult]:
        splits = [setup.design.split_columns(orders, self._prespecified_terms) for orders in derivatives]
        return setup.tester.test_splits(splits)

    def test_derivative(self, orders: DerivativeOrders) -> ScoreTestResult:
        """Test that the derivative of these `orders` is zero everywhere."""
        term = tuple(sorted(orders))
        if len(term) > 1 and term not in self._tested_pairs and term not in self._fit.basis.interactions:
            return self._run_score_tests([orders], self._build_test_setup([term]))[0]
        if not self._is_screened or sum(orders.values()) > 1:
            return self._run_score_tests([orders], self._default_setup)[0]
        pair_derivatives = [Counter(pair) for pair in self._tested_pairs if term[0] in pair]
        main_result, *pair_results = self._run_score_tests([orders, *pair_derivatives], self._default_setup)
        p_value = self._combine_main_and_pair_p_values(main_result.p_value, [result.p_value for result in pair_results])
        return ScoreTestResult(p_value, main_result.statistic)

    def _combine_main_and_pair_p_values(self, main_p_value: float, pair_p_values: Sequence[float]) -> float:
        """Compute a predictor's weighted Bonferroni p-value over its main effect and all of its possible pairs."""
        adjusted_pair_p_value = min(pair_p_values, default=1.0) * (len(self._testable_predictors) - 1)
        return min(main_p_value / (1 - _PAIR_ALPHA_FRACTION), adjusted_pair_p_value / _PAIR_ALPHA_FRACTION, 1.0)

    def test_standard_hypotheses(self) -> HypothesisFamily:
        """Test each predictor's effect and curvature and each candidate pair, and weight the hypotheses."""
        predictors = self._testable_predictors
        effects: list[DerivativeKey] = [(j,) for j in predictors]
        curvatures: list[DerivativeKey] = [
            (j, j) for j in predictors if self._fit.basis.main_effects[j].has_linearity_test
        ]
        tested = effects + curvatures + self._tested_pairs
        results = self._run_score_tests([Counter(key) for key in tested], self._default_setup)
        p_values = {key: float(result.p_value) for key, result in zip(tested, results, strict=True)}
        statistics = {key: result.statistic for key, result in zip(tested, results, strict=True)}
        active_predictors = {j for j in predictors if p_values[j,] < _ACTIVE_P_VALUE}

        weights = dict.fromkeys(tested, 1.0)
        if len(self._candidate_pairs) > len(predictors):
            weights |= self._compute_pair_weights(active_predictors if self._is_screened else set())
        if self._is_screened:
            weights |= dict.fromkeys(curvatures, _CURVATURE_WEIGHT)
        total_weight = sum(weights.values())

        listed_pairs = self._tested_pairs
        if self._is_screened:
            for j in predictors:
                pair_p_values = [p_values[pair] for pair in self._tested_pairs if j in pair]
                p_values[j,] = self._combine_main_and_pair_p_values(p_values[j,], pair_p_values)
            self._downweight_doubtful_terms(weights, p_values, active_predictors)
            if len(self._candidate_pairs) <= MAX_LISTED_PAIRS:
                for pair, p_value in self._screening_p_values.items():
                    if p_value >= _SCREENING_P_VALUE:
                        p_values.setdefault(pair, p_value)
                listed_pairs = [pair for pair in self._candidate_pairs if pair in p_values]

        hypotheses = (*effects, *curvatures, *listed_pairs)
        return HypothesisFamily(
            hypotheses,
            p_values=np.array([p_values[key] for key in hypotheses]),
            statistics=np.array([statistics.get(key, np.nan) for key in hypotheses]),
            weights=np.array([weights[key] for key in hypotheses]),
            total_weight=total_weight,
            screened_out_count=len(self._candidate_pairs) - len(listed_pairs),
        )

    def _downweight_doubtful_terms(
        self, weights: dict[DerivativeKey, float], p_values: dict[DerivativeKey, float], active_predictors: set[int]
    ) -> None:
        """Lower `weights` in place for possible proxies, and for pairs that would select inactive predictors too."""
        discovery_count = sum(p_value < _ACTIVE_P_VALUE * weights[key] for key, p_value in p_values.items())
        # The ratio of p-value to weight at which a q-value is about _PROXY_Q_VALUE_FACTOR.
        threshold = _PROXY_Q_VALUE_FACTOR * (1 + discovery_count) / sum(weights.values())
        for pair in self._tested_pairs:
            weights[pair] /= 1 + sum(j not in active_predictors for j in pair)

        second_order_weights: dict[DerivativeKey, float] = {key: weights[key] for key in weights if len(key) == 2}
        # Above the threshold, the check could not lower a term's weight.
        suspects = [key for key, weight in second_order_weights.items() if p_values.get(key, 1.0) < threshold * weight]
        suspects.sort(key=p_values.__getitem__)
        checked_p_values = {key: p_values[key] for key in suspects[-_MAX_PROXY_CHECKS:]}
        for key, probability in compute_proxy_probabilities(self._fit, checked_p_values, second_order_weights).items():
            weights[key] = min(weights[key], p_values[key] / (threshold * probability + 1e-300))

    def _compute_pair_weights(self, active_predictors: set[int]) -> dict[DerivativeKey, float]:
        """Compute pair weights whose total is at most that of the effects, so that many pairs do not dominate.

        The total is divided equally among the pairs with two, one and no `active_predictors`. This is valid because
        the main effects are in each pair's null model, so their p-values carry no information on its score.
        """
        active_counts = {pair: len(active_predictors.intersection(pair)) for pair in self._candidate_pairs}
        class_sizes = Counter(active_counts.values())
        class_weight = len(self._testable_predictors) / len(class_sizes)
        return {pair: min(class_weight / class_sizes[count], 1.0) for pair, count in active_counts.items()}
