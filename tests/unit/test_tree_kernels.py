"""The centroid k-d tree and union-find, against brute force and SciPy."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from support import is_same_partition

from duckdb_cluster.kernels.kd_tree import find_nearest_neighbors
from duckdb_cluster.methods.hierarchical.centroid_linkage import _build_kd_tree
from duckdb_cluster.methods.hierarchical.dendrogram import label_nodes


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize(("point_count", "level_count"), [(2, 1), (32, 1), (33, 1), (1025, 2), (1500, 2)])
def test_kd_tree_finds_the_minimum_merge_cost(point_count, level_count, has_ties):
    rng = np.random.default_rng(point_count)
    points = rng.normal(0, 3, (point_count, 3)).round(0 if has_ties else 9)
    inverse_weights = 1 / rng.integers(1, 50, point_count)
    tree, row_by_slot = _build_kd_tree(np.column_stack([points, inverse_weights]))
    assert sorted(row_by_slot) == list(range(point_count)) and len(tree[3]) == level_count

    neighbors, costs = np.empty(point_count, np.intp), np.empty(point_count)
    find_nearest_neighbors(tree, np.arange(point_count), np.empty(4), row_by_slot, neighbors, costs)
    matrix = cdist(points, points, "sqeuclidean") / np.add.outer(inverse_weights, inverse_weights)
    np.fill_diagonal(matrix, np.inf)
    np.testing.assert_allclose(costs, matrix.min(axis=1))
    np.testing.assert_allclose(costs, matrix[np.arange(point_count), neighbors])


def test_kd_order_makes_tiles_disjoint_intervals_in_one_dimension():
    values = np.random.default_rng(0).permutation(2048).astype(float)
    _, row_by_slot = _build_kd_tree(np.column_stack([values, np.ones(2048)]))
    np.testing.assert_array_equal(values[row_by_slot] // 32, np.arange(2048) // 32)


@pytest.mark.parametrize("cluster_count", [1, 7, 100])
def test_union_find_reproduces_scipy_node_numbers(cluster_count):
    rng = np.random.default_rng(0)
    expected = linkage(rng.normal(size=(100, 2)), "average")
    children, leaves, pairs = expected[:, :2].astype(int), [[leaf] for leaf in range(100)], []
    for left, right in children:
        pairs.append([rng.choice(leaves[left]), rng.choice(leaves[right])])
        leaves.append(leaves[left] + leaves[right])
    merge_count = 100 - cluster_count
    nodes = label_nodes(np.array(pairs)[:merge_count], 100)
    np.testing.assert_array_equal(nodes.children, children[:merge_count])
    np.testing.assert_array_equal(nodes.sizes, expected[:merge_count, 3])
    assert is_same_partition(nodes.roots, fcluster(expected, cluster_count, "maxclust"))
