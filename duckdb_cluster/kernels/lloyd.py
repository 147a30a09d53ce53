"""The assignment step of Lloyd's algorithm, in float32 with a float64 fallback for ambiguous points."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.nearest import LABEL, NEAREST_DISTANCE, SECOND_DISTANCE, rank_centers
from duckdb_cluster.kernels.simd import LANE_COUNT, allocate_on_stack, load, minimum, prefetch, sqrt, store, to_bitmask
from duckdb_cluster.kernels.tiles import DistanceKernel, fill_tile

_SCAN_BATCH_SIZE = 1024


@kernel
def reassign_points(
    float32_inputs: tuple[DistanceKernel, FloatArray, FloatArray],
    float64_inputs: tuple[DistanceKernel, FloatArray, FloatArray],
    points: FloatArray,
    start: int,
    stop: int,
    absolute_error: float,
    center_shifts: FloatArray,
    shift_limits: FloatArray,
    labels: IntArray,
    queue: IntArray,
    old_labels: IntArray,
) -> tuple[int, int]:
    """Update start..stop of `labels` (n,). Return the counts of measured points and of changed labels.

    Each `inputs` tuple holds a kernel for half squared distances, the (k, d) centers and a (1, d, 32) workspace tile.
    A point is skipped until its cluster's cumulative `center_shifts` (k,) reaches its `shift_limits` (n,), which this
    kernel sets from the margin between its two nearest centers (Hamerly, 2010). Writes the changed points' indices to
    `queue` (n,) and their previous labels to `old_labels` (n,), both from `start`.
    """
    ranking32 = allocate_on_stack(float32_inputs[2], 3)
    ranking64 = allocate_on_stack(float64_inputs[2], 3)
    margins = allocate_on_stack(float32_inputs[2], 1)
    relative_error = (points.shape[1] + 16) * 2.0**-24
    scan_position = queue_stop = queue_start = changed_stop = start
    while True:
        while queue_stop - queue_start < 2 * LANE_COUNT and scan_position < stop:
            for position in range(scan_position, min(scan_position + _SCAN_BATCH_SIZE, stop)):
                queue[np.uintp(queue_stop)] = position
                queue_stop += shift_limits[np.uintp(position)] <= center_shifts[np.uintp(labels[np.uintp(position)])]
            scan_position += _SCAN_BATCH_SIZE
        if queue_start == queue_stop:
            return queue_start - start, changed_stop - start
        lane_count = min(LANE_COUNT, queue_stop - queue_start)
        for position in range(queue_start + lane_count, min(queue_start + 2 * LANE_COUNT, queue_stop)):
            prefetch(points, (queue[position],))
            prefetch(points, (queue[position], points.shape[1] // 2))
            prefetch(points, (queue[position], points.shape[1] - 1))

        fill_tile(points, queue, queue_start, queue_stop, float32_inputs[2], 0)
        rank_centers(float32_inputs[0], float32_inputs[1], float32_inputs[2], ranking32)
        nearest = sqrt(load(ranking32, (NEAREST_DISTANCE,)) * 2.0)
        second = sqrt(minimum(load(ranking32, (SECOND_DISTANCE,)), 1e37) * 2.0)
        margin = second * (1 - relative_error) - nearest * (1 + relative_error) - absolute_error
        store(margins, (0,), margin)
        ambiguous_lanes = to_bitmask(~(margin > 0.0))
        if ambiguous_lanes:
            fill_tile(points, queue, queue_start, queue_stop, float64_inputs[2], 0)
            rank_centers(float64_inputs[0], float64_inputs[1], float64_inputs[2], ranking64)

        for lane in range(lane_count):
            point, is_ambiguous = np.uintp(queue[queue_start + lane]), ambiguous_lanes >> lane & 1
            label = int(ranking64[LABEL, lane] if is_ambiguous else ranking32[LABEL, lane])
            shift_limits[point] = center_shifts[np.uintp(label)] + (0.0 if is_ambiguous else margins[0, lane])
            if label != labels[point]:
                queue[changed_stop], old_labels[changed_stop] = point, labels[point]
                labels[point] = label
                changed_stop += 1
        queue_start += lane_count


@kernel
def apply_label_changes(
    points: FloatArray, weights: FloatArray, labels: IntArray, indices: IntArray, old_labels: IntArray, sums: FloatArray
) -> None:
    """Update the cluster `sums` (k, d + 1) for the points at `indices` (m,), which had `old_labels` (m,)."""
    for position in range(len(indices)):
        prefetch(points, (indices[min(position + 8, len(indices) - 1)],))
        point, old_label = np.uintp(indices[position]), np.uintp(old_labels[position])
        new_label, weight = np.uintp(labels[point]), weights[point]
        for j in range(points.shape[1]):
            sums[old_label, j] -= weight * points[point, j]
        for j in range(points.shape[1]):
            sums[new_label, j] += weight * points[point, j]
        sums[old_label, points.shape[1]] -= weight
        sums[new_label, points.shape[1]] += weight
