"""The public methods that every fitted regression estimator shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from pandas import DataFrame

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.errors import InputError
from slopewise.estimands.averaging import Population, read_new_rows
from slopewise.estimands.bootstrap import run_bootstrap_test
from slopewise.estimands.contrasts import estimate_contrast
from slopewise.estimands.curves import estimate_curve
from slopewise.estimands.pair_surfaces import estimate_pair_surface
from slopewise.estimands.predictions import (
    clip_to_response_range,
    compute_prediction_intervals,
    compute_residuals,
    compute_term_contributions,
    evaluate_per_row,
    make_unseen_level_view,
    resolve_evaluation_rows,
)
from slopewise.estimands.random_effects import summarize_random_effects
from slopewise.estimands.requests import CurveRequest
from slopewise.estimands.shape_tests import run_shape_test
from slopewise.estimands.slopes import estimate_average_slope, estimate_elasticity
from slopewise.inference.shape import clip_to_sign
from slopewise.models.model import Model
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.curves import Curve, GroupCurves
from slopewise.results.derivative import Derivative
from slopewise.results.prediction import Prediction
from slopewise.results.random_effects import RandomEffects
from slopewise.results.surfaces import PairSurface
from slopewise.results.tests import Test, TestRow, Tests, classify_hypothesis, describe_null_hypothesis


class EstimandsMixin(ABC):
    """Predictions, derivatives, contrasts, curves and tests of a fitted regression.

    A predictor is identified by its column name, or by its index for array input. A table is a data frame, a
    two-dimensional array or a dictionary of columns.
    """

    @abstractmethod
    def _get_fitted_model(self) -> Model:
        """Return the fitted model, or raise an error if there is none."""

    def predict(self, X: Any) -> np.ndarray:
        """Predict the mean response for each row.

        Parameters
        ----------
        X : table
            The rows at which to predict, with the columns used in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The fitted mean, NaN where a predictor is missing. For a Cox model, the log hazard minus its mean.

        Notes
        -----
        Outside the range of the training data, the fit is extrapolated linearly.

        A level that was not seen in training is predicted at the average of the known levels, on the link scale. With
        fixed effects it gets the curve that preserves the mean fitted value, and with random effects the population
        mean. Under a link, the mean is integrated over the remaining uncertainty of each random intercept.
        """
        model = self._get_fitted_model()
        rows, row_count, _ = read_new_rows(model, X, type(self).__name__, allow_new_levels=True)
        surface = make_unseen_level_view(model, model.main_surface)
        return evaluate_per_row(rows, row_count, lambda x: clip_to_response_range(model, surface.evaluate(x, {}).value))

    @limit_blas_to_one_thread()
    def prediction(self, at: Any = None, level: float = 0.95, exposure: Any = None) -> Prediction:
        """Predict each row's mean, with a confidence interval and a prediction interval.

        The prediction interval allows for skewed and heteroscedastic errors.

        Parameters
        ----------
        at : table, default=None
            The rows at which to evaluate, with the columns used in `fit`. None uses the training rows.
        level : float, default=0.95
            The confidence level of both intervals.
        exposure : float or array-like, default=None
            For a model fitted with an exposure, that of each row, which affects the prediction interval. None means 1
            for new rows, and the fitted exposure for training rows. All results are per unit of exposure.

        Returns
        -------
        Prediction
            The result of `predict`, with an interval for the mean and one for a new response.
        """
        model = self._get_fitted_model()
        return compute_prediction_intervals(model, at, _validate_probability("level", level), exposure)

    @limit_blas_to_one_thread()
    def contributions(self, at: Any = None) -> DataFrame:
        """Decompose each row's prediction on the link scale into the contributions of the terms.

        Parameters
        ----------
        at : table, default=None
            The rows at which to evaluate, with the columns used in `fit`. None uses the training rows.

        Returns
        -------
        DataFrame
            A constant column, then one column per term. Each row sums to its prediction on the link scale.
        """
        return compute_term_contributions(self._get_fitted_model(), at)

    @limit_blas_to_one_thread()
    def residuals(self, kind: str = "response") -> np.ndarray:
        """Compute the residual of each training row.

        Parameters
        ----------
        kind : {"response", "pearson", "deviance"}, default="response"
            The type of residual. For a Cox model, "response" gives martingale residuals.

        Returns
        -------
        ndarray of shape (n_rows,)
            The residuals, NaN where a row was dropped.
        """
        return compute_residuals(self._get_fitted_model(), kind)

    @limit_blas_to_one_thread()
    def derivative(self, wrt: Any, at: Any = None, level: float = 0.95, scale: str | None = None) -> Derivative:
        """Estimate a derivative at each row, with pointwise confidence intervals.

        Parameters
        ----------
        wrt : str, int or tuple
            The predictor to differentiate by: its name, or its index for array input. A tuple gives a mixed derivative,
            and repeating a predictor raises the order.
        at : table, default=None
            The rows at which to evaluate, with the columns used in `fit`. None uses the training rows.
        level : float, default=0.95
            The confidence level of the intervals.
        scale : {"response", "link"}, default=None
            The scale of the estimate. None means "response", except for a Cox model, which has only "link".

        Returns
        -------
        Derivative
            The estimate for each row. Standard errors and intervals are computed when first read.
        """
        model = self._get_fitted_model().with_scale(scale)
        orders = model.description.parse_derivative_orders(wrt)
        level = _validate_probability("level", level)
        surface = model.get_surface(orders)
        rows, row_count, index = resolve_evaluation_rows(model, at)
        if at is not None:
            surface = make_unseen_level_view(model, surface)

        def compute_se() -> np.ndarray:
            _ = surface.uncertainty  # compute the cached covariance once, before the parallel pass
            return evaluate_per_row(rows, row_count, lambda x: np.sqrt(surface.compute_pointwise_variance(x, orders)))

        def compute_critical_values() -> np.ndarray | float:
            if (common_value := surface.compute_common_critical_value(level)) is not None:
                return common_value
            return evaluate_per_row(rows, row_count, lambda x: surface.compute_critical_values(x, orders, level))

        def find_extrapolated_rows() -> np.ndarray:
            return evaluate_per_row(rows, row_count, model.extrapolation_predicate) == 1

        sign = model.description.get_constrained_sign(orders, surface.link.is_identity)
        clip_to_constraint = partial(clip_to_sign, sign=sign)
        estimate = clip_to_constraint(evaluate_per_row(rows, row_count, lambda x: surface.evaluate(x, orders).value))
        return Derivative(
            model.description.make_quantity(orders),
            level,
            index,
            estimate,
            compute_se,
            compute_critical_values,
            find_extrapolated_rows,
            clip_to_constraint,
        )

    @limit_blas_to_one_thread()
    def average_slope(
        self,
        wrt: Any,
        by: Any = None,
        level: float = 0.95,
        subset: Any = None,
        scale: str | None = None,
        quantiles: Any = None,
    ) -> Average | GroupAverages:
        """Estimate a derivative averaged over the rows or, for a categorical predictor, its levels' differences.

        For a numeric predictor with up to four values, the slope is a weighted average of the differences between
        adjacent values, unless its term states a parametric form.

        Parameters
        ----------
        wrt : str, int or tuple
            The predictor to differentiate by: its name, or its index for array input. A tuple gives a mixed derivative,
            and repeating a predictor raises the order.
        by : str or int, default=None
            A predictor with few values. The estimate is computed for each value, over that group's rows.
        level : float, default=0.95
            The confidence level of the intervals.
        subset : array-like of bool or table, default=None
            The rows to average over: a mask of the training rows, or a table of rows. None uses all training rows.
        scale : {"response", "link"}, default=None
            The scale of the estimate. None means "response", except for a Cox model, which has only "link".
        quantiles : sequence of float, default=None
            For family="quantile", two or more quantiles, such as (0.1, 0.9), to fit and compare.

        Returns
        -------
        Average or GroupAverages
            `GroupAverages` with `by` or `quantiles`, and for a predictor with more than two levels, for which it
            holds each level's adjusted mean.
        """
        population = self._make_population(subset, scale)
        by_index = self._resolve_by_predictor(by, wrt)
        return estimate_average_slope(population, wrt, by_index, _validate_probability("level", level), quantiles)

    @limit_blas_to_one_thread()
    def contrast(
        self,
        wrt: Any,
        values: Any = None,
        step: float | None = None,
        by: Any = None,
        ratio: bool = False,
        level: float = 0.95,
        subset: Any = None,
        scale: str | None = None,
    ) -> Average | GroupAverages:
        """Estimate the average change in the mean between two values of a predictor, or across a step.

        With neither `values` nor `step`, a numeric predictor takes a step of 1, a predictor with two values goes from
        the first to the second, and each level of a categorical predictor is compared with the first.

        Parameters
        ----------
        wrt : str or int
            The predictor to change.
        values : tuple, default=None
            A pair (a, b): every row's `wrt` changes from a to b.
        step : float, default=None
            The amount added to each row's own value of `wrt`, in days for a date.
        by : str or int, default=None
            A predictor with few values. The estimate is computed for each value, over that group's rows.
        ratio : bool, default=False
            Whether to estimate the ratio of the two means instead of their difference. On the link scale it is the
            odds, rate or hazard ratio.
        level : float, default=0.95
            The confidence level of the intervals.
        subset : array-like of bool or table, default=None
            The rows to average over: a mask of the training rows, or a table of rows. None uses all training rows.
        scale : {"response", "link"}, default=None
            The scale of the estimate. None means "response", except for a Cox model, which has only "link".

        Returns
        -------
        Average or GroupAverages
            `GroupAverages` with `by`, or when more than two levels are compared.
        """
        population = self._make_population(subset, scale)
        level = _validate_probability("level", level)
        by_index = self._resolve_by_predictor(by, wrt)
        return estimate_contrast(population, wrt, values, step, by_index, bool(ratio), level)

    @limit_blas_to_one_thread()
    def elasticity(self, wrt: Any, by: Any = None, level: float = 0.95, subset: Any = None) -> Average | GroupAverages:
        """Estimate the percentage change in the fitted mean per 1% increase in a predictor, averaged over the rows.

        Parameters
        ----------
        wrt : str or int
            A numeric predictor with a true zero.
        by : str or int, default=None
            A predictor with few values. The estimate is computed for each value, over that group's rows.
        level : float, default=0.95
            The confidence level of the intervals.
        subset : array-like of bool or table, default=None
            The rows to average over: a mask of the training rows, or a table of rows. None uses all training rows.

        Returns
        -------
        Average or GroupAverages
            `GroupAverages` with `by`.
        """
        population = self._make_population(subset)
        by_index = self._resolve_by_predictor(by, wrt)
        return estimate_elasticity(population, wrt, by_index, _validate_probability("level", level))

    @limit_blas_to_one_thread()
    def curve(
        self,
        wrt: Any,
        by: Any = None,
        level: float = 0.95,
        at: Mapping[Any, Any] | None = None,
        grid: Any = None,
        subset: Any = None,
        along: Any = None,
        scale: str | None = None,
        over: str = "all",
        quantiles: Any = None,
    ) -> Curve | GroupCurves:
        """Estimate a derivative along one predictor, with a simultaneous confidence band.

        Parameters
        ----------
        wrt : str, int or tuple
            The predictor to differentiate by: its name, or its index for array input. A tuple gives a mixed derivative,
            and repeating a predictor raises the order.
        by : str or int, default=None
            A predictor with few values. The estimate is computed for each value, over that group's rows.
        level : float, default=0.95
            The confidence level of the band and the pointwise intervals.
        at : dict, default=None
            Values at which to fix other predictors, such as {"Temp": 70}. The remaining predictors are averaged over.
        grid : array-like, default=None
            The values of x at which to evaluate the curve. None spans the range of the data.
        subset : array-like of bool or table, default=None
            The rows to average over: a mask of the training rows, or a table of rows. None uses all training rows.
        along : str or int, default=None
            The predictor on the x axis. None uses the first predictor in `wrt`.
        scale : {"response", "link"}, default=None
            The scale of the estimate. None means "response", except for a Cox model, which has only "link".
        over : {"all", "nearby"}, default="all"
            Whether to average over all rows, or over the rows near each x, which avoids combinations of predictors
            outside the data.
        quantiles : sequence of float, default=None
            For family="quantile", two or more quantiles, such as (0.1, 0.9), to fit and compare.

        Returns
        -------
        Curve or GroupCurves
            `GroupCurves` with `by` or `quantiles`.
        """
        if over not in ("all", "nearby"):
            raise InputError(f"over is {over!r}. Give 'all' or 'nearby'.")
        population = self._make_population(subset, scale)
        description = population.model.description
        orders = description.parse_derivative_orders(wrt)
        predictor_index = next(iter(orders)) if along is None else description.get_identifiable_index(along)
        level = _validate_probability("level", level)
        request = CurveRequest.from_arguments(population, orders, predictor_index, grid, at, level)
        request = replace(request, is_local=over == "nearby")
        return estimate_curve(population, request, self._resolve_by_predictor(by, wrt), quantiles)

    @limit_blas_to_one_thread()
    def fitted_curve(
        self,
        along: Any,
        by: Any = None,
        level: float = 0.95,
        at: Mapping[Any, Any] | None = None,
        grid: Any = None,
        subset: Any = None,
        scale: str | None = None,
        reference: Any = None,
        ratio: bool = False,
        quantiles: Any = None,
    ) -> Curve | GroupCurves:
        """Estimate the fitted mean along one predictor, with a simultaneous confidence band.

        This is the partial dependence whose derivative `curve` gives. Its plot shows partial residuals.

        Parameters
        ----------
        along : str or int
            The predictor on the x axis.
        by : str or int, default=None
            A predictor with few values. The estimate is computed for each value, over that group's rows.
        level : float, default=0.95
            The confidence level of the band and the pointwise intervals.
        at : dict, default=None
            Values at which to fix other predictors, such as {"Temp": 70}. The remaining predictors are averaged over.
        grid : array-like, default=None
            The values of x at which to evaluate the curve. None spans the range of the data.
        subset : array-like of bool or table, default=None
            The rows to average over: a mask of the training rows, or a table of rows. None uses all training rows.
        scale : {"response", "link"}, default=None
            The scale of the estimate. None means "response", except for a Cox model, which has only "link".
        reference : scalar, default=None
            A value of `along`. If given, the curve is the `contrast` of each x with this value.
        ratio : bool, default=False
            Whether that contrast is a ratio instead of a difference. It requires `reference`.
        quantiles : sequence of float, default=None
            For family="quantile", two or more quantiles, such as (0.1, 0.9), to fit and compare.

        Returns
        -------
        Curve or GroupCurves
            `GroupCurves` with `by` or `quantiles`.
        """
        population = self._make_population(subset, scale)
        predictor_index = population.model.description.get_identifiable_index(along)
        level = _validate_probability("level", level)
        request = CurveRequest.from_arguments(population, {}, predictor_index, grid, at, level)
        request = request.with_reference(population, reference, bool(ratio))
        by_index = self._resolve_by_predictor(by, along, compares_slopes=False)
        return estimate_curve(population, request, by_index, quantiles)

    @limit_blas_to_one_thread()
    def pair_surface(
        self,
        pair: Any,
        wrt: Any = None,
        level: float = 0.95,
        at: Mapping[Any, Any] | None = None,
        subset: Any = None,
        scale: str | None = None,
    ) -> PairSurface:
        """Estimate the fitted mean, or a derivative, on a grid over two predictors.

        Parameters
        ----------
        pair : tuple
            The two numeric predictors.
        wrt : str, int or tuple, default=None
            The derivative to estimate, as in `derivative`. None gives the fitted mean.
        level : float, default=0.95
            The confidence level of the simultaneous band.
        at : dict, default=None
            Values at which to fix other predictors, such as {"Temp": 70}. The remaining predictors are averaged over.
        subset : array-like of bool or table, default=None
            The rows to average over: a mask of the training rows, or a table of rows. None uses all training rows.
        scale : {"response", "link"}, default=None
            The scale of the estimate. None means "response", except for a Cox model, which has only "link".

        Returns
        -------
        PairSurface
            The estimates and their band on the grid.
        """
        population = self._make_population(subset, scale)
        orders = {} if wrt is None else population.model.description.parse_derivative_orders(wrt)
        return estimate_pair_surface(population, pair, orders, at, _validate_probability("level", level))

    @limit_blas_to_one_thread()
    def test(
        self,
        wrt: Any,
        method: str = "score",
        n_draws: int | None = None,
        n_points: int | None = None,
        alpha: float = 0.1,
        weights: Any = "exponential",
        density: Any = "uniform",
        shape: str | None = None,
    ) -> Test:
        """Test that a derivative is zero everywhere, or that a curve has a given shape.

        Parameters
        ----------
        wrt : str, int or tuple
            The derivative: "x" tests for no effect, ("x", "x") for linearity, and ("x", "z") for no interaction. With
            `shape`, a single predictor.
        method : {"score", "weighted-bootstrap"}, default="score"
            The weighted bootstrap is Algorithm 1 of the derivative paper, and requires a `KernelANOVA`. Only it uses
            `n_draws`, `n_points`, `alpha`, `weights` and `density`.
        n_draws : int, default=None
            The number of bootstrap refits. None means 500.
        n_points : int, default=None
            The number of newly drawn points at which each refit is evaluated. None means 500.
        alpha : float, default=0.1
            The significance level of the result's `critical_value`.
        weights : str, SciPy distribution or callable, default="exponential"
            The distribution of the bootstrap weights: "exponential", "rademacher" (0 or 2), a SciPy distribution, or a
            function (rng, size) that draws them.
        density : str or callable, default="uniform"
            The distribution of the points: "uniform" (within the bounds), "empirical", or a function (rng, size) that
            draws rows.
        shape : {"increasing", "decreasing", "convex", "concave"}, default=None
            If given, the null hypothesis is that the curve along `wrt` has this shape.

        Returns
        -------
        Test
            The null hypothesis, statistic and p-value. The weighted bootstrap returns a `BootstrapTest`.
        """
        model = self._get_fitted_model()
        description = model.description
        if shape is not None:
            return run_shape_test(model, description.get_identifiable_index(wrt), shape)
        orders = description.parse_derivative_orders(wrt, allow_categories=True)
        description.check_not_cluster_confounded(orders)
        names = description.make_quantity(orders).wrt
        null_hypothesis = describe_null_hypothesis(names, description.response, model.tested_link.scale_name)
        if method == "weighted-bootstrap":
            alpha = _validate_probability("alpha", alpha)
            return run_bootstrap_test(model, orders, null_hypothesis, n_draws, n_points, alpha, weights, density)
        if method != "score":
            raise InputError(f"There is no test method {method!r}. Choose 'score' or 'weighted-bootstrap'.")
        p_value, statistic = model.test_derivative(orders)
        return Test(names, null_hypothesis, p_value, statistic, model.test_name)

    @limit_blas_to_one_thread()
    def tests(self, fdr: float = 0.05) -> Tests:
        """Test each predictor for an effect and for nonlinearity, and pairs for interaction, with FDR control.

        Parameters
        ----------
        fdr : float, default=0.05
            The false discovery rate. A hypothesis is selected if its q-value is at most this.

        Returns
        -------
        Tests
            One row per hypothesis, with its p-value and q-value.
        """
        model = self._get_fitted_model()
        fdr = _validate_probability("fdr", fdr)
        standard_tests = model.standard_tests
        names = model.description.names
        p_values = standard_tests.p_values.tolist()
        q_values = standard_tests.compute_q_values().tolist()
        rows = []
        for hypothesis, p_value, q_value in zip(standard_tests.hypotheses, p_values, q_values, strict=True):
            wrt = tuple(names[j] for j in hypothesis)
            rows.append(TestRow(wrt, classify_hypothesis(wrt), p_value, q_value, q_value <= fdr))
        return Tests(tuple(rows), fdr, standard_tests.screened_out_count)

    @limit_blas_to_one_thread()
    def random_effects(self, group: Any = None, level: float = 0.95) -> RandomEffects:
        """Report the variance components of a grouping column, and each level's predicted random effects.

        Parameters
        ----------
        group : str or int, default=None
            The column with random effects. It may be omitted if there is only one.
        level : float, default=0.95
            The confidence level of the intervals.

        Returns
        -------
        RandomEffects
            The variances, and each level's effects with their standard errors, on the link scale.
        """
        return summarize_random_effects(self._get_fitted_model(), group, _validate_probability("level", level))

    def _make_population(self, subset: Any, scale: str | None = None) -> Population:
        return Population.from_subset(self._get_fitted_model().with_scale(scale), subset)

    def _resolve_by_predictor(self, by: Any, wrt: Any, compares_slopes: bool = True) -> int | None:
        """Validate the `by` parameter and return its column index.

        If the estimand `compares_slopes` between the levels of a grouping factor, they need random curves in `wrt`.
        """
        if by is None:
            return None
        model = self._get_fitted_model()
        if np.ndim(by):
            raise InputError("by should name one predictor. To group by another column, fit with it as a predictor.")
        by_index = model.description.get_identifiable_index(by)
        orders = model.description.parse_derivative_orders(wrt, allow_categories=True)
        if by_index in orders:
            raise InputError(f"by={by!r} is the predictor asked about. Group by another, or use subset=.")
        for effects in model.main_surface.groups:
            grouping = effects.grouping
            if compares_slopes and grouping.column == by_index and not set(orders) <= set(grouping.curve_predictors):
                raise InputError(
                    f"Each level of {by!r} has its own intercept, but the same effect of {wrt!r} by assumption. "
                    f"For a curve each, give terms ({wrt!r}, {by!r}): 'random', or make {by!r} a 'category'."
                )
        return by_index


class ModelEstimands(EstimandsMixin):
    """The methods of `EstimandsMixin` for a `Model` that has no estimator."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def _get_fitted_model(self) -> Model:
        return self.model


def _validate_probability(name: str, value: float) -> float:
    """Return the parameter `name` as a float strictly between 0 and 1."""
    if not isinstance(value, float | np.floating) or not 0 < value < 1:
        example = 0.95 if name == "level" else 0.05
        raise InputError(f"{name} is {value!r}. Give a number between 0 and 1, such as {example}.")
    return float(value)
