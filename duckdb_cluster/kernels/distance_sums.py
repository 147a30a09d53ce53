"""Each point's distance sum to its own cluster, and its mean distance to the nearest other cluster."""

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    create_zeros,
    load,
    load_lanes,
    multiply_add,
    prefetch,
    store,
    where,
)
from duckdb_cluster.kernels.tiles import BATCH_SIZE, DistanceKernel, compute_tile_distances, fill_tile

# The rows of the result.
OWN_SUM, OTHER_MEAN, NEIGHBOR = range(3)
# The clusters of one call of `sum_over_levels`.
MAX_SWEEP_CLUSTERS = 8


@kernel
def sum_over_pairs(
    distance_kernel: DistanceKernel,
    points: FloatArray,
    indices: IntArray,
    labels: IntArray,
    start: int,
    stop: int,
    targets: FloatArray,
    weights: FloatArray,
    offsets: IntArray,
    own_cluster_only: bool,
    tile: FloatArray,
    result: FloatArray,
) -> None:
    """Write start..stop of `result` (3, m) for points[indices], which have `labels` (m,).

    targets[offsets[c]:offsets[c + 1]] represent cluster c, with `weights`. With `own_cluster_only`, `labels` must be
    sorted. `tile` (1, d, 32) is workspace.
    """
    distances, buffer = allocate_on_stack(tile, BATCH_SIZE), allocate_on_stack(tile, 3)
    for position in range(start, stop, LANE_COUNT):
        lane_count = min(LANE_COUNT, stop - position)
        fill_tile(points, indices, position, stop, tile, 0)
        for lane in range(LANE_COUNT):
            buffer[0, lane] = labels[min(position + lane, stop - 1)]
            prefetch(points, (indices[min(position + LANE_COUNT + lane, stop - 1)],))
        own_label = load(buffer, (0,))
        own_sum, other_mean, neighbor = broadcast(tile, 0), broadcast(tile, np.inf), broadcast(tile, -1)
        clusters = (
            range(labels[position], labels[position + lane_count - 1] + 1)
            if own_cluster_only
            else range(0, len(offsets) - 1)
        )
        for cluster in clusters:
            total, cluster_weight = broadcast(tile, 0), 0.0
            for batch_start in range(offsets[cluster], offsets[cluster + 1], BATCH_SIZE):
                batch_stop = min(batch_start + BATCH_SIZE, offsets[cluster + 1])
                compute_tile_distances(distance_kernel, targets, batch_start, batch_stop, tile, 0, 1, distances)
                for member in range(batch_start, batch_stop):
                    total = multiply_add(load(distances, (member - batch_start,)), weights[np.uintp(member)], total)
                    cluster_weight += weights[np.uintp(member)]
            mean = total * (1.0 / cluster_weight)
            is_nearer = (own_label != cluster) & (mean < other_mean * (1 - TIE_TOLERANCE))
            own_sum = where(own_label == cluster, total, own_sum)
            other_mean, neighbor = where(is_nearer, mean, other_mean), where(is_nearer, cluster, neighbor)
        store(buffer, (OWN_SUM,), own_sum)
        store(buffer, (OTHER_MEAN,), other_mean)
        store(buffer, (NEIGHBOR,), neighbor)
        for row in range(3):
            for lane in range(lane_count):
                result[row, position + lane] = buffer[row, lane]


@kernel
def sum_over_levels(
    codes: IntArray,
    values: FloatArray,
    offsets: IntArray,
    is_categorical: BoolArray,
    weights: FloatArray,
    labels: IntArray,
    first_cluster: int,
    table: FloatArray,
    sums: FloatArray,
) -> None:
    """Add the columns in `codes` (c, n) to sums[point, cluster - first_cluster], the point's distance sum to a cluster.

    `table` (levels + 32, clusters) is zeroed workspace. It holds each cluster's weight in each level, and then the
    level's distance sum to the cluster. With W and S the cluster's weight and sum, and w and s those of its values
    below x, the sum of |x - v| is x (2w - W) + S - 2s.
    """
    cluster_count, first_level = sums.shape[1], np.uintp(offsets[0])
    for i in range(len(labels)):
        column = np.uintp(labels[i] - first_cluster)
        if column < np.uintp(cluster_count):
            for j in range(codes.shape[0]):
                table[codes[j, i] - first_level, column] += weights[i]

    state, (anchor, balance, moment) = allocate_on_stack(table, 3), range(3)
    for j in range(codes.shape[0]):
        for state_row in range(3):
            store(state, (state_row,), 0.0)
        for level in range(offsets[j], offsets[j + 1]):
            x, row = values[level], np.uintp(level - offsets[0])
            for c in range(cluster_count):
                # Offsets from one of the cluster's own values avoid cancellation far from zero.
                state[anchor, c] = x if state[balance, c] == 0 else state[anchor, c]
                state[balance, c] -= table[row, c]
                state[moment, c] += table[row, c] * (x - state[anchor, c])
        for level in range(offsets[j], offsets[j + 1]):
            x, row = values[level], np.uintp(level - offsets[0])
            for c in range(cluster_count):
                weight, offset = table[row, c], x - state[anchor, c]
                if is_categorical[j]:
                    table[row, c] = -state[balance, c] - weight
                else:
                    table[row, c] = offset * state[balance, c] + state[moment, c]
                    state[balance, c] += 2 * weight
                    state[moment, c] -= 2 * weight * offset

    for i in range(len(labels)):
        total = create_zeros(table, MAX_SWEEP_CLUSTERS)
        for j in range(codes.shape[0]):
            prefetch(table, (codes[j, min(i + 16, len(labels) - 1)] - first_level,))
            # The lanes from cluster_count on are ignored.
            total = total + load_lanes(table, (codes[j, i] - first_level,), MAX_SWEEP_CLUSTERS)
        store(state, (0,), total)
        for c in range(cluster_count):
            sums[i, c] += state[0, c]


@kernel
def merge_cluster_sums(
    sums: FloatArray,
    cluster_weights: FloatArray,
    labels: IntArray,
    first_cluster: int,
    result: FloatArray,
    start: int,
    stop: int,
) -> None:
    """Update start..stop of `result` (3, n) with `sums` (n, c), the distance sums to clusters from `first_cluster`."""
    for i in range(start, stop):
        for c in range(sums.shape[1]):
            total = max(sums[i, c], 0.0)
            if first_cluster + c == labels[i]:
                result[OWN_SUM, i] = total
            elif total < result[OTHER_MEAN, i] * cluster_weights[first_cluster + c] * (1 - TIE_TOLERANCE):
                result[OTHER_MEAN, i] = total / cluster_weights[first_cluster + c]
                result[NEIGHBOR, i] = first_cluster + c
