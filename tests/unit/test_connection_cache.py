"""The `con` fixture's cache never passes one test's state to the next test."""

import contextlib

import duckdb
import pyarrow as pa
import pytest
from connection_cache import ConnectionCache


@pytest.fixture
def cache():
    def open_connection():
        return duckdb.connect().execute("CREATE TEMP MACRO registered() AS 1")

    with contextlib.closing(ConnectionCache(open_connection)) as cache:
        yield cache


def test_connection_is_reused_without_its_tables_and_views(cache):
    with cache.borrow_connection() as first:
        first.execute('CREATE TABLE "a""b" (x INT); CREATE TEMP TABLE t (x INT); CREATE VIEW v AS FROM t')
        first.register("frame", pa.table({"x": [1]}))
    with cache.borrow_connection() as second:
        assert second is first
        assert second.execute("SHOW ALL TABLES").fetchall() == []


@pytest.mark.parametrize(
    "statement",
    [
        "SET default_order = 'DESC'",
        "SET threads = 97",
        "SET VARIABLE x = 1",
        "ATTACH ':memory:' AS other",
        "CREATE SCHEMA s",
        "CREATE MACRO m() AS 1",
        "CREATE OR REPLACE TEMP MACRO registered() AS 2",
        "CREATE TYPE e AS ENUM ('a')",
        "CREATE SEQUENCE s",
        "PREPARE p AS SELECT 1",
        "BEGIN",
    ],
)
def test_connection_with_other_state_changes_is_discarded(cache, statement):
    with cache.borrow_connection() as first:
        first.execute(statement)
    with cache.borrow_connection() as second:
        assert second is not first


def test_closed_connection_is_replaced(cache):
    with cache.borrow_connection() as first:
        first.close()
    with cache.borrow_connection() as second:
        assert second.execute("SELECT registered()").fetchall() == [(1,)]
