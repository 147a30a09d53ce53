import os

import duckdb
import pytest

import duckdb_cluster
from hosts.clients import CLI_COMMAND, CREATE_SURVEY_SQL, LABELS_SQL, get_client_path, run_command, stringify_rows


@pytest.fixture(params=["python", "extension"])
def host(request):
    """In this directory, tests that use `con` or `connect` run on both hosts, regardless of --host."""
    return request.param


@pytest.fixture
def con(connect):
    """A new connection, not the cached one: these tests cover registration and shutdown."""
    return connect()


@pytest.fixture(scope="session")
def expected_labels():
    """The Python host's result for LABELS_SQL, as strings."""
    with duckdb_cluster.connect() as connection:
        connection.execute(CREATE_SURVEY_SQL)
        rows = connection.execute(LABELS_SQL).fetchall()
    assert len(rows) == 4 * 3000
    assert len({(method, cluster) for method, _, cluster, _ in rows}) == 3 + 4 + 5 + 4
    return stringify_rows(rows)


@pytest.fixture
def database(tmp_path):
    """The path of a database that contains the survey table. It is the only file in its directory."""
    path = tmp_path / "data" / "shop.duckdb"
    path.parent.mkdir()
    with duckdb.connect(path, config={"storage_compatibility_version": "v1.0.0"}) as connection:
        connection.execute(CREATE_SURVEY_SQL)
    return path


@pytest.fixture(scope="session")
def installed_env(tmp_path_factory):
    """The environment variables of a new user who has run `duckdb-cluster install`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env |= {"HOME": str(tmp_path_factory.mktemp("home")), "DUCKDB_AGENT_MODE": "0"}
    run_command(*CLI_COMMAND, "install", "--only", "extension", env=env)
    return env


@pytest.fixture(params=[pytest.param(version, marks=pytest.mark.client) for version in ("1.5.6", "2.0.1")])
def shell(request):
    """The path of the stock `duckdb` executable, for each supported version."""
    executable = get_client_path(f"shell-{request.param}/duckdb_cli/duckdb")
    assert run_command(executable, "-version").stdout.startswith(f"v{request.param} ")
    return executable
