"""The behaviour that all reducers share."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

import slopewise as sw
from slopewise import vector_correlation


def test_scikit_learn_estimator_checks_pass(reducer_class):
    model = reducer_class(n_components=1)
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


def test_single_direction_and_dimension_are_recovered(reducer_class, quadratic_data):
    x, y, direction = quadratic_data
    model = reducer_class().fit(x, y)
    assert model.n_components_ == model.dimension_.chosen == 1
    assert vector_correlation(model.components_, direction) > 0.95


@settings(max_examples=3)
@given(seed=st.integers(0, 10_000), tied=st.booleans())
def test_scores_are_invariant_to_units_and_row_and_column_order(reducer_class, seed, tied):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, 4)) @ (np.eye(4) + 0.3)
    y = x[:, 0] + x[:, 1] ** 2 + 0.3 * rng.normal(size=150)
    y = np.round(y) if tied else y
    row_order = rng.permutation(150)
    column_order = rng.permutation(4)
    units = 10 ** rng.uniform(-6, 6, 4)
    transformed_x = ((x + 50) * units)[:, column_order]
    scores = reducer_class(2).fit(transformed_x[row_order], 1e5 * y[row_order] - 3).transform(transformed_x)
    np.testing.assert_allclose(scores, reducer_class(2).fit_transform(x, y), atol=1e-4)


def test_scores_have_identity_covariance_and_largest_loading_is_positive(reducer_class, quadratic_data):
    x, y, _ = quadratic_data
    model = reducer_class(2).fit(x * [1, 10, 1, 1, 100], y)
    scores = model.transform(x * [1, 10, 1, 1, 100])
    np.testing.assert_allclose(scores.T @ scores / len(x), np.eye(2), atol=1e-9)
    loadings = model.loadings(standardized=True).estimate
    assert (loadings.max(axis=1) == np.abs(loadings).max(axis=1)).all()


def test_constant_and_collinear_columns_get_zero_loadings(reducer_class, quadratic_data):
    x, y, _ = quadratic_data
    padded = np.column_stack([np.full(len(x), 0.1), x, x[:, 0] - 2 * x[:, 3]])
    model = reducer_class(1).fit(padded, y)
    assert model.kept_ == (1, 2, 3, 4, 5) and "0 and 6" in model.notes_[0]
    np.testing.assert_allclose(
        model.components_, np.pad(reducer_class(1).fit(x, y).components_, [(0, 0), (1, 1)]), atol=1e-6
    )


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"], ["middle", "low", "high"]])
def test_direction_is_recovered_from_class_labels(reducer_class, rng, labels):
    x = rng.normal(size=(1000, 4))
    class_indices = np.digitize(x[:, 0] + x[:, 1] + 0.3 * rng.normal(size=1000), [1, 2][: len(labels) - 1])
    assert vector_correlation(reducer_class(1).fit(x, np.array(labels)[class_indices]).components_, [1, 1, 0, 0]) > 0.93


def test_multivariate_response_gives_directions_of_all_columns(reducer_class, rng):
    x = rng.normal(size=(600, 5))
    y = (x[:, :2] + 1) ** 2 + 0.3 * rng.normal(size=(600, 2))
    assert vector_correlation(reducer_class(2).fit(x, y).components_, np.eye(5)[:2]) > 0.9


@pytest.mark.parametrize("reducer_class", [sw.SIR, sw.KIR, sw.CUME, sw.PIR])
def test_first_moment_methods_identify_one_direction_for_binary_response(reducer_class, quadratic_data):
    x, y, _ = quadratic_data
    with pytest.warns(UserWarning, match="only 1 of the 2"):
        assert reducer_class(2).fit(x, y > 1).components_.shape == (1, 5)
    assert reducer_class().fit(x, y > 1).n_components_ == 1


def test_incomplete_rows_are_dropped_in_fit_and_nan_in_transform(quadratic_data):
    x, y, _ = quadratic_data
    x[3, 1] = y[8] = np.nan
    model = sw.CentralSubspace(1).fit(x, y)
    assert (model.rows_used_, model.rows_dropped_) == (498, 2)
    assert np.flatnonzero(np.isnan(model.transform(x))).tolist() == [3]


def test_frame_columns_are_matched_by_name_and_categories_dummy_encoded(rng):
    frame = pd.DataFrame({"a": rng.normal(size=300), "site": rng.choice(list("pqr"), 300), "b": rng.normal(size=300)})
    y = frame.a + 2 * (frame.site == "r") + 0.1 * rng.normal(size=300)
    model = sw.CentralSubspace(1).set_output(transform="pandas").fit(frame, y)
    assert model.predictors_ == ("a", "site=q", "site=r", "b")
    assert vector_correlation(model.components_, [1, 0, 2, 0]) > 0.99
    pd.testing.assert_frame_equal(model.transform(frame[["b", "site", "a"]][5:7]), model.transform(frame)[5:7])


@pytest.mark.parametrize("reducer_class", [sw.AKIRE, sw.SIR, sw.CentralSubspace])
def test_results_are_independent_of_thread_count(reducer_class, quadratic_data):
    x, y, _ = quadratic_data
    serial, threaded = (reducer_class(max_components=2, n_jobs=n_jobs).fit(x[:250], y[:250]) for n_jobs in (1, 2))
    np.testing.assert_array_equal(serial.dimension_.criterion, threaded.dimension_.criterion)
    np.testing.assert_array_equal(serial.loadings(4).se, pickle.loads(pickle.dumps(threaded)).loadings(4).se)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sw.SIR(0), "n_components=0"),
        (sw.SIR(1.5), "an integer"),
        (sw.SIR(6), "more than the 5"),
        (sw.SIR(n_slices=1), "n_slices=1"),
        (sw.SIR(screen="yes"), "screen='yes'"),
        (sw.AKIRE(n_neighbors=500), "at most 499"),
        (sw.AKIRE(keep=0), "keep=0"),
        (sw.ContourRegression(share=1), "below 1"),
    ],
)
def test_invalid_parameters_are_rejected(model, message, quadratic_data):
    with pytest.raises(sw.InputError, match=message):
        model.fit(*quadratic_data[:2])


def test_invalid_data_are_rejected(quadratic_data):
    x, y, _ = quadratic_data
    for predictors, response, message in [
        (x, np.ones(500), "takes one value"),
        (np.ones_like(x), y, "Every predictor is constant"),
        (x[:5], y[:5], "needs 8 complete rows"),
        (x, y[:-1], "499 rows"),
        (x, np.where(y > 3, np.inf, y), "infinite"),
        (x, [f"id{i}" for i in range(500)], "500 levels"),
    ]:
        with pytest.raises(sw.InputError, match=message):
            sw.CentralSubspace().fit(predictors, response)


def test_response_with_permuted_index_is_rejected(reducer_class, quadratic_data):
    X, y = pd.DataFrame(quadratic_data[0][:60]), pd.Series(quadratic_data[1][:60])
    for shuffled in (y.sort_values(), pd.DataFrame({"a": y, "b": y**2}).sort_values("a")):
        with pytest.raises(sw.InputError, match="y has the predictors' index in another order"):
            reducer_class(1).fit(X, shuffled)
    reindexed_fit = reducer_class(1).fit(X, y.set_axis(y.index + 1000))
    np.testing.assert_array_equal(reindexed_fit.components_, reducer_class(1).fit(X, y).components_)


def test_near_collinearity_and_outlier_are_reported_in_notes(quadratic_data):
    x, y, _ = quadratic_data
    x[7, 3] = 9999
    notes = sw.SIR(1).fit(np.column_stack([x, (x[:, 0] + x[:, 1]).round(3)]), y).notes_
    assert "unstable: 0, 1 and 5" in notes[0] and "variance of 3" in notes[1]


def test_singular_resamples_give_finite_standard_errors(quadratic_data):
    x, y, _ = quadratic_data
    assert np.isfinite(sw.CentralSubspace(1).fit(x[:9], y[:9]).loadings(10).se).all()
