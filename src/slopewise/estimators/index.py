"""The multi-index regressor: a spline surface on estimated directions, with derivatives in the predictors."""

from typing import Any, Self

from sklearn.base import clone

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.data.columns import Column, Table
from slopewise.errors import InputError
from slopewise.estimators.reducers.base import Reducer
from slopewise.estimators.reducers.central import CentralSubspace
from slopewise.estimators.regression import BaseRegressor
from slopewise.estimators.spline import SplineANOVA
from slopewise.families import get_family
from slopewise.fitting.preparation import prepare_training_data
from slopewise.fitting.training import TrainingData
from slopewise.models.index import MultiIndexModel

# The reducer is fitted on at most this many chunks. The surface and the refinement of the directions use all rows.
_MAX_REDUCER_CHUNKS = 24


class IndexModel(BaseRegressor):
    """A reducer followed by a `SplineANOVA` on its directions, with derivatives in the original predictors.

    The directions are then refined by least squares on that surface. Intervals and tests allow for their error.

    Parameters
    ----------
    reducer : Reducer, default=None
        Any of the reducers, which gives the initial directions. None means `CentralSubspace()`.
    surface : SplineANOVA, default=None
        An estimator with the settings to use for the surface, such as its family. None means `SplineANOVA()`.

    Attributes
    ----------
    reducer_ : Reducer
        The fitted clone of `reducer`.
    components_ : ndarray of shape (n_components_, p)
        The refined directions.
    n_components_ : int
        The number of directions.
    rows_used_ : int
        The number of rows that were fitted.
    rows_dropped_ : int
        The number of rows that were dropped for a missing value, or a zero weight or exposure.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It is set only if all are strings.
    """

    def __init__(self, reducer: Reducer | None = None, surface: SplineANOVA | None = None) -> None:
        self.reducer = reducer
        self.surface = surface

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, clusters: Any = None, time: Any = None, exposure: Any = None
    ) -> Self:
        """Fit the directions and the surface to the rows that are complete in the columns used.

        The reducer only initializes the directions. It is given the predictors and the response, per unit of any
        `exposure`, and ignores `sample_weight`, `clusters` and `time`.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
            The predictors.
        y : array-like of shape (n_samples,), or str
            The response, or the name of a column of X, which is then not a predictor.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            The rows' weights, or the name of a column of X. Only relative weights matter.
        clusters : array-like of shape (n_samples,) or str, default=None
            Cluster labels, or the name of a column of X. Errors may be correlated within a cluster.
        time : array-like of shape (n_samples,) or str, default=None
            The rows' times, or the name of a column of X. Errors may be serially correlated in this order.
        exposure : array-like of shape (n_samples,) or str, default=None
            A count's time at risk or number of trials, or the name of a column of X. Results are then per unit of it.

        Returns
        -------
        Self
            The fitted estimator.
        """
        reducer = CentralSubspace() if self.reducer is None else self.reducer
        surface = SplineANOVA() if self.surface is None else self.surface
        _check_reducer_and_surface(reducer, surface)
        training = prepare_training_data(
            X,
            self._warn_if_column_vector(y),
            surface.family,
            surface.n_jobs,
            wide=True,
            link=surface.link,
            weight=sample_weight,
            cluster=clusters,
            time=time,
            exposure=exposure,
        )
        predictors, response = _sample_reducer_tables(training)
        fitted_reducer = clone(reducer).fit(predictors, response)
        return self._fit_surface_on_directions(training, fitted_reducer, surface)

    def _is_binomial(self) -> bool:
        return isinstance(self.surface, SplineANOVA) and self.surface._is_binomial()

    @limit_blas_to_one_thread()
    def _fit_surface_on_directions(self, training: TrainingData, reducer: Reducer, surface: SplineANOVA) -> Self:
        model = MultiIndexModel(
            training,
            reducer.components_,
            reducer.support_,
            surface.interactions,
            surface.order,
            surface._resolve_seed(),
        )
        self._set_fitted_model(model)
        self.reducer_ = reducer
        self.n_components_ = reducer.n_components_
        self.components_ = model.fit.projection.components
        return self


def _check_reducer_and_surface(reducer: object, surface: object) -> None:
    if not isinstance(reducer, Reducer):
        raise InputError(f"reducer has type {type(reducer).__name__}. Give a reducer such as CentralSubspace().")
    if not isinstance(surface, SplineANOVA):
        raise InputError(f"surface has type {type(surface).__name__}. Give a SplineANOVA() as the surface.")
    if surface.terms:
        raise InputError("terms name columns, and an index model's surface has only directions. Use SplineANOVA.")
    if not get_family(surface.family).models_mean:
        raise InputError(f"An index model is of the mean, so its family cannot be {surface.family}. Use SplineANOVA.")


def _sample_reducer_tables(training: TrainingData) -> tuple[Table, Table]:
    """Return a subsample of the training rows as the reducer's X and y. y is per unit of exposure."""
    sample = training.rows.subsample_chunks(_MAX_REDUCER_CHUNKS).collect_rows()
    predictors = Table(training.columns, tuple(sample.x.T))
    response = Table((Column(training.response.name),), (sample.rate,))
    return predictors, response
