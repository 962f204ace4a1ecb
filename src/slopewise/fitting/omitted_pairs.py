"""The pairs that selection left out, added at low rank under one prior variance.

Pairs that are each too weak to be selected can together bias the fit. Their common variance is estimated from all of
them, so it is small if they are all absent.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.special import softmax

from slopewise.data.rows import Chunk
from slopewise.errors import InputError
from slopewise.fitting.equations import NormalEquations
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.gram import build_normal_equations
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.pair_screening import list_candidate_pairs
from slopewise.fitting.working_model import WorkingModel
from slopewise.limits import MAX_COLUMNS, SCORE_COST_BUDGET
from slopewise.smoothing.penalized_least_squares import solve_with_block_priors
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import NO_PARENT, CandidatePriors, PenalizedBlock
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.tensors import NULL_MASS
from slopewise.terms.interaction import Interaction
from slopewise.terms.term import Variables

# The added pairs may have this many columns at any row count: the linear products of ten predictors.
_MIN_COLUMN_BUDGET = 45
# They never have more than this many, since more did not raise the coverage of averages.
_MAX_COLUMN_BUDGET = 150
# The values of a pair's variance over the noise variance that the evidence is averaged over.
_VARIANCE_FRACTIONS = np.exp(np.arange(-14.0, 0.0, 0.25))
# The estimate includes the pairs if their log evidence, at its best variance, reaches this.
_MIN_LOG_EVIDENCE = 1.0


@dataclass(frozen=True, eq=False)
class ExtendedDesign:
    """The basis of `fit`, with its omitted pairs if `adds_pairs`, and its normal equations linearized at `fit`.

    The estimate, the debiasing step and the tests share these passes over the rows.
    """

    fit: Fit
    adds_pairs: bool

    @cached_property
    def basis(self) -> AnovaBasis:
        basis = self.fit.basis
        pairs = build_omitted_pairs(self.fit) if self.adds_pairs and not self.fit.is_exact else {}
        return replace(basis, interactions={**basis.interactions, **pairs}) if pairs else basis

    @cached_property
    def unweighted_model(self) -> WorkingModel | None:
        """The working model without precision weights or winsorizing, or None if the family has no such model."""
        working_model = self.fit.working_model
        family = working_model.family.remove_precision_weights()
        if family is None:
            return None
        return replace(working_model, family=family, precision=None, winsorized_response=None)

    @cached_property
    def equations(self) -> NormalEquations:
        """The equations of the fit's working model. They are exact if they are also `unweighted_equations`."""
        fit = self.fit
        reuses_hessian = self.unweighted_model != fit.working_model
        return build_normal_equations(
            self.basis, fit.working_model, fit.rows, fit.linear_predictor, fit, reuses_hessian=reuses_hessian
        )

    @cached_property
    def unweighted_equations(self) -> NormalEquations:
        fit, working_model = self.fit, self.unweighted_model
        assert working_model is not None
        if working_model == fit.working_model:
            return self.equations
        # If only the response was winsorized, the design's products are those of `equations`.
        has_same_weights = working_model.family.is_least_squares and not fit.working_model.precision
        reference = self.equations.reference if has_same_weights else None
        return build_normal_equations(
            self.basis, working_model, fit.rows, fit.linear_predictor, fit, reference=reference
        )

    @cached_property
    def completed_fit(self) -> Fit:
        """The fit with its omitted pairs, or the fit itself if the evidence does not favor them."""
        fit, basis = self.fit, self.basis
        if basis is fit.basis or not fit.working_model.family.models_mean:
            return fit
        variance_fraction, log_evidence = _estimate_variance_fraction(fit, basis, self.equations.gram)
        if log_evidence < _MIN_LOG_EVIDENCE:
            return fit
        extended = solve_with_added_pairs(fit, basis, fit.working_model, self.equations, variance_fraction)
        if fit.working_model.family.is_least_squares:
            return extended
        # One Newton step overshoots at the rare large values of a skewed response, so IRLS restarts from `fit`.
        try:
            return fit_irls(basis, fit.working_model, fit.rows, fit.noise, extended, None, fit.linear_predictor)
        except InputError:  # IRLS did not converge with the pairs, and it did without them
            return fit


def build_omitted_pairs(fit: Fit) -> dict[Variables, Interaction]:
    """Build the pairs that `fit` lacks, at the highest rank within the column budget.

    If even their linear products exceed the budget, the pairs of the largest main effects are kept.
    """
    basis = fit.basis
    omitted = [pair for pair in list_candidate_pairs(basis) if pair not in basis.interactions]
    if not omitted:
        return {}
    affordable_count = max(int((SCORE_COST_BUDGET / fit.noise.row_count) ** 0.5), _MIN_COLUMN_BUDGET)
    column_budget = min(affordable_count, _MAX_COLUMN_BUDGET, MAX_COLUMNS - basis.size)
    effect_variances = np.zeros(max(basis.main_effects) + 1)
    effect_variances[list(basis.main_effects)] = list(map(fit.compute_effect_variance, basis.main_effects))
    order = np.argsort(-effect_variances[np.array(omitted)].prod(axis=1), kind="stable")
    omitted = [omitted[index] for index in order[:column_budget]]
    for max_rank in 4, 3, 2, 1:
        terms = [Interaction(tuple(basis.main_effects[j] for j in pair), max_rank) for pair in omitted]
        is_within_budget = np.cumsum([term.size for term in terms]) <= column_budget
        if is_within_budget.all():
            break
    return dict(sorted(zip(omitted[: is_within_budget.sum()], terms, strict=False)))


def solve_with_added_pairs(
    fit: Fit, basis: AnovaBasis, working_model: WorkingModel, equations: NormalEquations, variance_fraction: float
) -> Fit:
    """Solve the `equations` of `basis`, which extends that of `fit` by pairs, with the priors of `fit` for its terms.

    The prior expects each added pair to explain `variance_fraction` of the noise variance.
    """
    blocks, priors = list(fit.blocks), dict(fit.priors)
    for pair, variances in _compute_unit_prior_variances(fit, basis, equations.gram).items():
        columns = basis.column_slices[pair]
        candidates = CandidatePriors.from_factors([np.diag(np.sqrt(variances))], [NO_PARENT], [1.0], NULL_MASS)
        blocks.append(PenalizedBlock(pair, columns, np.eye(len(variances)), candidates))
        covariance = np.diag(variance_fraction * variances)
        priors[pair] = AveragedPrior.from_covariance(covariance, equations.gram[columns, columns])
    solution = solve_with_block_priors(
        equations.gram, basis.unpenalized_functions, fit.solution.precision[0], blocks, priors, fit.noise
    )
    return Fit(basis, working_model, fit.rows, fit.noise, equations, priors, solution, blocks)


def _compute_unit_prior_variances(fit: Fit, basis: AnovaBasis, gram: np.ndarray) -> dict[Variables, np.ndarray]:
    """Compute, for each pair that `basis` adds to `fit`, prior variances under which it is as large as the noise."""
    effective_row_count = fit.noise.row_count * basis.informative_fraction / fit.noise.design_effect
    variances = {}
    for pair, term in basis.interactions.items():
        if pair not in fit.basis.interactions:
            spectrum = np.prod(term.roughness_ranks, axis=1) ** -2.0
            sum_of_squares = spectrum @ gram.diagonal()[basis.column_slices[pair]]
            variances[pair] = spectrum * effective_row_count / (sum_of_squares + 1e-300)
    return variances


def _estimate_variance_fraction(fit: Fit, basis: AnovaBasis, gram: np.ndarray) -> tuple[float, float]:
    """Return the posterior geometric mean of the added pairs' variance fraction f, and their log evidence.

    With the terms of `fit` integrated out, let the added columns, scaled by their unit prior, have the Gram eigenvalues
    λ and the standardized scores z. Then the log evidence of f is ½Σ [z²f/(1 + fλ) − log(1 + fλ)], and the prior on
    log f is proportional to √f.
    """
    old, new = np.r_[: fit.basis.size, -1], slice(fit.basis.size, -1)
    solution = fit.solution
    if not fit.working_model.family.is_least_squares:  # `gram` is linearized at the solution, and not before it
        solution = solve_with_block_priors(
            gram[np.ix_(old, old)],
            fit.basis.unpenalized_functions,
            solution.precision[0],
            fit.blocks,
            fit.priors,
            fit.noise,
        )
    prior_sds = np.sqrt(np.concatenate(list(_compute_unit_prior_variances(fit, basis, gram).values())))
    cross_products = gram[: fit.basis.size, new]
    whitened = (solution.directions @ solution.covariance_factor).T @ cross_products
    eigenvalues, eigenvectors = np.linalg.eigh(
        (gram[new, new] - whitened.T @ whitened) * np.outer(prior_sds, prior_sds)
    )
    scores = ((gram[new, -1] - solution.coefficients @ cross_products) * prior_sds) @ eigenvectors
    fractions = _VARIANCE_FRACTIONS[:, None]
    information = fractions * eigenvalues.clip(0)
    explained = scores**2 / _estimate_score_variance(fit) * fractions / (1 + information)
    log_evidence = np.sum(explained - np.log1p(information), axis=1) / 2
    weights = softmax(log_evidence + np.log(_VARIANCE_FRACTIONS) / 2)
    return float(np.exp(weights @ np.log(_VARIANCE_FRACTIONS))), float(log_evidence.max())


def _estimate_score_variance(fit: Fit) -> float:
    """Estimate the variance of the score per unit of information.

    IRLS raises the weights of rare large responses, so the dispersion alone understates their scores.
    """
    if fit.working_model.family.is_least_squares:
        return fit.solution.noise_variance

    def sum_scores_and_weights(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        weights, residuals = fit.compute_weights_and_residuals(chunk)
        return np.array([np.sum((weights * residuals) ** 2), weights.sum()])

    squared_scores, information = fit.map_reduce(sum_scores_and_weights)
    return max(fit.solution.noise_variance, squared_scores / information)
