"""`LOAD cluster` in Harlequin: its terminal interface, and its `hsql` command."""

import pexpect
import pytest

from hosts.clients import LABELS_SQL, TIMEOUT_SECONDS, get_client_path, parse_csv_rows, read_code_block, run_command

pytestmark = pytest.mark.client

CTRL_J, CTRL_Q = "\n", "\x11"
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"


@pytest.fixture
def arguments(database, tmp_path):
    """The documented command-line arguments, with the documented initialization script."""
    init_path = tmp_path / "cluster_init.sql"
    init_path.write_text(read_code_block("bi-tools.md", "sql"))
    return ["--allow-unsigned-extensions", "--init-path", str(init_path), str(database)]


def test_hsql_matches_python_host(installed_env, arguments, expected_labels):
    hsql = get_client_path("harlequin/bin/hsql")
    process = run_command(hsql, *arguments, "--csv", "--limit", "20000", "-c", LABELS_SQL, env=installed_env)
    assert parse_csv_rows(process.stdout) == expected_labels


def test_terminal_interface_displays_result(installed_env, arguments, expected_labels, tmp_path):
    medoid_ids = [row[1] for row in expected_labels if row[0] == "kmedoids" and row[3] == "1"]
    query = "SELECT string_agg(id, '/' ORDER BY id) FROM kmedoids('survey', k := 3) WHERE is_medoid"
    with pexpect.spawn(
        str(get_client_path("harlequin/bin/harlequin")),
        arguments,
        env={**installed_env, "TERM": "xterm-256color"},
        cwd=tmp_path,
        dimensions=(40, 160),
        timeout=TIMEOUT_SECONDS,
    ) as terminal:
        terminal.expect_exact("shop")  # The data catalog lists the database once it is connected.
        terminal.send(PASTE_START + query + PASTE_END)
        terminal.expect_exact("is_medoid")
        terminal.send(CTRL_J)
        terminal.expect_exact("/".join(medoid_ids))
        terminal.send(CTRL_Q)
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
