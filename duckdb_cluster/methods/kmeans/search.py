"""k-means optimization: a search for a good optimum on a sample, then Lloyd's algorithm on all points."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.centroids import compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import NearestCenters
from duckdb_cluster.distances.members import argmin_by_cluster
from duckdb_cluster.distances.metrics import COSINE, normalize_rows
from duckdb_cluster.distances.sampling import compute_coreset_costs, sample_coreset, sample_dataset
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.methods.initialization import INITIALIZERS, init_kmeans_plusplus
from duckdb_cluster.methods.kmeans.hartigan import run_hartigan
from duckdb_cluster.methods.kmeans.lloyd import SMALL_GAIN, prefers_dot_products, run_lloyd
from duckdb_cluster.methods.kmeans.minibatch import run_minibatch_hartigan
from duckdb_cluster.runtime.execution import parallel_map

# Budgets, in the cost of one pass: points x clusters x columns.
_MAX_HARTIGAN_PASS_COST = 2e6
_HARTIGAN_BUDGET = 1.5e6
_LLOYD_RESTART_BUDGET = 2e7
_SAMPLE_PASS_COST = 500_000

# The size of the smallest sample.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _SAMPLE_SIZE_PER_CLUSTER = 1024, 8192, 48
_MINIBATCH_SAMPLE_SIZE_PER_CLUSTER = 128
_MIN_SEEDING_SAMPLE_SIZE, _SEEDING_SAMPLE_SIZE_PER_CLUSTER = 512, 2

# The share of the inertia that a mini-batch pass must gain: by default, and with cheap passes or `restarts`.
_MIN_PASS_GAIN, _MIN_THOROUGH_PASS_GAIN = 1e-2, 5e-4
_MAX_CHEAP_PASS_COST = 2e8

_MAX_UNSAMPLED_POINTS = 5000
_MIN_BREATHING_K = 8
_SEARCH_ITERATIONS, _SPLIT_ITERATIONS = 25, 8
_MIN_RELATIVE_GAIN = 3e-4  # the fraction of the cost that a breathing cycle must gain to keep its depth
_MAX_HARTIGAN_BATCHES, _MAX_PASSES, _MAX_SAMPLE_PASSES = 16, 40, 6  # for Hartigan's method


def _draw_nested_samples(dataset: WeightedDataset, k: int, seed: int) -> list[WeightedDataset]:
    """Return lightweight coresets (Bachem et al., 2018) of increasing size. The last is the whole dataset."""
    point_count, column_count = dataset.points.shape
    budgeted_size = min(point_count // 8, _MAX_SAMPLE_SIZE, _SAMPLE_PASS_COST // (k * column_count))
    size_per_cluster = (
        _MINIBATCH_SAMPLE_SIZE_PER_CLUSTER if prefers_dot_products(dataset, k) else _SAMPLE_SIZE_PER_CLUSTER
    )
    min_size = max(budgeted_size, _MIN_SAMPLE_SIZE, size_per_cluster * k)
    if point_count <= max(_MAX_UNSAMPLED_POINTS, 2 * min_size):
        return [dataset]
    costs, rng, samples = compute_coreset_costs(dataset), np.random.default_rng(seed), [dataset]
    for size in [point_count // 16, min_size] if point_count > 64 * min_size else [min_size]:
        sample, indices = sample_coreset(samples[0], size, rng, costs)
        samples.insert(0, sample)
        costs = costs[indices]
    return samples


def _split_highest_inertia(
    dataset: WeightedDataset, centers: FloatArray, ranking: NearestCenters, split_count: int
) -> FloatArray:
    """Return `centers` plus a perturbed copy of each of the `split_count` centers of highest inertia."""
    inertias = np.bincount(ranking.labels, dataset.weights * ranking.distances**2, len(centers))
    clusters = np.argsort(-inertias, kind="stable")[:split_count]
    farthest = dataset.points[argmin_by_cluster(-ranking.distances, ranking.labels, len(centers))[clusters]]
    return np.concatenate([centers, centers[clusters] + 0.01 * (farthest - centers[clusters])])


def _remove_lowest_utility(dataset: WeightedDataset, centers: FloatArray, removal_count: int) -> FloatArray:
    """Return `centers` without the `removal_count` centers whose removal increases the inertia least."""
    labels, nearest, second = dataset.distance.find_nearest(dataset.points, centers)
    utilities = np.bincount(labels, dataset.weights * (second**2 - nearest**2), len(centers))
    candidates = np.argsort(utilities, kind="stable")[: 2 * removal_count]
    distances = dataset.distance.compute_matrix(centers[candidates], centers)
    distances[np.arange(len(candidates)), candidates] = np.inf
    removed: list[int] = []
    frozen = set()
    for center, neighbor in zip(candidates.tolist(), distances.argmin(axis=1).tolist()):
        if len(removed) < removal_count and center not in frozen:
            removed.append(center)
            frozen.add(neighbor)  # each of two adjacent centers has low utility only because of the other
    return np.delete(centers, removed, axis=0)


def _run_breathing_kmeans(dataset: WeightedDataset, fit: CenterFit, max_iter: int) -> CenterFit:
    """Breathing k-means (Fritzke, 2020): cycles that add `depth` centers, then remove as many."""
    k, ranking = len(fit.centers), dataset.distance.find_nearest(dataset.points, fit.centers)
    depth, min_cost = min(max(k // 10, 3), len(dataset.points) - k), dataset.compute_weighted_sum(ranking.distances**2)
    while depth and min_cost > 0:
        expanded = run_lloyd(
            dataset, _split_highest_inertia(dataset, fit.centers, ranking, depth), min(max_iter, _SPLIT_ITERATIONS)
        )
        trial = run_lloyd(
            dataset, _remove_lowest_utility(dataset, expanded.centers, depth), min(max_iter, _SEARCH_ITERATIONS)
        )
        trial_ranking = dataset.distance.find_nearest(dataset.points, trial.centers)
        cost = dataset.compute_weighted_sum(trial_ranking.distances**2)
        if cost >= min_cost * (1 - _MIN_RELATIVE_GAIN):
            depth //= 2
        if cost < min_cost:
            fit, ranking, min_cost = trial, trial_ranking, cost
    return fit


class KMeansSearch(NamedTuple):
    algorithm: str
    init: str
    restarts: int | None
    max_iter: int
    seed: int

    def find_centers(self, dataset: WeightedDataset, k: int) -> CenterFit:
        is_spherical = dataset.distance.metric is COSINE
        if k == 1 and not is_spherical:
            return CenterFit(compute_centroids(dataset, np.zeros(len(dataset.points), np.intp), 1), iterations=1)
        # On unit vectors the Euclidean optimum is close to the spherical one, so one search serves both.
        smallest, *larger = _draw_nested_samples(
            dataset.with_euclidean_distance() if is_spherical else dataset, k, self.seed
        )
        fit = (
            self._search_optimum(smallest, k, bool(larger))
            if self.algorithm == "auto"
            else self._run_lloyd_restarts(smallest, k)
        )
        if fit.converged and not (larger or is_spherical):
            return fit
        centers = fit.centers
        for sample in larger[:-1]:
            centers = run_lloyd(sample, centers, min(self.max_iter, 2 * _SEARCH_ITERATIONS), self.algorithm).centers
        if is_spherical:
            centers = normalize_rows(centers)
            centers = np.where(np.isnan(centers), dataset.points[: len(centers)], centers)
        if self.restarts is None and prefers_dot_products(dataset, k):
            return run_lloyd(dataset, centers, self.max_iter, self.algorithm, SMALL_GAIN)
        return run_lloyd(dataset, centers, self.max_iter, self.algorithm)

    def _count_restarts(self, dataset: WeightedDataset, k: int) -> int:
        return self.restarts or int(np.clip(_LLOYD_RESTART_BUDGET / (dataset.points.size * k), 1, 100))

    def _run_lloyd_restarts(self, dataset: WeightedDataset, k: int) -> CenterFit:
        restart_count = self._count_restarts(dataset, k)

        def run_restart(restart_index: int) -> tuple[float, CenterFit]:
            initial_centers = INITIALIZERS[self.init](dataset, k, np.random.default_rng((self.seed, restart_index)))
            fit = run_lloyd(dataset, initial_centers, self.max_iter, self.algorithm)
            if restart_count == 1:
                return 0, fit
            return dataset.compute_cost(fit.centers, 2), fit._replace(certain_labels=None)  # to bound the memory

        if dataset.points.size * k < 1e6:  # the GIL would serialize such short restarts
            fits = [run_restart(index) for index in range(restart_count)]
        else:
            fits = parallel_map(run_restart, range(restart_count), "running restarts")
        return min(fits, key=lambda cost_and_fit: cost_and_fit[0])[1]

    def _run_minibatch_restarts(self, dataset: WeightedDataset, k: int, is_sample: bool) -> CenterFit | None:
        """Return the best run, or None if float32 is too coarse for the dataset."""
        is_thorough = self.restarts or is_sample or dataset.points.size * k <= _MAX_CHEAP_PASS_COST
        min_gain = _MIN_THOROUGH_PASS_GAIN if is_thorough else _MIN_PASS_GAIN
        seeding_size = max(_SEEDING_SAMPLE_SIZE_PER_CLUSTER * k, _MIN_SEEDING_SAMPLE_SIZE)
        runs = []
        for restart_index in range(self._count_restarts(dataset, k)):
            rng = np.random.default_rng((self.seed, restart_index))
            sample = sample_dataset(dataset, seeding_size, rng)
            if self.init == "kmeans++":  # split-and-merge moves do the work of greedy trials, at a lower cost
                centers = sample.points[init_kmeans_plusplus(sample, k, 2, rng, trial_count=1)]
            else:
                centers = INITIALIZERS[self.init](sample, k, rng)
            run = run_minibatch_hartigan(dataset, centers, min(self.max_iter, _MAX_PASSES), min_gain, rng)
            if run is None or len(centers) < k:
                return None
            runs.append(run)
        return min(runs, key=lambda cost_and_fit: cost_and_fit[0])[1]

    def _search_optimum(self, dataset: WeightedDataset, k: int, is_sample: bool) -> CenterFit:
        pass_cost = dataset.points.size * k
        if prefers_dot_products(dataset, k) and (fit := self._run_minibatch_restarts(dataset, k, is_sample)):
            if self.restarts is None:
                return fit
        elif self.init == "kmeans++" and pass_cost <= _MAX_HARTIGAN_PASS_COST:
            batch_count = 1 if is_sample else min(max(int(_HARTIGAN_BUDGET / pass_cost), 1), _MAX_HARTIGAN_BATCHES)
            restart_count = self.restarts or LANE_COUNT * batch_count
            max_passes = min(self.max_iter, _MAX_SAMPLE_PASSES if is_sample else _MAX_PASSES)
            fit = run_hartigan(dataset, k, restart_count, max_passes, self.seed, stop_early=self.restarts is None)
        else:
            fit = self._run_lloyd_restarts(dataset, k)
        return _run_breathing_kmeans(dataset, fit, self.max_iter) if k >= _MIN_BREATHING_K else fit
