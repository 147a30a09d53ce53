"""kprototypes, against Huang's cost in NumPy. test_common_checks.py covers what all methods share."""

import itertools

import numpy as np
import pandas as pd
import pytest
from model_support import create_model, get_labels, predict_table, write_shards
from sklearn.metrics import adjusted_rand_score
from support import call_function, compute_zscores, create_table, is_same_partition

from duckdb_cluster import fit_files

NUMBERS, CATEGORIES = ["age", "spend"], ["plan", "region", "is_new"]


def make_customers(row_count=300, seed=0):
    """Return a mixed table and its three clusters. Only the categories separate the first two."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=row_count)

    def draw(*levels):
        return np.where(rng.random(row_count) < 0.97, np.array(levels)[truth], rng.choice(levels, row_count))

    numbers = rng.normal(np.array([[30, 200], [30, 200], [60, 900]])[truth], [4, 80])
    categories = {"plan": draw("a", "b", "b"), "region": draw("n", "s", "w"), "is_new": draw(True, False, True)}
    return pd.DataFrame(numbers, columns=NUMBERS).assign(**categories), truth


def compute_costs(frame, clusters, gamma):
    """Return the (rows, k) costs to the means and modes of the clusters."""
    scores, columns = compute_zscores(frame[NUMBERS]), []
    for is_member in (np.asarray(clusters) == cluster for cluster in np.unique(clusters)):
        mismatches = (frame[CATEGORIES] != frame[CATEGORIES][is_member].mode().iloc[0]).sum(axis=1)
        columns.append(((scores - scores[is_member].mean(axis=0)) ** 2).sum(axis=1) + gamma * mismatches)
    return np.column_stack(columns)


@pytest.mark.parametrize("gamma", [None, 0.3])
def test_the_result_is_a_fixed_point_of_huangs_algorithm(con, gamma):
    frame, truth = make_customers()
    create_table(con, frame)
    result = call_function(con, "kprototypes", gamma=gamma)
    impurity = np.mean([1 - (frame[name].value_counts(normalize=True) ** 2).sum() for name in CATEGORIES])
    costs = compute_costs(frame, result.cluster, gamma or 1 / impurity)
    assert (costs.argmin(axis=1) + 1).tolist() == get_labels(result)
    np.testing.assert_allclose(result.distance**2, costs.min(axis=1))
    assert adjusted_rand_score(truth, result.cluster) > 0.9


@pytest.mark.numerical
def test_finds_the_global_optimum_of_a_small_table(con):
    create_table(con, frame := make_customers(7, seed=3)[0])
    partitions = [(0, *rest) for rest in itertools.product(range(2), repeat=6) if any(rest)]
    expected = min(compute_costs(frame, clusters, 1)[range(7), clusters].sum() for clusters in partitions)
    assert (call_function(con, "kprototypes", k=2, gamma=1).distance ** 2).sum() == pytest.approx(expected)


@pytest.mark.numerical
def test_one_kind_of_column_gives_kmeans_or_kmodes(con):
    create_table(con, make_customers()[0])
    for method, columns, k in ("kmeans", NUMBERS, 2), ("kmodes", CATEGORIES, 3):
        results = [call_function(con, name, columns=columns, k=k).cluster for name in ("kprototypes", method)]
        assert is_same_partition(*results)


@pytest.mark.numerical
def test_a_weight_of_two_equals_two_copies(con):
    create_table(con, frame := make_customers()[0])
    create_table(con, frame.assign(age2=frame.age, plan2=frame.plan), "copied")
    weighted = call_function(con, "kprototypes", gamma=1, column_weights={"age": 2, "plan": 2})
    copied = call_function(con, "kprototypes", "copied", gamma=1, columns=["*"])
    np.testing.assert_allclose(weighted.distance, copied.distance)


@pytest.mark.numerical
@pytest.mark.parametrize("missing", ["auto", "skip", "impute"])
def test_models_handle_missing_values_and_new_levels(con, missing):
    frame = make_customers()[0].convert_dtypes()
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.04)
    create_table(con, frame)
    create_table(con, pd.concat([frame, frame.assign(plan="0"), frame.assign(region="e")]), "new")
    result = call_function(con, "kprototypes", missing=missing)
    assert result.cluster.isna().sum() == (frame.isna().any(axis=1).sum() if missing == "skip" else 0)
    create_model(con, method="kprototypes", missing=missing)
    predicted, expression = predict_table(con, "new"), con.execute("FROM cluster_model_sql('m')").fetchall()[0][0]
    np.testing.assert_allclose(predicted.distance[:300], result.distance)
    assert get_labels(con.execute(f"SELECT {expression} AS cluster FROM new").df()) == get_labels(predicted)
    con.execute("CREATE TABLE refitted AS FROM cluster_refit('new', 'm')").fetchall()
    assert np.mean(np.equal(get_labels(predict_table(con, model="refitted")), get_labels(result))) > 0.9


@pytest.mark.numerical
def test_fit_files_converges_to_the_prototypes_of_all_rows(con, tmp_path):
    create_table(con, frame := make_customers(4000)[0])
    write_shards(frame, 3, tmp_path / "shards")
    arguments = {"method": "kprototypes", "gamma": 1.5}
    model = fit_files(tmp_path / "shards/*.parquet", sample_rows=300, tolerance=0, **arguments).to_pandas()
    expected = create_model(con, **arguments)
    np.testing.assert_allclose(model.centre, expected.centre)
    assert model.level.dropna().tolist() == expected.level.dropna().tolist()


def test_labeled_table_functions_reproduce_the_silhouettes(con):
    create_table(con, make_customers()[0])
    con.execute("CREATE TABLE result AS FROM kprototypes('t')").fetchall()
    score = call_function(con, "cluster_score", "result", metric="mixed")
    assert score.silhouette[0] == pytest.approx(con.execute("SELECT avg(silhouette) FROM result").fetchall()[0][0])
