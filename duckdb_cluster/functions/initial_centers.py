"""The argument `centers`: a table with a starting center in each row, in the source's units."""

import dataclasses

import numpy as np
import pyarrow as pa

from duckdb_cluster.distances.indexing import argsort_rows
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.registry import METHODS
from duckdb_cluster.models.column_matching import FeatureColumnReader, create_empty_source
from duckdb_cluster.parameters import DEFAULT_K, MAX_CLUSTERS, Parameter, TableName
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.features import expand_features
from duckdb_cluster.preprocessing.matrix import read_feature_matrix
from duckdb_cluster.quoting import quote_literal

CENTERS = Parameter(
    TableName(max_row_count=MAX_CLUSTERS),
    None,
    "A table with a starting center in each row, in the source's columns and units. It decides k.",
)


def validate_centers(method: ClusteringMethod, rows: pa.StructArray) -> None:
    """A macro cannot tell the default k from an equal argument, so only another k can contradict the table."""
    if not method.accepts_centers:
        names = [name for name, method_class in METHODS.items() if method_class.accepts_centers]
        raise ClusterError(
            f"centers applies only to {', '.join(names)}, not to {quote_literal(method.name)}",
            hint=t"Leave it out, or use {Argument('method', names[0])}",
            parameter="centers",
        )
    if not 1 <= len(rows) <= MAX_CLUSTERS:
        raise ClusterError(
            f"centers must have 1 to {MAX_CLUSTERS:,} rows, not {'more' if len(rows) else 0}",
            hint="Give it one row for each cluster",
            parameter="centers",
        )
    if method.k not in (len(rows), DEFAULT_K):
        raise ClusterError(
            t"{Argument('k', method.k)} contradicts the {len(rows):,} rows of centers",
            hint="Leave out k",
            parameter="k",
            value=method.k,
        )


def _read_column(table: FeatureTable, index: int, rows: pa.StructArray) -> pa.ChunkedArray:
    feature = table.features[index]
    if (column := create_empty_source(rows.type).get_column(feature.name)) is None:
        raise ClusterError(
            f"centers lacks the feature {quote_literal(feature.name)}",
            hint=t"Add that column, or pass {Argument('exclude', [feature.name])}",
            parameter="centers",
            column=feature.name,
        )
    try:
        return FeatureColumnReader(feature, column).convert(pa.chunked_array([rows.field(column.name)]))
    except ClusterError as error:
        raise ClusterError(
            f"the column {quote_literal(column.name)} of centers is of type {column.sql_type[:60]}",
            hint=error.hint,
            parameter="centers",
            column=column.name,
        ) from None


def apply_initial_centers(
    method: ClusteringMethod, table: FeatureTable, rows: pa.StructArray | None
) -> ClusteringMethod:
    """Return the method that starts from `rows`, which `validate_centers` has accepted, if there are any."""
    if rows is None:
        return method
    columns = [_read_column(table, index, rows) for index in range(len(table.features))]
    centers, _ = read_feature_matrix(table.features, columns, table.metric)
    for index in np.flatnonzero(np.isnan(centers).any(axis=0)):
        name = expand_features(table.features)[index].name
        raise ClusterError(
            f"centers has a missing value in {quote_literal(name)}", hint="Fill it in", parameter="centers", column=name
        )
    if len(np.unique(centers, axis=0)) < len(centers):
        raise ClusterError("centers has two equal rows", hint="Remove one of them", parameter="centers")
    return dataclasses.replace(method, k=len(centers), initial_centers=centers[argsort_rows(centers)])
