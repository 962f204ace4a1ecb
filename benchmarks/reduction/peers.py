"""Run R's csMAVE and SIR on the cells, and store their accuracy and CPU time. Needs Rscript with MAVE and dr."""

import subprocess

import numpy as np
import pandas as pd

from benchmarks.reduction.shared import FIRST_SEED, OUTPUT_DIRECTORY, SOURCE_DIRECTORY, draw_sample
from benchmarks.workloads import INDEX_CELLS

# The number of samples in each cell, by variant.
R_RUN_COUNTS = {"paper": 20, "rotated": 10, "non-elliptical": 10}
R_RESULTS_PATH = SOURCE_DIRECTORY / "stored" / "peers.csv"


def main():
    directory = OUTPUT_DIRECTORY / "samples"
    directory.mkdir(parents=True, exist_ok=True)
    jobs = [
        (variant, *cell, seed)
        for variant, run_count in R_RUN_COUNTS.items()
        for cell in INDEX_CELLS
        for seed in range(FIRST_SEED, FIRST_SEED + run_count)
    ]
    for job_number, job in enumerate(jobs, start=1):
        x, y, basis = draw_sample(*job)
        np.savetxt(directory / f"{job_number}-rows.txt", np.column_stack([y, x]))
        np.savetxt(directory / f"{job_number}-basis.txt", basis)
    pd.DataFrame(jobs, columns=["variant", "model", "n", "p", "seed"]).to_csv(directory / "jobs.csv", index=False)
    subprocess.run(["Rscript", SOURCE_DIRECTORY / "peers.R", directory, R_RESULTS_PATH], check=True)


if __name__ == "__main__":
    main()
