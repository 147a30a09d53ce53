"""The SQL function of every registered method: a cluster for each row."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckdb_cluster.arrays import IntArray, NullableArray
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.functions.fitting import ResultColumns, read_method_features
from duckdb_cluster.functions.initial_centers import apply_initial_centers
from duckdb_cluster.functions.labeled_points import compute_labeled_silhouettes, select_clustered_points
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.result import NOISE, UNASSIGNED, Assignment
from duckdb_cluster.models.clustering import fit_partition
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, map_fits
from duckdb_cluster.preprocessing.result_columns import FIT_RESULT_COLUMNS
from duckdb_cluster.preprocessing.source import Source

# Points times clusters. A density method can find so many clusters that silhouettes would take 100 times its fit.
MAX_DENSITY_SILHOUETTE_SIZE = 200_000_000


class ColumnPart(NamedTuple):
    """One result column's values for some of the source's rows."""

    column: str
    rows: IntArray
    values: NDArray[Any]


def _get_result_columns(assignment: Assignment, unit: float) -> dict[str, NDArray[Any]]:
    """Return an assignment's columns. `cluster` is 0 for noise and -1 for an unassigned point."""
    labels, probabilities = assignment.labels, assignment.probabilities
    clusters = np.add(labels, 1, dtype=np.int32)
    if labels.min() < 0:
        clusters[labels == UNASSIGNED], clusters[labels == NOISE] = -1, 0
    columns = {"cluster": clusters, "distance": assignment.distances if unit == 1 else assignment.distances * unit}
    if probabilities is not None:
        own = probabilities[np.arange(len(labels)), np.maximum(labels, 0)]
        columns |= {"probability": np.where(labels >= 0, own, np.nan), "probabilities": probabilities}
    return columns | dict(assignment.columns)


def fit_partition_rows(
    preprocessed: PreprocessedData, method: ClusteringMethod, silhouette: str, is_partitioned: bool
) -> Iterator[ColumnPart]:
    result, assignment_only = fit_partition(preprocessed, method, allow_fewer_clusters=is_partitioned)
    dataset = preprocessed.dataset
    is_too_costly = method.has_noise and len(dataset.points) * result.cluster_count > MAX_DENSITY_SILHOUETTE_SIZE
    if silhouette == "auto" and (is_too_costly or not dataset.distance.has_all_pairs):
        silhouette = "none"
    if silhouette != "none" and result.cluster_count > 1:
        points = select_clustered_points(preprocessed, result)
        if silhouettes := compute_labeled_silhouettes(points, silhouette, method.seed):
            yield ColumnPart("silhouette", points.rows, silhouettes.coefficients)
        del silhouettes, points
    for name, values in _get_result_columns(result.assignment, preprocessed.scaling.unit).items():
        yield ColumnPart(name, preprocessed.rows, take_rows(values, preprocessed.point_indices))
    medoid_rows = preprocessed.representative_rows[result.medoid_indices[result.medoid_indices >= 0]]
    yield ColumnPart("is_medoid", medoid_rows, np.ones(len(medoid_rows), bool))
    if len(preprocessed.assignment_only_rows):
        for name, values in _get_result_columns(assignment_only, preprocessed.scaling.unit).items():
            yield ColumnPart(name, preprocessed.assignment_only_rows, values)


def _assemble_column(parts: list[ColumnPart], table: FeatureTable, row_count: int, sql_type: str) -> NDArray[Any]:
    """Scatter the parts into one array for all rows. A list column is padded with NaN to its longest list."""
    if parts and parts[0].rows is table.partitions[0] and len(parts[0].rows) == row_count:
        return parts[0].values
    if sql_type == "DOUBLE[]":
        values = np.full((row_count, max(part.values.shape[1] for part in parts)), np.nan)
        for part in parts:
            values[part.rows, : part.values.shape[1]] = part.values
        return values
    values = np.full(row_count, {"INTEGER": np.int32(-1), "BOOLEAN": np.False_, "DOUBLE": np.nan}[sql_type])
    for part in parts:
        values[part.rows] = part.values
    return values


def fit_clusters(
    source: Source,
    method: ClusteringMethod,
    options: PreprocessingOptions,
    silhouette: str,
    center_rows: pa.StructArray | None = None,
) -> ResultColumns:
    if (table := read_method_features(source, method, options)) is None:
        return {}
    method = apply_initial_centers(method, table, center_rows)

    def fit_rows(preprocessed: PreprocessedData, partition: int) -> list[ColumnPart]:
        if len(table.partitions) == 1:
            table.release()
        return list(fit_partition_rows(preprocessed, method, silhouette, bool(options.partition_by)))

    return assemble_result(map_fits(fit_rows, table, options), table, source.row_count, method.result_columns)


def assemble_result(
    partitions: list[list[ColumnPart] | None], table: FeatureTable, row_count: int, method_columns: Mapping[str, str]
) -> ResultColumns:
    parts = [part for partition_parts in partitions for part in partition_parts or ()]
    # The columns are allocated only now, so that they add nothing to the fit's peak memory.
    columns = {
        name: _assemble_column([part for part in parts if part.column == name], table, row_count, sql_type)
        for name, sql_type in {**FIT_RESULT_COLUMNS, **method_columns}.items()
    }
    is_assigned = columns["cluster"] >= 0
    row_weights = table.weights if table.weights is not None else pa.nulls(row_count, pa.float64())
    return {"row_weight": row_weights} | {
        name: values if values.dtype == np.float64 else NullableArray(values, is_assigned)
        for name, values in columns.items()
    }
