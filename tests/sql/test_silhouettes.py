import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import call_function, compute_zscores, create_table, make_blobs, make_likert

pytestmark = pytest.mark.numerical


def compute_reference_silhouettes(values, labels, rows, metric, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    member_weights = (np.asarray(labels)[:, None] == np.unique(labels)) * weights[:, None]
    sums, cluster_weights, is_own_cluster = (
        cdist(values[rows], values, metric) @ member_weights,
        member_weights.sum(axis=0),
        member_weights[rows] > 0,
    )
    a = sums[is_own_cluster] / (cluster_weights[is_own_cluster.argmax(axis=1)] - weights[rows])
    b = np.where(is_own_cluster, np.inf, sums / cluster_weights).min(axis=1)
    return (b - a) / np.maximum(a, b)


@pytest.mark.parametrize(
    ("metric", "values", "k"),
    [
        ("manhattan", make_likert(150_000, 10, 5), 5),
        ("manhattan", make_blobs(60_000, 3, 4) + 1.7e9, 19),
        ("hamming", make_likert(60_000, 10, 5), 3),
        ("cosine", make_blobs(60_000, 5, 4), 4),
        ("euclidean", make_blobs(20_000, 3, 4), 4),
    ],
    ids=["ratings", "far from zero", "hamming", "cosine", "euclidean"],
)
def test_default_silhouettes_are_exact(con, metric, values, k):
    create_table(con, values)
    result = call_function(con, "kmedoids", k=k, metric=metric, scale="none")
    rows = np.arange(0, len(values), len(values) // 100)
    expected = compute_reference_silhouettes(values, result.cluster, rows, metric.replace("manhattan", "cityblock"))
    np.testing.assert_allclose(result.silhouette[rows], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("metric", "column_count", "k"), [("euclidean", 2, 30), ("euclidean", 16, 8), ("chebyshev", 4, 8)]
)
def test_sampled_silhouettes_are_within_the_documented_error(con, metric, column_count, k):
    create_table(con, values := make_blobs(200_000, column_count, k, spread=2))
    result = call_function(con, "kmedoids", k=k, metric=metric, algorithm="clara", samples=1)
    rows = np.arange(0, len(values), 500)
    errors = result.silhouette[rows] - compute_reference_silhouettes(
        compute_zscores(values), result.cluster, rows, metric
    )
    assert 0 < abs(errors).mean() < 0.01
    assert abs(errors).max() < 0.06


def test_silhouette_exact_and_none(con):
    create_table(con, values := make_blobs(30_000, 2, 3))
    result, rows = call_function(con, "kmeans", silhouette="exact"), np.arange(100)
    expected = compute_reference_silhouettes(compute_zscores(values), result.cluster, rows, "euclidean")
    np.testing.assert_allclose(result.silhouette[rows], expected, atol=1e-9)
    assert call_function(con, "kmeans", silhouette="none").silhouette.isna().all()


@pytest.mark.parametrize("row_count", [300, 4000])
def test_weighted_silhouettes(con, row_count):
    values, weights = make_likert(row_count, 6, 3), np.random.default_rng(0).uniform(0.2, 3, row_count)
    create_table(con, {**{f"q{j}": column for j, column in enumerate(values.T)}, "w": weights})
    result = call_function(con, "kmedoids", weight="w", scale="none")
    expected = compute_reference_silhouettes(values, result.cluster, np.arange(row_count), "cityblock", weights)
    np.testing.assert_allclose(result.silhouette, expected, atol=1e-9)


def test_a_singleton_scores_0_and_identical_rows_score_1(con):
    create_table(con, [0, 2, 10, 30, 30])
    result = call_function(con, "kmedoids", scale="none")
    assert result.silhouette.tolist() == pytest.approx([0.8, 0.75, 0, 1, 1])
