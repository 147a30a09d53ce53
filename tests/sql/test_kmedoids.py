import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import call_function, compute_zscores, create_table, make_blobs, make_likert

pytestmark = pytest.mark.numerical


def run_reference_pam(matrix, k):
    """Return the sorted medoid indices of BUILD and SWAP, by brute force on a distance matrix."""

    def compute_cost(medoids):
        return matrix[medoids].min(axis=0).sum()

    medoids = []
    for _ in range(k):
        medoids = min(([*medoids, candidate] for candidate in range(len(matrix))), key=compute_cost)
    while True:
        swaps = (
            [*medoids[:index], candidate, *medoids[index + 1 :]]
            for index in range(k)
            for candidate in range(len(matrix))
        )
        if compute_cost(best := min(swaps, key=compute_cost)) >= compute_cost(medoids) - 1e-12:
            return sorted(medoids)
        medoids = best


@pytest.mark.parametrize(("seed", "k"), [(0, 1), (1, 2), (2, 3), (3, 5), (4, 9)])
def test_pam_matches_the_reference_implementation(con, seed, k):
    create_table(con, values := make_blobs(150, 4, 4, seed, spread=1))
    result = call_function(con, "kmedoids", k=k, metric="euclidean", algorithm="pam")
    matrix = cdist(compute_zscores(values), compute_zscores(values))
    medoids = np.flatnonzero(result.is_medoid)
    assert medoids.tolist() == run_reference_pam(matrix, k)
    np.testing.assert_allclose(result.distance, matrix[medoids].min(axis=0), atol=1e-12)


def test_an_extreme_outlier_does_not_affect_the_other_medoids(con):
    values = make_blobs(120, 2, 3)
    create_table(con, np.vstack([values, [[1e17, 0]]]))
    result = call_function(con, "kmedoids", k=4, metric="euclidean", scale="none")
    matrix = cdist(values, values)
    assert result.is_medoid.iloc[-1]
    assert result.distance.sum() == pytest.approx(matrix[run_reference_pam(matrix, 3)].min(axis=0).sum())


def test_repeated_rows_give_distinct_medoids(con):
    create_table(con, [3] * 6 + [1, 5])
    result = call_function(con, "kmedoids", k=3, scale="none")
    assert sorted(result.x0[result.is_medoid]) == [1, 3, 5]
    assert result.distance.sum() == 0


def test_one_cluster_has_no_silhouettes(con):
    create_table(con, [5, 0, 10])
    result = call_function(con, "kmedoids", k=1, scale="none")
    assert result.is_medoid.tolist() == [True, False, False]
    assert result.distance.tolist() == [0, 5, 5]
    assert result.silhouette.isna().all()


@pytest.mark.parametrize(
    ("values", "k"),
    [
        (make_likert(9000, 12, 6), 6),
        (make_likert(9000, 12, 1), 5),
        (make_blobs(9000, 3, 12), 25),
        (make_blobs(9000, 6, 3), 1),
    ],
    ids=["segments", "no structure", "many clusters", "one cluster"],
)
def test_sampled_search_and_clara_costs_are_close_to_pam(con, values, k):
    create_table(con, values)
    scaled, costs = compute_zscores(values), {}
    for algorithm in "auto", "pam", "clara":
        result = call_function(con, "kmedoids", k=k, algorithm=algorithm, silhouette="none")
        assert result.is_medoid.sum() == k
        costs[algorithm] = cdist(scaled, scaled[result.is_medoid], "cityblock").min(axis=1).sum()
        assert result.distance.sum() == pytest.approx(costs[algorithm])
    assert costs["auto"] <= costs["pam"] * 1.005
    assert costs["clara"] <= costs["pam"] * 1.08


def test_sampled_search_with_600_clusters(con):
    create_table(con, values := make_blobs(7000, 2, 5))
    result = call_function(con, "kmedoids", k=600, scale="none", silhouette="none")
    assert result.cluster.nunique() == result.is_medoid.sum() == 600
    np.testing.assert_allclose(result.distance, cdist(values, values[result.is_medoid], "cityblock").min(axis=1))
    assert result.distance.sum() < 0.8 * cdist(values, values[:600], "cityblock").min(axis=1).sum()


def test_clara_improves_with_more_samples_and_equals_pam_on_all_rows(con):
    create_table(con, make_likert(1500, 10, 4))
    one_sample_cost, many_samples_cost, all_rows_cost = (
        call_function(con, "kmedoids", k=4, algorithm="clara", samples=samples, sample_size=size).distance.sum()
        for samples, size in ((1, 12), (30, 12), (1, 1500))
    )
    assert (
        one_sample_cost
        > many_samples_cost
        > all_rows_cost
        == call_function(con, "kmedoids", k=4, algorithm="pam").distance.sum()
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"metric": "chebyshev"},
        {"metric": "cosine"},
        {"metric": "gower"},
        {"metric": "gower", "column_weights": {"x0": 5.0}},
        {"metric": "manhattan", "weight": "x7"},
    ],
    ids=str,
)
def test_screening_changes_no_result(con, monkeypatch, arguments):
    values = make_likert(600, 8, 4)
    values[::9, 2] = np.nan
    create_table(con, values)
    expected = call_function(con, "kmedoids", k=5, **arguments)
    monkeypatch.setattr("duckdb_cluster.distances.screening._MIN_PASS_COST", 0)
    assert call_function(con, "kmedoids", k=5, **arguments).equals(expected)
