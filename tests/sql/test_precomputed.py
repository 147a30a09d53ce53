"""distances := 'pairs', against the same metric on columns and against scikit-learn."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples
from support import build_call_sql, call_function, create_table, is_same_partition, make_blobs

VALUES = np.concatenate([make_blobs(140, 2, 3, seed=3, spread=7), [[40, 5], [-30, 40]]])
PAIRS = {"distances": "pairs", "key": "id"}
COLUMNS = {"columns": ["x", "y"], "metric": "euclidean", "scale": "none"}


@pytest.fixture(autouse=True)
def tables(con):
    """`t` has text keys, weights with some zeros, and two partitions."""
    rng, row_count = np.random.default_rng(0), len(VALUES)
    frame = pd.DataFrame(VALUES, columns=["x", "y"]).assign(id=[f"k{i}" for i in rng.permutation(row_count)])
    create_table(con, frame.assign(w=rng.integers(4, size=row_count), part=np.arange(row_count) % 2))
    con.execute(
        """CREATE TABLE pairs AS SELECT a.id AS a, b.id AS b, sqrt((a.x - b.x) ** 2 + (a.y - b.y) ** 2) AS d
        FROM t a JOIN t b ON a.id < b.id"""
    ).fetchall()


@pytest.mark.numerical
@pytest.mark.parametrize("shared", [{}, {"weight": "w"}, {"partition_by": "part"}])
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("kmedoids", {"k": 4}),
        *(("hclust", {"k": 4, "linkage": linkage}) for linkage in ("single", "average", "divisive")),
        ("dbscan", {"eps": 1.2}),
        ("hdbscan", {}),
    ],
)
def test_all_pairs_give_the_result_of_their_metric(con, function, arguments, shared):
    if "partition_by" in shared:
        con.execute("DELETE FROM pairs USING t s, t u WHERE a = s.id AND b = u.id AND s.part <> u.part").fetchall()
    result = call_function(con, function, **arguments, **shared, **PAIRS)
    expected = call_function(con, function, **arguments, **shared, **COLUMNS)
    assert is_same_partition(*(list(zip(frame.cluster, frame.part)) for frame in (result, expected)))
    pd.testing.assert_frame_equal(result.drop(columns="cluster"), expected.drop(columns="cluster"))


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("dbscan", {"eps": 1.2}),
        ("dbscan", {"eps": 1.2, "weight": "w"}),
        ("hclust", {"linkage": "single", "height": 1.2}),
    ],
)
def test_pairs_beyond_the_radius_can_be_absent(con, function, arguments):
    con.execute("DELETE FROM pairs WHERE d > 1.5").fetchall()
    result, expected = (call_function(con, function, **arguments, **given) for given in (PAIRS, COLUMNS))
    assert is_same_partition(result.cluster, expected.cluster) and (result.cluster == 0).equals(expected.cluster == 0)
    assert result.silhouette.isna().all()
    for _, members in result.query("cluster > 0").groupby("cluster"):
        [distances] = cdist(members.query("is_medoid")[["x", "y"]], members[["x", "y"]])
        np.testing.assert_allclose(members.distance, np.where(distances <= 1.5, distances, np.nan))


@pytest.mark.numerical
def test_hdbscan_takes_absent_pairs_as_far_apart(con):
    con.execute("UPDATE pairs SET d = 1e12 WHERE d > 1.5").fetchall()
    expected = call_function(con, "hdbscan", min_cluster_size=6, **PAIRS)
    con.execute("DELETE FROM pairs WHERE d > 1.5").fetchall()
    result = call_function(con, "hdbscan", min_cluster_size=6, **PAIRS)
    assert expected.cluster.max() > 1 and is_same_partition(result.cluster, expected.cluster)
    np.testing.assert_allclose(result.probability, expected.probability, atol=1e-9)


def test_silhouettes_from_the_output_of_cluster_distances(con):
    query = build_call_sql("cluster_distances", key="id", **COLUMNS)
    con.execute(f"CREATE OR REPLACE TABLE pairs AS {query}").fetchall()
    expected = silhouette_samples(VALUES, np.arange(len(VALUES)) % 2)
    np.testing.assert_allclose(call_function(con, "cluster_silhouette", label="part", **PAIRS).silhouette, expected)
    score = call_function(con, "cluster_score", label="part", **PAIRS).iloc[0]
    assert score.silhouette == pytest.approx(expected.mean()) and pd.isna(score.within_ss)


@pytest.mark.parametrize("key_type", ["INTEGER", "VARCHAR", "DOUBLE", "ENUM('1', '2', '3', '4', '5')"])
def test_repeated_keys_zero_distances_and_both_orders(con, key_type):
    query = f"""
        WITH s AS (SELECT unnest([1, 2, 3, 4, 4, 5])::VARCHAR::{key_type} AS id),
            p AS (FROM (VALUES (1, 2, 0), (2, 1, 0), (3, 2, 1), (3, 3, 0)))
        SELECT cluster, is_medoid AND (id::VARCHAR)[1] = '2', distance
        FROM dbscan('s', distances := 'p', key := 'id', eps := 1, min_samples := 2)"""
    expected = [(1, False, 0), (1, True, 0), (1, False, 1), (2, False, 0), (2, False, 0), (0, False, None)]
    assert con.execute(query).fetchall() == expected


@pytest.mark.numerical
def test_a_zero_weight_row_joins_its_nearest_listed_neighbor_under_single_linkage(con):
    query = """
        WITH s AS (SELECT i AS id, (i < 4)::INT AS w FROM range(6) r(i)),
            p AS (FROM (VALUES (0, 1, 1), (1, 2, 1), (4, 2, 2), (4, 3, 1)))
        SELECT cluster FROM hclust('s', 2, linkage := 'single', distances := 'p', key := 'id', weight := 'w')"""
    assert con.execute(query).fetchall() == [(1,), (1,), (1,), (2,), (2,), (None,)]


def test_empty_tables(con):
    con.execute("DELETE FROM pairs").fetchall()
    assert set(call_function(con, "hdbscan", weight="w", min_cluster_size=5, **PAIRS).cluster) == {0}
    con.execute("DELETE FROM t").fetchall()
    assert call_function(con, "kmedoids", **PAIRS).empty


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("change", "function", "arguments", "message"),
    [
        ("INSERT INTO pairs VALUES ('k1', 'zz', 1)", "dbscan", {}, "keys that are not in 'id': 'zz'"),
        ("INSERT INTO pairs VALUES ('k1', NULL, 1)", "dbscan", {}, "keys that are not in 'id': NULL"),
        ("INSERT INTO pairs VALUES ('k2', 'k1', 99)", "dbscan", {}, "between 'k1' and 'k2' is both .* and 99"),
        ("INSERT INTO pairs VALUES ('k1', 'k1', 1)", "dbscan", {}, "between 'k1' and 'k1' is both 0 and 1"),
        ("INSERT INTO pairs VALUES ('k2', 'k1', -1)", "dbscan", {}, "between 'k2' and 'k1' is -1"),
        ("INSERT INTO pairs VALUES ('k2', 'k1', NULL)", "dbscan", {}, "between 'k2' and 'k1' is NULL"),
        ("DELETE FROM pairs WHERE (a, b) = ('k1', 'k2')", "kmedoids", {}, "lacks 1 of .* such as 'k1' and 'k2'"),
        ("DELETE FROM pairs WHERE d > 9", "hclust", {"linkage": "average"}, "distances lacks"),
        ("DELETE FROM pairs WHERE d > 9", "dbscan", {"eps": 1, "silhouette": "exact"}, "distances lacks"),
        ("DELETE FROM pairs WHERE d > 9", "hclust", {"linkage": "single", "k": 2}, "form . unconnected groups"),
        ("ALTER TABLE pairs ADD e INTEGER", "dbscan", {}, "a table of three columns"),
        ("ALTER TABLE pairs ALTER d TYPE VARCHAR", "dbscan", {}, "must hold numbers"),
        ("UPDATE t SET id = NULL WHERE id = 'k1'", "dbscan", {}, "the key 'id' holds NULL"),
        ("SELECT 1", "dbscan", {"key": "w"}, "not values of 'w', which is BIGINT"),
        ("SELECT 1", "dbscan", {"key": None}, "distances and key go together"),
        ("SELECT 1", "hclust", {}, "ward linkage needs coordinates"),
        ("SELECT 1", "kmedoids", {"metric": "cosine"}, "metric does not apply"),
        ("SELECT 1", "kmedoids", {"columns": ["x"]}, "columns does not apply"),
    ],
)
def test_invalid_pairs_are_refused(con, change, function, arguments, message):
    con.execute(change).fetchall()
    with pytest.raises(duckdb.Error, match=message):
        call_function(con, function, **PAIRS | arguments)
