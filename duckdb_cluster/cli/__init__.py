"""The `duckdb-cluster` command. Each subcommand is the module of its name, with `main(arguments) -> exit code`."""

import argparse
import importlib
import os
import sys

from duckdb_cluster.cli.options import CommandParser, format_option
from duckdb_cluster.errors import ClusterError

# Each module is imported only when its command runs, to reduce start-up time.
COMMANDS: dict[str, str] = {
    "shell": "Start the stock DuckDB shell with the clustering functions ready.",
    "install": "Make `LOAD cluster` work in DuckDB clients, and compile the kernels.",
    "report": "Cluster a file or table, and write an HTML page that explains the clusters.",
    "migrate": "Replace the macros that an earlier release stored in a database.",
    "import": "Store a survey export, a spreadsheet, or an SPSS or Stata file as a table.",
    "fit": "Fit a model on every row of many files, in this process or on Ray.",
}
_MODULE_NAMES = {"import": "import_survey"}


def create_command_parser(command: str) -> argparse.ArgumentParser:
    return CommandParser(prog=f"duckdb-cluster {command}", description=COMMANDS[command])


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Parse only the command name: `shell` forwards the remaining arguments to another program.
    command = _create_main_parser().parse_args(arguments[:1]).command
    try:
        return importlib.import_module(f"{__name__}.{_MODULE_NAMES.get(command, command)}").main(arguments[1:])
    except ClusterError as error:
        print(f"duckdb-cluster {command}: {error.format_message(format_option)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; redirect stdout so that the flush on exit does not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _create_main_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="duckdb-cluster", description="Clustering as DuckDB table functions.", suggest_on_error=True
    )
    parser.add_argument("--version", action="version", version=_get_version())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _get_version() -> str:
    from importlib.metadata import version

    return f"%(prog)s {version('duckdb-cluster')}"
