"""Sources, determinism and errors, beyond what test_common_checks.py covers for every method."""

import itertools

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import call_function, create_table, load_dataset, make_likert

from duckdb_cluster.methods.hierarchical.linkages import LINKAGES

FITS = [
    *((function, {}) for function in ("kmedoids", "kmeans", "ward", "kmodes")),
    *(("hclust", {"linkage": linkage}) for linkage in LINKAGES if linkage != "ward"),
]
RESULT_COLUMNS = ["cluster", "is_medoid", "distance", "silhouette"]
SOURCE_SQL = "SELECT * FROM (VALUES (1.0), (2.0), (3.0), (11.0), (12.0)) v(x)"


def fetch_first_column(con, sql):
    return [row[0] for row in con.execute(sql).fetchall()]


@pytest.mark.parametrize(
    ("setup", "sql"),
    [
        (f"CREATE TABLE s AS {SOURCE_SQL}", "FROM kmedoids('s', k := 2)"),
        (f"CREATE TABLE s AS {SOURCE_SQL}", "FROM kmedoids(s, 2)"),
        (f"CREATE VIEW s AS {SOURCE_SQL}", "FROM kmedoids('s', k => 2)"),
        (f"CREATE TEMP TABLE s AS {SOURCE_SQL}", "FROM kmedoids('s', k := 2)"),
        (f"CREATE SCHEMA other; CREATE TABLE other.s AS {SOURCE_SQL}", "FROM kmedoids('other.s', k := 2)"),
        (f"BEGIN; CREATE TABLE s AS {SOURCE_SQL}", "FROM kmedoids('s', k := 2)"),
        ("SELECT 1", f"WITH s AS ({SOURCE_SQL}) FROM kmedoids('s', k := 2)"),
        (f"COPY ({SOURCE_SQL}) TO 's.csv'", "FROM kmedoids('s.csv', k := 2)"),
        (f"COPY ({SOURCE_SQL}) TO 's.csv'", "FROM kmedoids('./s.csv', k := 2)"),
        (f"COPY ({SOURCE_SQL}) TO 's.2024.01.05.csv'", "FROM kmedoids('s.2024.01.05.csv', k := 2)"),
        (
            f"COPY ({SOURCE_SQL}) TO 'logs' (FORMAT parquet, PER_THREAD_OUTPUT)",
            "FROM kmedoids('logs/*.parquet', k := 2)",
        ),
    ],
)
def test_source_syntax(con, setup, sql, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con.execute(setup).fetchall()
    assert fetch_first_column(con, sql) == [1, 1, 1, 2, 2]


def test_several_calls_on_one_source_in_one_query(con):
    con.execute("SET threads = 4; CREATE TABLE t AS SELECT i AS id, hash(i) % 50 AS x FROM range(300_000) r(i)")
    calls = [f"SELECT sum(cluster * id) FROM {name}('t', k := {k})" for name in ("kmeans", "ward") for k in (2, 3)]
    expected = [fetch_first_column(con, sql)[0] for sql in calls]
    assert expected[0] != expected[1]
    for _ in range(3):
        assert fetch_first_column(con, " UNION ALL ".join(calls)) == expected


def test_the_source_is_read_once(con):
    con.execute("CREATE SEQUENCE reads; CREATE VIEW t AS SELECT nextval('reads') AS n, random() AS x FROM range(5000)")
    result = call_function(con, "kmedoids", k=2, columns=["x"], scale="none")
    medoids = result[result.is_medoid].set_index("cluster").x
    assert con.execute("SELECT currval('reads')").fetchall() == [(5000,)]
    np.testing.assert_allclose(result.distance, abs(result.x - medoids[result.cluster].to_numpy()), atol=1e-15)


@pytest.mark.parametrize(
    ("function", "row_count", "arguments"),
    [
        ("kmedoids", 140_000, {}),
        ("kmedoids", 4_500, {"metric": "euclidean"}),
        ("kmedoids", 30_000, {"algorithm": "clara", "weight": "w"}),
        ("kmedoids", 9_000, {"metric": "gower", "partition_by": ["region"]}),
        ("kmeans", 140_000, {}),
        ("kmeans", 30_000, {"k": 12, "weight": "w", "missing": "impute", "scale": "robust"}),
        ("kmeans", 30_000, {"algorithm": "elkan", "init": "random", "metric": "cosine"}),
        ("ward", 30_000, {}),
        ("hclust", 6_000, {"linkage": "average", "metric": "manhattan"}),
        ("hclust", 6_000, {"linkage": "single"}),
        ("hclust", 6_000, {"linkage": "median"}),
        ("hclust", 4_500, {"linkage": "divisive"}),
        ("kmodes", 30_000, {}),
    ],
    ids=str,
)
def test_row_order_and_thread_count_do_not_change_large_fits(con, function, row_count, arguments):
    rng = np.random.default_rng(1)
    answers = make_likert(row_count, 7, 4)
    answers[rng.random(answers.shape) < 0.002] = np.nan
    table = pd.DataFrame(answers).add_prefix("q")
    columns = list(table)
    table = table.assign(
        id=range(row_count), w=rng.choice([0.3, 0.7, 1.1], row_count), region=rng.integers(3, size=row_count)
    )
    results = []
    for threads, order in (1, np.arange(row_count)), (4, rng.permutation(row_count)), (3, np.lexsort(answers.T)):
        con.execute(f"SET threads = {threads}").fetchall()
        create_table(con, table.iloc[order])
        result = call_function(con, function, columns=columns, **{"k": 4} | arguments)
        assert result.id.tolist() == order.tolist()
        results.append(result.set_index("id").sort_index()[RESULT_COLUMNS])
    assert results[0].cluster.nunique() == arguments.get("k", 4)
    for other in results[1:]:
        pd.testing.assert_frame_equal(results[0], other, check_exact=True)


@pytest.mark.parametrize(("function", "arguments"), FITS, ids=str)
def test_ties_give_one_result_in_every_row_order(con, function, arguments):
    outcomes = set()
    for corners in itertools.permutations([(0, 0), (0, 1), (1, 0), (1, 1)]):
        create_table(con, corners)
        result = call_function(con, function, k=2, scale="none", **arguments)
        outcomes.add(frozenset(zip(corners, result.cluster, result.is_medoid)))
    assert len(outcomes) == 1
    assert set(result.cluster) == {1, 2}


def test_medoid_rows_are_the_same_after_a_parallel_group_by(con):
    create_table(con, load_dataset("psych/bfi"), "bfi")
    con.execute("SET threads = 4")
    con.execute("CREATE VIEW t AS SELECT rownames, A1, A2, A3, A4, A5 FROM bfi, range(60) GROUP BY ALL")
    con.execute("CREATE TABLE ordered AS FROM t ORDER BY rownames DESC")
    runs = {frozenset(call_function(con, "kmedoids").query("is_medoid == True").rownames) for _ in range(5)}
    expected = call_function(con, "kmedoids", "ordered").query("is_medoid == True").rownames
    assert runs == {frozenset(expected)}
    assert len(expected) == 3


def test_a_source_column_named_distance_is_a_feature_and_is_returned(con):
    create_table(con, load_dataset("nycflights13/flights")[["distance", "air_time", "carrier"]].head(3000))
    con.execute("CREATE TABLE result AS FROM kmeans('t')")
    result = con.execute("FROM result").df()
    assert list(result) == [*RESULT_COLUMNS, "distance_1", "air_time", "carrier"]
    assert result.distance_1.tolist() == load_dataset("nycflights13/flights").distance.head(3000).tolist()
    for source in "t", "result":
        used = call_function(con, "cluster_features", source).query("used").column_name.tolist()
        assert used == ["distance" if source == "t" else "distance_1", "air_time"]
    refit = call_function(con, "kmeans", "result", columns=["distance", "air_time"])
    assert refit.cluster.tolist() == result.cluster.tolist()


def test_the_seed_determines_the_initialization(con):
    create_table(con, np.random.default_rng(0).random((2000, 4)))
    arguments = {"k": 9, "algorithm": "lloyd", "restarts": 1}
    first, same, other = (call_function(con, "kmeans", seed=seed, **arguments).cluster.tolist() for seed in (0, 0, 1))
    assert first == same != other


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("kmedoids('t', k := 0)", "kmedoids: k must be an integer from 1 to 10,000, not 0"),
        ("kmedoids('t', k := 2.5)", "k must be an integer .* not 2.5"),
        ("kmeans('t', k := 'three')", "kmeans: k must be .* not 'three'"),
        ("kmeans('t', k := 3)", "k is 3, but there are only 2 distinct rows .* Use k := 2 or less"),
        ("ward('t', k := 3)", "only 2 distinct rows"),
        ("kmedoids('t', metric := 'cityblock')", "metric must be one of 'manhattan', .* not 'cityblock'"),
        ("kmeans('t', metric := 'manhattan')", "'euclidean' or 'cosine', not 'manhattan'. kmedoids takes any"),
        ("ward('t', metric := 'manhattan')", "needs Euclidean distance.* linkage := 'average', or kmedoids"),
        ("hclust('t', linkage := 'mean')", "linkage must be one of 'ward', "),
        ("hclust('t', k := 2, height := 1)", "k := 2 and height := 1.* mutually exclusive.* only one"),
        ("kmedoids('t', algorithm := 'lloyd')", "algorithm must be one of 'auto', 'pam', 'clara', not 'lloyd'"),
        ("kmedoids('t', algorithm := 'pam', samples := 5)", "samples := 5 applies only to .*'clara'"),
        ("kmedoids('t', metric := 'minkowski')", "needs its power.* such as p := 3"),
        ("kmedoids('t', p := 3)", "p goes with metric := 'minkowski'"),
        ("kmedoids('t', scale := 'log')", "scale must be one of"),
        ("kmodes('t', scale := 'zscore')", "Leave out scale := 'zscore'"),
        ("kmedoids('t', columns := ['incme'])", "columns names 'incme', which is no column. Did you mean 'Income'"),
        ("kmedoids('t', exclude := ['nots'])", "exclude names 'nots'.* Did you mean 'note'"),
        ("kmedoids('t', exclude := ['income'])", "no column can be used .*'Income': in exclude"),
        ("kmedoids('t', columns := ['note'])", "'note' holds text .* levels .* 'gower'"),
        ("kmedoids('t', columns := ['income'], exclude := ['INCOME'])", "in both columns and exclude"),
        ("cluster_distances('t')", "metric := 'manhattan'"),
    ],
)
def test_invalid_calls_raise_a_short_error_with_a_hint(con, sql, message):
    create_table(con, {"Income": [1, 1, 1, 5, 5], "note": list("aabba")})
    with pytest.raises(duckdb.InvalidInputException, match=message) as error:
        con.execute(f"FROM {sql}").fetchall()
    assert len(str(error.value)) < 300
    assert call_function(con, "kmedoids", k=2).cluster.tolist() == [1, 1, 1, 2, 2]
