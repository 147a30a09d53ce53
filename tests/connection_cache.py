"""Reuse of one connection by consecutive tests. Registering the functions takes longer than most tests do."""

import contextlib

import duckdb

# Catalog entries and settings that a test can change. Any difference after a test discards the connection.
_STATE_SQL = """
    SELECT 'setting', name || '=' || coalesce(value, '') FROM duckdb_settings()
    UNION ALL SELECT 'database', database_name FROM duckdb_databases()
    UNION ALL SELECT 'schema', schema_name FROM duckdb_schemas()
    UNION ALL SELECT 'function', count(*) || ':' || sum(function_oid) FROM duckdb_functions()
    UNION ALL SELECT 'type', type_name FROM duckdb_types() WHERE NOT internal
    UNION ALL SELECT 'sequence', sequence_name FROM duckdb_sequences()
    UNION ALL SELECT 'variable', name FROM duckdb_variables()
    UNION ALL SELECT 'prepared statement', name FROM duckdb_prepared_statements()
    ORDER BY ALL
"""
_RELATIONS_SQL = """
    SELECT 'VIEW', [database_name, schema_name, view_name] FROM duckdb_views() WHERE NOT internal
    UNION ALL SELECT 'TABLE', [database_name, schema_name, table_name] FROM duckdb_tables()
"""


class ConnectionCache:
    """Holds at most one idle in-memory connection, with no tables or views and otherwise in its initial state."""

    def __init__(self, open_connection):
        self._open_connection = open_connection
        self._connection = None
        self._initial_state = None

    @contextlib.contextmanager
    def borrow_connection(self):
        if self._connection is None:
            self._connection = self._open_connection()
            self._initial_state = self._connection.execute(_STATE_SQL).fetchall()
        try:
            yield self._connection
        finally:
            if not self._try_reset():
                self.close()

    def close(self):
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _try_reset(self):
        """Drop all tables and views. Return False if the test changed any other state."""
        try:
            self._connection.execute("BEGIN; ROLLBACK").fetchall()  # Raises if closed or inside a transaction.
            if self._connection.execute(_STATE_SQL).fetchall() != self._initial_state:
                return False
            for kind, name_parts in self._connection.execute(_RELATIONS_SQL).fetchall():
                qualified_name = ".".join('"' + part.replace('"', '""') + '"' for part in name_parts)
                self._connection.execute(f"DROP {kind} {qualified_name}").fetchall()
        except duckdb.Error:
            return False
        return True
