"""Registration of the functions on SQLAlchemy engines."""

from typing import Any

from sqlalchemy import event, pool

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.udfs.python_host import register

_REGISTERED_KEY = "duckdb_cluster.registered"


def register_engine(engine: Any = None) -> Any:
    """Register the functions on every connection checked out from a `duckdb://` engine, and return `engine`.

    With `engine=None`, this applies to all DuckDB engines in the process, including those created later.
    """
    if engine is not None and engine.dialect.name != "duckdb":
        raise ClusterError(f"register_engine: engine must use the duckdb dialect, not {engine.dialect.name}")
    # Unlike "connect", the "checkout" event also fires for connections that are already in the pool.
    event.listen(pool.Pool if engine is None else engine, "checkout", _register_on_checkout)
    return engine


def _register_on_checkout(dbapi_connection: Any, connection_record: Any, _connection_proxy: Any) -> None:
    if "duckdb" in type(dbapi_connection).__module__ and _REGISTERED_KEY not in connection_record.info:
        register(dbapi_connection)
        connection_record.info[_REGISTERED_KEY] = True
