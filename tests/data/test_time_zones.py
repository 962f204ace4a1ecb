"""Calendar periods follow the local clock."""

import csv
import json
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import slopewise as sw
from slopewise.cli import main
from slopewise.cli.data import load_training_data
from slopewise.fitting.preparation import prepare_training_data
from slopewise.io.source import FileOptions

TERMS = {"t": "seasonal(day)"}


@pytest.fixture(scope="module")
def frame():
    """Hourly rows across the end of daylight saving time, with a peak at 08:00 in Sydney."""
    times = pd.date_range("2024-03-25", periods=600, freq="h", tz="Australia/Sydney")
    noise = 0.1 * np.random.default_rng(0).normal(size=len(times))
    return pd.DataFrame({"t": times, "y": np.cos(2 * np.pi * (times.hour - 8) / 24) + noise})


@pytest.fixture(scope="module")
def model(frame):
    return sw.SplineANOVA(terms=TERMS).fit(frame[["t"]], frame.y)


def get_local_days(times):
    return ((times.dt.tz_localize(None) - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)).to_numpy()


def test_daily_peak_is_at_the_local_hour(model):
    curve = model.fitted_curve("t (hour of day)")
    assert curve.x[curve.estimate.argmax()] == pytest.approx(8, abs=0.15)


CONVERTERS = {
    "pandas": lambda X: X,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dask": lambda X: dd.from_pandas(X, npartitions=3),
    "objects": lambda X: X.astype(object),
    "text": lambda X: X.astype(str),
    "dateutil": lambda X: X.assign(t=X.t.dt.tz_convert("dateutil/Australia/Sydney")),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("term", ["seasonal(day)", "seasonal(year, week)", "cyclic(day)"])
def test_calendar_periods_use_the_local_clock(frame, convert, term):
    x = prepare_training_data(convert(frame[["t"]]), frame.y, "gaussian", terms={"t": term}).rows.collect_rows().x
    assert_allclose(x[:, 0], get_local_days(frame.t), rtol=0, atol=1e-9)


@pytest.mark.parametrize("term", ["smooth", "cyclic(0.5175)"])
def test_other_terms_use_elapsed_time(frame, term):
    x = prepare_training_data(frame[["t"]], frame.y, "gaussian", terms={"t": term}).rows.collect_rows().x
    assert_allclose(np.diff(x[:, 0]), 1 / 24)


def test_equal_instants_in_different_zones_keep_their_own_clocks(frame):
    times = pd.concat([frame.t.astype(object), frame.t.dt.tz_convert("Europe/Paris").astype(object)])
    x = prepare_training_data({"t": times}, np.tile(frame.y, 2), "gaussian", terms=TERMS).rows.collect_rows().x
    assert_allclose(x[:, 1], [time.hour for time in times], atol=1e-6)


def test_new_rows_are_converted_to_the_training_zone(model, frame, tmp_path):
    sw.save(model, tmp_path / "model.sw")
    utc = frame.t.dt.tz_convert("UTC")
    for estimator in (model, sw.load(tmp_path / "model.sw")):
        for times in (utc, utc.astype(str), utc.astype(object), frame.t.dt.tz_localize(None)):
            assert_allclose(estimator.predict(pd.DataFrame({"t": times})), model.predict(frame), atol=1e-7)


def test_version_4_model_keeps_its_utc_predictions(frame, tmp_path):
    # Version 4 fitted zone-aware timestamps as their naive UTC values.
    utc = pd.DataFrame({"t": frame.t.dt.tz_convert("UTC").dt.tz_localize(None)})
    fitted = sw.SplineANOVA(terms=TERMS).fit(utc, frame.y)
    sw.save(fitted, tmp_path / "new.sw")
    with zipfile.ZipFile(tmp_path / "new.sw") as source, zipfile.ZipFile(tmp_path / "old.sw", "w") as target:
        manifest = json.loads(source.read("model.json")) | {"version": 4}
        for column in manifest["estimator"]["fitted"]["regression"]["predictors"]:
            del column["local_clock"], column["zone"]
        for name in source.namelist():
            target.writestr(name, json.dumps(manifest) if name == "model.json" else source.read(name))
    assert_allclose(sw.load(tmp_path / "old.sw").predict(frame), fitted.predict(utc))


WRITERS = {"csv": lambda frame, path: frame.to_csv(path, index=False), "parquet": pd.DataFrame.to_parquet}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_command_fits_and_predicts_on_the_local_clock(model, frame, write, tmp_path):
    data, model_path, output_path = (str(tmp_path / name) for name in ("data", "model.sw", "predictions.csv"))
    write(frame, data)
    assert main(["analyze", data, "--response", "y", "--term", "t=seasonal(day)", "--save", model_path]) == 0
    assert_allclose(sw.load(model_path).predict(frame), model.predict(frame), atol=1e-6)
    sw.save(model, model_path)
    write(frame.assign(t=frame.t.dt.tz_convert("America/New_York")), data)
    assert main(["predict", model_path, data, "--output", output_path]) == 0
    with open(output_path, newline="") as file:
        assert_allclose([float(row["prediction"]) for row in csv.DictReader(file)], model.predict(frame), atol=1e-6)


def test_offsets_are_kept_in_every_block_of_a_large_csv_file(frame, tmp_path, monkeypatch):
    monkeypatch.setattr("slopewise.io.delimited.SMALL_FILE_BYTES", 4000)
    monkeypatch.setattr("slopewise.io.delimited.HEAD_TAIL_BYTES", 2000)
    frame.to_csv(tmp_path / "data.csv", index=False)
    data = load_training_data(tmp_path / "data.csv", "y", "t", FileOptions(local_clock=("t",)))
    assert_allclose(data.predictors.to_matrix()[:, 0], get_local_days(frame.t), rtol=0, atol=1e-9)
