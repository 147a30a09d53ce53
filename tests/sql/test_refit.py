"""cluster_refit."""

import numpy as np
import pandas as pd
import pytest
from model_support import assert_clusters, create_model, get_labels, predict_table
from support import BFI_ITEMS, create_table, load_dataset, make_blobs


def refit_model(con, source="t", name="again"):
    con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM cluster_refit('{source}', 'm')").fetchall()
    return con.execute(f"FROM {name}").df()


def make_segments(sizes, seed):
    """Segment c answers c in most of its columns."""
    rng, true_labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return true_labels[:, None] * 5.0 + (rng.random((len(true_labels), 6)) < 0.1) * rng.integers(
        1, 3, (len(true_labels), 6)
    )


@pytest.mark.parametrize(
    "arguments",
    [{"method": name} for name in ("kmeans", "kmedoids", "kmodes", "ward")]
    + [{"method": "hclust", "linkage": "average"}, {"metric": "gower"}],
    ids=str,
)
@pytest.mark.numerical
def test_numbers_are_kept_when_sizes_change_rank(con, arguments):
    old = make_segments([510, 505, 495, 490], 0)
    create_table(con, old)
    create_table(con, np.vstack([old, make_segments([0, 15, 35, 50], 1)]), "grown")
    create_model(con, k=4, **arguments)
    before, sizes = (
        get_labels(predict_table(con, "grown")),
        refit_model(con, "grown").groupby("cluster")["size"].first(),
    )
    assert sizes.tolist() == [510, 520, 530, 540]
    assert get_labels(predict_table(con, "grown", "again")) == before
    create_model(con, "grown", "fresh", k=4, **arguments)
    assert get_labels(predict_table(con, "grown", "fresh")) == [5 - number for number in before]


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "kmodes"])
@pytest.mark.numerical
def test_survey_without_clear_clusters_stays_stable(con, method):
    answers = load_dataset("psych/bfi")[BFI_ITEMS]
    create_table(con, answers[:2660])
    create_table(con, answers, "grown")
    create_model(con, method=method, k=6)
    fresh_cost = create_model(con, "grown", "fresh", method=method, k=6)["cost"][0]
    assert refit_model(con, "grown")["cost"][0] <= fresh_cost / 0.99
    transitions = pd.crosstab(
        predict_table(con, "grown")["cluster"], predict_table(con, "grown", "again")["cluster"]
    ).to_numpy()
    assert (transitions.diagonal() > 0.7 * transitions.sum(axis=1)).all()


@pytest.mark.numerical
def test_fresh_fit_replaces_a_worse_refined_one(con):
    create_table(con, {"x": [0, 0.5, 10, 10.5, 100, 100.5]})
    create_model(con, method="kmeans", scale="none")
    con.execute("INSERT INTO t VALUES (200), (200.5)").fetchall()
    assert sorted(refit_model(con)["centre"]) == [5.25, 100.25, 200.25]


def test_arguments_and_features_are_inherited(con):
    create_table(con, load_dataset("palmerpenguins/penguins"))
    con.execute("ALTER TABLE t ALTER sex TYPE ENUM('male', 'female')").fetchall()
    arguments = {"metric": "gower", "k": 2, "missing": "impute", "weight": "year", "partition_by": "island", "seed": 7}
    old = create_model(con, exclude=["bill_depth_mm"], ordinal=["sex"], **arguments)
    con.execute("CREATE VIEW wider AS SELECT 5 * random() AS extra, * REPLACE (sex::VARCHAR AS sex) FROM t").fetchall()
    pd.testing.assert_frame_equal(refit_model(con, "wider").drop(columns="iterations"), old.drop(columns="iterations"))


def test_new_levels_and_formerly_constant_columns_are_used(con):
    create_table(con, {"kind": list("bbbccc"), "x": [1, 1, 1, 2, 2, 2], "flat": 0})
    assert create_model(con, metric="gower", k=2).query("feature == 'flat'")["spread"].isna().all()
    con.execute("INSERT INTO t SELECT 'a', 2, i % 2 FROM range(9) r(i)").fetchall()
    model = refit_model(con)
    assert model["level"].dropna().tolist() == ["b", "a"]
    assert model.query("feature == 'flat'")["spread"].tolist() == [1, 1]


def test_partitions_can_appear_disappear_grow_and_shrink(con):
    create_table(con, {"g": list("aaaaaabbcc"), "x": [0, 0, 0, 5, 5, 9, 1, 2, 0, 1]})
    create_model(con, partition_by="g", scale="none")
    create_table(con, {"g": list("aaabbbbdd"), "x": [0, 9, 9, 1, 2, 50, 50, 3, 4]}, "later")
    model = refit_model(con, "later")
    centers = [
        (group, number, centre) for (group,), number, centre in model[["partition_values", "cluster", "centre"]].values
    ]
    assert centers == [
        ("a", 1, 0),
        ("a", 3, 9),
        ("b", 1, 1),
        ("b", 2, 2),
        ("b", 3, 50),
        ("c", 1, 0),
        ("c", 2, 1),
        ("d", 1, 3),
        ("d", 2, 4),
    ]
    assert get_labels(predict_table(con, "later", "again")) == [1, 3, 3, 1, 2, 3, 3, 1, 2]


def test_user_assigned_numbers_are_kept(con):
    create_table(con, make_blobs(300, 2, 3, spread=20))
    create_model(con, method="kmeans")
    before = predict_table(con)["cluster"]
    con.execute("UPDATE m SET cluster = 400 - 100 * cluster").fetchall()
    refit_model(con)
    assert (
        get_labels(predict_table(con)) == get_labels(predict_table(con, "t", "again")) == (400 - 100 * before).tolist()
    )


def refit_in_place(con, values, **columns):
    create_table(con, {"x": values, **columns})
    return refit_model(con, name="m").sort_values("centre")


@pytest.mark.parametrize(("remaining_count", "number"), [(5, 1), (4, 3)])
def test_cluster_that_keeps_under_a_quarter_of_its_members_gets_a_new_number(con, remaining_count, number):
    """The old cluster 1 has 20 members among the new rows. Those at 45 join the rows of cluster 2."""
    create_table(con, {"x": [0] * 30 + [100] * 20})
    create_model(con, method="kmeans", k=2, scale="none")
    model = refit_in_place(con, [-200] * remaining_count + [45] * (20 - remaining_count) + [100] * 100)
    assert model["cluster"].tolist() == [number, 2]


def test_retired_numbers_and_their_names_are_never_reused(con):
    create_table(con, {"x": [0, 0, 0, 10, 10, 100]})
    create_model(con, method="hclust", height=3, scale="none")
    con.execute("UPDATE m SET name = ['low', 'middle', 'high'][cluster]")
    assert refit_in_place(con, [0, 0, 10])["retired_clusters"].map(list).tolist() == [[3], [3]]
    model = refit_in_place(con, [0, 10, 100])
    assert model["cluster"].tolist() == [1, 2, 4]
    assert model["name"].fillna("").tolist() == ["low", "middle", ""]


@pytest.mark.parametrize(
    "arguments",
    [
        {"metric": "gower", "missing": "impute"},
        {"method": "hclust", "linkage": "average", "metric": "gower"},
        {"method": "latent_class"},
        {"method": "kprototypes"},
    ],
)
@pytest.mark.numerical
def test_absent_partition_is_carried_over_unchanged(con, arguments):
    """The refit loses the level 'm', and gains one that sorts first. The partition 'c' has no usable row."""
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=180)
    frame = pd.DataFrame(rng.normal(size=(180, 2)) + 3 * groups[:, None]).add_prefix("x")
    frame = frame.assign(level=np.array(["m", "z"])[groups], g=list("abc") * 60, w=1)
    create_table(con, frame)
    create_model(con, k=2, partition_by="g", weight="w", **arguments)
    con.execute("CREATE OR REPLACE TABLE m AS FROM cluster_rename('m', ['First', 'Second'], partition_values := 'b')")
    create_table(con, frame[frame.g != "b"].replace({"m": "a"}).assign(w=lambda rows: 1 * (rows.g == "a")), "later")
    refit_model(con, "later")
    create_table(con, pd.concat([frame, frame.assign(level="a"), frame.assign(level=None)]).query("g != 'a'"), "probe")
    pd.testing.assert_frame_equal(predict_table(con, "probe", "again"), predict_table(con, "probe"), check_exact=True)
    query = """SELECT * EXCLUDE (feature_rules, rows_seen, rows_fitted) FROM {} WHERE partition_values <> ['a']
        ORDER BY partition_values, component, coordinate"""
    assert con.sql(query.format("again")).fetchall() == con.sql(query.format("m")).fetchall()


def test_partition_that_returns_keeps_its_numbers(con):
    create_table(con, {"x": [0, 9, 0, 9], "g": list("aabb")})
    create_model(con, k=2, partition_by="g")
    refit_in_place(con, [0, 9], g=list("aa"))
    con.execute("CREATE OR REPLACE TABLE m AS WITH nothing AS (FROM t LIMIT 0) FROM cluster_refit('nothing', 'm')")
    refit_in_place(con, [0, 9, 1, 8], g=list("aabb"))
    create_table(con, {"x": [0, 9, 0, 9, 0], "g": list("aabbc")})
    assert_clusters(con, "t", [1, 2, 1, 2, None])


def test_numbers_of_a_dropped_partition_stay_retired(con):
    create_table(con, {"x": [0, 9], "g": list("aa")})
    create_model(con, k=2, partition_by="g")
    con.execute("""UPDATE m SET metadata = '{"dropped_partitions": [[["b"], [1, 2]]]}'""")
    refit_in_place(con, [0, 9], g=list("aa"))
    refit_in_place(con, [0, 9, 0, 9], g=list("aabb"))
    assert_clusters(con, "t", [1, 2, 3, 4])


def test_merged_clusters_stay_merged(con):
    create_table(con, {"x": [0, 0, 0, 10, 10, 20]})
    create_model(con)
    con.execute("UPDATE m SET cluster = if(cluster = 3, 1, cluster), clusters = 2")
    refit_in_place(con, [1, 11, 11, 21])
    assert_clusters(con, "t", [1, 2, 2, 1])


def test_density_model_can_become_all_noise_and_recover(con):
    create_table(con, {"x": [0, 0.1, 0.2, 50]})
    create_model(con, method="dbscan", eps=1, min_samples=3)
    refit_in_place(con, [0, 20, 40])
    assert_clusters(con, "t", [0, 0, 0])
    refit_in_place(con, [0, 0.1, 0.2, 50])
    assert_clusters(con, "t", [2, 2, 2, 0])
