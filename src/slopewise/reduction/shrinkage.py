"""A spike-and-slab prior: each predictor's row of loadings is zero or normal, with an estimated inclusion rate."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit

# Expectation propagation (EP) iterations in each Gauss-Newton step. The EP state carries over between steps.
EP_ITERATIONS = 2
# The inclusion rate and probabilities depend on each other, and converge in this many inexpensive iterations.
INCLUSION_ITERATIONS = 5
# Bounds the shrinkage of an excluded predictor, so that a later step can include it again.
MIN_INCLUSION_PROBABILITY = 0.01
# The pseudocount of included predictors. It exceeds the next one, which favors dense directions.
INCLUDED_PSEUDOCOUNT = 1
# The pseudocount of excluded predictors, which keeps the inclusion rate below 1.
EXCLUDED_PSEUDOCOUNT = 0.1


@dataclass(frozen=True)
class SpikeSlabPrior:
    """The EP approximation of the prior, which is N(0, precisions[j]⁻¹) for predictor j's row of loadings.

    `precisions` has shape (p, d, d). `inclusion_probabilities[j]` is the probability that row j is nonzero.
    """

    precisions: np.ndarray
    inclusion_probabilities: np.ndarray

    @property
    def selection_entropy(self) -> float:
        """The entropy approximation to the log of the number of subsets with the expected number of predictors."""
        inclusion_rate = self.inclusion_probabilities.mean()
        return float(len(self.inclusion_probabilities) * (entr(inclusion_rate) + entr(1 - inclusion_rate)))


def _estimate_inclusion_rate(inclusion_probabilities: np.ndarray) -> float:
    """Estimate the fraction of predictors that are included, smoothed by the pseudocounts."""
    total_count = len(inclusion_probabilities) + INCLUDED_PSEUDOCOUNT + EXCLUDED_PSEUDOCOUNT
    return float((inclusion_probabilities.sum() + INCLUDED_PSEUDOCOUNT) / total_count)


def make_initial_prior(predictor_count: int, dimension: int) -> SpikeSlabPrior:
    """Return a prior with identity precisions and inclusion probabilities of 1/2."""
    return SpikeSlabPrior(np.tile(np.eye(dimension), (predictor_count, 1, 1)), np.full(predictor_count, 0.5))


def compute_posterior_mean_loadings(
    information: np.ndarray, linear_term: np.ndarray, prior: SpikeSlabPrior
) -> tuple[np.ndarray, SpikeSlabPrior]:
    """Return the posterior mean of the loadings, of shape (p, d), and the updated prior.

    The log likelihood of the flattened loadings b is linear_term'b - b'(information)b / 2. Each EP iteration gives
    each row the normal prior under which its posterior mean equals that under the spike-and-slab prior.
    """
    p, d, _ = prior.precisions.shape
    for _ in range(EP_ITERATIONS):
        covariance = np.linalg.inv(_compute_posterior_precision(information, prior))
        mean = (covariance @ linear_term).reshape(p, d)
        marginal_precisions = np.linalg.inv(np.einsum("jajb->jab", covariance.reshape(p, d, p, d)))
        cavity_precisions = marginal_precisions - prior.precisions
        eigenvalues, eigenvectors = np.linalg.eigh(cavity_precisions)
        eigenvalues = np.maximum(eigenvalues, 0)
        slab_variance = max((mean**2).mean() / _estimate_inclusion_rate(prior.inclusion_probabilities), 1e-3)
        rotated_scores = np.einsum("jab,ja->jb", eigenvectors, np.einsum("jab,jb->ja", marginal_precisions, mean))
        quadratic_terms = rotated_scores**2 / (eigenvalues + 1 / slab_variance)
        log_bayes_factors = 0.5 * (quadratic_terms - np.log1p(slab_variance * eigenvalues)).sum(axis=1)

        probabilities = prior.inclusion_probabilities
        for _ in range(INCLUSION_ITERATIONS):
            probabilities = expit(log_bayes_factors - np.log(1 / _estimate_inclusion_rate(probabilities) - 1))
        clipped = np.maximum(probabilities, MIN_INCLUSION_PROBABILITY)[:, None, None]
        precisions = (cavity_precisions * (1 - clipped) + np.eye(d) / slab_variance) / clipped
        prior = SpikeSlabPrior(precisions, probabilities)
    return np.linalg.solve(_compute_posterior_precision(information, prior), linear_term).reshape(p, d), prior


def _compute_posterior_precision(information: np.ndarray, prior: SpikeSlabPrior) -> np.ndarray:
    """Add the prior's block-diagonal precision to `information`, of shape (p * d, p * d)."""
    p, d, _ = prior.precisions.shape
    return information + (np.eye(p)[:, None, :, None] * prior.precisions[:, :, None, :]).reshape(p * d, p * d)
