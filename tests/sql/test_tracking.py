"""Names, merges, drift and migration."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import create_table, make_blobs

numerical = pytest.mark.numerical


@pytest.fixture
def customers(con):
    """The table t with clusters of 30, 20 and 10 rows, and its model m."""
    con.execute("""
        CREATE TABLE t AS SELECT if(i < 30, 90, 10) + i % 3 AS spend, if(i >= 50, 40, 2) + i % 4 AS recency
        FROM range(60) t(i);
        CREATE TABLE m AS FROM cluster_model('t', k := 3)
    """)


def read_names(con, model):
    return dict(con.sql(f"SELECT cluster, name FROM cluster_names('{model}')").fetchall())


def test_names_survive_merge_and_refit(con, customers):
    assert read_names(con, "m") == {
        1: "High spend, low recency",
        2: "Low spend, low recency",
        3: "High recency, low spend",
    }
    con.execute("""
        CREATE TABLE named AS FROM cluster_rename('m', MAP {1: 'VIP''s', 2: 'Casual', 3: 'Lapsed'});
        CREATE TABLE merged AS FROM cluster_merge('named', [3, 2]);
        CREATE TABLE later AS FROM t UNION ALL SELECT t.* FROM t, range(5) WHERE recency > 30;
        CREATE TABLE refitted AS FROM cluster_refit('later', 'merged');
        CREATE TABLE cleared AS FROM cluster_rename('named', [NULL, 'New'])
    """)
    assert read_names(con, "cleared") == {1: "High spend, low recency", 2: "New", 3: "Lapsed"}
    con.execute("""
        CREATE TABLE typing AS WITH s AS (FROM cluster_predict('t', 'merged'))
        FROM cluster_typing('s', model := 'merged')
    """)
    for model in "merged", "refitted", "typing":
        assert read_names(con, model) == {1: "VIP's", 2: "Casual + Lapsed"}
        labels = con.sql(f"SELECT cluster FROM cluster_predict('t', '{model}')").fetchall()
        assert labels == [(1,)] * 30 + [(2,)] * 30
    assert con.sql("SELECT DISTINCT retired_clusters FROM refitted").fetchall() == [([3],)]
    assert con.sql("WITH empty AS (FROM m LIMIT 0) FROM cluster_names('empty')").fetchall() == []


@numerical
@pytest.mark.parametrize(
    "arguments", ["'kmeans'", "'hclust', linkage := 'average'", "'gaussian_mixture', covariance := 'diag'"]
)
def test_merged_cluster_predicts_the_union(con, arguments):
    create_table(con, make_blobs(200, 2, 5))
    create_table(con, np.random.default_rng(1).uniform(-8, 8, (300, 2)), "new")
    con.execute(f"CREATE TABLE m AS FROM cluster_model('t', k := 5, method := {arguments})")
    con.execute("CREATE TABLE merged AS FROM cluster_merge('m', [[1, 5], [4, 2]])")
    expected = con.sql("FROM cluster_predict('new', 'm')").df().cluster.replace({5: 1, 4: 2}).tolist()
    (expression,) = con.execute("FROM cluster_model_sql('merged')").fetchall()[0]
    result = con.sql(f"SELECT cluster, {expression} AS exported FROM cluster_predict('new', 'merged')").df()
    assert result.cluster.tolist() == result.exported.tolist() == expected
    assert len(set(read_names(con, "merged").values())) == 3


@numerical
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("cluster_rename('m', MAP {4: 'x'})", "names has the number 4, and the model's clusters are 1, 2, 3"),
        ("cluster_rename('m', ['x', 'x'])", "2 clusters the name 'x'"),
        ("cluster_rename('m', MAP {1: ' '})", "names must be a MAP"),
        ("cluster_merge('m', [1])", "clusters must be two or more"),
        ("cluster_merge('m', [[1, 2], [2, 3]])", "do not overlap"),
        ("cluster_names('t')", "cluster_names: .* not a model"),
    ],
)
def test_invalid_edits_are_errors(con, customers, call, message):
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"FROM {call}").fetchall()


@numerical
def test_partitions_are_edited_and_compared_separately(con, customers):
    con.execute("""
        CREATE TABLE waves AS FROM t, range(2) w(wave);
        CREATE TABLE by_wave AS FROM cluster_model('waves', partition_by := 'wave');
        CREATE TABLE later AS FROM t, (VALUES (1), (7)) w(wave)
    """)
    with pytest.raises(duckdb.Error, match=r"partition_values := \['0'\]"):
        con.execute("FROM cluster_merge('by_wave', [1, 2])").fetchall()
    con.execute("CREATE TABLE merged AS FROM cluster_merge('by_wave', [1, 2], partition_values := ['1'])")
    drift = con.sql(
        "SELECT partition_values[1], cluster, rows, psi, unassigned_share FROM cluster_drift('later', 'merged')"
    )
    assert drift.fetchall() == [
        *(("0", number, 0, None, None) for number in (1, 2, 3)),
        *(("1", number, rows, pytest.approx(0), 0) for number, rows in ((1, 50), (3, 10))),
        ("7", None, 60, None, 1),
    ]


@numerical
def test_names_of_categories_and_noise(con):
    create_table(con, {"plan": ["pro"] * 6 + ["free"] * 4, "x": [1.0] * 5 + [50] + [2.0] * 4})
    con.execute("""
        CREATE TABLE modes AS FROM cluster_model('t', method := 'kmodes', k := 2, columns := ['plan']);
        CREATE TABLE dense AS
        FROM cluster_model('t', method := 'dbscan', eps := 0.5, min_samples := 3, columns := ['x'])
    """)
    assert read_names(con, "modes") == {1: "plan: pro", 2: "plan: free"}
    assert read_names(con, "dense") == {0: "Noise", 1: "Low x", 2: "High x"}
    drift = con.sql("SELECT cluster, share, training_share FROM cluster_drift('t', 'dense')").fetchall()
    assert drift == [(0, 0.1, 0.1), (1, 0.5, 0.5), (2, 0.4, 0.4)]


@numerical
@pytest.mark.parametrize("method", ["kmeans", "kmedoids"])
def test_drift_matches_its_definitions(con, method):
    rng, features = np.random.default_rng(0), ["x0", "x1", "x2"]
    frame = pd.DataFrame(make_blobs(900, 3, 3), columns=features).assign(w=rng.uniform(1, 3, 900))
    create_table(con, frame[:500])
    create_table(con, frame[500:].assign(x0=frame.x0 * 1.5 + 2, w=frame.w + frame.x1.abs()), "later")
    con.execute("INSERT INTO later VALUES (NULL, NULL, NULL, 50)")
    con.execute(f"CREATE TABLE m AS FROM cluster_model('t', method := '{method}', weight := 'w')")
    unchanged = con.sql("FROM cluster_drift('t', 'm')").df()
    np.testing.assert_allclose(unchanged[["psi", "center_shift", "unassigned_share"]], 0, atol=1e-8)
    assert unchanged.outlier_share.between(0.03, 0.05).all()

    training, later = (con.sql(f"FROM cluster_predict('{name}', 'm')").df() for name in ("t", "later"))
    spreads = con.sql("SELECT spread FROM m WHERE cluster = 1 ORDER BY feature").df().spread
    drift = con.sql("FROM cluster_drift('later', 'm')").df()
    for row in drift.itertuples():
        old, new = training[training.cluster == row.cluster], later[later.cluster == row.cluster]
        shift = (np.average(new[features], 0, new.w) - np.average(old[features], 0, old.w)) / spreads
        limit = np.quantile(old.distance, 0.95, weights=old.w, method="inverted_cdf")
        assert (row.rows, row.share, row.training_share, row.center_shift, row.outlier_share) == pytest.approx(
            (
                len(new),
                new.w.sum() / (later.w.sum() - 50),
                old.w.sum() / training.w.sum(),
                np.linalg.norm(shift),
                np.average(new.distance > limit, weights=new.w),
            )
        )
    np.testing.assert_allclose(
        drift.psi, ((drift.share - drift.training_share) * np.log(drift.share / drift.training_share)).sum()
    )
    np.testing.assert_allclose(drift.unassigned_share, 50 / later.w.sum())
    con.execute("ALTER TABLE later RENAME w TO new_weight")
    pd.testing.assert_frame_equal(con.sql("FROM cluster_drift('later', 'm', weight := 'new_weight')").df(), drift)


@numerical
def test_drift_sees_a_changed_category(con):
    con.execute("""
        CREATE TABLE t AS SELECT 100 * (i % 2) + i % 3 AS x, i % 2 AS y, ['free', 'pro'][y + 1] AS plan
        FROM range(40) t(i);
        CREATE TABLE m AS FROM cluster_model('t', k := 2, metric := 'gower');
        UPDATE t SET plan = 'trial' WHERE y = 1 AND rowid < 10
    """)
    shifts = con.sql("SELECT center_shift FROM cluster_drift('t', 'm') ORDER BY 1").df().center_shift
    np.testing.assert_allclose(shifts, [0, 0.25], atol=1e-12)


@pytest.fixture
def two_months(con):
    con.execute("""
        CREATE TABLE may AS FROM (VALUES (1, 'a', 1, 'N'), (2, 'a', 3, 'N'), (3, 'a', 4, NULL),
            (4, 'b', 1, 'N'), (5, NULL, 1, 'N')) t(id, cluster, row_weight, region);
        CREATE TABLE june AS FROM (VALUES ('N', 9, 1, 'a'), ('N', 9, 2, 'b'), ('S', 9, 4, 'b'),
            ('N', 9, 5, 'a'), ('N', 1, 6, 'a'), (NULL, 3, 7, 'b')) t(region, row_weight, ID, cluster)
    """)


def test_migration_counts_every_key(con, two_months):
    assert con.sql("FROM cluster_migration('may', 'june', 'id')").fetchall() == [
        ("a", "a", "stayed", 1, 0.125),
        ("a", "b", "moved", 1, 0.375),
        ("a", None, "departed", 1, 0.5),
        ("b", "b", "stayed", 1, 1),
        (None, "a", "arrived", 1, 0.25),
        (None, "a", "unlabeled", 1, 1),
        (None, "b", "arrived", 1, 0.75),
    ]
    by_region = con.sql("""
        SELECT region, status, share
        FROM cluster_migration('may', 'june', ['id'], weight := 'id', partition_by := 'region')
    """)
    assert by_region.fetchall() == [
        *(("N", status, share) for status, share in [("stayed", 1 / 3), ("moved", 2 / 3)]),
        *(("N", status, 1) for status in ("departed", "arrived", "unlabeled")),
        ("S", "arrived", 1),
        (None, "departed", 1),
        (None, "arrived", 1),
    ]


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ("id = 1 WHERE id = 2", "'id'", "key must be unique, and june has several rows with {'id': 1}"),
        ("id = NULL WHERE id = 2", "'id'", "key is NULL in a row of june"),
        ("row_weight = -1", "'id'", "weight needs numbers of 0 or more"),
        ("id = id", "'id', weight := 'absent'", '"absent" was selected but was not found'),
    ],
)
def test_invalid_migration_input_is_an_error(con, two_months, change, arguments, message):
    con.execute(f"UPDATE june SET {change}")
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"SELECT count(*) FROM cluster_migration('may', 'june', {arguments})").fetchall()
