"""The assignment of weighted points to centers at the least cost, with bounds on each cluster's weight."""

import collections
import functools
import itertools
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import compute_offsets, pack_tiles
from duckdb_cluster.distances.sampling import sample_dataset
from duckdb_cluster.kernels.transportation import (
    BALANCED,
    HEAP_FULL,
    NO_PATH,
    MoveHeaps,
    Network,
    augment_flows,
    build_heaps,
    rank_priced_centers,
)
from duckdb_cluster.runtime.execution import map_blocks, raise_if_cancelled
from duckdb_cluster.runtime.limits import validate_memory_size

# Of the total weight. A smaller excess is rounding error.
WEIGHT_TOLERANCE = 1e-13
# If more points than this are misplaced, a sample estimates the prices first.
_MAX_COLD_START_POINTS, _SAMPLE_RATIO = 2000, 6
# The points that may move at first: a minimum, and a multiple of the misplaced ones.
_MIN_ACTIVE_POINTS, _ACTIVE_RATIO = 256, 6
# Bounds the cancellation latency. One shortest path takes up to k ** 2 steps.
_STEPS_PER_KERNEL_CALL = 5_000_000

# For each point that is in several clusters, its weight in each.
type SplitPoints = dict[int, dict[int, float]]


class Transport(NamedTuple):
    """An optimal solution of the linear program, which may split a few points."""

    # (n,) The cluster that has most of each point.
    labels: IntArray
    split_points: SplitPoints
    # (k,) The dual solution: positive at a lower bound, negative at an upper one, and else 0.
    prices: FloatArray
    cost: float


def _compute_sink_flows(loads: FloatArray, prices: FloatArray, bounds: FloatArray) -> FloatArray:
    """Return the loads that are nearest to `loads` among those that complementary slackness allows."""
    return np.where(prices > 0, bounds[0], np.where(prices < 0, bounds[1], loads.clip(*bounds)))


def _create_heaps(network: Network) -> MoveHeaps:
    members, (k, point_count) = list(map(np.flatnonzero, network.flows)), network.flows.shape
    offsets = compute_offsets(np.array(list(map(len, members))) + point_count // (2 * k) + 4)
    size = k * offsets[-1]
    heaps = MoveHeaps(offsets, np.empty((k, k), np.intp), np.empty(size), np.empty(size, np.int32))
    for cluster, indices in enumerate(members):
        raise_if_cancelled()
        build_heaps(heaps, network.costs, cluster, indices)
    return heaps


def _balance_network(network: Network, tolerance: float) -> bool:
    """Remove the network's excesses. Return False if its points cannot do that."""
    k, status = len(network.flows), HEAP_FULL
    workspace = np.empty(k + 1), np.empty((3, k + 1), np.intp)
    while status not in (BALANCED, NO_PATH):
        raise_if_cancelled()
        if status == HEAP_FULL:
            heaps = _create_heaps(network)
        status = augment_flows(network, heaps, tolerance, _STEPS_PER_KERNEL_CALL // (k * k + 200) + 1, *workspace)
    return status == BALANCED


def _extract_prices(network: Network, tolerance: float) -> FloatArray:
    """Return the prices relative to the sink's. Those of clusters that are not at a bound become exactly 0."""
    prices = network.prices[:-1] - network.prices[-1]
    is_at_lower, is_at_upper = np.abs(network.sink_flows - network.bounds) <= tolerance
    return np.where(np.where(prices > 0, is_at_lower, is_at_upper), prices, 0)


class TransportSolver:
    """Solves for one dataset, where a point's cost is its weight times its distance ** `power`, which is 1 or 2.

    Given estimated prices, only the points near a boundary can change cluster, so only those get a cost matrix. The
    solution is optimal if the prices then move by less than every other point's margin.
    """

    def __init__(self, dataset: WeightedDataset, power: int) -> None:
        self._dataset, self._power, self._tiles = dataset, power, pack_tiles(dataset.points)
        self._total_weight = float(dataset.weights.sum())
        self._tolerance = WEIGHT_TOLERANCE * self._total_weight

    @functools.cached_property
    def _sample_solver(self) -> TransportSolver:
        sample = sample_dataset(self._dataset, len(self._dataset.points) // _SAMPLE_RATIO, np.random.default_rng(0))
        return TransportSolver(sample, self._power)

    def _rank_centers(self, centers: FloatArray, prices: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
        distance, point_count = self._dataset.distance, len(self._dataset.points)
        ranking = np.empty(point_count, np.intp), np.empty(point_count), np.empty(point_count)
        rank_block = functools.partial(
            rank_priced_centers, distance.kernel, self._tiles, centers, prices, self._power == 2, *ranking
        )
        map_blocks(rank_block, point_count, (len(centers) + 4) * distance.pair_cost)
        return ranking

    def solve(self, centers: FloatArray, bounds: FloatArray, prices: FloatArray | None = None) -> Transport:
        """`bounds` (2, k) must be feasible. `prices` of a similar problem make this faster."""
        dataset, k, point_count = self._dataset, len(centers), len(self._dataset.points)
        is_cold, prices = prices is None, np.zeros(k) if prices is None else prices
        labels, costs, margins = self._rank_centers(centers, prices)
        loads, cost = np.bincount(labels, dataset.weights, k), dataset.compute_weighted_sum(costs)
        sink_flows = _compute_sink_flows(loads, prices, bounds)
        excesses = np.append(loads - sink_flows, sink_flows.sum() - loads.sum())
        if np.abs(excesses).max() <= self._tolerance:
            return Transport(labels, {}, prices, cost)
        misplaced_count = excesses.clip(min=0).sum() * point_count / self._total_weight
        if is_cold and misplaced_count > _MAX_COLD_START_POINTS and point_count > 2 * _SAMPLE_RATIO * k:
            return self.solve(centers, bounds, self._sample_solver.solve(centers, bounds).prices)

        active_count = _MIN_ACTIVE_POINTS + int(_ACTIVE_RATIO * misplaced_count)
        while True:
            is_active = np.ones(point_count, bool)
            if 2 * active_count < point_count:
                is_active = margins <= np.partition(margins, active_count)[active_count]
            active = np.flatnonzero(is_active)
            network = Network(
                *self._create_matrices(centers, active, labels[active]),
                bounds,
                sink_flows.copy(),
                excesses.copy(),
                np.append(prices, 0),
            )
            is_balanced, shifts = _balance_network(network, self._tolerance), network.prices[:-1] - prices
            if len(active) == point_count:
                assert is_balanced
                break
            if is_balanced and (is_active | (margins >= (shifts.max() - shifts)[labels])).all():
                break
            active_count = 3 * len(active)

        cost += np.einsum("ci,ci->", network.flows, network.costs) - (dataset.weights[active] * costs[active]).sum()
        labels[active] = network.flows.argmax(axis=0)
        split_points = {
            int(active[index]): {cluster: flow for cluster, flow in enumerate(network.flows[:, index].tolist()) if flow}
            for index in np.flatnonzero(np.count_nonzero(network.flows, axis=0) > 1)
        }
        return Transport(labels, split_points, _extract_prices(network, self._tolerance), float(cost))

    def _create_matrices(
        self, centers: FloatArray, active: IntArray, labels: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (k, m) costs and flows of the points `active`, which have these `labels`."""
        dataset = self._dataset
        validate_memory_size(40 * len(centers) * len(active), "the size-bounded assignment", "Use a lower k")
        distances = dataset.distance.compute_matrix_to_tiles(centers, pack_tiles(dataset.points, active), len(active))
        flows = np.zeros(distances.shape)
        flows[labels, np.arange(len(active))] = dataset.weights[active]
        return np.ascontiguousarray(distances**self._power), flows


# An undirected graph with weighted edges. Cluster c is node c, and point i is node ~i.
type _FlowGraph = dict[int, dict[int, float]]


def _find_path(forest: _FlowGraph, start: int, goal: int) -> list[int] | None:
    paths = [[start]]
    while paths:
        path = paths.pop()
        if path[-1] == goal:
            return path
        paths += [[*path, node] for node in forest[path[-1]] if node not in path[-2:]]
    return None


def _cancel_cycles(split_points: SplitPoints) -> _FlowGraph:
    """Return a forest with the same weight at each node. Ties make cycles, along which flow shifts at no cost."""
    forest: _FlowGraph = collections.defaultdict(dict)
    for point, flows in split_points.items():
        for cluster, flow in flows.items():
            path = _find_path(forest, cluster, ~point)
            forest[cluster][~point] = forest[~point][cluster] = flow
            if path:
                edges = list(itertools.pairwise([~point, *path]))
                amount = min(forest[a][b] for a, b in edges[::2])
                for (a, b), sign in zip(edges, itertools.cycle((-1, 1))):
                    forest[a][b] = forest[b][a] = forest[a][b] + sign * amount
                    if not forest[a][b]:
                        del forest[a][b], forest[b][a]
    return forest


def round_transport(transport: Transport) -> IntArray:
    """Return labels under which each cluster's weight changes by less than the weight of the heaviest split point.

    Walks each tree of split points from its root, as in Lenstra, Shmoys and Tardos (1990). A cluster keeps or gives
    away each point below it, whichever leaves its own error smaller.
    """
    labels, forest = transport.labels.copy(), _cancel_cycles(transport.split_points)
    errors: dict[int, float] = {}
    for root in [node for node in forest if node >= 0]:
        pending = [] if root in errors else [root]
        errors.setdefault(root, 0.0)
        while pending:
            cluster = pending.pop()
            for node in forest[cluster]:
                if not (flows := forest.pop(node, None)):
                    continue
                weight, children = sum(flows.values()), [other for other in flows if other != cluster]
                error_without = errors[cluster] - flows[cluster]
                is_kept = not children or abs(error_without + weight) <= abs(error_without)
                labels[~node] = owner = cluster if is_kept else max(children, key=flows.__getitem__)
                for other, flow in flows.items():
                    errors[other] = errors.get(other, 0.0) + weight * (other == owner) - flow
                pending += children
    return labels
