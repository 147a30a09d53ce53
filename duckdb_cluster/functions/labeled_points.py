"""The labeled points of one partition, and the scores that the fits, cluster_score and cluster_sweep share."""

import math
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.evaluation.silhouette import compute_silhouettes
from duckdb_cluster.evaluation.silhouette_distances import DistanceSums, compute_distance_sums
from duckdb_cluster.evaluation.validity import Dispersion, compute_dispersion
from duckdb_cluster.kernels.metrics import EARTH_RADIUS_KM
from duckdb_cluster.methods.result import UNASSIGNED, ClusteringResult
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.scaling import ColumnLayout


class LabeledPoints(NamedTuple):
    """The fitted rows of one partition that are in a cluster. Equal rows with different labels are different points."""

    dataset: WeightedDataset
    # For each point, from 0 to k - 1.
    labels: IntArray
    k: int
    # For each row: its index in the source, the index of its point, and its normalized weight.
    rows: IntArray
    point_indices: IntArray
    row_weights: FloatArray | None
    observation_weight: float | None


def _split_by_label(preprocessed: PreprocessedData, row_labels: IntArray) -> LabeledPoints:
    """Drop the rows with a negative label, and make a point of each remaining (point, label) pair."""
    is_labeled, label_count = row_labels >= 0, max(int(row_labels.max()), 0) + 1
    weights = None if preprocessed.row_weights is None else preprocessed.row_weights[is_labeled]
    pair_keys = preprocessed.point_indices[is_labeled] * label_count + row_labels[is_labeled]
    pairs, point_indices = np.unique(pair_keys, return_inverse=True)
    points, point_labels = np.divmod(pairs, label_count)
    dataset = preprocessed.dataset.select_points(points, np.bincount(point_indices, weights).astype(float))
    present, labels = np.unique(point_labels, return_inverse=True)
    return LabeledPoints(
        dataset,
        labels,
        len(present),
        preprocessed.rows[is_labeled],
        point_indices,
        weights,
        preprocessed.observation_weight,
    )


def _label_all_points(preprocessed: PreprocessedData, labels: IntArray, k: int) -> LabeledPoints:
    return LabeledPoints(
        preprocessed.dataset,
        labels,
        k,
        preprocessed.rows,
        preprocessed.point_indices,
        preprocessed.row_weights,
        preprocessed.observation_weight,
    )


def select_labeled_points(preprocessed: PreprocessedData, source_labels: IntArray) -> LabeledPoints:
    """`source_labels` has a code for each row of the source, which is negative where the row is in no cluster."""
    row_labels, point_labels = source_labels[preprocessed.rows], source_labels[preprocessed.representative_rows]
    if point_labels.min() < 0 or (point_labels[preprocessed.point_indices] != row_labels).any():
        return _split_by_label(preprocessed, row_labels)
    present = np.unique(point_labels)
    return _label_all_points(preprocessed, present.searchsorted(point_labels), len(present))


def select_clustered_points(preprocessed: PreprocessedData, result: ClusteringResult) -> LabeledPoints:
    """Return a fit's points without its noise, and without incomplete points for which the metric has no distance."""
    dataset, labels = preprocessed.dataset, result.assignment.labels
    if dataset.missing_counts is not None and not dataset.distance.metric.accepts_missing:
        labels = np.where(dataset.missing_counts > 0, UNASSIGNED, labels)
    if labels.min() < 0 or (result.medoid_indices < 0).any():
        return _split_by_label(preprocessed, labels[preprocessed.point_indices])
    return _label_all_points(preprocessed, labels, result.cluster_count)


class Silhouettes(NamedTuple):
    distance_sums: DistanceSums
    # For each row.
    coefficients: FloatArray


def compute_labeled_silhouettes(
    points: LabeledPoints, silhouette: str, seed: int, effort: float = 1
) -> Silhouettes | None:
    """Return None under silhouette 'none', and for fewer than two clusters."""
    if points.k < 2 or silhouette == "none":
        return None
    sums = compute_distance_sums(points.dataset, points.labels, points.k, silhouette == "exact", seed, effort)
    return Silhouettes(
        sums,
        compute_silhouettes(sums, points.labels, points.point_indices, points.row_weights, points.observation_weight),
    )


def summarize_silhouettes(points: LabeledPoints, silhouettes: Silhouettes | None) -> dict[str, float]:
    if silhouettes is None:
        return dict.fromkeys(("silhouette", "min_silhouette", "negative_share"), math.nan)

    def compute_mean(values: FloatArray) -> float:
        """Sum in sorted order, so that the row order does not affect the last digit."""
        weighted = values if points.row_weights is None else values * points.row_weights
        return float(np.sort(weighted).sum() / points.dataset.weights.sum())

    coefficients = silhouettes.coefficients
    return {
        "silhouette": compute_mean(coefficients),
        "min_silhouette": float(coefficients.min()),
        "negative_share": compute_mean(1.0 * (coefficients < 0)),
    }


def compute_variance_scores(
    table: FeatureTable, preprocessed: PreprocessedData, points: LabeledPoints
) -> dict[str, float]:
    """Euclidean sums of squares of the scaled columns, whatever the metric. NaN with categories or missing values."""
    metric, columns, dataset = table.metric, preprocessed.scaling.column_indices, points.dataset
    has_categories = (
        metric.is_categorical or ColumnLayout.from_features(table.features, metric, "none").is_category[columns].any()
    )
    has_missing = dataset.missing_counts is not None and dataset.missing_counts.any()
    is_defined = points.k and not (has_categories or has_missing or table.graph)
    dispersion = compute_dispersion(dataset, points.labels, points.k) if is_defined else Dispersion()
    unit = EARTH_RADIUS_KM if metric.name == "haversine" else preprocessed.scaling.unit
    with np.errstate(over="ignore"):
        return {
            "calinski_harabasz": dispersion.calinski_harabasz,
            "davies_bouldin": dispersion.davies_bouldin,
            "within_ss": dispersion.within_ss * unit * unit,
            "between_ss": dispersion.between_ss * unit * unit,
            "r_squared": dispersion.r_squared,
            "rmsstd": math.sqrt(dispersion.within_variance / len(columns)) * unit,
        }
