"""Points grouped by cluster label."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import compute_offsets, take_rows
from duckdb_cluster.kernels.clusters import find_cluster_argmin, sort_by_cluster


class ClusterMembers(NamedTuple):
    """Points grouped by cluster: indices[offsets[c]:offsets[c + 1]] represent cluster c, with these weights."""

    indices: IntArray
    weights: FloatArray
    offsets: IntArray

    def get_labels(self) -> IntArray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


def group_by_cluster(weights: FloatArray, labels: IntArray, k: int) -> ClusterMembers:
    offsets, indices = compute_offsets(np.bincount(labels, minlength=k)), np.empty(len(labels), np.intp)
    sort_by_cluster(labels, offsets.copy(), indices)
    return ClusterMembers(indices, take_rows(weights, indices), offsets)


def group_as_one_cluster(weights: FloatArray) -> ClusterMembers:
    return ClusterMembers(np.arange(len(weights)), weights, np.array([0, len(weights)]))


def argmin_by_cluster(values: FloatArray, labels: IntArray, k: int) -> IntArray:
    """Return the index of each cluster's minimum value, or -1 for an empty cluster. The lower index wins a tie."""
    selected = np.empty(k, np.intp)
    find_cluster_argmin(values, labels, np.empty(k), selected)
    return selected
