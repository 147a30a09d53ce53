import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import silhouette_samples
from support import call_function, create_table, make_likert

FITS = [
    ("kmedoids", {}),
    ("kmedoids", {"metric": "gower", "missing": "impute"}),
    ("kmedoids", {"metric": "gower"}),
    ("kmedoids", {"algorithm": "clara", "sample_size": 40, "scale": "robust"}),
    ("kmeans", {}),
    ("kmeans", {"metric": "cosine"}),
    ("ward", {}),
    *(("hclust", {"linkage": name}) for name in ("single", "average", "weighted", "centroid", "divisive")),
    ("kmodes", {}),
]


def make_weighted_survey(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(make_likert(rows, 5, 3, seed)).add_prefix("q").mask(rng.random((rows, 5)) < 0.01)
    return table.assign(color=rng.choice(["red", "green", "blue", "teal"], rows), w=rng.integers(1, 4, rows))


@pytest.mark.parametrize(("function", "arguments"), FITS, ids=str)
@pytest.mark.parametrize("min_weight", [1, 3])
@pytest.mark.numerical
def test_integer_weights_equal_repeated_rows(con, function, arguments, min_weight):
    table = make_weighted_survey(250)
    table["w"] += min_weight - 1
    create_table(con, table.loc[table.index.repeat(table.w)])
    repeated = call_function(con, function, k=4, exclude=["w"], **arguments).iloc[table.w.cumsum() - 1]
    for factor in 1, 0.37, 1e12:
        create_table(con, table.assign(w=table.w * factor))
        weighted = call_function(con, function, k=4, weight="w", **arguments)
        assert weighted.cluster.tolist() == repeated.cluster.tolist()
        np.testing.assert_allclose(weighted.distance, repeated.distance, atol=1e-12)


@pytest.mark.parametrize(("function", "arguments"), FITS, ids=str)
@pytest.mark.numerical
def test_common_factor_on_fractional_weights_changes_nothing(con, function, arguments):
    table, results = make_weighted_survey(250).assign(w=np.random.default_rng(1).uniform(0.1, 4, 250)), []
    for factor in 1, 1e-7:
        create_table(con, table.assign(w=table.w * factor))
        results.append(call_function(con, function, k=4, weight="w", **arguments).iloc[:, :4])
    pd.testing.assert_frame_equal(*results, rtol=1e-9)


@pytest.mark.parametrize("function", ["kmedoids", "kmeans", "ward"])
@pytest.mark.numerical
def test_zero_weight_row_does_not_move_a_center(con, function):
    create_table(con, {"x": [0, 4, 1000], "w": [10, 10, 0]})
    result = call_function(con, function, k=2, weight="w", scale="none")
    assert result[["cluster", "is_medoid", "distance"]].to_numpy().tolist() == [[1, 1, 0], [2, 1, 0], [2, 0, 996]]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, 1], "holds -2"),
        ([1, None, 1], "a missing value"),
        ([0, 0, 0], "every weight"),
        (list("abc"), "no number"),
    ],
)
def test_invalid_weights(con, weights, message):
    create_table(con, {"x": [1, 2, 3], "w": weights})
    with pytest.raises(duckdb.InvalidInputException, match=message):
        call_function(con, "kmeans", k=2, weight="w")


@pytest.mark.parametrize(("function", "arguments"), FITS, ids=str)
def test_partition_equals_a_separate_fit(con, function, arguments):
    table = make_weighted_survey(900).assign(region=np.resize(["north", None, "south"], 900), wave=np.arange(900) % 2)
    table.loc[table.region == "north", "color"] = table.color.replace("green", "blue")
    table.loc[table.region == "south", "q1"] = 3
    shared = {"k": 4, "weight": "w", **arguments}
    create_table(con, table)
    combined = call_function(con, function, partition_by=["Region", "wave"], **shared)
    for _, group in table.groupby(["region", "wave"], dropna=False):
        con.execute("CREATE OR REPLACE TABLE alone AS FROM t WHERE rowid IN (SELECT unnest(?))", [group.index.tolist()])
        separate = call_function(con, function, "alone", exclude=["region", "wave"], **shared).iloc[:, :4]
        pd.testing.assert_frame_equal(
            combined.iloc[group.index, :4].reset_index(drop=True), separate, check_exact=True, check_dtype=False
        )


@pytest.mark.parametrize("function", ["kmedoids", "kmeans", "ward", "kmodes"])
def test_small_partition_gets_a_cluster_per_distinct_row(con, function):
    create_table(con, {"g": [1, 2, 2, 2, 3, 3, 3, 3, 4], "x": [5, 7, 1, 7, 1, 2, 3, 3, None]})
    result = call_function(con, function, partition_by="g")
    assert result.cluster.fillna(0).tolist() == [1, 1, 2, 1, 2, 3, 1, 1, 0]
    assert result.is_medoid.sum() == 6


def test_merges_and_pairs_stay_within_partitions(con):
    create_table(con, {"g": ["b", "a", "b", "a", "b"], "x": [0, 10, 1, 14, 5]})
    shared = {"partition_by": ["g"], "scale": "none"}
    merges = call_function(con, "hclust_tree", linkage="single", **shared)
    assert merges[["g", "step", "height"]].to_numpy().tolist() == [["b", 1, 1], ["b", 2, 4], ["a", 1, 4]]
    pairs = call_function(con, "cluster_distances", metric="manhattan", **shared)
    assert pairs.to_numpy().tolist() == [[1, 3, 1, "b"], [1, 5, 5, "b"], [2, 4, 4, "a"], [3, 5, 4, "b"]]


@pytest.mark.numerical
def test_zero_weight_duplicate_keeps_its_dendrogram_cluster(con):
    create_table(con, {"x": [0, 3, 6, 9, 12, 16, 12], "w": [1, 1, 1, 1, 1, 1, 0]})
    result = call_function(con, "hclust", k=2, linkage="single", weight="w", scale="none")
    assert result.cluster.tolist() == [1, 1, 1, 1, 1, 2, 1]
    assert result.distance[6] == result.distance[4] == 6


@pytest.fixture
def result_with_own_distance(con):
    con.execute("CREATE TABLE s AS SELECT i % 2 * 100 AS distance, hash(i) % 50 AS x FROM range(40) r(i)")
    con.execute("CREATE TABLE t AS FROM kmeans('s')")


@pytest.mark.usefixtures("result_with_own_distance")
@pytest.mark.parametrize("function", ["cluster_sweep", "cluster_stability", "hclust_tree", "cluster_distances"])
def test_partition_column_that_a_result_renamed(con, function):
    with pytest.raises(duckdb.Error, match=r"as in partition_by := \['distance_1'\]"):
        call_function(con, function, metric="euclidean", partition_by=["distance"])
    assert set(call_function(con, function, metric="euclidean", partition_by=["distance_1"]).distance_1) == {0, 100}


@pytest.mark.usefixtures("result_with_own_distance")
@pytest.mark.parametrize(("key", "features"), [("distance", ["distance_1", "x"]), ("distance_1", ["x"])])
def test_returned_key_column_is_excluded_from_the_features(con, key, features):
    pairs = call_function(con, "cluster_distances", metric="manhattan", key=key)
    assert pairs.key_a.tolist() == con.execute("FROM t").df()[key][pairs.row_a - 1].tolist()
    assert pairs.distance.equals(call_function(con, "cluster_distances", metric="manhattan", columns=features).distance)


@pytest.mark.parametrize("counts", [[100, 100, 100, 100], [1, 2, 7, 30], [37, 120, 55, 1]], ids=str)
@pytest.mark.numerical
def test_count_weights_give_the_silhouettes_of_the_repeated_rows(con, counts):
    values = np.array([0.0, 1.0, 10.0, 14.0])
    create_table(con, {"x": values, "n": counts})
    result = call_function(con, "kmeans", k=3, weight="n")
    expected = silhouette_samples(values.repeat(counts)[:, None], result.cluster.repeat(counts))
    np.testing.assert_allclose(result.silhouette.repeat(counts), expected, atol=1e-9)


@pytest.mark.numerical
def test_sweep_of_a_count_table_finds_its_three_values(con):
    create_table(con, {"x": [0, 1, 10], "n": [100, 100, 100]})
    sweep = call_function(con, "cluster_sweep", weight="n")
    assert sweep[sweep.is_best][["k", "silhouette"]].to_numpy().tolist() == [[3, 1]]


@pytest.mark.parametrize("selection", ["*", "* EXCLUDE (w)"])
def test_profile_and_summary_use_the_weight_of_the_fit(con, selection):
    create_table(con, {"x": [0, 1, 0, 1, 9, 10], "sex": list("mmffmf"), "w": [3.2, 3.2, 1.8, 1.8, 1.0, 1.5]})
    con.execute(f"CREATE TABLE fitted AS SELECT {selection} FROM kmeans('t', k := 2, weight := 'w')")
    assert con.execute("SELECT list(row_weight) FROM fitted").fetchall() == [([3.2, 3.2, 1.8, 1.8, 1.0, 1.5],)]
    profile = call_function(con, "cluster_profile", "fitted")
    assert set(profile.variable) == {"x", "sex"}
    assert profile[profile.level == "m"].level_share.tolist() == pytest.approx([0.64, 0.4])
    assert call_function(con, "cluster_summary", "fitted").share.tolist() == pytest.approx([0.8, 0.2])
    sweep = call_function(con, "cluster_sweep", method="kmeans", k=[2], weight="w")
    score = call_function(con, "cluster_score", "fitted", metric="euclidean")
    assert score.silhouette.tolist() == pytest.approx(sweep.silhouette.tolist())
