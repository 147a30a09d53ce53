"""k-prototypes, and k-means with bounds on the cluster sizes."""

import math

import numpy as np

from benchmarks import datasets, peers
from benchmarks.harness import Benchmark, Connection, Implementation, time_fit
from benchmarks.objectives import fetch_result_column, make_inertia_objective

GAMMA = 1.5


def fetch_mixed_columns(connection: Connection) -> tuple[np.ndarray, np.ndarray]:
    """Return the z-scores of the numeric columns, and the codes of the text columns."""
    texts = connection.execute("SELECT COLUMNS('^c[0-9]+$') FROM t").fetchnumpy().values()
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in texts])
    return peers.fetch_standardized(connection, "COLUMNS('^x[0-9]+$')"), codes


def compute_prototype_cost(connection: Connection) -> float:
    """Return Huang's cost per row, from the labels alone."""
    (values, codes), labels = fetch_mixed_columns(connection), fetch_result_column(connection, "cluster")
    inertia = ((values - peers.compute_centroids(values, labels)[labels]) ** 2).sum()
    match_count = sum(np.bincount(column).max() for label in np.unique(labels) for column in codes[labels == label].T)
    return float(inertia + GAMMA * (codes.size - match_count)) / len(labels)


def make_kprototypes_peer(k: int, start_count: int) -> Implementation:
    def run_peer(connection: Connection) -> None:
        from kmodes.kprototypes import KPrototypes

        values, codes = fetch_mixed_columns(connection)
        categorical = list(range(values.shape[1], values.shape[1] + codes.shape[1]))
        model = KPrototypes(k, gamma=GAMMA, n_init=start_count, n_jobs=-1 if start_count > 1 else 1, random_state=0)
        with time_fit():
            labels = model.fit_predict(np.hstack([values, codes]), categorical=categorical)
        peers.store_labeled_rows(connection, {"cluster": labels})

    return run_peer


def make_constrained_peer(k: int, min_share: float, start_count: int) -> Implementation:
    def fit(values: np.ndarray) -> dict[str, np.ndarray]:
        from joblib import parallel_config
        from k_means_constrained import KMeansConstrained

        min_size, job_count = math.ceil(min_share * len(values) - 1e-9), -1 if start_count > 1 else 1
        with time_fit(), parallel_config(max_nbytes=None):  # the peer cannot read joblib's read-only memory maps
            model = KMeansConstrained(k, min_size, n_init=start_count, n_jobs=job_count, random_state=0).fit(values)
        return peers.build_centroid_columns(values, model.labels_, model.cluster_centers_)

    return peers.make_peer(fit)


BENCHMARKS = [
    Benchmark(
        "k-prototypes, 5,000 x 12, k = 5",
        datasets.make_mixed(6, 6, 5),
        5000,
        f"FROM kprototypes('t', k := 5, gamma := {GAMMA}, silhouette := 'none')",
        {"kmodes, 1 start": make_kprototypes_peer(5, 1), "kmodes": make_kprototypes_peer(5, 10)},
        compute_prototype_cost,
        target_speedup=100,
    ),
    Benchmark(
        "k-means with min_share, 50,000 x 8, k = 10",
        datasets.make_blobs(8, 10, skewed=True),
        50_000,
        "FROM kmeans('t', k := 10, min_share := 0.08, silhouette := 'none')",
        {
            "k-means-constrained, 1 start": make_constrained_peer(10, 0.08, 1),
            "k-means-constrained": make_constrained_peer(10, 0.08, 10),
        },
        make_inertia_objective(),
        target_speedup=10,
    ),
]
