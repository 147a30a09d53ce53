"""Sources whose features exceed memory_limit."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from model_support import create_model, get_labels, predict_table
from support import call_function

ROW_COUNT = 1_500_000


@pytest.fixture
def con(connect):
    return connect(config={"memory_limit": "40MB", "threads": 2})


def create_view(con, columns, name="t", order="i"):
    """`order` maps each position to a row's number `i`. u[j] is uniform in 0..1."""
    con.execute(f"""
        CREATE OR REPLACE VIEW {name} AS
        WITH numbered AS (SELECT {order} AS i FROM range({ROW_COUNT}) r(i))
        SELECT {columns} FROM (SELECT i, [hash(4 * i + j) / 2 ** 64 FOR j IN [1, 2, 3, 4]] AS u FROM numbered)
    """).fetchall()


CORNERS = "i % 2 * 10 + u[1] AS a, i % 4 // 2 * 10 + u[2] AS b, u[3] AS c, u[4] AS d"
SHUFFLED = f"i * 700001 % {ROW_COUNT}"


def get_sorted_centers(model):
    return np.array(
        sorted(model.pivot(index="cluster", columns="coordinate", values="centre").round(1).values.tolist())
    )


@pytest.mark.parametrize("function", ["kmeans", "kmedoids", "ward"])
def test_row_returning_functions_refuse_and_suggest_a_model(con, function):
    con.execute("CREATE VIEW t AS SELECT i % 7 AS a, i % 5 AS b FROM range(1000000000000) r(i)").fetchall()
    with pytest.raises(duckdb.Error, match=r"more than memory_limit.*cluster_model.*cluster_predict"):
        call_function(con, function)


def test_sample_is_recorded_and_recovers_the_clusters(con):
    create_view(con, f"i AS n, {CORNERS}")
    model = create_model(con, method="kmeans", k=4, scale="none")
    assert set(model["feature"]) == set("abcd")  # n numbers the rows, though the sample has gaps
    assert model[["sampled", "rows_seen"]].drop_duplicates().values.tolist() == [[True, ROW_COUNT]]
    assert 50_000 < model["rows_fitted"][0] == model.groupby("cluster")["size"].first().sum() < ROW_COUNT / 8
    np.testing.assert_array_equal(
        get_sorted_centers(model), [[a, b, 0.5, 0.5] for a in (0.5, 10.5) for b in (0.5, 10.5)]
    )
    counts = con.execute("SELECT count(*), count(DISTINCT n % 4) FROM cluster_predict('t', 'm') GROUP BY cluster")
    assert counts.fetchall() == [(ROW_COUNT // 4, 1)] * 4


@pytest.mark.parametrize(
    ("columns", "arguments"),
    [
        (CORNERS, {}),
        ("floor(u[1] ** 9 * 3000) AS a, floor(u[2] ** 9 * 3000) AS b, floor(u[3] * 9) AS c, 'x' || i % 2 AS d", {}),
        (f"{CORNERS}, floor(u[1] ** 30 * 9) AS g", {"partition_by": "g"}),
    ],
    ids=["distinct", "repeated", "groups"],
)
def test_sample_depends_on_the_seed_and_not_on_row_order(con, columns, arguments):
    create_view(con, columns)
    create_view(con, columns, "shuffled", SHUFFLED)
    model = create_model(con, method="kmeans", **arguments)
    assert model["sampled"].all()
    pd.testing.assert_frame_equal(create_model(con, "shuffled", method="kmeans", **arguments), model, check_exact=True)
    assert create_model(con, method="kmeans", seed=1, **arguments)["origin"][0] != model["origin"][0]


@pytest.mark.parametrize("others", ["10 + u[1]", "10"])
@pytest.mark.parametrize("seed", [0, 1])
def test_frequent_row_keeps_its_share(con, others, seed):
    create_view(con, f"if(i % 10 < 7, 0, {others}) AS a, 0 AS b, 0 AS c, 0 AS d")
    model = create_model(con, method="kmeans", k=2, seed=seed).query("feature == 'a'")
    assert model["sampled"].all()
    assert model["centre"].iloc[0] == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(model["size"] / model["rows_fitted"], [0.7, 0.3], atol=0.005)


def test_small_partitions_are_sampled_completely(con):
    create_view(con, f"{CORNERS}, if(i < 100, i // 20, -1) AS g")
    model = create_model(con, k=4, partition_by="g", scale="none").query("feature == 'a'")
    sizes = model.groupby(model["partition_values"].str[0])["size"].sum()
    assert sizes.drop("-1").tolist() == [20] * 5
    assert sizes["-1"] < ROW_COUNT / 8


def test_too_many_partitions_are_refused(con):
    create_view(con, f"{CORNERS}, i // 100 AS g")
    with pytest.raises(duckdb.Error, match="for each of 15,000 groups, too few"):
        create_model(con, partition_by="g")


def test_tree_sample_is_limited_by_its_distance_matrix(con):
    create_view(con, CORNERS)
    model = create_model(con, method="hclust", linkage="average", k=4, scale="none")
    assert (get_sorted_centers(model)[:, :2] // 10).tolist().count([1, 0]) == 1
    assert 1000 < model["rows_fitted"][0] < 2000


def test_refit_samples_a_large_source(con):
    create_view(con, CORNERS)
    con.execute("CREATE TABLE few AS FROM t WHERE a > 5 OR c < 0.5 LIMIT 1000").fetchall()
    create_model(con, "few", method="kmeans", k=4, scale="none")
    con.execute("CREATE TABLE again AS FROM cluster_refit('t', 'm')").fetchall()
    assert con.execute("SELECT DISTINCT sampled, rows_seen FROM again").fetchall() == [(True, ROW_COUNT)]
    assert get_labels(predict_table(con, "few", "again")) == get_labels(predict_table(con, "few"))


def test_lists_enums_text_and_dates_are_sampled(con):
    columns = "u[1:2] AS e, ['a', 'b'][1 + i % 2]::ENUM('a', 'b') AS kind, 'r' || i % 2 AS r, 'note ' || i AS note"
    create_view(con, f"{columns}, {{'x': i}} AS nested, DATE '2020-01-01' AS day")
    model = create_model(con, metric="gower", k=2)
    assert model["sampled"].all()
    assert model.query("cluster == 1")["feature"].tolist() == ["e", "e", "kind", "r"]
    assert sorted(model["level"].dropna()) == ["a", "b", "r0", "r1"]
