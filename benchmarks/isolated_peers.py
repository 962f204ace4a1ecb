"""Time the Python peers that cannot be installed alongside slopewise. `peers.run_isolated_peer` starts this module.

Usage: python -m benchmarks.isolated_peers PEER ARGUMENTS.npz RESULTS.npz

It runs on Python 3.14 without slopewise, so it cannot use `lazy import`: each function imports the peer it runs, and
the warm-up call absorbs that time. The timings exclude the start of the process and the transfer of the data.
"""

import contextlib
import io
import sys
from functools import partial, reduce
from importlib import import_module
from itertools import combinations
from operator import add

import numpy as np

from benchmarks.timing import measure_median_time, measure_wall_time

# The step of the finite differences, for predictors on [0, 1].
DIFFERENCE_STEP = 1e-5
# pyfixest's untimed warm-up fit uses this many rows.
PYFIXEST_WARM_UP_ROWS = 200_000


def differentiate_first_predictor(predict, x):
    """Compute the slope of `predict` in column 0 at each row of `x`, by a one-sided difference towards 0.5."""
    step = np.zeros_like(x)
    step[:, 0] = np.where(x[:, 0] > 0.5, -DIFFERENCE_STEP, DIFFERENCE_STEP)
    return (np.ravel(predict(x + step)) - np.ravel(predict(x))) / step[:, 0]


def time_fit_and_slope(fit_peer, samples, interactions, point_count):
    """Time a peer's fit and its slope in the first predictor. Return (median CPU seconds, each sample's slopes).

    `fit_peer(x, y, interactions)` returns a prediction function. Slopes are taken at the first `point_count` rows.
    """

    def estimate_slope(x, y):
        return differentiate_first_predictor(fit_peer(x, y, interactions), x[:point_count])

    return measure_median_time(estimate_slope, samples)


def fit_pygam(x, y, interactions):
    """Fit pyGAM, with its grid search for the penalty, and return the prediction function."""
    from pygam import LinearGAM, s, te

    predictor_indices = range(x.shape[1])
    terms = [s(index) for index in predictor_indices]
    if interactions > 1:
        terms += [te(*pair, n_splines=5) for pair in combinations(predictor_indices, 2)]
    with contextlib.redirect_stdout(io.StringIO()):
        return LinearGAM(reduce(add, terms)).gridsearch(x, y, progress=False).predict


def fit_rust_gam(module_name, x, y, interactions):
    """Fit the additive model of mgcv-rust or gamrs, which share an interface, and return the prediction function."""
    if interactions != 1:
        raise ValueError(f"{module_name} is run on additive models only; got interactions={interactions}.")
    return import_module(module_name).Gam().fit(x, y).predict


def run_slope_benchmark(fit_peer, x, y, interactions, point_count):
    """Run `time_fit_and_slope` on stacked samples: `x` has shape (samples, rows, predictors), `y` (samples, rows)."""
    seconds, slopes = time_fit_and_slope(fit_peer, list(zip(x, y, strict=True)), interactions, point_count)
    return {"seconds": seconds, "slopes": slopes}


def run_pyfixest_benchmark(design, y, first_factor, second_factor):
    """Measure the wall-clock seconds of a regression on `design` with two absorbed factors and robust errors."""
    import pandas as pd
    import pyfixest

    regressors = pd.DataFrame(design).add_prefix("s")
    frame = regressors.assign(y=y, a=first_factor, b=second_factor)
    formula = f"y ~ {' + '.join(regressors.columns)} | a + b"
    pyfixest.feols(formula, frame.head(PYFIXEST_WARM_UP_ROWS))
    seconds, _ = measure_wall_time(pyfixest.feols, formula, frame, vcov="hetero")
    return {"seconds": seconds}


BENCHMARKS = {
    "mgcv-rust": partial(run_slope_benchmark, partial(fit_rust_gam, "mgcv_rust")),
    "gamrs": partial(run_slope_benchmark, partial(fit_rust_gam, "gamrs")),
    "pyGAM": partial(run_slope_benchmark, fit_pygam),
    "pyfixest": run_pyfixest_benchmark,
}


def read_arrays(path):
    """Read an .npz file into a dictionary, with 0-dimensional arrays as Python scalars."""
    with np.load(path) as archive:
        return {name: array if array.ndim else array.item() for name, array in archive.items()}


def main():
    peer_name, arguments_path, results_path = sys.argv[1:]
    results = BENCHMARKS[peer_name](**read_arrays(arguments_path))
    np.savez(results_path, **results)


if __name__ == "__main__":
    main()
