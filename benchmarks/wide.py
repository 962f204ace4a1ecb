"""Many predictors: python -m benchmarks.wide [selection] [speed] [index-models] [--runs N]"""

import warnings

import numpy as np
lazy from sklearn.gaussian_process import GaussianProcessRegressor
lazy from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import slopewise as sw
from benchmarks.harness import print_table, run_parts
from benchmarks.peers import build_mgcv_formula, run_mgcv
from benchmarks.timing import measure_median_time
from benchmarks.workloads import simulate_index_model

ROW_COUNT = 1000
PREDICTOR_COUNT = 50
# Five active predictors: three with main effects, two of which interact, and two with only an interaction.
TERMS = {
    (0,): lambda x: x[:, 0],
    (1,): lambda x: np.sin(1.5 * x[:, 1]),
    (2,): lambda x: x[:, 2] ** 2,
    (0, 1): lambda x: x[:, 0] * x[:, 1],
    (3, 4): lambda x: x[:, 3] * x[:, 4],
}
NONZERO_DERIVATIVES = {*TERMS, (3,), (4,), (1, 1), (2, 2)}
# A test of one known column has power 0.99 at these z-scores: at the 5% level, and at 5% divided among all 1,275 terms.
ORACLE_Z_SCORES = {"0.99 at 5%": 4.29, "0.99 at 5% / 1,275": 6.44}


def draw_sparse_sample(seed, correlation, z_score):
    """Draw (x, y), with each term scaled so that least squares on the true terms has the expected `z_score`."""
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(ROW_COUNT, 1))
    x = correlation**0.5 * common + (1 - correlation) ** 0.5 * rng.normal(size=(ROW_COUNT, PREDICTOR_COUNT))
    design = np.column_stack([np.ones(ROW_COUNT), *(term(x) for term in TERMS.values())])
    se = np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    return x, design @ (z_score * se) + rng.normal(size=ROW_COUNT)


def report_selection_fdr_and_power(run_count=200):
    rows = []
    for oracle_power, z_score in ORACLE_Z_SCORES.items():
        for correlation in (0.0, 0.5):
            outcomes = []
            for seed in range(run_count):
                x, y = draw_sparse_sample(seed, correlation, z_score)
                selected = {test.wrt for test in sw.SplineANOVA().fit(x, y).tests() if test.selected}
                false_discovery_proportion = len(selected - NONZERO_DERIVATIVES) / max(len(selected), 1)
                outcomes.append([false_discovery_proportion, *(term in selected for term in TERMS)])
            fdr, *powers = np.mean(outcomes, axis=0)
            rows.append([oracle_power, correlation, fdr, np.mean(powers), np.mean(powers[:3]), *powers[3:]])
    headers = ["oracle's power", "correlation", "FDR", "power", "main effects", "interaction", "pure interaction"]
    print_table(f"Selection at FDR 5%, n = {ROW_COUNT}, {PREDICTOR_COUNT} predictors, {run_count} runs", headers, rows)


def report_selection_speed(run_count=3):
    def run_analysis(x, y):
        model = sw.SplineANOVA().fit(x, y)
        return model.tests(), [model.average_slope(index) for index in range(PREDICTOR_COUNT)]

    samples = [draw_sparse_sample(seed, correlation=0.5, z_score=6.44) for seed in range(run_count)]
    seconds, _ = measure_median_time(run_analysis, samples)
    formula = build_mgcv_formula(PREDICTOR_COUNT, 1)
    results = run_mgcv(samples, formula, ["p_values"], engine="bam", select=True, timed=True)
    bam_seconds = np.median([result["seconds"] for result in results])
    headers = ["slopewise", "bam(select=TRUE), main effects", "ratio"]
    print_table("Seconds for the whole analysis", headers, [[seconds, bam_seconds, bam_seconds / seconds]])


def compute_true_gradient(model_number, x, basis):
    """Compute the gradient of the mean of index model 1 or 6 at each row of `x`."""
    z = (x @ basis).T
    index_gradient = [1.5 * z[0] ** 2, 1 + z[1]] if model_number == 1 else [z[1] ** 2, 2 * z[0] * z[1], z[3], z[2]]
    return np.column_stack(index_gradient) @ basis.T


def evaluate_model_gradient(model):
    """Return a fitted model's slope in every predictor at its training rows, of shape (rows, predictors)."""
    return np.column_stack([model.derivative(index).estimate for index in range(model.n_features_in_)])


def estimate_gaussian_process_gradient(x, y):
    """Fit scikit-learn's Gaussian process with a length scale for each predictor, and return its gradient at `x`."""
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], 5.0)) + WhiteKernel(0.1)
    with warnings.catch_warnings(action="ignore"):
        predict = GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y).predict
    return np.column_stack([(predict(x + step) - predict(x - step)) / 2e-3 for step in 1e-3 * np.eye(x.shape[1])])


def report_index_model_accuracy(run_count=50, comparison_run_count=10, row_count=400, predictor_count=20):
    """Print IndexModel's coverage and, on the first `comparison_run_count` samples, three methods' gradient RMSE."""
    rows = []
    for model_number in (1, 6):
        rmses, covered = [], []
        for seed in range(run_count):
            x, y, basis = simulate_index_model(model_number, row_count, predictor_count, seed)
            true_gradient = compute_true_gradient(model_number, x, basis)
            model = sw.IndexModel().fit(x, y)
            slopes = [model.average_slope(index) for index in range(predictor_count)]
            true_slopes = true_gradient.mean(axis=0)
            covered.append(
                [slope.lower <= truth <= slope.upper for slope, truth in zip(slopes, true_slopes, strict=True)]
            )
            if seed < comparison_run_count:
                gradients = [
                    evaluate_model_gradient(model),
                    evaluate_model_gradient(sw.SplineANOVA(interactions=1).fit(x, y)),
                    estimate_gaussian_process_gradient(x, y),
                ]
                rmses.append([np.sqrt(np.mean((gradient - true_gradient) ** 2)) for gradient in gradients])
        rmse, *peer_rmses = np.median(rmses, axis=0)
        active_coverage = np.mean(np.array(covered)[:, basis.any(axis=1)])
        rows.append([model_number, rmse, *peer_rmses, rmse / min(peer_rmses), np.mean(covered), active_coverage])
    headers = ["model", "IndexModel", "additive", "Gaussian process", "ratio", "coverage", "of active predictors"]
    title = f"Median gradient RMSE ({comparison_run_count} runs) and coverage of average slopes ({run_count} runs)"
    print_table(title, headers, rows)


PARTS = {
    "selection": report_selection_fdr_and_power,
    "speed": report_selection_speed,
    "index-models": report_index_model_accuracy,
}

if __name__ == "__main__":
    run_parts(PARTS)
