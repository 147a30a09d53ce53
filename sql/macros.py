"""Expands a function's template into the body of its macro."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from duckdb_cluster.parameters import MAX_SWEEP_LENGTH, TableName
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.sql.declaration import SqlFunction

# A row id is a batch index, shifted by this many bits, plus the row's offset in the batch.
ROW_OFFSET_BITS = 16
# The parameters that decide which of the source's columns a handler receives.
_COLUMN_PARAMETERS = ("columns", "exclude", "partition_by", "weight", "label", "key", "distances", "model")
_PLACEHOLDER = re.compile(r"\$\{(\w+)(?: (\w+))?\}")
_TABLE_NAME_PLACEHOLDER = "__cluster_table_name"
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_IMPORT_ERROR = quote_literal(
    "FROM query_table(error(concat({}, ' is a spreadsheet, SPSS or Stata file. Store it as a table first, with: "
    "duckdb-cluster import FILE -d DATABASE --table NAME')))"
)


def build_macro_body(function: SqlFunction, duckdb_version: str) -> str:
    """Expand the function's template. Those in the directory `duckdb_1_5` take precedence on that version."""
    variant = "duckdb_1_5" if duckdb_version.startswith("v1.") else ""

    def expand(template: str, parameter: str | None) -> str:
        """Replace each `${name}` or `${name parameter}` by a generated value, or else by the template `name`.

        Inside that template, and those that it includes, `$name` is the parameter, or the name of a CTE.
        """
        text = _read_template(template, variant)
        if "$name" in text:
            text = text.replace("$name", quote_identifier(parameter or function.required[0]))

        def substitute(placeholder: re.Match[str]) -> str:
            name, argument = placeholder.groups()
            if name == "optional_tables":
                return _build_optional_tables(function, expand("table_rows", _TABLE_NAME_PLACEHOLDER))
            return _generate_value(function, name, argument) or expand(name, argument or parameter)

        return _PLACEHOLDER.sub(substitute, text).replace("$import_error", _IMPORT_ERROR)

    return expand(function.template, None)


def _generate_value(function: SqlFunction, name: str, argument: str | None) -> str | None:
    columns = function.handler.columns if function.handler else {}
    match name:
        case "call":
            return _build_call(function)
        case "request":
            return _build_column_request(function, (argument,) if argument else function.reads)
        case "handler":
            return function.handler.name if function.handler else None
        case "function":
            return function.name
        case "all_arguments":
            return _build_struct({name: quote_identifier(name) for name in (*function.required, *function.parameters)})
        case "offset_mask":
            return str(2**ROW_OFFSET_BITS - 1)
        case "result_pattern":
            return "|".join(column for column in columns if column != "row_weight")
        case "prefixed_names":
            return ", ".join(f"__cluster_result_{column}" for column in columns)
        case "prefixed_results":
            return ", ".join(f"__cluster_results.{column} AS __cluster_result_{column}" for column in columns)
    return None


def _build_struct(fields: Mapping[str, object]) -> str:
    return "{" + ", ".join(f"'{name}': {value}" for name, value in fields.items()) + "}"


def _build_column_request(function: SqlFunction, reads: tuple[str, ...]) -> str:
    arguments = {name: quote_identifier(name) for name in _COLUMN_PARAMETERS if name in function.parameters}
    return _build_struct({kind: kind in reads for kind in ("features", "results")} | arguments)


def _find_table_parameters(function: SqlFunction) -> dict[str, TableName]:
    return {name: item.type for name, item in function.parameters.items() if isinstance(item.type, TableName)}


def _build_restrictions(table: TableName) -> str:
    """Return the clauses that keep a table which the handler will refuse from being read whole."""
    condition = f"WHERE typeof(table_row) ILIKE '%{table.required_column}%'" if table.required_column else ""
    return condition + (f" LIMIT {table.max_row_count + 1}" if table.max_row_count else "")


def _build_optional_tables(function: SqlFunction, rows_query: str) -> str:
    """Return a FROM clause with one row, which has the rows of each optional table.

    `rows_query` stays text until an argument fills in its placeholder, so a call without one does not bind it.
    """
    placeholder, columns = quote_literal(quote_identifier(_TABLE_NAME_PLACEHOLDER)), []
    for name, table in _find_table_parameters(function).items():
        literal = f"chr(39) || replace({quote_identifier(name)}::VARCHAR, chr(39), chr(39) || chr(39)) || chr(39)"
        restricted_query = rows_query.replace("$restrictions", _build_restrictions(table))
        query = f"replace({quote_literal(restricted_query)}, {placeholder}, {literal})"
        columns.append(f"coalesce({query}, '[]::INTEGER[]'), ' AS __cluster_{name}_rows,'")
    return f"FROM query(concat('SELECT ', {', '.join(columns)}))" if columns else ""


def _build_call(function: SqlFunction) -> str:
    fields = {"function": quote_literal(function.name)}
    fields |= {name: f"current_setting('{name}')" for name in ("threads", "memory_limit")}
    if "model" in function.required:
        fields["model"] = "(SELECT m.model FROM __cluster_model m)"
    if table_names := _find_table_parameters(function):
        fields["tables"] = _build_struct({name: f"__cluster_{name}_rows" for name in table_names})
    arguments = {name: quote_identifier(name) for name in function.parameters}
    if "k" in arguments:
        # DuckDB is slow to make a constant of a long list, such as a mistyped range, but not of a slice's element.
        is_long = f'TRY_CAST("k" AS BIGINT[])[:{MAX_SWEEP_LENGTH + 1}][{MAX_SWEEP_LENGTH + 1}] IS NOT NULL'
        arguments |= {"k": f'CASE WHEN {is_long} THEN NULL ELSE "k" END', "is_k_too_long": is_long}
    if arguments:
        fields["arguments"] = _build_struct(arguments)
    return _build_struct(fields)


@functools.cache
def _read_template(name: str, variant: str) -> str:
    path = _TEMPLATE_DIRECTORY / variant / f"{name}.sql"
    text = (path if path.exists() else _TEMPLATE_DIRECTORY / path.name).read_text(encoding="utf-8")
    return re.sub(r"(?m)^\s*--.*\n", "", text).strip()
