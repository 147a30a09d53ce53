"""Fits a model to a feature table."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.result import NOISE, UNASSIGNED, ClusterState
from duckdb_cluster.models.centers import compute_mean_points, has_mean_centers, scale_centers, unscale_centers
from duckdb_cluster.models.clustering import PartitionClustering, fit_partition
from duckdb_cluster.models.model import ClusterModel, PartitionKey, PartitionModel, encode_transforms
from duckdb_cluster.models.outlier_scores import compute_distance_quantiles
from duckdb_cluster.models.partition_keys import SourcePartitions
from duckdb_cluster.models.sampling import mix_hashes
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, map_fits
from duckdb_cluster.runtime.execution import get_context

# The maximum rows per partition that a sample gives to a method of quadratic cost.
MAX_QUADRATIC_SAMPLE_ROWS = 20_000


def replace_state(partition: PartitionModel, state: ClusterState) -> PartitionModel:
    """Return the partition with another state of as many components, exactly as its table would restore it."""
    scaling, centers, remainders = partition.scaling, partition.centers.copy(), np.zeros(partition.centers.shape)
    if scaling.metric.name != "haversine":  # its centers are always medoids
        centers[:, scaling.column_indices], remainders[:, scaling.column_indices] = unscale_centers(
            scaling, state.centers
        )
    if not encode_transforms(scaling):
        state = dataclasses.replace(state, centers=scale_centers(scaling, centers, remainders))
    return dataclasses.replace(partition, state=state, centers=centers, center_remainders=remainders)


def build_partition_model(
    table: FeatureTable, preprocessed: PreprocessedData, method: ClusteringMethod, clustering: PartitionClustering
) -> PartitionModel:
    result, dataset, scaling = clustering.result, preprocessed.dataset, preprocessed.scaling
    k, used = result.cluster_count, scaling.column_indices
    # A medoid is exactly its source row. Other centers take the values of constant columns from it.
    centers = table.values[preprocessed.representative_rows[result.medoid_indices]]
    if scaling.fill_values is not None:
        fill_values = scaling.invert_value_transform(scaling.fill_values[None])
        centers[:, used] = np.where(np.isnan(centers[:, used]), fill_values, centers[:, used])

    labels, point_distances = clustering.get_row_labels(preprocessed), result.assignment.distances * scaling.unit
    distances = np.concatenate(
        [point_distances[preprocessed.point_indices], clustering.assignment_only.distances * scaling.unit]
    )
    weights = np.ones(len(labels))
    if preprocessed.row_weights is not None:
        weights = np.concatenate([preprocessed.row_weights, preprocessed.assignment_only_weights])
    # Indexed by label - NOISE: noise, unassigned rows, and then the components.
    sizes = np.bincount(labels - NOISE, minlength=k - NOISE)
    order = (
        np.argsort(weights) if preprocessed.row_weights is not None else slice(None)
    )  # sums independent of row order
    shares = np.bincount(labels[order] - NOISE, weights[order], k - NOISE)
    shares = shares / (shares.sum() - shares[UNASSIGNED - NOISE])
    with np.errstate(over="ignore"):
        costs = np.where(result.assignment.labels < 0, 0, point_distances) ** method.cost_power
    kinds = scaling.describe_columns(table.features).kinds
    partition = PartitionModel(
        scaling=scaling,
        state=method.scale_distances(scaling.unit).build_model_state(dataset, result),
        centers=centers,
        center_remainders=np.zeros(centers.shape),
        cluster_numbers=np.arange(1, k + 1),
        sizes=sizes[-NOISE:],
        shares=shares[-NOISE:],
        distance_quantiles=compute_distance_quantiles(labels, distances, weights, k),
        mean_points=(
            None
            if has_mean_centers(method) or not k
            else np.nan_to_num(compute_mean_points(dataset, result.assignment.labels, result.state.centers, kinds))
        ),
        noise_size=int(sizes[0]),
        noise_share=float(shares[0]),
        cost=dataset.compute_weighted_sum(costs),
        iteration_count=result.iteration_count,
        converged=result.converged,
        scores=result.scores,
    )
    return partition if result.centers_are_medoids or not k else replace_state(partition, partition.state)


def limit_sample_size(table: FeatureTable, method: ClusteringMethod) -> FeatureTable:
    """Return a sampled table with partitions that are small enough for the method."""
    if parameter := method.get_row_count_dependency():
        raise ClusterError(
            f"the source is too large for memory_limit, and {parameter} would mean another density on a sample of it",
            hint=f"Leave out {parameter}, raise the limit, or choose {parameter} for a USING SAMPLE of the rows",
            parameter=parameter,
        )
    if not method.has_quadratic_cost:
        return table
    # A distance matrix may take half of the memory limit.
    max_rows = int(min(MAX_QUADRATIC_SAMPLE_ROWS, math.sqrt(get_context().memory_limit / 16)))
    sort_keys = mix_hashes(np.arange(len(table.values), dtype=np.uint64), method.seed)
    partitions = [np.sort(rows[sort_keys[rows].argsort()[:max_rows]]) for rows in table.partitions]
    return dataclasses.replace(table, partitions=partitions)


def fit_model(
    table: FeatureTable,
    method: ClusteringMethod,
    options: PreprocessingOptions,
    source_partitions: SourcePartitions,
    rows_seen: int,
    fit_partition_model: Callable[[PreprocessedData, PartitionKey], PartitionModel] | None = None,
) -> ClusterModel:
    """Fit each partition, by default with `method`. A partition without usable rows is omitted."""
    keys = list(map(source_partitions.get_key, table.partitions))
    if rows_seen > len(table.values):
        table = limit_sample_size(table, method)

    def fit(preprocessed: PreprocessedData, partition: int) -> PartitionModel:
        if fit_partition_model:
            return fit_partition_model(preprocessed, keys[partition])
        clustering = fit_partition(preprocessed, method, allow_fewer_clusters=bool(options.partition_by))
        return build_partition_model(table, preprocessed, method, clustering)

    return ClusterModel(
        method=method,
        options=options,
        features=table.features,
        partitions={key: partition for key, partition in zip(keys, map_fits(fit, table, options)) if partition},
        partition_columns=source_partitions.columns,
        rows_seen=rows_seen,
        rows_fitted=sum(map(len, table.partitions)),
    )
