"""More predictors than rows, and the size and power of the test that a predictor contributes."""

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.reduction.shared import FIRST_SEED, draw_sample, print_frame
from benchmarks.timing import measure_cpu_time

SEEDS = range(FIRST_SEED, FIRST_SEED + 20)


def simulate_screening(method, model_number):
    """Return the median q, retained predictor count and CPU seconds, and the rate of retaining all active ones."""
    measurements, all_active_retained = [], []
    for seed in SEEDS:
        x, y, basis = draw_sample("paper", model_number, 300, 1000, seed)
        seconds, reducer = measure_cpu_time(getattr(sw, method)(basis.shape[1]).fit, x, y)
        measurements.append((sw.vector_correlation(reducer.components_, basis), len(reducer.kept_), seconds))
        all_active_retained.append(reducer.support_[basis.any(axis=1)].all())
    return *np.median(measurements, axis=0), np.mean(all_active_retained)


def draw_nonlinearly_dependent_sample(seed):
    """Draw x, y and the basis, where two inactive predictors are noisy nonlinear functions of the two active ones."""
    x = np.random.default_rng(seed).normal(size=(400, 5))
    x[:, 2:4] = x[:, :1] * x[:, :2] + 0.5 * x[:, 2:4]
    return x[:, :4], np.sin(x[:, 0]) + x[:, 1] ** 2 + 0.3 * x[:, 4], np.eye(4)[:, :2]


def compute_rejection_rates(samples):
    """Compute the size and power at 5% of CentralSubspace's predictor tests, pooled over `samples`."""
    inactive_rejections, active_rejections = [], []
    for x, y, basis in samples:
        rejected = sw.CentralSubspace().fit(x, y).tests().p_value < 0.05
        is_active = basis.any(axis=1)
        inactive_rejections.extend(rejected[~is_active])
        active_rejections.extend(rejected[is_active])
    return {
        "inactive predictors": len(inactive_rejections),
        "level": np.mean(inactive_rejections),
        "power": np.mean(active_rejections),
    }


def main():
    cases = [("AKIRE", 1)] + [("CentralSubspace", model_number) for model_number in range(1, 7)]
    rows = [case + simulate_screening(*case) for case in cases]
    columns = ["method", "model", "median q", "kept", "seconds", "all active kept"]
    print_frame("n = 300, p = 1000, d given, 20 runs", pd.DataFrame(rows, columns=columns), 3)
    table = {}
    for variant in ("paper", "non-elliptical"):
        samples = (draw_sample(variant, model_number, 400, 10, seed) for model_number in range(1, 6) for seed in SEEDS)
        table[variant] = compute_rejection_rates(samples)
    samples = map(draw_nonlinearly_dependent_sample, range(FIRST_SEED, FIRST_SEED + 100))
    table["curved predictors"] = compute_rejection_rates(samples)
    print_frame("Rejections at 0.05", pd.DataFrame(table).T, 3)


if __name__ == "__main__":
    main()
