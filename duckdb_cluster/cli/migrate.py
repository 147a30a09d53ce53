"""`duckdb-cluster migrate`: replaces the macros that an earlier release stored in a database."""

from pathlib import Path

import duckdb

from duckdb_cluster.cli import create_command_parser
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.udfs.python_host import register_and_migrate


def main(arguments: list[str]) -> int:
    parser = create_command_parser("migrate")
    parser.add_argument("database", type=Path, help="a DuckDB database file")
    path = parser.parse_args(arguments).database
    if not path.is_file():
        raise ClusterError(f"there is no file {quote_literal(str(path))}", value=str(path))
    try:
        with duckdb.connect(path) as connection:
            schemas = [schema for _, schema in register_and_migrate(connection).outdated_schemas]
    except duckdb.Error as error:
        raise ClusterError(f"cannot migrate {quote_literal(str(path))}: {error}", value=str(path)) from None
    print(f"Migrated the macros in the schema {', '.join(schemas)}" if schemas else "No stored macro needs migration")
    return 0
