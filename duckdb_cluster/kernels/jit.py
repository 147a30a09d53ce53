"""Compiles kernels, caches them on disk, and returns their addresses.

Kernels release the GIL and allocate nothing. That leaves out numba's runtime, which halves the compile time, and lets
a cached kernel load without the compiler's registries, which are most of numba's start-up time.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.files import write_atomically
from duckdb_cluster.runtime.execution import get_context

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_IMPORT = re.compile(rb"^from duckdb_cluster\.kernels(?:\.(\w+) import| import (\w+))", re.MULTILINE)
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def kernel(function: Callable[..., Any], *, dependencies: Sequence[Any] = (), **options: Any) -> Any:
    """Decorate a function that Python calls. Its arrays must be C-contiguous.

    `dependencies` are the helpers that it calls through a closure, whose source the cache key must cover too.
    """
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS, **options)
    dispatcher._cache = _DiskCache(function, dependencies)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Decorate a function that only kernels call, and that is inlined into them."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def get_address(dispatcher: Any, argument_types: tuple[Any, ...]) -> int:
    """Compile a kernel and return its address. A kernel that takes an address compiles once for all callees."""
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@functools.cache
def _hash_source(path: Path) -> bytes:
    """Return a digest of a module and, transitively, of the kernel modules that it imports."""
    source = path.read_bytes()
    imported = [
        Path(__file__).with_name(f"{(module or name).decode()}.py") for module, name in _KERNEL_IMPORT.findall(source)
    ]
    return hashlib.sha256(source + b"".join(map(_hash_source, imported))).digest()


@functools.cache
def _get_cache_directory(target: tuple[str, ...]) -> Path:
    """The directory's name covers the processor and the compiler, and a file's name covers the source."""
    key = repr((target, numba.__version__, sys.version_info[:3], numba.config.BOUNDSCHECK))
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "duckdb_cluster", hashlib.sha256(key.encode()).hexdigest()[:20])


class _DiskCache(NullCache):
    """One checksummed file per signature, written atomically, so that processes can fill the cache concurrently."""

    def __init__(self, function: Callable[..., Any], dependencies: Sequence[Any]) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"
        self._sources = [Path(item.__code__.co_filename) for item in (function, *dependencies)]

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        digest = hashlib.sha256(str(signature).encode() + b"".join(map(_hash_source, self._sources)))
        return _get_cache_directory(codegen.magic_tuple()) / f"{self._name}.{digest.hexdigest()[:20]}"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with contextlib.suppress(OSError, RuntimeError):  # no file, or no home directory
            content = self._get_path(signature, target_context.codegen()).read_bytes()
            checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
            if hashlib.sha256(payload).digest() == checksum:
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        get_context().compiling = True
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        get_context().compiling = False
        payload = serialize.dumps(result._reduce())
        with contextlib.suppress(RuntimeError, ClusterError):  # without a writable cache, each process compiles
            write_atomically(self._get_path(signature, result.codegen), hashlib.sha256(payload).digest() + payload)
