"""Theorem 2 and Corollary 1: log-log slopes of the squared errors, for functions of minimal Sobolev smoothness.

m is the Sobolev order, q both the interaction order and the number of predictors, and `beta` the derivative's orders.
"""

import numpy as np

from benchmarks.harness import print_table
from benchmarks.paper.shared import COLORS, convert_orders_to_wrt, create_subplots, fit_kernel_model, save_figure

ROW_COUNTS = np.array([125, 250, 500, 1000, 2000, 4000])
NOISE_SD = 0.1
# The frequencies of the true function's cosine series.
FREQUENCIES = np.pi * np.arange(1, 401)
# (m, q, the `beta` of each derivative).
CASES = [(2, 1, [(0,), (1,)]), (3, 1, [(1,), (2,)]), (2, 2, [(1, 0), (1, 1)])]


def evaluate_true_derivative(x, m, beta):
    """Evaluate ∂^β of the product over predictors of Σⱼ ±j^(−m−0.55) cos(πjx).

    Its m-th derivative is square-integrable, which it would not be with the exponent −m − 0.5.
    """
    signs = np.random.default_rng(0).choice([-1, 1], (x.shape[1], len(FREQUENCIES)))
    amplitudes = signs * (FREQUENCIES / np.pi) ** (-m - 0.55)
    factors = []
    for column, order, coefficients in zip(x.T, beta, amplitudes, strict=True):
        cosines = np.cos(np.outer(column, FREQUENCIES) + order * np.pi / 2) * FREQUENCIES**order
        factors.append(cosines @ coefficients)
    return np.prod(factors, axis=0)


def compute_rate_bounds(m, q, beta):
    """Compute the squared L2 and sup-norm rates at each of ROW_COUNTS, logarithmic factors included."""
    max_order = max(beta)
    effective_sizes = ROW_COUNTS / np.log(ROW_COUNTS) ** (q - 1)
    l2_rate = effective_sizes ** (-2 * (m - max_order) / (2 * m + 1))
    log_factor = np.log(ROW_COUNTS) ** (min(beta.count(max_order), q) - 1)
    sup_rate = effective_sizes ** (-(2 * m - 2 * max_order - 1) / (2 * m + 1)) * log_factor
    return l2_rate, sup_rate


def _fit_simulated_sample(m, q, row_count, seed, **settings):
    rng = np.random.default_rng([seed, row_count])
    x = rng.random((row_count, q))
    y = evaluate_true_derivative(x, m, (0,) * q) + NOISE_SD * rng.normal(size=row_count)
    return fit_kernel_model(x, y, q, order=m, **settings)


def simulate_squared_errors(m, q, betas, run_count):
    """Return the mean squared errors, of shape (derivatives, 2 norms, row counts).

    λ starts from the marginal likelihood's choice at the smallest row count, and decays at the theorems' rate.
    """
    initial_penalty = np.median(
        [_fit_simulated_sample(m, q, ROW_COUNTS[0], seed).penalty_ for seed in range(run_count)]
    )
    decay = (ROW_COUNTS * np.log(ROW_COUNTS) ** (1.0 - q)) ** (-2 * m / (2 * m + 1))
    grid_axis = np.linspace(0, 1, round(1600 ** (1 / q)))
    grid = np.stack(np.meshgrid(*[grid_axis] * q), axis=-1).reshape(-1, q)
    truths = [evaluate_true_derivative(grid, m, beta) for beta in betas]
    errors = np.zeros((len(betas), 2, len(ROW_COUNTS)))
    for size_index, row_count in enumerate(ROW_COUNTS):
        penalty = initial_penalty * decay[size_index] / decay[0]
        for seed in range(run_count):
            model = _fit_simulated_sample(m, q, row_count, seed, penalty=penalty)
            estimates = [
                model.derivative(convert_orders_to_wrt(beta), at=grid).estimate if any(beta) else model.predict(grid)
                for beta in betas
            ]
            squares = np.subtract(estimates, truths) ** 2
            errors[:, :, size_index] += np.column_stack([squares.mean(axis=1), squares.max(axis=1)]) / run_count
    return errors


def _format_log_log_slope(values):
    return f"{np.polyfit(np.log(ROW_COUNTS), np.log(values), 1)[0]:.2f}"


def report_convergence_rates(run_count=30):
    figure, axes = create_subplots(1, len(CASES), 9, 3.6)
    rows = []
    for ax, (m, q, betas) in zip(axes[0], CASES, strict=True):
        for beta, errors, color in zip(betas, simulate_squared_errors(m, q, betas, run_count), COLORS, strict=False):
            row = [m, q, beta]
            bounds = compute_rate_bounds(m, q, beta)
            for measured, bound, norm, marker in zip(errors, bounds, ("L2", "sup"), "o^", strict=True):
                row += [_format_log_log_slope(measured), _format_log_log_slope(bound)]
                label = f"{norm}, β = {''.join(map(str, beta))}"
                ax.loglog(ROW_COUNTS, measured, marker, color=color, ms=4, label=label)
                ax.loglog(ROW_COUNTS, bound * measured[0] / bound[0], color=color, lw=0.8)
            rows.append(row)
        ax.set(title=f"m = {m}, q = {q}", xlabel="n")
        ax.set_xticks(ROW_COUNTS, map(str, ROW_COUNTS))
        ax.minorticks_off()
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, frameon=False)
    axes[0, 0].set_ylabel("squared error (lines: the bounds)")
    save_figure(figure, "rates")
    headers = ["m", "q", "β", "L2", "bound", "sup", "bound"]
    print_table(f"Slopes of the mean squared error, {run_count} runs", headers, rows)
