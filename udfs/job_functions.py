"""The UDFs through which a macro drives its job. docs/architecture.md gives the order of the calls."""

import itertools
import time
import weakref
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.functions.result_arrays import format_struct_type, to_arrow
from duckdb_cluster.preprocessing.collations import add_collations
from duckdb_cluster.preprocessing.features import to_numpy
from duckdb_cluster.sql.catalog import FUNCTIONS
from duckdb_cluster.sql.declaration import Handler
from duckdb_cluster.udfs import interrupts
from duckdb_cluster.udfs.jobs import Job, create_correlation_error, get_udf_columns
from duckdb_cluster.udfs.models import get_open_model
from duckdb_cluster.udfs.scalar_function import ENDED_EARLY, ScalarFunction


class _OpenJob(NamedTuple):
    job: Job
    interrupt_count_at_open: int
    close: weakref.finalize


_FUNCTIONS_BY_NAME = {function.name: function for function in FUNCTIONS}
_open_jobs: dict[int, _OpenJob] = {}
# Starts at the clock's value, so that a restarted worker process never reuses an id that a query still holds.
_job_ids = itertools.count(time.monotonic_ns())


def count_open_jobs() -> int:
    return len(_open_jobs)


def _close_job(job_id: int) -> None:
    if entry := _open_jobs.pop(job_id, None):
        entry.job.cancel()


def _get_open_job(job_ids: pa.Array) -> _OpenJob:
    if (entry := _open_jobs.get(job_ids[0].as_py())) is None:
        raise ClusterError(ENDED_EARLY)
    return entry


def _open_job(calls: pa.Array) -> pa.Array:
    """Return the job's id. The macro makes DuckDB hold this very buffer until the query ends, however it ends."""
    job_id = next(_job_ids)
    call = {name: value if name == "tables" else value.as_py() for name, value in calls[0].items()}
    call["tables"] = {name: calls.field("tables").field(name).flatten() for name in call.get("tables", ())}
    if len(calls) > 1:  # one for each row of an outer query
        raise create_correlation_error(call["function"])
    job = Job(
        _FUNCTIONS_BY_NAME[call["function"]],
        call,
        get_open_model(call["model"]).load_model if "model" in call else None,
    )
    buffer = np.full(len(calls), job_id, np.int64)
    _open_jobs[job_id] = _OpenJob(job, interrupts.get_interrupt_count(), weakref.finalize(buffer, _close_job, job_id))
    return to_arrow(buffer, "BIGINT")


def _feed_batch(job_ids: pa.Array, batch: pa.Array, row_hashes: pa.Array) -> pa.Array:
    """Return the rows' ids, or NULL if the job has failed."""
    row_ids = _get_open_job(job_ids).job.feed_batch(batch, row_hashes)
    return pa.nulls(len(batch), pa.int64()) if row_ids is None else to_arrow(row_ids, "BIGINT")


def _start_job(
    job_ids: pa.Array, row_counts: pa.Array, row_types: pa.Array, collations: pa.Array, first_row_ids: pa.Array
) -> pa.Array:
    """Start the job, and poll it. A correlated query has a row for each outer row, which fails the job."""
    job = _get_open_job(job_ids).job
    if len(job_ids) > 1:
        job.fail(create_correlation_error(job.function_name))
    ids = first_row_ids[0].values
    row_type = add_collations(row_types[0].as_py(), collations[0].as_py())
    job.start(row_counts[0].as_py(), row_type, None if ids is None else to_numpy(ids))
    return _poll_job(job_ids)


def _poll_job(job_ids: pa.Array) -> pa.Array:
    job, interrupt_count_at_open, close = _get_open_job(job_ids)
    if interrupts.get_interrupt_count() > interrupt_count_at_open:
        close()  # on the main thread, the pending KeyboardInterrupt would cut the finalizer short
        raise ClusterError("interrupted", function=job.function_name)
    return to_arrow(np.full(len(job_ids), job.poll()), "BOOLEAN")


def _get_error(job_ids: pa.Array) -> pa.Array:
    """Return the message of a failed job, for the macro to raise without a Python traceback, or else NULL."""
    message = _get_open_job(job_ids).job.error_message
    return pa.nulls(len(job_ids), pa.string()) if message is None else to_arrow([message] * len(job_ids), "VARCHAR")


def _get_positions(job_ids: pa.Array, row_ids: pa.Array) -> pa.Array:
    row_index = _get_open_job(job_ids).job.row_index
    assert row_index is not None
    return to_arrow(row_index.to_indices(to_numpy(row_ids)), "BIGINT")


def _take_rows(job_ids: pa.Array, row_ids: pa.Array) -> pa.Array:
    job = _get_open_job(job_ids).job
    assert job.row_index is not None
    return job.row_index.select_rows(job.result, to_numpy(row_ids))


def _take_table(job_ids: pa.Array) -> pa.Array:
    """Return all result rows as one list, for the macro to unnest."""
    job = _get_open_job(job_ids).job
    rows, job.result = job.result, None
    assert rows is not None
    return pa.ListArray.from_arrays(to_arrow(np.array([0, len(rows)]), "INTEGER"), rows)


def _declare_take(handler: Handler) -> ScalarFunction:
    name, row_type = f"__cluster_take_{handler.name}", format_struct_type(get_udf_columns(handler))
    return (
        ScalarFunction(name, 2, row_type, _take_rows)
        if handler.is_per_row
        else ScalarFunction(name, 1, f"{row_type}[]", _take_table)
    )


JOB_FUNCTIONS = (
    ScalarFunction("__cluster_open_job", 1, "BIGINT", _open_job, holds_resource=True),
    ScalarFunction("__cluster_feed_batch", 3, "BIGINT", _feed_batch),
    ScalarFunction("__cluster_start_job", 5, "BOOLEAN", _start_job),
    ScalarFunction("__cluster_poll_job", 1, "BOOLEAN", _poll_job),
    ScalarFunction("__cluster_get_error", 1, "VARCHAR", _get_error),
    ScalarFunction("__cluster_get_position", 2, "BIGINT", _get_positions),
    *map(
        _declare_take, {function.handler.name: function.handler for function in FUNCTIONS if function.handler}.values()
    ),
)
