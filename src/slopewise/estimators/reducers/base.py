"""The base class of the reducers: input handling, column selection, the directions' scale and sign, and results."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np
from scipy.special import stdtrit
from scipy.stats import false_discovery_control
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.data.columns import allow_new_levels
from slopewise.data.dask_collections import is_dask_collection
from slopewise.data.frames import convert_to_training_schema
from slopewise.errors import InputError, format_quoted_list
from slopewise.estimators.feature_names import set_feature_attributes
from slopewise.estimators.reducers.constraints import (
    OPEN_UNIT_INTERVAL,
    make_choice_constraint,
    make_integer_constraint,
)
from slopewise.estimators.reducers.dask_input import map_partitions_to_array
from slopewise.estimators.reducers.training_data import (
    MIN_ROWS,
    encode_dummy_columns,
    format_column_diagnostics,
    get_encoded_column_names,
    iterate_row_chunks,
    read_training_data,
)
from slopewise.reduction.dimension import DimensionCriterion
from slopewise.reduction.loading_errors import estimate_loading_standard_errors
from slopewise.reduction.predictor_tests import compute_conditional_independence_p_values
from slopewise.reduction.response import ResponseMatrix
from slopewise.reduction.screening import MAX_UNSCREENED_PREDICTORS, screen_predictors
from slopewise.reduction.subspaces import WhitenedData, find_independent_columns, whiten_predictors
from slopewise.reduction.surfaces import build_regression_targets
from slopewise.results.subspace import Contributions, Dimension, Loadings, Subspace

# Each predictor's test refits the subspace, which takes too long beyond this many predictors.
MAX_TESTED_PREDICTORS = 200

# A basis for the whitened rows and, if its dimension was selected, the criterion.
type BasisEstimate = tuple[np.ndarray, DimensionCriterion | None]
# Not a `type` alias, which would hide the constraint from `_check_parameters`.
RowLimit = Annotated[int | None, make_integer_constraint(MIN_ROWS, None)]


class TrainingRows(NamedTuple):
    """The rows that a reducer was fitted on: the selected predictors, the raw response and the encoded response."""

    x: np.ndarray
    y: np.ndarray
    response: ResponseMatrix


@dataclass_transform(kw_only_default=True)
@dataclass(eq=False, repr=False)
class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """The base class of the reducers, with the parameters, attributes and methods that they share.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of directions d. "auto" selects it from the data.
    random_state : int, default=0
        The seed of resampling and of row sampling.
    max_components : int, default=6
        The largest number of directions that n_components="auto" considers.
    screen : bool or "auto", default="auto"
        Whether to keep only the predictors that pass a screen. "auto" screens when they are too many.
    max_rows : int or None, default=200000
        The size of the random sample that is fitted if there are more rows. None fits them all.
    n_jobs : int, default=None
        The number of threads for neighbourhoods and resampling. None uses as many as BLAS is allowed, and -1 all cores.

    Attributes
    ----------
    components_ : ndarray of shape (d, p)
        The directions in the units of X, with zeros for columns that were left out. Their scores are uncorrelated,
        with variance one. Each direction's largest standardised loading is positive.
    n_components_ : int
        The number of directions d.
    dimension_ : Dimension or None
        The criterion for each dimension that was tried. It is None if `n_components` was given.
    predictors_ : tuple
        A name for each column of `components_`. A category has one for each level but its first.
    support_ : ndarray of bool of shape (p,)
        The mask of the columns that were used.
    kept_ : tuple
        The names of those columns.
    screened_ : bool
        Whether a screen selected them.
    mean_ : ndarray of shape (p,)
        The mean of each column.
    scale_ : ndarray of shape (len(kept_),)
        The standard deviation of each column that was used.
    rows_used_ : int
        The number of rows that were fitted.
    rows_dropped_ : int
        The number of rows that were dropped for missing values.
    notes_ : tuple of str
        Remarks on the fit.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It is set only if all are strings.
    """

    n_components: Annotated[int | str, make_integer_constraint(1, "auto")] = "auto"
    random_state: Annotated[int, make_integer_constraint(0)] = 0
    _: KW_ONLY
    max_components: Annotated[int, make_integer_constraint(1)] = 6
    screen: Annotated[bool | str, make_choice_constraint("auto", True, False)] = "auto"
    max_rows: RowLimit = 200_000
    n_jobs: Annotated[int | None, make_integer_constraint(1, -1, None)] = None

    # With more predictors than this, the method is too slow without screening.
    _max_predictors: ClassVar[int] = 300

    def __init_subclass__(cls, **options: Any) -> None:
        """Make each subclass a dataclass, so that its annotated attributes are keyword-only parameters."""
        super().__init_subclass__(**options)
        dataclass(eq=False, repr=False, kw_only=True)(cls)

    @abstractmethod
    def _estimate_basis(self, data: WhitenedData, response: ResponseMatrix, dimension: int | None) -> BasisEstimate:
        """Estimate orthonormal directions for the whitened rows, of shape (p, d), the most important first.

        If `dimension` is None, select it, and return the criterion with the basis.
        """

    def _get_bootstrap_estimator(self) -> Reducer:
        """Return the reducer that `loadings` refits on each resample."""
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the directions. Incomplete rows are dropped.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
            The predictors.
        y : array-like of shape (n_samples,) or (n_samples, n_responses), or str
            The response: numbers, classes or several columns. It is required. If it is the name of a column of X,
            that column is the response and is not a predictor.

        Returns
        -------
        Self
            The fitted reducer.
        """
        self._check_parameters()
        requested_dimension = None if self.n_components == "auto" else int(self.n_components)
        training = read_training_data(X, y, self.max_rows, self.random_state)
        names = get_encoded_column_names(training.columns)
        response = training.encode_response(self.random_state)
        if requested_dimension is not None and requested_dimension > len(names):
            raise InputError(
                f"n_components={requested_dimension} is more than the {len(names)} feature(s). "
                "Ask for fewer directions."
            )

        with limit_blas_to_one_thread():
            selected_indices, is_screened = self._select_columns(training.x, response, requested_dimension)
            x = training.x[:, selected_indices]
            data = whiten_predictors(x)
            if len(selected_indices) > 1:
                dimension = None if requested_dimension is None else min(requested_dimension, len(selected_indices))
                basis, criterion = self._estimate_basis(data, response, dimension)
            else:
                basis, criterion = data.whitening_matrix, None
        loadings = _make_largest_loadings_positive((data.whitening_matrix @ basis).T)

        set_feature_attributes(self, [column.name for column in training.columns])
        self.columns_ = training.columns
        self.responses_ = training.responses
        self.predictors_ = names
        self.support_ = np.isin(np.arange(len(names)), selected_indices)
        self.screened_ = is_screened
        self.kept_ = tuple(names[j] for j in selected_indices)
        self.mean_ = training.x.mean(axis=0)
        self.scale_ = x.std(axis=0)
        self.n_components_ = len(loadings)
        self.components_ = np.zeros((self.n_components_, len(names)))
        self.components_[:, selected_indices] = loadings / self.scale_
        self.rows_used_ = len(x)
        self.rows_dropped_ = training.dropped_row_count
        self.dimension_ = None
        if criterion is not None:
            self.dimension_ = Dimension(criterion.rule, criterion.dimensions, criterion.criterion, self.n_components_)
        # Plots, intervals and tests need the training rows. `transform` does not.
        self.training_ = TrainingRows(x, training.y, response)

        self.notes_ = self._format_fit_notes(training.input_row_count, criterion)
        self.notes_ += format_column_diagnostics(self.kept_, x, data.whitening_matrix)
        if requested_dimension is not None and self.n_components_ < requested_dimension:
            message = (
                f"{type(self).__name__} can identify only {self.n_components_} of the {requested_dimension} "
                "directions in these data."
            )
            self.notes_ += (message,)
            warnings.warn(message, stacklevel=2)
        return self

    def _check_parameters(self) -> None:
        """Check each parameter against the constraints in its `Annotated` type."""
        for field in fields(self):
            for constraint in getattr(field.type, "__metadata__", ()):
                constraint.check_value(field.name, getattr(self, field.name))

    def _select_columns(
        self, x: np.ndarray, response: ResponseMatrix, dimension: int | None
    ) -> tuple[np.ndarray, bool]:
        """Return the indices of the columns to use, and whether a screen selected them."""
        row_count = len(x)
        predictor_count = int((np.ptp(x, axis=0) > 0).sum())
        if not predictor_count:
            raise InputError("Every predictor is constant. Give at least one that varies.")
        max_predictors = min(row_count - 2, self._max_predictors)
        exceeds_limit = predictor_count > max_predictors
        if self.screen == "auto":
            should_screen = exceeds_limit or predictor_count > max(row_count / 2, MAX_UNSCREENED_PREDICTORS)
        else:
            should_screen = bool(self.screen)
        if should_screen:
            return screen_predictors(x, build_regression_targets(response), dimension or 1), True
        if exceeds_limit:
            raise InputError(
                f"{type(self).__name__} takes at most {max_predictors} predictors with {row_count} rows, "
                f"not {predictor_count}. Use screen='auto', or give fewer."
            )
        return find_independent_columns(x), False

    def _format_fit_notes(self, input_row_count: int, criterion: DimensionCriterion | None) -> tuple[str, ...]:
        """Return notes on sampled or dropped rows, unused columns, and a dimension at either end of its range."""
        notes = []
        sample_size = self.rows_used_ + self.rows_dropped_
        unused_names = [name for name, is_used in zip(self.predictors_, self.support_, strict=True) if not is_used]
        if sample_size < input_row_count:
            notes.append(f"A random sample of {sample_size:,} of the {input_row_count:,} rows was read.")
        if self.rows_dropped_:
            notes.append(f"Rows dropped for missing values: {self.rows_dropped_:,}.")
        if self.screened_:
            notes.append(
                f"A screen kept {len(self.kept_)} of {len(self.support_)} predictors: {format_quoted_list(self.kept_)}."
            )
        elif unused_names:
            notes.append(
                f"Left out as constant, or as a combination of earlier columns: {format_quoted_list(unused_names)}."
            )
        if criterion is not None:
            if criterion.best_dimension == 0:
                notes.append("No direction explains the response better than chance; the one shown may be noise.")
            elif criterion.best_dimension == self.max_components < len(self.kept_):
                notes.append(f"No more than {self.max_components} directions were tried; there may be more.")
        return tuple(notes)

    def transform(self, X: Any) -> np.ndarray:
        """Project the rows on the directions: (X - mean_) @ components_.T.

        Parameters
        ----------
        X : array-like, data frame or Dask collection of shape (n_samples, n_features)
            The rows. A level that was not seen in training counts as the average of those that were.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The scores, as a Dask array for Dask input. They are NaN where a column in `kept_` is missing.
        """
        check_is_fitted(self)
        # The closure below refers to these and not to `self`, so that Dask's workers are not sent the training rows.
        columns = allow_new_levels(self.columns_)
        support = self.support_
        mean = self.mean_[support]
        components = self.components_[:, support]
        estimator_name = type(self).__name__

        def compute_scores(rows: Any) -> np.ndarray:
            table = convert_to_training_schema(rows, columns, estimator_name)
            chunk_scores = [
                (encode_dummy_columns(chunk, columns)[:, support] - mean) @ components.T
                for _, chunk in iterate_row_chunks(table)
            ]
            return np.vstack(chunk_scores)

        if is_dask_collection(X):
            return map_partitions_to_array(X, compute_scores, self.n_components_)
        return compute_scores(X)

    def summary(self) -> Subspace:
        """Summarise the fit.

        Returns
        -------
        Subspace
            The directions, the criterion for their number, and remarks on the fit.
        """
        check_is_fitted(self)
        if hasattr(self, "training_"):
            x, y, _ = self.training_
        else:
            # A loaded reducer has no training rows.
            x, y = np.empty((0, len(self.kept_))), np.empty((0, len(self.responses_)))
        loadings = Loadings(self.kept_, True, self._compute_standardized_loadings())
        scores = (x - self.mean_[self.support_]) @ self.components_[:, self.support_].T
        return Subspace(
            type(self).__name__, self.responses_, loadings, self.dimension_, self.notes_, self.rows_used_, scores, y
        )

    def plot(self, ax: Any = None, directions: Any = None, response: Any = None) -> Any:
        """Plot the response against the training rows' scores on one or two directions.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure. With two directions, 3-D axes give a 3-D scatter, and on 2-D
            axes the colour shows the response.
        directions : int or pair of int, default=None
            The directions, counted from 1. None draws the first two, or the only one.
        response : str or int, default=None
            Which of several responses to draw. None draws the first.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        self._get_training_data()  # Raises an error for a loaded reducer, which has no rows to draw.
        return self.summary().plot(ax, directions, response)

    def loadings(self, n_bootstrap: int = 0, level: float = 0.95, standardized: bool = False) -> Loadings:
        """Return the loadings of the predictors in `kept_`, optionally with bootstrap intervals.

        Only the subspace is identified, so each refit is rotated within its span to match the fitted directions.

        Parameters
        ----------
        n_bootstrap : int, default=0
            The number of bootstrap refits, at least 2. 0 gives no intervals.
        level : float, default=0.95
            The confidence level of the intervals.
        standardized : bool, default=False
            Whether the loadings are per standard deviation of each predictor, rather than per unit.

        Returns
        -------
        Loadings
            The loadings by predictor name and, with `n_bootstrap`, their standard errors and intervals.
        """
        check_is_fitted(self)
        make_integer_constraint(2, 0).check_value("n_bootstrap", n_bootstrap)
        OPEN_UNIT_INTERVAL.check_value("level", level)
        divisor = 1 if standardized else self.scale_
        standardized_loadings = self._compute_standardized_loadings()
        estimate = standardized_loadings / divisor
        if not n_bootstrap:
            return Loadings(self.kept_, standardized, estimate)

        x, _, response = self._get_training_data()
        bootstrap_estimator = self._get_bootstrap_estimator()

        def estimate_resample_basis(resample: WhitenedData, resample_response: ResponseMatrix) -> np.ndarray:
            basis, _ = bootstrap_estimator._estimate_basis(resample, resample_response, len(estimate))
            return basis

        with limit_blas_to_one_thread():
            standardized_se = estimate_loading_standard_errors(
                x, response, standardized_loadings, estimate_resample_basis, n_bootstrap, self.random_state, self.n_jobs
            )
        se = standardized_se / divisor
        alpha = 1 - level
        if self.screened_:
            # Benjamini and Yekutieli's adjustment for selected parameters: a screen keeps the strongest estimates.
            alpha *= self.support_.mean()
        half_width = stdtrit(n_bootstrap, 1 - alpha / 2) * se
        return Loadings(self.kept_, standardized, estimate, se, estimate - half_width, estimate + half_width, level)

    def tests(self, fdr: float = 0.05) -> Contributions:
        """Test whether each predictor in `kept_` contributes to the subspace, with false-discovery control.

        After a screen, the p-values are multiplied by the number of predictors that it selected from.

        Parameters
        ----------
        fdr : float, default=0.05
            The false discovery rate at which a predictor is marked as selected.

        Returns
        -------
        Contributions
            Each predictor's p-value, its q-value, and whether it is selected.
        """
        OPEN_UNIT_INTERVAL.check_value("fdr", fdr)
        x, _, response = self._get_training_data()
        if x.shape[1] > MAX_TESTED_PREDICTORS:
            raise InputError(
                f"At most {MAX_TESTED_PREDICTORS} predictors can be tested, not {x.shape[1]}. Use screen=True."
            )
        with limit_blas_to_one_thread():
            p_values = compute_conditional_independence_p_values(
                x, build_regression_targets(response), self._compute_standardized_loadings().T, self.n_jobs
            )
        if self.screened_:
            q_values = p_values = np.minimum(p_values * len(self.support_), 1)
        else:
            q_values = false_discovery_control(p_values)
        return Contributions(self.kept_, p_values, q_values, q_values <= fdr)

    def _get_training_data(self) -> TrainingRows:
        """Return the training rows. Raise `InputError` for a loaded reducer, which does not have them."""
        check_is_fitted(self)
        if not hasattr(self, "training_"):
            raise InputError("This needs the training rows, which a loaded reducer does not hold. Fit it again.")
        return self.training_

    def _compute_standardized_loadings(self) -> np.ndarray:
        """Compute the loadings per standard deviation of the columns in `kept_`, of shape (d, len(kept_))."""
        return self.components_[:, self.support_] * self.scale_

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return str(self.summary()) if hasattr(self, "scale_") else super().__repr__(N_CHAR_MAX)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not hasattr(self, "scale_"):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": str(self), "text/html": self.summary()._repr_html_()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags


def _make_largest_loadings_positive(loadings: np.ndarray) -> np.ndarray:
    """Choose the sign of each row of `loadings` so that its entry of largest magnitude is positive."""
    # Rounding keeps floating-point error from deciding between entries of equal magnitude.
    largest_indices = np.abs(loadings).round(9).argmax(axis=1)
    signs = np.sign(loadings[np.arange(len(loadings)), largest_indices])
    return loadings * signs[:, None]
