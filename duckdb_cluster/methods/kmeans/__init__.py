"""k-means (Lloyd, 1982)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_centroids_from_sums, compute_cluster_sums
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.methods.base import StateUpdate, Statistics, register_method
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.methods.initialization import INITIALIZERS
from duckdb_cluster.methods.kmeans.lloyd import run_lloyd
from duckdb_cluster.methods.kmeans.search import KMeansSearch
from duckdb_cluster.methods.result import Assignment, ClusterState
from duckdb_cluster.methods.size_bounded import CenterUpdate, SizeBoundedMethod
from duckdb_cluster.parameters import MAX_ITER, RESTARTS, Choice, Parameter


@register_method
@dataclass(frozen=True, kw_only=True)
class KMeans(SizeBoundedMethod):
    name = "kmeans"
    description = "Cluster rows around k means."
    example = "FROM kmeans('survey', k := 3)"
    metrics = ("euclidean", "cosine")
    supports_passes = True

    init: str = Parameter(Choice(tuple(INITIALIZERS)), "kmeans++", "How the initial centers are chosen.").as_field()
    algorithm: str = Parameter(
        Choice(("auto", "lloyd", "elkan", "hamerly")),
        "auto",
        "'lloyd' measures every row in each iteration, 'elkan' and 'hamerly' skip rows by distance bounds, and 'auto' "
        "also searches for a better optimum.",
    ).as_field()
    restarts: int | None = RESTARTS.as_field()
    max_iter: int = MAX_ITER.as_field()

    @property
    def cost_power(self) -> int:
        return 2 if self.metric == "euclidean" else 1

    def create_center_search(self, dataset: WeightedDataset) -> Callable[[int], CenterFit]:
        search = KMeansSearch(self.algorithm, self.init, self.restarts, self.max_iter, self.seed)
        return functools.partial(search.find_centers, dataset)

    def refine_centers(self, dataset: WeightedDataset, centers: FloatArray) -> CenterFit:
        return run_lloyd(dataset, centers, self.max_iter)

    def create_center_update(self, dataset: WeightedDataset) -> CenterUpdate:
        def update_centers(labels: IntArray, previous: CenterFit) -> CenterFit:
            sums = compute_cluster_sums(dataset, labels, len(previous.centers))
            return CenterFit(compute_centroids_from_sums(sums, self.metric == "cosine", previous.centers))

        return update_centers

    def compute_statistics(self, dataset: WeightedDataset, state: ClusterState, assignment: Assignment) -> Statistics:
        return {"sums": compute_cluster_sums(dataset, assignment.labels, len(state.centers))}

    def update_state(self, state: ClusterState, statistics: Statistics) -> StateUpdate:
        centers = compute_centroids_from_sums(statistics["sums"], self.metric == "cosine", state.centers)
        return StateUpdate(ClusterState(centers))
