"""Regression functions with known slopes. The estimator's defaults were chosen on TUNING; HELD_OUT is for reporting.

A predictor sampler is a function (rng, row_count) that returns x, of shape (row_count, predictor_count).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from benchmarks.workloads import SURFACES


def make_uniform_sampler(predictor_count):
    return lambda rng, row_count: rng.random((row_count, predictor_count))


def make_correlated_sampler(predictor_count, correlation):
    """Make a sampler of uniform marginals under an equicorrelated Gaussian copula."""

    def draw_predictors(rng, row_count):
        common = rng.normal(size=(row_count, 1))
        independent = rng.normal(size=(row_count, predictor_count))
        return ndtr(correlation**0.5 * common + (1 - correlation) ** 0.5 * independent)

    return draw_predictors


def make_lognormal_sampler(predictor_count, sigma):
    return lambda rng, row_count: np.exp(sigma * rng.normal(size=(row_count, predictor_count)))


def evaluate_gaussian_bump(x, center, width):
    return np.exp(-0.5 * ((x - center) / width) ** 2)


@dataclass(frozen=True)
class Problem:
    """A regression with a known `mean_function`, which takes the columns of x as arguments.

    `wrt` holds the predictor indices of the derivative to estimate; `kink_location` is where it jumps, if it does.
    """

    mean_function: Callable
    draw_predictors: Callable = make_uniform_sampler(1)
    sigma: float = 0.3
    interactions: int = 1
    wrt: tuple[int, ...] = (0,)
    is_smooth: bool = False
    kink_location: float | None = None

    def draw_sample(self, row_count, seed, heteroscedastic=False):
        """Draw (x, y). If `heteroscedastic`, the noise scale grows sixfold along the first predictor's ranks."""
        rng = np.random.default_rng([seed, row_count])
        x = self.draw_predictors(rng, row_count)
        noise_scale = 0.27 + 1.35 * x[:, 0].argsort().argsort() / row_count if heteroscedastic else 1.0
        return x, self.mean_function(*x.T) + self.sigma * noise_scale * rng.normal(size=row_count)

    def compute_derivative(self, x, wrt=None, step=1e-5):
        """Compute the true derivative at each row of `x` by central differences."""
        wrt = self.wrt if wrt is None else wrt
        if not wrt:
            return self.mean_function(*x.T)
        shift = step * np.eye(x.shape[1])[wrt[0]]
        return (self.compute_derivative(x + shift, wrt[1:]) - self.compute_derivative(x - shift, wrt[1:])) / (2 * step)

    def compute_median_rmse(self, samples, estimates, point_count):
        """Compute the median RMSE of the derivative `estimates`, each at its sample's first `point_count` rows."""
        errors = [
            estimate - self.compute_derivative(x[:point_count])
            for estimate, (x, _) in zip(estimates, samples, strict=True)
        ]
        return float(np.median([np.sqrt(np.mean(error**2)) for error in errors]))


def _build_paper_problem(surface):
    """Convert one of the derivative paper's data-generating processes (DGP) to a Problem, at b = 1 and σ = 1."""
    return Problem(
        lambda *columns: surface.mean_function(np.column_stack(columns), 1.0),
        make_uniform_sampler(len(surface.beta)),
        sigma=1.0,
        interactions=surface.interactions,
        wrt=tuple(index for index, order in enumerate(surface.beta) if order),
    )


PAPER = {f"DGP {number}": _build_paper_problem(surface) for number, surface in SURFACES.items()}

TUNING = {
    "log(x + 0.05)": Problem(lambda x: np.log(x + 0.05)),
    "hinge": Problem(lambda x: 4 * np.maximum(x - 0.35, 0), kink_location=0.35),
    "narrow peak": Problem(lambda x: x + 2 * evaluate_gaussian_bump(x, 0.6, 0.03)),
    "sigmoid": Problem(lambda x: 2 / (1 + np.exp(-25 * (x - 0.45)))),
    "sine": Problem(lambda x: np.sin(2 * np.pi * x), is_smooth=True),
    "gentle curve": Problem(lambda x: 0.6 * x**2 + x, is_smooth=True),
    "log, skewed x": Problem(lambda x: np.log(x + 0.3), make_lognormal_sampler(1, 1.0)),
    "wave times ramp": Problem(
        lambda x, z: np.sin(5 * x) * (0.5 + z) + z**2, make_uniform_sampler(2), interactions=2, is_smooth=True
    ),
    "three, correlated": Problem(
        lambda x, z, w: np.exp(1.5 * x) + np.sin(6 * z) - w, make_correlated_sampler(3, 0.7), is_smooth=True
    ),
    "line": Problem(lambda x: 2 * x, is_smooth=True),
    "two peaks": Problem(
        lambda x: 1.5 * evaluate_gaussian_bump(x, 0.3, 0.1) + 1.5 * evaluate_gaussian_bump(x, 0.75, 0.04)
    ),
    "hill": Problem(
        lambda x, z: 3 * evaluate_gaussian_bump(x, 0.45, 0.2) * evaluate_gaussian_bump(z, 0.55, 0.25),
        make_uniform_sampler(2),
        interactions=2,
        is_smooth=True,
    ),
}

HELD_OUT = {
    "kink": Problem(lambda x: 3 * np.abs(x - 0.58) + x**2, kink_location=0.58),
    "saturating": Problem(lambda x: 3 * x / (x + 0.08)),
    "fast wave": Problem(lambda x: np.sin(12 * np.pi * x), is_smooth=True),
    "cubic": Problem(lambda x: 2 * (2 * x - 1) ** 3 - x, is_smooth=True),
    "roots, skewed x": Problem(
        lambda x, z: np.sqrt(x + 0.2) * (1 + z) ** 0.3, make_lognormal_sampler(2, 0.8), interactions=2
    ),
    "four, correlated": Problem(
        lambda x, z, w, v: np.tanh(6 * x - 2) + z**2 + np.cos(4 * w) + v, make_correlated_sampler(4, 0.5)
    ),
    "line beside a curve": Problem(lambda x, z: -1.5 * x + np.exp(2 * z), make_uniform_sampler(2), is_smooth=True),
    "dip on a parabola": Problem(lambda x: 4 * (x - 0.5) ** 2 - 1.2 * evaluate_gaussian_bump(x, 0.25, 0.05)),
    "damped wave": Problem(lambda x: 2 * np.exp(-3 * x) * np.cos(15 * x), is_smooth=True),
    "arctan, normal x": Problem(lambda x: np.arctan(x - 0.5), lambda rng, n: rng.normal(size=(n, 1)), is_smooth=True),
    "diagonal ridge": Problem(
        lambda x, z: np.sin(3 * (x + z)), make_uniform_sampler(2), interactions=2, is_smooth=True
    ),
    "ratio": Problem(lambda x, z: 3 * x / (0.4 + x + z), make_uniform_sampler(2), interactions=2, is_smooth=True),
}
