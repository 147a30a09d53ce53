"""Every metric against an independent implementation."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import silhouette_samples
from sklearn.metrics.pairwise import haversine_distances
from support import call_function, create_table, load_dataset

from duckdb_cluster.distances.metrics import METRICS


def compute_gower_matrix(table):
    parts = []
    for _, column in table.items():
        values, present = column.to_numpy(), column.notna().to_numpy()
        if column.dtype.kind == "f":
            part = abs(values[:, None] - values) / (column.max() - column.min())
        else:
            part = values[:, None] != values
        parts.append(np.where(present[:, None] & present, part, np.nan))
    return np.nanmean(parts, axis=0)


def make_example(metric, rows):
    """Return a table, the call's arguments, and the expected distance matrix."""
    rng = np.random.default_rng(rows)
    values = rng.normal(1, 2, (rows, 7))
    if metric == "gower":
        table = pd.DataFrame({"a": values[:, 0], "b": values[:, 1].round(), "flag": values[:, 2] > 0})
        table["color"] = rng.choice(["red", "green", "blue"], rows)
        return table, {}, compute_gower_matrix(table)
    if metric == "mixed":
        colors = rng.choice(["red", "green", "blue"], rows)
        gamma = values.var(axis=0, ddof=1).mean() / (colors[:, None] != colors).mean()
        matrix = np.sqrt(cdist(values, values, "sqeuclidean") + gamma * (colors[:, None] != colors))
        return pd.DataFrame(values).add_prefix("x").assign(color=colors), {"scale": "none"}, matrix
    if metric == "haversine":
        values = rng.uniform([-90, -180], [90, 180], (rows, 2))
        return values, {}, haversine_distances(np.radians(values)) * 6371.0088
    if metric == "hamming":
        values = values.round()
    if metric == "jaccard":
        values = rng.random((rows, 14)) < 0.3
    options = {"p": 3.5} if metric == "minkowski" else {}
    return (
        values,
        {"scale": "none", **options},
        cdist(values, values, metric.replace("manhattan", "cityblock"), **options),
    )


@pytest.mark.parametrize("metric", METRICS)
def test_pairwise_distances(con, metric):
    table, arguments, matrix = make_example(metric, 171)
    create_table(con, table)
    pairs = call_function(con, "cluster_distances", metric=metric, **arguments)
    assert [pairs.row_a.tolist(), pairs.row_b.tolist()] == (np.array(np.triu_indices(171, 1)) + 1).tolist()
    np.testing.assert_allclose(pairs.distance, squareform(matrix, checks=False), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("function", "rows"), [("kmedoids", 200), ("hclust", 200), ("kmedoids", 2600)])
@pytest.mark.numerical
def test_fits_and_silhouettes(con, metric, function, rows):
    table, arguments, matrix = make_example(metric, rows)
    create_table(con, table)
    arguments |= {"linkage": "complete"} if function == "hclust" else {"sample_size": 100}
    result = call_function(con, function, k=4, metric=metric, **arguments)
    medoid_by_cluster = result[result.is_medoid].reset_index().set_index("cluster")["index"]
    np.fill_diagonal(matrix, 0)
    np.testing.assert_allclose(result.distance, matrix[np.arange(rows), medoid_by_cluster[result.cluster]], atol=1e-8)
    expected = silhouette_samples(matrix, result.cluster, metric="precomputed")
    np.testing.assert_allclose(result.silhouette, expected, atol=1e-9)


@pytest.mark.parametrize(
    "rows",
    [[-20, -10, 0], [(0, 1), (5, np.nan), (10, 3)], [(0, 7), (5, 7), (10, 7)]],
    ids=["negative", "a missing value", "a constant"],
)
@pytest.mark.numerical
def test_small_gower_tables(con, rows):
    create_table(con, rows)
    assert call_function(con, "cluster_distances", metric="gower").distance.tolist() == [0.5, 1, 0.5]


def test_gower_rows_without_a_shared_column_are_at_distance_1(con):
    create_table(con, [(1, np.nan), (np.nan, 2), (3, 4)])
    assert call_function(con, "cluster_distances", metric="gower").distance[0] == 1


def test_gower_on_every_type(con):
    con.execute("""
        CREATE TYPE rating AS ENUM ('awful', 'poor', 'fair', 'good', 'great');
        CREATE TABLE t (n DECIMAL(5, 1), yes BOOLEAN, word VARCHAR, plain rating, ranked rating, day DATE);
        INSERT INTO t VALUES (0, false, 'a', 'poor', 'poor', '2020-01-01'),
            (1, false, 'b', 'fair', 'fair', '2020-01-03'),
            (10, true, NULL, 'fair', 'good', '2020-01-11')
    """)
    columns = ["n", "yes", "word", "plain", "ranked", "day"]
    pairs = call_function(con, "cluster_distances", metric="gower", columns=columns, ordinal=["ranked"])
    expected = [(0.1 + 0 + 1 + 1 + 0.25 + 0.2) / 6, (1 + 1 + 1 + 0.5 + 1) / 5, (0.9 + 1 + 0 + 0.25 + 0.8) / 5]
    assert pairs.distance.tolist() == pytest.approx(expected)


@pytest.mark.numerical
def test_gower_with_missing_values_takes_complete_rows_as_medoids(con):
    create_table(con, table := load_dataset("palmerpenguins/penguins").dropna(thresh=5).reset_index(drop=True))
    result = call_function(con, "kmedoids", k=4, metric="gower")
    assert table[result.is_medoid.to_numpy(bool)].notna().all(axis=None)
    matrix = compute_gower_matrix(table.drop(columns="rownames").astype({"year": float}))
    np.testing.assert_allclose(result.silhouette, silhouette_samples(matrix, result.cluster, metric="precomputed"))
    trees = call_function(con, "hclust", k=4, metric="gower", linkage="average")
    assert table[trees.is_medoid.to_numpy(bool)].notna().all(axis=None)


@pytest.mark.numerical
def test_rows_that_gower_cannot_distinguish_form_one_cluster(con):
    create_table(con, [(1, np.nan, 5), (1, 2, np.nan), (9, 7, 8)])
    assert call_function(con, "kmedoids", k=2, metric="gower").cluster.tolist() == [1, 1, 2]
    with pytest.raises(duckdb.InvalidInputException, match="only 2 rows at a distance from each other"):
        call_function(con, "kmedoids", k=3, metric="gower")


@pytest.mark.numerical
def test_a_constant_column_does_not_dilute_hamming(con):
    create_table(con, {"a": ["x", "x", "y"], "b": [1, 2, 2], "same": ["s"] * 3})
    assert call_function(con, "cluster_distances", metric="hamming").distance.tolist() == [0.5, 1, 0.5]


@pytest.mark.numerical
def test_cosine_keeps_constant_columns_and_merges_proportional_rows(con):
    create_table(con, values := np.array([[1, 3, 1], [3, 9, 3], [1, 0, 5], [1, 7, 7]]) * [1, 1, 1.0])
    np.testing.assert_allclose(
        call_function(con, "cluster_distances", metric="cosine").distance, pdist(values, "cosine"), atol=1e-15
    )
    with pytest.raises(duckdb.InvalidInputException, match="only 3 distinct rows"):
        call_function(con, "kmeans", k=4, metric="cosine")
    create_table(con, values[[0, 2, 3]])
    np.testing.assert_allclose(
        call_function(con, "cluster_distances", metric="cosine").distance, pdist(values[[0, 2, 3]], "cosine")
    )


def test_haversine_follows_the_order_of_columns_without_coordinate_names(con):
    create_table(con, {"a": [179.5, -179.5], "b": [0.0, 0.0], "place": ["west", "east"]})
    pairs = call_function(con, "cluster_distances", metric="haversine", columns=["b", "a"], key="place")
    assert pairs[["key_a", "key_b"]].to_numpy().tolist() == [["west", "east"]]
    assert pairs.distance[0] == pytest.approx(111.195, abs=1e-3)
    with pytest.raises(duckdb.InvalidInputException, match=r"latitude 179\.5.* Name the latitude first"):
        call_function(con, "cluster_distances", metric="haversine")


@pytest.mark.numerical
def test_a_large_minkowski_power_does_not_overflow(con):
    create_table(con, [[0, 0], [3000, 4000]])
    assert call_function(con, "cluster_distances", metric="minkowski", p=500, scale="none").distance[
        0
    ] == pytest.approx(4000)


@pytest.mark.numerical
def test_cosine_merges_rows_that_are_proportional_up_to_rounding(con):
    generator = np.random.default_rng(0)
    directions = generator.random((2, 5))
    create_table(con, directions[np.arange(200) % 2] * generator.uniform(0.1, 50, (200, 1)))
    result = call_function(con, "kmedoids", k=2, metric="cosine")
    assert (result.cluster.nunique(), result.cluster[::2].nunique(), result.distance.max()) == (2, 1, 0)
    with pytest.raises(duckdb.InvalidInputException, match="only 2 distinct rows"):
        call_function(con, "kmeans", k=3, metric="cosine")
