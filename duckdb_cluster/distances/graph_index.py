"""The searches of `NeighborIndex` on a table of pairs, in which an absent pair is at an infinite distance."""

import math

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.neighbors import NeighborIndex, SpanningForest
from duckdb_cluster.distances.precomputed import PrecomputedDistance, to_key_indices
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.runtime.execution import raise_if_cancelled


class GraphIndex(NeighborIndex):
    """Slots are point indices. Time and memory are proportional to the listed pairs."""

    def __init__(self, points: FloatArray, distance: PrecomputedDistance) -> None:
        self._graph, self._keys, self.point_indices = distance.graph, to_key_indices(points), np.arange(len(points))

    def compute_core_distances(self, weights: FloatArray, min_weight: float) -> FloatArray:
        sources, targets, lengths = self._graph.select_edges(self._keys, self._keys)
        order = lengths.argsort()
        raise_if_cancelled()
        order = order[sources[order].argsort(kind="stable")]
        starts, totals = sources.searchsorted(np.arange(len(weights) + 1)), weights[targets[order]].cumsum()
        # Each list's first edge at which its own cumulative weight is sufficient.
        edges = totals.searchsorted(np.append(0, totals)[starts[:-1]] + min_weight * (1 - TIE_TOLERANCE))
        return np.where(edges < starts[1:], lengths[order.take(edges, mode="clip")], np.inf)

    def find_core_points(self, weights: FloatArray, min_weight: float, radius: float) -> BoolArray:
        sources, targets, lengths = self._graph.select_edges(self._keys, self._keys)
        return np.bincount(sources, weights[targets] * (lengths <= radius)) >= min_weight * (1 - TIE_TOLERANCE)

    def find_nearest(
        self, queries: FloatArray, radius: float = math.inf, is_eligible: BoolArray | None = None
    ) -> tuple[IntArray, FloatArray]:
        slots = self.point_indices if is_eligible is None else np.flatnonzero(is_eligible)
        nearest, distances = self._graph.find_nearest(to_key_indices(queries), self._keys[slots])
        is_found = distances <= radius
        return np.where(is_found, slots[nearest], -1), np.where(is_found, distances, np.inf)

    def build_spanning_forest(self, core_distances: FloatArray, radius: float = math.inf) -> SpanningForest:
        from scipy.sparse import csgraph, csr_array

        sources, targets, lengths = self._graph.select_edges(self._keys, self._keys)
        lengths = np.maximum(lengths, np.maximum(core_distances[sources], core_distances[targets]))
        edges = np.flatnonzero((sources < targets) & (lengths <= radius) & (lengths < np.inf))
        raise_if_cancelled()
        # SciPy takes a length of 0 for no edge, so it gets ranks from 1, which also make the forest unique.
        order, ranks = lengths[edges].argsort(kind="stable"), np.empty(len(edges))
        ranks[order] = np.arange(1, len(edges) + 1)
        raise_if_cancelled()
        graph = csr_array((ranks, (sources[edges], targets[edges])), shape=(len(self._keys),) * 2)
        forest = csgraph.minimum_spanning_tree(graph)
        edges = edges[order[forest.data.astype(np.intp) - 1]]
        components = csgraph.connected_components(forest, directed=False)[1]
        lowest_slots = np.unique(components, return_index=True)[1]
        pairs = np.column_stack([sources[edges], targets[edges]])
        return SpanningForest(pairs, lengths[edges], lowest_slots[components])


def create_neighbor_index(points: FloatArray, distance: DistanceFunction) -> NeighborIndex:
    if isinstance(distance, PrecomputedDistance) and not distance.has_all_pairs:
        return GraphIndex(points, distance)
    return NeighborIndex(points, distance)
