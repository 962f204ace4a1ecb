"""The kernel model: one exact kernel ridge fit, with a single λ, for all derivatives."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import combinations, compress
from math import comb
from numbers import Real
from typing import Any

import numpy as np

from slopewise.covariance.coefficients import CoefficientCovariance
from slopewise.errors import InputError, format_quoted_list, is_count
from slopewise.fitting.correlation_selection import initialize_correlation
from slopewise.fitting.training import TrainingData
from slopewise.fitting.working_correlation import WorkingCorrelation
from slopewise.inference.bootstrap import BootstrapRefitter
from slopewise.inference.multiple_testing import HypothesisFamily
from slopewise.limits import MAX_KERNEL_ROWS, MAX_ORDER
from slopewise.models.collinearity import find_collinear_columns
from slopewise.models.description import DataDescription
from slopewise.models.kernel_fit import KernelFit
from slopewise.models.model import DerivativeSupport, Model, get_required_term
from slopewise.models.spline import SplineModel
from slopewise.models.surface import Surface
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.bases.kernel import KernelBasis
from slopewise.terms.bases.kernel_series import compute_linear_variance_fraction, select_leading_series_terms
from slopewise.terms.specification import is_auto

# With more interaction terms than this, the score test's null model screens the pairs instead of including them all.
_MAX_TESTED_TERMS = 200
# The kernel's truncated series must capture this fraction of the prior variance, or intervals are far too narrow.
_MIN_SERIES_VARIANCE_FRACTION = 0.8
# A response mean this many standard deviations from zero dominates the marginal likelihood.
_MAX_STANDARDIZED_MEAN = 30.0


class KernelModel(Model):
    """Kernel ridge regression in the smoothing spline ANOVA space. The arguments are those of `KernelANOVA`."""

    def __init__(
        self, training: TrainingData, interactions: Any, order: Any, penalty: Any, bounds: Any, seed: int
    ) -> None:
        _check_training_data(training)
        _check_hyperparameters(interactions, order, penalty)
        rows, sample = training.rows, training.profile.sample
        correlation = None
        if sample.cluster is not None or sample.time is not None:
            rows = rows.sort_by_cluster_and_time()
            correlation = WorkingCorrelation(block_length=initialize_correlation(rows).block_length)
        chunk = rows.collect_rows()
        predictor_indices = np.array(training.varying_columns)
        self.bounds = _validate_bounds(bounds, training)
        self.order = int(order)
        self.interactions = min(int(interactions), len(predictor_indices))
        self._auto_penalty = is_auto(penalty)

        lower, upper = self.bounds[predictor_indices].T
        series_terms = select_leading_series_terms(len(predictor_indices), self.interactions, self.order)
        basis = KernelBasis(chunk.x, predictor_indices, lower, upper, self.order, self.interactions, series_terms)
        self.fit = KernelFit.from_chunk(basis, chunk, None if self._auto_penalty else float(penalty), correlation)

        surface = Surface(basis, self.fit.coefficients, training.family.link, 0.0, self._estimate_uncertainty)
        derivative_support = DerivativeSupport(
            max_order=self.order - 1,
            max_total_order=(self.order - 1) * self.interactions,
            interactions=list(combinations(training.varying_columns, self.interactions)),
        )
        predictors = chunk.x[:, predictor_indices]
        collinear_sets = find_collinear_columns(predictors - predictors.mean(axis=0), predictor_indices)
        description = DataDescription.from_training(training, collinear_sets, {})
        super().__init__(description, surface, derivative_support, training, seed)

    @property
    def edf(self) -> float:
        return self.fit.edf

    def _check_derivative_supported(self, orders: DerivativeOrders, by: int | None = None) -> None:
        names = self.description.names
        for j, order in orders.items():
            if order >= self.order:
                remedy = f"Fit with order={order + 1}." if order < MAX_ORDER else "Ask for a lower one."
                raise InputError(
                    f"A kernel of order {self.order} gives no derivative of order {order} in {names[j]!r}. {remedy}"
                )
        term = get_required_term(orders, by)
        if len(term) > self.interactions:
            raise InputError(
                f"With interactions={self.interactions} the model has no interaction of "
                f"{format_quoted_list(names[j] for j in term)}, so this would be zero by assumption. "
                f"Fit with interactions={len(term)}."
            )

    def _select_surface(self, orders: DerivativeOrders, by: int | None) -> Surface:
        self._check_derivative_supported(orders, by)
        return self.main_surface

    @cached_property
    def _spline_model(self) -> SplineModel:
        """A spline model with the same terms, each with its own smoothing, and an unpenalized intercept.

        The score test's null fit needs both properties to keep its nominal size.
        """
        predictor_count = len(self.training.varying_columns)
        term_count = sum(comb(predictor_count, size) for size in range(2, self.interactions + 1))
        interactions = self.interactions if term_count <= _MAX_TESTED_TERMS else "auto"
        return SplineModel(self.training, interactions, seed=self.seed)

    def _estimate_uncertainty(self) -> CoefficientCovariance:
        basis = self.fit.basis
        predictor_count = len(basis.predictor_indices)
        variance_fraction = compute_linear_variance_fraction(basis.series_terms, predictor_count, self.interactions)
        if variance_fraction < _MIN_SERIES_VARIANCE_FRACTION:
            raise InputError(
                f"interactions={self.interactions} with {predictor_count} predictors makes too many terms for "
                "intervals. Lower it, or use SplineANOVA, which chooses its terms."
            )
        pilot_values = self._spline_model.main_surface.evaluate(self.fit.chunk.x, {}).value
        return self.fit.estimate_uncertainty(pilot_values)

    def _compute_derivative_test(self, orders: DerivativeOrders) -> tuple[float, float]:
        self._check_derivative_supported(orders)
        return self._spline_model.test_derivative(orders)

    @cached_property
    def standard_tests(self) -> HypothesisFamily:
        self._check_derivative_supported({self.training.varying_columns[0]: 1})
        tests = self._spline_model.standard_tests
        is_supported = np.array([max(Counter(wrt).values()) < self.order for wrt in tests.hypotheses], dtype=bool)
        return replace(
            tests,
            hypotheses=tuple(compress(tests.hypotheses, is_supported)),
            p_values=tests.p_values[is_supported],
            statistics=tests.statistics[is_supported],
            weights=tests.weights[is_supported],
            total_weight=tests.total_weight - float(tests.weights[~is_supported].sum()),
        )

    def get_bootstrap_refits(self, orders: DerivativeOrders) -> BootstrapRefitter:
        self._check_derivative_supported(orders)
        return self._bootstrap_refits

    @cached_property
    def _bootstrap_refits(self) -> BootstrapRefitter:
        fit = self.fit
        if fit.working_correlation:
            unit_starts = fit.working_correlation.find_unit_starts(fit.chunk)
        else:
            unit_starts = np.arange(len(fit.chunk))
        unit_sizes = np.diff(unit_starts, append=len(fit.chunk))
        return BootstrapRefitter(
            fit.sqrt_weights * fit.dual_coefficients,
            unit_sizes,
            self.bounds,
            self._make_reweighted_solver,
            fit.basis.compute_max_abs_derivatives,
        )

    def _make_reweighted_solver(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from bootstrap weights to the changes in the kernel coefficients."""
        solver = self.fit.make_reweighted_solver()
        return lambda weights: self.fit.sqrt_weights * solver.compute_coefficient_changes(weights)

    def format_notes(self) -> list[str]:
        y = self.fit.chunk.y
        notes = []
        if self._auto_penalty and abs(y.mean()) > _MAX_STANDARDIZED_MEAN * y.std() > 0:
            notes.append(
                f"{self.description.response} lies far from zero. This estimator penalises the constant too, so its λ "
                "smooths too little: subtract the mean first."
            )
        if self.fit.working_correlation:
            units = "blocks of time" if self.fit.chunk.cluster is None else "clusters"
            notes.append(f"Tests and intervals allow for errors shared within {units}; the estimate and λ do not.")
        return notes


def _check_training_data(training: TrainingData) -> None:
    if training.profile.row_count > MAX_KERNEL_ROWS:
        raise InputError(
            f"There are {training.profile.row_count:,} complete rows, and the exact kernel holds at most "
            f"{MAX_KERNEL_ROWS:,}. Use SplineANOVA, which fits the same kind of model to any number of rows."
        )
    categories = [training.names[j] for j in training.varying_columns if training.columns[j].kind == "category"]
    if categories:
        raise InputError(
            f"KernelANOVA takes numeric predictors only, and these are categorical: {format_quoted_list(categories)}. "
            "Use SplineANOVA, which takes categories, or leave them out."
        )


def _check_hyperparameters(interactions: Any, order: Any, penalty: Any) -> None:
    if not is_count(interactions):
        raise InputError(
            f"interactions is {interactions!r}. Give the highest order as a whole number (1 for none), "
            "or use SplineANOVA for a list of terms."
        )
    if not is_count(order) or order > MAX_ORDER:
        raise InputError(f"order is {order!r}. Give a whole number from 1 to {MAX_ORDER}.")
    is_positive = isinstance(penalty, Real) and not isinstance(penalty, bool) and 0 < float(penalty) < np.inf
    if not is_positive and not is_auto(penalty):
        raise InputError(f"penalty is {penalty!r}. Give 'auto' or a number above zero, such as 1e-4.")


def _validate_bounds(bounds: Any, training: TrainingData) -> np.ndarray:
    """Return `bounds` as an array of shape (predictors, 2). None gives the ranges of the training data."""
    data_ranges = np.column_stack([training.profile.minimum[:-1], training.profile.maximum[:-1]])
    if bounds is None:
        return data_ranges
    try:
        bounds_array = np.array(bounds, dtype=float)
    except TypeError, ValueError:
        bounds_array = np.empty(0)
    if bounds_array.shape not in (data_ranges.shape, (2,)) or not np.isfinite(bounds_array).all():
        raise InputError(
            f"bounds is {bounds!r}. Give two numbers (low, high) for each of the {len(data_ranges)} columns."
        )
    bounds_array = np.broadcast_to(bounds_array, data_ranges.shape).copy()
    for j in training.varying_columns:
        lower, upper = bounds_array[j]
        minimum, maximum = data_ranges[j]
        if not lower <= minimum < maximum <= upper:
            raise InputError(
                f"{training.names[j]!r} runs from {minimum:g} to {maximum:g}, beyond its bounds "
                f"({lower:g}, {upper:g}). Give bounds that hold the training data, or leave them out."
            )
    return bounds_array
