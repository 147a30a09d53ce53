"""The Python host after a fork, and the kernel cache with concurrent processes or no writable directory."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb_cluster
from hosts.clients import run_command

FIT_SCRIPT = """
import duckdb_cluster
def run_fit():
    with duckdb_cluster.connect() as con:
        sql = "WITH t AS (SELECT unnest([1, 2, 3, 11, 12]) AS x) SELECT list(cluster) FROM kmedoids('t', k := 2)"
        return con.execute("SET enable_progress_bar = false; " + sql).fetchall()[0][0]
"""
EXPECTED_OUTPUT = "[1, 1, 1, 2, 2]\n"


def run_fit_with_cache(cache_directory):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    return run_command(sys.executable, "-B", "-c", FIT_SCRIPT + "print(run_fit())", env=environment)


def test_forked_child_fits_after_its_parent():
    script = """
import multiprocessing
run_fit()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.apply_async(run_fit).get(120))
print(run_fit())
"""
    assert run_command(sys.executable, "-c", FIT_SCRIPT + script).stdout == EXPECTED_OUTPUT * 2


def test_fit_after_the_main_thread_has_ended():
    script = """
import threading
from duckdb_cluster import connect
def fit_after_main_thread():
    threading.main_thread().join()
    sql = "WITH t AS (SELECT sqrt(i) AS x FROM range(300000) r(i)) SELECT count(cluster) FROM kmeans('t')"
    print(connect().execute("SET enable_progress_bar = false; " + sql).fetchall())
threading.Thread(target=fit_after_main_thread).start()
"""
    assert run_command(sys.executable, "-c", script).stdout == "[(300000,)]\n"


def test_concurrent_cache_writes_and_recovery_from_a_corrupt_file(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert [process.stdout for process in pool.map(run_fit_with_cache, [tmp_path] * 3)] == [EXPECTED_OUTPUT] * 3
    mtimes = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/*/*")}
    corrupt_file = min(mtimes)
    corrupt_file.write_bytes(corrupt_file.read_bytes()[:100])
    assert run_fit_with_cache(tmp_path).stdout == EXPECTED_OUTPUT
    assert corrupt_file.stat().st_size > 100
    assert [file for file in tmp_path.glob("*/*/*") if file.stat().st_mtime_ns != mtimes.get(file)] == [corrupt_file]


def test_fit_without_a_writable_cache_directory(tmp_path):
    """A path below a file cannot be written even by root."""
    (tmp_path / "file").touch()
    package = Path(duckdb_cluster.__file__).parent
    original_files = set(package.rglob("*"))
    process = run_fit_with_cache(tmp_path / "file" / "cache")
    assert (process.stdout, process.stderr) == (EXPECTED_OUTPUT, "")
    assert set(package.rglob("*")) == original_files
