"""The default regression estimator."""

from contextlib import suppress
from typing import Any, Self

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.errors import InputError
from slopewise.estimands.random_effects import get_random_effects_by_column
from slopewise.estimators.regression import BaseRegressor
from slopewise.families import FAMILIES, get_family
from slopewise.fitting.preparation import prepare_training_data
from slopewise.models.spline import SplineModel
from slopewise.results.tests import describe_shape_violation
from slopewise.results.text import format_column_name

# The summary lists the effective degrees of freedom of this many terms, the largest.
_MAX_LISTED_TERMS = 15


class SplineANOVA(BaseRegressor):
    """A smoothing spline ANOVA model whose smoothness adapts to the data, with derivatives and tests.

    Parameters
    ----------
    interactions : "auto", int or list of tuples, default="auto"
        The highest interaction order (1 is additive), or the tuples of columns that interact. "auto" selects
        interactions from the data.
    order : int or "auto", default="auto"
        The Sobolev order m, which must exceed a derivative's order. "auto" averages over orders.
    family : str, default="gaussian"
        "gaussian", "binomial", "poisson", "negative-binomial", "gamma", "tweedie", "quantile" or "cox".
    random_state : int, RandomState or None, default=0
        The seed of the draws for simultaneous bands. The fit and the score test are deterministic.
    n_jobs : int, default=None
        The number of threads for the passes over the rows. None uses as many as BLAS is allowed, and -1 all cores.
    terms : dict, default=None
        The kind of term for any columns, such as {"price": "log", "state": "fixed", ("lon", "lat"): "spatial"}. The
        kinds are "smooth", "smooth(4)", "linear", "log", "category", "fixed", "random" (of a column, or of
        (number, group)), "cyclic(24)", "seasonal(year)", "spatial", "increasing", "decreasing", "convex" and "concave".
    link : str, default=None
        "identity", "log", "logit", "probit", "cloglog", "sqrt" or "inverse". None uses the family's default link.
        For a positive Gaussian response with automatic terms, that is "log" if the data show that effects multiply.
    quantile : float, default=0.5
        The quantile to fit, for family="quantile".

    Attributes
    ----------
    terms_ : dict
        Each term's effective degrees of freedom, keyed by the tuple of its columns.
    explained_deviance_ : float
        The fraction of the null deviance that the model explains.
    aic_ : float
        Akaike's information criterion, for comparing models of one response on the same rows.
    classes_ : ndarray of shape (2,)
        The sorted classes of the response. Only a binomial model has it.
    rows_used_ : int
        The number of rows that were fitted.
    rows_dropped_ : int
        The number of rows that were dropped for a missing value, or a zero weight or exposure.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It is set only if all are strings.
    """

    def __init__(
        self,
        interactions: Any = "auto",
        order: int | str = "auto",
        family: str = "gaussian",
        random_state: Any = 0,
        n_jobs: int | None = None,
        terms: Any = None,
        link: str | None = None,
        quantile: float = 0.5,
    ) -> None:
        self.interactions = interactions
        self.order = order
        self.family = family
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.terms = terms
        self.link = link
        self.quantile = quantile

    @limit_blas_to_one_thread()
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        clusters: Any = None,
        time: Any = None,
        exposure: Any = None,
        event: Any = None,
    ) -> Self:
        """Fit the model to the rows that are complete in the columns used.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
            The predictors.
        y : array-like of shape (n_samples,), or str
            The response, or the name of a column of X, which is then not a predictor.
            For family="cox", it is the follow-up time.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            The rows' weights, or the name of a column of X. Only relative weights matter.
        clusters : array-like of shape (n_samples,) or str, default=None
            Cluster labels, or the name of a column of X. Errors may be correlated within a cluster.
        time : array-like of shape (n_samples,) or str, default=None
            The rows' times, or the name of a column of X. Errors may be serially correlated in this order.
        exposure : array-like of shape (n_samples,) or str, default=None
            A count's time at risk or number of trials, or the name of a column of X. Results are then per unit of it.
        event : array-like of shape (n_samples,) or str, default=None
            For family="cox", True where the time ended in the event and False where it was censored; or the name of
            a column of X, which is then not a predictor.

        Returns
        -------
        Self
            The fitted estimator.
        """
        training = prepare_training_data(
            X,
            self._warn_if_column_vector(y),
            self.family,
            self.n_jobs,
            terms=self.terms,
            link=self.link,
            quantile=self.quantile,
            weight=sample_weight,
            cluster=clusters,
            time=time,
            exposure=exposure,
            event=event,
        )
        model = SplineModel(
            training, self.interactions, self.order, self._resolve_seed(), selects_link=self.link is None
        )
        return self._set_fitted_spline_model(model)

    def _is_binomial(self) -> bool:
        return self.family in FAMILIES and get_family(self.family).mean_bounds == (0, 1)

    def _set_fitted_spline_model(self, model: SplineModel) -> Self:
        """Set `terms_`, and the attributes that all regressors share, from `model`."""
        names = model.description.names
        self.terms_ = {tuple(names[j] for j in term): edf for term, edf in model.compute_term_edf().items()}
        return self._set_fitted_model(model)

    def _format_model_details(self) -> list[str]:
        lines = self._format_term_edf()
        with suppress(InputError):  # Older file formats do not store the fit's criteria.
            lines.append(f"Explained deviance {self.explained_deviance_:z.1%}; AIC {self.aic_:,.1f}.")
        lines += self._format_shape_violations()
        names = self.model_.description.names
        lines += [str(self.random_effects(names[j])) for j in get_random_effects_by_column(self.model_)]
        return lines

    def _format_term_edf(self) -> list[str]:
        """Return the summary's line on the largest terms' effective degrees of freedom, if there are any terms."""
        if not self.terms_:
            return []
        largest_terms = sorted(self.terms_, key=lambda term: -self.terms_[term])[:_MAX_LISTED_TERMS]
        entries = [
            f"{' x '.join(map(format_column_name, term))} {edf:.1f}"
            for term, edf in self.terms_.items()
            if term in largest_terms
        ]
        omitted_count = len(self.terms_) - len(entries)
        if omitted_count:
            entries.append(f"and {omitted_count} smaller terms")
        return [f"Degrees of freedom: {', '.join(entries)}."]

    def _format_shape_violations(self) -> list[str]:
        """Test each declared shape constraint, and return a line for each that the data contradict."""
        description = self.model_.description
        lines = []
        for predictor_index in description.estimable_indices:
            if not (description.get_shape_constraint(predictor_index) and description.is_smooth(predictor_index)):
                continue
            name = description.names[predictor_index]
            shape = description.term_kinds[predictor_index]
            if violation := describe_shape_violation(self.test(name, shape=shape), shape):
                lines.append(f"{format_column_name(name)}: {violation}")
        return lines
