"""Sources and queries of every plan shape: each result stays aligned with its row."""

import duckdb
import pytest
from support import build_call_sql

from duckdb_cluster.quoting import quote_identifier

# More than two row groups, so that DuckDB scans on several threads.
CREATE_LARGE_TABLE = (
    "CREATE TABLE t AS SELECT i, (hash(i) % 2 * 100 + hash(-i) % 5)::DOUBLE AS x FROM range(260_000) r(i)"
)
SMALL_QUERY = "SELECT (i % 2 * 10 + i % 3)::DOUBLE AS x FROM range(30) r(i)"
FIT = "kmedoids('s', k := 2, columns := 'x', scale := 'none')"
MISALIGNED_COUNT = "count(*) FILTER (distance <> abs(x % 100 - 2))"


@pytest.mark.parametrize("preserves_order", [True, False])
@pytest.mark.parametrize(
    "source",
    [
        "FROM t WHERE i < 100_000 UNION ALL FROM t WHERE i >= 100_000",
        "SELECT a.i, b.x FROM t a JOIN t b USING (i)",
        "SELECT i, b.x FROM t a FULL JOIN t b USING (i)",
        "FROM t WHERE i IN (SELECT i FROM t)",
        "SELECT i, first(x) OVER (PARTITION BY i) AS x FROM t",
        "SELECT DISTINCT i, x FROM t",
    ],
)
def test_sources_that_run_on_several_threads(con, source, preserves_order):
    con.execute(f"SET threads = 4; SET preserve_insertion_order = {preserves_order}; {CREATE_LARGE_TABLE}")
    actual = con.execute(f"WITH s AS ({source}) SELECT count(DISTINCT i), {MISALIGNED_COUNT} FROM {FIT}").fetchall()
    assert actual == [(260_000, 0)]


@pytest.mark.parametrize("preserves_order", [True, False])
def test_filter_that_leaves_batches_of_every_size(con, preserves_order):
    con.execute(f"SET threads = 4; SET preserve_insertion_order = {preserves_order}; {CREATE_LARGE_TABLE}")
    con.execute("CREATE VIEW s AS FROM t WHERE i // 2048 % 2 = 0 OR i % 300 = 0")
    actual = con.execute(f"SELECT count(DISTINCT i), {MISALIGNED_COUNT} FROM {FIT}").fetchall()
    assert actual == con.execute("SELECT count(*), 0 FROM s").fetchall()


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("split_index", [50, 99, 170_001])
def test_union_keeps_its_order(con, split_index, threads):
    con.execute(f"SET threads = {threads}; {CREATE_LARGE_TABLE}")
    con.execute(f"CREATE VIEW s AS FROM t WHERE i < {split_index} UNION ALL FROM t WHERE i >= {split_index}")
    assert con.execute(f"SELECT i FROM {FIT}").fetchnumpy()["i"].tolist() == list(range(260_000))


def test_silhouettes_of_a_join(con):
    con.execute(
        f"SET threads = 4; {CREATE_LARGE_TABLE};"
        "CREATE VIEW s AS SELECT b.x, a.x > 50 AS high FROM t a JOIN t b USING (i)"
    )
    silhouettes = build_call_sql("cluster_silhouette", "s", metric="manhattan", label="high")
    assert con.execute(f"SELECT count(*), count(*) FILTER (neighbor = high) {silhouettes}").fetchall() == [(260_000, 0)]


def test_several_files(con, tmp_path):
    con.execute(f"SET threads = 4; {CREATE_LARGE_TABLE}")
    con.execute(f"COPY (SELECT *, i % 5 AS part FROM t) TO '{tmp_path}/t' (FORMAT parquet, PARTITION_BY part)")
    fit = FIT.replace("'s'", f"'{tmp_path}/t/*/*.parquet'")
    assert con.execute(f"SELECT count(DISTINCT i), {MISALIGNED_COUNT} FROM {fit}").fetchall() == [(260_000, 0)]


def test_source_that_spills(connect, tmp_path):
    con = connect(config={"threads": 2, "memory_limit": "120MB", "temp_directory": str(tmp_path)})
    con.execute(CREATE_LARGE_TABLE.replace("260_000", "700_000"))
    con.execute("CREATE VIEW s AS SELECT *, repeat(i::VARCHAR, 40) AS padding FROM t")  # 165 MB
    intact = "count(*) FILTER (padding = repeat(i::VARCHAR, 40))"
    assert con.execute(f"SELECT {intact}, {MISALIGNED_COUNT} FROM {FIT}").fetchall() == [(700_000, 0)]


def test_attached_database(con, tmp_path):
    con.execute(f"ATTACH '{tmp_path}/other.duckdb'; CREATE TABLE other.s AS {SMALL_QUERY}; DETACH other")
    con.execute(f"ATTACH '{tmp_path}/other.duckdb' (READ_ONLY)")
    assert con.execute("SELECT count(*), max(cluster) FROM kmeans('other.s', k := 2)").fetchall() == [(30, 2)]


def test_prepared_statement_refits_on_each_execution(con):
    con.execute(
        f"CREATE TABLE s AS {SMALL_QUERY}; PREPARE fit AS SELECT count(*), max(cluster) FROM kmeans('s', k := $1)"
    )
    assert con.execute("EXECUTE fit(2)").fetchall() == [(30, 2)]
    assert con.execute("INSERT INTO s VALUES (7); EXECUTE fit(3)").fetchall() == [(31, 3)]
    prepared = con.execute("SELECT max(cluster) FROM kmeans(?, k := ?, columns := ?)", ["s", 4, ["x"]])
    assert prepared.fetchall() == [(4,)]


def test_one_call_feeds_another(con):
    actual = con.execute(f"""
        WITH s AS ({SMALL_QUERY}), coarse AS (FROM kmeans('s', k := 2))
        SELECT count(DISTINCT (cluster_1, cluster)), max(distance) FROM kmedoids('coarse', partition_by := 'cluster')
    """)
    assert actual.fetchall() == [(6, 0)]


@pytest.mark.parametrize(
    "name", ["source", "n", "s", "my table", "select", "調査", "__cluster_rows", "__cluster_polls", "__cluster_result"]
)
def test_names_of_sources(con, name):
    con.execute(f"CREATE TABLE {quote_identifier(name)} AS {SMALL_QUERY}")
    assert con.execute(f"SELECT count(*), max(cluster) {build_call_sql('kmeans', name, k=2)}").fetchall() == [(30, 2)]


def test_reserved_source_name(con):
    con.execute(f"CREATE TABLE __cluster_job AS {SMALL_QUERY}")
    with pytest.raises(duckdb.Error, match="__cluster_job is reserved"):
        con.execute("FROM kmeans('__cluster_job', k := 1)")


@pytest.mark.parametrize(
    "name",
    [
        *(
            "a b",
            "a.b",
            'a"b',
            "a'b",
            "a,b",
            "a(b",
            "a\\b",
            "a\nb",
            " a",
            "*",
            "MiXed",
            "満足度",
            "만족도",
            "İl",
            "ΟΔΟΣ",
        ),
        *("k", "source", "columns", "exclude", "weight", "metric", "position", "distance", "silhouette", "__column"),
        *("b", "p", "r", "s", "total", "job"),
    ],
)
def test_names_of_columns(con, name):
    con.execute(f"CREATE TABLE t AS SELECT x AS {quote_identifier(name)}, 1 AS other FROM ({SMALL_QUERY})")
    for columns in None, [name], [name.upper()]:
        con.execute(f"CREATE OR REPLACE TABLE result AS {build_call_sql('kmedoids', k=2, columns=columns)}")
        assert [(row[0], row[4] > 5) for row in con.execute("FROM result").fetchall()] == [(1, False), (2, True)] * 15
    assert con.execute("SELECT size FROM cluster_summary('result')").fetchall() == [(15,), (15,)]


@pytest.mark.parametrize(
    ("name", "returned_name"),
    [
        ("__cluster_placeholder", "__cluster_placeholder_1"),
        ("__CLUSTER_hash", "__CLUSTER_hash_1"),
        ("__cluster_x", "__cluster_x"),
    ],
)
def test_column_with_the_internal_prefix_is_refused_or_passed_through(con, name, returned_name):
    con.execute(f"CREATE TABLE t AS SELECT x, -x AS {name} FROM ({SMALL_QUERY})")
    with pytest.raises(duckdb.Error, match=f"'{returned_name}'. Rename it, or exclude it"):
        con.execute("FROM kmeans('t')").fetchall()
    rows = con.execute(build_call_sql("kmeans", k=2, exclude=[returned_name])).fetchall()
    assert [(row[0], row[5]) for row in rows] == [(1 + i % 2, -(i % 2 * 10 + i % 3)) for i in range(30)]


def test_results_align_under_a_positional_join(con):
    con.execute(f"SET threads = 4; {CREATE_LARGE_TABLE}; CREATE VIEW s AS FROM t")
    both = f"{FIT} a POSITIONAL JOIN {FIT.replace('k := 2', 'k := 3')} b POSITIONAL JOIN t"
    assert con.execute(f"SELECT count(*) FILTER (a.i = b.i AND b.i = t.i) FROM {both}").fetchall() == [(260_000,)]


@pytest.mark.parametrize(
    "call",
    [
        FIT,
        "cluster_predict('s', 'model')",
        "cluster_silhouette('result', columns := 'x', metric := 'manhattan')",
        "cluster_map('result', columns := 'x', metric := 'euclidean')",
    ],
)
def test_source_order_is_kept_on_either_side_of_a_positional_join(con, call):
    """DuckDB estimates no cardinalities below this join. A lost order depends on timing, so each query is repeated."""
    con.execute(f"""
        SET threads = 4; {CREATE_LARGE_TABLE}; CREATE VIEW s AS FROM t; CREATE TABLE result AS FROM {FIT};
        CREATE TABLE model AS FROM cluster_model('s', k := 2, columns := 'x');
    """)
    for join in [f"{call} a POSITIONAL JOIN t", f"t POSITIONAL JOIN {call} a"] * 2:
        assert con.execute(f"SELECT count(*) FILTER (a.i = t.i), max(a) FROM {join}").fetchone()[0] == 260_000


def test_five_thousand_columns(con):
    columns = ", ".join(f"(hash(i + {j}) % 3 + i % 2 * 3)::INTEGER AS c{j}" for j in range(5000))
    con.execute(f"CREATE TABLE t AS SELECT {columns} FROM range(20) r(i)")
    actual = con.execute("SELECT count(*), count(DISTINCT (cluster, c4999 > 2)) FROM kmedoids('t', k := 2)")
    assert actual.fetchall() == [(20, 2)]
