"""The report's input and output files."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from duckdb_cluster.importers.columns import format_comment
from duckdb_cluster.importers.database import build_select_list, read_column_comments
from duckdb_cluster.importers.delimited import open_text
from duckdb_cluster.importers.survey import (
    CSV,
    get_file_format,
    is_raw_export,
    name_file_in_errors,
    read_survey,
    validate_options,
)
from duckdb_cluster.preprocessing.features import get_type_family
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.report.workspace import Workspace

_DUCKDB_FILE = re.compile(r"(?i).*\.(parquet|json|jsonl|ndjson)(\.gz|\.zst)?")
_FORMULA = r"^\s*[=+\-@]"
_SIGNED_NUMBER = r"\s*[+\-]((\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?)?\s*"


class LoadedSource(NamedTuple):
    table: str
    """The name of a temporary table in the workspace."""
    question_texts: dict[str, str]
    """By column name, for the columns that have one."""
    value_labels: dict[str, dict[str, str]]
    """By column name, then by the text of the code."""
    needs_import: bool = False
    """Whether SQL cannot read the source as the report did."""


def _create_loaded_source(table: str, comments: Mapping[str, str | None]) -> LoadedSource:
    """`comments` are by column name, in the format of `format_comment`."""
    source = LoadedSource(table, {}, {})
    for name, comment in comments.items():
        if comment:
            question, *lines = comment.split("\n")
            if question != name:
                source.question_texts[name] = question
            entries = (line.split(" = ", 1) for line in lines if " = " in line)
            source.value_labels[name] = {code.removesuffix(".0"): label for code, label in entries}
    return source


def _load_frame(workspace: Workspace, frame: Any, select_list: str = "*") -> LoadedSource:
    fields = list(frame.schema) if isinstance(frame, pa.Table) else []
    comments = {field.name: format_comment(field) for field in fields}
    return _create_loaded_source(workspace.store_frame(frame, select_list), comments)


def is_file(source: str) -> bool:
    return bool(get_file_format(source) or _DUCKDB_FILE.fullmatch(source))


def get_source_name(source: Any) -> str:
    """Return the name for the report. A directory or a URL's query can contain a user name or a token."""
    if not isinstance(source, str):
        return "data"
    if "://" in source:
        return os.path.basename(source.partition("?")[0])
    return os.path.basename(source) if is_file(source) else source


def load_source(workspace: Workspace, source: Any, **options: Any) -> LoadedSource:
    """Copy a file, table or data frame once, so that every section describes the same rows.

    `options` are those of read_survey, which reads what DuckDB cannot. DuckDB reads the rest as it does in SQL.
    """
    file_format = get_file_format(source) if isinstance(source, str) else None
    if file_format and (file_format != CSV or _needs_importer(source, options)):
        survey = read_survey(source, **options)
        return _load_frame(workspace, survey, build_select_list(survey))._replace(needs_import=True)
    validate_options(file_format, options)
    if file_format == CSV:
        encoding, decimal_comma = options.get("encoding"), options.get("decimal_comma", False)
        table = _load_csv(workspace, source, encoding, decimal_comma)
        return LoadedSource(table, {}, {}, needs_import=bool(encoding or decimal_comma))
    if not isinstance(source, str):
        return _load_frame(workspace, source)
    if is_file(source):
        return _create_loaded_source(workspace.store_query(f"FROM {quote_literal(source)}"), {})
    table = workspace.store_query(f"FROM query_table({quote_literal(source)})")
    return _create_loaded_source(table, read_column_comments(workspace.connection, source))


def _needs_importer(source: str, options: dict[str, Any]) -> bool:
    """Return whether a CSV source needs read_survey. Only DuckDB reads a glob pattern or a URL."""
    path = Path(source).expanduser()
    return options.get("header_row") is not None or (path.is_file() and is_raw_export(path, options.get("encoding")))


def _load_csv(workspace: Workspace, source: str, encoding: str | None, decimal_comma: bool) -> str:
    with tempfile.TemporaryDirectory() as directory:
        path = source
        if encoding:  # DuckDB would download an extension for most encodings.
            path = os.path.join(directory, "source.csv")
            with (
                name_file_in_errors(source),
                open_text(Path(source).expanduser(), encoding) as original,
                open(path, "w", encoding="utf-8", newline="") as copy,
            ):
                shutil.copyfileobj(original, copy)
        separator = quote_literal("," if decimal_comma else ".")
        return workspace.store_query(
            f"FROM read_csv({quote_literal(path)}, sample_size := -1, decimal_separator := {separator})"
        )


def expand_glob(source: str) -> list[str]:
    """Return `source` and the paths that it matches as a glob pattern."""
    return [source, *glob.glob(os.path.expanduser(source), recursive=True)]


def _escape_formula(text: str) -> str:
    """Return SQL that prefixes an apostrophe to text that a spreadsheet would evaluate. Numbers are unchanged."""
    is_formula = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_SIGNED_NUMBER}')"
    return f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"


def write_rows(connection: Any, table: str, target: Path) -> None:
    if target.suffix.lower() == ".parquet":
        connection.execute(f"COPY {table} TO {quote_literal(str(target))} (FORMAT parquet)").fetchall()
        return
    columns = []
    for name, sql_type, *_ in connection.execute(f"DESCRIBE {table}").fetchall():
        value, is_text = quote_identifier(name), get_type_family(sql_type) in ("text", "enum") or sql_type == "BLOB"
        header = connection.execute(f"SELECT {_escape_formula(quote_literal(name))}").fetchall()[0][0]
        columns.append(
            f"{_escape_formula(f'{table}.{value}::VARCHAR') if is_text else value} AS {quote_identifier(header)}"
        )
    connection.execute(
        f"COPY (SELECT {', '.join(columns)} FROM {table}) TO {quote_literal(str(target))} (FORMAT csv)"
    ).fetchall()
