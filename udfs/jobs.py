"""A job: one call of a SQL function, which collects batches, runs its handler on a thread, and serves the result."""

import collections
import copy
import math
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.functions.result_arrays import to_struct_array
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.preprocessing.column_names import is_name_pattern
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.result_columns import get_name_variants
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import ExecutionContext, JobCancelledError
from duckdb_cluster.sql.declaration import ROW_REFERENCE, Handler, SqlFunction, call_with_inputs
from duckdb_cluster.udfs.progress import ProgressLine
from duckdb_cluster.udfs.row_ids import RowIndex, create_row_ids

_POLL_SECONDS = 0.05
_CANCEL_TIMEOUT_SECONDS = 0.5
# A read that takes longer is validated at this interval, and not only once it is complete.
_VALIDATION_INTERVAL_SECONDS = 1.0

# DuckDB carries only an error's message, so the latest errors are kept to recover their fields.
_recent_errors: collections.deque[ClusterError] = collections.deque(maxlen=16)


def record_error(error: ClusterError, function_name: str) -> str:
    """Return the message for DuckDB to raise, and keep the error for `find_cluster_error`."""
    recorded = copy.copy(error)  # without the traceback, whose frames hold the job's arrays
    recorded.function = function_name
    _recent_errors.appendleft(recorded)
    return str(recorded)


def find_cluster_error(duckdb_error: Exception) -> ClusterError | None:
    """Return the error behind a failed query of the Python host, if one of our functions raised it."""
    message = str(duckdb_error)
    return max(
        (error for error in list(_recent_errors) if str(error) in message),
        key=lambda error: len(str(error)),
        default=None,
    )


def _parse_memory_limit(text: str) -> float:
    """Return the bytes in DuckDB's text form of `memory_limit`, such as '1.5 GiB'."""
    match = re.fullmatch(r"([\d.]+) (bytes?|[KMGTP]iB)", text)
    return float(match[1]) * 1024 ** "bKMGTP".index(match[2][0]) if match else math.inf


def get_udf_columns(handler: Handler) -> dict[str, str]:
    return {name: "BIGINT" if sql_type == ROW_REFERENCE else sql_type for name, sql_type in handler.columns.items()}


class Job:
    def __init__(
        self, function: SqlFunction, call: Mapping[str, Any], load_model: Callable[[], ClusterModel] | None
    ) -> None:
        assert function.handler is not None
        self.function_name, self._handler, self._reads = function.name, function.handler, function.reads
        self.error_message: str | None = None
        self.result: pa.StructArray | None = None
        self.row_index: RowIndex | None = None
        self._context = ExecutionContext(call["threads"], _parse_memory_limit(call["memory_limit"]))
        self._progress = ProgressLine(function.name, time.monotonic())
        self._thread: threading.Thread | None = None
        self._next_validation_time = time.monotonic() + _VALIDATION_INTERVAL_SECONDS
        try:
            self._inputs: dict[str, Any] = function.bind_arguments(
                call.get("arguments", {}), call.get("tables", {})
            ) | {"load_model": load_model}
            self._collector = call_with_inputs(self._handler.create_collector, self._context, self._inputs)
        except ClusterError as error:
            self.fail(error)

    def fail(self, error: ClusterError) -> None:
        self.error_message = self.error_message or record_error(error, self.function_name)

    def feed_batch(self, batch: pa.StructArray, row_hashes: pa.Array) -> IntArray | None:
        """Return the rows' ids, or None if the job has failed. Several threads call this at once."""
        if self.error_message is not None:
            return None
        try:
            batch_index = self._collector.add_batch(batch, row_hashes)
            if time.monotonic() >= self._next_validation_time:
                self._next_validation_time = time.monotonic() + _VALIDATION_INTERVAL_SECONDS
                _validate_column_names(self._inputs["options"], batch.type.names, "features" in self._reads)
                if self._handler.validate_row_count:
                    call_with_inputs(self._handler.validate_row_count, self._collector.row_count, self._inputs)
        except ClusterError as error:
            self.fail(error)
            return None
        return create_row_ids(batch_index, len(batch))

    def start(self, row_count: int, row_type: str, first_row_ids: IntArray | None) -> None:
        """Start the handler. `row_count` is DuckDB's count of the call's rows."""
        if self.error_message is not None:
            return
        if self._thread is not None or row_count != self._collector.row_count:
            self.fail(create_correlation_error(self.function_name))
            return
        if first_row_ids is not None:
            self.row_index = RowIndex(self._collector.batch_sizes, first_row_ids)
        self._thread = threading.Thread(target=self._run_handler, args=(row_type,), name="duckdb_cluster", daemon=True)
        self._thread.start()

    def poll(self) -> bool:
        """Wait briefly, and return whether the job has finished."""
        if self.error_message is None and self._thread is not None:
            self._thread.join(_POLL_SECONDS)
            if self._thread.is_alive():
                self._progress.show(self._context)
                return False
        self._progress.finish([] if self.error_message else self._context.notices)
        return True

    def cancel(self) -> None:
        """Wait for the handler briefly, or for as long as it compiles: LLVM aborts a process that exits during that."""
        self._context.cancelled = True
        while self._thread and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_CANCEL_TIMEOUT_SECONDS)
            if not self._context.compiling:
                break
        self._progress.clear()

    def _run_handler(self, row_type: str) -> None:
        try:
            with self._context.activate():
                batch_order = self.row_index.batch_order.tolist() if self.row_index else None
                source = self._collector.build_source(row_type, batch_order)
                result = call_with_inputs(self._handler.compute, source, self._inputs)
                for name, sql_type in self._handler.columns.items():
                    if result and self.row_index and sql_type == ROW_REFERENCE:
                        result[name] = self.row_index.to_row_ids(result[name])
                self.result = to_struct_array(result, get_udf_columns(self._handler))
        except JobCancelledError:
            self.fail(ClusterError("interrupted"))
        except ClusterError as error:
            self.fail(error)
        except MemoryError:
            self.fail(ClusterError("out of memory", hint="Use fewer rows or columns"))
        except Exception:
            self.fail(
                ClusterError(
                    f"internal error on Python {sys.version.split()[0]}; please report it\n{traceback.format_exc()}"
                )
            )


def create_correlation_error(function_name: str) -> ClusterError:
    return ClusterError(
        "the call is inside a subquery that depends on a column of an outer query",
        hint=t"Move it into a MATERIALIZED CTE of the outer query, "
        t"and use {Argument('partition_by', [...])} for groups",
        function=function_name,
    )


def _validate_column_names(options: PreprocessingOptions, sent_names: Sequence[str], reads_features: bool) -> None:
    """The macro sends every column that these arguments name, under its own name or with a suffix such as `_1`."""
    known = {variant for name in sent_names for variant in get_name_variants(name)}
    for parameter in *["columns"] * reads_features, "partition_by", "weight", "key":
        value = getattr(options, parameter) or ()
        for name in [value] if isinstance(value, str) else value:
            if name.lower() not in known and not is_name_pattern(name):
                raise ClusterError(
                    f"{parameter} names {quote_literal(name)}, which is no column",
                    hint="DESCRIBE lists them",
                    parameter=parameter,
                    column=name,
                )
