"""Exact silhouettes against scikit-learn, and the cost and error of sampled silhouettes."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import cdist

from benchmarks.datasets import make_blobs, to_table
from benchmarks.harness import Benchmark, Connection, Study, connect, create_result, scale_row_count
from benchmarks.objectives import fetch_result_column, make_mean_objective
from benchmarks.peers import fetch_standardized, store_labeled_rows
from benchmarks.timing import measure_best_seconds

_CHECKED_ROW_COUNT = 200
# The function, its arguments, its metric's name in SciPy, and the table generator.
_SAMPLING_CASES = (
    ("kmeans", "k := 3", "euclidean", make_blobs(16, 3)),
    ("kmeans", "k := 8", "euclidean", make_blobs(16, 8)),
    ("kmeans", "k := 64", "euclidean", make_blobs(16, 64)),
    ("kmeans", "k := 20", "euclidean", make_blobs(4, 20, center_std=3)),
    ("ward", "k := 8", "euclidean", make_blobs(4, 8, center_std=3)),
    ("kmedoids", "k := 8, metric := 'chebyshev'", "chebyshev", make_blobs(4, 8, center_std=3)),
)


def _generate_labeled_table(rng: np.random.Generator, row_count: int) -> pa.Table:
    labels = rng.integers(8, size=row_count)
    values = rng.normal(0, 1.5, (8, 16))[labels] + rng.standard_normal((row_count, 16))
    return to_table(values).append_column("segment", pa.array(labels))


def _run_sklearn_silhouettes(connection: Connection, metric: str) -> None:
    from sklearn.metrics import silhouette_samples

    labels = connection.sql("SELECT segment FROM t").fetchnumpy()["segment"]
    values = fetch_standardized(connection, "* EXCLUDE segment")
    silhouettes = silhouette_samples(values, labels, metric=metric, n_jobs=-1)
    store_labeled_rows(connection, {"cluster": labels, "silhouette": silhouettes})


def _compute_silhouette_errors(connection: Connection, metric: str, rng: np.random.Generator) -> np.ndarray:
    """Return the reported minus the exact silhouette, for random rows of `result`."""
    values, labels = fetch_standardized(connection), fetch_result_column(connection, "cluster") - 1
    silhouettes, sizes, errors = fetch_result_column(connection, "silhouette"), np.bincount(labels), []
    for index in rng.choice(len(values), _CHECKED_ROW_COUNT):
        label, distance_sums = labels[index], np.bincount(labels, cdist(values[[index]], values, metric)[0])
        cohesion = distance_sums[label] / max(sizes[label] - 1, 1)
        separation = np.delete(distance_sums / sizes, label).min()
        errors.append(silhouettes[index] - (separation - cohesion) / max(cohesion, separation))
    return np.array(errors)


def measure_sampled_silhouettes(seed: int, scale: float) -> Iterator[str]:
    yield "| Call | Columns | Without | With | Ratio | Mean absolute error | Maximum error | Error of the mean |"
    yield "|---|--:|--:|--:|--:|--:|--:|--:|"
    rng = np.random.default_rng(seed)
    for function, arguments, metric, generate_table in _SAMPLING_CASES:
        call = f"{function}('t', {arguments})"
        with connect() as connection:
            connection.from_arrow(generate_table(rng, scale_row_count(1_000_000, scale))).create("t")
            seconds_without, seconds_with = (
                measure_best_seconds(functools.partial(create_result, connection, query))
                for query in (f"FROM {function}('t', {arguments}, silhouette := 'none')", f"FROM {call}")
            )
            errors = _compute_silhouette_errors(connection, metric, rng)
            column_count = len(connection.table("t").columns)
        timing_cells = f"{seconds_without:.2f} s | {seconds_with:.2f} s | {seconds_with / seconds_without:.1f}x"
        error_cells = f"{abs(errors).mean():.4f} | {abs(errors).max():.3f} | {errors.mean():.4f}"
        yield f"| `{call}` | {column_count} | {timing_cells} | {error_cells} |"


BENCHMARKS = [
    Benchmark(
        f"exact {metric.title()} silhouettes, 50,000 x 16",
        _generate_labeled_table,
        50_000,
        f"FROM cluster_silhouette('t', metric := '{metric}', label := 'segment', silhouette := 'exact')",
        {"scikit-learn": functools.partial(_run_sklearn_silhouettes, metric=metric)},
        make_mean_objective("1 - silhouette"),
        target_speedup,
        tolerance=1e-6,
    )
    for metric, target_speedup in (("manhattan", 100), ("euclidean", 10))
]
STUDIES = [Study("Sampled silhouettes on 1,000,000 rows", measure_sampled_silhouettes)]
