import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import slopewise as sw


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(400), "z": rng.random(400), "g": rng.choice(list("abc"), 400)})
    return data, 4 + np.sin(2 * np.pi * data.x) * (1 + data.z) + (data.g == "b") + 0.3 * rng.normal(size=400)


@pytest.fixture(scope="module", params=["gaussian", "binomial"])
def model(request, data):
    x, y = data
    if request.param == "binomial":
        y = np.random.default_rng(1).random(400) < expit(y - 4)
    return sw.SplineANOVA(family=request.param).fit(x, y)


def test_curve_equals_mean_over_rows(model, data):
    rows = data[0]
    grid = [0.2, 0.7]
    for wrt in ("x", ("x", "z")):
        expected = [model.derivative(wrt, at=rows.assign(x=x)).estimate.mean() for x in grid]
        np.testing.assert_allclose(model.curve(wrt, grid=grid).estimate, expected)
    expected = [model.derivative("z", at=rows.assign(x=x)).estimate.mean() for x in grid]
    np.testing.assert_allclose(model.curve("z", along="x", grid=grid).estimate, expected)
    expected = [model.predict(rows.assign(x=x, g="b")).mean() for x in grid]
    np.testing.assert_allclose(model.fitted_curve("x", at={"g": "b"}, grid=grid).estimate, expected)


def test_curve_at_fixed_values_equals_pointwise_derivative(model):
    curve = model.curve("x", at={"z": 0.3, "g": "c"})
    pointwise = model.derivative("x", at={"x": curve.x, "z": 0.3, "g": "c"})
    np.testing.assert_allclose([curve.estimate, curve.pointwise_upper], [pointwise.estimate, pointwise.upper])
    assert (curve.upper > curve.pointwise_upper).all()


def test_averages_over_a_subset_are_means_of_its_rows(model, data):
    rows = data[0]
    mask = rows.z > 0.5
    slopes = model.derivative("x").estimate
    for subset in (mask, rows[mask]):
        assert model.average_slope("x", subset=subset).estimate == pytest.approx(slopes[mask].mean())
    expected = (slopes * rows.x / model.predict(rows))[mask].mean()
    assert model.elasticity("x", subset=mask).estimate == pytest.approx(expected)


def test_average_slope_of_category_gives_level_differences(model, data):
    expected = np.mean(model.predict(data[0].assign(g="b")) - model.predict(data[0].assign(g="a")))
    assert model.average_slope("g").differences["b", "a"].estimate == pytest.approx(expected)
    with pytest.raises(sw.InputError, match="'g' holds 'd'"):
        model.average_slope("g", subset=data[0].assign(g="d"))


def test_band_locates_monotone_ranges_and_turning_points_of_sine(data):
    curve = sw.SplineANOVA().fit(*data).curve("x")
    assert [point.kind for point in curve.turning_points] == ["peak", "trough"]
    assert [point.estimate for point in curve.turning_points] == pytest.approx([0.25, 0.75], abs=0.03)
    assert len(curve.rising) == 2 and 0.25 < curve.falling[0][0] < 0.35 and 0.65 < curve.falling[0][1] < 0.75
    assert "It peaks at x 0.2" in str(curve)


def test_band_covers_steep_slope():
    covered = []
    for rng in map(np.random.default_rng, range(60)):
        x = rng.random((500, 1))
        curve = sw.SplineANOVA().fit(x, np.log(x[:, 0] + 0.05) + (0.1 + 0.4 * x[:, 0]) * rng.normal(size=500)).curve(0)
        covered.append(np.all(np.abs(curve.estimate - 1 / (curve.x + 0.05)) <= curve.upper - curve.estimate))
    assert np.mean(covered) >= 0.88


def test_elasticity_raises_when_fitted_values_approach_zero(data):
    with pytest.raises(sw.InputError, match="nears zero.*subset="):
        sw.SplineANOVA().fit(data[0], data[1] - 4).elasticity("x")


def test_surface_masks_cells_without_data(data):
    rows = data[0].assign(z=data[0].z * data[0].x)
    model = sw.SplineANOVA().fit(rows, data[1])
    surface = model.pair_surface(("x", "z"))
    assert surface.supported[-1, 0] and not surface.supported[0, -1]
    assert surface.estimate[30, 5] == pytest.approx(model.predict(rows.assign(x=surface.x[30], z=surface.y[5])).mean())


def test_plot_labels_escape_mathtext(data):
    name = r"$\frac{cost$ _x"
    model = sw.SplineANOVA().fit(data[0].rename(columns={"x": name}), data[1])
    results = (
        model.curve(name),
        model.fitted_curve(name),
        model.curve(name, by="g"),
        model.pair_surface((name, "z"), name),
    )
    for result in (*results, model.average_slope(name, by="g")):
        ax = result.plot(Figure().subplots())
        ax.figure.draw_without_rendering()
        assert name.replace("$", r"\$") in ax.get_xlabel() and len(result.to_frame())


def test_overshoot_at_discontinuity_is_not_a_significant_decrease():
    false_decrease_count = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.random((2000, 1))
        false_decrease_count += bool(
            sw.SplineANOVA().fit(x, 2.0 * (x[:, 0] > 0.5) + 0.3 * rng.normal(size=2000)).curve(0).falling
        )
    assert false_decrease_count <= 1


@pytest.mark.parametrize("sign", [1, -1])
def test_band_covers_square_root_effect_of_lognormal_predictor(sign):
    covered = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = np.exp(1.5 * rng.normal(size=1000))
        curve = sw.SplineANOVA().fit(7 + sign * x[:, None], np.sqrt(x) + 0.3 * rng.normal(size=1000)).curve(0)
        true_slope = sign * 0.5 / np.sqrt(sign * (curve.x - 7))
        covered += np.all((curve.lower <= true_slope) & (true_slope <= curve.upper))
    assert covered >= 18


def test_plot_crops_outlying_x_and_notes_it_in_label():
    rng = np.random.default_rng(0)
    x = np.append(rng.random(300), 50)
    model = sw.SplineANOVA().fit(x[:, None], np.sin(3 * x) + rng.normal(size=301))
    ax = model.fitted_curve(0).plot(Figure().subplots())
    assert ax.get_xlim()[1] < 1.1 and "out to 50.0" in ax.get_xlabel()


def test_y_limits_include_curve_whose_band_is_proportional_to_it():
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(size=(500, 1)))
    curve = sw.SplineANOVA(family="gamma", terms={0: "log"}).fit(x, x[:, 0] * rng.gamma(4, size=500)).fitted_curve(0)
    ax = curve.plot(Figure().subplots())
    assert ax.get_ylim()[1] > curve.estimate[curve.x <= ax.get_xlim()[1]].max()
