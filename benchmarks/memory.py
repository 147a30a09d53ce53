"""The peak memory of a fit's numpy arrays and Arrow buffers, which DuckDB's memory_limit does not cover."""

import threading
import tracemalloc
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from benchmarks.datasets import make_blobs, make_likert
from benchmarks.harness import Study, connect, create_result, run_in_subprocess, scale_row_count

_DATASETS = {"blobs": make_blobs, "Likert": make_likert}
# The call, the dataset, the row count and the column count.
_CASES = (
    ("kmeans('t', k := 8)", "blobs", 1_000_000, 16),
    ("kmedoids('t', k := 10)", "Likert", 1_000_000, 16),
    ("kmedoids('t', k := 10)", "blobs", 1_000_000, 16),
    ("kmeans('t', k := 20)", "blobs", 1_000_000, 4),
    ("ward('t', k := 8)", "blobs", 1_000_000, 4),
    ("ward('t', k := 8)", "blobs", 50_000, 8),
)
_POLL_INTERVAL_SECONDS = 0.001


def _measure_peak_bytes(call: str, dataset: str, row_count: int, column_count: int, seed: int) -> int:
    connection, peak_bytes, finished = connect(), 0, threading.Event()
    connection.from_arrow(_DATASETS[dataset](column_count, 8)(np.random.default_rng(seed), row_count)).create("t")
    create_result(connection, f"FROM {call}")

    def poll_memory() -> None:
        nonlocal peak_bytes
        while not finished.wait(_POLL_INTERVAL_SECONDS):
            peak_bytes = max(peak_bytes, tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes())

    tracemalloc.start()
    threading.Thread(target=poll_memory, daemon=True).start()
    create_result(connection, f"FROM {call}")
    finished.set()
    return max(peak_bytes, tracemalloc.get_traced_memory()[1])


def measure_fit_memory(seed: int, scale: float) -> Iterator[str]:
    yield "| Call | Table | Peak MB | Multiple of the features as doubles (limit 4) |\n|---|---|--:|--:|"
    for call, dataset, full_row_count, column_count in _CASES:
        row_count = scale_row_count(full_row_count, scale)
        peak_bytes = run_in_subprocess(_measure_peak_bytes, call, dataset, row_count, column_count, seed)
        ratio = peak_bytes / (8 * row_count * column_count)
        yield f"| `{call}` | {dataset} {row_count:,} x {column_count} | {peak_bytes / 1e6:.0f} | {ratio:.1f} |"


STUDIES = [Study("Memory outside DuckDB", measure_fit_memory)]
