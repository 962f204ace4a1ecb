import numpy as np
import pytest


@pytest.fixture(scope="session")
def make_sample():
    """A factory of (x, y) samples on the unit cube, in which the first two predictors interact."""

    def simulate_rows(n=80, column_count=3, seed=0, sigma=0.3):
        rng = np.random.default_rng(seed)
        x = rng.random((n, column_count))
        return x, 1 + np.sin(4 * x[:, 0]) * (1 + x[:, 1 % column_count]) + sigma * rng.normal(size=n)

    return simulate_rows
