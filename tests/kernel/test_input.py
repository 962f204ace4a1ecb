import numpy as np
import pandas as pd
import pytest

import slopewise as sw


@pytest.fixture
def frame(make_sample):
    x, y = make_sample()
    return pd.DataFrame(x, columns=["dose", "age", "size"], index=np.arange(len(y)) + 100), y


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"interactions": 0}, "interactions is 0"),
        ({"interactions": [("dose", "age")]}, "SplineANOVA"),
        ({"order": 2.5}, "order is 2.5"),
        ({"penalty": 0}, "above zero"),
        ({"penalty": "gcv"}, "'auto'"),
        ({"penalty": np.nan}, "above zero"),
        ({"penalty": 1e-30, "order": 5, "interactions": 1}, "larger penalty"),
        ({"bounds": [(0, 1)] * 2}, "each of the 3 columns"),
        ({"bounds": "range"}, "two numbers"),
        ({"bounds": [(0, 1), (0, 0.5), (0, 1)]}, "'age' runs from"),
        ({"bounds": (1, 0)}, "'dose' runs from"),
    ],
)
def test_invalid_parameter_is_named_in_error(frame, settings, message):
    with pytest.raises(sw.InputError, match=message):
        sw.KernelANOVA(**settings).fit(*frame)


def test_row_limit_error_recommends_spline_anova(make_sample):
    with pytest.raises(sw.InputError, match="at most 10,000. Use SplineANOVA"):
        sw.KernelANOVA().fit(*make_sample(10_001))


def test_categorical_predictor_is_named_in_error(frame):
    x, y = frame
    with pytest.raises(sw.InputError, match="categorical: 'site'. Use SplineANOVA"):
        sw.KernelANOVA().fit(x.assign(site=["a", "b"] * 40), y)


def test_unsupported_derivative_error_names_required_parameter(frame):
    model = sw.KernelANOVA(interactions=1).fit(*frame)
    for method in (model.derivative, model.curve, model.test, lambda wrt: model.test(wrt, "weighted-bootstrap")):
        with pytest.raises(sw.InputError, match="order=3"):
            method(("dose", "dose"))
        with pytest.raises(sw.InputError, match="Fit with interactions=2"):
            method(("dose", "age"))


def test_constant_column_is_excluded(frame):
    x, y = frame
    model = sw.KernelANOVA().fit(x.assign(batch=5.0)[["batch", *x]], y)
    assert model.derivative("age").estimate == pytest.approx(sw.KernelANOVA().fit(x, y).derivative("age").estimate)
    assert model.test("dose", "weighted-bootstrap", 20, 50).reject
    assert "batch is constant" in repr(model)
    with pytest.raises(sw.InputError, match="'batch' takes one value"):
        model.derivative("batch")


def test_collinear_columns_predict_but_have_no_slopes(frame):
    x, y = frame
    x = x.assign(total=x["age"] + x["size"])
    model = sw.KernelANOVA().fit(x, y)
    assert model.score(x, y) > 0.8
    assert np.isfinite(model.derivative("dose").se).all()
    with pytest.raises(sw.InputError, match="'age', 'size' and 'total' are collinear"):
        model.derivative("age")


def test_missing_values_drop_rows_but_keep_the_index(frame):
    x, y = frame
    x.loc[103, "age"], y[5] = np.nan, np.nan
    model = sw.KernelANOVA().fit(x, y)
    table = model.derivative("dose").to_frame()
    assert (model.rows_used_, model.rows_dropped_) == (78, 2)
    assert table.index.equals(x.index)
    assert table.index[table["se"].isna()].tolist() == [103, 105]


def test_average_slope_of_binary_predictor_is_its_difference(make_sample):
    x, y = make_sample(300)
    x[:, 2] = x[:, 2] > 0.5
    effect = sw.KernelANOVA().fit(x, y + 2 * x[:, 2]).average_slope(2)
    assert effect.lower < 2 < effect.upper < effect.lower + 0.3


def test_uncentered_response_adds_note(frame):
    x, y = frame
    assert "subtract the mean" in repr(sw.KernelANOVA().fit(x, y + 1000))
    assert "subtract the mean" not in repr(sw.KernelANOVA().fit(x, y))


def test_too_many_terms_give_estimates_but_no_intervals(make_sample):
    slope = sw.KernelANOVA().fit(*make_sample(120, 90)).derivative(0)
    assert np.isfinite(slope.estimate).all()
    with pytest.raises(sw.InputError, match="too many terms for intervals"):
        slope.to_frame()
