"""The loadable extension file: the shim from the wheel, configured with the path of a Python executable."""

import hashlib
import os
import sys
from pathlib import Path

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.files import write_atomically

EXTENSION_FILE_NAME = "cluster.duckdb_extension"

# setup.py builds this file: the shared library, followed by DuckDB's footer.
_SHIM_PATH = Path(__file__).with_name("shim.bin")
# shim/worker.c defines the same two sizes.
_PYTHON_PATH_SIZE = 4096
_FOOTER_SIZE = 512
_FOOTER_FIELD_SIZE = 32
_PLATFORM_FIELD_INDEX = 6


def create_extension(python_path: str) -> bytes:
    """Return an extension file whose worker runs in `python_path`."""
    shim, encoded_path = _read_shim(), os.fsencode(python_path)
    if len(encoded_path) >= _PYTHON_PATH_SIZE:
        raise ClusterError(f"the path of the Python executable exceeds {_PYTHON_PATH_SIZE - 1} bytes: {python_path}")
    # Appended, because a change inside the library would invalidate its code signature on macOS.
    return shim[:-_FOOTER_SIZE] + encoded_path.ljust(_PYTHON_PATH_SIZE, b"\0") + shim[-_FOOTER_SIZE:]


def get_extension_path() -> Path:
    """Return the path of this environment's extension file."""
    return write_cached_file(EXTENSION_FILE_NAME, create_extension(sys.executable))


def get_duckdb_platform() -> str:
    """Return DuckDB's name for the shim's platform, such as `linux_amd64`."""
    field = _read_shim()[-_FOOTER_SIZE:][_PLATFORM_FIELD_INDEX * _FOOTER_FIELD_SIZE :][:_FOOTER_FIELD_SIZE]
    return field.rstrip(b"\0").decode()


def write_cached_file(name: str, content: bytes) -> Path:
    """Store `content` in the user's cache under its hash, so that a file in use never has to be replaced."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    path = cache_directory / "duckdb_cluster" / f"extension-{hashlib.sha256(content).hexdigest()[:16]}" / name
    update_file(path, content)
    return path


def update_file(path: Path, content: bytes) -> None:
    """Leave an identical file untouched: Windows cannot replace a library that a process has loaded."""
    if not (os.path.isfile(path) and path.read_bytes() == content):
        write_atomically(path, content)


def _read_shim() -> bytes:
    if not _SHIM_PATH.exists():
        raise ClusterError(
            f"{_SHIM_PATH} is missing. Reinstall duckdb-cluster with pip, which builds it on Linux (glibc), macOS and "
            "Windows (x86-64). Python, dbt and SQLAlchemy work without the extension"
        )
    return _SHIM_PATH.read_bytes()
