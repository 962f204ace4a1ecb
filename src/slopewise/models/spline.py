"""The smoothing spline ANOVA model: its main fit, and the extended fits that some derivatives and tests need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.covariance.spline import estimate_joint_covariances, estimate_spline_covariance
from slopewise.errors import InputError, format_quoted_list
from slopewise.families.family import Family
from slopewise.families.links import LINKS, LinearTailLog
from slopewise.fitting.basis_refinement import add_interactions
from slopewise.fitting.debiasing import debias_fit, has_weight_shrunk_contrasts
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.lack_of_fit import estimate_lack_of_fit_effects
from slopewise.fitting.link_selection import select_link
from slopewise.fitting.nesting import find_parent_levels
from slopewise.fitting.omitted_pairs import ExtendedDesign
from slopewise.fitting.overlap import compute_level_ranges, find_extrapolated_levels
from slopewise.fitting.pipeline import select_model
from slopewise.fitting.scale import select_variance_terms
from slopewise.fitting.shapes import project_onto_shapes
from slopewise.fitting.training import TrainingData
from slopewise.fitting.winsorization_bias import compute_winsorization_correction
from slopewise.inference.hypotheses import SplineTests
from slopewise.inference.multiple_testing import HypothesisFamily
from slopewise.inference.wald_bound import MIN_P_VALUE_BOUND, compute_effect_summary_gradients, compute_p_value_bound
from slopewise.limits import MAX_INTERACTION_COLUMNS, MAX_ORDER
from slopewise.models.collinearity import find_collinear_predictor_sets
from slopewise.models.description import DataDescription
from slopewise.models.groups import center_fixed_effects, center_nested_effects, estimate_group_effects
from slopewise.models.incidental import correct_incidental_bias
from slopewise.models.model import DerivativeSupport, Model, get_required_term
from slopewise.models.notes import format_spline_notes
from slopewise.models.surface import Surface
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.basis import DerivativeOrders, make_derivative_key
from slopewise.terms.bases.spaces import MAX_MARGINAL_FUNCTIONS
from slopewise.terms.shapes import SHAPE_CONSTRAINTS
from slopewise.terms.specification import ModelSpecification
from slopewise.terms.term import MainEffect, Variables

# The Sobolev order assumed for order="auto": the adaptive priors are on f'', so they support second derivatives.
_ADAPTIVE_ORDER = 3
# A selected log link is exponential up to this multiple of the largest response, and linear beyond.
_EXPONENTIAL_RANGE = 2.0


class _ModelExtension(NamedTuple):
    """How a refit differs from the main fit."""

    sobolev_order: int | None
    # An interaction that the refit must have.
    term: Variables = ()
    # The predictor in `term` whose levels each get a separate curve.
    by: int | None = None
    # Whether the refit drops the precision weights and the winsorizing of the response.
    homoscedastic: bool = False


class SplineModel(Model):
    """A smoothing spline ANOVA model. `interactions` and `order` are those of `SplineANOVA`.

    If `selects_link`, and no terms or interactions are stated, the estimates may come from a fit with the log link.
    The tests always use `selection.fit`, so that their hypotheses do not depend on the data.
    """

    def __init__(
        self,
        training: TrainingData,
        interactions: Any = "auto",
        order: Any = "auto",
        seed: int = 0,
        selects_link: bool = False,
    ) -> None:
        specification = ModelSpecification.from_arguments(
            training.columns, training.varying_columns, training.terms, interactions, order
        )
        if not training.family.link.is_increasing and any(term.kind in SHAPE_CONSTRAINTS for term in training.terms):
            raise InputError(
                "The inverse link is decreasing, so it would reverse the shape constraints in terms. Use the log link."
            )
        self._order = specification.order
        self._auto_interactions = specification.interactions is None
        self.selection = select_model(training, specification)
        self._tested_design = design = ExtendedDesign(self.selection.fit, self._auto_interactions)
        if selects_link and self._auto_interactions and not training.terms:
            design = select_link(design, training)
        self.fit = design.fit
        # The user did not ask for this link, so a row far outside the data must not get an astronomical prediction.
        is_link_selected = self.fit is not self.selection.fit
        max_response = float(training.profile.maximum[-1])
        self._link = LinearTailLog(_EXPONENTIAL_RANGE * max_response) if is_link_selected else self.family.link
        self._sample = training.profile.sample
        self._level_leverages = training.level_leverages
        self._separated_levels = training.separation.levels
        has_aliased_effects = any(training.aliased_counts.values())
        nesting_candidates = [training.count_group_levels("fixed")] if has_aliased_effects else []
        self._parent_levels = find_parent_levels(training, nesting_candidates)

        basis = self.fit.basis
        max_order = (self._order or _ADAPTIVE_ORDER) - 1
        derivative_support = DerivativeSupport(
            max_order=max_order,
            max_total_order=max_order * len(basis.main_effects),
            interactions=list(basis.interactions),
            by_group=False,
        )
        description = DataDescription.from_training(
            training, find_collinear_predictor_sets(self.fit), basis.main_effects
        )
        description = replace(description, variance_power=self.family.variance_power)
        super().__init__(description, self._build_surface(design.completed_fit), derivative_support, training, seed)
        if is_link_selected:
            self.tested_link = training.family.link
        self._quantile_surfaces: dict[tuple[float, ...], list[Surface]] = {}
        self._extended_fits = {_ModelExtension(self._order): (design, self.main_surface)}

    @property
    def family(self) -> Family:
        return self.fit.working_model.family

    @property
    def edf(self) -> float:
        return self.fit.edf

    def build_dispersion_terms(self) -> dict[int, MainEffect]:
        if self.fit.is_exact:
            return {}
        predictor_count = len(self.description.columns)
        return {j: term for j, term in select_variance_terms(self.fit, predictor_count).items() if j < predictor_count}

    def compute_term_edf(self) -> dict[Variables, float]:
        """Compute the effective degrees of freedom of each term, except the grouping factors'."""
        priors = self.fit.priors
        return {
            variables: term.unpenalized_functions.shape[1] + (priors[variables].edf if variables in priors else 0.0)
            for variables, term in self.fit.basis.predictor_terms.items()
        }

    def _check_derivative_order(self, orders: DerivativeOrders, max_order: int) -> None:
        """Raise `InputError` if any of `orders` exceeds `max_order`."""
        for j, order in orders.items():
            if order > max_order:
                required_order = order + (self._order or MAX_ORDER) - max_order
                if required_order <= MAX_ORDER:
                    remedy = f"Fit with order={required_order} or order='auto'."
                else:
                    remedy = "Ask for a lower one."
                raise InputError(
                    f"A model of order {self._order or f'up to {MAX_ORDER}'} has no derivative of order {order} "
                    f"in {self.description.names[j]!r}. {remedy}"
                )

    def _select_surface(self, orders: DerivativeOrders, by: int | None) -> Surface:
        smooth_orders = {j: order for j, order in orders.items() if self.description.is_smooth(j)}
        self._check_derivative_order(smooth_orders, (self._order or MAX_ORDER) - 1)
        max_order = max(smooth_orders.values(), default=0)
        term = get_required_term(orders, by)
        interactions = self.fit.basis.interactions
        has_term = len(term) < 2 or any(set(term) <= set(variables) for variables in interactions)
        if not has_term and not self._auto_interactions:
            names = tuple(self.description.names[j] for j in term)
            raise InputError(
                f"The model has no interaction of {format_quoted_list(names)}, so this would be zero by assumption. "
                f"Add {names!r} to its interactions, or use interactions={len(term)}."
            )
        is_grouped = by is not None and len(term) > 1 and (self._auto_interactions or term in interactions)
        is_contrast = bool(orders) and not smooth_orders
        extension = _ModelExtension(
            sobolev_order=self._order or (max_order + 1 if max_order >= _ADAPTIVE_ORDER else None),
            term=term if is_grouped or not has_term else (),
            by=by if is_grouped else None,
            homoscedastic=is_contrast and has_weight_shrunk_contrasts(self.fit),
        )
        if extension == _ModelExtension(self._order, homoscedastic=True):  # the debiasing step is that refit
            return self.get_debiased_surface(self.main_surface)
        if extension not in self._extended_fits:
            design = self._fit_extended_model(self.fit, extension)
            self._extended_fits[extension] = design, self._build_surface(design.completed_fit)
        _, surface = self._extended_fits[extension]
        return surface

    def _debias_surface(self, surface: Surface) -> Surface:
        design = next((design for design, candidate in self._extended_fits.values() if candidate is surface), None)
        if design is None:  # it is debiased already
            return surface
        with limit_blas_to_one_thread():
            debiased_fit = debias_fit(design)
            return surface if debiased_fit is design.fit else self._build_surface(debiased_fit)

    def _fit_extended_model(self, initial_fit: Fit, extension: _ModelExtension) -> ExtendedDesign:
        """Refit the model of `initial_fit` with the changes in `extension`."""
        sobolev_order, term, by, homoscedastic = extension
        basis = initial_fit.basis
        if sobolev_order != self._order:
            basis = basis.with_main_effects(
                {j: main_effect.with_sobolev_order(sobolev_order) for j, main_effect in basis.main_effects.items()}
            )
            initial_fit = replace(initial_fit, priors={}, solver_blocks=None)
        if term:
            interactions = add_interactions(basis, [term], self.training).interactions
            interaction = interactions[term]
            if by is not None:  # each group gets enough functions for a separate curve, even if there are many groups
                rank_per_group = min(MAX_MARGINAL_FUNCTIONS, MAX_INTERACTION_COLUMNS // interaction.contrast_count)
                max_rank = max(interaction.max_rank, rank_per_group)
                interaction = replace(interaction, max_rank=max_rank, by_axis=term.index(by))
            basis = replace(basis, interactions={**interactions, term: interaction})
        working_model = initial_fit.working_model
        if homoscedastic:
            working_model = replace(working_model, precision=None, winsorized_response=None)
        fit = fit_irls(basis, working_model, initial_fit.rows, initial_fit.noise, initial_fit)
        return ExtendedDesign(fit, self._auto_interactions)

    def _build_surface(self, fit: Fit) -> Surface:
        """Build the surface of `fit`, with its shape constraints, bias corrections and centered group effects."""
        clipping_shift, clipping_products = compute_winsorization_correction(fit)
        replicate_columns = self.selection.replicates.columns if self.selection.replicates else ()
        lack_of_fit_effects = estimate_lack_of_fit_effects(fit, replicate_columns)
        coefficients = project_onto_shapes(fit)
        link, intercept = self._link, fit.working_model.center + clipping_shift
        if not fit.working_model.is_intercept_identified:  # the surface is η minus its mean
            link, intercept = LINKS["identity"], -float(fit.column_means @ coefficients)
        groups = estimate_group_effects(
            fit, coefficients + fit.solution.coefficients - fit.solution.signal_coefficients
        )
        covariance_factory = partial(estimate_spline_covariance, fit, clipping_shift, clipping_products)
        surface = Surface(
            fit.basis, coefficients, link, intercept, covariance_factory, lack_of_fit_effects, groups=groups
        )

        surface, _ = correct_incidental_bias(surface, fit, self._level_leverages)
        groups = center_nested_effects(surface.groups, self._parent_levels, self._separated_levels)
        surface = replace(surface, groups=groups)
        if link.is_identity or not any(effects.grouping.is_fixed for effects in groups):
            return surface

        eta = surface.link_scale_view.evaluate(self._sample.x, {}).value
        fitted_mean = surface.evaluate(self._sample.x, {}).value
        groups, intercept_shift = center_fixed_effects(groups, link, eta, fitted_mean, self._sample)
        return replace(surface, intercept=surface.intercept + intercept_shift, groups=groups)

    def get_unconstrained_surface(self, predictor_index: int) -> Surface:
        design, surface = self._extended_fits[_ModelExtension(self._order)]
        fit = design.completed_fit
        _, coefficient_factor = correct_incidental_bias(surface, fit, self._level_leverages)
        return surface.make_view(coefficients=coefficient_factor * fit.solution.signal_coefficients, averages={})

    def fit_quantile_surfaces(self, levels: Sequence[float]) -> list[Surface]:
        fit_at_quantile = self.selection.fit_at_quantile
        if fit_at_quantile is None:
            return super().fit_quantile_surfaces(levels)
        for level in levels:
            self.training.family.with_quantile(level)  # validate every level before the first fit
        key = tuple(levels)
        if key not in self._quantile_surfaces:
            fits = [debias_fit(ExtendedDesign(fit_at_quantile(level), self._auto_interactions)) for level in levels]
            surfaces = [self._build_surface(fit) for fit in fits]
            covariances = estimate_joint_covariances(fits, [surface.uncertainty for surface in surfaces])
            self._quantile_surfaces[key] = [
                replace(surface, uncertainty_factory=partial(replace, covariance))
                for surface, covariance in zip(surfaces, covariances, strict=True)
            ]
        return self._quantile_surfaces[key]

    def _make_score_tests(self, design: ExtendedDesign) -> SplineTests:
        return SplineTests(design, self.training, self.description.estimable_indices)

    @cached_property
    def _score_tests(self) -> SplineTests:
        return self._make_score_tests(self._tested_design)

    def _compute_derivative_test(self, orders: DerivativeOrders) -> tuple[float, float]:
        self._check_derivative_order(orders, self._order or MAX_ORDER)
        main_effects = self.fit.basis.main_effects
        for j, order in orders.items():
            main_effects[j].check_derivative_testable(order, self.description.names[j])
        max_order = max(orders.values())
        if max_order <= (self._order or 2):
            tests = self._score_tests
        else:
            extension = _ModelExtension(sobolev_order=max_order)
            tests = self._make_score_tests(self._fit_extended_model(self.selection.fit, extension))
        p_value, statistic = tests.test_derivative(orders)
        if sum(orders.values()) > 1 or p_value <= MIN_P_VALUE_BOUND:
            return p_value, statistic
        (predictor_index,) = make_derivative_key(orders)
        curvature_p_value = 1.0
        if main_effects[predictor_index].has_linearity_test:
            curvature_p_value, _ = tests.test_derivative({predictor_index: 2})
        return self._bound_effect_p_value(predictor_index, p_value, curvature_p_value), statistic

    def _bound_effect_p_value(self, predictor_index: int, p_value: float, curvature_p_value: float) -> float:
        """Return the minimum of an effect's score-test `p_value` and the bound from its intervals and curvature."""
        if p_value <= MIN_P_VALUE_BOUND or self.fit.is_exact:
            return p_value
        surface = self.get_debiased_surface(self.main_surface)
        gradients = compute_effect_summary_gradients(cast(AnovaBasis, surface.basis), predictor_index)
        summaries = surface.make_estimates(gradients @ surface.coefficients, gradients)
        return min(p_value, compute_p_value_bound(summaries, curvature_p_value))

    @cached_property
    def standard_tests(self) -> HypothesisFamily:
        tests = self._score_tests.test_standard_hypotheses()
        p_values = dict(zip(tests.hypotheses, tests.p_values.tolist(), strict=True))
        for j in self.description.estimable_indices:
            p_values[j,] = self._bound_effect_p_value(j, p_values[j,], p_values.get((j, j), 1.0))
        return replace(tests, p_values=np.array(list(p_values.values())))

    def find_extrapolated_levels(self, predictor_index: int) -> np.ndarray:
        if predictor_index not in self.extrapolated_levels:
            self.extrapolated_levels[predictor_index] = find_extrapolated_levels(self.fit, predictor_index)
        return self.extrapolated_levels[predictor_index]

    @cached_property
    def level_ranges(self) -> dict[tuple[int, int], np.ndarray]:
        return compute_level_ranges(self.fit)

    def format_notes(self) -> list[str]:
        return format_spline_notes(
            replace(self.selection, fit=self.fit), self.training, self.description, self.main_surface
        )
