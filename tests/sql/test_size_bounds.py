"""`min_share`, `max_share` and `centers`."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from model_support import create_model, get_labels, predict_table
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from support import call_function, compute_zscores, create_table, is_same_partition, make_blobs, make_likert

from duckdb_cluster import fit_files
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.methods.transportation import TransportSolver, round_transport
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import ExecutionContext

BOUNDED_METHODS = ["kmeans", "kmedoids", "kprototypes"]


def solve_linear_program(costs, weights, lower, upper):
    """Return the least cost of sending `weights` to the columns of `costs`, with loads within the bounds."""
    point_count, k = costs.shape
    supplies, loads = sparse.kron(sparse.eye(point_count), np.ones(k)), sparse.kron(np.ones(point_count), sparse.eye(k))
    limits = np.repeat([upper, -lower], k)
    return linprog(costs.ravel(), sparse.vstack([loads, -loads]), limits, supplies, weights).fun


def make_unbalanced(row_count=300):
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [6, 0], [0, 9], [12, 12]])
    return centers[rng.choice(4, row_count, p=[0.6, 0.25, 0.12, 0.03])] + rng.normal(size=(row_count, 2))


@pytest.mark.numerical
@pytest.mark.parametrize("seed", range(24))
def test_assignment_matches_linprog(seed, monkeypatch):
    monkeypatch.setattr("duckdb_cluster.methods.transportation._MIN_ACTIVE_POINTS", 4)
    monkeypatch.setattr("duckdb_cluster.methods.transportation._MAX_COLD_START_POINTS", 20)
    rng = np.random.default_rng(seed)
    point_count, k, has_ties = rng.integers(20, 300), rng.integers(2, 9), seed % 2
    points = make_likert(point_count, 3, 3, seed) if has_ties else make_blobs(point_count, 3, 3, seed)
    weights = [np.ones(point_count), rng.integers(1, 9, point_count) * 1.0, rng.lognormal(size=point_count)][seed % 3]
    lower, upper = np.array([(0.7, 9), (0, 1.2), (0.9, 1.1), (1, 1)][seed // 6]) * weights.sum() / k
    metric, oracle_metric, power = ("manhattan", "cityblock", 1) if has_ties else ("euclidean", "sqeuclidean", 2)
    dataset, prices = WeightedDataset(points, weights, DistanceFunction(METRICS[metric], np.ones(3))), None
    with ExecutionContext(1).activate():
        solver = TransportSolver(dataset, power)
        for centers in points[:k], points[:k] + rng.normal(0, 0.1, (k, 3)):  # a cold start, and a warm one
            transport = solver.solve(centers, np.array([[lower] * k, [upper] * k]), prices)
            costs, prices, rounded = cdist(points, centers, oracle_metric), transport.prices, round_transport(transport)
            assert transport.cost == pytest.approx(solve_linear_program(costs, weights, lower, upper))
            np.testing.assert_allclose(
                (costs - prices)[range(point_count), rounded], (costs - prices).min(1), atol=1e-9
            )
            loads = np.bincount(rounded, weights, k)
            assert lower - weights.max() < loads.min() and loads.max() < upper + weights.max()


@pytest.mark.numerical
@pytest.mark.parametrize("method", BOUNDED_METHODS)
@pytest.mark.parametrize(("lower", "upper"), [(45, None), (None, 105), (75, 75)])
def test_labels_are_the_optimal_assignment_to_the_centers(con, method, lower, upper):
    create_table(con, values := make_unbalanced())
    arguments = {"k": 4, "scale": "none", "min_share": lower and lower / 300, "max_share": upper and upper / 300}
    result, centers = call_function(con, method, **arguments), create_model(con, method=method, **arguments).centre
    sizes, power = result.cluster.value_counts(), 1 if method == "kmedoids" else 2
    assert len(sizes) == 4 and sizes.between(lower or 1, upper or 300).all()
    costs = cdist(values, centers.to_numpy().reshape(4, 2), "cityblock" if power == 1 else "sqeuclidean")
    np.testing.assert_allclose(result.distance**power, costs[range(300), result.cluster - 1], atol=1e-9)
    assert (result.distance**power).sum() == pytest.approx(
        solve_linear_program(costs, np.ones(300), lower or 0, upper or 300)
    )
    assert get_labels(predict_table(con)) == (costs.argmin(axis=1) + 1).tolist()


@pytest.mark.numerical
@pytest.mark.parametrize("method", BOUNDED_METHODS)
def test_weighted_shares_hold_in_any_row_order(con, method):
    frame = pd.DataFrame(make_unbalanced(4000).round(1), columns=["x", "y"])
    frame = frame.assign(id=range(4000), w=np.random.default_rng(0).lognormal(size=4000))
    results = []
    for thread_count, rows in (1, frame), (3, frame[::-1]):
        con.execute(f"SET threads = {thread_count}").fetchall()
        create_table(con, rows)
        arguments = {"k": 5, "weight": "w", "min_share": 0.15, "max_share": 0.25, "silhouette": "none"}
        results.append(call_function(con, method, **arguments).sort_values("id"))
    assert get_labels(results[0]) == get_labels(results[1])
    assert (results[0].groupby("cluster").w.sum() / frame.w.sum()).between(0.15, 0.25).all()
    assert results[0].groupby(["x", "y"]).cluster.nunique().max() == 1


def test_slack_bounds_change_nothing_and_a_refit_keeps_tight_ones(con):
    create_table(con, make_unbalanced())
    assert get_labels(call_function(con, "kmeans", min_share=0.01)) == get_labels(call_function(con, "kmeans"))
    create_model(con, method="kmeans", k=4, min_share=0.2)
    create_table(con, make_unbalanced(200))
    assert con.execute("SELECT min(size) FROM cluster_refit('t', 'm')").fetchall() == [(40,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 4, "min_share": 0.3}, "min_share := 0.3 is infeasible with k = 4.* Use min_share := 0.2 or less"),
        ({"k": 2, "max_share": 0.45}, "max_share := 0.45 is infeasible with k = 2. Use max_share := 0.5 or more"),
        ({"k": 3, "max_share": 0.35}, "those equal to it have 40.0% of the weight. Use max_share := 0.4 or more"),
        ({"min_share": 5}, "min_share must be a number from 0 to 1"),
    ],
    ids=str,
)
def test_infeasible_bounds_are_errors(con, arguments, message):
    create_table(con, np.vstack([make_unbalanced(60), np.zeros((40, 2))]))
    with pytest.raises(duckdb.InvalidInputException, match=message):
        call_function(con, "kmeans", **arguments)


def test_a_sweep_omits_infeasible_cluster_counts(con):
    create_table(con, make_unbalanced(60))
    sweep = call_function(con, "cluster_sweep", method="kmeans", min_share=0.2, max_share=0.4)
    assert sweep.k.tolist() == [3, 4, 5] and sweep.smallest_cluster.min() == 12


def test_fit_files_refuses_bounds():
    with pytest.raises(ClusterError, match="does not take 'min_share'"):
        fit_files("absent.parquet", min_share=0.1)


@pytest.mark.parametrize("method", ["kmeans", "kprototypes"])
def test_centers_start_lloyds_algorithm(con, method):
    create_table(con, values := np.exp(make_blobs(300, 2, 8) / 4) * [1, 100])
    create_table(con, pd.DataFrame({"note": "a", "X1": values[:5, 1], "x0": values[:5, 0]}), "starts")
    points = compute_zscores(np.log1p(values))
    expected = KMeans(5, init=points[:5], n_init=1, tol=0).fit(points).labels_
    assert is_same_partition(call_function(con, method, centers="starts", transform="log").cluster, expected)
    create_model(con, method=method, centers="starts", transform="log")
    assert is_same_partition(predict_table(con).cluster, expected)


@pytest.mark.numerical
@pytest.mark.parametrize("method", BOUNDED_METHODS)
def test_centers_that_no_row_is_near_still_give_k_bounded_clusters(con, method):
    create_table(con, make_unbalanced())
    create_table(con, [[100, 100], [101, 100], [100, 102], [103, 103]], "starts")
    assert call_function(con, method, centers="starts").cluster.nunique() == 4
    assert call_function(con, method, centers="starts", max_share=0.25).cluster.value_counts().tolist() == [75] * 4


def test_centers_may_be_a_cte_or_a_file_with_a_quote_in_its_name(con, tmp_path):
    create_table(con, make_unbalanced(60))
    (path := tmp_path / "it's.csv").write_text("x0,x1\n0,0\n6,0\n0,9\n12,12\n")
    query = f"WITH starts AS (FROM {quote_literal(str(path))}) FROM kmeans('t', centers := 'starts')"
    expected = get_labels(con.execute(query).df())
    assert max(expected) == 4 and get_labels(call_function(con, "kmeans", centers=str(path))) == expected


@pytest.mark.numerical
def test_bounds_apply_to_precomputed_distances(con):
    create_table(con, pd.DataFrame(make_unbalanced(80), columns=["x", "y"]).assign(id=range(80)))
    con.execute("CREATE TABLE pairs AS SELECT a.id, b.id, abs(a.x - b.x) + abs(a.y - b.y) FROM t a, t b").fetchall()
    result = call_function(con, "kmedoids", k=4, distances="pairs", key="id", max_share=0.25)
    assert result.cluster.value_counts().tolist() == [20] * 4


@pytest.mark.parametrize(
    ("starts", "arguments", "message"),
    [
        ("SELECT x0 FROM t LIMIT 3", {}, "centers lacks the feature 'x1'"),
        ("SELECT x0, NULL AS x1 FROM t LIMIT 3", {}, "centers has a missing value in 'x1'"),
        ("SELECT x0, current_date AS x1 FROM t LIMIT 3", {}, "'x1' of centers is of type DATE"),
        ("SELECT 1 AS x0, 1 AS x1 FROM t LIMIT 2", {}, "centers has two equal rows"),
        ("FROM t LIMIT 0", {}, "centers must have 1 to 10,000 rows, not 0"),
        ("FROM t LIMIT 4", {"k": 5}, "k := 5 contradicts the 4 rows of centers"),
        ("FROM t LIMIT 3", {"method": "hclust"}, "centers applies only to kmeans, kmedoids, kprototypes"),
    ],
)
def test_invalid_centers_are_errors(con, starts, arguments, message):
    create_table(con, make_unbalanced(30))
    con.execute(f"CREATE TABLE starts AS {starts}").fetchall()
    with pytest.raises(duckdb.InvalidInputException, match=message):
        create_model(con, centers="starts", **arguments)
