"""Size and coverage for each family: python -m benchmarks.families.calibration [answers] [new-rows] [quantiles]"""

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.families.designs import FAMILIES, PREDICTOR_SOURCES, FamilyDesign
from benchmarks.harness import print_table, run_parts
from benchmarks.real.tables import HELD_OUT, TUNING

# Lower seeds were used for tuning.
FIRST_HELD_OUT_SEED = 10_000


def simulate_rejections_and_coverage(design, seed):
    """Return whether two true nulls are rejected, then the coverage of the average slopes, a contrast and the bands."""
    frame = design.draw_sample(seed)
    model = design.fit_model(frame)
    averages_covered, bands_covered = [], []
    for name in ("a", "b"):
        average = model.average_slope(name, scale="link")
        averages_covered.append(average.lower <= design.compute_true_slope(frame, name).mean() <= average.upper)
        curve = model.curve(name, scale="link")
        grid_frame = frame.iloc[[0] * len(curve.x)].assign(**{name: curve.x})
        true_curve = design.compute_true_slope(grid_frame, name)
        bands_covered.append(np.all((curve.lower <= true_curve) & (true_curve <= curve.upper)))
    step = frame["a"].std() / 2
    contrast = model.contrast("a", step=step, scale="link")
    true_contrast = np.mean(design.compute_true_eta(frame.assign(a=frame["a"] + step)) - design.compute_true_eta(frame))
    contrast_covered = contrast.lower <= true_contrast <= contrast.upper
    rejections = [model.test(wrt).p_value < 0.05 for wrt in ("z", ("a", "b"))]
    return [*rejections, np.mean(averages_covered), contrast_covered, np.mean(bands_covered)]


def report_size_and_coverage(run_count=200, suite="held-out", families=FAMILIES):
    first_seed = FIRST_HELD_OUT_SEED if suite == "held-out" else 0
    rows = []
    for family in families:
        for name, source in PREDICTOR_SOURCES[suite].items():
            design = FamilyDesign(family, source, suite)
            outcomes = [simulate_rejections_and_coverage(design, first_seed + index) for index in range(run_count)]
            rows.append([family, name, *np.mean(outcomes, axis=0)])
    headers = ["family", "predictors", "size, inactive", "size, pair", "average slope", "contrast", "band"]
    print_table("500 rows, on the link's scale", headers, rows)


def compute_coverage_by_tercile(prediction, y):
    """Compute the coverage of the prediction intervals for `y` in each tercile of the point predictions."""
    terciles = pd.qcut(pd.Series(prediction.estimate).rank(method="first"), 3, labels=False)
    covered = pd.Series((prediction.new_lower <= y) & (y <= prediction.new_upper))
    return covered.groupby(terciles).mean().to_numpy()


def report_prediction_interval_coverage(run_count=40, suite="held-out"):
    rows = []
    for family in "gaussian", "gamma", "tweedie", "negative-binomial", "quantile 0.5":
        for name, source in PREDICTOR_SOURCES[suite].items():
            design = FamilyDesign(family, source, suite)
            coverages = []
            for seed in range(0, 2 * run_count, 2):
                model = design.fit_model(design.draw_sample(seed))
                test_frame = design.draw_sample(seed + 1)
                prediction = model.prediction(test_frame, 0.9)
                coverages.append(compute_coverage_by_tercile(prediction, test_frame["y"].to_numpy()))
            rows.append([family, name, *np.mean(coverages, axis=0)])
    for name, table in (HELD_OUT if suite == "held-out" else TUNING).items():
        if table.family != "binomial" and table.row_count < 30_000:
            x, y = table.data
            folds = np.random.default_rng(0).permutation(len(y)) % 5
            coverages = []
            for fold in range(5):
                is_test = folds == fold
                model = sw.SplineANOVA(family=table.family).fit(x[~is_test], y[~is_test])
                coverages.append(compute_coverage_by_tercile(model.prediction(x[is_test], 0.9), y[is_test]))
            rows.append([table.family, f"{name}, real response", *np.mean(coverages, axis=0)])
    headers = ["family", "table", "low", "middle", "high"]
    print_table("90% intervals for new rows, in each third of the fit", headers, rows)


def simulate_quantile_difference_rejections(noise_scale_slope, seed):
    """Return whether the average slope, and the slope curve, differ significantly between the 0.1 and 0.9 quantiles."""
    rng = np.random.default_rng(seed)
    x = rng.random((400, 2))
    y = np.sin(3 * x[:, 0]) + x[:, 1] + (0.3 + noise_scale_slope * x[:, 0]) * (rng.gamma(4, size=400) - 4) / 2
    model = sw.SplineANOVA(family="quantile").fit(x, y)
    return [method(0, quantiles=(0.1, 0.9)).p_value < 0.05 for method in (model.average_slope, model.curve)]


def report_quantile_difference_rejections(run_count=300):
    seeds = range(FIRST_HELD_OUT_SEED, FIRST_HELD_OUT_SEED + run_count)
    rows = []
    for noise_scale_slope in (0.0, 0.3):
        rejections = [simulate_quantile_difference_rejections(noise_scale_slope, seed) for seed in seeds]
        rows.append([noise_scale_slope, *np.mean(rejections, axis=0)])
    headers = ["growth of the noise", "average slope", "curve"]
    print_table("Do the 0.1 and 0.9 quantiles differ in slope?", headers, rows)


PARTS = {
    "answers": report_size_and_coverage,
    "new-rows": report_prediction_interval_coverage,
    "quantiles": report_quantile_difference_rejections,
}

if __name__ == "__main__":
    run_parts(PARTS)
