import duckdb
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from support import call_function, compute_zscores, create_table, make_blobs


def compute_centroids(values, result):
    return np.array([values[result.cluster == cluster].mean(axis=0) for cluster in range(1, result.cluster.max() + 1)])


@pytest.mark.parametrize("init", ["kmeans++", "random", "random_partition"])
@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "elkan"])
@pytest.mark.parametrize("row_count", [400, 40_000])
@pytest.mark.numerical
def test_rows_are_assigned_to_the_nearest_centroid(con, init, algorithm, row_count):
    create_table(con, values := make_blobs(row_count, 5, 6, spread=1.5))
    result = call_function(con, "kmeans", k=6, init=init, algorithm=algorithm, silhouette="none")
    distances = cdist(compute_zscores(values), compute_centroids(compute_zscores(values), result))
    assert (result.cluster - 1).tolist() == distances.argmin(axis=1).tolist()
    np.testing.assert_allclose(result.distance, distances.min(axis=1), rtol=1e-9)
    assert sorted(np.flatnonzero(result.is_medoid)) == sorted(result.groupby("cluster").distance.idxmin())


@pytest.mark.parametrize("init", ["kmeans++", "random", "random_partition"])
@pytest.mark.numerical
def test_lloyd_elkan_and_hamerly_agree(con, init):
    create_table(con, np.random.default_rng(0).integers(0, 12, (30_000, 4)))
    lloyd, elkan, hamerly = (
        call_function(con, "kmeans", k=11, init=init, restarts=2, algorithm=name)
        for name in ("lloyd", "elkan", "hamerly")
    )
    assert lloyd.cluster.nunique() == 11
    assert lloyd.equals(elkan)
    assert lloyd.equals(hamerly)


@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(200, 2, 7), (500, 4, 20), (3000, 10, 4), (30_000, 8, 30), (4000, 100, 25)]
)
@pytest.mark.numerical
def test_inertia_is_at_most_that_of_ten_scikit_learn_restarts(con, row_count, column_count, k):
    create_table(con, values := make_blobs(row_count, column_count, k, seed=row_count, spread=2))
    result, scaled = call_function(con, "kmeans", k=k, silhouette="none"), compute_zscores(values)
    inertia = ((scaled - compute_centroids(scaled, result)[result.cluster - 1]) ** 2).sum()
    assert result.cluster.nunique() == k
    assert (result.distance**2).sum() == pytest.approx(inertia)
    assert inertia <= KMeans(k, n_init=10, random_state=0).fit(scaled).inertia_ * 1.001


@pytest.mark.numerical
def test_outliers_get_their_own_cluster_despite_sampling(con):
    create_table(con, np.vstack([make_blobs(100_000, 3, 2), 900 + make_blobs(3, 3, 1)]))
    result = call_function(con, "kmeans", k=3, scale="none", silhouette="none")
    assert np.flatnonzero(result.cluster == 3).tolist() == [100_000, 100_001, 100_002]


@pytest.mark.parametrize("algorithm", ["auto", "elkan"])
def test_values_far_from_zero_keep_their_precision(con, algorithm):
    create_table(con, 1.7e12 + np.array([0, 1, 10, 11]))
    result = call_function(con, "kmeans", k=2, scale="none", algorithm=algorithm)
    assert result.cluster.tolist() == [1, 1, 2, 2]
    assert result.distance.tolist() == [0.5] * 4
    assert result.silhouette.mean() == pytest.approx(0.899749, abs=1e-6)


@pytest.mark.parametrize("algorithm", ["elkan", "hamerly"])
@pytest.mark.numerical
def test_clusters_that_float32_cannot_separate(con, algorithm):
    offsets = np.random.default_rng(0).normal(0, 1, 3000) + np.tile([0, 20, 1e12], 1000)
    create_table(con, np.concatenate([offsets, np.full(4000, -1e12) + np.arange(4000) / 1000]))
    result = call_function(con, "kmeans", k=4, scale="none", algorithm=algorithm, silhouette="none")
    assert result.cluster[:3000].tolist() == [2, 3, 4] * 1000


@pytest.mark.numerical
def test_an_unconverged_fit_has_k_clusters(con):
    create_table(con, make_blobs(2000, 3, 1))
    arguments = {"k": 30, "init": "random_partition", "algorithm": "lloyd", "restarts": 1}
    unconverged, converged = (
        call_function(con, "kmeans", max_iter=1, **arguments),
        call_function(con, "kmeans", **arguments),
    )
    assert unconverged.cluster.nunique() == 30
    assert (unconverged.distance**2).sum() > (converged.distance**2).sum()


@pytest.mark.parametrize("sql_type", ["FLOAT[12]", "DOUBLE[12]", "DOUBLE[]", "DECIMAL(9, 4)[]"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_embeddings_are_not_scaled(con, sql_type, metric):
    create_table(con, {"v": list(make_blobs(900, 12, 4) * np.arange(1, 13))}, "raw")
    con.execute(f"CREATE TABLE t AS SELECT v::{sql_type} AS v FROM raw")
    values = np.array([row for (row,) in con.execute("SELECT v::DOUBLE[] FROM t").fetchall()])
    if metric == "cosine":
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    result = call_function(con, "kmeans", k=4, metric=metric)
    distances = cdist(values, compute_centroids(values, result), metric)
    assert (result.cluster - 1).tolist() == distances.argmin(axis=1).tolist()
    np.testing.assert_allclose(result.distance, distances.min(axis=1), atol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.numerical
def test_wide_embeddings_get_the_same_labels_in_any_order_and_from_a_model(con, metric):
    create_table(con, {"v": list(make_blobs(3000, 64, 50, spread=0.4))})
    con.execute("CREATE TABLE reversed AS FROM t ORDER BY rowid DESC")
    con.execute(f"CREATE TABLE model AS FROM cluster_model('t', method := 'kmeans', k := 50, metric := '{metric}')")
    result, reversed_result = (
        call_function(con, "kmeans", source, k=50, metric=metric, silhouette="none") for source in ("t", "reversed")
    )
    assert result.cluster.nunique() == 50
    assert result.cluster.tolist() == reversed_result.cluster.tolist()[::-1]
    assert result.cluster.tolist() == con.sql("FROM cluster_predict('t', 'model')").df().cluster.tolist()


def test_lists_of_unequal_length_are_rejected(con):
    con.execute("CREATE TABLE t AS FROM (VALUES ([1.0, 2]), ([3.0, 4, 5]), ([6.0, 7])) v(vector)")
    with pytest.raises(duckdb.InvalidInputException, match=r"lists in 'vector' must have one length.* 3 and 2"):
        call_function(con, "kmeans", k=2)


def test_null_and_zero_vectors_are_unassigned(con):
    con.execute("CREATE TABLE t AS FROM (VALUES ([1, 0]), (NULL), ([0, 0]), ([0, 3]), ([7, 0])) v(vector)")
    result = call_function(con, "kmeans", k=2, metric="cosine")
    assert result.cluster.fillna(0).tolist() == [1, 0, 0, 2, 1]


@pytest.mark.numerical
def test_opposite_vectors_in_one_cluster_have_finite_distances(con):
    create_table(con, [[1, 0], [-1, 0]])
    assert call_function(con, "kmeans", k=1, metric="cosine").distance.sum() == pytest.approx(2)
