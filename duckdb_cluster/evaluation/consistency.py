"""Checks that a result's `distance` column is consistent with a dataset."""

from collections.abc import Iterator

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_center_distances, compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.levels import LevelEncoding
from duckdb_cluster.distances.members import group_by_cluster
from duckdb_cluster.distances.metrics import COSINE, EUCLIDEAN, normalize_rows
from duckdb_cluster.distances.prototypes import PrototypeEncoding


def _compute_modes(dataset: WeightedDataset, labels: IntArray, k: int) -> FloatArray:
    levels = LevelEncoding(dataset.points)
    return levels.compute_modes(levels.count_levels(dataset.weights, labels, k))


def _trilaterate_centers(
    dataset: WeightedDataset, labels: IntArray, initial_centers: FloatArray, squared_distances: FloatArray
) -> FloatArray:
    """Return the centers that have these `squared_distances` to their points, by least squares.

    This recovers the centers of an unconverged k-means fit, which are not the centroids of their clusters.
    """
    members = group_by_cluster(dataset.weights, labels, len(initial_centers))
    centers = initial_centers.copy()
    column_count = initial_centers.shape[1]
    for center, start, stop in zip(centers, members.offsets, members.offsets[1:]):
        indices = members.indices[start : stop : max((stop - start) // (2 * column_count + 64), 1)]
        offsets = dataset.points[indices] - center
        residuals = squared_distances[indices] - np.einsum("ij,ij->i", offsets, offsets)
        center += np.linalg.lstsq(np.column_stack([-2 * offsets, np.ones(len(indices))]), residuals)[0][:-1]
    return centers


def _generate_candidate_centers(
    dataset: WeightedDataset, labels: IntArray, medoids: IntArray, distances: FloatArray
) -> Iterator[FloatArray]:
    metric, k = dataset.distance.metric, len(medoids)
    yield dataset.points[medoids]
    if metric.is_categorical:
        yield _compute_modes(dataset, labels, k)
    if metric.name == "mixed":
        yield PrototypeEncoding(dataset).compute_prototypes(labels, k)
    if metric in (EUCLIDEAN, COSINE):
        centroids = compute_centroids(dataset, labels, k)
        yield (centroids := np.nan_to_num(normalize_rows(centroids)) if metric is COSINE else centroids)
        yield _trilaterate_centers(dataset, labels, centroids, 2 * distances if metric is COSINE else distances**2)


def matches_center_distances(
    dataset: WeightedDataset, labels: IntArray, medoids: IntArray, point_indices: IntArray, row_distances: FloatArray
) -> bool:
    """Return whether `row_distances`, in scaled units, are the distances to medoids, modes or centroids.

    `medoids` holds a point index per cluster, and `point_indices` one per row.
    """
    if not (np.abs(row_distances) < 1e100).all():
        return False
    distances = np.empty(len(labels))
    distances[point_indices] = row_distances
    return any(
        np.allclose(
            compute_center_distances(dataset, labels, centers)[point_indices],
            row_distances,
            rtol=1e-6,
            atol=1e-6 * row_distances.mean() + 1e-14,
        )
        for centers in _generate_candidate_centers(dataset, labels, medoids, distances)
    )
