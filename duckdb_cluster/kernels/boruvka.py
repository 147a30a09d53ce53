"""Boruvka's minimum spanning forest on a k-d tree (March, Ram and Gray 2010), under mutual reachability distance.

An edge's length is the maximum of its points' distance and their two core distances. Points of infinite core distance
take no part. Per-slot arrays are padded to whole tiles.
"""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.neighbor_tree import (
    QueryBatch,
    TreeArrays,
    compute_box_distances,
    compute_leaf_distances,
    push_children,
    set_query,
    start_traversal,
)
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    count_trailing_zeros,
    load,
    maximum,
    minimum,
    reduce_min,
    store,
    to_bitmask,
    where,
)
from duckdb_cluster.kernels.tiles import DistanceKernel

# The columns of `Forest.node_summaries`.
_MIN_CORE_DISTANCE, _MIN_COMPONENT, _MAX_COMPONENT = range(3)
_BOUND_CACHE_ROWS = 32


class Forest(NamedTuple):
    """The state between rounds. Arrays are (slots,); a component is identified by its lowest slot."""

    core_distances: FloatArray
    parents: IntArray  # union-find; between rounds, each slot's component
    components: FloatArray  # `parents` as floats, for SIMD comparisons
    sizes: IntArray  # by component
    # Of each slot's shortest edge to another component: a lower bound, and the best candidate found (or -1).
    lower_bounds: FloatArray
    neighbors: IntArray
    lengths: FloatArray
    # By component: the length of its best candidate, and that candidate's slot (or -1).
    upper_bounds: FloatArray
    best_slots: IntArray
    node_summaries: FloatArray  # (node_count, 3)


@helper
def find_root(parents: IntArray, index: int) -> int:
    """Union-find lookup with path halving."""
    while parents[np.uintp(index)] != index:
        grandparent = parents[np.uintp(parents[np.uintp(index)])]
        parents[np.uintp(index)], index = grandparent, grandparent
    return index


@kernel
def find_shortest_edges(
    signals: FloatArray,
    distance: DistanceKernel,
    tree: TreeArrays,
    batch: QueryBatch,
    start: int,
    stop: int,
    forest: Forest,
    max_batch_span: int,
) -> None:
    """Search from the slots start..stop that could improve their component's best candidate.

    Writes their lower_bounds, neighbors and lengths. A batch takes its queries from at most `max_batch_span`
    consecutive slots. Improved bounds are shared only within this call, so the result does not depend on other threads.
    """
    lengths, summaries = forest.lengths, forest.node_summaries
    slots, limits = allocate_on_stack(forest.parents, 1), allocate_on_stack(lengths, 1)
    components, lower_bounds = allocate_on_stack(lengths, 1), allocate_on_stack(lengths, 1)
    # A direct-mapped cache of the components' improved upper bounds.
    cached_components, cached_bounds = (
        allocate_on_stack(forest.parents, _BOUND_CACHE_ROWS),
        allocate_on_stack(lengths, _BOUND_CACHE_ROWS),
    )
    for index in range(_BOUND_CACHE_ROWS * LANE_COUNT):
        cached_components[index >> 5, index & 31] = -1

    next_slot = start
    while next_slot < stop:
        store(limits, (0,), 0.0)
        store(lower_bounds, (0,), 0.0)
        query_count, batch_stop = 0, stop
        while next_slot < batch_stop and query_count < LANE_COUNT:
            component = forest.parents[np.uintp(next_slot)]
            entry = np.uintp((component >> 5) % _BOUND_CACHE_ROWS), np.uintp(component & 31)
            is_cached = cached_components[entry] == component
            limit = cached_bounds[entry] if is_cached else forest.upper_bounds[np.uintp(component)]
            if forest.lower_bounds[np.uintp(next_slot)] < limit:
                set_query(batch, query_count, tree.tiles, next_slot)
                slots[0, query_count], limits[0, query_count] = next_slot, limit
                components[0, query_count], lower_bounds[0, query_count] = component, forest.lower_bounds[next_slot]
                query_count, batch_stop = query_count + 1, min(batch_stop, (next_slot & -LANE_COUNT) + max_batch_span)
            next_slot += 1

        depth = start_traversal(tree, batch, 0) if query_count else 0
        while depth and not signals[0]:
            depth -= 1
            node = batch.stack[depth]
            lanes = to_bitmask(
                maximum(load(lower_bounds, (0,)), summaries[node, _MIN_CORE_DISTANCE]) < load(limits, (0,))
            )
            if summaries[node, _MIN_COMPONENT] == summaries[node, _MAX_COMPONENT]:
                lanes &= to_bitmask(load(components, (0,)) != summaries[node, _MIN_COMPONENT])
            if lanes:
                lanes &= to_bitmask(compute_box_distances(distance, tree, batch, node) < load(limits, (0,)))
            if not lanes:
                continue
            if node < len(tree.tiles):
                depth = push_children(tree, batch, node, count_trailing_zeros(lanes), depth)
                continue
            leaf_slot = tree.slot_ranges[node, 0]
            while lanes:
                lane, lanes = count_trailing_zeros(lanes), lanes & (lanes - 1)
                lower_bound, limit = lower_bounds[0, np.uintp(lane)], limits[0, np.uintp(lane)]
                if lower_bound >= limit:
                    continue
                reach = compute_leaf_distances(distance, tree, batch, leaf_slot, lane, limit)
                if not to_bitmask(reach < limit):
                    continue
                is_outside = load(forest.components, (leaf_slot,)) != components[0, lane]
                reach = where(is_outside, maximum(reach, load(forest.core_distances, (leaf_slot,))), np.inf)
                if not to_bitmask(reach < limit):
                    continue
                # The lower bound is at least the query's core distance, and no edge is shorter.
                length, hits = lower_bound, to_bitmask(reach <= lower_bound)
                if not hits:
                    length = reduce_min(reach)
                    hits = to_bitmask(reach <= length)
                slot = slots[0, lane]
                forest.neighbors[slot], lengths[slot] = leaf_slot + count_trailing_zeros(hits), length
                old_limits = load(limits, (0,))
                is_same_component = load(components, (0,)) == components[0, lane]
                store(limits, (0,), where(is_same_component, minimum(old_limits, length), old_limits))

        for lane in range(query_count):
            component = forest.parents[slots[0, lane]]
            entry = np.uintp((component >> 5) % _BOUND_CACHE_ROWS), np.uintp(component & 31)
            cached_components[entry], cached_bounds[entry] = component, limits[0, lane]
            forest.lower_bounds[slots[0, lane]] = max(lower_bounds[0, lane], limits[0, lane])


@helper
def _collect_candidates(forest: Forest) -> None:
    """Update each component's best candidate, and discard the candidates that lie within one component."""
    for slot in range(len(forest.parents)):
        if forest.neighbors[slot] >= 0:
            component = np.uintp(forest.parents[slot])
            if forest.parents[np.uintp(forest.neighbors[slot])] == forest.parents[slot]:
                forest.neighbors[slot] = -1
            elif forest.lengths[slot] < forest.upper_bounds[component]:
                forest.upper_bounds[component], forest.best_slots[component] = forest.lengths[slot], slot


@kernel
def merge_components(
    tree: TreeArrays, forest: Forest, limit: float, pairs: IntArray, lengths: FloatArray, edge_count: int
) -> int:
    """Add each component's best candidate to the forest, and prepare the next search for edges shorter than `limit`.

    Appends to pairs (n - 1, 2) and lengths (n - 1,) from `edge_count`, and returns the new edge count.
    """
    parents, sizes, summaries, tile_count = forest.parents, forest.sizes, forest.node_summaries, len(tree.tiles)
    _collect_candidates(forest)
    for component in range(len(parents)):
        slot = forest.best_slots[component]
        if slot >= 0:
            forest.best_slots[component] = -1
            a, b = find_root(parents, slot), find_root(parents, forest.neighbors[slot])
            if a != b:  # tied candidates can form a cycle
                parents[max(a, b)], sizes[min(a, b)] = min(a, b), sizes[a] + sizes[b]
                pairs[edge_count, 0], pairs[edge_count, 1] = slot, forest.neighbors[slot]
                lengths[edge_count] = forest.lengths[slot]
                edge_count += 1

    largest = 0
    for slot in range(len(parents)):
        component = parents[np.uintp(parents[slot])]  # a parent precedes its children, so it is already resolved
        parents[slot], forest.components[slot] = component, component
        if component == slot:
            forest.upper_bounds[slot] = limit
            if sizes[slot] > sizes[largest]:
                largest = slot
    forest.upper_bounds[largest] = 0.0  # the largest component skips the search; the others find its edges
    _collect_candidates(forest)

    for node in range(2 * tile_count - 1, 0, -1):
        if node >= tile_count:
            core_distances = load(forest.core_distances, (tree.slot_ranges[node, 0],))
            components = load(forest.components, (tree.slot_ranges[node, 0],))
            summaries[node, _MIN_CORE_DISTANCE] = reduce_min(core_distances)
            summaries[node, _MIN_COMPONENT] = reduce_min(where(core_distances < np.inf, components, np.inf))
            summaries[node, _MAX_COMPONENT] = -reduce_min(where(core_distances < np.inf, 0.0 - components, np.inf))
        else:
            left, right = 2 * node, 2 * node + 1
            for column in _MIN_CORE_DISTANCE, _MIN_COMPONENT:
                summaries[node, column] = min(summaries[left, column], summaries[right, column])
            summaries[node, _MAX_COMPONENT] = max(summaries[left, _MAX_COMPONENT], summaries[right, _MAX_COMPONENT])
    return edge_count
