"""The interface between a fitted model, with any basis, and the estimands that are computed from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.errors import InputError
from slopewise.families import get_family
from slopewise.families.family import Family
from slopewise.fitting.training import TrainingData
from slopewise.inference.bootstrap import BootstrapRefitter
from slopewise.inference.multiple_testing import HypothesisFamily
from slopewise.models.criteria import FitCriteria
from slopewise.models.data_notes import format_data_notes
from slopewise.models.description import DataDescription
from slopewise.models.extrapolation import is_extrapolated
from slopewise.models.overview import FitOverview
from slopewise.models.predictive import PredictiveDistribution
from slopewise.models.surface import Surface
from slopewise.models.targets import GoodnessOfFit
from slopewise.terms.bases.basis import DerivativeKey, DerivativeOrders, make_derivative_key
from slopewise.terms.term import MainEffect, Variables


@dataclass(frozen=True)
class DerivativeSupport:
    """The derivatives that a model's main surface provides without a refit."""

    # The maximum order in one predictor, and summed over all predictors.
    max_order: int
    max_total_order: int
    # A mixed derivative's predictors must all be in one of these terms. None allows any.
    interactions: list[Variables] | None
    # Whether the main surface also provides slopes for each level of another predictor.
    by_group: bool = True

    def supports_derivative(self, orders: DerivativeOrders, by: int | None = None) -> bool:
        term = set(get_required_term(orders, by))
        has_term = len(term) < 2 or self.interactions is None or any(map(term.issubset, self.interactions))
        return (
            has_term
            and max(orders.values(), default=0) <= self.max_order
            and sum(orders.values()) <= self.max_total_order
        )


def get_required_term(orders: DerivativeOrders, by: int | None) -> Variables:
    """Return the predictors of the ANOVA term that the derivative `orders` needs, for each level of `by` if given."""
    variables = set(orders)
    if orders and by is not None:
        variables.add(by)
    return tuple(sorted(variables))


class Model(ABC):
    """A fitted model. It caches the results that need the training rows, and those caches are saved with it."""

    test_name = "score"

    def __init__(
        self,
        description: DataDescription,
        main_surface: Surface,
        derivative_support: DerivativeSupport,
        training: TrainingData | None,
        seed: int,
    ) -> None:
        self.description = description
        self.main_surface = main_surface
        self.derivative_support = derivative_support
        self._training = training
        self.seed = seed
        # The link on whose scale the tests' hypotheses are stated. It is not `main_surface.link` if that was selected.
        self.tested_link = main_surface.link
        # The surfaces other than `main_surface`, by the (derivative, grouping predictor) that needed them.
        self.refits: dict[tuple[DerivativeKey, int | None], Surface] = {}
        # Pairs of a surface and its debiased surface, which may be the same object.
        self.debiased_surfaces: list[tuple[Surface, Surface]] = []
        # The (p-value, statistic) of the tests made so far: by derivative, and by (predictor, shape).
        self.single_tests: dict[DerivativeKey, tuple[float, float]] = {}
        self.shape_tests: dict[tuple[int, str], tuple[float, float]] = {}
        # A link-scale view delegates results that do not depend on the scale to the model that it was made from.
        self.base_model = self
        # The cache of `find_extrapolated_levels`.
        self.extrapolated_levels: dict[int, np.ndarray] = {}

    @property
    def has_training_rows(self) -> bool:
        return self._training is not None

    @property
    def training(self) -> TrainingData:
        if self._training is None:
            raise InputError(
                "This needs the training rows, which a loaded model does not hold. Give a table of rows: as at= for "
                "derivative, or as subset= for averages and curves."
            )
        return self._training

    def get_surface(self, orders: DerivativeOrders, by: int | None = None, debiased: bool = False) -> Surface:
        """Return the surface that provides the derivative `orders`, for each level of `by` if given.

        Averages over rows use the `debiased` surface.
        """
        key = make_derivative_key(orders), by
        if key in self.refits:
            surface = self.refits[key]
        else:
            surface = self._select_surface(orders, by)
            if surface is not self.main_surface:
                self.refits[key] = surface
        if debiased:
            surface = self.get_debiased_surface(surface)
        return surface.link_scale_view.correct_bias() if self.description.on_link else surface

    def get_debiased_surface(self, surface: Surface) -> Surface:
        """Return the cached result of `_debias_surface` for `main_surface` or one of `refits`."""
        for original, debiased in self.debiased_surfaces:
            if original is surface:
                return debiased
        debiased = self._debias_surface(surface)
        self.debiased_surfaces.append((surface, debiased))
        return debiased

    def _debias_surface(self, surface: Surface) -> Surface:
        """Compute the surface whose averages hold if the model lacks a term. By default that is `surface` itself."""
        return surface

    def with_scale(self, scale: str | None) -> Model:
        """Return a view of the model whose estimates are on `scale`: "response" or "link". None keeps the scale."""
        if scale not in (None, "response", "link"):
            raise InputError(f"scale is {scale!r}. Give 'response' or 'link'.")
        if scale == "response" and not self.description.target.has_response_scale:
            raise InputError("A Cox model leaves the baseline hazard free, so it answers only with scale='link'.")
        if scale != "link" or self.description.on_link or self.main_surface.link.is_identity:
            return self
        view = copy(self)
        view.base_model = self
        eta_name = self.main_surface.link.format_eta_name(self.description.response)
        view.description = replace(self.description, response=eta_name, on_link=True)
        return view

    def fit_quantile_surfaces(self, levels: Sequence[float]) -> list[Surface]:
        """Fit the quantiles at `levels`. Their covariance factors share columns, so they give the joint covariance."""
        raise InputError(
            "Comparing quantiles fits each, which needs a SplineANOVA(family='quantile') with its training rows."
        )

    def get_unconstrained_surface(self, predictor_index: int) -> Surface:
        """Return the surface without a shape constraint on this predictor."""
        if self.description.get_shape_constraint(predictor_index):
            raise InputError("A loaded model holds only the test of a term's own shape. Fit again for others.")
        return self.main_surface

    @abstractmethod
    def _select_surface(self, orders: DerivativeOrders, by: int | None) -> Surface:
        """Return `main_surface` or a refit for `get_surface`. Raise `InputError` if no surface has the derivative."""

    def test_derivative(self, orders: DerivativeOrders) -> tuple[float, float]:
        """Test that the derivative `orders` is zero everywhere. Return the p-value and the statistic."""
        key = make_derivative_key(orders)
        if key not in self.single_tests:
            self.single_tests[key] = self._compute_derivative_test(orders)
        return self.single_tests[key]

    @abstractmethod
    def _compute_derivative_test(self, orders: DerivativeOrders) -> tuple[float, float]:
        """Compute the uncached result of `test_derivative`."""

    @property
    @abstractmethod
    def standard_tests(self) -> HypothesisFamily:
        """The tests of each predictor's effect and linearity, and of pairwise interactions."""

    def get_bootstrap_refits(self, orders: DerivativeOrders) -> BootstrapRefitter:
        """Return the refitter for the weighted bootstrap test of the derivative `orders`."""
        raise InputError(
            "The weighted bootstrap refits the exact kernel estimator, and needs its training rows. "
            "Fit a KernelANOVA, or use method='score'."
        )

    def find_extrapolated_levels(self, predictor_index: int) -> np.ndarray:
        """Return a mask of a categorical predictor's levels whose means over all rows use unobserved combinations."""
        level_count = len(self.description.quantiles[predictor_index])
        return self.extrapolated_levels.get(predictor_index, np.zeros(level_count, bool))

    @cached_property
    def level_ranges(self) -> dict[tuple[int, int], np.ndarray]:
        """For each interacting (categorical, numeric) pair, the numeric predictor's (min, max) in each level."""
        return {}

    @property
    def extrapolation_predicate(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from a predictor matrix to the mask of its rows that are outside the training data."""
        return partial(is_extrapolated, self.description, self.level_ranges)

    @cached_property
    def overview(self) -> FitOverview | None:
        """The summary statistics of the fit. A loaded model has them only if its file does."""
        if self.base_model is not self:
            return self.base_model.overview
        if not self.has_training_rows:
            return None
        return FitOverview.from_surface(
            self.main_surface, self.training, self.description.collinear_sets, lambda: self.criteria.explained_deviance
        )

    @property
    def family(self) -> Family:
        """The family, with its estimated parameters."""
        return self.training.family

    @property
    @abstractmethod
    def edf(self) -> float:
        """The fit's effective degrees of freedom."""

    def build_dispersion_terms(self) -> dict[int, MainEffect]:
        """Build low-rank main effects for the predictors on which the noise scale may depend."""
        return {}

    @cached_property
    @limit_blas_to_one_thread()
    def criteria(self) -> FitCriteria:
        training = self._require_training_data("its deviance")
        return FitCriteria.from_surface(self.main_surface, training, self.family, self.edf)

    @cached_property
    @limit_blas_to_one_thread()
    def predictive_distribution(self) -> PredictiveDistribution:
        training = self._require_training_data("the spread of new rows")
        # Prediction intervals use the family's default parameters, which a loaded model can reconstruct.
        default_family = replace(get_family(self.family.name), link=self.family.link)
        return PredictiveDistribution.from_residuals(
            self.main_surface,
            training,
            default_family,
            self.build_dispersion_terms(),
            self.edf,
            self.family.exposure_exponent,
        )

    def _require_training_data(self, result_name: str) -> TrainingData:
        """Return the training data. For a loaded model, raise an `InputError` that names the missing result."""
        if self._training is None:
            raise InputError(f"This model's file does not hold {result_name}. Fit it again, and save it.")
        return self._training

    def get_variance_shares(self) -> dict[Hashable, float]:
        """Return each predictor's share of the explained variation by name, in descending order."""
        shares = zip(self.description.names, self.overview.shares, strict=True) if self.overview else ()
        return dict(sorted(shares, key=lambda item: -item[1]))

    def sort_predictors_by_share(self) -> list[int]:
        """Return the estimable predictors' indices, in descending order of their variance shares."""
        return sorted(
            self.description.estimable_indices, key=lambda j: -self.overview.shares[j] if self.overview else 0
        )

    def format_fit_quality(self) -> list[str]:
        """Return the summary's sentence on goodness of fit, or an empty list if there is no `overview`."""
        if not self.overview:
            return []
        description = self.base_model.description
        goodness = GoodnessOfFit(self.overview.explained, self.overview.error)
        is_binary = description.event is not None
        return [description.target.format_goodness_of_fit(goodness, description.response, is_binary)]

    @abstractmethod
    def format_notes(self) -> list[str]:
        """Return the summary's notes on how the model was fitted."""

    def format_preamble(self) -> list[str]:
        """Return the summary's first lines: the row counts, the excluded predictors and values, and the notes."""
        missing_counts = self.overview.missing if self.description.rows_dropped and self.overview else ()
        return format_data_notes(self.description, missing_counts) + self.format_notes()
