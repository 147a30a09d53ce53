"""Times the extension against the Python host on the same query. The target is a ratio of at most 1.2."""

import functools
import re
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.datasets import make_blobs, make_likert
from benchmarks.harness import Study, connect, create_input_file, run_in_subprocess, scale_row_count
from benchmarks.timing import measure_best_seconds
from duckdb_cluster.quoting import quote_literal

_RUN_COUNT = 4  # the first run loads the kernels
_ROUND_COUNT = 2  # the hosts alternate, so that a load spike does not affect only one
# The first call does the least clustering work, so transport overhead is its largest share.
_TABLE_GENERATORS_BY_CALL = {
    "kmeans('t', k := 8, silhouette := 'none')": make_blobs(16, 8),
    "kmedoids('t', k := 10)": make_likert(16, 10),
}


def _time_python_client(setup_sql: str, query: str, use_extension: bool = False) -> float:
    connection = connect(use_extension)
    connection.execute(setup_sql).fetchall()
    return measure_best_seconds(lambda: connection.execute(query).fetchall(), max_runs=_RUN_COUNT)


def _time_shell(setup_sql: str, query: str) -> float:
    script = f"{setup_sql};\n.timer on\n" + f"{query};\n" * _RUN_COUNT
    command = [sys.executable, "-m", "duckdb_cluster", "shell", "-bail", "-csv"]
    process = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True)
    return min(map(float, re.findall(r"real (\d+\.\d+)", process.stdout)))


def compare_hosts(seed: int, scale: float) -> Iterator[str]:
    row_count = scale_row_count(1_000_000, scale)
    timers = _time_python_client, functools.partial(_time_python_client, use_extension=True), _time_shell
    yield "| Call | Rows | Python host | Extension in Python | Extension in the shell | Limit |"
    yield "|---|--:|--:|--:|--:|--:|"
    for call, generate_table in _TABLE_GENERATORS_BY_CALL.items():
        with create_input_file(generate_table, row_count, seed) as path:
            setup_sql = f"CREATE TABLE t AS FROM {quote_literal(path)}"
            query = f"CREATE OR REPLACE TABLE result AS FROM duckdb_cluster.{call}"
            timings = [[run_in_subprocess(timer, setup_sql, query) for timer in timers] for _ in range(_ROUND_COUNT)]
        python_seconds, *extension_seconds = np.min(timings, axis=0)
        cells = " | ".join(f"{seconds:.3g} s, **{seconds / python_seconds:.2f}x**" for seconds in extension_seconds)
        yield f"| `{call}` | {row_count:,} | {python_seconds:.3g} s | {cells} | 1.2x |"


STUDIES = [Study("The extension's time as a multiple of the Python host's", compare_hosts)]
