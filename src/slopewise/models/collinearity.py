"""Detection of predictors whose linear columns are collinear."""

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.terms.term import Variables

# A combination of standardized columns with a variance below this is constant up to rounding error.
_COLLINEARITY_TOLERANCE = 1e-10


def find_collinear_sets(
    gram: np.ndarray, predictor_indices: np.ndarray, tolerance: float = _COLLINEARITY_TOLERANCE
) -> tuple[Variables, ...]:
    """Find the disjoint sets of collinear predictors.

    `gram` is the Gram matrix of [intercept, linear columns], and `predictor_indices` gives each linear column's
    predictor. Eigenvectors of the columns' correlation matrix with eigenvalues below `tolerance` form the null space.
    """
    centered_gram = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]
    scale = np.sqrt(np.maximum(centered_gram.diagonal(), 1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(centered_gram / scale / scale[:, None])
    null_space = eigenvectors[:, eigenvalues < tolerance]
    if not null_space.size:
        return ()
    # The sets are the connected components of the graph that the projection onto the null space defines.
    adjacency = np.abs(null_space @ null_space.T) > min(100 * tolerance, 0.05)
    components: list[set[int]] = []
    for is_adjacent in adjacency:
        members = set(predictor_indices[is_adjacent].tolist())
        overlapping = [component for component in components if component & members]
        components = [component for component in components if not component & members]
        components.append(members.union(*overlapping))
    return tuple(sorted(tuple(sorted(members)) for members in components if len(members) > 1))


def find_collinear_columns(centered_columns: np.ndarray, predictor_indices: np.ndarray) -> tuple[Variables, ...]:
    """Find the sets of collinear predictors in a matrix whose columns belong to `predictor_indices`."""
    design = np.column_stack([np.ones(len(centered_columns)), centered_columns])
    return find_collinear_sets(design.T @ design, predictor_indices)


def find_collinear_predictor_sets(fit: Fit, tolerance: float = _COLLINEARITY_TOLERANCE) -> tuple[Variables, ...]:
    """Find the sets of predictors whose main effects have collinear linear parts in `fit`."""
    basis = fit.basis
    if not basis.main_effects:
        return ()
    linear_functions = basis.embed_main_functions({j: term.linear_functions for j, term in basis.main_effects.items()})
    coefficients = np.column_stack([basis.intercept_coefficients, linear_functions])
    contrast_counts = [term.contrast_count for term in basis.main_effects.values()]
    predictor_indices = np.repeat(list(basis.main_effects), contrast_counts)
    return find_collinear_sets(coefficients.T @ fit.gram[:-1, :-1] @ coefficients, predictor_indices, tolerance)
