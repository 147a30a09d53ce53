"""What every host does once for a database, so that the same SQL runs on all of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from duckdb_cluster.sql.catalog import DATABASE, build_implementation_macros
from duckdb_cluster.udfs import interrupts
from duckdb_cluster.udfs.job_functions import JOB_FUNCTIONS
from duckdb_cluster.udfs.models import MODEL_FUNCTIONS
from duckdb_cluster.udfs.scalar_function import ScalarFunction
from duckdb_cluster.udfs.sent_columns import IS_SENT

SCALAR_FUNCTIONS = [*JOB_FUNCTIONS, *MODEL_FUNCTIONS, IS_SENT]

# Used instead of DATABASE where one of the user's databases has that name.
_FALLBACK_DATABASE = f"__{DATABASE}"
# One scan finds our UDFs, and the schemas with stored macros of format version 1, which called UDFs directly.
_CATALOG_QUERY = """
    SELECT DISTINCT CASE WHEN function_type = 'scalar' THEN [function_name] ELSE [database_name, schema_name] END
    FROM duckdb_functions()
    WHERE function_name ^@ '__cluster_'
        OR (function_name = 'kmedoids' AND contains(macro_definition, '__cluster_open('))
"""


class Registration(NamedTuple):
    # The in-memory database that holds the macros.
    database: str
    # The (database, schema) pairs whose stored macros need `migrate_stored_macros`.
    outdated_schemas: list[tuple[str, str]]


def register_functions(
    run_query: Callable[[str], list[Any]], create_function: Callable[[ScalarFunction], None], *, hidden: bool
) -> Registration:
    """Create the UDFs, and attach an in-memory database with the macros. `run_query` returns the first column."""
    interrupts.install_wakeup_socket()
    entries = [tuple(entry) for entry in run_query(_CATALOG_QUERY)]
    missing = [function for function in SCALAR_FUNCTIONS if (function.name,) not in entries]
    for function in missing:
        create_function(function)
    paths = run_query(f"SELECT path FROM duckdb_databases() WHERE lower(database_name) = '{DATABASE}'")
    database = _FALLBACK_DATABASE if paths and (missing or paths != [None]) else DATABASE
    if missing:
        run_query(f"ATTACH ':memory:' AS {database} (READ_WRITE, HIDDEN {hidden})")
        run_query(build_implementation_macros(database, run_query("SELECT version()")[0]))
    return Registration(database, [entry for entry in entries if len(entry) == 2])
