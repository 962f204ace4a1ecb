"""Fit one scenario, and score its tests and intervals against the truth."""

import time
import traceback
import warnings
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

import slopewise as sw
from benchmarks.sweep.datasets import Dataset, simulate_dataset
from benchmarks.sweep.identities import find_violations, get_contrast_values
from benchmarks.sweep.scenarios import Scenario

# Intervals are scored for the first two predictors, which are the active ones, and for the last.
SCORED_INDICES = 0, 1, -1
SCALES = ["response", "link"]


@dataclass(frozen=True)
class ScoredInterval:
    """An estimate, its confidence interval and the true value. `label` names the estimand."""

    label: str
    truth: float
    estimate: float
    se: float
    lower: float
    upper: float

    @property
    def covers(self) -> bool:
        tolerance = 1e-6 * self.se  # under a shape constraint, a limit can equal a true zero exactly
        return bool(self.lower - tolerance <= self.truth <= self.upper + tolerance)

    @property
    def standardized_error(self) -> float:
        """The error in standard errors, positive if the estimate is further from zero than the truth."""
        return float((self.estimate - self.truth) * (np.sign(self.truth) or 1.0) / max(self.se, 1e-300))


@dataclass
class ScenarioResult:
    """The tests, intervals and failures of one scenario.

    `null_p_values` are those of the true nulls that `tests()` always lists. `screened_p_values` are those of the null
    pairs that passed screening, which removed `screened_out` more. `selected` is None unless the response is pure
    noise.
    """

    scenario: Scenario
    null_p_values: dict[tuple[str, ...], float] = field(default_factory=dict)
    screened_p_values: dict[tuple[str, ...], float] = field(default_factory=dict)
    screened_out: int = 0
    effect_p_values: list[float] = field(default_factory=list)
    selected: bool | None = None
    intervals: list[ScoredInterval] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    input_error: str = ""
    seconds: float = 0.0


def evaluate_scenario(scenario: Scenario) -> ScenarioResult:
    """Simulate, fit and score `scenario`. A RuntimeWarning, or any exception except InputError, is a failure."""
    result = ScenarioResult(scenario)
    dataset = simulate_dataset(scenario)
    start = time.process_time()
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            model = dataset.fit_model()
            _score_tests(dataset, model, result)
            names = get_scored_predictors(dataset)
            result.intervals = [interval for name in names for interval in _score_intervals(dataset, model, name)]
            result.failures = find_violations(dataset, model, names)
    except sw.InputError as error:
        result.input_error = str(error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        result.failures.append(f"{type(error).__name__} in {frame.name}: {error}")
    result.seconds = time.process_time() - start
    return result


def get_scored_predictors(dataset: Dataset) -> list[str]:
    names = [name for name in dataset.predictors if name != "group"]
    return list(dict.fromkeys(names[index % len(names)] for index in SCORED_INDICES))


def _score_tests(dataset: Dataset, model: sw.SplineANOVA, result: ScenarioResult) -> None:
    tests = model.tests()
    screened = tests.screened_out > 0 or np.count_nonzero(tests.kind == "interaction") > 10
    for row in tests:
        if row.kind == "interaction":
            if dataset.is_null_interaction(row.wrt):
                (result.screened_p_values if screened else result.null_p_values)[row.wrt] = row.p_value
        elif row.wrt[0] not in dataset.effects:
            result.null_p_values[row.wrt] = row.p_value
        elif row.kind == "effect":
            result.effect_p_values.append(row.p_value)
    listed_pairs = {frozenset(row.wrt) for row in tests if row.kind == "interaction"}
    true_pairs = {frozenset(pair) for pair in combinations(dataset.effects, 2) if not dataset.is_null_interaction(pair)}
    result.screened_out = max(tests.screened_out - len(true_pairs - listed_pairs), 0)
    result.selected = None if dataset.effects else bool(tests.selected.any())


def _score_intervals(dataset: Dataset, model: sw.SplineANOVA, name: str) -> list[ScoredInterval]:
    """Pair a contrast and the average slope of predictor `name` with their true values, on each distinct scale."""
    scenario = dataset.scenario
    scales = ["link"] if scenario.family == "cox" else ["response"] if scenario.link == "identity" else SCALES
    before, after = get_contrast_values(dataset, name)
    intervals = []
    for scale in scales:
        change = dataset.compute_true_average(name, after, scale) - dataset.compute_true_average(name, before, scale)
        estimands = [("contrast", model.contrast(name, values=(before, after), scale=scale), change)]
        if dataset.terms.get(name) != "category" and dataset.predictors[name].nunique() > 2:
            estimands.append(("slope", model.average_slope(name, scale=scale), dataset.compute_true_slope(name, scale)))
        for estimand, result, truth in estimands:
            label = f"{estimand} of {name} on the {scale} scale"
            intervals.append(ScoredInterval(label, truth, result.estimate, result.se, result.lower, result.upper))
    return intervals
