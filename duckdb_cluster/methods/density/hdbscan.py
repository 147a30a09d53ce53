"""HDBSCAN* and GLOSH outlier scores (Campello, Moulavi, Zimek and Sander 2015)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.distances.neighbors import NeighborIndex
from duckdb_cluster.kernels.condensed_tree import CLUSTER, CondensedTree, condense_tree, select_clusters
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.methods.base import register_method
from duckdb_cluster.methods.density.base import ROW_COUNT, DensityMethod
from duckdb_cluster.methods.result import NOISE, ClusteringResult, Exemplars
from duckdb_cluster.parameters import Choice, Integer, Parameter
from duckdb_cluster.runtime.execution import report_progress

# In distinct rows of average weight.
_MIN_DEFAULT_CLUSTER_SIZE = 5
_MAX_DEFAULT_MIN_SAMPLES = 15


def _build_sorted_edges(
    index: NeighborIndex, weights: FloatArray, min_samples: float, min_weight: float
) -> tuple[IntArray, FloatArray]:
    """Return the pairs and ascending lengths that `condense_tree` takes."""
    core_distances = index.compute_core_distances(weights, min_samples)
    pairs, lengths = index.build_spanning_forest(core_distances).connect_trees()
    # The duplicates of a point are connected to each other at its core distance.
    if (heavy := np.flatnonzero(weights >= min_weight)).size:
        pairs, lengths = (
            np.concatenate([pairs, np.column_stack([heavy, heavy])]),
            np.append(lengths, core_distances[heavy]),
        )
    order = lengths.argsort()
    return take_rows(pairs, order), index.to_distances(take_rows(lengths, order))


def _build_condensed_tree(
    index: NeighborIndex, weights: FloatArray, min_samples: float, min_cluster_size: float
) -> CondensedTree:
    point_count, min_weight = len(weights), min_cluster_size * (1 - TIE_TOLERANCE)
    pairs, lengths = _build_sorted_edges(index, weights, min_samples, min_weight)
    report_progress("condensing")
    capacity = 2 * min(point_count, int(weights.sum() / min_weight) + 1)
    links, weights = np.arange(point_count, dtype=np.int32).repeat(4).reshape(-1, 4), weights.repeat(2).reshape(-1, 2)
    links[:, CLUSTER] = -1
    tree = CondensedTree(
        np.full(point_count, -1), np.full(point_count, np.inf), np.empty(capacity, np.intp), *np.zeros((4, capacity))
    )
    pending = np.empty((capacity, 2), np.intp)
    cluster_count = condense_tree(pairs, lengths, weights, min_weight, links, pending, tree)
    return CondensedTree(*tree[:2], *(array[:cluster_count] for array in tree[2:]))  # type: ignore[arg-type]


def _compute_density_ratios(reference_levels: FloatArray, levels: FloatArray) -> FloatArray:
    """Return each point's density relative to a reference density, capped at 1."""
    return np.divide(reference_levels, levels, out=np.ones(len(levels)), where=levels > reference_levels)


@register_method
@dataclass(frozen=True, kw_only=True)
class Hdbscan(DensityMethod):
    name = "hdbscan"
    description = "Find clusters of any shape and density, and their number. Cluster 0 is noise."
    example = "FROM hdbscan('survey', min_cluster_size := 10)"
    result_columns: ClassVar = {"probability": "DOUBLE", "outlier_score": "DOUBLE"}
    column_descriptions: ClassVar = {
        "probability": "The row's density relative to its cluster's densest part, and 0 for noise.",
        "outlier_score": "The GLOSH outlier score, from 0 to 1. It is defined for noise too.",
    }

    min_cluster_size: int | None = Parameter(
        Integer(2, ROW_COUNT.maximum),
        None,
        "The minimum number of rows in a cluster. By default, the square root of the row count, and at least 5.",
    ).as_field()
    min_samples: int | None = Parameter(
        ROW_COUNT,
        None,
        "The number of nearest rows, itself included, that measures a row's density. "
        "By default min_cluster_size, which is capped at 15 if it is not given either.",
    ).as_field()
    selection: str = Parameter(
        Choice(("eom", "leaf")), "eom", "'eom' selects the most persistent clusters, and 'leaf' the smallest."
    ).as_field()

    def get_row_count_dependency(self) -> str | None:
        return None if self.min_cluster_size is None else "min_cluster_size"

    def resolve_sizes(self, weights: FloatArray) -> tuple[float, float]:
        """Return min_cluster_size and min_samples. The defaults count distinct rows, each of average weight."""
        if self.min_cluster_size is not None:
            return self.min_cluster_size, self.min_samples or self.min_cluster_size
        size, mean_weight = max(math.isqrt(len(weights)), _MIN_DEFAULT_CLUSTER_SIZE), float(weights.mean())
        return size * mean_weight, self.min_samples or min(size, _MAX_DEFAULT_MIN_SAMPLES) * mean_weight

    def fit(self, dataset: WeightedDataset, k: int | None) -> ClusteringResult:
        min_cluster_size, min_samples = self.resolve_sizes(dataset.weights)
        index = self.build_index(dataset, min_samples)
        tree = _build_condensed_tree(index, index.to_slot_order(dataset.weights), min_samples, min_cluster_size)
        clusters, levels = index.to_point_order(tree.point_clusters), index.to_point_order(tree.point_levels)
        del index

        # Per-cluster arrays have a last element for the cluster -1.
        count = len(tree.parents)
        selected, peak_levels = np.full(count + 1, -1), np.full(count + 1, np.inf)
        select_clusters(tree, self.selection == "leaf", np.full(count, -1.0), selected[:-1], peak_levels[:-1])
        cluster_labels = np.where(selected < 0, NOISE, (selected == np.arange(count + 1)).cumsum()[selected] - 1)
        labels = cluster_labels[clusters]
        probabilities = _compute_density_ratios(np.append(tree.min_levels, 0)[selected][clusters], levels)
        probabilities[labels < 0] = 0
        outlier_scores = 1 - _compute_density_ratios(peak_levels[clusters], levels)
        outlier_scores[levels == np.inf] = np.nan  # no density is defined

        # A point joins a cluster if it is nearer than the level at which that cluster merges with another.
        radii = np.append(np.minimum(tree.max_levels, np.finfo(float).max), 0)[selected][clusters]
        columns = {"probability": probabilities, "outlier_score": outlier_scores}
        return self.create_result(dataset, labels, Exemplars(dataset.points, labels, radii), columns)
