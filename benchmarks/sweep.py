"""`cluster_sweep` and `cluster_stability`: their time against FasterPAM and one fit, and their estimates' error."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from benchmarks import peers
from benchmarks.datasets import make_blobs, make_categorical, make_likert, make_mixed, to_table
from benchmarks.harness import Benchmark, Connection, Study, connect, create_result, scale_row_count
from benchmarks.headline import KMEDOIDS_TOLERANCE
from benchmarks.objectives import make_mean_objective

_STUDY_RESAMPLE_COUNT = 20


def _run_fasterpam_sweep(connection: Connection, n_cpu: int) -> None:
    import kmedoids

    matrix, rows = peers.compute_manhattan_matrix(peers.fetch_standardized(connection)), []
    for k in range(2, 11):
        result = kmedoids.fasterpam(matrix, k, max_iter=10_000, random_state=0, n_cpu=n_cpu)
        silhouette = kmedoids.silhouette(matrix, result.labels, n_cpu=n_cpu)[0]
        rows.append({"k": k, "cost": result.loss, "silhouette": silhouette})
    peers.store_result(connection, pa.Table.from_pylist(rows))


def _generate_skewed_table(rng: np.random.Generator, row_count: int) -> pa.Table:
    """Overlapping log-normal groups, as in customers' spending."""
    return to_table(np.exp(0.6 * np.column_stack(make_blobs(4, 3, center_std=0.8)(rng, row_count).columns)))


# The table's description, its generator, its row count, its number of groups, and the methods to run on it.
_ESTIMATION_CASES = (
    ("Likert x 16", make_likert(16, 3), 1_000_000, 3, ("kmedoids", "kmeans")),
    ("overlapping blobs x 16", make_blobs(16, 4, center_std=0.5), 1_000_000, 4, ("kmedoids", "kmeans")),
    ("log-normal x 4", _generate_skewed_table, 1_000_000, 3, ("kmedoids", "kmeans")),
    ("6 numbers, 6 categories", make_mixed(6, 6, 4), 1_000_000, 4, ("kmedoids",)),
    ("6 numbers, 6 categories", make_mixed(6, 6, 4), 150_000, 4, ("kprototypes",)),
    ("16 categories", make_categorical(16, 4), 150_000, 4, ("kmodes",)),
)


def _compare_estimates(connection: Connection, arguments: str, k: int) -> list[str]:
    def fetch_both(function: str, further_arguments: str = "") -> list[dict[str, np.ndarray]]:
        call = f"FROM {function}('t', {arguments}{further_arguments}, exact := ?)"
        return [connection.execute(call, [exact]).fetchnumpy() for exact in (False, True)]

    estimated, exact = fetch_both("cluster_sweep")
    cost_errors, silhouette_errors = (
        estimated["cost"] / exact["cost"] - 1,
        estimated["silhouette"] - exact["silhouette"],
    )
    stabilities = fetch_both("cluster_stability", f", k := {k}, resamples := {_STUDY_RESAMPLE_COUNT}")
    return [
        f"{cost_errors.min():+.1%} to {cost_errors.max():+.1%}",
        f"{abs(silhouette_errors[k - 2]):.3f}, {abs(silhouette_errors).max():.3f}",
        " / ".join(str(sweep["k"][sweep["is_best"]][0]) for sweep in (estimated, exact)),
        " / ".join(f"{stability['jaccard'].mean():.2f}" for stability in stabilities),
        f"{abs(stabilities[0]['jaccard'] - stabilities[1]['jaccard']).max():.2f}",
    ]


def measure_estimation_error(seed: int, scale: float) -> Iterator[str]:
    yield (
        "| Table | Method | Cost error | Silhouette error: true k, maximum | Best k: estimated / exact "
        "| Mean Jaccard: estimated / exact | Maximum Jaccard error |"
    )
    yield "|---|---|--:|--:|--:|--:|--:|"
    for name, generate_table, row_count, k, methods in _ESTIMATION_CASES:
        with connect() as connection:
            table = generate_table(np.random.default_rng(seed), scale_row_count(row_count, scale))
            connection.from_arrow(table).create("t")
            for method in methods:
                metric = ", metric := 'gower'" if method == "kmedoids" and "c0" in table.column_names else ""
                cells = _compare_estimates(connection, f"method := '{method}'{metric}", k)
                yield f"| {name}, {len(table):,} rows | `{method}` | {' | '.join(cells)} |"


BENCHMARKS = [
    Benchmark(
        "cluster_sweep, Likert 5,000 x 16, k = 2..10",
        make_likert(16, 3),
        5_000,
        "FROM cluster_sweep('t')",
        {
            "FasterPAM, shared matrix": functools.partial(_run_fasterpam_sweep, n_cpu=-1),
            "FasterPAM, shared matrix, one thread": functools.partial(_run_fasterpam_sweep, n_cpu=1),
        },
        make_mean_objective("cost"),
        target_speedup=5,
        tolerance=KMEDOIDS_TOLERANCE,
    ),
    *(
        Benchmark(
            f"{function} of {method}, Likert 1,000,000 x 16",
            make_likert(16, 3),
            1_000_000,
            f"FROM {function}('t', method := '{method}')",
            {f"one {method} fit": functools.partial(create_result, query=f"FROM {method}('t')")},
            target_speedup=1 / max_ratio,
        )
        for function, max_ratio in (("cluster_sweep", 3), ("cluster_stability", 5))
        for method in ("kmedoids", "kmeans")
    ),
]
STUDIES = [Study("Estimated sweeps and stabilities", measure_estimation_error)]
