"""HDBSCAN, DBSCAN and single linkage. The peers write back only their own columns, with no medoids or distances."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from benchmarks import datasets, peers
from benchmarks.harness import Benchmark, Connection, Implementation, Objective, Study, scale_row_count, time_fit
from benchmarks.objectives import fetch_result_column, make_mean_objective
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import EUCLIDEAN
from duckdb_cluster.distances.neighbors import NeighborIndex

# Counts the row itself. fast_hdbscan and quitefastmst do not, and take one less.
MIN_SAMPLES = 10
MIN_CLUSTER_SIZE = 100
# (rows, columns)
SHAPES = (1_000_000, 2), (100_000, 8), (20_000, 64)


def fit_fast_hdbscan(values: np.ndarray) -> dict[str, np.ndarray]:
    from fast_hdbscan import fast_hdbscan

    with time_fit():
        labels, probabilities = fast_hdbscan(values, min_samples=MIN_SAMPLES - 1, min_cluster_size=MIN_CLUSTER_SIZE)[:2]
    return {"cluster": labels, "probability": probabilities}


def make_dbscan_peer(eps: float) -> Implementation:
    def fit(values: np.ndarray) -> dict[str, np.ndarray]:
        from dbscan import DBSCAN

        with time_fit():
            labels, is_core = DBSCAN(values, eps, MIN_SAMPLES)
        return {"cluster": labels, "is_core": is_core}

    return peers.make_peer(fit)


def make_spanning_tree_peer(neighbor_count: int) -> Implementation:
    """Return a peer that only builds the spanning tree, and stores its total length."""

    def run(connection: Connection) -> None:
        from quitefastmst import mst_euclid

        values = peers.fetch_standardized(connection)
        with time_fit():
            lengths = mst_euclid(values, M=neighbor_count)[0]
        peers.store_result(connection, pa.table({"total_length": [lengths.sum()]}))

    return run


def make_core_error_objective(eps: float) -> Objective:
    """Return the share of a sample of rows whose is_core differs from SciPy's exact answer."""

    def compute_error_share(connection: Connection) -> float:
        values, sample = peers.fetch_standardized(connection), slice(None, None, 50)
        expected = KDTree(values).query(values[sample], [MIN_SAMPLES])[0][:, 0] <= eps
        return float((fetch_result_column(connection, "is_core")[sample] != expected).mean())

    return compute_error_share


def compare_tree_lengths(seed: int, scale: float) -> Iterator[str]:
    from quitefastmst import mst_euclid

    yield "| Table | min_samples | Our length | quitefastmst's |\n|---|--:|--:|--:|"
    for row_count, column_count in SHAPES:
        table = datasets.make_blobs(column_count, 8)(np.random.default_rng(seed), scale_row_count(row_count, scale))
        values = np.column_stack(table.columns)
        index = NeighborIndex(values, DistanceFunction(EUCLIDEAN, np.ones(column_count)))
        for min_samples in 1, MIN_SAMPLES:
            forest = index.build_spanning_forest(index.compute_core_distances(np.ones(len(values)), min_samples))
            length, expected = index.to_distances(forest.lengths).sum(), mst_euclid(values, M=min_samples - 1)[0].sum()
            yield f"| {len(values):,} x {column_count} | {min_samples} | {length:.10g} | {expected:.10g} |"


_HDBSCAN = (
    f"FROM hdbscan('t', min_cluster_size := {MIN_CLUSTER_SIZE}, min_samples := {MIN_SAMPLES}, silhouette := 'none')"
)

BENCHMARKS = [
    *(
        Benchmark(
            f"HDBSCAN, {row_count:,} x {column_count}",
            datasets.make_blobs(column_count, 8),
            row_count,
            _HDBSCAN,
            {"fast_hdbscan": peers.make_peer(fit_fast_hdbscan)},
            make_mean_objective("(cluster = 0)::INTEGER"),
            target_speedup=10,
            # The share of noise is shown, not ranked: one tied edge can decide which clusters are selected.
            tolerance=math.inf,
        )
        for row_count, column_count in SHAPES[:2]
    ),
    *(
        Benchmark(
            f"HDBSCAN against a spanning tree alone, {row_count:,} x {column_count}",
            datasets.make_blobs(column_count, 8),
            row_count,
            _HDBSCAN,
            {"quitefastmst": make_spanning_tree_peer(MIN_SAMPLES - 1)},
            target_speedup=target,
        )
        for (row_count, column_count), target in zip(SHAPES, (1, 1, 5))
    ),
    *(
        Benchmark(
            f"DBSCAN, {row_count:,} x {column_count}",
            datasets.make_blobs(column_count, 8),
            row_count,
            (f"FROM dbscan('t', eps := {eps}, min_samples := {MIN_SAMPLES}, scale := 'zscore', silhouette := 'none')"),
            {"dbscan": make_dbscan_peer(eps)},
            make_core_error_objective(eps),
            target_speedup=2,
        )
        for (row_count, column_count), eps in zip(SHAPES, (0.01, 0.9))
    ),
    *(
        Benchmark(
            f"single linkage against a spanning tree alone, {row_count:,} x {column_count}",
            datasets.make_blobs(column_count, 8),
            row_count,
            ("FROM hclust('t', k := 8, linkage := 'single', silhouette := 'none')"),
            {"quitefastmst": make_spanning_tree_peer(0)},
            target_speedup=2,
        )
        for row_count, column_count in SHAPES[:2]
    ),
]
STUDIES = [Study("Total length of the spanning tree", compare_tree_lengths)]
