"""Wall-clock timing. As a script, it times one query with the `duckdb_cluster` of the interpreter that runs it.

It imports only the public API, so that `compare` can run it with another checkout's interpreter.
"""

import json
import sys
import time
from collections.abc import Callable

import duckdb_cluster

_MAX_TOTAL_SECONDS = 4.0
_RUN_COUNT = 7
# Millisecond timings are noisy, so they repeat beyond _RUN_COUNT until they total this much.
_MIN_TOTAL_SECONDS = 1.0


def measure_seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure_best_seconds(
    run: Callable[[], object], reset: Callable[[], object] = lambda: None, max_runs: int | None = None
) -> float:
    """Return the minimum time of repeated calls of `run`. `reset` is called before each, and is not timed."""
    timings: list[float] = []
    while sum(timings) < (_MAX_TOTAL_SECONDS if len(timings) < _RUN_COUNT else _MIN_TOTAL_SECONDS):
        reset()
        timings.append(measure_seconds(run))
        if len(timings) == max_runs:
            break
    return min(timings)


def time_query(input_path: str, setup_sql: str, query: str, output_path: str) -> float:
    """Return the warm time of `query` on the table `t`, and write the columns that it adds to `output_path`."""
    connection = duckdb_cluster.connect()
    connection.execute("SET enable_progress_bar = false")
    connection.read_parquet(input_path).create("t")
    create_result = f"CREATE TABLE result AS {query}"
    connection.execute(f"{setup_sql}; {create_result}").fetchall()
    seconds = measure_best_seconds(
        lambda: connection.execute(create_result).fetchall(), lambda: connection.execute("DROP TABLE result")
    )
    result, source_columns = connection.table("result"), connection.table("t").columns
    result.select(*(f'"{name}"' for name in result.columns if name not in source_columns)).write_parquet(output_path)
    return seconds


if __name__ == "__main__":
    print(json.dumps(time_query(*sys.argv[1:])))
