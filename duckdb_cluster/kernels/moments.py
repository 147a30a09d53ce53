"""Weighted power sums of shifted and scaled values, for the two memory layouts that need them."""

import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.rows import PREFETCH_DISTANCE
from duckdb_cluster.kernels.simd import prefetch


@kernel
def gather_power_sums(
    values: FloatArray,
    indices: IntArray,
    weights: FloatArray,
    start: int,
    stop: int,
    origin: FloatArray,
    scale: FloatArray,
    points: FloatArray,
    power_sums: FloatArray,
) -> None:
    """Write values[indices] to start..stop of `points` (m, d), and add to `power_sums` (3, d), skipping NaN.

    Row p of `power_sums` is the sum of weights[i] * ((points[i] - origin) * scale) ** p.
    """
    for i in range(start, stop):
        prefetch_row = indices[min(i + PREFETCH_DISTANCE, stop - 1)]
        prefetch(values, (prefetch_row,))
        prefetch(values, (prefetch_row, values.shape[1] - 1))
        prefetch(values, (prefetch_row, values.shape[1] // 2))
        row, point, point_weight = np.uintp(indices[i]), np.uintp(i), weights[np.uintp(i)]
        for j in range(values.shape[1]):
            points[point, j] = values[row, j]
        for j in range(values.shape[1]):
            deviation = (points[point, j] - origin[j]) * scale[j]
            weight, deviation = (0.0, 0.0) if math.isnan(deviation) else (point_weight, deviation)
            power_sums[0, j] += weight
            power_sums[1, j] += weight * deviation
            power_sums[2, j] += weight * deviation * deviation


@helper
def _add_compensated(total: tuple[float, float], term: float) -> tuple[float, float]:
    """Add `term` to a (sum, rounding error) pair, by TwoSum (Knuth, 1969)."""
    new_sum = total[0] + term
    rounded_term = new_sum - total[0]
    return new_sum, total[1] + ((total[0] - (new_sum - rounded_term)) + (term - rounded_term))


@kernel
def compute_run_power_sums(
    values: FloatArray,
    weights: FloatArray,
    offsets: IntArray,
    origin: FloatArray,
    scale: FloatArray,
    power_sums: FloatArray,
) -> None:
    """Write `origin` (r,), `scale` (r,) and compensated `power_sums` (3, r) of the nonempty sorted runs of `values`.

    The origin is the run's rounded mean, and the scale a power of two. `weights` must be positive.
    """
    for run in range(len(offsets) - 1):
        start, stop = offsets[run], offsets[run + 1]
        if start == stop:
            continue
        low, high = values[start], values[stop - 1]
        unit = 2.0 ** np.floor(math.log2(max(-low, high, 1e-307)))
        weight = total = deviations = squares = (0.0, 0.0)
        for i in range(start, stop):
            weight = _add_compensated(weight, weights[i])
            total = _add_compensated(total, weights[i] * (values[i] / unit))
        power_sums[0, run] = weight[0] + weight[1]
        mean = min(max((total[0] + total[1]) / power_sums[0, run], low / unit), high / unit)
        for i in range(start, stop):
            deviation = values[i] / unit - mean
            deviations = _add_compensated(deviations, weights[i] * deviation)
            squares = _add_compensated(squares, weights[i] * deviation * deviation)
        origin[run], scale[run] = mean * unit, 1 / unit
        power_sums[1, run], power_sums[2, run] = deviations[0] + deviations[1], squares[0] + squares[1]
