"""cluster_model_sql, run in a DuckDB that has none of the functions."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from model_support import assert_clusters, assert_rejected, create_model, evaluate_model_sql, get_labels, predict_table
from support import call_function, create_table, load_dataset, make_blobs, make_likert

from duckdb_cluster.distances.metrics import METRICS


def assert_matches_prediction(con, source="t", alias="s"):
    expected = get_labels(con.execute(f"SELECT cluster FROM cluster_predict('{source}', 'm')").df())
    assert len(set(expected) - {0}) > 1
    assert get_labels(evaluate_model_sql(con, source, alias=alias)) == expected


def add_missing_values(values, seed):
    offsets = np.random.default_rng(seed).choice([0, np.nan, np.inf], values.shape, p=[0.9, 0.09, 0.01])
    return values + offsets


@pytest.mark.parametrize("missing", ["auto", "skip", "impute"])
@pytest.mark.parametrize("metric", METRICS)
def test_each_metric_matches_on_ties_and_missing_values(con, metric, missing):
    rescale = (lambda values: values[:, :2] * [44, 90] - [44, 90]) if metric == "haversine" else lambda values: values
    create_table(con, add_missing_values(rescale(np.minimum(make_likert(400, 4, 3) - 2, 2).clip(0)), 1))
    create_table(con, add_missing_values(rescale(np.random.default_rng(2).integers(0, 4, (1500, 4))), 3), "other")
    create_model(con, k=4, metric=metric, p=3 if metric == "minkowski" else None, missing=missing)
    assert_matches_prediction(con, "other")


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "kmeans"},
        {"method": "kmeans", "metric": "cosine", "scale": "zscore"},
        {"method": "ward", "scale": "robust"},
        {"method": "kmodes"},
        {"metric": "gower", "missing": "impute"},
        {"metric": "gower", "partition_by": ["sex", "year"]},
        {"metric": "minkowski", "p": 400, "scale": "none"},
    ],
    ids=str,
)
def test_real_data_matches_with_unseen_categories_and_partitions(con, arguments):
    penguins = load_dataset("palmerpenguins/penguins")
    create_table(con, penguins[(penguins["island"] != "Torgersen") & (penguins["year"] > 2007)])
    create_table(con, penguins, "other")
    create_model(con, k=4, **arguments)
    assert_matches_prediction(con, "other")


def test_each_feature_kind_matches(con):
    con.execute("""
        CREATE TABLE t AS SELECT
            [hash(i) % 7, hash(i, 1) % 5]::FLOAT[2] AS embedding, nullif(hash(i, 2) % 3, 0) = 1 AS flag,
            DATE '2024-01-01' + (hash(i, 3) % 300)::INTEGER AS day, (hash(i, 4) % 100 / 10)::DECIMAL(4, 1) AS price,
            ['Low', ' high', 'Medium', 'NA'][1 + (hash(i, 5) % 4)::INTEGER] AS rating, 7 AS constant,
            ['1.5', '2', 'N/A', ' 4 '][1 + (hash(i, 6) % 4)::INTEGER] AS written,
            ['S', 'M', 'L'][1 + (hash(i, 7) % 3)::INTEGER]::ENUM('S', 'M', 'L') AS shirt
        FROM range(500) r(i);
        INSERT INTO t (day, price, shirt, flag, rating) VALUES ('infinity', 1, 'M', true, 'Low');
    """).fetchall()
    columns = [name for name, *_ in con.execute("DESCRIBE t").fetchall()]
    create_model(con, metric="gower", k=5, columns=columns, levels=["Low", "Medium", "High"], ordinal=["shirt"])
    assert_matches_prediction(con)


def test_names_and_values_are_quoted(con):
    special_texts = ["it's", 'say "hi"', "'); DROP TABLE t; --", "back\\slash\nline", "nul\0", "{x} $1 ?"]
    rng = np.random.default_rng(0)
    names = ["it's", 'a "b"', "select", "x); --", "v", "t", "pairs", "point", "i", "n"]
    create_table(con, pd.DataFrame({name: rng.choice(np.array(special_texts, object), 300) for name in names}))
    create_model(con, method="kmodes", partition_by='a "b"')
    for alias in "s", "v", "t":
        assert_matches_prediction(con, alias=alias)
    create_table(con, pd.DataFrame(make_blobs(200, 6, 3), columns=["n", "v", "most", "x", "centre", "pairs"]))
    for metric, p in ("cosine", None), ("minkowski", 3):
        create_model(con, metric=metric, p=p)
        for alias in "n", "v", "pairs":
            assert_matches_prediction(con, alias=alias)


def test_wide_embedding_matches(con):
    create_table(con, {"embedding": list(make_blobs(60, 1536, 3))})
    create_model(con, method="kmeans", metric="cosine")
    assert_matches_prediction(con)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("'many', 'Low', [1, 2]", "'x' holds a value that is no number"),
        ("'1', 'Huge', [1, 2]", "'r' holds a value that is none of its levels"),
        ("'1', 'Low', [1]", "'e' holds a list whose length is not 2"),
        ("NULL, 'Low', [1, 2]", "missing := 'error'"),
    ],
)
def test_rows_that_predict_rejects_are_rejected(con, row, message):
    con.execute("CREATE TABLE t AS FROM (VALUES ('1', 'Low', [1, 2]), ('5', 'High', [3, 9])) v(x, r, e)").fetchall()
    create_model(con, k=2, levels=["Low", "High"], missing="error")
    con.execute(f"INSERT INTO t VALUES ({row})").fetchall()
    with pytest.raises(duckdb.Error, match="cluster_predict"):
        predict_table(con)
    with pytest.raises(duckdb.Error, match=message):
        evaluate_model_sql(con)


def test_incomplete_medoid_at_distance_0_from_another_keeps_its_cluster(con):
    create_table(con, [(2, 2, np.nan), (np.nan, 2, 0), (np.nan, 1, 1), (2, 2, 2), (np.nan, 2, 1), *[(1, 2, 0)] * 3])
    fitted = call_function(con, "kmedoids", metric="gower")
    assert fitted["is_medoid"][:2].all()
    assert fitted["cluster"][0] != fitted["cluster"][1]
    create_model(con, metric="gower")
    assert get_labels(predict_table(con)) == get_labels(evaluate_model_sql(con)) == get_labels(fitted)


def test_two_features_named_like_result_columns_are_never_misread(con):
    create_table(con, pd.DataFrame(make_blobs(40, 3, 3), columns=["probability", "distance", "fare"]))
    create_model(con, columns=["probability", "distance", "fare"])
    assert_matches_prediction(con)
    con.execute("CREATE TABLE labeled AS FROM hdbscan('t', columns := 'fare')")
    with pytest.raises(duckdb.Error, match="a result has renamed the model's column 'probability'"):
        evaluate_model_sql(con, "labeled")


def test_reading_rules_match(con):
    """Non-answers, missing codes, checkboxes, boolean words, intervals and variant spellings."""
    answers = {
        "agreement": [
            "Agree",
            "strongly  agree ",
            "Disagree",
            "Don\N{RIGHT SINGLE QUOTATION MARK}t know",
            "Strongly disagree",
        ],
        "owns": ["Yes", "no", " NO", "Prefer not to say"],
        "box_a": ["Selected", None],
        "box_b": ["Radio", None],
        "gender": ["Male", "male ", "Female", "Refused", "Other"],
        "region": ["EU", "NA", "APAC"],
        "rating": [1, 2, 3, 4, 5, 99],
        "days": [1, 40, 400],
    }
    rng = np.random.default_rng(0)
    create_table(
        con, {name: [values[i] for i in rng.integers(len(values), size=600)] for name, values in answers.items()}
    )
    con.execute("ALTER TABLE t ALTER days TYPE INTERVAL USING to_days(days::INTEGER)")
    model = create_model(con, metric="gower", k=8, missing_values=[99])
    assert set(model["kind"]) == {"ordinal", "checkbox", "category", "number", "interval"}
    assert_matches_prediction(con)
    model = create_model(con, k=8, columns=["owns", "agreement", "box_a", "box_b"])
    assert set(model["kind"]) == {"boolean", "ordinal", "checkbox"}
    assert_matches_prediction(con)


def test_automatic_imputation_matches(con):
    values = make_likert(400, 8, 3)
    values[np.random.default_rng(0).random(values.shape) < 0.25] = np.nan
    create_table(con, values)
    assert create_model(con, method="kmeans")["fill"].notna().all()
    assert 0 in get_labels(predict_table(con))
    assert_matches_prediction(con)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "haversine", "gower"])
@pytest.mark.parametrize("method", ["dbscan", "hdbscan", "hclust"])
@pytest.mark.numerical
def test_exemplars_and_noise_match(con, method, metric):
    column_count = 2 if metric == "haversine" else 3
    create_table(con, make_blobs(150, column_count, 3, spread=8))
    create_table(
        con,
        add_missing_values(make_blobs(300, column_count, 3, spread=8) * np.linspace(-2, 3, 300)[:, None], 0),
        "other",
    )
    create_model(con, method=method, metric=metric, **{"linkage": "single"} if method == "hclust" else {})
    expected = [cluster for (cluster,) in con.execute("SELECT cluster FROM cluster_predict('other', 'm')").fetchall()]
    assert {1, 2, *([0] if method == "dbscan" else [])} <= set(expected)
    assert_clusters(con, "other", expected)


@pytest.mark.parametrize("result", ["kmeans('t')", "cluster_predict('t', 'm')", "cluster_predict('once', 'm')"])
def test_feature_named_distance_is_read_from_a_result(con, result):
    create_table(con, pd.DataFrame(make_blobs(40, 2, 3) * 100, columns=["distance", "fare"]))
    create_model(con)
    expected = get_labels(predict_table(con))
    con.execute(f"CREATE TABLE once AS FROM kmeans('t'); CREATE TABLE labeled AS FROM {result}")
    assert_clusters(con, "t", expected)
    assert_clusters(con, "labeled", expected)
    [(expression,)] = con.execute("FROM cluster_model_sql('m')").fetchall()
    assert con.execute(f"SELECT count(*) FROM labeled WHERE {expression} = 1").fetchall() == [(expected.count(1),)]
    con.execute("CREATE TABLE dropped AS SELECT * EXCLUDE (distance_1) FROM once")
    assert_rejected(con, "dropped", "needs the column 'distance'")


@pytest.mark.parametrize(
    ("name", "other_columns", "is_own"),
    [
        ("distance", "1 AS cluster", False),
        ("distance", "1::BIGINT AS CLUSTER", False),
        ("distance", "0.5::DOUBLE AS silhouette", False),
        ("distance", "NULL::INTEGER AS cluster", True),
        ("distance", "'north' AS cluster", True),
        ("distance", "'slim' AS silhouette", True),
        ("distance", "0.5::DOUBLE AS silhouette, 2 AS neighbor", True),
        ("silhouette", "1 AS cluster", False),
        ("silhouette", "2 AS neighbor", False),
        ("silhouette", "1 AS cluster, false AS is_medoid, 1::DOUBLE AS distance", False),
        ("silhouette", "1 AS cluster, 1::DOUBLE AS distance, 1::DOUBLE AS outlier_score", True),
        ("outlier_score", "1 AS cluster", False),
        ("probability", "[0.5, 0.5]::DOUBLE[] AS probabilities", False),
        ("probability", "1 AS cluster", True),
    ],
)
def test_column_of_a_partial_result_is_not_read_as_a_feature(con, name, other_columns, is_own):
    create_table(con, {name: [1.5, 2, 2.5, 50, 51]})
    create_model(con, k=2)
    for select_list in f"{other_columns}, *", f"*, {other_columns}":
        con.execute(f"CREATE OR REPLACE TABLE s AS SELECT {select_list} FROM t")
        if is_own:
            assert_clusters(con, "s", [1, 1, 1, 2, 2])
        else:
            assert_rejected(con, "s", f"needs the column '{name}'")
