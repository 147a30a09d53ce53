"""Estimates the medoids of a large dataset from a sample and one pass over all points.

The medoids of the sample alone would not do: in many dimensions, its most central points are far from the centers.
So the sample locates unconstrained centers, and the dataset's nearest points to those are the candidates.
"""

from typing import Any

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_centroids_from_sums, compute_cluster_sums
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.levels import LevelEncoding
from duckdb_cluster.distances.metrics import COSINE
from duckdb_cluster.distances.sampling import sample_coreset
from duckdb_cluster.kernels.column_centers import find_cluster_medians
from duckdb_cluster.methods.center_based import PointFilter
from duckdb_cluster.methods.initialization import init_kmeans_plusplus
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.kmedoids.pam import Pam
from duckdb_cluster.methods.kmedoids.search import find_eligible_points
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks

_INITIAL_CANDIDATE_COUNT, _INITIAL_REFERENCE_COUNT = 192, 2000
_RESTART_COUNT, _SWAPPED_RESTART_COUNT, _RESTART_ITERATIONS = 6, 2, 3
_CANDIDATES_PER_CLUSTER = 32
_MAX_ITERATIONS, _MIN_RELATIVE_GAIN = 30, 3e-4


class _CenterUpdate:
    """Computes unconstrained centers: modes of categories, medians under an additive metric, and otherwise means."""

    def __init__(self, sample: WeightedDataset) -> None:
        self.sample, metric = sample, sample.distance.metric
        self._uses_means = not (metric.column_aggregate or metric.accepts_categories or metric.is_binary)
        is_category = np.full(sample.points.shape[1], metric.is_categorical)
        if metric.accepts_categories and sample.columns:
            is_category |= np.array(sample.columns.kinds) == "category"
        self._category_columns = np.flatnonzero(is_category)
        self._levels = LevelEncoding(np.nan_to_num(sample.points.take(self._category_columns, axis=1), nan=-1))
        self._sorted_columns = {}
        for index in () if self._uses_means else np.flatnonzero(~is_category):
            column = sample.points[:, index].copy()
            order = column.argsort()[: np.count_nonzero(~np.isnan(column))]
            self._sorted_columns[index] = column[order], order

    def compute_centers(self, labels: IntArray, previous: FloatArray) -> FloatArray:
        sample, k = self.sample, len(previous)
        if self._uses_means:
            sums = compute_cluster_sums(sample, labels, k)
            return compute_centroids_from_sums(sums, sample.distance.metric is COSINE, previous)
        columns, scratch = previous.T.copy(), np.empty(k)
        for index, (values, order) in self._sorted_columns.items():
            find_cluster_medians(values, order, sample.weights, labels, scratch, columns[index])
        if len(self._category_columns):
            modes = self._levels.compute_modes(self._levels.count_levels(sample.weights, labels, k))
            columns[self._category_columns] = modes.T
        return np.ascontiguousarray(columns.T)


def _optimize_centers(update: _CenterUpdate, centers: FloatArray, max_iter: int) -> FloatArray:
    """Run Lloyd's algorithm with unconstrained centers."""
    sample = update.sample

    def run_iteration(state: tuple[FloatArray, float]) -> tuple[tuple[FloatArray, float], bool]:
        centers, previous_cost = state
        labels, distances, _ = sample.distance.find_nearest(sample.points, centers)
        cost = sample.compute_weighted_sum(distances)
        return (update.compute_centers(labels, centers), cost), cost >= previous_cost * (1 - _MIN_RELATIVE_GAIN)

    return iterate_until_converged(run_iteration, (centers, np.inf), max_iter).state[0]


def _find_initial_medoids(sample: WeightedDataset, k: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Return the initial medoids and the unconstrained centers of the best of several short k-means++ restarts."""
    reference = sample_coreset(sample, max(_INITIAL_REFERENCE_COUNT, 30 * k), rng)[0]
    eligible = reference.select_points(find_eligible_points(reference, k))
    candidates = sample_coreset(eligible, max(_INITIAL_CANDIDATE_COUNT, 6 * k), rng)[0]
    pam, update = Pam(candidates.points, np.arange(len(candidates.points)), reference), _CenterUpdate(reference)

    def run_restart(index: int) -> tuple[FloatArray, FloatArray]:
        medoids = init_kmeans_plusplus(candidates, k, 1 if index < _SWAPPED_RESTART_COUNT else 2, rng)
        if index < _SWAPPED_RESTART_COUNT:
            medoids = pam.swap_medoids(medoids, batch_swaps=True)[0]
        return candidates.points[medoids], _optimize_centers(update, candidates.points[medoids], _RESTART_ITERATIONS)

    return min(map(run_restart, range(_RESTART_COUNT)), key=lambda restart: sample.compute_cost(restart[1]))


def _select_nearest(labels: IntArray, distances: FloatArray, k: int) -> list[IntArray]:
    """Return, for each label, the positions of its smallest distances, in ascending order."""
    selections: list[IntArray] = []
    for label in range(k):
        positions = np.flatnonzero(labels == label)
        if len(positions) > _CANDIDATES_PER_CLUSTER:
            values = distances[positions]
            positions = positions[values <= np.partition(values, _CANDIDATES_PER_CLUSTER)[_CANDIDATES_PER_CLUSTER]]
        selections.append(positions[np.argsort(distances[positions], kind="stable")[:_CANDIDATES_PER_CLUSTER]])
    return selections


def _find_candidates(
    dataset: WeightedDataset, sample: WeightedDataset, centers: FloatArray, is_available: PointFilter | None
) -> IntArray:
    """Return the indices of the most complete, available points that are nearest to each center."""
    distance, k = dataset.distance, len(centers)
    min_missing_count = 0 if dataset.missing_counts is None else dataset.missing_counts.min()

    def find_within(data: WeightedDataset, start: int, stop: int, radii: FloatArray) -> tuple[Any, ...]:
        labels, distances, _ = distance.find_nearest(data.points[start:stop], centers)
        is_selected = distances <= radii[labels]
        if data.missing_counts is not None:
            is_selected &= data.missing_counts[start:stop] == min_missing_count
        positions = np.flatnonzero(is_selected)
        return start + positions, labels[positions], distances[positions]

    # The sample bounds the candidates' distances, so that the pass keeps few points.
    _, labels, distances = find_within(sample, 0, len(sample.points), np.full(k, np.inf))
    radii = np.array([distances[item[-1]] if len(item) else np.inf for item in _select_nearest(labels, distances, k)])
    blocks = map_blocks(
        lambda start, stop: find_within(dataset, start, stop, radii),
        len(dataset.points),
        (k + MEMORY_COST) * distance.pair_cost,
    )
    indices, labels, distances = map(np.concatenate, zip(*blocks))
    labels = labels if is_available is None else np.where(is_available(indices), labels, -1)
    return indices[np.concatenate(_select_nearest(labels, distances, k))]


def estimate_medoid_points(
    dataset: WeightedDataset,
    sample: WeightedDataset,
    k: int,
    seed: int,
    initial_medoids: FloatArray | None,
    is_available: PointFilter | None,
) -> FloatArray:
    """Return the coordinates of up to k medoids. `CenterBasedMethod.estimate_centers` describes the arguments."""
    if initial_medoids is None:
        initial_medoids, centers = _find_initial_medoids(sample, k, np.random.default_rng(seed))
    else:
        centers = initial_medoids
    centers = _optimize_centers(_CenterUpdate(sample), centers, _MAX_ITERATIONS)
    candidates = np.vstack([initial_medoids, dataset.points[_find_candidates(dataset, sample, centers, is_available)]])
    starts = [np.arange(len(centers)), np.unique(sample.distance.find_nearest(centers, candidates).labels)]
    start = min(
        (medoids for medoids in starts if len(medoids) == len(centers)),
        key=lambda medoids: sample.compute_cost(candidates[medoids]),
    )
    return candidates[Pam(candidates, np.arange(len(candidates)), sample).swap_medoids(start, batch_swaps=True)[0]]
