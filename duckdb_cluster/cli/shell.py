"""`duckdb-cluster shell`: runs the stock DuckDB shell, which handles the arguments, the input and the exit code."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.sql.catalog import build_wrapper_macros
from duckdb_cluster.udfs.extension.library import get_extension_path, write_cached_file

_SHELL_NAME = "duckdb.exe" if sys.platform == "win32" else "duckdb"


def main(arguments: list[str]) -> int:
    shell_path = find_shell()
    if shell_path is None:
        raise ClusterError('found no DuckDB shell. In the project directory, run: pip install ".[shell]"')
    # TEMP macros, because a USE statement resets the search path. A file, because they exceed command line limits.
    script = f"LOAD {quote_literal(str(get_extension_path()))};\n{build_wrapper_macros('TEMP MACRO')}"
    script_path = write_cached_file("init.sql", script.encode())
    command = [shell_path, "-unsigned", "-cmd", f".read {_quote_dot_argument(script_path.as_posix())}", *arguments]
    if sys.platform == "win32":  # Windows cannot replace a process, so this one waits and leaves Ctrl-C to the shell
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return subprocess.call(command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores SIGPIPE, and `| head` relies on it
    os.execv(shell_path, command)


def find_shell() -> str | None:
    """Return the executable of the duckdb-cli package, or else the one on the PATH."""
    package = importlib.util.find_spec("duckdb_cli")
    if package and package.origin and (path := shutil.which(Path(package.origin).with_name(_SHELL_NAME))):
        return path
    return find_shell_on_path()


def find_shell_on_path() -> str | None:
    """Search only the PATH: given a bare name, `shutil.which` on Windows prefers the working directory."""
    candidates = (
        shutil.which(Path(directory, _SHELL_NAME).absolute()) for directory in os.get_exec_path() if directory
    )
    return next(filter(None, candidates), None)


def _quote_dot_argument(text: str) -> str:
    """Dot commands use C-style escapes, not SQL quoting."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
