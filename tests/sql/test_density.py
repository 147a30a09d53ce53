"""dbscan and hdbscan, against scikit-learn and against their definitions in plain Python."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from sklearn.metrics.pairwise import haversine_distances
from support import (
    build_call_sql,
    call_function,
    create_table,
    is_same_partition,
    load_dataset,
    make_blobs,
    make_likert,
)

METRICS = ["euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "haversine", "hamming", "jaccard", "gower"]
TOLERANCE = 1 + 1e-10


def make_noisy_blobs(row_count, column_count, seed=0):
    noise = np.random.default_rng(seed).uniform(-20, 20, (row_count // 10, column_count))
    return np.concatenate([make_blobs(row_count - len(noise), column_count, 4, seed, spread=8), noise])


def make_metric_case(metric):
    """Return a table's values, the arguments that select `metric`, and the distance matrix."""
    values, arguments = make_noisy_blobs(260, 3), {"metric": metric, "scale": "none"}
    if metric == "haversine":
        values = values[:, :2] + np.array([40, 178])  # across the date line
        return values, arguments, haversine_distances(np.radians(values)) * 6371.0088
    if metric == "gower":
        values[::9, 0] = np.nan
        numbers = (values - np.nanmin(values, axis=0)) / (np.nanmax(values, axis=0) - np.nanmin(values, axis=0))
        colors = np.random.default_rng(0).choice(["red", "blue"], len(values))
        differences = np.dstack([abs(numbers[:, None] - numbers), colors[:, None] != colors])
        frame = pd.DataFrame(values).add_prefix("x").assign(color=colors)
        return frame, {"metric": metric}, np.nanmean(differences, axis=2)
    if metric in ("hamming", "jaccard"):
        values = make_likert(260, 24, 4) > 3 if metric == "jaccard" else make_likert(260, 40, 4)
    power = {"p": 3} if metric == "minkowski" else {}
    return values, arguments | power, cdist(values, values, metric.replace("manhattan", "cityblock"), **power)


def assert_same_clusters(clusters, expected_labels):
    """`expected_labels` has -1 for noise."""
    assert np.array_equal(clusters == 0, expected_labels < 0)
    assert is_same_partition(clusters, expected_labels)


def run_reference_hdbscan(distances, min_cluster_size, min_samples, selection="eom"):
    """Return labels, probabilities and GLOSH scores, by removing all edges of each length at once, longest first."""
    core_distances = np.sort(distances, axis=1)[:, min_samples - 1]
    reachability = np.maximum(distances, np.maximum.outer(core_distances, core_distances))
    levels, peaks = np.zeros((2, len(distances)))

    def split(rows, birth_level):
        """Return the best total stability of this cluster's subtree, its selected clusters and its lowest level."""
        members, stability, children = rows, 0.0, [rows]
        while len(children) == 1:
            rows, level = children[0], 0.0
            graph = reachability[np.ix_(rows, rows)]
            nearest, is_outside = graph[0].copy(), np.arange(len(rows)) > 0
            while is_outside.any():  # Prim's algorithm finds the level at which the rows fall apart
                row = np.where(is_outside, nearest, np.inf).argmin()
                level, is_outside[row], nearest = max(level, nearest[row]), False, np.minimum(nearest, graph[row])
            _, parts = connected_components(graph * TOLERANCE < level)
            children = [rows[parts == part] for part in np.flatnonzero(np.bincount(parts) >= min_cluster_size)]
            leaving = np.setdiff1d(rows, children[0]) if len(children) == 1 else rows
            levels[leaving] = level
            stability += len(leaving) * (1 / level - 1 / birth_level)
        results = [split(child, level) for child in children]
        peak = min([level, *(result[2] for result in results)])
        peaks[np.setdiff1d(members, np.concatenate([[], *children]))] = peak
        child_stability = sum(result[0] for result in results)
        if birth_level < np.inf and (not children or (selection == "eom" and stability >= child_stability)):
            return stability, [(members, level)], peak
        return child_stability, [cluster for result in results for cluster in result[1]], peak

    labels, probabilities = np.full(len(distances), -1), np.zeros(len(distances))
    for label, (members, level) in enumerate(split(np.arange(len(distances)), np.inf)[1]):
        labels[members], probabilities[members] = label, np.minimum(level / levels[members], 1)
    return labels, probabilities, 1 - peaks / levels


@pytest.mark.numerical
@pytest.mark.parametrize("metric", METRICS)
def test_dbscan_follows_the_definition_under_every_metric(con, metric):
    values, arguments, distances = make_metric_case(metric)
    create_table(con, values)
    eps = float(np.quantile(np.sort(distances, axis=1)[:, 5], 0.45, method="lower"))  # some pairs lie exactly at eps
    result = call_function(con, "dbscan", eps=eps, min_samples=6, **arguments)
    expected = DBSCAN(eps * TOLERANCE, min_samples=6, metric="precomputed").fit(distances)
    clusters, cores = result.cluster.to_numpy(), expected.core_sample_indices_
    assert np.array_equal(np.flatnonzero(result.is_core), cores)
    assert np.array_equal(clusters == 0, expected.labels_ < 0)
    assert is_same_partition(clusters[cores], expected.labels_[cores])
    assert 0 < len(cores) < np.count_nonzero(clusters) < len(clusters)
    for row in np.setdiff1d(np.flatnonzero(clusters), cores):
        assert clusters[row] in clusters[cores[distances[row, cores] <= distances[row, cores].min() * TOLERANCE]]


@pytest.mark.numerical
@pytest.mark.parametrize(("metric", "selection"), [*((metric, "eom") for metric in METRICS), ("euclidean", "leaf")])
def test_hdbscan_follows_the_definition_under_every_metric(con, metric, selection):
    values, arguments, distances = make_metric_case(metric)
    create_table(con, values)
    result = call_function(con, "hdbscan", min_cluster_size=6, min_samples=4, selection=selection, **arguments)
    labels, probabilities, outlier_scores = run_reference_hdbscan(distances, 6, 4, selection)
    assert labels.max() > 0
    assert_same_clusters(result.cluster, labels)
    np.testing.assert_allclose(result.probability, probabilities, atol=1e-7)
    np.testing.assert_allclose(result.outlier_score, outlier_scores, atol=1e-7)


@pytest.mark.numerical
@pytest.mark.parametrize(("column_count", "selection"), [(1, "eom"), (2, "eom"), (2, "leaf"), (30, "eom")])
def test_hdbscan_equals_scikit_learn_without_tied_edges(con, column_count, selection):
    """Only for min_samples up to 2 is no core distance the length of several edges."""
    create_table(con, values := make_noisy_blobs(1500, column_count))
    result = call_function(con, "hdbscan", min_cluster_size=20, min_samples=2, selection=selection, scale="none")
    expected = HDBSCAN(20, 2, cluster_selection_method=selection, copy=True).fit(values)
    assert_same_clusters(result.cluster, expected.labels_)
    np.testing.assert_allclose(result.probability, expected.probabilities_, atol=1e-7)


@pytest.mark.numerical
def test_min_samples_defaults_to_a_given_min_cluster_size(con):
    create_table(con, values := make_noisy_blobs(1500, 2))
    result = call_function(con, "hdbscan", min_cluster_size=60, scale="none")
    assert result.equals(call_function(con, "hdbscan", min_cluster_size=60, min_samples=60, scale="none"))
    assert adjusted_rand_score(result.cluster, HDBSCAN(60, copy=True).fit_predict(values)) > 0.99


@pytest.mark.numerical
def test_dbscan_of_iris_equals_r(con):
    create_table(con, load_dataset("datasets/iris").drop(columns=["rownames", "Species"]))
    clusters = call_function(con, "dbscan", eps=0.4, min_samples=4).cluster
    assert (clusters.max(), (clusters == 0).sum()) == (4, 25)


@pytest.mark.numerical
@pytest.mark.parametrize("function", ["dbscan", "hdbscan"])
@pytest.mark.parametrize("row_count", [2000, 20_000])
def test_defaults_find_two_moons_despite_outliers(con, function, row_count):
    values, moons = make_moons(row_count, noise=0.04, random_state=0)
    create_table(con, np.concatenate([values, [[6, 4], [-5, 3]]]))
    clusters = call_function(con, function, silhouette="none").cluster.to_numpy()
    assert clusters[-2:].tolist() == [0, 0]
    assert adjusted_rand_score(clusters[:-2], moons) > 0.85


@pytest.mark.parametrize(
    ("function", "own_columns"), [("dbscan", ["is_core"]), ("hdbscan", ["probability", "outlier_score"])]
)
def test_result_columns(con, function, own_columns):
    values = make_noisy_blobs(300, 2)
    create_table(con, np.concatenate([values, [[np.nan, np.nan]]]))
    result = call_function(con, function, scale="none")
    assert list(result) == ["cluster", "is_medoid", "distance", "silhouette", *own_columns, "x0", "x1"]
    assert result.iloc[-1].isna().all()
    noise, clustered = result[:-1].query("cluster == 0"), result[:-1].query("cluster > 0")
    assert len(noise) and not noise.is_medoid.any() and noise[["distance", "silhouette"]].isna().all(axis=None)
    assert clustered.groupby("cluster").size().is_monotonic_decreasing
    expected = silhouette_samples(values[clustered.index], clustered.cluster.astype(int))
    np.testing.assert_allclose(clustered.silhouette, expected, atol=1e-9)
    for _, members in clustered.groupby("cluster"):
        distances = cdist(values[members.index], values[members.index])
        assert np.flatnonzero(members.is_medoid).tolist() == [distances.sum(axis=1).argmin()]
        np.testing.assert_allclose(members.distance, distances[distances.sum(axis=1).argmin()], atol=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        "dbscan('t', eps := 1e-9)",
        "dbscan('t', min_samples := 1000)",
        "hdbscan('t', min_cluster_size := 40)",
        "hdbscan('t', min_samples := 1000)",
        "dbscan('one_row')",
        "hdbscan('one_row')",
    ],
)
def test_a_result_can_be_all_noise(con, call):
    create_table(con, make_blobs(50, 2, 2))
    query = f"WITH one_row AS (FROM t LIMIT 1) SELECT DISTINCT cluster, is_medoid, distance, silhouette FROM {call}"
    assert con.execute(query).fetchall() == [(0, False, None, None)]


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("function", "arguments"), [("dbscan", {}), ("dbscan", {"eps": 1, "min_samples": 60}), ("hdbscan", {})]
)
def test_row_order_and_thread_count_change_nothing_on_tied_data(connect, function, arguments):
    frame, results = pd.DataFrame(make_likert(12_000, 6, 4)).add_prefix("x"), []
    for thread_count in 1, 3:
        con = connect(config={"threads": thread_count})
        create_table(con, shuffled := frame.sample(frac=1, random_state=thread_count))
        result = call_function(con, function, silhouette="none", **arguments)
        results.append(result.set_index(shuffled.index).sort_index().drop(columns="is_medoid"))
    assert results[0].cluster.nunique() > 1
    pd.testing.assert_frame_equal(*results, check_exact=True)


@pytest.mark.numerical
def test_weights_count_as_repeated_rows(con):
    values, counts = make_noisy_blobs(150, 2), np.random.default_rng(0).integers(1, 4, 150)
    create_table(con, {"x0": values[:, 0], "x1": values[:, 1], "w": counts})
    repeated = values.repeat(counts, axis=0)
    result = call_function(con, "hdbscan", min_cluster_size=12, min_samples=5, weight="w", scale="none")
    labels, probabilities, _ = run_reference_hdbscan(cdist(repeated, repeated), 12, 5)
    assert_same_clusters(result.cluster.repeat(counts), labels)
    np.testing.assert_allclose(result.probability.repeat(counts), probabilities, atol=1e-9)


@pytest.mark.numerical
def test_fractional_weights_have_a_mean_of_one(con):
    values, weights = make_noisy_blobs(400, 2), np.random.default_rng(0).lognormal(3, 1.5, 400)
    create_table(con, {"x0": values[:, 0], "x1": values[:, 1], "w": weights})
    expected = DBSCAN(0.7, min_samples=8).fit(values, sample_weight=weights / weights.mean())
    result = call_function(con, "dbscan", eps=0.7, min_samples=8, weight="w")
    assert np.array_equal(np.flatnonzero(result.is_core), expected.core_sample_indices_)


@pytest.mark.numerical
def test_duplicates_can_form_a_cluster(con):
    create_table(con, [0] * 6 + [1] + [10] * 5 + [50])
    result = call_function(con, "hdbscan", min_cluster_size=5, scale="none")
    assert result.cluster.tolist() == [1] * 7 + [2] * 5 + [0]
    assert result.probability.tolist() == [1] * 12 + [0]
    assert result.outlier_score.tolist() == pytest.approx([0] * 12 + [1 - 1 / 40])


@pytest.mark.numerical
def test_a_border_row_joins_its_nearest_core_row(con):
    create_table(con, [0, 0.1, 0.2, 0.3, 0.4, 1.38, 2.3, 2.4, 2.5, 2.6])
    result = call_function(con, "dbscan", eps=1, min_samples=4)
    assert not result.is_core[5]
    assert result.cluster[5] == result.cluster[6] != result.cluster[4]


@pytest.mark.numerical
@pytest.mark.parametrize("unit", [1e-150, 1000, 1e150])
def test_eps_is_in_the_units_of_the_source(con, unit):
    create_table(con, np.array([0, 1, 2, 10, 11, 30]) * unit)
    assert call_function(con, "dbscan", eps=unit, min_samples=2).cluster.tolist() == [1, 1, 1, 2, 2, 0]
    assert call_function(con, "dbscan", eps=1, min_samples=2, scale="zscore").cluster.tolist() == [1] * 5 + [0]


@pytest.mark.numerical
def test_a_large_eps_needs_no_neighbor_lists(con):
    con.execute("CREATE TABLE t AS SELECT sin(i) AS x, cos(3 * i) AS y FROM range(200000) r(i)")
    query = "SELECT cluster, count(*), count_if(is_medoid) FROM dbscan('t', eps := 1e300) GROUP BY ALL"
    assert con.execute(query).fetchall() == [(1, 200_000, 1)]


@pytest.mark.numerical
def test_very_many_clusters_get_no_silhouettes_by_default(con):
    con.execute("CREATE TABLE t AS SELECT i // 2 * 10 + i % 2 / 2 AS x FROM range(30_000) r(i)")
    query = "SELECT max(cluster), count(distance), count(silhouette) FROM dbscan('t', eps := 1, min_samples := 2)"
    assert con.execute(query).fetchall() == [(15_000, 30_000, 0)]


@pytest.mark.numerical
def test_the_medoid_of_a_large_cluster_is_nearly_optimal(con):
    create_table(con, values := make_blobs(20_000, 2, 1))
    cost = call_function(con, "dbscan", eps=100).distance.sum()
    assert cost < 1.002 * cdist(values, [np.median(values, axis=0)]).sum()


@pytest.mark.parametrize("function", ["dbscan", "hdbscan"])
def test_partitions_are_clustered_separately(con, function):
    frame = pd.DataFrame(make_noisy_blobs(403, 2), columns=["x", "y"]).assign(part=["a", "b"] * 200 + ["tiny"] * 3)
    create_table(con, frame)
    result = call_function(con, function, partition_by="part")
    assert result.cluster[-3:].tolist() == [0, 0, 0]
    create_table(con, frame.query("part == 'b'").drop(columns="part"))
    assert result.query("part == 'b'").cluster.tolist() == call_function(con, function).cluster.tolist()


@pytest.mark.numerical
def test_the_row_limit_of_a_spanning_tree_depends_on_the_columns(con):
    con.execute("CREATE TABLE t AS SELECT sqrt(i) + 1000 * (i >= 400_000)::INT AS x FROM range(500_001) r(i)")
    query = "SELECT count(*) FROM hclust('t', 2, linkage := 'single', silhouette := 'none') GROUP BY cluster ORDER BY 1"
    assert con.execute(query).fetchall() == [(100_001,), (400_000,)]
    con.execute(f"CREATE VIEW wide AS SELECT {', '.join(f'x AS x{index}' for index in range(9))} FROM t")
    for call in "hclust('wide', linkage := 'single')", "hdbscan('wide')":
        with pytest.raises(duckdb.Error, match=r"at most 500,000 distinct rows.*(kmeans|cluster_model)"):
            con.execute(f"FROM {call}").fetchall()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("dbscan('t', eps := -1)", "eps must be a finite number of at least 0"),
        ("hdbscan('t', min_cluster_size := 1)", "min_cluster_size must be an integer from 2"),
        ("hdbscan('t', selection := 'best')", "selection must be one of 'eom', 'leaf'"),
        ("hdbscan('t', min_cluster_size := 100000)", "min_samples can be at most 50,000 for 200,000 distinct rows"),
    ],
)
def test_invalid_arguments_are_refused(con, call, message):
    con.execute("CREATE TABLE t AS SELECT sin(i) AS x FROM range(200000) r(i)")
    with pytest.raises(duckdb.Error, match=message):
        con.execute(f"FROM {call}").fetchall()


def create_model(con, source="t", **arguments):
    con.execute(f"CREATE OR REPLACE TABLE m AS {build_call_sql('cluster_model', source, **arguments)}").fetchall()


def predict_clusters(con, source):
    """Return the clusters of cluster_predict, after comparing them with those of cluster_model_sql."""
    clusters = con.execute(f"SELECT cluster FROM cluster_predict('{source}', 'm')").fetchall()
    [(expression,)] = con.execute("FROM cluster_model_sql('m')").fetchall()
    assert con.execute(f"SELECT {expression} FROM {source}").fetchall() == clusters
    return [cluster for (cluster,) in clusters]


@pytest.mark.numerical
@pytest.mark.parametrize("method", ["dbscan", "hdbscan"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "hamming", "gower"])
def test_a_model_reproduces_its_fit(con, method, metric):
    values, arguments, distances = make_metric_case(metric)
    create_table(con, values[::2])
    if method == "dbscan":
        arguments["eps"] = float(np.median(np.sort(distances, axis=1)[:, 10]))
    fit = call_function(con, method, min_samples=3, **arguments)
    create_model(con, method=method, min_samples=3, **arguments)
    assert fit.cluster.min() == 0 < fit.cluster.max()
    assert predict_clusters(con, "t") == fit.cluster.tolist()
    np.testing.assert_allclose(con.execute("FROM cluster_predict('t', 'm')").df().distance, fit.distance, atol=1e-9)


@pytest.mark.parametrize("arguments", [{"method": "dbscan", "eps": 2}, {"method": "hdbscan", "min_cluster_size": 4}])
def test_a_model_predicts_noise_and_survives_a_refit(con, arguments):
    con.execute(
        """
        CREATE TABLE t AS SELECT 'a' AS part, unnest([0, 1, 2, 3, 4, 5, 20, 21, 22, 23, 24, 90]) AS x
            UNION ALL SELECT 'sparse', unnest([0, 50]);
        CREATE TABLE new AS SELECT 'a' AS part, unnest([2.5, 25.5, -60, 91, NULL]) AS x UNION ALL SELECT 'sparse', 0;
        CREATE TABLE later AS FROM t UNION ALL SELECT 'a', unnest([19, 25, 26, 27])
        """
    ).fetchall()
    create_model(con, partition_by="part", min_samples=3, **arguments)
    assert predict_clusters(con, "new") == [1, 2, 0, 0, None, 0]
    con.execute("CREATE OR REPLACE TABLE m AS FROM cluster_refit('later', 'm')").fetchall()
    assert predict_clusters(con, "new") == [1, 2, 0, 0, None, 0]


@pytest.mark.numerical
def test_a_model_of_only_noise_predicts_noise(con):
    create_table(con, make_blobs(40, 2, 2))
    create_model(con, method="dbscan", eps=1e-6)
    assert predict_clusters(con, "t") == [0] * 40
    assert con.execute("FROM cluster_stability('t', method := 'dbscan', eps := 1e-6, resamples := 2)").fetchall() == []


@pytest.mark.numerical
def test_an_absolute_density_is_refused_on_an_automatic_sample(con):
    con.execute("SET memory_limit = '30MB'; CREATE VIEW t AS SELECT sin(i) AS x FROM range(5_000_000) r(i)")
    with pytest.raises(duckdb.Error, match="eps would mean another density on a sample"):
        create_model(con, method="dbscan", eps=0.001)


@pytest.mark.numerical
def test_incomplete_and_zero_weight_rows_join_a_cluster_or_are_noise(con):
    con.execute(
        """CREATE TABLE t AS SELECT i // 10 * 100 + i AS x, i % 2 AS y, 1 AS w FROM range(20) r(i)
        UNION ALL VALUES (3, NULL, 1), (50, NULL, 1), (112, 1, 0), (60, 1, 0)"""
    ).fetchall()
    clusters = call_function(con, "dbscan", eps=3, min_samples=3, weight="w", columns=["x", "y"]).cluster
    assert clusters[-4:].tolist() == [clusters[0], 0, clusters[10], 0]


@pytest.mark.numerical
@pytest.mark.parametrize("metric", ["euclidean", "hamming", "gower"])
def test_a_column_weight_equals_a_repeated_column(con, metric):
    values, arguments, _ = make_metric_case(metric)
    create_table(con, values)
    con.execute("CREATE TABLE repeated AS SELECT *, x1 AS y1, x1 AS z1 FROM t").fetchall()
    arguments |= {"min_cluster_size": 6, "min_samples": 4}
    result = call_function(con, "hdbscan", column_weights={"x1": 3}, **arguments)
    expected = call_function(con, "hdbscan", "repeated", **arguments)
    assert expected.cluster.max() > 1 and is_same_partition(result.cluster, expected.cluster)
    np.testing.assert_allclose(result.outlier_score, expected.outlier_score, atol=1e-9)
