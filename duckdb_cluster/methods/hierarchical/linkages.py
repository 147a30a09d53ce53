"""The table of linkages, and the algorithm that builds each one's dendrogram."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duckdb_cluster.arrays import BoolArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.graph_index import create_neighbor_index
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.distances.neighbors import get_max_indexed_points
from duckdb_cluster.kernels import nn_chain
from duckdb_cluster.kernels.diana import compute_sums_and_diameter, find_splinter_group
from duckdb_cluster.kernels.mst import EDGE_LENGTH, build_mst
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import allocate_vectors
from duckdb_cluster.methods.hierarchical.centroid_linkage import build_centroid_dendrogram, build_ward_dendrogram
from duckdb_cluster.methods.hierarchical.merges import Dendrogram
from duckdb_cluster.runtime.execution import map_blocks, report_progress, run_cancellable_kernel
from duckdb_cluster.runtime.limits import MAX_QUADRATIC_ROWS, validate_memory_size, validate_row_count

MAX_DIVISIVE_ROWS = 100_000
# Up to this many columns, the k-d tree keeps Ward, centroid and median linkage far below quadratic time.
MAX_KD_TREE_COLUMNS = 8
MAX_KD_TREE_ROWS = 10_000_000
_MAX_PRIM_ROWS = 2048  # in few columns

_ROW_LIMIT_HINT = "Use kmeans or kmedoids"


def _validate_kd_tree_size(dataset: WeightedDataset, name: str) -> None:
    point_count, column_count = dataset.points.shape
    max_row_count = MAX_QUADRATIC_ROWS if column_count > MAX_KD_TREE_COLUMNS else MAX_KD_TREE_ROWS
    validate_row_count(point_count, max_row_count, name, _ROW_LIMIT_HINT, "linkage")


def _build_ward(dataset: WeightedDataset, name: str) -> Dendrogram:
    _validate_kd_tree_size(dataset, name)
    return build_ward_dendrogram(dataset)


def _build_from_centroids(dataset: WeightedDataset, name: str, use_midpoints: bool = False) -> Dendrogram:
    _validate_kd_tree_size(dataset, name)
    return build_centroid_dendrogram(dataset.points, dataset.weights, use_midpoints=use_midpoints)


def _build_with_nn_chain(
    dataset: WeightedDataset, name: str, use_maximum: bool = False, use_equal_weights: bool = False
) -> Dendrogram:
    point_count, tiles = len(dataset.points), pack_tiles(dataset.points)
    row_count = point_count // 2 + nn_chain.MAX_CACHED_CHAIN_ROWS + 2
    hint = "Ward, single, centroid and median linkage need no distance matrix, nor do kmeans and kmedoids"
    validate_memory_size(8 * row_count * point_count, f"{name} of {point_count:,} distinct rows", hint, "linkage")
    validate_row_count(point_count, MAX_QUADRATIC_ROWS, name, _ROW_LIMIT_HINT, "linkage")
    distance_rows = allocate_vectors(row_count, len(tiles)).reshape(row_count, -1)  # most pages are never touched
    state, dendrogram = np.zeros((6, point_count + 1), np.intp), Dendrogram.allocate(point_count)
    state[nn_chain.ROW], state[nn_chain.IS_SINGLETON] = -1, 1
    report_progress("merging")
    inputs = (dataset.distance.kernel, dataset.points, tiles, dataset.weights.copy(), use_maximum, use_equal_weights)
    run_cancellable_kernel(nn_chain.run_nn_chain, *inputs, distance_rows, state, np.empty(point_count), *dendrogram)
    return dendrogram.sort_by_height()


def _build_from_mst(dataset: WeightedDataset, name: str) -> Dendrogram:
    """Boruvka's algorithm on a k-d tree where that prunes enough, and else Prim's."""
    point_count, column_count = dataset.points.shape
    validate_row_count(point_count, get_max_indexed_points(dataset.distance), name, _ROW_LIMIT_HINT, "linkage")
    can_prune = dataset.distance.supports_box_bounds and point_count > max(_MAX_PRIM_ROWS, 64 << column_count)
    if can_prune or not dataset.distance.has_all_pairs:
        index = create_neighbor_index(dataset.points, dataset.distance)
        pairs, lengths = index.build_spanning_forest(np.zeros(point_count)).connect_trees()
        return Dendrogram(index.point_indices.take(pairs), index.to_distances(lengths)).sort_by_height()
    tiles, dendrogram = pack_tiles(dataset.points), Dendrogram.allocate(point_count)
    edges = allocate_vectors(2, len(tiles)).reshape(2, -1)
    edges.fill(np.nan)
    edges[EDGE_LENGTH, :point_count] = np.inf
    report_progress("merging")
    run_cancellable_kernel(
        build_mst, dataset.distance.kernel, dataset.points, tiles, np.arange(point_count), edges, *dendrogram
    )
    return dendrogram.sort_by_height()


def _split_cluster(dataset: WeightedDataset) -> tuple[float, BoolArray]:
    """Return the dataset's diameter, and the mask of its splinter group."""
    point_count, tiles = len(dataset.points), pack_tiles(dataset.points)
    inputs, sums = (dataset.distance.kernel, dataset.points, dataset.weights, tiles), np.empty(len(tiles) * LANE_COUNT)
    diameter = max(
        map_blocks(
            lambda start, stop: compute_sums_and_diameter(*inputs, start, stop, sums),
            point_count,
            point_count * dataset.distance.pair_cost,
        )
    )
    is_in_splinter = np.zeros(point_count, bool)
    run_cancellable_kernel(find_splinter_group, *inputs, sums, np.empty((2, len(sums))), is_in_splinter)
    return diameter, is_in_splinter


def _build_divisive(dataset: WeightedDataset, name: str) -> Dendrogram:
    """DIANA (Kaufman and Rousseeuw, 1990). A split's height is the diameter of the split cluster."""
    point_count = len(dataset.points)
    validate_row_count(point_count, MAX_DIVISIVE_ROWS, name, "Use kmedoids, or Ward linkage", "linkage")
    dendrogram, unsplit_clusters = Dendrogram.allocate(point_count), [np.arange(point_count)]
    for step in reversed(range(point_count - 1)):  # a cluster's merge must follow those of its children
        report_progress("splitting", 1 - step / point_count)
        indices = unsplit_clusters.pop()
        dendrogram.heights[step], is_in_splinter = _split_cluster(dataset.select_points(indices))
        parts = indices[is_in_splinter], indices[~is_in_splinter]
        dendrogram.pairs[step] = parts[0][0], parts[1][0]
        unsplit_clusters += [part for part in parts if len(part) > 1]
    return dendrogram.sort_by_height()


@dataclass(frozen=True)
class Linkage:
    # Takes the dataset, and the linkage's name for error messages.
    build_dendrogram: Callable[[WeightedDataset, str], Dendrogram]
    needs_euclidean: bool = False


LINKAGES = {
    "ward": Linkage(_build_ward, needs_euclidean=True),
    "single": Linkage(_build_from_mst),
    "complete": Linkage(functools.partial(_build_with_nn_chain, use_maximum=True)),
    "average": Linkage(_build_with_nn_chain),
    "weighted": Linkage(functools.partial(_build_with_nn_chain, use_equal_weights=True)),
    "centroid": Linkage(_build_from_centroids, needs_euclidean=True),
    "median": Linkage(functools.partial(_build_from_centroids, use_midpoints=True), needs_euclidean=True),
    "divisive": Linkage(_build_divisive),
}
