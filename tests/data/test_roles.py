"""Columns of X that other arguments of `fit` name."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import slopewise as sw
from slopewise.fitting.preparation import prepare_training_data

CONVERTERS = {
    "pandas": lambda frame: frame,
    "dict": lambda frame: dict(frame.items()),
    "polars": pl.from_pandas,
    "polars-lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 200))
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=200), "z": z})


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_named_response_is_not_a_predictor(frame, convert):
    model, expected = sw.SplineANOVA().fit(convert(frame), "y"), sw.SplineANOVA().fit(frame[["x", "z"]], frame.y)
    assert str(model) == str(expected)
    assert list(model.feature_names_in_) == ["x", "z"]
    assert_allclose(model.predict(convert(frame)), expected.predict(frame[["x", "z"]]))
    assert model.score(convert(frame), "y") == pytest.approx(expected.score(frame, frame.y))


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("max_rows", [100, None])
def test_reducer_takes_a_named_response(frame, convert, max_rows):
    model = sw.SIR(1, max_rows=max_rows).fit(convert(frame), "y")
    expected = sw.SIR(1, max_rows=max_rows).fit(frame[["x", "z"]], frame.y)
    assert model.predictors_ == ("x", "z")
    assert_allclose(model.transform(convert(frame)), expected.transform(frame))


@pytest.mark.parametrize("estimator", [sw.KernelANOVA(1), sw.IndexModel(sw.SIR(1))], ids=["kernel", "index"])
def test_other_regressions_take_a_named_response(frame, estimator):
    assert list(estimator.fit(frame, "y").feature_names_in_) == ["x", "z"]


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_columns_in_other_roles_stay_predictors(frame, convert):
    counts = frame.assign(y=frame.index % 5, w=1 + frame.z, e=2 + frame.z, id=frame.index % 20)
    training = prepare_training_data(convert(counts), "y", "poisson", weight="w", exposure="e", cluster="id", time="z")
    assert training.names == ["x", "z", "w", "e", "id"]
    assert len(np.unique(training.rows.collect_rows().cluster)) == 20


def test_named_survival_time_and_event_are_not_predictors(frame):
    survival = frame.assign(y=np.exp(frame.y), status=frame.index % 3 > 0)
    assert prepare_training_data(survival, "y", "cox", event="status").names == ["x", "z"]


def test_invalid_column_names_are_reported(frame):
    with pytest.raises(sw.InputError, match="Did you mean 'y'"):
        sw.SplineANOVA().fit(frame, "Y")
    with pytest.raises(sw.InputError, match="X has none"):
        sw.SplineANOVA().fit(frame.to_numpy(), "y")
    with pytest.raises(sw.InputError, match="at least one predictor"):
        sw.SplineANOVA().fit(frame[["y"]], "y")
    with pytest.raises(sw.InputError, match="'y' is the response"):
        sw.SplineANOVA(terms={"y": "linear"}).fit(frame, "y")


@pytest.mark.parametrize("estimator", [sw.SplineANOVA(), sw.SIR(1)], ids=["spline", "reducer"])
def test_separate_lazy_queries_are_rejected(frame, estimator):
    query = pl.from_pandas(frame).lazy().group_by("z").mean()
    with pytest.raises(sw.InputError, match="separate lazy queries"):
        estimator.fit(query.select("x"), query.select("y"))
