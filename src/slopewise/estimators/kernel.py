"""The exact kernel ridge estimator of the derivative paper."""

from typing import Any, Self

from slopewise.estimators.regression import BaseRegressor
from slopewise.fitting.preparation import prepare_training_data
from slopewise.models.kernel import KernelModel


class KernelANOVA(BaseRegressor):
    """Kernel ridge regression in the smoothing spline ANOVA space, f̂(x) = Φ(x)ᵀ(R + nλI)⁻¹y, and its derivatives.

    It takes up to 10,000 rows of numeric predictors. As in the paper, y is not centred and one λ serves all terms.

    Parameters
    ----------
    interactions : int, default=2
        The highest interaction order q. 1 is additive.
    order : int, default=2
        The Sobolev order m, which must exceed a derivative's order in each predictor.
    penalty : float or "auto", default="auto"
        The penalty λ. "auto" maximises the marginal likelihood.
    bounds : array-like of shape (n_features, 2) or (2,), default=None
        Each column's (low, high), which is mapped to [0, 1]. None uses the data's range. Outside, the fit is linear.
    random_state : int, RandomState or None, default=0
        The seed of the weighted bootstrap and of simultaneous bands. The fit is deterministic.

    Attributes
    ----------
    penalty_ : float
        The λ that was used.
    bounds_ : ndarray of shape (n_features, 2)
        The bounds that were used.
    noise_variance_ : float
        The estimated variance of the errors.
    rows_used_ : int
        The number of rows that were fitted.
    rows_dropped_ : int
        The number of rows that were dropped for a missing value or a zero weight.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It is set only if all are strings.
    """

    def __init__(
        self,
        interactions: int = 2,
        order: int = 2,
        penalty: float | str = "auto",
        bounds: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.interactions = interactions
        self.order = order
        self.penalty = penalty
        self.bounds = bounds
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, clusters: Any = None, time: Any = None) -> Self:
        """Fit the model to the complete rows.

        `clusters` and `time` change tests and intervals, but neither the estimate nor λ.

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

        Returns
        -------
        Self
            The fitted estimator.
        """
        training = prepare_training_data(
            X, self._warn_if_column_vector(y), "gaussian", weight=sample_weight, cluster=clusters, time=time
        )
        model = KernelModel(training, self.interactions, self.order, self.penalty, self.bounds, self._resolve_seed())
        self._set_fitted_model(model)
        self.penalty_ = model.fit.penalty
        self.bounds_ = model.bounds
        self.noise_variance_ = model.fit.noise_variance
        return self

    def _format_model_details(self) -> list[str]:
        basis: Any = self.model_.main_surface.basis
        settings = f"Order {basis.order}, interactions up to order {basis.interaction_order}"
        return [f"{settings}, penalty {self.penalty_:.3g}, noise deviation {self.noise_variance_**0.5:.3g}."]
