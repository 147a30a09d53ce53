"""Exact neighbor searches and minimum spanning forests under any metric, on a k-d tree."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.indexing import pack_tiles, take_rows
from duckdb_cluster.distances.metrics import EUCLIDEAN
from duckdb_cluster.kernels.boruvka import Forest, find_shortest_edges, merge_components
from duckdb_cluster.kernels.metrics import (
    EARTH_RADIUS_KM,
    finalize_half,
    finalize_haversine,
    finalize_identity,
    finalize_sqrt,
)
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.neighbor_queries import (
    CANDIDATE_SLACK,
    find_core_distances,
    find_kth_distances,
    find_nearest_points,
    sum_neighbor_weights,
)
from duckdb_cluster.kernels.neighbor_tree import QueryBatch, TreeArrays, build_subtree
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import allocate_vectors, count_tiles
from duckdb_cluster.runtime.execution import get_context, parallel_map, raise_if_cancelled, report_progress
from duckdb_cluster.runtime.limits import MAX_QUADRATIC_ROWS

# Up to this many columns, the tree keeps searches far below quadratic time.
MAX_PRUNING_COLUMNS = 8
MAX_INDEXED_POINTS = 10_000_000
# Subtrees of this size are built by one task, within the L2 cache.
_MAX_SUBTREE_POINTS = 16_384
# Above this many neighbors, quickselect is faster than the insertion network.
_MAX_NETWORK_SIZE = 64
_MIN_FILTER_COLUMNS = 16
_MAX_FLOAT32_NORM = 1e18
# Searches run in at most this many blocks, each of at least this many coordinates.
_MAX_BLOCK_COUNT = 32
_MIN_BLOCK_COORDINATES = 8192


class _Reduction(NamedTuple):
    """Conversions between a metric's distance and its sum over the columns, which is monotonic in it and cheaper."""

    to_distance: Callable[[Any], Any]
    from_distance: Callable[[float], float]


# By the metric's finalize function.
_REDUCTIONS = {
    finalize_sqrt: _Reduction(np.sqrt, lambda distance: distance * distance),
    finalize_half: _Reduction(lambda total: total * 0.5, lambda distance: distance * 2),
    finalize_haversine: _Reduction(
        lambda total: np.where(
            total < np.inf, np.arcsin(np.minimum(np.sqrt(total) * 0.5, 1)) * (2 * EARTH_RADIUS_KM), np.inf
        ),
        lambda distance: (
            (2 * math.sin(distance / (2 * EARTH_RADIUS_KM))) ** 2 if distance < math.pi * EARTH_RADIUS_KM else 5.0
        ),
    ),
}
_NO_REDUCTION = _Reduction(lambda total: total, lambda distance: distance)


class SpanningForest(NamedTuple):
    """Edges in no particular order."""

    pairs: IntArray  # (m, 2) slots
    lengths: FloatArray  # (m,) reduced distances
    components: IntArray  # (n,) the lowest slot of each slot's component

    def connect_trees(self) -> tuple[IntArray, FloatArray]:
        """Return the pairs and lengths of one spanning tree, in which the forest's trees join at infinity."""
        if len(self.lengths) == len(self.components) - 1:
            return self.pairs, self.lengths
        roots = np.flatnonzero(self.components == np.arange(len(self.components)))[1:]
        pairs = np.concatenate([self.pairs, np.column_stack([np.zeros_like(roots), roots])])
        return pairs, np.append(self.lengths, np.full(len(roots), np.inf))


def get_max_indexed_points(distance: DistanceFunction) -> int:
    """Return the limit on the points of a search for all of their neighbors."""
    can_prune = len(distance.parameters) <= MAX_PRUNING_COLUMNS and distance.supports_box_bounds
    return MAX_INDEXED_POINTS if can_prune or not distance.has_all_pairs else MAX_QUADRATIC_ROWS


def _build_kd_tree(points: FloatArray, is_squared_euclidean: bool = False) -> tuple[TreeArrays, IntArray]:
    """Return the tree, and each slot's point index."""
    (point_count, column_count), tile_count = points.shape, count_tiles(len(points))
    tree = TreeArrays(
        allocate_vectors(tile_count, column_count),
        np.empty((2 * tile_count, 2), np.intp),
        np.empty(tile_count, np.intp),
        np.empty(tile_count),
        np.empty((2 * tile_count, 2, column_count)),
        is_squared_euclidean,
        np.empty((0, column_count, LANE_COUNT), np.float32),
        0.0,
    )
    tree.slot_ranges[1] = 0, point_count
    keys, order, level_count = np.empty(point_count), np.arange(point_count), (2 * tile_count - 1).bit_length()

    def build_levels(level: int, count: int) -> None:
        parallel_map(lambda root: build_subtree(tree, points, keys, order, root, count), range(1 << level, 2 << level))

    top_level_count = (point_count // _MAX_SUBTREE_POINTS).bit_length()
    for level in range(top_level_count):
        build_levels(level, 1)
    build_levels(top_level_count, level_count - top_level_count)
    for level in reversed(range(level_count - 1)):
        start, stop = 1 << level, min(2 << level, tile_count)
        left, right = tree.boxes[2 * start : 2 * stop : 2], tree.boxes[2 * start + 1 : 2 * stop : 2]
        np.minimum(left[:, 0], right[:, 0], out=tree.boxes[start:stop, 0])
        np.maximum(left[:, 1], right[:, 1], out=tree.boxes[start:stop, 1])
    return tree, order


def _add_float32_filter(tree: TreeArrays) -> TreeArrays:
    """Float32 halves the arithmetic and the memory traffic of the leaves that hold no neighbor."""
    max_norm = float(np.sqrt(np.square(np.abs(tree.boxes[1]).max(axis=0)).sum()))
    if not max_norm < _MAX_FLOAT32_NORM:
        return tree
    filter_tiles = allocate_vectors(*tree.tiles.shape[:2], dtype=np.float32)
    filter_tiles[:] = tree.tiles
    # Rounding moves each of two points by at most 2 ** -24 of its norm. The constant covers subnormal squares.
    return tree._replace(filter_tiles=filter_tiles, filter_error=max_norm * 2.0**-22 + 1e-18)


class NeighborIndex:
    """A k-d tree of points. In many columns it prunes little, and the searches degrade to tiled brute force.

    Arguments and results are by slot, and hold reduced distances: see `reduce_radius` and `to_distances`.
    Memory is linear in the points, and no result depends on the thread count.
    """

    _reduction = _NO_REDUCTION

    def __init__(self, points: FloatArray, distance: DistanceFunction) -> None:
        report_progress("indexing")
        self._reduction = _REDUCTIONS.get(distance.metric.finalize, _NO_REDUCTION)
        if self._reduction is not _NO_REDUCTION:
            distance = DistanceFunction(
                dataclasses.replace(distance.metric, finalize=finalize_identity), distance.parameters
            )
        self._kernel = distance.kernel
        self._tree, self.point_indices = _build_kd_tree(points, distance.metric.accumulate is EUCLIDEAN.accumulate)
        if self._tree.is_squared_euclidean and points.shape[1] >= _MIN_FILTER_COLUMNS:
            self._tree = _add_float32_filter(self._tree)
        if not distance.supports_box_bounds:
            self._tree.boxes[:, 0], self._tree.boxes[:, 1] = -np.inf, np.inf

    def to_slot_order[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        return take_rows(values, self.point_indices)

    def to_point_order[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        reordered = np.empty_like(values)
        reordered[self.point_indices] = values
        return reordered

    def to_distances(self, reduced: FloatArray) -> FloatArray:
        return self._reduction.to_distance(reduced)

    def reduce_radius(self, radius: float) -> float:
        """Return the reduced distance of an inclusive radius, widened so that rounding errors exclude no tie."""
        return min(self._reduction.from_distance(radius * (1 + TIE_TOLERANCE)), 1e308)

    def _pad(self, values: NDArray[Any], padding: float) -> FloatArray:
        padded = allocate_vectors(len(self._tree.tiles)).reshape(-1)
        padded[: len(values)], padded[len(values) :] = values, padding
        return padded

    def _run_search(
        self, kernel: Callable[..., None], query_count: int, get_arguments: Callable[[], tuple[Any, ...]], stage: str
    ) -> None:
        """Call a search kernel on blocks of queries. `get_arguments` returns its own arguments, once per block."""
        signals, column_count = get_context().signals, self._tree.tiles.shape[1]
        block_size = max(math.ceil(query_count / _MAX_BLOCK_COUNT), _MIN_BLOCK_COORDINATES // column_count, 1)
        block_size = LANE_COUNT * count_tiles(block_size)

        def search_block(start: int) -> None:
            batch = QueryBatch(
                np.zeros((LANE_COUNT, column_count)),
                allocate_vectors(1, column_count),
                np.empty((LANE_COUNT, column_count), np.float32),
                allocate_vectors(1, column_count),
                np.zeros((1, column_count)),
                allocate_vectors(1),
                np.empty(64, np.intp),
            )
            batch.tile.fill(0)
            stop = min(start + block_size, query_count)
            kernel(signals, self._kernel, self._tree, batch, start, stop, *get_arguments())

        parallel_map(search_block, range(0, query_count, block_size), stage)
        raise_if_cancelled()

    def compute_core_distances(self, weights: FloatArray, min_weight: float) -> FloatArray:
        """Return the smallest radius around each point that holds `min_weight`, its own included, or infinity."""
        point_count, min_weight = len(weights), min_weight * (1 - TIE_TOLERANCE)
        if weights.min() >= min_weight:
            return np.zeros(point_count)
        core_distances, k = np.empty(len(self._tree.tiles) * LANE_COUNT), math.ceil(min_weight)
        if k <= _MAX_NETWORK_SIZE and (weights == np.floor(weights)).all():
            multiplicities = self._pad(np.minimum(weights, k), 0)
            self._run_search(
                find_kth_distances,
                point_count,
                lambda: (multiplicities, allocate_vectors(k), core_distances),
                "core distances",
            )
            return core_distances[:point_count]
        capacity = int(min(CANDIDATE_SLACK * min_weight / float(weights.min()) + 1, point_count)) + 2 * LANE_COUNT
        padded_weights = self._pad(weights, 0)

        def get_arguments() -> tuple[Any, ...]:
            return padded_weights, min_weight, *np.empty((2, LANE_COUNT * capacity)), core_distances

        self._run_search(find_core_distances, point_count, get_arguments, "core distances")
        return core_distances[:point_count]

    def find_core_points(self, weights: FloatArray, min_weight: float, radius: float) -> BoolArray:
        """Return whether each point has `min_weight`, its own included, within the reduced `radius`."""
        totals, min_weight = np.zeros(len(weights)), min_weight * (1 - TIE_TOLERANCE)
        arguments = self._pad(weights, 0), math.nextafter(radius, math.inf), min_weight, totals
        self._run_search(sum_neighbor_weights, len(weights), lambda: arguments, "core rows")
        return totals >= min_weight

    def find_nearest(
        self, queries: FloatArray, radius: float = math.inf, is_eligible: BoolArray | None = None
    ) -> tuple[IntArray, FloatArray]:
        """Return the slot of each query's nearest eligible point within the reduced `radius`, or -1, and its distance.

        Consecutive queries share a traversal, so they should be in a spatial order, such as that of `sort_spatially`.
        """
        slots, distances = np.full(len(queries), -1), np.full(len(queries), np.inf)
        penalties = np.zeros(len(self.point_indices)) if is_eligible is None else np.where(is_eligible, 0, np.inf)
        limit = math.nextafter(radius, math.inf)
        arguments = pack_tiles(queries), self._pad(penalties, np.inf), limit, slots, distances
        self._run_search(find_nearest_points, len(queries), lambda: arguments, "nearest neighbors")
        return slots, distances

    def build_spanning_forest(self, core_distances: FloatArray, radius: float = math.inf) -> SpanningForest:
        """Return a minimum spanning forest of the mutual reachability edges up to the reduced `radius`.

        Zero core distances give single linkage. A point of infinite core distance stays isolated.
        """
        point_count, padded = len(core_distances), self._pad(core_distances, np.inf)
        slot_count, column_count = len(padded), self._tree.tiles.shape[1]
        forest = Forest(
            core_distances=padded,
            parents=np.arange(slot_count),
            components=allocate_vectors(len(self._tree.tiles)).reshape(-1),
            sizes=np.ones(slot_count, np.intp),
            lower_bounds=padded.copy(),
            neighbors=np.full(slot_count, -1),
            lengths=np.empty(slot_count),
            upper_bounds=np.empty(slot_count),
            best_slots=np.full(slot_count, -1),
            node_summaries=np.empty((len(self._tree.boxes), 3)),
        )
        pairs, lengths = np.empty((point_count - 1, 2), np.intp), np.empty(point_count - 1)
        limit, max_edge_count = math.nextafter(radius, math.inf), np.count_nonzero(padded < np.inf) - 1
        # The less the tree prunes, the more distant queries gain from sharing a traversal.
        max_batch_span = LANE_COUNT << min(column_count, 20)
        edge_count, previous_count = merge_components(self._tree, forest, limit, pairs, lengths, 0), -1
        while previous_count < edge_count < max_edge_count:
            self._run_search(find_shortest_edges, point_count, lambda: (forest, max_batch_span), "spanning tree")
            previous_count = edge_count
            edge_count = merge_components(self._tree, forest, limit, pairs, lengths, edge_count)
        return SpanningForest(pairs[:edge_count], lengths[:edge_count], forest.parents[:point_count])


def sort_spatially(points: FloatArray) -> IntArray:
    """Return a permutation in which consecutive points are near each other."""
    return _build_kd_tree(points)[1]
