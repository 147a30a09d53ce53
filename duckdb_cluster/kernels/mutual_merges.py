"""Ward's linkage in rounds. It is reducible (Bruynooghe, 1977), so all mutual nearest neighbors can merge at once."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.simd import LANE_COUNT, allocate_on_stack, broadcast, load, store, where
from duckdb_cluster.kernels.tiles import BATCH_SIZE, DistanceKernel, compute_tile_distances, fill_tile

# The rows of `clusters`: a member point, the nearest neighbor, workspace, and the clusters whose neighbor is stale.
POINT, NEIGHBOR, NEW_INDEX, STALE = range(4)


@kernel
def scan_nearest_neighbors(
    distance_kernel: DistanceKernel,
    centroids: FloatArray,
    weights: FloatArray,
    cluster_count: int,
    clusters: IntArray,
    costs: FloatArray,
    start: int,
    stop: int,
    tile: FloatArray,
) -> None:
    """Write clusters[NEIGHBOR] and `costs` (n,) for clusters[STALE, start:stop], by scanning `centroids` (n, d).

    `distance_kernel` must return half squared distances. `tile` (1, d, 32) is workspace.
    """
    half_squares, buffer, stale = allocate_on_stack(tile, BATCH_SIZE), allocate_on_stack(tile, 2), clusters[STALE]
    for position in range(start, stop, LANE_COUNT):
        fill_tile(centroids, stale, position, stop, tile, 0)
        for lane in range(LANE_COUNT):
            cluster = stale[min(position + lane, stop - 1)]
            buffer[0, lane], buffer[1, lane] = cluster, 1 / weights[cluster]
        own_cluster = load(buffer, (0,))
        inverse_weight = load(buffer, (1,))
        min_cost = broadcast(tile, np.inf)
        neighbor = broadcast(tile, 0)
        for batch_start in range(0, cluster_count, BATCH_SIZE):
            batch_stop = min(batch_start + BATCH_SIZE, cluster_count)
            compute_tile_distances(distance_kernel, centroids, batch_start, batch_stop, tile, 0, 1, half_squares)
            for other in range(batch_start, batch_stop):
                cost = load(half_squares, (other - batch_start,)) / (inverse_weight + 1 / weights[np.uintp(other)])
                is_lower = (cost < min_cost) & (own_cluster != other)
                min_cost, neighbor = where(is_lower, cost, min_cost), where(is_lower, other, neighbor)
        store(buffer, (0,), neighbor)
        store(buffer, (1,), min_cost * 2.0)
        for lane in range(min(LANE_COUNT, stop - position)):
            clusters[NEIGHBOR, stale[position + lane]] = int(buffer[0, lane])
            costs[stale[position + lane]] = buffer[1, lane]


@kernel
def merge_mutual_neighbors(
    centroids: FloatArray,
    weights: FloatArray,
    cluster_count: int,
    clusters: IntArray,
    costs: FloatArray,
    pairs: IntArray,
    merge_costs: FloatArray,
) -> tuple[int, int]:
    """Append one round of merges to `pairs` and `merge_costs`. Return the remaining and the stale cluster counts.

    Compacts `centroids` (n, d), `weights`, `clusters` (4, n) and `costs` in place. A cluster merges with its neighbor
    unless that has a lower cost, which also resolves ties.
    """
    step, merged_marker, removed_marker = len(weights) - cluster_count, -1, -2
    for a in range(cluster_count):
        clusters[NEW_INDEX, a] = 0
    for a in range(cluster_count):
        b = clusters[NEIGHBOR, a]
        if clusters[NEW_INDEX, a] == 0 and clusters[NEW_INDEX, b] == 0 and costs[b] >= costs[a]:
            pairs[step, 0], pairs[step, 1], merge_costs[step] = clusters[POINT, a], clusters[POINT, b], costs[a]
            weights[a] += weights[b]
            for j in range(centroids.shape[1]):
                centroids[a, j] += weights[b] / weights[a] * (centroids[b, j] - centroids[a, j])
            clusters[NEW_INDEX, a], clusters[NEW_INDEX, b], step = merged_marker, removed_marker, step + 1

    remaining_count = stale_count = 0
    for a in range(cluster_count):
        if clusters[NEW_INDEX, a] != removed_marker:
            for j in range(centroids.shape[1] * (remaining_count != a)):
                centroids[remaining_count, j] = centroids[a, j]
            weights[remaining_count], costs[remaining_count] = weights[a], costs[a]
            clusters[POINT, remaining_count] = clusters[POINT, a]
            clusters[NEIGHBOR, remaining_count] = clusters[NEIGHBOR, a]
            clusters[NEW_INDEX, a] = remaining_count if clusters[NEW_INDEX, a] == 0 else merged_marker
            remaining_count += 1
    for a in range(remaining_count):  # a merged cluster still refers to its removed neighbor
        clusters[NEIGHBOR, a], clusters[STALE, stale_count] = clusters[NEW_INDEX, clusters[NEIGHBOR, a]], a
        stale_count += clusters[NEIGHBOR, a] < 0
    return remaining_count, stale_count
