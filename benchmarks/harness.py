"""Runs a benchmark: each implementation in its own process, warm, from the table `t` to the table `result`."""

import contextlib
import importlib
import math
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow.parquet

import duckdb_cluster
from benchmarks.datasets import TableGenerator
from benchmarks.timing import measure_best_seconds
from duckdb_cluster.udfs.extension.library import get_extension_path

type Connection = duckdb.DuckDBPyConnection
# Reads the table `t` and creates the table `result`.
type Implementation = Callable[[Connection], None]
# Scores the table `result`. Lower is better.
type Objective = Callable[[Connection], float]

_MIN_ROW_COUNT = 500
_PEER_WARM_UP_ROW_COUNT = 2000


@dataclass(frozen=True)
class Benchmark:
    """One of our queries against the peer libraries. A group lists these in `BENCHMARKS`."""

    name: str
    generate_table: TableGenerator
    row_count: int
    query: str
    peers: dict[str, Implementation]
    objective: Objective = lambda connection: math.nan
    # The target for the peer's time divided by ours.
    target_speedup: float = 1.0
    # The relative excess over the best peer's objective at which a result still counts.
    tolerance: float = 1e-9
    # For peers that cannot process row_count rows.
    peer_row_count: int | None = None
    # Runs on both sides after `t` is loaded, and is not timed.
    setup_sql: str = ""
    # Replaces `tolerance` in selecting the peer, so that a faster peer with a worse objective can be the one to beat.
    peer_tolerance: float | None = None


@dataclass(frozen=True)
class Study:
    """A measurement with a table format of its own. A group lists these in `STUDIES`."""

    name: str
    # Takes the seed and the scale factor for row counts, and yields lines of Markdown.
    run: Callable[[int, float], Iterator[str]]


class Measurement(NamedTuple):
    seconds: float
    fit_seconds: float
    objective: float
    peak_bytes: int


# One total for each run of the implementation in this process.
_fit_seconds_by_run = [0.0]


@contextlib.contextmanager
def time_fit() -> Iterator[None]:
    """Count the block toward the fit-only time: from standardized features to labels and silhouettes."""
    start = time.perf_counter()
    yield
    _fit_seconds_by_run[-1] += time.perf_counter() - start


def _instrument_fit_function() -> None:
    from duckdb_cluster.functions import fit

    fit.fit_partition = time_fit()(fit.fit_partition)
    fit.compute_labeled_silhouettes = time_fit()(fit.compute_labeled_silhouettes)


def create_result(connection: Connection, query: str) -> None:
    connection.execute(f"CREATE OR REPLACE TABLE result AS {query}").fetchall()


def connect(use_extension: bool = False) -> Connection:
    """Return a connection to the Python host or the extension, with the progress bar disabled."""
    if use_extension:
        connection = duckdb.connect(config={"allow_unsigned_extensions": True})
        connection.load_extension(str(get_extension_path()))
        connection.execute("SET search_path = 'main,duckdb_cluster.main'").fetchall()
    else:
        connection = duckdb_cluster.connect()
    connection.execute("SET enable_progress_bar = false").fetchall()
    return connection


def scale_row_count(row_count: int, scale: float) -> int:
    return max(int(row_count * scale), min(row_count, _MIN_ROW_COUNT))


def get_peak_memory() -> int:
    """Return this process's peak resident size in bytes. On Linux, `getrusage` would inherit the parent's peak."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@contextlib.contextmanager
def create_input_file(generate_table: TableGenerator, row_count: int, seed: int) -> Iterator[str]:
    """Yield the path of a Parquet file with the generated table, in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "t.parquet"))
        pyarrow.parquet.write_table(generate_table(np.random.default_rng(seed), row_count), path)
        yield path


def _measure_implementation(group: str, name: str, peer: str | None, path: str, row_count: int) -> Measurement:
    """Measure the named peer, or our query if `peer` is None."""
    benchmarks = importlib.import_module(f"benchmarks.{group}").BENCHMARKS
    benchmark, connection = next(benchmark for benchmark in benchmarks if benchmark.name == name), connect()
    if peer is None:
        _instrument_fit_function()

    def load_table(limit: int) -> None:
        connection.execute("CREATE OR REPLACE TABLE t AS FROM read_parquet(?) LIMIT ?", [path, limit]).fetchall()
        if benchmark.setup_sql:
            connection.execute(benchmark.setup_sql).fetchall()

    def run_implementation() -> None:
        if peer is None:
            create_result(connection, benchmark.query)
        else:
            benchmark.peers[peer](connection)

    def reset_run() -> None:
        connection.execute("DROP TABLE result").fetchall()
        _fit_seconds_by_run.append(0.0)

    # A peer's warm-up only has to import it. Ours runs at full size, because the row count selects the kernels.
    load_table(min(row_count, _PEER_WARM_UP_ROW_COUNT) if peer else row_count)
    run_implementation()
    load_table(row_count)
    _fit_seconds_by_run.clear()
    seconds = measure_best_seconds(run_implementation, reset_run)
    peak_bytes = get_peak_memory()
    return Measurement(
        seconds, min(_fit_seconds_by_run) or math.nan, float(benchmark.objective(connection)), peak_bytes
    )


def run_benchmark(
    group: str, benchmark: Benchmark, seed: int, scale: float, peer_names: Iterable[str]
) -> tuple[Measurement, dict[str, Measurement]]:
    """Return our measurement, and those of the named peers that are installed."""
    row_count = scale_row_count(benchmark.row_count, scale)
    peer_row_count = scale_row_count(benchmark.peer_row_count or benchmark.row_count, scale)
    with create_input_file(benchmark.generate_table, row_count, seed) as path:
        ours = run_in_subprocess(_measure_implementation, group, benchmark.name, None, path, row_count)
        peers = {}
        for peer in peer_names:
            try:
                peers[peer] = run_in_subprocess(
                    _measure_implementation, group, benchmark.name, peer, path, peer_row_count
                )
            except ImportError as error:
                print(f"{benchmark.name}: skipping the peer {peer} ({error})", file=sys.stderr)
    return ours, peers
