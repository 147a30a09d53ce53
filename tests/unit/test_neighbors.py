"""The k-d tree's searches, against brute force."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, squareform
from support import make_blobs, make_likert

from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import EUCLIDEAN
from duckdb_cluster.distances.neighbors import NeighborIndex

pytestmark = pytest.mark.numerical


def build_index(points):
    return NeighborIndex(points, DistanceFunction(EUCLIDEAN, np.ones(points.shape[1])))


@pytest.mark.parametrize("make_points", [make_blobs, make_likert])
@pytest.mark.parametrize(("point_count", "column_count"), [(2, 1), (32, 2), (33, 2), (97, 1), (700, 3), (600, 40)])
@pytest.mark.parametrize("min_weight", [1, 2, 7, 150])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_core_distances_and_spanning_tree(make_points, point_count, column_count, min_weight, is_weighted):
    index = build_index(points := make_points(point_count, column_count, 5))
    weights = np.random.default_rng(0).lognormal(0, is_weighted, point_count)
    distances = cdist(*[index.to_slot_order(points)] * 2)
    is_enough = weights[distances.argsort(axis=1)].cumsum(axis=1) >= min_weight
    expected = np.where(is_enough, np.sort(distances, axis=1), np.inf).min(axis=1)
    core_distances = index.compute_core_distances(weights, min_weight)
    np.testing.assert_allclose(index.to_distances(core_distances), expected)

    pairs, lengths, components = index.build_spanning_forest(core_distances)
    if weights.sum() < min_weight:
        assert len(pairs) == 0
        return
    reachability = np.maximum(distances, np.maximum.outer(expected, expected))
    np.testing.assert_allclose(index.to_distances(lengths), reachability[*pairs.T])
    expected_lengths = linkage(squareform(reachability, checks=False), "single")[:, 2]
    np.testing.assert_allclose(np.sort(index.to_distances(lengths)), expected_lengths)
    assert not components.any()


def test_searches_across_blocks_and_subtrees():
    index = build_index(points := make_blobs(40_000, 2, 5))
    oracle, weights = KDTree(points := index.to_slot_order(points)), np.ones(len(points))
    expected = oracle.query(points, [10])[0][:, 0]
    np.testing.assert_allclose(index.to_distances(index.compute_core_distances(weights, 10)), expected)
    assert np.array_equal(index.find_core_points(weights, 10, index.reduce_radius(0.05)), expected <= 0.05)
    queries = points[::7] + 0.01
    assert np.array_equal(index.find_nearest(queries)[0], oracle.query(queries)[1])


def test_the_lexicographically_first_point_wins_a_tie():
    grid = np.random.default_rng(0).permutation(np.indices((20, 20), float).reshape(2, -1).T)
    index = build_index(grid := np.ascontiguousarray(grid))
    slots, _ = index.find_nearest(grid + 0.5)
    assert np.array_equal(grid[index.point_indices[slots]], grid)


@pytest.mark.parametrize(("offset", "spread"), [(1e3, 1e-4), (1e7, 1), (0, 1e-25), (1e25, 1e20)])
def test_the_float32_filter_loses_no_neighbor(offset, spread):
    points = make_blobs(500, 41, 3) * spread + np.where(np.arange(500) % 2, offset, -offset)[:, None]
    index = build_index(points)
    expected = np.sort(cdist(*[index.to_slot_order(points)] * 2), axis=1)[:, 4]
    np.testing.assert_allclose(index.to_distances(index.compute_core_distances(np.ones(500), 5)), expected, rtol=1e-12)
