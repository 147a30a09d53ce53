"""The peer implementations: fetch the table, standardize it, call a library, and write the same columns back."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from benchmarks.harness import Connection, Implementation, create_result, time_fit

type ResultColumns = dict[str, np.ndarray]
# Maps standardized features to result columns, in which `cluster` is zero-based.
type FitFunction = Callable[[np.ndarray], ResultColumns]

# The linkages that `fastcluster.linkage_vector` computes without a distance matrix.
VECTOR_LINKAGES = ("ward", "single", "centroid", "median")
_CACHE_CHUNK_ROWS = 4096
_MATRIX_CHUNK_ROWS = 512


def fetch_standardized(connection: Connection, columns: str = "*") -> np.ndarray:
    """Return `columns` of `t` as a (rows, columns) matrix of z-scores. An embedding is not standardized."""
    table = connection.sql(f"SELECT {columns} FROM t").to_arrow_table()
    if "embedding" in table.column_names:
        return table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1).copy()
    transposed = np.empty((table.num_columns, len(table)))
    for values, column in zip(transposed, table.columns):
        values[:] = column.to_numpy()
        values -= values.mean()
        values /= np.sqrt(values @ values / (len(values) - 1)) or 1
    return np.ascontiguousarray(transposed.T)


def store_result(connection: Connection, table: pa.Table, query: str = "FROM peer_output") -> None:
    connection.register("peer_output", table)
    create_result(connection, query)
    connection.unregister("peer_output")


def store_labeled_rows(connection: Connection, columns: ResultColumns) -> None:
    """Create `result` from `columns`, with `cluster` made one-based, and the columns of `t`."""
    table = pa.table(columns | {"cluster": columns["cluster"].astype(np.int32) + 1})
    store_result(connection, table, "FROM peer_output POSITIONAL JOIN t")


def make_peer(fit: FitFunction, columns: str = "*") -> Implementation:
    """Wrap `fit` in the fetch of `columns` and the write of the result."""
    return lambda connection: store_labeled_rows(connection, fit(fetch_standardized(connection, columns)))


def compute_centroids(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sizes = np.maximum(np.bincount(labels), 1)
    return np.column_stack([np.bincount(labels, column) / sizes for column in values.T])


def compute_center_distances(values: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return each row's Euclidean distance to its assigned center."""
    distances = np.empty(len(values))
    for start in range(0, len(values), _CACHE_CHUNK_ROWS):
        chunk = slice(start, start + _CACHE_CHUNK_ROWS)
        offsets = values[chunk] - centers[labels[chunk]]
        distances[chunk] = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    return distances


def build_centroid_columns(values: np.ndarray, labels: np.ndarray, centroids: np.ndarray) -> ResultColumns:
    distances, min_distances = compute_center_distances(values, labels, centroids), np.full(len(centroids), np.inf)
    np.minimum.at(min_distances, labels, distances)
    return {"cluster": labels, "is_medoid": distances == min_distances[labels], "distance": distances}


def _build_medoid_columns(labels: np.ndarray, medoid_indices: np.ndarray, distances: np.ndarray) -> ResultColumns:
    return {"cluster": labels, "is_medoid": np.isin(np.arange(len(labels)), medoid_indices), "distance": distances}


def make_sklearn_kmeans(k: int, use_intelex: bool = False, n_init: int = 1) -> FitFunction:
    def fit(values: np.ndarray) -> ResultColumns:
        if use_intelex:
            from sklearnex.cluster import KMeans
        else:
            from sklearn.cluster import KMeans
        with time_fit():
            model = KMeans(k, n_init=n_init, random_state=0).fit(values)
        return build_centroid_columns(values, model.labels_, model.cluster_centers_)

    return fit


def make_faiss_kmeans(k: int, class_name: str = "Kmeans") -> FitFunction:
    """`class_name` is "Kmeans", or "SuperKmeans", the Python wrapper of `faiss.SuperKMeans`."""

    def fit(values: np.ndarray) -> ResultColumns:
        import faiss

        float32_values = values.astype(np.float32, copy=False)
        with time_fit():
            model = getattr(faiss, class_name)(
                values.shape[1], k, max_points_per_centroid=10**9, min_points_per_centroid=1
            )
            model.train(float32_values)
            labels = model.assign(float32_values)[1]
        return build_centroid_columns(values, labels, model.centroids)

    return fit


def make_kmeans_peers(k: int, columns: str = "*") -> dict[str, Implementation]:
    return {
        "scikit-learn": make_peer(make_sklearn_kmeans(k), columns),
        "scikit-learn-intelex": make_peer(make_sklearn_kmeans(k, use_intelex=True), columns),
        "faiss": make_peer(make_faiss_kmeans(k), columns),
    }


def compute_manhattan_matrix(values: np.ndarray) -> np.ndarray:
    from sklearn.metrics import pairwise_distances

    return pairwise_distances(values, metric="manhattan", n_jobs=-1 if len(values) > 1000 else None)


def make_rust_kmedoids(
    k: int, algorithm: str, compute_matrix: Callable[[np.ndarray], np.ndarray] = compute_manhattan_matrix
) -> FitFunction:
    """`algorithm` is "fastpam1", which after BUILD finds PAM's medoids, or "fasterpam", which swaps eagerly."""

    def fit(values: np.ndarray) -> ResultColumns:
        import kmedoids

        with time_fit():
            matrix = compute_matrix(values)
            options = {"init": "build"} if algorithm == "fastpam1" else {"random_state": 0}
            result = getattr(kmedoids, algorithm)(matrix, k, max_iter=10_000, **options)
            labels = result.labels.astype(np.intp)
            silhouettes = kmedoids.silhouette(matrix, result.labels, samples=True, n_cpu=1)[1]
        distances = matrix[np.arange(len(labels)), result.medoids[labels]].astype(float)
        return _build_medoid_columns(labels, result.medoids, distances) | {"silhouette": silhouettes}

    return fit


def _compute_batch_distances(values: np.ndarray, batch: np.ndarray, n_jobs: object) -> np.ndarray:
    """Return float32 Manhattan distances. onebatch's own float64 matrix needs over 24 GB for 1,000,000 rows."""
    from scipy.spatial.distance import cdist

    matrix = np.empty((len(values), len(batch)), np.float32)

    def fill_chunk(start: int) -> None:
        chunk = slice(start, start + _MATRIX_CHUNK_ROWS)
        matrix[chunk] = cdist(values[chunk], batch, "cityblock")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill_chunk, range(0, len(values), _MATRIX_CHUNK_ROWS)))
    return matrix


def make_onebatch_pam(k: int) -> FitFunction:
    """The result has no silhouettes, because no peer computes them at these sizes."""

    def fit(values: np.ndarray) -> ResultColumns:
        from onebatch import OneBatchPAM
        from sklearn.metrics import pairwise_distances_argmin_min

        with time_fit():
            medoid_indices = OneBatchPAM(k, _compute_batch_distances, random_state=0).fit(values).medoid_indices_
            labels, distances = pairwise_distances_argmin_min(values, values[medoid_indices], metric="manhattan")
        return _build_medoid_columns(labels, medoid_indices, distances)

    return fit


def make_fastcluster_linkage(k: int, linkage: str, use_matrix: bool = False) -> FitFunction:
    def fit(values: np.ndarray) -> ResultColumns:
        import fastcluster
        from scipy.cluster.hierarchy import fcluster

        is_vector_linkage = linkage in VECTOR_LINKAGES and not use_matrix
        build_dendrogram = fastcluster.linkage_vector if is_vector_linkage else fastcluster.linkage
        with time_fit():
            labels = fcluster(build_dendrogram(values, linkage), k, "maxclust") - 1
        return build_centroid_columns(values, labels, compute_centroids(values, labels))

    return fit


def make_gower_peer(k: int) -> Implementation:
    def run_peer(connection: Connection) -> None:
        import gower

        frame = connection.execute("FROM t").df()
        is_categorical = np.array([name.startswith("c") for name in frame])
        fit = make_rust_kmedoids(k, "fasterpam", lambda values: gower.gower_matrix(values, cat_features=is_categorical))
        store_labeled_rows(connection, fit(frame.to_numpy(object)))

    return run_peer


def make_kmodes_peer(k: int) -> Implementation:
    def run_peer(connection: Connection) -> None:
        from kmodes.kmodes import KModes

        values = connection.execute("FROM t").df().to_numpy(object)
        with time_fit():
            model = KModes(k, n_init=1, random_state=0).fit(values)
        distances = (values != model.cluster_centroids_[model.labels_]).mean(axis=1)
        store_labeled_rows(connection, {"cluster": model.labels_, "distance": distances})

    return run_peer


def make_partitioned_kmeans_peer(k: int, n_init: int) -> Implementation:
    """A Python loop that fits scikit-learn's KMeans to each value of the column `part`."""

    def run_peer(connection: Connection) -> None:
        source_columns = connection.execute("FROM t").fetchnumpy()
        keys, values = source_columns.pop("part"), np.column_stack(list(source_columns.values()))
        order, fit = np.argsort(keys, kind="stable"), make_sklearn_kmeans(k, n_init=n_init)
        result = {
            "cluster": np.empty_like(keys),
            "is_medoid": np.zeros(len(keys), bool),
            "distance": np.empty(len(keys)),
        }
        for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            partition = values[indices]
            if len(partition) > k:
                for name, column in fit((partition - partition.mean(axis=0)) / partition.std(axis=0, ddof=1)).items():
                    result[name][indices] = column
        store_labeled_rows(connection, result)

    return run_peer


def run_scipy_pdist(connection: Connection) -> None:
    from scipy.spatial.distance import pdist

    values = fetch_standardized(connection)
    row_a, row_b = np.triu_indices(len(values), 1)
    store_result(connection, pa.table({"row_a": row_a + 1, "row_b": row_b + 1, "distance": pdist(values, "cityblock")}))
