"""False findings on duplicated, dependent or heavy-tailed rows: python -m benchmarks.rows [claims] [--runs N]

Each `simulate_…` function returns x, y and the first predictor's true average slope. Its effect is increasing or zero.
"""

from functools import partial

import numpy as np

import slopewise as sw
from benchmarks.harness import print_table, run_parts


def simulate_duplicated_rows(rng):
    x = rng.random((200, 2))
    y = x[:, 0] + 0.2 * rng.normal(size=200)
    return x.repeat(5, axis=0), y.repeat(5), 1.0


def simulate_errors_shared_by_value(rng, value_count):
    x = rng.integers(value_count, size=2000)
    y = x / value_count + 0.3 * rng.normal(size=value_count)[x] + 0.5 * rng.normal(size=2000)
    return np.column_stack([x, rng.random(2000)]), y, 1 / value_count


def simulate_batch_effects(rng):
    batch_predictors = rng.random((120, 2))
    batch = rng.integers(120, size=600)
    x = np.column_stack([batch_predictors[batch], rng.integers(5, size=600)])
    y = x[:, 0] + 0.2 * x[:, 2] + 0.3 * rng.normal(size=120)[batch] + 0.2 * rng.normal(size=600)
    return x, y, 1.0


def simulate_lognormal_noise(rng, row_count):
    x = np.column_stack([rng.gamma(2, size=row_count), rng.random(row_count)])
    noise = np.exp(1.3 * rng.normal(size=row_count)) - np.exp(1.3**2 / 2)
    y = 0.5 * x[:, 0] + (0.3 + 0.1 * x[:, 0]) * noise
    return x, y, 0.5


def simulate_zero_inflated_predictor(rng):
    x = np.column_stack([np.exp(rng.normal(size=800)) * (rng.random(800) < 0.3), rng.random(800)])
    y = np.log1p(x[:, 0]) + rng.standard_t(3, 800) / 2
    return x, y, np.mean(1 / (1 + x[:, 0]))


def simulate_count_predictor(rng):
    x = np.column_stack([rng.poisson(2, 1500), rng.random(1500)])
    y = np.sqrt(x[:, 0] + 2) + 0.5 * rng.normal(size=1500)
    return x, y, np.mean(0.5 / np.sqrt(x[:, 0] + 2))


def simulate_seasonal_confounding(rng):
    day = np.arange(2922)
    season = np.sin(2 * np.pi * day / 365.25)
    temperature = 9 * season + 3 * rng.normal(size=2922)
    y = 0.5 * season + rng.normal(size=2922)
    return np.column_stack([temperature, day]), y, 0.0


def simulate_inactive_correlated_predictor(rng):
    active = np.exp(0.7 * rng.normal(size=500))
    inactive = active * np.exp(0.25 * rng.normal(size=500))
    x = np.column_stack([inactive, active, rng.random(500)])
    y = 2 * np.log(active + 0.3) + rng.standard_t(4, 500) / 2
    return x, y, 0.0


CASES = {
    "each row five times": simulate_duplicated_rows,
    "an error for each of 12 values": partial(simulate_errors_shared_by_value, value_count=12),
    "an error for each of 100 values": partial(simulate_errors_shared_by_value, value_count=100),
    "batches, each at several ages": simulate_batch_effects,
    "lognormal noise, n = 300": partial(simulate_lognormal_noise, row_count=300),
    "lognormal noise, n = 20,000": partial(simulate_lognormal_noise, row_count=20_000),
    "70% zeros": simulate_zero_inflated_predictor,
    "a small count": simulate_count_predictor,
    "temperature beside the date": simulate_seasonal_confounding,
    "an inactive predictor correlated with a skewed one": simulate_inactive_correlated_predictor,
}


def report_false_finding_rates(run_count=200):
    rows = []
    for name, simulate in CASES.items():
        outcomes = []
        for seed in range(run_count):
            x, y, true_slope = simulate(np.random.default_rng([seed, 12]))
            model = sw.SplineANOVA().fit(x, y)
            curve = model.curve(0)
            average = model.average_slope(0)
            has_false_finding = bool(curve.falling or curve.turning_points or (curve.rising and true_slope == 0))
            outcomes.append([has_false_finding, average.lower <= true_slope <= average.upper])
        rows.append([name, *np.mean(outcomes, axis=0)])
    print_table(f"{run_count} runs", ["case", "a false rise, fall or turn", "average slope covered"], rows)


PARTS = {"claims": report_false_finding_rates}

if __name__ == "__main__":
    run_parts(PARTS)
