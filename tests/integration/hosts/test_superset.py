"""`LOAD cluster` in an Apache Superset server on loopback, through the API that SQL Lab calls."""

import contextlib
import http.client
import json
import secrets
import socket
import subprocess

import pytest

from hosts.clients import get_client_path, read_code_block, run_command, stringify_rows, wait_until

pytestmark = [pytest.mark.client, pytest.mark.superset]

LOOPBACK = "127.0.0.1"


class SupersetApi:
    def __init__(self, port, password):
        self._port = port
        self._headers = {"Content-Type": "application/json"}
        _, response = self.post("security/login", username="admin", password=password, provider="db")
        self._headers["Authorization"] = f"Bearer {response['access_token']}"

    def post(self, path, **payload):
        """Return the response's status code and JSON body."""
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self._port, timeout=300)) as connection:
            connection.request("POST", f"/api/v1/{path}", json.dumps(payload), self._headers)
            response = connection.getresponse()
            return response.status, json.load(response)


def find_free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


@pytest.fixture
def superset_api(installed_env, tmp_path):
    superset = get_client_path("superset/bin/superset")
    config_path = tmp_path / "superset_config.py"
    config_path.write_text(f"SECRET_KEY = {secrets.token_hex(32)!r}\nWTF_CSRF_ENABLED = False\n")
    env = {
        **installed_env,
        "SUPERSET_HOME": str(tmp_path),
        "SUPERSET_CONFIG_PATH": str(config_path),
        "SCARF_ANALYTICS": "false",
    }
    password, port = secrets.token_hex(), find_free_port()
    account = ["--username=admin", "--firstname=Test", "--lastname=Admin", "--email=admin@example.com"]
    run_command(superset, "db", "upgrade", env=env)
    run_command(superset, "fab", "create-admin", *account, f"--password={password}", env=env)
    run_command(superset, "init", env=env)
    with subprocess.Popen([superset, "run", "--host", LOOPBACK, "--port", str(port)], env=env) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            yield SupersetApi(port, password)
        finally:
            server.terminate()


def test_sql_lab_matches_python_host(superset_api, database, expected_labels):
    status, response = superset_api.post(
        "database/",
        database_name="shop",
        sqlalchemy_uri=f"duckdb:///{database}",
        extra=json.dumps({"engine_params": json.loads(read_code_block("bi-tools.md", "json"))}),
    )
    assert status == 201, response
    database_id = response["id"]

    def run_kmedoids(k):
        columns = "'kmedoids' AS method, id, cluster, is_medoid::INTEGER AS is_medoid"
        sql = f"SELECT {columns} FROM duckdb_cluster.kmedoids('survey', k := {k}) ORDER BY id"
        return superset_api.post("sqllab/execute/", database_id=database_id, sql=sql, schema="main", queryLimit=10_000)

    status, response = run_kmedoids(k=0)
    assert status >= 400
    assert "kmedoids: k must be" in json.dumps(response)

    status, response = run_kmedoids(k=3)
    assert status == 200, response
    expected = [row for row in expected_labels if row[0] == "kmedoids"]
    assert stringify_rows(row.values() for row in response["data"]) == expected
