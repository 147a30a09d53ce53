import contextlib
import os
from pathlib import Path

import duckdb
import pytest
from connection_cache import ConnectionCache

import duckdb_cluster
from duckdb_cluster.udfs.extension.library import get_extension_path


def pytest_addoption(parser):
    parser.addoption(
        "--host",
        choices=["python", "extension"],
        default="python",
        help="the host that provides the functions to the `con` and `connect` fixtures",
    )


def pytest_configure():
    # Subprocesses keep using this kernel cache when a test changes HOME or XDG_CACHE_HOME.
    os.environ.setdefault("NUMBA_CACHE_DIR", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))


def pytest_report_header(config):
    return f"DuckDB {duckdb.__version__}, {config.getoption('--host')} host"


def pytest_runtest_setup(item):
    host = getattr(item, "callspec", None) and item.callspec.params.get("host")
    if item.get_closest_marker("in_process") and (host or item.config.getoption("--host")) == "extension":
        pytest.skip("the extension runs the functions in another process")


def connect_with_extension(database=":memory:", *, config=None, **options):
    connection = duckdb.connect(str(database), config={"allow_unsigned_extensions": True, **(config or {})}, **options)
    connection.load_extension(str(get_extension_path()))
    connection.execute("SET search_path = 'main,duckdb_cluster.main'").fetchall()
    return connection


def get_connect_function(host):
    return duckdb_cluster.connect if host == "python" else connect_with_extension


@pytest.fixture
def host(request):
    return request.config.getoption("--host")


@pytest.fixture
def connect(host):
    """A function that opens a new connection with unqualified function names. Teardown closes the connections."""
    with contextlib.ExitStack() as stack:
        yield lambda database=":memory:", **options: stack.enter_context(
            get_connect_function(host)(database, **options)
        )


@pytest.fixture(scope="session")
def connection_cache(pytestconfig):
    with contextlib.closing(ConnectionCache(get_connect_function(pytestconfig.getoption("--host")))) as cache:
        yield cache


@pytest.fixture
def con(connection_cache):
    """A connection to an empty in-memory database, with default settings and unqualified function names."""
    with connection_cache.borrow_connection() as connection:
        yield connection


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes `map_blocks` split even small inputs into blocks of 32. It has no effect on the extension's worker."""
    monkeypatch.setattr("duckdb_cluster.runtime.execution._MIN_BLOCK_COST", 1)
