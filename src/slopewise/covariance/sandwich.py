"""Leverage corrections of residuals and scores, which all sandwich estimators use.

A `hat_factor` is a matrix L of shape (rows, columns) such that the hat matrix is H = LLᵀ.
"""

import numpy as np

from slopewise.covariance.leverage import Leverage
from slopewise.linalg.unit_sums import compute_leave_one_out_residuals
from slopewise.smoothing.selection import NoiseModel

# A variance of η below this would add under 1% to a row's variance.
_NEGLIGIBLE_ETA_VARIANCE = 0.1


def compute_rare_event_score_covariance(
    hat_factor: np.ndarray, leverage: np.ndarray, event_counts: np.ndarray, noise_variance: float
) -> np.ndarray:
    """Compute the model-based score covariance of rows whose η is too uncertain for residuals to show its variance.

    For example, the residuals of a level without events are all zero. `event_counts` holds each row's expected number
    of events, so that leverage/event_counts is the variance of η. A row's weight is the square of that variance, at
    most 1: with three events nearby it is 1/9.
    """
    eta_variance = np.minimum(leverage / event_counts, 1.0)
    is_uncertain = eta_variance > _NEGLIGIBLE_ETA_VARIANCE
    weighted_rows = hat_factor[is_uncertain] * eta_variance[is_uncertain, None]
    return noise_variance * weighted_rows.T @ weighted_rows


def adjust_residuals_by_row(
    residuals: np.ndarray, leverage: np.ndarray, noise_variance: float, noise: NoiseModel
) -> np.ndarray:
    """Inflate each residual e with leverage h so that its square is e²(1 + h) + h²σ².

    That has the expectation of HC2's e²/(1 − h), and is stable as h approaches 1. Under sampling weights a row with a
    large weight also has a large variance, so HC3's e²/(1 − h)² replaces the first term.
    """
    if noise.has_sampling_weights:
        squares = compute_leave_one_out_residuals(residuals, leverage) ** 2
    else:
        squares = residuals**2 * (1 + leverage)
    return np.copysign(np.sqrt(squares + leverage**2 * noise_variance / noise.design_effect), residuals)


def adjust_residuals_for_leverage(
    residuals: np.ndarray, leverage: Leverage, noise_variance: float, noise: NoiseModel
) -> np.ndarray:
    """Inflate `residuals` to undo their shrinkage by the fit.

    Each unit's residuals are multiplied by (I − H)^(−1/2), where H is its block of the hat matrix (CR2). Without units,
    or with very many, they are adjusted row by row.
    """
    if leverage.unit_offsets is None:
        return adjust_residuals_by_row(residuals, leverage.diagonal, noise_variance, noise)
    return leverage.compute_cr2_residuals(residuals)
