"""Noise in the functions that read a labeled table."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import calinski_harabasz_score, silhouette_samples
from support import call_function, create_table, make_blobs

VALUES = np.concatenate([make_blobs(90, 2, 3, seed=3, spread=12), [[70, 5], [-60, 40], [3, -90]]])
FITS = {
    "dbscan": "FROM dbscan('t', eps := 2)",
    "hdbscan": "FROM hdbscan('t', scale := 'none')",
    "prediction": "WITH m AS (FROM cluster_model('t', method := 'dbscan', eps := 2)) FROM cluster_predict('t', 'm')",
}


@pytest.fixture(params=FITS)
def clusters(con, request):
    """Create the table `r` with a density result, and return its clusters."""
    create_table(con, VALUES)
    con.execute(f"CREATE TABLE r AS {FITS[request.param]}").fetchall()
    clusters = con.execute("SELECT cluster FROM r").df().cluster.to_numpy()
    assert set(clusters) == {0, 1, 2, 3}
    return clusters


def test_scores_leave_noise_out(con, clusters):
    """The fits were unscaled, which the functions find out from the column distance."""
    values, labels = VALUES[clusters > 0], clusters[clusters > 0]
    score = call_function(con, "cluster_score", "r", metric="euclidean").iloc[0]
    assert (score.k, score.rows, score.features) == (3, len(labels), 2)
    assert score.calinski_harabasz == pytest.approx(calinski_harabasz_score(values, labels))
    rows = call_function(con, "cluster_silhouette", "r", metric="euclidean")
    np.testing.assert_allclose(rows.silhouette[clusters > 0], silhouette_samples(values, labels))
    assert rows[clusters == 0][["silhouette", "neighbor"]].isna().all(axis=None)
    assert (rows.neighbor.isin([1, 2, 3]) & (rows.neighbor != clusters))[clusters > 0].all()


@pytest.mark.numerical
def test_descriptions_of_a_density_result(con, clusters):
    summary = call_function(con, "cluster_summary", "r")
    assert summary["size"].tolist() == np.bincount(clusters).tolist()
    assert summary.avg_distance.isna().tolist() == [True, False, False, False]
    profile = call_function(con, "cluster_profile", "r")
    assert set(profile.cluster) == {1, 2, 3} and set(profile.variable) == {"x0", "x1"}
    np.testing.assert_allclose(profile.query("variable == 'x0'").overall_mean, VALUES[clusters > 0, 0].mean())
    assert call_function(con, "cluster_map", "r", metric="euclidean").map_x.notna().all()
    assert call_function(con, "cluster_features", "r").query("used").column_name.tolist() == ["x0", "x1"]


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("columns", "arguments", "expected_k"),
    [
        ("cluster", {}, 4),
        ("cluster", {"noise": 0}, 3),
        ("cluster, is_core", {}, 3),
        ("cluster - 1 AS cluster, is_core", {}, 4),  # scikit-learn's labels, in which 0 is a cluster
        ("cluster - 1 AS cluster, is_core", {"noise": -1}, 3),
    ],
)
def test_zero_is_noise_only_in_a_density_result_or_on_request(con, columns, arguments, expected_k):
    create_table(con, VALUES)
    con.execute(f"CREATE TABLE r AS SELECT {columns}, x0, x1 {FITS['dbscan']}").fetchall()
    score = call_function(con, "cluster_score", "r", metric="euclidean", **arguments).iloc[0]
    assert (score.k, score.features) == (expected_k, 2)
    assert call_function(con, "cluster_profile", "r", **arguments).cluster.nunique() == expected_k


@pytest.mark.numerical
def test_source_columns_with_the_names_of_density_columns_stay_features(con):
    create_table(con, pd.DataFrame({"x": VALUES[:, 0], "probability": VALUES[:, 1], "is_core": VALUES[:, 0] > 0}))
    for function in "kmeans", "dbscan", "hdbscan":
        con.execute(f"CREATE OR REPLACE TABLE r AS FROM {function}('t')").fetchall()
        assert call_function(con, "cluster_score", "r", metric="euclidean").features.tolist() == [3]


@pytest.mark.numerical
def test_a_result_of_only_noise(con):
    create_table(con, VALUES)
    con.execute("CREATE TABLE r AS FROM dbscan('t', eps := 1e-9)").fetchall()
    score = call_function(con, "cluster_score", "r", metric="euclidean").iloc[0]
    assert (score.k, score.rows) == (0, 0) and pd.isna(score.silhouette)
    assert call_function(con, "cluster_silhouette", "r", metric="euclidean").silhouette.isna().all()
    assert call_function(con, "cluster_summary", "r")[["cluster", "share"]].to_numpy().tolist() == [[0, 1]]
    assert call_function(con, "cluster_profile", "r").empty
    assert call_function(con, "cluster_map", "r", metric="euclidean").map_x.notna().all()


def test_noise_needs_numeric_labels(con):
    create_table(con, {"cluster": ["a", "b", "0"], "x": [1.0, 2.0, 3.0]})
    with pytest.raises(duckdb.Error, match="noise := 0 needs numeric labels"):
        call_function(con, "cluster_summary", noise=0)
