"""Sums of distances from points to the members of clusters, computed pair by pair."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.distances.members import ClusterMembers
from duckdb_cluster.kernels.distance_sums import OWN_SUM, sum_over_pairs
from duckdb_cluster.kernels.tiles import allocate_vectors
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks, parallel_map

_MIN_STREAMED_MEMBERS, _MEMBER_BLOCK_SIZE = 2**17, 2**13


def sum_pairwise_distances(
    dataset: WeightedDataset,
    indices: IntArray,
    labels: IntArray,
    targets: FloatArray,
    members: ClusterMembers,
    own_cluster_only: bool,
    stage: str | None = None,
) -> FloatArray:
    """Return the (3, m) OWN_SUM, OTHER_MEAN and NEIGHBOR of the points `indices`, which have these `labels`.

    `targets` holds the coordinates of `members`. With `own_cluster_only`, `labels` must be sorted.
    """
    result, sizes = np.empty((3, len(indices))), np.diff(members.offsets)
    kernel, points, weights, offsets = dataset.distance.kernel, dataset.points, members.weights, members.offsets

    def sum_block(start: int, stop: int) -> None:
        tile = allocate_vectors(1, points.shape[1])
        sum_over_pairs(
            kernel, points, indices, labels, start, stop, targets, weights, offsets, own_cluster_only, tile, result
        )

    target_count = sizes.max() if own_cluster_only else len(targets)
    map_blocks(sum_block, len(indices), (target_count + MEMORY_COST) * dataset.distance.pair_cost, stage)
    return result


def sum_own_cluster_distances(
    dataset: WeightedDataset, indices: IntArray, labels: IntArray, members: ClusterMembers, stage: str | None = None
) -> FloatArray:
    """Return the weighted distance sum from each of the points `indices` to its cluster. `labels` must be sorted."""
    if len(members.indices) <= max(len(indices), _MIN_STREAMED_MEMBERS):
        targets = take_rows(dataset.points, members.indices)
        return sum_pairwise_distances(dataset, indices, labels, targets, members, True, stage)[OWN_SUM]

    def sum_member_block(start: int) -> tuple[slice, FloatArray]:
        """A block of members stays in the cache, and a copy of all of them would double the memory."""
        block = slice(start, start + _MEMBER_BLOCK_SIZE)
        offsets = np.clip(members.offsets - start, 0, _MEMBER_BLOCK_SIZE)
        clusters = np.flatnonzero(np.diff(offsets))
        rows = slice(*labels.searchsorted([clusters[0], clusters[-1] + 1]))
        block_members = ClusterMembers(members.indices[block], members.weights[block], offsets)
        targets = dataset.points.take(block_members.indices, 0)
        return rows, sum_pairwise_distances(dataset, indices[rows], labels[rows], targets, block_members, True)[
            OWN_SUM
        ].copy()

    sums = np.zeros(len(indices))
    for rows, block_sums in parallel_map(sum_member_block, range(0, len(members.indices), _MEMBER_BLOCK_SIZE), stage):
        sums[rows] += block_sums
    return sums
