"""Registers the functions on a connection of DuckDB's Python client."""

import functools
import inspect
import threading
from collections.abc import Callable
from os import PathLike
from typing import Any

import duckdb
import pyarrow as pa

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.sql.catalog import build_wrapper_macros
from duckdb_cluster.udfs.registration import Registration, register_functions
from duckdb_cluster.udfs.scalar_function import ScalarFunction

_registration_lock = threading.Lock()


def connect(
    database: str | PathLike[str] = ":memory:", *, persist: bool = False, **options: Any
) -> duckdb.DuckDBPyConnection:
    """`duckdb.connect` with the clustering functions registered. `options`, such as `read_only`, are passed on."""
    return register(duckdb.connect(str(database), **options), persist=persist)


def register(connection: duckdb.DuckDBPyConnection, *, persist: bool = False) -> duckdb.DuckDBPyConnection:
    """Add the clustering functions to an open connection or cursor, and return it.

    The macros are temporary. With `persist` they are stored in the database instead, where every cursor sees them.
    Macros that an earlier release stored are migrated where their database is writable.
    """
    database = register_and_migrate(connection).database
    # Checked first, because on DuckDB 2.0 a failed statement aborts its transaction.
    if _is_in_transaction(connection) and not _run_query(
        connection, "FROM duckdb_functions() WHERE function_name = '__cluster_open_job'"
    ):
        raise ClusterError(
            "an open transaction cannot see new functions", hint="COMMIT, then register", function="register"
        )
    _run_query(connection, build_wrapper_macros("MACRO" if persist else "TEMP MACRO", database=database))
    return connection


def register_and_migrate(connection: Any) -> Registration:
    """Register the functions on the connection's database, and replace outdated stored macros by wrappers."""
    # On a separate cursor, because creating a function rolls back its connection's open transaction.
    with _registration_lock, connection.duplicate() as cursor:
        run_query = functools.partial(_run_query, cursor)
        registration = register_functions(run_query, functools.partial(_create_function, cursor), hidden=True)
        for database, schema in registration.outdated_schemas:
            if run_query(
                f"SELECT NOT readonly FROM duckdb_databases() WHERE database_name = {quote_literal(database)}"
            ) == [True]:
                qualified_schema = f"{quote_identifier(database)}.{quote_identifier(schema)}"
                run_query(f"BEGIN; {build_wrapper_macros('MACRO', qualified_schema, registration.database)} COMMIT")
    return registration


def _run_query(connection: Any, sql: str) -> list[Any]:
    return [row[0] for row in connection.execute(sql).fetchall()]


def _is_in_transaction(connection: Any) -> bool:
    return _run_query(connection, "SELECT txid_current()") == _run_query(connection, "SELECT txid_current()")


def _create_function(connection: Any, function: ScalarFunction) -> None:
    connection.create_function(
        function.name,
        _get_callback(function),
        None,
        connection.sqltype(function.returns),
        type="arrow",
        null_handling="special",
        side_effects=function.volatile,
    )


@functools.cache  # the database keeps calling these after the connection that registered them has closed
def _get_callback(function: ScalarFunction) -> Callable[..., pa.Array]:
    def callback(*columns: pa.ChunkedArray) -> pa.Array:
        return function(*(column.chunk(0) for column in columns))

    # DuckDB reads the arity from the signature, and accepts any type where there is no annotation.
    parameters = [
        inspect.Parameter(f"a{index}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for index in range(function.arity)
    ]
    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return callback
