"""The medoids of given clusters."""

import bisect
import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.distances.members import ClusterMembers, argmin_by_cluster
from duckdb_cluster.distances.pairwise_sums import sum_own_cluster_distances
from duckdb_cluster.distances.precomputed import PrecomputedDistance
from duckdb_cluster.distances.sampling import sample_members
from duckdb_cluster.kernels.simd import LANE_COUNT

MAX_EXACT_MEDOID_POINTS = 50_000
_MIN_PAIR_BUDGET, _PAIRS_PER_POINT = 5_000**2, 32
_CANDIDATE_COUNT = 2048
_FIRST_ROUND_PAIRS = 4_000_000
# Filtering by the distance to the medoid keeps at least this many points of each cluster.
_MIN_NEAR_MEDOID_POINTS = 4000


def _find_eligible_members(dataset: WeightedDataset, members: ClusterMembers) -> tuple[IntArray, IntArray]:
    """Return the indices and labels of each cluster's points with the fewest missing values."""
    labels = members.get_labels()
    if dataset.missing_counts is None:
        return members.indices, labels
    missing_counts = dataset.missing_counts[members.indices]
    is_eligible = missing_counts == np.minimum.reduceat(missing_counts, members.offsets[:-1])[labels]
    return members.indices[is_eligible], labels[is_eligible]


def select_best_medoids(
    dataset: WeightedDataset, indices: IntArray, labels: IntArray, members: ClusterMembers
) -> IntArray:
    """Return, for each cluster, the one of `indices` with the minimum distance sum to its members."""
    sums = sum_own_cluster_distances(dataset, indices, labels, members, "finding medoids")
    return indices[argmin_by_cluster(sums, labels, len(members.offsets) - 1)]


def find_central_members(
    dataset: WeightedDataset,
    members: ClusterMembers,
    candidate_count: int,
    rng: np.random.Generator,
    medoids: IntArray | None = None,
    medoid_distances: FloatArray | None = None,
) -> tuple[IntArray, IntArray]:
    """Return the indices and labels of about `candidate_count` central points per cluster, including any `medoids`.

    This is correlated sequential halving (Baharav and Tse, 2019): each round scores the remaining points against a
    4 times larger sample of members, and keeps the best eighth. In large clusters, each point's distance to its medoid
    replaces the first round's scores if `medoid_distances` (n,) are given.
    """
    indices, labels = _find_eligible_members(dataset, members)
    sizes, samples = np.bincount(labels), [members]
    min_sample_size = max(LANE_COUNT, min(candidate_count, _FIRST_ROUND_PAIRS // len(indices)))
    for level in reversed(range(math.ceil(math.log(max(sizes.max() / candidate_count, 1), 8)))):
        samples.append(sample_members(samples[-1], min_sample_size * 4**level, rng))
    while sizes.max() > candidate_count:
        sample, min_kept_size = samples.pop(), candidate_count
        if medoid_distances is not None and sizes.max() > 8 * _MIN_NEAR_MEDOID_POINTS:
            sums, min_kept_size, medoid_distances = (
                medoid_distances[indices],
                max(_MIN_NEAR_MEDOID_POINTS, candidate_count),
                None,
            )
        else:
            sums = sum_own_cluster_distances(dataset, indices, labels, sample)
        if medoids is not None:
            sums[indices == medoids[labels]] = -1
        kept_sizes = np.minimum(sizes, np.maximum(sizes // 8, min_kept_size))
        runs = zip(compute_offsets(sizes).tolist(), sizes.tolist(), kept_sizes.tolist())
        best = np.sort(
            np.concatenate(
                [
                    start + sums[start : start + size].argpartition(kept_size - 1)[:kept_size]
                    for start, size, kept_size in runs
                ]
            )
        )
        indices, labels, sizes = indices[best], labels[best], kept_sizes
    return indices, labels


def compute_medoids(dataset: WeightedDataset, members: ClusterMembers, seed: int) -> IntArray:
    """Return each cluster's medoid index. Above MAX_EXACT_MEDOID_POINTS in a cluster, only candidates are scored."""
    if np.diff(members.offsets).max() <= MAX_EXACT_MEDOID_POINTS:
        return select_best_medoids(dataset, *_find_eligible_members(dataset, members), members)
    return select_best_medoids(
        dataset, *find_central_members(dataset, members, _CANDIDATE_COUNT, np.random.default_rng(seed)), members
    )


def estimate_medoids(dataset: WeightedDataset, members: ClusterMembers, seed: int) -> IntArray:
    """Return the medoids in linear time. The largest clusters get the medoid of a sample, within a budget of pairs."""
    if isinstance(distance := dataset.distance, PrecomputedDistance) and not distance.has_all_pairs:
        points = dataset.points[members.indices]
        return members.indices[distance.find_graph_medoids(points, members.weights, members.get_labels())]
    sizes = np.diff(members.offsets)
    pair_budget = max(_MIN_PAIR_BUDGET, _PAIRS_PER_POINT * len(members.indices))
    sample_size = bisect.bisect(
        range(1, sizes.max() + 1), pair_budget, key=lambda size: np.square(np.minimum(sizes, size)).sum()
    )
    if sample_size < sizes.max():
        members = sample_members(members, sample_size, np.random.default_rng(seed))
    return select_best_medoids(dataset, *_find_eligible_members(dataset, members), members)
