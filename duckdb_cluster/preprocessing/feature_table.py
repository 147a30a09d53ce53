"""FeatureTable: a source's validated feature matrix, with its weights and partitions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.metrics import PRECOMPUTED, Metric
from duckdb_cluster.distances.precomputed import DistanceGraph
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.preprocessing.export_artifacts import validate_no_average_row, validate_no_total_row
from duckdb_cluster.preprocessing.features import Feature, expand_features
from duckdb_cluster.preprocessing.matrix import MatrixSummary, read_feature_matrix, summarize_matrix
from duckdb_cluster.preprocessing.missing_codes import (
    create_missing_code_error,
    detect_missing_codes,
    may_have_missing_codes,
)
from duckdb_cluster.preprocessing.missing_values import validate_missing_values
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.pair_table import read_distance_graph
from duckdb_cluster.preprocessing.partitions import partition_rows
from duckdb_cluster.preprocessing.scaling import Scaling
from duckdb_cluster.preprocessing.selection import decide_columns, select_features
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.preprocessing.weights import read_weights
from duckdb_cluster.quoting import quote_literal

# Differences between larger values can overflow.
MAX_MAGNITUDE = 4e307


@dataclass
class FeatureTable:
    features: tuple[Feature, ...]
    metric: Metric
    # One row for each source row. An embedding takes several columns.
    values: FloatArray
    summary: MatrixSummary
    weights: FloatArray | None
    row_hashes: IntArray
    # Each partition's row indices.
    partitions: list[IntArray]
    # Precomputed distances, in which case the only column of `values` holds the indices of the keys.
    graph: DistanceGraph | None = None
    # A model's scalings, by the first row of each partition. The other partitions fit their own.
    scalings: Mapping[int, Scaling] = field(default_factory=dict)

    def release(self) -> None:
        """Free the values, once every partition has been preprocessed."""
        self.values, self.row_hashes = self.values[:0].copy(), self.row_hashes[:0].copy()


def read_features(
    source: Source, options: PreprocessingOptions, metric: Metric, accepts_continuous: bool = True
) -> FeatureTable | None:
    """Select and read the features. Return None for an empty source, after validating the column names."""
    if options.pairs is not None:
        return _read_key_table(source, options)
    if not source.row_count:
        decide_columns(source, options, metric, accepts_continuous)
        return None
    selection = select_features(source, options, metric, accepts_continuous)
    table = _read_table(source, options, metric, selection.features)
    _validate_missing_codes(table, selection.unchecked_names, options)
    _validate_table(table, options)
    return table


def read_feature_table(
    source: Source, options: PreprocessingOptions, metric: Metric, features: dict[Column, Feature]
) -> FeatureTable:
    """Read `features` from a source that has rows. This frees the source's values, so read other columns first."""
    table = _read_table(source, options, metric, features)
    _validate_table(table, options)
    return table


def _read_table(
    source: Source, options: PreprocessingOptions, metric: Metric, features: dict[Column, Feature]
) -> FeatureTable:
    weights, partitions = read_weights(source, options), partition_rows(source, options)
    values, summary = read_feature_matrix(list(features.values()), list(map(source.get_values, features)), metric)
    row_hashes = source.get_row_hashes()
    source.release()
    return FeatureTable(tuple(features.values()), metric, values, summary, weights, row_hashes, partitions)


def _read_key_table(source: Source, options: PreprocessingOptions) -> FeatureTable | None:
    assert options.key is not None
    features = (Feature(source.find_column(options.key, "key").name, "number"),)
    if not source.row_count:
        return None
    graph, key_indices = read_distance_graph(source, options.key, options.pairs)
    values, weights = key_indices.astype(float)[:, None], read_weights(source, options)
    row_hashes, partitions = source.get_row_hashes(), partition_rows(source, options)
    return FeatureTable(features, PRECOMPUTED, values, summarize_matrix(values), weights, row_hashes, partitions, graph)


def _validate_missing_codes(table: FeatureTable, names: set[str], options: PreprocessingOptions) -> None:
    columns = zip(expand_features(table.features), table.summary.minima.tolist(), table.summary.maxima.tolist())
    codes_by_name = {
        feature.name: codes
        for index, (feature, minimum, maximum) in enumerate(columns)
        if may_have_missing_codes(minimum, maximum)
        and feature.name in names
        and (codes := detect_missing_codes(table.values[:, index]))
    }
    if codes_by_name:
        raise create_missing_code_error(codes_by_name, options)


def _validate_table(table: FeatureTable, options: PreprocessingOptions) -> None:
    summary = table.summary
    if summary.incomplete_count:
        validate_missing_values(
            table.features, table.values, summary, table.weights, table.partitions, table.metric, options
        )
    if (is_too_large := (summary.minima <= -MAX_MAGNITUDE) | (summary.maxima >= MAX_MAGNITUDE)).any():
        name = expand_features(table.features)[is_too_large.argmax()].name
        raise ClusterError(
            f"the column {quote_literal(name)} holds a value beyond 4e307, where differences overflow",
            hint="Divide the column by 10",
            column=name,
        )
    validate_no_total_row(table.features, table.values, summary)
    validate_no_average_row(table.features, table.values)
