"""Single linkage as a minimum spanning tree (Prim, 1957)."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.cancellation import poll_cancellation
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.nn_chain import find_value_index
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    load,
    minimum,
    reduce_min,
    store,
    to_bitmask,
    where,
)
from duckdb_cluster.kernels.tiles import DistanceKernel, compute_tile_distances

# The rows of `edges`: each unvisited point's distance to the tree, and its nearest point in the tree.
EDGE_LENGTH, EDGE_ENDPOINT = range(2)
_TILE_BATCH_SIZE = 16


@kernel
def build_mst(
    signals: FloatArray,
    distance_kernel: DistanceKernel,
    points: FloatArray,
    tiles: FloatArray,
    unvisited: IntArray,
    edges: FloatArray,
    pairs: IntArray,
    heights: FloatArray,
) -> None:
    """Write the unsorted tree edges of `points` (n, d) to `pairs` (n - 1, 2) and `heights` (n - 1,).

    Overwrites `tiles` (m, d, 32), `unvisited` (n,) and `edges` (2, 32 m), which hold the unvisited points by slot.
    EDGE_LENGTH must start as infinity, and as NaN in padding lanes.
    """
    distances, slot = allocate_on_stack(tiles, _TILE_BATCH_SIZE), 0
    for step in range(len(heights)):
        if poll_cancellation(signals, 1 - (1 - step / len(heights)) ** 2):
            return
        added_point, last_slot = unvisited[slot], len(heights) - step
        unvisited[slot] = unvisited[last_slot]
        edges[EDGE_ENDPOINT, slot] = edges[EDGE_ENDPOINT, last_slot]
        edges[EDGE_LENGTH, slot] = edges[EDGE_LENGTH, last_slot]
        edges[EDGE_LENGTH, last_slot] = np.nan
        for j in range(tiles.shape[1]):
            tiles[slot >> 5, j, slot & 31] = tiles[last_slot >> 5, j, last_slot & 31]

        tile_count, min_length = -(-last_slot // LANE_COUNT), broadcast(edges, np.inf)
        for batch_start in range(0, tile_count, _TILE_BATCH_SIZE):
            batch_stop = min(batch_start + _TILE_BATCH_SIZE, tile_count)
            compute_tile_distances(
                distance_kernel, points, added_point, added_point + 1, tiles, batch_start, batch_stop, distances
            )
            for t in range(batch_start, batch_stop):
                distance, length = load(distances, (t - batch_start,)), load(edges, (EDGE_LENGTH, t * LANE_COUNT))
                if to_bitmask(distance < length):
                    store(
                        edges,
                        (EDGE_ENDPOINT, t * LANE_COUNT),
                        where(distance < length, added_point, load(edges, (EDGE_ENDPOINT, t * LANE_COUNT))),
                    )
                    length = minimum(distance, length)
                    store(edges, (EDGE_LENGTH, t * LANE_COUNT), length)
                min_length = minimum(length, min_length)
        slot = find_value_index(reduce_min(min_length), edges, EDGE_LENGTH, tile_count)
        pairs[step, 0] = int(edges[EDGE_ENDPOINT, slot])
        pairs[step, 1] = unvisited[slot]
        heights[step] = edges[EDGE_LENGTH, slot]
