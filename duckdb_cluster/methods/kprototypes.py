"""k-prototypes (Huang, 1998): Lloyd's algorithm with means for numeric columns and modes for categorical ones."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_centroids_from_sums, compute_cluster_sums, relocate_empty_centers
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.distances.metrics import METRIC, MIXED, Metric
from duckdb_cluster.distances.prototypes import PrototypeEncoding, find_category_columns
from duckdb_cluster.kernels.metrics import finalize_identity
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.prototypes import assign_tiles, update_prototypes
from duckdb_cluster.methods.base import StateUpdate, Statistics, register_method
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.kmodes import compute_column_modes, count_column_levels, merge_column_levels
from duckdb_cluster.methods.restarts import LocalSearch, search_with_restarts
from duckdb_cluster.methods.result import Assignment, ClusterState
from duckdb_cluster.methods.size_bounded import CenterUpdate, SizeBoundedMethod
from duckdb_cluster.parameters import MAX_ITER, RESTARTS, Number, Parameter
from duckdb_cluster.runtime.execution import map_blocks
from duckdb_cluster.runtime.limits import validate_memory_size

_SQUARED_MIXED = dataclasses.replace(MIXED, finalize=finalize_identity)
_CONFIRMATION_COUNT, _CONFIRMATION_TOLERANCE = 4, 1e-4
_MAX_HARTIGAN_ROUNDS, _MAX_HARTIGAN_CANDIDATES = 8, 256
# With more points per cluster, one point moves a mean too little to matter.
_MAX_HARTIGAN_CLUSTER_SIZE = 20_000


def _create_local_search(dataset: WeightedDataset, max_iter: int) -> LocalSearch:
    encoding, tiles = PrototypeEncoding(dataset), pack_tiles(dataset.points)
    distance, point_count = DistanceFunction(_SQUARED_MIXED, dataset.distance.parameters), len(dataset.points)
    data = dataset.points, dataset.weights, encoding.numeric_columns
    levels = encoding.levels.codes, encoding.levels.values, encoding.levels.offsets, encoding.category_columns

    def run_lloyd(initial_centers: FloatArray) -> tuple[float, CenterFit]:
        k, level_count, centers = len(initial_centers), len(encoding.levels.values), initial_centers.copy()
        validate_memory_size(32 * k * level_count, "the table of level counts", "Exclude columns with many levels")
        labels, new_labels, sizes = np.full(point_count, -1), np.empty(point_count, np.intp), np.zeros(k, np.intp)
        statistics = sizes, np.zeros((k, len(encoding.numeric_columns) + 1)), np.zeros((k, level_count))
        assign_block = functools.partial(assign_tiles, distance.kernel, tiles, dataset.weights, centers, new_labels)

        def run_iteration(previous_cost: float) -> tuple[float, bool]:
            cost = math.fsum(map_blocks(assign_block, point_count, (k + 4) * distance.pair_cost))
            moved_count = update_prototypes(data, levels, new_labels, labels, statistics, centers)
            if cost < previous_cost and not sizes.all():
                centers[:] = relocate_empty_centers(dataset, centers, np.flatnonzero(sizes == 0))
                return cost, False
            return cost, not moved_count

        cost, iteration_count, converged = iterate_until_converged(run_iteration, math.inf, max_iter)
        if converged and sizes.all():  # without the rounding errors of the running sums, equal optima are equal
            centers = encoding.compute_prototypes(labels, k)
        return float(f"{cost:.12g}"), CenterFit(centers, None, iteration_count, converged)

    return run_lloyd


def _find_improving_labels(dataset: WeightedDataset, centers: FloatArray) -> IntArray | None:
    """Return the labels after moves that lower the cost only because the two means shift (Hartigan and Wong, 1979).

    Returns None if there is no such move. No two moves share a cluster, so their gains add up.
    """
    labels, nearest, second = dataset.distance.find_nearest(dataset.points, centers)
    loads, margins = np.bincount(labels, dataset.weights, len(centers)), second - nearest
    indices = np.argsort(margins, kind="stable")[:_MAX_HARTIGAN_CANDIDATES]
    indices = indices[loads[labels[indices]] > dataset.weights[indices] * (1 + TIE_TOLERANCE)]
    if not (len(indices) and loads.all()):
        return None
    points, weights, is_numeric = (
        dataset.points[indices],
        dataset.weights[indices, None],
        dataset.distance.parameters == 0,
    )
    costs = dataset.distance.compute_matrix(points, centers) ** 2
    numeric_costs = dataset.distance.compute_matrix(points * is_numeric, centers * is_numeric) ** 2
    own = np.arange(len(indices)), labels[indices]
    savings = costs[own] + numeric_costs[own] * weights[:, 0] / (loads[own[1]] - weights[:, 0])
    gains = weights * (savings[:, None] * (1 - TIE_TOLERANCE) - costs + numeric_costs * weights / (loads + weights))
    gains[own] = 0
    changed_clusters: set[int] = set()
    for row in np.argsort(-gains.max(axis=1), kind="stable")[: np.count_nonzero(gains.max(axis=1) > 0)]:
        if changed_clusters.isdisjoint(pair := (own[1][row], gains[row].argmax())):
            labels[indices[row]] = pair[1]
            changed_clusters.update(pair)
    return labels if changed_clusters else None


def _apply_hartigan_moves(dataset: WeightedDataset, fit: CenterFit, max_iter: int) -> CenterFit:
    """Leave a fixed point of Lloyd's algorithm for a better one nearby, while there is one."""
    k = len(fit.centers)
    if not fit.converged or k == 1 or len(dataset.points) > _MAX_HARTIGAN_CLUSTER_SIZE * k:
        return fit
    get_tools = functools.cache(lambda: (PrototypeEncoding(dataset), _create_local_search(dataset, max_iter)))
    for _ in range(_MAX_HARTIGAN_ROUNDS):
        if (labels := _find_improving_labels(dataset, fit.centers)) is None:
            break
        encoding, run_lloyd = get_tools()
        fit = run_lloyd(encoding.compute_prototypes(labels, k))[1]._replace(iterations=fit.iterations)
    return fit


@register_method
@dataclass(frozen=True, kw_only=True)
class KPrototypes(SizeBoundedMethod):
    name = "kprototypes"
    description = "Cluster rows of numbers and categories around k prototypes, which are their means and modes."
    example = "FROM kprototypes('survey', k := 3)"
    metrics = ("mixed",)
    supports_passes = True

    metric: str = METRIC.with_default("mixed").as_field()
    gamma: float | None = Parameter(
        Number(1e-12, 1e12),
        None,
        "The cost of a category mismatch, in squared scaled units. By default it balances the two kinds of column.",
    ).as_field()
    restarts: int | None = RESTARTS.as_field()
    max_iter: int = MAX_ITER.as_field()

    def get_metric(self) -> Metric:
        return MIXED if self.gamma is None else dataclasses.replace(MIXED, gamma=self.gamma)

    @property
    def cost_power(self) -> int:
        return 2

    def create_center_search(self, dataset: WeightedDataset) -> Callable[[int], CenterFit]:
        create_search = functools.partial(_create_local_search, max_iter=self.max_iter)

        def find_prototypes(k: int) -> CenterFit:
            fit = search_with_restarts(
                dataset,
                k,
                create_search,
                restarts=self.restarts,
                seed=self.seed,
                power=2,
                confirmation_count=_CONFIRMATION_COUNT,
                cost_tolerance=_CONFIRMATION_TOLERANCE,
            )
            return _apply_hartigan_moves(dataset, fit, self.max_iter)

        return find_prototypes

    def refine_centers(self, dataset: WeightedDataset, centers: FloatArray) -> CenterFit:
        return _create_local_search(dataset, self.max_iter)(centers)[1]

    def create_center_update(self, dataset: WeightedDataset) -> CenterUpdate:
        encoding = PrototypeEncoding(dataset)

        def update_centers(labels: IntArray, previous: CenterFit) -> CenterFit:
            return CenterFit(encoding.compute_prototypes(labels, len(previous.centers)))

        return update_centers

    def compute_statistics(self, dataset: WeightedDataset, state: ClusterState, assignment: Assignment) -> Statistics:
        k, columns = len(state.centers), find_category_columns(dataset)
        return {
            "sums": compute_cluster_sums(dataset, assignment.labels, k),
            "category_columns": columns,
            "levels": count_column_levels(dataset.points.take(columns, axis=1), dataset.weights, assignment.labels, k),
        }

    def merge_statistics(self, first: Statistics, second: Statistics) -> Statistics:
        levels = merge_column_levels(first["levels"], second["levels"], self.name)
        return {**first, "sums": first["sums"] + second["sums"], "levels": levels}

    def update_state(self, state: ClusterState, statistics: Statistics) -> StateUpdate:
        centers = compute_centroids_from_sums(statistics["sums"], False, state.centers)
        if statistics["levels"]:
            centers[:, statistics["category_columns"]] = compute_column_modes(statistics["levels"])
        return StateUpdate(ClusterState(centers))
