"""Concurvity: candidate priors for a term that can reproduce another predictor, such as temperature from the date.

That function of the date is rough, so a smoothness prior shrinks it, which biases the other predictor's unpenalized
linear coefficient. In the added candidates, the other predictor's projection on this term is one basis function.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from slopewise.linalg.dense import compute_cholesky, solve_cholesky, solve_transposed_triangular
from slopewise.smoothing.priors import NO_PARENT, CandidatePriors, PenalizedBlock
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.smooth import Smooth

# This many of a term's smoothest functions are lightly penalized under any prior.
_LOW_FREQUENCY_COUNT = 4
# The rougher functions must explain this fraction of the rest of the other predictor, beyond twice the chance level.
_MIN_PARTIAL_R_SQUARED = 0.1
# A candidate holds the projection, plus the term's ordinary prior at one of these relative scales.
_SMOOTH_PRIOR_SCALES = (0.03, 0.3, 3.0)
# The fraction of the term's prior mass that goes to the candidates with a projection.
_PRIOR_MASS = 0.5
# The most predictors that are projected on one curve.
_MAX_CURVE_PROJECTIONS = 3
# The most linear terms and contrasts that are projected on one spatial surface.
_MAX_SURFACE_PROJECTIONS = 10
# The relative ridge that bounds a spatial projection where there are no data.
_SURFACE_RIDGE = 1e-4


def build_concurvity_blocks(basis: AnovaBasis, gram: np.ndarray) -> list[PenalizedBlock]:
    """Return the penalized blocks of `basis`, with further candidate priors where `gram` shows concurvity."""
    linear_terms = {
        j: term.unpenalized_functions[:, -1:] for j, term in basis.numeric_effects.items() if not term.cycle
    }
    if len(linear_terms) < 2:
        return basis.blocks
    cross_products = np.hstack(
        [gram[:-1, basis.column_slices[j,]] @ linear_term for j, linear_term in linear_terms.items()]
    )
    sums_of_squares = np.einsum("ij,ij->j", basis.embed_main_functions(linear_terms), cross_products)
    blocks = []
    for block in basis.blocks:
        term: Any = basis.terms.get(block.key)
        has_rough_functions = block.transform.shape[1] > 2 * _LOW_FREQUENCY_COUNT
        # Warped terms are left out: far in a skewed predictor's tail, single rows would be detected as concurvity.
        if block.is_curve and not term.cycle and not term.is_warped and has_rough_functions:
            term_gram = gram[block.columns, block.columns]
            block = _add_smooth_concurvity_priors(
                block, term, term_gram, cross_products[block.columns], sums_of_squares
            )
        elif block.key in basis.interactions and term.is_joint_effect:
            block = _add_spatial_concurvity_priors(block, basis, gram[:-1, :-1])
        blocks.append(block)
    return blocks


def _add_smooth_concurvity_priors(
    block: PenalizedBlock, term: Smooth, gram: np.ndarray, cross_products: np.ndarray, sums_of_squares: np.ndarray
) -> PenalizedBlock:
    """Add candidates for the linear terms that the high-frequency functions of `term` explain.

    For the columns B of `term` and linear terms L, `gram` is BᵀB, `cross_products` is BᵀL and `sums_of_squares`
    is diag(LᵀL).
    """
    smoothest = term.pad_isolated_rows(term.space.orthonormal_functions[:, : _LOW_FREQUENCY_COUNT + 1])
    smoothest = np.column_stack([np.ones(term.size), smoothest])
    # A ridge penalty with about one row's weight bounds the splines where there are no data.
    cholesky_factor = compute_cholesky(gram + np.eye(len(gram)) * gram.sum() / len(term.data) / 4)
    explained = np.sum(solve_transposed_triangular(cholesky_factor, cross_products) ** 2, axis=0)
    smooth_factor = compute_cholesky(smoothest.T @ gram @ smoothest)
    smoothly_explained = np.sum(solve_transposed_triangular(smooth_factor, smoothest.T @ cross_products) ** 2, axis=0)
    remaining = np.maximum(sums_of_squares - smoothly_explained, 1e-6 * sums_of_squares)
    r_squared = (explained - smoothly_explained) / remaining - 2 * term.size / len(term.data)
    selected = [k for k in np.argsort(-r_squared)[:_MAX_CURVE_PROJECTIONS] if r_squared[k] > _MIN_PARTIAL_R_SQUARED]
    if not selected:
        return block
    curves = np.linalg.solve(cholesky_factor, solve_transposed_triangular(cholesky_factor, cross_products[:, selected]))
    projections = term.space.inverse_transform @ curves[: term.space.size]
    smooth_prior = block.candidates.get_factor(0)

    def compute_norm(coordinates: np.ndarray) -> float:
        function = block.transform @ coordinates
        return np.sqrt(function @ gram @ function)

    factors = [
        np.vstack([projection / compute_norm(projection), scale * smooth_prior / compute_norm(smooth_prior[0])])
        for projection in projections.T
        for scale in _SMOOTH_PRIOR_SCALES
    ]
    return _append_candidates(block, factors, projections)


def _add_spatial_concurvity_priors(block: PenalizedBlock, basis: AnovaBasis, gram: np.ndarray) -> PenalizedBlock:
    """Add the other predictors' least-squares surfaces. Their slopes then use local variation (Mundlak, 1978)."""
    other_linear_terms = {j: term.linear_functions for j, term in basis.main_effects.items() if j not in block.key}
    if not other_linear_terms:
        return block
    coordinates = {j: basis.main_effects[j] for j in block.key}
    coordinate_linear_terms = basis.embed_main_functions({j: term.linear_functions for j, term in coordinates.items()})
    plane = np.column_stack([basis.intercept_coefficients, coordinate_linear_terms])
    plane_products = solve_transposed_triangular(compute_cholesky(plane.T @ gram @ plane), plane.T @ gram)
    gram = gram - plane_products.T @ plane_products
    surface_gram, linear_terms = gram[block.columns, block.columns], basis.embed_main_functions(other_linear_terms)
    size, cross_products = len(surface_gram), gram[block.columns] @ linear_terms
    ridge = _SURFACE_RIDGE * surface_gram.trace() / size
    projections = solve_cholesky(compute_cholesky(surface_gram + ridge * np.eye(size)), cross_products)
    sums_of_squares = np.einsum("ij,ij->j", linear_terms, gram @ linear_terms)
    r_squared = np.einsum("ij,ij->j", projections, cross_products) / (sums_of_squares + 1e-300)
    location_count = min(len(term.data) / term.data.sampling_fraction for term in coordinates.values())
    threshold = min(1.3 * (size / max(location_count, size)), 0.5) + 0.01
    selected = [k for k in np.argsort(-r_squared)[:_MAX_SURFACE_PROJECTIONS] if r_squared[k] > threshold]
    if not selected:
        return block
    projections = projections[:, selected]
    projections *= np.sqrt(surface_gram.trace() / size / np.einsum("ij,ij->j", projections, surface_gram @ projections))
    smooth_prior = block.candidates.get_factor(0)
    factors = [np.vstack([projections.T, scale * smooth_prior]) for scale in _SMOOTH_PRIOR_SCALES[1:]]
    return _append_candidates(block, factors, projections)


def _append_candidates(block: PenalizedBlock, factors: list[np.ndarray], projections: np.ndarray) -> PenalizedBlock:
    added = CandidatePriors.from_factors(factors, [NO_PARENT] * len(factors), [1.0] * len(factors), 1 - _PRIOR_MASS)
    return replace(block, candidates=block.candidates.concatenate(added), concurvity_directions=projections)
