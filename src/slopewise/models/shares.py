"""Monte Carlo estimates of each predictor's share of the variation that a fitted function explains."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from slopewise.models.surface import Surface

# The indices of predictors whose values are swapped together.
type PredictorGroup = tuple[int, ...]

# The number of row pairs, which leaves a Monte Carlo error of about one percentage point in a share.
_PAIR_COUNT = 4096
# The budget of pairs × groups × basis columns in one round of estimates, which takes a few tenths of a second.
_MAX_OPERATIONS = 30_000_000
# The minimum pair count per group in the first round, which only screens the groups if there are many.
_MIN_SCREENING_PAIRS = 8
# The minimum pair count per group in the second round, which re-estimates the largest groups.
_MIN_REFINEMENT_PAIRS = 256
# A group with a smaller relative effect size is neither re-estimated nor shrunk for its estimation error.
_MIN_REFINED_SHARE = 0.005
# The limit on the number of groups that are re-estimated or shrunk.
_MAX_REFINED_GROUPS = 30
# The number of pairs from which a group's estimation error is computed.
_RELIABILITY_PAIR_COUNT = 48
# The limit on the elements of the design in one evaluation, which bounds the memory use.
_MAX_BATCH_ELEMENTS = 8_000_000
# Function values are clipped to the fitted values' quantiles at this fraction from each end.
_WINSORIZING_FRACTION = 0.01


def estimate_variance_shares(
    surface: Surface,
    x: np.ndarray,
    weights: np.ndarray,
    fitted: np.ndarray,
    collinear_sets: Sequence[PredictorGroup] = (),
) -> np.ndarray:
    """Estimate the predictors' shares, which sum to 1, or are all 0 for a constant f. `fitted` is f at the rows of `x`.

    On the path from a row u to another row v, a predictor changes f by a if it moves first and by b if it moves last.
    Its effect size is s = E[((a + b) / 2)²]. For independent predictors with pairwise interactions, that is twice its
    Shapley effect: its main effect's variance plus half that of each of its interactions. As for a slope, the other
    predictors are held fixed, so a predictor that is only correlated with an active one gets no share.

    Nearly collinear predictors can have large effects that cancel and are mostly estimation error. So each
    non-negligible effect size is multiplied by s / (s + e), where e is the mean squared standard error of (a + b) / 2.
    The predictors in each of `collinear_sets` move together, and split one share equally.
    """
    # Sampling in the order of the fitted values makes the result independent of the row order.
    order = np.argsort(fitted, kind="stable")
    first_rows = order[_draw_systematic_sample(weights[order], _PAIR_COUNT)]
    second_rows = np.random.default_rng(0).permutation(first_rows)
    pairs = _RowPairs(surface, x, fitted, np.stack([first_rows, second_rows]))

    varying_indices = np.flatnonzero(np.ptp(x, axis=0))
    single_indices = np.setdiff1d(varying_indices, [j for group in collinear_sets for j in group])
    groups = [*collinear_sets, *((j,) for j in single_indices.tolist())]
    shares = np.zeros(x.shape[1])
    effect_sizes = pairs.estimate_effect_sizes(groups, _MIN_SCREENING_PAIRS)
    if not effect_sizes.any():
        return shares
    if pairs.compute_pair_budget(len(groups)) < _PAIR_COUNT // 2:
        refined_count = min(np.sum(effect_sizes >= _MIN_REFINED_SHARE * effect_sizes.max()), _MAX_REFINED_GROUPS)
        largest = np.argsort(-effect_sizes, kind="stable")[:refined_count]
        effect_sizes[largest] = pairs.estimate_effect_sizes([groups[k] for k in largest], _MIN_REFINEMENT_PAIRS)
    for k in np.argsort(-effect_sizes, kind="stable")[:_MAX_REFINED_GROUPS]:
        if effect_sizes[k] > _MIN_REFINED_SHARE * effect_sizes.sum():
            effect_sizes[k] *= pairs.estimate_reliability(groups[k])
    for group, effect_size in zip(groups, effect_sizes, strict=True):
        shares[list(group)] = effect_size / len(group)
    return shares / (shares.sum() or 1.0)


@dataclass(frozen=True)
class _RowPairs:
    """Random pairs of rows of `x`. `row_indices` has the shape (2, pairs)."""

    surface: Surface
    x: np.ndarray
    fitted: np.ndarray
    row_indices: np.ndarray

    def compute_pair_budget(self, group_count: int) -> int:
        """Compute the number of pairs per group that `_MAX_OPERATIONS` allows."""
        return min(_MAX_OPERATIONS // (max(group_count, 1) * self.surface.basis.size), _PAIR_COUNT)

    def sample_swapped_pairs(self, group: PredictorGroup, pair_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw an importance sample of the pairs, which favors those whose values of `group` differ the most.

        Return their row indices, their importance weights, and their 2·`pair_count` rows with those values swapped.
        """
        distances = np.zeros(_PAIR_COUNT)
        for j in group:
            first_values, second_values = self.x[self.row_indices, j]
            distances += np.abs(first_values - second_values) / np.ptp(self.x[:, j])
        importance = (distances > 0) + distances**2 / np.mean(distances**2) if distances.any() else np.ones(_PAIR_COUNT)
        order = np.argsort(distances, kind="stable")
        sampled_pairs = order[_draw_systematic_sample(importance[order], pair_count)]
        row_indices = self.row_indices[:, sampled_pairs]
        swapped_x = self.x[row_indices.ravel()]
        swapped_x[:, group] = self.x[row_indices[::-1].reshape(-1, 1), group]
        return row_indices, importance.mean() / importance[sampled_pairs] / pair_count, swapped_x

    def estimate_effect_sizes(self, groups: Sequence[PredictorGroup], min_pair_count: int) -> np.ndarray:
        """Estimate the effect size s of `estimate_variance_shares` for each of `groups`."""
        # A swapped row can be far from the data, so its value is clipped to the range of the fitted values. That range
        # excludes the extremes, so that one outlying row cannot dominate the shares.
        lower, upper = np.quantile(self.fitted, [_WINSORIZING_FRACTION, 1 - _WINSORIZING_FRACTION])
        if not upper - lower > 1e-3 * np.ptp(self.fitted):
            lower, upper = -np.inf, np.inf
        pair_count = max(self.compute_pair_budget(len(groups)), min_pair_count)
        batch_size = max(_MAX_BATCH_ELEMENTS // (2 * pair_count * self.surface.basis.size), 1)
        effect_sizes = []
        for batch in batched(groups, batch_size, strict=False):
            samples = [self.sample_swapped_pairs(group, pair_count) for group in batch]
            row_indices, weights, swapped_x = zip(*samples, strict=True)
            swapped_values = self.surface.evaluate(np.asfortranarray(np.vstack(swapped_x)), {}).value
            swapped_values = swapped_values.reshape(len(batch), 2, pair_count)
            changes = swapped_values.clip(lower, upper) - self.fitted[np.array(row_indices)].clip(lower, upper)
            effect_sizes += np.sum(np.array(weights) * ((changes[:, 0] - changes[:, 1]) / 2) ** 2, axis=1).tolist()
        return np.array(effect_sizes)

    def estimate_reliability(self, group: PredictorGroup) -> float:
        """Estimate the shrinkage factor s / (s + e) of `estimate_variance_shares` for `group`."""
        pair_count = _RELIABILITY_PAIR_COUNT
        row_indices, weights, swapped_x = self.sample_swapped_pairs(group, pair_count)
        values = self.surface.evaluate(np.asfortranarray(np.vstack([swapped_x, self.x[row_indices.ravel()]])), {})
        # (a + b) / 2 is this contrast of a pair's two swapped rows and its two original rows.
        contrast = np.repeat([0.5, -0.5, -0.5, 0.5], pair_count)
        sums = values.compute_weighted_sums(contrast, np.tile(np.arange(pair_count), 4), pair_count)
        changes = self.surface.make_estimates(sums[:, -2], sums[:, :-2])
        effect_size = weights @ changes.value**2
        error_variance = weights @ changes.se**2
        return float(effect_size / (effect_size + error_variance)) if effect_size else 1.0


def _draw_systematic_sample(weights: np.ndarray, sample_size: int) -> np.ndarray:
    """Draw a systematic sample of indices, with frequencies proportional to `weights`."""
    cumulative_weights = np.cumsum(weights)
    return np.searchsorted(cumulative_weights, (np.arange(sample_size) + 0.5) / sample_size * cumulative_weights[-1])
