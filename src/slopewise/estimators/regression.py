"""The base class of the regressors, which adapts a fitted `Model` to scikit-learn's conventions."""

import html
import warnings
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_random_state, estimator_html_repr
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.metrics import d2_pinball_score, r2_score

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.data.columns import Table, get_input_columns
from slopewise.data.frames import check_index_alignment, convert_single_column, convert_to_table
from slopewise.errors import InputError
from slopewise.estimands.effect_plots import plot_predictors
from slopewise.estimands.mixin import EstimandsMixin
from slopewise.estimands.segments import Segment, estimate_summary_ratios, find_monotone_segments
from slopewise.estimators.feature_names import set_feature_attributes
from slopewise.families import get_family
from slopewise.inference.concordance import compute_concordance_index
from slopewise.models.model import Model
from slopewise.results.slope_table import build_ratio_table, build_slope_table
from slopewise.results.text import format_column_name, format_text_table, join_words

# The summary names, and tabulates, at most this many predictors.
_MAX_LISTED_PREDICTORS = 12
# Keeps the log-odds finite where a link lets the probability reach 0 or 1.
_MIN_PROBABILITY = 1e-15


class BaseRegressor(EstimandsMixin, RegressorMixin, BaseEstimator):
    """The methods that all regressors share. A subclass's `fit` builds a `Model` and calls `_set_fitted_model`."""

    random_state: Any

    def _get_fitted_model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _resolve_seed(self) -> int:
        """Return `random_state` if it is an integer, and otherwise an integer drawn from it."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _warn_if_column_vector(self, y: Any) -> Any:
        """Issue scikit-learn's warning if y has shape (n, 1), and return y unchanged."""
        if isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] == 1:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        return y

    def _set_fitted_model(self, model: Model) -> Self:
        """Store `model`, and set the row counts and feature attributes from its description."""
        description = model.description
        self.model_ = model
        self.rows_used_ = description.rows_used
        self.rows_dropped_ = description.rows_dropped
        set_feature_attributes(self, [column.name for column in get_input_columns(description.columns)])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _is_binomial(self) -> bool:
        return False

    @property
    def classes_(self) -> np.ndarray:
        """The two sorted classes of a binomial model's response."""
        if not self._is_binomial():
            raise AttributeError("Only a binomial model has classes_.")
        return np.array(self._get_fitted_model().description.classes or (0, 1))

    @available_if(lambda self: self._is_binomial())
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class. Only a binomial model has this method.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The probabilities, in the order of `classes_`, which is sorted.
        """
        event_probability = np.asarray(self.predict(X))
        description = self._get_fitted_model().description
        if description.classes and description.classes[0] == description.event:
            return np.column_stack([event_probability, 1 - event_probability])
        return np.column_stack([1 - event_probability, event_probability])

    @available_if(lambda self: self._is_binomial())
    def decision_function(self, X: Any) -> np.ndarray:
        """Predict the log-odds, which scikit-learn's ranking scorers use. Only a binomial model has this method.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log-odds of the second of `classes_`.
        """
        return logit(self.predict_proba(X)[:, 1].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    @property
    def explained_deviance_(self) -> float:
        """The fraction of the null deviance that the model explains."""
        # Without signal, a fit with unequal row weights can have a slightly higher deviance than a constant.
        return max(self._get_fitted_model().criteria.explained_deviance, 0.0)

    @property
    def aic_(self) -> float:
        """Akaike's information criterion."""
        return self._get_fitted_model().criteria.aic

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None, event: Any = None) -> float:
        """Score the predictions on the complete rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The predictors.
        y : array-like of shape (n_samples,), or str
            The response, or the name of a column of X. A binary response counts as 1 at its event and 0 elsewhere.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            The rows' weights, or the name of a column of X.
        exposure : array-like of shape (n_samples,), float or str, default=None
            The exposure that multiplies the predictions. It is required if, and only if, `fit` was given one.
        event : array-like of shape (n_samples,) or str, default=None
            The event indicator, coded as in training. It is required if, and only if, the family is "cox".

        Returns
        -------
        float
            R². For a quantile model, the fraction of the check loss explained. For a Cox model, the concordance
            index, which is NaN if no event precedes another row's time.
        """
        description = self._get_fitted_model().description
        predicted = np.asarray(self.predict(X))
        if ("exposure" in description.fit_arguments) != (exposure is not None):
            raise InputError(
                "score needs an exposure if, and only if, the model was fitted with one. Give exposure=1 for rates, "
                "and in cross-validation pass it on with set_score_request(exposure=True)."
            )
        if ("event" in description.fit_arguments) != (event is not None):
            raise InputError(
                "score needs event if, and only if, the family is cox. "
                "In cross-validation, pass it on with set_score_request(event=True)."
            )

        row_count = len(predicted)
        response = _convert_row_argument(y, "y", X, row_count)
        observed = response.to_matrix()[:, 0]
        weights = _convert_row_argument(sample_weight, "sample_weight", X, row_count).to_matrix()[:, 0]
        predicted = predicted * _convert_row_argument(exposure, "exposure", X, row_count).to_matrix()[:, 0]
        event_table = _convert_row_argument(event, "event", X, row_count)
        event_codes = event_table.columns[0].convert_indicator_codes(event_table.to_matrix()[:, 0])
        is_complete = ~np.isnan(observed + weights + predicted + event_codes)
        if not is_complete.any():
            raise InputError("No row is complete, so there is nothing to score. Give rows without missing values.")
        observed = observed[is_complete]
        predicted = predicted[is_complete]
        weights = weights[is_complete]
        event_codes = event_codes[is_complete]

        if event is not None:
            # Files before format version 5 do not store the event's code.
            is_event = event_codes == (description.event_code or max(event_codes.max(), 1))
            return compute_concordance_index(predicted, observed, is_event, weights)
        if not get_family(description.family).models_mean:
            quantile = self.get_params()["quantile"]
            return float(d2_pinball_score(observed, predicted, sample_weight=weights, alpha=quantile))
        if description.event is not None:
            observed = response.columns[0].decode(observed) == description.event
        elif response.columns[0].kind == "category":
            observed = response.columns[0].decode(observed).astype(float)
        return float(r2_score(observed, predicted, sample_weight=weights))

    def shares(self) -> dict[Hashable, float]:
        """Return each predictor's share of the explained variation.

        A share is the variance of the predictor's effect with the others held fixed, plus half that of its
        interactions.

        Returns
        -------
        dict
            The shares by predictor name, largest first. They sum to 1.
        """
        shares = self._get_fitted_model().get_variance_shares()
        if not shares:
            raise InputError("This model's file holds no shares. Fit it again, and save it.")
        return shares

    @limit_blas_to_one_thread()
    def plot(self, predictors: Any = None, slopes: bool = False, level: float = 0.95) -> Any:
        """Plot the fit along each predictor, in one panel each. A category's panel has the mean at each level.

        Parameters
        ----------
        predictors : str, int or list of them, default=None
            The predictors to draw. None draws up to 48, in decreasing order of their shares.
        slopes : bool, default=False
            Whether to draw the slopes instead of the fitted curves.
        level : float, default=0.95
            The confidence level of the intervals.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the panels.
        """
        return plot_predictors(self._get_fitted_model(), predictors, slopes, level)

    def summary(self) -> str:
        """Summarise the fit as text.

        Returns
        -------
        str
            The rows used, the fit's quality, the average slopes, and whatever the fit left out or allowed for.
        """
        model = self._get_fitted_model()
        names = model.description.names
        if len(names) <= _MAX_LISTED_PREDICTORS:
            predictor_list = join_words(map(format_column_name, names))
        else:
            predictor_list = f"{len(names)} predictors"
        title = f"{type(self).__name__} of {model.description.response} on {predictor_list}"
        row_count_line, *notes = model.format_preamble()
        listed_indices = list(filter(model.description.has_average_slope, model.sort_predictors_by_share()))
        segments = {j: find_monotone_segments(model, j, 0.95) for j in listed_indices[:_MAX_LISTED_PREDICTORS]}
        sections = (
            [title, row_count_line, *model.format_fit_quality()],
            self._format_slope_table(segments),
            self._format_ratio_table(segments),
            [*self._format_model_details(), *notes],
        )
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _format_slope_table(self, segments: dict[int, list[Segment]]) -> list[str]:
        """Return the summary's section on average slopes, which is empty if the model has none."""
        model = self._get_fitted_model()
        shares = model.get_variance_shares()
        predictor_indices = list(filter(model.description.has_average_slope, model.sort_predictors_by_share()))
        entries = []
        for predictor_index in predictor_indices[:_MAX_LISTED_PREDICTORS]:
            name = model.description.names[predictor_index]
            with suppress(InputError):  # A model of order 1 has no slopes, but must still print.
                entries.append((name, shares.get(name), self.average_slope(name)))
        if not entries:
            return []
        turning_names = [model.description.names[j] for j in segments if segments[j]]
        headers, rows, alignment = build_slope_table(entries, turning_names)
        title = "Average slopes, and shares of the explained variation" if "share" in headers else "Average slopes"
        lines = [title, format_text_table(headers, rows, alignment)]
        omitted_count = len(predictor_indices) - _MAX_LISTED_PREDICTORS
        if omitted_count > 0:
            lines.append(f"{omitted_count:,} more predictors are not listed.")
        return lines

    def _format_ratio_table(self, segments: dict[int, list[Segment]]) -> list[str]:
        """Return the summary's section on ratios, such as odds ratios, which is empty if the model has none."""
        model = self._get_fitted_model()
        ratios = [ratio for j in segments for ratio in estimate_summary_ratios(model, j, segments[j], 0.95)]
        title, headers, rows, alignment = build_ratio_table(ratios)
        return [title, format_text_table(headers, rows, alignment)] if rows else []

    def _format_model_details(self) -> list[str]:
        """Return the summary lines that are specific to the subclass."""
        return []

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return self.summary() if hasattr(self, "model_") else super().__repr__(N_CHAR_MAX)

    def _html_repr(self) -> str:
        # scikit-learn's `_repr_html_` and `_repr_mimebundle_` call this hook.
        if hasattr(self, "model_"):
            return f'<pre style="white-space: pre-wrap">{html.escape(self.summary())}</pre>'
        return estimator_html_repr(self)


def _convert_row_argument(values: Any, parameter_name: str, X: Any, row_count: int) -> Table:
    """Convert an array, the name of a column of X, a scalar or None (meaning 1) to a one-column table."""
    pandas_index = getattr(X, "index", None) if hasattr(X, "iloc") else None
    check_index_alignment(values, pandas_index, parameter_name)
    if isinstance(values, str):
        return convert_to_table(X, [values])
    if values is None or np.isscalar(values):
        values = np.full(row_count, 1 if values is None else values)
    return convert_single_column(values, parameter_name, row_count)
