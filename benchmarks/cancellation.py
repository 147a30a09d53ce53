"""Cancellation latency, resource leaks after failed queries, and the cost of refusing oversized input."""

import contextlib
import resource
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool

import duckdb
import psutil

from benchmarks.harness import Connection, Study, connect, get_peak_memory, run_in_subprocess
from duckdb_cluster.udfs.job_functions import count_open_jobs
from duckdb_cluster.udfs.models import count_open_models

_INTERRUPTED_QUERY = "FROM kmeans('t', k := 100, restarts := 100000)"
_LEAK_TEST_QUERIES = (
    "FROM kmedoids('t', algorithm := 'clara') LIMIT 1",
    "SELECT max(cluster) FROM kmeans('t')",
    "FROM ward('t', silhouette := 'none') LIMIT 5",
    "FROM kmeans('t', k := 0)",
    "FROM kmeans('t', columns := 'unknown')",
    "SELECT if(cluster < 3, 1, error('after the fit')) FROM kmeans('t')",
    "WITH s AS (SELECT if(rowid < 2500, x0, error('in the source')) AS x FROM t) FROM kmeans('s')",
    "WITH m AS (FROM cluster_model('t', method := 'kmeans')) FROM cluster_predict('t', 'm') LIMIT 1",
    "WITH s AS (FROM kmeans('t')) FROM cluster_summary('s')",
    _INTERRUPTED_QUERY,
)
# The call and the row count.
_LONG_CALLS = (
    ("kmedoids('t', k := 100, metric := 'euclidean')", 2_000_000),
    ("kmeans('t', k := 1000)", 2_000_000),
    ("kmedoids('t', k := 100, scale := 'robust', missing := 'impute')", 2_000_000),
    ("kmeans('t', k := 100, max_share := 0.01)", 2_000_000),
    ("kprototypes('t', k := 1000)", 2_000_000),
    ("ward('t')", 400_000),
    ("hclust('t', linkage := 'single')", 400_000),
    ("hclust('t', linkage := 'divisive')", 90_000),
    ("cluster_sweep('t', k := range(2, 100))", 400_000),
    ("cluster_auto('t', k := 100)", 2_000_000),
)
_INTERRUPT_DELAYS = (0.3, 0.6, 1.0, 1.5, 2.5)
# The call, the row count and the column count.
_REFUSED_CALLS = (
    ("kmeans('t', k := 10001)", 1_000_000, 2),
    ("kmedoids('t', algorithm := 'pam')", 100_001, 2),
    ("hclust('t', linkage := 'divisive')", 100_001, 2),
    ("hclust('t', linkage := 'single')", 500_001, 9),
    ("hclust('t', linkage := 'average')", 100_000, 2),
    ("ward('t')", 500_001, 9),
    ("ward('t')", 10_000_001, 2),
    ("kmeans('t', silhouette := 'exact')", 500_001, 2),
    ("cluster_distances('t', 'manhattan')", 14_143, 2),
    ("cluster_distances('t', 'manhattan')", 10**10, 2),
    ("cluster_profile('t', label := 'x0')", 700_000, 16),
    ("kmeans('t', metric := 'euclid')", 10**10, 2),
    ("kmeans('t')", 10**10, 16),
)
_MEMORY_LIMIT_GIB = 4
_TIMEOUT_SECONDS = 60


def _connect_with_source(row_count: int, column_count: int, seed: int, relation_type: str = "TABLE") -> Connection:
    """Return a connection on which `t` is a table or view of uniform pseudorandom columns."""
    columns = ", ".join(f"hash(hash(i + {seed}) // 2 + {index}) / 1e19 AS x{index}" for index in range(column_count))
    return connect().execute(f"CREATE {relation_type} t AS SELECT {columns} FROM range({row_count}) r(i)")


def _count_worker_threads() -> int:
    return sum(thread.name.startswith("duckdb_cluster") for thread in threading.enumerate())


def _interrupt_query(connection: Connection, query: str, delay: float) -> float:
    """Return the seconds from an interrupt at `delay` until the jobs and threads end, or 0 if the query ends first."""
    timer = threading.Timer(delay, connection.interrupt)
    interrupt_time = time.perf_counter() + delay
    timer.start()
    with contextlib.suppress(duckdb.InterruptException):
        connection.execute(query).fetchall()
    timer.cancel()
    timer.join()
    while count_open_jobs() or _count_worker_threads():
        time.sleep(0.001)
    return max(time.perf_counter() - interrupt_time, 0)


def _run_leak_test(seed: int, query_count: int) -> list[str]:
    """Return five table rows, sampled at equal intervals."""
    connection, rows, failure_count = _connect_with_source(3000, 4, seed), [], 0
    for number in range(1, query_count + 1):
        if (query := _LEAK_TEST_QUERIES[number % len(_LEAK_TEST_QUERIES)]) == _INTERRUPTED_QUERY:
            _interrupt_query(connection, query, 0.1)
        else:
            try:
                connection.execute(query).fetchall()
            except duckdb.InvalidInputException:
                failure_count += 1
        if number % (query_count // 5) == 0:
            resident_mb, open_count = psutil.Process().memory_info().rss / 1e6, count_open_jobs() + count_open_models()
            cells = f"{number:,} | {failure_count:,} | {resident_mb:.0f} | {_count_worker_threads()} | {open_count}"
            rows.append(f"| {cells} |")
    return rows


def measure_leaks(seed: int, scale: float) -> Iterator[str]:
    yield "| Queries, one in ten interrupted | Failed | Resident MB | Worker threads | Open calls |"
    yield "|--:|--:|--:|--:|--:|"
    yield from run_in_subprocess(_run_leak_test, seed, max(int(2000 * scale), 50))


def _measure_max_latency(call: str, row_count: int, seed: int, delays: list[float]) -> float:
    connection = _connect_with_source(row_count, 16, seed)
    return max(_interrupt_query(connection, f"SELECT count(COLUMNS(*)) FROM {call}", delay) for delay in delays)


def measure_cancellation_latency(seed: int, scale: float) -> Iterator[str]:
    yield f"| Call, 16 columns | Rows | Maximum latency of {len(_INTERRUPT_DELAYS)} interrupts (limit 1 s) |"
    yield "|---|--:|--:|"
    delays = [delay * min(scale, 1) for delay in _INTERRUPT_DELAYS]
    for call, full_row_count in _LONG_CALLS:
        row_count = max(int(full_row_count * scale), 2000)
        latency = run_in_subprocess(_measure_max_latency, call, row_count, seed, delays)
        yield f"| `{call}` | {row_count:,} | {latency:.2f} s |"


def _measure_refusal(call: str, row_count: int, column_count: int, seed: int) -> str:
    """Return table cells: the time, the peak memory and the first sentence of the error."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_GIB << 30,) * 2)
    signal.alarm(_TIMEOUT_SECONDS)
    connection = _connect_with_source(row_count, column_count, seed, "VIEW")
    connection.execute("SET memory_limit = '1GB'; SET threads = 2")
    start, message = time.perf_counter(), "**not refused**"
    try:
        connection.execute(f"FROM {call} LIMIT 1").fetchall()
    except duckdb.Error as error:
        message = str(error).split(": ", 2)[-1].split(". ")[0].splitlines()[0]
    return f"{time.perf_counter() - start:.1f} s | {get_peak_memory() / 1e6:.0f} | {message}"


def measure_refusals(seed: int, scale: float) -> Iterator[str]:
    """The limits determine the row counts, so `scale` < 1 skips the sources above 1,000,000 rows instead."""
    yield "| Call | Rows | Time | Peak MB | Error |"
    yield "|---|--:|--:|--:|---|"
    for call, row_count, column_count in _REFUSED_CALLS:
        if scale >= 1 or row_count <= 1_000_000:
            try:
                cells = run_in_subprocess(_measure_refusal, call, row_count, column_count, seed)
            except BrokenProcessPool:
                cells = " | | **killed at the resource limit**"
            yield f"| `{call}` | {row_count:,} | {cells} |"


STUDIES = [
    Study("Resource leaks after failures, LIMITs and interrupts", measure_leaks),
    Study("Cancellation latency", measure_cancellation_latency),
    Study(f"Refusals in a new process, limited to {_MEMORY_LIMIT_GIB} GiB and {_TIMEOUT_SECONDS} s", measure_refusals),
]
