"""The report's disclosure rules, verdicts, sources, stored models and existing labels."""

import html
import json
import re
import shlex
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import build_call_sql, call_function, make_blobs

from duckdb_cluster import connect, write_report
from duckdb_cluster.cli import main
from duckdb_cluster.report.prose import describe_rule

pytestmark = pytest.mark.usefixtures("skip_charts")


def render_html(frame, **options):
    write_report(frame, max_k=3, **options)
    return Path("report.html").read_text(encoding="utf-8")


def find_texts(page, pattern):
    return [html.unescape(text) for text in re.findall(pattern, page)]


def get_segment_names(page):
    return find_texts(page, r"<h3><bdi>(.*?)</bdi>")


def make_people():
    index = np.arange(120)
    return pd.DataFrame(make_blobs(120, 2, 2, spread=8), columns=["x", "y"]).assign(
        customer_id=7310000 + index,
        contact=[f"p{n % 6}@example.com" for n in index],
        surname=[f"Zyx{n % 4}" for n in index],
        comment=[f"Qwv remark {n}" for n in index],
        pay=90456.5 + index * index,
        illness=lambda frame: np.where(index < 3, "mumps", np.where(frame.x > frame.x.mean(), "gout", "asthma")),
    )


@pytest.mark.parametrize("output", ["report.html", "report.xlsx"])
def test_personal_values_are_withheld_unless_shown(monkeypatch, output):
    monkeypatch.setattr("duckdb_cluster.report.charts._render_svg", json.dumps)  # Charts are searched too.

    def render_text(**options):
        # The hidden feature and the personal one separate the clusters, so they would be in rules and questions.
        people = make_people().assign(
            faith=lambda frame: np.where(frame.x > frame.x.mean(), "Jedi", "Sith"),
            manager=lambda frame: np.where(frame.x > frame.x.mean(), "a@example.org", "b@example.org"),
        )
        write_report(people, output, k=2, max_k=2, metric="gower", columns=["faith", "manager", "x", "y"], **options)
        if output.endswith(".html"):
            return re.sub(r"\d+\.\d+", "", Path(output).read_text(encoding="utf-8"))
        with zipfile.ZipFile(output) as archive:
            assert "xl/worksheets/sheet8.xml" in archive.namelist()
            return re.sub(r"\d+\.\d+", "", b"".join(map(archive.read, archive.namelist())).decode())

    private_values = ["73100", "@example.com", "@example.org", "Zyx", "Qwv", "mumps", "Jedi"]
    text = render_text(hide=["faith"])
    assert [value for value in private_values if value in text] == []
    assert "gout" in text
    text = render_text(show=["contact", "manager", "surname", "illness"])
    assert [value for value in private_values if value not in text] == ["73100", "Qwv"]


def test_hidden_columns_and_personal_partition_keys_are_withheld():
    page = render_html(make_people(), k=2, columns=["x", "y"], partition_by="surname", hide=["ILLNESS"])
    assert ("surname: group 4" in page, "Zyx" in page, "gout" in page) == (True, False, False)


def test_rare_and_personal_labels_are_not_names():
    page = render_html(make_people(), label_column="illness", columns=["x", "y"])
    assert (get_segment_names(page)[:2], "mumps" in page) == (["asthma", "gout"], False)
    assert "@example.com" not in render_html(make_people(), label_column="contact", columns=["x", "y"])


def make_verdict_cases():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 7, 600), rng.choice([1, 3], 600) + rng.normal(0, 0.03, 600)
    kmeans = {"method": "kmeans", "k": 2}
    return {
        "uniform": (rng.random((500, 2)), kmeans, "none"),
        "lognormal": (rng.lognormal(0, 0.6, (400, 2)), kmeans, "none"),
        "ratings": (rng.integers(1, 6, (400, 8)), kmeans, "none"),
        "correlated": (rng.normal(size=(400, 1)) + rng.normal(0, 0.4, (400, 4)), kmeans, "continuum"),
        "blobs": (make_blobs(400, 4, 3, spread=6), {"method": "gaussian_mixture"}, "natural"),
        "bimodal": (rng.normal(size=(400, 1)) + 8 * rng.integers(2, size=(400, 1)), kmeans, "natural"),
        "rings": (np.c_[radii * np.cos(angles), radii * np.sin(angles)], {"method": "hdbscan"}, "natural"),
        "outliers": (np.r_[rng.normal(size=(2794, 3)), rng.normal(60, 1, (6, 3))], kmeans, "outliers"),
    }


@pytest.mark.parametrize(("values", "options", "expected"), make_verdict_cases().values(), ids=make_verdict_cases())
def test_verdict(monkeypatch, values, options, expected):
    monkeypatch.setattr("duckdb_cluster.report.analysis.rank_variables", lambda *arguments: [])  # skips the profiles
    page = render_html(pd.DataFrame(values).add_prefix("x"), **options)
    assert re.findall(r'data-structure="(\w+)"', page) == [expected]


def test_slices_of_a_small_correlated_table_are_not_natural(monkeypatch):
    monkeypatch.setattr("duckdb_cluster.report.analysis.rank_variables", lambda *arguments: [])
    for rng in map(np.random.default_rng, (9, 12, 20, 25)):
        values = rng.normal(size=(100, 12)) + rng.normal(size=(100, 1))
        page = render_html(pd.DataFrame(values).add_prefix("x"), method="kmeans", k=2)
        assert re.findall(r'data-structure="(\w+)"', page) == ["continuum"]


def test_independent_columns_get_no_segments_by_default():
    page = render_html(pd.DataFrame(np.random.default_rng(0).random((200, 3))).add_prefix("x"))
    assert ("The data shows no segments" in page, "Typing" in page, "How to recognize" in page) == (True, False, False)


def test_stored_model_is_described_without_a_fit(con):
    con.execute("""
        CREATE TABLE fitted AS FROM cluster_model('survey.csv', method := 'kmeans', k := 4, transform := 'rank');
        CREATE TABLE named AS FROM cluster_rename('fitted', MAP {1: 'Savers', 4: '<b>Few</b>'});
        COPY (FROM cluster_merge('named', [2, 3])) TO 'model.parquet';
        COPY (FROM 'survey.csv' WHERE respondent_id % 2 = 0) TO 'later.csv'""")
    page = render_html("later.csv", model="model.parquet", labels="labels.parquet")
    assert get_segment_names(page)[::2] == ["Savers", "<b>Few</b>"]
    assert "stability was not measured" in page
    (sql,) = find_texts(page, r'<code class="sql">(.*?)</code>')
    assert sql == "FROM cluster_predict('later.csv', 'model.parquet')"
    query = "SELECT respondent_id, cluster {} ORDER BY ALL"
    assert con.sql(query.format("FROM 'labels.parquet'")).fetchall() == con.sql(query.format(sql)).fetchall()


@pytest.mark.parametrize(
    ("query", "label_column", "expected_names"),
    [
        ("SELECT ['b', 'a', '', 'c'][cluster] AS segment, * FROM fit", "SEGMENT", ["a", "b", "c"]),
        ("SELECT cluster - 2 AS label, COLUMNS('_') FROM fit", "label", ["Label 0", "Label 1", "Label 2"]),
    ],
)
def test_existing_labels_are_described(con, query, label_column, expected_names):
    con.execute(f"CREATE TABLE fit AS FROM kmeans('survey.csv', k := 4); CREATE TABLE t AS {query}")
    page = render_html("t", connection=con, label_column=label_column)
    assert get_segment_names(page) == expected_names
    sizes = [size for (size,) in con.sql("SELECT count(*) FROM fit GROUP BY cluster ORDER BY cluster").fetchall()]
    expected_sizes = [sizes[1], sizes[0], sizes[3]] if label_column == "SEGMENT" else sizes[1:] + sizes[:1]
    assert list(map(int, re.findall(r'<span class="note">(\d+) rows', page))) == expected_sizes
    assert con.sql(*find_texts(page, r'<code class="sql">(.*?)</code>')).fetchall()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ('"q" > 2 AND "q" <= 4 AND "b" IS NULL', ["“A {0} AND b” is above 2 and at most 4", "b is not answered"]),
        ("""("b" IN ('x AND y', 'it''s') OR "b" IS NULL)""", ["b is one of (“x AND y”, “it's”) (or not answered)"]),
        ('(nullif("b", 99) <= 2.5 OR nullif("b", 99) IS NULL)', ["b is at most 2.5 (or not answered)"]),
    ],
)
def test_rules_are_described_in_words(rule, expected):
    assert describe_rule(rule, {"q": "A {0} AND b"}) == expected


@pytest.mark.parametrize("name", ["answers.xlsx", "answers.sav"])
def test_spreadsheet_and_spss_sources(con, name):
    frame = pd.read_csv("survey.csv")
    if name.endswith(".sav"):
        pyreadstat.write_sav(frame, name, column_labels={"uses_coupons": "I collect coupons"})
    else:
        frame.to_excel(name, index=False)
    page = render_html(name, k=3, labels="labels.parquet")
    assert ("I collect coupons" in page) == name.endswith(".sav")
    expected = call_function(con, "kmedoids", "survey.csv", k=3).cluster.tolist()
    assert pd.read_parquet("labels.parquet").cluster.tolist() == expected


def test_export_metadata_is_no_feature_and_the_sql_reproduces_the_labels():
    answers = pd.read_csv("survey.csv").iloc[:, 2:6].dropna().astype(int).head(100)
    answers.insert(0, "Progress", np.arange(100) % 7 * 10 + 40)
    header = [list(answers), [f"Text of {name}" for name in answers], [f'{{"ImportId":"{name}"}}' for name in answers]]
    pd.DataFrame([*header, *answers.to_numpy()]).to_csv("my export.csv", index=False, header=False)
    page = render_html("my export.csv", k=2, labels="labels.parquet")
    assert "segmented on 4 columns" in page
    assert "Progress" not in page.partition('<section class="settings">')[0]
    command, sql = find_texts(page, r"<code[^>]*>(.*?)</code>")
    assert main(shlex.split(command)[1:]) == 0
    with connect("survey.duckdb") as connection:
        assert connection.sql(sql).fetchall() == duckdb.sql("FROM 'labels.parquet'").fetchall()


def test_sample_keeps_the_share_of_repeated_rows_and_every_feature(con, monkeypatch):
    monkeypatch.setattr("duckdb_cluster.report.sampling.MAX_SAMPLE_ROWS", 100)
    monkeypatch.setattr("duckdb_cluster.report.charts.render_map", lambda points: mapped.append(points))
    mapped = []
    con.execute("""
        CREATE TABLE t AS SELECT (range % 10 = 0)::INTEGER * 50 + range % 3 AS x, range % 4000 < 1000 AS part,
            CASE range WHEN 7 THEN 1.5 WHEN 8 THEN 2.5 WHEN 2001 THEN 1.5 END AS sparse
        FROM range(4000)""")
    render_html("t", connection=con, k=2, missing="impute", scale="none", partition_by="part")
    assert len(mapped) == 2
    for points in mapped:
        assert np.bincount([point["cluster"] for point in points]) == pytest.approx([0, 90, 10], abs=3)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"missing": "skip"},
        {"missing": "skip", "method": "kmeans", "weight": "respondent_id", "partition_by": "is_even"},
        {"method": "kmeans", "transform": "rank", "partition_by": ["wave", "is_even"]},
        {"metric": "gower", "columns": ["region", "compares_prices", "is_even"]},
    ],
)
def test_names_are_those_of_cluster_names(con, arguments):
    con.execute("""
        CREATE TABLE t AS SELECT *, respondent_id % 2 = 0 AS is_even, 1::DOUBLE AS wave FROM 'survey.csv'""")
    if "missing" in arguments:  # only numbers, so that the report needs no model
        con.execute("ALTER TABLE t ALTER is_even TYPE INTEGER")
    con.execute(f"CREATE TABLE m AS {build_call_sql('cluster_model', k=3, **arguments)}")
    expected = call_function(con, "cluster_names", "m")["name"].tolist()
    assert get_segment_names(render_html("t", connection=con, k=3, **arguments)) == expected
    assert get_segment_names(render_html("t", connection=con, model="m")) == expected


def test_partitions_that_no_model_can_store_are_named(con):
    con.execute("CREATE TABLE t AS SELECT range % 20 // 10 AS x, encode((range % 2)::VARCHAR) AS part FROM range(60)")
    page = render_html("t", connection=con, k=2, partition_by="part")
    assert get_segment_names(page) == ["Low x", "High x"] * 2


def test_numbered_labels_are_named_like_a_model_of_their_means(con):
    con.execute("""
        CREATE TABLE complete AS FROM 'survey.csv' WHERE COLUMNS(*) IS NOT NULL;
        CREATE TABLE m AS FROM cluster_model('complete', method := 'kmeans');
        CREATE TABLE t AS FROM kmeans('complete')""")
    page = render_html("t", connection=con, label_column="cluster")
    assert get_segment_names(page) == call_function(con, "cluster_names", "m")["name"].tolist()


def test_large_table_trains_on_a_weighted_sample_and_counts_all_rows(con, monkeypatch):
    for name, value in ("SAMPLE_ROWS", 100), ("UNSAMPLED_ROWS", 1000), ("TRAINING_ROWS_PER_CLUSTER", 300):
        monkeypatch.setattr(f"duckdb_cluster.report.sampling.MAX_{name}", value)
    contents = []
    monkeypatch.setattr("duckdb_cluster.report.page.render_page", lambda content, title: contents.append(content) or "")
    rng = np.random.default_rng(0)
    segments = np.repeat([1, 2], [5400, 600])
    frame = pd.DataFrame({"x": rng.normal(2.5 * segments), "segment": segments, "w": rng.integers(3, size=6000)})
    render_html(frame, label_column="segment", weight="w")
    (partition,) = contents[0].partitions
    assert {rule["cluster"] for rule in partition.rules} == {1, 2}
    for rule in partition.rules:
        selected = con.from_df(frame).filter(f"w > 0 AND {rule['rule']}").df()
        matched, total = (rows.w[rows.segment == rule["cluster"]].sum() for rows in (selected, frame))
        expected = len(selected), matched / selected.w.sum(), matched / total
        assert (rule["rows"], rule["precision"], rule["recall"]) == pytest.approx(expected)
    # The Bayes rule for these priors. With equal priors, both accuracies would be 0.89.
    assert partition.typing_tool.cluster_accuracies == pytest.approx([0.983, 0.645], abs=0.08)
