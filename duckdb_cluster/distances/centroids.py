"""Cluster centers: centroids, distances to them, and relocation of empty clusters."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.members import ClusterMembers, group_by_cluster
from duckdb_cluster.distances.pairwise_sums import sum_pairwise_distances
from duckdb_cluster.distances.precomputed import PrecomputedDistance
from duckdb_cluster.kernels.clusters import accumulate_cluster_sums
from duckdb_cluster.kernels.distance_sums import OWN_SUM
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks

_CHUNK_SIZE = 2**17  # points; bounds the size of temporary arrays


def compute_cluster_sums(dataset: WeightedDataset, labels: IntArray, k: int) -> FloatArray:
    """Return (k, d + 1): each cluster's weighted column sums, followed by its weight."""
    point_count, column_count = dataset.points.shape

    def sum_block(start: int, stop: int) -> FloatArray:
        sums = np.zeros((k, column_count + 1))
        accumulate_cluster_sums(dataset.points, dataset.weights, labels, start, stop, sums)
        return sums

    total, *block_sums = map_blocks(sum_block, point_count, MEMORY_COST * column_count * (point_count > 128 * k))
    return sum(block_sums, total)


def compute_centroids(dataset: WeightedDataset, labels: IntArray, k: int) -> FloatArray:
    sums = compute_cluster_sums(dataset, labels, k)
    return sums[:, :-1] / sums[:, -1:]


def compute_norms(vectors: FloatArray) -> FloatArray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def compute_centroids_from_sums(sums: FloatArray, is_spherical: bool, previous: FloatArray) -> FloatArray:
    """Return the centers for `compute_cluster_sums`, as unit vectors if `is_spherical`.

    A cluster with zero weight or a zero sum vector keeps its `previous` center.
    """
    divisors = compute_norms(sums[:, :-1])[:, None] if is_spherical else sums[:, -1:]
    return np.divide(sums[:, :-1], divisors, out=previous.copy(), where=divisors > 0)


def compute_center_distances(dataset: WeightedDataset, labels: IntArray, centers: FloatArray) -> FloatArray:
    """Return each point's distance to the center of its cluster, which need not be the nearest center."""
    if isinstance(dataset.distance, PrecomputedDistance) and not dataset.distance.has_all_pairs:
        return dataset.distance.look_up_distances(dataset.points, centers[labels])
    k = len(centers)
    indices = group_by_cluster(dataset.weights, labels, len(centers)).indices
    distances = np.empty(len(labels))
    singletons = ClusterMembers(np.arange(k), np.ones(k), np.arange(k + 1))
    for start in range(0, len(indices), _CHUNK_SIZE):
        chunk = indices[start : start + _CHUNK_SIZE]
        distances[chunk] = sum_pairwise_distances(dataset, chunk, labels[chunk], centers, singletons, True)[OWN_SUM]
    return distances


def relocate_empty_centers(dataset: WeightedDataset, centers: FloatArray, empty_clusters: IntArray) -> FloatArray:
    """Return `centers` with those of `empty_clusters` moved to the points of highest weighted distance."""
    centers = centers.copy()
    nearest = dataset.distance.find_nearest(dataset.points, np.delete(centers, empty_clusters, axis=0))
    costs = dataset.weights * nearest.distances
    centers[empty_clusters] = dataset.points[np.argsort(-costs, kind="stable")[: len(empty_clusters)]]
    return centers
