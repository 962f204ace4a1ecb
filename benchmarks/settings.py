"""Dependent errors, binary data and counts: python -m benchmarks.settings [calibration] [--runs N]

Each `simulate_…(rng, compute_eta)` returns x, y and the keyword arguments of `fit`. `compute_eta(x)` is the true linear
predictor.
"""

from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import slopewise as sw
from benchmarks.harness import print_table, run_parts


def simulate_serial_errors(rng, compute_eta, ar1_coefficient, pass_time=True, rows_per_time=1):
    """Simulate AR(1) errors along the first predictor. Rows that share a time also get independent errors."""
    time_count = 400 // rows_per_time
    x = np.column_stack([np.linspace(0, 1, time_count).repeat(rows_per_time), rng.random(400)])
    series = lfilter([(1 - ar1_coefficient**2) ** 0.5], [1, -ar1_coefficient], rng.normal(size=500))
    noise = series[100 : 100 + time_count].repeat(rows_per_time)  # the first 100 values are burn-in
    if rows_per_time > 1:
        noise += rng.normal(size=400)
    fit_arguments = {"time": x[:, 0]} if pass_time else {}
    return x, compute_eta(x) + 0.4 * noise, fit_arguments


def simulate_clustered_errors(rng, compute_eta, cluster_count, between_fraction):
    """Simulate clusters of 3 to 20 rows. `between_fraction` of the first predictor is constant within a cluster."""
    clusters = np.arange(cluster_count).repeat(rng.integers(3, 21, cluster_count))
    x = rng.random((len(clusters), 2))
    x[:, 0] = between_fraction * rng.random(cluster_count)[clusters] + (1 - between_fraction) * x[:, 0]
    noise = rng.normal(size=cluster_count)[clusters] + rng.normal(size=len(clusters))
    return x, compute_eta(x) + 0.3 * noise, {"clusters": clusters}


def simulate_binary_response(rng, compute_eta):
    x = rng.random((500, 2))
    return x, rng.random(500) < expit(compute_eta(x)), {}


def simulate_overdispersed_counts(rng, compute_eta):
    x = rng.random((400, 2))
    return x, rng.poisson(np.exp(compute_eta(x)) * rng.gamma(2, 1 / 2, 400)), {}


def simulate_weighted_survey(rng, compute_eta):
    x = rng.random((400, 2))
    y = compute_eta(x) + 0.3 * rng.normal(size=400)
    return x, y, {"sample_weight": np.exp(0.8 * rng.normal(size=400))}


# Each setting's family and simulator.
SETTINGS = {
    "AR(0.3), time given": ("gaussian", partial(simulate_serial_errors, ar1_coefficient=0.3)),
    "AR(0.7), time given": ("gaussian", partial(simulate_serial_errors, ar1_coefficient=0.7)),
    "AR(0.3), found": ("gaussian", partial(simulate_serial_errors, ar1_coefficient=0.3, pass_time=False)),
    "AR(0.7), found": ("gaussian", partial(simulate_serial_errors, ar1_coefficient=0.7, pass_time=False)),
    "AR(0.7), 4 rows a time": ("gaussian", partial(simulate_serial_errors, ar1_coefficient=0.7, rows_per_time=4)),
    "30 clusters, x within": ("gaussian", partial(simulate_clustered_errors, cluster_count=30, between_fraction=0.3)),
    "30 clusters, x between": ("gaussian", partial(simulate_clustered_errors, cluster_count=30, between_fraction=1)),
    "100 clusters, x between": ("gaussian", partial(simulate_clustered_errors, cluster_count=100, between_fraction=1)),
    "binomial": ("binomial", simulate_binary_response),
    "overdispersed counts": ("poisson", simulate_overdispersed_counts),
    "survey weights": ("gaussian", simulate_weighted_survey),
}
INVERSE_LINKS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}


def compute_null_eta(x):
    return np.sin(3 * x[:, 1])


def compute_alternative_eta(x):
    return np.sin(4 * x[:, 0]) + x[:, 1]


def compute_true_slope(family, x):
    """Compute the slope of the mean in the first predictor under the alternative, by central differences."""
    inverse_link = INVERSE_LINKS[family]
    step = np.array([1e-5, 0])
    return (inverse_link(compute_alternative_eta(x + step)) - inverse_link(compute_alternative_eta(x - step))) / 2e-5


def simulate_rejections_and_coverage(family, simulate, seed):
    """Return five booleans: whether three true nulls are rejected, and whether the average slope and the band cover."""
    x, y, fit_arguments = simulate(np.random.default_rng([seed, 0]), compute_null_eta)
    null_model = sw.SplineANOVA(family=family).fit(x, y, **fit_arguments)
    rejections = [null_model.test(wrt).p_value < 0.05 for wrt in (0, (0, 0), (0, 1))]

    x, y, fit_arguments = simulate(np.random.default_rng([seed, 1]), compute_alternative_eta)
    model = sw.SplineANOVA(family=family).fit(x, y, **fit_arguments)
    average = model.average_slope(0)
    curve = model.curve(0)
    weights = fit_arguments.get("sample_weight")
    points = np.column_stack([curve.x.repeat(len(x)), np.tile(x[:, 1], len(curve.x))])
    true_curve = np.average(compute_true_slope(family, points).reshape(-1, len(x)), axis=1, weights=weights)
    true_average = np.average(compute_true_slope(family, x), weights=weights)
    band_covers = np.all((curve.lower <= true_curve) & (true_curve <= curve.upper))
    return [*rejections, average.lower <= true_average <= average.upper, band_covers]


def report_size_and_coverage(run_count=500, first_seed=0):
    seeds = range(first_seed, first_seed + run_count)
    rows = []
    for name, (family, simulate) in SETTINGS.items():
        outcomes = [simulate_rejections_and_coverage(family, simulate, seed) for seed in seeds]
        rows.append([name, *np.mean(outcomes, axis=0)])
    headers = ["setting", "size: effect", "nonlinearity", "interaction", "coverage: average slope", "band"]
    print_table(f"Size at 5% and coverage at 95%, {run_count} runs", headers, rows)


PARTS = {"calibration": report_size_and_coverage}

if __name__ == "__main__":
    run_parts(PARTS)
