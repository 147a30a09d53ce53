"""`duckdb-cluster fit`: a model from every row of many files."""

import argparse
import sys
import time

from duckdb_cluster.cli import create_command_parser
from duckdb_cluster.cli.fit_options import add_fit_options
from duckdb_cluster.distributed.api import DEFAULT_TOLERANCE, FILE_METHODS, FILE_PARAMETER_NAMES, fit_files
from duckdb_cluster.methods.registry import METHOD


def _create_parser() -> argparse.ArgumentParser:
    parser = create_command_parser("fit")
    parser.add_argument("files", nargs="+", help="Parquet, CSV or JSON files, or patterns such as 'events/*.parquet'")
    parser.add_argument("-o", "--output", required=True, help="the model's .parquet or .json file")
    parser.add_argument(
        "--ray", nargs="?", const=True, metavar="ADDRESS", help="run on the Ray cluster at this address, or 'auto'"
    )
    parser.add_argument("--threads", type=int, help="files read at a time on this machine (default: one per core)")
    parser.add_argument("--sample-rows", type=int, help="rows for the initial fit (default: up to 1,000,000)")
    parser.add_argument(
        "--tolerance",
        type=float,
        help=f"stop when a pass lowers the cost by less than this share (default: {DEFAULT_TOLERANCE})",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print only errors")
    add_fit_options(
        parser,
        FILE_PARAMETER_NAMES,
        method=f"One of {', '.join(FILE_METHODS)}. Default: {METHOD.default}.",
        max_iter="The maximum number of passes.",
    )
    return parser


class _ProgressPrinter:
    """Prints a line for each stage. On a terminal, it updates the line after each file."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()

    def __call__(self, stage: str, finished_count: int, total_count: int) -> None:
        counts = f": {finished_count:,} of {total_count:,} files" if total_count > 1 else ""
        if (is_finished := finished_count == total_count) or sys.stderr.isatty():
            line = f"{time.monotonic() - self._start_time:6.0f} s  {stage}{counts}"
            print(line, end="\n" if is_finished else "\r", file=sys.stderr, flush=True)


def main(arguments: list[str]) -> int:
    options = {name: value for name, value in vars(_create_parser().parse_args(arguments)).items() if value is not None}
    is_quiet = options.pop("quiet")
    model = fit_files(progress=None if is_quiet else _ProgressPrinter(), **options)
    if not is_quiet:
        [row], features = model.slice(0, 1).to_pylist(), ", ".join(dict.fromkeys(model["feature"].to_pylist()))
        print(f"Wrote {options['output']}: {row['clusters']:,} clusters of {row['rows_seen']:,} rows, by {features}")
        if not row["converged"]:
            print("The fit has not converged. Raise --max-iter or --tolerance")
    return 0
