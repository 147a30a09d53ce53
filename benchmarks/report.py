"""The time of `write_report`: against one fit on a large table, and against a new process on a small one."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.csv

import duckdb_cluster
from benchmarks.datasets import make_likert
from benchmarks.harness import Study, connect, create_result, scale_row_count
from benchmarks.startup import PROGRAM_TEMPLATE, time_program
from benchmarks.timing import measure_best_seconds

_ARGUMENT_SETS = ({}, {"k": 3}, {"method": "kmeans", "k": 3})
_REPORT_PROGRAM = """
import duckdb_cluster
connection = duckdb_cluster.connect()
connection.execute("SET enable_progress_bar = false")
duckdb_cluster.write_report("t.csv", connection=connection, **{arguments})
"""


def _format_row(name: str, arguments: dict[str, object], seconds: float, reference_seconds: float, limit: int) -> str:
    options = ", ".join(f"`{key}={value!r}`" for key, value in arguments.items()) or "defaults"
    timings = f"{seconds:.2f} s | {reference_seconds:.2f} s | **{seconds / reference_seconds:.1f}**"
    return f"| {name} | {options} | {timings} | {limit} |"


def measure_report_time(seed: int, scale: float) -> Iterator[str]:
    yield "| Input and reference | Arguments | Report | Reference | Ratio | Limit |"
    yield "|---|---|--:|--:|--:|--:|"
    generate_table = functools.partial(make_likert(16, 3), np.random.default_rng(seed))
    with tempfile.TemporaryDirectory() as directory, connect() as connection:
        connection.from_arrow(generate_table(scale_row_count(1_000_000, scale))).create("t")
        fit_seconds = measure_best_seconds(functools.partial(create_result, connection, "FROM kmedoids('t')"))
        for arguments in _ARGUMENT_SETS:
            output = Path(directory, "report.html")
            write_report = functools.partial(
                duckdb_cluster.write_report, "t", output, connection=connection, **arguments
            )
            write_report()
            seconds = measure_best_seconds(write_report, max_runs=2)
            yield _format_row("Likert 1,000,000 x 16; one `kmedoids` fit", arguments, seconds, fit_seconds, 6)

        def time_new_process(program: str) -> float:
            """The first run fills the kernel cache."""
            return min(time_program(program, directory, "cache") for _ in range(3))

        pyarrow.csv.write_csv(generate_table(3000), f"{directory}/t.csv")
        process_seconds = time_new_process(PROGRAM_TEMPLATE.format(function="kmedoids"))
        for arguments in _ARGUMENT_SETS:
            seconds = time_new_process(_REPORT_PROGRAM.format(arguments=arguments))
            yield _format_row("3,000 x 16 in a new process; `kmedoids` in one", arguments, seconds, process_seconds, 10)


STUDIES = [Study("The report", measure_report_time)]
