"""Identities that every fit must satisfy, whatever the data."""

import numpy as np

import slopewise as sw
from benchmarks.sweep.datasets import Dataset

# The mean fit may differ from the mean response by this many of that mean's standard errors.
MEAN_TOLERANCE = 3.0
# `explained_deviance_` is clipped at zero. The unclipped value may be negative by this many times edf / (independent
# units), which is what noise adds to the deviance under an estimator that is not maximum likelihood.
DEVIANCE_TOLERANCE = 3.0
# A contrast with a p-value below this one is strong evidence of an effect.
STRONG_EVIDENCE_P_VALUE = 1e-4
# Given such evidence, the predictor's test must have a p-value below this one.
MAX_CONSISTENT_P_VALUE = 0.05
# A fitted mean, or a contrast between quartiles, is implausible beyond this many times the response's range.
MAX_PLAUSIBLE_RATIO = 100.0


def find_violations(dataset: Dataset, model: sw.SplineANOVA, names: list[str]) -> list[str]:
    """Return a description of each identity that the fit, or an estimate for the predictors `names`, violates."""
    violations = _find_fit_violations(dataset, model)
    for name in names:
        violations += [f"{name}: {violation}" for violation in _find_predictor_violations(dataset, model, name)]
    return violations


def get_contrast_values(dataset: Dataset, name: str) -> tuple[float, float]:
    """Return a predictor's quartiles or, if they are equal, its extremes."""
    x = dataset.predictors[name].to_numpy()
    low, high = np.quantile(x, [0.25, 0.75], method="nearest")
    return (low, high) if low < high else (x.min(), x.max())


def _compute_rates(dataset: Dataset) -> np.ndarray:
    return dataset.y / dataset.fit_arguments.get("exposure", 1.0)


def _find_fit_violations(dataset: Dataset, model: sw.SplineANOVA) -> list[str]:
    """Describe any violation by the explained deviance, the predictions or the mean residual."""
    scenario = dataset.scenario
    fitted = model.predict(dataset.predictors)
    rates = _compute_rates(dataset)
    violations = []
    # The fit weighs dependent rows unequally, so the independent units are clusters or blocks of time.
    units = dataset.fit_arguments.get(
        "clusters", np.arange(len(rates)) // (10 if "time" in dataset.fit_arguments else 1)
    )
    unit_count = len(np.unique(units[rates != 0]))
    explained = model.model_.criteria.explained_deviance
    if not model.explained_deviance_ >= 0 or not explained >= -DEVIANCE_TOLERANCE * model.model_.edf / unit_count:
        violations.append(f"explained deviance is {explained:.3g}")
    if not np.isfinite(fitted).all():
        return [*violations, "a prediction is not finite"]
    if scenario.family == "cox":
        return violations
    if np.abs(fitted).max() > MAX_PLAUSIBLE_RATIO * np.abs(rates).max():
        violations.append(f"a prediction is {np.abs(fitted).max():.3g}")
    weights = dataset.fit_arguments.get("sample_weight", np.ones(len(rates))) * dataset.fit_arguments.get(
        "exposure", 1.0
    )
    weights = weights / weights.sum()
    residuals = rates - fitted
    deviations = rates - weights @ rates
    if scenario.family == "quantile":  # the fraction of rows below the fit, allowing for the edf rows it interpolates
        excess = weights @ (residuals < 0) - scenario.quantile
        residuals = np.full(len(rates), max(abs(excess) - model.model_.edf / len(rates), 0.0))
        deviations = np.full(len(rates), 0.5)
    se = max(np.linalg.norm(np.bincount(units, weights * deviations)), np.linalg.norm(weights * deviations))
    if abs(weights @ residuals) > MEAN_TOLERANCE * se:
        violations.append(f"the mean residual is {weights @ residuals:.3g}, for a standard error of {se:.3g}")
    return violations


def _find_predictor_violations(dataset: Dataset, model: sw.SplineANOVA, name: str) -> list[str]:
    """Describe any violation by the contrast, the test or the fitted means of predictor `name`."""
    family = dataset.scenario.family
    values = get_contrast_values(dataset, name)
    contrast = model.contrast(name, values=values)
    violations = []
    if not np.isfinite([contrast.lower, contrast.upper]).all():
        violations.append(f"the contrast's interval is {contrast.lower:.3g} to {contrast.upper:.3g}")
    elif not contrast.lower - 1e-9 <= contrast.estimate <= contrast.upper + 1e-9:
        violations.append(f"the contrast {contrast.estimate:.3g} is outside its interval")
    if family == "binomial" and not -1 <= contrast.lower <= contrast.upper <= 1:
        violations.append(f"a difference of probabilities is {contrast.lower:.3g} to {contrast.upper:.3g}")
    if family != "cox" and abs(contrast.estimate) > MAX_PLAUSIBLE_RATIO * np.ptp(_compute_rates(dataset)):
        violations.append(f"the contrast is {contrast.estimate:.3g}")
    if contrast.p_value < STRONG_EVIDENCE_P_VALUE:
        p_value = model.test(name).p_value
        if not p_value < MAX_CONSISTENT_P_VALUE:
            violations.append(f"the contrast has p = {contrast.p_value:.2g}, and the test p = {p_value:.2g}")
    if dataset.terms.get(name) == "category":
        means = model.average_slope(name) if dataset.predictors[name].nunique() > 2 else None
    else:
        means = model.fitted_curve(name, grid=values)
    if means is not None:
        min_mean = -np.inf if family in ("gaussian", "quantile", "cox") else 0
        max_mean = 1 if family == "binomial" else np.inf
        limits = np.concatenate([means.lower, means.upper])
        if not (np.isfinite(limits) & (limits >= min_mean) & (limits <= max_mean)).all():
            violations.append(f"a mean's interval runs from {limits.min():.3g} to {limits.max():.3g}")
    return violations
