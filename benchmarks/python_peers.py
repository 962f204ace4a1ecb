"""Time a fit and one slope with each Python peer: in this process, or in a child if it has no Python 3.15 build."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy import gamfit

from benchmarks.isolated_peers import time_fit_and_slope
from benchmarks.peers import build_mgcv_formula, run_isolated_peer


def fit_gamfit(x, y, interactions):
    """Fit gamfit with mgcv's formula, and return the prediction function."""

    def to_columns(rows):
        return {f"x{index}": column for index, column in enumerate(rows.T)}

    with warnings.catch_warnings(action="ignore"):
        model = gamfit.fit(to_columns(x) | {"y": y}, build_mgcv_formula(x.shape[1], interactions))
    return lambda rows: model.predict(to_columns(rows))


@dataclass(frozen=True)
class PythonPeer:
    """A Python package that fits additive models.

    Above `max_row_count` it takes minutes and is far from the fastest peer. `fit_in_process` is None for a peer that
    isolated_peers.py runs under its `name`.
    """

    name: str
    max_row_count: int
    max_interactions: int = 2
    fit_in_process: Callable | None = None

    def supports_problem(self, row_count, interactions):
        return row_count <= self.max_row_count and interactions <= self.max_interactions

    def time_slope(self, samples, interactions, point_count):
        """Return (median CPU seconds, each sample's slopes in the first predictor at its first `point_count` rows)."""
        if self.fit_in_process:
            return time_fit_and_slope(self.fit_in_process, samples, interactions, point_count)
        results = run_isolated_peer(
            self.name,
            x=np.stack([x for x, _ in samples]),
            y=np.stack([y for _, y in samples]),
            interactions=interactions,
            point_count=point_count,
        )
        return results["seconds"], list(results["slopes"])


PYTHON_PEERS = (
    PythonPeer("mgcv-rust", max_row_count=10**6, max_interactions=1),
    PythonPeer("gamrs", max_row_count=10**6, max_interactions=1),
    PythonPeer("pyGAM", max_row_count=10**4),
    PythonPeer("gamfit", max_row_count=10**4, fit_in_process=fit_gamfit),
)
