"""Classical MDS in two dimensions (Torgerson, 1952), with landmarks (de Silva and Tenenbaum, 2004) for large inputs."""

from collections.abc import Callable

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.distances.metrics import EUCLIDEAN
from duckdb_cluster.distances.sampling import sample_dataset
from duckdb_cluster.evaluation.eigenvectors import compute_leading_eigenpairs
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks, report_progress

MAX_EXACT_POINTS = 3_000

_MIN_LANDMARKS = 500
_PROJECTION_BUDGET = 2e10  # points x landmarks x the cost of one distance
_CHUNK_SIZE = 128

# Maps (n, d) points to (n, 2) coordinates.
type Projection = Callable[[FloatArray], FloatArray]


def _is_significant(eigenvalues: FloatArray) -> FloatArray:
    """Collinear points have one significant eigenvalue, and identical points have none."""
    return eigenvalues > 1e-12 * abs(eigenvalues[0])


def _fit_pca(dataset: WeightedDataset) -> Projection:
    """PCA equals classical MDS of Euclidean distances, and needs no distance matrix."""
    points, fractions = dataset.points, dataset.weights / dataset.weights.sum()
    mean, column_count = np.einsum("i,ij->j", fractions, points), points.shape[1]
    covariance = np.zeros((column_count, column_count))
    for start in range(0, len(points), 4096):
        report_progress("computing the covariance", start / len(points))
        offsets = (points[start : start + 4096] - mean) * np.sqrt(fractions[start : start + 4096, None])
        covariance += offsets.T @ offsets
    eigenvalues, eigenvectors = compute_leading_eigenpairs(covariance)
    axes = np.ascontiguousarray((eigenvectors * _is_significant(eigenvalues)).T)
    return lambda new_points: _project_in_chunks(
        lambda chunk: np.einsum("ij,kj->ik", chunk - mean, axes), new_points, MEMORY_COST * column_count
    )


def _fit_landmark_mds(landmarks: WeightedDataset) -> Projection:
    """Project a point by its squared distances to the landmarks (Gower, 1968), which is exact for a landmark."""
    distance, point_count, tiles = landmarks.distance, len(landmarks.points), pack_tiles(landmarks.points)
    fractions = landmarks.weights / landmarks.weights.sum()
    matrix = distance.compute_matrix_to_tiles(landmarks.points, tiles, point_count)
    matrix *= matrix
    means, sqrt_fractions = np.einsum("ij,j->i", matrix, fractions), np.sqrt(fractions)
    matrix -= means
    matrix -= means[:, None] - np.einsum("i,i->", means, fractions)
    matrix *= sqrt_fractions
    matrix *= -0.5 * sqrt_fractions[:, None]
    eigenvalues, eigenvectors = compute_leading_eigenpairs(matrix)
    singular_values = np.sqrt(np.where(_is_significant(eigenvalues), eigenvalues, np.inf))
    factors = np.ascontiguousarray((-0.5 * eigenvectors * sqrt_fractions[:, None] / singular_values).T)
    factors -= factors.sum(axis=1, keepdims=True) * fractions  # their sum is 0, apart from rounding error
    origin = np.einsum("kj,j->k", factors, means)

    def project_chunk(chunk: FloatArray) -> FloatArray:
        squared_distances = distance.compute_matrix_to_tiles(chunk, tiles, point_count)
        squared_distances *= squared_distances
        return np.einsum("ij,kj->ik", squared_distances, factors) - origin

    return lambda new_points: _project_in_chunks(
        project_chunk, new_points, point_count * (distance.pair_cost + MEMORY_COST)
    )


def _project_in_chunks(project_chunk: Projection, points: FloatArray, point_cost: float) -> FloatArray:
    coordinates = np.empty((len(points), 2))

    def project_block(start: int, stop: int) -> None:
        for chunk_start in range(start, stop, _CHUNK_SIZE):  # chunks that stay in the cache
            chunk = slice(chunk_start, min(chunk_start + _CHUNK_SIZE, stop))
            coordinates[chunk] = project_chunk(points[chunk])

    map_blocks(project_block, len(points), point_cost, "projecting rows")
    return coordinates


def compute_classical_mds(
    dataset: WeightedDataset, supplementary_points: FloatArray, seed: int
) -> tuple[FloatArray, FloatArray]:
    """Return the coordinates of the dataset's points, and of `supplementary_points`, which do not affect the axes.

    Each axis is oriented so that its coordinate of maximum magnitude is positive.
    """
    point_count, column_count = dataset.points.shape
    if dataset.distance.metric is EUCLIDEAN and column_count <= min(point_count, MAX_EXACT_POINTS):
        project = _fit_pca(dataset)
    elif point_count <= MAX_EXACT_POINTS:
        project = _fit_landmark_mds(dataset)
    else:
        landmark_count = int(
            np.clip(_PROJECTION_BUDGET / (point_count * dataset.distance.pair_cost), _MIN_LANDMARKS, MAX_EXACT_POINTS)
        )
        project = _fit_landmark_mds(sample_dataset(dataset, landmark_count, np.random.default_rng(seed)))
    coordinates = project(dataset.points)
    magnitudes = np.abs(coordinates)
    farthest = (magnitudes >= magnitudes.max(axis=0) * (1 - 1e-6)).argmax(axis=0)  # the first of a tie
    signs = np.where(coordinates[farthest, (0, 1)] < 0, -1, 1)
    return coordinates * signs + 0.0, project(supplementary_points) * signs + 0.0
