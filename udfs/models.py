"""The scalar functions that read a model table and apply it batch by batch."""

import functools
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import NullableArray
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.functions.model_editing import (
    NAME_COLUMNS,
    list_cluster_names,
    merge_model_clusters,
    rename_model_clusters,
)
from duckdb_cluster.functions.result_arrays import format_struct_type, get_arrow_type, to_arrow, to_struct_array
from duckdb_cluster.models.deserialization import deserialize_model
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.models.prediction import PREDICT_PARAMETERS, ModelPredictor
from duckdb_cluster.models.schema import MODEL_COLUMNS
from duckdb_cluster.models.sql_export import build_cluster_expression
from duckdb_cluster.parameters import parse_arguments
from duckdb_cluster.udfs.jobs import create_correlation_error
from duckdb_cluster.udfs.scalar_function import ENDED_EARLY, ScalarFunction

_PREDICTION_COLUMNS = {
    "cluster": "INTEGER",
    "distance": "DOUBLE",
    "outlier_score": "DOUBLE",
    "probability": "DOUBLE",
    "probabilities": "DOUBLE[]",
    "row_weight": "DOUBLE",
    "error": "VARCHAR",
}
_EXPRESSION_COLUMNS = {"sql": "VARCHAR", "error": "VARCHAR"}


class OpenModel:
    """A model table for the duration of one query. It is parsed on first use, since an empty source needs no model."""

    def __init__(self, rows: pa.StructArray) -> None:
        self.predict_arguments: Mapping[str, Any] = {}
        self._rows, self._lock = rows, threading.RLock()
        self._model: ClusterModel | None = None
        self._predictor: ModelPredictor | None = None

    @property
    def is_empty(self) -> bool:
        """Whether it has a model's columns and no rows, as after a fit on an empty source."""
        return not len(self._rows) and "format_version" in map(str.lower, self._rows.type.names)

    def load_model(self) -> ClusterModel:
        with self._lock:
            self._model = self._model or deserialize_model(self._rows)
            return self._model

    def get_predictor(self, row_type: pa.StructType) -> ModelPredictor:
        with self._lock:
            if self._predictor is None:
                arguments = parse_arguments(PREDICT_PARAMETERS, self.predict_arguments)
                self._predictor = ModelPredictor(self.load_model(), row_type, **arguments)
            return self._predictor


_open_models: dict[int, OpenModel] = {}
_model_ids = itertools.count(time.monotonic_ns())  # unique across worker restarts, like job ids


def count_open_models() -> int:
    return len(_open_models)


def get_open_model(model_id: int) -> OpenModel:
    if model_id not in _open_models:
        raise ClusterError(ENDED_EARLY)
    return _open_models[model_id]


def _open_model(tables: pa.Array) -> pa.Array:
    """Return an id for a list of a model's rows. The macro holds the result's buffer until the query ends."""
    model_id = next(_model_ids)
    ids = np.full(len(tables), model_id, np.int64)
    _open_models[model_id] = OpenModel(tables.flatten())
    weakref.finalize(ids, _open_models.pop, model_id)
    return to_arrow(ids, "BIGINT")


def _bind_predict_arguments(model_ids: pa.Array, arguments: pa.Array) -> pa.Array:
    """Return the model's id. Passing the arguments once spares each batch their conversion."""
    model_id = model_ids[0].as_py()
    get_open_model(model_id).predict_arguments = arguments[0].as_py()
    return to_arrow(np.full(len(model_ids), model_id), "BIGINT")


@functools.lru_cache(maxsize=16)
def _create_nulls(row_count: int, sql_type: str) -> pa.Array:
    return pa.nulls(row_count, get_arrow_type(sql_type))


def _build_result(
    function: str, columns: Mapping[str, str], row_count: int, compute: Callable[[], dict[str, Any]]
) -> pa.Array:
    """Return the computed columns, and NULL for the others. The macro raises `error`, which avoids a traceback."""
    try:
        values = compute()
    except ClusterError as error:
        error.function = function
        values = {"error": [str(error)] * row_count}
    nulls = {name: _create_nulls(row_count, columns[name]) for name in columns if values.get(name) is None}
    return to_struct_array(values | nulls, columns)


def _predict_batch(model_ids: pa.Array, batch: pa.Array) -> pa.Array:
    def compute_columns() -> dict[str, Any]:
        predictor = get_open_model(model_ids[0].as_py()).get_predictor(batch.type)
        prediction = predictor.predict(batch)
        return {
            "cluster": NullableArray(prediction.cluster_numbers, prediction.is_assigned),
            "distance": prediction.distances,
            "outlier_score": prediction.outlier_scores,
            "probability": prediction.probability,
            "probabilities": prediction.probabilities,
            "row_weight": predictor.read_weights(batch),
        }

    return _build_result("cluster_predict", _PREDICTION_COLUMNS, len(batch), compute_columns)


def _export_model_sql(model_ids: pa.Array) -> pa.Array:
    def compute_columns() -> dict[str, Any]:
        return {"sql": [build_cluster_expression(get_open_model(model_ids[0].as_py()).load_model())] * len(model_ids)}

    return _build_result("cluster_model_sql", _EXPRESSION_COLUMNS, len(model_ids), compute_columns)


def _declare_model_reader(
    function: str, columns: Mapping[str, str], compute: Callable[[ClusterModel, Mapping[str, Any]], dict[str, Any]]
) -> ScalarFunction:
    """Declare the UDF behind model_only.sql, which returns all of a function's rows as one list."""
    columns = {**columns, "error": "VARCHAR"}

    def read_model(model_ids: pa.Array, arguments: pa.Array) -> pa.Array:
        def compute_columns() -> dict[str, Any]:
            if len(model_ids) > 1:
                raise create_correlation_error(function)
            if (model := get_open_model(model_ids[0].as_py())).is_empty:
                return {name: [] for name in columns}
            values = compute(model.load_model(), arguments[0].as_py())
            return values | {"error": pa.nulls(len(values["cluster"]), pa.string())}

        rows = _build_result(function, columns, 1, compute_columns)
        return pa.ListArray.from_arrays(to_arrow(np.array([0] + [len(rows)] * len(model_ids)), "INTEGER"), rows)

    return ScalarFunction(f"__{function}", 2, f"{format_struct_type(columns)}[]", read_model)


MODEL_FUNCTIONS = (
    _declare_model_reader("cluster_names", NAME_COLUMNS, list_cluster_names),
    _declare_model_reader("cluster_rename", MODEL_COLUMNS, rename_model_clusters),
    _declare_model_reader("cluster_merge", MODEL_COLUMNS, merge_model_clusters),
    ScalarFunction("__cluster_open_model", 1, "BIGINT", _open_model, holds_resource=True),
    ScalarFunction("__cluster_bind_predict", 2, "BIGINT", _bind_predict_arguments),
    ScalarFunction("__cluster_predict", 2, format_struct_type(_PREDICTION_COLUMNS), _predict_batch),
    ScalarFunction("__cluster_model_sql", 1, format_struct_type(_EXPRESSION_COLUMNS), _export_model_sql),
)
