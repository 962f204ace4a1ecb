"""Score slopewise and mgcv on one table: against a known truth, and by cross-validation on its real response."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.peers import run_r_script

# Pointwise slopes are compared at no more rows than this. Averages use all rows.
_MAX_COMPARED_ROWS = 3000
_FOLD_COUNT = 5


def select_compared_rows(table):
    """Return the equally spaced row indices at which pointwise slopes are compared."""
    return np.arange(0, table.row_count, math.ceil(table.row_count / _MAX_COMPARED_ROWS))


def fit_mgcv_to_responses(table, responses):
    """Fit mgcv to each response. Return its predictions at the response's NaN rows or, without NaN, its slopes."""
    x, _ = table.data
    x = x.set_axis([f"x{index}" for index in range(x.shape[1])], axis=1)
    files = {
        "job.json": json.dumps({"family": table.family, "rows": select_compared_rows(table).tolist()}),
        "x.csv": x.to_csv(index=False),
        "y.csv": pd.DataFrame(np.transpose(responses)).to_csv(index=False, na_rep="NA", float_format="%.9g"),
    }
    return run_r_script(Path(__file__).parent / "mgcv.R", {name: text.encode() for name, text in files.items()})


def compute_interval_score(lower, upper, truth):
    """Compute the interval score of a 95% interval: its width, plus 2/0.05 times its distance from `truth`."""
    return upper - lower + 40 * max(lower - truth, truth - upper, 0)


def score_band(curve, true_curve, x):
    """Score a slope band, and its ranges of significant sign. `x` holds the predictor's value in each row."""
    signed_ranges = [(1, start, end) for start, end in curve.rising]
    signed_ranges += [(-1, start, end) for start, end in curve.falling]
    return {
        "band_covered": np.all((curve.lower <= true_curve) & (true_curve <= curve.upper)),
        "significant_row_fraction": sum(np.mean((x >= start) & (x <= end)) for _, start, end in signed_ranges),
        "has_wrong_sign": any(
            (sign * true_curve[(curve.x >= start) & (curve.x <= end)] < 0).any() for sign, start, end in signed_ranges
        ),
    }


def score_simulated_responses(truth, run_count):
    """Return a row of scores for each sample and numeric predictor, with slopes per standard deviation of x."""
    table = truth.table
    frame, _ = table.data
    row_indices = select_compared_rows(table)
    true_slopes = truth.compute_slopes(truth.x)
    responses = [truth.draw_response(seed) for seed in range(run_count)]
    records = []
    for y, mgcv_results in zip(responses, fit_mgcv_to_responses(table, responses), strict=True):
        model = sw.SplineANOVA(family=table.family).fit(frame, y)
        for index, (name, mgcv) in enumerate(zip(table.numeric_predictors, mgcv_results, strict=True)):
            x = truth.x[:, index]
            true_average = true_slopes[:, index].mean()
            average = model.average_slope(name)
            curve = model.curve(name)
            slopes = model.derivative(name, at=frame.iloc[row_indices]).estimate
            mgcv_lower, mgcv_upper = mgcv["average"] + np.array([-1.96, 1.96]) * mgcv["se"]
            record = {
                "predictor": name,
                "mse": np.mean((slopes - true_slopes[row_indices, index]) ** 2) * x.std() ** 2,
                "mgcv_mse": np.mean((mgcv["slope"] - true_slopes[row_indices, index]) ** 2) * x.std() ** 2,
                "interval_score": compute_interval_score(average.lower, average.upper, true_average) * x.std(),
                "mgcv_interval_score": compute_interval_score(mgcv_lower, mgcv_upper, true_average) * x.std(),
                "average_covered": average.lower <= true_average <= average.upper,
                "mgcv_average_covered": mgcv_lower <= true_average <= mgcv_upper,
            }
            records.append(record | score_band(curve, truth.compute_slope_curve(index, curve.x), x))
    return pd.DataFrame(records)


def compute_cross_validated_rmses(table):
    """Compute slopewise's and mgcv's cross-validated RMSE on the real response, in its standard deviations."""
    x, y = table.data
    folds = np.random.default_rng(0).permutation(len(y)) % _FOLD_COUNT
    masked_responses = [np.where(folds == fold, np.nan, y) for fold in range(_FOLD_COUNT)]
    errors = np.empty((2, len(y)))
    for fold, mgcv_predictions in enumerate(fit_mgcv_to_responses(table, masked_responses)):
        is_test = folds == fold
        model = sw.SplineANOVA(family=table.family).fit(x[~is_test], y[~is_test])
        errors[:, is_test] = [model.predict(x[is_test]), mgcv_predictions] - y[is_test]
    return np.sqrt(np.mean(errors**2, axis=1)) / y.std()
