"""Less typical inputs: tiny, wide, real, duplicated, unstructured and skewed tables."""

from benchmarks.datasets import add_free_text, make_blobs, make_likert, make_rdataset
from benchmarks.harness import Benchmark
from benchmarks.headline import define_gower, define_hclust, define_kmeans, define_kmedoids, define_kmodes
from benchmarks.objectives import make_mean_objective
from benchmarks.peers import run_scipy_pdist

_DIAMONDS = make_rdataset("ggplot2", "diamonds", ["carat", "depth", "table", "price", "x", "y", "z"])
_FLIGHTS = make_rdataset("nycflights13", "flights", ["dep_time", "dep_delay", "arr_delay", "air_time", "distance"])
# On 100 rows, fixed overhead dominates both sides. The target is at most twice the peer's time.
_TINY_TABLE_TARGET = 0.5

BENCHMARKS = [
    define_kmeans("100 x 8", make_blobs(8, 3), 100, 3, _TINY_TABLE_TARGET),
    define_kmedoids("100 x 8", make_likert(8, 3), 100, 3, _TINY_TABLE_TARGET),
    define_hclust("ward", "100 x 8", make_blobs(8, 3), 100, _TINY_TABLE_TARGET),
    define_hclust("average", "100 x 8", make_blobs(8, 3), 100, _TINY_TABLE_TARGET),
    define_kmodes(100, _TINY_TABLE_TARGET),
    define_gower(100, _TINY_TABLE_TARGET),
    *(
        define_benchmark(description, generate_table, row_count, k)
        for define_benchmark in (define_kmeans, define_kmedoids)
        for description, generate_table, row_count, k in (
            ("10,000 x 8", make_blobs(8, 5), 10_000, 5),
            ("diamonds, 53,940 x 7", _DIAMONDS, 53_940, 8),
            ("flights, 327,346 x 5", _FLIGHTS, 327_346, 8),
            ("1,000,000 x 2", make_blobs(2, 2), 1_000_000, 2),
            ("10,000 x 500", make_blobs(500, 10, center_std=0.3), 10_000, 10),
            ("10,000 x 8", make_blobs(8, 50), 10_000, 500),
            ("100,000 x 8", make_blobs(8, 50), 100_000, 500),
            ("duplicates, 1,000,000 x 4", make_likert(4, 5), 1_000_000, 5),
            ("no structure, 300,000 x 16", make_blobs(16, 1), 300_000, 10),
            ("skewed sizes, 300,000 x 8", make_blobs(8, 12, center_std=3, skewed=True), 300_000, 12),
        )
    ),
    *(
        define_kmeans(
            description,
            add_free_text(make_blobs(4, 5), 40),
            100_000,
            k=5,
            peer_columns="COLUMNS('^x')",
            extra_arguments=extra_arguments,
        )
        for description, extra_arguments in (
            ("100,000 x 4 and 40 text columns", ""),
            ("100,000 x 4 named and 40 text columns", ", columns := ['x0', 'x1', 'x2', 'x3']"),
        )
    ),
    *(
        define_hclust(linkage, description, generate_table, row_count)
        for linkage in ("ward", "average", "single")
        for description, generate_table, row_count in (
            ("10,000 x 2", make_blobs(2, 8), 10_000),
            ("5,000 x 500", make_blobs(500, 8, center_std=0.3), 5_000),
            ("no structure, 10,000 x 30", make_blobs(30, 1), 10_000),
        )
    ),
    define_hclust("centroid", "10,000 x 30", make_blobs(30, 8), 10_000),
    define_hclust("median", "10,000 x 8", make_blobs(8, 8), 10_000),
    define_kmodes(200_000),
    Benchmark(
        "cluster_distances, 5,000 x 16",
        make_likert(16, 3),
        5_000,
        "FROM cluster_distances('t', metric := 'manhattan')",
        {"SciPy": run_scipy_pdist},
        make_mean_objective("distance"),
    ),
]
