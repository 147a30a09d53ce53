"""The function of each registered method, and the functions that show what a fit reads."""

from duckdb_cluster.functions.distances import list_distances, validate_pair_count
from duckdb_cluster.functions.features import list_features
from duckdb_cluster.functions.fit import fit_clusters
from duckdb_cluster.functions.initial_centers import CENTERS
from duckdb_cluster.functions.tree import list_merges
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.hierarchical import Hclust
from duckdb_cluster.methods.registry import METHOD_PARAMETERS, METHODS
from duckdb_cluster.preprocessing.options import KEY
from duckdb_cluster.preprocessing.result_columns import FIT_RESULT_COLUMNS
from duckdb_cluster.sql.declaration import (
    DISTANCES_PARAMETERS,
    METRIC_PARAMETERS,
    ROW_REFERENCE,
    Handler,
    SqlFunction,
    add_shared_parameters,
)


def _declare_method(method: type[ClusteringMethod]) -> SqlFunction:
    columns = {**FIT_RESULT_COLUMNS, **method.result_columns, "row_weight": "DOUBLE"}
    return SqlFunction(
        method.name,
        method.description,
        method.example,
        "fit",
        add_shared_parameters(method.get_parameters())
        | (DISTANCES_PARAMETERS if method.accepts_distances else {})
        | ({"centers": CENTERS} if method.accepts_centers else {}),
        Handler(method.name if method.result_columns else "fit", fit_clusters, columns, is_per_row=True),
        fixed_arguments={"method": method.name},
    )


FUNCTIONS = (
    *map(_declare_method, METHODS.values()),
    SqlFunction(
        "cluster_features",
        "List the source's columns, whether a fit would use each, and why.",
        "FROM cluster_features('survey')",
        "result_only",
        add_shared_parameters({name: METHOD_PARAMETERS[name] for name in ("method", "metric", "linkage", "p")}),
        Handler(
            "features",
            list_features,
            {"column_name": "VARCHAR", "used": "BOOLEAN", "kind": "VARCHAR", "reason": "VARCHAR"},
        ),
    ),
    SqlFunction(
        "hclust_tree",
        "List the merges of a dendrogram, with nodes numbered as in SciPy.",
        "FROM hclust_tree('survey', linkage := 'ward')",
        "hclust_tree",
        add_shared_parameters(
            {name: Hclust.get_parameters()[name] for name in ("linkage", "metric", "p")} | {"key": KEY}
        ),
        Handler(
            "tree",
            list_merges,
            {
                "partition_row": ROW_REFERENCE,
                "step": "BIGINT",
                "left_node": "BIGINT",
                "right_node": "BIGINT",
                "height": "DOUBLE",
                "size": "BIGINT",
                "ssw_increase": "DOUBLE",
                "left_row": ROW_REFERENCE,
                "right_row": ROW_REFERENCE,
            },
        ),
        fixed_arguments={"method": "hclust"},
    ),
    SqlFunction(
        "cluster_distances",
        "List the distance between every pair of rows.",
        "FROM cluster_distances('survey', metric := 'manhattan')",
        "cluster_distances",
        add_shared_parameters(METRIC_PARAMETERS | {"key": KEY}),
        Handler(
            "distances",
            list_distances,
            {"row_a": "BIGINT", "row_b": "BIGINT", "distance": "DOUBLE"},
            validate_row_count=validate_pair_count,
        ),
    ),
)
