"""Tile distances, nearest centers and per-cluster sums, against SciPy and numpy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from duckdb_cluster.distances.centroids import compute_center_distances, compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.levels import LevelEncoding
from duckdb_cluster.distances.members import argmin_by_cluster, group_by_cluster
from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.distances.pairwise_sums import sum_own_cluster_distances, sum_pairwise_distances
from duckdb_cluster.distances.separable_sums import sum_distances_without_pairs

pytestmark = pytest.mark.usefixtures("small_blocks")

MINKOWSKI_P = 3.0
GOWER_MAX_DIFFERENCES = np.array([1, 1, np.inf, np.inf, np.inf])


def generate_values(metric, row_count, rng):
    if metric == "haversine":
        return rng.uniform([-90, -180], [90, 180], (row_count, 2))
    if metric in ("hamming", "jaccard"):
        return rng.integers(3 if metric == "hamming" else 2, size=(row_count, 5)).astype(float)
    if metric == "gower":
        values = np.hstack([rng.integers(4, size=(row_count, 2)), rng.random((row_count, 3))])
        return np.where(rng.random(values.shape) < 0.4, np.nan, values)
    return rng.normal(size=(row_count, 5))


def compute_expected_distances(metric, a, b):
    if metric == "haversine":
        return 6371.0088 * haversine_distances(np.radians(a), np.radians(b))
    if metric == "mixed":  # with parameters of 1, every column is categorical
        return np.sqrt((a[:, None] != b).sum(axis=2))
    if metric == "gower":
        return np.ma.masked_invalid(np.minimum(abs(a[:, None] - b), GOWER_MAX_DIFFERENCES)).mean(axis=2).filled(1)
    return cdist(a, b, metric.replace("manhattan", "cityblock"), **{"p": MINKOWSKI_P} if metric == "minkowski" else {})


def create_dataset(metric, values, weights=None):
    project_points = METRICS[metric].project_points
    points = project_points(values) if project_points else values
    parameters = np.full(points.shape[1], MINKOWSKI_P if metric == "minkowski" else 1.0)
    distance = DistanceFunction(METRICS[metric], GOWER_MAX_DIFFERENCES if metric == "gower" else parameters)
    return WeightedDataset(points, np.ones(len(points)) if weights is None else weights, distance)


@pytest.mark.parametrize("metric", METRICS)
def test_distance_matrix(metric):
    rng = np.random.default_rng(0)
    # The counts cover the remainders of the 4-point unrolling, of a tile and of a block.
    for row_count, column_count in (1, 1), (3, 31), (4, 32), (6, 33), (101, 70):
        a, b = generate_values(metric, row_count, rng), generate_values(metric, column_count, rng)
        dataset = create_dataset(metric, a)
        actual = dataset.distance.compute_matrix(dataset.points, create_dataset(metric, b).points)
        np.testing.assert_allclose(actual, compute_expected_distances(metric, a, b), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("center_count", [2, 32, 33, 70])
def test_two_nearest_centers(center_count):
    rng = np.random.default_rng(center_count)
    points, centers = (rng.integers(6, size=(count, 3)).astype(float) for count in (150, center_count))
    indices = rng.permutation(150)[:101]
    nearest = create_dataset("manhattan", points).distance.find_nearest(points, centers, indices)
    matrix = cdist(points[indices], centers, "cityblock")
    np.testing.assert_array_equal(nearest.labels, matrix.argmin(axis=1))  # the lower index wins a tie in both
    np.testing.assert_array_equal([nearest.distances, nearest.second_distances], np.sort(matrix)[:, :2].T)


def test_assignment_breaks_ties_independently_of_center_order():
    points, centers = np.array([[0.0, 0], [1, 1]]), np.array([[1.0, 0], [0, 1]])
    distance = create_dataset("euclidean", points).distance
    assert distance.assign_points(points, centers)[0].tolist() == [1, 1]
    assert distance.assign_points(points, centers[::-1].copy())[0].tolist() == [0, 0]


@pytest.mark.parametrize(("metric", "factor"), [("manhattan", 5 / 4), ("euclidean", np.sqrt(5 / 4)), ("chebyshev", 1)])
def test_assignment_with_missing_values_uses_the_shared_columns(metric, factor):
    rng = np.random.default_rng(0)
    points, centers = rng.normal(size=(70, 5)), rng.normal(size=(40, 5))
    points[:, 2] = np.nan
    labels, distances = create_dataset(metric, points).distance.assign_with_missing(points, centers)
    matrix = compute_expected_distances(metric, np.delete(points, 2, axis=1), np.delete(centers, 2, axis=1))
    np.testing.assert_array_equal(labels, matrix.argmin(axis=1))
    np.testing.assert_allclose(distances, factor * matrix.min(axis=1))


def test_centroids_and_center_distances():
    rng = np.random.default_rng(0)
    points, weights, labels = rng.normal(size=(333, 4)), rng.uniform(0.1, 3, 333), rng.integers(3, size=333)
    dataset = create_dataset("euclidean", points, weights)
    expected = np.array([np.average(points[labels == c], 0, weights[labels == c]) for c in range(3)])
    np.testing.assert_allclose(compute_centroids(dataset, labels, 3), expected)
    distances = np.linalg.norm(points - expected[labels], axis=1)
    np.testing.assert_allclose(compute_center_distances(dataset, labels, expected), distances)


def test_grouping_and_argmin_by_cluster():
    labels, values = np.array([2, 0, 2, 0, 2]), np.array([5.0, 4, 1, 4, 3])
    members = group_by_cluster(values, labels, 3)
    assert [array.tolist() for array in members] == [[1, 3, 0, 2, 4], [4, 4, 5, 1, 3], [0, 2, 2, 5]]
    assert argmin_by_cluster(values, labels, 3).tolist() == [1, -1, 2]


@pytest.mark.parametrize("level_count", [3, 40])
def test_weighted_modes(level_count):
    rng = np.random.default_rng(0)
    codes, weights, labels = rng.integers(level_count, size=(500, 3)), rng.random(500), rng.integers(4, size=500)
    levels = LevelEncoding(codes / 2)
    expected = [[np.bincount(column, weights * (labels == c)).argmax() / 2 for column in codes.T] for c in range(4)]
    assert levels.compute_modes(levels.count_levels(weights, labels, 4)).tolist() == expected


@pytest.mark.parametrize(
    ("metric", "point_count"), [("euclidean", 333), ("cosine", 600), ("manhattan", 2600), ("hamming", 2600)]
)
def test_cluster_distance_sums(metric, point_count):
    rng, k = np.random.default_rng(0), 9
    values, labels = generate_values(metric, point_count, rng), rng.integers(k, size=point_count)
    dataset = create_dataset(metric, values, rng.uniform(0.1, 3, point_count))
    actual = sum_distances_without_pairs(dataset, labels, k, "test")
    assert (actual is None) == (metric == "euclidean")
    if actual is None:
        members, indices = group_by_cluster(dataset.weights, labels, k), np.arange(point_count)
        actual = sum_pairwise_distances(dataset, indices, labels, values[members.indices], members, False)

    is_member = labels[:, None] == np.arange(k)
    sums = compute_expected_distances(metric, values, values) @ (is_member * dataset.weights[:, None])
    other_means = np.where(is_member, np.inf, sums / np.bincount(labels, dataset.weights))
    np.testing.assert_allclose(actual, [sums[is_member], other_means.min(axis=1), other_means.argmin(axis=1)])


def test_level_encoding_finds_levels_that_its_sample_misses():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.integers(size=25_000, low=0, high=high) for high in (2, 5, 5, 32, 33, 1000)]) / 4
    points[1, 2] = 0.1
    levels = LevelEncoding(points)
    np.testing.assert_array_equal(levels.values[levels.codes].T, points)
    np.testing.assert_array_equal(levels.values, np.concatenate(list(map(np.unique, points.T))))


def test_own_cluster_sums_over_many_members():
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(140_000, 3)), rng.choice(4, 140_000, p=[0.6, 0.001, 0.3, 0.099])
    dataset = create_dataset("manhattan", values, rng.uniform(0.1, 3, len(values)))
    indices = np.argsort(labels[:3000], kind="stable")[::30]
    actual = sum_own_cluster_distances(dataset, indices, labels[indices], group_by_cluster(dataset.weights, labels, 4))
    is_member = labels[indices, None] == labels
    np.testing.assert_allclose(actual, (cdist(values[indices], values, "cityblock") * is_member) @ dataset.weights)
