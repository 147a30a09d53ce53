"""Passes over the feature matrix: transposition, column ranges, canonical order, deduplication and scaling."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.simd import prefetch

PREFETCH_DISTANCE = 12  # rows, for random access


@kernel
def transpose_columns(columns: FloatArray, column_indices: IntArray, rows: FloatArray) -> None:
    """Write `columns` (c, n) to rows[:, column_indices], 8 rows at a time so that each cache line is read once."""
    for start in range(0, rows.shape[0], 8):
        for j in range(len(column_indices)):
            column = np.uintp(column_indices[j])
            for i in range(start, min(start + 8, rows.shape[0])):
                rows[np.uintp(i), column] = columns[j, np.uintp(i)]


@kernel
def compute_column_ranges(
    values: FloatArray, start: int, stop: int, low: FloatArray, high: FloatArray, missing_counts: IntArray
) -> int:
    """Write `low` and `high` (d,) and `missing_counts` (n,) for rows start..stop. Return the incomplete row count.

    Also normalizes `values` (n, d) in place: infinity becomes NaN, and -0 becomes 0.
    """
    incomplete_count = 0
    for j in range(values.shape[1]):
        low[j], high[j] = np.inf, -np.inf
    for i in range(start, stop):
        row, missing_count = np.uintp(i), 0
        for j in range(values.shape[1]):
            value = values[row, j] + (values[row, j] - values[row, j])
            values[row, j], old_low, old_high = value, low[j], high[j]
            missing_count += value != value
            low[j], high[j] = min(old_low, value), max(old_high, value)
        missing_counts[row] = missing_count
        incomplete_count += missing_count > 0
    return incomplete_count


@kernel
def compute_sort_keys(
    values: FloatArray,
    start: int,
    stop: int,
    low: FloatArray,
    slopes: FloatArray,
    row_bits: int,
    projections: FloatArray,
    keys: IntArray,
) -> None:
    """Write start..stop of `projections` (n,), each row's 1-D projection in 0..1, and of `keys` (n,).

    A key holds the projection's leading bits above `row_bits` bits of row index. `values` is (n, d).
    """
    for i in range(start, stop):
        row, even, odd = np.uintp(i), 0.0, 0.0
        for j in range(values.shape[1]):
            term = (values[row, j] - low[j]) * slopes[j]
            even, odd = odd + (term if term == term else 0.618 / (j + 1 + 4 * values.shape[1])), even
        projections[row] = even + odd
        keys[row] = int((even + odd) * 2.0**62) >> row_bits << row_bits | i


@kernel
def group_equal_rows(
    values: FloatArray,
    keys: IntArray,
    row_bits: int,
    weights: FloatArray,
    row_hashes: IntArray,
    point_by_position: IntArray,
    representative_rows: IntArray,
    point_weights: FloatArray,
    collisions: IntArray,
) -> tuple[int, int]:
    """Merge each run of equal rows in the sorted `keys` (n,) into one point. Return the point and collision counts.

    Writes `point_by_position` (parallel to `keys`), each point's `representative_rows` (the row of minimum hash) and
    `point_weights`, and `collisions`, the positions where unequal rows share their leading key bits. All are (n,).
    Empty `weights` means a weight of 1.
    """
    row_mask, point_count, collision_count, previous_row = (1 << row_bits) - 1, 0, 0, 0
    for position in range(len(keys)):
        row, is_equal = keys[position] & row_mask, False
        if position > 0 and keys[position] >> row_bits == keys[position - 1] >> row_bits:
            prefetch_row = keys[min(position + PREFETCH_DISTANCE, len(keys) - 1)] & row_mask
            prefetch(values, (prefetch_row,))
            prefetch(row_hashes, (prefetch_row,))
            is_equal = True
            for j in range(values.shape[1]):
                a, b = values[row, j], values[previous_row, j]
                is_equal &= (a == b) | ((a != a) & (b != b))
            if not is_equal:
                collisions[collision_count] = position
                collision_count += 1
        if not is_equal:
            representative_rows[point_count], point_weights[point_count] = row, 0.0
            point_count += 1
        elif row_hashes[row] < row_hashes[representative_rows[point_count - 1]]:
            representative_rows[point_count - 1] = row
        point_weights[point_count - 1] += weights[row] if len(weights) else 1.0
        point_by_position[position], previous_row = point_count - 1, row
    return point_count, collision_count


@kernel
def scale_columns(values: FloatArray, start: int, stop: int, origin: FloatArray, spread: FloatArray) -> None:
    """Overwrite rows start..stop of `values` (n, d) with (values - origin) / spread."""
    for i in range(start, stop):
        for j in range(values.shape[1]):
            values[np.uintp(i), j] = (values[np.uintp(i), j] - origin[j]) / spread[j]
