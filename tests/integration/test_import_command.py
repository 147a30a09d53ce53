"""`duckdb-cluster import`, and the same files as a report's source."""

import shlex
import sys

import duckdb
import pytest
from survey_exports import AGREEMENT, PRICE, TASTE, build_qualtrics, write_csv, write_workbook

from duckdb_cluster import connect, read_survey
from duckdb_cluster.cli import main
from duckdb_cluster.importers import database
from duckdb_cluster.report.files import load_source
from duckdb_cluster.report.workspace import Workspace


@pytest.fixture(autouse=True)
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_csv(tmp_path / "export.csv", build_qualtrics()[0])


def run_import(arguments):
    return main(["import", *shlex.split(arguments)])


def run_query(sql):
    with duckdb.connect("shop.duckdb") as connection:
        return connection.execute(sql).fetchall()


def test_table_has_codes_enums_and_comments(capsys):
    assert run_import("export.csv -d shop.duckdb --table survey") == 0
    assert capsys.readouterr().out == (
        "Imported 12 rows and 13 columns into survey from a Qualtrics export; preview and test responses left out: 1\n"
    )
    assert run_query("SELECT list(Q1_1 ORDER BY rowid) FROM survey") == [(PRICE,)]
    scale = [f"{code} = {label}" for code, label in enumerate(AGREEMENT, 1)]
    assert run_query("SELECT data_type, comment FROM duckdb_columns WHERE column_name IN ('Q1_1', 'Q2')") == [
        ("INTEGER", "\n".join(["Do you agree? Pick one. - Price", *scale])),
        ("ENUM('North', 'South', 'Zürich')", "Region"),
    ]


def test_names_and_answers_remain_text():
    name, levels = """it's "x"; DROP TABLE t; --""", ["a'); --", 'b"']
    write_csv("export.csv", [["Timestamp", f"{name}?"], *enumerate(levels * 2)])
    assert run_import("""export.csv -d shop.duckdb --table 'crm."wave.1"'""") == 0
    assert run_query('SELECT #2 FROM crm."wave.1"') == [(level,) for level in levels * 2]
    assert run_query("SELECT comment FROM duckdb_columns WHERE column_index = 2") == [(f"{name}?",)]


def test_existing_table_is_replaced_only_on_request(capsys):
    run_query("CREATE TABLE Survey AS SELECT 42")
    assert run_import("export.csv -d shop.duckdb --table survey") == 1
    assert "--replace" in capsys.readouterr().err
    assert run_query("FROM survey") == [(42,)]
    assert run_import("export.csv -d shop.duckdb --table survey --replace") == 0
    assert run_query("SELECT count(*) FROM survey") == [(12,)]


@pytest.mark.parametrize("failure", ["reading", "storing"])
def test_failure_changes_and_creates_no_database(tmp_path, export, monkeypatch, capsys, failure):
    if failure == "reading":
        export.write_bytes(export.read_bytes()[:-30])
    else:
        monkeypatch.setattr(database, "build_select_list", lambda table: "*, ResponseId::INTEGER")
    run_query("CREATE TABLE survey AS SELECT 42")
    assert run_import("export.csv -d shop.duckdb --table survey --replace") == 1
    assert run_import("export.csv -d new.duckdb --table survey") == 1
    assert capsys.readouterr().err.count("duckdb-cluster import: cannot") == 2
    assert run_query("FROM survey") == [(42,)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export.csv", "shop.duckdb"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-d export.csv --table survey", "cannot write to 'export.csv'"),
        ("-d missing/shop.duckdb --table survey", "cannot write 'missing/shop.duckdb'"),
        ("-d shop.duckdb --table a.b.c", "TABLE or SCHEMA.TABLE"),
    ],
)
def test_invalid_target(export, capsys, options, message):
    content = export.read_bytes()
    assert run_import(f"export.csv {options}") == 1
    assert message in capsys.readouterr().err
    assert export.read_bytes() == content


def test_missing_extra_is_named(monkeypatch, capsys):
    write_workbook("export.xlsx", data=build_qualtrics()[0])
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert run_import("export.xlsx -d shop.duckdb --table survey") == 1
    assert 'pip install ".[survey]"' in capsys.readouterr().err


@pytest.mark.parametrize("source", ["export.csv", "export.xlsx", "Survey", "shop.survey", "arrow"])
def test_report_source_has_the_answers_and_question_texts(source):
    write_workbook("export.xlsx", data=build_qualtrics()[0])
    run_import("export.csv -d shop.duckdb --table survey")
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("CREATE SCHEMA a; CREATE TABLE a.survey (Q2 INT); COMMENT ON COLUMN a.survey.Q2 IS 'Other'")
        loaded = load_source(Workspace(connection), read_survey("export.csv") if source == "arrow" else source)
        assert connection.execute(f"SELECT Q1_2 FROM {loaded.table}").fetchall() == [(code,) for code in TASTE]
    assert loaded.question_texts["Q1_2"] == "Do you agree? Pick one. - Taste"
    assert loaded.question_texts["Q2"] == "Region"


def test_report_on_a_raw_export_clusters_the_responses():
    assert main(shlex.split("report export.csv -k 2 --columns Q1_1 Q1_2 --labels rows.csv -q")) == 0
    clusters = duckdb.sql("SELECT list(DISTINCT cluster) FROM 'rows.csv' WHERE Q1_1 != 3 GROUP BY Q1_1 > 3").fetchall()
    assert sorted(clusters) == [([1],), ([2],)]


@pytest.mark.parametrize(
    ("header", "marker"),
    [
        ([["Progress", "Q1"], ["Progress", "Price"], ['{"ImportId":"progress"}', '{"ImportId":"QID1"}']], "qualtrics"),
        ([["Custom Data 1", "Price", "Taste"], ["", "Response", "Response"]], "surveymonkey"),
    ],
)
def test_metadata_of_a_partial_export_is_no_feature(header, marker):
    rows = [[40 + 10 * (index % 7), index % 5, index % 3][: len(header[0])] for index in range(30)]
    write_csv("export.csv", header + rows)
    assert run_import("export.csv -d shop.duckdb --table survey") == 0
    with connect("shop.duckdb") as connection:
        kinds = connection.sql("SELECT column_name, kind FROM cluster_features('survey') WHERE NOT used").fetchall()
    assert kinds == [(header[0][0], "metadata"), (f"is_{marker}_export", "metadata")]
