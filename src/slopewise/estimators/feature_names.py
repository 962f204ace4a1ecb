"""The attributes in which scikit-learn expects the columns that an estimator was fitted on."""

from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.base import BaseEstimator


def set_feature_attributes(estimator: BaseEstimator, names: Sequence[Hashable]) -> None:
    """Set `n_features_in_` and, if all `names` are strings, `feature_names_in_`, replacing those of an earlier fit."""
    estimator.n_features_in_ = len(names)
    if all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, dtype=object)
    elif hasattr(estimator, "feature_names_in_"):
        del estimator.feature_names_in_
