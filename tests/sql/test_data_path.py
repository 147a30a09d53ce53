"""Rows travel by row id: results stay aligned and in source order, on any number of threads."""

import csv  # noqa: F401  (DuckDB would take this module for the table in 'survey.csv')
import threading

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest

from duckdb_cluster.udfs.jobs import Job

CREATE_TABLE = "CREATE TABLE t AS SELECT i, (hash(i) % 2 * 100 + hash(-i) % 5)::DOUBLE AS x FROM range({}) r(i)"


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(
    "source",
    [
        "FROM t WHERE i >= 2040",
        "SELECT i, i % 7 AS x FROM (SELECT unnest(range(9000)) AS i)",  # estimated at one row
        "SELECT i, i % 7 AS x FROM range(9000) r(i) WHERE i >= 2040",
        "FROM t WHERE i // 2048 % 2 = 0 OR i % 300 = 0",
    ],
)
def test_small_batches_keep_their_position(con, source, threads):
    con.execute(f"SET threads = {threads}; {CREATE_TABLE.format(9000)}; CREATE VIEW s AS {source}")
    expected = con.execute("SELECT i FROM s ORDER BY i").fetchall()
    assert con.execute("SELECT i FROM kmeans('s', k := 2, columns := 'x')").fetchall() == expected
    silhouettes = "cluster_silhouette('labeled', metric := 'manhattan', columns := 'x')"
    labeled = "SELECT i % 2 AS cluster, * FROM s"
    assert con.execute(f"WITH labeled AS ({labeled}) SELECT i FROM {silhouettes}").fetchall() == expected


@pytest.mark.in_process
@pytest.mark.parametrize("function", ["kmeans('s', k := 1, columns := 'x')", "cluster_predict('s', 'model')"])
def test_source_of_unknown_size_keeps_its_order(con, function):
    con.execute(f"SET threads = 8; {CREATE_TABLE.format(300_000)}")
    con.execute("CREATE TABLE model AS FROM cluster_model('t', method := 'kmeans', k := 1, columns := 'x')")
    batches = pa.Table.from_pandas(con.execute("FROM t").df()).to_batches(5000)
    con.register("s", pyarrow.dataset.dataset(batches))
    for _ in range(3):
        np.testing.assert_array_equal(con.execute(f"SELECT i FROM {function}").fetchnumpy()["i"], np.arange(300_000))


def test_row_numbers_are_source_positions_on_many_threads(con):
    con.execute(f"SET threads = 4; {CREATE_TABLE.format(400_000)}; CREATE VIEW s AS FROM t WHERE i % 5000 = 0")
    pairs = con.execute("FROM cluster_distances('s', metric := 'manhattan', columns := 'x', key := 'i')").df()
    assert len(pairs) == 80 * 79 // 2
    assert (pairs.key_a == (pairs.row_a - 1) * 5000).all()
    assert (pairs.key_b == (pairs.row_b - 1) * 5000).all()
    leaves = con.execute("FROM hclust_tree('s', columns := 'x', key := 'i') WHERE left_key IS NOT NULL").df()
    assert (leaves.left_key == leaves.left_node * 5000).all()


@pytest.mark.in_process
@pytest.mark.skipif(duckdb.__version__ < "2", reason="DuckDB 1.5 numbers the rows on one thread")
def test_batches_arrive_once_and_on_several_threads(con, monkeypatch):
    batches, feed_batch = [], Job.feed_batch

    def record_batch(job, batch, row_hashes):
        batches.append((threading.get_ident(), len(batch)))
        return feed_batch(job, batch, row_hashes)

    monkeypatch.setattr(Job, "feed_batch", record_batch)
    con.execute(f"SET threads = 4; {CREATE_TABLE.format(800_000)}")
    kept = con.execute("SELECT count(*) FROM kmeans('t', k := 2, columns := 'x') WHERE cluster = 1 AND x >= 0")
    assert kept.fetchall() == con.execute("SELECT greatest(countif(x < 50), countif(x > 50)) FROM t").fetchall()
    assert sum(size for _, size in batches) == 800_000
    assert len({thread for thread, _ in batches}) > 1


@pytest.mark.parametrize(
    "query",
    [
        "FROM range(2) o(z), LATERAL (WITH s AS (FROM t WHERE i % 2 = z) FROM kmeans('s', columns := 'x'))",
        "SELECT (WITH s AS (FROM t WHERE i % 2 = z) SELECT max(distance) FROM kmeans('s')) FROM range(2) o(z)",
        "SELECT (WITH s AS (FROM t WHERE i % 2 = z) SELECT max(cost) FROM cluster_model('s')) FROM range(2) o(z)",
        "SELECT (WITH s AS (FROM t WHERE i % 2 = z) SELECT max(cost) FROM cluster_sweep('s')) FROM range(2) o(z)",
        "SELECT (SELECT max(cluster) FROM kmeans('t', k := z)) FROM range(2, 4) o(z)",
    ],
)
def test_correlated_fit_is_refused(con, query):
    con.execute(CREATE_TABLE.format(100))
    with pytest.raises(duckdb.Error, match=r"a column of an outer query|LATERAL|correlated"):
        con.execute(query).fetchall()


def test_correlated_subquery_can_read_a_materialized_fit(con):
    con.execute(CREATE_TABLE.format(100))
    fit = "kmeans('t', k := 2, columns := 'x')"
    looked_up = con.execute(
        f"WITH f AS MATERIALIZED (FROM {fit}) SELECT o.i, (SELECT f.cluster FROM f WHERE f.i = o.i) FROM t o ORDER BY 1"
    )
    assert looked_up.fetchall() == con.execute(f"SELECT i, cluster FROM {fit}").fetchall()


@pytest.mark.parametrize("name", ["survey.csv", "it's {0}.csv", "SURVEY.CSV", "survey.csv.gz"])
def test_file_name_is_never_a_python_variable(con, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": [1, 2, 11, 12, 13]}).to_csv(name, index=False)
    con.register("csv", pd.DataFrame({"x": [0, 0, 1]}))
    assert con.execute("SELECT cluster FROM kmeans(?, k := 2)", [name]).fetchall() == [(2,), (2,), (1,), (1,), (1,)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_late_fraction_is_not_rounded(con, tmp_path, suffix):
    values, path = [*[index % 3 for index in range(21_000)], 0.4], tmp_path / f"late.{suffix}"
    lines = ["x", *map(str, values)] if suffix == "csv" else [f'{{"x": {value}}}' for value in values]
    path.write_text("\n".join(lines))
    assert con.execute("SELECT x FROM kmeans(?, k := 2)", [str(path)]).fetchall()[-1] == (0.4,)


def test_glob_takes_the_widest_type(con, tmp_path):
    pd.DataFrame({"x": np.array([1, 2], np.int32)}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [0.4, 11.5]}).to_parquet(tmp_path / "b.parquet")
    rows = con.execute("SELECT x FROM kmeans(?, k := 2)", [str(tmp_path / "*.parquet")]).fetchall()
    assert rows == [(1,), (2,), (0.4,), (11.5,)]


@pytest.mark.parametrize("name", ["wave.xlsx", "wave.xlsm", "wave.ods", "wave.sav", "wave.zsav", "wave.dta"])
def test_survey_file_names_the_import_command(con, name):
    with pytest.raises(duckdb.Error, match=f"{name} is a spreadsheet, SPSS or Stata file.*duckdb-cluster import"):
        con.execute(f"FROM kmeans('{name}')")
