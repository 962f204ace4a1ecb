"""Sums over independent units of rows, and the residual statistics that both fitting and covariance estimation use.

A unit is a run of consecutive rows, such as a cluster. `unit_starts` holds the index of each unit's first row, or is
None if every row is a unit.
"""

import numpy as np
lazy from scipy.sparse import csr_array


def sum_by_unit(values: np.ndarray, unit_starts: np.ndarray | None) -> np.ndarray:
    """Sum `values` along the first axis within each unit."""
    return values if unit_starts is None else np.add.reduceat(values, unit_starts)


def compute_unit_scores(design: np.ndarray, residuals: np.ndarray, unit_starts: np.ndarray | None) -> np.ndarray:
    """Compute S, each unit's contribution to the score designᵀ·residuals, of shape (units, columns).

    SᵀS estimates the covariance of the score.
    """
    if unit_starts is None:
        return design * residuals[:, None]
    row_count = len(residuals)
    offsets = np.append(unit_starts, row_count)
    return csr_array((residuals, np.arange(row_count), offsets), (len(unit_starts), row_count)) @ design


def compute_design_effect(weighted_sum_of_squares: float, sum_of_squares: float) -> float:
    """Compute max(Σwe²/Σe², 1), for weights w of mean 1 and weighted residuals e.

    This is the variance of a weighted mean relative to the variance that its weights imply: 1 for precision weights,
    and more for sampling weights.
    """
    return max(float(weighted_sum_of_squares / (sum_of_squares + 1e-300)), 1.0)


def compute_leave_one_out_residuals(residuals: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """Compute e/(1 − h), each row's residual from a fit without that row.

    The divisor is bounded away from 0, since a row that alone determines a coefficient has h = 1 and e = 0.
    """
    return residuals / np.maximum(1 - leverage, 1e-4)
