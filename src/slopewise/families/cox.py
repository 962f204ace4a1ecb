"""Cox's proportional hazards model, with right censoring and Efron's method for ties.

Given the baseline hazard, each row is a Poisson count whose exposure is its cumulative hazard. The baseline is
profiled out: exactly in the score, and in the information as one unpenalized intercept per period. A period is a run
of consecutive event times.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import kl_div

from slopewise.data.profile import DataProfile
from slopewise.data.rows import Chunk, ChunkCache, ChunkedRows
from slopewise.errors import InputError, format_quoted_list
from slopewise.families.conditional import compute_stratified_cox_log_likelihood
from slopewise.families.derivatives import LikelihoodDerivatives
from slopewise.families.family import MAX_WORKING_RESIDUAL, Family
from slopewise.families.links import Log
from slopewise.families.response import Response

# With more event times than this, adjacent times share a period, which overstates the information by about 1/this².
MAX_PERIODS = 256


class BaselineHazards(NamedTuple):
    """The estimated baseline hazard, summed by row and by period."""

    # For each row, the cumulative baseline hazard at its time.
    cumulative: np.ndarray
    # For each row, the part of `cumulative` that falls in the period of its time.
    in_last_period: np.ndarray
    # For each period, its total baseline hazard.
    by_period: np.ndarray
    # The weighted sum over events of the log of the partial likelihood's denominator.
    log_risk_sum: float


@dataclass(frozen=True)
class RiskSets:
    """The risk sets of a sample.

    `time_index` is the number of distinct event times up to and including each row's time, so it is 0 before the first
    event. `period_of_time` maps a time index to its period.
    """

    time_index: np.ndarray
    event: np.ndarray
    weight: np.ndarray
    period_of_time: np.ndarray

    @classmethod
    def from_chunk(cls, chunk: Chunk) -> RiskSets:
        assert chunk.event is not None
        is_event = chunk.event > 0
        event_times, event_counts = np.unique(chunk.y[is_event], return_counts=True)
        if len(event_times) <= MAX_PERIODS:
            periods = np.arange(len(event_times))
        else:
            # Late periods have fewer events, since the risk set is small there and its mean changes fastest.
            descending_bins = np.sqrt(1 - event_counts.cumsum() / event_counts.sum()) * MAX_PERIODS // 1
            periods = np.unique(-descending_bins, return_inverse=True)[1]
        return cls(np.searchsorted(event_times, chunk.y, "right"), is_event, chunk.weights, np.append(0, periods))

    @cached_property
    def period(self) -> np.ndarray:
        """Each row's period."""
        return self.period_of_time[self.time_index]

    @cached_property
    def _efron_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each event in time order: its time index, Efron's fraction k/d, and the mean weight of the d ties."""
        tie_counts = np.bincount(self.time_index[self.event])
        time_index = np.arange(len(tie_counts)).repeat(tie_counts)
        weight_sums = np.bincount(self.time_index[self.event], self.weight[self.event])
        rank_in_tie = np.arange(len(time_index)) - (tie_counts.cumsum() - tie_counts)[time_index]
        return time_index, rank_in_tie / tie_counts[time_index], weight_sums[time_index] / tie_counts[time_index]

    def estimate_baseline_hazards(self, relative_risk: np.ndarray) -> BaselineHazards:
        """Estimate the baseline hazard by Efron's method, given each row's `relative_risk` exp(η)."""
        event_time_index, tie_fraction, event_weight = self._efron_terms
        weighted_risk = relative_risk * self.weight
        risk_set_sums = np.bincount(self.time_index, weighted_risk)[::-1].cumsum()[::-1]
        tied_risk_sums = np.bincount(self.time_index, weighted_risk * self.event)
        denominators = risk_set_sums[event_time_index] - tie_fraction * tied_risk_sums[event_time_index]
        increments = np.bincount(event_time_index, event_weight / denominators)
        # A tied event is at risk for only part of the increment at its time.
        tie_corrections = np.bincount(event_time_index, tie_fraction * event_weight / denominators)
        cumulative = increments.cumsum()[self.time_index] - self.event * tie_corrections[self.time_index]
        by_period = np.bincount(self.period_of_time, increments)
        in_last_period = np.maximum(cumulative - (by_period.cumsum() - by_period)[self.period], 0.0)
        return BaselineHazards(cumulative, in_last_period, by_period, float(event_weight @ np.log(denominators)))


get_risk_sets = ChunkCache(RiskSets.from_chunk)


class Cox(Family):
    """The Cox family. The `mean` that its methods take is the relative risk exp(η)."""

    name = "cox"
    link_names = ("log",)
    target_name = "log hazard"
    # The range of that target.
    mean_bounds = (-np.inf, np.inf)
    # The intercept, which the fit counts, cancels from the partial likelihood.
    parameter_count = -1

    @property
    def has_event_count_weights(self) -> bool:
        return True

    @property
    def has_incidental_bias(self) -> bool:
        return True

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Compute the variance function of the equivalent Poisson model."""
        return mean

    def compute_conditional_log_likelihood(self, eta: np.ndarray, chunk: Chunk, level_edges: np.ndarray) -> float:
        return compute_stratified_cox_log_likelihood(eta.clip(-200, 200), chunk.y, chunk.event, level_edges)

    def format_target_name(self, response_name: str) -> str:
        return "the log hazard"

    def check_roles(self, roles: Collection[str], is_partitioned: bool) -> None:
        super().check_roles(set(roles) - {"event"}, is_partitioned)
        if "event" not in roles:
            raise InputError(
                "The cox family needs event: for each row, whether its time ended in the event or was censored."
            )
        if "time" in roles:
            raise InputError(
                "time is for serial correlation. Give a survival time as the response: fit(X, time, event=)."
            )
        if is_partitioned:
            raise InputError(
                "The cox family compares each event with all rows at risk, so it cannot use Dask. Give X.compute()."
            )

    def compute_response_mean(self, profile: DataProfile) -> float:
        return 1.0

    def has_known_dispersion(self, is_binary: bool) -> bool:
        return True

    def validate_response(self, response: Response) -> Response:
        if response.column.kind != "number":
            raise InputError(
                f"{response.column.name!r} should hold each row's time to the event or to censoring, as a number."
            )
        response.check_no_invalid_rows(
            lambda chunk: chunk.y < 0, "and a time to an event cannot be negative. Correct it, or make it missing."
        )
        all_rows = response.rows.collect_rows()
        event_code = _find_event_code(all_rows)
        event = np.asarray(all_rows.event == event_code, dtype=float)
        rows = ChunkedRows.from_single_chunk(replace(all_rows, event=event))
        return replace(response, rows=rows, event_code=event_code)

    def compute_initial_eta(self, y: np.ndarray) -> np.ndarray:
        return np.zeros((1, len(y)))

    def compute_expected_events(self, relative_risk: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Compute each row's expected event count: its `relative_risk` times its cumulative baseline hazard."""
        hazards = get_risk_sets(chunk).estimate_baseline_hazards(relative_risk)
        return np.maximum(relative_risk * hazards.cumulative, 1e-12)

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray, chunk: Chunk) -> LikelihoodDerivatives:
        """Compute the partial likelihood's gradient, and each row's information given the baseline hazard."""
        expected = self.compute_expected_events(self.link.compute_mean(eta[0]), chunk)
        score = chunk.event - expected
        return LikelihoodDerivatives.from_single_predictor(score, np.maximum(expected, score / MAX_WORKING_RESIDUAL))

    def compute_observed_and_expected(
        self, mean: np.ndarray, chunk: Chunk
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        expected = self.compute_expected_events(mean, chunk)
        return get_risk_sets(chunk).event.astype(float), expected, expected

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        return 2 * kl_div(chunk.event, self.compute_expected_events(mean, chunk))

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        """Compute per-row terms whose weighted sum is the log partial likelihood."""
        risk_sets = get_risk_sets(chunk)
        log_risk_sum = risk_sets.estimate_baseline_hazards(mean).log_risk_sum
        return risk_sets.event * np.log(mean * chunk.weights.mean()) - log_risk_sum / chunk.weights.sum()


def _find_event_code(chunk: Chunk) -> int:
    """Return the value of `chunk.event` that marks an event: 1 in a 0/1 coding, and 2 in a 1/2 coding."""
    assert chunk.event is not None
    codes = np.unique(chunk.event).tolist()
    if codes in ([1], [0, 1], [1, 2]):
        return int(codes[-1])
    invalid_rows = np.flatnonzero((chunk.event != 0) & (chunk.event != 1))
    if len(invalid_rows):
        row = invalid_rows[0]
        problem = f"is {chunk.event[row]:g} in row {chunk.position[row] + 1} (counting from 1)"
    else:
        problem = "never happens"
    raise InputError(
        f"The event {problem}; its values are {format_quoted_list(codes, max_items=5)}. Give True or 1 where the "
        "event happened and False or 0 where the time is censored, such as event=status == 2."
    )


FAMILY = Cox(Log())
