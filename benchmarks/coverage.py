"""Coverage of bands and intervals: python -m benchmarks.coverage [PART ...] [--runs N]"""

from functools import partial
from typing import NamedTuple

import numpy as np

import slopewise as sw
from benchmarks.harness import print_table, run_parts
from benchmarks.peers import build_mgcv_formula, run_mgcv
from benchmarks.problems import (
    HELD_OUT,
    TUNING,
    Problem,
    evaluate_gaussian_bump,
    make_lognormal_sampler,
    make_uniform_sampler,
)

# Grid points within this distance of a kink are excluded from a band's coverage.
KINK_EXCLUSION_RADIUS = 0.05

LONG_TAILED = {
    "√x, lognormal(1.5)": Problem(np.sqrt, make_lognormal_sampler(1, 1.5)),
    "log x, lognormal(1)": Problem(np.log, make_lognormal_sampler(1, 1.0)),
    "log x, lognormal(1.5)": Problem(np.log, make_lognormal_sampler(1, 1.5)),
    "sin x, lognormal(1)": Problem(np.sin, make_lognormal_sampler(1, 1.0)),
}


class BandScores(NamedTuple):
    """Arrays with one element for each sample. A band covers if its `max_scaled_error` is at most 1."""

    max_scaled_error: np.ndarray
    mean_half_width: np.ndarray
    average_slope_covered: np.ndarray


def compute_true_slope_curve(problem, x, grid):
    """Compute the true slope in the first predictor at each `grid` value, averaged over the rows of `x`."""
    rows = x if problem.interactions > 1 else x[:1]
    points = np.tile(rows, (len(grid), 1))
    points[:, 0] = grid.repeat(len(rows))
    return problem.compute_derivative(points).reshape(len(grid), -1).mean(axis=1)


def compute_max_scaled_error(problem, x, grid, estimate, half_width):
    """Compute the maximum over `grid` of |estimate − true slope| / half_width."""
    kink_location = np.inf if problem.kink_location is None else problem.kink_location
    is_scored = np.abs(grid - kink_location) > KINK_EXCLUSION_RADIUS
    return (np.abs(estimate - compute_true_slope_curve(problem, x, grid)) / half_width)[is_scored].max()


def score_slopewise_bands(problem, samples):
    """Fit each sample, and score the first predictor's slope band and average slope against the truth."""
    scores = []
    for x, y in samples:
        model = sw.SplineANOVA(interactions=problem.interactions).fit(x, y)
        curve = model.curve(0)
        average = model.average_slope(0)
        half_width = curve.upper - curve.estimate
        max_error = compute_max_scaled_error(problem, x, curve.x, curve.estimate, half_width)
        covered = average.lower <= problem.compute_derivative(x).mean() <= average.upper
        scores.append([max_error, half_width.mean(), covered])
    return BandScores(*np.array(scores).T)


def compute_calibrated_mgcv_half_width(problem, samples, smooth_options):
    """Compute the mean half-width of mgcv's bands, after scaling them to cover in 95% of `samples`."""
    formula = build_mgcv_formula(samples[0][0].shape[1], 1, smooth_options)
    bands = [result["band"] for result in run_mgcv(samples, formula, ["band"])]
    max_errors = []
    for (x, _), band in zip(samples, bands, strict=True):
        grid = np.linspace(x[:, 0].min(), x[:, 0].max(), len(band["estimate"]))
        max_errors.append(compute_max_scaled_error(problem, x, grid, band["estimate"], band["half_width"]))
    return np.quantile(max_errors, 0.95) * np.mean([band["half_width"] for band in bands])


def draw_alternating_samples(problem, row_count, run_count):
    """Yield `run_count` samples, with heteroscedastic noise at the odd seeds."""
    for seed in range(run_count):
        yield problem.draw_sample(row_count, seed, heteroscedastic=seed % 2 == 1)


def report_band_coverage(title, problems, run_count=500):
    rows = []
    for name, problem in problems.items():
        cells = []
        for heteroscedastic in (False, True):
            for row_count in (300, 2000):
                samples = (problem.draw_sample(row_count, seed, heteroscedastic) for seed in range(run_count))
                cells.append(score_slopewise_bands(problem, samples))
        band_coverages = [np.mean(cell.max_scaled_error <= 1) for cell in cells]
        rows.append([name, *band_coverages, np.mean([cell.average_slope_covered for cell in cells])])
    headers = ["function", "even noise, n = 300", "2000", "varying noise, n = 300", "2000", "average slope, all four"]
    print_table(f"{title}: coverage of 95% slope bands, {run_count} runs", headers, rows)


def report_band_widths(run_count=100, row_count=300):
    """Print band widths relative to mgcv's better of k = 10 and 40, each scaled to cover in 95% of the runs."""
    rows = []
    for name, problem in (TUNING | HELD_OUT).items():
        if problem.is_smooth and problem.interactions == 1:
            samples = [problem.draw_sample(row_count, seed) for seed in range(run_count)]
            scores = score_slopewise_bands(problem, samples)
            half_width = scores.mean_half_width.mean()
            calibrated_half_width = np.quantile(scores.max_scaled_error, 0.95) * half_width
            mgcv_half_width = min(
                compute_calibrated_mgcv_half_width(problem, samples, options) for options in ("", ", k = 40")
            )
            rows.append([name, calibrated_half_width / mgcv_half_width, half_width / mgcv_half_width])
    headers = ["function", "both scaled to 95%", "ours as given"]
    print_table(f"Mean band width over mgcv's at 95% coverage, n = {row_count}, {run_count} runs", headers, rows)


def report_interval_coverage(run_count=500, row_count=300):
    """Print the coverage of the intervals for an elasticity, a peak's location and the steepest point's location."""
    elasticity_problems = {
        "3 + 2x": Problem(lambda x: 3 + 2 * x),
        "2 + √(x + 0.2)(1 + z)": Problem(lambda x, z: 2 + np.sqrt(x + 0.2) * (1 + z), make_uniform_sampler(2)),
        "3 + sin 4x": Problem(lambda x: 3 + np.sin(4 * x)),
    }
    # Each problem below comes with the true location of its turning point.
    peak_problems = {
        "sin πx": (Problem(lambda x: 2 * np.sin(np.pi * x)), 0.5),
        "x·exp(−4x)": (Problem(lambda x: 25 * x * np.exp(-4 * x)), 0.25),
        "a bell": (Problem(lambda x: 2 * evaluate_gaussian_bump(x, 0.4, 0.1)), 0.4),
    }
    inflection_problems = {
        f"logistic, height {height}, rate {rate}": (
            Problem(lambda x, height=height, rate=rate: height / (1 + np.exp(-rate * (x - 0.5)))),
            0.5,
        )
        for height, rate in ((1, 12), (3, 12), (2, 30))
    }
    rows = []
    for name, problem in elasticity_problems.items():
        covered = []
        for x, y in draw_alternating_samples(problem, row_count, run_count):
            elasticity = sw.SplineANOVA().fit(x, y).elasticity(0)
            truth = np.mean(x[:, 0] * problem.compute_derivative(x) / problem.mean_function(*x.T))
            covered.append(elasticity.lower <= truth <= elasticity.upper)
        rows.append([f"elasticity of {name}", 1.0, np.mean(covered)])
    for kind, wrt, problems in (("peak", 0, peak_problems), ("steepest", (0, 0), inflection_problems)):
        for name, (problem, true_location) in problems.items():
            covered = []  # one element for each run that detects such a point
            for x, y in draw_alternating_samples(problem, row_count, run_count):
                curve = sw.SplineANOVA().fit(x, y).curve(wrt)
                points = [point for point in curve.turning_points if point.kind == kind]
                if points:
                    covered.append(points[0].lower <= true_location <= points[0].upper)
            rows.append([f"{kind} of {name}", len(covered) / run_count, np.mean(covered)])
    title = f"Coverage of 95% intervals, n = {row_count}, {run_count} runs, half with varying noise"
    print_table(title, ["", "found", "covered"], rows)


def report_false_turning_points(run_count=500):
    problems = {name: (TUNING | HELD_OUT)[name] for name in ("log(x + 0.05)", "hinge", "sigmoid", "saturating")}
    problems |= {"flat": Problem(lambda x: 0 * x), "step": Problem(lambda x: 2.0 * (x > 0.5))}
    rows = []
    for name, problem in problems.items():
        row = [name]
        for row_count in (300, 2000):
            samples = draw_alternating_samples(problem, row_count, run_count)
            row.append(np.mean([bool(sw.SplineANOVA().fit(x, y).curve(0).turning_points) for x, y in samples]))
        rows.append(row)
    print_table(f"Runs with a turning point on a monotone truth, of {run_count}", ["function", "n = 300", "2000"], rows)


PARTS = {
    "tuning": partial(report_band_coverage, "Tuning", TUNING),
    "held-out": partial(report_band_coverage, "Held out", HELD_OUT),
    "long-tails": partial(report_band_coverage, "Long tails", LONG_TAILED, run_count=200),
    "widths": report_band_widths,
    "intervals": report_interval_coverage,
    "turns": report_false_turning_points,
}

if __name__ == "__main__":
    run_parts(PARTS)
