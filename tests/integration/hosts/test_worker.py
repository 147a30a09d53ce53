"""The extension's shim and worker process: transport, concurrency, failures and lifecycle."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import _duckdb
import duckdb
import psutil
import pytest

from duckdb_cluster.udfs.arrow_types import normalize_array
from hosts.clients import CREATE_SURVEY_SQL, LONG_FIT_SQL, run_command, wait_until
from hosts.instrumented_worker import BARRIER_PARTY_COUNT, create_nested_value, write_instrumented_extension

SMALL_FIT = "WITH t AS (SELECT unnest([1, 2, 3, 11, 12]) AS x) SELECT list(cluster) FROM kmedoids('t', k := 2)"
SMALL_FIT_RESULT = [([1, 1, 1, 2, 2],)]
# The start of a script that runs as a separate host process. Its argument is the extension's path.
HOST_PRELUDE = """
import os, signal, sys, threading, time
import duckdb, psutil

def connect():
    con = duckdb.connect(config={"allow_unsigned_extensions": True, "threads": 4})
    con.load_extension(sys.argv[1])
    con.execute("SET search_path = 'main,duckdb_cluster.main'; SET enable_progress_bar = false")
    return con

def call(con, name):
    return con.execute(f"SELECT __cluster_test_{name}(0)").fetchall()[0][0]
"""


@pytest.fixture(scope="module")
def extension_path(tmp_path_factory):
    return write_instrumented_extension(tmp_path_factory.mktemp("extension"))


@pytest.fixture
def con(extension_path):
    with duckdb.connect(config={"allow_unsigned_extensions": True}) as connection:
        connection.load_extension(str(extension_path))
        connection.execute("SET search_path = 'main,duckdb_cluster.main'")
        yield connection


def call(con, name, argument=0):
    """Call a test function on a new cursor."""
    with con.cursor() as cursor:
        return cursor.execute(f"SELECT __cluster_test_{name}({argument!r})").fetchall()[0][0]


def is_idle(con):
    return call(con, "job_count") == call(con, "job_thread_count") == 0


def create_host_command(extension_path, script):
    return [sys.executable, "-c", HOST_PRELUDE + textwrap.dedent(script), extension_path]


def kill_worker(con):
    pid = call(con, "pid")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(pid))  # a zombie would still exist


def test_arguments_of_every_type_equal_the_python_clients_arrow_export(con):
    con.execute("CREATE TABLE t AS FROM test_all_types()")
    for name, sql_type, *_ in con.execute("DESCRIBE t").fetchall():
        if "VARIANT" in sql_type:
            continue  # has no Arrow type in DuckDB 1.5
        for expression in f'"{name}"', f'{{a: ["{name}"], b: NULL::INTEGER}}':
            values = normalize_array(con.sql(f"SELECT {expression} FROM t").to_arrow_table().column(0).chunk(0))
            expected = [(f"{values.type} {values[index : index + 1]}",) for index in range(len(values))]
            assert con.execute(f"SELECT __cluster_test_describe({expression}) FROM t").fetchall() == expected


def test_sliced_nested_results_with_nulls(con):
    rows = con.execute("SELECT __cluster_test_nested(i) FROM range(5000) r(i)").fetchall()
    assert rows == [(create_nested_value(index),) for index in range(5000)]


def test_argument_larger_than_the_socket_buffer(con):
    query = "SELECT contains(__cluster_test_describe([repeat('x', 9_000_000), 'last']), 'last')"
    assert con.execute(query).fetchall() == [(True,)]


def test_geoparquet_source_with_a_crs(con, tmp_path):
    path = tmp_path / "stores.parquet"
    con.execute(f"""
        COPY (
            SELECT x, format('POINT({{}} 1)', x)::GEOMETRY('OGC:CRS84') AS location FROM unnest([1, 2, 3, 11, 12]) t(x)
        ) TO '{path}'
    """)
    rows = con.execute(f"SELECT typeof(location), cluster FROM kmedoids('{path}', k := 2)").fetchall()
    assert rows == [("GEOMETRY('OGC:CRS84')", cluster) for cluster in (1, 1, 1, 2, 2)]


def test_calls_run_concurrently(con):
    with ThreadPoolExecutor(BARRIER_PARTY_COUNT) as pool:
        arrival_indices = pool.map(lambda _: call(con, "barrier"), range(BARRIER_PARTY_COUNT))
        assert sorted(arrival_indices) == list(range(BARRIER_PARTY_COUNT))


def test_more_concurrent_calls_than_channels(con):
    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(lambda _: call(con, "sleep", 0.05), range(80))) == [0] * 80


def test_resource_lives_until_the_query_ends(con):
    query = "SELECT __cluster_test_resource_count(__cluster_test_open(0))"
    assert con.execute(query).fetchall() == [(1,)]
    assert call(con, "resource_count") == 0


def test_python_exception_keeps_the_worker(con):
    pid = call(con, "pid")
    with pytest.raises(duckdb.Error, match=r"(?s)internal error.*ZeroDivisionError"):
        call(con, "divide")
    with pytest.raises(duckdb.Error, match="returned 0 values for 1 rows"):
        call(con, "short")
    assert call(con, "pid") == pid


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("FROM kmeans('survey')", None),
        ("FROM kmeans('survey') LIMIT 1", None),
        ("WITH m AS (FROM cluster_model('survey')) FROM cluster_predict('survey', 'm') LIMIT 1", None),
        ("FROM kmeans('survey', k := 0)", "k must be"),
        ("FROM kmeans('survey', columns := 'nope')", "nope"),
        ("WITH s AS (SELECT if(id < 2500, a, error('late')) AS a FROM survey) FROM kmeans('s')", "late"),
        ("SELECT if(id < 2500, cluster, error('after')) FROM kmeans('survey')", "after"),
    ],
)
def test_job_ends_with_its_query(con, query, error):
    con.execute(CREATE_SURVEY_SQL)
    if error:
        with pytest.raises(duckdb.Error, match=error):
            con.execute(query).fetchall()
    else:
        assert con.execute(query).fetchall()
    wait_until(lambda: is_idle(con))


def test_interrupt_cancels_the_job(con):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: con.execute(LONG_FIT_SQL).fetchall())
        try:
            wait_until(lambda: call(con, "job_thread_count"))
            assert call(con, "job_count") == 1
        finally:
            con.interrupt()
        with pytest.raises(duckdb.InterruptException):
            future.result()
    wait_until(lambda: is_idle(con))


def test_worker_killed_during_a_fit(con):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: con.execute(LONG_FIT_SQL).fetchall())
        try:
            wait_until(lambda: call(con, "job_thread_count"))
        finally:
            kill_worker(con)
        with pytest.raises(duckdb.Error, match="the worker process terminated"):
            future.result()
    assert con.execute(SMALL_FIT).fetchall() == SMALL_FIT_RESULT


def test_worker_exit_reports_its_code(con):
    with pytest.raises(duckdb.Error, match=r"the worker process terminated \(exit code 7\)"):
        call(con, "exit", 7)
    assert call(con, "divide", 1) == 1


def test_model_of_a_killed_worker_never_matches_a_new_model(con):
    """Each streaming query holds the first model that its worker opened."""
    con.execute("""
        CREATE TABLE t AS SELECT i % 100 AS x FROM range(3_000_000) r(i);
        CREATE VIEW small AS FROM t LIMIT 100;
        CREATE TABLE model AS FROM cluster_model('small', k := 2);
    """)
    query = "SELECT cluster FROM duckdb_cluster.cluster_predict('t', 'model')"
    kill_worker(con)
    with con.cursor() as old_cursor, con.cursor() as new_cursor:
        assert old_cursor.execute(query).fetchone()
        kill_worker(con)
        assert new_cursor.execute(query).fetchone()
        with pytest.raises(duckdb.Error, match="the worker process terminated"):
            old_cursor.fetchall()


def test_replacement_worker_without_a_registered_function(tmp_path):
    with duckdb.connect(config={"allow_unsigned_extensions": True}) as con:
        con.load_extension(str(write_instrumented_extension(tmp_path)))
        (tmp_path / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        kill_worker(con)
        with pytest.raises(duckdb.Error, match="the package version changed after LOAD"):
            call(con, "pid")


def test_well_formed_injected_reply_is_accepted(con):
    assert call(con, "fault", "none") == ["a"]


@pytest.mark.parametrize(
    "fault",
    [
        *("row_count", "short_offsets", "short_child", "negative_offset", "short_text", "size_past_end"),
        *("missing_field", "extra_field", "message_type", "payload_size", "unterminated_error"),
    ],
)
def test_malformed_reply_stops_the_worker(con, fault):
    pid = call(con, "pid")
    with pytest.raises(duckdb.Error, match="malformed reply"):
        call(con, "fault", fault)
    assert not psutil.pid_exists(pid)


def test_concurrent_first_loads_start_one_isolated_worker(extension_path, tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        leaked_file = open("host.txt", "w")
        os.dup2(leaked_file.fileno(), 100)  # inheritable
        with ThreadPoolExecutor(6) as pool:
            pids = set(pool.map(lambda _: call(connect(), "pid"), range(6)))
        (worker,) = psutil.Process().children(recursive=True)
        assert pids == {worker.pid}
        assert worker.open_files() == []
        assert worker.net_connections("inet") == []
        assert worker.num_fds() == 3 + 16
        print(worker.pid)
    """
    worker_pid = int(run_command(*create_host_command(extension_path, script), cwd=tmp_path).stdout)
    assert not psutil.pid_exists(worker_pid)  # the host reaped it on exit


def test_forked_child_has_its_own_worker_and_a_killed_host_leaves_none(extension_path):
    script = """
        con = connect()
        parent_worker_pid = call(con, "pid")
        if os.fork() == 0:
            print(parent_worker_pid, call(connect(), "pid"), flush=True)
            sys.stdin.read()
            os._exit(0)
        signal.sigwait([signal.SIGUSR1])
    """
    command = create_host_command(extension_path, script)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        try:
            parent_worker, child_worker = (psutil.Process(int(pid)) for pid in host.stdout.readline().split())
            assert parent_worker.ppid() == host.pid != child_worker.ppid()
        finally:
            host.kill()
        wait_until(lambda: has_exited(parent_worker))  # although the forked child still runs
        assert not has_exited(child_worker)
    wait_until(lambda: has_exited(child_worker))


def has_exited(process):
    """An orphan stays a zombie until PID 1 reaps it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_cancels_a_fit_in_the_python_client(extension_path):
    """Repeated, because the polling call runs on either the main thread or a DuckDB thread."""
    script = f"""
        os.setpgid(0, 0)
        con = connect()
        os.kill(pid := call(con, "pid"), signal.SIGKILL)  # a replacement worker must handle Ctrl-C too
        while psutil.pid_exists(pid):
            time.sleep(0.01)
        pid, cursor = call(con, "pid"), con.cursor()

        def press_ctrl_c():
            while not call(cursor, "job_thread_count"):
                time.sleep(0.01)
            os.killpg(0, signal.SIGINT)  # as a terminal or Jupyter does

        for _ in range(4):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            (thread := threading.Thread(target=press_ctrl_c)).start()
            try:
                try:
                    con.execute({LONG_FIT_SQL!r}).fetchall()
                    sys.exit("the fit was not cancelled")
                except (duckdb.Error, RuntimeError) as error:
                    assert "nterrupt" in str(error), error
            except KeyboardInterrupt:
                pass
            thread.join()
            assert call(con, "pid") == pid
            while call(con, "job_count") or call(con, "job_thread_count"):
                time.sleep(0.01)
        print("done")
    """
    assert run_command(*create_host_command(extension_path, script)).stdout == "done\n"


def test_two_duckdb_libraries_share_one_worker(extension_path, tmp_path):
    """A copy of the Python client's binary is a second library, which exports DuckDB's C API."""
    shutil.copy(_duckdb.__file__, tmp_path / "second.so")
    script = """
        from ctypes import CDLL, byref, c_char_p, c_uint64, c_void_p
        con = connect()
        library, config, database, connection = CDLL("./second.so"), c_void_p(), c_void_p(), c_void_p()
        library.duckdb_result_error.restype = c_char_p
        library.duckdb_create_config(byref(config))
        library.duckdb_set_config(config, b"allow_unsigned_extensions", b"true")
        assert library.duckdb_open_ext(None, byref(database), config, None) == 0
        assert library.duckdb_connect(database, byref(connection)) == 0
        result = (c_uint64 * 6)()
        sql = f"LOAD '{sys.argv[1]}'; SELECT error(__cluster_test_pid({{a: ['text']}})::VARCHAR)"
        library.duckdb_query(connection, sql.encode(), result)
        print(library.duckdb_result_error(result).decode())
        print(f"Invalid Input Error: {call(con, 'pid')}")
    """
    second_output, first_output = run_command(
        *create_host_command(extension_path, script), cwd=tmp_path
    ).stdout.splitlines()
    assert second_output == first_output
