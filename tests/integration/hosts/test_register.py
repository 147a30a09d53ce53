import duckdb
import pytest

import duckdb_cluster
from duckdb_cluster.errors import ClusterError
from hosts.clients import CREATE_SURVEY_SQL, LABELS_SQL, stringify_rows


def query_labels(connection):
    return stringify_rows(connection.execute(LABELS_SQL).fetchall())


def test_register_is_idempotent(database, expected_labels):
    with duckdb.connect(database) as connection:
        assert duckdb_cluster.register(connection) is connection
        assert query_labels(connection) == expected_labels
        assert query_labels(duckdb_cluster.register(connection)) == expected_labels


def test_functions_outlive_the_registering_cursor(database, expected_labels):
    with duckdb.connect(database) as connection:
        with connection.cursor() as first:
            assert query_labels(duckdb_cluster.register(first)) == expected_labels
        del first
        assert query_labels(duckdb_cluster.register(connection.cursor())) == expected_labels


def test_read_only_file(database, expected_labels):
    with duckdb_cluster.connect(database, read_only=True) as connection:
        assert query_labels(connection) == expected_labels


def test_register_leaves_the_file_unchanged(database):
    before = database.read_bytes()
    with duckdb_cluster.connect(database) as connection:
        query_labels(connection)
        assert connection.execute("SHOW DATABASES").fetchall() == [("shop",)]
    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def test_open_transaction_keeps_its_rows(expected_labels):
    with duckdb.connect() as connection:
        connection.execute("BEGIN")
        connection.execute(CREATE_SURVEY_SQL)
        with pytest.raises(ClusterError, match="COMMIT, then register"):
            duckdb_cluster.register(connection)
        connection.execute("COMMIT")
        assert query_labels(duckdb_cluster.register(connection)) == expected_labels


def test_database_with_locked_configuration(database, expected_labels):
    config = {"enable_external_access": False, "lock_configuration": True}
    with duckdb_cluster.connect(database, config=config) as connection:
        assert query_labels(connection) == expected_labels


def test_database_named_duckdb_cluster(database, expected_labels):
    path = database.rename(database.with_name("duckdb_cluster.duckdb"))
    before = path.read_bytes()
    with duckdb_cluster.connect(path) as connection:
        assert query_labels(connection) == expected_labels
    assert path.read_bytes() == before


def test_persisted_macros_serve_every_cursor_after_reopening(database, expected_labels):
    duckdb_cluster.connect(database, persist=True).close()
    with duckdb_cluster.connect(database, read_only=True) as connection:
        assert query_labels(connection.cursor()) == expected_labels
