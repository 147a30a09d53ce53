"""The time of a new process that clusters a file of 1,000 rows, with and without the kernel cache."""

import compileall
import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow.csv

from benchmarks.datasets import make_likert
from benchmarks.harness import Study
from benchmarks.timing import measure_seconds

PROGRAM_TEMPLATE = """
import duckdb_cluster
connection = duckdb_cluster.connect()
connection.execute("SET enable_progress_bar = false; COPY (FROM {function}('t.csv', k := 3)) TO 'out.csv'").fetchall()
"""
_PEER_PROGRAM = """
import pandas
from sklearn.cluster import KMeans
table = pandas.read_csv("t.csv")
table.assign(cluster=KMeans(3).fit_predict((table - table.mean()) / table.std())).to_csv("out.csv")
"""
_UNCACHED_RUN_COUNT = 2
_CACHED_RUN_COUNT = 7


def time_program(program: str, directory: str, cache_name: str) -> float:
    command, environment = (
        [sys.executable, "-c", program],
        os.environ | {"NUMBA_CACHE_DIR": f"{directory}/{cache_name}"},
    )
    return measure_seconds(lambda: subprocess.run(command, cwd=directory, env=environment, check=True))


def measure_startup(seed: int, scale: float) -> Iterator[str]:
    """`scale` reduces the number of runs, because the table is already small."""
    yield "| Function | Cached | pandas + scikit-learn | Speedup (target 2x) | No cache | Slowdown (limit 3x) |"
    yield "|---|--:|--:|--:|--:|--:|"
    # pip compiles the bytecode, except in an editable installation.
    for package in "duckdb_cluster", "duckdb_cluster.sql", "duckdb_cluster.udfs":
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)
    uncached_runs, cached_runs = (range(max(round(n * scale), 1)) for n in (_UNCACHED_RUN_COUNT, _CACHED_RUN_COUNT))
    with tempfile.TemporaryDirectory() as directory:
        pyarrow.csv.write_csv(make_likert(16, 3)(np.random.default_rng(seed), 1000), f"{directory}/t.csv")
        for function in "kmedoids", "kmeans", "ward":
            program = PROGRAM_TEMPLATE.format(function=function)
            uncached = min(time_program(program, directory, f"{function}{run}") for run in uncached_runs)
            # The sides alternate, so that a load spike does not affect only one.
            timings = [
                [time_program(side, directory, f"{function}0") for side in (program, _PEER_PROGRAM)]
                for _ in cached_runs
            ]
            cached, peer = np.min(timings, axis=0)
            cached_cells = f"{cached:.2f} s | {peer:.2f} s | **{peer / cached:.1f}x**"
            yield f"| `{function}` | {cached_cells} | {uncached:.2f} s | {uncached / cached:.1f}x |"


STUDIES = [Study("Startup: a new process on 1,000 rows", measure_startup)]
