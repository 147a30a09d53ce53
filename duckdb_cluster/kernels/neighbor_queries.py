"""Core distances, range counts and nearest neighbors on the k-d tree of kernels/neighbor_tree.py.

Each kernel answers the queries in slots start..stop, where `start` is a multiple of 32. Per-slot arrays are padded to
whole tiles. A query visits only the points strictly nearer than its `limit`.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.neighbor_tree import (
    QueryBatch,
    TreeArrays,
    choose_pivot,
    compute_box_distances,
    compute_leaf_distances,
    partition_below,
    push_children,
    set_query,
    start_traversal,
)
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    Vector,
    allocate_on_stack,
    count_trailing_zeros,
    load,
    maximum,
    minimum,
    reduce_min,
    store,
    to_bitmask,
)
from duckdb_cluster.kernels.tiles import DistanceKernel

# A query's candidates are pruned when their weight reaches this multiple of min_weight.
CANDIDATE_SLACK = 1.5
# Candidates enter the insertion network between leaves once a query has the first count, and at once at the second.
_MIN_PENDING, _MAX_PENDING = 8, 32


@helper
def _start_tile(
    tree: TreeArrays, batch: QueryBatch, tiles: FloatArray, first: int, stop: int, limits: FloatArray, limit: float
) -> int:
    """Load the queries from slot `first`, disable the lanes from slot `stop`, and return the stack depth."""
    for lane in range(LANE_COUNT):
        set_query(batch, lane, tiles, first + lane)
        limits[0, lane] = limit if first + lane < stop else 0.0
    return start_traversal(tree, batch, 0)


@helper
def _find_next_leaf(
    signals: FloatArray, distance: DistanceKernel, tree: TreeArrays, batch: QueryBatch, limits: FloatArray, depth: int
) -> tuple[int, int, int]:
    """Find the next leaf within some query's limit.

    Return the bit mask of those queries (0 at the end or on cancellation), the leaf's first slot and the stack depth.
    """
    if to_bitmask(load(limits, (0,)) > 0.0):
        while depth and not signals[0]:
            depth -= 1
            node = batch.stack[depth]
            lanes = to_bitmask(compute_box_distances(distance, tree, batch, node) < load(limits, (0,)))
            if lanes and node >= len(tree.tiles):
                return lanes, tree.slot_ranges[node, 0], depth
            if lanes:
                depth = push_children(tree, batch, node, count_trailing_zeros(lanes), depth)
    return 0, 0, 0


@helper
def _select_by_weight(
    keys: FloatArray, weights: FloatArray, start: int, stop: int, min_weight: float
) -> tuple[float, int, float]:
    """Find the lowest key at which the cumulative weight of start..stop reaches `min_weight`, by quickselect.

    Return that key, and the end and the weight of the lower keys, which are moved to the front.
    """
    weight_below = 0.0
    while True:
        pivot = choose_pivot(keys, start, stop)
        end, weight, tied_weight = partition_below(keys, weights, start, stop, pivot), weight_below, 0.0
        for index in range(np.uintp(start), np.uintp(end)):
            weight += weights[index]
        if weight >= min_weight:
            stop = end
            continue
        tied_end = partition_below(keys, weights, end, stop, np.nextafter(pivot, np.inf))
        for index in range(np.uintp(end), np.uintp(tied_end)):
            tied_weight += weights[index]
        if weight + tied_weight >= min_weight or tied_end == stop:
            return pivot, end, weight
        start, weight_below = tied_end, weight + tied_weight


@kernel
def find_core_distances(
    signals: FloatArray,
    distance: DistanceKernel,
    tree: TreeArrays,
    batch: QueryBatch,
    start: int,
    stop: int,
    weights: FloatArray,
    min_weight: float,
    candidate_distances: FloatArray,
    candidate_weights: FloatArray,
    core_distances: FloatArray,
) -> None:
    """Write core_distances (slots,): the smallest radius around each point that holds `min_weight`, or infinity.

    weights is (slots,). The candidate arrays are (32 * capacity,) buffers, where any capacity - 64 points must weigh
    at least CANDIDATE_SLACK * min_weight, or be all points.
    """
    limits, totals, ends = (
        allocate_on_stack(weights, 1),
        allocate_on_stack(weights, 1),
        allocate_on_stack(batch.stack, 1),
    )
    capacity = len(candidate_distances) // LANE_COUNT
    for first in range(start, stop, LANE_COUNT):
        depth = _start_tile(tree, batch, tree.tiles, first, stop, limits, np.inf)
        for lane in range(LANE_COUNT):
            totals[0, lane], ends[0, lane] = 0.0, lane * capacity
        while True:
            lanes, leaf_slot, depth = _find_next_leaf(signals, distance, tree, batch, limits, depth)
            if not lanes:
                break
            while lanes:
                lane = count_trailing_zeros(lanes)
                limit, total, end = limits[0, lane], totals[0, lane], ends[0, lane]
                distances = compute_leaf_distances(distance, tree, batch, leaf_slot, lane, limit)
                store(batch.distances, (0,), distances)
                hits = to_bitmask(distances < limit)
                while hits:
                    hit = np.uintp(count_trailing_zeros(hits))
                    weight = weights[np.uintp(leaf_slot) + hit]
                    candidate_distances[np.uintp(end)] = batch.distances[0, hit]
                    candidate_weights[np.uintp(end)] = weight
                    hits, total, end = hits & (hits - 1), total + weight, end + 1
                if total >= (CANDIDATE_SLACK * min_weight if limit < np.inf else min_weight):
                    limit, end, total = _select_by_weight(
                        candidate_distances, candidate_weights, lane * capacity, end, min_weight
                    )
                limits[0, lane], totals[0, lane], ends[0, lane] = limit, total, end
                lanes &= lanes - 1
        for lane in range(min(LANE_COUNT, stop - first)):
            core_distances[first + lane] = limits[0, lane]
            if totals[0, lane] >= min_weight:
                core_distances[first + lane] = _select_by_weight(
                    candidate_distances, candidate_weights, lane * capacity, ends[0, lane], min_weight
                )[0]


@helper
def _insert_sorted(nearest: FloatArray, distances: Vector) -> None:
    """Insert one distance per lane into the ascending columns of nearest (k, 32), and drop the highest."""
    for rank in range(len(nearest)):
        current = load(nearest, (rank,))
        store(nearest, (rank,), minimum(current, distances))
        distances = maximum(current, distances)


@helper
def _flush_pending(nearest: FloatArray, pending: FloatArray, counts: IntArray, row_count: int) -> None:
    for row in range(row_count):
        _insert_sorted(nearest, load(pending, (row,)))
        store(pending, (row,), np.inf)
    for lane in range(LANE_COUNT):
        counts[0, lane] = 0


@kernel
def find_kth_distances(
    signals: FloatArray,
    distance: DistanceKernel,
    tree: TreeArrays,
    batch: QueryBatch,
    start: int,
    stop: int,
    multiplicities: FloatArray,
    nearest: FloatArray,
    core_distances: FloatArray,
) -> None:
    """`find_core_distances` for a small integer min_weight k, by an insertion network over 32 queries.

    multiplicities (slots,) are integer weights of at most k, and nearest is a (k, 32) buffer.
    """
    pending, counts = allocate_on_stack(nearest, _MAX_PENDING), allocate_on_stack(batch.stack, 1)
    limits = nearest[len(nearest) - 1 :]
    for row in range(_MAX_PENDING):
        store(pending, (row,), np.inf)
    for first in range(start, stop, LANE_COUNT):
        depth = _start_tile(tree, batch, tree.tiles, first, stop, limits, np.inf)
        for rank in range(len(nearest)):
            store(nearest, (rank,), load(limits, (0,)))
        # Within the queries' own leaf, distances are symmetric: a query's vector is one candidate for every lane.
        for lane in range(LANE_COUNT):
            distances, counts[0, lane] = compute_leaf_distances(distance, tree, batch, first, lane, np.inf), 0
            for _ in range(int(multiplicities[first + lane])):
                _insert_sorted(nearest, distances)
        row_count = 0
        while True:
            lanes, leaf_slot, depth = _find_next_leaf(signals, distance, tree, batch, limits, depth)
            if row_count >= _MIN_PENDING or not lanes:
                _flush_pending(nearest, pending, counts, row_count)
                row_count = 0
            if not lanes:
                break
            while lanes and leaf_slot != first:
                lane, lanes = count_trailing_zeros(lanes), lanes & (lanes - 1)
                distances = compute_leaf_distances(distance, tree, batch, leaf_slot, lane, limits[0, lane])
                hits = to_bitmask(distances < limits[0, lane])
                if hits:
                    store(batch.distances, (0,), distances)
                while hits:
                    hit, hits = np.uintp(count_trailing_zeros(hits)), hits & (hits - 1)
                    for _ in range(int(multiplicities[np.uintp(leaf_slot) + hit])):
                        pending[np.uintp(counts[0, lane]), lane] = batch.distances[0, hit]
                        counts[0, lane] += 1
                        row_count = max(row_count, counts[0, lane])
                        if row_count == _MAX_PENDING:
                            _flush_pending(nearest, pending, counts, row_count)
                            row_count = 0
        store(core_distances, (first,), load(limits, (0,)))


@kernel
def sum_neighbor_weights(
    signals: FloatArray,
    distance: DistanceKernel,
    tree: TreeArrays,
    batch: QueryBatch,
    start: int,
    stop: int,
    weights: FloatArray,
    limit: float,
    min_weight: float,
    totals: FloatArray,
) -> None:
    """Add to totals (slots,) the weights (slots,) of the points nearer than `limit`, stopping at `min_weight`."""
    limits = allocate_on_stack(weights, 1)
    for first in range(start, stop, LANE_COUNT):
        depth = _start_tile(tree, batch, tree.tiles, first, stop, limits, limit)
        while True:
            lanes, leaf_slot, depth = _find_next_leaf(signals, distance, tree, batch, limits, depth)
            if not lanes:
                break
            while lanes:
                lane = count_trailing_zeros(lanes)
                distances = compute_leaf_distances(distance, tree, batch, leaf_slot, lane, limit)
                hits, total = to_bitmask(distances < limit), totals[first + lane]
                while hits and total < min_weight:
                    hits, total = hits & (hits - 1), total + weights[np.uintp(leaf_slot + count_trailing_zeros(hits))]
                totals[first + lane], limits[0, lane] = total, limit if total < min_weight else 0.0
                lanes &= lanes - 1


@helper
def _sorts_before(tiles: FloatArray, slot: int, other: int) -> bool:
    """Compare two points lexicographically, with NaN last."""
    for column in range(tiles.shape[1]):
        a, b = tiles[slot >> 5, column, slot & 31], tiles[other >> 5, column, other & 31]
        if a != b and (a == a or b == b):
            return a < b or b != b
    return False


@kernel
def find_nearest_points(
    signals: FloatArray,
    distance: DistanceKernel,
    tree: TreeArrays,
    batch: QueryBatch,
    start: int,
    stop: int,
    query_tiles: FloatArray,
    penalties: FloatArray,
    limit: float,
    nearest_slots: IntArray,
    nearest_distances: FloatArray,
) -> None:
    """Find each query's nearest point within `limit`. The lexicographically first point wins a tie.

    penalties (slots,) is 0 for an eligible point and infinite for the others. Writes nearest_slots and
    nearest_distances (queries,), which must start as -1 and infinity.
    """
    limits = allocate_on_stack(penalties, 1)
    for first in range(start, stop, LANE_COUNT):
        depth = _start_tile(tree, batch, query_tiles, first, stop, limits, limit)
        while True:
            lanes, leaf_slot, depth = _find_next_leaf(signals, distance, tree, batch, limits, depth)
            if not lanes:
                break
            while lanes:
                lane = count_trailing_zeros(lanes)
                distances = compute_leaf_distances(distance, tree, batch, leaf_slot, lane, limits[0, lane])
                distances = distances + load(penalties, (leaf_slot,))
                if to_bitmask(distances < limits[0, lane]):
                    nearest, query = reduce_min(distances), first + lane
                    hits, limits[0, lane] = to_bitmask(distances == nearest), np.nextafter(nearest, np.inf)
                    while hits:
                        slot = leaf_slot + count_trailing_zeros(hits)
                        if nearest < nearest_distances[query] or _sorts_before(tree.tiles, slot, nearest_slots[query]):
                            nearest_slots[query], nearest_distances[query] = slot, nearest
                        hits &= hits - 1
                lanes &= lanes - 1
