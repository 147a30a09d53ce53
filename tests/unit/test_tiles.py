"""Tile packing and register blocking, against numpy."""

import numpy as np
import pytest

from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.kernels.tiles import compile_distance_kernel, compute_distance_matrix


@pytest.mark.parametrize("column_count", [1, 3, 4, 5, 7, 16, 30])
def test_tiles_hold_the_transposed_rows_and_repeat_the_last(column_count):
    rng = np.random.default_rng(0)
    points, indices = rng.normal(size=(100, column_count)), rng.permutation(100)[:70]
    expected = points[np.pad(indices, (0, 26), "edge")].reshape(3, 32, column_count).transpose(0, 2, 1)
    np.testing.assert_array_equal(pack_tiles(points, indices), expected)


@pytest.mark.parametrize("name", ["euclidean", "gower"])
def test_distances_do_not_depend_on_the_register_blocking(name):
    points, metric = np.random.default_rng(0).normal(size=(64, 9)), METRICS[name]
    results = np.empty((2, 7, 64))
    for out, block_bytes in zip(results, (64, 256)):
        address = compile_distance_kernel(metric.accumulate, metric.finalize, np.float64, block_bytes)
        compute_distance_matrix((address, np.ones(9)), points[:7], pack_tiles(points), 0, 2, out)
    np.testing.assert_array_equal(*results)
    differences = abs(points[:7, None] - points)
    expected = np.minimum(differences, 1).mean(axis=2) if name == "gower" else np.linalg.norm(differences, axis=2)
    np.testing.assert_allclose(results[0], expected)
