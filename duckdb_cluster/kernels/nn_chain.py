"""Average, complete and weighted linkage by the nearest-neighbor chain algorithm (Muellner, 2011).

Only non-singleton clusters and the chain's tail hold a row of distances. A row is updated lazily, by replaying the
merges since its last use, so that no merge writes a matrix column.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.cancellation import poll_cancellation
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    count_trailing_zeros,
    load,
    minimum,
    reduce_min,
    to_bitmask,
)
from duckdb_cluster.kernels.tiles import DistanceKernel, compute_tile_distances

# Singletons that are this far from the chain's tail release their distance row.
MAX_CACHED_CHAIN_ROWS = 32
# The rows of `state`, which has a column per point. A cluster's id is the index of one of its points.
ROW, REPLAYED_MERGES, IS_SINGLETON, IN_CHAIN, CHAIN, FREE_ROWS = range(6)


@helper
def _update_distance(a: float, b: float, fraction_of_a: float, use_maximum: bool) -> float:
    """The Lance and Williams (1967) update."""
    return max(a, b) if use_maximum else fraction_of_a * a + (1 - fraction_of_a) * b


@helper
def find_value_index(value: float, matrix: FloatArray, row: int, tile_count: int) -> int:
    """Return the first index of `value` in matrix[row, :32 * tile_count], or 0 if it is absent."""
    for t in range(tile_count):
        matches = to_bitmask(load(matrix, (row, t * LANE_COUNT)) == value)
        if matches:
            return t * LANE_COUNT + count_trailing_zeros(matches)
    return 0


@kernel
def run_nn_chain(
    signals: FloatArray,
    distance_kernel: DistanceKernel,
    points: FloatArray,
    tiles: FloatArray,
    weights: FloatArray,
    use_maximum: bool,
    use_equal_weights: bool,
    distance_rows: FloatArray,
    state: IntArray,
    fractions: FloatArray,
    pairs: IntArray,
    heights: FloatArray,
) -> None:
    """Write the unsorted merges of `points` (n, d) to `pairs` (n - 1, 2) and `heights` (n - 1,).

    Overwrites `weights` (n,), `state` (6, n + 1), `fractions` (n,) and `distance_rows`, whose shape is
    (n // 2 + MAX_CACHED_CHAIN_ROWS + 2, 32 m) for `tiles` (m, d, 32).
    """
    point_count, next_unused_row = points.shape[0], 0
    free_count, chain_length, step = 0, 1, 0
    state[CHAIN, 0], state[IN_CHAIN, 0] = 0, 1
    tail_rows = allocate_on_stack(state, 1)
    while step < point_count - 1 and not poll_cancellation(signals, step / point_count):
        for depth in range(min(chain_length, 2)):
            cluster = state[CHAIN, chain_length - 1 - depth]
            row = state[ROW, cluster]
            if row < 0:
                row = state[FREE_ROWS, free_count - 1] if free_count else next_unused_row
                next_unused_row, free_count = next_unused_row + (free_count == 0), max(free_count - 1, 0)
                compute_tile_distances(
                    distance_kernel,
                    points,
                    cluster,
                    cluster + 1,
                    tiles,
                    0,
                    tiles.shape[0],
                    distance_rows[row : row + 1],
                )
                for other in range(point_count, distance_rows.shape[1]):
                    distance_rows[row, other] = np.inf
                distance_rows[row, cluster], state[ROW, cluster], state[REPLAYED_MERGES, cluster] = np.inf, row, 0
            distances = distance_rows[row]
            for merge in range(state[REPLAYED_MERGES, cluster], step):
                merge_index = np.uintp(merge)
                a, b = np.uintp(pairs[merge_index, 0]), np.uintp(pairs[merge_index, 1])
                distances[a] = _update_distance(distances[a], distances[b], fractions[merge_index], use_maximum)
                distances[b] = np.inf
            state[REPLAYED_MERGES, cluster], tail_rows[0, depth] = step, row

        tail, predecessor = state[CHAIN, chain_length - 1], state[CHAIN, max(chain_length - 2, 0)]
        row, predecessor_row = tail_rows[0, 0], tail_rows[0, 1]
        min_distance = broadcast(distance_rows, np.inf)
        for t in range(tiles.shape[0]):
            min_distance = minimum(load(distance_rows, (row, t * LANE_COUNT)), min_distance)
        nearest = find_value_index(reduce_min(min_distance), distance_rows, row, tiles.shape[0])
        if chain_length == 1 or not (
            state[IN_CHAIN, nearest]
            or distance_rows[row, predecessor] * (1 - TIE_TOLERANCE) <= distance_rows[row, nearest]
        ):
            state[CHAIN, chain_length], state[IN_CHAIN, nearest] = nearest, 1
            chain_length += 1
            evicted = state[CHAIN, max(chain_length - 1 - MAX_CACHED_CHAIN_ROWS, 0)]
            if chain_length > MAX_CACHED_CHAIN_ROWS and state[IS_SINGLETON, evicted] and state[ROW, evicted] >= 0:
                state[FREE_ROWS, free_count], state[ROW, evicted] = state[ROW, evicted], -1
                free_count += 1
            continue

        fraction = 0.5 if use_equal_weights else weights[tail] / (weights[tail] + weights[predecessor])
        pairs[step, 0] = tail
        pairs[step, 1] = predecessor
        heights[step] = distance_rows[row, predecessor]
        fractions[step] = fraction
        merged, other_row = distance_rows[row], distance_rows[predecessor_row]
        for other in range(point_count):
            merged[other] = _update_distance(merged[other], other_row[other], fraction, use_maximum)
        weights[tail] += weights[predecessor]
        step, free_count, chain_length = step + 1, free_count + 1, chain_length - 2
        state[REPLAYED_MERGES, tail] = step
        state[IS_SINGLETON, tail] = 0
        state[FREE_ROWS, free_count - 1] = predecessor_row
        state[IN_CHAIN, tail] = 0
        if chain_length == 0:
            state[CHAIN, 0], state[IN_CHAIN, tail], chain_length = tail, 1, 1
