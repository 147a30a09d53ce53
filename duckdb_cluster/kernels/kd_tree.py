"""A k-d tree (Bentley, 1975) over tiles of centroids, stored as a hierarchy of bounding boxes with 32 children each."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    count_trailing_zeros,
    get_lane_indices,
    load,
    maximum,
    multiply_add,
    reduce_min,
    store,
    to_bitmask,
    where,
)

# (tiles, low, high, level_offsets). `tiles` (m, d + 1, 32) holds centroids, then inverse weights; a slot is
# 32 * tile + lane. `low` and `high` (boxes, d + 1, 32) bound each box's children. Tiles are level 0, and the boxes of
# level l start at level_offsets[l - 1].
KdTree = tuple[FloatArray, FloatArray, FloatArray, IntArray]

_STACK_ROWS = 8  # of 32 entries each, which suffices for 32 ** 7 tiles


@helper
def _quickselect(keys: FloatArray, order: IntArray, low: int, high: int, rank: int) -> None:
    """Partition keys[low:high + 1] around `rank`, and permute `order` alike (Hoare, 1961)."""
    while low < high:
        a, b, c = keys[low], keys[(low + high) >> 1], keys[high]
        pivot, i, j = max(min(a, b), min(max(a, b), c)), low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], order[i], order[j] = keys[j], keys[i], order[j], order[i]
                i, j = i + 1, j - 1
        if rank <= j:
            high = j
        elif rank >= i:
            low = i
        else:
            return


@kernel
def sort_in_kd_order(points: FloatArray, keys: FloatArray, order: IntArray) -> None:
    """Permute `order` (n,) by recursive splits on the column of highest variance, so that tiles and boxes are compact.

    `points` is (n, d + 1), and its last column is ignored. `keys` (n,) is workspace.
    """
    stack, depth = allocate_on_stack(order, 4), 1
    stack[0, 0], stack[1, 0] = 0, len(order)
    while depth:
        depth -= 1
        start, stop = stack[0, depth], stack[1, depth]
        while stop - start > LANE_COUNT:
            split_column, max_variance, stride = 0, -1.0, max((stop - start) >> 6, 1)
            for j in range(points.shape[1] - 1):
                total, squares, count, anchor = 0.0, 0.0, 0, points[order[start], j]
                for position in range(start, stop, stride):
                    offset = points[order[position], j] - anchor
                    total, squares, count = total + offset, squares + offset * offset, count + 1
                if squares - total * total / count > max_variance:
                    split_column, max_variance = j, squares - total * total / count
            for position in range(start, stop):
                keys[position] = points[order[position], split_column]
            subtree_size = LANE_COUNT
            while subtree_size * LANE_COUNT < stop - start:
                subtree_size *= LANE_COUNT
            middle = start + (stop - start + subtree_size) // (2 * subtree_size) * subtree_size
            _quickselect(keys, order, start, stop - 1, middle)
            stack[0, depth], stack[1, depth] = middle, stop
            depth, stop = depth + 1, middle


@helper
def expand_boxes(tree: KdTree, slot: int) -> None:
    """Expand the boxes above `slot` to contain its centroid."""
    tiles, low, high, level_offsets = tree
    child = slot >> 5
    for level_offset in level_offsets:
        box, lane = level_offset + (child >> 5), child & 31
        for j in range(tiles.shape[1]):
            value = tiles[slot >> 5, j, slot & 31]
            low[box, j, lane], high[box, j, lane] = min(low[box, j, lane], value), max(high[box, j, lane], value)
        child >>= 5


@kernel
def build_boxes(tree: KdTree, slot_count: int) -> None:
    """Expand the tree's initially empty boxes to contain the first `slot_count` slots."""
    for slot in range(slot_count):
        expand_boxes(tree, slot)


@helper
def find_nearest_neighbor(tree: KdTree, slot: int, query: FloatArray) -> tuple[float, int]:
    """Return the minimum merge cost for `slot`, and the other slot. `query` (d + 1,) is workspace.

    The cost is the squared distance divided by the sum of the inverse weights.
    """
    tiles, low, high, level_offsets = tree
    column_count, own_tile = tiles.shape[1] - 1, slot >> 5
    for j in range(column_count + 1):
        query[j] = tiles[own_tile, j, slot & 31]
    # A stack entry is 8 * node + level, with a lower bound. The slot's ancestors are visited first, bottom up.
    entries = allocate_on_stack(level_offsets, _STACK_ROWS)
    bounds = allocate_on_stack(tiles, _STACK_ROWS)
    child_bounds = allocate_on_stack(tiles, 1)
    depth = 0
    for level in range(len(level_offsets), -1, -1):
        entries[0, depth], bounds[0, depth] = (own_tile >> 5 * level) * 8 + level, 0.0
        depth += 1

    min_cost, neighbor = np.inf, -1
    while depth:
        depth -= 1
        if bounds[depth >> 5, depth & 31] >= min_cost:
            continue
        node, level = entries[depth >> 5, depth & 31] >> 3, entries[depth >> 5, depth & 31] & 7
        squared_distance = broadcast(tiles, 0)
        if level == 0:
            for j in range(column_count):
                difference = load(tiles, (node, j)) - query[j]
                squared_distance = multiply_add(difference, difference, squared_distance)
            inverse_weight_sum = load(tiles, (node, column_count)) + query[column_count]
            if to_bitmask(squared_distance < inverse_weight_sum * min_cost):
                cost = where(
                    get_lane_indices() == slot - node * LANE_COUNT, np.inf, squared_distance / inverse_weight_sum
                )
                if reduce_min(cost) < min_cost:
                    min_cost = reduce_min(cost)
                    neighbor = node * LANE_COUNT + count_trailing_zeros(to_bitmask(cost == min_cost))
            continue
        box = level_offsets[level - 1] + node
        for j in range(column_count):
            box_distance = maximum(maximum(load(low, (box, j)) - query[j], query[j] - load(high, (box, j))), 0.0)
            squared_distance = multiply_add(box_distance, box_distance, squared_distance)
        bound = squared_distance / (load(high, (box, column_count)) + query[column_count])
        store(child_bounds, (0,), bound)
        children = to_bitmask(bound < min_cost)
        while children:
            lane = count_trailing_zeros(children)
            children &= children - 1
            if node * LANE_COUNT + lane != own_tile >> 5 * (level - 1):
                entries[depth >> 5, depth & 31] = (node * LANE_COUNT + lane) * 8 + level - 1
                bounds[depth >> 5, depth & 31] = child_bounds[0, lane]
                depth += 1
    return min_cost, neighbor


@kernel
def find_nearest_neighbors(
    tree: KdTree, slots: IntArray, query: FloatArray, row_by_slot: IntArray, neighbors: IntArray, costs: FloatArray
) -> None:
    """Write `neighbors` and `costs`, both (n,) and indexed by row, for the rows in `slots`."""
    for slot in slots:
        costs[row_by_slot[slot]], neighbor = find_nearest_neighbor(tree, slot, query)
        neighbors[row_by_slot[slot]] = row_by_slot[neighbor]
