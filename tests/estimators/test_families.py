"""The gamma, Tweedie, negative binomial, quantile and Cox families, binary responses, and links."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.integrate import quad
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

import slopewise as sw
from slopewise.data.rows import Chunk
from slopewise.families import get_family
from slopewise.families.links import LINKS
from slopewise.inference.concordance import compute_concordance_index


def make_family_data(family, row_count=800, seed=0):
    """Return x, a response from `family` that depends on the first column, and any further arguments of `fit`."""
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, 2))
    mean = np.exp(np.sin(3 * x[:, 0]))
    y = {
        "gamma": mean * rng.gamma(3, 1 / 3, row_count),
        "tweedie": rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2),
        "negative-binomial": rng.poisson(mean * rng.gamma(2, 0.5, row_count)),
        "cox": rng.exponential(size=row_count) / mean,
    }.get(family, mean + (0.2 + x[:, 1]) * rng.normal(size=row_count))
    return x, y, {"event": rng.random(row_count) < 0.7} if family == "cox" else {}


DASK_FAMILIES = "gamma", "tweedie", "negative-binomial", "quantile"
TESTED_FAMILIES = *DASK_FAMILIES, "cox"


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_inverse_link_derivatives_match_finite_differences(link):
    eta = np.array([0.3, 0.9, 1.4])
    assert link(link.compute_mean(eta)) == approx(eta)
    for order in range(3):
        assert link.compute_mean(eta, order + 1) == approx(
            (link.compute_mean(eta + 1e-6, order) - link.compute_mean(eta - 1e-6, order)) / 2e-6, abs=1e-6
        )


@pytest.mark.parametrize("power, dispersion", [(1.1, 1.0), (1.5, 0.01), (1.7, 3.0)])
def test_tweedie_density_integrates_to_one(power, dispersion):
    tweedie = get_family("tweedie")
    family = type(tweedie)(tweedie.link, power=power, dispersion=dispersion)

    def compute_density(y):
        return np.exp(family.compute_log_density(np.array([1.3]), Chunk(None, np.array([y]), None), 1.0)[0])

    assert compute_density(0.0) + quad(compute_density, 0, 200, points=[0.01, 1, 1.3, 2, 5, 20], limit=200)[
        0
    ] == approx(1, abs=1e-4)


@pytest.mark.parametrize("family", TESTED_FAMILIES)
def test_family_recovers_the_curve_in_any_unit_and_row_order_and_survives_saving(family, tmp_path):
    x, y, fit_arguments = make_family_data(family, 2500)
    model = sw.SplineANOVA(family=family).fit(x, y, **fit_arguments)
    curve = model.curve(0, scale="link")
    truth = 3 * np.cos(3 * curve.x) * (np.exp(np.sin(3 * curve.x)) if family == "quantile" else 1)
    assert np.all((curve.lower < truth) & (truth < curve.upper)) and curve.rising and curve.falling
    assert model.test(0).p_value < 1e-6 and model.test(1).p_value > 0.01
    unit = 1 if family == "negative-binomial" else 1e-7
    reversed_arguments = {name: values[::-1] for name, values in fit_arguments.items()}
    rescaled = sw.SplineANOVA(family=family).fit(x[::-1] * 1e3, y[::-1] * unit, **reversed_arguments)
    assert rescaled.predict(x * 1e3) / (1 if family == "cox" else unit) == approx(model.predict(x), rel=1e-3, abs=1e-4)
    sw.save(model, tmp_path / "model.sw")
    loaded = sw.load(tmp_path / "model.sw")
    pd.testing.assert_frame_equal(loaded.prediction(x[:5]).to_frame(), model.prediction(x[:5]).to_frame())
    assert (
        str(loaded) == str(model) and loaded.score(x, y, **fit_arguments) == model.score(x, y, **fit_arguments) > 0.05
    )
    sw.report(model, tmp_path / "page.html")
    assert "The slope along x0" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("family", TESTED_FAMILIES)
def test_clustered_duplicate_rows_do_not_reduce_the_standard_error(family):
    x, y, fit_arguments = make_family_data(family, 300)
    terms = {0: "log", 1: "linear"}
    row_indices = np.arange(300).repeat(3)
    original = sw.SplineANOVA(family=family, terms=terms).fit(x, y, **fit_arguments).average_slope(1, scale="link")
    cluster_arguments = {name: values[row_indices] for name, values in fit_arguments.items()} | {
        "clusters": row_indices,
        "sample_weight": np.full(900, 5),
    }
    replicated = (
        sw.SplineANOVA(family=family, terms=terms)
        .fit(x[row_indices], y[row_indices], **cluster_arguments)
        .average_slope(1, scale="link")
    )
    assert replicated.se == approx(original.se, rel=0.2) and replicated.estimate == approx(
        original.estimate, abs=original.se / 4
    )


@pytest.mark.parametrize("family", DASK_FAMILIES)
def test_dask_fit_matches_in_memory_fit(family):
    x, y, _ = make_family_data(family, 9000)
    in_memory, from_dask = (
        sw.SplineANOVA(1, family=family).fit(*arguments) for arguments in ((x, y), (da.from_array(x, (3000, 2)), y))
    )
    assert from_dask.predict(x[:50]) == approx(in_memory.predict(x[:50]), rel=2e-3)


@pytest.mark.parametrize(
    "family, link",
    [
        ("gamma", "inverse"),
        ("gamma", "identity"),
        ("negative-binomial", "sqrt"),
        ("gaussian", "log"),
        ("tweedie", "identity"),
    ],
)
def test_non_default_link_recovers_the_mean(family, link):
    x, y, _ = make_family_data(family, 3000)
    model = sw.SplineANOVA(family=family, link=link).fit(x, y)
    assert np.sqrt(np.mean((model.predict(x) - np.exp(np.sin(3 * x[:, 0]))) ** 2)) < 0.12
    assert model.test(0).p_value < 1e-6


def test_median_is_robust_to_gross_outliers():
    rng = np.random.default_rng(0)
    x = rng.random((600, 1))
    y = np.sin(4 * x[:, 0]) + 0.2 * rng.standard_cauchy(600) + 1e4 * (rng.random(600) < 0.03)
    assert np.abs(sw.SplineANOVA(family="quantile").fit(x, y).predict(x) - np.sin(4 * x[:, 0])).max() < 0.2


def test_quantile_slopes_differ_only_for_predictors_of_the_scale():
    x, y, _ = make_family_data("quantile", 2000)
    model = sw.SplineANOVA(family="quantile", quantile=0.9).fit(x, y)
    assert np.mean(y < model.predict(x)) == approx(0.9, abs=0.01)
    location_slopes, scale_slopes = (model.average_slope(j, quantiles=(0.1, 0.9)) for j in (0, 1))
    assert location_slopes.p_value > 0.05 and scale_slopes.differences[0.9, 0.1].estimate == approx(2 * 1.2816, abs=0.5)
    assert scale_slopes[0.9].estimate == model.average_slope(1).estimate
    assert model.curve(1, quantiles=(0.1, 0.9)).p_value < 0.01


def test_concordance_matches_the_pairwise_formula():
    risk, time, event, weight = np.random.default_rng(0).integers([[5], [9], [2], [3]], size=(4, 60)) * 1.0
    is_comparable = (event[:, None] > 0) & ((time[:, None] < time) | (time[:, None] == time) & (event == 0))
    pair_weights = np.outer(weight, weight) * is_comparable
    assert compute_concordance_index(risk, time, event, weight) == approx(
        np.vdot(pair_weights, np.sign(risk[:, None] - risk) + 1) / 2 / pair_weights.sum()
    )


@pytest.mark.parametrize("levels", [["no", "yes"], ["yes", "no"]])
def test_a_binary_model_works_with_probability_scorers(levels):
    wells = sw.example("wells")
    x, y = wells[["arsenic", "distance"]], wells["switch"].astype(pd.CategoricalDtype(levels))
    folds = list(KFold(2, shuffle=True, random_state=0).split(x))
    scores = cross_validate(sw.SplineANOVA(family="binomial"), x, y, cv=folds, scoring=["neg_log_loss", "roc_auc"])
    train, test = folds[0]
    is_yes = wells["switch"] == "yes"
    probability = sw.SplineANOVA(family="binomial").fit(x.iloc[train], is_yes[train]).predict(x.iloc[test])
    assert scores["test_neg_log_loss"][0] == approx(-log_loss(is_yes[test], probability), rel=1e-4)
    assert scores["test_roc_auc"][0] == approx(roc_auc_score(is_yes[test], probability), rel=1e-3)
    assert not hasattr(sw.SplineANOVA(), "predict_proba")


def test_binary_model_is_a_regressor_since_it_predicts_probabilities():
    wells = sw.example("wells")
    model = sw.SplineANOVA(family="binomial")
    assert is_regressor(model) and not is_classifier(model)
    search = GridSearchCV(model, {"terms": [{"arsenic": "cyclic(1)"}, None]}, cv=2, error_score="raise")
    assert search.fit(wells[["arsenic"]], wells["switch"]).best_params_ == {"terms": None}


@pytest.mark.parametrize("family", ["gamma", "tweedie", "negative-binomial"])
def test_summary_suggests_the_lower_aic_family_for_a_skewed_response(family):
    x, y, _ = make_family_data(family, 2000)
    if family == "gamma":
        y = y**1.5
    gaussian = sw.SplineANOVA().fit(x, y)
    assert (
        f"the {family} family" in str(gaussian) and sw.SplineANOVA(family=family).fit(x, y).aic_ < gaussian.aic_ - 100
    )
    assert "family would" not in str(sw.SplineANOVA().fit(x, 20 + make_family_data("gaussian", 2000)[1]))


@pytest.mark.parametrize(
    "settings, value, fit_arguments, message",
    [
        ({"family": "gamma"}, 0, {}, "is 0 in row 8 .*'tweedie'"),
        ({"family": "tweedie"}, -2, {}, "is -2 in row 8 .*'gaussian'"),
        ({"family": "negative-binomial"}, -1, {}, "row 8 .*cannot be negative"),
        ({"family": "cox"}, -1, {"event": np.ones(800)}, "row 8 .*cannot be negative"),
        ({"family": "cox"}, 1, {}, "needs event"),
        ({"family": "cox"}, 1, {"event": np.arange(800) % 3}, "event is 2 in row 3 "),
        ({"family": "cox"}, 1, {"event": ["dead", "living"] * 400}, "Say which"),
        ({}, 1, {"event": np.ones(800)}, "family='cox'"),
        ({"quantile": 0.9}, 1, {}, "family='quantile'"),
        ({"family": "quantile", "quantile": 90}, 1, {}, "between 0 and 1"),
        ({"family": "gamma", "link": "logit"}, 1, {}, "no link 'logit'"),
    ],
)
def test_invalid_family_input_raises_with_the_row_and_the_remedy(settings, value, fit_arguments, message):
    x, y, _ = make_family_data("gamma")
    y[7] = value
    with pytest.raises(sw.InputError, match=message):
        sw.SplineANOVA(**settings).fit(x, y, **fit_arguments)


def test_cox_rejects_dask_before_computing_and_rejects_the_response_scale():
    x, y, fit_arguments = make_family_data("cox")
    with pytest.raises(sw.InputError, match="cannot use Dask"):
        sw.SplineANOVA(family="cox").fit(da.from_array(x).map_blocks(lambda _: 1 / 0, dtype=float), y, **fit_arguments)
    with pytest.raises(sw.InputError, match="only with scale='link'"):
        sw.SplineANOVA(family="cox").fit(x, y, **fit_arguments).average_slope(0, scale="response")


def test_summary_names_the_predictor_that_causes_separation():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(300), "arm": rng.choice(["a", "b"], 300)})
    y = rng.random(300) < data.x
    assert "no finite estimate" not in str(sw.SplineANOVA(1, family="binomial").fit(data, y))
    assert "values of arm the outcome" in str(sw.SplineANOVA(1, family="binomial").fit(data, y & (data.arm == "a")))


def test_zero_count_rows_do_not_lower_the_prediction_interval_of_a_high_proportion():
    age = np.linspace(9, 17, 25)
    events = np.random.default_rng(0).binomial(200, 1 / (1 + np.exp(-1.6 * (age - 13))))
    model = sw.SplineANOVA(family="binomial").fit(age[:, None], events, exposure=np.full(25, 200))
    assert (events == 0).sum() > 2 and model.prediction([[14.0]], exposure=1000).new_lower[0] > 0.7


def test_log_link_probability_is_clipped_at_one():
    rng = np.random.default_rng(0)
    x = rng.random((400, 1))
    model = sw.SplineANOVA(family="binomial", link="log", terms={0: "linear"})
    model.fit(x, rng.random(400) < np.exp(2 * x[:, 0] - 2.5))
    assert model.predict([[3.0]])[0] == model.prediction([[3.0]]).upper[0] == 1


def make_zero_inflated_data(row_count=1500):
    rng = np.random.default_rng(0)
    x = rng.random((row_count, 2))
    return x, (rng.random(row_count) < 0.25) * (1 + 2 * x[:, 0]) * rng.exponential(size=row_count)


def test_upper_quantile_of_a_zero_inflated_response_is_recovered():
    x, y = make_zero_inflated_data()
    fitted = sw.SplineANOVA(family="quantile", quantile=0.95).fit(x, y).predict(x)
    assert np.abs(fitted / (np.log(5) * (1 + 2 * x[:, 0])) - 1).mean() < 0.15


@pytest.mark.parametrize("level, message", [(0.5, r"is 0 in 7\d% .* above 0.7"), (0.999, "at least 5,000 rows")])
def test_inestimable_quantile_raises_input_error(level, message):
    with pytest.raises(sw.InputError, match=message):
        sw.SplineANOVA(family="quantile", quantile=level).fit(*make_zero_inflated_data())
