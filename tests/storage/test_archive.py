import io
import json
import re
import zipfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn

import slopewise as sw
from slopewise.estimators.reducers import REDUCER_CLASS_NAMES
from slopewise.storage.archive import VERSION

STORED_DIRECTORY = Path(__file__).parent / "stored"


def make_training_data(row_count=150):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "a": rng.random(row_count),
            "b": np.exp(rng.normal(size=row_count)),
            "g": rng.choice(["u", "v", "w"], row_count),
        }
    )
    return data, 3 + np.sin(4 * data.a) * (1 + (data.g == "v")) + 0.3 * np.log(data.b) + 0.2 * rng.normal(
        size=row_count
    )


REGRESSIONS = {
    "spline": lambda x, y: sw.SplineANOVA().fit(x, y),
    "binomial": lambda x, y: sw.SplineANOVA([("a", "g")], family="binomial").fit(x, y > 3.7),
    "kernel": lambda x, y: sw.KernelANOVA(interactions=1).fit(x[["a", "b"]][:40], y[:40]),
    "index": lambda x, y: sw.IndexModel(sw.SIR(1)).fit(x, y),
}
SINCE_VERSION_4 = {
    "cyclic": lambda x, y: sw.SplineANOVA(terms={"a": "cyclic(1)", "b": "log"}, family="gamma").fit(x, y),
    "shaped": lambda x, y: sw.SplineANOVA(terms={"b": "increasing", "g": "fixed"}).fit(x, y),
    "random": lambda x, y: sw.SplineANOVA(terms={"b": "linear", ("a", "g"): "random"}).fit(x, y),
    "quantile": lambda x, y: sw.SplineANOVA(family="quantile", quantile=0.8).fit(x, y),
    "cox": lambda x, y: sw.SplineANOVA(family="cox").fit(x, y, event=x.index % 4 > 0),
}
SINCE_VERSION_5 = {
    "small-levels": lambda x, y: sw.SplineANOVA(family="binomial", terms={"g": "fixed"}).fit(
        x.assign(g=np.where(x.index < 15, x.g, x.index // 5)), y + np.sin(7 * x.index) > 3.7
    ),
    "integrated": lambda x, y: sw.SplineANOVA(family="gamma", terms={"g": "random"}).fit(x, y),
    "clustered": lambda x, y: sw.SplineANOVA().fit(x, y, clusters=x.index // 25),
}
REGRESSIONS |= SINCE_VERSION_4 | SINCE_VERSION_5
STORED_FILES = [
    (version, name)
    for version in range(1, VERSION + 1)
    for name in [*REGRESSIONS, "reducer"]
    if version >= (5 if name in SINCE_VERSION_5 else 4 if name in SINCE_VERSION_4 else 1)
]


def compute_reference_values(model):
    """Compute the results that a loaded model must reproduce, as a flat list of numbers."""
    rows = make_training_data()[0][:5]
    if not hasattr(model, "predict"):
        return [*model.transform(rows).ravel(), *model.loadings().estimate.ravel()]
    slope, curve = model.derivative("b", at=rows), model.curve("a")
    arrays = [model.predict(rows), slope.estimate, slope.lower, curve.x[::40], curve.upper[::40], model.tests().q_value]
    return [
        *np.concatenate(arrays),
        model.fitted_curve("b").lower[9],
        model.average_slope("a").se,
        model.test("a").p_value,
    ]


@pytest.mark.parametrize("fit", REGRESSIONS.values(), ids=REGRESSIONS)
def test_regression_results_survive_round_trip(fit, tmp_path):
    model = fit(*make_training_data())
    sw.save(model, tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    assert compute_reference_values(loaded) == pytest.approx(compute_reference_values(model), rel=1e-10)
    assert str(loaded) == str(model) and loaded.get_params().keys() == model.get_params().keys()
    sw.save(loaded, tmp_path / "again.sw")
    assert compute_reference_values(sw.load(tmp_path / "again.sw")) == pytest.approx(
        compute_reference_values(model), rel=1e-10
    )
    for estimator in (model, loaded):
        joblib.dump(estimator, tmp_path / "model.joblib")
        assert compute_reference_values(joblib.load(tmp_path / "model.joblib")) == pytest.approx(
            compute_reference_values(model), rel=1e-10
        )


@pytest.mark.parametrize("name", REDUCER_CLASS_NAMES.values())
def test_reducer_results_survive_round_trip(name, tmp_path):
    model = getattr(sw, name)(1).fit(*make_training_data())
    sw.save(model, tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    assert compute_reference_values(loaded) == compute_reference_values(model) and str(loaded) == str(model)
    with pytest.raises(sw.InputError, match="training rows"):
        loaded.tests()


@pytest.mark.parametrize(("version", "name"), STORED_FILES)
def test_file_of_each_version_reproduces_recorded_results(version, name):
    expected = json.loads((STORED_DIRECTORY / f"v{version}" / "answers.json").read_text())[name]
    assert compute_reference_values(sw.load(STORED_DIRECTORY / f"v{version}" / f"{name}.sw")) == pytest.approx(
        expected, rel=1e-5
    )


def test_file_contains_no_training_rows(tmp_path):
    x, y = make_training_data(20_000)
    sw.save(sw.SplineANOVA().fit(x, y), tmp_path / "model.sw")
    with zipfile.ZipFile(tmp_path / "model.sw") as archive:
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy")]
    assert not any(np.isin(y, array).any() or np.isin(x.a, array).sum() > 200 for array in arrays)
    with pytest.raises(sw.InputError, match="training rows.*at="):
        sw.load(tmp_path / "model.sw").derivative("a")


def test_dates_and_interval_levels_survive_round_trip(tmp_path):
    x, y = make_training_data()
    x = x.assign(g=pd.cut(x.b, 3), b=pd.Timestamp("2020-01-01") + pd.to_timedelta(x.b, "D"))
    model = sw.SplineANOVA().fit(x, y)
    sw.save(model, tmp_path / "model.sw")
    np.testing.assert_allclose(sw.load(tmp_path / "model.sw").predict(x), model.predict(x))


def write_modified_archive(path, modify, source_name="v1/spline.sw"):
    """Copy a stored archive to `path`, replacing each member by `modify(name, content)`. None omits the member."""
    with zipfile.ZipFile(STORED_DIRECTORY / source_name) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if (content := modify(name, source.read(name))) is not None:
                target.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["spline", "index", "reducer"])
def test_missing_or_replaced_array_is_detected(name, tmp_path):
    def replace_member(target_name, replacement, member_name, content):
        return replacement if member_name == target_name else content

    source_name = f"v{VERSION}/{name}.sw"
    with zipfile.ZipFile(STORED_DIRECTORY / source_name) as archive:
        members = {member_name: archive.read(member_name) for member_name in archive.namelist()}
    for member_name, content in members.items():
        other_array = next(other for key, other in members.items() if other != content and key.endswith(".npy"))
        for replacement in (None, other_array):
            modify = partial(replace_member, member_name, replacement)
            with pytest.raises(sw.InputError, match="damaged"):
                sw.load(write_modified_archive(tmp_path / "bad.sw", modify, source_name))


@pytest.mark.parametrize("version", [1, VERSION])
@pytest.mark.parametrize("key", ["coefficients", "knots", "quantiles", "p_values", "rows_used"])
def test_missing_key_is_detected(version, key, tmp_path):
    path = write_modified_archive(
        tmp_path / "bad.sw", lambda _, content: content.replace(f'"{key}"'.encode(), b'"x"'), f"v{version}/spline.sw"
    )
    with pytest.raises(sw.InputError, match="damaged"):
        sw.load(path)


def test_wrong_coefficient_count_in_version_1_file_is_detected(tmp_path):
    def redirect_coefficients(name, content):
        return re.sub(rb'"coefficients": {"array": \d+', b'"coefficients": {"array": 0', content)

    with pytest.raises(sw.InputError, match="damaged"):
        sw.load(write_modified_archive(tmp_path / "bad.sw", redirect_coefficients))


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_loading_does_not_depend_on_current_product_order(version, monkeypatch):
    expected = compute_reference_values(sw.load(STORED_DIRECTORY / f"v{version}" / "spline.sw"))
    monkeypatch.setattr("slopewise.terms.interaction.build_hyperbolic_cross", None)
    assert compute_reference_values(sw.load(STORED_DIRECTORY / f"v{version}" / "spline.sw")) == expected


def test_version_1_file_can_be_saved_in_current_format(tmp_path):
    for path in STORED_DIRECTORY.glob("v1/*.sw"):
        old_model = sw.load(path)
        sw.save(old_model, tmp_path / "new.sw")
        assert compute_reference_values(sw.load(tmp_path / "new.sw")) == compute_reference_values(old_model)


def test_estimator_with_metadata_request_can_be_saved(tmp_path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = sw.SplineANOVA(1).set_fit_request(sample_weight=True).fit(*make_training_data())
    sw.save(model, tmp_path / "model.sw")
    assert compute_reference_values(sw.load(tmp_path / "model.sw")) == pytest.approx(
        compute_reference_values(model), rel=1e-10
    )


def test_loaded_slopes_by_group_match_fitted_model_or_raise(tmp_path):
    x, y = make_training_data()
    model = sw.SplineANOVA().fit(x, y)
    expected = model.average_slope("a", by="g")
    sw.save(model, tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    assert str(loaded.average_slope("a", by="g", subset=x)) == str(expected)
    for model in (loaded, sw.load(STORED_DIRECTORY / "v1" / "spline.sw")):
        with pytest.raises(sw.InputError, match="fit of their own"):
            model.average_slope("b", by="g", subset=x)


def test_newer_format_version_raises_upgrade_error(tmp_path):
    path = write_modified_archive(
        tmp_path / "new.sw", lambda name, content: content.replace(b'"version": 1', b'"version": 99')
    )
    with pytest.raises(sw.InputError, match="version 99.*Upgrade"):
        sw.load(path)


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[: len(data) // 2], lambda data: data[:900] + b"x" + data[901:], lambda data: b""]
)
def test_corrupt_zip_file_is_detected(corrupt, tmp_path):
    (tmp_path / "bad.sw").write_bytes(corrupt((STORED_DIRECTORY / "v1" / "spline.sw").read_bytes()))
    with pytest.raises(sw.InputError, match="damaged"):
        sw.load(tmp_path / "bad.sw")


def test_pickles_and_unknown_classes_are_rejected(tmp_path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object))
    for modify in (
        lambda name, content: pickled.getvalue() if name == "0.npy" else content,
        lambda _, content: content.replace(b'"SplineANOVA"', b'"InputError"'),
    ):
        with pytest.raises(sw.InputError, match="damaged"):
            sw.load(write_modified_archive(tmp_path / "bad.sw", modify))


def test_interrupted_save_preserves_existing_file(tmp_path, monkeypatch):
    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    (tmp_path / "model.sw").write_text("old")
    monkeypatch.setattr(np, "save", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        sw.save(sw.SIR(1).fit(*make_training_data()), tmp_path / "model.sw")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_unfitted_estimator_is_rejected(tmp_path):
    with pytest.raises(sw.InputError, match="after fit"):
        sw.save(sw.SplineANOVA(), tmp_path / "model.sw")
