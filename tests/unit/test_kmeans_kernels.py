"""The bounded assignments and the mini-batch search of k-means, against SciPy and numpy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.kernels.products import find_hartigan_labels
from duckdb_cluster.methods.center_based import assign_to_centers
from duckdb_cluster.methods.kmeans import KMeans
from duckdb_cluster.methods.kmeans.assignment import ElkanAssignment
from duckdb_cluster.methods.kmeans.lloyd import NEGLIGIBLE_GAIN, SMALL_GAIN, run_lloyd
from duckdb_cluster.methods.kmeans.products import allocate_workspace, pack_centers
from duckdb_cluster.runtime.execution import ExecutionContext


def create_dataset(points, weights=None, metric="euclidean"):
    weights = np.ones(len(points)) if weights is None else weights
    return WeightedDataset(points, weights, DistanceFunction(METRICS[metric], np.ones(points.shape[1])))


def compute_centroids(dataset, labels):
    masks = (labels == label for label in range(labels.max() + 1))
    return np.array([np.average(dataset.points[mask], 0, dataset.weights[mask]) for mask in masks])


def compute_inertia(dataset, labels):
    return dataset.weights @ ((dataset.points - compute_centroids(dataset, labels)[labels]) ** 2).sum(axis=1)


def fit_kmeans(dataset, k, threads=1, **arguments):
    with ExecutionContext(threads).activate():
        return KMeans(metric=dataset.distance.metric.name, **arguments).fit(dataset, k)


@pytest.mark.parametrize(("column_count", "k"), [(1, 3), (5, 32), (70, 75)])
@pytest.mark.parametrize(("scale", "far_offset"), [(1, 0), (1, 1e3), (1, 1e9), (1e-25, 0), (1e17, 0), (1e25, 0)])
def test_elkan_labels_are_the_nearest_centers_after_every_shift(column_count, k, scale, far_offset):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1001, column_count)) * scale
    points[::2] += far_offset
    centers = points[:k].copy()
    with ExecutionContext().activate():
        assignment = ElkanAssignment(create_dataset(points), centers)
        for step_size in 0.5, 0.1, 0.01, 1e-4, 0, 2, 0.03, 0.03, 0.03:
            old_labels, expected = assignment.labels.copy(), cdist(points, centers).argmin(axis=1)
            changes = assignment.update_labels(centers)
            np.testing.assert_array_equal(assignment.labels, expected)
            for indices, labels in changes:
                np.testing.assert_array_equal(labels, old_labels[indices])
            assert sum(len(indices) for indices, _ in changes) == (old_labels != expected).sum()
            steps = rng.normal(size=centers.shape) * (rng.random((k, 1)) < 0.2) * step_size * scale
            centers = centers + steps
            assignment.add_center_shifts(np.linalg.norm(steps, axis=1))
    if (scale, far_offset) == (1, 0):
        assert (assignment.get_certain_labels() >= 0).mean() > 0.95


def test_hartigan_labels_minimize_the_inertia_of_single_moves():
    rng, k = np.random.default_rng(0), 5
    dataset, labels = create_dataset(rng.normal(size=(41, 37)), rng.uniform(0.5, 2, 41)), np.arange(41) % (k - 1)
    labels[0] = k - 1
    expected = [k - 1] + [
        np.argmin([compute_inertia(dataset, np.where(np.arange(41) == i, label, labels)) for label in range(k)])
        for i in range(1, 41)
    ]
    centers, inverse_weights, squared_distances = (
        compute_centroids(dataset, labels),
        np.zeros(32, np.float32),
        np.empty(41),
    )
    inverse_weights[:k] = 1 / np.bincount(labels, dataset.weights)
    inputs = pack_centers(centers, centers.mean(axis=0)), allocate_workspace(k, 37), inverse_weights
    find_hartigan_labels(*inputs, dataset.points, dataset.weights, np.arange(41), 0, 41, labels, squared_distances)
    assert labels.tolist() == expected
    np.testing.assert_allclose(squared_distances, ((dataset.points - centers[labels]) ** 2).sum(axis=1), atol=1e-4)


@pytest.mark.parametrize("init", ["kmeans++", "random", "random_partition"])
@pytest.mark.parametrize("far_offset", [0, 300, 1e9])
def test_unbalanced_wide_clusters_are_recovered(init, far_offset):
    rng, k = np.random.default_rng(1), 40
    labels = np.repeat(np.arange(k), np.geomspace(10, 200, k).astype(int))
    points = rng.normal(0, 3, (k, 48))[labels] + rng.normal(size=(len(labels), 48))
    points[labels == 0] += far_offset
    dataset = create_dataset(points, rng.uniform(1, 5, len(labels)) * 1e-40)
    result = fit_kmeans(dataset, k, init=init)
    tolerance = 0.1 if far_offset == 1e9 else 1e-9  # beyond float32, the search is breathing k-means
    assert compute_inertia(dataset, result.assignment.labels) <= compute_inertia(dataset, labels) * (1 + tolerance)


@pytest.mark.parametrize(
    ("metric", "row_count", "k"), [("euclidean", 3000, 70), ("cosine", 3000, 70), ("euclidean", 300, 290)]
)
def test_a_wide_fit_is_a_fixed_point_for_any_thread_count(metric, row_count, k, small_blocks):
    points = np.random.default_rng(0).integers(1, 4, (row_count, 33)).astype(float)
    if metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    dataset = create_dataset(points, metric=metric)
    result, threaded = fit_kmeans(dataset, k), fit_kmeans(dataset, k, threads=3)
    np.testing.assert_array_equal(result.state.centers, threaded.state.centers)
    labels, distances = dataset.distance.assign_points(points, result.state.centers)
    np.testing.assert_array_equal(result.assignment.labels, labels)
    np.testing.assert_array_equal(result.assignment.distances, distances)
    expected = cdist(points, compute_centroids(dataset, labels), metric)
    assert expected.shape[1] == k
    np.testing.assert_allclose(distances, expected.min(axis=1), atol=1e-12)


def test_an_accelerated_run_ends_at_a_fixed_point_in_fewer_iterations():
    dataset = create_dataset(np.random.default_rng(0).random((30_000, 6)))
    plain, accelerated = (run_lloyd(dataset, dataset.points[:20], 1000, name) for name in ("hamerly", "auto"))
    labels = cdist(dataset.points, accelerated.centers).argmin(axis=1)
    np.testing.assert_allclose(accelerated.centers, compute_centroids(dataset, labels), rtol=1e-12)
    assert accelerated.iterations < plain.iterations


@pytest.mark.parametrize(("column_count", "tolerance"), [(6, 0.001), (24, 0.01)])
def test_an_early_stop_leaves_a_small_gain(column_count, tolerance):
    dataset = create_dataset(np.random.default_rng(0).normal(size=(600_000 // column_count, column_count)))
    complete = run_lloyd(dataset, dataset.points[:10], 1000)
    rule = NEGLIGIBLE_GAIN if column_count == 6 else SMALL_GAIN
    stopped = run_lloyd(dataset, dataset.points[:10], 1000, early_stop=rule._replace(min_pass_cost=0))
    labels = assign_to_centers(dataset, stopped).assignment.labels
    np.testing.assert_array_equal(labels, cdist(dataset.points, stopped.centers).argmin(axis=1))
    assert stopped.converged
    assert stopped.iterations < complete.iterations
    assert dataset.compute_cost(stopped.centers, 2) < dataset.compute_cost(complete.centers, 2) * (1 + tolerance)
