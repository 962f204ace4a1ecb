"""Tensor-product interactions: which products of marginal functions a term has, and their candidate priors.

Each marginal function has a rank that increases with its roughness. The linear function has rank 1.
"""

from functools import lru_cache
from itertools import product

import numpy as np

from slopewise.smoothing.priors import FIRST_SWEEP, NO_PARENT, CandidatePriors

# The prior probability that an interaction in the model is zero.
NULL_MASS = 0.5
# The prior probability that a curve with few functions is linear.
_LINEAR_MASS = 0.1
# Along one predictor, the k-th function's variance falls as k to minus this exponent if the effect is nearly linear.
_NEAR_LINEAR_DECAY = 9.0
# The exponent for a smooth effect.
_SMOOTH_DECAY = 5.0
# The exponent for a rough effect.
_ROUGH_DECAY = 2.0
# The prior masses of polynomial priors, by their maximum total degree beyond the product of linear functions.
_POLYNOMIAL_MASSES = {0: 0.5, 3: 0.5}
# In those priors, each further degree multiplies the variance by this.
_DEGREE_DECAY = 0.25
# The prior masses of isotropic low-pass spectra, by their cutoff degree.
_ISOTROPIC_MASSES = {1.3: 0.15, 2.2: 0.15, 3.5: 0.1}
# The prior masses of a skewed predictor entering through its linear function (rank 1), and its warp (rank 2).
_LINEAR_RANK_MASSES = {1: 0.25, 2: 0.75}
# A candidate omits columns with less than this fraction of its largest variance. Rougher candidates cover them.
_VARIANCE_TOLERANCE = 1e-7

# For each predictor of an interaction, the ranks of its marginal functions.
type MarginalRanks = tuple[tuple[int, ...], ...]


@lru_cache(maxsize=512)
def build_hyperbolic_cross(ranks: MarginalRanks, max_rank: int) -> np.ndarray:
    """Select the products with Π (rank + 1)/2 ≤ (`max_rank` + 1)/2, smoothest first.

    Return a row for each product, with the index of its marginal function for each predictor.
    """
    products: list[tuple[float, tuple[int, ...]]] = [(1.0, ())]
    for axis_ranks in ranks:
        extended_products = (
            (roughness * (rank + 1) / 2, (*indices, index))
            for roughness, indices in products
            for index, rank in enumerate(axis_ranks)
        )
        products = [(roughness, indices) for roughness, indices in extended_products if roughness <= (max_rank + 1) / 2]
    return np.array([indices for _, indices in sorted(products)])


def compute_column_ranks(ranks: MarginalRanks, max_rank: int) -> np.ndarray:
    """Return the rank of each product of the hyperbolic cross along each predictor, of shape (columns, predictors)."""
    indices = build_hyperbolic_cross(ranks, max_rank)
    return np.column_stack([np.array(axis_ranks)[indices[:, axis]] for axis, axis_ranks in enumerate(ranks)])


@lru_cache(maxsize=128)
def build_tensor_candidates(ranks: MarginalRanks, max_rank: int, is_warped: tuple[bool, ...]) -> CandidatePriors:
    """Build diagonal priors on the hyperbolic cross, which differ in how fast variance falls along each predictor.

    For a predictor that `is_warped`, the first two functions are alternatives: the linear function and its warp. Each
    prior then uses only one of them.
    """
    column_ranks = compute_column_ranks(ranks, max_rank)
    degrees = np.maximum(column_ranks - 1 - np.array(is_warped), 0)
    is_nonlinear = [max(axis_ranks) > 1 for axis_ranks in ranks]
    decay_combinations = _list_decay_combinations(is_nonlinear)
    # Each spectrum is (the variance of each column, prior mass).
    spectra = [(np.exp(-np.log1p(degrees) @ decays), 1 / len(decay_combinations)) for decays in decay_combinations]
    if any(is_nonlinear):
        # A smooth surface is close to a polynomial, whose terms decay with their total degree.
        total_degree = degrees.sum(axis=1)
        for max_degree, mass in _POLYNOMIAL_MASSES.items():
            spectra.append((_DEGREE_DECAY**total_degree * (total_degree <= max_degree), mass))
        radius = (degrees**2).sum(axis=1) ** 0.5
        for cutoff, mass in _ISOTROPIC_MASSES.items():
            spectra.append((1 / (1 + (radius / cutoff) ** 8), mass))
    if any(is_warped):
        masked_spectra = []
        for used_rank, excluded_rank in (2, 1), (1, 2):
            is_used = (column_ranks[:, list(is_warped)] != excluded_rank).all(axis=1)
            if is_used.any():
                rank_mass = _LINEAR_RANK_MASSES[used_rank]
                masked_spectra += [(variances * is_used, mass * rank_mass) for variances, mass in spectra]
        spectra = masked_spectra
    factors = []
    for variances, _ in spectra:
        order = np.argsort(-variances, kind="stable")
        factors.append(np.diag(np.sqrt(variances))[order[variances[order] > _VARIANCE_TOLERANCE]])
    parent_indices = [FIRST_SWEEP] + [NO_PARENT] * (len(factors) - 1)
    return CandidatePriors.from_factors(factors, parent_indices, [mass for _, mass in spectra], NULL_MASS)


def _list_decay_combinations(is_nonlinear: list[bool]) -> list[tuple[float, ...]]:
    """List the candidates' decay exponents, one for each predictor, starting with smooth along all predictors."""
    all_smooth = (_SMOOTH_DECAY,) * len(is_nonlinear)
    all_decays = (_NEAR_LINEAR_DECAY, _SMOOTH_DECAY, _ROUGH_DECAY)
    options = [all_decays if nonlinear else (_SMOOTH_DECAY,) for nonlinear in is_nonlinear]
    combinations = [all_smooth]
    for decays in product(*options):
        nonlinear_decays = [decay for decay, nonlinear in zip(decays, is_nonlinear, strict=True) if nonlinear]
        if decays != all_smooth and _is_allowed_decay_combination(nonlinear_decays):
            combinations.append(decays)
    return combinations


def _is_allowed_decay_combination(decays: list[float]) -> bool:
    """Allow any pair. Beyond pairs the combinations multiply, so allow all equal, or one smooth among near linear."""
    if len(decays) <= 2 or len(set(decays)) == 1:
        return True
    return decays.count(_SMOOTH_DECAY) == 1 and decays.count(_NEAR_LINEAR_DECAY) == len(decays) - 1


@lru_cache(maxsize=32)
def build_power_decay_candidates(function_count: int) -> CandidatePriors:
    """Build diagonal priors for functions of one predictor, sorted by roughness, whose variances follow power laws."""
    ranks = np.arange(1.0, function_count + 1)
    factors = [np.diag(ranks ** (-decay / 2)) for decay in (_ROUGH_DECAY, _NEAR_LINEAR_DECAY, _SMOOTH_DECAY, 0.0)]
    return CandidatePriors.from_factors(factors, [FIRST_SWEEP] + [NO_PARENT] * 3, [1.0] * 4, _LINEAR_MASS)
