"""Atomic file output that never overwrites an input."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.quoting import quote_literal


def validate_output_path(target: Path, suffixes: tuple[str, ...], input_paths: Iterable[str]) -> None:
    """Raise unless `target` has one of `suffixes`, is writable and is none of `input_paths`."""
    name = quote_literal(str(target))
    if target.suffix.lower() not in suffixes:
        raise ClusterError(f"the name {name} must end in {' or '.join(suffixes)}", value=str(target))
    if target.is_dir() or not target.parent.is_dir():
        raise ClusterError(
            f"cannot write {name}: it is a directory, or its directory does not exist on this machine",
            value=str(target),
        )
    if not os.access(target.parent, os.W_OK):
        raise ClusterError(f"cannot write {name}: its directory is read-only", value=str(target))
    if target.exists() and any(os.path.exists(path) and target.samefile(path) for path in input_paths):
        raise ClusterError(
            f"{name} is the source, and would be overwritten", hint="Choose another name", value=str(target)
        )


@contextlib.contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` on success, so that a failure leaves an existing file intact."""
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".duckdb-cluster-") as directory:
            yield (temporary_path := Path(directory, target.name))
            temporary_path.replace(target)
    except OSError as error:
        raise _create_write_error(target, error) from None


def write_atomically(target: Path, content: bytes) -> None:
    """Write `content` so that a concurrent reader sees the old file or the new one. Creates the parent directory."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _create_write_error(target, error) from None
    with replace_atomically(target) as temporary_path:
        temporary_path.write_bytes(content)


def _create_write_error(target: Path, error: OSError) -> ClusterError:
    return ClusterError(f"cannot write {quote_literal(str(target))}: {error.strerror}", value=str(target))
