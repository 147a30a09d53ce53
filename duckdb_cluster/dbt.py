"""The dbt plugin's public module name. A profile selects it with `plugins: [{module: duckdb_cluster.dbt}]`."""

from duckdb_cluster.integrations.dbt import Plugin

__all__ = ["Plugin"]
