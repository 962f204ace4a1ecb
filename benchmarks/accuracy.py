"""Slope error against mgcv's, on paired samples: python -m benchmarks.accuracy [PART ...] [--runs N]"""

from functools import partial

import slopewise as sw
from benchmarks.harness import compute_geometric_mean, print_table, run_parts
from benchmarks.peers import build_mgcv_formula, run_mgcv
from benchmarks.problems import HELD_OUT, PAPER, TUNING

# The derivative is evaluated at the first rows of each sample, up to this many.
POINT_COUNT = 1000
# Options of mgcv's `s`: its default, a larger basis, and an adaptive smoother.
MGCV_VARIANTS = ("", ", k = 40", ", bs = 'ad'")


def compute_slopewise_rmse(problem, samples):
    """Compute the median over `samples` of the RMSE of slopewise's derivative."""
    models = (sw.SplineANOVA(interactions=problem.interactions).fit(x, y) for x, y in samples)
    estimates = [model.derivative(problem.wrt).estimate[:POINT_COUNT] for model in models]
    return problem.compute_median_rmse(samples, estimates, POINT_COUNT)


def compute_mgcv_rmse(problem, samples, smooth_options=""):
    """Compute the median over `samples` of the RMSE of mgcv's derivative."""
    formula = build_mgcv_formula(samples[0][0].shape[1], problem.interactions, smooth_options)
    results = run_mgcv(samples, formula, ["derivative"], problem.wrt, point_count=POINT_COUNT)
    return problem.compute_median_rmse(samples, [result["derivative"] for result in results], POINT_COUNT)


def report_paper_rmse(run_count=200):
    """Print the RMSE of slopewise and of mgcv on the derivative paper's problems."""
    rows = []
    for name, problem in PAPER.items():
        for row_count in (200, 1000):
            samples = [problem.draw_sample(row_count, seed) for seed in range(run_count)]
            slopewise_rmse = compute_slopewise_rmse(problem, samples)
            mgcv_rmse = compute_mgcv_rmse(problem, samples)
            rows.append([name, row_count, slopewise_rmse, mgcv_rmse, slopewise_rmse / mgcv_rmse])
    rows.append(["geometric mean", "", "", "", compute_geometric_mean(row[-1] for row in rows)])
    headers = ["function", "n", "slopewise", "mgcv", "ratio"]
    print_table(f"Median RMSE of the derivative, {run_count} samples", headers, rows)


def report_rmse_ratios(title, problems, run_count=30, mgcv_variants=("",)):
    """Print slopewise's RMSE divided by the lowest RMSE among `mgcv_variants`, chosen separately in each cell."""
    rows = []
    for name, problem in problems.items():
        ratios = []
        for row_count in (200, 2000):
            samples = [problem.draw_sample(row_count, seed) for seed in range(run_count)]
            mgcv_rmse = min(compute_mgcv_rmse(problem, samples, options) for options in mgcv_variants)
            ratios.append(compute_slopewise_rmse(problem, samples) / mgcv_rmse)
        rows.append([name, *ratios])
    _, *ratio_columns = zip(*rows, strict=True)
    rows.append(["geometric mean", *map(compute_geometric_mean, ratio_columns)])
    headers = ["function", "n = 200", "2000"]
    print_table(f"{title}: median RMSE of the slope over mgcv's, {run_count} samples", headers, rows)


PARTS = {
    "paper": report_paper_rmse,
    "tuning": partial(report_rmse_ratios, "Tuning", TUNING),
    "held-out": partial(report_rmse_ratios, "Held out", HELD_OUT),
    "best-of-three": partial(
        report_rmse_ratios, "Held out, against mgcv's best", HELD_OUT, mgcv_variants=MGCV_VARIANTS
    ),
}

if __name__ == "__main__":
    run_parts(PARTS)
