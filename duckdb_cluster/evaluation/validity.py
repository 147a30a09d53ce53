"""Cluster validity indices: sums of squares, the elbow, and Jaccard matching."""

import math
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances, compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction

_CENTROID_CHUNK_SIZE = 256


class Dispersion(NamedTuple):
    """Sums of squares in scaled units, and the indices derived from them. An undefined index is NaN."""

    within_ss: float = math.nan
    between_ss: float = math.nan
    within_variance: float = math.nan
    r_squared: float = math.nan
    calinski_harabasz: float = math.nan
    davies_bouldin: float = math.nan


def _compute_davies_bouldin(distance: DistanceFunction, centroids: FloatArray, scatters: FloatArray) -> float:
    """Davies and Bouldin (1979). Two clusters with the same centroid make the index infinite."""
    max_ratios = np.empty(len(centroids))
    for start in range(0, len(centroids), _CENTROID_CHUNK_SIZE):
        chunk = slice(start, start + _CENTROID_CHUNK_SIZE)
        separations = distance.compute_matrix(centroids[chunk], centroids)
        ratios = np.divide(
            scatters[chunk, None] + scatters,
            separations,
            out=np.full(separations.shape, np.inf),
            where=separations > 0,
        )
        np.fill_diagonal(ratios[:, start:], 0)
        max_ratios[chunk] = ratios.max(axis=1)
    return max_ratios.mean()


def compute_dispersion(dataset: WeightedDataset, labels: IntArray, k: int) -> Dispersion:
    """Include the Calinski and Harabasz (1974) index. Points must be complete, and weights count as frequencies."""
    euclidean, sizes = dataset.with_euclidean_distance(), np.bincount(labels, dataset.weights)
    centroids = compute_centroids(euclidean, labels, k)
    is_singleton = np.bincount(labels)[labels] == 1
    centroids[labels[is_singleton]] = dataset.points[
        is_singleton
    ]  # exact, so that equal rows have a sum of squares of 0
    radii, total_weight = compute_center_distances(euclidean, labels, centroids), sizes.sum()
    offsets = centroids - centroids[0]
    offsets -= np.einsum("i,ij->j", sizes, offsets) / total_weight
    within = np.float64(euclidean.compute_weighted_sum(radii**2))
    between = np.einsum("i,ij,ij->", sizes, offsets, offsets)
    variance = within / (total_weight - k) if total_weight > k * (1 + 1e-9) else np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        dispersion = Dispersion(within, between, variance, between / (within + between))
        if k == 1:
            return dispersion
        scatters = np.bincount(labels, dataset.weights * radii) / sizes
        return dispersion._replace(
            calinski_harabasz=between / (k - 1) / variance,
            davies_bouldin=_compute_davies_bouldin(euclidean.distance, centroids, scatters),
        )


def find_elbow(cluster_counts: IntArray, costs: FloatArray) -> int | None:
    """Return the index of the cost that lies farthest below the curve's chord, or None if none is below it."""
    if len(costs) < 3 or not np.isfinite(costs).all():
        return None
    depths = np.interp(cluster_counts, cluster_counts[[0, -1]], costs[[0, -1]]) - costs
    tolerance = 1e-9 * costs.max()
    return int((depths >= depths.max() - tolerance).argmax()) if depths.max() > tolerance else None


def compute_best_jaccard(labels: IntArray, other_labels: IntArray, weights: FloatArray, k: int) -> FloatArray:
    """Return each cluster's maximum Jaccard similarity to a cluster of `other_labels`, or NaN if it is empty.

    A negative label (noise) is not a cluster, but its point still counts in the other labeling's cluster.
    """
    # Shifted so that 0 stands for every negative label.
    labels, other_labels = np.maximum(labels + 1, 0), np.maximum(other_labels + 1, 0)
    stride = other_labels.max() + 1
    pairs, pair_indices = np.unique(labels * stride + other_labels, return_inverse=True)
    intersections, (own, other) = np.bincount(pair_indices, weights), np.divmod(pairs, stride)
    unions = np.bincount(own, intersections)[own] + np.bincount(other, intersections)[other] - intersections
    similarities = np.full(k + 1, np.nan)
    np.fmax.at(similarities, own, np.where(other > 0, intersections / unions, 0))
    return similarities[1:]
