"""Each kind of term: its defining behavior, and its compatibility with families, storage and Dask."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.base import clone

import slopewise as sw


def simulate_data(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": 0.2 + rng.random(row_count), "z": rng.random(row_count), "unit": rng.integers(25, size=row_count)}
    )
    data["arm"] = rng.choice(["a", "b"], row_count)
    unit_effects = rng.normal(size=25)[data["unit"]] / 3
    errors = rng.normal(size=row_count) / 4
    return data, np.sin(2 * data["x"]) + 0.5 * data["z"] + unit_effects + errors


TERMS = {
    **{kind: {"x": kind} for kind in ("linear", "log", "smooth(3)", "cyclic(1)", "seasonal(0.25)")},
    **{kind: {"x": kind} for kind in ("increasing", "decreasing", "convex", "concave")},
    "spatial": {("x", "z"): "spatial"},
    "category": {"unit": "category"},
    "fixed": {"unit": "fixed"},
    "random": {"unit": "random"},
    "curves": {("x", "unit"): "random"},
    "fixed with curves": {("x", "unit"): "random", "unit": "fixed"},
}
parametrize_terms = pytest.mark.parametrize("terms", TERMS.values(), ids=TERMS)


def collect_estimates(model, rows):
    slope = model.derivative("x", at=rows)
    prediction = model.prediction(rows)
    band = model.curve("x").upper[::40]
    arrays = [model.predict(rows), slope.estimate, slope.se, prediction.upper, prediction.new_upper, band]
    return [*np.concatenate(arrays), model.average_slope("x").se, *model.tests().p_value]


@parametrize_terms
def test_derivative_matches_finite_difference_of_predictions(terms):
    data, y = simulate_data()
    model = sw.SplineANOVA(1, terms=terms).fit(data, y)
    rows = data[:30]
    before, after = [model.predict(rows.assign(x=rows["x"] + step)) for step in (-1e-6, 1e-6)]
    slope = model.derivative("x", at=rows).estimate
    if "seasonal" in str(terms):  # the derivative in x is that of the trend, without the seasonal component
        slope += model.derivative("x (cycle of 0.25)", at=rows).estimate
    assert slope == approx((after - before) / 2e-6, abs=2e-3)
    assert model.contributions(rows).sum(axis=1).to_numpy() == approx(model.predict(rows))


@parametrize_terms
def test_loaded_model_reproduces_estimates_and_report_renders(terms, tmp_path):
    data, y = simulate_data()
    model = clone(sw.SplineANOVA(terms=terms)).fit(data, y, sample_weight=1 + data["z"], clusters=data.index % 60)
    sw.save(model, tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    assert collect_estimates(loaded, data[:5]) == approx(collect_estimates(model, data[:5]), rel=1e-9)
    assert str(loaded) == str(model) and loaded.terms == terms
    if any(kind in str(terms) for kind in ("spatial", "random", "seasonal", "convex")):
        sw.report(loaded if "convex" in str(terms) else model, tmp_path / "page.html")
        assert "<svg" in (tmp_path / "page.html").read_text(encoding="utf-8")


@parametrize_terms
@pytest.mark.parametrize("family", ["binomial", "negative-binomial", "gamma", "quantile", "cox"])
def test_term_supports_every_family_and_group_slopes(terms, family):
    data, eta = simulate_data()
    rng = np.random.default_rng(1)
    eta = 0.5 * eta + 1.5 * (data["arm"] == "b")
    positive_y = np.exp(eta) * rng.gamma(3, size=len(eta))
    discrete_y = {"binomial": rng.random(len(eta)) < expit(eta - 1), "negative-binomial": rng.poisson(positive_y)}
    y = discrete_y.get(family, positive_y)
    event = rng.random(len(eta)) < 0.8 if family == "cox" else None
    model = sw.SplineANOVA([("x", "arm")], family=family, terms=terms).fit(data, y, event=event)
    slopes = model.average_slope("x", by="arm")
    assert np.all(slopes.lower <= slopes.estimate) and np.all(slopes.estimate <= slopes.upper)
    assert model.test("arm").p_value < 1e-3 and (model.contrast("arm").estimate > 0) == (family != "cox")


@pytest.mark.parametrize("kind", ["log", "seasonal(0.25)", "spatial", "increasing", "fixed", "curves"])
def test_dask_fit_matches_in_memory_fit(kind):
    data, y = simulate_data(9000)
    partitioned = dd.from_pandas(data.assign(y=y), npartitions=3)
    memory_model = sw.SplineANOVA(1, terms=TERMS[kind]).fit(data, y)
    dask_model = sw.SplineANOVA(1, terms=TERMS[kind]).fit(partitioned[list(data)], partitioned["y"])
    expected, actual = memory_model.average_slope("x"), dask_model.average_slope("x")
    assert [actual.estimate, actual.se] == approx([expected.estimate, expected.se], rel=1e-3)
    assert dask_model.predict(partitioned[list(data)]).compute() == approx(memory_model.predict(data), abs=1e-4)


@parametrize_terms
def test_fit_is_invariant_to_row_order_and_response_unit(terms):
    data, y = simulate_data()
    permutation = np.random.default_rng(2).permutation(len(y))
    original = sw.SplineANOVA(terms=terms).fit(data, y)
    transformed = sw.SplineANOVA(terms=terms).fit(data.iloc[permutation], 1e6 * y.iloc[permutation])
    assert transformed.predict(data) / 1e6 == approx(original.predict(data), abs=1e-4)
    assert transformed.tests().p_value == approx(original.tests().p_value, rel=0.01, abs=1e-9)


def test_linear_terms_match_ols_despite_heteroscedasticity_and_outlier():
    data, y = simulate_data()
    y = y * np.exp(2 * data["z"]) + 50 * (data.index == 7)
    model = sw.SplineANOVA(terms={"x": "log", "z": "linear"}).fit(data[["x", "z"]], y)
    design = np.column_stack([np.ones(len(y)), np.log(data["x"]), data["z"]])
    _, log_coefficient, linear_coefficient = np.linalg.lstsq(design, y)[0]
    assert model.derivative("x", at={"x": [2, 50], "z": 0}).estimate == approx(log_coefficient / np.array([2, 50]))
    assert model.average_slope("z").estimate == approx(linear_coefficient) and model.terms_ == {("x",): 1, ("z",): 1}


def test_linear_term_supports_linearity_test():
    data, y = simulate_data()
    model = sw.SplineANOVA(terms={"x": "linear", "z": "linear"}).fit(data[["x", "z"]], y + 2 * data["x"] ** 3)
    assert model.test(("x", "x")).p_value < 1e-4 < 0.01 < model.test(("z", "z")).p_value


@pytest.mark.parametrize("max_dof", [1, 2, 4, 30])
def test_smooth_edf_do_not_exceed_max_dof(max_dof):
    rng = np.random.default_rng(0)
    x = rng.random((3000, 1))
    y = np.exp(4 * x[:, 0]) + np.sin(150 * x[:, 0]) + rng.normal(size=3000) / 50
    model = sw.SplineANOVA(terms={0: f"smooth({max_dof})"}).fit(x, y)
    assert min(max_dof, 3) - 0.1 < model.terms_[0,] <= max_dof


def test_cyclic_term_is_periodic_and_its_ranges_wrap_around():
    rng = np.random.default_rng(0)
    hour = rng.uniform(-48, 48, 600)
    y = np.sin(hour * np.pi / 12) + rng.normal(size=600) / 4
    model = sw.SplineANOVA(terms={"hour": "cyclic(24)"}).fit({"hour": hour % 24}, y)
    for wrt in "hour", ("hour", "hour"):
        boundary = model.derivative(wrt, at={"hour": [1e-7, 24 - 1e-7, 48]})
        assert boundary.estimate == approx(boundary.estimate[0], abs=1e-6) and not boundary.extrapolated.any()
    curve = model.curve("hour")
    ((start, stop),) = curve.rising
    assert 18 < start < 19.5 and 4.5 < stop < 6
    assert [(point.kind, round(point.estimate)) for point in curve.turning_points] == [("peak", 6), ("trough", 18)]


def test_seasonal_term_decomposes_date_into_trend_and_cycles():
    rng = np.random.default_rng(0)
    days = np.arange(1500)
    dates = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    y = days / 1000 - 3 * np.cos(2 * np.pi * days / 365.25) + (dates["day"].dt.day_of_week == 5) + rng.normal(size=1500)
    model = sw.SplineANOVA(terms={"day": "seasonal(year, week)"}).fit(dates, y)
    trend = model.average_slope("day")
    assert 0 < trend.lower < 0.001 < trend.upper and not model.curve("day").falling
    turning_points = model.curve("day (day of year)").turning_points
    assert [point.estimate for point in turning_points if point.kind == "peak"] == [approx(183, abs=8)]
    assert model.contrast("day (day of week)", values=(2, 5)).estimate == approx(1, abs=0.25)
    assert model.feature_names_in_.tolist() == ["day"]


def test_spatial_term_is_rotation_invariant_and_recovers_gradient():
    rng = np.random.default_rng(0)
    locations = rng.uniform(-1, 1, (1500, 2))
    errors = rng.normal(size=1500) / 10
    in_disk = np.hypot(*locations.T) < 1
    locations, errors = locations[in_disk], errors[in_disk]
    y = np.exp(-3 * np.sum((locations - 0.2) ** 2, axis=1)) + errors
    rotated = locations @ np.array([[0.8, 0.6], [-0.6, 0.8]])
    model, rotated_model = (sw.SplineANOVA(terms={(0, 1): "spatial"}).fit(X, y) for X in (locations, rotated))
    assert np.std(model.predict(locations) - rotated_model.predict(rotated)) < 0.005
    surface = model.pair_surface((0, 1))
    x, z = np.meshgrid(surface.x - 0.2, surface.y - 0.2, indexing="ij")
    error = surface.gradient + 6 * np.array([x, z]) * np.exp(-3 * (x**2 + z**2))
    assert np.sqrt(np.mean(error[:, np.hypot(x + 0.2, z + 0.2) < 0.9] ** 2)) < 0.1


def test_spatially_confounded_predictor_is_not_significant():
    rng = np.random.default_rng(0)
    locations = rng.random((500, 2))
    field = np.sin(5 * locations[:, 0]) * np.cos(4 * locations[:, 1])
    x, y = (field + noise_sd * rng.normal(size=500) for noise_sd in (0.2, 0.5))
    model = sw.SplineANOVA(terms={(0, 1): "spatial"}).fit(np.column_stack([locations, x]), y)
    assert model.test(2).p_value > 0.05 and not model.average_slope(2).excludes_zero


@pytest.mark.parametrize(
    "shape, order, sign", [("increasing", 1, 1), ("decreasing", 1, -1), ("convex", 2, 1), ("concave", 2, -1)]
)
def test_shape_constraint_holds_everywhere_when_data_violate_it(shape, order, sign):
    data, y = simulate_data()
    model = sw.SplineANOVA(terms={"x": shape}).fit(data[["x", "arm"]], y + np.sin(9 * data["x"]))
    grid = np.linspace(-1, 2, 3001)
    assert (sign * np.diff(model.predict({"x": grid, "arm": "a"}), order) > -1e-10).all()
    by_arm = model.curve(("x",) * order, by="arm")
    for result in model.curve(("x",) * order), model.derivative(("x",) * order), by_arm["a"], by_arm["b"]:
        assert (sign * np.array([result.lower, result.estimate, result.upper]) >= 0).all()
    monotone_curve = model.curve("x") if order == 2 else model.fitted_curve("x")
    assert (sign * np.diff([monotone_curve.lower, monotone_curve.upper]) >= 0).all()
    assert model.test("x", shape=shape).p_value < 1e-4


def test_shape_test_rejects_only_false_shape():
    data, y = simulate_data()
    model = sw.SplineANOVA().fit(data[["x", "z"]], y)
    assert min(model.test("z", shape="increasing").p_value, model.test("x", shape="concave").p_value) > 0.2
    assert model.test("z", shape="decreasing").p_value < 0.01


@pytest.mark.parametrize(
    "terms, interactions, message",
    [
        ({"x": "wiggly"}, "auto", "no kind of term 'wiggly'.*'linear'"),
        (["x"], "auto", "dictionary"),
        ({"xx": "log"}, "auto", "no column 'xx'. Did you mean 'x'"),
        ({"x": "cyclic"}, "auto", "needs its period"),
        ({"x": "cyclic(year)"}, "auto", "no dates"),
        ({"x": "smooth(0)"}, "auto", "1 or more"),
        ({"x": "linear(2)"}, "auto", "nothing in brackets"),
        ({"arm": "linear"}, "auto", "'arm' holds categories"),
        ({"x": "spatial"}, "auto", "two columns"),
        ({("arm", "x"): "random"}, "auto", r"\(number, group\)"),
        ({("x", "z"): "spatial", "x": "linear"}, "auto", "both spatial and linear"),
        ({"unit": "log"}, "auto", "'unit' is 0 in row 8 "),
        ({"unit": "cyclic(2)"}, "auto", "needs three"),
        ({"x": "random"}, "auto", "a level for each row"),
        ({"unit": "fixed"}, [("x", "unit")], "absorbed"),
        ({"x": "convex"}, [("x", "z")], "cannot be held"),
        ({"x": "convex", ("x", "unit"): "random"}, "auto", "would not be"),
    ],
)
def test_invalid_terms_raise_input_error_with_reason(terms, interactions, message):
    data, y = simulate_data()
    data.loc[:7, "unit"] = [1] * 7 + [0]
    with pytest.raises(sw.InputError, match=message):
        sw.SplineANOVA(interactions, terms=terms).fit(data, y)


def test_summary_reports_violated_shape_constraint():
    data, y = simulate_data()
    model = sw.SplineANOVA(terms={"x": "increasing"})
    summaries = [str(model.fit(data[["x"]], y + slope * data["x"])) for slope in (3, -3)]
    assert ["contradict" in summary for summary in summaries] == [False, True]


def test_step_that_moves_most_rows_out_of_range_is_flagged_extrapolated():
    data, y = simulate_data()
    model = sw.SplineANOVA().fit(data[["x"]], y)
    assert [model.contrast("x", step=step).extrapolated for step in (0.1, 100)] == [False, True]
