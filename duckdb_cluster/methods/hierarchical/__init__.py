"""Agglomerative and divisive hierarchical clustering: a dendrogram, cut into k clusters or at a height."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

from duckdb_cluster.distances.centroids import compute_center_distances, compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.members import argmin_by_cluster, group_by_cluster
from duckdb_cluster.distances.metrics import MINKOWSKI_P
from duckdb_cluster.distances.precomputed import PrecomputedDistance
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import MAX_EXEMPLARS, ClusteringMethod, Fitter, register_method
from duckdb_cluster.methods.hierarchical.dendrogram import build_dendrogram, count_clusters_at_height, label_nodes
from duckdb_cluster.methods.hierarchical.linkages import LINKAGES
from duckdb_cluster.methods.hierarchical.merges import Dendrogram
from duckdb_cluster.methods.medoids import MAX_EXACT_MEDOID_POINTS, compute_medoids, estimate_medoids
from duckdb_cluster.methods.nearest import condense_exemplars
from duckdb_cluster.methods.result import Assignment, ClusteringResult, ClusterState, Exemplars
from duckdb_cluster.parameters import DEFAULT_K, Choice, K, Number, Parameter
from duckdb_cluster.quoting import quote_literal


@dataclass(frozen=True, kw_only=True)
class HierarchicalMethod(ClusteringMethod):
    is_hierarchical = True

    k: int | None = K.as_field()
    linkage: str = "ward"
    height: float | None = Parameter(
        Number(0), None, "Instead of k: make every merge up to and including this height."
    ).as_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        if LINKAGES[self.linkage].needs_euclidean and self.metric != "euclidean":
            raise ClusterError(
                f"{self.linkage} linkage needs Euclidean distance, not {quote_literal(self.metric)}",
                hint=t"Use hclust with {Argument('linkage', 'average')}, or kmedoids",
                parameter="metric",
                value=self.metric,
            )
        if self.k is not None and self.height is not None:
            raise ClusterError(
                t"{Argument('k', self.k)} and {Argument('height', self.height)} are mutually exclusive",
                hint="Pass only one",
                parameter="height",
                value=self.height,
            )
        if self.k is None and self.height is None:
            object.__setattr__(self, "k", DEFAULT_K)

    @property
    def cost_power(self) -> int:
        return 2 if self.linkage == "ward" else 1

    @property
    def has_quadratic_cost(self) -> bool:
        return True

    def scale_distances(self, unit: float) -> Self:
        return self if self.height is None else dataclasses.replace(self, height=self.height / unit)

    def fit(self, dataset: WeightedDataset, k: int | None) -> ClusteringResult:
        return self.create_fitter(dataset)(k)

    def create_fitter(self, dataset: WeightedDataset) -> Fitter:
        if LINKAGES[self.linkage].needs_euclidean and isinstance(dataset.distance, PrecomputedDistance):
            raise ClusterError(
                f"{self.linkage} linkage needs coordinates, not precomputed distances",
                hint=t"Use {Argument('linkage', 'average')}",
                parameter="linkage",
                value=self.linkage,
            )
        dendrogram = build_dendrogram(dataset, self.linkage)
        return lambda k: self._cut(
            dataset, dendrogram, k or count_clusters_at_height(dendrogram.heights, self.height or 0)
        )

    def build_model_state(self, dataset: WeightedDataset, result: ClusteringResult) -> ClusterState:
        """A dendrogram's clusters need not be the cells of their centers, so a model predicts by exemplars."""
        if not dataset.distance.has_all_pairs:
            return ClusterState(result.state.centers, Exemplars(dataset.points, result.assignment.labels))
        exemplars = condense_exemplars(dataset, result.assignment.labels, result.medoid_indices, MAX_EXEMPLARS)
        if len(exemplars.points) > MAX_EXEMPLARS:
            raise ClusterError(
                f"reproducing the dendrogram's clusters takes more than {MAX_EXEMPLARS:,} exemplars",
                hint=f"Fit on at most {MAX_EXEMPLARS:,} rows, or use kmeans",
                parameter="method",
                value=self.name,
            )
        return ClusterState(result.state.centers, exemplars)

    def _cut(self, dataset: WeightedDataset, dendrogram: Dendrogram, k: int) -> ClusteringResult:
        """Ward's centers are centroids, and those of the other linkages are medoids."""
        point_count, medoids = len(dataset.points), None
        if not dataset.distance.has_all_pairs and k < (min_k := np.isinf(dendrogram.heights).sum() + 1):
            raise ClusterError(
                f"k is {k:,}, but the pairs in distances form {min_k:,} unconnected groups",
                hint=t"Use {Argument('k', int(min_k))} or more, or {Argument('height')}",
                parameter="k",
                value=k,
            )
        roots = label_nodes(dendrogram.pairs[: point_count - k], point_count).roots
        labels = (np.bincount(roots) > 0).cumsum()[roots] - 1
        if self.linkage == "ward":
            centers = compute_centroids(dataset, labels, k)
        else:
            # Exact medoids take quadratic time, and would dominate that of a large spanning tree.
            is_subquadratic = self.linkage == "single" and point_count > MAX_EXACT_MEDOID_POINTS
            find_medoids = (
                estimate_medoids if is_subquadratic or not dataset.distance.has_all_pairs else compute_medoids
            )
            medoids = find_medoids(dataset, group_by_cluster(dataset.weights, labels, k), self.seed)
            centers = dataset.points[medoids]
        distances = compute_center_distances(dataset, labels, centers)
        return ClusteringResult(
            ClusterState(centers),
            Assignment(labels, distances),
            argmin_by_cluster(distances, labels, k) if medoids is None else medoids,
            centers_are_medoids=medoids is not None,
            height=dendrogram.heights[point_count - k] if k > 1 else np.nan,
        )


@register_method
@dataclass(frozen=True, kw_only=True)
class Hclust(HierarchicalMethod):
    name = "hclust"
    description = "Build a dendrogram and cut it into k clusters (3 by default), or at a height."
    example = "FROM hclust('survey', k := 3, linkage := 'average')"
    accepts_distances = True

    p: float | None = MINKOWSKI_P.as_field()
    linkage: str = Parameter(Choice(tuple(LINKAGES)), "ward", "The distance between clusters.").as_field()


@register_method
@dataclass(frozen=True, kw_only=True)
class Ward(HierarchicalMethod):
    name = "ward"
    description = "hclust with Ward's linkage."
    example = "FROM ward('survey', k := 3)"
