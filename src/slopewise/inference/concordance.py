"""Harrell's concordance index of risk scores and censored times."""

import numpy as np

from slopewise.compiled import compiled


def compute_concordance_index(risk: np.ndarray, time: np.ndarray, event: np.ndarray, weight: np.ndarray) -> float:
    """Compute the weighted fraction of comparable pairs in which the earlier event has the higher `risk`.

    A pair is comparable if the order of its events is known. Tied risks count half. With no such pair it is NaN.
    """
    # Sort by descending time. A row that is censored at the time of an event survives that event.
    order = np.lexsort([event, -time])
    risk_ranks = np.unique(risk, return_inverse=True)[1][order] + 1
    fenwick_tree = np.zeros(len(risk) + 1)
    return float(_compute_concordant_fraction(risk_ranks, time[order], event[order] > 0, weight[order], fenwick_tree))


@compiled
def _compute_concordant_fraction(
    risk_ranks: np.ndarray, time: np.ndarray, has_event: np.ndarray, weight: np.ndarray, fenwick_tree: np.ndarray
) -> float:
    """Scan rows sorted by descending `time`. `fenwick_tree` sums by rank the weights of the current row's survivors."""
    concordant_weight = comparable_weight = survivor_weight = 0.0
    next_survivor = 0
    for row in range(len(risk_ranks)):
        if not has_event[row]:
            continue
        while time[next_survivor] > time[row] or not has_event[next_survivor]:
            node = risk_ranks[next_survivor]
            while node < len(fenwick_tree):
                fenwick_tree[node] += weight[next_survivor]
                node += node & -node
            survivor_weight += weight[next_survivor]
            next_survivor += 1
        # The mean of the two prefix sums counts lower ranks fully and ties half.
        for node in (risk_ranks[row] - 1, risk_ranks[row]):
            while node > 0:
                concordant_weight += weight[row] * fenwick_tree[node] / 2
                node -= node & -node
        comparable_weight += weight[row] * survivor_weight
    return concordant_weight / comparable_weight if comparable_weight else np.nan
