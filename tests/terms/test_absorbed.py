"""Absorbed effects: the fast paths against dense formulas, and the results for individual groups."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy.linalg import block_diag

import slopewise as sw
from slopewise.data.distinct import DistinctValues
from slopewise.fitting.group_sums import GroupSumsAccumulator
from slopewise.fitting.preparation import prepare_training_data
from slopewise.linalg import absorption
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.groups import Grouping
from slopewise.terms.linear import Linear


def simulate_panel(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    level_counts = {"a": 40, "b": 9, "c": 4}
    data = pd.DataFrame({name: rng.integers(count, size=row_count) for name, count in level_counts.items()})
    effects = sum(rng.normal(size=40)[data[name]] for name in "abc")
    data["x"] = rng.normal(size=row_count) + effects / 2
    return data, 0.7 * data["x"] + effects + rng.normal(size=row_count)


def build_dense_effect_design(grouping, x):
    indicators = np.eye(grouping.level_count)[grouping.get_level_codes(x)]
    return (indicators[:, :, None] * grouping.build_effect_design(x)[:, None]).reshape(len(x), -1)


def build_dense_prior_precision(grouping, prior_sd):
    precisions = np.full(grouping.effects_per_level, 1 / prior_sd**2)
    if grouping.is_fixed:
        precisions[0] = 1e-9
    return np.kron(np.eye(grouping.level_count), np.diag(precisions))


@pytest.mark.parametrize("max_direct_effects", [0, 1500])
@pytest.mark.parametrize("is_fixed", [(True, True, True), (False, True, False), (False, False, False)])
def test_absorption_matches_dense_schur_complement(is_fixed, max_direct_effects, monkeypatch):
    monkeypatch.setattr(absorption, "MAX_DIRECT_SOLVE_EFFECTS", max_direct_effects)
    data, y = simulate_panel()
    rng = np.random.default_rng(1)
    x = data.to_numpy(float)
    sqrt_weights = rng.uniform(0.5, 2, len(y))
    prior_sd = 0.6
    main_effects = {3: Linear.from_data(DistinctValues.from_array(x[:, 3]), 0, None)}
    groupings = [
        Grouping(j, is_fixed[j], curve_predictors, data.iloc[:, j].max() + 1).with_main_effects(main_effects)
        for j, curve_predictors in enumerate([(3,), (3,), ()])
    ]
    augmented = np.column_stack([np.ones(len(y)), rng.normal(size=(len(y), 2)), y]) * sqrt_weights[:, None]

    def accumulate_rows(rows):
        design = BlockSparseDesign.from_matrix(augmented[rows, :-1])
        response = augmented[rows, -1].copy()
        return GroupSumsAccumulator.from_rows(groupings, x[rows], sqrt_weights[rows], design, response)

    accumulator = accumulate_rows(slice(0, None, 2)) + accumulate_rows(slice(1, None, 2))
    prior_factors = [np.eye(grouping.effects_per_level) * prior_sd for grouping in groupings]
    actual = absorption.absorb_group_effects(accumulator.to_group_sums(), prior_factors, is_fixed)

    effect_design = np.hstack([build_dense_effect_design(grouping, x) for grouping in groupings])
    effect_design *= sqrt_weights[:, None]
    prior_precision = block_diag(*(build_dense_prior_precision(grouping, prior_sd) for grouping in groupings))
    posterior_precision = effect_design.T @ effect_design + prior_precision
    residualized = augmented - effect_design @ np.linalg.solve(posterior_precision, effect_design.T @ augmented)
    actual_gram = actual.gram
    if any(is_fixed):  # fixed effects also absorb the intercept
        intercept_row = actual.gram[:1]
        actual_gram = actual.gram - intercept_row.T @ intercept_row / intercept_row[0, 0]
    assert actual_gram == approx(augmented.T @ residualized, rel=1e-5, abs=1e-4)
    if max_direct_effects and not any(is_fixed):
        posterior_covariance = np.linalg.inv(posterior_precision)
        assert actual.level_covariances[0][3] == approx(posterior_covariance[6:8, 6:8])
        assert actual.level_covariances[2][-1, 0, 0] == approx(posterior_covariance[-1, -1])


def test_fixed_effects_match_dummy_variable_regression():
    data, y = simulate_panel()
    model = sw.SplineANOVA(terms=dict.fromkeys("abc", "fixed") | {"x": "linear"}).fit(data, y)
    design = pd.get_dummies(data, columns=list("abc")).to_numpy(float)
    coefficients = np.linalg.lstsq(design, y)[0]
    assert model.average_slope("x").estimate == approx(coefficients[0], rel=1e-7)
    assert model.predict(data) == approx(design @ coefficients, abs=1e-6)
    assert [row.wrt for row in model.tests()] == [("x",)]


@pytest.mark.parametrize("kind", ["linear", "smooth"])
def test_aliased_fixed_effects_leave_standard_error_and_aic_unchanged(kind):
    rng, pupil = np.random.default_rng(0), np.arange(200).repeat(2)
    data = pd.DataFrame({"x": rng.normal(size=400), "school": pupil // 2, "pupil": pupil, "pupil_alias": -pupil})
    y = data["x"] + rng.normal(size=400)
    expected, *aliased_models = (
        sw.SplineANOVA(terms=dict.fromkeys(factors, "fixed") | {"x": kind}).fit(data[["x", *factors]], y)
        for factors in (["pupil"], ["school", "pupil"], ["pupil", "pupil_alias", "school"])
    )
    for model in aliased_models:
        assert model.average_slope("x").se == approx(expected.average_slope("x").se, rel=1e-4)
        assert model.aic_ == approx(expected.aic_, rel=1e-5)


@pytest.mark.parametrize("row_count", [150, 150_000])
def test_absorbed_dof_match_rank_of_dummy_matrix(row_count):
    rng = np.random.default_rng(0)
    firm = rng.integers(60, size=row_count)
    factors = pd.DataFrame({"firm": firm, "region and year": firm % 4 * 10 + rng.integers(6, size=row_count)})
    data = factors.assign(x=np.where(firm == 7, np.nan, rng.normal(size=row_count)))
    training = prepare_training_data(
        data, rng.normal(size=row_count), "gaussian", terms=dict.fromkeys(factors, "fixed")
    )
    dummies = pd.get_dummies(factors[firm != 7].drop_duplicates().astype(str)).to_numpy(float)
    assert training.initial_noise.absorbed_dof + 1 == np.linalg.matrix_rank(dummies)


def test_high_cardinality_fixed_effects_add_no_basis_columns():
    rng, row_count = np.random.default_rng(0), 90_000
    data = pd.DataFrame(
        {"x": rng.random(row_count), "a": rng.integers(30_000, size=row_count), "b": rng.integers(3000, size=row_count)}
    )
    effects_a = rng.normal(size=30_000)[data["a"]]
    effects_b = rng.normal(size=3000)[data["b"]]
    y = np.sin(4 * data["x"]) + effects_a + effects_b + rng.normal(size=row_count)
    model = sw.SplineANOVA(terms={"a": "fixed", "b": "fixed"}).fit(data, y)
    curve = model.curve("x")
    assert model.model_.main_surface.basis.size < 100
    assert np.all((curve.lower < 4 * np.cos(4 * curve.x)) & (4 * np.cos(4 * curve.x) < curve.upper))


@pytest.mark.parametrize("kind", ["linear", "smooth", "category"])
def test_error_names_predictor_collinear_with_fixed_effects(kind):
    data, y = simulate_panel()
    data["age"] = data["a"] % 3 + data["b"] * (kind != "category")
    with pytest.raises(sw.InputError, match="effects of 'a' and 'b' absorb 'age'"):
        sw.SplineANOVA(terms={"a": "fixed", "b": "fixed", "age": kind}).fit(data, y)


def test_new_level_gets_population_curve_and_wider_prediction_interval():
    chicks = sw.example("chicks")
    model = sw.SplineANOVA(terms={("Time", "Chick"): "random"}).fit(chicks[["Time", "Chick"]], chicks["weight"])
    days = [2.5, 9, 17]
    new, known = (model.prediction({"Time": days, "Chick": chick}) for chick in ("unseen level", 7))
    assert new.estimate == approx(model.fitted_curve("Time", grid=days).estimate, abs=0.5) and new.extrapolated.all()
    assert np.all((new.new_upper - new.new_lower)[1:] > 3 * (known.new_upper - known.new_lower)[1:])


def test_group_curve_agrees_across_methods():
    chicks = sw.example("chicks")
    model = sw.SplineANOVA(terms={("Time", "Chick"): "random"}).fit(chicks[["Time", "Chick"]], chicks["weight"])
    days = [3.0, 11.0, 19.0]
    effects = model.random_effects()
    derivative = model.derivative("Time", at={"Time": days, "Chick": 7})
    for curve in model.curve("Time", at={"Chick": 7}, grid=days), model.curve("Time", by="Chick", grid=days)[7]:
        assert curve.estimate == approx(derivative.estimate) and curve.se == approx(derivative.se)
    random_curves = effects.curves["Time"]
    difference = model.predict({"Time": random_curves.x, "Chick": 7}) - model.predict(
        {"Time": random_curves.x, "Chick": 0}
    )
    assert random_curves.estimate[effects.levels.index(7)] == approx(difference)
    assert list(effects.variances) == ["constant", "curve along Time"] and effects.plot().get_xlabel() == "Time"


def test_estimands_of_absorbed_factors_raise_input_error():
    data, y = simulate_panel()
    model = sw.SplineANOVA(terms={"a": "fixed", "b": "random"}).fit(data, y)
    for call_method, message in [
        (lambda: model.average_slope("a"), "absorbed"),
        (lambda: model.test("b"), r"random_effects\('b'\)"),
        (lambda: model.average_slope("x", by="b"), "by assumption"),
        (lambda: model.random_effects("a"), "'b'"),
    ]:
        with pytest.raises(sw.InputError, match=message):
            call_method()


def test_large_integer_labels_remain_distinct_levels():
    data, y = simulate_panel()
    large_labels = pl.DataFrame({"x": data["x"].to_numpy(), "a": data["a"].to_numpy() + 2**60})
    expected = sw.SplineANOVA(terms={"a": "fixed"}).fit(data[["x", "a"]], y.to_numpy())
    actual = sw.SplineANOVA(terms={"a": "fixed"}).fit(large_labels, y.to_numpy())
    assert actual.predict(large_labels) == approx(expected.predict(data))


def test_clustering_by_random_factor_preserves_between_group_standard_error():
    rng, group = np.random.default_rng(0), np.arange(4000) // 4
    data = pd.DataFrame({"x": rng.normal(size=1000)[group], "g": group})
    y = 0.5 * rng.normal(size=1000)[group] + rng.normal(size=4000)
    model = sw.SplineANOVA(terms={"x": "linear", "g": "random"})
    unclustered, clustered = (model.fit(data, y, clusters=clusters).average_slope("x").se for clusters in (None, "g"))
    assert clustered == approx(unclustered, rel=0.06)


def test_confidence_interval_allows_for_covariance_of_nested_effects():
    rng, pupil = np.random.default_rng(0), np.arange(3000) // 50
    data = pd.DataFrame({"x": rng.random(3000), "school": pupil // 2, "pupil": pupil})
    y = rng.normal(size=30)[pupil // 2] + rng.normal(size=60)[pupil] + rng.normal(size=3000)
    prediction = sw.SplineANOVA(terms={"x": "linear", "school": "random", "pupil": "random"}).fit(data, y).prediction()
    assert 1 < np.mean(prediction.upper - prediction.lower) / (2 * 1.96 / 50**0.5) < 1.35


def test_poisson_fixed_effects_predict_new_level_and_level_without_events():
    rng, unit = np.random.default_rng(0), np.arange(240) // 4
    data = pd.DataFrame({"x": rng.random(240), "unit": unit})
    y = rng.poisson(np.exp(1.5 + rng.normal(size=60)[unit])) * (unit > 0)
    model = sw.SplineANOVA(family="poisson", terms={"x": "linear", "unit": "fixed"}).fit(data, y)
    assert model.predict(data.assign(unit=-1)).mean() == approx(y.mean(), rel=1e-3)
    assert 0.5 < model.prediction(data[:1]).upper[0] < 2


def test_time_column_with_fixed_effects_can_be_given_by_name_or_values():
    data, y = simulate_panel()
    model = sw.SplineANOVA(terms={"x": "linear", "a": "fixed"})
    se_by_name, se_by_values = (
        model.fit(data[["x", "a"]], y, time=time).average_slope("x").se for time in ("a", data["a"])
    )
    assert se_by_name == approx(se_by_values)
