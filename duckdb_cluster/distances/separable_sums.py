"""Exact point-to-cluster distance sums in subquadratic time, for the metrics that allow it."""

import functools
import itertools
import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances, compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.levels import LevelEncoding
from duckdb_cluster.distances.members import ClusterMembers, group_as_one_cluster
from duckdb_cluster.distances.metrics import COSINE
from duckdb_cluster.distances.pairwise_sums import sum_own_cluster_distances, sum_pairwise_distances
from duckdb_cluster.kernels.distance_sums import (
    MAX_SWEEP_CLUSTERS,
    OTHER_MEAN,
    OWN_SUM,
    merge_cluster_sums,
    sum_over_levels,
)
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.runtime.execution import (
    MEMORY_COST,
    get_context,
    map_blocks,
    parallel_map,
    raise_if_cancelled,
    report_progress,
)

_MAX_COLUMNS_PER_PASS, _MAX_LEVELS_PER_PASS = 16, 20_000
# Below these point counts, summing pair by pair is faster.
_MIN_SWEEP_POINTS, _MIN_SWEEP_POINTS_PER_CLUSTER, _MIN_MOMENT_POINTS = 2000, 50, 500


def _view_as_zeros(buffer: FloatArray, row_count: int, column_count: int) -> FloatArray:
    zeros = buffer[: row_count * column_count].reshape(row_count, column_count)
    zeros.fill(0)
    return zeros


def _sum_by_columns(dataset: WeightedDataset, labels: IntArray, k: int, stage: str) -> FloatArray:
    """For a metric that is additive over columns, sweep each sorted column in O(n k) instead of O(n^2)."""
    metric = dataset.distance.metric
    point_count, column_count = dataset.points.shape
    levels = LevelEncoding(dataset.points)
    is_categorical = metric.is_categorical | (metric.accepts_missing & (dataset.distance.parameters == 1))
    threads, cluster_weights = get_context().threads, np.bincount(labels, dataset.weights)
    sweep_width = min(math.ceil(k / threads), MAX_SWEEP_CLUSTERS)  # a cluster's sums do not depend on this
    pass_boundaries = [0]  # columns with few levels share a pass over the points
    for j in range(1, column_count):
        if (
            j - pass_boundaries[-1] == _MAX_COLUMNS_PER_PASS
            or levels.offsets[j + 1] - levels.offsets[pass_boundaries[-1]] > _MAX_LEVELS_PER_PASS
        ):
            pass_boundaries.append(j)
    pass_boundaries.append(column_count)
    first_clusters = range(0, k, sweep_width)
    # A sweep uses as much memory as up to 16 columns of the points.
    buffer_count = min(threads, len(first_clusters), max(2, column_count // 8))
    # Sweeps reuse these buffers, because page faults on fresh memory are slow.
    sum_buffers = np.empty((buffer_count, point_count * sweep_width))
    table_buffers = np.empty(
        (buffer_count, (np.diff(levels.offsets[pass_boundaries]).max() + LANE_COUNT) * sweep_width)
    )

    def sweep_clusters(first_cluster: int) -> FloatArray:
        buffer_index, cluster_count = first_cluster // sweep_width % buffer_count, min(sweep_width, k - first_cluster)
        sums = _view_as_zeros(sum_buffers[buffer_index], point_count, cluster_count)
        for start, stop in itertools.pairwise(pass_boundaries):
            raise_if_cancelled()
            table = _view_as_zeros(
                table_buffers[buffer_index], levels.offsets[stop] - levels.offsets[start] + LANE_COUNT, cluster_count
            )
            columns = (
                levels.codes[start:stop],
                levels.values,
                levels.offsets[start : stop + 1],
                is_categorical[start:stop],
            )
            sum_over_levels(*columns, dataset.weights, labels, first_cluster, table, sums)
        return sums

    result = np.full((3, point_count), np.inf)
    for position in range(0, len(first_clusters), buffer_count):
        report_progress(stage, position / len(first_clusters))
        batch = first_clusters[position : position + buffer_count]
        for first_cluster, sums in zip(batch, parallel_map(sweep_clusters, batch)):
            merge_block = functools.partial(merge_cluster_sums, sums, cluster_weights, labels, first_cluster, result)
            map_blocks(merge_block, point_count, MEMORY_COST * sweep_width)
    if metric.column_aggregate == "mean":
        result[[OWN_SUM, OTHER_MEAN]] /= column_count
    return result


def compute_euclidean_spread(
    dataset: WeightedDataset, labels: IntArray, k: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the (k, d) centroids, the (n,) distances to them, and each cluster's root mean square distance."""
    centroids = compute_centroids(dataset, labels, k)
    radii = compute_center_distances(dataset.with_euclidean_distance(), labels, centroids)
    spreads = np.sqrt(np.bincount(labels, dataset.weights * radii**2) / np.bincount(labels, dataset.weights))
    return centroids, radii, spreads


def _sum_by_moments(dataset: WeightedDataset, labels: IntArray, k: int, stage: str) -> FloatArray:
    """Cosine distance is half a squared distance, so two points with a cluster's mean and variance represent it."""
    centroids, _, spreads = compute_euclidean_spread(dataset, labels, k)
    targets = np.repeat(centroids, 2, axis=0)
    targets[:, 0] += np.repeat(spreads, 2) * np.tile((-1, 1), k)
    half_weights = np.repeat(np.bincount(labels, dataset.weights) / 2, 2)
    members = ClusterMembers(np.arange(2 * k), half_weights, np.arange(0, 2 * k + 1, 2))
    return sum_pairwise_distances(dataset, np.arange(len(labels)), labels, targets, members, False, stage)


def sum_distances_without_pairs(dataset: WeightedDataset, labels: IntArray, k: int, stage: str) -> FloatArray | None:
    """Return the exact (3, n) OWN_SUM, OTHER_MEAN and NEIGHBOR, or None if they must be summed pair by pair."""
    metric, point_count = dataset.distance.metric, len(dataset.points)
    is_additive = metric.column_aggregate and dataset.missing_counts is None
    if is_additive and point_count > _MIN_SWEEP_POINTS + _MIN_SWEEP_POINTS_PER_CLUSTER * k:
        return _sum_by_columns(dataset, labels, k, stage)
    if metric is COSINE and point_count > _MIN_MOMENT_POINTS:
        return _sum_by_moments(dataset, labels, k, stage)
    return None


def compute_total_distances(dataset: WeightedDataset, stage: str) -> FloatArray:
    """Return each point's weighted sum of distances to all points."""
    labels, members = np.zeros(len(dataset.points), np.intp), group_as_one_cluster(dataset.weights)
    sums = sum_distances_without_pairs(dataset, labels, 1, stage)
    if sums is not None:
        return sums[OWN_SUM]
    return sum_own_cluster_distances(dataset, members.indices, labels, members, stage)
