"""`register_engine` with duckdb-engine."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

import duckdb_cluster
from duckdb_cluster.errors import ClusterError
from hosts.clients import LABELS_SQL, TIMEOUT_SECONDS, run_command, stringify_rows


def fetch_labels(connection):
    return stringify_rows(connection.exec_driver_sql(LABELS_SQL))


@pytest.mark.parametrize("read_only", [False, True])
def test_pooled_connections_match_python_host(database, expected_labels, read_only):
    engine = sqlalchemy.create_engine(f"duckdb:///{database}", pool_size=4, connect_args={"read_only": read_only})
    engine.connect().close()  # This connection enters the pool before registration.
    assert duckdb_cluster.register_engine(engine) is engine
    checkout_barrier = threading.Barrier(4, timeout=TIMEOUT_SECONDS)

    def fetch_labels_concurrently(_):
        with engine.connect() as connection:
            checkout_barrier.wait()
            return fetch_labels(connection)

    original_bytes = database.read_bytes()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fetch_labels_concurrently, range(8))) == [expected_labels] * 8
    engine.dispose()  # Closes the database, so the next connection opens a new instance.
    with engine.connect() as connection:
        assert fetch_labels(connection) == expected_labels
        connection.invalidate()
    with engine.connect() as connection:
        assert fetch_labels(connection) == expected_labels
    engine.dispose()
    assert database.read_bytes() == original_bytes


def test_registration_without_engine_covers_only_duckdb_engines(database):
    script = f"""
import duckdb_cluster, sqlalchemy
duckdb_cluster.register_engine()
for url, query in [("duckdb:///{database}", "SELECT max(cluster) FROM ward('survey')"), ("sqlite://", "SELECT 1")] * 2:
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        print(connection.exec_driver_sql(query).scalar())
"""
    assert run_command(sys.executable, "-c", script).stdout.split() == ["3", "1", "3", "1"]


def test_other_dialect_is_rejected():
    with pytest.raises(ClusterError, match="engine must use the duckdb dialect, not sqlite"):
        duckdb_cluster.register_engine(sqlalchemy.create_engine("sqlite://"))
