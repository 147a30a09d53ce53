"""Each clustering method against its fastest peers, on typical inputs."""

import dataclasses

from benchmarks import peers
from benchmarks.datasets import (
    TableGenerator,
    add_partition_key,
    make_blobs,
    make_categorical,
    make_embeddings,
    make_likert,
    make_mixed,
)
from benchmarks.harness import Benchmark
from benchmarks.objectives import compute_medoid_cost, make_inertia_objective, make_mean_objective
from benchmarks.text_embeddings import generate_title_embeddings

KMEANS_TOLERANCE = 1e-3
KMEDOIDS_TOLERANCE = 2e-3
# Above these row counts, the peer's distance matrix is too large.
_MAX_FASTERPAM_ROWS = 20_000
_MAX_OPTIONAL_MATRIX_ROWS = 10_000
# Above this k, scikit-learn takes several times as long as faiss on embeddings.
_MAX_SCIKIT_LEARN_K = 400


def define_kmeans(
    description: str,
    generate_table: TableGenerator,
    row_count: int,
    k: int,
    target_speedup: float = 1,
    peer_columns: str = "*",
    extra_arguments: str = "",
) -> Benchmark:
    """The peers fetch only `peer_columns`. `extra_arguments` is appended to our call's arguments."""
    return Benchmark(
        f"k-means, {description}, k = {k}",
        generate_table,
        row_count,
        f"FROM kmeans('t', k := {k}, silhouette := 'none'{extra_arguments})",
        peers.make_kmeans_peers(k, peer_columns),
        make_inertia_objective(peer_columns),
        target_speedup,
        KMEANS_TOLERANCE,
    )


def define_embedding_kmeans(
    row_count: int, dimension: int, k: int, target_speedup: float, is_real: bool = False
) -> Benchmark:
    """The peer is the fastest one whose inertia is within 2% of the best. Ours counts as worse above that peer's."""
    description = f"{'film title ' if is_real else ''}embeddings {row_count:,} x {dimension}"
    generate_table = generate_title_embeddings if is_real else make_embeddings(dimension, k)
    benchmark = define_kmeans(description, generate_table, row_count, k, target_speedup)
    super_kmeans = peers.make_peer(peers.make_faiss_kmeans(k, "SuperKmeans"))
    implementations = benchmark.peers | {"faiss SuperKMeans": super_kmeans}
    if k > _MAX_SCIKIT_LEARN_K:
        implementations = {name: run for name, run in implementations.items() if name.startswith("faiss")}
    return dataclasses.replace(benchmark, peers=implementations, tolerance=1e-9, peer_tolerance=0.02)


def define_kmedoids(
    description: str, generate_table: TableGenerator, row_count: int, k: int, target_speedup: float = 1
) -> Benchmark:
    if row_count <= _MAX_FASTERPAM_ROWS:
        peer_name, fit = "FasterPAM", peers.make_rust_kmedoids(k, "fasterpam")
    else:
        peer_name, fit = "onebatch", peers.make_onebatch_pam(k)
    return Benchmark(
        f"k-medoids, {description}, k = {k}",
        generate_table,
        row_count,
        f"FROM kmedoids('t', k := {k})",
        {peer_name: peers.make_peer(fit)},
        compute_medoid_cost,
        target_speedup,
        KMEDOIDS_TOLERANCE,
    )


def define_hclust(
    linkage: str,
    description: str,
    generate_table: TableGenerator,
    row_count: int,
    target_speedup: float = 1,
    peer_row_count: int | None = None,
) -> Benchmark:
    fits = {"fastcluster": peers.make_fastcluster_linkage(8, linkage)}
    if linkage in peers.VECTOR_LINKAGES and row_count <= _MAX_OPTIONAL_MATRIX_ROWS:
        fits["fastcluster, matrix"] = peers.make_fastcluster_linkage(8, linkage, use_matrix=True)
    return Benchmark(
        f"{linkage} linkage, {description}",
        generate_table,
        row_count,
        f"FROM hclust('t', k := 8, linkage := '{linkage}', silhouette := 'none')",
        {name: peers.make_peer(fit) for name, fit in fits.items()},
        make_inertia_objective(),
        target_speedup,
        peer_row_count=peer_row_count,
    )


def define_kmodes(row_count: int, target_speedup: float = 1) -> Benchmark:
    return Benchmark(
        f"k-modes, {row_count:,} x 12, k = 5",
        make_categorical(12, 5),
        row_count,
        "FROM kmodes('t', k := 5, silhouette := 'none')",
        {"kmodes": peers.make_kmodes_peer(5)},
        make_mean_objective("distance"),
        target_speedup,
    )


def define_gower(row_count: int, target_speedup: float = 1) -> Benchmark:
    return Benchmark(
        f"Gower, {row_count:,} x 12 mixed, k = 4",
        make_mixed(6, 6, 4),
        row_count,
        "FROM kmedoids('t', k := 4, metric := 'gower')",
        {"gower + FasterPAM": peers.make_gower_peer(4)},
        make_mean_objective("distance"),
        target_speedup,
        KMEDOIDS_TOLERANCE,
    )


def _define_pam(row_count: int, column_count: int, k: int) -> Benchmark:
    benchmark = define_kmedoids("", make_likert(column_count, k), row_count, k, target_speedup=15)
    name = f"PAM, Likert {row_count:,} x {column_count}, k = {k}"
    return dataclasses.replace(benchmark, name=name, query=f"FROM kmedoids('t', k := {k}, algorithm := 'pam')")


BENCHMARKS = [
    _define_pam(5_000, 16, k=3),
    _define_pam(14_000, 22, k=7),
    define_kmedoids("Likert 20,000 x 16", make_likert(16, 10), 20_000, k=10, target_speedup=10),
    define_kmedoids("Likert 1,000,000 x 16", make_likert(16, 10), 1_000_000, k=10, target_speedup=20),
    define_kmeans("1,000,000 x 16", make_blobs(16, 8), 1_000_000, k=8, target_speedup=2),
    define_kmeans("1,000,000 x 16", make_blobs(16, 64), 1_000_000, k=64, target_speedup=4),
    define_kmeans("1,000,000 x 4", make_blobs(4, 20, center_std=3), 1_000_000, k=20, target_speedup=2),
    define_kmeans("overlapping 800,000 x 12", make_blobs(12, 40, center_std=0.7), 800_000, k=40, target_speedup=4),
    define_embedding_kmeans(100_000, 384, k=100, target_speedup=3),
    define_embedding_kmeans(40_000, 256, k=400, target_speedup=2),
    define_embedding_kmeans(200_000, 384, k=1000, target_speedup=2),
    define_embedding_kmeans(50_000, 384, k=400, target_speedup=2, is_real=True),
    define_hclust("ward", "50,000 x 8", make_blobs(8, 8), 50_000, target_speedup=10),
    define_hclust(
        "ward", "1,000,000 x 4 (peer: 100,000 rows)", make_blobs(4, 8, center_std=3), 1_000_000, peer_row_count=100_000
    ),
    define_hclust("average", "20,000 x 8", make_blobs(8, 8), 20_000, target_speedup=5),
    define_hclust("complete", "20,000 x 8", make_blobs(8, 8), 20_000, target_speedup=5),
    define_hclust("single", "20,000 x 8", make_blobs(8, 8), 20_000, target_speedup=3),
    define_kmodes(20_000, target_speedup=10),
    define_gower(5_000, target_speedup=10),
    Benchmark(
        "k-means, 10,000 partitions of 100 x 4, k = 3",
        add_partition_key(make_blobs(4, 3), 100),
        1_000_000,
        "FROM kmeans('t', k := 3, partition_by := ['part'], silhouette := 'none')",
        {f"scikit-learn loop, n_init={n_init}": peers.make_partitioned_kmeans_peer(3, n_init) for n_init in (1, 10)},
        make_mean_objective("distance * distance"),
        target_speedup=10,
        tolerance=KMEANS_TOLERANCE,
    ),
]
