"""How often each reducer selects the true dimension of the six models, at n = 400 and p = 10."""

import pandas as pd

import slopewise as sw
from benchmarks.reduction.shared import FIRST_SEED, draw_sample, print_frame
from benchmarks.timing import measure_cpu_time

RUN_COUNTS = {
    "CentralSubspace": 100,
    "AKIRE": 10,
    "SlicedRegression": 10,
    "MAVE": 10,
    "DirectionalRegression": 20,
    "SIR": 20,
}


def main():
    rows = []
    for method, run_count in RUN_COUNTS.items():
        for model_number in range(1, 7):
            for seed in range(FIRST_SEED, FIRST_SEED + run_count):
                x, y, basis = draw_sample("paper", model_number, 400, 10, seed)
                seconds, reducer = measure_cpu_time(getattr(sw, method)().fit, x, y)
                is_correct = reducer.n_components_ == basis.shape[1]
                rows.append((f"{method} ({run_count} runs)", model_number, is_correct, seconds))
    results = pd.DataFrame(rows, columns=["method", "model", "is_correct", "seconds"])
    table = results.pivot_table("is_correct", "method", "model", margins=True, sort=False)
    print_frame("Share of runs with the right dimension", table.join(results.groupby("method").seconds.median()), 3)


if __name__ == "__main__":
    main()
