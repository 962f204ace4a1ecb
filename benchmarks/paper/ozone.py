"""Section 6: the seven tests, Figures 3 to 5 and Table 1, under each interpretation that the text allows."""

from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.harness import print_table
from benchmarks.paper import literal
from benchmarks.paper.baselines import predict_with_single_index
from benchmarks.paper.shared import (
    BOOTSTRAP,
    COLORS,
    compute_theorem_4_penalty,
    create_subplots,
    fit_kernel_model,
    save_figure,
)

PREDICTORS = ["Solar.R", "Wind", "Temp"]
HYPOTHESES = [wrt for order in (1, 2, 3) for wrt in combinations(PREDICTORS, order)]
# The number of bootstrap draws, B.
DRAW_COUNT = 2000
# The candidates for λ wherever this module searches for it.
PENALTIES = np.logspace(-9, -1, 33)


def _load_ozone_data():
    """Return the complete rows' predictors, each divided by its maximum, and their ozone."""
    frame = pd.read_csv(Path(__file__).parents[2] / "examples/airquality.csv").dropna(subset=[*PREDICTORS, "Ozone"])
    return frame[PREDICTORS] / frame[PREDICTORS].max(), frame["Ozone"].astype(float)


def _compute_bootstrap_p_values(model, **settings):
    return [model.test(wrt, BOOTSTRAP, DRAW_COUNT, **settings).p_value for wrt in HYPOTHESES]


def _select_printed_kernel_penalty(gram, y):
    """Maximize the likelihood over the λ that make R + nλI positive definite, as the printed kernel R is indefinite."""
    feasible_penalties = PENALTIES[len(y) * PENALTIES > -np.linalg.eigvalsh(gram)[0]]
    return max(feasible_penalties, key=partial(literal.compute_log_likelihood, gram, y))


def _compute_printed_kernel_p_values(x, y):
    penalty = _select_printed_kernel_penalty(literal.evaluate_kernel(x, x, 2, 3, sign=-1), y)
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=(DRAW_COUNT, len(y)))
    points = rng.random((DRAW_COUNT + 1, 100, 3))
    p_values = []
    for wrt in HYPOTHESES:
        beta = tuple(int(name in wrt) for name in PREDICTORS)
        statistic, draws = literal.run_algorithm_1(x, y, 2, 3, beta, penalty, weights, points, sign=-1)
        p_values.append(np.mean(draws >= statistic))
    return p_values


def _report_p_values(x, y):
    def compute_refit_p_values(response, **settings):
        return _compute_bootstrap_p_values(fit_kernel_model(x, response, 3, **settings))

    model = fit_kernel_model(x, y, 3)
    p_values_by_seed = np.array([compute_refit_p_values(y, random_state=seed) for seed in range(20)])
    variants = {f"as in the paper, p = 500 (λ = {model.penalty_:.1e})": _compute_bootstrap_p_values(model)}
    for point_count in (10, 100, 5000):
        variants[f"p = {point_count}"] = _compute_bootstrap_p_values(model, n_points=point_count)
    variants["points from the rows"] = _compute_bootstrap_p_values(model, density="empirical")
    variants["x scaled by its range"] = compute_refit_p_values(y, bounds=None)
    variants["y centred"] = compute_refit_p_values(y - y.mean())
    variants["cube root of y"] = compute_refit_p_values(np.cbrt(y))
    for factor in (0.01, 0.1, 10):
        variants[f"λ × {factor:g}"] = compute_refit_p_values(y, penalty=model.penalty_ * factor)
    variants["Theorem 4's λ = 1/(n log² n)"] = compute_refit_p_values(y, penalty=compute_theorem_4_penalty(len(y)))
    variants["the kernel's sign as printed, p = 100"] = _compute_printed_kernel_p_values(x.to_numpy(), y.to_numpy())
    variants["weights 0 or 2"] = _compute_bootstrap_p_values(model, weights="rademacher")
    variants["default test"] = [model.test(wrt).p_value for wrt in HYPOTHESES]

    rows = [[name, *(f"{p_value:.3f}" for p_value in p_values)] for name, p_values in variants.items()]
    ranges = [f"{p_values.min():.3f} to {p_values.max():.3f}" for p_values in p_values_by_seed.T]
    rows.insert(1, ["the same, range over 20 seeds", *ranges])
    print_table(f"p-values, B = {DRAW_COUNT}", ["reading", *map(" × ".join, HYPOTHESES)], rows)


def _plot_data_and_pair_surfaces(model, x, y):
    figure, axes = create_subplots(2, 3, 10, 5.6)
    for ax, name in zip(axes[0], PREDICTORS, strict=True):
        ax.scatter(x[name], y, s=10, color=COLORS[0])
        ax.set(xlabel=name, ylabel="Ozone")
    for ax, pair in zip(axes[1], combinations(PREDICTORS, 2), strict=True):
        model.pair_surface(pair).plot(ax)
    save_figure(figure, "ozone")


def _plot_bootstrap_draws(model):
    figure, axes = create_subplots(2, 4, 10, 4.6)
    for ax, wrt in zip(axes.flat, HYPOTHESES, strict=False):
        test = model.test(wrt, BOOTSTRAP, DRAW_COUNT)
        legend = test.plot(ax).get_legend()
        legend.set_visible(False)
        ax.set(title=f"{' × '.join(wrt)}: p = {test.p_value:.3f}", xlabel="", ylabel="")
    axes[-1, -1].axis("off")
    labels = ["draws", "10% critical value", "statistic"]
    axes[-1, -1].legend(legend.legend_handles, labels, loc="center", frameon=False)
    save_figure(figure, "draws")


def _predict_with_kernel(x, y, points, q, center_response=False, **settings):
    offset = y.mean() if center_response else 0.0
    return fit_kernel_model(x, y - offset, q, **settings).predict(points) + offset


def _predict_with_printed_kernel(x, y, points, q):
    gram = literal.evaluate_kernel(x, x, 2, q, sign=-1)
    coefficients = literal.solve_coefficients(gram, y, _select_printed_kernel_penalty(gram, y))
    return literal.evaluate_kernel(points, x, 2, q, sign=-1) @ coefficients


def _predict_with_splines(x, y, points, q):
    return sw.SplineANOVA(q).fit(x, y).predict(points)


def _report_prediction_rmse(x, y, run_count):
    """Print Table 1: the test RMSE over random 80:20 splits, for each interaction order q."""
    training_count = round(0.8 * len(y))
    splits = [np.split(np.random.default_rng(seed).permutation(len(y)), [training_count]) for seed in range(run_count)]

    def compute_test_rmses(predict, **settings):
        errors = [predict(x[train], y[train], x[test], **settings) - y[test] for train, test in splits]
        return np.array([np.sqrt(np.mean(error**2)) for error in errors])

    def compute_kernel_rmses(q, **settings):
        return compute_test_rmses(_predict_with_kernel, q=q, **settings)

    def compute_oracle_penalty_rmses(q):
        return min((compute_kernel_rmses(q, penalty=penalty) for penalty in PENALTIES), key=np.mean)

    variants = {
        "KernelANOVA, as in the paper": compute_kernel_rmses,
        "λ chosen once, on all rows": lambda q: compute_kernel_rmses(q, penalty=fit_kernel_model(x, y, q).penalty_),
        "x scaled by its range": partial(compute_kernel_rmses, bounds=None),
        "y centred": partial(compute_kernel_rmses, center_response=True),
        "Theorem 4's λ": partial(compute_kernel_rmses, penalty=compute_theorem_4_penalty(training_count)),
        "the kernel's sign as printed": partial(compute_test_rmses, _predict_with_printed_kernel),
        "the one λ best on the test rows": compute_oracle_penalty_rmses,
        "SplineANOVA": partial(compute_test_rmses, _predict_with_splines),
    }
    table = {name: [compute_rmses(q=q) for q in (1, 2, 3)] for name, compute_rmses in variants.items()}
    table["single-index (a), (b), (c)"] = [
        compute_test_rmses(partial(predict_with_single_index, model)) for model in "abc"
    ]
    rows = [[name, *(f"{rmses.mean():.2f} ({rmses.std():.2f})" for rmses in cells)] for name, cells in table.items()]
    title = f"RMSE on the held-out fifth: mean (deviation) of {run_count} splits"
    print_table(title, ["model", "q = 1", "q = 2", "q = 3"], rows)


def report_ozone_analysis(run_count=100):
    x, y = _load_ozone_data()
    _report_p_values(x, y)
    model = fit_kernel_model(x, y, 3)
    _plot_data_and_pair_surfaces(model, x, y)
    _plot_bootstrap_draws(model)
    _report_prediction_rmse(x.to_numpy(), y.to_numpy(), run_count)
