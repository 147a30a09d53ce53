"""cluster_score and cluster_silhouette, on a fit's result and on labels from any tool."""

import math

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics
from support import (
    BFI_ITEMS,
    build_call_sql,
    call_function,
    compute_zscores,
    create_table,
    load_dataset,
    make_blobs,
    make_likert,
)

UNSCALED_EUCLIDEAN = {"metric": "euclidean", "scale": "none"}
DISTANCE_FUNCTIONS = ["cluster_score", "cluster_silhouette", "cluster_map"]


def create_labeled_table(con, values, labels, **extra_columns):
    create_table(
        con, pd.DataFrame(np.reshape(values, (len(labels), -1))).add_prefix("x").assign(cluster=labels, **extra_columns)
    )


def store_fit(con, function, **arguments):
    con.execute(f"CREATE OR REPLACE TABLE fit AS {build_call_sql(function, **arguments)}")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("rows", [200, 2600])
@pytest.mark.numerical
def test_against_scikit_learn_where_equal_rows_have_different_labels(con, metric, rows):
    values, rng = make_likert(rows, 3 if rows == 200 else 7, 3), np.random.default_rng(0)
    labels = np.where(rng.random(rows) < 0.3, rng.integers(4, size=rows), values[:, 0] // 2).astype(int)
    create_labeled_table(con, values, labels)
    score, scaled = call_function(con, "cluster_score", metric=metric).iloc[0], compute_zscores(values)
    distances = cdist(scaled, scaled, metric.replace("manhattan", "cityblock"))
    silhouettes = metrics.silhouette_samples(distances, labels, metric="precomputed")
    within = sum(((scaled[labels == c] - scaled[labels == c].mean(axis=0)) ** 2).sum() for c in range(4))
    columns, total = values.shape[1], (scaled**2).sum()
    assert score.to_dict() == pytest.approx(
        {
            "k": 4,
            "rows": rows,
            "features": columns,
            "silhouette": silhouettes.mean(),
            "silhouette_is_exact": True,
            "calinski_harabasz": metrics.calinski_harabasz_score(scaled, labels),
            "davies_bouldin": metrics.davies_bouldin_score(scaled, labels),
            "within_ss": within,
            "between_ss": total - within,
            "r_squared": 1 - within / total,
            "rmsstd": math.sqrt(within / columns / (rows - 4)),
        }
    )
    per_row = call_function(con, "cluster_silhouette", metric=metric)
    np.testing.assert_allclose(per_row.silhouette, silhouettes, atol=1e-9)
    means = np.column_stack([np.where(labels == c, np.inf, distances[:, labels == c].mean(axis=1)) for c in range(4)])
    assert per_row.neighbor.tolist() == means.argmin(axis=1).tolist()
    assert list(per_row) == ["silhouette", "neighbor", *(f"x{j}" for j in range(columns)), "cluster"]


@pytest.mark.numerical
def test_davies_bouldin_with_many_clusters(con):
    create_labeled_table(con, values := make_blobs(1200, 2, 5), labels := np.arange(1200) % 300)
    actual = call_function(con, "cluster_score", **UNSCALED_EUCLIDEAN).davies_bouldin[0]
    assert actual == pytest.approx(metrics.davies_bouldin_score(values, labels))


def test_large_offset_loses_no_precision(con):
    create_table(con, 1.7e12 + np.array([0, 1, 10, 11]))
    store_fit(con, "kmeans", k=2, scale="none")
    score = call_function(con, "cluster_score", "fit", **UNSCALED_EUCLIDEAN).iloc[0]
    assert (round(score.silhouette, 6), score.calinski_harabasz) == (0.899749, pytest.approx(200))


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_tiny_and_huge_values(con, size):
    create_labeled_table(con, size * np.array([0, 1, 10, 11]), [1, 1, 2, 2])
    score = call_function(con, "cluster_score", **UNSCALED_EUCLIDEAN).iloc[0]
    assert [score.calinski_harabasz, score.rmsstd / size] == pytest.approx([200, 0.5**0.5])


def test_cluster_of_one_row(con):
    create_labeled_table(con, [0, 2, 10], [1, 1, 7])
    per_row = call_function(con, "cluster_silhouette", **UNSCALED_EUCLIDEAN)
    assert (per_row.silhouette.tolist(), per_row.neighbor.tolist()) == (pytest.approx([0.8, 0.75, 0]), [7, 7, 1])


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([0, 0, 9, 9], [1, 1, 2, 2], (1, math.inf, 0, 1)),
        ([0.1, 0.1, 0.1, 0.7, 0.7, 0.7, 0.3], [1, 1, 1, 2, 2, 2, 3], (6 / 7, math.inf, 0, 1)),
        ([0, 2, 1, 1], [1, 1, 2, 2], (0.25, 0, math.inf, 0)),
        ([0, 1, 5], [1, 1, 1], (None, None, None, 0)),
        ([0, 1, 5], [1, 2, 3], (0, None, 0, 1)),
        ([4, 4, 4, 4], [1, 1, 2, 2], (0, None, math.inf, None)),
    ],
)
def test_degenerate_labelings(con, values, labels, expected):
    create_labeled_table(con, values, labels)
    call = build_call_sql("cluster_score", **UNSCALED_EUCLIDEAN)
    query = f"SELECT silhouette, calinski_harabasz, davies_bouldin, r_squared {call}"
    assert con.execute(query).fetchone() == pytest.approx(expected)


LABELS = [
    "'group ' || n",
    "n > 0",
    "n * 0.5::DOUBLE",
    "(n / 4)::DECIMAL(5, 2)",
    "DATE '2024-01-01' + n",
    "['b', 'a'][n + 1]::ENUM('b', 'a', 'unused')",
    "md5(n::TEXT)::UUID",
    "n::HUGEINT",
    "CASE WHEN n IS NOT NULL THEN [n, 1] END",
    "CASE WHEN n IS NOT NULL THEN {'a': n} END",
    "to_days(n)",
    "n::TEXT::BLOB",
]


@pytest.mark.parametrize("label", LABELS)
def test_labels_of_any_type(con, label):
    rows = "(VALUES (0, 0), (2, 0), (10, 1), (3, NULL)) v(x, n)"
    con.execute(f'CREATE TABLE t AS SELECT x, {label} AS "My Label" FROM {rows}')
    per_row = build_call_sql("cluster_silhouette", label="my label", **UNSCALED_EUCLIDEAN)
    actual = con.execute(
        f"""SELECT silhouette, neighbor <> "My Label", typeof(neighbor) = typeof("My Label") {per_row}"""
    )
    assert actual.fetchall() == [(0.8, True, True), (0.75, True, True), (0, True, True), (None, None, True)]
    assert call_function(con, "cluster_score", label="my label", **UNSCALED_EUCLIDEAN)[
        ["k", "rows"]
    ].values.tolist() == [[2, 3]]
    sizes = con.execute(
        f"SELECT size, cluster IS NULL {build_call_sql('cluster_summary', label='my label')}"
    ).fetchall()
    assert sorted(sizes) == [(1, False), (1, True), (2, False)]
    assert sorted(con.execute(f"SELECT mean {build_call_sql('cluster_profile', label='my label')}").fetchall()) == [
        (1,),
        (10,),
    ]


def test_neighbor_tie_goes_to_the_smallest_label(con):
    for order in [0, 1, 2], [2, 1, 0]:
        create_labeled_table(con, np.array([-1, 0, 1])[order], np.array(["z", "m", "a"])[order])
        assert call_function(con, "cluster_silhouette", **UNSCALED_EUCLIDEAN).neighbor[1] == "a"


FITS = [
    ("kmedoids", {}, {"metric": "manhattan"}),
    ("kmedoids", {}, {"metric": "gower"}),
    ("kmedoids", {}, {"metric": "minkowski", "p": 3, "scale": "robust", "missing": "impute"}),
    ("kmedoids", {}, {"metric": "manhattan", "partition_by": ["gender"], "weight": "age"}),
    ("kmeans", {}, {"metric": "euclidean", "exclude": ["age"]}),
    ("kmeans", {}, {"metric": "cosine", "missing": "skip"}),
    ("kmeans", {"max_iter": 1, "algorithm": "lloyd"}, {"metric": "euclidean"}),
    ("kmeans", {"max_iter": 1, "algorithm": "lloyd"}, {"metric": "cosine"}),
    ("ward", {}, {"metric": "euclidean", "weight": "age"}),
    ("hclust", {"linkage": "complete"}, {"metric": "chebyshev"}),
]


@pytest.mark.parametrize(("function", "method_arguments", "shared"), FITS)
@pytest.mark.numerical
def test_fit_arguments_reproduce_its_silhouettes(con, function, method_arguments, shared):
    create_table(con, load_dataset("psych/bfi")[["rownames", *BFI_ITEMS[:6], "gender", "age"]][:700])
    store_fit(con, function, **method_arguments, **shared)
    per_row = call_function(con, "cluster_silhouette", "fit", **shared)
    np.testing.assert_allclose(per_row.silhouette, per_row.silhouette_1, atol=1e-12)
    assert call_function(con, "cluster_score", "fit", **shared).rows.sum() == per_row.silhouette.notna().sum()


def test_kmodes_result_is_recognized(con):
    create_table(con, make_likert(200, 6, 3))
    store_fit(con, "kmodes")
    score = call_function(con, "cluster_score", "fit", metric="hamming").iloc[0]
    assert score.silhouette == pytest.approx(con.execute("SELECT avg(silhouette) FROM fit").fetchone()[0])
    assert math.isnan(score.within_ss)


@pytest.mark.parametrize(
    ("function", "method_arguments", "features"), [("kmodes", {}, 2), ("kmedoids", {"metric": "hamming"}, 3)]
)
def test_hamming_distance_uses_the_features_of_the_fit(con, function, method_arguments, features):
    con.execute("""
        CREATE TABLE t AS SELECT 'c' || hash(i) % 3 AS a, 'c' || hash(-i) % 3 AS b, sqrt(i) AS income
        FROM range(200) r(i)""")
    store_fit(con, function, **method_arguments)
    assert call_function(con, "cluster_score", "fit", metric="hamming").features[0] == features
    silhouettes = call_function(con, "cluster_silhouette", "fit", metric="hamming")
    np.testing.assert_allclose(silhouettes.silhouette, silhouettes.silhouette_1, atol=1e-12)
    named = call_function(con, "cluster_map", "fit", metric="hamming", columns=["a", "b", "income"][:features])
    assert call_function(con, "cluster_map", "fit", metric="hamming").equals(named)


@pytest.mark.parametrize("function", DISTANCE_FUNCTIONS)
@pytest.mark.parametrize(
    "result",
    [
        "FROM fit",
        "SELECT * EXCLUDE (is_medoid, silhouette) FROM fit",
        "SELECT * REPLACE ('segment ' || cluster AS cluster) FROM fit",
        "FROM cluster_map('fit', metric := 'euclidean', columns := ['mpg', 'weight'])",
    ],
)
def test_features_that_differ_from_the_fit_are_refused(con, function, result):
    create_table(con, load_dataset("causaldata/auto").dropna(axis=1))
    store_fit(con, "kmeans", columns=["mpg", "weight"])
    con.execute(f"CREATE TABLE r AS {result}")
    with pytest.raises(duckdb.Error, match=f"{function}: .*does not reproduce .* Pass the fit's metric, columns"):
        call_function(con, function, "r", metric="euclidean")
    score = call_function(con, "cluster_score", "r", metric="euclidean", columns=["mpg", "weight"])
    assert round(score.calinski_harabasz[0], 2) == 119.14


@pytest.mark.parametrize(
    "changed_arguments", [{"metric": "manhattan"}, {"scale": "range"}, {"exclude": ["x2"]}, {"metric": "cosine"}]
)
def test_arguments_that_differ_from_the_fit_require_columns(con, changed_arguments):
    create_table(con, make_blobs(200, 3, 3))
    store_fit(con, "kmeans")
    with pytest.raises(duckdb.Error, match="does not reproduce"):
        call_function(con, "cluster_score", "fit", **{"metric": "euclidean"} | changed_arguments)
    assert (
        call_function(
            con, "cluster_score", "fit", **{"metric": "euclidean"} | changed_arguments, columns=["x0", "x1"]
        ).features[0]
        == 2
    )


def test_result_survives_a_csv_round_trip(con, tmp_path):
    create_table(con, make_blobs(100, 3, 3))
    store_fit(con, "ward")
    con.execute(f"COPY fit TO '{tmp_path}/fit.csv'")
    actual = call_function(con, "cluster_score", f"{tmp_path}/fit.csv", metric="euclidean")
    pd.testing.assert_frame_equal(actual, call_function(con, "cluster_score", "fit", metric="euclidean"))


@pytest.mark.parametrize("arguments", [{}, {"columns": ["distance", "air_time"]}, {"exclude": ["distance"]}])
def test_source_column_named_distance_is_a_feature(con, arguments):
    create_table(con, pd.DataFrame(make_blobs(80, 2, 3), columns=["distance", "air_time"]))
    store_fit(con, "kmedoids", **arguments)
    score = call_function(con, "cluster_score", "fit", metric="manhattan", **arguments).iloc[0]
    assert score.features == 2 - ("exclude" in arguments)
    assert score.silhouette == pytest.approx(con.execute("SELECT avg(silhouette) FROM fit").fetchone()[0])


@pytest.mark.parametrize("function", ["cluster_score", "cluster_silhouette", "cluster_summary", "cluster_profile"])
def test_partitioned_result_asks_for_partition_by(con, function):
    create_table(con, pd.DataFrame(make_blobs(80, 2, 3), columns=["a", "b"]).assign(part=["x", "y"] * 40))
    store_fit(con, "kmedoids", partition_by=["part"])
    arguments = {"metric": "manhattan", "columns": ["a", "b"]}
    with pytest.raises(duckdb.Error, match=f"{function}: .* has 2 medoids.*partition_by"):
        call_function(con, function, "fit", **arguments)
    assert set(call_function(con, function, "fit", partition_by=["part"], **arguments).part) == {"x", "y"}


def test_each_partition_is_scored_on_its_own(con):
    values, labels, parts = make_blobs(90, 2, 3), np.arange(90) % 2, np.arange(90) % 3
    create_labeled_table(con, values, labels + parts, part=parts)
    scores = call_function(con, "cluster_score", metric="euclidean", partition_by=["part"])
    expected = [
        metrics.silhouette_score(compute_zscores(values[parts == part]), labels[parts == part]) for part in scores.part
    ]
    np.testing.assert_allclose(scores.silhouette, expected)
    per_row = call_function(con, "cluster_silhouette", metric="euclidean", partition_by=["part"])
    assert per_row.neighbor.tolist() == (1 - labels + parts).tolist()


def test_weights(con):
    values, labels, weights = make_blobs(40, 2, 2), np.arange(40) % 3, np.arange(40) % 4
    create_labeled_table(con, values, labels, w=weights * 0.3)
    score, repeated = (
        call_function(con, "cluster_score", weight="w", **UNSCALED_EUCLIDEAN).iloc[0],
        np.repeat(np.arange(40), weights),
    )
    assert score.calinski_harabasz == pytest.approx(metrics.calinski_harabasz_score(values[repeated], labels[repeated]))
    assert score.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(values[repeated], labels[repeated]))
    sums = np.column_stack([cdist(values, values) @ (weights * (labels == c)) for c in range(3)])
    totals, is_own = np.bincount(labels, weights), np.eye(3, dtype=bool)[labels]
    a, b = sums[is_own] / (totals[labels] - 1), np.where(is_own, np.inf, sums / totals).min(axis=1)
    assert score.silhouette == pytest.approx(np.average((b - a) / np.maximum(a, b), weights=weights))


def test_large_table_keeps_its_order_and_reports_sampling(con):
    con.execute("""CREATE TABLE t AS SELECT i AS id, i % 3 AS cluster, i % 3 * 4 + hash(i) % 1000 / 999 AS x,
        hash(-i) % 1000 / 999 AS y FROM range(130000) r(i)""")
    con.execute("SET threads = 4")
    per_row = call_function(con, "cluster_silhouette", metric="manhattan", scale="none")
    assert (per_row.id == per_row.index).all()
    assert (per_row.neighbor[per_row.cluster != 1] == 1).all()
    assert call_function(con, "cluster_score", metric="manhattan").silhouette_is_exact[0]
    assert not call_function(con, "cluster_score", metric="euclidean").silhouette_is_exact[0]
    with pytest.raises(duckdb.Error, match="'id' has 130,000 different labels, and the limit is 10,000"):
        call_function(con, "cluster_score", metric="euclidean", label="id")


@pytest.mark.parametrize("function", [*DISTANCE_FUNCTIONS, "cluster_summary", "cluster_profile"])
def test_empty_table_and_one_without_any_label(con, function):
    con.execute("CREATE TABLE t(cluster INTEGER, x DOUBLE)")
    assert call_function(con, function, **UNSCALED_EUCLIDEAN).empty
    con.execute("INSERT INTO t VALUES (NULL, 1), (NULL, 2)")
    rows = {"cluster_score": 1, "cluster_summary": 1, "cluster_profile": 0}.get(function, 2)
    assert len(call_function(con, function, **UNSCALED_EUCLIDEAN)) == rows


@pytest.mark.parametrize("function", [*DISTANCE_FUNCTIONS, "cluster_summary", "cluster_profile"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": "segmnt"}, "label names 'segmnt', which is no column. Did you mean 'segment'"),
        ({"label": "segment", "partition_by": ["y"]}, "partition_by names 'y'"),
        ({"label": "segment", "columns": ["y"]}, "columns names 'y'"),
        ({"label": "segment", "weight": "x"}, "weight needs numbers of 0 or more"),
        ({"label": "segment", "metric": "taxi"}, "metric must be one of"),
    ],
)
def test_invalid_arguments(con, function, arguments, message):
    create_table(con, {"segment": [1, 1, 2], "x": [-1.0, 2, 3], "z": [1, 2, 4]})
    with pytest.raises(duckdb.Error, match=f"{function}: {message}"):
        call_function(con, function, **UNSCALED_EUCLIDEAN | arguments)


@pytest.mark.parametrize("function", DISTANCE_FUNCTIONS)
def test_metric_has_no_default(con, function):
    create_labeled_table(con, [1, 2, 3], [1, 1, 2])
    with pytest.raises(duckdb.Error, match=f"{function}: a table does not record its metric"):
        call_function(con, function)


def test_table_without_clusters(con):
    create_table(con, [1, 2, 3])
    with pytest.raises(duckdb.Error, match=r"there is no column 'cluster'. Pass a fit's result"):
        call_function(con, "cluster_score", **UNSCALED_EUCLIDEAN)


@pytest.mark.parametrize("function", ["cluster_score", "cluster_summary", "cluster_profile"])
def test_clusters_within_clusters(con, function):
    create_table(con, make_blobs(80, 2, 4))
    con.execute(
        "CREATE TABLE fit AS WITH first AS (FROM ward('t', k := 2)) FROM ward('first', partition_by := ['cluster'])"
    )
    with pytest.raises(duckdb.Error, match=r"as in partition_by := \['cluster_1'\]"):
        call_function(con, function, "fit", metric="euclidean", partition_by=["cluster"])
    assert set(
        call_function(con, function, "fit", metric="euclidean", partition_by=["cluster_1"]).iloc[
            :, 8 if "summary" in function else -1
        ]
    ) == {1, 2}


def test_predicted_rows_need_columns_unless_they_are_the_training_rows(con):
    create_table(con, make_blobs(200, 3, 3))
    con.execute(
        "CREATE TABLE model AS FROM cluster_model('t', method := 'kmeans'); CREATE VIEW half AS FROM t LIMIT 100"
    )
    con.execute("CREATE TABLE known AS FROM cluster_predict('t', 'model')")
    con.execute("CREATE TABLE part AS FROM cluster_predict('half', 'model')")
    assert call_function(con, "cluster_score", "known", metric="euclidean").features[0] == 3
    assert call_function(con, "cluster_summary", "part").avg_distance.notna().all()
    with pytest.raises(duckdb.Error, match="or other rows, name the columns"):
        call_function(con, "cluster_score", "part", metric="euclidean")


@pytest.mark.parametrize("function", [*DISTANCE_FUNCTIONS, "cluster_summary", "cluster_profile"])
def test_session_settings_change_no_result(con, function):
    create_table(
        con, pd.DataFrame(make_likert(5000, 4, 3)).add_prefix("q").assign(kind=list("abcde") * 1000, w=[1, 2] * 2500)
    )
    store_fit(con, "kmedoids", weight="w", algorithm="clara")
    expected = call_function(con, function, "fit", metric="manhattan", weight="w")
    con.execute("SET default_order = 'desc'; SET default_null_order = 'nulls_first'; SET integer_division = true")
    pd.testing.assert_frame_equal(call_function(con, function, "fit", metric="manhattan", weight="w"), expected)


def test_nested_and_sibling_calls_in_one_query(con):
    create_table(con, make_blobs(300, 3, 3))
    actual = con.execute("""
        WITH fit AS (FROM kmeans('t')), mapped AS (FROM cluster_map('fit', metric := 'euclidean')),
            measured AS (FROM cluster_silhouette('mapped', metric := 'euclidean'))
        SELECT (SELECT sum(size * avg_silhouette) / 300 FROM cluster_summary('measured')),
            (SELECT silhouette FROM cluster_score('fit', metric := 'euclidean')),
            (SELECT silhouette FROM cluster_sweep('t', method := 'kmeans') WHERE k = 3),
            (SELECT count(*) FROM cluster_profile('measured')), (SELECT count(*) FROM cluster_profile('fit'))
    """).fetchone()
    assert actual == pytest.approx([call_function(con, "kmeans").silhouette.mean()] * 3 + [9, 9])
