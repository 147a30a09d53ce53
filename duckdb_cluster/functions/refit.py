"""cluster_refit: a new model with an old one's arguments, whose clusters keep their numbers."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.methods.result import Assignment, ClusteringResult, ClusterState
from duckdb_cluster.models.clustering import PartitionClustering, finalize_clustering, fit_partition
from duckdb_cluster.models.column_matching import FeatureColumnReader, find_model_columns, recode_categories
from duckdb_cluster.models.fitting import build_partition_model, fit_model
from duckdb_cluster.models.model import ClusterModel, PartitionKey, PartitionModel
from duckdb_cluster.models.partition_keys import PartitionIndex, SourcePartitions
from duckdb_cluster.models.partition_predictor import PartitionPredictor
from duckdb_cluster.models.serialization import serialize_model
from duckdb_cluster.preprocessing.feature_table import read_feature_table
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.preprocessing.matrix import summarize_matrix
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.limits import validate_memory_size

# A cluster passes its number on only to one that has at least this share of its members.
MIN_RETAINED_SHARE = 0.25
# The key in `metadata` of the [partition values, cluster numbers] of partitions that are no longer in a model.
# A refit passes these on, and adds none.
_DROPPED_PARTITIONS = "dropped_partitions"


def _update_features(source: Source, old_model: ClusterModel) -> dict[Column, Feature]:
    """Return the old features, with the category levels that occur in `source`.

    A partitioned model's old levels keep their codes, to which a partition that is not refitted refers.
    """
    features = {}
    columns = find_model_columns(source, [feature.name for feature in old_model.features])
    for feature, column in zip(old_model.features, columns):
        values = FeatureColumnReader(feature, column).convert(source.get_values(column))
        if values.null_count == len(values) and feature.kind != "checkbox":
            raise ClusterError(
                f"the column {quote_literal(column.name)} has no values",
                hint="Fit a new model without it",
                column=column.name,
            )
        if feature.kind == "category":
            kept_levels = feature.levels if old_model.options.partition_by else ()
            levels = tuple(dict.fromkeys([*kept_levels, *feature.collect_levels(values)]))
            feature = dataclasses.replace(feature, levels=levels or ("",))
        features[column] = feature
    return features


def _match_components(
    dataset: WeightedDataset,
    result: ClusteringResult,
    old_labels: IntArray,
    old_centers: FloatArray,
    old_shares: FloatArray,
) -> tuple[IntArray, IntArray]:
    """Return the indices of paired new and old components, such that most rows keep their number.

    An old component's members are the points that the old model assigns to it. Its training rows count at its center.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    new_count, old_count = result.cluster_count, len(old_centers)
    if not (new_count and old_count):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    validate_memory_size(32 * new_count * old_count, "matching the clusters", "Raise the limit")
    # The last row is for the members that have become noise.
    new_labels, is_member = np.where(result.assignment.labels < 0, new_count, result.assignment.labels), old_labels >= 0
    pair_keys = (new_labels * old_count + old_labels)[is_member]
    overlaps = np.bincount(pair_keys, dataset.weights[is_member], (new_count + 1) * old_count).reshape(-1, old_count)
    is_eligible = ((overlaps > 0) & (overlaps >= MIN_RETAINED_SHARE * overlaps.sum(axis=0)))[:-1]
    distances = np.nan_to_num(dataset.distance.compute_matrix(result.state.centers, old_centers))
    gains = overlaps[:-1] / dataset.weights.sum() + 1e-9 * (1 - distances / (distances.max() or 1))  # breaks ties
    gains[distances.argmin(axis=0), np.arange(old_count)] += old_shares
    new_indices, old_indices = linear_sum_assignment(gains * is_eligible, maximize=True)
    is_paired = is_eligible[new_indices, old_indices]
    return new_indices[is_paired], old_indices[is_paired]


def _number_clusters(partition: PartitionModel, inherited: dict[int, int], used_numbers: set[int]) -> PartitionModel:
    """Give each component its `inherited` number, or else one above all `used_numbers`. Retire the rest of those."""
    new_numbers = itertools.count(max({0, *used_numbers}) + 1)
    numbers = [
        inherited[index] if index in inherited else next(new_numbers) for index in range(partition.component_count)
    ]
    retired_numbers = tuple(sorted(used_numbers.difference(numbers)))
    return dataclasses.replace(partition, cluster_numbers=np.array(numbers, np.int64), retired_numbers=retired_numbers)


def _get_used_numbers(partition: PartitionModel) -> set[int]:
    return {*partition.cluster_numbers.tolist(), *partition.retired_numbers}


class _Refit:
    def __init__(self, source: Source, old_model: ClusterModel) -> None:
        self._old_model, self._rows_seen = old_model, source.rows_seen
        self._method, self._options = old_model.method, old_model.options
        features, self._source_partitions = _update_features(source, old_model), SourcePartitions(source, self._options)
        self._table = read_feature_table(source, self._options, self._method.get_metric(), features)
        self._old_index = PartitionIndex(old_model)
        self._dropped_partitions = {
            tuple(key): set(numbers) for key, numbers in old_model.metadata.get(_DROPPED_PARTITIONS, ())
        }

    def run(self) -> ClusterModel:
        model = fit_model(
            self._table, self._method, self._options, self._source_partitions, self._rows_seen, self._refit_partition
        )
        refitted_keys = set(map(self._find_old_key, model.partitions))
        unchanged = {key: old for key, old in self._old_model.partitions.items() if key not in refitted_keys}
        dropped = {key: numbers for key, numbers in self._dropped_partitions.items() if key not in model.partitions}
        # The old model's other metadata describes a fit that no longer exists.
        metadata = {_DROPPED_PARTITIONS: list(dropped.items())} if dropped else {}
        return dataclasses.replace(model, partitions={**unchanged, **model.partitions}, metadata=metadata)

    def _find_old_key(self, key: PartitionKey) -> PartitionKey | None:
        return self._old_index.find_key(key, [column.kind for column in self._source_partitions.columns])

    def _refit_partition(self, preprocessed: PreprocessedData, key: PartitionKey) -> PartitionModel:
        table, method, old_model = self._table, self._method, self._old_model
        clustering = fit_partition(preprocessed, method, allow_fewer_clusters=bool(self._options.partition_by))
        if (old_key := self._find_old_key(key)) is None:
            partition = build_partition_model(table, preprocessed, method, clustering)
            return _number_clusters(partition, {}, self._dropped_partitions.get(key, set()))

        old = old_model.partitions[old_key]
        values = recode_categories(table.values[preprocessed.representative_rows], table.features, old_model.features)
        old_assignment = PartitionPredictor(old_model, old).assign_rows(values, summarize_matrix(values))
        old_centers = preprocessed.scaling.transform(recode_categories(old.centers, old_model.features, table.features))
        if not table.metric.accepts_missing:
            old_centers = np.nan_to_num(old_centers)
        clustering = self._refine_old_fit(preprocessed, clustering.result, old_centers, old_assignment) or clustering
        new_indices, old_indices = _match_components(
            preprocessed.dataset, clustering.result, old_assignment.labels, old_centers, old.shares
        )
        inherited = dict(zip(new_indices.tolist(), old.cluster_numbers[old_indices].tolist()))
        partition = build_partition_model(table, preprocessed, method, clustering)
        partition = dataclasses.replace(partition, cluster_names=old.cluster_names)
        return _number_clusters(partition, inherited, _get_used_numbers(old))

    def _refine_old_fit(
        self,
        preprocessed: PreprocessedData,
        fresh: ClusteringResult,
        old_centers: FloatArray,
        old_assignment: Assignment,
    ) -> PartitionClustering | None:
        """Return the old fit, continued on the new points, unless the method prefers the fresh fit."""
        dataset, method = preprocessed.dataset, self._method.scale_distances(preprocessed.scaling.unit)
        if not 1 < len(old_centers) == fresh.cluster_count < len(dataset.points):
            return None
        refined = method.refine_assignment(dataset, old_assignment) or method.refine(dataset, ClusterState(old_centers))
        if (
            not refined
            or refined.cluster_count != len(old_centers)
            or method.prefers_fresh_fit(dataset, fresh, refined)
        ):
            return None
        return finalize_clustering(preprocessed, method, refined)


def refit_model(source: Source, load_model: Callable[[], ClusterModel]) -> ResultColumns:
    if source.row_count:
        return serialize_model(_Refit(source, load_model()).run())
    # Every partition is absent, and so stays as it is. A dry run has an empty model too.
    with contextlib.suppress(ClusterError):
        return serialize_model(load_model())
    return {}
