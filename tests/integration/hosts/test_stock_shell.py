"""`LOAD cluster` in the stock `duckdb` executable."""

import signal
import subprocess
import time

import duckdb
import pexpect
import pytest

import duckdb_cluster
from hosts.clients import (
    LABELS_SQL,
    LOAD_SQL,
    LONG_FIT_SQL,
    TIMEOUT_SECONDS,
    parse_csv_rows,
    read_code_block,
    run_command,
    wait_until,
)

PROMPT = " D "


@pytest.fixture
def run_shell(shell, installed_env):
    """A function that runs the shell with unsigned extensions allowed and CSV output."""
    return lambda *arguments, env=installed_env, **options: run_command(
        shell, "-unsigned", "-csv", *arguments, env=env, **options
    )


def test_labels_match_python_host_and_database_is_unmodified(run_shell, database, expected_labels):
    original_bytes = database.read_bytes()
    process = run_shell(database, "-c", LOAD_SQL + LABELS_SQL)
    assert (parse_csv_rows(process.stdout), process.stderr) == (expected_labels, "")
    assert database.read_bytes() == original_bytes
    assert list(database.parent.iterdir()) == [database]


def test_repeated_load_on_read_only_database(run_shell, database, expected_labels):
    process = run_shell("-readonly", database, "-c", LOAD_SQL + LOAD_SQL + LABELS_SQL)
    assert parse_csv_rows(process.stdout) == expected_labels


def test_writes_are_checkpointed_on_exit(run_shell, database):
    run_shell(database, "-c", LOAD_SQL + "CREATE TABLE segments AS FROM kmeans('survey')")
    assert list(database.parent.iterdir()) == [database]
    assert parse_csv_rows(run_shell(database, "-c", "SELECT count(*) FROM segments").stdout) == [["3000"]]


def test_views_created_by_python_host_are_readable(run_shell, database, expected_labels):
    with duckdb_cluster.connect(database) as connection:
        connection.execute(f"CREATE VIEW unqualified_call AS {LABELS_SQL}")
        connection.execute("CREATE VIEW qualified_call AS FROM duckdb_cluster.kmedoids('survey', k := 3)")
    process = run_shell("-readonly", database, "-c", LOAD_SQL + "FROM unqualified_call")
    assert parse_csv_rows(process.stdout) == expected_labels
    process = run_shell("-readonly", database, "-c", "LOAD cluster; SELECT id, cluster FROM qualified_call")
    assert parse_csv_rows(process.stdout) == [row[1:3] for row in expected_labels if row[0] == "kmedoids"]


def test_load_into_second_database_in_same_process(run_shell, database, expected_labels):
    script = f"LOAD cluster;\n.open '{database}'\n{LOAD_SQL}{LABELS_SQL};"
    assert parse_csv_rows(run_shell(stdin=script).stdout) == expected_labels


@pytest.mark.parametrize("page_name", ["extension.md", "bi-tools.md"])
def test_documented_statements_enable_unqualified_names(run_shell, database, page_name):
    script = read_code_block(page_name, "sql") + "SELECT max(cluster) FROM ward('survey', k := 4);"
    assert parse_csv_rows(run_shell(database, stdin=script).stdout)[-1] == ["4"]


def test_error_message_has_no_traceback(run_shell, database):
    process = run_shell(database, "-c", LOAD_SQL + "FROM kmeans('survey', k := 0)", check=False)
    assert process.returncode == 1
    assert process.stderr.startswith("Invalid Input Error: kmeans: k must be an integer")


def test_database_named_duckdb_cluster_is_unmodified(run_shell, tmp_path):
    path = tmp_path / "duckdb_cluster.duckdb"
    duckdb.connect(path, config={"storage_compatibility_version": "v1.0.0"}).close()
    original_bytes = path.read_bytes()
    assert "Rename your file" in run_shell(path, "-c", "LOAD cluster", check=False).stderr
    assert path.read_bytes() == original_bytes


def test_python_environment_variables_are_ignored(run_shell, installed_env, database, expected_labels, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit(9)")
    env = {**installed_env, "PYTHONHOME": "/nowhere", "PYTHONPATH": str(tmp_path), "PATH": "", "LC_ALL": "C"}
    process = run_shell(database, "-c", LOAD_SQL + LABELS_SQL, env=env, cwd=tmp_path)
    assert parse_csv_rows(process.stdout) == expected_labels


@pytest.mark.parametrize("compiled_kernel_count", [1, 2, 3])
def test_sigint_during_compilation_exits_cleanly(shell, installed_env, tmp_path, compiled_kernel_count):
    env = {**installed_env, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [shell, "-unsigned", "-c", LOAD_SQL + LONG_FIT_SQL]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*/*/*.*"))) >= compiled_kernel_count)
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=TIMEOUT_SECONDS)[1], process.returncode) == (b"", 1)
        finally:
            process.kill()


def test_ctrl_c_cancels_fit_and_keeps_shell_running(shell, installed_env, database):
    arguments = ["-unsigned", "-list", str(database), "-cmd", LOAD_SQL]
    env = {**installed_env, "TERM": "dumb"}
    with pexpect.spawn(str(shell), arguments, env=env, timeout=TIMEOUT_SECONDS) as terminal:
        terminal.expect_exact(PROMPT)
        terminal.sendline(" ".join(LONG_FIT_SQL.split()) + ";")
        terminal.expect_exact("kmeans: ")  # The progress line.
        terminal.sendintr()
        terminal.expect_exact(PROMPT)
        terminal.sendline("SELECT 'found ' || max(cluster) FROM kmeans('survey', k := 2);")
        terminal.expect_exact("found 2")
        terminal.sendline(".exit")
        terminal.expect(pexpect.EOF)
    assert terminal.signalstatus is None
