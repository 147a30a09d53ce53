"""Databases with stored macros: version 1, whose macros called the UDFs directly, and today's wrappers."""

import gzip
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from conftest import connect_with_extension

import duckdb_cluster
from duckdb_cluster.cli import main
from hosts.clients import CLI_COMMAND, run_command

# Written by release 0.1.0 with persist=True. Never regenerate it: it stands for what users have stored. Beside each
# view NAME, the table expected_NAME holds the rows that the view returned then.
VERSION_1_DATABASE = Path(__file__).parent / "stored" / "version-1.duckdb.gz"
VIEWS = ("fit", "summary", "profile", "prediction", "refit", "agreement")


@pytest.fixture
def old_database(tmp_path):
    (path := tmp_path / "old.duckdb").write_bytes(gzip.decompress(VERSION_1_DATABASE.read_bytes()))
    return path


def assert_views_are_unchanged(connection):
    for name in VIEWS:
        actual, expected = (connection.execute(f"FROM {prefix}{name}").df() for prefix in ("", "expected_"))
        pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-12)


def list_stored_definitions(path):
    with duckdb.connect(path, read_only=True) as connection:
        query = "SELECT macro_definition FROM duckdb_functions() WHERE database_name = current_database()"
        return [definition for (definition,) in connection.execute(query).fetchall()]


def test_read_only_connection_reads_views_over_version_1_macros(old_database):
    content = old_database.read_bytes()
    with duckdb_cluster.connect(old_database, read_only=True) as connection:
        assert_views_are_unchanged(connection)
        with pytest.raises(duckdb.Error, match="__cluster_open"):  # a cursor sees only the stored macro
            connection.cursor().execute("FROM fit").fetchall()
    assert old_database.read_bytes() == content


def test_read_only_shell_reads_views_over_version_1_macros(old_database):
    pytest.importorskip("duckdb_cli")
    query = "SELECT countif(a.cluster = b.cluster) FROM fit a POSITIONAL JOIN expected_fit b"
    output = run_command(*CLI_COMMAND, "shell", "-readonly", old_database, "-csv", "-noheader", "-c", query).stdout
    assert int(output) == 120


def test_writable_connection_migrates_for_its_cursors(old_database):
    with duckdb_cluster.connect(old_database) as connection:
        assert_views_are_unchanged(connection.cursor())


def test_migrate_command_makes_views_work_after_load(old_database, capsys):
    assert any("__cluster_" in definition for definition in list_stored_definitions(old_database))
    assert main(["migrate", str(old_database)]) == main(["migrate", str(old_database)]) == 0
    assert capsys.readouterr().out == "Migrated the macros in the schema main\nNo stored macro needs migration\n"
    assert not any("__cluster_" in definition for definition in list_stored_definitions(old_database))
    with connect_with_extension(old_database, read_only=True) as connection:
        assert_views_are_unchanged(connection.cursor())


def test_migrate_command_creates_no_file(tmp_path, capsys):
    assert main(["migrate", str(tmp_path / "absent.duckdb")]) == 1
    assert "there is no file" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
