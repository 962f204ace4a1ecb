"""Accuracy and coverage on real tables: python -m benchmarks.real [held-out] [tuning] [--runs N]"""

from functools import partial

import pandas as pd

from benchmarks.harness import compute_geometric_mean, print_table, run_parts
from benchmarks.real.scores import compute_cross_validated_rmses, score_simulated_responses
from benchmarks.real.tables import HELD_OUT, TUNING
from benchmarks.real.truth import SyntheticTruth

# The scores that are reported as plain means, and their headers.
_RATE_HEADERS = {
    "average_covered": "average covered",
    "mgcv_average_covered": "by mgcv",
    "band_covered": "band covered",
    "significant_row_fraction": "rows decided",
    "has_wrong_sign": "false range",
}


def score_table(table, run_count):
    """Return a row of scores for each numeric predictor under each of two truths, pooled over `run_count` samples."""
    scores = pd.concat(
        score_simulated_responses(SyntheticTruth(table, use_arcsinh), run_count).groupby("predictor").mean()
        for use_arcsinh in (False, True)
    )
    return scores.assign(
        rmse_ratio=(scores.mse / scores.mgcv_mse) ** 0.5,
        interval_score_ratio=scores.interval_score / scores.mgcv_interval_score,
    )


def summarize_scores(scores):
    """Return the geometric mean and the maximum of both ratios, followed by the mean of each rate."""
    summary = []
    for ratios in (scores.rmse_ratio, scores.interval_score_ratio):
        summary += [compute_geometric_mean(ratios), ratios.max()]
    return summary + scores[list(_RATE_HEADERS)].mean().tolist()


def report_accuracy_against_mgcv(title, tables, run_count):
    rows, table_scores, prediction_ratios = [], [], []
    for name, table in tables.items():
        table_scores.append(score_table(table, run_count))
        rmse, mgcv_rmse = compute_cross_validated_rmses(table)
        prediction_ratios.append(rmse / mgcv_rmse)
        rows.append([name, table.row_count, *summarize_scores(table_scores[-1]), prediction_ratios[-1]])
    rows.append(["all", "", *summarize_scores(pd.concat(table_scores)), compute_geometric_mean(prediction_ratios)])
    headers = ["table", "rows", "slope RMSE", "worst", "interval score", "worst", *_RATE_HEADERS.values(), "prediction"]
    print_table(f"{title}: errors and scores over mgcv's, {run_count} samples of each truth", headers, rows)


PARTS = {
    "held-out": partial(report_accuracy_against_mgcv, "Held out", HELD_OUT, run_count=10),
    "tuning": partial(report_accuracy_against_mgcv, "Tuning", TUNING, run_count=6),
}

if __name__ == "__main__":
    run_parts(PARTS)
