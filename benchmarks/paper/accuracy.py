"""Figure 1: the derivative's RMSE at b = 1 and σ = 1, on paired samples."""

import numpy as np
from matplotlib.ticker import LogLocator, NullLocator

import slopewise as sw
from benchmarks.harness import print_table
from benchmarks.paper.baselines import estimate_with_b_splines, estimate_with_local_polynomial
from benchmarks.paper.shared import (
    COLORS,
    DESIGNS_WITH_PRINTED_DGP1,
    convert_orders_to_wrt,
    create_subplots,
    fit_kernel_model,
    save_figure,
)

METHODS = ("KernelANOVA", "local polynomial", "B-spline", "SplineANOVA")
ROW_COUNTS = (100, 200)
BOX_STYLE = {"patch_artist": True, "showfliers": False, "widths": 0.7, "medianprops": {"color": "black"}}


def simulate_method_rmses(design, row_count, seed):
    """Return the RMSE of the derivative at 500 random points for each of METHODS, on one sample."""
    x, y = design.draw_sample(row_count, 1.0, seed)
    points = np.random.default_rng([seed, 1]).random((500, x.shape[1]))
    wrt = convert_orders_to_wrt(design.beta)
    estimates = [
        fit_kernel_model(x, y, design.interactions).derivative(wrt, at=points).estimate,
        estimate_with_local_polynomial(x, y, design.beta, points),
        estimate_with_b_splines(x, y, design.beta, points, additive=design.interactions == 1),
        sw.SplineANOVA(design.interactions).fit(x, y).derivative(wrt, at=points).estimate,
    ]
    return np.sqrt(np.mean((estimates - design.compute_derivative(points, 1.0)) ** 2, axis=1))


def report_derivative_rmse(run_count=200):
    figure, axes = create_subplots(1, len(DESIGNS_WITH_PRINTED_DGP1), 10, 3.2)
    rows = []
    for ax, (name, design) in zip(axes[0], DESIGNS_WITH_PRINTED_DGP1.items(), strict=True):
        for size_index, row_count in enumerate(ROW_COUNTS):
            rmses = np.array([simulate_method_rmses(design, row_count, seed) for seed in range(run_count)])
            kernel_win_rate = np.mean(rmses[:, :3].argmin(axis=1) == 0)
            rows.append([name, row_count, *np.median(rmses, axis=0), kernel_win_rate])
            boxes = ax.boxplot(rmses, positions=5 * size_index + np.arange(4), **BOX_STYLE)["boxes"]
            for box, color in zip(boxes, COLORS, strict=True):
                box.set_facecolor(color)
        ax.set(title=name, yscale="log")
        ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator(), major_formatter="{x:g}")
        ax.set_xticks([1.5, 6.5], [f"n = {row_count}" for row_count in ROW_COUNTS])
    axes[0, 0].set_ylabel("RMSE of the derivative")
    figure.legend(boxes, METHODS, loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, "accuracy")
    print_table(f"Median RMSE, {run_count} samples", ["design", "n", *METHODS, "kernel beats both baselines"], rows)
