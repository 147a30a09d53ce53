"""Rows as distinct points, in a canonical order that depends only on their values.

Everything downstream is deterministic in this order, so row order and batching change no result. The order is that of
a projection onto a fixed direction through the columns' ranges, so shifting or rescaling a column does not change it.
"""

import functools
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.moments import gather_with_moments
from duckdb_cluster.kernels.rows import compute_sort_keys, group_equal_rows
from duckdb_cluster.preprocessing.matrix import MatrixSummary
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks

_NO_WEIGHTS = np.empty(0)
# The largest difference in a coordinate that normalizing two proportional vectors can leave.
_UNIT_VECTOR_TOLERANCE = 2.0**-47


class DistinctRows(NamedTuple):
    # (n,) Each row's point.
    point_indices: IntArray
    # (m,) For each point, the row that represents it, and the total weight of its rows.
    representative_rows: IntArray
    weights: FloatArray


class ColumnStatistics(NamedTuple):
    """Distinct rows in the source's units, with their columns' weighted moments."""

    points: FloatArray
    # For each column, one of its values, from the middle of the canonical order.
    reference_values: FloatArray
    means: FloatArray
    standard_deviations: FloatArray


@functools.lru_cache(maxsize=16)
def _get_direction(column_count: int) -> FloatArray:
    """No small integer combination of these coefficients is 0, so different ratings have different projections."""
    direction = 1 + np.sqrt(np.arange(column_count) * 1000003.0 + 2) * np.pi % 1
    return direction * (0.8 / direction.sum())


def compute_inverse_ranges(minima: FloatArray, maxima: FloatArray) -> FloatArray:
    return 1 / np.maximum(maxima - minima, 1e-305)


def find_distinct_rows(
    values: FloatArray, summary: MatrixSummary, weights: FloatArray | None, row_hashes: IntArray
) -> DistinctRows:
    """Group equal rows. Their weights are summed in row order, and the one with the smallest hash represents them."""
    row_count, column_count = values.shape
    # A key holds the leading bits of a row's projection above the `index_bits` bits of its index.
    index_bits = row_count.bit_length()
    index_mask = 2**index_bits - 1
    slopes = _get_direction(column_count) * compute_inverse_ranges(summary.minima, summary.maxima)
    projections, keys = np.empty(row_count), np.empty(row_count, np.int64)
    map_blocks(
        lambda start, stop: compute_sort_keys(
            values, start, stop, summary.minima, slopes, index_bits, projections, keys
        ),
        row_count,
        MEMORY_COST * column_count,
    )
    keys.sort()

    sorted_point_indices, representative_rows, collisions = (np.empty(row_count, np.intp) for _ in range(3))
    point_weights = np.empty(row_count)
    inputs = values, keys, index_bits, _NO_WEIGHTS if weights is None else weights, row_hashes
    outputs = sorted_point_indices, representative_rows, point_weights, collisions
    point_count, collision_count = group_equal_rows(*inputs, *outputs)
    if collision_count:  # different rows share their leading bits, so sort those by their values
        prefixes = np.unique(keys[collisions[:collision_count]] & ~index_mask)
        tied = _concatenate_ranges(keys.searchsorted(prefixes), keys.searchsorted(prefixes | index_mask, "right"))
        tied_rows = keys[tied] & index_mask
        keys[tied] = keys[tied[np.lexsort([*values[tied_rows].T[::-1], projections[tied_rows]])]]
        point_count, _ = group_equal_rows(*inputs, *outputs)
    point_indices = collisions  # reuses the buffer
    map_blocks(
        lambda start, stop: point_indices.put(keys[start:stop] & index_mask, sorted_point_indices[start:stop], "clip"),
        row_count,
        2 * MEMORY_COST,
    )
    return DistinctRows(point_indices, representative_rows[:point_count], point_weights[:point_count])


def _concatenate_ranges(starts: IntArray, stops: IntArray) -> IntArray:
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)


def match_near_duplicates(unit_vectors: FloatArray) -> IntArray | None:
    """Return, for each vector, the index of one that equals it up to rounding, or None if all of them differ."""
    projections = np.einsum("ij,j->i", unit_vectors, _get_direction(unit_vectors.shape[1]))
    if not (np.diff(np.sort(projections)) <= 2 * _UNIT_VECTOR_TOLERANCE).any():
        return None
    order = np.argsort(projections, kind="stable")
    candidates = np.flatnonzero(np.diff(projections[order]) <= 2 * _UNIT_VECTOR_TOLERANCE) + 1
    differences = np.abs(unit_vectors[order[candidates]] - unit_vectors[order[candidates - 1]]).max(axis=1)
    duplicates = candidates[differences <= _UNIT_VECTOR_TOLERANCE]
    if not len(duplicates):
        return None
    run_starts = np.arange(len(order))
    run_starts[duplicates] = 0
    matches = np.empty_like(order)
    matches[order] = order[np.maximum.accumulate(run_starts)]
    return matches


def gather_points(values: FloatArray, summary: MatrixSummary, distinct: DistinctRows) -> ColumnStatistics:
    """Copy the distinct rows, and compute their columns' moments in the same pass."""
    rows = distinct.representative_rows
    reference_values = np.fmax(values[rows[len(rows) // 2]], summary.minima)
    scale = compute_inverse_ranges(summary.minima, summary.maxima)
    points, moments = gather_with_moments(values, rows, distinct.weights, reference_values, scale)
    return ColumnStatistics(points, reference_values, moments.mean, moments.standard_deviation)
