"""Out-of-core fits: `cluster_model` on a sample against `fit_files` on all rows, and the size of task messages."""

import math
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet

import duckdb_cluster
from benchmarks.datasets import to_table
from benchmarks.harness import Connection, Study, connect, get_peak_memory, run_in_subprocess
from benchmarks.timing import measure_seconds
from duckdb_cluster.distributed.fitting import DistributedFit
from duckdb_cluster.distributed.shards import find_files
from duckdb_cluster.methods.kmeans import KMeans
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.quoting import quote_literal

_K = 20
_COLUMN_COUNT = 8
_MEMORY_LIMIT = "500MB"
_MAX_ROWS_PER_FILE = 2_500_000


def _write_shards(directory: str, row_count: int, seed: int) -> None:
    """Write overlapping Gaussians to a multiple of ten Parquet files. The pattern 0-*.parquet matches a tenth."""
    centers = np.random.default_rng(seed).normal(0, 1.5, (_K, _COLUMN_COUNT))
    file_count = 10 * math.ceil(row_count / _MAX_ROWS_PER_FILE / 10)
    rows_per_file = row_count // file_count
    for index in range(file_count):
        rng = np.random.default_rng((seed, index))
        values = centers[rng.integers(_K, size=rows_per_file)] + rng.standard_normal((rows_per_file, _COLUMN_COUNT))
        path = Path(directory, f"{index % 10}-{index:04}.parquet")
        pyarrow.parquet.write_table(to_table(values), path, row_group_size=122_880, use_dictionary=False)


def _connect_with_memory_limit() -> Connection:
    return connect().execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")


def _measure_sampled_fit(pattern: str, output_directory: str) -> str:
    """Return table cells: the sample size, the times of the fit and the prediction, and the peak memory."""
    connection = _connect_with_memory_limit()
    source, model, labels = map(
        quote_literal, (pattern, f"{output_directory}/sampled.parquet", f"{output_directory}/labels.parquet")
    )
    fit_sql = f"COPY (FROM cluster_model({source}, method := 'kmeans', k := {_K})) TO {model}"
    predict_sql = f"COPY (SELECT cluster, distance FROM cluster_predict({source}, {model})) TO {labels}"
    fit_seconds = measure_seconds(lambda: connection.execute(fit_sql).fetchall())
    predict_seconds = measure_seconds(lambda: connection.execute(predict_sql).fetchall())
    [(sample_size,)] = connection.execute(f"SELECT any_value(rows_fitted) FROM {model}").fetchall()
    return f"{sample_size:,} | {fit_seconds:.3g} s | {predict_seconds:.3g} s | {get_peak_memory() / 1e6:.0f}"


def _measure_full_fit(pattern: str, output_directory: str) -> str:
    """Return table cells: the iteration count, the time and the peak memory."""
    path = f"{output_directory}/full.parquet"
    seconds = measure_seconds(lambda: duckdb_cluster.fit_files(pattern, path, method="kmeans", k=_K))
    return f"{pyarrow.parquet.read_table(path)['iterations'][0]} | {seconds:.3g} s | {get_peak_memory() / 1e6:.0f}"


def _compute_excess_inertia(pattern: str, output_directory: str) -> float:
    """Return the sampled model's relative excess inertia on all rows, under the full model's standardization."""
    connection = _connect_with_memory_limit()
    for name in "full", "sampled":
        connection.read_parquet(f"{output_directory}/{name}.parquet").create(f"{name}_model")
    connection.execute("""
        CREATE TABLE rescaled_model AS SELECT s.* REPLACE (f.origin AS origin, f.spread AS spread)
        FROM sampled_model s JOIN full_model f USING (cluster, coordinate)
    """).fetchall()
    inertia = f"SELECT sum(distance ** 2) FROM cluster_predict({quote_literal(pattern)}, 'rescaled_model')"
    return connection.execute(f"SELECT ({inertia}) / any_value(cost) - 1 FROM full_model").fetchall()[0][0]


def measure_out_of_core_fits(seed: int, scale: float) -> Iterator[str]:
    total_row_count = max(int(100_000_000 * scale), 10_000)
    yield f"k-means with k = {_K} on {_COLUMN_COUNT} DOUBLE columns in Parquet, memory_limit = {_MEMORY_LIMIT}.\n"
    yield (
        "| Rows | Sample | `cluster_model` | `cluster_predict` | Peak MB (limit 2,000) "
        "| `fit_files` passes | Time | Peak MB | Excess inertia (limit 0.5%) |"
    )
    yield "|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    with tempfile.TemporaryDirectory() as input_directory, tempfile.TemporaryDirectory() as output_directory:
        _write_shards(input_directory, total_row_count, seed)
        for row_count, file_pattern in (total_row_count // 10, "0-*.parquet"), (total_row_count, "*.parquet"):
            sampled_cells, full_cells, excess_inertia = (
                run_in_subprocess(function, f"{input_directory}/{file_pattern}", output_directory)
                for function in (_measure_sampled_fit, _measure_full_fit, _compute_excess_inertia)
            )
            yield f"| {row_count:,} | {sampled_cells} | {full_cells} | {excess_inertia:.4%} |"


def measure_message_sizes(seed: int, scale: float) -> Iterator[str]:
    byte_counts_by_task = {}

    def run_and_record(task: Any, shards: Any, shared: Any) -> Iterator[Any]:
        for shard in shards:
            result = task(shard, shared)
            byte_counts_by_task[task.__name__] = [len(pickle.dumps(item)) for item in (shared, shard, result)]
            yield result

    with tempfile.TemporaryDirectory() as directory:
        _write_shards(directory, 200_000, seed)
        fit = DistributedFit(KMeans(k=_K), PreprocessingOptions(), run_and_record, lambda *_: None)
        fit.run(find_files([f"{directory}/*.parquet"]), 100_000, 1)
    yield f"k-means with k = {_K} on {_COLUMN_COUNT} columns. Each file contributes 10,000 rows to the sample.\n"
    yield "| Task | Broadcast bytes | Argument bytes | Result bytes |\n|---|--:|--:|--:|"
    for name, byte_counts in byte_counts_by_task.items():
        yield f"| {name} | {' | '.join(f'{count:,}' for count in byte_counts)} |"


STUDIES = [Study("Out-of-core fits", measure_out_of_core_fits), Study("Task message sizes", measure_message_sizes)]
