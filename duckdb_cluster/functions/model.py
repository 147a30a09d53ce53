"""cluster_model: a fit as a model table."""

import pyarrow as pa

from duckdb_cluster.functions.auto import choose_model_method
from duckdb_cluster.functions.fitting import ResultColumns, read_method_features
from duckdb_cluster.functions.initial_centers import apply_initial_centers
from duckdb_cluster.methods.auto import AutoMethod
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.models.fitting import fit_model
from duckdb_cluster.models.partition_keys import SourcePartitions
from duckdb_cluster.models.serialization import serialize_model
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source


def fit_model_table(
    source: Source,
    method: ClusteringMethod | AutoMethod,
    options: PreprocessingOptions,
    center_rows: pa.StructArray | None = None,
) -> ResultColumns:
    table: FeatureTable | None
    source_partitions = SourcePartitions(source, options)
    if isinstance(method, AutoMethod):
        if (choice := choose_model_method(source, method, options)) is None:
            return {}
        table, (method, options) = choice
    elif (table := read_method_features(source, method, options)) is None:
        return {}
    method = apply_initial_centers(method, table, center_rows)
    return serialize_model(fit_model(table, method, options, source_partitions, source.rows_seen))
