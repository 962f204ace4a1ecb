"""Serialize an estimator: its public class name, its parameters and any fitted attributes."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

import slopewise
from slopewise.estimators.feature_names import set_feature_attributes
from slopewise.results.subspace import Dimension
from slopewise.storage.bases import Record
from slopewise.storage.encoding import check_consistency
from slopewise.storage.regression import (
    deserialize_column,
    deserialize_regression,
    serialize_column,
    serialize_regression,
)

# The fitted attributes that are saved unchanged, keyed by their names without the trailing underscore.
_REGRESSION_ATTRIBUTES = {
    "SplineANOVA": ("terms",),
    "KernelANOVA": ("penalty", "bounds", "noise_variance"),
    "IndexModel": ("components", "n_components"),
}
_REDUCER_ATTRIBUTES = (
    "components",
    "n_components",
    "mean",
    "scale",
    "predictors",
    "support",
    "kept",
    "screened",
    "rows_used",
    "rows_dropped",
    "notes",
)


def find_estimator_class(name: str) -> Any:
    """Return the public estimator class called `name`, or None. A file can instantiate no other class."""
    candidate = getattr(slopewise, name) if name in slopewise.__all__ else None
    return candidate if isinstance(candidate, type) and issubclass(candidate, BaseEstimator) else None


def serialize_estimator(estimator: Any) -> Record:
    parameters = estimator.get_params(deep=False)
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None
    sub_estimators = {key: value for key, value in parameters.items() if isinstance(value, BaseEstimator)}
    return {
        "class": type(estimator).__name__,
        "settings": {key: value for key, value in parameters.items() if key not in sub_estimators},
        "parts": {key: serialize_estimator(sub_estimator) for key, sub_estimator in sub_estimators.items()},
        "fitted": _serialize_fitted_attributes(estimator) if hasattr(estimator, "n_features_in_") else None,
    }


def _serialize_fitted_attributes(estimator: Any) -> Record:
    class_name = type(estimator).__name__
    fitted = {key: getattr(estimator, f"{key}_") for key in _REGRESSION_ATTRIBUTES.get(class_name, _REDUCER_ATTRIBUTES)}
    if class_name in _REGRESSION_ATTRIBUTES:
        fitted["regression"] = serialize_regression(estimator.model_)
    else:
        fitted["columns"] = list(map(serialize_column, estimator.columns_))
        fitted["responses"] = list(map(serialize_column, estimator.responses_))
        dimension = estimator.dimension_
        fitted["dimension"] = dimension and {
            "rule": dimension.rule,
            "tried": dimension.dimensions,
            "criterion": dimension.criterion,
        }
    if class_name == "IndexModel":
        fitted["reducer"] = serialize_estimator(estimator.reducer_)
    return fitted


def deserialize_estimator(record: Record) -> Any:
    class_name, fitted = record["class"], record["fitted"]
    sub_estimators = {key: deserialize_estimator(entry) for key, entry in record["parts"].items()}
    estimator = find_estimator_class(class_name)(**record["settings"], **sub_estimators)
    if fitted is None:
        return estimator
    for key in _REGRESSION_ATTRIBUTES.get(class_name, _REDUCER_ATTRIBUTES):
        setattr(estimator, f"{key}_", fitted[key])
    if class_name == "IndexModel":
        estimator.reducer_ = deserialize_estimator(fitted["reducer"])
    if class_name in _REGRESSION_ATTRIBUTES:
        return estimator._set_fitted_model(deserialize_regression(fitted["regression"]))
    _restore_reducer_attributes(fitted, estimator)
    return estimator


def _restore_reducer_attributes(fitted: Record, reducer: Any) -> None:
    """Check the shapes in `fitted`, and set the attributes of `reducer` that are not saved unchanged."""
    component_count = fitted["n_components"]
    predictor_count = len(fitted["predictors"])
    support = fitted["support"]
    dimension = fitted["dimension"]
    check_consistency(fitted["components"].shape == (component_count, predictor_count))
    check_consistency(support.dtype == bool and fitted["mean"].shape == support.shape == (predictor_count,))
    check_consistency(fitted["scale"].shape == (support.sum(),))
    check_consistency(not dimension or dimension["tried"].shape == dimension["criterion"].shape)
    reducer.columns_ = tuple(map(deserialize_column, fitted["columns"]))
    reducer.responses_ = tuple(map(deserialize_column, fitted["responses"]))
    reducer.dimension_ = dimension and Dimension(
        dimension["rule"], dimension["tried"], dimension["criterion"], component_count
    )
    set_feature_attributes(reducer, [column.name for column in reducer.columns_])
