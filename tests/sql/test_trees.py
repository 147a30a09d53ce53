import itertools

import duckdb
import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, is_valid_linkage, linkage
from scipy.spatial.distance import cdist, pdist
from support import call_function, compute_zscores, create_table, is_same_partition, make_blobs

AGGLOMERATIVE_LINKAGES = ["ward", "single", "complete", "average", "weighted", "centroid", "median"]


def get_linkage_matrix(con, **arguments):
    return call_function(con, "hclust_tree", **arguments)[["left_node", "right_node", "height", "size"]].to_numpy(float)


@pytest.mark.parametrize("method", AGGLOMERATIVE_LINKAGES)
@pytest.mark.parametrize(("row_count", "column_count"), [(2, 2), (33, 1), (400, 30), (3000, 3)])
@pytest.mark.numerical
def test_dendrogram_matches_scipy(con, method, row_count, column_count):
    create_table(con, values := make_blobs(row_count, column_count, 5, seed=row_count))
    np.testing.assert_allclose(
        get_linkage_matrix(con, linkage=method), linkage(compute_zscores(values), method), rtol=1e-8
    )


@pytest.mark.parametrize("method", AGGLOMERATIVE_LINKAGES)
@pytest.mark.numerical
def test_longest_nearest_neighbor_chain(con, method):
    """Each point's nearest neighbor is its predecessor."""
    create_table(con, values := -(np.arange(300.0)[:, None] ** 1.5))
    np.testing.assert_allclose(
        get_linkage_matrix(con, linkage=method, scale="none"), linkage(values, method), rtol=1e-9
    )


@pytest.mark.numerical
def test_ward_with_a_three_level_kd_tree(con):
    """SciPy's distance matrix would be too large, but well-separated groups have independent dendrograms."""
    groups = [make_blobs(1000, 2, 3, seed) + 1e4 * np.array(divmod(seed, 6)) for seed in range(36)]
    create_table(con, np.vstack(groups))
    expected = np.sort(np.concatenate([linkage(group, "ward")[:, 2] for group in groups]))
    np.testing.assert_allclose(get_linkage_matrix(con, scale="none")[: len(expected), 2], expected, rtol=1e-6)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "cosine"])
@pytest.mark.parametrize("method", ["single", "complete", "average", "weighted"])
@pytest.mark.numerical
def test_other_metrics_match_scipy(con, method, metric):
    create_table(con, values := np.random.default_rng(0).normal(size=(200, 6)))
    expected = linkage(pdist(values, metric.replace("manhattan", "cityblock")), method)
    np.testing.assert_allclose(
        get_linkage_matrix(con, linkage=method, metric=metric, scale="none"), expected, rtol=1e-8
    )


def compute_merge_height(method, values, a, b):
    """`a` and `b` map rows to their fraction of the cluster, which each merge halves under WPGMA and WPGMC."""
    fractions = [
        np.array(list(c.values())) if method in ("weighted", "median") else np.full(len(c), 1 / len(c)) for c in (a, b)
    ]
    pair_distances = cdist(values[list(a)], values[list(b)])
    centroid_distance = np.linalg.norm(fractions[0] @ values[list(a)] - fractions[1] @ values[list(b)])
    heights = {
        "single": pair_distances.min(),
        "complete": pair_distances.max(),
        "centroid": centroid_distance,
        "median": centroid_distance,
    }
    heights["ward"] = centroid_distance * np.sqrt(2 * len(a) * len(b) / (len(a) + len(b)))
    return heights.get(method, fractions[0] @ pair_distances @ fractions[1])


@pytest.mark.parametrize("method", AGGLOMERATIVE_LINKAGES)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.numerical
def test_each_merge_has_minimum_height_despite_ties(con, method, seed):
    create_table(con, values := np.random.default_rng(seed).integers(0, 4, (30, 2)).astype(float))
    merges = get_linkage_matrix(con, linkage=method, scale="none")
    assert is_valid_linkage(merges)
    clusters = {row: {row: 1.0} for row in range(len(values))}
    for node, (left, right, height, _) in enumerate(merges, len(values)):
        min_height = min(
            compute_merge_height(method, values, *pair) for pair in itertools.combinations(clusters.values(), 2)
        )
        a, b = clusters.pop(left), clusters.pop(right)
        assert (height, compute_merge_height(method, values, a, b)) == pytest.approx((min_height, min_height), abs=1e-9)
        clusters[node] = {row: fraction / 2 for row, fraction in (a | b).items()}


def run_reference_diana(matrix, rows):
    """Return the diameter of every cluster that DIANA splits."""
    if len(rows) < 2:
        return []
    remaining = list(rows)
    splinter = [remaining.pop(matrix[np.ix_(remaining, remaining)].sum(axis=1).argmax())]
    while len(remaining) > 1:
        differences = matrix[np.ix_(remaining, remaining)].sum(axis=1) / (len(remaining) - 1) - matrix[
            np.ix_(remaining, splinter)
        ].mean(axis=1)
        if differences.max() <= 0:
            break
        splinter.append(remaining.pop(differences.argmax()))
    return [
        matrix[np.ix_(rows, rows)].max(),
        *run_reference_diana(matrix, remaining),
        *run_reference_diana(matrix, splinter),
    ]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.numerical
def test_divisive_matches_the_reference_implementation(con, metric):
    create_table(con, values := make_blobs(200, 3, 4))
    matrix = cdist(values, values, metric.replace("manhattan", "cityblock"))
    merges = get_linkage_matrix(con, linkage="divisive", metric=metric, scale="none")
    assert is_valid_linkage(merges)
    np.testing.assert_allclose(merges[:, 2], sorted(run_reference_diana(matrix, list(range(200)))))


def test_ward_heights_and_ssw_increases(con):
    create_table(con, {"name": ["a", "b", "c"], "x": [0, 1, 5]})
    merges = call_function(con, "hclust_tree", scale="none", key="name")
    assert merges.height.tolist() == pytest.approx([1, 5.196152])
    assert merges.ssw_increase.tolist() == pytest.approx([0.5, 13.5])
    assert merges[["step", "left_key", "right_key"]].fillna("").to_numpy().tolist() == [[1, "a", "b"], [2, "c", ""]]


@pytest.mark.parametrize("method", [*AGGLOMERATIVE_LINKAGES, "divisive"])
@pytest.mark.numerical
def test_a_cut_gives_exactly_k_despite_ties_and_inversions(con, method):
    for values in [0, 1, 2, 3], list(itertools.product(range(3), repeat=2)), np.eye(6):
        create_table(con, values)
        for k in range(1, len(values) + 1):
            assert call_function(con, "hclust", k=k, linkage=method, scale="none").cluster.nunique() == k


def test_a_cut_includes_merges_at_its_height(con):
    create_table(con, [0, 1, 5])
    assert call_function(con, "hclust", linkage="single", height=1, scale="none").cluster.tolist() == [1, 1, 2]


@pytest.mark.parametrize("method", AGGLOMERATIVE_LINKAGES)
@pytest.mark.numerical
def test_cuts_by_height_and_their_centers(con, method):
    create_table(con, values := make_blobs(300, 4, 5))
    expected = linkage(values, method)
    for height in np.quantile(expected[:, 2], [0.1, 0.6, 0.9, 0.99]):
        result = call_function(con, "hclust", linkage=method, height=height, scale="none")
        assert is_same_partition(result.cluster, fcluster(expected, height, "distance"))
    for _, members in result.groupby("cluster"):
        points = values[members.index]
        center = points.mean(axis=0) if method == "ward" else points[members.is_medoid][0]
        np.testing.assert_allclose(members.distance, np.linalg.norm(points - center, axis=1), atol=1e-12)
        if method != "ward":
            assert members.distance.sum() == pytest.approx(cdist(points, points).sum(axis=1).min())


def test_a_distance_matrix_over_the_memory_limit_is_rejected(con):
    create_table(con, make_blobs(12_000, 2, 3))
    con.execute("SET memory_limit = '200MB'")
    with pytest.raises(
        duckdb.InvalidInputException, match=r"average linkage of 12,000 .* memory_limit .* Ward, single"
    ):
        call_function(con, "hclust", linkage="average")
    assert call_function(con, "hclust", linkage="single").cluster.nunique() == 3


@pytest.mark.numerical
def test_medoid_of_a_cluster_above_the_exact_limit(con):
    create_table(con, values := np.random.default_rng(0).exponential(size=80_001))
    result = call_function(con, "hclust", k=1, linkage="centroid")
    assert result.distance.sum() == pytest.approx(
        abs(compute_zscores(values) - np.median(compute_zscores(values))).sum(), rel=1e-9
    )


def test_an_empty_source_has_no_merges(con):
    con.execute("CREATE TABLE t (x DOUBLE, note VARCHAR)")
    assert call_function(con, "hclust_tree").empty
