"""Reads a table with a label column, for the functions that measure distances in it."""

import copy
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.distances.members import argmin_by_cluster
from duckdb_cluster.distances.metrics import PRECOMPUTED, Metric
from duckdb_cluster.errors import Argument, ClusterError, format_values
from duckdb_cluster.evaluation.consistency import matches_center_distances
from duckdb_cluster.functions.labeled_points import LabeledPoints, select_labeled_points
from duckdb_cluster.functions.model_arguments import read_model_features
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.parameters import MAX_CLUSTERS
from duckdb_cluster.preprocessing.feature_table import FeatureTable, read_features
from duckdb_cluster.preprocessing.labels import (
    FitColumns,
    apply_result_weight,
    encode_labels,
    find_label_column,
    find_label_groups,
    find_noise_rows,
    has_column,
    match_fit_to_labels,
    read_fit_columns,
    remove_noise_label,
    validate_label_count,
)
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, preprocess_partitions
from duckdb_cluster.preprocessing.source import Source


def _matches_fit(preprocessed: PreprocessedData, fit: FitColumns, labels: IntArray) -> bool:
    """Whether the table's `distance` column can be reproduced from these points."""
    assert fit.distances is not None
    points = select_labeled_points(preprocessed, np.where(np.isnan(fit.distances), -1, labels))
    if not points.k:
        return True
    distances = fit.distances[points.rows] / preprocessed.scaling.unit
    centrality = distances if fit.is_medoid is None else np.where(fit.is_medoid[points.rows], -1, distances)
    medoids = points.point_indices[argmin_by_cluster(centrality, points.labels[points.point_indices], points.k)]
    return matches_center_distances(points.dataset, points.labels, medoids, points.point_indices, distances)


class LabeledTable(NamedTuple):
    table: FeatureTable
    options: PreprocessingOptions
    # A code for each row's label, or -1 for NULL and noise.
    labels: IntArray
    fit: FitColumns

    def map_partitions[R](self, function: Callable[[PreprocessedData, int], R]) -> list[R | None]:
        """Without `columns`, first verify that the arguments are those of the fit that made the table."""
        labels = self.labels if self.fit.clusters is None else self.fit.clusters
        must_match = self.options.columns is None and self.fit.distances is not None

        def verify_and_apply(preprocessed: PreprocessedData, partition: int) -> R:
            if must_match and not _matches_fit(preprocessed, self.fit, labels):
                features = format_values(feature.name for feature in self.table.features)
                raise ClusterError(
                    f"the table holds a fit's result, and {self.table.metric.name} distance over {features} does not "
                    "reproduce its column distance",
                    hint=t"Pass the fit's metric, columns, exclude, scale, transform, row_scale, column_weights, "
                    t"missing, weight, levels and partition_by. To measure in another way, or other rows, "
                    t"name the {Argument('columns', [...])}",
                    column="distance",
                )
            return function(preprocessed, partition)

        return preprocess_partitions(verify_and_apply, self.table, self.options)

    def select_points(self, preprocessed: PreprocessedData) -> LabeledPoints:
        points = select_labeled_points(preprocessed, self.labels)
        validate_label_count(points.k, MAX_CLUSTERS, self.options)
        return points


def _try_fit_settings(
    source: Source, options: PreprocessingOptions, metric: Metric, fit: FitColumns, accepts_continuous: bool
) -> FeatureTable | None:
    """Return the features if they reproduce the fit's distances under these settings."""
    if fit.clusters is None or fit.distances is None:
        return None
    clusters = fit.clusters
    try:
        # Reading releases the source's values, which the fallback needs, so it gets a copy.
        table = read_features(copy.copy(source), options, metric, accepts_continuous)
        assert table is not None
        if False in preprocess_partitions(lambda data, partition: _matches_fit(data, fit, clusters), table, options):
            return None
    except ClusterError:
        return None
    source.release()
    return table


def read_labeled_table(
    source: Source,
    options: PreprocessingOptions,
    metric: Metric | None,
    fitted_model: ClusterModel | None = None,
    requires_labels: bool = True,
) -> LabeledTable | None:
    """Return None for an empty source."""
    if options.pairs is not None:
        metric = PRECOMPUTED
    if metric is None:
        raise ClusterError(
            "a table does not record its metric",
            hint=t"Give the fit's, as in {Argument('metric', 'manhattan')}, or its {Argument('model')}",
            parameter="metric",
        )
    if not requires_labels and options.label == "cluster" and not has_column(source, "cluster"):
        options = dataclasses.replace(options, label=None)
    label = find_label_column(source, options) if requires_labels or options.label else None
    labels = encode_labels(source, label) if label else np.full(source.row_count, -1)
    is_noise = find_noise_rows(source, options, label) if label else np.zeros(source.row_count, bool)
    labels = remove_noise_label(labels, is_noise)
    options, fit, table = apply_result_weight(source, options, label), read_fit_columns(source, label), None
    if metric is PRECOMPUTED:
        fit = fit._replace(distances=None)  # there is no setting to verify
    elif fitted_model and source.row_count:
        table = read_model_features(source, options, fitted_model)
    elif metric.is_categorical and options.columns is None:  # kmodes selects no continuous columns
        table = _try_fit_settings(source, options, metric, fit, accepts_continuous=False)
    elif options.scale == "auto" and (is_noise.any() or has_column(source, "is_core")):  # dbscan with eps is unscaled
        unscaled = dataclasses.replace(options, scale="none")
        if table := _try_fit_settings(source, unscaled, metric, fit, accepts_continuous=True):
            options = unscaled
    # Verified above, or a mixture's, which depend on parameters that the table does not hold.
    if table or any(column.is_result and column.name.lower() == "probabilities" for column in source.columns):
        fit = fit._replace(distances=None)
    if not table and (table := read_features(source, options, metric)) is None:
        return None
    if label and (requires_labels or options.columns is None):
        match_fit_to_labels(fit, label, labels, find_label_groups(table.partitions, labels))
    return LabeledTable(table, options, labels, fit)
