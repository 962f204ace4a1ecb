"""A mapping from pairs of groups to their differences."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

# With more groups than this, only the differences from the first group are listed.
_MAX_GROUPS_FOR_ALL_PAIRS = 6


def list_comparison_pairs(group_count: int) -> list[tuple[int, int]]:
    """List the (group index, reference index) pairs to compare. The reference has the lower index."""
    return [
        (index, reference)
        for reference, index in combinations(range(group_count), 2)
        if reference == 0 or group_count <= _MAX_GROUPS_FOR_ALL_PAIRS
    ]


class Differences[Result](dict[tuple[Any, Any], Result]):
    """A dict in which `[a, b]` is group a minus group b, for any two groups in either order.

    Only the pairs of `list_comparison_pairs` are stored and iterated over. `compute_difference`, which takes two group
    indices, computes any other pair on lookup.
    """

    def __init__(self, groups: Sequence[Any], compute_difference: Callable[[int, int], Result]) -> None:
        pairs = list_comparison_pairs(len(groups))
        super().__init__({(groups[i], groups[k]): compute_difference(i, k) for i, k in pairs})
        self._group_indices = {group: index for index, group in enumerate(groups)}
        self._compute_difference = compute_difference

    def map_values(self, function: Callable[[Result], Result]) -> Differences[Result]:
        """Return a copy with `function` applied to every difference, including those computed on lookup."""
        return Differences(list(self._group_indices), lambda i, k: function(self._compute_difference(i, k)))

    def __contains__(self, pair: Any) -> bool:
        return isinstance(pair, tuple) and len(pair) == len(self._group_indices.keys() & pair) == 2

    def __missing__(self, pair: tuple[Any, Any]) -> Result:
        if pair not in self:
            raise KeyError(pair)
        return self._compute_difference(self._group_indices[pair[0]], self._group_indices[pair[1]])

    def get(self, pair: Any, default: Any = None) -> Any:
        return self[pair] if pair in self else default  # noqa: SIM401
