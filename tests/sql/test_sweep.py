"""cluster_sweep and cluster_stability describe the fits that the methods return."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import linkage
from sklearn import metrics
from support import BFI_ITEMS, call_function, compute_zscores, create_table, load_dataset, make_blobs, make_likert

METHODS = [
    ("kmedoids", {}, 1),
    ("kmedoids", {"metric": "cosine", "algorithm": "clara", "sample_size": 40, "seed": 3}, 1),
    ("kmeans", {}, 2),
    ("kmeans", {"metric": "cosine"}, 1),
    ("ward", {}, 2),
    ("hclust", {"linkage": "average", "metric": "manhattan"}, 1),
    ("hclust", {"linkage": "divisive"}, 1),
    ("kmodes", {}, 1),
]


@pytest.mark.parametrize(("method", "arguments", "power"), METHODS)
@pytest.mark.numerical
def test_each_row_describes_the_fit_for_its_k(con, method, arguments, power):
    create_table(con, make_likert(300, 5, 3))
    sweep = call_function(con, "cluster_sweep", method=method, k=[5, 2, 3, 3], **arguments)
    assert sweep.k.tolist() == [2, 3, 5]
    for row in sweep.itertuples():
        fit = call_function(con, method, k=row.k, **arguments)
        assert row.cost == pytest.approx((fit.distance**power).sum())
        assert row.silhouette == pytest.approx(fit.silhouette.mean())
        assert row.min_silhouette == pytest.approx(fit.silhouette.min())
        assert row.negative_share == pytest.approx((fit.silhouette < 0).mean())
        assert row.smallest_cluster == fit.cluster.value_counts().min()
    np.testing.assert_allclose(sweep.cost_reduction, -sweep.cost.pct_change())
    assert sweep.is_best.tolist() == (sweep.silhouette == sweep.silhouette.max()).tolist()


def test_calinski_harabasz_on_the_cars(con):
    create_table(con, cars := load_dataset("causaldata/auto"))
    sweep = call_function(con, "cluster_sweep", method="kmeans", k=[3, 4, 5], columns=["mpg", "weight"])
    assert sweep.calinski_harabasz.round(2).tolist() == [119.14, 124.59, 122.50]
    labels = call_function(con, "kmeans", k=4, columns=["mpg", "weight"]).cluster
    assert sweep.davies_bouldin[1] == pytest.approx(
        metrics.davies_bouldin_score(compute_zscores(cars[["mpg", "weight"]]), labels)
    )


@pytest.mark.numerical
def test_ward_heights_and_semipartial_r_squared(con):
    create_table(con, values := make_blobs(120, 3, 4))
    sweep, total = call_function(con, "cluster_sweep", method="ward", k=[1, 2, 4, 7]), 119 * 3
    heights = linkage(compute_zscores(values), "ward")[::-1, 2][[0, 2, 5]]
    np.testing.assert_allclose(sweep.height, [np.nan, *heights])
    np.testing.assert_allclose(sweep.semipartial_r_squared, [np.nan, *heights**2 / 2 / total])
    np.testing.assert_allclose(sweep.r_squared, 1 - sweep.cost / total, atol=1e-12)
    np.testing.assert_allclose(sweep.rmsstd, np.sqrt(sweep.cost / 3 / (120 - sweep.k)))
    assert sweep.silhouette.isna().tolist() == sweep.calinski_harabasz.isna().tolist() == [True, False, False, False]


@pytest.mark.numerical
def test_defaults_find_the_generated_k(con):
    create_table(con, make_likert(600, 16, 4))
    sweep = call_function(con, "cluster_sweep")
    assert sweep.k.tolist() == list(range(2, 11))
    assert sweep.k[sweep.is_best].tolist() == sweep.k[sweep.is_elbow].tolist() == [4]
    assert sweep.height.isna().all()


def test_scores_that_are_not_defined_are_null(con):
    create_table(con, make_likert(100, 4, 2))
    modes = call_function(con, "cluster_sweep", method="kmodes", k=[2, 3], silhouette="none")
    assert modes[["silhouette", "calinski_harabasz", "davies_bouldin", "r_squared", "rmsstd"]].isna().all(axis=None)
    assert not modes[["is_best", "is_elbow"]].any(axis=None)
    assert call_function(con, "cluster_sweep", k=[2, 4]).semipartial_r_squared.isna().tolist() == [False, True]


@pytest.mark.numerical
def test_incomplete_rows_count_towards_the_smallest_cluster(con):
    create_table(con, load_dataset("psych/bfi"))
    sizes = call_function(con, "kmeans", k=3, columns=BFI_ITEMS).cluster.value_counts()
    assert (
        call_function(con, "cluster_sweep", method="kmeans", k=3, columns=BFI_ITEMS).smallest_cluster[0] == sizes.min()
    )


@pytest.mark.numerical
def test_range_from_2_stops_at_the_largest_possible_k(con):
    create_table(con, [1, 1, 2, 5, 9])
    assert call_function(con, "cluster_sweep").k.tolist() == [2, 3, 4]
    assert call_function(con, "cluster_sweep", k=[2, 3, 4, 5, 6]).k.tolist() == [2, 3, 4]
    assert call_function(con, "cluster_sweep", sample_size=3).k.tolist() == [2, 3]
    with pytest.raises(duckdb.Error, match="cluster_sweep: k is 6, but there are only 4 distinct rows"):
        call_function(con, "cluster_sweep", k=[2, 6])


@pytest.mark.parametrize("function", ["cluster_sweep", "cluster_stability"])
def test_partitions_are_independent(con, function):
    frame = pd.DataFrame(make_blobs(150, 2, 3), columns=["a", "k"]).assign(part=["x", None, "y"] * 50)
    create_table(con, pd.concat([frame, pd.DataFrame({"a": [1], "k": [1], "part": ["alone"]})]))
    combined = call_function(con, function, partition_by=["PART"])
    assert "alone" in combined.part.tolist()
    create_table(con, frame[frame.part.isna()][["a", "k"]])
    pd.testing.assert_frame_equal(
        combined[combined.part.isna()].iloc[:, :-1].reset_index(drop=True), call_function(con, function)
    )


@pytest.mark.numerical
def test_weight_counts_as_repeated_rows(con):
    frame = pd.DataFrame(make_blobs(60, 2, 3), columns=["a", "b"]).assign(w=[1, 2, 3] * 20)
    create_table(con, frame.assign(w=frame.w / 7))
    weighted = call_function(con, "cluster_sweep", method="ward", weight="w")
    create_table(con, frame.loc[frame.index.repeat(frame.w), ["a", "b"]])
    shared = ["cost", "calinski_harabasz", "davies_bouldin", "r_squared", "rmsstd", "height", "is_elbow"]
    pd.testing.assert_frame_equal(weighted[shared], call_function(con, "cluster_sweep", method="ward")[shared])


@pytest.mark.parametrize("function", ["cluster_sweep", "cluster_stability"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_row_order_and_threads_change_no_digit(con, monkeypatch, function, weight):
    monkeypatch.setattr(
        "duckdb_cluster.runtime.execution._MIN_BLOCK_COST", 1
    )  # or so few points would be one block, on one thread
    frame = pd.DataFrame(make_likert(900, 3, 3)).add_prefix("q").assign(w=np.random.default_rng(0).random(900))
    results = []
    for threads, rows in (1, frame), (4, frame.sample(frac=1, random_state=1)):
        create_table(con, rows)
        con.execute(f"SET threads = {threads}")
        results.append(call_function(con, function, columns=["q0", "q1", "q2"], weight=weight))
    pd.testing.assert_frame_equal(*results, check_exact=True)


@pytest.mark.parametrize("method", ["kmedoids", "kmeans", "ward"])
@pytest.mark.numerical
def test_real_clusters_are_stable_and_a_split_one_is_not(con, method):
    noise = np.random.default_rng(0).normal(size=(300, 4))
    create_table(con, noise + np.repeat([0, 30], [200, 100])[:, None])
    assert call_function(con, "cluster_stability", method=method, k=2).values.tolist() == [[1, 1], [2, 1]]
    jaccard = call_function(con, "cluster_stability", method=method, k=3).set_index("cluster").jaccard
    intact_cluster = call_function(con, method, k=3).cluster.iloc[-1]
    assert jaccard[intact_cluster] > 0.9
    assert jaccard.drop(intact_cluster).between(0.35, 0.8).all()


@pytest.mark.numerical
def test_stability_against_a_plain_bootstrap(con):
    from sklearn.cluster import AgglomerativeClustering

    values, rng = make_blobs(80, 2, 3, spread=1.5), np.random.default_rng(1)
    create_table(con, values)
    labels, matches = call_function(con, "ward", k=3, scale="none").cluster.to_numpy(), []
    for _ in range(300):
        drawn = rng.integers(80, size=80)
        resampled_labels = AgglomerativeClustering(3).fit_predict(values[drawn])
        matches.append(
            [
                max(
                    ((labels[drawn] == a) & (resampled_labels == b)).sum()
                    / ((labels[drawn] == a) | (resampled_labels == b)).sum()
                    for b in range(3)
                )
                for a in (1, 2, 3)
            ]
        )
    actual = call_function(con, "cluster_stability", method="ward", k=3, scale="none", resamples=300)
    np.testing.assert_allclose(actual.jaccard, np.mean(matches, axis=0), atol=0.05)


@pytest.mark.numerical
def test_stability_where_a_sample_has_too_few_rows(con):
    create_table(con, [0, 5, 9])
    assert call_function(con, "cluster_stability", k=3).jaccard.tolist() == [1, 1, 1]
    assert len(call_function(con, "cluster_stability", method="ward", height=4.5, scale="none")) == 2


@pytest.mark.parametrize("function", ["cluster_sweep", "cluster_stability"])
def test_empty_source(con, function):
    con.execute("CREATE TABLE t(a DOUBLE, part TEXT)")
    assert call_function(con, function, partition_by=["part"]).empty


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("cluster_sweep", {"k": [0, 2]}, r"k must be a list of .* not \[0, 2\]"),
        ("cluster_sweep", {"k": []}, "k must be a list"),
        ("cluster_sweep", {"k": [2, None]}, "k must be a list"),
        ("cluster_sweep", {"k": list(range(1, 300))}, "1 to 200"),
        ("cluster_sweep", {"method": "optics"}, "method must be one of"),
        ("cluster_sweep", {"method": "ward", "metric": "manhattan"}, "ward linkage needs Euclidean"),
        ("cluster_stability", {"resamples": 0}, "resamples must be an integer"),
        ("cluster_stability", {"k": 9}, "only 4 distinct rows"),
    ],
)
def test_invalid_arguments(con, function, arguments, message):
    create_table(con, [1, 2, 4, 8])
    with pytest.raises(duckdb.Error, match=f"{function}: .*{message}"):
        call_function(con, function, **arguments)


@pytest.mark.numerical
def test_best_k_does_not_isolate_a_few_outliers(con):
    rng = np.random.default_rng(0)
    spend = np.concatenate([rng.normal(0, 1, 1000), rng.normal(30, 1, 600), rng.normal(130, 1, 12)])
    create_table(con, {"spend": spend})
    sweep = call_function(con, "cluster_sweep", method="kmeans", k=[2, 3]).set_index("k")
    assert sweep.smallest_cluster.tolist() == [612, 12]
    assert sweep.silhouette[3] > sweep.silhouette[2]
    assert sweep.is_best.tolist() == [True, False]
    assert call_function(con, "cluster_sweep", method="kmeans", k=[3, 4]).is_best.tolist() == [True, False]


def create_large_table(con, kind):
    """Create a table just above the size from which fits are estimated. It has three groups, one of them small."""
    rng, row_count = np.random.default_rng(0), 105_000
    groups = rng.choice(3, row_count, p=[0.6, 0.38, 0.02])
    frame = pd.DataFrame(rng.normal(0, 3, (3, 8))[groups] + rng.normal(size=(row_count, 8))).add_prefix("x")
    if kind == "mixed":
        frame["level"] = np.array(list("abc"))[np.where(rng.random(row_count) < 0.9, groups, 0)]
        frame.loc[rng.random(row_count) < 0.1, "x0"] = None
    create_table(con, frame.assign(w=rng.random(row_count)) if kind == "weighted" else frame)


@pytest.mark.parametrize(
    ("method", "kind", "arguments"),
    [
        ("kmedoids", "plain", {}),
        ("kmedoids", "mixed", {"metric": "gower"}),
        ("kmedoids", "weighted", {"metric": "cosine", "weight": "w"}),
        ("kmeans", "plain", {}),
    ],
)
@pytest.mark.numerical
def test_estimated_sweep_is_close_to_the_fit(con, method, kind, arguments):
    create_large_table(con, kind)
    estimate = call_function(con, "cluster_sweep", method=method, k=3, **arguments).iloc[0]
    fit = call_function(con, method, k=3, **arguments)
    weights = fit.w / fit.w.mean() if kind == "weighted" else np.ones(len(fit))
    assert estimate.cost == pytest.approx((weights * fit.distance ** (2 if method == "kmeans" else 1)).sum(), rel=0.005)
    assert estimate.smallest_cluster == pytest.approx(fit.cluster.value_counts().min(), rel=0.05)
    assert estimate.silhouette == pytest.approx(np.average(fit.silhouette, weights=weights), abs=0.005)
    if kind == "plain":
        expected = metrics.calinski_harabasz_score(compute_zscores(fit.filter(like="x")), fit.cluster)
        assert estimate.calinski_harabasz == pytest.approx(expected, rel=0.02)


@pytest.mark.numerical
def test_exact_sweep_of_a_large_table_describes_the_fit(con):
    create_large_table(con, "plain")
    fit = call_function(con, "kmedoids", k=4)
    exact, estimate = (call_function(con, "cluster_sweep", k=4, exact=exact).iloc[0] for exact in (True, False))
    assert (exact.cost, exact.silhouette) == pytest.approx((fit.distance.sum(), fit.silhouette.mean()), rel=1e-12)
    assert estimate.silhouette != pytest.approx(exact.silhouette, rel=1e-12)


@pytest.mark.parametrize("method", ["kmedoids", "kmeans"])
@pytest.mark.numerical
def test_estimated_stability_keeps_the_cluster_numbers_and_ignores_the_row_order(con, method):
    noise = np.random.default_rng(0).normal(size=(105_000, 4))
    values, results = noise + np.repeat([0, 30], [75_000, 30_000])[:, None], []
    for threads, rows in (1, values[::-1]), (4, values):
        create_table(con, rows)
        con.execute(f"SET threads = {threads}")
        results.append(call_function(con, "cluster_stability", method=method, k=3, resamples=8))
    pd.testing.assert_frame_equal(*results, check_exact=True)
    jaccard, intact_cluster = results[0].set_index("cluster").jaccard, call_function(con, method, k=3).cluster.iloc[-1]
    assert jaccard[intact_cluster] == 1
    assert jaccard.drop(intact_cluster).between(0.35, 0.85).all()
