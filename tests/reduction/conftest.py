from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import numpy as np
import pytest

import slopewise as sw
from slopewise.estimators.reducers import REDUCER_CLASS_NAMES

BENCHMARK_DIRECTORY = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture(scope="session")
def simulate_index_model():
    """The function (model, n, p, seed) -> (x, y, true basis) that simulates the models of the AKIRE paper."""
    return run_path(BENCHMARK_DIRECTORY / "workloads.py")["simulate_index_model"]


@pytest.fixture(scope="session")
def reference_implementation():
    """The aggregate methods as unoptimized loops over rows."""
    return SimpleNamespace(**run_path(BENCHMARK_DIRECTORY / "reduction" / "literal.py"))


@pytest.fixture(scope="session")
def benchmark_datasets():
    """Loaders of real predictors, and simulators of responses with known directions."""
    return SimpleNamespace(**run_path(BENCHMARK_DIRECTORY / "reduction" / "tables.py"))


@pytest.fixture(scope="session", params=REDUCER_CLASS_NAMES.values())
def reducer_class(request):
    return getattr(sw, request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def quadratic_data(rng):
    """(x, y, direction) for a single index with both a trend and curvature, so that every method detects it."""
    x = rng.normal(size=(500, 5))
    direction = np.array([1, -1, 0, 0, 0.5]) / 1.5
    return x, (x @ direction + 1) ** 2 + 0.3 * rng.normal(size=500), direction
