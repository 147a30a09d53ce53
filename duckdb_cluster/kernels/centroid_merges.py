"""Ward, centroid and median linkage by the generic algorithm of Muellner (2011), on a k-d tree of centroids.

A heap holds each cluster's nearest neighbor as of its last search. Of any two clusters, the later search saw the other
cluster, so the top of the heap is the minimum-cost pair unless its neighbor has merged since.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.cancellation import poll_cancellation
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.kd_tree import KdTree, expand_boxes, find_nearest_neighbor

# The columns of `nodes`, which has a row for each point and each merge. SLOT is -1 once a node has merged.
SLOT, NEIGHBOR, POINT = range(3)


@kernel
def merge_nearest_pairs(
    signals: FloatArray,
    tree: KdTree,
    query: FloatArray,
    node_by_slot: IntArray,
    nodes: IntArray,
    weights: FloatArray,
    heap: IntArray,
    heap_costs: FloatArray,
    is_ward: bool,
    use_midpoints: bool,
    step: int,
    stop_step: int,
    pairs: IntArray,
    costs: FloatArray,
) -> None:
    """Write merges step..stop_step to `pairs` (n - 1, 2) and `costs` (n - 1,).

    Updates `tree`, `node_by_slot`, `nodes` (2n - 1, 3), `weights` (2n - 1,), and the min-heap `heap` and `heap_costs`,
    both (n,). `query` (d + 1,) is workspace.
    """
    tiles, column_count = tree[0], len(query) - 1
    while step < stop_step and not poll_cancellation(signals, step / len(costs)):
        node, cost = heap[0], np.inf
        neighbor = nodes[node, NEIGHBOR]
        if nodes[node, SLOT] >= 0 and nodes[neighbor, SLOT] >= 0:
            pairs[step, 0], pairs[step, 1], costs[step] = nodes[node, POINT], nodes[neighbor, POINT], heap_costs[0]
            heavier, lighter = (node, neighbor) if weights[node] >= weights[neighbor] else (neighbor, node)
            kept_slot, freed_slot = nodes[heavier, SLOT], nodes[lighter, SLOT]
            node = len(costs) + 1 + step
            weights[node] = weights[heavier] + weights[lighter]
            fraction = 0.5 if use_midpoints else weights[lighter] / weights[node]
            for j in range(column_count):
                tiles[kept_slot >> 5, j, kept_slot & 31] += fraction * (
                    tiles[freed_slot >> 5, j, freed_slot & 31] - tiles[kept_slot >> 5, j, kept_slot & 31]
                )
            tiles[kept_slot >> 5, column_count, kept_slot & 31] = 1 / weights[node] if is_ward else 1.0
            tiles[freed_slot >> 5, 0, freed_slot & 31] = np.inf
            expand_boxes(tree, kept_slot)
            nodes[node, SLOT], nodes[node, POINT], node_by_slot[kept_slot] = kept_slot, nodes[heavier, POINT], node
            nodes[heavier, SLOT] = nodes[lighter, SLOT] = -1
            step += 1
        if nodes[node, SLOT] >= 0:
            cost, slot = find_nearest_neighbor(tree, nodes[node, SLOT], query)
            nodes[node, NEIGHBOR] = node_by_slot[slot]

        position = 0
        while 2 * position + 1 < len(heap):
            child = 2 * position + 1
            child += child + 1 < len(heap) and heap_costs[child + 1] < heap_costs[child]
            if heap_costs[child] >= cost:
                break
            heap[position], heap_costs[position], position = heap[child], heap_costs[child], child
        heap[position], heap_costs[position] = node, cost
