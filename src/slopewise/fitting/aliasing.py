"""Count the fixed effects that are aliased with another set's, as a school's is with those of its pupils."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from slopewise.data.rows import Chunk, ChunkedRows, add_elementwise

# A graph's edge list is compacted once it has this many edges for each node.
_MAX_EDGES_PER_NODE = 4


def count_aliased_effects(rows: ChunkedRows, row_counts: Mapping[int, np.ndarray]) -> dict[int, int]:
    """Count, for each column of fixed effects, the contrasts that a column with more levels already spans.

    `row_counts` holds each column's number of rows in each level. Two sets of effects share one constant for each
    connected component of the graph whose edges are the rows. Aliasing among three sets is not counted, which is
    conservative.
    """
    aliased_counts = dict.fromkeys(row_counts, 0)
    pairs = list(combinations(sorted(row_counts, key=lambda column: -np.count_nonzero(row_counts[column])), 2))
    if not pairs:
        return aliased_counts
    level_counts = {column: len(counts) for column, counts in row_counts.items()}
    graphs = rows.map_reduce(partial(_build_level_graphs, pairs, level_counts), add_elementwise)
    for (larger, smaller), graph in zip(pairs, graphs, strict=True):
        has_rows = np.concatenate([row_counts[larger], row_counts[smaller]]) > 0
        component_count = len(np.unique(graph.label_components()[has_rows]))
        aliased_counts[smaller] = max(aliased_counts[smaller], component_count - 1)
    return aliased_counts


@dataclass(frozen=True)
class _LevelGraph:
    """An undirected graph, with its edges as arrays of shape (2, edge count). A sum keeps only the connectivity."""

    node_count: int
    edges: list[np.ndarray]

    def __add__(self, other: _LevelGraph) -> _LevelGraph:
        union = _LevelGraph(self.node_count, self.edges + other.edges)
        if sum(edges.shape[1] for edges in union.edges) <= _MAX_EDGES_PER_NODE * self.node_count:
            return union
        _, first_nodes, components = np.unique(union.label_components(), return_index=True, return_inverse=True)
        return _LevelGraph(self.node_count, [np.stack([np.arange(self.node_count), first_nodes[components]])])

    def label_components(self) -> np.ndarray:
        """Return the index of each node's connected component."""
        edges = np.hstack(self.edges).astype(np.int32)
        adjacency = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(self.node_count, self.node_count))
        return connected_components(adjacency, directed=False)[1]


def _build_level_graphs(
    pairs: list[tuple[int, int]], level_counts: Mapping[int, int], chunk: Chunk
) -> list[_LevelGraph]:
    """Build, for each pair of columns, the bipartite graph of their levels with an edge for each row."""
    graphs = []
    for first, second in pairs:
        edges = np.stack([chunk.x[:, first], level_counts[first] + chunk.x[:, second]])
        graphs.append(_LevelGraph(level_counts[first] + level_counts[second], [edges]))
    return graphs
