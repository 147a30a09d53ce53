"""Nearest and second-nearest center search."""

import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.simd import LANE_COUNT, allocate_on_stack, broadcast, load, maximum, minimum, store, where
from duckdb_cluster.kernels.tiles import BATCH_SIZE, DistanceKernel, compute_tile_distances, fill_tile

# Relative difference below which two values tie, so that rounding error does not break ties.
TIE_TOLERANCE = 1e-10
# The rows of a ranking.
LABEL, NEAREST_DISTANCE, SECOND_DISTANCE = range(3)


@helper
def rank_centers(distance_kernel: DistanceKernel, centers: FloatArray, tile: FloatArray, ranking: FloatArray) -> None:
    """Write `ranking` (3, 32) for `tile` (1, d, 32) against `centers` (k, d). The lower center index wins a tie."""
    distances = allocate_on_stack(tile, BATCH_SIZE)
    label, nearest, second = broadcast(tile, 0), broadcast(tile, np.inf), broadcast(tile, np.inf)
    for start in range(0, centers.shape[0], BATCH_SIZE):
        stop = min(start + BATCH_SIZE, centers.shape[0])
        compute_tile_distances(distance_kernel, centers, start, stop, tile, 0, 1, distances)
        for center in range(start, stop):
            distance = load(distances, (center - start,))
            is_nearer = distance < nearest * (1 - TIE_TOLERANCE)
            second = minimum(maximum(distance, nearest), second)
            label, nearest = where(is_nearer, center, label), where(is_nearer, distance, nearest)
    store(ranking, (LABEL,), label)
    store(ranking, (NEAREST_DISTANCE,), nearest)
    store(ranking, (SECOND_DISTANCE,), second)


@kernel
def find_two_nearest(
    distance_kernel: DistanceKernel,
    points: FloatArray,
    indices: IntArray,
    start: int,
    stop: int,
    centers: FloatArray,
    tile: FloatArray,
    labels: IntArray,
    distances: FloatArray,
    second_distances: FloatArray,
) -> None:
    """Write start..stop of `labels`, `distances` and `second_distances`, each (m,), for points[indices].

    `points` is (n, d), `indices` (m,) and `centers` (k, d). `tile` (1, d, 32) is workspace.
    """
    ranking = allocate_on_stack(tile, 3)
    for position in range(start, stop, LANE_COUNT):
        fill_tile(points, indices, position, stop, tile, 0)
        rank_centers(distance_kernel, centers, tile, ranking)
        for lane in range(min(LANE_COUNT, stop - position)):
            labels[position + lane] = int(ranking[LABEL, lane])
            distances[position + lane], second_distances[position + lane] = (
                ranking[NEAREST_DISTANCE, lane],
                ranking[SECOND_DISTANCE, lane],
            )


@kernel
def find_nearest_with_missing(
    distance_kernel: DistanceKernel,
    points: FloatArray,
    center_tiles: FloatArray,
    is_spherical: bool,
    masked_tiles: FloatArray,
    labels: IntArray,
    distances: FloatArray,
) -> None:
    """Write `labels` and `distances`, each (n,), using only the columns in which each of `points` (n, d) is not NaN.

    Overwrites NaN in `points` with 0. `center_tiles` is (m, d, 32), and `masked_tiles` is workspace of that shape.
    """
    out = allocate_on_stack(center_tiles, 1)
    for i in range(points.shape[0]):
        for tile_index in range(center_tiles.shape[0]):
            squared_norm = broadcast(center_tiles, 0)
            for j in range(points.shape[1]):
                column = broadcast(center_tiles, 0) if math.isnan(points[i, j]) else load(center_tiles, (tile_index, j))
                store(masked_tiles, (tile_index, j), column)
                squared_norm = squared_norm + column * column
            if is_spherical:
                store(out, (0,), squared_norm)
                for lane in range(LANE_COUNT):
                    for j in range(points.shape[1]):
                        masked_tiles[tile_index, j, lane] /= math.sqrt(out[0, lane])
        for j in range(points.shape[1]):
            if math.isnan(points[i, j]):
                points[i, j] = 0
        labels[i], distances[i] = 0, np.inf
        for tile_index in range(center_tiles.shape[0]):
            compute_tile_distances(distance_kernel, points, i, i + 1, masked_tiles, tile_index, tile_index + 1, out)
            for lane in range(LANE_COUNT):
                # A center that is zero in the shared columns has cosine distance 1.
                distance = 1.0 if math.isnan(out[0, lane]) else out[0, lane]
                if distance < distances[i] * (1 - TIE_TOLERANCE):
                    labels[i], distances[i] = tile_index * LANE_COUNT + lane, distance
