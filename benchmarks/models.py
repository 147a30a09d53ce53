"""`cluster_predict` against scikit-learn's `KMeans.predict`."""

import numpy as np

from benchmarks.datasets import make_blobs
from benchmarks.harness import Benchmark, Connection
from benchmarks.objectives import make_inertia_objective
from benchmarks.peers import compute_center_distances, store_labeled_rows

_K = 8


def _run_sklearn_predict(connection: Connection) -> None:
    """Apply the table `model`, and write the three columns that `cluster_predict` adds."""
    from sklearn.cluster import KMeans

    model = connection.execute("FROM model ORDER BY cluster, coordinate").df()
    centers, origins, spreads = (model[name].to_numpy().reshape(_K, -1) for name in ("centre", "origin", "spread"))
    centers = (centers - origins) / spreads
    estimator = KMeans(_K, init=centers, n_init=1).fit(centers)

    table = connection.sql("FROM t").to_arrow_table()
    transposed = np.empty((table.num_columns, len(table)))
    for standardized, column, origin, spread in zip(transposed, table.columns, origins[0], spreads[0]):
        np.subtract(column.to_numpy(), origin, out=standardized)
        standardized /= spread
    values = np.ascontiguousarray(transposed.T)
    labels = estimator.predict(values)
    distances, outlier_scores = compute_center_distances(values, labels, centers), np.empty(len(labels))
    for label, cluster in enumerate(model.query("coordinate == 1").itertuples()):
        indices = np.flatnonzero(labels == label)
        ranks = np.searchsorted(cluster.rank_distances, distances[indices], "right")
        outlier_scores[indices] = np.append(0, cluster.rank_shares)[ranks]
    store_labeled_rows(connection, {"cluster": labels, "distance": distances, "outlier_score": outlier_scores})


BENCHMARKS = [
    Benchmark(
        f"cluster_predict, 10,000,000 x 16, k = {_K}",
        make_blobs(16, _K),
        10_000_000,
        "FROM cluster_predict('t', 'model')",
        {"scikit-learn": _run_sklearn_predict},
        make_inertia_objective(),
        target_speedup=2,
        tolerance=1e-6,
        setup_sql=f"""
            CREATE OR REPLACE TABLE model AS
            WITH training AS (FROM t LIMIT 2000) FROM cluster_model('training', method := 'kmeans', k := {_K})
        """,
    )
]
