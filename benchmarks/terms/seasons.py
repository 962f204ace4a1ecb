"""Size and power of a season's test under drift: python -m benchmarks.terms.seasons [size] [power]"""

from collections.abc import Callable

import numpy as np

import slopewise as sw
from benchmarks.harness import print_table, run_parts

type Trend = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def make_random_walk(period_sd: float) -> Trend:
    """Return a random walk whose change over one period has the standard deviation `period_sd`."""
    return lambda rng, time: np.cumsum(rng.normal(scale=period_sd * np.sqrt(time[1]), size=len(time)))


TRENDS: dict[str, Trend] = {
    "none": lambda rng, time: 0 * time,
    "smooth": lambda rng, time: np.sin(5.4 * time / time[-1]),
    "random walk, 0.3": make_random_walk(0.3),
    "random walk, 0.7": make_random_walk(0.7),
    "random walk, 1.5": make_random_walk(1.5),
    "random walk, 4": make_random_walk(4.0),
}


def simulate_p_value(trend: Trend, period_count: float, amplitude: float, seed: int, row_count: int = 500) -> float:
    """Test the season of a series with `trend`, a sinusoid of this `amplitude`, and noise of standard deviation 1."""
    rng = np.random.default_rng(seed)
    time = np.linspace(0, period_count, row_count)
    y = trend(rng, time) + amplitude * np.sin(2 * np.pi * (time + rng.random())) + rng.normal(size=row_count)
    return sw.SplineANOVA(1, terms={"t": "seasonal(1)"}).fit({"t": time}, y).test(1).p_value


def report_rejections(amplitude: float, run_count: int, period_counts: tuple[float, ...] = (2.7, 6, 15, 40)) -> None:
    seeds = range(10_000, 10_000 + run_count)
    rows = [
        [
            name,
            *(
                np.mean([simulate_p_value(trend, count, amplitude, seed) < 0.05 for seed in seeds])
                for count in period_counts
            ),
        ]
        for name, trend in TRENDS.items()
    ]
    headers = ["trend", *(f"{count:g} periods" for count in period_counts)]
    print_table(f"Rejections at 0.05, for a season of amplitude {amplitude:g}", headers, rows)


if __name__ == "__main__":
    run_parts(
        {
            "size": lambda run_count=200: report_rejections(0.0, run_count),
            "power": lambda run_count=100: report_rejections(0.5, run_count, (2.7, 6)),
        }
    )
