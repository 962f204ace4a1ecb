"""Figure 2, and why Algorithm 1 rejects true nulls too often."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.paper.shared import (
    ALPHA,
    BOOTSTRAP,
    COLORS,
    DESIGNS,
    DESIGNS_WITH_PRINTED_DGP1,
    compute_theorem_4_penalty,
    convert_orders_to_wrt,
    create_subplots,
    fit_kernel_model,
    save_figure,
)

ROW_COUNTS = (100, 200)
SIGMAS = (0.5, 1.0, 1.5)
# The values of b.
SIGNAL_STRENGTHS = (-1.0, -0.5, -0.2, 0.0, 0.2, 0.5, 1.0)
# The size matters more than the power, so the null gets this many times the runs.
NULL_RUN_MULTIPLIER = 5


def _simulate_rejection_rates(design, row_count, strength, sigma, run_count):
    """Return the rejection rates of Algorithm 1 and of the default test."""
    wrt = convert_orders_to_wrt(design.beta)
    rejections = []
    for seed in range(run_count if strength else NULL_RUN_MULTIPLIER * run_count):
        x, y = design.draw_sample(row_count, strength, seed, sigma)
        model = fit_kernel_model(x, y, design.interactions, random_state=seed)
        rejections.append((model.test(wrt, BOOTSTRAP).reject, model.test(wrt).p_value <= ALPHA))
    return np.mean(rejections, axis=0)


def report_size_and_power(run_count=50):
    figure, axes = create_subplots(len(ROW_COUNTS), len(DESIGNS), 9, 5.2, sharex=True, sharey=True)
    rows = []
    for ax, ((name, design), row_count) in zip(axes.T.flat, product(DESIGNS.items(), ROW_COUNTS), strict=True):
        rates = np.empty((len(SIGMAS), len(SIGNAL_STRENGTHS), 2))
        for sigma_rates, sigma, color in zip(rates, SIGMAS, COLORS, strict=False):
            for index, strength in enumerate(SIGNAL_STRENGTHS):
                sigma_rates[index] = _simulate_rejection_rates(design, row_count, strength, sigma, run_count)
            ax.plot(SIGNAL_STRENGTHS, sigma_rates[:, 0], "o-", color=color, ms=3, label=f"Algorithm 1, σ = {sigma}")
            ax.plot(SIGNAL_STRENGTHS, sigma_rates[:, 1], "--", color=color, label=f"default test, σ = {sigma}")
        ax.axhline(ALPHA, color="grey", lw=0.8)
        ax.set(title=f"{name}, n = {row_count}", ylim=(0, 1.03))
        sizes = rates[:, SIGNAL_STRENGTHS.index(0)].T
        powers = rates[SIGMAS.index(1), -3:].T
        cells = [", ".join(f"{rate:.2f}" for rate in test_rates) for test_rates in [*sizes, *powers]]
        rows.append([name, row_count, *cells])
    for ax in axes[-1]:
        ax.set_xlabel("b")
    figure.supylabel("rejection rate", fontsize="medium")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, "rejections")
    headers = ["design", "n", "size: Algorithm 1", "size: default", "power: Algorithm 1", "power: default"]
    title = (
        f"Size at σ = {SIGMAS} ({NULL_RUN_MULTIPLIER * run_count} runs); "
        f"power at σ = 1, b = {SIGNAL_STRENGTHS[-3:]} ({run_count} runs)"
    )
    print_table(title, headers, rows)


def _simulate_variant_rejections(design, row_count, seed):
    """Return whether each variant of Algorithm 1 rejects a true null. Each differs from the paper in one choice."""
    x, y = design.draw_sample(row_count, 0.0, seed)
    wrt = convert_orders_to_wrt(design.beta)
    model = fit_kernel_model(x, y, design.interactions, random_state=seed)

    def is_rejected(**test_settings):
        return model.test(wrt, BOOTSTRAP, **test_settings).reject

    def is_rejected_after_refit(response, **fit_settings):
        refitted = fit_kernel_model(x, response, design.interactions, random_state=seed, **fit_settings)
        return refitted.test(wrt, BOOTSTRAP).reject

    return {
        "as in the paper, p = 500": is_rejected(),
        "p = 10": is_rejected(n_points=10),
        "p = 100": is_rejected(n_points=100),
        "p = 2000": is_rejected(n_points=2000),
        "points from the rows": is_rejected(density="empirical"),
        "y centred": is_rejected_after_refit(y - y.mean()),
        "λ / 10": is_rejected_after_refit(y, penalty=model.penalty_ / 10),
        "λ × 10": is_rejected_after_refit(y, penalty=model.penalty_ * 10),
        "Theorem 4's λ = 1/(n log² n)": is_rejected_after_refit(y, penalty=compute_theorem_4_penalty(row_count)),
        "weights 0 or 2": is_rejected(weights="rademacher"),
    }


def report_size_by_variant(run_count=200, row_count=100):
    results = [
        [_simulate_variant_rejections(design, row_count, seed) for seed in range(run_count)]
        for design in DESIGNS_WITH_PRINTED_DGP1.values()
    ]
    rows = [[variant, *(np.mean([run[variant] for run in runs]) for runs in results)] for variant in results[0][0]]
    headers = ["reading", *(f"{name}, n = {row_count}" for name in DESIGNS_WITH_PRINTED_DGP1)]
    print_table(f"Rejections of a true null at α = {ALPHA}, {run_count} runs", headers, rows)


def _simulate_bootstrap_diagnostics(design, row_count, seed, draw_count=200, point_count=100):
    """Return Algorithm 1's decisions and relative critical values on a null sample, the maximum leverage and λn log n.

    Critical values are relative to the exact one, which independent Gaussian noise gives at this x and λ.
    """
    x, y = design.draw_sample(row_count, 0.0, seed)
    wrt = convert_orders_to_wrt(design.beta)
    model = fit_kernel_model(x, y, design.interactions, random_state=seed)
    tests = [
        model.test(wrt, BOOTSTRAP, draw_count, point_count, weights=kind) for kind in ("exponential", "rademacher")
    ]

    rng = np.random.default_rng([seed, 2])
    points = rng.random((draw_count, point_count, x.shape[1]))
    basis = model.model_.fit.basis
    inverse = np.linalg.inv(basis.compute_kernel_matrix() + row_count * model.penalty_ * np.eye(row_count))
    noise_coefficients = rng.normal(size=(draw_count, row_count)) @ inverse
    bias_coefficients = inverse @ design.mean_function(x, 0.0)

    def compute_critical_value(coefficients):
        return np.quantile(basis.compute_max_abs_derivatives(points, dict.fromkeys(wrt, 1), coefficients), 1 - ALPHA)

    exact_critical_value = compute_critical_value(noise_coefficients)
    critical_values = [test.critical_value for test in tests]
    critical_values.append(compute_critical_value(noise_coefficients + bias_coefficients))
    decisions = [test.reject for test in tests]
    ratios = [value / exact_critical_value for value in critical_values]
    leverage = 1 - row_count * model.penalty_ * inverse.diagonal()
    return [*decisions, *ratios, leverage.max(), model.penalty_ * row_count * np.log(row_count)]


def report_bootstrap_diagnostics(run_count=200):
    rows = []
    for (name, design), row_count in product(DESIGNS.items(), (100, 300, 1000)):
        diagnostics = [_simulate_bootstrap_diagnostics(design, row_count, seed) for seed in range(run_count)]
        rows.append([name, row_count, *np.mean(diagnostics, axis=0)])
    headers = ["size, Exp(1)", "size, 0 or 2", "critical, Exp(1)", "critical, 0 or 2", "with bias", "largest leverage"]
    title = (
        f"Under the null, means of {run_count} runs (B = 200, p = 100); critical values over that of the noise alone"
    )
    print_table(title, ["design", "n", *headers, "λ n log n"], rows)
