"""The report's temporary tables, and its calls of the SQL functions."""

import contextlib
import secrets
from collections.abc import Mapping
from typing import Any

import duckdb

from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.sql.catalog import FUNCTIONS

type Row = dict[str, Any]

_PARAMETER_NAMES = {function.name: tuple(function.parameters) for function in FUNCTIONS}


def build_call(function: str, table: str, arguments: Mapping[str, Any]) -> str:
    """Return a query that calls `function` on `table`, with the non-None `arguments` that it declares."""
    names = [name for name in _PARAMETER_NAMES[function] if arguments.get(name) is not None]
    argument_list = "".join(f", {name} := {quote_literal(arguments[name])}" for name in names)
    return f"FROM {function}({quote_literal(table)}{argument_list})"


class Workspace:
    """Temporary tables with random names on the caller's connection. `close` drops them."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self._prefix = f"cluster_report_{secrets.token_hex(4)}"
        self._tables: list[str] = []

    def store_query(self, query: str) -> str:
        """Materialize a query, and return the table's name."""
        table = f"{self._prefix}_{len(self._tables)}"
        self.connection.execute(f"CREATE TEMP TABLE {table} AS {query}").fetchall()
        self._tables.append(table)
        return table

    def store_frame(self, frame: Any, select_list: str = "*") -> str:
        """Materialize a data frame, Arrow table or relation, and return the table's name."""
        self.connection.register(self._prefix, frame)
        try:
            return self.store_query(f"SELECT {select_list} FROM {self._prefix}")
        finally:
            self.connection.unregister(self._prefix)

    def get_column_types(self, table: str) -> dict[str, str]:
        return {name: sql_type for name, sql_type, *_ in self.connection.execute(f"DESCRIBE {table}").fetchall()}

    def fetch_rows(self, query: str) -> list[Row]:
        result = self.connection.execute(query)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row)) for row in result.fetchall()]

    def fetch_value(self, query: str) -> Any:
        return self.connection.execute(query).fetchall()[0][0]

    def close(self) -> None:
        with contextlib.suppress(duckdb.Error):  # The rollback of an aborted transaction drops the tables instead.
            for table in self._tables:
                self.connection.execute(f"DROP TABLE {table}").fetchall()
