"""The page, as Chromium renders it."""

import json
import re

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from support import BFI_ITEMS, call_function, compute_zscores, load_dataset, make_blobs

from duckdb_cluster import write_report
from duckdb_cluster.cli import main
from duckdb_cluster.report.colors import get_cluster_color


def read_table(page, selector):
    return page.locator(f"{selector} tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )


def read_text(page, selector):
    return " ".join(page.locator(selector).first.inner_text().split())


def assert_charts_rendered(page):
    charts = page.locator(".chart svg").evaluate_all("""charts => charts.map(svg => [svg.getBoundingClientRect().width,
        [...svg.querySelectorAll('.role-mark > *')].filter(m => m.getBBox().width + m.getBBox().height > 0).length])""")
    assert charts
    assert all(width > 100 and marks > 0 for width, marks in charts), charts
    assert "NaN" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_bfi_page_matches_the_fit(con, open_report):
    con.register("bfi", load_dataset("psych/bfi"))
    report = write_report("bfi", connection=con, k=3, max_k=4, columns=BFI_ITEMS)
    page, fit = open_report(), call_function(con, "kmedoids", "bfi", k=3, columns=BFI_ITEMS)
    assert_charts_rendered(page)
    assert report[1:] == (3, 2800, 4)
    assert [row[1] for row in read_table(page, ".quality")] == [f"{size:,}" for size in fit.cluster.value_counts()]
    assert "4 rows could not be placed" in read_text(page, ".lede")
    assert "slices of a continuum" in read_text(page, ".verdict")
    assert f"over all rows is {fit.silhouette.mean():.2f}." in read_text(page, ".choice")
    assert [row[0] for row in read_table(page, ".sweep")] == list(map(str, range(2, 5)))
    medoids = fit[fit.is_medoid.fillna(False)].sort_values("cluster")
    assert read_table(page, ".medoids")[:2] == [[name, *(f"{v:.0f}" for v in medoids[name])] for name in ("A1", "A2")]
    assert page.locator(".map .mark-symbol").first.locator("path").count() == 2796
    assert page.locator(".map text").count() == 3
    assert "2,796 clustered, 4 skipped" in read_text(page, ".settings")
    assert page.locator(".dendrogram").count() == 0

    assert not set("▲▼") & set(read_text(page, ".basis table"))
    ages = fit.groupby("cluster").age.mean()
    age_cells = next(row[2:] for row in read_table(page, ".other") if row[0] == "age")
    overall_age = fit.age[fit.cluster.notna()].mean()
    assert [cell.split()[-2:] for cell in age_cells] == [[f"{x:.1f}", f"{100 * x / overall_age:.0f}"] for x in ages]
    assert (age_cells[ages.argmax()][0], age_cells[ages.argmin()][0]) == ("▲", "▼")

    means = fit[BFI_ITEMS].groupby(fit.cluster).transform("mean").where(fit[BFI_ITEMS].notna())
    ranked = (means.var() / fit[BFI_ITEMS][fit.cluster.notna()].var()).sort_values(ascending=False)
    labels = page.locator(".traits .chart").nth(1).locator(".role-axis-label text").all_text_contents()
    assert [label for label in labels if label in BFI_ITEMS] == ranked.index.tolist()


def test_default_is_the_choice_of_cluster_auto(con, open_report, skip_charts):
    write_report("survey.csv", labels="labels.parquet")
    page, expected = open_report(), call_function(con, "cluster_auto", "survey.csv").cluster.tolist()
    assert pd.read_parquet("labels.parquet").cluster.tolist() == expected
    assert con.sql(read_text(page, ".settings .sql")).df().cluster.tolist() == expected
    assert "with 3 segments, because" in read_text(page, ".choice")
    assert page.locator(".verdict b").all_inner_texts() == ["The segments are natural groups.", "They are stable."]
    assert len(set(page.locator(".card h3").all_inner_texts())) == 3
    high = [card.locator("dd").first.inner_text() for card in page.locator(".card").all()]
    assert ["waits_for_sales" in high[0], "checks_materials" in high[1], "follows_trends" in high[2]] == [True] * 3
    assert len(read_table(page, ".questions")) == 8
    assert page.locator(".rules .badge").all_inner_texts() == ["1", "2", "3"]


def test_shares_and_means_are_weighted(con, open_report, skip_charts):
    frame = pd.read_csv("survey.csv").dropna()
    frame["distance"] = np.where(frame.follows_trends > 3, 3.5, 0.5)  # collides with a result column
    write_report(frame, method="kmeans", max_k=4, weight="distance", labels="labels.parquet")
    page, clusters = open_report(), pd.read_parquet("labels.parquet").cluster.to_numpy()
    assert "took the one with the best silhouette" in read_text(page, ".choice")
    totals = frame.distance.groupby(clusters).sum()
    assert page.locator(".card > b").all_inner_texts() == [f"{share:.0%}" for share in totals / totals.sum()]
    rows = {row[0]: [cell.split()[-2] for cell in row[2:]] for row in read_table(page, ".profiles")}
    means = (frame.distance * frame.follows_trends).groupby(clusters).sum() / totals
    shares = (frame.distance * (frame.region == "East")).groupby(clusters).sum() / totals
    assert rows["follows_trends"] == [f"{mean:.2f}" for mean in means]
    assert rows["East"] == [f"{share:.0%}" for share in shares]


def test_dendrogram_matches_scipy(open_report):
    values = make_blobs(200, 3, 4)
    write_report(pd.DataFrame(values).add_prefix("x"), method="hclust", linkage="average", k=4, max_k=2)
    page, tree = open_report(), linkage(compute_zscores(values), "average")
    assert_charts_rendered(page)
    leaves = page.locator(".dendrogram .role-mark text").evaluate_all(
        "all => all.map(t => [t.getAttribute('fill'), +t.textContent])"
    )
    assert sorted(size for _, size in leaves) == sorted(np.bincount(fcluster(tree, 30, "maxclust"))[1:])
    sizes = [sum(size for fill, size in leaves if fill == get_cluster_color(cluster)) for cluster in range(1, 5)]
    assert sizes == sorted(np.bincount(fcluster(tree, 4, "maxclust"))[1:], reverse=True)


NAMES = ["<img src=x onerror=alert(1)>", "</svg><script>alert(2)</script>", "a.b[0]", "'\"&amp;{{7*7}}", "__proto__"]
NAMES += ["満足度", "만족도", "distance"]


def test_names_and_values_stay_text(open_report):
    values = make_blobs(120, len(NAMES), 2, spread=6)
    frame = pd.DataFrame(values, columns=NAMES)
    frame["<i>区分</i>"] = np.where(values[:, 0] > values[:, 0].mean(), "<b>東京</b>", "서울 <!--")
    write_report(frame, k=2, max_k=2, show="<i>区分</i>", title="<u>Q3</u> & co", metric="gower")
    page = open_report()
    assert_charts_rendered(page)
    assert page.locator("script, img, i, u, td b, h2 b, .name *, bdi *").count() == 0
    assert page.title() == read_text(page, "h1") == "<u>Q3</u> & co"
    rows = read_table(page, ".medoids")
    assert [row[0] for row in rows][: len(frame.columns)] == list(frame)
    assert {value for row in rows for value in row} >= {"<b>東京</b>", "서울 <!--"}
    assert set(page.locator(".traits .role-axis-label text").all_text_contents()) >= set(NAMES)


def test_each_partition_has_its_sections(con, open_report, skip_charts):
    frame = load_dataset("palmerpenguins/penguins").rename(columns={"sex": "size"})
    frame["size"] = frame["size"].replace("male", "<i>male</i>")
    write_report(frame, k=2, max_k=2, method="ward", partition_by=["size"], exclude=["year"])
    page = open_report()
    assert page.locator("h2.group").all_inner_texts() == ["size: <i>male</i>", "size: female", "size: (missing)"]
    con.register("t", frame)
    fit = call_function(con, "ward", k=2, partition_by=["size"], exclude=["year"])
    sizes = fit.groupby([fit["size"].fillna("none"), "cluster"]).size()
    assert [int(row[1]) for row in read_table(page, ".quality")] == sizes.tolist()
    assert page.locator(".dendrogram").count() == page.locator(".map").count() == 3


EDGE_CASES = {
    "one column": ("SELECT i % 7 * i AS x FROM range(30) t(i)", {}),
    "three rows": ("SELECT i * i AS x FROM range(3) t(i)", {"method": "ward"}),
    "one cluster": ("FROM 'survey.csv'", {"k": 1}),
    "height": ("FROM 'survey.csv'", {"method": "ward", "height": 30}),
    "no silhouettes": ("FROM 'survey.csv'", {"k": 3, "silhouette": "none"}),
    "modes": ("SELECT *, sin(respondent_id) AS spend FROM 'survey.csv'", {"method": "kmodes", "max_iter": 1}),
    "text answers": (
        "SELECT ['No', 'Maybe', 'Yes'][1 + i % 3] AS a, i % 2 AS b FROM range(60) t(i)",
        {"levels": ["No", "Maybe", "Yes"]},
    ),
    "embeddings": ("SELECT [sin(i), cos(i), i % 2] AS e FROM range(90) t(i)", {"method": "kmeans", "metric": "cosine"}),
    "coordinates": (
        "SELECT i * 2 AS lon, i % 50 AS lat FROM range(90) t(i)",
        {"metric": "haversine", "columns": ["lat", "lon"]},
    ),
    "dates": (
        "SELECT DATE '2024-01-01' + (i * i % 300)::INT AS day, now() AS at, i % 9 AS x FROM range(90) t(i)",
        {"columns": ["day", "x"]},
    ),
    "large magnitudes": (
        "SELECT i % 7 * 1e200 + i * 1e198 AS x, i % 4 AS y FROM range(40) t(i)",
        {"scale": "none", "method": "kmeans"},
    ),
    "earlier result": ("FROM kmeans('survey.csv', k := 2)", {"partition_by": ["cluster"], "k": 2}),
    "partitions with one row or no values": (
        "SELECT *, i * i AS x FROM range(9) t(i), (SELECT 1 AS g) UNION ALL VALUES (1, 2, 5), (NULL, 3, NULL)",
        {"partition_by": "g", "method": "ward"},
    ),
}


# The other cases have no effect on the charts' code paths, and skip their rendering.
CHARTED_CASES = {"one column", "three rows", "dates", "large magnitudes"}


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_sources(con, request, name):
    query, options = EDGE_CASES[name]
    if name not in CHARTED_CASES:
        request.getfixturevalue("skip_charts")
    con.execute(f"CREATE VIEW t AS {query}")
    report = write_report("t", connection=con, max_k=2, **options)
    page = report.path.read_text(encoding="utf-8")
    sizes = re.findall(r'<span class="note">(\d+) row', page)
    assert sum(map(int, sizes)) + report.skipped == len(con.sql("FROM t"))
    assert '<section class="map">' in page
    assert "NaN" not in page


def test_unused_category_with_many_levels_is_omitted(open_report, skip_charts):
    frame = pd.DataFrame({"x": np.arange(300) / 7, "postcode": [f"P{n // 3}" for n in range(300)]})
    write_report(frame.assign(half=np.repeat(["a", "b"], 150)), k=2, max_k=2)
    text = read_text(open_report(), ".profiles")
    assert ("half" in text, "postcode" in text) == (True, False)


def test_page_size_is_bounded(working_directory):
    frame = (
        pd.DataFrame(make_blobs(6500, 40, 20))
        .add_prefix("a long name for the question ")
        .assign(label=np.arange(6500) % 20)
    )
    assert write_report(frame, label_column="label", metric="euclidean").k == 20
    page = (working_directory / "report.html").read_text(encoding="utf-8")
    assert ("These are 30 of 40 columns" in page, "a random sample of 5,000" in page) == (True, True)
    assert len(page) < 3e6


def test_page_is_invariant_to_row_order(working_directory, monkeypatch):
    for name, value in ("SAMPLE_ROWS", 200), ("UNSAMPLED_ROWS", 300), ("TRAINING_ROWS_PER_CLUSTER", 100):
        monkeypatch.setattr(f"duckdb_cluster.report.sampling.MAX_{name}", value)
    monkeypatch.setattr("duckdb_cluster.report.analysis.MAX_MAP_POINTS", 100)
    monkeypatch.setattr("duckdb_cluster.report.charts._render_svg", json.dumps)
    frame, pages = duckdb.connect().read_csv("survey.csv").df(), []
    for rows in frame, frame.sample(frac=1, random_state=0):
        write_report(rows.reset_index(drop=True), k=3, max_k=2)
        pages.append((working_directory / "report.html").read_text(encoding="utf-8"))
    assert "a random sample of 100" in pages[0]
    assert pages[0] == pages[1]


def test_raw_export_shows_distinct_question_texts_and_value_labels(open_report, skip_charts):
    stem = "How much do you agree or disagree with each of the following statements about shopping? - "
    items = ["Price matters", "Quality matters", "Novelty matters"]
    scale = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
    rng = np.random.default_rng(0)
    answers = scale[rng.integers(3, size=(90, 3)) + 2 * rng.integers(2, size=(90, 1))]
    metadata = dict.fromkeys(["StartDate", "EndDate", "RecordedDate"], "2026-01-05 10:00:00")
    metadata |= {"Status": "IP Address", "Progress": 100, "Duration (in seconds)": 300, "Finished": "True"}
    names = [*metadata, "ResponseId", "RecipientEmail", "Q1_1", "Q1_2", "Q1_3"]
    rows = [[*names[:-3], *(stem + item for item in items)], [f'{{"ImportId":"{name}"}}' for name in names]]
    rows += [[*metadata.values(), f"R_{n}", f"p{n}@example.com", *row] for n, row in enumerate(answers)]
    pd.DataFrame(rows, columns=names).to_csv("export.csv", index=False)
    assert main(["import", "export.csv", "-d", "s.duckdb", "--table", "t"]) == 0
    for source in ["export.csv"], ["t", "-d", "s.duckdb"]:
        assert main(["report", *source, "-k", "2", "--max-k", "3", "-q"]) == 0
        page = open_report()
        assert {row[0].partition("1 = ")[0] for row in read_table(page, ".basis")} == set(items)
        assert set(page.locator(".medoids td + td").all_text_contents()) <= set(scale)
        assert "@example.com" not in page.content()


def test_mixture_shows_bic_certainty_and_answer_probabilities(con, open_report):
    options = {"k": 3, "columns": ["compares_prices", "reads_reviews", "follows_trends", "uses_coupons"]}
    write_report("survey.csv", method="latent_class", max_k=3, **options)
    page, fit = open_report(), call_function(con, "latent_class", "survey.csv", **options)
    assert page.locator(".sweep svg").first.get_by_text("BIC").count() == 1
    certainty = page.locator(".quality td:nth-child(4)").all_text_contents()
    assert certainty == [f"{value:.0%}" for value in fit.groupby("cluster").probability.mean()]
    answered = fit[fit.uses_coupons.notna() & fit.cluster.notna()]
    memberships = np.stack(answered.probabilities)
    expected = memberships[(answered.uses_coupons == 3).to_numpy(bool)].sum(axis=0) / memberships.sum(axis=0)
    row = page.locator(".probabilities table", has_text="uses_coupons").locator("tbody tr").nth(2)
    assert row.locator("td").all_text_contents() == ["3", *(f"{share:.0%}" for share in expected)]


def test_noise_is_not_a_cluster(con, open_report):
    values = np.r_[make_blobs(300, 2, 2, spread=10), np.random.default_rng(1).uniform(-20, 20, (40, 2))]
    frame = pd.DataFrame(values).add_prefix("x")
    con.register("t", frame)
    report, fit = write_report(frame, method="dbscan", eps=1), call_function(con, "dbscan", eps=1)
    page, noise_count = open_report(), (fit.cluster == 0).sum()
    assert (report.k, report.rows, report.skipped) == (fit.cluster.max(), 340, 0)
    assert f"{noise_count} rows" in page.locator(".card.noise").inner_text()
    assert page.locator(".map .mark-symbol").nth(1).locator("path").count() == noise_count > 20
    write_report(frame, method="dbscan", eps=0.001)
    assert "No clusters were found" in read_text(open_report(), ".verdict")
