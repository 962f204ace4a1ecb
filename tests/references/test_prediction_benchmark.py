"""The tables, splits and cache of the prediction benchmark. A stub replaces interpret's estimator."""

from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pytest

from benchmarks.misspecified.tables import TUNING as MISSPECIFIED_TUNING
from benchmarks.real import prediction


def test_held_out_tables_are_in_no_tuning_set() -> None:
    tuning_tables = [*prediction.TUNING.values(), *MISSPECIFIED_TUNING.values()]
    assert {table.dataset for table in prediction.HELD_OUT.values()}.isdisjoint(t.dataset for t in tuning_tables)


def test_split_partitions_the_rows_and_decodes_categories() -> None:
    split = prediction.split_table(prediction.TUNING["auto"], seed=0)
    assert sorted([*split.train_x.index, *split.test_x.index]) == list(range(392))
    assert len(split.test_y) == 78
    assert list(split.train_x.select_dtypes(exclude="number")) == ["origin"]


def test_ebm_is_refitted_only_for_new_rows_or_a_new_version(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    fitted_means = []

    class MeanRegressor:
        def __init__(self, n_jobs: int) -> None:
            assert n_jobs == 1

        def fit(self, x: pd.DataFrame, y: np.ndarray) -> Self:
            fitted_means.append(y.mean())
            return self

        def predict(self, x: pd.DataFrame) -> np.ndarray:
            return np.full(len(x), fitted_means[-1])

    # `setattr` would read the attribute, which resolves the lazy import of interpret.
    monkeypatch.setitem(vars(prediction), "ExplainableBoostingRegressor", MeanRegressor)
    monkeypatch.setattr(prediction, "EBM_CACHE_DIRECTORY", tmp_path / "ebm")
    monkeypatch.setattr(prediction, "version", lambda package: "1.0")
    split = prediction.split_table(prediction.TUNING["auto"], seed=0)
    np.testing.assert_array_equal(prediction.predict_with_ebm(split), prediction.predict_with_ebm(split))
    assert len(fitted_means) == 1
    prediction.predict_with_ebm(replace(split, train_y=split.train_y + 1))
    assert len(fitted_means) == 2
    monkeypatch.setattr(prediction, "version", lambda package: "1.1")
    prediction.predict_with_ebm(split)
    assert len(fitted_means) == 3
