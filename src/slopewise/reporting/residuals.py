"""Build the residual diagnostics section of the HTML report."""

from functools import partial

import numpy as np
lazy from matplotlib.axes import Axes
lazy from scipy.special import ndtri

from slopewise.estimands.predictions import compute_residuals
from slopewise.models.model import Model
from slopewise.reporting.elements import Section, SvgFigure
from slopewise.results.plots import BLUE, GRAY, RED, downsample_points, prepare_axes, set_linear_ticks


def build_residual_section(model: Model) -> Section:
    """Build the residual plots on a sample of rows or, for a quantile fit, state the fraction of rows below it."""
    if not model.has_training_rows:
        return Section("Residual checks", ["A loaded model holds no training rows, so it has no residuals."])
    sample = model.training.profile.sample
    family = model.family
    fitted = model.main_surface.evaluate(sample.x, {}).value
    target = model.description.target
    if target.has_response_scale:
        residuals = sample.rate - fitted
    else:
        residuals = np.asarray(compute_residuals(model, "response"))[sample.position]
    if sentence := target.format_residual_check(residuals, sample.weights):
        return Section("Residual checks", [sentence])

    paragraph = "Tests and intervals do not need the noise to be normal or even."
    if len(sample) < model.description.rows_used:
        paragraph += f" The plots show a sample of {len(sample):,} rows."
    caption = "Residuals, with their means in bins. A trend in the means would show a missing term."
    plot = partial(_plot_residuals_vs_fitted, fitted, residuals, model.base_model.description.response)
    figures = [SvgFigure.from_plot(caption, plot)]
    if family.constant_variance:
        caption = "The residuals' quantiles. Points far from the line are outliers or a long tail."
        figures.append(SvgFigure.from_plot(caption, partial(_plot_normal_qq, residuals)))
    return Section("Residual checks", [paragraph], figures=figures)


def _plot_residuals_vs_fitted(fitted: np.ndarray, residuals: np.ndarray, response: str, ax: Axes | None = None) -> Axes:
    """Plot `residuals` against `fitted`, with their means in bins of equal count."""
    ax = prepare_axes(ax, f"Fitted {response.removeprefix('the ')}", "Residual")
    ax.axhline(0, color=GRAY, lw=0.8)
    x, y = downsample_points(fitted, residuals)
    ax.scatter(x, y, s=9, color=BLUE, alpha=0.4, lw=0)
    bins = np.array_split(np.argsort(fitted), np.clip(len(fitted) // 15, 2, 15))
    ax.plot([fitted[rows].mean() for rows in bins], [residuals[rows].mean() for rows in bins], "o-", color=RED, ms=3)
    set_linear_ticks(ax.xaxis)
    set_linear_ticks(ax.yaxis)
    return ax


def _plot_normal_qq(residuals: np.ndarray, ax: Axes | None = None) -> Axes:
    ax = prepare_axes(ax, "Quantile of the normal distribution", "Residual")
    normal_quantiles = ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    # Keep one point per 0.01 of the normal quantile, so that downsampling preserves the tails.
    indices = np.unique(np.round(normal_quantiles * 100), return_index=True)[1]
    ax.axline((0, residuals.mean()), slope=residuals.std(), color=GRAY, lw=0.8)
    ax.scatter(normal_quantiles[indices], np.sort(residuals)[indices], s=9, color=BLUE, lw=0)
    return ax
