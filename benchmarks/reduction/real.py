"""Real tables: CPU time including the choice of dimension, and accuracy on a known truth. Run it on one thread.

With `--r`, R's MAVE (its default method, then `mave.dim`) runs on the same tables. That needs Rscript with MAVE.
"""

import contextlib
import io
import json
import resource
import subprocess
import sys

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.reduction.shared import FIRST_SEED, OUTPUT_DIRECTORY, SOURCE_DIRECTORY, print_frame
from benchmarks.reduction.tables import HELD_OUT, LINKS, TABLES, encode_columns, load_table, simulate_response
from benchmarks.timing import measure_cpu_time
from slopewise import cli

RUN_COUNT = 6
ROW_COUNT = 2000
# R is killed after this many CPU seconds, and its time is then a lower bound.
R_TIMEOUT_SECONDS = 120


def run_reduce_command(x, y):
    """Run `slopewise reduce --json` on these rows, and return (CPU seconds, the parsed output)."""
    path = OUTPUT_DIRECTORY / "table.csv"
    pd.DataFrame(x).rename(columns="x_{}".format).assign(y=y).to_csv(path, index=False)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        seconds, _ = measure_cpu_time(cli.main, ["reduce", str(path), "--response", "y", "--json"])
    return seconds, json.loads(output.getvalue())


def run_r_mave(x, y):
    """Run R's MAVE, and return (CPU seconds, its directions or None after a timeout)."""
    input_path = OUTPUT_DIRECTORY / "rows.txt"
    output_path = OUTPUT_DIRECTORY / "directions.txt"
    np.savetxt(input_path, np.column_stack([y, x]))
    process = subprocess.run(
        ["Rscript", SOURCE_DIRECTORY / "real.R", input_path, output_path],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (R_TIMEOUT_SECONDS, R_TIMEOUT_SECONDS)),
    )
    if process.returncode < 0:
        return R_TIMEOUT_SECONDS, None
    process.check_returncode()
    return float(process.stdout.split()[-1]), np.loadtxt(output_path, ndmin=2)


def time_reduction(table_name, include_r):
    """Return the table's size, the selected dimension, and the CPU seconds of the fit, the command and R."""
    x, y = load_table(table_name)
    fit_seconds, model = measure_cpu_time(sw.CentralSubspace().fit, x, y)
    command_seconds, _ = run_reduce_command(x, y)
    row = {"n": len(x), "p": len(model.kept_), "d": model.n_components_, "fit": fit_seconds, "command": command_seconds}
    if include_r:
        r_seconds, directions = run_r_mave(encode_columns(x), encode_columns(y.to_frame()))
        row |= {"R": r_seconds, "R stopped": int(directions is None), "R / command": r_seconds / command_seconds}
    return row


def compute_score_correlation(x, directions, basis):
    """Compute the vector correlation between the estimated and the true scores, or 0 if a direction is missing."""
    if directions.shape[1] < basis.shape[1]:
        return 0.0
    centered = x - x.mean(axis=0)
    return sw.vector_correlation(centered @ directions, centered @ basis)


def score_reduction_accuracy(table_name, include_r):
    """Score the command's dimension, directions and average slopes on responses simulated from a table's rows."""
    population = encode_columns(load_table(table_name)[0])
    fit_scores, covered, errors = [], [], []
    for link, (dimension, compute_response) in LINKS.items():
        for seed in range(FIRST_SEED, FIRST_SEED + RUN_COUNT):
            x, y, basis = simulate_response(population, link, seed, ROW_COUNT)
            _, result = run_reduce_command(x, y)
            directions = np.transpose(result["components"])
            scores = {"right d": directions.shape[1] == dimension, "q": compute_score_correlation(x, directions, basis)}
            if include_r and seed == FIRST_SEED:
                _, r_directions = run_r_mave(x, y)
                if r_directions is not None:
                    scores |= {"q beside R": scores["q"], "R's q": compute_score_correlation(x, r_directions, basis)}
            fit_scores.append(scores)
            # Each displacement of x increases one score by 1 and leaves the others unchanged.
            displacements = directions.T @ np.cov(x.T, bias=True)
            for displacement, slope in zip(displacements, result["slopes"], strict=True):
                shifted_mean = compute_response(((x + 1e-6 * displacement) @ basis).T, 0)
                true_slope = np.mean(shifted_mean - compute_response((x @ basis).T, 0)) / 1e-6
                covered.append(slope["lower"] <= true_slope <= slope["upper"])
                errors.append(abs(slope["estimate"] - true_slope) / y.std())
    slope_scores = {"slopes covered": np.mean(covered), "median error": np.median(errors)}
    return dict(pd.DataFrame(fit_scores).mean()) | slope_scores


def main():
    include_r = "--r" in sys.argv
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    x, y = load_table("wages")
    run_reduce_command(x[:300], y[:300])  # warm-up: loads the libraries and the compiled code
    timings = {name: time_reduction(name, include_r) for name in TABLES}
    print_frame("CPU seconds, with d chosen", pd.DataFrame(timings).T)
    scores = {name: score_reduction_accuracy(name, include_r) for name in HELD_OUT}
    print_frame(f"Known truth, n = {ROW_COUNT}, d chosen", pd.DataFrame(scores).T, 3)


if __name__ == "__main__":
    main()
