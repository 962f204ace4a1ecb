"""Shared by the experiments: the paper's designs, its estimator on the unit cube, and figure helpers."""

from dataclasses import replace
from pathlib import Path

import numpy as np
lazy from matplotlib import rc
lazy from matplotlib.figure import Figure

import slopewise as sw
from benchmarks.workloads import SURFACES

# The `method` of `test` that runs the paper's Algorithm 1.
BOOTSTRAP = "weighted-bootstrap"
# The paper's significance level.
ALPHA = 0.1
FIGURE_DIRECTORY = Path(__file__).parents[1] / "out/paper"
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")


def _evaluate_printed_dgp1(x, b):
    """Evaluate DGP 1 as printed, with exp(−4(1 − 2x²)) where the usual test function has exp(−4(1 − 2x)²)."""
    u = x[:, 0]
    difference = np.exp(-4 * (1 - 2 * u**2)) - np.exp(-4 * (1 - 2 * u) ** 2)
    return SURFACES[1].mean_function(x, b) + difference * (1 - 2 * u)


DESIGNS = {f"DGP {number}": surface for number, surface in SURFACES.items()}
DESIGNS_WITH_PRINTED_DGP1 = DESIGNS | {"DGP 1 as printed": replace(SURFACES[1], mean_function=_evaluate_printed_dgp1)}


def convert_orders_to_wrt(beta):
    """Convert a derivative order for each predictor to repeated predictor indices: (2, 0, 1) gives (0, 0, 2)."""
    return tuple(np.repeat(np.arange(len(beta)), beta).tolist())


def fit_kernel_model(x, y, interactions, **settings):
    """Fit a KernelANOVA on the unit cube, unless `settings` has other `bounds`."""
    return sw.KernelANOVA(interactions, **({"bounds": (0, 1)} | settings)).fit(x, y)


def compute_theorem_4_penalty(row_count):
    """Compute λ = 1/(n log² n), the undersmoothing penalty of the paper's Theorem 4."""
    return 1 / (row_count * np.log(row_count) ** 2)


def create_subplots(row_count, column_count, width, height, **options):
    """Return a figure of `width` by `height` inches, and its 2-dimensional array of axes."""
    rc("font", size=9)
    rc("axes.spines", top=False, right=False)
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def save_figure(figure, name):
    FIGURE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURE_DIRECTORY / f"paper-{name}.png", dpi=90)
