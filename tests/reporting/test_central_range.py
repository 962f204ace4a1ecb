"""The summary describes a curve between the 5th and 95th percentiles of the rows."""

from pathlib import Path

import numpy as np

import slopewise as sw
from slopewise.estimands.segments import find_monotone_segments


def test_segments_of_tied_data_span_the_rows_percentiles_before_and_after_saving(tmp_path: Path) -> None:
    rng = np.random.default_rng(0)
    x = rng.geometric(0.15, 2000).astype(float)
    model = sw.SplineANOVA().fit({"x": x}, -np.abs(x - 8) + rng.normal(size=len(x)))
    sw.save(model, tmp_path / "model.sw")
    for estimator in model, sw.load(tmp_path / "model.sw"):
        rise, fall = find_monotone_segments(estimator.model_, 0, 0.95)
        assert [rise.start, fall.stop] == np.quantile(x, [0.05, 0.95], method="nearest").tolist()
