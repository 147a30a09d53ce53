"""`duckdb-cluster install`: copies the extension to DuckDB's extension directory, and compiles the kernels."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb

from duckdb_cluster.cli import create_command_parser
from duckdb_cluster.cli.shell import find_shell, find_shell_on_path
from duckdb_cluster.cli.warm_up import compile_kernels
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.udfs.extension.library import (
    EXTENSION_FILE_NAME,
    get_duckdb_platform,
    get_extension_path,
    update_file,
)

# DuckDB has one extension directory per release. These are always installed; the first is the minimum version.
_DEFAULT_RELEASES = ("v1.5.6", "v2.0.0", "v2.0.1")
_RELEASE_PATTERN = re.compile(r"v(\d+)\.(\d+)\.(\d+)")


def main(arguments: list[str]) -> int:
    parser = create_command_parser("install")
    parser.add_argument(
        "--extension-directory",
        type=Path,
        default="~/.duckdb/extensions",
        metavar="DIRECTORY",
        help="a directory in DuckDB's extension_directories setting (default: %(default)s)",
    )
    parser.add_argument("--only", choices=["extension", "kernels"], help="run only one of the two steps")
    options = parser.parse_args(arguments)
    if options.only != "kernels":
        _install_extension(options.extension_directory.expanduser().absolute())
    if options.only != "extension":
        compile_kernels()
    return 0


def _install_extension(extension_directory: Path) -> None:
    extension_path = get_extension_path()
    _validate_extension(extension_path)
    releases = _find_releases(extension_directory)
    for release in releases:
        target_path = extension_directory / release / get_duckdb_platform() / EXTENSION_FILE_NAME
        try:
            update_file(target_path, extension_path.read_bytes())
        except ClusterError as error:
            if sys.platform == "win32" and target_path.exists():
                raise ClusterError(f"{error}. Close the programs that have loaded the extension") from None
            raise
        # An INSTALL statement leaves this metadata, which describes the replaced file.
        target_path.with_name(f"{EXTENSION_FILE_NAME}.info").unlink(missing_ok=True)
    print(f"Installed the extension for DuckDB {', '.join(releases)} in {extension_directory}")
    print("In `duckdb -unsigned`, run: LOAD cluster; SET search_path = 'main,duckdb_cluster.main';")
    print(f"In a later DuckDB, first run: INSTALL {quote_literal(str(target_path))};", flush=True)


def _validate_extension(extension_path: Path) -> None:
    """The worker ignores PYTHONPATH and the working directory, so it may not find the packages of this process."""
    with duckdb.connect(config={"allow_unsigned_extensions": True}) as connection:
        try:
            connection.execute(f"LOAD {quote_literal(str(extension_path))}")
        except duckdb.Error as error:
            raise ClusterError(
                f"the extension does not load. Install duckdb-cluster with pip, not through PYTHONPATH.\n{error}"
            ) from None


def _find_releases(extension_directory: Path) -> list[str]:
    """Return the default releases, and those of the Python client, the shells and existing extension directories."""
    releases = [*_DEFAULT_RELEASES, f"v{duckdb.__version__}", *(path.name for path in extension_directory.glob("v*"))]
    for shell_path in filter(None, {find_shell(), find_shell_on_path()}):
        releases += subprocess.run([shell_path, "-version"], capture_output=True, text=True).stdout.split()[:1]
    min_version = _parse_release(_DEFAULT_RELEASES[0])
    return sorted({release for release in releases if _parse_release(release) >= min_version}, key=_parse_release)


def _parse_release(release: str) -> tuple[int, ...]:
    """Return () for a name that is not a release."""
    match = _RELEASE_PATTERN.fullmatch(release)
    return tuple(map(int, match.groups())) if match else ()
