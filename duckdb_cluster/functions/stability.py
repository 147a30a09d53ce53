"""cluster_stability: each cluster's mean Jaccard similarity to its best match in bootstrap fits (Hennig, 2007)."""

import dataclasses

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.evaluation.validity import compute_best_jaccard
from duckdb_cluster.functions.estimation import Estimator, create_estimator
from duckdb_cluster.functions.fitting import ResultColumns, map_partitions
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.result import ClusteringResult
from duckdb_cluster.models.clustering import fit_partition
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.runtime.execution import parallel_map, report_progress


def _average_similarities(similarities: FloatArray) -> FloatArray:
    """Average (resamples, k) similarities. NaN marks a resample without a row of the cluster."""
    with np.errstate(invalid="ignore"):
        return np.nansum(similarities, axis=0) / (similarities >= 0).sum(axis=0)


def _match_labels(labels: IntArray, target_labels: IntArray, weights: FloatArray, k: int) -> IntArray:
    """Return `labels` with each cluster's number in `target_labels`, or else the latter if two would share one."""
    overlaps = np.bincount(labels * k + target_labels, weights, k * k).reshape(k, k)
    numbers = overlaps.argmax(axis=1)
    return numbers[labels] if len(np.unique(numbers)) == k and overlaps.any(axis=1).all() else target_labels


def compute_cluster_stability(
    preprocessed: PreprocessedData, method: ClusteringMethod, result: ClusteringResult, resample_count: int
) -> FloatArray:
    """Return the mean Jaccard similarity of each cluster of `result`, a fit of `method` to these rows."""
    k, row_count = result.cluster_count, len(preprocessed.rows)
    # Rows are drawn in an order that depends on their values alone. Weighted rows arrive sorted by weight.
    order = np.argsort(preprocessed.point_indices, kind="stable")
    point_indices = preprocessed.point_indices[order]
    row_weights = 1 if preprocessed.row_weights is None else preprocessed.row_weights[order]

    def match_resample(index: int) -> FloatArray:
        rng = np.random.default_rng((method.seed, index))
        draw_counts = np.bincount(rng.integers(row_count, size=row_count), minlength=row_count)
        weights = np.bincount(point_indices, draw_counts * row_weights).astype(float)
        drawn = np.flatnonzero(weights)
        resample = preprocessed._replace(
            dataset=preprocessed.dataset.select_points(drawn, weights[drawn]),
            assignment_only_rows=preprocessed.assignment_only_rows[:0],
        )
        reseeded = dataclasses.replace(method, seed=int(rng.integers(2**62)))
        labels = fit_partition(resample, reseeded, allow_fewer_clusters=True).result.assignment.labels
        return compute_best_jaccard(result.assignment.labels[drawn], labels, weights[drawn], k)

    similarities = np.empty((resample_count, k))
    for index in range(resample_count):
        report_progress("resampling", index / resample_count)
        similarities[index] = match_resample(index)
    return _average_similarities(similarities)


def _estimate_cluster_stability(
    preprocessed: PreprocessedData, estimator: Estimator, result: ClusteringResult, resample_count: int
) -> FloatArray:
    """Use a little bootstrap (Kleiner et al., 2014): each resample distributes all rows over one sample's points."""
    method, dataset, sample, indices = estimator
    k, row_counts = result.cluster_count, np.bincount(preprocessed.point_indices)
    represented_counts = np.minimum(row_counts[indices] * sample.weights / dataset.weights[indices], row_counts.sum())
    # The resamples scatter around the sample's own optimum, so they are compared with that one.
    centers = estimator.estimate_centers(k, result.state.centers)
    labels = _match_labels(
        sample.distance.assign_points(sample.points, centers)[0], result.assignment.labels[indices], sample.weights, k
    )

    def match_resample(index: int) -> FloatArray:
        rng = np.random.default_rng((method.seed, index))
        weights = sample.weights * rng.poisson(represented_counts) / represented_counts
        drawn = np.flatnonzero(weights)
        resample, reseeded = (
            sample.select_points(drawn, weights[drawn]),
            dataclasses.replace(method, seed=int(rng.integers(2**62))),
        )
        centers = reseeded.estimate_centers(
            dataset, resample, k, is_available=lambda candidates: rng.poisson(row_counts[candidates]) > 0
        )
        return compute_best_jaccard(
            labels[drawn], sample.distance.assign_points(resample.points, centers)[0], resample.weights, k
        )

    return _average_similarities(np.array(parallel_map(match_resample, range(resample_count), "resampling")))


def measure_stability(
    source: Source, method: ClusteringMethod, options: PreprocessingOptions, resamples: int, exact: bool
) -> ResultColumns:
    def measure_partition(table: FeatureTable, preprocessed: PreprocessedData) -> ResultColumns:
        result = fit_partition(preprocessed, method, allow_fewer_clusters=bool(options.partition_by)).result
        if not exact and (estimator := create_estimator(preprocessed.dataset, method, result.cluster_count)):
            jaccard = _estimate_cluster_stability(preprocessed, estimator, result, resamples)
        else:
            jaccard = compute_cluster_stability(preprocessed, method, result, resamples)
        return {"cluster": np.arange(1, len(jaccard) + 1), "jaccard": jaccard}

    return map_partitions(measure_partition, source, method, options)
