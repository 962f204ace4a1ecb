"""Cox's baseline hazard as one more set of fixed effects: a constant for each period, which each row at risk shares."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
lazy from scipy.sparse import csr_array

from slopewise.data.rows import Chunk
from slopewise.families.cox import BaselineHazards, get_risk_sets
from slopewise.families.links import LINKS
from slopewise.linalg.absorption import GroupSums
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.groups import Grouping


def add_baseline_hazard_sums(
    sums: GroupSums,
    groupings: Sequence[Grouping],
    chunk: Chunk,
    design: BlockSparseDesign,
    eta: np.ndarray,
    weights: np.ndarray,
) -> GroupSums:
    """Append the baseline's set to `sums`. A row counts fully in each period that it survives, partly in its last."""
    risk_sets, risk = get_risk_sets(chunk), LINKS["log"].compute_mean(eta)
    hazards, periods = risk_sets.estimate_baseline_hazards(risk), risk_sets.period
    period_count, weighted_risk = len(hazards.by_period), risk * weights

    def sum_design_by_period(row_weights: np.ndarray) -> np.ndarray:
        """Sum the weighted [design, η, 1] over the rows that end in each period."""
        eta_and_one = [np.bincount(periods, values, period_count) for values in (row_weights * eta, row_weights)]
        return np.column_stack([design.sum_weighted_rows(row_weights, periods, period_count), *eta_and_one])

    def sum_effects_by_period(grouping: Grouping, row_weights: np.ndarray) -> np.ndarray:
        cells = periods * grouping.level_count + grouping.get_level_codes(chunk.x)
        cell_count = period_count * grouping.level_count
        tables = [
            np.bincount(cells, row_weights * column, cell_count) for column in grouping.build_effect_design(chunk.x).T
        ]
        return np.transpose(tables).reshape(period_count, -1)

    def sum_at_risk(sum_by_period: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        last_period_sums = sum_by_period(weighted_risk * hazards.in_last_period)
        return _sum_over_risk_sets(hazards, sum_by_period(weighted_risk), last_period_sums)

    period_sums = sum_at_risk(sum_design_by_period)[:, None]
    between_set_grams = {
        (set_index, len(groupings)): csr_array(sum_at_risk(partial(sum_effects_by_period, grouping)).T)
        for set_index, grouping in enumerate(groupings)
    }
    return replace(
        sums,
        cross_products=[*sums.cross_products, period_sums[..., :-1]],
        level_grams=[*sums.level_grams, period_sums[..., -1:]],
        between_set_grams={**sums.between_set_grams, **between_set_grams},
    )


def _sum_over_risk_sets(hazards: BaselineHazards, risk_sums: np.ndarray, last_period_sums: np.ndarray) -> np.ndarray:
    """Sum over the rows at risk in each period, weighted by their expected events there.

    The arguments are sums over the rows that end in each period, weighted by their risk and by their hazard there.
    """
    survivor_sums = np.vstack([risk_sums[:0:-1].cumsum(axis=0)[::-1], np.zeros_like(risk_sums[:1])])
    return survivor_sums * hazards.by_period[:, None] + last_period_sums


class RiskSetMoments:
    """Moments of the partial likelihood's score at `eta`, for the columns of `design` and rows with these `weights`.

    Below, d is a row of the design, m(t) its mean over the rows at risk, Λ the row's cumulative hazard, M its
    martingale and w its weight.
    """

    def __init__(self, chunk: Chunk, design: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> None:
        self._risk_sets = get_risk_sets(chunk)
        self._risk = np.exp(eta)
        self._design = design
        self._weights = weights
        self._is_weighted = chunk.weight is not None
        self._hazards = self._risk_sets.estimate_baseline_hazards(self._risk)
        self._period_sums, self._period_totals = self._sum_by_period(weights)
        self._risk_set_means = self._period_sums / (self._period_totals + 1e-300)

    def _sum_by_period(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Σ weight·d·dΛ and Σ weight·dΛ in each period."""
        design, hazards = BlockSparseDesign.from_matrix(self._design), self._hazards
        periods, period_count = self._risk_sets.period, len(hazards.by_period)
        factors = self._risk * weights, self._risk * weights * hazards.in_last_period
        design_sums = [design.sum_weighted_rows(factor, periods, period_count) for factor in factors]
        totals = [np.bincount(periods, factor, period_count)[:, None] for factor in factors]
        return _sum_over_risk_sets(hazards, *design_sums), _sum_over_risk_sets(hazards, *totals)

    def compute_score_residuals(self) -> np.ndarray:
        """Compute w∫(d − m)dM, each row's part of the score."""
        event, periods = self._risk_sets.event, self._risk_sets.period
        hazards, risk, weights = self._hazards, self._risk, self._weights
        increments = hazards.by_period[:, None] * self._risk_set_means
        scores = (weights * (event - risk * hazards.cumulative))[:, None] * self._design
        scores += (weights * (risk * hazards.in_last_period - event))[:, None] * self._risk_set_means[periods]
        scores += (weights * risk)[:, None] * (increments.cumsum(axis=0) - increments)[periods]
        return scores

    def compute_weighted_information(self, power: int) -> np.ndarray:
        """Compute Σ w^power·∫(d − m)(d − m)ᵀdΛ: the information for 1, and the score's model covariance for 2."""
        weights, means = self._weights**power, self._risk_set_means
        sums, totals = self._period_sums, self._period_totals
        if self._is_weighted and power > 1:
            sums, totals = self._sum_by_period(weights)
        weighted_design = self._design * np.sqrt(weights * self._risk * self._hazards.cumulative)[:, None]
        cross_products = means.T @ sums
        return weighted_design.T @ weighted_design - cross_products - cross_products.T + means.T @ (means * totals)
