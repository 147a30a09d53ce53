"""Ward (1963), centroid and median linkage, which need only each cluster's centroid and weight.

The cost of a merge is the squared centroid distance divided by the sum of the inverse weights, and its height is
sqrt(2 * cost). Centroid and median linkage use weights of 1 in that formula.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.kernels import mutual_merges
from duckdb_cluster.kernels.centroid_merges import NEIGHBOR, POINT, SLOT, merge_nearest_pairs
from duckdb_cluster.kernels.kd_tree import KdTree, build_boxes, find_nearest_neighbors, sort_in_kd_order
from duckdb_cluster.kernels.metrics import accumulate_squared_difference, finalize_half
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import allocate_vectors, compile_distance_kernel, count_tiles
from duckdb_cluster.methods.hierarchical.merges import Dendrogram
from duckdb_cluster.runtime.execution import map_blocks, report_progress, run_cancellable_kernel

_MIN_KD_TREE_SIZE = 2048
_MIN_REBUILD_SIZE = 1024
_MIN_MERGED_FRACTION = 0.05  # of the clusters; below it, rounds give way to sequential merging


def _build_kd_tree(rows: FloatArray) -> tuple[KdTree, IntArray]:
    """Return the tree of `rows` (n, d + 1), centroids followed by inverse weights, and the row in each slot."""
    order = np.arange(len(rows))
    sort_in_kd_order(rows, np.empty(len(rows)), order)
    tiles = pack_tiles(rows, order)
    tiles[-1, 0, (len(rows) - 1) % LANE_COUNT + 1 :] = np.inf
    level_offsets, box_count = [0], len(tiles)
    while box_count > 1 or len(level_offsets) == 1:
        box_count = count_tiles(box_count)
        level_offsets.append(level_offsets[-1] + box_count)
    low, high = (allocate_vectors(level_offsets[-1], rows.shape[1]) for _ in range(2))
    low.fill(np.inf)
    high.fill(-np.inf)
    high[:, -1] = 0
    tree = (tiles, low, high, np.array(level_offsets[:-1]))
    build_boxes(tree, len(rows))
    return tree, order


def _estimate_visited_points(column_count: int) -> int:
    """Return the approximate number of points that one search of a large tree visits."""
    return 16 * 2 ** min(column_count, 30)


def _search_kd_tree(
    tree: KdTree, slots: IntArray, row_by_slot: IntArray, neighbors: IntArray, costs: FloatArray
) -> None:
    width = tree[0].shape[1]
    slot_cost = min(len(row_by_slot), _estimate_visited_points(width)) * (width + 8)
    map_blocks(
        lambda start, stop: find_nearest_neighbors(
            tree, slots[start:stop], np.empty(width), row_by_slot, neighbors, costs
        ),
        len(slots),
        slot_cost,
    )


def build_centroid_dendrogram(
    centroids: FloatArray, weights: FloatArray, is_ward: bool = False, use_midpoints: bool = False
) -> Dendrogram:
    """Merge the minimum-cost pair sequentially, which allows inversions."""
    point_count, column_count = centroids.shape
    tree, node_by_slot = _build_kd_tree(np.column_stack([centroids, 1 / weights if is_ward else np.ones(point_count)]))
    nodes, weights = np.empty((2 * point_count - 1, 3), np.intp), np.resize(weights, 2 * point_count - 1)
    nodes[node_by_slot, SLOT] = nodes[:point_count, POINT] = np.arange(point_count)
    neighbors, costs = np.empty(point_count, np.intp), np.empty(point_count)
    _search_kd_tree(tree, np.arange(point_count), node_by_slot, neighbors, costs)
    nodes[:point_count, NEIGHBOR], heap = neighbors, np.argsort(costs, kind="stable")
    dendrogram, heap_costs, step = Dendrogram.allocate(point_count), costs[heap], 0
    while True:
        # Merges leave the tiles sparse and the boxes loose, so the tree is rebuilt after each third of the clusters.
        stop_step = point_count - 1 - ((point_count - step) * 2 // 3 if point_count - step > _MIN_REBUILD_SIZE else 0)
        report_progress("merging", step / point_count)
        state = (tree, np.empty(column_count + 1), node_by_slot, nodes, weights, heap, heap_costs)
        run_cancellable_kernel(merge_nearest_pairs, *state, is_ward, use_midpoints, step, stop_step, *dendrogram)
        if (step := stop_step) == point_count - 1:
            return Dendrogram(dendrogram.pairs, np.sqrt(2 * dendrogram.heights))
        slots = nodes[: point_count + step, SLOT]
        slots = np.sort(slots[slots >= 0])
        tree, order = _build_kd_tree(tree[0][slots // LANE_COUNT, :, slots % LANE_COUNT])
        node_by_slot = node_by_slot[slots[order]]
        nodes[node_by_slot, SLOT] = np.arange(len(node_by_slot))


def build_ward_dendrogram(dataset: WeightedDataset) -> Dendrogram:
    """Merge mutual nearest neighbors in parallel rounds, and sequentially once a round merges too few."""
    centroids = dataset.points.copy()
    weights = dataset.weights.copy()
    point_count, column_count = dataset.points.shape
    clusters = np.empty((4, point_count), np.intp)
    costs = np.empty(point_count)
    dendrogram = Dendrogram.allocate(point_count)
    clusters[mutual_merges.POINT] = clusters[mutual_merges.STALE] = np.arange(point_count)
    kernel = (compile_distance_kernel(accumulate_squared_difference, finalize_half), dataset.distance.parameters)
    cluster_count = point_count
    stale_count = point_count

    def scan_block(start: int, stop: int) -> None:
        mutual_merges.scan_nearest_neighbors(
            kernel, centroids, weights, cluster_count, clusters, costs, start, stop, allocate_vectors(1, column_count)
        )

    def search_stale_clusters() -> None:
        tree, row_by_slot = _build_kd_tree(np.column_stack([centroids[:cluster_count], 1 / weights[:cluster_count]]))
        is_stale = np.zeros(cluster_count, bool)
        is_stale[clusters[mutual_merges.STALE, :stale_count]] = True
        _search_kd_tree(
            tree, np.flatnonzero(is_stale[row_by_slot]), row_by_slot, clusters[mutual_merges.NEIGHBOR], costs
        )

    while cluster_count > 1:
        report_progress("merging", 1 - cluster_count / point_count)
        if uses_kd_tree := cluster_count > max(_estimate_visited_points(column_count), _MIN_KD_TREE_SIZE):
            search_stale_clusters()
        else:
            map_blocks(scan_block, stale_count, cluster_count * dataset.distance.pair_cost)
        previous_count = cluster_count
        cluster_count, stale_count = mutual_merges.merge_mutual_neighbors(
            centroids, weights, cluster_count, clusters, costs, *dendrogram
        )
        if uses_kd_tree and cluster_count > (1 - _MIN_MERGED_FRACTION) * previous_count:
            break
    dendrogram.heights[: point_count - cluster_count] = np.sqrt(2 * dendrogram.heights[: point_count - cluster_count])
    if cluster_count > 1:
        remainder = build_centroid_dendrogram(centroids[:cluster_count], weights[:cluster_count], is_ward=True)
        dendrogram.pairs[point_count - cluster_count :] = clusters[mutual_merges.POINT][remainder.pairs]
        dendrogram.heights[point_count - cluster_count :] = remainder.heights
    return dendrogram.sort_by_height()
