"""cluster_auto, cluster_candidates and cluster_model(method := 'auto')."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, silhouette_score
from support import BFI_ITEMS, call_function, compute_zscores, create_table, is_same_partition, load_dataset

from duckdb_cluster.evaluation.structure import compute_gaussian_evidence
from duckdb_cluster.functions import candidates

GROUPS = np.arange(90) % 3
CENTERS = np.array([[0, 0, 9], [9, 0, 0], [0, 9, 0]])


def make_groups(groups=GROUPS):
    return pd.DataFrame(CENTERS[groups] + np.random.default_rng(0).normal(size=(len(groups), 3))).add_prefix("x")


def make_answers():
    rng = np.random.default_rng(0)
    codes = np.where(rng.random((90, 8)) < 0.9, GROUPS[:, None], rng.integers(3, size=(90, 8)))
    return pd.DataFrame(np.array(["tea", "coffee", "juice"])[codes]).add_prefix("q")


def make_touching_groups(seed):
    """Return correlated columns with two groups 4.5 standard deviations apart, and a third at 10."""
    rng, groups = np.random.default_rng(seed), np.repeat([0, 1, 2], [150, 70, 120])
    centers = np.array([[0, 0, 0, 0], [4.5, 0, 0, 0], [2, 7, -7, 0]])
    values = (centers[groups] + rng.normal(size=(len(groups), 4))) @ np.linalg.cholesky(0.5 + 0.5 * np.eye(4)).T
    return pd.DataFrame((values + 25) * [1, 0.4, 5, 100]).add_prefix("x"), groups


def make_shape_groups(row_count):
    """Return two groups that differ in the ratio of two columns, while a common size dominates every column."""
    rng, groups = np.random.default_rng(0), np.arange(row_count) % 2
    logarithms = rng.normal(5, 0.5, (row_count, 1)) + rng.normal(0, 0.02, (row_count, 5))
    logarithms[:, 0] += 0.16 * groups
    return pd.DataFrame(np.exp(logarithms)).add_prefix("x"), groups


def get_best_candidate(con, **arguments):
    table = call_function(con, "cluster_candidates", **arguments)
    assert table.is_best.tolist() == [True] + [False] * (len(table) - 1)
    return table.iloc[0]


def test_the_three_functions_make_the_same_choice(con):
    create_table(con, make_groups().assign(w=1 + np.arange(90) % 2), '"o\'clock"')
    arguments = {"source": '"o\'clock"', "k": 3, "weight": "w", "missing_values": {"x0": [99]}, "seed": 4}
    result = call_function(con, "cluster_auto", **arguments)
    assert list(result)[:6] == ["cluster", "is_medoid", "distance", "silhouette", "row_weight", "x0"]
    assert is_same_partition(result.cluster, GROUPS)
    pd.testing.assert_frame_equal(con.execute(get_best_candidate(con, **arguments).sql).df()[list(result)], result)
    create_table(con, call_function(con, "cluster_model", method="auto", **arguments), "model")
    predicted = con.execute("""FROM cluster_predict('"o''clock"', 'model')""").df()
    assert predicted.cluster.tolist() == result.cluster.tolist()


@pytest.mark.numerical
def test_each_sql_reproduces_its_candidate(con):
    create_table(con, values := np.exp(make_groups() / 2))
    table = call_function(con, "cluster_candidates")
    assert table.method.nunique() >= 3
    assert table.sql.str.contains("transform := 'auto'").any()
    for row in table.itertuples():
        fit = con.execute(row.sql).df()
        sizes = fit.cluster[fit.cluster > 0].value_counts()
        assert (len(sizes), sizes.min() / len(fit)) == (row.k, pytest.approx(row.smallest_share)), row.sql
        assert fit.silhouette.mean() == pytest.approx(row.silhouette, nan_ok=True), row.sql
    row = next(
        row for row in table.itertuples() if row.sql.startswith("FROM kmeans('t', k := 2") and "auto" not in row.sql
    )
    assert row.silhouette == pytest.approx(silhouette_score(compute_zscores(values), con.execute(row.sql).df().cluster))


@pytest.mark.numerical
@pytest.mark.parametrize("shape", ["spherical", "sheared", "moons", "categorical", "mixed", "incomplete"])
def test_natural_groups_are_found(con, shape):
    data, expected, arguments = make_groups(), GROUPS, {}
    if shape == "sheared":
        data += 30 * np.random.default_rng(1).normal(size=(90, 1))
    elif shape == "moons":
        data, expected = make_moons(300, noise=0.05, random_state=1)
    elif shape == "categorical":
        data = make_answers()
    elif shape == "mixed":
        data, arguments = data.assign(drink=make_answers().q0), {"columns": ["x*", "drink"]}
    elif shape == "incomplete":
        data.loc[:5, "x1"] = np.nan
    create_table(con, data)
    best = get_best_candidate(con, **arguments)
    assert best.structure == "natural"
    assert adjusted_rand_score(expected, con.execute(best.sql).df().cluster) > 0.95


@pytest.mark.numerical
@pytest.mark.parametrize("seed", range(4))
def test_touching_groups_are_separate_clusters(con, seed):
    data, expected = make_touching_groups(seed)
    create_table(con, data)
    clusters = call_function(con, "cluster_auto").cluster
    assert clusters.nunique() == 3
    assert adjusted_rand_score(expected, clusters) > 0.9


@pytest.mark.numerical
def test_groups_along_a_minor_axis_are_found_and_stored(con):
    data, expected = make_shape_groups(5000)
    create_table(con, data)
    best, clusters = get_best_candidate(con), call_function(con, "cluster_auto").cluster.tolist()
    assert (best.method, best.structure) == ("gaussian_mixture", "natural")
    assert "transform := " in best.sql
    assert adjusted_rand_score(expected, clusters) > 0.98
    assert con.execute(best.sql).df().cluster.tolist() == clusters
    create_table(con, call_function(con, "cluster_model", method="auto"), "model")
    assert con.execute("FROM cluster_predict('t', 'model')").df().cluster.tolist() == clusters

    create_table(con, data[::-1])
    con.execute("SET threads = 1")
    reversed_best, reversed_clusters = get_best_candidate(con), call_function(con, "cluster_auto").cluster
    con.execute("RESET threads")
    pd.testing.assert_series_equal(reversed_best, best, check_exact=True)
    assert reversed_clusters.tolist()[::-1] == clusters


@pytest.mark.numerical
def test_gaussian_evidence_is_the_bic_gain_per_row():
    data, groups = make_touching_groups(0)
    points = compute_zscores(data)
    row_count, column_count = points.shape
    means = np.array([points[groups == group].mean(axis=0) for group in range(3)])
    within, total = (np.cov(residuals.T, bias=True) for residuals in (points - means[groups], points))
    densities = np.array([multivariate_normal(mean, within).pdf(points) for mean in means]).T
    densities *= np.bincount(groups) / row_count
    gain = np.log(densities.sum(axis=1)).sum() - multivariate_normal(cov=total).logpdf(points).sum()
    evidence = compute_gaussian_evidence(points, groups)
    assert evidence.gain == pytest.approx((gain - (column_count + 1) * np.log(row_count)) / row_count, abs=0.005)
    assert evidence.error_rate == (densities.argmax(axis=1) != groups).mean()


@pytest.mark.numerical
@pytest.mark.parametrize("seed", range(3))
def test_a_small_correlated_gaussian_is_a_continuum(con, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 15)) + rng.normal(size=(150, 15))
    create_table(con, pd.DataFrame(values).add_prefix("x"))
    assert get_best_candidate(con).structure == "continuum"


@pytest.mark.numerical
@pytest.mark.parametrize("distribution", ["uniform", "gaussian", "lognormal", "ratings", "polarized", "categories"])
def test_independent_columns_get_one_cluster(con, distribution):
    rng, shape = np.random.default_rng(2), (200, 4)
    values = {
        "uniform": rng.random(shape),
        "gaussian": rng.normal(size=shape),
        "ratings": rng.integers(1, 6, shape),
        "categories": rng.choice(["tea", "coffee", "juice"], shape),
        "lognormal": rng.lognormal(3, 1, shape),
        "polarized": rng.choice([1, 2, 3, 4, 5], shape, p=[0.2, 0.29, 0.02, 0.29, 0.2]),
    }[distribution]
    create_table(con, pd.DataFrame(values).add_prefix("x"))
    best = get_best_candidate(con)
    assert (best.k, best.structure) == (1, "none")
    if distribution == "uniform":
        best = get_best_candidate(con, k=3)
        assert (best.k, best.structure) == (3, "none")


@pytest.mark.numerical
@pytest.mark.parametrize(
    ("name", "items"),
    [
        ("psych/bfi", BFI_ITEMS),
        ("Ecdat/Kakadu", slice("recparks", "moreparks")),
        ("carData/BEPS", slice("economic.cond.national", "Europe")),  # almost nobody rates Blair with the middle value
    ],
)
def test_an_attitude_survey_gets_reproducible_slices(con, name, items):
    create_table(con, load_dataset(name).loc[:, items])
    best = get_best_candidate(con)
    assert best.structure == "continuum"
    assert best.k > 1
    assert best.smallest_share > 0.1
    assert best.stability > 0.8
    assert call_function(con, "cluster_auto").cluster.equals(con.execute(best.sql).df().cluster)


@pytest.mark.numerical
def test_order_threads_and_count_weights_change_nothing(con, monkeypatch):
    monkeypatch.setattr(candidates, "SAMPLE_SIZE", 100)
    data = make_groups().assign(w=1 + np.arange(90) % 2)
    create_table(con, data.loc[data.index.repeat(data.w)].drop(columns="w"))
    expected = call_function(con, "cluster_candidates", k=4).drop(columns="sql")
    create_table(con, data.sample(frac=1, random_state=0))
    con.execute("SET threads = 1")
    actual = call_function(con, "cluster_candidates", k=4, weight="w").drop(columns="sql")
    con.execute("RESET threads")
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.numerical
def test_each_partition_gets_its_own_choice(con):
    parts = {"three": make_groups(), "two": make_groups(GROUPS % 2), "single": make_groups()[:1]}
    create_table(con, pd.concat(part.assign(region=name) for name, part in parts.items()))
    result = call_function(con, "cluster_auto", partition_by="region")
    assert result.groupby("region").cluster.nunique().to_dict() == {"three": 3, "two": 2, "single": 1}


def test_an_empty_source_gives_no_rows(con):
    create_table(con, make_groups()[:0])
    assert call_function(con, "cluster_auto").empty
    assert call_function(con, "cluster_candidates").empty
    assert call_function(con, "cluster_model", method="auto").empty


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("cluster_model", {"method": "auto", "partition_by": "x0"}, "a model has one method"),
        ("cluster_model", {"method": "auto", "restarts": 3}, "restarts := 3 does not apply to method := 'auto'"),
        ("cluster_auto", {"k": 6}, "k is 6, but there are only 5 distinct rows"),
        ("cluster_candidates", {"k": 6}, "k is 6, but there are only 5 distinct rows"),
    ],
)
def test_invalid_arguments(con, function, arguments, message):
    create_table(con, make_groups()[:5])
    with pytest.raises(duckdb.InvalidInputException, match=message):
        call_function(con, function, **arguments)
