"""cluster_model and cluster_predict."""

import gc

import duckdb
import numpy as np
import pandas as pd
import pytest
from model_support import assert_clusters, assert_rejected, create_model, evaluate_model_sql, get_labels, predict_table
from scipy.spatial.distance import cdist
from support import BFI_ITEMS, call_function, compute_zscores, create_table, load_dataset, make_blobs, make_likert

from duckdb_cluster.methods import hierarchical
from duckdb_cluster.udfs.models import count_open_models


def assert_prediction_matches_fit(con, method, **arguments):
    create_model(con, method=method, **arguments)
    fitted, predicted = call_function(con, method, silhouette="none", **arguments), predict_table(con)
    assert get_labels(predicted) == get_labels(fitted)
    np.testing.assert_allclose(predicted["distance"], fitted["distance"], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("missing", ["auto", "skip", "impute"])
@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("kmeans", {}),
        ("kmeans", {"metric": "cosine"}),
        ("kmeans", {"metric": "cosine", "scale": "zscore"}),
        ("kmeans", {"scale": "robust", "weight": "age", "partition_by": ["gender", "education"]}),
        ("kmedoids", {}),
        ("kmedoids", {"scale": "none", "algorithm": "clara"}),
        ("kmedoids", {"metric": "gower", "partition_by": "education"}),
        ("kmedoids", {"metric": "chebyshev", "scale": "range"}),
        ("kmodes", {}),
    ],
)
@pytest.mark.numerical
def test_prediction_reproduces_training_labels(con, method, arguments, missing):
    create_table(con, load_dataset("psych/bfi"))
    assert_prediction_matches_fit(con, method, k=4, columns=BFI_ITEMS[:6], missing=missing, **arguments)


@pytest.mark.parametrize("missing", ["auto", "skip", "impute"])
def test_prediction_reproduces_training_labels_of_mixed_columns(con, missing):
    create_table(con, load_dataset("palmerpenguins/penguins"))
    assert_prediction_matches_fit(con, "kmedoids", metric="gower", k=4, missing=missing)
    assert_prediction_matches_fit(con, "kmodes", k=5, missing=missing)


def test_centers_and_scaling_are_in_source_units(con):
    values = make_blobs(600, 3, 4) * [1, 50, 0.01] + [0, 1000, 7]
    create_table(con, values)
    model, clusters = create_model(con, method="kmeans", k=4), call_function(con, "kmeans", k=4)["cluster"]
    means = pd.DataFrame(values).groupby(clusters.to_numpy()).mean().to_numpy()
    np.testing.assert_allclose(model.pivot(index="cluster", columns="feature", values="centre"), means)
    first = model[model["cluster"] == 1]
    np.testing.assert_allclose(first[["origin", "spread"]].T, [values.mean(axis=0), values.std(axis=0, ddof=1)])
    assert model.groupby("cluster")["size"].first().tolist() == clusters.value_counts().sort_index().tolist()
    scaled = compute_zscores(values)
    inertia = ((scaled - pd.DataFrame(scaled).groupby(clusters.to_numpy()).transform("mean")) ** 2).sum().sum()
    row = model.iloc[0]
    assert row["cost"] == pytest.approx(inertia)
    assert row[["method", "metric", "rows_seen", "rows_fitted"]].tolist() == ["kmeans", "euclidean", 600, 600]
    assert row[["converged", "sampled", "format_version"]].tolist() == [True, False, 2]


@pytest.mark.parametrize("linkage", ["ward", "single", "average", "divisive"])
@pytest.mark.numerical
def test_tree_model_reproduces_training_labels(con, linkage):
    values = make_blobs(300, 2, 3, spread=2)
    create_table(con, values)
    model = create_model(con, method="hclust", linkage=linkage, k=4, scale="none")
    tree = call_function(con, "hclust", linkage=linkage, k=4, scale="none")
    members = (tree if linkage == "ward" else tree[tree["is_medoid"]]).groupby("cluster")[["x0", "x1"]].mean()
    np.testing.assert_allclose(model["centre"].to_numpy().reshape(4, 2), members)
    assert get_labels(predict_table(con)) == get_labels(tree)


def test_means_far_from_zero_keep_their_precision(con):
    create_table(con, 1.7e12 + np.array([0, 1, 10, 11]))
    assert_prediction_matches_fit(con, "kmeans", k=2, scale="none")
    assert get_labels(predict_table(con)) == [1, 1, 2, 2]
    create_table(con, 1.7e12 + np.array([0, 1, 1, 10, 11, 11]))
    create_model(con, method="kmeans", k=2, scale="none")
    np.testing.assert_allclose(predict_table(con)["distance"], np.array([2, 1, 1, 2, 1, 1]) / 3, rtol=1e-12)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_extreme_magnitudes_do_not_overflow(con, factor):
    create_table(con, make_blobs(100, 2, 3) * factor)
    assert_prediction_matches_fit(con, "kmeans", scale="none")


def test_max_iter_is_reported_as_not_converged(con):
    create_table(con, make_blobs(3000, 4, 1))
    assert_prediction_matches_fit(con, "kmeans", k=6, max_iter=1)
    assert con.execute("SELECT DISTINCT converged, iterations FROM m").fetchall() == [(False, 1)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("values", [make_blobs(90, 2, 3), make_blobs(20_000, 2, 3), make_likert(20_000, 3, 3)], ids=len)
@pytest.mark.numerical
def test_outlier_score_is_the_quantile_of_training_distances(con, values, weighted):
    weights = np.random.default_rng(0).integers(1, 4, len(values)) if weighted else np.ones(len(values))
    create_table(con, pd.DataFrame(values).add_prefix("x").assign(w=weights))
    create_model(con, method="kmeans", weight="w")
    result = predict_table(con)
    for _, rows in result.groupby("cluster"):
        cumulative_weights = rows.groupby(rows["distance"].round(9))["w"].sum().cumsum()
        exact = (cumulative_weights / cumulative_weights.iloc[-1])[rows["distance"].round(9)].to_numpy()
        underestimate = exact - rows["outlier_score"]
        tolerance = np.where(exact > 0.999, 1e-4, np.where(exact > 0.99, 1e-3, 1e-2))
        assert (underestimate > -1e-12).all()
        assert (underestimate <= (1e-12 if len(values) < 100 and not weighted else tolerance)).all()
    con.execute("CREATE TABLE far AS SELECT 1e6 AS x0, 1e6 AS x1, 1e6 AS x2").fetchall()
    assert predict_table(con, "far")["outlier_score"].tolist() == [1]


def test_columns_are_matched_by_name_and_all_returned(con):
    create_table(con, make_blobs(200, 2, 3))
    create_model(con)
    con.execute("CREATE VIEW other AS SELECT 'a' AS note, x1::VARCHAR AS X1, {'s': [1]} AS nest, x0 FROM t").fetchall()
    result = predict_table(con, "other")
    assert list(result.columns) == ["cluster", "distance", "outlier_score", "note", "X1", "nest", "x0"]
    assert get_labels(result) == get_labels(predict_table(con))


def test_feature_named_distance_is_not_the_result_column(con):
    create_table(con, load_dataset("nycflights13/flights")[["distance", "air_time"]][:3000])
    assert set(create_model(con)["feature"]) == {"distance", "air_time"}
    con.execute("CREATE TABLE once AS FROM cluster_predict('t', 'm')").fetchall()
    once, twice = predict_table(con), predict_table(con, "once")
    assert once["distance_1"].tolist() == con.execute("FROM t").df()["distance"].tolist()
    pd.testing.assert_frame_equal(twice.iloc[:, :3], once.iloc[:, :3])
    pd.testing.assert_frame_equal(create_model(con, "once", "again"), create_model(con))
    con.execute("CREATE TABLE without AS SELECT * EXCLUDE (distance_1) FROM once").fetchall()
    with pytest.raises(duckdb.Error, match="needs the column 'distance'"):
        predict_table(con, "without")


@pytest.mark.parametrize("source", ["t", "rows.parquet", "filtered"])
def test_source_order_is_preserved_on_multiple_threads(connect, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    con = connect(config={"threads": 4})
    con.execute("""
        CREATE TABLE t AS SELECT i AS id, hash(i) % 1000 AS x FROM range(400000) r(i);
        COPY t TO 'rows.parquet' (ROW_GROUP_SIZE 30000);
        CREATE VIEW filtered AS FROM t WHERE id + 1 > 0 AND x + 1 > 0 AND id + x >= 0;
    """).fetchall()
    create_model(con)
    con.execute(f"CREATE TABLE result AS FROM cluster_predict('{source}', 'm')").fetchall()
    assert (con.execute("FROM result").df()["id"] == np.arange(400_000)).all()
    assert (predict_table(con, source)["id"] == np.arange(400_000)).all()


def test_predict_streams(con):
    create_table(con, {"range": [0.0, 1, 10, 11]})
    create_model(con, k=2)
    query = (
        "WITH unbounded AS (FROM range(1000000000000)) SELECT cluster FROM cluster_predict('unbounded', 'm') LIMIT 12"
    )
    assert con.execute(query).df()["cluster"].tolist() == [1] * 6 + [2] * 6


def test_unseen_category_is_a_mismatch(con):
    create_table(con, {"a": list("xxxyyy"), "b": list("pppqqq"), "c": list("uuuvvv")})
    create_table(con, {"a": ["new", "new", "NA"], "b": ["q", "new", "q"], "c": ["v", "new", "v"]}, "other")
    for method, metric in ("kmodes", "hamming"), ("kmedoids", "gower"):
        create_model(con, method=method, metric=metric, k=2)
        result = predict_table(con, "other")
        assert get_labels(result) == [2, 1, 2]
        np.testing.assert_allclose(result["distance"], [1 / 3, 1, 0])


def test_empty_sources_give_empty_results(con):
    create_table(con, make_blobs(50, 2, 2))
    con.execute("CREATE TABLE nothing AS FROM t LIMIT 0").fetchall()
    create_model(con)
    assert create_model(con, "nothing", "blank").empty
    for model in "m", "blank":
        assert list(predict_table(con, "nothing", model).columns) == [
            "cluster",
            "distance",
            "outlier_score",
            "x0",
            "x1",
        ]
        assert (
            con.execute(f"FROM cluster_refit('nothing', '{model}')").fetchall()
            == con.execute(f"FROM {model}").fetchall()
        )
    with pytest.raises(duckdb.Error, match="cluster_predict: the model has no rows"):
        predict_table(con, "t", "blank")


@pytest.mark.parametrize("function", ["cluster_predict", "cluster_refit"])
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("x0, x1 AS x_1", "needs the column 'x1', which the source lacks. Add it, or rename 'x_1'"),
        ("x0, DATE '2020-01-01' AS x1", "reads 'x1' as a number"),
        ("x0, [x1] AS x1", "reads 'x1' as a number"),
        ("x0, 'high' AS x1", "'x1' holds 'high', which is no number"),
    ],
)
def test_incompatible_source_is_an_error(con, function, columns, message):
    create_table(con, make_blobs(50, 2, 2))
    create_model(con)
    with pytest.raises(duckdb.Error, match=f"^Invalid Input Error: {function}: .*{message}"):
        con.execute(f"WITH s AS (SELECT {columns} FROM t) FROM {function}('s', 'm')").fetchall()


def test_all_null_column_may_have_any_type(con):
    create_table(con, make_blobs(50, 2, 2))
    create_model(con)
    results = [
        con.execute(f"WITH s AS (SELECT x0, NULL::{kind} AS x1 FROM t) FROM cluster_predict('s', 'm')").df()
        for kind in ("DOUBLE", "DATE", "VARCHAR")
    ]
    assert get_labels(results[0]) == get_labels(results[1]) == get_labels(results[2])
    assert 0 not in get_labels(results[0])


def test_missing_error_applies_to_new_rows(con):
    create_table(con, make_blobs(50, 2, 2))
    create_model(con, missing="error")
    con.execute("INSERT INTO t VALUES (1, 'nan')").fetchall()
    with pytest.raises(duckdb.Error, match="'x1' has a missing value"):
        predict_table(con)


@pytest.mark.in_process
def test_model_is_released_after_success_and_error(con):
    create_table(con, make_blobs(50, 2, 2))
    create_model(con)
    predict_table(con)
    with pytest.raises(duckdb.Error):
        con.execute("WITH s AS (SELECT 1 AS y) FROM cluster_predict('s', 'm')").fetchall()
    con.execute("SELECT 1").fetchall()
    gc.collect()
    assert count_open_models() == 0


def test_model_is_independent_of_row_order(con):
    create_table(con, load_dataset("palmerpenguins/penguins"))
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(rownames)").fetchall()
    for name, source in ("a", "t"), ("b", "shuffled"):
        create_model(con, source, name, metric="gower", partition_by="island", weight="year")
    assert con.execute("FROM a").fetchall() == con.execute("FROM b").fetchall()


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "chebyshev", "hamming", "gower"])
@pytest.mark.parametrize(
    "types", [("INTEGER", "FLOAT"), ("UBIGINT", "TINYINT"), ("BIGINT", "FLOAT"), ("FLOAT", "FLOAT"), ("UINTEGER",) * 2]
)
def test_fused_kernel_matches_the_general_path(con, types, metric):
    """Text takes the general path. The second batch has missing values, and the third is a partial tile."""
    con.execute(f"""
        CREATE TABLE t AS SELECT
            (16777217 + hash(i) % 9)::{types[0]} AS a, if(i // 9 = 300, NULL, hash(-i) % 50)::{types[1]} AS b
        FROM range(4100) r(i);
        CREATE VIEW as_text AS SELECT COLUMNS(*)::DOUBLE::VARCHAR FROM t
    """).fetchall()
    create_model(con, metric=metric)
    pd.testing.assert_frame_equal(
        predict_table(con).iloc[:, :3], predict_table(con, "as_text").iloc[:, :3], check_exact=True
    )


@pytest.mark.parametrize("feature", ["x0", "x0::VARCHAR"])
def test_columns_of_any_other_type_pass_through(con, feature):
    create_table(con, make_blobs(64, 1, 2))
    create_model(con)
    others = "union_value(u := 1), INTERVAL 1 DAY, 1::BIT, 1::BIGNUM, MAP {1: 2}, '01:00'::TIMETZ, 'a'::BLOB, NULL"
    con.execute(f"CREATE VIEW s AS SELECT {feature} AS x0, {others} FROM t").fetchall()
    con.execute(f"CREATE VIEW wider AS SELECT *, {others} FROM m").fetchall()
    expected = con.execute("SELECT p.cluster, s.* FROM cluster_predict('t', 'm') p POSITIONAL JOIN s").fetchall()
    found = con.execute("SELECT * EXCLUDE (distance, outlier_score) FROM cluster_predict('s', 'wider')").fetchall()
    assert found == expected


def test_booleans_are_read_when_duckdb_exports_them_as_bytes(con):
    create_table(con, load_dataset("palmerpenguins/penguins").assign(male=lambda rows: rows["sex"] == "male"))
    create_model(con, columns=["male", "year"])
    expected = get_labels(predict_table(con))
    con.execute("SET arrow_lossless_conversion = true").fetchall()
    create_model(con, columns=["male", "year"])
    assert [number for (number,) in con.execute("SELECT cluster FROM cluster_predict('t', 'm')").fetchall()] == expected


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("source", ["FROM t WHERE id >= 2040", "FROM range(6000) r(id) WHERE id + id % 2 >= 2040"])
def test_source_order_is_preserved_after_a_small_batch(con, threads, source):
    con.execute(f"SET threads = {threads}; CREATE TABLE t AS FROM range(6000) r(id); CREATE VIEW s AS {source}")
    create_model(con, columns="id")
    assert predict_table(con, "s")["id"].tolist() == con.execute("FROM s").df()["id"].tolist()


def test_single_linkage_model_follows_the_chain(con):
    """8 is nearer to the other cluster's medoid than to its own."""
    create_table(con, {"x": [*range(9), 10.5, 11]})
    create_model(con, method="hclust", linkage="single", k=2)
    assert_clusters(con, "t", [1] * 9 + [2] * 2)


@pytest.mark.parametrize(
    "arguments", [{}, {"weight": "w"}, {"linkage": "average", "metric": "gower"}, {"partition_by": "gender"}], ids=str
)
@pytest.mark.numerical
def test_tree_model_reproduces_a_survey_with_ties_and_missing_values(con, arguments):
    survey = load_dataset("psych/bfi")[:700]
    create_table(con, survey.assign(w=np.arange(len(survey)) % 4))
    assert_prediction_matches_fit(con, "hclust", k=4, columns=BFI_ITEMS[:5], **arguments)
    assert get_labels(evaluate_model_sql(con)) == get_labels(predict_table(con))


def test_exemplars_are_a_few_scaled_training_points(con):
    values = make_blobs(2000, 2, 3, spread=10)
    create_table(con, values)
    exemplars = create_model(con, method="ward")["exemplars"].dropna().item().reshape(-1, 2)
    assert 3 <= len(exemplars) < 50
    assert cdist(exemplars, compute_zscores(values)).min(axis=1).max() < 1e-12


@pytest.mark.in_process
def test_exemplar_limit_applies_to_models_only(con, monkeypatch):
    monkeypatch.setattr(hierarchical, "MAX_EXEMPLARS", 10)
    create_table(con, make_blobs(500, 4, 1))
    assert call_function(con, "ward")["cluster"].nunique() == 3
    with pytest.raises(duckdb.Error, match="takes more than 10 exemplars"):
        create_model(con, method="ward")


def test_gower_assigns_only_rows_with_half_of_their_values(con):
    create_table(con, make_likert(100, 13, 2))
    row = create_model(con, metric="gower", k=2).query("cluster == 2")["centre"].to_numpy()
    create_table(con, [np.where(np.arange(13) < count, row, np.nan) for count in (1, 6, 7, 13)], "sparse")
    assert_clusters(con, "sparse", [None, None, 2, 2])


def test_missing_codes_are_stored_and_applied(con):
    create_table(con, {"a": [1, 1, 2, 5, 5, 99], "b": [1, 2, 1, 5, 4, 5]})
    create_model(con, k=2, missing_values=[99])
    create_table(con, {"a": [99, 99, 98], "b": [1, 99, 1]}, "other")
    con.execute("CREATE VIEW as_text AS SELECT COLUMNS(*)::DOUBLE::VARCHAR FROM other")
    for source in "other", "as_text":
        assert_clusters(con, source, [1, None, 2])


def test_distance_beside_an_empty_cluster_column_is_a_feature(con):
    con.execute("CREATE TABLE t AS SELECT NULL::INTEGER AS cluster, unnest([1.5, 2, 2.5, 50, 51])::DOUBLE AS distance")
    create_model(con, k=2)
    con.execute("CREATE OR REPLACE TABLE m AS FROM cluster_refit('t', 'm')")
    assert_clusters(con, "t", [1, 1, 1, 2, 2])
    con.execute("UPDATE t SET cluster = 1")
    assert_rejected(con, "t", "needs the column 'distance'")


def test_weight_adds_row_weight_before_the_source_columns(con):
    create_table(con, {"x": [0, 1, 10], "row_weight": 7, "W": [2, 0, 5]})
    create_model(con, k=2, columns="x")
    result = con.execute("FROM cluster_predict('t', 'm', weight := 'w')").df()
    assert list(result.columns) == ["cluster", "distance", "outlier_score", "row_weight", "x", "row_weight_1", "W"]
    assert result["row_weight"].tolist() == [2, 0, 5]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("weight := 'y'", "weight names 'y'"),
        ("weight := 'x'", "'x' holds -1"),
        ("probabilities := true", "needs a mixture model, not one of kmedoids"),
        ("probabilities := 'often'", "probabilities must be true or false"),
    ],
)
def test_invalid_predict_argument_is_an_error(con, argument, message):
    create_table(con, {"x": [-1, 1, 10]})
    create_model(con, k=2)
    with pytest.raises(duckdb.Error, match=f"cluster_predict: .*{message}"):
        con.execute(f"FROM cluster_predict('t', 'm', {argument})").fetchall()
