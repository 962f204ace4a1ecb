from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import slopewise as sw
from slopewise.covariance import selection
from slopewise.covariance.clustered import Cr1Estimator, Cr2Estimator
from slopewise.covariance.cox import CoxInformationEstimator, CoxSandwichEstimator
from slopewise.covariance.heteroscedastic import HeteroscedasticEstimator
from slopewise.covariance.model_based import ModelBasedEstimator
from slopewise.covariance.survey import SurveyEstimator
from slopewise.covariance.units import ClusterUnits, RowUnits, SerialUnits

ROW_COUNT = 300
LINEAR = {"terms": {"x": "linear"}}
COX = {"family": "cox"}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=ROW_COUNT)
    noise = rng.normal(size=ROW_COUNT)
    group = np.arange(ROW_COUNT) // 10
    columns = {
        "x": x,
        "y": x + noise,
        "group": group,
        "grouped_y": x + noise + rng.normal(size=30)[group],
        "serial_y": x + lfilter([1], [1, -0.7], noise),
        "binary_y": (x + noise > 0.5).astype(int),
        "duration": rng.exponential(np.exp(-x)),
        "event": rng.uniform(size=ROW_COUNT) < 0.8,
        "time": np.arange(ROW_COUNT),
        "weight": rng.lognormal(size=ROW_COUNT),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("options", "response", "columns", "estimator_class", "units_class"),
    [
        ({}, "y", {}, HeteroscedasticEstimator, RowUnits),
        ({}, "y", {"sample_weight": "weight"}, SurveyEstimator, RowUnits),
        ({"family": "binomial"}, "binary_y", {}, ModelBasedEstimator, RowUnits),
        ({}, "grouped_y", {"clusters": "group"}, Cr2Estimator, ClusterUnits),
        (LINEAR, "grouped_y", {"clusters": "group"}, Cr1Estimator, ClusterUnits),
        ({}, "serial_y", {"time": "time"}, Cr2Estimator, SerialUnits),
        (COX, "duration", {"event": "event"}, CoxInformationEstimator, RowUnits),
        (COX, "duration", {"event": "event", "sample_weight": "weight"}, CoxSandwichEstimator, RowUnits),
        (COX, "duration", {"event": "event", "clusters": "group"}, CoxSandwichEstimator, ClusterUnits),
    ],
)
def test_estimator_matches_error_structure(data, options, response, columns, estimator_class, units_class):
    arguments = {argument: data[column] for argument, column in columns.items()}
    model = sw.SplineANOVA(**options).fit(data[["x"]], data[response], **arguments)
    estimator = selection.get_covariance_estimator(model.model_.fit)
    assert type(estimator) is estimator_class
    assert type(estimator.units) is units_class


def test_tests_and_intervals_share_one_selection(data, monkeypatch):
    is_heteroscedastic = Mock(wraps=selection.is_heteroscedastic)
    monkeypatch.setattr(selection, "is_heteroscedastic", is_heteroscedastic)
    model = sw.SplineANOVA(terms={"x": "linear", "group": "random"}).fit(data[["x", "group"]], data.grouped_y)
    model.tests()
    model.average_slope("x")
    assert type(selection.get_covariance_estimator(model.model_.fit)) is ModelBasedEstimator
    is_heteroscedastic.assert_called_once()
