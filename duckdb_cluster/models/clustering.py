"""Runs a method on one partition's preprocessed rows, and numbers the clusters by size."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.errors import Argument, ClusterError, TooManyClustersError
from duckdb_cluster.methods.base import ClusteringMethod, Fitter
from duckdb_cluster.methods.result import NOISE, Assignment, ClusteringResult, ClusterState
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData


class PartitionClustering(NamedTuple):
    """Labels run from 0, largest cluster first. Multiply distances and heights by the scaling's unit."""

    result: ClusteringResult
    # For the partition's assignment-only rows.
    assignment_only: Assignment

    def get_row_labels(self, preprocessed: PreprocessedData) -> IntArray:
        """Return the labels of the fitted rows, followed by those of the assignment-only rows."""
        return np.concatenate([self.result.assignment.labels[preprocessed.point_indices], self.assignment_only.labels])


def _assign_remaining_rows(
    preprocessed: PreprocessedData, method: ClusteringMethod, result: ClusteringResult
) -> Assignment:
    dataset, points = preprocessed.dataset, preprocessed.assignment_only_points
    if not len(preprocessed.assignment_only_rows):
        return Assignment(np.empty(0, np.intp), np.empty(0))
    # Zero-weight rows get the labels that a model would give them. Other assignment-only rows need no exemplars.
    weights = preprocessed.assignment_only_weights
    has_zero_weights = weights is not None and not weights.all()
    state = method.build_model_state(dataset, result) if has_zero_weights else result.state
    return method.predict(state, points, dataset.distance)


def _sum_cluster_weights(labels: IntArray, weights: FloatArray | None, k: int) -> NDArray[Any]:
    return np.bincount(labels - NOISE, weights, k - NOISE)[-NOISE:]


def finalize_clustering(
    preprocessed: PreprocessedData, method: ClusteringMethod, result: ClusteringResult
) -> PartitionClustering:
    """Assign the assignment-only rows, and order the clusters by descending weight, then by center."""
    assignment_only, k = _assign_remaining_rows(preprocessed, method, result), result.cluster_count
    sizes = _sum_cluster_weights(result.assignment.labels, preprocessed.dataset.weights, k)
    if len(assignment_only.labels):
        sizes = sizes + _sum_cluster_weights(assignment_only.labels, preprocessed.assignment_only_weights, k)
    if preprocessed.row_weights is not None:  # so that rounding errors of fractional weights break no tie
        sizes = sizes.astype(np.float32)
    order = np.lexsort((*result.state.centers.T[::-1], -sizes))
    return PartitionClustering(result.reorder_clusters(order), assignment_only.reorder_clusters(order))


def _create_k_error(k: int, available: int, noun_phrase: str) -> ClusterError:
    there = (
        f"are only {available:,} {noun_phrase.format('s')}" if available != 1 else f"is only 1 {noun_phrase.format('')}"
    )
    return ClusterError(
        f"k is {k:,}, but there {there} in the used columns",
        hint=t"Use {Argument('k', available)} or less",
        parameter="k",
        value=k,
    )


def _create_fitter(preprocessed: PreprocessedData, method: ClusteringMethod) -> Fitter:
    dataset = preprocessed.dataset
    if method.initial_centers is None:
        return method.create_fitter(dataset)
    centers = preprocessed.scaling.transform(method.initial_centers)
    if not (np.abs(centers) < 1e100).all():
        raise ClusterError(
            f"centers has a row with no finite {dataset.distance.metric.name} distance to the source's rows",
            hint="Replace that row",
            parameter="centers",
        )

    def fit(k: int | None) -> ClusteringResult:
        """A partition with fewer distinct rows than centers is fitted without them."""
        refined = method.refine(dataset, ClusterState(centers)) if k == len(centers) else None
        return refined or method.fit(dataset, k)

    return fit


def create_partition_fitter(
    preprocessed: PreprocessedData, method: ClusteringMethod, *, allow_fewer_clusters: bool
) -> Callable[[int | None], PartitionClustering]:
    """Return a function that fits each k, sharing work between them.

    `allow_fewer_clusters` is for a partition or a resample, which may have fewer than k distinct rows.
    """
    point_count = len(preprocessed.dataset.points)
    method = method.scale_distances(preprocessed.scaling.unit)
    get_fitter = functools.cache(lambda: _create_fitter(preprocessed, method))

    def fit(k: int | None) -> PartitionClustering:
        if k and k > point_count and not allow_fewer_clusters:
            raise _create_k_error(k, point_count, "distinct row{}")
        try:
            result = get_fitter()(k and min(k, point_count))
        except TooManyClustersError as error:
            if not allow_fewer_clusters:
                raise
            result = get_fitter()(error.max_k)
        if k and k > result.cluster_count and not allow_fewer_clusters:
            raise _create_k_error(k, result.cluster_count, "row{} at a distance from each other")
        return finalize_clustering(preprocessed, method, result)

    return fit


def fit_partition(
    preprocessed: PreprocessedData, method: ClusteringMethod, *, allow_fewer_clusters: bool
) -> PartitionClustering:
    return create_partition_fitter(preprocessed, method, allow_fewer_clusters=allow_fewer_clusters)(method.k)
