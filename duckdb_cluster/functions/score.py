"""cluster_score: one row of validity indices for each partition."""

from typing import Any

import numpy as np

from duckdb_cluster.arrays import NullableArray
from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.functions.fitting import ResultColumns, rows_to_columns
from duckdb_cluster.functions.labeled_points import (
    compute_labeled_silhouettes,
    compute_variance_scores,
    summarize_silhouettes,
)
from duckdb_cluster.functions.labeled_table import read_labeled_table
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.source import Source


def score_labels(
    source: Source,
    options: PreprocessingOptions,
    metric: Metric | None,
    fitted_model: ClusterModel | None,
    silhouette: str,
    seed: int,
) -> ResultColumns:
    if (labeled := read_labeled_table(source, options, metric, fitted_model)) is None:
        return {}
    table = labeled.table

    def score_partition(preprocessed: PreprocessedData, partition: int) -> dict[str, Any]:
        points = labeled.select_points(preprocessed)
        silhouettes = compute_labeled_silhouettes(points, silhouette, seed)
        return {
            "partition_row": table.partitions[partition][0],
            "k": points.k,
            "rows": len(points.rows),
            "features": len(table.features),
            "silhouette_is_exact": silhouettes is not None and silhouettes.distance_sums.is_exact,
            **summarize_silhouettes(points, silhouettes),
            **compute_variance_scores(table, preprocessed, points),
        }

    if scores := rows_to_columns([row for row in labeled.map_partitions(score_partition) if row]):
        scores["silhouette_is_exact"] = NullableArray(scores["silhouette_is_exact"], ~np.isnan(scores["silhouette"]))
    return scores
