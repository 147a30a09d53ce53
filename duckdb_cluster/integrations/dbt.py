"""The dbt-duckdb plugin."""

from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin

from duckdb_cluster.udfs.python_host import register


class Plugin(BasePlugin):
    def configure_cursor(self, cursor: Any) -> None:
        """Register the functions on each dbt thread's cursor, because temporary macros are local to a cursor."""
        register(cursor)
