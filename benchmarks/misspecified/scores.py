"""Score methods against a known truth. A cell is one measure of one predictor, under one truth on one table."""

import numpy as np
import pandas as pd

from benchmarks.misspecified.estimands import Estimand, Measure, build_estimands
from benchmarks.misspecified.methods import METHODS, Interval
from benchmarks.misspecified.truth import MisspecifiedTruth
from benchmarks.real.scores import compute_interval_score
from benchmarks.real.tables import Table

# The columns that identify a cell. Results are comparable only at the same numbers of rows and runs.
CELL_COLUMNS = ["table", "family", "truth", "row_count", "run_count", "measure", "predictor"]


def score_interval(interval: Interval, estimand: Estimand) -> dict[str, float]:
    """Average each score over the estimand's elements. A curve is covered only if all its elements are."""
    estimate, lower, upper = interval
    true_value = estimand.true_value
    is_covered = (lower <= true_value) & (true_value <= upper)
    return {
        "coverage": float(np.all(is_covered) if estimand.measure == Measure.FITTED_CURVE else np.mean(is_covered)),
        "width": np.mean(upper - lower),
        "interval_score": np.mean(np.vectorize(compute_interval_score, otypes=[float])(lower, upper, true_value)),
        "mse": np.mean((estimate - true_value) ** 2),
    }


def score_methods(
    table_name: str, table: Table, truth_kind: str, method_names: list[str], run_count: int, max_rows: int
) -> pd.DataFrame:
    """Return a row of mean scores for each method and cell. Every method is given the same `run_count` responses."""
    truth = MisspecifiedTruth(table, truth_kind, max_rows)
    estimands = build_estimands(truth)
    responses = [truth.draw_response(seed) for seed in range(run_count)]
    records = []
    for method_name in method_names:
        try:
            runs = METHODS[method_name](truth.frame, responses, table.family, estimands)
        except Exception as error:
            error.add_note(f"{method_name} failed on the table {table_name!r} with the {truth_kind} truth.")
            raise
        for intervals in runs:
            for estimand, interval in zip(estimands, intervals, strict=True):
                if interval is not None:
                    labels = {"method": method_name, "measure": estimand.measure.value, "predictor": estimand.predictor}
                    records.append(labels | score_interval(interval, estimand))
    scores = pd.DataFrame(records).assign(
        table=table_name, family=table.family, truth=truth_kind, row_count=len(truth.frame), run_count=run_count
    )
    cells = scores.groupby(["method", *CELL_COLUMNS], sort=False).mean(skipna=False).reset_index()
    return cells.assign(rmse=np.sqrt(cells.mse)).drop(columns="mse")
