"""What must hold whichever host offers the functions."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import duckdb_cluster
from duckdb_cluster.sql.catalog import FUNCTIONS
from duckdb_cluster.udfs.job_functions import count_open_jobs
from hosts.clients import CREATE_SURVEY_SQL, LABELS_SQL, LONG_FIT_SQL, ROOT, run_command, stringify_rows, wait_until


def fit_is_running():
    return any(thread.name.startswith("duckdb_cluster") for thread in threading.enumerate())


def test_same_labels(connect, database, expected_labels):
    assert stringify_rows(connect(database).execute(LABELS_SQL).fetchall()) == expected_labels


def test_full_names_on_every_connection_at_once(connect, database, expected_labels):
    con = connect(database)
    query = "SELECT 'kmedoids', id, cluster, is_medoid::INTEGER FROM duckdb_cluster.kmedoids('survey', k := 3)"
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda cursor: cursor.execute(query).fetchall(), [con.cursor() for _ in range(8)]))
    assert list(map(stringify_rows, answers)) == [[row for row in expected_labels if row[0] == "kmedoids"]] * 8


def test_columns_of_every_type_pass(con):
    con.execute("CREATE VIEW every AS SELECT row_number() OVER () % 2 AS x, * FROM test_all_types()")
    con.execute("CREATE TEMP VIEW result AS FROM kmeans('every', k := 2, columns := 'x')")
    assert con.execute("SELECT count(*), max(cluster) FROM result").fetchall() == [(3, 2)]
    described = con.execute("SELECT column_name FROM cluster_features('every')").fetchall()
    assert described == con.execute("SELECT column_name FROM (DESCRIBE every)").fetchall()


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("FROM kmeans('survey')", None),
        ("FROM kmeans('survey') LIMIT 1", None),
        ("FROM kmeans('survey', k := 0)", "k must be"),
        ("FROM kmeans('survey', columns := 'nope')", "nope"),
        ("WITH s AS (SELECT if(id < 2500, a, error('late')) AS a FROM survey) FROM kmeans('s')", "late"),
        ("SELECT if(id < 2500, cluster, error('after')) FROM kmeans('survey')", "after"),
    ],
)
@pytest.mark.in_process
def test_no_job_outlives_its_query(con, query, error):
    con.execute(CREATE_SURVEY_SQL)
    if error:
        with pytest.raises(duckdb.Error, match=error):
            con.execute(query).fetchall()
    else:
        assert con.execute(query).fetchall()
    wait_until(lambda: count_open_jobs() == 0 and not fit_is_running())


@pytest.mark.in_process
def test_no_job_outlives_an_interrupt(con):
    with ThreadPoolExecutor(1) as pool:
        query = pool.submit(lambda: con.execute(LONG_FIT_SQL).fetchall())
        try:
            wait_until(fit_is_running)
            assert count_open_jobs() == 1
        finally:
            con.interrupt()
        with pytest.raises(duckdb.InterruptException):
            query.result()
    wait_until(lambda: count_open_jobs() == 0 and not fit_is_running())
    assert con.execute("SELECT 1").fetchall() == [(1,)]


def press_ctrl_c_repeatedly(host):
    """Repeatedly, because DuckDB polls on the main thread or on a worker as it happens."""
    from conftest import connect_with_extension

    con = (duckdb_cluster.connect if host == "python" else connect_with_extension)(config={"threads": 4})
    con.execute(CREATE_SURVEY_SQL)

    def press():
        wait_until(fit_is_running)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    for _ in range(8):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
        threading.Thread(target=press).start()
        try:
            try:
                con.execute(LONG_FIT_SQL).fetchall()
                sys.exit("the fit ran to its end")
            except (duckdb.Error, RuntimeError) as error:
                assert "nterrupt" in str(error)
        except KeyboardInterrupt:
            pass
        assert con.execute("SELECT 1").fetchall() == [(1,)]
        wait_until(lambda: count_open_jobs() == 0 and not fit_is_running())
    print(con.execute("SELECT max(cluster) FROM kmeans('survey', k := 2)").fetchall())


@pytest.mark.in_process
def test_ctrl_c_stops_a_fit_in_python(host):
    script = f"from {__name__} import press_ctrl_c_repeatedly as press; press({host!r})"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT / "tests" / "integration")])}
    assert run_command(sys.executable, "-c", script, env=env).stdout.endswith("[(2,)]\n")


def test_functions_list_themselves(con):
    listed = con.execute("FROM cluster_functions()").fetchall()
    in_catalog = con.execute("""
        SELECT DISTINCT function_name, comment FROM duckdb_functions() WHERE database_name IN ('temp', 'duckdb_cluster')
    """).fetchall()
    assert sorted(row[:2] for row in listed) == sorted(in_catalog)
    assert len(listed) == len(FUNCTIONS)
    _, description, arguments, example = next(row for row in listed if row[0] == "kmedoids")
    assert "PAM" in description
    assert arguments.startswith("source, k := 3, metric := 'manhattan', ")
    assert example.startswith("FROM kmedoids(")
