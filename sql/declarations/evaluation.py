"""The functions that choose k, and those that evaluate and describe labeled rows."""

import functools

from duckdb_cluster.functions.estimation import EXACT
from duckdb_cluster.functions.map import compute_map
from duckdb_cluster.functions.model_arguments import MODEL
from duckdb_cluster.functions.profile import PROFILE_COLUMNS, profile_clusters
from duckdb_cluster.functions.score import score_labels
from duckdb_cluster.functions.silhouette import compute_row_silhouettes
from duckdb_cluster.functions.stability import measure_stability
from duckdb_cluster.functions.summary import summarize_clusters
from duckdb_cluster.functions.sweep import METHOD_SCORE_COLUMNS, sweep_cluster_counts
from duckdb_cluster.methods.registry import METHOD_PARAMETERS
from duckdb_cluster.parameters import MAX_CLUSTERS, MAX_SWEEP_LENGTH, Integer, IntegerSet, Parameter
from duckdb_cluster.preprocessing.options import LABEL, NOISE_LABEL
from duckdb_cluster.sql.declaration import (
    DISTANCES_PARAMETERS,
    METRIC_PARAMETERS,
    ROW_REFERENCE,
    Handler,
    SqlFunction,
    add_shared_parameters,
    omit_parameters,
)

_SWEPT_K = Parameter(
    IntegerSet(Integer(1, MAX_CLUSTERS), MAX_SWEEP_LENGTH),
    tuple(range(2, 11)),
    "The numbers of clusters to try, such as range(2, 11).",
)
_RESAMPLES = Parameter(Integer(1, 10_000), 50, "The number of bootstrap samples.")
# The parameters of every function that reads a labeled table.
LABELED_TABLE_PARAMETERS = add_shared_parameters(METRIC_PARAMETERS | {"label": LABEL.with_default("cluster")}) | {
    "noise": NOISE_LABEL,
    "model": MODEL,
}


def _declare_doubles(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "DOUBLE")


_SWEEP_COLUMNS = {
    "partition_row": ROW_REFERENCE,
    "k": "INTEGER",
    **_declare_doubles("cost", "cost_reduction", "silhouette", "min_silhouette", "negative_share"),
    **_declare_doubles("calinski_harabasz", "davies_bouldin", "r_squared", "semipartial_r_squared", "rmsstd", "height"),
    "smallest_cluster": "BIGINT",
    "is_elbow": "BOOLEAN",
    "is_best": "BOOLEAN",
    **METHOD_SCORE_COLUMNS,
}
_SCORE_COLUMNS = {
    "partition_row": ROW_REFERENCE,
    "k": "INTEGER",
    "rows": "BIGINT",
    "features": "INTEGER",
    "silhouette": "DOUBLE",
    "silhouette_is_exact": "BOOLEAN",
    **_declare_doubles("calinski_harabasz", "davies_bouldin", "within_ss", "between_ss", "r_squared", "rmsstd"),
}
# What each_label.sql needs to add the label and the partition columns.
LABEL_COLUMNS = {"partition_index": "BIGINT", "label_row": ROW_REFERENCE}
_SUMMARY_COLUMNS = {
    **LABEL_COLUMNS,
    "medoid_row": ROW_REFERENCE,
    "size": "BIGINT",
    **_declare_doubles("share", "avg_distance", "max_distance", "avg_silhouette", "min_silhouette", "negative_share"),
}
_SILHOUETTE_COLUMNS = {"silhouette": "DOUBLE", "neighbor_index": "INTEGER", "cluster_index": "INTEGER"}

_declare_labeled = functools.partial(
    SqlFunction, parameters=LABELED_TABLE_PARAMETERS, required=("result",), reads=("features", "results")
)


def _declare_aggregate(name: str, description: str) -> SqlFunction:
    example = f"SELECT {name}(cluster, region) FROM segments"
    return SqlFunction(name, description, example, name, required=("a", "b"), returns_table=False)


FUNCTIONS = (
    SqlFunction(
        "cluster_sweep",
        "Fit for each k, and list the costs and scores that help to choose one.",
        "FROM cluster_sweep('survey', method := 'kmedoids', k := range(2, 11))",
        "each_partition",
        add_shared_parameters(omit_parameters(METHOD_PARAMETERS, "height") | {"k": _SWEPT_K, "exact": EXACT}),
        Handler("sweep", sweep_cluster_counts, _SWEEP_COLUMNS),
    ),
    SqlFunction(
        "cluster_stability",
        "Measure how well each cluster is reproduced when the rows are resampled, from 0 to 1.",
        "FROM cluster_stability('survey', method := 'kmedoids', k := 3)",
        "each_partition",
        add_shared_parameters(METHOD_PARAMETERS | {"resamples": _RESAMPLES, "exact": EXACT}),
        Handler(
            "stability", measure_stability, {"partition_row": ROW_REFERENCE, "cluster": "INTEGER", "jaccard": "DOUBLE"}
        ),
    ),
    _declare_labeled(
        "cluster_summary",
        "List each cluster's size, distances and silhouettes, and its medoid's row.",
        "FROM cluster_summary('segments')",
        "cluster_summary",
        handler=Handler("summary", summarize_clusters, _SUMMARY_COLUMNS),
        reads=("results",),
    ),
    _declare_labeled(
        "cluster_profile",
        "Describe each variable in each cluster, and measure how much it separates the clusters.",
        "FROM cluster_profile('segments')",
        "each_label",
        handler=Handler("profile", profile_clusters, LABEL_COLUMNS | PROFILE_COLUMNS),
    ),
    _declare_labeled(
        "cluster_score",
        "Score a labeling by silhouette, Calinski-Harabasz, Davies-Bouldin and sums of squares.",
        "FROM cluster_score('segments', metric := 'manhattan')",
        "each_partition",
        parameters=LABELED_TABLE_PARAMETERS | DISTANCES_PARAMETERS,
        handler=Handler("score", score_labels, _SCORE_COLUMNS),
    ),
    _declare_labeled(
        "cluster_silhouette",
        "Give each labeled row its silhouette and its nearest other cluster.",
        "FROM cluster_silhouette('segments', metric := 'manhattan')",
        "cluster_silhouette",
        parameters=LABELED_TABLE_PARAMETERS | DISTANCES_PARAMETERS,
        handler=Handler("silhouette", compute_row_silhouettes, _SILHOUETTE_COLUMNS, is_per_row=True),
    ),
    _declare_labeled(
        "cluster_map",
        "Give each row two coordinates that approximate the distances, by classical multidimensional scaling.",
        "FROM cluster_map('segments', metric := 'manhattan')",
        "each_row",
        handler=Handler("map", compute_map, _declare_doubles("map_x", "map_y"), is_per_row=True),
    ),
    _declare_aggregate("rand_index", "The share of pairs of rows on which two labelings agree."),
    _declare_aggregate(
        "adjusted_rand_index", "The agreement of two labelings: 1 if it is complete, about 0 by chance."
    ),
    _declare_aggregate("normalized_mutual_info", "The mutual information of two labelings, normalized to 0..1."),
)
