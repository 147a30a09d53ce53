"""The transportation problem from m points to k clusters with bounded loads, by successive shortest paths.

The graph has a node for each cluster and a sink, node k. The edge from cluster a to cluster b moves the point of a
whose cost rises least, which a heap for each pair (a, b) provides (Tokuyama and Nakano, 1995). The node potentials are
the clusters' prices: a point is only ever in clusters that minimize its cost minus their price.
"""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.simd import LANE_COUNT, allocate_on_stack, broadcast, load, maximum, minimum, store, where
from duckdb_cluster.kernels.tiles import BATCH_SIZE, DistanceKernel, compute_tile_distances

# The results of `augment_flows`.
BALANCED, UNFINISHED, HEAP_FULL, NO_PATH = range(4)


class MoveHeaps(NamedTuple):
    """For each pair (a, b), a binary min-heap of a's points by cost in b minus cost in a. Deletion is lazy."""

    # Each heap of cluster a has the capacity offsets[a + 1] - offsets[a]. They start at k * offsets[a].
    offsets: IntArray
    sizes: IntArray  # (k, k)
    keys: FloatArray
    points: IntArray


class Network(NamedTuple):
    costs: FloatArray  # (k, m)
    flows: FloatArray  # (k, m) each point's weight in each cluster
    bounds: FloatArray  # (2, k) the least and the greatest load
    sink_flows: FloatArray  # (k,) within the bounds
    excesses: FloatArray  # (k + 1,) inflow minus outflow
    prices: FloatArray  # (k + 1,)


@kernel
def rank_priced_centers(
    distance_kernel: DistanceKernel,
    tiles: FloatArray,
    centers: FloatArray,
    prices: FloatArray,
    is_squared: bool,
    labels: IntArray,
    costs: FloatArray,
    margins: FloatArray,
    start: int,
    stop: int,
) -> None:
    """Write start..stop of `labels`, `costs` and `margins`, each (n,), for the points in `tiles` (t, d, 32).

    The label minimizes the cost, which is the distance to one of `centers` (k, d) or its square, minus `prices` (k,).
    The margin is the gap to the second lowest such value. `start` must be a multiple of 32.
    """
    distances, result = allocate_on_stack(tiles, BATCH_SIZE), allocate_on_stack(tiles, 3)
    for position in range(start, stop, LANE_COUNT):
        tile_index = position // LANE_COUNT
        label = own_cost = broadcast(tiles, 0)
        lowest = second = broadcast(tiles, np.inf)
        for first in range(0, len(centers), BATCH_SIZE):
            last = min(first + BATCH_SIZE, len(centers))
            compute_tile_distances(distance_kernel, centers, first, last, tiles, tile_index, tile_index + 1, distances)
            for center in range(first, last):
                cost = load(distances, (center - first,))
                cost = cost * cost if is_squared else cost
                reduced = cost - prices[center]
                is_lower, second = reduced < lowest, minimum(maximum(reduced, lowest), second)
                label, own_cost = where(is_lower, center, label), where(is_lower, cost, own_cost)
                lowest = minimum(reduced, lowest)
        store(result, (0,), label)
        store(result, (1,), own_cost)
        store(result, (2,), second - lowest)
        for lane in range(min(LANE_COUNT, stop - position)):
            i = np.uintp(position + lane)
            labels[i], costs[i], margins[i] = int(result[0, lane]), result[1, lane], result[2, lane]


@helper
def _locate_heap(heaps: MoveHeaps, a: int, b: int) -> int:
    return len(heaps.sizes) * heaps.offsets[a] + b * (heaps.offsets[a + 1] - heaps.offsets[a])


@helper
def _sift_down(heaps: MoveHeaps, base: int, size: int, node: int, key: float, point: int) -> None:
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and heaps.keys[base + child + 1] < heaps.keys[base + child]:
            child += 1
        if heaps.keys[base + child] >= key:
            break
        heaps.keys[base + node], heaps.points[base + node] = heaps.keys[base + child], heaps.points[base + child]
        node = child
    heaps.keys[base + node], heaps.points[base + node] = key, point


@helper
def _push_point(heaps: MoveHeaps, costs: FloatArray, a: int, point: int) -> bool:
    """Add a point to the heaps of cluster a. Return whether one of them is now full."""
    is_full = False
    for b in range(len(heaps.sizes)):
        if b != a:
            base, node, key = _locate_heap(heaps, a, b), heaps.sizes[a, b], costs[b, point] - costs[a, point]
            while node > 0 and heaps.keys[base + (node - 1) // 2] > key:
                parent = base + (node - 1) // 2
                heaps.keys[base + node], heaps.points[base + node] = heaps.keys[parent], heaps.points[parent]
                node = parent - base
            heaps.keys[base + node], heaps.points[base + node] = key, point
            heaps.sizes[a, b] += 1
            is_full |= heaps.sizes[a, b] == heaps.offsets[a + 1] - heaps.offsets[a]
    return is_full


@kernel
def build_heaps(heaps: MoveHeaps, costs: FloatArray, a: int, members: IntArray) -> None:
    """Write the heaps of cluster a, whose points are `members`. `costs` is (k, m)."""
    for b in range(len(heaps.sizes)):
        base, size = _locate_heap(heaps, a, b), len(members) * (b != a)
        heaps.sizes[a, b] = size
        for node in range(size - 1, -1, -1):
            _sift_down(heaps, base, size, node, costs[b, members[node]] - costs[a, members[node]], members[node])


@helper
def _find_shortest_path(
    network: Network, heaps: MoveHeaps, tolerance: float, lengths: FloatArray, tree: IntArray
) -> int:
    """Dijkstra's algorithm from all nodes with an excess. Return the nearest node with a deficit, or -1.

    Writes `lengths` (k + 1,) and `tree` (3, k + 1): the predecessor, the point on that edge, and a settled flag.
    """
    k, prices = len(heaps.sizes), network.prices
    for node in range(k + 1):
        lengths[node] = 0.0 if network.excesses[node] > tolerance else np.inf
        tree[0, node], tree[1, node], tree[2, node] = -1, -1, 0
    while True:
        a, length = -1, np.inf
        for node in range(k + 1):
            if not tree[2, node] and lengths[node] < length:
                a, length = node, lengths[node]
        if a < 0 or network.excesses[a] < -tolerance:
            return a
        tree[2, a] = 1
        for b in range(k + 1):
            if tree[2, b]:
                continue
            cost, point = 0.0, -1
            if a == k:
                is_open = network.sink_flows[b] - network.bounds[0, b] > tolerance
            elif b == k:
                is_open = network.bounds[1, a] - network.sink_flows[a] > tolerance
            else:
                base, size = _locate_heap(heaps, a, b), heaps.sizes[a, b]
                while size and network.flows[a, heaps.points[base]] == 0:
                    size -= 1
                    _sift_down(heaps, base, size, 0, heaps.keys[base + size], heaps.points[base + size])
                heaps.sizes[a, b], cost, point = size, heaps.keys[base], heaps.points[base]
                # The point that enters a can go to b directly, at the same cost.
                is_open = size > 0 and point != tree[1, a]
            new_length = length + max(cost + prices[a] - prices[b], 0.0)
            if is_open and new_length < lengths[b]:
                lengths[b], tree[0, b], tree[1, b] = new_length, a, point


@kernel
def augment_flows(
    network: Network, heaps: MoveHeaps, tolerance: float, max_path_count: int, lengths: FloatArray, tree: IntArray
) -> int:
    """Send flow along up to `max_path_count` shortest paths, until no excess is above `tolerance`. Return the status.

    Writes `heaps`, and the flows, excesses and prices of `network`. `lengths` (k + 1,) and `tree` (3, k + 1) are
    workspace.
    """
    k, flows, sink_flows, excesses = len(heaps.sizes), network.flows, network.sink_flows, network.excesses
    for _ in range(max_path_count):
        target = _find_shortest_path(network, heaps, tolerance, lengths, tree)
        if target < 0:
            for node in range(k + 1):
                if abs(excesses[node]) > 4 * (k + 1) * tolerance:
                    return NO_PATH
            return BALANCED
        for node in range(k + 1):
            network.prices[node] += min(lengths[node], lengths[target])

        amount, b = -excesses[target], target
        while tree[0, b] >= 0:
            a = tree[0, b]
            if a == k:
                amount = min(amount, sink_flows[b] - network.bounds[0, b])
            else:
                amount = min(amount, network.bounds[1, a] - sink_flows[a] if b == k else flows[a, tree[1, b]])
            b = a
        amount, is_full = min(amount, excesses[b]), False
        excesses[b] -= amount
        excesses[target] += amount

        b = target
        while tree[0, b] >= 0:
            a = tree[0, b]
            if a == k:
                sink_flows[b] -= amount
            elif b == k:
                sink_flows[a] += amount
            else:
                point = tree[1, b]
                if flows[b, point] == 0:
                    is_full |= _push_point(heaps, network.costs, b, point)
                flows[a, point] -= amount
                flows[b, point] += amount
            b = a
        if is_full:
            return HEAP_FULL
    return UNFINISHED
