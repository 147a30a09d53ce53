"""`duckdb-cluster import`: store a survey export, a spreadsheet, or an SPSS or Stata file as a table."""

import argparse
from pathlib import Path

from duckdb_cluster.cli import create_command_parser
from duckdb_cluster.importers.database import store_survey
from duckdb_cluster.importers.survey import read_survey


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of read_survey."""
    add = parser.add_argument
    add("--sheet", help="the worksheet to read, where several have data")
    add("--header-row", type=int, metavar="N", help="the row of the column names, counted from 1 (default: detected)")
    add("--encoding", help="of a file that is not UTF-8, such as cp1252, cp932, cp949 or utf-16")
    add("--decimal-comma", action="store_true", help="for a file that writes 3,5 for 3.5")


def main(arguments: list[str]) -> int:
    parser = create_command_parser("import")
    add = parser.add_argument
    add("path", metavar="FILE", help="a CSV, TSV, Excel, SPSS or Stata file, or a ZIP archive of one")
    add("-d", "--database", required=True, type=Path, help="a DuckDB database, which is created if it does not exist")
    add("--table", required=True, metavar="NAME", help="the table to create, as TABLE or SCHEMA.TABLE")
    add("--replace", action="store_true", help="replace the table if it exists")
    add_file_options(parser)
    options = vars(parser.parse_args(arguments))
    database, table_name, replace = options.pop("database").expanduser(), options.pop("table"), options.pop("replace")

    table = read_survey(**options)
    store_survey(table, database, table_name, replace)

    metadata = table.schema.metadata or {}
    summary = f"Imported {table.num_rows:,} rows and {table.num_columns:,} columns into {table_name}"
    if platform := metadata.get(b"platform"):
        summary += f" from a {platform.decode()} export"
    if preview_count := int(metadata.get(b"preview_count", 0)):
        summary += f"; preview and test responses left out: {preview_count:,}"
    print(summary)
    return 0
