"""Storing a read_survey table in DuckDB, with ENUM types and column comments."""

import contextlib
import csv
from pathlib import Path

import duckdb
import pyarrow as pa

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.files import replace_atomically
from duckdb_cluster.importers.columns import format_comment
from duckdb_cluster.quoting import quote_identifier, quote_literal


def build_select_list(table: pa.Table) -> str:
    """Return the table's columns as SQL, with casts to ENUM. DuckDB reads a dictionary array as VARCHAR."""
    expressions = []
    for name, values in zip(table.column_names, table.columns):
        expression = quote_identifier(name)
        if pa.types.is_dictionary(values.type):
            expression += (
                f"::ENUM({', '.join(map(quote_literal, values.chunk(0).dictionary.to_pylist()))}) AS {expression}"
            )
        expressions.append(expression)
    return ", ".join(expressions)


def read_column_comments(connection: duckdb.DuckDBPyConnection, table_name: str) -> dict[str, str]:
    """Map the column names of a table or view to their comments."""
    name_parts = [part.lower() for part in _split_table_name(table_name)]
    rows = connection.execute(
        """
        SELECT column_name, comment FROM duckdb_columns()
        WHERE [lower(database_name), lower(schema_name), lower(table_name)][-len($1):] = $1
           OR [lower(database_name), lower(table_name)] = $1
        QUALIFY 1 = rank() OVER (
            ORDER BY database_name != 'temp', database_name != current_database(), schema_name != current_schema(),
                table_oid
        )
        """,
        [name_parts],
    ).fetchall()
    return {name: comment for name, comment in rows if comment}


def _split_table_name(table_name: str) -> list[str]:
    """Split a qualified name at the dots outside double quotes."""
    return next(csv.reader([table_name], delimiter="."), [])


def _has_table(connection: duckdb.DuckDBPyConnection, schema_name: str, table_name: str) -> bool:
    query = (
        "FROM information_schema.tables "
        "WHERE table_catalog = 'target' AND lower(table_schema) = lower(?) AND lower(table_name) = lower(?)"
    )
    return bool(connection.execute(query, [schema_name, table_name]).fetchall())


def store_survey(table: pa.Table, database: Path, table_name: str, replace: bool) -> None:
    """Create `table_name` ("table" or "schema.table") in one transaction. A failure leaves no new database file."""
    name_parts = _split_table_name(table_name)
    if not (1 <= len(name_parts) <= 2 and all(name_parts)):
        raise ClusterError(f"--table must be TABLE or SCHEMA.TABLE, not {quote_literal(table_name)}")
    schema_name = name_parts[0] if len(name_parts) == 2 else "main"
    schema = f"target.{quote_identifier(schema_name)}"
    qualified_name = f"{schema}.{quote_identifier(name_parts[-1])}"
    try:
        with (
            contextlib.nullcontext(database) if database.exists() else replace_atomically(database) as path,
            duckdb.connect() as connection,
        ):
            connection.execute("SET enable_progress_bar = false")
            # With a type and an absolute path, DuckDB takes no name for a data file, a URL or an in-memory database.
            connection.execute(f"ATTACH {quote_literal(str(path.absolute()))} AS target (TYPE duckdb)")
            if not replace and _has_table(connection, schema_name, name_parts[-1]):
                raise ClusterError(
                    f"{quote_literal(table_name)} already exists in {quote_literal(str(database))}",
                    hint="Pass --replace, or another --table",
                    parameter="table",
                    value=table_name,
                )
            connection.register("survey", table)
            select = f"SELECT {build_select_list(table)} FROM temp.main.survey"
            connection.begin()
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            connection.execute(f"CREATE {'OR REPLACE ' * replace}TABLE {qualified_name} AS {select} LIMIT 0")
            for field in table.schema:
                if comment := format_comment(field):
                    connection.execute(
                        f"COMMENT ON COLUMN {qualified_name}.{quote_identifier(field.name)} IS {quote_literal(comment)}"
                    )
            connection.execute(f"INSERT INTO {qualified_name} {select}")
            connection.commit()
            if path != database:
                connection.execute("CHECKPOINT target")  # The file is renamed without its write-ahead log.
    except duckdb.Error as error:
        raise ClusterError(
            f"cannot write to {quote_literal(str(database))}: {str(error).partition('\n\nLINE ')[0]}"
        ) from None
