"""Screen the triples of the strongest predictors for a three-way interaction, in one pass over the residuals."""

from itertools import combinations
from math import prod

import numpy as np
lazy from scipy.special import chdtrc

from slopewise.fitting.fit import Fit
from slopewise.fitting.pair_screening import compute_product_chi_squares, list_interacting_predictors
from slopewise.limits import MAX_INITIAL_INTERACTION_COLUMNS, MAX_TRIPLE_PREDICTORS
from slopewise.terms.term import Variables

# A triple is added if no more than this many null triples are expected to have a smaller p-value. The tests treat it
# as prespecified, so this also bounds the increase in their size.
_MAX_EXPECTED_FALSE_TRIPLES = 1e-3


def select_new_triples(fit: Fit) -> list[Variables]:
    """Return the significant triples that `fit` lacks, most significant first.

    A triple's statistic sums the squared score statistics of the products of its predictors' lines and contrasts.
    """
    terms, predictors = fit.basis.main_effects, _list_strongest_predictors(fit)
    triples = [
        triple
        for triple in combinations(predictors, 3)
        if triple not in fit.basis.interactions
        and prod(terms[j].contrast_count for j in triple) <= MAX_INITIAL_INTERACTION_COLUMNS
    ]
    if not triples:
        return []
    functions = {j: terms[j].compute_orthonormal_functions(1) for j in predictors}
    starts = np.cumsum([0, *(matrix.shape[1] for matrix in functions.values())])
    chi_squares = compute_product_chi_squares(fit, functions, order=3)
    columns = {j: slice(starts[position], starts[position + 1]) for position, j in enumerate(predictors)}
    blocks = [chi_squares[tuple(columns[j] for j in triple)] for triple in triples]
    sums, dof = np.array([(block.sum(), block.size) for block in blocks]).T
    p_values = chdtrc(dof, sums)
    order = np.lexsort([-sums / dof, p_values])  # the statistics break ties among p-values that underflow
    return [triples[k] for k in order if p_values[k] * len(triples) < _MAX_EXPECTED_FALSE_TRIPLES]


def _list_strongest_predictors(fit: Fit) -> list[int]:
    """List, by index, the predictors whose triples are screened: those in interactions, then by main effect."""
    basis = fit.basis
    max_contrast_count = MAX_INITIAL_INTERACTION_COLUMNS**0.5
    interacting = {j for variables in basis.interactions for j in variables}
    candidates = [
        j for j in list_interacting_predictors(basis) if basis.main_effects[j].contrast_count <= max_contrast_count
    ]
    candidates.sort(key=lambda j: (j not in interacting, -fit.compute_effect_variance(j)))
    return sorted(candidates[:MAX_TRIPLE_PREDICTORS])
