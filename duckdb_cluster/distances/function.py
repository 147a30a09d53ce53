"""DistanceFunction: distance matrices and nearest-center assignment under one metric."""

import math
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import argsort_rows, find_equal_rows, pack_tiles
from duckdb_cluster.distances.metrics import COSINE, PRECOMPUTED, Metric
from duckdb_cluster.kernels.nearest import find_nearest_with_missing, find_two_nearest
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import (
    allocate_vectors,
    compile_distance_kernel,
    compute_distance_matrix,
)
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks


class NearestCenters(NamedTuple):
    """Each point's nearest center, and its distances to the two nearest centers."""

    labels: IntArray
    distances: FloatArray
    second_distances: FloatArray


class DistanceFunction:
    """A metric with (d,) column parameters: Minkowski's p, the column's maximum difference under Gower, or 1.

    `column_weights` are already part of the points or the parameters. They only rescale incomplete points' distances.
    """

    # False only for a table of precomputed distances that lacks pairs.
    has_all_pairs = True
    column_weights: FloatArray | None = None

    def __init__(self, metric: Metric, parameters: FloatArray, column_weights: FloatArray | None = None) -> None:
        self.column_weights = column_weights
        self.metric = metric
        self.parameters = parameters
        self.kernel = (compile_distance_kernel(metric.accumulate, metric.finalize), parameters)
        # The cost of one distance, in the unit of `map_blocks`.
        self.pair_cost = len(parameters) * (400 if metric.requires_p else 1) + (
            200 if metric.name == "haversine" else 8
        )

    @property
    def supports_box_bounds(self) -> bool:
        """Whether a distance grows with each column's difference, and depends on nothing else."""
        return not self.metric.is_binary and self.metric is not PRECOMPUTED

    def compute_matrix_to_tiles(self, points: FloatArray, tiles: FloatArray, point_count: int) -> FloatArray:
        """Return the (n, point_count) distances from `points` to the first `point_count` points in `tiles`."""
        out = np.empty((len(points), len(tiles) * LANE_COUNT))

        def fill_block(start: int, stop: int) -> None:
            compute_distance_matrix(self.kernel, points[start:stop], tiles, 0, len(tiles), out[start:stop])

        map_blocks(fill_block, len(points), point_count * self.pair_cost)
        return out[:, :point_count]

    def compute_matrix(self, points: FloatArray, other_points: FloatArray) -> FloatArray:
        return self.compute_matrix_to_tiles(points, pack_tiles(other_points), len(other_points))

    def find_nearest(self, points: FloatArray, centers: FloatArray, indices: IntArray | None = None) -> NearestCenters:
        """Rank `centers` for `points`, or for points[indices]. The lower center index wins a tie."""
        indices = np.arange(len(points)) if indices is None else indices
        ranking = NearestCenters(np.empty(len(indices), np.intp), np.empty(len(indices)), np.empty(len(indices)))

        def rank_block(start: int, stop: int) -> None:
            find_two_nearest(
                self.kernel, points, indices, start, stop, centers, allocate_vectors(1, points.shape[1]), *ranking
            )

        map_blocks(rank_block, len(indices), (len(centers) + MEMORY_COST) * self.pair_cost)
        return ranking

    def assign_points(self, points: FloatArray, centers: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return labels and distances. A tie goes to the lexicographically first center, whatever its index."""
        order = argsort_rows(centers)
        labels, distances, _ = self.find_nearest(points, centers[order])
        labels = order[labels]
        if self.metric.accepts_missing and np.isnan(centers).any():
            # An incomplete center can be at distance 0 from another. It keeps the points that equal it.
            rows = np.flatnonzero(distances == 0)
            equal_centers = find_equal_rows(centers, points[rows])
            labels[rows] = np.where(equal_centers < 0, labels[rows], equal_centers)
        return labels, distances

    def assign_with_missing(self, points: FloatArray, centers: FloatArray) -> tuple[IntArray, FloatArray]:
        """Like `assign_points`, but allows NaN. A point with too few values gets label -1 and distance NaN."""
        if not math.isnan(points.sum()):
            return self.assign_points(points, centers)
        column_count = points.shape[1]
        value_counts = column_count - np.count_nonzero(np.isnan(points), axis=1)
        labels, distances = self.assign_points(points, centers)
        is_assignable = 2 * value_counts >= column_count
        labels[~is_assignable], distances[~is_assignable] = -1, np.nan
        if (
            not self.metric.accepts_missing
            and (indices := np.flatnonzero(is_assignable & (value_counts < column_count))).size
        ):
            labels[indices], distances[indices] = self._assign_on_shared_columns(points[indices], centers)
            norm_order = self.parameters[0] if self.metric.requires_p else self.metric.norm_order
            ratios = column_count / value_counts[indices]
            if (weights := self.column_weights) is not None:
                ratios = weights.sum() / np.einsum("ij,j->i", ~np.isnan(points[indices]), weights)
            distances[indices] *= ratios ** (1 / norm_order)
        return labels, distances

    def _assign_on_shared_columns(self, points: FloatArray, centers: FloatArray) -> tuple[IntArray, FloatArray]:
        order = argsort_rows(centers)
        tiles, is_spherical = pack_tiles(centers, order), self.metric is COSINE
        labels, distances = np.empty(len(points), np.intp), np.empty(len(points))

        def assign_block(start: int, stop: int) -> None:
            masked_tiles, block = allocate_vectors(*tiles.shape[:2]), slice(start, stop)
            find_nearest_with_missing(
                self.kernel, points[block], tiles, is_spherical, masked_tiles, labels[block], distances[block]
            )

        map_blocks(assign_block, len(points), 4 * len(tiles) * LANE_COUNT * self.pair_cost)
        return order[labels], distances
