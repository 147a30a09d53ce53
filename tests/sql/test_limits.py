"""Limits, early validation, and the threads and output of a call."""

import io
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import duckdb
import pytest
from support import build_call_sql, create_table, make_blobs, make_likert

from duckdb_cluster.runtime.execution import raise_if_cancelled
from duckdb_cluster.sql.catalog import FUNCTIONS
from duckdb_cluster.udfs import jobs, progress


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("kmeans('t', k := 10_001)", "k must be an integer from 1 to 10,000"),
        ("kmedoids('t', algorithm := 'pam')", "at most 100,000 distinct rows.*'auto'"),
        ("hclust('t', linkage := 'divisive')", "at most 100,000 distinct rows.*Ward"),
        ("hclust('t', linkage := 'average')", "more than memory_limit.*Ward"),
        ("cluster_distances('t', 'manhattan')", "the limit is 100,000,000.*partition_by"),
    ],
)
def test_limit_error_names_an_alternative(con, call, message):
    con.execute("SET memory_limit = '1GB'; CREATE TABLE t AS SELECT sqrt(i) AS x FROM range(500_001) r(i)")
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"FROM {call}").fetchall()
    assert con.execute("SELECT count(*) FROM t").fetchall() == [(500_001,)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("kmedoids('t', metric := 'manhatan')", "metric must be one of"),
        ("ward('t', k := 2, height := 1)", "Pass only one"),
        ("kmeans('t', columns := ['x', 'y'])", "columns names 'y', which is no column"),
        ("cluster_sweep('t', weight := 'w')", "weight names 'w'"),
        ("cluster_model('t', method := 'means')", "method must be one of"),
        ("cluster_map('t', metric := 'minkowski')", "needs its power"),
        ("cluster_distances('t', 'manhattan')", "too many pairs"),
    ],
)
@pytest.mark.in_process
def test_invalid_call_fails_before_a_long_read_ends(con, monkeypatch, call, message):
    monkeypatch.setattr(jobs, "_VALIDATION_INTERVAL_SECONDS", 0)
    con.execute(
        "CREATE VIEW t AS SELECT if(i < 1e6, i % 7, error('the read continued')) AS x FROM range(2_000_000) r(i)"
    )
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"FROM {call}").fetchall()


@pytest.mark.in_process
def test_early_validation_accepts_a_renamed_column(con, monkeypatch):
    monkeypatch.setattr(jobs, "_VALIDATION_INTERVAL_SECONDS", 0)
    con.execute("CREATE TABLE t AS SELECT i % 4 AS distance FROM range(40) r(i); CREATE TABLE r AS FROM kmeans('t')")
    assert con.execute("SELECT max(cluster) FROM kmeans('r', k := 4, columns := 'Distance')").fetchall() == [(4,)]


@pytest.mark.in_process
def test_silhouettes_of_very_many_clusters_are_refused(con, monkeypatch):
    monkeypatch.setattr("duckdb_cluster.evaluation.silhouette_distances.MAX_QUADRATIC_ROWS", 999)
    con.execute("CREATE TABLE t AS SELECT i * i AS x FROM range(1000) r(i)")
    with pytest.raises(duckdb.Error, match=r"1,000 clusters of 1,000 distinct rows .* silhouette := 'none'"):
        con.execute("FROM ward('t', height := 0)").fetchall()
    assert con.execute("SELECT max(cluster) FROM ward('t', height := 0, silhouette := 'none')").fetchall() == [(1000,)]


@pytest.mark.in_process
def test_row_overhead_counts_against_physical_memory(con, monkeypatch):
    monkeypatch.setattr(
        "duckdb_cluster.runtime.limits.os", SimpleNamespace(sysconf={"SC_PHYS_PAGES": 20_000, "SC_PAGE_SIZE": 4096}.get)
    )
    con.execute("CREATE TABLE narrow AS SELECT sqrt(i) AS x FROM range(400_000) r(i)")
    with pytest.raises(duckdb.Error, match=r"more than the memory available for [\d,]+ rows.*cluster_model"):
        con.execute("FROM kmeans('narrow')").fetchall()
    create_table(con, make_blobs(20_000, 20, 3))  # as many values
    assert con.execute("SELECT count(cluster) FROM kmeans('t')").fetchall() == [(20_000,)]


def test_pairs_past_65536_rows(con):
    con.execute("CREATE TABLE u AS SELECT i // 200 AS g, (i * i)::DOUBLE AS x FROM range(1, 66_001) r(i)")
    pairs = build_call_sql("cluster_distances", "u", metric="manhattan", scale="none", partition_by=["g"])
    actual = con.execute(f"SELECT max(row_b), count(*) FILTER (distance <> row_b * row_b - row_a * row_a) {pairs}")
    assert actual.fetchall() == [(65_999, 0)]


@pytest.mark.parametrize("groups", [1, 3])
def test_pairs_are_ordered_and_carry_keys_and_partitions(con, groups):
    con.execute(f"CREATE TABLE t AS SELECT 'r' || i AS name, i % {groups} AS g, i * i AS x FROM range(1, 1501) r(i)")
    pairs = build_call_sql("cluster_distances", metric="manhattan", scale="none", key="name", partition_by=["g"])
    actual = con.execute(f"SET threads = 4; CREATE TABLE pairs AS {pairs}; FROM pairs").fetchall()
    expected = [(a, b) for a, b in itertools.combinations(range(1, 1501), 2) if (b - a) % groups == 0]
    assert actual == [(a, b, b * b - a * a, f"r{a}", f"r{b}", a % groups) for a, b in expected]


def test_tree_past_65536_rows(con):
    con.execute("CREATE TABLE t AS SELECT i % 2 * 1e6 + sqrt(i) AS x FROM range(66_000) r(i)")
    actual = con.execute("SELECT count(DISTINCT (cluster, x > 1e5)) FROM ward('t', k := 2, silhouette := 'none')")
    assert actual.fetchall() == [(2,)]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.in_process
def test_fit_respects_the_threads_setting(con, monkeypatch, threads):
    seen_threads, original = set(), raise_if_cancelled
    monkeypatch.setattr(
        "duckdb_cluster.runtime.execution.raise_if_cancelled",
        lambda: seen_threads.add(threading.current_thread()) or original(),
    )
    create_table(con, make_blobs(50_000, 8, 5))
    con.execute(f"SET threads = {threads}; FROM kmedoids('t', k := 5) LIMIT 1").fetchall()
    assert min(threads, 2) <= len(seen_threads) <= threads


def test_eight_threads_give_the_results_of_serial_runs(con):
    create_table(con, make_likert(3000, 6, 3))
    con.execute("CREATE TABLE labeled AS FROM kmedoids('t'); CREATE TABLE model AS FROM cluster_model('t')")
    calls = [
        *(f"{name}('t', k := {k})" for name, k in itertools.product(["kmedoids", "kmeans", "ward", "kmodes"], [2, 5])),
        *("hclust('t', linkage := 'average')", "kmedoids('t', metric := 'gower', partition_by := 'x0')"),
        *("cluster_score('labeled', metric := 'manhattan')", "cluster_predict('t', 'model')"),
    ]

    def fetch_rows(call):
        with con.cursor() as cursor:
            return cursor.execute(f"FROM duckdb_cluster.{call}").fetchall()

    with ThreadPoolExecutor(8) as pool:
        combined = list(pool.map(fetch_rows, calls * 3))
    assert combined == list(map(fetch_rows, calls)) * 3


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.in_process
def test_progress_shows_only_on_a_terminal(con, monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr(jobs, "_POLL_SECONDS", 0.001)
    create_table(con, make_blobs(20_000, 4, 5))
    con.execute("FROM kmedoids('t', metric := 'chebyshev') LIMIT 1").fetchall()
    written = stderr.getvalue()
    assert ("kmedoids: " in written and written.endswith(" \r")) if is_terminal else written == ""


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.in_process
def test_fit_names_the_excluded_columns_only_on_a_terminal(con, monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    con.execute("CREATE TABLE t AS SELECT i AS respondent_id, i % 5 AS q1, i % 3 AS q2 FROM range(50) r(i)")
    con.execute("FROM kmeans('t')").fetchall()
    assert stderr.getvalue().count("kmeans: left out 'respondent_id'; cluster_features says why\n") == is_terminal


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("kmeans('t', centers := 'huge')", "centers must have 1 to 10,000 rows, not more"),
        ("cluster_score('t', model := 'huge')", "no column 'format_version'"),
        (
            "cluster_sweep('t', k := range(2, 1_000_000))",
            r"k must be a list of 1 to 200 .* not a list of more than 200",
        ),
        ("kmeans('t', k := range(2, 1_000_000))", r"k must be an integer .* not a list of more than 200"),
    ],
)
def test_oversized_argument_is_refused_without_reading_it(con, call, message):
    con.execute("""
        CREATE TABLE t AS SELECT range AS x, range % 2 AS cluster FROM range(10);
        CREATE VIEW huge AS SELECT if(range < 1_000_000, range, error('read too far')) AS x FROM range(2_000_000)""")
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"FROM {call}").fetchall()


@pytest.mark.in_process
@pytest.mark.parametrize(
    "function",
    [function for function in FUNCTIONS if function.required == ("result",)],
    ids=lambda function: function.name,
)
def test_long_read_accepts_valid_column_names(con, monkeypatch, function):
    con.execute("""
        CREATE TABLE s AS SELECT range % 7 AS x, range % 5 AS y, 1 + range % 2 AS w, range % 2 AS part FROM range(70);
        CREATE TABLE t AS FROM kmedoids('s', k := 2, weight := 'w', partition_by := 'part')""")
    arguments = {"columns": ["x", "y"], "weight": "w", "partition_by": "part", "metric": "manhattan"}
    arguments |= {"basis": []} if "basis" in function.parameters else {}
    expected = con.execute(query := build_call_sql(function.name, **arguments)).fetchall()
    monkeypatch.setattr("duckdb_cluster.udfs.jobs._VALIDATION_INTERVAL_SECONDS", 0)
    assert con.execute(query).fetchall() == expected != []
