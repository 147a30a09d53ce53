"""The model table: stored versions, round trips, edits and damage."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from model_support import assert_clusters, create_model, get_labels, predict_table
from support import create_table, load_dataset, make_blobs

from duckdb_cluster.models.deserialization import deserialize_model
from duckdb_cluster.models.schema import MODEL_COLUMNS
from duckdb_cluster.models.serialization import serialize_model
from duckdb_cluster.quoting import quote_literal

# Fitted on the rows below by the release that introduced each format. Never regenerate them: users have such files.
STORED_MODELS = Path(__file__).parent / "models"
CREATE_TRAINING_TABLE = """
    CREATE TABLE t AS SELECT
        ['north', NULL][1 + i % 2] AS region, nullif(i * 37 % 101, 3) + 1.7e12 AS amount, i * 7 % 11 > 4 AS member,
        DATE '2024-01-01' + (i * 53 % 97)::INTEGER AS day, ['Low', 'Medium', 'High'][1 + i * i % 7 % 3] AS rating,
        ['red', 'green', 'blue', NULL][1 + i * 5 % 13 % 4] AS colour, [i % 5, i % 3]::DOUBLE[] AS place, 1 AS constant
    FROM range(60) r(i)
"""


@pytest.fixture
def model(con):
    create_table(con, load_dataset("palmerpenguins/penguins"))
    create_model(con, metric="gower", partition_by="island", missing="impute", levels=["male", "female"])


@pytest.mark.parametrize("name", sorted(path.stem for path in STORED_MODELS.glob("*.parquet")))
def test_stored_model_gives_its_stored_predictions(con, name):
    con.execute(CREATE_TRAINING_TABLE).fetchall()
    con.execute(f"CREATE TABLE m AS FROM {quote_literal(str(STORED_MODELS / f'{name}.parquet'))}").fetchall()
    expected = pd.read_csv(STORED_MODELS / f"{name}.csv")
    pd.testing.assert_frame_equal(predict_table(con).iloc[:, :3], expected, check_dtype=False, rtol=1e-9)
    [(expression,)] = con.execute("FROM cluster_model_sql('m')").fetchall()
    assert get_labels(con.execute(f"SELECT {expression} AS cluster FROM t").df()) == get_labels(expected)
    con.execute("CREATE TABLE again AS FROM cluster_refit('t', 'm')").fetchall()
    assert get_labels(predict_table(con, "t", "again")) == get_labels(expected)


def test_columns_are_as_declared_and_documented(con, model):
    assert {name: kind for name, kind, *_ in con.execute("DESCRIBE m").fetchall()} == MODEL_COLUMNS
    page = (Path(__file__).parents[2] / "docs" / "model-format.md").read_text(encoding="utf-8")
    assert [name for name in MODEL_COLUMNS if f"`{name}`" not in page] == []


@pytest.mark.parametrize("file", ["model.parquet", "model.json", "a.b/model.2024.parquet"])
def test_model_survives_a_file_round_trip(con, model, tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    Path("a.b").mkdir()
    con.execute(f"COPY m TO '{file}'").fetchall()
    pd.testing.assert_frame_equal(predict_table(con, "t", file), predict_table(con), check_exact=True)


def test_model_survives_a_data_frame_round_trip(con, model):
    create_table(con, con.execute("FROM m").df(), "copied")
    pd.testing.assert_frame_equal(predict_table(con, "t", "copied"), predict_table(con), check_exact=True)


def test_model_from_csv_is_an_error(con, model, tmp_path):
    con.execute(f"COPY m TO '{tmp_path}/model.csv'").fetchall()
    with pytest.raises(duckdb.Error, match="as after a round trip through CSV"):
        predict_table(con, "t", tmp_path / "model.csv")


def test_order_case_and_extra_columns_do_not_matter(con, model):
    columns = ", ".join(f'"{name}" AS "{name.upper()}"' for name in reversed(MODEL_COLUMNS))
    con.execute(f"CREATE VIEW v AS SELECT now() AS loaded_at, {columns} FROM m ORDER BY hash(m)").fetchall()
    pd.testing.assert_frame_equal(predict_table(con, "t", "v"), predict_table(con))


def test_model_may_be_filtered_to_some_partitions(con, model):
    con.execute("CREATE VIEW v AS FROM m WHERE partition_values = ['Dream']").fetchall()
    unfiltered = predict_table(con)
    assert (
        get_labels(predict_table(con, "t", "v")) == (unfiltered["cluster"] * (unfiltered["island"] == "Dream")).tolist()
    )


@pytest.mark.parametrize(
    "function_call", ["cluster_predict('t', 'v')", "cluster_refit('t', 'v')", "cluster_model_sql('v')"]
)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("FROM t", "is not a model"),
        ("FROM range(1000000000000)", "is not a model"),
        ("FROM m LIMIT 0", "has no rows"),
        ("SELECT * EXCLUDE (spread, unit) FROM m", "lacks the columns 'spread', 'unit'"),
        ("SELECT * REPLACE (3 AS format_version) FROM m", "format version 3, and this release reads up to 2"),
        ("SELECT * REPLACE (NULL AS format_version) FROM m", "format_version is NULL"),
        ("FROM m OFFSET 1", "rows are missing or repeated"),
        ("FROM m WHERE cluster <> 3", "rows are missing or repeated"),
        ("FROM m WHERE feature <> 'year'", "rows are missing or repeated"),
        ("FROM m UNION ALL FROM m", "rows are missing or repeated"),
        ("FROM m UNION ALL BY NAME FROM cluster_model('t')", "disagree in"),
        ("SELECT * REPLACE (least(cluster, 2) AS cluster) FROM m", "rows are missing or repeated"),
        ("SELECT * REPLACE (cluster / 2 AS cluster) FROM m", "'cluster' is not of type INTEGER"),
        ("SELECT * REPLACE ('wide' AS spread) FROM m", "'spread' is not of type DOUBLE"),
        ("SELECT * REPLACE (0 AS spread) FROM m", "a spread is not positive"),
        ("SELECT * REPLACE (spread * cluster AS spread) FROM m", "disagree in 'spread'"),
        ("SELECT * REPLACE (NULL AS centre) FROM m", "a centre is missing"),
        ("SELECT * REPLACE (NULL AS fill) FROM m", "a fill is missing"),
        ("SELECT * REPLACE (NULL AS rank_shares) FROM m", "lacks its rank_distances"),
        ("SELECT * REPLACE (NULL AS levels) FROM m", "'sex' lacks its levels"),
        ("SELECT * REPLACE (NULL AS partition_by) FROM m", "does not match partition_by"),
        ("SELECT * REPLACE ('taxi' AS metric) FROM m", "metric must be one of"),
        ("SELECT * REPLACE ('shape' AS kind) FROM m", "of the kind 'shape'"),
        ("SELECT * EXCLUDE (component) FROM m", "lacks the column 'component'"),
        ("SELECT * REPLACE (component + 1 AS component) FROM m", "rows are missing or repeated"),
        ("SELECT * REPLACE ('{' AS arguments) FROM m", "'arguments' does not hold a JSON object"),
        ("""SELECT * REPLACE ('{"warp": 9}' AS arguments) FROM m""", "has the field 'warp'.*Upgrade"),
        ("""SELECT * REPLACE ('{"warp": 9}' AS feature_rules) FROM m""", "has the field 'warp'.*Upgrade"),
        ("""SELECT * REPLACE ('{"missing_values": 9}' AS feature_rules) FROM m""", "'feature_rules' is invalid"),
        ("SELECT * REPLACE (NULL AS feature_rules) FROM m", "'species' lacks its levels"),
        ("SELECT * REPLACE ('[{}, {}]' AS partition_rules) FROM m", "does not match partition_by"),
        ("SELECT * REPLACE ('spectral' AS method) FROM m", "no method 'spectral'.*Upgrade"),
        ("SELECT * REPLACE (if(component + coordinate = 2, [1], NULL) AS exemplars) FROM m", "do not match"),
        ("SELECT * REPLACE ('name ' || coordinate AS name) FROM m", "disagree in 'name'"),
        ("SELECT * REPLACE (feature || cluster AS feature) FROM m", "disagree in 'feature'"),
    ],
)
def test_damaged_model_is_a_clear_error(con, model, function_call, damage, message):
    con.execute(f"CREATE VIEW v AS {damage}").fetchall()
    with pytest.raises(duckdb.Error, match=f"^Invalid Input Error: {function_call.split('(')[0]}: .*{message}"):
        con.execute(f"FROM {function_call}").fetchall()


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "hclust", "linkage": "average", "metric": "gower"},
        {"method": "hdbscan", "partition_by": "island"},
        {"method": "dbscan", "eps": 40, "min_samples": 12, "partition_by": "island"},
        {"method": "gaussian_mixture", "k": 2, "covariance": "full"},
        {"method": "latent_class", "k": 2},
        {"method": "kmeans", "transform": "rank", "column_weights": {"bill_depth_mm": 2}},
    ],
    ids=str,
)
@pytest.mark.numerical
def test_every_kind_of_state_survives_round_trips(con, tmp_path, arguments):
    create_table(con, load_dataset("palmerpenguins/penguins"))
    create_table(con, create_model(con, **arguments), "from_frame")
    expected = predict_table(con)
    assert expected["cluster"].nunique() > 1
    con.execute(f"COPY m TO '{tmp_path}/m.json'; COPY m TO '{tmp_path}/m.parquet'")
    for model in "from_frame", tmp_path / "m.json", tmp_path / "m.parquet":
        pd.testing.assert_frame_equal(predict_table(con, "t", model), expected, check_exact=True)

    rows = con.sql("FROM m").to_arrow_table().combine_chunks()
    restored = deserialize_model(rows.to_struct_array().chunk(0))
    assert pa.table(serialize_model(restored)).to_pylist() == rows.to_pylist()


def test_merged_components_predict_the_union_of_their_rows(con):
    create_table(con, make_blobs(300, 2, 3))
    create_model(con, method="gaussian_mixture", k=3, covariance="diag")
    query = "FROM cluster_predict('t', 'm', probabilities := true)"
    before = con.execute(query).df()
    con.execute("UPDATE m SET cluster = if(cluster = 3, 1, cluster), clusters = 2")
    assert_clusters(con, "t", before["cluster"].replace(3, 1))
    after, probabilities = con.execute(query).df(), np.stack(before["probabilities"])
    merged = np.column_stack([probabilities[:, 0] + probabilities[:, 2], probabilities[:, 1]])
    np.testing.assert_allclose(np.stack(after["probabilities"]), merged)
    np.testing.assert_allclose(after["probability"], merged[np.arange(300), after["cluster"] - 1])


def test_partition_without_clusters_predicts_noise(con):
    create_table(con, {"g": list("aaaabbb"), "x": [0, 0.1, 0.2, 50, 0, 20, 40]})
    model = create_model(con, method="dbscan", eps=1, min_samples=3, partition_by="g")
    assert model[["cluster", "size", "share", "clusters"]].values.tolist() == [
        [0, 1, 0.25, 1],
        [1, 3, 0.75, 1],
        [0, 3, 1, 0],
    ]
    con.execute("INSERT INTO t VALUES ('b', NULL), ('c', 0)")
    assert_clusters(con, "t", [1, 1, 1, 0, 0, 0, 0, None, None])
    noise = predict_table(con).query("cluster == 0")
    assert noise["distance"].isna().all()
    assert noise["outlier_score"].tolist() == [1] * 4


def test_version_1_table_ignores_its_users_columns_and_keeps_cluster_0(con):
    con.execute(CREATE_TRAINING_TABLE)
    path = quote_literal(str(STORED_MODELS / "version-1-kmeans.parquet"))
    con.execute(
        f"CREATE TABLE m AS SELECT * REPLACE (cluster - 1 AS cluster), 'x' AS component, 5 AS arguments FROM {path}"
    )
    expected = pd.read_csv(STORED_MODELS / "version-1-kmeans.csv")["cluster"]
    assert_clusters(con, "t", [None if pd.isna(number) else number - 1 for number in expected])


def test_tree_model_without_its_exemplars_is_an_error(con):
    create_table(con, make_blobs(50, 2, 3))
    create_model(con, method="hclust", linkage="single")
    con.execute("UPDATE m SET exemplars = NULL")
    with pytest.raises(duckdb.Error, match="exemplars, exemplar_components and exemplar_radii do not match"):
        predict_table(con)


def test_center_and_level_can_be_edited(con):
    create_table(con, {"x": [0, 0, 1, 9, 10], "kind": list("aaabb")})
    create_model(con, metric="gower", k=2)
    con.execute("UPDATE m SET level = if(level = 'b', 'new', level), centre = if(centre > 5, 4, centre)")
    create_table(con, {"x": [4], "kind": ["new"]}, "other")
    assert predict_table(con, "other")[["cluster", "distance"]].values.tolist() == [[2, 0]]
