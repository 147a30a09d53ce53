"""Split-and-merge moves (Kaukoranta, Fränti and Nevalainen, 1998), which leave local optima of k-means."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.distances.members import group_by_cluster
from duckdb_cluster.kernels.lloyd import apply_label_changes
from duckdb_cluster.runtime.execution import map_blocks, parallel_map

_POWER_ITERATIONS = 2
# The clusters that each of two rankings selects to try a split: this share of k, and at least this many.
_SPLIT_SHARE, _MIN_SPLIT_CANDIDATES = 0.06, 6


class _Split(NamedTuple):
    gain: float  # the decrease of the inertia
    cluster: int
    indices: IntArray  # of the points that leave the cluster


def _find_split(dataset: WeightedDataset, cluster: int, indices: IntArray, centroid: FloatArray) -> _Split:
    """Return the best cut of a cluster's points along an estimate of their principal axis."""
    offsets, weights = dataset.points[indices], dataset.weights[indices]
    offsets -= centroid
    projections = np.einsum("ij,j->i", offsets, offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()])
    for _ in range(_POWER_ITERATIONS):
        axis = np.einsum("ij,i->j", offsets, weights * projections)
        projections = np.einsum("ij,j->i", offsets, axis / (abs(axis).max() or 1))
    order = projections.argsort(kind="stable")
    left_weights, right_weights = weights[order].cumsum()[:-1], weights[order[::-1]].cumsum()[-2::-1]
    factors = 1 / left_weights + 1 / right_weights
    cut = ((weights * projections)[order].cumsum()[:-1] ** 2 * factors).argmax()
    left = order[: cut + 1]
    left_sum = np.einsum("ij,i->j", offsets[left], weights[left])
    return _Split(np.einsum("j,j->", left_sum, left_sum) * factors[cut], cluster, indices[left])


def _find_merges(dataset: WeightedDataset, centroids: FloatArray, weights: FloatArray) -> list[tuple[float, int, int]]:
    """Return (increase of the inertia, cluster, neighbor) for each cluster's cheapest merge, in ascending order."""
    k, tiles = len(centroids), pack_tiles(centroids)
    inverse_weights = 1 / np.maximum(weights, 1e-300)  # merging an empty cluster is free

    def merge_block(start: int, stop: int) -> list[tuple[float, int, int]]:
        costs = dataset.distance.compute_matrix_to_tiles(centroids[start:stop], tiles, k) ** 2
        costs /= inverse_weights[start:stop, None] + inverse_weights
        np.fill_diagonal(costs[:, start:], np.inf)
        return list(zip(costs.min(axis=1).tolist(), range(start, stop), costs.argmin(axis=1).tolist()))

    return sorted(merge for block in map_blocks(merge_block, k, centroids.size) for merge in block)


def split_and_merge(
    dataset: WeightedDataset, labels: IntArray, sums: FloatArray, centroids: FloatArray, inertias: FloatArray
) -> None:
    """Split clusters and merge as many pairs, while that lowers the inertia.

    Updates `labels` (n,) and `sums` (k, d + 1), whose `centroids` are given. The (k,) `inertias` only rank the
    clusters, and may be approximate.
    """
    k = len(centroids)
    members = group_by_cluster(dataset.weights, labels, k)
    member_indices = np.split(members.indices, members.offsets[1:-1])
    # The excess over the average variance reveals small clusters that hold several groups.
    excess_inertias = inertias - sums[:, -1] * inertias.sum() / sums[:, -1].sum()
    rankings = np.argsort([-inertias, -excess_inertias], kind="stable")
    candidates = np.unique(rankings[:, : max(int(_SPLIT_SHARE * k), _MIN_SPLIT_CANDIDATES)])
    splits = parallel_map(
        lambda cluster: _find_split(dataset, cluster, member_indices[cluster], centroids[cluster]),
        [cluster for cluster in candidates.tolist() if len(member_indices[cluster]) > 1],
    )
    merges, changed_clusters = _find_merges(dataset, centroids, sums[:, -1]), set[int]()
    for split in sorted(splits, key=lambda split: -split.gain):
        if split.cluster in changed_clusters:
            continue
        for cost, source, target in merges:
            if not cost < split.gain:
                return
            if split.cluster not in (source, target) and changed_clusters.isdisjoint((source, target)):
                changed_clusters |= {split.cluster, source, target}
                for indices, label in (member_indices[source], target), (split.indices, source):
                    old_labels, labels[indices] = labels[indices], label
                    apply_label_changes(dataset.points, dataset.weights, labels, indices, old_labels, sums)
                break
