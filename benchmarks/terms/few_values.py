"""Average slopes from differences and from derivatives: python -m benchmarks.terms.few_values"""

from collections.abc import Callable
from itertools import product
from unittest.mock import patch

import numpy as np

import slopewise as sw
from benchmarks.harness import compute_geometric_mean, print_table, run_parts
from slopewise.estimands.averaging import Population, estimate_mean_derivative

type Truth = Callable[[np.ndarray], np.ndarray]

TRUTHS: dict[str, Truth] = {"line": lambda x: x, "saturating": lambda x: 1.5 * (1 - np.exp(-3 * x))}


def simulate_intervals(truth: Truth, value_count: int, decay: float, seed: int) -> list[float]:
    """Return, for differences and then derivatives, the interval's coverage and its width relative to a line's.

    x has `value_count` evenly spaced values from 0 to 1, with probabilities proportional to exp(−`decay`·x). Each
    interval is compared with the estimand of its method.
    """
    rng = np.random.default_rng(seed)
    values = np.linspace(0, 1, value_count)
    probabilities = np.exp(-decay * values)
    x = rng.choice(values, 400, p=probabilities / probabilities.sum())
    z = rng.normal(size=len(x))
    y = truth(x) + z + rng.normal(size=len(x))
    line = sw.SplineANOVA(1, terms={"x": "linear", "z": "linear"}).fit({"x": x, "z": z}, y).average_slope("x")
    with patch("slopewise.models.description._MAX_DIFFERENCED_VALUES", value_count):
        model = sw.SplineANOVA(1).fit({"x": x, "z": z}, y)
    difference = model.average_slope("x")
    population = Population(model.model_)
    derivative = estimate_mean_derivative(population, population.get_surface({0: 1}), {0: 1})
    (lower,), (upper,) = derivative.compute_confidence_interval(0.95)
    return [
        difference.lower <= np.polyfit(x, truth(x), 1)[0] <= difference.upper,
        (difference.upper - difference.lower) / (line.upper - line.lower),
        lower <= np.mean(truth(x + 1e-6) - truth(x - 1e-6)) / 2e-6 <= upper,
        (upper - lower) / (line.upper - line.lower),
    ]


def report_coverage_and_width(run_count: int = 50) -> None:
    rows = []
    for value_count in 3, 4, 5, 6, 7, 8, 10, 15, 30:
        cases = product(TRUTHS.values(), (0.0, 3.0), range(run_count))
        outcomes = np.array(
            [simulate_intervals(truth, value_count, decay, seed) for seed, (truth, decay, _) in enumerate(cases)]
        )
        summaries = [np.mean, compute_geometric_mean] * 2
        rows.append(
            [value_count, *(summarize(column) for summarize, column in zip(summaries, outcomes.T, strict=True))]
        )
    headers = ["values", "differences: coverage", "width", "derivatives: coverage", "width"]
    print_table("95% intervals, with widths relative to that of a line's coefficient", headers, rows)


if __name__ == "__main__":
    run_parts({"intervals": report_coverage_and_width})
