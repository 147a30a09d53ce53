"""What the handlers share: reading a method's features, and joining the results of the partitions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.preprocessing.feature_table import FeatureTable, read_features
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.partitions import validate_returned_partitions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, map_fits
from duckdb_cluster.preprocessing.source import Source

# Result columns by name. An empty mapping stands for no rows.
type ResultColumns = dict[str, Any]


def concatenate_columns(partitions: Iterable[ResultColumns | None]) -> ResultColumns:
    """Concatenate the partitions' numpy columns. None stands for no rows."""
    parts = [columns for columns in partitions if columns]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else {}


def rows_to_columns(rows: Sequence[Mapping[str, Any]]) -> ResultColumns:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]} if rows else {}


def read_method_features(
    source: Source, method: ClusteringMethod, options: PreprocessingOptions
) -> FeatureTable | None:
    """Return the features that `method` would use, or None for an empty source."""
    return read_features(source, options, method.get_metric(), method.accepts_continuous)


def map_partitions(
    compute: Callable[[FeatureTable, PreprocessedData], ResultColumns],
    source: Source,
    method: ClusteringMethod,
    options: PreprocessingOptions,
) -> ResultColumns:
    """Compute a few result rows for each partition, and add `partition_row`, the partition's first source row."""
    validate_returned_partitions(source, options)
    if (table := read_method_features(source, method, options)) is None:
        return {}

    def compute_partition(preprocessed: PreprocessedData, partition: int) -> ResultColumns:
        columns = compute(table, preprocessed)
        return columns | {"partition_row": np.full(len(next(iter(columns.values()))), table.partitions[partition][0])}

    return concatenate_columns(map_fits(compute_partition, table, options))
