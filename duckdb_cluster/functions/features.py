"""cluster_features: how a fit would treat each column."""

from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.selection import explain_selection
from duckdb_cluster.preprocessing.source import Source


def list_features(source: Source, method: ClusteringMethod, options: PreprocessingOptions) -> ResultColumns:
    decisions = explain_selection(source, options, method.get_metric(), method.accepts_continuous)
    return {
        "column_name": [decision.column.name for decision in decisions],
        "used": [decision.is_used for decision in decisions],
        "kind": [decision.kind for decision in decisions],
        "reason": [("a fit would stop: " if decision.is_error else "") + decision.reason for decision in decisions],
    }
