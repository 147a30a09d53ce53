"""Clustering as DuckDB table functions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb_cluster.distributed.api import fit_files
    from duckdb_cluster.importers.survey import read_survey
    from duckdb_cluster.integrations.sqlalchemy import register_engine
    from duckdb_cluster.report.write import write_report
    from duckdb_cluster.udfs.python_host import connect, register

__all__ = ["connect", "fit_files", "read_survey", "register", "register_engine", "write_report"]

# Imported on first use: the command line and the loadable extension do without DuckDB's Python client.
_HOMES = {
    "connect": "duckdb_cluster.udfs.python_host",
    "fit_files": "duckdb_cluster.distributed.api",
    "read_survey": "duckdb_cluster.importers.survey",
    "register": "duckdb_cluster.udfs.python_host",
    "register_engine": "duckdb_cluster.integrations.sqlalchemy",
    "write_report": "duckdb_cluster.report.write",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
