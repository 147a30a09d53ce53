"""`LOAD cluster` in DuckDB's Node.js client."""

import json
from pathlib import Path

import pytest

from hosts.clients import LABELS_SQL, get_client_path, run_command

pytestmark = pytest.mark.client


def test_concurrent_connections_match_python_host(installed_env, database, expected_labels):
    env = {**installed_env, "NODE_PATH": str(get_client_path("node/node_modules"))}
    original_bytes = database.read_bytes()
    process = run_command("node", Path(__file__).with_name("node_client.cjs"), database, *[LABELS_SQL] * 3, env=env)
    assert json.loads(process.stdout) == [expected_labels] * 3
    assert database.read_bytes() == original_bytes
    assert list(database.parent.iterdir()) == [database]
