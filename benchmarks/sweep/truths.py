"""Combine the active predictors' effects into the true linear predictor η, under each kind of truth.

Each builder takes the scenario, every active predictor's effect at the observed rows, and the rows' group effects. It
returns a function from such a list of effects, observed or counterfactual, to η. Below, s is the sum of the effects.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.sweep.responses import LINK_FUNCTIONS, compute_baseline_mean
from benchmarks.sweep.scenarios import Scenario

type EtaFunction = Callable[[list[np.ndarray]], np.ndarray]

# A binomial mean that is exponential in the effects stays below this probability.
MAX_PROBABILITY = 0.8
# The scale of the effects in the logarithm of a multiplicative mean. It is that of the Gaussian family's log link.
MULTIPLICATIVE_SCALE = 0.6
# The ridge function is tanh(RIDGE_STEEPNESS·z − RIDGE_SHIFT) of the standardized s. It saturates within the data, and
# the shift removes its symmetry, so it has both two-way and three-way components.
RIDGE_STEEPNESS = 1.5
RIDGE_SHIFT = 0.5


def build_additive_eta(scenario: Scenario, observed: list[np.ndarray], group_effects: np.ndarray) -> EtaFunction:
    """Build η = intercept + scale·(s + `group_effects`)."""
    intercept, scale = _compute_link_scale(scenario, sum(observed, group_effects))
    return lambda effects: intercept + scale * sum(effects, group_effects)


def build_multiplicative_eta(scenario: Scenario, observed: list[np.ndarray], group_effects: np.ndarray) -> EtaFunction:
    """Build η = link(baseline·exp(scale·(s + `group_effects`))), so that the effects multiply the mean."""
    link, _ = LINK_FUNCTIONS[scenario.link]
    baseline = compute_baseline_mean(scenario)
    scale = MULTIPLICATIVE_SCALE
    if scenario.family == "binomial":
        # This bound also holds for counterfactual rows, where the link of a probability above 1 would be undefined.
        max_effect = sum(effect.max() for effect in observed) + np.abs(group_effects).max()
        scale = min(scale, np.log(MAX_PROBABILITY / baseline) / max_effect)
    return lambda effects: link(baseline * np.exp(scale * sum(effects, group_effects)))


def build_ridge_eta(scenario: Scenario, observed: list[np.ndarray], group_effects: np.ndarray) -> EtaFunction:
    """Build η = intercept + scale·(h(s) + `group_effects`). The sigmoid h keeps the mean and variance of s."""
    effect_sd = np.std(sum(observed))

    def evaluate_sigmoid(effects: list[np.ndarray]) -> np.ndarray:
        return np.tanh(RIDGE_STEEPNESS * sum(effects) / effect_sd - RIDGE_SHIFT)

    observed_sigmoid = evaluate_sigmoid(observed)

    def evaluate_ridge(effects: list[np.ndarray]) -> np.ndarray:
        return effect_sd * (evaluate_sigmoid(effects) - observed_sigmoid.mean()) / observed_sigmoid.std()

    compute_additive_eta = build_additive_eta(scenario, [evaluate_ridge(observed)], group_effects)
    return lambda effects: compute_additive_eta([evaluate_ridge(effects)])


ETA_BUILDERS = {"additive": build_additive_eta, "multiplicative": build_multiplicative_eta, "ridge": build_ridge_eta}


def _compute_link_scale(scenario: Scenario, total_effect: np.ndarray) -> tuple[float, float]:
    """Return the intercept and the scale of the effects in η, such that every row's mean is well within its range."""
    baseline = compute_baseline_mean(scenario)
    link, _ = LINK_FUNCTIONS[scenario.link]
    intercept = float(link(baseline))
    max_abs_effect = max(np.abs(total_effect).max(), 1.0)
    if scenario.family in ("gaussian", "quantile") and scenario.link == "identity" and scenario.noise != "sparse":
        return intercept, 3.0
    if scenario.link in ("identity", "sqrt", "inverse"):
        return intercept, 0.7 * intercept / max_abs_effect
    if scenario.family == "binomial" and scenario.link == "log":
        return intercept, min(1.0, np.log(MAX_PROBABILITY / baseline) / max_abs_effect)
    return intercept, 0.6 if scenario.link == "probit" or scenario.family == "gaussian" else 1.0
