"""The coverage of KernelANOVA's 95% intervals, which are an addition to the paper.

Each `_draw_…_noise(rng, x)` returns the noise and the keyword arguments of `fit`. Some modify `x` in place.
"""

import numpy as np
from scipy.signal import lfilter

import slopewise as sw
from benchmarks.harness import print_table

ROW_COUNT = 300
NOISE_SD = 0.3
CLUSTER_COUNT = 30
AR1_COEFFICIENT = 0.7


def _draw_gaussian_noise(rng, x):
    return rng.normal(size=ROW_COUNT), {}


def _draw_skewed_noise(rng, x):
    return (rng.exponential(size=ROW_COUNT) - 1) * (0.15 + 2.2 * x[:, 0] ** 2), {}


def _draw_clustered_noise(rng, x):
    """Draw noise with intraclass correlation 0.5, and concentrate each cluster's values of the first predictor."""
    clusters = np.arange(ROW_COUNT) % CLUSTER_COUNT
    x[:, 0] = 0.9 * rng.random(CLUSTER_COUNT)[clusters] + 0.1 * x[:, 0]
    return (rng.normal(size=CLUSTER_COUNT)[clusters] + rng.normal(size=ROW_COUNT)) / 2**0.5, {"clusters": clusters}


def _draw_serial_noise(rng, x):
    """Sort the first predictor, and draw AR(1) noise along it after a burn-in."""
    x[:, 0].sort()
    series = lfilter([(1 - AR1_COEFFICIENT**2) ** 0.5], [1, -AR1_COEFFICIENT], rng.normal(size=2 * ROW_COUNT))
    return series[ROW_COUNT:], {"time": x[:, 0]}


NOISES = {
    "Gaussian": _draw_gaussian_noise,
    "skewed, of varying spread": _draw_skewed_noise,
    "30 clusters": _draw_clustered_noise,
    "AR(0.7) along x": _draw_serial_noise,
}
# Each mean function and its slope in x.
FUNCTIONS = {
    "sin(5x)(0.5 + z) + z²": (
        lambda x, z: np.sin(5 * x) * (0.5 + z) + z**2,
        lambda x, z: 5 * np.cos(5 * x) * (0.5 + z),
    ),
    "log(x + 0.1) + z": (lambda x, z: np.log(x + 0.1) + z, lambda x, z: 1 / (x + 0.1)),
}


def _contains_truth(result, truth):
    return (result.lower <= truth) & (truth <= result.upper)


def _simulate_coverage(mean_function, slope_function, draw_noise, seed):
    """Return one sample's pointwise coverage, and whether the average slope's interval and the band cover."""
    rng = np.random.default_rng(seed)
    x = rng.random((ROW_COUNT, 2))
    noise, fit_arguments = draw_noise(rng, x)
    model = sw.KernelANOVA().fit(x, mean_function(*x.T) + NOISE_SD * noise, **fit_arguments)
    true_slopes = slope_function(*x.T)
    pointwise_coverage = _contains_truth(model.derivative(0), true_slopes).mean()
    average_covered = _contains_truth(model.average_slope(0), true_slopes.mean())
    curve = model.curve(0, at={1: 0.5})
    return pointwise_coverage, average_covered, _contains_truth(curve, slope_function(curve.x, 0.5)).all()


def report_interval_coverage(run_count=200):
    sine_name, log_name = FUNCTIONS
    cases = [(sine_name, noise_name) for noise_name in NOISES] + [(log_name, "Gaussian")]
    rows = []
    for function_name, noise_name in cases:
        outcomes = [
            _simulate_coverage(*FUNCTIONS[function_name], NOISES[noise_name], seed) for seed in range(run_count)
        ]
        rows.append([function_name, noise_name, *np.mean(outcomes, axis=0)])
    headers = ["function", "noise", "slope, pointwise", "average slope", "band"]
    print_table(f"Coverage at 95%, n = {ROW_COUNT}, {run_count} runs", headers, rows)
