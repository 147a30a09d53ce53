"""32 k-means restarts at once, one per SIMD lane: k-means++ initialization, then Hartigan's (1975) method.

Hartigan's method moves a point whenever that lowers the inertia, including the shift of both means. Its local optima
are a subset of those of Lloyd's algorithm. The lanes run in blocks that fit the vector registers.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.simd import (
    Vector,
    allocate_on_stack,
    count_trailing_zeros,
    create_zeros,
    load_lanes,
    minimum,
    multiply_add,
    store,
    to_bitmask,
    where,
)
from duckdb_cluster.kernels.tiles import REGISTER_LANES


@helper
def _compute_squared_distance(points: FloatArray, i: int, means: FloatArray, cluster: int, first: int) -> Vector:
    total = create_zeros(means, REGISTER_LANES)
    for j in range(points.shape[1]):
        difference = load_lanes(means, (cluster, j, first), REGISTER_LANES) - points[i, j]
        total = multiply_add(difference, difference, total)
    return total


@kernel
def init_restarts(
    points: FloatArray,
    weights: FloatArray,
    uniforms: FloatArray,
    state: FloatArray,
    means: FloatArray,
    lanes: tuple[int, int],
) -> None:
    """Run k-means++ on `points` (n, d) with `uniforms` (k, 32), in the (start, stop) range of `lanes`.

    Writes `state` (n, 2, 32), each point's label and cost, and `means` (k, d + 2, 32), each cluster's centroid, weight
    and point count.
    """
    (point_count, column_count), zeros = points.shape, create_zeros(means, REGISTER_LANES)
    seed_indices = allocate_on_stack(means, 1)
    for first in range(lanes[0], lanes[1], REGISTER_LANES):
        total = zeros
        for i in range(point_count):
            store(state, (i, 1, first), zeros + weights[i])
            total = total + weights[i]
        for cluster in range(means.shape[0]):
            threshold = total * load_lanes(uniforms, (cluster, first), REGISTER_LANES)
            cumulative_cost = zeros
            seed_index = zeros
            for i in range(point_count - 1):
                cumulative_cost = cumulative_cost + load_lanes(state, (i, 1, first), REGISTER_LANES)
                seed_index = where(cumulative_cost <= threshold, i + 1, seed_index)
            store(seed_indices, (0, first), seed_index)
            for lane in range(first, first + REGISTER_LANES):
                for j in range(column_count):
                    means[cluster, j, lane] = points[int(seed_indices[0, lane]), j]
            total = zeros
            for i in range(point_count):
                cost = _compute_squared_distance(points, i, means, cluster, first) * weights[i]
                min_cost = load_lanes(state, (i, 1, first), REGISTER_LANES) if cluster else zeros + np.inf
                store(
                    state,
                    (i, 0, first),
                    where(cost < min_cost, cluster, load_lanes(state, (i, 0, first), REGISTER_LANES)),
                )
                store(state, (i, 1, first), minimum(cost, min_cost))
                total = total + minimum(cost, min_cost)

        for cluster in range(means.shape[0]):
            for j in range(column_count + 2):
                store(means, (cluster, j, first), zeros)
            total = member_count = zeros
            for i in range(point_count):
                is_member = load_lanes(state, (i, 0, first), REGISTER_LANES) == cluster
                weight = where(is_member, weights[i], zeros)
                total, member_count = total + weight, where(is_member, member_count + 1.0, member_count)
                for j in range(column_count):
                    store(
                        means,
                        (cluster, j, first),
                        multiply_add(weight, points[i, j], load_lanes(means, (cluster, j, first), REGISTER_LANES)),
                    )
            for j in range(column_count):
                store(
                    means,
                    (cluster, j, first),
                    where(total > 0.0, load_lanes(means, (cluster, j, first), REGISTER_LANES) / total, 0.0),
                )
            store(means, (cluster, column_count, first), total)
            store(means, (cluster, column_count + 1, first), member_count)


@kernel
def run_hartigan_passes(
    points: FloatArray,
    weights: FloatArray,
    max_passes: int,
    state: FloatArray,
    means: FloatArray,
    outcomes: FloatArray,
    lanes: tuple[int, int],
) -> None:
    """Update the `state` and `means` of `init_restarts` until no point moves, or for `max_passes` passes.

    Writes `outcomes` (2, 32): each lane's inertia, and the last pass in which it moved a point.
    """
    (point_count, column_count), zeros = points.shape, create_zeros(means, REGISTER_LANES)
    targets = allocate_on_stack(means, 1)
    for first in range(lanes[0], lanes[1], REGISTER_LANES):
        last_move_pass = zeros + 1
        for pass_number in range(1, max_passes + 1):
            inertia, moved_lanes = zeros, 0
            for i in range(point_count):
                label, weight = load_lanes(state, (i, 0, first), REGISTER_LANES), weights[i]
                # Gains and costs are fractions, compared by cross-multiplication because division is slow.
                gain = target = own_squared_distance = zeros
                min_cost = zeros + np.inf
                gain_denominator = zeros + 1
                cost_denominator = zeros + 1
                for cluster in range(means.shape[0]):
                    squared_distance = _compute_squared_distance(points, i, means, cluster, first)
                    cluster_weight = load_lanes(means, (cluster, column_count, first), REGISTER_LANES)
                    is_member, numerator = label == cluster, squared_distance * cluster_weight
                    can_leave = (
                        is_member
                        & (load_lanes(means, (cluster, column_count + 1, first), REGISTER_LANES) > 1.0)
                        & (cluster_weight > weight)
                    )
                    gain = where(can_leave, numerator, gain)
                    gain_denominator = where(can_leave, cluster_weight - weight, gain_denominator)
                    own_squared_distance = where(is_member, squared_distance, own_squared_distance)
                    is_better = ~is_member & (numerator * cost_denominator < min_cost * (cluster_weight + weight))
                    min_cost = where(is_better, numerator, min_cost)
                    cost_denominator = where(is_better, cluster_weight + weight, cost_denominator)
                    target = where(is_better, cluster, target)
                inertia = multiply_add(own_squared_distance, weight, inertia)
                should_move = min_cost * gain_denominator < gain * cost_denominator * (1 - TIE_TOLERANCE)
                pending_lanes = to_bitmask(should_move)
                if pending_lanes == 0:
                    continue
                moved_lanes |= pending_lanes
                last_move_pass = where(should_move, pass_number, last_move_pass)
                store(targets, (0, first), target)
                while pending_lanes:
                    lane = first + count_trailing_zeros(pending_lanes)
                    pending_lanes &= pending_lanes - 1
                    for cluster, sign in (int(state[i, 0, lane]), -1.0), (int(targets[0, lane]), 1.0):
                        means[cluster, column_count, lane] += sign * weight
                        means[cluster, column_count + 1, lane] += sign
                        step_size = sign * weight / means[cluster, column_count, lane]
                        for j in range(column_count):
                            means[cluster, j, lane] += step_size * (points[i, j] - means[cluster, j, lane])
                store(state, (i, 0, first), where(should_move, target, label))
            store(outcomes, (0, first), inertia)
            store(outcomes, (1, first), last_move_pass)
            if moved_lanes == 0:
                break
