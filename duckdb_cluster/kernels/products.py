"""Float32 squared distances as |x|^2 + |c|^2 - 2 x.c, which on wide points needs half the arithmetic of differences.

Points and centers are relative to a common origin, because the rounding error grows with their norms.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    Vector,
    allocate_on_stack,
    broadcast,
    count_trailing_zeros,
    load,
    minimum,
    multiply_add,
    reduce_min,
    reduce_sum,
    store,
    to_bitmask,
)
from duckdb_cluster.kernels.tiles import BATCH_SIZE, DistanceKernel, compute_tile_distances, fill_tile

# With D and K for d and k rounded up to a multiple of 32: the dot product kernel, the (d,) origin, and the centers as
# zero-padded (k, D) rows, as (K / 32, d, 32) tiles, and as (K,) squared norms that are padded with infinity.
PackedCenters = tuple[DistanceKernel, FloatArray, FloatArray, FloatArray, FloatArray]
# A batch of zero-padded (32, D) points, and their (32, K) dot products with the centers.
Workspace = tuple[FloatArray, FloatArray]


@helper
def accumulate_product(total: Vector, unused: Vector, x: Vector, y: float, parameter: float) -> tuple[Vector, Vector]:
    return multiply_add(x, y, total), unused


@helper
def compute_dot_product(first: FloatArray, first_row: int, second: FloatArray, second_row: int) -> float:
    total = broadcast(first, 0)
    for j in range(0, first.shape[1], LANE_COUNT):
        total = multiply_add(load(first, (first_row, j)), load(second, (second_row, j)), total)
    return reduce_sum(total)


@helper
def pack_point(points: FloatArray, i: int, origin: FloatArray, batch: FloatArray, row: int) -> float:
    """Write points[i] - origin to batch[row], and return its squared norm."""
    for j in range(points.shape[1]):
        batch[np.uintp(row), j] = points[np.uintp(i), j] - origin[j]
    return compute_dot_product(batch, row, batch, row)


@helper
def find_row_argmin(values: FloatArray, row: int) -> int:
    """Return the index of the first minimum of values[row], or 0 if no value is below infinity."""
    minima = broadcast(values, np.inf)
    for start in range(0, values.shape[1], LANE_COUNT):
        minima = minimum(load(values, (row, start)), minima)
    min_value = reduce_min(minima)
    for start in range(0, values.shape[1] if min_value < np.inf else 0, LANE_COUNT):
        lanes = to_bitmask(load(values, (row, start)) == min_value)
        if lanes != 0:
            return start + count_trailing_zeros(lanes)
    return 0


@kernel
def pack_center_rows(
    centers: FloatArray,
    origin: FloatArray,
    indices: IntArray,
    rows: FloatArray,
    tiles: FloatArray,
    squared_norms: FloatArray,
) -> None:
    """Write the `rows`, `tiles` and `squared_norms` of `PackedCenters` for `centers` (k, d). `indices` is 0..k - 1."""
    k = centers.shape[0]
    for center in range(k):
        squared_norms[center] = pack_point(centers, center, origin, rows, center)
    for start in range(0, k, LANE_COUNT):
        fill_tile(rows[:, : centers.shape[1]], indices, start, k, tiles, start // LANE_COUNT)


@kernel
def find_hartigan_labels(
    centers: PackedCenters,
    workspace: Workspace,
    inverse_cluster_weights: FloatArray,
    points: FloatArray,
    weights: FloatArray,
    indices: IntArray,
    start: int,
    stop: int,
    labels: IntArray,
    squared_distances: FloatArray,
) -> None:
    """Give each of points[indices[start:stop]] the label that minimizes the inertia if that point alone moves.

    This is Hartigan's (1975) criterion. Updates `labels` (n,), in which k stands for no cluster, and writes each
    point's approximate `squared_distances` (n,) to its new center. `inverse_cluster_weights` is (K,).
    """
    product_kernel, origin, center_rows, center_tiles, center_norms = centers
    batch, costs = workspace
    point_norms = allocate_on_stack(batch, 1)
    for batch_start in range(start, stop, BATCH_SIZE):
        row_count = min(BATCH_SIZE, stop - batch_start)
        for row in range(row_count):
            point_norms[0, row] = pack_point(points, indices[batch_start + row], origin, batch, row)
        compute_tile_distances(product_kernel, batch, 0, row_count, center_tiles, 0, center_tiles.shape[0], costs)
        for row in range(row_count):
            point = indices[batch_start + row]
            label, weight = labels[point], weights[point]
            for first in range(0, costs.shape[1], LANE_COUNT):
                squared = multiply_add(
                    load(costs, (row, first)), -2.0, load(center_norms, (first,)) + point_norms[0, row]
                )
                store(costs, (row, first), squared / multiply_add(load(inverse_cluster_weights, (first,)), weight, 1.0))
            if label < center_rows.shape[0]:
                share = weight * inverse_cluster_weights[label]
                # A cluster's only point stays.
                costs[row, label] = costs[row, label] * (1 + share) / (1 - share) if share < 0.9999 else -np.inf
            label = labels[point] = find_row_argmin(costs, row)
            product = compute_dot_product(batch, row, center_rows, label)
            squared_distances[point] = point_norms[0, row] + center_norms[label] - 2 * product
