"""Accuracy with d given: the paper's twelve cells and its rankings, and the comparison with R on the same samples.

Accuracy is the vector correlation q between the estimated and the true subspace.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import wilcoxon

import slopewise as sw
from benchmarks.reduction.peers import R_RESULTS_PATH, R_RUN_COUNTS
from benchmarks.reduction.shared import FIRST_SEED, OUTPUT_DIRECTORY, VARIANTS, draw_sample, print_frame, save_figure
from benchmarks.workloads import INDEX_CELLS, compute_vector_correlation
from slopewise.estimators.reducers import REDUCER_CLASS_NAMES

CELL_COLUMNS = ["model", "n", "p"]
PAPER_RUN_COUNT = 100
BASELINES = ["KNNSIR", "AIME"]
# The baselines with the settings in the R code of AIME's authors.
AUTHOR_BASELINES = {
    f"{name}, authors' settings": partial(getattr(sw, name), keep=0.5, krylov_order=6) for name in BASELINES
}
PLOTTED_METHODS = [*BASELINES, "AKIRE", "CentralSubspace"]
PAPER_METHODS = [*PLOTTED_METHODS, *AUTHOR_BASELINES]


def simulate_vector_correlations(variant, method, run_count):
    """Yield (variant, model, n, p, seed, method, q) for each cell and seed."""
    make_reducer = AUTHOR_BASELINES.get(method) or getattr(sw, method)
    for cell in INDEX_CELLS:
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            x, y, basis = draw_sample(variant, *cell, seed)
            directions = make_reducer(basis.shape[1]).fit(x, y).components_.T
            # A method that cannot identify all d directions scores 0.
            q = compute_vector_correlation(directions, basis) if directions.shape == basis.shape else 0.0
            yield variant, *cell, seed, method, q


def tabulate_medians(results):
    """Return the median q by cell and method, with a last row for the mean over the cells."""
    table = results.pivot_table("q", CELL_COLUMNS, "method", "median", sort=False)
    return pd.concat([table, table.mean().to_frame(("score", "", "")).T])


def compare_akire_with_baselines(results):
    """Yield, by cell and baseline, AKIRE's gain in median q, the paired Wilcoxon p-value and the ratio of IQRs."""
    for cell, rows in results.groupby(CELL_COLUMNS, sort=False):
        q = rows.pivot(index="seed", columns="method", values="q")
        iqr = q.quantile(0.75) - q.quantile(0.25)
        for baseline in [*BASELINES, *AUTHOR_BASELINES]:
            median_gain = q.AKIRE.median() - q[baseline].median()
            p_value = wilcoxon(q.AKIRE, q[baseline]).pvalue
            yield *cell, baseline, median_gain, p_value, iqr.AKIRE / iqr[baseline]


def save_box_plots(results):
    figure = Figure((12, 7.5), layout="constrained")
    labels = ["a-kNNSIR", "AIME", "AKIRE", "default"]
    for ax, (cell, rows) in zip(figure.subplots(3, 4).flat, results.groupby(CELL_COLUMNS, sort=False), strict=True):
        q_by_method = [rows.q[rows.method == method] for method in PLOTTED_METHODS]
        ax.boxplot(q_by_method, tick_labels=labels, flierprops={"markersize": 2})
        ax.set_title("Model {}, n = {}, p = {}".format(*cell))
    figure.supylabel("vector correlation q")
    save_figure(figure, "akire-cells.png")


def main():
    warnings.filterwarnings("ignore", "PIR can identify only")
    other_methods = [method for method in REDUCER_CLASS_NAMES.values() if method not in PLOTTED_METHODS]
    jobs = [("paper", method, PAPER_RUN_COUNT) for method in PAPER_METHODS]
    jobs += [("paper", method, R_RUN_COUNTS["paper"]) for method in other_methods]
    for variant in VARIANTS[1:]:
        jobs += [(variant, method, R_RUN_COUNTS[variant]) for method in ("CentralSubspace", "AKIRE")]
    rows = [row for job in jobs for row in simulate_vector_correlations(*job)]
    results = pd.DataFrame(rows, columns=["variant", *CELL_COLUMNS, "seed", "method", "q"])
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    results.to_csv(OUTPUT_DIRECTORY / "cells.csv", index=False)

    paper_results = results[(results.variant == "paper") & results.method.isin(PAPER_METHODS)]
    print_frame(f"Median q, {PAPER_RUN_COUNT} runs", tabulate_medians(paper_results), 3)
    columns = [*CELL_COLUMNS, "rival", "gain in median", "p-value", "ratio of boxes"]
    comparisons = pd.DataFrame(compare_akire_with_baselines(paper_results), columns=columns)
    print_frame("AKIRE against its rivals", comparisons, 3)
    save_box_plots(paper_results)

    r_results = pd.read_csv(R_RESULTS_PATH)
    combined = pd.concat([results, r_results.assign(method="R " + r_results.method)])
    for variant, run_count in R_RUN_COUNTS.items():
        table = tabulate_medians(combined[(combined.variant == variant) & (combined.seed < FIRST_SEED + run_count)])
        print_frame(f"Median q, {variant}, the same {run_count} samples as R", table, 3)
        print("Least lead over csMAVE:", np.round((table.CentralSubspace - table["R csMAVE"]).min(), 3))


if __name__ == "__main__":
    main()
