"""The training data, and the summaries of it that fitting needs."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from slopewise.data.columns import Column
from slopewise.data.distinct import DistinctValues, compute_distinct_values
from slopewise.data.profile import DataProfile
from slopewise.data.rows import ChunkedRows
from slopewise.families.family import Family
from slopewise.fitting.aliasing import count_aliased_effects
from slopewise.fitting.separation import Separation, find_separation
from slopewise.fitting.working_model import WorkingModel
from slopewise.smoothing.selection import NoiseModel
from slopewise.terms.declaration import TermDeclaration

# However few the events, a line's prior standard deviation in η is at least 2.
_MAX_LINEAR_PRECISION = 0.25
# Weights look like frequencies if they have at least this mean, with at most this many cells for each row.
_MIN_MEAN_FREQUENCY, _MAX_CELL_SHARE = 2, 0.75
# The incidental-parameter bias, in standard errors, is of the order of levels/√rows. It is corrected from this ratio
# and this number of levels on.
_INCIDENTAL_RATIO, _MIN_INCIDENTAL_LEVELS = 0.5, 8


@dataclass(frozen=True)
class TrainingData:
    """Validated rows and their summaries. `input_row_count` includes incomplete rows.

    A binary response is 1 at its `event` and 0 elsewhere.
    """

    columns: tuple[Column, ...]
    response: Column
    family: Family
    rows: ChunkedRows
    profile: DataProfile
    input_row_count: int
    index: Any = None
    event: Any = None
    # The columns with missing values, and the number of those. Not known for Dask's partitions.
    missing: tuple[tuple[Hashable, int], ...] = ()
    terms: tuple[TermDeclaration, ...] = ()
    classes: tuple[Any, ...] = ()
    event_code: int | None = None

    def count_group_levels(self, kind: str | None = None) -> dict[int, int]:
        """Count the observed levels of each column with absorbed effects, or of one `kind`: "fixed" or "random"."""
        columns = (term.columns[-1] for term in self.terms if term.is_grouping and kind in (None, term.kind))
        return {j: int(np.count_nonzero(self.profile.level_counts[j])) for j in columns}

    @cached_property
    def aliased_counts(self) -> dict[int, int]:
        """For each set of fixed effects, the number that are aliased with other sets."""
        return count_aliased_effects(
            self.rows, {j: self.profile.level_counts[j] for j in self.count_group_levels("fixed")}
        )

    @property
    def free_level_columns(self) -> list[int]:
        """The columns with a free constant for each level: categories and fixed effects."""
        random = self.count_group_levels("random").keys() - self.count_group_levels("fixed")
        return [j for j in self.profile.level_counts if j not in random]

    @cached_property
    def separation(self) -> Separation:
        """The separated levels of categories, fixed effects and two-valued numbers."""
        level_counts = {j: self.profile.level_counts[j] for j in self.free_level_columns}
        level_counts |= {j: values.counts for j, values in self.distinct_values.items() if len(values) == 2}
        return find_separation(self.rows, self.profile, self.family, level_counts)

    def find_informative_levels(self, column_index: int) -> np.ndarray:
        """Return a mask of the levels of a column that a free constant does not fit exactly."""
        counts = self.profile.level_counts[column_index]
        return (counts > 1) & ~self.separation.levels.get(column_index, np.zeros(len(counts), bool))

    @cached_property
    def level_leverages(self) -> dict[int, float]:
        """For each column with enough free constants to bias the other effects, its levels for each row or trial."""
        if not self.family.has_incidental_bias or self.has_frequency_weights:
            return {}
        leverages = {}
        trials_per_row = max(self.family.count_trials(self.rows) / self.profile.row_count, 1.0)
        for j in self.free_level_columns:
            informative = self.find_informative_levels(j)
            level_count = int(informative.sum()) - self.aliased_counts.get(j, 0)
            trial_count = trials_per_row * self.profile.level_counts[j][informative].sum()
            if has_many_levels(level_count, trial_count):
                leverages[j] = float(level_count / trial_count)
        return leverages

    @cached_property
    def has_frequency_weights(self) -> bool:
        """Whether the rows look like a table of counts: integer weights, on cells that have a row for each response."""
        sample = self.profile.sample
        if sample.weight is None or np.any(sample.weight % 1) or sample.weight.mean() < _MIN_MEAN_FREQUENCY:
            return False
        cell_count, row_count = (len(np.unique(x, axis=0)) for x in (sample.x, np.column_stack([sample.x, sample.y])))
        return row_count == len(sample) and cell_count <= _MAX_CELL_SHARE * row_count

    @cached_property
    def has_point_mass(self) -> bool:
        """Whether over half of the responses have one value. The profile's sample gives the candidate."""
        sample = self.profile.sample.y
        value = np.partition(sample, len(sample) // 2)[len(sample) // 2]
        if 3 * np.count_nonzero(sample == value) < len(sample):
            return False
        return bool(2 * self.rows.map_reduce(lambda chunk: np.count_nonzero(chunk.y == value)) > self.profile.row_count)

    @cached_property
    def informative_share(self) -> float:
        """The effective sample size as a fraction of the rows. Where events are rare, it is two rows for each event."""
        share = self.family.nonzero_fraction
        if self.event_code is not None:
            share = self.rows.map_reduce(lambda chunk: np.count_nonzero(chunk.event == 1)) / self.profile.row_count
        return min(2 * share, 1.0 if self.event is None else 2 * (1 - share), 1.0)

    @property
    def incidental_effect(self) -> float:
        """The ratio of the estimates' variance to the inverse information, under those `level_leverages`."""
        return 1 / float(np.prod([1 - leverage for leverage in self.level_leverages.values()]))

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def varying_columns(self) -> list[int]:
        return np.flatnonzero(self.profile.minimum[:-1] < self.profile.maximum[:-1]).tolist()

    @cached_property
    def distinct_values(self) -> dict[int, DistinctValues]:
        """The values of each predictor that is not a category."""
        numeric = [j for j in range(len(self.columns)) if j not in self.profile.level_counts]
        return compute_distinct_values(self.rows, self.profile, numeric)

    def get_column_values(self, column_index: int) -> DistinctValues:
        """Return a numeric predictor's distinct values, or all of a category's levels, with their row counts."""
        counts = self.profile.level_counts.get(column_index)
        if counts is None:
            return self.distinct_values[column_index].deduplicated
        return DistinctValues(np.arange(len(counts), dtype=float), counts)

    @cached_property
    def kish_design_effect(self) -> float:
        """Kish's design effect of the sampling weights, which assumes homoscedastic errors."""
        if self.profile.sample.weight is None:
            return 1.0
        total = self.profile.total_weight
        squares = self.rows.map_reduce(lambda chunk: np.sum((chunk.weights / total) ** 2))
        return round(float(self.profile.row_count * squares), 10)

    @property
    def initial_working_model(self) -> WorkingModel:
        profile = self.profile
        center = self.family.link(np.asarray(self.family.response_mean))
        return WorkingModel(self.family, float(center), profile.total_weight / profile.row_count)

    def _compute_linear_precision(self) -> float:
        """Compute the lines' prior precision in η, which grows where the events are too few for the parameters.

        Separation is then likely by chance, and under a flat prior the means at other values would be extreme.
        """
        if not self.family.has_event_count_weights or self.family.count_trials(self.rows):
            return 0.0
        informative = {j: int(self.find_informative_levels(j).sum()) for j in self.free_level_columns}
        parameter_count = 1 + sum(max(informative.get(j, 2) - 1, 0) for j in self.varying_columns)
        # This exceeds the usual prior's precision only below about three events for each parameter.
        return min((parameter_count / (self.informative_share * self.profile.row_count)) ** 4, _MAX_LINEAR_PRECISION)

    @property
    def initial_noise(self) -> NoiseModel:
        absorbed_dof = sum(count - 1 - self.aliased_counts[j] for j, count in self.count_group_levels("fixed").items())
        has_zero_mass = self.has_point_mass and np.median(self.profile.sample.y) == self.profile.minimum[-1] == 0
        return NoiseModel(
            self.profile.row_count,
            self.kish_design_effect * self.incidental_effect,
            is_variance_known=self.family.has_known_dispersion(is_binary=self.event is not None),
            absorbed_dof=absorbed_dof,
            min_linear_precision=self._compute_linear_precision(),
            has_point_mass=self.has_point_mass,
            is_mostly_zero=has_zero_mass and self.family.models_mean,
            min_variance=self.family.compute_min_dispersion(self.separation.row_count / self.profile.row_count),
            incidental_effect=self.incidental_effect,
            # One row of each separated level is already counted, by the level's parameter.
            separated_row_count=max(self.separation.row_count - self.separation.level_count, 0),
        )


def has_many_levels(level_count: float, row_count: float) -> bool:
    """Return whether a free constant for each of `level_count` levels can bias the other effects noticeably."""
    return bool(level_count >= max(_MIN_INCIDENTAL_LEVELS, _INCIDENTAL_RATIO * row_count**0.5))
