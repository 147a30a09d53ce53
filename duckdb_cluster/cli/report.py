"""`duckdb-cluster report`: clusters a file or table, and writes a page or a workbook about it."""

import argparse
import contextlib
import sys
import time

import duckdb

from duckdb_cluster.cli import create_command_parser
from duckdb_cluster.cli.fit_options import add_fit_options
from duckdb_cluster.cli.import_survey import add_file_options
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.methods.auto import AUTO
from duckdb_cluster.methods.registry import METHODS
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.report.request import DEFAULT_MAX_K, FIT_PARAMETERS, parse_request
from duckdb_cluster.report.write import write_report


def _create_parser() -> argparse.ArgumentParser:
    parser = create_command_parser("report")
    add = parser.add_argument
    add("source", help="a CSV, Parquet, JSON, Excel, SPSS or Stata file, or a table in --database")
    add(
        "-o", "--output", default="report.html", metavar="FILE", help="an .html page or an .xlsx workbook (report.html)"
    )
    add("-d", "--database", metavar="FILE", help="a DuckDB database, which is only read")
    add("--model", metavar="TABLE", help="describe the clusters of this stored model, a table or file, without a fit")
    add("--label-column", metavar="COLUMN", help="describe the labels in this column, without a fit")
    add("--labels", metavar="FILE", help="also write the labeled rows to this .csv or .parquet file")
    add("--title", help="the report's heading")
    add("--hide", nargs="+", action="extend", default=[], metavar="COLUMN", help="keep these values out of the report")
    add("--show", nargs="+", action="extend", default=[], metavar="COLUMN", help="allow these values in the report")
    add("--max-k", type=int, default=DEFAULT_MAX_K, metavar="K", help="the most clusters to try (%(default)s)")
    add_file_options(parser)
    add("-q", "--quiet", action="store_true", help="do not list the steps")
    method_help = f"One of {AUTO}, {', '.join(METHODS)}. Default: {AUTO}, or kmedoids with -k or --partition-by."
    add_fit_options(parser, FIT_PARAMETERS, method=method_help)
    return parser


def _open_database(database: str) -> duckdb.DuckDBPyConnection:
    try:
        return duckdb.connect(database, read_only=True)
    except duckdb.Error as error:
        raise ClusterError(
            f"cannot open {quote_literal(database)}: {error}", parameter="database", value=database
        ) from None


def main(arguments: list[str]) -> int:
    options, start_time = vars(_create_parser().parse_args(arguments)), time.monotonic()
    database, quiet = options.pop("database"), options.pop("quiet")

    def print_progress(step: str) -> None:
        if not quiet:
            print(f"[{time.monotonic() - start_time:5.1f} s] {step}", file=sys.stderr, flush=True)

    with _open_database(database) if database else contextlib.nullcontext() as connection:
        report = write_report(**options, connection=connection, progress=print_progress)
    fit_arguments = {name: options[name] for name in FIT_PARAMETERS}
    request = parse_request(fit_arguments, model=options["model"], label_column=options["label_column"])
    criterion = f" (the best k by {'BIC' if request.has_bic else 'silhouette'})" if request.selects_k else ""
    criterion = " (chosen by cluster_auto)" if request.is_auto else criterion
    clusters = f"{report.k} cluster{'s' * (report.k != 1)}"
    print(f"Wrote {report.path}: {clusters}{criterion}, {report.rows:,} rows, {report.skipped:,} skipped")
    return 0
