"""Size and power of the default test: python -m benchmarks.calibration [PART ...] [--runs N]

A sampler is a function (row_count, seed, skewed) that returns (x, y).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

import slopewise as sw
from benchmarks.harness import print_table, run_parts
from benchmarks.peers import build_mgcv_formula, run_mgcv
from benchmarks.problems import Problem, make_correlated_sampler, make_lognormal_sampler, make_uniform_sampler
from benchmarks.workloads import SURFACES

# The significance level of the derivative paper's experiments.
ALPHA = 0.1


def make_paper_sampler(dgp_number, strength):
    return lambda row_count, seed, skewed: SURFACES[dgp_number].draw_sample(row_count, strength, seed, skewed=skewed)


def make_sampler(mean_function, draw_predictors):
    """Make a sampler with the noise of `workloads`: Gaussian, or skewed and growing with the first predictor's rank."""

    def draw_sample(row_count, seed, skewed):
        x, mean = Problem(mean_function, draw_predictors, sigma=0.0).draw_sample(row_count, seed)
        rng = np.random.default_rng([seed, 1])
        if not skewed:
            return x, mean + rng.normal(size=row_count)
        rank = x[:, 0].argsort().argsort() / row_count
        return x, mean + (rng.exponential(size=row_count) - 1) * (0.15 + 2.2 * rank**2)

    return draw_sample


def make_wave_sampler(strength):
    return make_sampler(lambda x, z: strength * np.sin(14 * x) + np.sin(3 * z), make_uniform_sampler(2))


def make_interaction_sampler(strength):
    return make_sampler(lambda x, z: strength * np.cos(5 * x) * np.cos(4 * z) + x + z**2, make_uniform_sampler(2))


class Alternative(NamedTuple):
    """An alternative to the null that derivative `wrt` is zero. `make_sampler(0)` samples under that null."""

    make_sampler: Callable
    strength: float
    predictor_count: int
    interactions: int
    wrt: tuple[int, ...]
    mgcv_term_index: int


# For each null hypothesis: its sampler, the model's `interactions`, and the derivative that is zero.
NULLS = {
    "interaction, DGP 1": (make_paper_sampler(1, 0), 2, (0, 1)),
    "effect, DGP 2": (make_paper_sampler(2, 0), 1, (0,)),
    "effect, DGP 3": (make_paper_sampler(3, 0), 3, (0,)),
    "nonlinearity, DGP 2": (make_paper_sampler(2, 1), 1, (0, 0)),
    "effect, correlated": (make_sampler(lambda x, z: 2 * np.sin(6 * z), make_correlated_sampler(2, 0.7)), "auto", (0,)),
    "interaction, correlated": (
        make_sampler(lambda x, z: 2 * np.sin(3 * x) + 3 * z**2, make_correlated_sampler(2, 0.7)),
        2,
        (0, 1),
    ),
    "nonlinearity, skewed x": (
        make_sampler(lambda x, z: x + np.log(z), make_lognormal_sampler(2, 1.0)),
        "auto",
        (0, 0),
    ),
}
ALTERNATIVES = {
    "DGP 1, b = 0.5": Alternative(partial(make_paper_sampler, 1), 0.5, 2, 2, (0, 1), 2),
    "DGP 2, b = 0.1": Alternative(partial(make_paper_sampler, 2), 0.1, 5, 1, (0,), 0),
    "a wave": Alternative(make_wave_sampler, 0.35, 2, 1, (0,), 0),
    "a curved interaction": Alternative(make_interaction_sampler, 0.45, 2, 2, (0, 1), 2),
}


def simulate_p_values(draw_sample, interactions, wrt, row_count, skewed, seeds):
    """Return, for each seed, slopewise's p-value for the null that derivative `wrt` is zero."""
    models = (sw.SplineANOVA(interactions=interactions).fit(*draw_sample(row_count, seed, skewed)) for seed in seeds)
    return np.array([model.test(wrt).p_value for model in models])


def simulate_mgcv_p_values(alternative, strength, row_count, skewed, seeds):
    """Return, for each seed, the p-value of mgcv's tested term at this signal `strength`."""
    draw_sample = alternative.make_sampler(strength)
    samples = [draw_sample(row_count, seed, skewed) for seed in seeds]
    formula = build_mgcv_formula(alternative.predictor_count, alternative.interactions)
    results = run_mgcv(samples, formula, ["p_values"])
    return np.array([result["p_values"][alternative.mgcv_term_index] for result in results])


def report_test_size(run_count=1000, first_seed=0):
    seeds = range(first_seed, first_seed + run_count)
    rows = []
    for name, (draw_sample, interactions, wrt) in NULLS.items():
        cells = [
            simulate_p_values(draw_sample, interactions, wrt, row_count, skewed, seeds)
            for skewed in (False, True)
            for row_count in (200, 500)
        ]
        sizes = [np.mean(p_values < ALPHA) for p_values in cells]
        rows.append([name, *sizes, np.mean(np.concatenate(cells) < 0.01)])
    headers = ["null", "Gaussian, n = 200", "500", "skewed, n = 200", "500", "all four at 1%"]
    print_table(f"Rejections of a true null at 10%, {run_count} runs", headers, rows)


def report_power_against_mgcv(run_count=500, row_count=200):
    """Print both tests' power. mgcv rejects below the 10% quantile of its null p-values, so its size is exact."""
    seeds = range(run_count)
    rows = []
    for name, alternative in ALTERNATIVES.items():
        row = [name]
        draw_sample = alternative.make_sampler(alternative.strength)
        for skewed in (False, True):
            mgcv_null_p_values = simulate_mgcv_p_values(alternative, 0, row_count, skewed, seeds)
            mgcv_p_values = simulate_mgcv_p_values(alternative, alternative.strength, row_count, skewed, seeds)
            p_values = simulate_p_values(
                draw_sample, alternative.interactions, alternative.wrt, row_count, skewed, seeds
            )
            mgcv_power = np.mean(mgcv_p_values < np.quantile(mgcv_null_p_values, ALPHA))
            row += [np.mean(p_values < ALPHA), mgcv_power, np.mean(mgcv_null_p_values < ALPHA)]
        rows.append(row)
    headers = ["alternative", "Gaussian: slopewise", "mgcv", "mgcv's raw size", "skewed: slopewise", "mgcv", "raw size"]
    print_table(f"Power at 10%, n = {row_count}, {run_count} runs", headers, rows)


def compute_hc2_p_value(x, y):
    """Compute the p-value of the first predictor's least-squares coefficient, with the HC2 standard error."""
    design = np.column_stack([x, np.ones(len(x))])
    pseudoinverse = np.linalg.pinv(design)
    leverage = np.sum(design * pseudoinverse.T, axis=1)
    row_variances = (y - design @ pseudoinverse @ y) ** 2 / (1 - leverage)
    t_statistic = abs(pseudoinverse[0] @ y) / np.sqrt(pseudoinverse[0] ** 2 @ row_variances)
    return 2 * stats.t.sf(t_statistic, len(y) - design.shape[1])


def report_power_for_linear_effect(run_count=500, z_score=2.5):
    """Print the power when the first predictor's effect is linear, `z_score` least-squares standard errors from 0."""
    # The row count, the predictor sampler, and the degrees of freedom of t noise (None for Gaussian noise).
    designs = {
        "one uniform": (200, make_uniform_sampler(1), None),
        "two uniform, n = 60": (60, make_uniform_sampler(2), None),
        "three uniform": (200, make_uniform_sampler(3), None),
        "eight uniform": (300, make_uniform_sampler(8), None),
        "three correlated, t(3) noise": (300, make_correlated_sampler(3, 0.5), 3),
        "two lognormal": (300, make_lognormal_sampler(2, 0.8), None),
    }
    rows = []
    for name, (row_count, draw_predictors, noise_dof) in designs.items():
        p_values = []
        for seed in range(run_count):
            rng = np.random.default_rng([seed, 5])
            x = draw_predictors(rng, row_count)
            noise = rng.standard_t(noise_dof, row_count) / 3**0.5 if noise_dof else rng.normal(size=row_count)
            se = np.sqrt(np.linalg.inv(np.atleast_2d(np.cov(x.T)) * row_count)[0, 0])
            y = z_score * se * x[:, 0] + 0.3 * x[:, 1:].sum(axis=1) / x.std() + noise
            p_values.append([sw.SplineANOVA().fit(x, y).test(0).p_value, compute_hc2_p_value(x, y)])
        rows.append([name, *np.mean(np.array(p_values) < 0.05, axis=0)])
    print_table(f"Power at 5% against a line, {run_count} runs", ["predictors", "slopewise", "robust t test"], rows)


def report_false_selection_rate(run_count=1000):
    rows = []
    for row_count, predictor_count in ((50, 2), (300, 1), (300, 3), (300, 8)):
        any_selected = []
        for seed in range(run_count):
            noise = np.random.default_rng([seed, predictor_count]).random((row_count, predictor_count + 1))
            any_selected.append(sw.SplineANOVA().fit(noise[:, 1:], noise[:, 0]).tests().selected.any())
        rows.append([row_count, predictor_count, np.mean(any_selected)])
    title = f"How often tests() selects anything in pure noise, {run_count} runs"
    print_table(title, ["n", "predictors", "share"], rows)


PARTS = {
    "size": report_test_size,
    "power": report_power_against_mgcv,
    "lines": report_power_for_linear_effect,
    "selection": report_false_selection_rate,
}

if __name__ == "__main__":
    run_parts(PARTS)
