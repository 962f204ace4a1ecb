"""KernelANOVA's CPU seconds: against the literal transcription, against gss, and at its row limit."""

import os
import resource
import subprocess
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import print_table
from benchmarks.paper import literal
from benchmarks.paper.shared import BOOTSTRAP, DESIGNS, convert_orders_to_wrt, fit_kernel_model
from benchmarks.peers import RSCRIPT, SINGLE_THREAD_ENVIRONMENT
from benchmarks.timing import measure_cpu_time
from slopewise.limits import MAX_KERNEL_ROWS

ROW_COUNT = 1000
# The number of bootstrap draws, B.
DRAW_COUNT = 500
# The number of points over which each draw takes its maximum, p.
POINT_COUNT = 500


def _time_against_literal_loop(design, run_count):
    """Return the loop's seconds, slopewise's seconds, their ratio, and the maximum relative error of the draws."""
    x, y = design.draw_sample(ROW_COUNT, 1.0, 0)
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=(DRAW_COUNT, ROW_COUNT))
    points = rng.random((DRAW_COUNT + 1, POINT_COUNT, x.shape[1]))
    penalty = fit_kernel_model(x, y, design.interactions).penalty_
    wrt = convert_orders_to_wrt(design.beta)

    def compute_slopewise_draws():
        model = fit_kernel_model(x, y, design.interactions, penalty=penalty)
        return model.test(
            wrt, BOOTSTRAP, weights=literal.make_replay_sampler(weights), density=literal.make_replay_sampler(points)
        ).draws

    loop_seconds, (_, loop_draws) = measure_cpu_time(
        literal.run_algorithm_1, x, y, 2, design.interactions, design.beta, penalty, weights, points
    )
    max_relative_error = np.abs(compute_slopewise_draws() / loop_draws - 1).max()
    seconds = np.median([measure_cpu_time(compute_slopewise_draws)[0] for _ in range(run_count)])
    return [loop_seconds, seconds, loop_seconds / seconds, f"{max_relative_error:.0e}"]


def _time_seven_hypotheses(run_count):
    """Return the seconds of the first bootstrap test on a fit, those of all seven, and their ratio."""
    design = DESIGNS["DGP 3"]
    hypotheses = [wrt for order in (1, 2, 3) for wrt in combinations(range(3), order)]
    x, y = design.draw_sample(ROW_COUNT, 1.0, 0)
    models = [fit_kernel_model(x, y, design.interactions) for _ in range(run_count)]
    seconds = np.array([[measure_cpu_time(model.test, wrt, BOOTSTRAP)[0] for wrt in hypotheses] for model in models])
    first_seconds = np.median(seconds[:, 0])
    total_seconds = np.median(seconds.sum(axis=1))
    return [first_seconds, total_seconds, total_seconds / first_seconds]


def report_bootstrap_speed(run_count=7):
    rows = [[name, *_time_against_literal_loop(design, run_count)] for name, design in DESIGNS.items()]
    headers = ["design", "literal loop", "slopewise", "ratio", "largest relative gap in the draws"]
    print_table(f"Algorithm 1, n = {ROW_COUNT}, B = {DRAW_COUNT}, p = {POINT_COUNT}", headers, rows)
    print_table("Seven hypotheses on DGP 3", ["one", "seven", "ratio"], [_time_seven_hypotheses(run_count)])


def report_fit_speed_against_gss(run_count=7):
    rows = []
    for name, design in DESIGNS.items():
        x, y = design.draw_sample(ROW_COUNT, 1.0, 0)
        seconds = np.median(
            [measure_cpu_time(fit_kernel_model, x, y, design.interactions)[0] for _ in range(run_count)]
        )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "rows.csv")
            pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(path, index=False)
            command = [RSCRIPT, Path(__file__).with_name("gss.R"), path, str(design.interactions)]
            gss_seconds = float(subprocess.check_output(command, env=os.environ | SINGLE_THREAD_ENVIRONMENT))
        rows.append([name, gss_seconds, seconds, f"{gss_seconds / seconds:.0f}"])
    print_table(f"Fit with the smoothing chosen, n = {ROW_COUNT}", ["design", "gss", "slopewise", "ratio"], rows)


def report_speed_at_row_limit(run_count=1):
    design = DESIGNS["DGP 3"]
    for seed in range(run_count):
        x, y = design.draw_sample(MAX_KERNEL_ROWS, 1.0, seed)
        seconds = {}
        seconds["fit, λ chosen"], model = measure_cpu_time(fit_kernel_model, x, y, design.interactions)
        # Index the result, so that the second model is freed before the later steps.
        seconds["fit, λ given"] = measure_cpu_time(fit_kernel_model, x, y, design.interactions, penalty=model.penalty_)[
            0
        ]
        seconds["slope at every row"], slope = measure_cpu_time(model.derivative, 0)
        seconds["its intervals"] = measure_cpu_time(getattr, slope, "se")[0]
        seconds["curve"] = measure_cpu_time(model.curve, 0)[0]
        seconds["tests()"] = measure_cpu_time(model.tests)[0]
        seconds["Algorithm 1"] = measure_cpu_time(model.test, 0, BOOTSTRAP)[0]
        peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        title = f"{MAX_KERNEL_ROWS:,} rows of DGP 3; the process peaked at {peak_gib:.1f} GiB"
        print_table(title, ["step", "seconds"], seconds.items())
