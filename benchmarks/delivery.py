"""The functions that explain and track a segmentation, each against one `kmedoids` fit on the same table."""

from benchmarks.datasets import make_blobs
from benchmarks.harness import Benchmark, Connection

_K = 8
_SETUP_SQL = f"""
    CREATE OR REPLACE TABLE model AS WITH training AS (FROM t LIMIT 2000) FROM cluster_model('training', k := {_K});
    CREATE OR REPLACE TABLE segments AS SELECT row_number() OVER () AS id, * FROM cluster_predict('t', 'model');
    CREATE OR REPLACE TABLE later AS SELECT id + 1000 AS id, cluster FROM segments
"""
_QUERIES = {
    "cluster_crosstab": "FROM cluster_crosstab('segments', basis := [], exclude := 'id')",
    "cluster_rules": "FROM cluster_rules('segments', exclude := 'id')",
    "cluster_typing": "FROM cluster_typing('segments', exclude := 'id')",
    "cluster_names": "FROM cluster_names('model')",
    "cluster_drift": "FROM cluster_drift('t', 'model')",
    "cluster_migration": "FROM cluster_migration('segments', 'later', 'id')",
}


def _run_kmedoids(connection: Connection) -> None:
    connection.execute(f"CREATE OR REPLACE TABLE result AS FROM kmedoids('t', k := {_K})").fetchall()


BENCHMARKS = [
    Benchmark(
        f"{name}, 1,000,000 x 16, k = {_K}",
        make_blobs(16, _K),
        1_000_000,
        query,
        {"one kmedoids fit": _run_kmedoids},
        target_speedup=0.5,
        setup_sql=_SETUP_SQL,
    )
    for name, query in _QUERIES.items()
]
