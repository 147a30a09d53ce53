"""One split of divisive analysis (DIANA; Kaufman and Rousseeuw, 1990), without a distance matrix."""

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray
from duckdb_cluster.kernels.cancellation import poll_cancellation
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    load,
    maximum,
    multiply_add,
    reduce_min,
    store,
)
from duckdb_cluster.kernels.tiles import BATCH_SIZE, DistanceKernel, compute_tile_distances


@kernel
def compute_sums_and_diameter(
    distance_kernel: DistanceKernel,
    points: FloatArray,
    weights: FloatArray,
    tiles: FloatArray,
    start: int,
    stop: int,
    sums: FloatArray,
) -> float:
    """Write the weighted distance `sums` (32 m,) of points start..stop, and return their maximum distance.

    `tiles` (m, d, 32) holds the same points as `points` (n, d).
    """
    distances, max_distance = allocate_on_stack(tiles, BATCH_SIZE), broadcast(tiles, 0)
    for tile_index in range(start // LANE_COUNT, -(-stop // LANE_COUNT)):
        total = broadcast(tiles, 0)
        for batch_start in range(0, len(weights), BATCH_SIZE):
            batch_stop = min(batch_start + BATCH_SIZE, len(weights))
            compute_tile_distances(
                distance_kernel, points, batch_start, batch_stop, tiles, tile_index, tile_index + 1, distances
            )
            for i in range(batch_start, batch_stop):
                distance = load(distances, (i - batch_start,))
                total, max_distance = multiply_add(distance, weights[i], total), maximum(distance, max_distance)
        store(sums, (tile_index * LANE_COUNT,), total)
    return -reduce_min(max_distance * -1.0)


@kernel
def find_splinter_group(
    signals: FloatArray,
    distance_kernel: DistanceKernel,
    points: FloatArray,
    weights: FloatArray,
    tiles: FloatArray,
    sums: FloatArray,
    workspace: FloatArray,
    is_in_splinter: BoolArray,
) -> None:
    """Set `is_in_splinter` (n,), initially false, for the points of the splinter group. `workspace` is (2, 32 m).

    Starting from the point of highest mean distance, repeatedly move the point whose mean distance to the remaining
    points most exceeds its mean distance to the group.
    """
    remaining_weight, splinter_weight = 0.0, 0.0
    for i in range(len(weights)):
        remaining_weight, workspace[1, i] = remaining_weight + weights[i], 0.0
    for moved_count in range(len(weights) - 1):
        if poll_cancellation(signals, signals[1]):
            return
        best, best_difference = -1, 0.0 if moved_count else -np.inf
        for i in range(len(weights)):
            # The duplicate rows of a point count as remaining rows.
            mean_to_remaining = (sums[i] - workspace[1, i]) / (remaining_weight - min(weights[i], 1.0))
            difference = mean_to_remaining - (workspace[1, i] / splinter_weight if moved_count else 0.0)
            if not is_in_splinter[i] and difference > best_difference + TIE_TOLERANCE * mean_to_remaining:
                best, best_difference = i, difference
        if best < 0:
            return
        is_in_splinter[best] = True
        remaining_weight = remaining_weight - weights[best]
        splinter_weight = splinter_weight + weights[best]
        compute_tile_distances(distance_kernel, points, best, best + 1, tiles, 0, tiles.shape[0], workspace)
        for i in range(len(weights)):
            workspace[1, i] += weights[best] * workspace[0, i]
