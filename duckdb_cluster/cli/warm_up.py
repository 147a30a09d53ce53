"""Compiles the kernels by running small queries, so that later queries load them from the cache."""

import time

from duckdb_cluster.udfs.python_host import connect

# `large` exceeds the row counts at which the methods sample. `survey` is the source of the methods' examples.
_CREATE_TABLES = f"""
    CREATE TABLE large AS
    SELECT hash(i) % 8000 / 100 AS a, hash(-i) % 8000 / 100 AS b, if(i % 50 > 0, hash(i, 1) % 5, NULL) AS c,
        'note ' || i AS note
    FROM range(30000) t(i);
    CREATE TABLE small AS FROM large LIMIT 300;
    CREATE TABLE embeddings AS SELECT [hash(i, j) % 100 / 100 FOR j IN range(64)] AS v FROM range(2000) t(i);
    CREATE TABLE answers AS SELECT a > 20 AS a, b > 40 AS b, c FROM small;
    CREATE TABLE survey AS SELECT {", ".join(f"(1 + i % 3 + hash(i, {n}) % 3)::INTEGER AS q{n}" for n in range(6))}
    FROM range(300) t(i);
    CREATE TABLE ratings AS SELECT {", ".join(f"(hash(i * 8 + {n}) % 5)::INTEGER AS q{n}" for n in range(8))}
    FROM range(3000) t(i);
"""


def _list_calls() -> dict[str, list[str]]:
    from duckdb_cluster.distances.metrics import METRICS
    from duckdb_cluster.methods.hierarchical.linkages import LINKAGES
    from duckdb_cluster.methods.registry import METHODS

    sources = {"minkowski": "'small', p := 3", "haversine": "'small', columns := ['a', 'b']", "jaccard": "'answers'"}
    return {
        "every method": [f"({method.example})" for method in METHODS.values()],
        "k-medoids": ["kmedoids('small')", "kmedoids('large')", "kmedoids('small', weight := 'b')"],
        "k-medoids in low precision": [
            f"kmedoids('ratings', metric := '{name}')" for name in ("manhattan", "euclidean", "cosine", "gower")
        ],
        "k-means": ["kmeans('small')", "kmeans('large', k := 8)", "kmeans('small', algorithm := 'lloyd')"],
        "embeddings": ["kmeans('embeddings', k := 32)"],
        "k-modes": ["kmodes('answers')"],
        "k-prototypes": ["kprototypes('small')"],
        "size bounds": ["kmeans('small', k := 4, max_share := 0.25)"],
        "dendrograms": [f"hclust('small', linkage := '{name}')" for name in LINKAGES] + ["hclust_tree('small')"],
        "density": [
            "hdbscan('small')",
            "hdbscan('small', weight := 'b')",
            "dbscan('small', eps := 5)",
            "(WITH p AS (SELECT s.note, t.note, abs(s.a - t.a) FROM small s, small t) "
            "FROM dbscan('small', distances := 'p', key := 'note'))",
        ],
        "mixtures": [
            "latent_class('small', k := 2)",
            "gaussian_mixture('small', k := 2)",
            "gaussian_mixture('large', k := 2, covariance := 'full', missing := 'skip')",
        ],
        "metrics": [f"kmedoids({sources.get(name, repr('small'))}, metric := '{name}')" for name in METRICS],
        "models": [
            "(WITH m AS (FROM cluster_model('small')) FROM cluster_predict('large', 'm'))",
            "(WITH m AS (FROM cluster_model('small')) FROM cluster_refit('small', 'm'))",
        ],
        "reports": [
            "cluster_sweep('small', scale := 'robust')",
            "(WITH t AS (SELECT hash(range) / 1e19 AS a FROM range(101000)) FROM cluster_sweep('t', k := 2))",
            "cluster_profile('small', label := 'c')",
            "(WITH r AS (FROM kmedoids('small')) FROM cluster_map('r', metric := 'manhattan'))",
        ],
        "distances": ["cluster_distances('small', metric := 'manhattan')", "kmeans('large', metric := 'cosine')"],
    }


def compile_kernels() -> None:
    start_time, steps = time.monotonic(), _list_calls()
    with connect() as connection:
        connection.execute(f"SET enable_progress_bar = false; {_CREATE_TABLES}").fetchall()
        for step_number, (name, calls) in enumerate(steps.items(), 1):
            print(f"Compiling kernels [{step_number}/{len(steps)}]: {name}", flush=True)
            for call in calls:
                connection.execute(f"CREATE OR REPLACE TABLE result AS FROM {call}").fetchall()
    print(f"The kernels are ready, after {time.monotonic() - start_time:.0f} s")
