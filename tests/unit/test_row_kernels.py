"""The passes over the feature matrix, against numpy."""

import numpy as np
import pytest

from duckdb_cluster.kernels.rows import (
    compute_column_ranges,
    compute_sort_keys,
    group_equal_rows,
    scale_columns,
    transpose_columns,
)


@pytest.mark.parametrize("row_count", [1, 8, 77])
def test_transpose_columns(row_count):
    columns, rows = np.random.default_rng(0).random((2, row_count)), np.zeros((row_count, 3))
    transpose_columns(columns, np.array([2, 0]), rows)
    np.testing.assert_array_equal(rows.T, [columns[1], np.zeros(row_count), columns[0]])


def test_column_ranges_skip_and_normalize_nonfinite_values():
    original = np.random.default_rng(0).normal(size=(77, 9))
    original[[1, 5, 5, 40, 41], [0, 0, 8, 3, 3]] = np.inf, np.nan, -np.inf, np.inf, -0.0
    values, low, high, missing_counts = original.copy(), np.empty(9), np.empty(9), np.full(77, -1)
    assert compute_column_ranges(values, 2, 77, low, high, missing_counts) == 2
    expected = np.where(np.isfinite(original), original, np.nan)[2:]
    np.testing.assert_array_equal(values, np.vstack([original[:2], expected]))
    np.testing.assert_array_equal([low, high], [np.nanmin(expected, axis=0), np.nanmax(expected, axis=0)])
    assert missing_counts.tolist() == [-1, -1, *np.isnan(expected).sum(axis=1)]
    assert not np.signbit(values[41, 3])


def test_scale_columns_changes_only_its_rows():
    original, origin, spread = np.random.default_rng(0).normal(size=(77, 9)), np.arange(9.0), np.arange(1.0, 10)
    scale_columns(values := original.copy(), 32, 64, origin, spread)
    np.testing.assert_array_equal(
        values, np.vstack([original[:32], (original[32:64] - origin) / spread, original[64:]])
    )


def group_rows(values, slopes, weights, row_hashes):
    """Return each row's point, the points' representative rows and weights, and the collision count."""
    row_count, row_bits = len(values), len(values).bit_length()
    keys, point_by_position, representatives, collisions = np.empty((4, row_count), np.int64)
    projections, point_weights = np.empty((2, row_count))
    compute_sort_keys(values, 0, row_count, np.zeros(len(slopes)), slopes, row_bits, projections, keys)
    is_complete = ~np.isnan(values).any(axis=1)
    np.testing.assert_allclose(projections[is_complete], values[is_complete] @ slopes)
    keys.sort()
    point_count, collision_count = group_equal_rows(
        values, keys, row_bits, weights, row_hashes, point_by_position, representatives, point_weights, collisions
    )
    point_indices = point_by_position[np.argsort(keys % 2**row_bits)]
    return point_indices, representatives[:point_count], point_weights[:point_count], collision_count


def test_equal_rows_become_one_point():
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(4, size=(300, 3)), rng.random(300)
    values, row_hashes = np.where(codes == 3, np.nan, codes), rng.permutation(300).astype(np.uint64)
    point_indices, representatives, point_weights, collision_count = group_rows(
        values, np.sqrt([2, 3, 5]) / 20, weights, row_hashes
    )
    assert (len(representatives), collision_count) == (len(np.unique(codes, axis=0)), 0)
    np.testing.assert_array_equal(values[representatives][point_indices], values)
    np.testing.assert_allclose(point_weights, np.bincount(point_indices, weights))
    assert (row_hashes[representatives][point_indices] <= row_hashes).all()


def test_unequal_rows_with_equal_projections_are_reported_as_a_collision():
    point_indices, _, point_weights, collision_count = group_rows(
        np.array([[0.0, 1], [0, 1], [1, 0]]), np.array([0.25, 0.25]), np.empty(0), np.zeros(3, np.uint64)
    )
    assert (point_indices.tolist(), point_weights.tolist(), collision_count) == ([0, 0, 1], [2, 1], 1)
