"""The probability that a significant second-order term is only a proxy for a product of correlated predictors.

With the term's fitted contribution added back to the residuals, every product of two linear functions has a score z.
The competitors are the products that are correlated with the term's product. Each product is the true effect with odds
of its weight times exp(z²/2).
"""

from collections.abc import Mapping

import numpy as np
lazy from scipy.special import chdtri, expit, logsumexp

from slopewise.data.rows import Chunk, add_elementwise
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.terms.bases.basis import DerivativeKey

# Products with a smaller absolute correlation than this are unlikely to be confused.
_MIN_PROXY_CORRELATION = 0.25


def compute_proxy_probabilities(
    fit: Fit, p_values: Mapping[DerivativeKey, float], weights: Mapping[DerivativeKey, float]
) -> dict[DerivativeKey, float]:
    """Compute the proxy probability of each second derivative in `p_values` whose predictors are numeric and acyclic.

    `weights` holds the prior weights of all second derivatives.
    """
    numeric_effects = {j: effect for j, effect in fit.basis.numeric_effects.items() if not effect.cycle}
    terms = [term for term in p_values if numeric_effects.keys() >= set(term)]
    if not terms:
        return {}
    column_index = {j: index for index, j in enumerate(numeric_effects)}
    term_indices = [(column_index[first], column_index[second]) for first, second in terms]
    linear_functions = {j: effect.compute_orthonormal_functions(1) for j, effect in numeric_effects.items()}
    term_coefficients = np.column_stack([_extract_term_coefficients(fit, term) for term in terms])

    def compute_chunk_sums(fit: PortableFit, chunk: Chunk) -> list[np.ndarray]:
        row_weights, residuals = fit.compute_weights_and_residuals(chunk)
        linear = fit.basis.evaluate_main_functions(chunk.x, linear_functions)
        partial_residuals = residuals[:, None] + fit.basis.build_design(chunk.x, {}).matvec(term_coefficients)
        term_products = np.column_stack([linear[:, first] * linear[:, second] for first, second in term_indices])

        def sum_against_all_products(columns: np.ndarray) -> np.ndarray:
            return np.array([(linear.T * (row_weights * column)) @ linear for column in columns.T])

        return [
            row_weights.sum(),
            (linear.T * row_weights) @ linear,
            (linear.T**2 * row_weights) @ linear**2,
            row_weights @ partial_residuals,
            sum_against_all_products(partial_residuals),
            sum_against_all_products(term_products),
        ]

    totals = fit.map_reduce(compute_chunk_sums, add_elementwise)
    total_weight, product_sums, product_squares, residual_sums, scores, cross_products = totals
    centered_squares = np.maximum(product_squares - product_sums**2 / total_weight, 1e-9 * total_weight)
    log_weights = np.full(centered_squares.shape, -np.inf)
    for (first, second), weight in weights.items():
        if first in column_index and second in column_index:
            log_weights[column_index[first], column_index[second]] = np.log(weight)

    probabilities = {}
    for k, (term, index) in enumerate(zip(terms, term_indices, strict=True)):
        centered_scores = scores[k] - product_sums * residual_sums[k] / total_weight
        log_evidence = centered_scores**2 / centered_squares / fit.solution.noise_variance / 2
        centered_cross = cross_products[k] - product_sums * product_sums[index] / total_weight
        norms = np.sqrt(centered_squares * centered_squares[index])
        is_competitor = np.abs(centered_cross) > _MIN_PROXY_CORRELATION * norms
        is_competitor[index] = False
        term_log_odds = max(log_evidence[index], chdtri(1, p_values[term]) / 2) + log_weights[index]
        competitor_log_odds = logsumexp(np.append((log_evidence + log_weights)[is_competitor], -1e300))
        probabilities[term] = float(expit(competitor_log_odds - term_log_odds))
    return probabilities


def _extract_term_coefficients(fit: Fit, term: DerivativeKey) -> np.ndarray:
    """Return the basis coefficients of the fitted interaction or curvature `term`, which are zero if it is absent."""
    coefficients = np.zeros(fit.basis.size)
    key = tuple(sorted(set(term)))
    block = next((block for block in fit.blocks if block.key == key), None)
    if block:
        coefficients[block.columns] = block.transform @ fit.priors[key].posterior_mean
    return coefficients
