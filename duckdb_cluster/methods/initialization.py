"""Initial centers for the center-based methods."""

import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.runtime.execution import report_progress


def _sample_indices(weights: FloatArray, sample_count: int, rng: np.random.Generator) -> IntArray:
    cumulative_weights = weights.cumsum()
    return np.minimum(
        cumulative_weights.searchsorted(rng.random(sample_count) * cumulative_weights[-1], side="right"),
        len(weights) - 1,
    )


def init_kmeans_plusplus(
    dataset: WeightedDataset, k: int, power: int, rng: np.random.Generator, trial_count: int | None = None
) -> IntArray:
    """Return the indices of k seeds by greedy k-means++ (Arthur and Vassilvitskii, 2007), under any metric.

    Each seed is the best of `trial_count` candidates, by default about 2 + log(k), which are sampled in proportion to
    weight * distance ** `power`. Returns fewer than k if all costs reach 0.
    """
    tiles, point_count = pack_tiles(dataset.points), len(dataset.points)
    seeds: list[int] = []
    costs, trial_count = np.full(point_count, np.inf), trial_count or 4 * math.ceil((2 + math.log(k)) / 4)
    while len(seeds) < k and costs.any():
        report_progress("seeding", len(seeds) / k)
        candidates = (
            _sample_indices(dataset.weights * costs, trial_count, rng)
            if seeds
            else _sample_indices(dataset.weights, 1, rng)
        )
        candidate_costs = dataset.distance.compute_matrix_to_tiles(dataset.points[candidates], tiles, point_count)
        candidate_costs **= power
        np.minimum(candidate_costs, costs, out=candidate_costs)
        best = np.einsum("ri,i->r", candidate_costs, dataset.weights).argmin()
        seeds.append(candidates[best])
        costs = candidate_costs[best]
    return np.array(seeds)


def init_random_points(dataset: WeightedDataset, k: int, rng: np.random.Generator) -> FloatArray:
    """Return k points, sampled by weight without replacement (Forgy, 1965)."""
    return dataset.points[np.argsort(rng.exponential(size=len(dataset.points)) / dataset.weights)[:k]]


def init_random_partition(dataset: WeightedDataset, k: int, rng: np.random.Generator) -> FloatArray:
    """Return the centroids of a random partition into k clusters of equal point count."""
    return compute_centroids(dataset, rng.permutation(len(dataset.points)) % k, k)


INITIALIZERS = {
    "kmeans++": lambda dataset, k, rng: dataset.points[init_kmeans_plusplus(dataset, k, 2, rng)],
    "random": init_random_points,
    "random_partition": init_random_partition,
}
