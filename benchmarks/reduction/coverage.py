"""Coverage of the loadings' 95% intervals, with d given. `--tuning` runs the problems used for tuning.

Only the subspace is identified, so the truth is the basis with white scores that is nearest to the fitted one.
Each `draw_…` function returns x, y, the true basis, and its scores over the population of predictors.
"""

import sys
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

import slopewise as sw
from benchmarks.reduction.shared import FIRST_SEED, draw_sample, print_frame
from benchmarks.reduction.tables import encode_columns, load_table, simulate_response

RUN_COUNT = 20
# The number of bootstrap refits behind each interval.
BOOTSTRAP_COUNT = 30
# The number of rows that represent a simulated population.
POPULATION_SIZE = 20_000


def draw_paper_model(variant, model_number, row_count, predictor_count, seed):
    x, y, basis = draw_sample(variant, model_number, row_count, predictor_count, seed)
    population, _, _ = draw_sample(variant, model_number, POPULATION_SIZE, predictor_count, seed)
    return x, y, basis, population @ basis


@cache
def load_population(table_name):
    return encode_columns(load_table(table_name)[0])


def draw_from_real_table(table_name, link, row_count, seed):
    population = load_population(table_name)
    x, y, basis = simulate_response(population, link, seed, row_count)
    return x, y, basis, population @ basis


def draw_from_normal(link, row_count, seed):
    population = np.random.default_rng(seed).normal(size=(POPULATION_SIZE, 8))
    x, y, basis = simulate_response(population, link, seed, row_count)
    return x, y, basis, population @ basis


# Each problem is a reducer's name, a `draw_…` function, and that function's arguments before the seed.
TUNING = [
    ("CentralSubspace", draw_paper_model, "paper", 1, 200, 10),
    ("CentralSubspace", draw_paper_model, "paper", 3, 200, 10),
    ("CentralSubspace", draw_paper_model, "rotated", 5, 200, 10),
    ("CentralSubspace", draw_paper_model, "paper", 3, 200, 300),
    ("CentralSubspace", draw_from_real_table, "wages", "trend", 400),
    ("CentralSubspace", draw_from_real_table, "grades", "spread", 400),
    *((name, draw_from_normal, "trend", 200) for name in ("SIR", "DirectionalRegression", "MAVE", "AKIRE")),
    ("SIR", draw_from_real_table, "wages", "trend", 400),
    ("MAVE", draw_from_real_table, "grades", "product", 200),
]
HELD_OUT = [
    ("CentralSubspace", draw_paper_model, "paper", 2, 400, 10),
    ("CentralSubspace", draw_paper_model, "rotated", 4, 400, 10),
    ("CentralSubspace", draw_paper_model, "non-elliptical", 6, 400, 10),
    ("CentralSubspace", draw_paper_model, "paper", 4, 300, 500),
    ("CentralSubspace", draw_from_real_table, "saratoga", "trend", 100),
    ("CentralSubspace", draw_from_real_table, "computers", "product", 400),
    ("CentralSubspace", draw_from_real_table, "savings", "spread", 400),
    ("CentralSubspace", draw_from_real_table, "churn", "product", 2000),
    *((name, draw_paper_model, "paper", 2, 400, 10) for name in ("SIR", "KIR", "CUME", "PIR", "DirectionalRegression")),
    *((name, draw_paper_model, "paper", 1, 400, 10) for name in ("SAVE", "PHD", "ContourRegression", "MAVE")),
    *((name, draw_paper_model, "rotated", 1, 200, 10) for name in ("SlicedRegression", "AKIRE", "AIME", "KNNSIR")),
    ("SIR", draw_from_real_table, "savings", "trend", 2000),
]


def simulate_loading_coverage(method, draw_problem, seeds):
    """Return the coverage of all loadings, of the non-zero ones and of the zero ones, and the median width."""
    records = []
    for seed in seeds:
        x, y, basis, population_scores = draw_problem(seed)
        model = getattr(sw, method)(basis.shape[1]).fit(x, y)
        white_basis = basis @ np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(population_scores.T)))).T
        rotation, _ = orthogonal_procrustes((x - x.mean(axis=0)) @ white_basis, model.transform(x))
        truth = (white_basis @ rotation)[model.support_].T
        loadings = model.loadings(BOOTSTRAP_COUNT)
        covered = (loadings.lower <= truth) & (truth <= loadings.upper)
        records += zip(covered.flat, (truth != 0).flat, (loadings.upper - loadings.lower).flat, strict=True)
    covered, is_active, widths = map(np.array, zip(*records, strict=True))
    return {
        "all": covered.mean(),
        "non-zero": covered[is_active].mean(),
        "zero": np.nan if is_active.all() else covered[~is_active].mean(),
        "median width": np.median(widths),
    }


def main():
    problems, first_seed = (TUNING, 0) if "--tuning" in sys.argv else (HELD_OUT, FIRST_SEED)
    seeds = range(first_seed, first_seed + RUN_COUNT)
    table = {}
    for method, draw_problem, *arguments in problems:
        label = " ".join(map(str, arguments))
        table[method, label] = simulate_loading_coverage(method, partial(draw_problem, *arguments), seeds)
    title = f"Coverage of 95% intervals, {RUN_COUNT} samples with {BOOTSTRAP_COUNT} refits each"
    print_frame(title, pd.DataFrame(table).T, 3)


if __name__ == "__main__":
    main()
