"""The distance sums behind silhouettes: exact where that is affordable or requested, and otherwise sampled."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.members import ClusterMembers, group_by_cluster
from duckdb_cluster.distances.pairwise_sums import sum_pairwise_distances
from duckdb_cluster.distances.sampling import compute_sampling_importance, sample_members
from duckdb_cluster.distances.separable_sums import compute_euclidean_spread, sum_distances_without_pairs
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.kernels.distance_sums import NEIGHBOR, OTHER_MEAN, OWN_SUM
from duckdb_cluster.runtime.limits import MAX_QUADRATIC_ROWS, validate_row_count

MAX_AUTO_EXACT_ROWS = 20_000

_SAMPLE_BUDGET = 8e9  # points x sampled members x columns
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 16, 256  # for each cluster
# Other metrics need larger samples than Euclidean distance, whose samples match their cluster's moments.
_UNMATCHED_SAMPLE_FACTOR = 6
_STAGE = "silhouettes"


class DistanceSums(NamedTuple):
    """Per point: the weighted distance sum in its cluster, and the nearest other cluster with its mean distance."""

    own_sums: FloatArray
    other_means: FloatArray
    neighbors: IntArray
    is_exact: bool


def _sample_targets(
    dataset: WeightedDataset, labels: IntArray, members: ClusterMembers, sample_size: int, seed: int
) -> tuple[FloatArray, ClusterMembers]:
    """Return the coordinates and members of a sample of each cluster."""
    k, rng = len(members.offsets) - 1, np.random.default_rng(seed)
    if dataset.distance.metric.name != "euclidean":
        distances = compute_center_distances(
            dataset, labels, dataset.points[members.indices[(members.offsets[:-1] + members.offsets[1:]) // 2]]
        )
        sample = sample_members(
            members, sample_size, rng, compute_sampling_importance(members, distances[members.indices])
        )
        return dataset.points[sample.indices], sample

    # Matching the cluster's mean and variance makes the mean squared distance to every point exact.
    centroids, radii, spreads = compute_euclidean_spread(dataset, labels, k)
    sample = sample_members(members, sample_size, rng, compute_sampling_importance(members, radii[members.indices]))
    sampled, sample_labels = dataset.select_points(sample.indices, sample.weights), sample.get_labels()
    sample_centroids, _, sample_spreads = compute_euclidean_spread(sampled, sample_labels, k)
    scale_factors = np.divide(spreads, sample_spreads, out=np.ones(k), where=sample_spreads > 0)
    return centroids[sample_labels] + (sampled.points - sample_centroids[sample_labels]) * scale_factors[
        sample_labels, None
    ], sample


def _sum_over_pairs(
    dataset: WeightedDataset, labels: IntArray, k: int, exact: bool, seed: int, effort: float
) -> tuple[FloatArray, bool]:
    """Return the (3, n) sums over all members or a sample of them, and whether they are exact."""
    metric, (point_count, column_count) = dataset.distance.metric, dataset.points.shape
    members = group_by_cluster(dataset.weights, labels, k)
    sizes = np.diff(members.offsets)
    budgeted_size = int(effort * _SAMPLE_BUDGET / (point_count * k * max(column_count, 16)))
    sample_size = min(max(budgeted_size, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)
    sample_size *= 1 if metric.name == "euclidean" else _UNMATCHED_SAMPLE_FACTOR
    is_exact = bool(exact or point_count <= effort * MAX_AUTO_EXACT_ROWS or sample_size >= sizes.max())
    if exact:
        hint = t"Use {Argument('silhouette', 'auto')}"
        validate_row_count(point_count, MAX_QUADRATIC_ROWS, f"an exact {metric.name} silhouette", hint, "silhouette")
    pair_count = point_count * (point_count if is_exact else int(np.minimum(sizes, sample_size).sum()))
    if pair_count > MAX_QUADRATIC_ROWS**2:
        raise ClusterError(
            f"silhouettes for {k:,} clusters of {point_count:,} distinct rows would measure {pair_count:,} pairs",
            hint=t"Use {Argument('silhouette', 'none')}, or fewer clusters",
            parameter="silhouette",
        )
    if is_exact:
        targets = dataset.points[members.indices]
    else:
        targets, members = _sample_targets(dataset, labels, members, sample_size, seed)
    return sum_pairwise_distances(dataset, np.arange(point_count), labels, targets, members, False, _STAGE), is_exact


def compute_distance_sums(
    dataset: WeightedDataset, labels: IntArray, k: int, exact: bool, seed: int, effort: float = 1
) -> DistanceSums:
    """`labels` must be in 0..k-1 with no empty cluster. Unless `exact`, large clusters may be sampled.

    An `effort` below 1 makes those samples smaller.
    """
    sums, is_exact = sum_distances_without_pairs(dataset, labels, k, _STAGE), True
    if sums is None:
        sums, is_exact = _sum_over_pairs(dataset, labels, k, exact, seed, effort)
    return DistanceSums(sums[OWN_SUM], sums[OTHER_MEAN], sums[NEIGHBOR].astype(np.intp), is_exact)
