"""Invariance to units, row and column order, unit weights and dropped rows: with long tails, ties and many rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtri

import slopewise as sw

# Each scenario's row count, whether its predictors are rounded, and its family.
SCENARIOS = {
    "long tails": (300, False, "gaussian"),
    "ties": (600, True, "gaussian"),
    "many rows": (20_000, False, "gaussian"),
    "many tied rows": (12_000, True, "gaussian"),
    "binary": (3000, True, "binomial"),
}


def make_scenario_data(name, seed):
    row_count, rounded, family = SCENARIOS[name]
    rng = np.random.default_rng(seed)
    x = np.column_stack(
        [
            np.exp(rng.normal(size=row_count)),
            10 * rng.random(row_count),
            rng.exponential(size=row_count) * (rng.random(row_count) < 0.5),
        ]
    )
    x = np.round(x * 4) / 4 if rounded else x
    eta = np.log1p(x[:, 0]) * (1 + x[:, 1] / 10) + 0.3 * x[:, 2]
    if family == "binomial":
        return x, (rng.random(row_count) < expit(eta - 1.5)) * 1.0, family
    effects_by_value = 0.3 * rng.normal(size=41)
    lack_of_fit = effects_by_value[np.round(4 * x[:, 1]).astype(int)] if rounded else 0.0
    return x, eta + lack_of_fit + (0.2 + 0.3 * eta) * rng.standard_t(2.5, row_count), family


def fit_and_summarize(x, y, family, columns=(0, 1, 2), units=(1, 1, 1), y_unit=1, **fit_arguments):
    """Return estimates (average slopes and points of a slope curve), their standard errors, and tests' z-scores."""
    model = sw.SplineANOVA(family=family).fit((x * units)[:, np.argsort(columns)], y * y_unit, **fit_arguments)
    averages = [model.average_slope(column) for column in columns]
    slopes = [np.array([average.estimate, average.se]) * unit for average, unit in zip(averages, units, strict=True)]
    curve = model.curve(columns[0])
    estimates_and_errors = np.vstack([slopes, np.column_stack([curve.estimate, curve.se])[::40] * units[0]]) / y_unit
    hypotheses = [columns[2], (columns[1], columns[1]), (columns[0], columns[2])]
    return *estimates_and_errors.T, ndtri([model.test(wrt).p_value / 2 for wrt in hypotheses])


@pytest.mark.parametrize("name", SCENARIOS)
@settings(max_examples=2)
@given(seed=st.integers(0, 10_000))
def test_results_are_invariant_to_the_input_representation(name, seed):
    x, y, family = make_scenario_data(name, seed)
    order = np.random.default_rng(seed).permutation(len(y))
    doubled_rows = np.arange(len(y)).repeat(2)
    estimates, errors, z_scores = fit_and_summarize(x, y, family)
    changes = {
        "units": fit_and_summarize(x, y, family, units=(1e-7, 3.7, 1e6), y_unit=1e4 if family == "gaussian" else 1),
        "order of rows": fit_and_summarize(x[order], y[order], family),
        "order of columns": fit_and_summarize(x, y, family, columns=(2, 0, 1)),
        "weights of one": fit_and_summarize(x, y, family, sample_weight=np.ones(len(y))),
        "dropped rows": fit_and_summarize(
            x[doubled_rows], np.where(np.arange(len(doubled_rows)) % 2, np.nan, y[doubled_rows]), family
        ),
    }
    for change, (changed_estimates, changed_errors, changed_z_scores) in changes.items():
        np.testing.assert_allclose(changed_estimates / errors, estimates / errors, atol=1e-3, err_msg=change)
        np.testing.assert_allclose(changed_errors, errors, rtol=1e-3, err_msg=change)
        np.testing.assert_allclose(changed_z_scores, z_scores, atol=1e-3, err_msg=change)
