"""Row and memory limits, validated before the work starts."""

import ctypes
import os
import sys

from duckdb_cluster.errors import ClusterError, Message, format_size
from duckdb_cluster.runtime.execution import get_context

# The row limit of computations over all pairs of rows.
MAX_QUADRATIC_ROWS = 500_000


# A quarter of the bytes that a fit needs per row for indices and results.
_OVERHEAD_BYTES_PER_ROW = 64


def get_physical_memory_size() -> int:
    """Return the machine's memory in bytes."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX is 64 bytes. It starts with its own size, and its second 64-bit word is ullTotalPhys.
        memory_status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(memory_status):
            raise ctypes.WinError()
        return memory_status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def get_feature_memory_limit(memory_limit: float, row_count: int = 0) -> float:
    """Return the maximum size of the feature matrix in bytes.

    A fit needs about four times that size, and DuckDB's default memory_limit is most of the physical memory.
    """
    return min(memory_limit, max(get_physical_memory_size() / 4 - _OVERHEAD_BYTES_PER_ROW * row_count, 0))


def validate_row_count(
    row_count: int, max_row_count: int, operation: Message, hint: Message, parameter: str | None = None
) -> None:
    """Raise if `operation`, which `parameter` selects, has more than `max_row_count` distinct rows."""
    if row_count > max_row_count:
        raise ClusterError(
            t"{operation} takes at most {max_row_count:,} distinct rows, and there are {row_count:,}",
            hint=hint,
            parameter=parameter,
        )


def validate_memory_size(byte_count: float, operation: Message, hint: Message, parameter: str | None = None) -> None:
    """Raise if `operation`, which `parameter` selects, needs more than the job's memory limit."""
    limit = get_context().memory_limit
    if byte_count > limit:
        raise ClusterError(
            t"{operation} needs {format_size(byte_count)}, more than memory_limit ({format_size(limit)})",
            hint=hint,
            parameter=parameter,
        )


def validate_feature_memory(byte_count: float, row_count: int, memory_limit: float) -> None:
    """Raise if a feature matrix of `byte_count` bytes exceeds `get_feature_memory_limit`."""
    if byte_count > 2**20 and byte_count > (limit := get_feature_memory_limit(memory_limit, row_count)):
        limit_name = "memory_limit" if limit == memory_limit else f"the memory available for {row_count:,} rows"
        raise ClusterError(
            f"the columns to cluster take more than {limit_name} ({format_size(limit)})",
            hint="Fit a sample with cluster_model, and label every row with cluster_predict, which both work at any "
            "size. Long text counts too, unless it is in exclude",
        )
