"""The multi-index model: a spline on a few linear combinations, with derivatives in the original predictors."""

from collections import Counter
from functools import cached_property
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from slopewise.errors import InputError
from slopewise.families.family import Family
from slopewise.fitting.training import TrainingData
from slopewise.inference.multiple_testing import HypothesisFamily
from slopewise.inference.tails import combine_p_values_cauchy, compute_chi_square_mixture_tail
from slopewise.models.collinearity import find_collinear_columns
from slopewise.models.description import DataDescription
from slopewise.models.index_fit import fit_index_model
from slopewise.models.model import DerivativeSupport, Model
from slopewise.models.spline import SplineModel
from slopewise.models.surface import Surface
from slopewise.terms.bases.basis import DerivativeOrders
from slopewise.terms.bases.index import Projection
from slopewise.terms.specification import is_auto

# The first fit is on the reducer's axes, which mix the surface's additive axes. Three-way terms capture most of that.
_DEFAULT_INTERACTION_ORDER = 3
# With more directions than this, interactions="auto" selects the terms instead of including all three-way terms.
_MAX_DIRECTIONS_FOR_TRIPLES = 4
# The maximum number of rows at which a tested derivative is evaluated.
_TEST_POINT_COUNT = 200
# Second derivatives are tested for at most this many predictors: those with the smallest p-values for an effect.
_MAX_PAIRED_PREDICTORS = 8


class MultiIndexModel(Model):
    """A spline model of the scores on a reducer's directions.

    `components` and `support` are the reducer's loadings and its mask of used inputs. The inputs are the predictors,
    with each categorical one encoded as indicators.
    """

    test_name = "Wald"

    def __init__(
        self,
        training: TrainingData,
        components: np.ndarray,
        support: np.ndarray,
        interactions: Any,
        order: Any,
        seed: int,
    ) -> None:
        if is_auto(interactions) and len(components) <= _MAX_DIRECTIONS_FOR_TRIPLES:
            interactions = _DEFAULT_INTERACTION_ORDER
        predictor_indices, levels = _enumerate_inputs(training)
        uncentered_projection = Projection(predictor_indices, levels, np.zeros(len(levels)), components)
        inputs = uncentered_projection.encode_centered_inputs(training.profile.sample.x)
        self._initial_projection = Projection(predictor_indices, levels, inputs.mean(axis=0), components)
        self.fit = fit_index_model(
            training,
            self._initial_projection,
            support,
            lambda projected_training: SplineModel(projected_training, interactions, order, seed),
        )
        spline_model = self.fit.spline_model
        surface = Surface(
            self.fit.linear_predictor.basis,
            self.fit.signal_coefficients,
            spline_model.main_surface.link,
            spline_model.main_surface.intercept,
            self.fit.estimate_uncertainty,
        )
        collinear_sets = _find_collinear_predictors(inputs - self._initial_projection.mean, predictor_indices)
        description = DataDescription.from_training(training, collinear_sets, {})
        max_order = spline_model.derivative_support.max_order
        derivative_support = DerivativeSupport(max_order, max_total_order=max_order, interactions=None)
        super().__init__(description, surface, derivative_support, training, seed)

    @property
    def family(self) -> Family:
        return self.fit.spline_model.family

    @property
    def edf(self) -> float:
        return self.fit.joint_solution.edf

    def _select_surface(self, orders: DerivativeOrders, by: int | None) -> Surface:
        total_order = sum(orders.values())
        if total_order > self.derivative_support.max_total_order:
            raise InputError(
                f"This index model has derivatives of total order {self.derivative_support.max_total_order} at most. "
                f"Fit with surface=SplineANOVA(order={total_order + 1})."
            )
        return self.main_surface

    def _compute_derivative_test(self, orders: DerivativeOrders) -> tuple[float, float]:
        """Test that the derivative `orders` is zero on a subset of the rows.

        The p-value is the Cauchy combination of three tests: of the derivative's weighted mean, of that mean with its
        linear trends in the scores, and of its values at all the rows.
        """
        x = self.training.profile.sample.x
        stride = -(-len(x) // _TEST_POINT_COUNT)
        x = x[np.argsort(self.fit.projection.compute_scores(x)[:, 0])[::stride]]
        surface = self.get_surface(orders)
        design = self._build_derivative_design(surface, x, orders)
        estimates = surface.make_estimates(design @ surface.coefficients, design)
        scores = self.fit.projection.compute_scores(x)
        se = estimates.se + 1e-100
        trend_contrasts = np.column_stack([np.ones(len(x)), scores - scores.mean(axis=0)]).T / (se + np.median(se)) ** 2
        results = [
            _test_sum_of_squares(contrasts @ estimates.value, contrasts @ estimates.loadings)
            for contrasts in (trend_contrasts[:1], trend_contrasts, np.eye(len(x)))
        ]
        p_values, statistics = np.array(results).T
        return combine_p_values_cauchy(p_values, np.ones(len(results))), float(statistics.max())

    def _build_derivative_design(self, surface: Surface, x: np.ndarray, orders: DerivativeOrders) -> np.ndarray:
        """Build the dense design of the derivative `orders` at the rows of `x`.

        For a categorical predictor, the derivative is the difference from the first level. The rows cycle through the
        other levels.
        """
        numeric_orders = {j: order for j, order in orders.items() if self.description.columns[j].kind != "category"}
        signed_points = [(1.0, x)]
        for j in orders.keys() - numeric_orders.keys():
            first_level, *other_levels = self.description.quantiles[j]
            signed_levels = (1, np.resize(other_levels, len(x))), (-1, first_level)
            signed_points = [
                (sign * level_sign, _replace_column(points, j, level))
                for sign, points in signed_points
                for level_sign, level in signed_levels
            ]
        return np.asarray(
            sum(
                sign * surface.basis.build_design(points, numeric_orders).dense_matrix for sign, points in signed_points
            )
        )

    @cached_property
    def standard_tests(self) -> HypothesisFamily:
        predictors = self.description.estimable_indices
        projection = self.fit.projection
        with_loadings = set(projection.predictor_indices[projection.components.any(axis=0)].tolist())
        results: dict[tuple[int, ...], tuple[float, float]] = {
            (j,): self.test_derivative({j: 1}) if j in with_loadings else (1.0, 0.0) for j in predictors
        }
        significant = sorted((j for j in predictors if results[j,][0] < 0.01), key=lambda j: results[j,])
        active = sorted(significant[:_MAX_PAIRED_PREDICTORS])

        # Untested hypotheses count in the total weight too. The pairs' total weight is at most that of the main
        # effects, so that the many pairs do not reduce the power for those.
        pair_count = comb(len(predictors), 2)
        pair_weight = min(len(predictors) / max(pair_count, 1), 1.0)
        total_weight = float(len(predictors))
        untested_pair_count = 0
        if self.derivative_support.max_total_order > 1:
            curvatures = [(j, j) for j in active if self.description.is_smooth(j)]
            for wrt in [*curvatures, *combinations(active, 2)]:
                results[wrt] = self.test_derivative(Counter(wrt))
            total_weight += sum(map(self.description.is_smooth, predictors)) + pair_count * pair_weight
            untested_pair_count = pair_count - comb(len(active), 2)
        p_values, statistics = np.array(list(results.values())).reshape(-1, 2).T
        weights = np.array([pair_weight if len(set(wrt)) > 1 else 1.0 for wrt in results])
        return HypothesisFamily(tuple(results), p_values, statistics, weights, total_weight, untested_pair_count)

    def format_notes(self) -> list[str]:
        direction_count = len(self._initial_projection.components)
        directions = "one direction" if direction_count == 1 else f"{direction_count} directions"
        note = f"The predictors act through {directions}, whose error the tests and intervals allow for."
        return [note, *self.fit.spline_model.format_notes()]


def _enumerate_inputs(training: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """Return each encoded input's predictor index, and the level that it indicates (NaN if it is not an indicator)."""
    inputs = [
        (j, level) for j, column in enumerate(training.columns) for level in (range(1, len(column.levels)) or [np.nan])
    ]
    return np.array([j for j, _ in inputs]), np.array([level for _, level in inputs], dtype=float)


def _test_sum_of_squares(values: np.ndarray, loadings: np.ndarray) -> tuple[float, float]:
    """Test that `values`, whose covariance is loadings·loadingsᵀ, have mean zero, by Σ(value / se)².

    Return the p-value, and the statistic in standard deviations above its null mean.
    """
    se = np.linalg.norm(loadings, axis=1) + 1e-300
    eigenvalues = np.maximum(np.linalg.svd(loadings / se[:, None], compute_uv=False) ** 2, 1e-100)
    sum_of_squares = float(np.sum((values / se) ** 2))
    statistic = (sum_of_squares - eigenvalues.sum()) / np.sqrt(2 * eigenvalues @ eigenvalues)
    return compute_chi_square_mixture_tail(eigenvalues, sum_of_squares), statistic


def _replace_column(x: np.ndarray, column_index: int, values: np.ndarray | float) -> np.ndarray:
    result = x.copy()
    result[:, column_index] = values
    return result


def _find_collinear_predictors(
    centered_inputs: np.ndarray, predictor_indices: np.ndarray
) -> tuple[tuple[int, ...], ...]:
    """Find the sets of collinear predictors, unless there are more than half as many varying inputs as rows.

    With that many inputs, collinearity can come from the row count alone, and the reducer's screening selects among
    them.
    """
    is_varying = centered_inputs.any(axis=0)
    if 2 * is_varying.sum() > len(centered_inputs):
        return ()
    return find_collinear_columns(centered_inputs[:, is_varying], predictor_indices[is_varying])
