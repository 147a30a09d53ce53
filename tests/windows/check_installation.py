"""Runs the README's query on Windows in the Python host, `duckdb-cluster shell` and `LOAD cluster`."""

import io
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from csv import DictReader
from pathlib import Path

import duckdb
import psutil

import duckdb_cluster
from duckdb_cluster.cli.shell import find_shell
from duckdb_cluster.runtime.limits import get_physical_memory_size

COMMAND = [sys.executable, "-m", "duckdb_cluster"]
WORKER_MODULE = "duckdb_cluster.udfs.extension.worker"
SURVEY_SCRIPT = Path(__file__).parents[2] / "examples" / "survey.py"
QUERY = "SELECT * FROM kmedoids('survey.csv', k := 3, metric := 'manhattan')"
LOAD = "SET extension_directories = ['extensions']; LOAD cluster; SET search_path = 'main,duckdb_cluster.main';"


def run_command(*command):
    process = subprocess.run(command, input="", capture_output=True, encoding="utf-8", timeout=900)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def parse_results(text):
    rows = DictReader(io.StringIO(text))
    return [(int(row["cluster"]), row["is_medoid"] == "true", float(row["distance"] or "inf")) for row in rows]


def fetch_results(connection):
    return connection.execute(f"SELECT cluster, is_medoid, coalesce(distance, 'inf') FROM ({QUERY})").fetchall()


def find_workers():
    return [process for process in psutil.process_iter(["cmdline"]) if WORKER_MODULE in (process.info["cmdline"] or [])]


def check_installation():
    run_command(sys.executable, SURVEY_SCRIPT)
    with duckdb_cluster.connect() as connection:
        expected = fetch_results(connection)
    assert {row[0] for row in expected} == {1, 2, 3}
    assert get_physical_memory_size() == psutil.virtual_memory().total
    print(f"Python host: {len(expected)} rows", flush=True)

    assert parse_results(run_command(*COMMAND, "shell", "-csv", "-nullvalue", "", "-c", QUERY)) == expected
    process = subprocess.run([*COMMAND, "shell"], input=b".exit 7\n", capture_output=True)
    assert process.returncode == 7, process
    print("duckdb-cluster shell: same result, and the shell's exit code", flush=True)

    run_command(*COMMAND, "install", "--only", "extension", "--extension-directory", "extensions")
    output = run_command(find_shell(), "-unsigned", "-csv", "-nullvalue", "", "-c", LOAD + QUERY)
    assert parse_results(output) == expected
    assert psutil.wait_procs(find_workers(), timeout=30)[1] == []
    print("LOAD cluster in duckdb.exe: same result, and no worker remains", flush=True)

    with duckdb.connect(config={"allow_unsigned_extensions": True}) as connection:
        connection.execute(LOAD)
        cursors = [connection.cursor().execute("SET search_path = 'main,duckdb_cluster.main'") for _ in range(4)]
        with ThreadPoolExecutor(len(cursors)) as pool:
            assert list(pool.map(fetch_results, cursors)) == [expected] * len(cursors)
        run_command(*COMMAND, "install", "--only", "extension", "--extension-directory", "extensions")
        workers = find_workers()
        assert workers
        max(workers, key=lambda worker: len(worker.parents())).kill()  # the interpreter, not the venv launcher
        assert psutil.wait_procs(workers, timeout=30)[1] == []
        assert fetch_results(connection) == expected
    print("LOAD cluster in Python: concurrent queries, reinstall while loaded, and worker restart", flush=True)


if __name__ == "__main__":
    assert sys.platform == "win32"
    # Windows cannot delete the extension file while this process has it loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, chdir(directory):
        check_installation()
