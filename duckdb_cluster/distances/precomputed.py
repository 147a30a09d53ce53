"""Distances from a table of pairs. A point's only coordinate is the index of its key."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.distances.members import argmin_by_cluster
from duckdb_cluster.distances.metrics import PRECOMPUTED
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.kernels.precomputed import compile_gather_kernel
from duckdb_cluster.kernels.tiles import DistanceKernel


def to_key_indices(points: FloatArray) -> IntArray:
    return points[:, 0].astype(np.intp)


class DistanceGraph(NamedTuple):
    """Symmetric adjacency lists in CSR form, each sorted by neighbor. Every key has an edge of length 0 to itself."""

    offsets: IntArray  # (n + 1,)
    neighbors: IntArray
    lengths: FloatArray
    # Returns a key as a SQL literal, for error messages.
    format_key: Callable[[int], str]

    def select_edges(self, keys: IntArray, other_keys: IntArray) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the edges from `keys` to the distinct `other_keys`: an index into each array, and the length."""
        degrees = self.offsets[keys + 1] - self.offsets[keys]
        sources = np.arange(len(keys)).repeat(degrees)
        edges = np.arange(len(sources)) + (self.offsets[keys] - compute_offsets(degrees)[:-1]).repeat(degrees)
        order, neighbors = other_keys.argsort(), self.neighbors[edges]
        targets = order.take(other_keys[order].searchsorted(neighbors), mode="clip")
        is_selected = other_keys[targets] == neighbors
        return sources[is_selected], targets[is_selected], self.lengths[edges[is_selected]]

    def find_nearest(self, keys: IntArray, other_keys: IntArray) -> tuple[IntArray, FloatArray]:
        """Return each key's nearest neighbor as an index into `other_keys`, or -1, and its distance, or NaN."""
        sources, targets, lengths = self.select_edges(keys, other_keys)
        edges = argmin_by_cluster(lengths, sources, len(keys))
        return np.append(targets, -1)[edges], np.append(lengths, np.nan)[edges]

    def select_keys(self, keys: IntArray) -> DistanceGraph:
        """Return the subgraph of ascending `keys`, renumbered from 0."""
        if len(keys) == len(self.offsets) - 1:
            return self
        sources, targets, lengths = self.select_edges(keys, keys)
        offsets = compute_offsets(np.bincount(sources))
        return DistanceGraph(offsets, targets, lengths, lambda index: self.format_key(keys[index]))


class PrecomputedDistance(DistanceFunction):
    """If the graph lacks pairs, only the algorithms that read `graph` work; the others get an error from `kernel`."""

    def __init__(self, graph: DistanceGraph) -> None:
        self.metric, self.graph, self.parameters, self.pair_cost = PRECOMPUTED, graph, np.ones(1), 30
        self.has_all_pairs = len(graph.lengths) == (len(graph.offsets) - 1) ** 2

    @functools.cached_property
    def kernel(self) -> DistanceKernel:  # type: ignore[override]
        offsets, neighbors, lengths, format_key = self.graph
        key_count = len(offsets) - 1
        if not self.has_all_pairs:
            key = int((np.diff(offsets) < key_count).argmax())
            other = np.setdiff1d(np.arange(key_count), neighbors[offsets[key] : offsets[key + 1]])[0]
            raise ClusterError(
                f"distances lacks {(key_count**2 - len(lengths)) // 2:,} of the {key_count * (key_count - 1) // 2:,} "
                f"pairs, such as {format_key(key)} and {format_key(other)}",
                hint="List every pair. Only dbscan, hdbscan and single linkage take absent pairs, and no silhouette",
                parameter="distances",
            )
        return compile_gather_kernel(), np.concatenate([[key_count], lengths])

    def assign_with_missing(self, points: FloatArray, centers: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the nearest center that has a pair with each point, or -1 and NaN. The lower key wins a tie."""
        return self.graph.find_nearest(to_key_indices(points), to_key_indices(centers))

    def look_up_distances(self, points: FloatArray, other_points: FloatArray) -> FloatArray:
        """Return the distance from each point to the other point of the same index, or NaN for an absent pair."""
        offsets, neighbors, lengths, _ = self.graph
        key_count = len(offsets) - 1
        codes = np.arange(key_count).repeat(np.diff(offsets)) * key_count + neighbors
        queries = to_key_indices(points) * key_count + to_key_indices(other_points)
        edges = codes.searchsorted(queries)  # in range, because the last key's edge to itself has the highest code
        return np.where(codes[edges] == queries, lengths[edges], np.nan)

    def find_graph_medoids(self, points: FloatArray, weights: FloatArray, labels: IntArray) -> IntArray:
        """Return each cluster's point with the most weight among its listed neighbors, then the lowest distance sum."""
        keys = to_key_indices(points)
        sources, targets, lengths = self.graph.select_edges(keys, keys)
        edge_weights = weights[targets] * (labels[sources] == labels[targets])
        sums, coverage = np.bincount(sources, edge_weights * lengths), np.bincount(sources, edge_weights)
        order = np.lexsort((sums, -coverage.astype(np.float32), labels))  # rounding errors must not break a tie
        return order[labels[order].searchsorted(np.arange(labels.max() + 1))]
