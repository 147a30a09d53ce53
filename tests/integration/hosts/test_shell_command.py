"""`duckdb-cluster shell`, with each version of the duckdb-cli package."""

import json
import os

import pytest

from hosts.clients import CLI_COMMAND, LABELS_SQL, parse_csv_rows, run_command


@pytest.fixture
def run_shell_command(shell):
    environment = {**os.environ, "PYTHONPATH": str(shell.parents[1]), "DUCKDB_AGENT_MODE": "0"}
    return lambda *arguments, variables=(), **options: run_command(
        *CLI_COMMAND, "shell", *arguments, env=environment | dict(variables), **options
    )


def test_unqualified_names_work_without_install(run_shell_command, shell, database, expected_labels):
    original_content = database.read_bytes()
    process = run_shell_command(database, "-csv", "-c", LABELS_SQL)
    assert (parse_csv_rows(process.stdout), process.stderr) == (expected_labels, "")
    assert database.read_bytes() == original_content
    assert run_shell_command("-version").stdout == run_command(shell, "-version").stdout


def test_script_on_standard_input_with_use_statement(run_shell_command, database, expected_labels):
    script = f"ATTACH '{database}' (READ_ONLY); USE shop;\n.mode csv\n{LABELS_SQL};"
    assert parse_csv_rows(run_shell_command(stdin=script).stdout) == expected_labels


def test_output_mode_and_read_only_options(run_shell_command, database):
    query = "SELECT max(cluster) AS k FROM ward('survey', k := 4)"
    assert json.loads(run_shell_command("-readonly", database, "-json", "-c", query).stdout) == [{"k": 4}]


def test_cache_directory_with_special_characters(run_shell_command, tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path / 'O\'Brien "é" ;x')}
    process = run_shell_command("-csv", "-c", "SELECT count(*) > 5 FROM cluster_functions()", variables=variables)
    assert (parse_csv_rows(process.stdout), process.stderr) == ([["true"]], "")


def test_exit_codes(run_shell_command, database):
    process = run_shell_command(database, "-c", "FROM kmedoids('survey', k := 0)", check=False)
    assert process.returncode == 1
    assert "kmedoids: k must be" in process.stderr
    assert run_shell_command(stdin=".exit 7\n", check=False).returncode == 7
