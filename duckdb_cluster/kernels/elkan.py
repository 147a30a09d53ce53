"""The assignment step of Lloyd's algorithm with Elkan's (2003) bounds: one lower bound per point and center.

A lower bound is stored plus its center's cumulative shift, and an upper bound minus it, so that moving the centers
writes no bound. The lower bound for a point's own center is infinite.
"""

import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.products import PackedCenters, Workspace, compute_dot_product, find_row_argmin, pack_point
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    count_trailing_zeros,
    load,
    maximum,
    multiply_add,
    reduce_sum,
    sqrt,
    store,
    to_bitmask,
    where,
)
from duckdb_cluster.kernels.tiles import BATCH_SIZE, compute_tile_distances

# Covers the float32 rounding of a lower bound and of what it is compared with.
_ROUND_DOWN = 1 - 2.0**-21
# Added to each squared norm in the error bound, to cover underflow.
_MIN_SQUARED_NORM = 1e-25
# The cost of a single dot product, relative to one of a batch against all centers.
_SINGLE_PRODUCT_COST = 4


@helper
def _count_candidates(lower_bounds: FloatArray, point: int, center_shifts: FloatArray, upper_bound: float) -> float:
    """Return the number of centers that may be within `upper_bound` of the point."""
    counts = broadcast(lower_bounds, 0)
    for first in range(0, lower_bounds.shape[1], LANE_COUNT):
        is_candidate = load(lower_bounds, (point, first)) <= load(center_shifts, (first,)) + upper_bound
        counts = where(is_candidate, counts + 1.0, counts)
    return reduce_sum(counts)


@helper
def _bound_distance(norm_sum: float, product: float, relative_error: float) -> float:
    """Return an upper bound for a positive `relative_error`, and a lower bound for a negative one."""
    squared_distance = norm_sum * (1 + relative_error) - 2 * product
    return math.sqrt(squared_distance) if squared_distance > 0 else 0.0


@helper
def _store_label(
    bounds: tuple[FloatArray, FloatArray, FloatArray], labels: IntArray, point: int, label: int, upper_bound: float
) -> None:
    center_shifts, lower_bounds, upper_bounds = bounds
    labels[point], lower_bounds[point, label] = label, np.inf
    is_certain = upper_bound < 1e18 and _count_candidates(lower_bounds, point, center_shifts, upper_bound) == 0
    upper_bounds[point] = upper_bound - center_shifts[label] if is_certain else np.inf


@kernel
def reassign_with_elkan_bounds(
    centers: PackedCenters,
    workspace: Workspace,
    points: FloatArray,
    start: int,
    stop: int,
    bounds: tuple[FloatArray, FloatArray, FloatArray],
    labels: IntArray,
    queue: IntArray,
) -> None:
    """Update start..stop of `labels` (n,) and of the bounds, for `points` (n, d). `queue` (32,) is workspace.

    `bounds` holds the float32 cumulative center shifts (K,) and lower bounds (n, K), and the upper bounds (n,). A point
    with an infinite upper bound is measured against all centers. It gets one if float32 cannot decide its label.
    """
    product_kernel, origin, center_rows, center_tiles, center_norms = centers
    center_shifts, lower_bounds, upper_bounds = bounds
    batch, products = workspace
    point_norms, k = allocate_on_stack(batch, 1), center_rows.shape[0]
    error, row_count = (2 * points.shape[1] + 32) * 2.0**-24, 0
    for point in range(start, stop + 1):
        if row_count == BATCH_SIZE or point == stop:
            compute_tile_distances(product_kernel, batch, 0, row_count, center_tiles, 0, len(center_tiles), products)
            for row in range(row_count):
                for first in range(0, products.shape[1], LANE_COUNT):
                    norm_sums = load(center_norms, (first,)) + point_norms[0, row]
                    squared = multiply_add(load(products, (row, first)), -2.0, norm_sums * (1 - error))
                    store(products, (row, first), squared)
                    distances = sqrt(maximum(squared - _MIN_SQUARED_NORM * error, 0.0))
                    store(lower_bounds, (queue[row], first), (distances + load(center_shifts, (first,))) * _ROUND_DOWN)
                label = find_row_argmin(products, row)
                norm_sum = center_norms[label] + point_norms[0, row] + _MIN_SQUARED_NORM
                product = compute_dot_product(batch, row, center_rows, label)
                upper_bound = _bound_distance(norm_sum, product, error) if norm_sum < 1e36 else np.inf
                _store_label(bounds, labels, queue[row], label, upper_bound)
            row_count = 0
            if point == stop:
                return

        label = labels[point]
        upper_bound = upper_bounds[point] + center_shifts[label]
        if upper_bound < np.inf and _count_candidates(lower_bounds, point, center_shifts, upper_bound) == 0:
            continue
        point_norm = pack_point(points, point, origin, batch, row_count)
        candidate_count, own_lower_bound = np.inf, 0.0
        if upper_bound < np.inf:
            norm_sum = center_norms[label] + point_norm + _MIN_SQUARED_NORM
            product = compute_dot_product(batch, row_count, center_rows, label)
            upper_bound = _bound_distance(norm_sum, product, error)
            own_lower_bound = _bound_distance(norm_sum - 2 * _MIN_SQUARED_NORM, product, -error)
            candidate_count = _count_candidates(lower_bounds, point, center_shifts, upper_bound)
        if candidate_count == 0:
            upper_bounds[point] = upper_bound - center_shifts[label]
        elif candidate_count * _SINGLE_PRODUCT_COST > k:
            queue[row_count], point_norms[0, row_count] = point, point_norm
            row_count += 1
        else:
            nearest = label
            for first in range(0, k, LANE_COUNT):
                lanes = to_bitmask(load(lower_bounds, (point, first)) <= load(center_shifts, (first,)) + upper_bound)
                while lanes:
                    center = first + count_trailing_zeros(lanes)
                    lanes &= lanes - 1
                    norm_sum = center_norms[center] + point_norm + _MIN_SQUARED_NORM
                    product = compute_dot_product(batch, row_count, center_rows, center)
                    lower_bound = _bound_distance(norm_sum - 2 * _MIN_SQUARED_NORM, product, -error)
                    lower_bounds[point, center] = (lower_bound + center_shifts[center]) * _ROUND_DOWN
                    distance = _bound_distance(norm_sum, product, error)
                    if distance < upper_bound:
                        nearest, upper_bound = center, distance
            lower_bounds[point, label] = (own_lower_bound + center_shifts[label]) * _ROUND_DOWN
            _store_label(bounds, labels, point, nearest, upper_bound)
