"""All public SQL functions, and the statements that create their macros."""

import functools
import importlib
import pkgutil
from collections.abc import Iterator
from pathlib import Path

from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.sql.declaration import SqlFunction
from duckdb_cluster.sql.macros import build_macro_body

# The in-memory database through which every connection reaches the macros: `duckdb_cluster.kmedoids(...)`.
DATABASE = "duckdb_cluster"

_CLUSTER_FUNCTIONS = SqlFunction(
    "cluster_functions",
    "List these functions, with their arguments and an example.",
    "FROM cluster_functions()",
    "cluster_functions",
    required=(),
)


def _find_declarations() -> Iterator[SqlFunction]:
    """Yield the `FUNCTIONS` of each module in the package `declarations`."""
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("declarations"))]):
        yield from importlib.import_module(f"{__package__}.declarations.{module.name}").FUNCTIONS


FUNCTIONS = (*_find_declarations(), _CLUSTER_FUNCTIONS)


def _list_functions() -> str:
    """Return the VALUES rows of cluster_functions()."""
    rows = []
    for function in FUNCTIONS:
        optional = [f"{name} := {quote_literal(parameter.default)}" for name, parameter in function.parameters.items()]
        values = function.name, function.description, ", ".join([*function.required, *optional]), function.example
        rows.append(f"({', '.join(map(quote_literal, values))})")
    return ", ".join(rows)


def _build_statements(function: SqlFunction, kind: str, schema: str, body: str) -> str:
    name = f"{schema}.{function.name}" if schema else function.name
    optional = [
        f"{quote_identifier(key)} := {quote_literal(item.default)}" for key, item in function.parameters.items()
    ]
    signature, table = (
        ", ".join([*map(quote_identifier, function.required), *optional]),
        " TABLE" * function.returns_table,
    )
    return (
        f"CREATE OR REPLACE {kind} {name}({signature}) AS{table} {body};\n"
        f"COMMENT ON MACRO{table} {name} IS {quote_literal(function.description)};\n"
    )


@functools.cache
def build_implementation_macros(database: str, duckdb_version: str) -> str:
    """Return the script that creates the macros in our in-memory database. They are never stored."""
    statements = []
    for function in FUNCTIONS:
        body = build_macro_body(function, duckdb_version)
        body = body.replace("$rows", _list_functions()) if function is _CLUSTER_FUNCTIONS else body
        statements.append(_build_statements(function, "MACRO", f"{database}.main", body))
    return "".join(statements)


def build_wrapper_macros(kind: str, schema: str = "", database: str = DATABASE) -> str:
    """Return the script that creates a MACRO or TEMP MACRO for each function, which forwards to the one in `database`.

    Wrappers use only public names, so stored ones keep working in later releases.
    """
    statements = []
    for function in FUNCTIONS:
        named = [f"{name} := {name}" for name in map(quote_identifier, function.parameters)]
        call = f"{database}.main.{function.name}({', '.join([*map(quote_identifier, function.required), *named])})"
        statements.append(_build_statements(function, kind, schema, f"FROM {call}" if function.returns_table else call))
    return "".join(statements)
