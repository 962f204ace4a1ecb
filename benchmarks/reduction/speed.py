"""CPU time against R's stored times and the plain loop, and its growth with the row count. Run it on one thread."""

import resource
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.reduction import literal
from benchmarks.reduction.peers import R_RESULTS_PATH
from benchmarks.reduction.shared import FIRST_SEED, draw_sample, print_frame
from benchmarks.timing import measure_cpu_time

SEEDS = range(FIRST_SEED, FIRST_SEED + 20)


def make_warm_reducer(method, dimension):
    """Make a reducer, and fit it to a small sample to load its libraries and compiled code."""
    x, y, _ = draw_sample("paper", 1, 100, 10, 0)
    return getattr(sw, method)(dimension).fit(x, y)


def time_against_baselines(model_number):
    """Time CentralSubspace against R's csMAVE, and AKIRE against the plain loop, at n = 400 and p = 20."""
    r_results = pd.read_csv(R_RESULTS_PATH).query("variant == 'paper' and method == 'csMAVE' and n == 400 and p == 20")
    r_seconds = r_results.seconds[r_results.model == model_number].median()
    samples = [draw_sample("paper", model_number, 400, 20, seed) for seed in SEEDS]
    first_x, first_y, basis = samples[0]
    dimension = basis.shape[1]
    central_subspace = make_warm_reducer("CentralSubspace", dimension)
    akire = make_warm_reducer("AKIRE", dimension)
    central_seconds = np.median([measure_cpu_time(central_subspace.fit, x, y)[0] for x, y, _ in samples])
    loop_seconds, loop_directions = measure_cpu_time(literal.aggregate_directions, first_x, first_y, dimension)
    akire_seconds, _ = measure_cpu_time(akire.fit, first_x, first_y)
    return {
        "csMAVE": r_seconds,
        "CentralSubspace": central_seconds,
        "loop": loop_seconds,
        "AKIRE": akire_seconds,
        "csMAVE / ours": r_seconds / central_seconds,
        "loop / ours": loop_seconds / akire_seconds,
        "q with loop": sw.vector_correlation(loop_directions, akire.components_),
    }


def measure_large_fit(method, model_number, row_count):
    """Return the CPU seconds of one fit, the peak memory in MiB, and the vector correlation with the truth."""
    x, y, basis = draw_sample("paper", model_number, row_count, 20, FIRST_SEED)
    seconds, reducer = measure_cpu_time(make_warm_reducer(method, basis.shape[1]).fit, x, y)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, peak_mib, sw.vector_correlation(reducer.components_, basis)


def main():
    timings = {model_number: time_against_baselines(model_number) for model_number in range(1, 7)}
    print_frame("Seconds at n = 400, p = 20, d given", pd.DataFrame(timings).T, 3)
    jobs = product(("CentralSubspace", "AKIRE"), (1, 3, 6), (10**4, 10**5))
    # Each fit gets a new process, so that the peak memory is that of one fit.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [job + pool.submit(measure_large_fit, *job).result() for job in jobs]
    columns = ["method", "model", "n", "seconds", "peak MiB", "q"]
    print_frame("Many rows, p = 20", pd.DataFrame(rows, columns=columns), 5)


if __name__ == "__main__":
    main()
