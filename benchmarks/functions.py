"""The latency of the public functions on both hosts, and the growth of their time and memory with the row count."""

import functools
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import duckdb_cluster
from benchmarks.datasets import make_likert
from benchmarks.harness import (
    Connection,
    Implementation,
    Study,
    connect,
    create_result,
    run_in_subprocess,
    scale_row_count,
)
from benchmarks.timing import measure_best_seconds, measure_seconds

_SMALL_ROW_COUNT, _GROWTH_FACTOR = 100, 10
_SETUP_SQL = """
    CREATE TABLE segments AS SELECT row_number() OVER () AS id, * FROM kmedoids('t');
    CREATE TABLE model AS FROM cluster_model('t')
"""
_LINEAR_CALLS = (
    *(
        f"{name}('t')"
        for name in ("kmedoids", "kmeans", "kmodes", "kprototypes", "cluster_auto", "cluster_features", "cluster_model")
    ),
    "gaussian_mixture('t', k := 3, covariance := 'diag')",
    "latent_class('t', k := 2)",
    "cluster_sweep('t')",
    "cluster_stability('t')",
    *(f"cluster_{name}('segments')" for name in ("summary", "profile", "rules", "typing")),
    "cluster_crosstab('segments', basis := [])",
    *(f"cluster_{name}('segments', metric := 'manhattan')" for name in ("score", "silhouette", "map")),
    *(f"cluster_{name}('t', 'model')" for name in ("predict", "refit", "drift")),
    "cluster_migration('segments', 'segments', 'id')",
)
# In 16 columns, these measure nearly all pairs of rows.
_QUADRATIC_CALLS = (
    "ward('t')",
    "hclust('t', linkage := 'average')",
    "hclust('t', linkage := 'divisive')",
    "hclust_tree('t')",
    "hdbscan('t')",
    "dbscan('t', eps := 3)",
    "cluster_distances('t', metric := 'manhattan')",
)


def _write_report(connection: Connection) -> None:
    with tempfile.TemporaryDirectory() as directory:
        duckdb_cluster.write_report("t", Path(directory, "report.html"), connection=connection, k=3)


def _list_implementations(is_quadratic: bool) -> dict[str, Implementation]:
    queries = {call: f"FROM {call}" for call in (_QUADRATIC_CALLS if is_quadratic else _LINEAR_CALLS)}
    if not is_quadratic:
        queries["adjusted_rand_index"] = "SELECT adjusted_rand_index(cluster, x0) FROM segments"
    implementations = {name: functools.partial(create_result, query=query) for name, query in queries.items()}
    return implementations if is_quadratic else implementations | {"write_report": _write_report}


class _Cost(NamedTuple):
    seconds: float
    # Of Python's and numpy's allocations, on the Python host.
    peak_bytes: int


def _measure_functions(seed: int, row_count: int, is_quadratic: bool, use_extension: bool) -> dict[str, _Cost]:
    connection, costs = connect(use_extension), {}
    connection.from_arrow(make_likert(16, 3)(np.random.default_rng(seed), row_count)).create("t")
    connection.execute(_SETUP_SQL).fetchall()
    for name, implementation in _list_implementations(is_quadratic).items():
        run = functools.partial(implementation, connection)
        seconds = measure_best_seconds(run, max_runs=5 if row_count == _SMALL_ROW_COUNT else 2)
        tracemalloc.start()
        if not use_extension and row_count > _SMALL_ROW_COUNT:
            seconds = min(seconds, measure_seconds(run))
        costs[name] = _Cost(seconds, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return costs


def measure_function_costs(seed: int, scale: float, *, row_count: int, is_quadratic: bool) -> Iterator[str]:
    row_count = scale_row_count(row_count, scale)
    row_counts = _SMALL_ROW_COUNT, row_count, _GROWTH_FACTOR * row_count
    columns = [
        [run_in_subprocess(_measure_functions, seed, count, is_quadratic, flag) for flag in (False, True)]
        for count in row_counts
    ]
    yield f"| Call | {' | '.join(f'{count:,} rows' for count in row_counts)} | Time growth | Peak MB | Memory growth |"
    yield "|---|" + "--:|" * (len(row_counts) + 3)
    for name in _list_implementations(is_quadratic):
        cells = [" / ".join(f"{1000 * host[name].seconds:,.0f}" for host in hosts) for hosts in columns]
        usual, large = (hosts[0][name] for hosts in columns[1:])
        cells += [f"{large.seconds / usual.seconds:.1f}x", f"{large.peak_bytes / 1e6:,.0f}"]
        yield f"| `{name}` | {' | '.join(cells)} | {large.peak_bytes / usual.peak_bytes:.1f}x |"


STUDIES = [
    Study(
        f"{kind} functions on 16 Likert columns, in milliseconds: Python host / extension",
        functools.partial(measure_function_costs, row_count=row_count, is_quadratic=kind == "Quadratic"),
    )
    for kind, row_count in (("Linear", 100_000), ("Quadratic", 1_000))
]
