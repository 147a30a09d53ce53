"""The cost of passing rows to a function and back: a trivial fit against a plain copy of the table."""

from benchmarks.datasets import make_blobs
from benchmarks.harness import Benchmark, create_result

_MAX_TIME_RATIO = 5

BENCHMARKS = [
    Benchmark(
        "Transport: k-means, 1,000,000 x 16, k = 1",
        make_blobs(16, 8),
        1_000_000,
        "FROM kmeans('t', k := 1, silhouette := 'none')",
        {"`CREATE TABLE AS FROM t`": lambda connection: create_result(connection, "FROM t")},
        target_speedup=1 / _MAX_TIME_RATIO,
    )
]
