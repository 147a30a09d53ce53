"""Time our queries in this checkout and in another, on the same data and without the peers."""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import duckdb

from benchmarks import timing
from benchmarks.harness import Benchmark, create_input_file, scale_row_count
from benchmarks.options import add_common_options, append_record, select_groups


def _measure_checkout(python: str, benchmark: Benchmark, input_path: str) -> tuple[float, float]:
    """Return the query's time and objective under the interpreter `python`, or NaNs if the query fails there."""
    output_path = str(Path(input_path).with_name("result.parquet"))
    # -P keeps this checkout off sys.path, so the interpreter imports its own duckdb_cluster.
    command = [python, "-P", timing.__file__, input_path, benchmark.setup_sql, benchmark.query, output_path]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        print(f"{benchmark.name} failed with {python}:\n{process.stderr}", file=sys.stderr)
        return math.nan, math.nan
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.read_parquet(input_path).create_view("t")
        connection.read_parquet(output_path).create_view("result")
        return json.loads(process.stdout), float(benchmark.objective(connection))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("baseline", metavar="PYTHON", help="the interpreter of the other checkout's environment")
    add_common_options(parser)
    options = parser.parse_args()
    print(f"Seed {options.seed}, scale {options.scale:g}\n")
    print("| Benchmark | Time | Baseline time | Speedup | Objective | Baseline objective |\n|---|--:|--:|--:|--:|--:|")
    for group, benchmarks, _ in select_groups(options):
        for benchmark in benchmarks:
            row_count = scale_row_count(benchmark.row_count, options.scale)
            with create_input_file(benchmark.generate_table, row_count, options.seed) as path:
                seconds, objective = _measure_checkout(sys.executable, benchmark, path)
                baseline_seconds, baseline_objective = _measure_checkout(options.baseline, benchmark, path)
            timings = f"{seconds:.3g} s | {baseline_seconds:.3g} s | **{baseline_seconds / seconds:.2f}x**"
            print(f"| {benchmark.name} | {timings} | {objective:.7g} | {baseline_objective:.7g} |", flush=True)
            record = {"group": group, "name": benchmark.name, "seconds": seconds, "objective": objective}
            baseline = {"baseline_seconds": baseline_seconds, "baseline_objective": baseline_objective}
            append_record(options.json, record | baseline)


if __name__ == "__main__":
    main()
