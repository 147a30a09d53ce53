"""Applies a model to a stream of Arrow batches."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.methods.registry import METHODS
from duckdb_cluster.models.column_matching import (
    FeatureColumnReader,
    create_empty_source,
    find_model_columns,
    validate_ambiguous_columns,
)
from duckdb_cluster.models.model import ClusterModel, PartitionKey
from duckdb_cluster.models.partition_keys import PartitionIndex, encode_partition_keys
from duckdb_cluster.models.partition_predictor import PartitionPredictor, Prediction
from duckdb_cluster.models.value_matching import get_value_kind
from duckdb_cluster.parameters import MAX_CLUSTERS, Boolean, ColumnName, Parameter
from duckdb_cluster.preprocessing.collector import select_fields
from duckdb_cluster.preprocessing.matrix import MatrixSummary, read_feature_matrix, summarize_matrix
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.preprocessing.weights import read_weight_column

PREDICT_PARAMETERS = {
    "probabilities": Parameter(Boolean(), False, "Whether to add a mixture model's `probability` and `probabilities`."),
    "weight": Parameter(ColumnName(), None, "A column of row weights, to return as `row_weight`."),
}


class BatchReader:
    """Reads a model's features from batches of one type."""

    def __init__(self, model: ClusterModel, row_type: pa.StructType) -> None:
        self._features, self._metric = model.features, model.method.get_metric()
        self.source = create_empty_source(row_type)
        columns = find_model_columns(self.source, [feature.name for feature in model.features])
        self._ambiguous_columns = [column for column in columns if column.is_ambiguous]
        self._field_indices = [row_type.get_field_index(column.name) for column in columns]
        self._column_readers = list(map(FeatureColumnReader, model.features, columns))
        field_types = [row_type[index].type for index in self._field_indices]
        # Arrow aborts the process when it converts a struct of DuckDB's that holds a UNION to a record batch.
        has_union = any(pa.types.is_union(field.type) for field in row_type)
        # If true, one Arrow call converts all the columns.
        self.is_numeric = not (self._metric.is_binary or has_union or self._ambiguous_columns) and all(
            feature == type(feature)(feature.name, "number")
            and (pa.types.is_integer(kind) or pa.types.is_floating(kind))
            for feature, kind in zip(model.features, field_types)
        )

    def read_columns(self, batch: pa.StructArray) -> FloatArray:
        """Return the values as (coordinates, n). Only if `is_numeric`."""
        fields = pa.RecordBatch.from_struct_array(batch).select(self._field_indices)
        return np.require(np.asarray(fields.to_tensor(null_to_nan=True, row_major=False)).T, np.float64, ["C", "W"])

    def read_matrix(self, batch: pa.StructArray) -> tuple[FloatArray, MatrixSummary]:
        if self.is_numeric:
            fields = pa.RecordBatch.from_struct_array(batch).select(self._field_indices)
            values = np.require(np.asarray(fields.to_tensor(null_to_nan=True)), np.float64, ["C", "W"])
            return values, summarize_matrix(values)
        validate_ambiguous_columns(self.source, self._ambiguous_columns, batch)
        columns = [
            reader.convert(pa.chunked_array([batch.field(index)]))
            for reader, index in zip(self._column_readers, self._field_indices)
        ]
        return read_feature_matrix(self._features, columns, self._metric)


def _validate_probabilities(model: ClusterModel) -> None:
    if "probabilities" not in model.method.result_columns:
        names = [name for name, method in METHODS.items() if "probabilities" in method.result_columns]
        raise ClusterError(
            t"{Argument('probabilities', True)} needs a mixture model, not one of {model.method.name}",
            hint="Leave it out" + f", or fit the model with {' or '.join(names)}" * bool(names),
            parameter="probabilities",
            value=True,
        )


class ModelPredictor:
    """Predicts batches of one type. Thread-safe."""

    def __init__(
        self, model: ClusterModel, row_type: pa.StructType, *, probabilities: bool = False, weight: str | None = None
    ) -> None:
        if probabilities:
            _validate_probabilities(model)
        self._model, self._with_probabilities = model, probabilities
        self.reader = BatchReader(model, row_type)
        columns = find_model_columns(self.reader.source, model.options.partition_by or ())
        self._partition_names = [column.name for column in columns]
        self._partition_kinds = [get_value_kind(row_type[name].type) for name in self._partition_names]
        self._weight_column = None if weight is None else self.reader.source.find_column(weight, "weight")
        self._partition_index = PartitionIndex(model)
        # By the source's key. Unseen keys are not cached, since a stream may have any number of them.
        self._predictors: dict[PartitionKey, PartitionPredictor] = {}

    def _get_predictor(self, source_key: PartitionKey) -> PartitionPredictor | None:
        if source_key not in self._predictors:
            if (key := self._partition_index.find_key(source_key, self._partition_kinds)) is None:
                return None
            self._predictors[source_key] = PartitionPredictor(self._model, self._model.partitions[key])
        return self._predictors[source_key]

    def read_weights(self, batch: pa.StructArray) -> FloatArray | None:
        if not (column := self._weight_column):
            return None
        return read_weight_column(
            Source({column.name: column.sql_type}, [select_fields(batch, [column.name])], []), column.name
        )

    def predict(self, batch: pa.StructArray) -> Prediction:
        if self._partition_names:
            return self._predict_by_partition(batch)
        predictor = self._get_predictor(())
        assert predictor is not None
        uses_all_columns = len(predictor.partition.scaling.column_indices) == len(self._model.features)
        is_fusable = self.reader.is_numeric and uses_all_columns and predictor.can_predict_columns
        if (
            is_fusable
            and len(batch) % LANE_COUNT == 0
            and (prediction := predictor.predict_columns(self.reader.read_columns(batch)))
        ):
            return prediction
        return predictor.predict(*self.reader.read_matrix(batch), self._with_probabilities)

    def _predict_by_partition(self, batch: pa.StructArray) -> Prediction:
        values, _ = self.reader.read_matrix(batch)
        columns: list[Any] = [np.zeros(len(batch), bool), np.zeros(len(batch), np.int32)]
        columns += [*np.full((2 + self._with_probabilities, len(batch)), np.nan)]
        probabilities = None
        key_columns = [batch.field(name) for name in self._partition_names]
        key_indices, keys = encode_partition_keys(self._partition_names, key_columns)
        for key, rows in zip(keys, np.split(np.argsort(key_indices), np.bincount(key_indices).cumsum())):
            if not (predictor := self._get_predictor(key)):
                continue
            partition_values = values.take(rows, axis=0)
            prediction = predictor.predict(
                partition_values, summarize_matrix(partition_values), self._with_probabilities
            )
            for column, partition_column in zip(columns, prediction):
                column[rows] = partition_column
            if prediction.probabilities is not None:
                if probabilities is None:
                    probabilities = np.full((len(batch), self._max_cluster_number), np.nan)
                probabilities[rows, : prediction.probabilities.shape[1]] = prediction.probabilities
        return Prediction(*columns)._replace(probabilities=probabilities)

    @functools.cached_property
    def _max_cluster_number(self) -> int:
        numbers = np.concatenate([partition.cluster_numbers for partition in self._model.partitions.values()])
        return min(int(numbers.max()), MAX_CLUSTERS)
