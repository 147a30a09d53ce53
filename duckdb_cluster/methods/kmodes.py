"""k-modes (Huang, 1998): Lloyd's algorithm with Hamming distance and per-column modes."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import relocate_empty_centers
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.distances.levels import LevelEncoding, compute_level_modes
from duckdb_cluster.distances.metrics import METRIC
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import StateUpdate, Statistics, register_method
from duckdb_cluster.methods.center_based import CenterBasedMethod, CenterFit
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.restarts import LocalSearch, search_with_restarts
from duckdb_cluster.methods.result import Assignment, ClusterState
from duckdb_cluster.parameters import MAX_ITER, RESTARTS
from duckdb_cluster.runtime.limits import validate_memory_size

_MAX_LEVELS_IN_PASSES = 100_000


# For each column: its sorted values, and each cluster's (k, values) weight in them.
type ColumnLevels = list[tuple[FloatArray, FloatArray]]


def _create_local_search(dataset: WeightedDataset, max_iter: int) -> LocalSearch:
    """Return the search that alternates assignment and mode updates."""
    levels = LevelEncoding(dataset.points)

    def update_modes(state: tuple[FloatArray, float]) -> tuple[tuple[FloatArray, float], bool]:
        previous_modes = state[0]
        labels, distances = dataset.distance.assign_points(dataset.points, previous_modes)
        counts = levels.count_levels(dataset.weights, labels, len(previous_modes))
        modes = levels.compute_modes(counts)
        if (empty_clusters := np.flatnonzero(~counts.any(axis=1))).size:
            modes = relocate_empty_centers(dataset, modes, empty_clusters)
        return (modes, dataset.compute_weighted_sum(distances)), np.array_equal(modes, previous_modes)

    def run_lloyd(modes: FloatArray) -> tuple[float, CenterFit]:
        validate_memory_size(
            32 * len(modes) * len(levels.values),
            "the table of level counts",
            "Exclude columns with many distinct values",
        )
        (modes, cost), iteration_count, converged = iterate_until_converged(update_modes, (modes, np.inf), max_iter)
        return cost if converged else dataset.compute_cost(modes), CenterFit(modes, None, iteration_count, converged)

    return run_lloyd


def count_column_levels(points: FloatArray, weights: FloatArray, labels: IntArray, k: int) -> ColumnLevels:
    levels = LevelEncoding(points)
    counts = levels.count_levels(weights, labels, k)
    return [(levels.values[start:stop], counts[:, start:stop]) for start, stop in itertools.pairwise(levels.offsets)]


def merge_column_levels(first: ColumnLevels, second: ColumnLevels, method_name: str) -> ColumnLevels:
    columns: ColumnLevels = []
    for parts in zip(first, second):
        merged_values = np.union1d(parts[0][0], parts[1][0])
        if len(merged_values) > _MAX_LEVELS_IN_PASSES:
            raise ClusterError(
                f"{method_name} in passes takes up to {_MAX_LEVELS_IN_PASSES:,} distinct values in a column",
                hint=t"Exclude the column that has more, or use {Argument('method', 'kmedoids')}",
                parameter="method",
                value=method_name,
            )
        merged_counts = np.zeros((len(parts[0][1]), len(merged_values)))
        for values, counts in parts:
            merged_counts[:, merged_values.searchsorted(values)] += counts
        columns.append((merged_values, merged_counts))
    return columns


def compute_column_modes(columns: ColumnLevels) -> FloatArray:
    values, counts = (np.concatenate(parts, axis=-1) for parts in zip(*columns))
    offsets = compute_offsets(np.array([len(column_values) for column_values, _ in columns]))
    return compute_level_modes(values, offsets, counts)


@register_method
@dataclass(frozen=True, kw_only=True)
class KModes(CenterBasedMethod):
    name = "kmodes"
    description = "Cluster rows of unordered categories around k modes."
    example = "FROM kmodes('survey', k := 3)"
    metrics = ("hamming",)
    accepts_continuous = False
    supports_passes = True

    metric: str = METRIC.with_default("hamming").as_field()
    restarts: int | None = RESTARTS.as_field()
    max_iter: int = MAX_ITER.as_field()

    def refine_centers(self, dataset: WeightedDataset, centers: FloatArray) -> CenterFit:
        return _create_local_search(dataset, self.max_iter)(centers)[1]

    def create_center_search(self, dataset: WeightedDataset) -> Callable[[int], CenterFit]:
        get_full_search = functools.cache(lambda: _create_local_search(dataset, self.max_iter))  # shared by all k

        def create_search(points: WeightedDataset) -> LocalSearch:
            return get_full_search() if points is dataset else _create_local_search(points, self.max_iter)

        return lambda k: search_with_restarts(
            dataset, k, create_search, restarts=self.restarts, seed=self.seed, power=1
        )

    def compute_statistics(self, dataset: WeightedDataset, state: ClusterState, assignment: Assignment) -> Statistics:
        return {"levels": count_column_levels(dataset.points, dataset.weights, assignment.labels, len(state.centers))}

    def merge_statistics(self, first: Statistics, second: Statistics) -> Statistics:
        return {"levels": merge_column_levels(first["levels"], second["levels"], self.name)}

    def update_state(self, state: ClusterState, statistics: Statistics) -> StateUpdate:
        return StateUpdate(ClusterState(compute_column_modes(statistics["levels"])))
