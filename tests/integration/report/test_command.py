"""`duckdb-cluster report`: its sources, files and errors."""

import csv
import functools
import signal
import subprocess
import sys
import time
import zipfile

import duckdb
import pandas as pd
import pytest
from support import call_function

from duckdb_cluster import write_report
from duckdb_cluster.cli import main
from duckdb_cluster.errors import ClusterError

pytestmark = pytest.mark.usefixtures("skip_charts")


def run_report(line):
    return main(["report", *line.split()])


def test_subprocess_writes_only_the_output(working_directory):
    command = [
        sys.executable,
        "-m",
        "duckdb_cluster",
        "report",
        str(working_directory / "survey.csv"),
        "-o",
        "segments.xlsx",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout == "Wrote segments.xlsx: 3 clusters (chosen by cluster_auto), 400 rows, 0 skipped\n"
    assert "Comparing methods" in process.stderr
    assert sorted(path.name for path in working_directory.iterdir()) == ["segments.xlsx", "survey.csv"]
    with zipfile.ZipFile("segments.xlsx") as archive:
        assert str(working_directory) not in archive.read("xl/sharedStrings.xml").decode()


def test_sigint_exits_130_and_leaves_no_file(working_directory):
    command = [sys.executable, "-m", "duckdb_cluster", "report", "survey.csv", "--method", "kmeans"]
    slow_options = ["--init", "random", "--restarts", "100000"]
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores SIGINT.
    with subprocess.Popen(
        [*command, *slow_options], stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        assert any("Trying k" in line for line in process.stderr)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 130)
    assert [path.name for path in working_directory.iterdir()] == ["survey.csv"]


def test_labels_file_equals_the_fit(con):
    options = "--method kmeans --scale range --exclude uses_coupons --seed 4 --partition-by region --max-k 2"
    assert run_report(f"survey.csv -k 4 --labels rows.csv {options} -q") == 0
    fit = call_function(
        con, "kmeans", "survey.csv", k=4, scale="range", exclude=["uses_coupons"], seed=4, partition_by=["region"]
    )
    pd.testing.assert_frame_equal(con.execute("FROM 'rows.csv'").df(), fit, check_dtype=False)


@pytest.mark.parametrize("options", ["--columns uses_coupons --max-k 8", "--sample-size 5"])
def test_sweep_range_may_exceed_the_feasible_k(capsys, options):
    assert run_report(f"survey.csv -k 2 {options} -q") == 0
    assert "2 clusters" in capsys.readouterr().out


def test_database_is_not_modified(working_directory, capsys):
    with duckdb.connect("shop.duckdb") as shop:
        shop.execute("""CREATE SCHEMA crm; CREATE TABLE crm."the survey" AS FROM 'survey.csv'""")
    original_bytes = (working_directory / "shop.duckdb").read_bytes()
    assert main(["report", "crm.the survey", "-d", "shop.duckdb", "-k", "2", "--max-k", "2", "-q"]) == 0
    assert capsys.readouterr() == ("Wrote report.html: 2 clusters, 400 rows, 0 skipped\n", "")
    assert (working_directory / "shop.duckdb").read_bytes() == original_bytes


def test_temporary_tables_are_dropped():
    connection = duckdb.connect()
    connection.execute("CREATE TEMP TABLE t AS FROM 'survey.csv'")
    assert write_report("t", connection=connection, k=1, max_k=2).rows == 400
    assert write_report(connection.sql("FROM t LIMIT 50"), connection=connection, k=1, max_k=2).rows == 50
    with pytest.raises(ClusterError, match="Did you mean 'region'"):
        write_report("t", connection=connection, exclude=["regoin"])
    with pytest.raises(ClusterError, match=r"unknown option 'metrc'. Did you mean 'metric'"):
        write_report("t", connection=connection, metrc="gower")
    assert connection.execute("SHOW TABLES").fetchall() == [("t",)]


CSV_DIALECTS = {
    "byte order mark": ({"encoding": "utf-8-sig", "lineterminator": "\r\n"}, "", None),
    "tabs": ({"sep": "\t"}, "", None),
    "Shift JIS": ({"encoding": "cp932"}, "--encoding cp932", "not UTF-8 text. Pass its encoding"),
    "UTF-16": ({"encoding": "utf-16", "sep": "\t"}, "--encoding utf-16", "encoding"),
    "decimal commas": ({"sep": ";", "decimal": ","}, "--decimal-comma", "--decimal-comma"),
}


def test_csv_dialects_give_the_same_labels(working_directory, capsys):
    frame = pd.DataFrame(
        {"満足度": [1.5, 2.5, 8.25, 9.5, 7.5], "age": [20, 22, 50, 61, 48], "都市": list("東東京京京")}
    )
    frame.to_csv("data.csv", index=False)
    assert run_report("data.csv -k 2 --max-k 2 --labels expected.csv") == 0
    expected = (working_directory / "expected.csv").read_bytes()
    for name, (csv_options, option, message) in CSV_DIALECTS.items():
        frame.to_csv("data.csv", index=False, **csv_options)
        if message:
            assert run_report("data.csv") == 1, name
            assert message in capsys.readouterr().err, name
        assert run_report(f"data.csv -k 2 --labels actual.csv {option}") == 0, name
        assert (working_directory / "actual.csv").read_bytes() == expected, name


def test_csv_labels_escape_formulas(con):
    notes = ["=1+1", "@x", " +A1", "-e5", "-3.5", "-", "a=b"]
    frame = pd.DataFrame({"x": [-1.5, -2, -3, 4, 5, 6, 7], "=note": notes})
    write_report(frame, k=2, labels="rows.csv")
    with open("rows.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert [row[-1] for row in rows] == ["'=note", "'=1+1", "'@x", "' +A1", "'-e5", "-3.5", "-", "a=b"]
    assert rows[1][-2] == "-1.5"
    write_report(frame, k=2, labels="rows.parquet")
    assert con.execute("FROM 'rows.parquet'").df()["=note"].tolist() == notes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nothing.csv", "nothing.csv"),
        ("survey", "For a table, pass --database"),
        ("survey -d nothing.duckdb", "cannot open 'nothing.duckdb'"),
        ("empty.csv", "the source has no rows"),
        ("survey.csv -o survey.csv", "must end in .html"),
        ("survey.csv -o missing/report.html", "its directory does not exist"),
        ("survey.csv --labels ./survey.csv", "is the source, and would be overwritten"),
        ("sur*.csv --labels survey.csv", "is the source, and would be overwritten"),
        ("survey.csv --labels rows.xlsx", "must end in .csv or .parquet"),
        ("survey.csv -k 0", "k must be an integer"),
        ("survey.csv -k 21", "at most 20 clusters, not 21"),
        ("survey.csv --method ward --height 1", "at most 20 clusters"),
        ("survey.csv --max-k 1", "max_k must be"),
        ("survey.csv --partition-by respondent_id", "at most 12 partitions, and partition_by makes 400"),
        ("survey.csv --show region --hide region", "in both hide and show"),
        ("survey.csv --columns regoin --labels rows.csv", "Did you mean 'region'"),
        ("survey.csv --hide regoin", "hide names 'regoin'"),
        ("survey.csv --linkage single", "applies only to hclust"),
        ("survey.csv -k 2 --columns region", "with --levels ...; or use kmedoids with --metric gower"),
        ("survey.csv --columns uses_coupons -k 6", "Use -k 5 or less"),
        ("survey.csv --columns uses_coupons -k 7 --max-k 8", "k is 7, but"),
        ("two_headers.csv", "read_csv(..., skip := 1)"),
        ("survey.csv --method kmeans --silhouette none", "Pass -k 3"),
        ("survey.csv --method auto --partition-by region", "does not apply with --method auto"),
        ("survey.csv --model model.parquet -k 3", "-k 3 does not apply with --model"),
        ("survey.csv --model model.parquet --label-column region", "does not apply with --model"),
        ("survey.csv --model survey.csv", "so it is not a model"),
        ("survey.csv --model segments", "For a table, pass --database"),
        ("survey.csv --label-column regoin", "Did you mean 'region'"),
        ("survey.csv --label-column respondent_id", "must have 1 to 20 different labels"),
        ("survey.csv --label-column region --labels rows.csv", "already has its labels"),
        ("survey.csv --encoding klingon", "encoding 'klingon' is unknown"),
        ("survey.parquet --decimal-comma", "only to CSV files"),
    ],
)
def test_invalid_input_is_reported_and_changes_no_file(working_directory, capsys, line, message):
    (working_directory / "report.html").write_text("an earlier report")
    (working_directory / "empty.csv").write_text("a,b\n")
    (working_directory / "two_headers.csv").write_text("a,b\nAge,Pay\n1,2\n3,4\n5,6\n")
    original_bytes = {path: path.read_bytes() for path in working_directory.iterdir()}
    assert run_report(line + " -q") == 1
    error = capsys.readouterr().err
    assert message in error
    assert "cluster_report_" not in error
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_bytes


def test_missing_report_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    assert run_report("survey.csv") == 1
    assert 'pip install ".[report]"' in capsys.readouterr().err
