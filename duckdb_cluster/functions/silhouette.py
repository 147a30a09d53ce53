"""cluster_silhouette: each row's silhouette, and its nearest other cluster."""

import numpy as np

from duckdb_cluster.arrays import NullableArray
from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.labeled_points import compute_labeled_silhouettes
from duckdb_cluster.functions.labeled_table import read_labeled_table
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.preprocessing.labels import find_first_rows
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.source import Source


def compute_row_silhouettes(
    source: Source,
    options: PreprocessingOptions,
    metric: Metric | None,
    fitted_model: ClusterModel | None,
    silhouette: str,
    seed: int,
) -> ResultColumns:
    if (labeled := read_labeled_table(source, options, metric, fitted_model)) is None:
        return {}
    coefficients, neighbors = np.full(source.row_count, np.nan), np.full(source.row_count, -1, np.int32)

    def fill_partition(preprocessed: PreprocessedData, partition: int) -> None:
        points = labeled.select_points(preprocessed)
        if silhouettes := compute_labeled_silhouettes(points, silhouette, seed):
            code_by_cluster = np.empty(points.k, np.int32)
            code_by_cluster[points.labels[points.point_indices]] = labeled.labels[points.rows]
            coefficients[points.rows] = silhouettes.coefficients
            neighbors[points.rows] = code_by_cluster[silhouettes.distance_sums.neighbors][points.point_indices]

    labeled.map_partitions(fill_partition)
    # The macro lists the labels of the rows that have a cluster_index, and indexes that list from 1.
    is_first = np.zeros(source.row_count, bool)
    is_first[find_first_rows(labeled.labels)[:-1]] = True
    return {
        "silhouette": coefficients,
        "neighbor_index": NullableArray(neighbors + 1, neighbors >= 0),
        "cluster_index": NullableArray(labeled.labels + 1, is_first),
    }
