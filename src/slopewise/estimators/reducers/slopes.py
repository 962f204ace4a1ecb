"""The average slope along each of a fitted reducer's directions."""

import numpy as np
from scipy.special import ndtr, ndtri

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.estimators.reducers.base import Reducer
from slopewise.reduction.slopes import estimate_average_slopes
from slopewise.reduction.subspaces import whiten_predictors
from slopewise.results.averages import Average
from slopewise.results.text import format_column_name


@limit_blas_to_one_thread()
def estimate_direction_slopes(reducer: Reducer, level: float = 0.95) -> list[Average]:
    """Estimate the response's average slope along each direction, per standard deviation of that direction's score.

    For a binary response, it is the slope of the higher value's probability. A date, or a response with more than two
    classes, gives an empty list.
    """
    response_column = reducer.responses_[0]
    if response_column.kind == "date" or len(response_column.levels) > 2:
        return []
    y = reducer.training_.y[:, 0]
    response_label = format_column_name(response_column.name)
    distinct_values = np.unique(y)
    if len(distinct_values) == 2:
        y = (y == distinct_values[1]).astype(float)
        event = response_column.decode(distinct_values).tolist()[1]
        event_label = f"{event:g}" if isinstance(event, float) else format_column_name(event)
        response_label = f"P({response_label} = {event_label})"

    data = whiten_predictors(reducer.training_.x)
    basis = data.unwhitening_matrix @ reducer.loadings(standardized=True).estimate.T
    slopes, standard_errors = estimate_average_slopes(data.z, basis, y)
    half_widths = ndtri((1 + level) / 2) * standard_errors
    p_values = 2 * ndtr(-np.abs(slopes) / np.maximum(standard_errors, 1e-300))
    return [
        Average(
            title=f"Average slope of {response_label} along a direction",
            unit="per standard deviation",
            wrt=None,
            level=level,
            estimate=float(slopes[k]),
            se=float(standard_errors[k]),
            lower=float(slopes[k] - half_widths[k]),
            upper=float(slopes[k] + half_widths[k]),
            p_value=float(p_values[k]),
            group=k + 1,
        )
        for k in range(len(slopes))
    ]
