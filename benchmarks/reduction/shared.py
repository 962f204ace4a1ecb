"""Shared by the reducers' benchmarks: the paper's models in three variants, and output helpers."""

from pathlib import Path

import numpy as np

from benchmarks.workloads import simulate_index_model

SOURCE_DIRECTORY = Path(__file__).parent
OUTPUT_DIRECTORY = SOURCE_DIRECTORY.parent / "out" / "reduction"
IMAGE_DIRECTORY = SOURCE_DIRECTORY.parents[1] / "docs" / "images"
VARIANTS = ("paper", "rotated", "non-elliptical")
# Lower seeds were used for tuning. All reported results use seeds from this one up.
FIRST_SEED = 1000


class _NonEllipticalGenerator(np.random.Generator):
    """A generator whose first `normal` call, for the predictors, returns skewed, uniform and bimodal columns in turn.

    Each column has variance 1.
    """

    has_drawn_predictors = False

    def normal(self, size):
        if self.has_drawn_predictors:
            return super().normal(size=size)
        self.has_drawn_predictors = True
        skewed = (self.chisquare(5, size) - 5) / 10**0.5
        uniform = self.uniform(-(3**0.5), 3**0.5, size)
        bimodal = 0.8 * self.choice([-1, 1], size) + 0.6 * self.standard_normal(size)
        return np.choose(np.arange(size[1]) % 3, [skewed, uniform, bimodal])


def draw_sample(variant, model_number, n, p, seed):
    """Draw x of shape (n, p), y and the true basis of shape (p, d), from a `variant` of one of the paper's models."""
    if variant == "non-elliptical":
        return simulate_index_model(model_number, n, p, _NonEllipticalGenerator(np.random.PCG64(seed)))
    x, y, basis = simulate_index_model(model_number, n, p, seed)
    if variant == "rotated":
        rotation = np.linalg.qr(np.random.default_rng([seed, 1]).normal(size=(p, p)))[0]
        return x @ rotation, y, rotation.T @ basis
    return x, y, basis


def print_frame(title, frame, decimals=2):
    print(f"\n{title}\n{frame.round(decimals).to_string()}", flush=True)


def save_figure(figure, file_name):
    IMAGE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    figure.savefig(IMAGE_DIRECTORY / file_name, dpi=70)
