"""A binary k-d tree (Friedman, Bentley and Finkel 1977) with one tile per leaf, traversed by 32 queries at once.

Points are stored in tree order; a point's index in that order is its slot. Nodes are numbered as in a binary heap: the
root is 1, and the leaves are tile_count..2 * tile_count - 1. Squared Euclidean distance is inlined. Any other
metric is called through its tile function, for bounding boxes too, so these kernels compile once for all metrics.
"""

import math
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    load,
    maximum,
    minimum,
    multiply_add,
    reduce_min,
    store,
    to_bitmask,
)
from duckdb_cluster.kernels.tiles import DistanceKernel, compute_tile_distances, fill_tile

_EARLY_EXIT_COLUMNS = 32
_MAX_BOX_COLUMNS = 32
_VARIANCE_SAMPLE_SIZE = 24


class TreeArrays(NamedTuple):
    tiles: FloatArray  # (tile_count, d, 32)
    slot_ranges: IntArray  # (node_count, 2) start and stop
    split_columns: IntArray  # (tile_count,)
    split_values: FloatArray  # (tile_count,)
    boxes: FloatArray  # (node_count, 2, d) minimum and maximum; infinite in a column with a missing value
    is_squared_euclidean: bool
    # A float32 copy of `tiles` that filters leaves, or an empty array, and a bound of the distance error of rounding.
    filter_tiles: FloatArray
    filter_error: float


class QueryBatch(NamedTuple):
    """Up to 32 queries, and the buffers of their traversal."""

    rows: FloatArray  # (32, d)
    tile: FloatArray  # (1, d, 32) the same queries
    filter_rows: FloatArray  # (32, d) the same queries as float32
    box_offsets: FloatArray  # (1, d, 32)
    origin: FloatArray  # (1, d) zeros
    distances: FloatArray  # (1, 32)
    stack: IntArray  # (64,)


@helper
def partition_below(keys: FloatArray, values: FloatArray | IntArray, start: int, stop: int, pivot: float) -> int:
    """Move the keys below `pivot`, with their values, to the front of start..stop, and return their end. Branchless."""
    end = np.uintp(start)
    for index in range(np.uintp(start), np.uintp(stop)):
        key, value = keys[index], values[index]
        keys[index], values[index] = keys[end], values[end]
        keys[end], values[end] = key, value
        end += np.uintp(key < pivot)
    return np.intp(end)  # type: ignore[return-value]


@helper
def choose_pivot(keys: FloatArray, start: int, stop: int) -> float:
    """Return the median of the keys at the three quartile positions."""
    quarter = (stop - start) >> 2
    a, b, c = keys[start + quarter], keys[(start + stop) >> 1], keys[stop - 1 - quarter]
    return max(min(a, b), min(max(a, b), c))


@helper
def _select(keys: FloatArray, order: IntArray, start: int, stop: int, rank: int) -> None:
    """Quickselect: afterwards keys[rank] is the minimum of keys[rank:stop], and no earlier key exceeds it."""
    while True:
        pivot = choose_pivot(keys, start, stop)
        end = partition_below(keys, order, start, stop, pivot)
        if end == start:  # the pivot is the minimum: split off the keys that equal it
            end = partition_below(keys, order, start, stop, np.nextafter(pivot, np.inf))
            if rank < end:
                return
        if rank < end:
            stop = end
        else:
            start = end


@helper
def _find_widest_column(points: FloatArray, order: IntArray, start: int, stop: int) -> int:
    """Return the column with the highest variance in a systematic sample of order[start:stop]."""
    widest, max_variance, stride = 0, -1.0, (stop - start) // _VARIANCE_SAMPLE_SIZE
    for column in range(points.shape[1]):
        total, squares, anchor = 0.0, 0.0, points[order[start], column]
        for index in range(_VARIANCE_SAMPLE_SIZE):
            offset = points[np.uintp(order[np.uintp(start + index * stride)]), column] - anchor
            offset = offset if offset == offset else 0.0
            total, squares = total + offset, squares + offset * offset
        variance = squares - total * total / _VARIANCE_SAMPLE_SIZE
        if variance > max_variance:
            widest, max_variance = column, variance
    return widest


@kernel
def build_subtree(
    tree: TreeArrays, points: FloatArray, keys: FloatArray, order: IntArray, root: int, level_count: int
) -> None:
    """Split the nodes of `level_count` levels from `root` down, and fill the tiles and boxes of the leaves among them.

    points is (n, d). Writes `tree`, and the root's slot range of keys (n,) and of order (n,), each slot's point index.
    """
    tile_count = len(tree.tiles)
    deepest_level_start = 1
    while deepest_level_start < tile_count:
        deepest_level_start *= 2
    for level in range(level_count):
        for node in range(root << level, min((root + 1) << level, 2 * tile_count)):
            start, stop = tree.slot_ranges[node, 0], tree.slot_ranges[node, 1]
            if node >= tile_count:
                fill_tile(points, order, start, stop, tree.tiles, start // LANE_COUNT)
                for column in range(points.shape[1]):
                    values = load(tree.tiles, (start // LANE_COUNT, column))
                    has_missing = to_bitmask(values != values) != 0
                    tree.boxes[node, 0, column] = -np.inf if has_missing else reduce_min(values)
                    tree.boxes[node, 1, column] = np.inf if has_missing else -reduce_min(0.0 - values)
                continue
            leaf = 2 * node + 1
            while leaf < tile_count:
                leaf *= 2
            # From left to right, the leaves of the deepest level precede those of the level above.
            middle = (leaf - deepest_level_start) % tile_count * LANE_COUNT
            column = _find_widest_column(points, order, start, stop)
            for slot in range(np.uintp(start), np.uintp(stop)):
                key = points[np.uintp(order[slot]), np.uintp(column)]
                keys[slot] = key if key == key else -np.inf
            _select(keys, order, start, stop, middle)
            tree.split_columns[node], tree.split_values[node] = column, keys[middle]
            tree.slot_ranges[2 * node, 0], tree.slot_ranges[2 * node, 1] = start, middle
            tree.slot_ranges[2 * node + 1, 0], tree.slot_ranges[2 * node + 1, 1] = middle, stop


@helper
def set_query(batch: QueryBatch, lane: int, tiles: FloatArray, slot: int) -> None:
    """Copy the point at `slot` of `tiles` into a lane of the batch."""
    tile, tile_lane = np.uintp(slot >> 5), np.uintp(slot & 31)
    for column in range(tiles.shape[1]):
        value = tiles[tile, column, tile_lane]
        batch.rows[np.uintp(lane), column], batch.tile[0, column, np.uintp(lane)] = value, value
        batch.filter_rows[np.uintp(lane), column] = value


@helper
def push_children(tree: TreeArrays, batch: QueryBatch, node: int, lane: int, depth: int) -> int:
    """Push a node's children, last the one on the side of query `lane`. Return the new stack depth."""
    near_child = 2 * node + (batch.rows[lane, tree.split_columns[node]] >= tree.split_values[node])
    batch.stack[depth], batch.stack[depth + 1] = near_child ^ 1, near_child
    return depth + 2


@helper
def start_traversal(tree: TreeArrays, batch: QueryBatch, lane: int) -> int:
    """Fill the stack with the leaf of query `lane`, above the siblings of its ancestors. Return the stack depth."""
    batch.stack[0], depth = 1, 1
    while batch.stack[depth - 1] < len(tree.tiles):
        depth = push_children(tree, batch, batch.stack[depth - 1], lane, depth - 1)
    return depth


@helper
def compute_box_distances(distance: DistanceKernel, tree: TreeArrays, batch: QueryBatch, node: int) -> Vector:
    """Return a lower bound of each query's distance to the points under `node`."""
    squares = broadcast(tree.tiles, 0)
    if tree.is_squared_euclidean and tree.tiles.shape[1] > _MAX_BOX_COLUMNS and 4 * node >= len(tree.tiles):
        return squares  # in many columns, the boxes of small nodes cost more than they prune
    for column in range(tree.tiles.shape[1]):
        values = load(batch.tile, (0, column))
        low, high = tree.boxes[np.uintp(node), 0, column], tree.boxes[np.uintp(node), 1, column]
        offsets = values - minimum(maximum(values, low), high)
        if tree.is_squared_euclidean:
            squares = multiply_add(offsets, offsets, squares)
        else:
            store(batch.box_offsets, (0, column), offsets)
    if tree.is_squared_euclidean:
        return squares
    compute_tile_distances(distance, batch.origin, 0, 1, batch.box_offsets, 0, 1, batch.distances)
    return load(batch.distances, (0,))


@helper
def _may_be_within(tree: TreeArrays, batch: QueryBatch, tile: int, lane: int, limit: float) -> bool:
    """Return false if float32 proves that no squared distance from query `lane` to a tile is below `limit`."""
    tiles, rows, row, column_count = tree.filter_tiles, batch.filter_rows, np.uintp(lane), tree.tiles.shape[1]
    # Each float32 operation has a relative error of at most 2 ** -24.
    limit = (math.sqrt(limit) + tree.filter_error) ** 2 * (1 + (column_count + 8) * 2.0**-23)
    even = odd = broadcast(tiles, 0)  # two sums hide the latency of the additions
    for start in range(0, column_count - 1, _EARLY_EXIT_COLUMNS):
        for pair in range(np.uintp(start >> 1), np.uintp(min(start + _EARLY_EXIT_COLUMNS, column_count) >> 1)):
            first, second = pair + pair, pair + pair + np.uintp(1)
            a, b = rows[row, first] - load(tiles, (tile, first)), rows[row, second] - load(tiles, (tile, second))
            even, odd = multiply_add(a, a, even), multiply_add(b, b, odd)
        if not to_bitmask(even + odd <= limit):
            return False
    return True


@helper
def compute_leaf_distances(
    distance: DistanceKernel, tree: TreeArrays, batch: QueryBatch, leaf_slot: int, lane: int, limit: float
) -> Vector:
    """Return the distances from query `lane` to the leaf that starts at `leaf_slot`.

    If none is below `limit`, the result may be infinite instead.
    """
    tile = leaf_slot >> 5
    if not tree.is_squared_euclidean:
        compute_tile_distances(distance, batch.rows, lane, lane + 1, tree.tiles, tile, tile + 1, batch.distances)
        return load(batch.distances, (0,))
    if len(tree.filter_tiles) and not _may_be_within(tree, batch, tile, lane, limit):
        return broadcast(tree.tiles, np.inf)
    squares = broadcast(tree.tiles, 0)
    for column in range(tree.tiles.shape[1]):
        differences = batch.rows[np.uintp(lane), column] - load(tree.tiles, (tile, column))
        squares = multiply_add(differences, differences, squares)
    return squares
