"""Model-free screening of predictors, for problems with too many of them for the number of rows."""

import numpy as np

from slopewise.reduction.central import MAX_SEARCH_ROWS, fit_central_subspace, order_basis_by_importance
from slopewise.reduction.parallel import track_top_level_progress
from slopewise.reduction.predictor_tests import compute_added_predictor_p_values
from slopewise.reduction.subspaces import (
    WhitenedData,
    find_independent_columns,
    select_evenly_spaced_indices,
    whiten_predictors,
)
from slopewise.reduction.surfaces import RegressionTargets, fit_null_surfaces

# Irrelevant columns that one iteration adds, on average. A reducer tolerates a few, but cannot recover a missed column.
EXPECTED_FALSE_POSITIVES = 0.5
# Limits one iteration, so that the correlates of a strong predictor do not use up the column budget.
MAX_ADDED_PER_ITERATION = 12
# The limit on iterations, each of which tests all columns and refits the subspace.
MAX_ITERATIONS = 12
# The limit on selected columns, where n / log n is larger.
MAX_SELECTED_COLUMNS = 100
# The limit on the dimension of the working fit between iterations.
MAX_DIRECTIONS = 4
# This many predictors need no screening, whatever the number of rows.
MAX_UNSCREENED_PREDICTORS = 20
# With fewer rows than this for each predictor, moment-based starts begin to miss directions.
MIN_ROWS_PER_PREDICTOR = 8


def screen_predictors(x: np.ndarray, targets: RegressionTargets, min_selected: int) -> np.ndarray:
    """Return the sorted indices of the columns that pass: at least `min_selected`, and otherwise at most n / log n.

    Each iteration tests the remaining columns against a fit on those selected so far. It therefore detects effects on
    the mean and on the scale, and predictors that matter only jointly with selected ones.
    """
    subsample = select_evenly_spaced_indices(len(x), MAX_SEARCH_ROWS)
    x, targets = x[subsample], targets.select_rows(subsample)
    n, p = x.shape
    column_budget = max(min(int(n / np.log(n)), MAX_SELECTED_COLUMNS), min_selected)
    is_nonconstant = np.ptp(x, axis=0) > 0
    selected = np.empty(0, dtype=int)
    z = np.empty((n, 0))
    surfaces = fit_null_surfaces(targets)
    for _ in track_top_level_progress(range(MAX_ITERATIONS), "Screening the predictors"):
        p_values = compute_added_predictor_p_values(x, z, surfaces)
        candidates = np.argsort(p_values, kind="stable")
        candidates = candidates[~np.isin(candidates, selected) & is_nonconstant[candidates]]
        significant_count = (p_values[candidates] < EXPECTED_FALSE_POSITIVES / p).sum()
        added_count = min(significant_count, MAX_ADDED_PER_ITERATION, column_budget - len(selected))
        added = candidates[: max(added_count, min_selected - len(selected))]
        if not len(added):
            break
        selected = np.r_[selected, added]
        selected = selected[find_independent_columns(x[:, selected])]
        data = whiten_predictors(x[:, selected])
        fit, _ = fit_central_subspace(data, targets, None, min(MAX_DIRECTIONS, len(selected)))
        z, surfaces = data.z, fit.surfaces
    return np.sort(selected)


def estimate_screened_initial_basis(
    data: WhitenedData, targets: RegressionTargets, dimension: int | None
) -> np.ndarray | None:
    """Estimate an initial basis for the search on all predictors, from only those that pass screening.

    Return None if there are too few predictors for screening to help.
    """
    n, p = data.z.shape
    if p <= max(MAX_UNSCREENED_PREDICTORS, n / MIN_ROWS_PER_PREDICTOR):
        return None
    x = data.z @ data.unwhitening_matrix
    selected = screen_predictors(x, targets, dimension or 1)
    screened_data = whiten_predictors(x[:, selected])
    if dimension is not None:
        dimension = min(dimension, len(selected))
    fit, _ = fit_central_subspace(screened_data, targets, dimension, min(MAX_DIRECTIONS, len(selected)))
    return data.unwhitening_matrix[:, selected] @ screened_data.whitening_matrix @ order_basis_by_importance(fit)
