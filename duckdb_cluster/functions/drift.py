"""cluster_drift: how a table's rows differ from a model's training rows."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.methods.result import NOISE, UNASSIGNED
from duckdb_cluster.models.centers import compute_mean_points, has_mean_centers
from duckdb_cluster.models.collector import RefitCollector
from duckdb_cluster.models.column_matching import FeatureColumnReader, find_model_columns
from duckdb_cluster.models.model import ClusterModel, DistanceQuantiles, PartitionKey, PartitionModel
from duckdb_cluster.models.partition_keys import PartitionIndex, SourcePartitions
from duckdb_cluster.models.partition_predictor import PartitionPredictor, find_fitted_rows, scale_rows
from duckdb_cluster.preprocessing.deduplication import find_distinct_rows
from duckdb_cluster.preprocessing.matrix import read_feature_matrix, summarize_matrix
from duckdb_cluster.preprocessing.partitions import partition_rows
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.preprocessing.weights import read_weights
from duckdb_cluster.runtime.execution import ExecutionContext

DRIFT_COLUMNS = {
    "cluster": "INTEGER",
    "name": "VARCHAR",
    "rows": "BIGINT",
    **dict.fromkeys(("share", "training_share", "center_shift", "outlier_share", "psi", "unassigned_share"), "DOUBLE"),
    "partition_values": "VARCHAR[]",
}
# An outlier is farther from its center than this share of the cluster's training rows.
_OUTLIER_QUANTILE = 0.95
# Replaces smaller shares in the population stability index, which is infinite for an empty cluster.
_MIN_SHARE = 1e-4

type _Record = dict[str, Any]


def _apply_weight(model: ClusterModel, weight: str | None) -> ClusterModel:
    return dataclasses.replace(model, options=dataclasses.replace(model.options, weight=weight or model.options.weight))


def create_drift_collector(
    context: ExecutionContext, load_model: Callable[[], ClusterModel], weight: str | None
) -> RefitCollector:
    return RefitCollector(context, lambda: _apply_weight(load_model(), weight))


def _compute_psi(shares: FloatArray, training_shares: FloatArray) -> float:
    """Return the population stability index, which is the divergence of Jeffreys (1946)."""
    actual, expected = np.maximum(shares, _MIN_SHARE), np.maximum(training_shares, _MIN_SHARE)
    return float(((actual - expected) * np.log(actual / expected)).sum())


def _get_outlier_distance(quantiles: DistanceQuantiles) -> float:
    beyond = quantiles.distances[quantiles.cumulative_shares >= _OUTLIER_QUANTILE - 1e-12]
    return float(beyond[0]) * (1 + TIE_TOLERANCE) if len(beyond) else 0.0


def _compute_center_shift(
    means: FloatArray, weights: FloatArray, training_means: FloatArray, training_weights: FloatArray
) -> float:
    """Return the distance between two weighted means of one cluster's components, over the columns that both have."""
    weights = weights[:, None] * ~np.isnan(means)
    mean = np.nansum(means * weights, axis=0) / weights.sum(axis=0)
    training_mean = (training_means * training_weights[:, None]).sum(axis=0) / training_weights.sum()
    differences = (mean - training_mean)[~np.isnan(mean)]
    return float(np.sqrt((differences**2).sum())) if len(differences) else np.nan


@np.errstate(invalid="ignore", divide="ignore")
def _compare_partition(
    model: ClusterModel, partition: PartitionModel, values: FloatArray, weights: FloatArray, row_counts: IntArray
) -> Iterator[_Record]:
    """`values` are distinct rows in a canonical order, each with its total weight and its number of source rows."""
    k, scaling, predictor = partition.component_count, partition.scaling, PartitionPredictor(model, partition)
    labels: IntArray = np.empty(0, np.intp)
    distances: FloatArray = np.empty(0)
    means, fitted_weights = np.full(partition.state.centers.shape, np.nan), np.zeros(k)
    if len(values):
        summary = summarize_matrix(values)
        points = scale_rows(model, scaling, values, summary)
        assignment = predictor.assign_points(points, summary)
        labels, distances = assignment.labels, assignment.distances * scaling.unit
    if len(values) and k:
        # The training means cover only the rows that took part in the fit.
        fitted_labels = np.where(find_fitted_rows(model, points, summary), labels, UNASSIGNED)
        missing_counts = summary.missing_counts if summary.incomplete_count else None
        dataset = WeightedDataset(points, weights, predictor.distance, missing_counts)
        kinds = scaling.describe_columns(model.features).kinds
        means = compute_mean_points(dataset, fitted_labels, partition.state.centers, kinds)
        fitted_weights = np.bincount(fitted_labels - NOISE, weights, k - NOISE)[-NOISE:]
    training_means = partition.state.centers if has_mean_centers(model.method) else partition.mean_points

    # Indexed by label - NOISE: noise, unassigned rows, and then the components.
    limits = np.array([np.inf, np.inf, *map(_get_outlier_distance, partition.distance_quantiles)])
    sizes, totals, outliers = (
        np.bincount(labels - NOISE, terms, k - NOISE)
        for terms in (row_counts, weights, weights * (distances > limits[labels - NOISE]))
    )
    shares, records = totals / np.delete(totals, UNASSIGNED - NOISE).sum(), list[_Record]()
    if model.method.has_noise:
        records.append(
            {"cluster": 0, "rows": int(sizes[0]), "share": shares[0], "training_share": partition.noise_share}
        )
    for number in sorted(set(partition.cluster_numbers.tolist())):
        members = np.flatnonzero(partition.cluster_numbers == number)
        record = {
            "cluster": number,
            "name": partition.cluster_names.get(number),
            "rows": int(sizes[members - NOISE].sum()),
            "share": shares[members - NOISE].sum(),
            "training_share": partition.shares[members].sum(),
            "outlier_share": outliers[members - NOISE].sum() / totals[members - NOISE].sum(),
        }
        if training_means is not None:
            record["center_shift"] = scaling.unit * _compute_center_shift(
                means[members], fitted_weights[members], training_means[members], partition.shares[members]
            )
        records.append(record)
    psi = _compute_psi(*(np.array([record[name] for record in records]) for name in ("share", "training_share")))
    for record in records:
        yield record | {"psi": psi, "unassigned_share": totals[UNASSIGNED - NOISE] / totals.sum()}


def _deduplicate(
    values: FloatArray, weights: FloatArray | None, rows: IntArray
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the distinct ones of `rows`, with weights and row counts that do not depend on the row order."""
    if not len(rows):
        return values[:0], np.empty(0), rows
    if weights is not None:
        rows = rows[np.argsort(weights[rows])]
    selected = values if weights is None and len(rows) == len(values) else take_rows(values, rows)
    row_weights, row_hashes = None if weights is None else weights[rows], np.zeros(len(rows), np.uint64)
    distinct = find_distinct_rows(selected, summarize_matrix(selected), row_weights, row_hashes)
    return take_rows(selected, distinct.representative_rows), distinct.weights, np.bincount(distinct.point_indices)


def measure_drift(source: Source, load_model: Callable[[], ClusterModel], weight: str | None) -> ResultColumns:
    if not source.row_count:
        return {}
    model = _apply_weight(load_model(), weight)
    source_partitions, index = SourcePartitions(source, model.options), PartitionIndex(model)
    kinds = [column.kind for column in source_partitions.columns]
    rows_by_key: dict[PartitionKey, IntArray] = dict.fromkeys(model.partitions, np.empty(0, np.intp))
    for rows in partition_rows(source, model.options):
        source_key = source_partitions.get_key(rows)
        key = index.find_key(source_key, kinds) or source_key
        rows_by_key[key] = np.concatenate([rows_by_key.get(key, rows[:0]), rows])

    columns = find_model_columns(source, [feature.name for feature in model.features])
    arrays = [FeatureColumnReader(*pair).convert(source.get_values(pair[1])) for pair in zip(model.features, columns)]
    values, _ = read_feature_matrix(model.features, arrays, model.method.get_metric())
    weights, records = read_weights(source, model.options), list[_Record]()
    for key in sorted(rows_by_key, key=lambda key: [(value is None, value or "") for value in key]):
        rows = rows_by_key[key]
        if key in model.partitions:
            compared = list(_compare_partition(model, model.partitions[key], *_deduplicate(values, weights, rows)))
        else:
            compared = [{"rows": len(rows), "unassigned_share": 1.0}]
        records += [record | {"partition_values": key or None} for record in compared]
    table = {name: [record.get(name) for record in records] for name in DRIFT_COLUMNS}
    return table | {name: np.array(table[name], float) for name in table if DRIFT_COLUMNS[name] == "DOUBLE"}
