"""Simulate a scenario's table, with the true linear predictor that its estimates are scored against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, special

import slopewise as sw
from benchmarks.sweep.responses import LINK_FUNCTIONS, generate_response
from benchmarks.sweep.scenarios import Scenario
from benchmarks.sweep.truths import ETA_BUILDERS, EtaFunction

type Effect = Callable[[np.ndarray], np.ndarray]

# The period of a cyclic predictor: the hours of a day.
CYCLE_PERIOD = 24

# Up to this many distinct values, `average_slope` is an average of differences.
MAX_DIFFERENCED_VALUES = 4


@dataclass(frozen=True)
class Dataset:
    """A table and its truth: η = `compute_eta` of the `effects`' values. `fit_arguments` are passed to `fit`."""

    scenario: Scenario
    predictors: pd.DataFrame
    y: np.ndarray
    terms: dict[Any, str]
    fit_arguments: dict[str, np.ndarray]
    effects: dict[str, Effect]
    compute_eta: EtaFunction

    def fit_model(self) -> sw.SplineANOVA:
        scenario = self.scenario
        quantile = scenario.quantile if scenario.family == "quantile" else 0.5
        link = (
            None if scenario.link == "identity" and scenario.family == "gaussian" else scenario.link
        )  # it is selected
        model = sw.SplineANOVA(family=scenario.family, link=link, terms=self.terms, quantile=quantile)
        return model.fit(self.predictors, self.y, **self.fit_arguments)

    def is_null_interaction(self, names: tuple[str, ...]) -> bool:
        """Return whether the interaction of `names` is exactly zero.

        Under an additive truth every interaction is, on the link scale. Otherwise it must have an inactive predictor.
        """
        return self.scenario.truth == "additive" or any(name not in (*self.effects, "group") for name in names)

    def compute_true_average(self, name: str, values: np.ndarray | float, scale: str) -> float:
        """Compute the true mean over the rows, on this `scale`, with predictor `name` set to `values`."""
        columns = {other: self.predictors[other].to_numpy() for other in self.effects}
        columns[name] = np.broadcast_to(values, len(self.y))
        eta = self.compute_eta([effect(columns[other]) for other, effect in self.effects.items()])
        inverse_link = LINK_FUNCTIONS["identity" if scale == "link" else self.scenario.link][1]
        return float(np.average(inverse_link(eta), weights=self.averaging_weights))

    def compute_true_slope(self, name: str, scale: str) -> float:
        """Compute the true average slope on this `scale`. With few values it is that of a line through their means."""
        x = self.predictors[name].to_numpy()
        values, indices = np.unique(x, return_inverse=True)
        if len(values) <= MAX_DIFFERENCED_VALUES and self.terms.get(name) not in ("linear", "log"):
            means = [self.compute_true_average(name, value, scale) for value in values]
            return float(np.polyfit(values, means, 1, w=np.sqrt(np.bincount(indices, self.averaging_weights)))[0])
        step = 1e-6 * min(x.std(), np.abs(x[x != 0]).min() * 1e3)
        low, high = (self.compute_true_average(name, x + shift, scale) for shift in (-step, step))
        return (high - low) / (2 * step)

    @property
    def averaging_weights(self) -> np.ndarray:
        """Each row's weight in an average, which counts each binomial trial."""
        weights = self.fit_arguments.get("sample_weight", np.ones(len(self.y)))
        return weights * self.fit_arguments.get("exposure", 1.0) if self.scenario.family == "binomial" else weights


def simulate_dataset(scenario: Scenario) -> Dataset:
    rng = np.random.default_rng([scenario.seed, scenario.index, 1])
    row_count = scenario.row_count
    fit_arguments: dict[str, np.ndarray] = {}
    if scenario.dependence == "clusters":
        cluster_count = round(np.exp(rng.uniform(np.log(10), np.log(max(row_count / 4, 10)))))
        sizes = rng.gamma(4.0, size=cluster_count)
        fit_arguments["clusters"] = np.sort(rng.choice(cluster_count, row_count, p=sizes / sizes.sum()))
    if scenario.dependence == "time":
        fit_arguments["time"] = np.arange(row_count)
    if scenario.weights:
        fit_arguments["sample_weight"] = rng.lognormal(0.0, 0.7, row_count)
    if scenario.exposure:
        is_trial_count = scenario.family == "binomial"
        fit_arguments["exposure"] = (
            rng.integers(1, 9, row_count) if is_trial_count else rng.lognormal(0.0, 0.8, row_count)
        )
    column_count = scenario.predictor_count + (scenario.term == "spatial")
    latent = np.column_stack([_draw_normal(scenario, fit_arguments, rng) for _ in range(column_count + 1)])
    group_effects = np.zeros(row_count)
    groups = None
    if scenario.term in ("fixed", "random"):
        group_size = int(rng.choice([size for size in (3, 5, 12, 50) if 8 * size <= row_count]))
        groups = np.arange(row_count) // group_size
        if scenario.dependence != "none" and scenario.family in ("binomial", "cox"):
            # An error shared within a group would act as a further effect, and change the true conditional slopes.
            groups = rng.permutation(groups)
        group_effects = rng.standard_normal(groups.max() + 1)[groups].clip(-2.5, 2.5)
        if scenario.term == "fixed":  # the effects confound the first predictor
            latent[:, 1] = 0.9 * latent[:, 1] + 0.45 * group_effects
    predictors, terms = _build_predictors(scenario, latent[:, 1:], rng)
    effects = _draw_effects(scenario, predictors, rng)
    observed_effects = [effect(predictors[name].to_numpy()) for name, effect in effects.items()]
    compute_eta = ETA_BUILDERS[scenario.truth](scenario, observed_effects, 0.6 * group_effects)
    mean = LINK_FUNCTIONS[scenario.link][1](compute_eta(observed_effects))
    noise_scale = np.exp(0.5 * np.tanh(latent[:, 1])) if scenario.noise == "heteroscedastic" else np.ones(row_count)
    exposure = fit_arguments.get("exposure", np.ones(row_count))
    y, event = generate_response(scenario, mean, special.ndtr(latent[:, 0]), exposure, noise_scale, rng)
    if event is not None:
        fit_arguments["event"] = event
    if groups is not None:
        predictors["group"] = groups
        terms["group"] = scenario.term
    return Dataset(scenario, predictors, y, terms, fit_arguments, effects, compute_eta)


def _draw_normal(scenario: Scenario, fit_arguments: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Draw a standard normal for each row, correlated within clusters or along time."""
    values = rng.standard_normal(scenario.row_count)
    if "clusters" in fit_arguments:
        correlation = rng.uniform(0.1, 0.6)
        clusters = fit_arguments["clusters"]
        shared = rng.standard_normal(clusters.max() + 1)[clusters]
        return np.sqrt(1 - correlation) * values + np.sqrt(correlation) * shared
    if "time" in fit_arguments:
        coefficient = rng.uniform(0.3, 0.7)
        values[1:] *= np.sqrt(1 - coefficient**2)
        return signal.lfilter([1.0], [1.0, -coefficient], values)
    return values


def _build_predictors(
    scenario: Scenario, latent: np.ndarray, rng: np.random.Generator
) -> tuple[pd.DataFrame, dict[Any, str]]:
    """Transform the normal columns of `latent` to the scenario's distribution. Return them, and `terms`."""
    if scenario.distribution == "correlated":
        latent = 0.55 * latent + np.sqrt(1 - 0.55**2) * rng.standard_normal((len(latent), 1))
    columns = {}
    for index, values in enumerate(latent.T):
        if scenario.distribution == "skewed":
            values = np.exp(rng.uniform(0.5, 1.0) * values)
        elif scenario.distribution == "tied":
            values = np.maximum(np.round(3 * values), -2)
        elif scenario.distribution == "few-valued":
            probabilities = [[0.5], [0.85], [0.3, 0.8], [0.2, 0.5, 0.7, 0.9]][rng.integers(4)]
            values = np.searchsorted(np.quantile(values, probabilities), values) * 1.0
        columns[f"x{index}"] = values
    predictors = pd.DataFrame(columns)
    term = scenario.term
    uniform = special.ndtr(latent)
    terms: dict[Any, str] = {}
    if term == "linear" or (term in ("fixed", "random") and rng.random() < 0.5 and scenario.truth == "additive"):
        terms = dict.fromkeys(columns, "linear")
    elif term == "log":
        predictors["x0"] = columns["x0"] if scenario.distribution == "skewed" else np.exp(columns["x0"] / 2)
        terms = {"x0": "log"}
    elif term == "category":
        level_count = int(rng.integers(2, min(12, len(latent) // 10) + 1))
        predictors["x0"] = np.floor(level_count * uniform[:, 0] ** 1.5)
        terms = {"x0": "category"}
    elif term == "cyclic":
        hours = CYCLE_PERIOD * uniform[:, 0]
        predictors["x0"] = np.floor(hours) if scenario.distribution in ("tied", "few-valued") else hours
        terms = {"x0": f"cyclic({CYCLE_PERIOD})"}
    elif term == "spatial":
        second_coordinate = predictors.columns[-1]
        predictors["x0"], predictors[second_coordinate] = uniform[:, 0], uniform[:, -1]
        terms = {("x0", second_coordinate): "spatial"}
    elif term in ("smooth(4)", "increasing"):
        terms = {"x0": term}
    return predictors, terms


def _draw_effects(scenario: Scenario, predictors: pd.DataFrame, rng: np.random.Generator) -> dict[str, Effect]:
    """Draw an effect that its term can represent for each active predictor. Each spans at most 3 on the rows."""
    effects = {}
    for name in predictors.columns[: scenario.active_count]:
        x = predictors[name].to_numpy()
        term = scenario.term if name == "x0" or scenario.term in ("linear", "fixed", "random") else "smooth"
        center, sd = np.median(x), x.std()
        shapes = [lambda x: x, lambda x, center=center, sd=sd: np.tanh((x - center) / (1.5 * sd))]
        if term in ("smooth", "spatial"):
            shapes.append(lambda x, center=center, sd=sd: np.exp(-(((x - center) / sd - 0.7) ** 2) / 3))
        shape = {
            "log": np.log,
            "category": lambda x: np.cos(2.0 * x),
            "cyclic": lambda x: np.exp(np.sin(2 * np.pi * x / CYCLE_PERIOD)),
            **dict.fromkeys(["linear", "fixed", "random", "smooth(4)"], shapes[0]),
        }.get(term, shapes[rng.integers(len(shapes))])
        values = shape(x)
        amplitude = min(rng.uniform(0.15, 0.6) / values.std(), 3 / np.ptp(values))
        amplitude *= 1 if term == "increasing" else rng.choice([-1, 1])
        offset = values.mean()
        effects[name] = lambda x, shape=shape, amplitude=amplitude, offset=offset: amplitude * (shape(x) - offset)
    return effects
