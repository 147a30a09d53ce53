"""cluster_map against a dense eigendecomposition."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from support import BFI_ITEMS, call_function, compute_zscores, create_table, load_dataset, make_blobs, make_likert
from threadpoolctl import threadpool_limits


def get_coordinates(con, **arguments):
    return call_function(con, "cluster_map", **arguments)[["map_x", "map_y"]].to_numpy()


@threadpool_limits.wrap(1)  # LAPACK's threads are slow on a loaded machine
def compute_reference_mds(distances):
    squares = distances**2
    values, vectors = np.linalg.eigh(-0.5 * (squares - squares.mean(0) - squares.mean(1)[:, None] + squares.mean()))
    coordinates = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1])
    return coordinates * np.sign(coordinates[np.abs(coordinates).argmax(axis=0), [0, 1]])


@pytest.mark.parametrize("row_count", [12, 33, 400])
@pytest.mark.parametrize(
    ("metric", "scipy_name"),
    [("manhattan", "cityblock"), ("euclidean", "euclidean"), ("chebyshev", "chebyshev"), ("cosine", "cosine")],
)
@pytest.mark.numerical
def test_small_tables_are_exact(con, row_count, metric, scipy_name):
    create_table(con, values := make_likert(row_count, 4, 3))
    scaled = compute_zscores(values)
    expected = compute_reference_mds(cdist(scaled, scaled, scipy_name))
    np.testing.assert_allclose(get_coordinates(con, metric=metric, scale="zscore"), expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(300, 60), (40, 90), (300, 150), (150, 200)])
@pytest.mark.numerical
def test_wide_noise_with_close_eigenvalues(con, shape):
    create_table(con, values := np.random.default_rng(0).normal(size=shape))
    expected = compute_reference_mds(cdist(values, values))
    np.testing.assert_allclose(get_coordinates(con, metric="euclidean", scale="none"), expected, atol=1e-7)


@pytest.mark.numerical
def test_gower_on_mixed_columns(con):
    frame = load_dataset("palmerpenguins/penguins").dropna()[["species", "island", "bill_length_mm", "body_mass_g"]]
    create_table(con, frame)
    numbers = (frame.iloc[:, 2:] / (frame.iloc[:, 2:].max() - frame.iloc[:, 2:].min())).to_numpy()
    texts = frame.iloc[:, :2].to_numpy()
    distances = (cdist(numbers, numbers, "cityblock") + (texts[:, None] != texts).sum(axis=2)) / 4
    np.testing.assert_allclose(get_coordinates(con, metric="gower"), compute_reference_mds(distances), atol=1e-9)


@pytest.mark.numerical
def test_euclidean_maps_are_exact_at_any_size(con):
    create_table(con, values := 1e9 + make_blobs(20_000, 2, 4))
    coordinates = get_coordinates(con, metric="euclidean", scale="none")
    np.testing.assert_allclose(pdist(coordinates[::50]), pdist(values[::50]), atol=1e-9)


@pytest.mark.numerical
def test_landmark_coordinates_are_close_to_the_exact_ones(con, monkeypatch):
    create_table(con, values := make_blobs(1500, 8, 4))
    expected = compute_reference_mds(cdist(values, values, "cityblock"))
    monkeypatch.setattr("duckdb_cluster.evaluation.mds.MAX_EXACT_POINTS", 500)
    error = np.sqrt(
        ((get_coordinates(con, metric="manhattan", scale="none") - expected) ** 2).sum() / (expected**2).sum()
    )
    assert 1e-6 < error < 0.05


def test_row_order_and_thread_count_do_not_change_the_coordinates(con):
    values, order = make_likert(6000, 8, 3), np.random.default_rng(0).permutation(6000)
    create_table(con, values)
    con.execute("SET threads = 1")
    expected = get_coordinates(con, metric="manhattan")
    create_table(con, values[order])
    con.execute("SET threads = 4")
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(get_coordinates(con, metric="manhattan"), expected[order])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.numerical
def test_tied_eigenvalues_give_one_result_in_every_row_order(con, metric):
    corners, results = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), set()
    for order in itertools.permutations(range(4)):
        create_table(con, corners[list(order)])
        results.add(get_coordinates(con, metric=metric, scale="none")[np.argsort(order)].tobytes())
    assert len(results) == 1
    assert pdist(np.frombuffer(results.pop()).reshape(4, 2)).min() >= 1 - 1e-9


@pytest.mark.numerical
def test_a_repeated_leading_eigenvalue(con):
    angles = np.arange(200) * np.pi / 100
    create_table(con, np.column_stack([np.cos(angles), np.sin(angles)]))
    coordinates = get_coordinates(con, metric="minkowski", p=2, scale="none")
    np.testing.assert_allclose(np.hypot(*coordinates.T), 1)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("values", [[0, 1, 5], [3, 3], [7], np.arange(150.0) ** 2])
@pytest.mark.numerical
def test_collinear_points_have_no_second_axis(con, metric, values):
    create_table(con, values)
    coordinates = get_coordinates(con, metric=metric, scale="none")
    np.testing.assert_allclose(coordinates[:, 0], np.array(values) - np.mean(values), atol=1e-9)
    assert not coordinates[:, 1].any()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.numerical
def test_weights_equal_repeated_rows_and_zero_weight_rows_are_projected(con, metric):
    values, weights = make_blobs(60, 3, 3), np.arange(60) % 3 + 1
    create_table(con, np.repeat(values, weights, axis=0))
    expected = get_coordinates(con, metric=metric)[weights.cumsum() - 1]
    create_table(con, np.vstack([np.column_stack([values, weights]), [*values[5], 0]]))
    np.testing.assert_allclose(get_coordinates(con, metric=metric, weight="x3"), [*expected, expected[5]], atol=1e-9)


def test_each_partition_is_projected_separately(con):
    values = make_blobs(80, 3, 3)
    create_table(con, pd.DataFrame(values).add_prefix("x").assign(part=["a", None] * 40))
    scaled = compute_zscores(values[1::2])
    coordinates = get_coordinates(con, metric="manhattan", partition_by=["part"])
    np.testing.assert_allclose(coordinates[1::2], compute_reference_mds(cdist(scaled, scaled, "cityblock")), atol=1e-9)


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "cosine"])
def test_every_clustered_row_has_coordinates(con, metric):
    create_table(con, load_dataset("psych/bfi")[BFI_ITEMS][:600])
    con.execute("INSERT INTO t (A1) VALUES (1)")
    con.execute(f"CREATE TABLE fit AS FROM kmedoids('t', metric := '{metric}')")
    coordinates = call_function(con, "cluster_map", "fit", metric=metric)
    assert list(coordinates)[:3] == ["map_x", "map_y", "cluster"]
    assert coordinates.map_x.isna().tolist() == coordinates.cluster.isna().tolist() == [False] * 600 + [True]


@pytest.mark.numerical
def test_an_incomplete_row_is_projected_near_its_complete_copy(con):
    values = make_blobs(300, 10, 3)
    create_table(con, np.vstack([values, np.where(np.eye(10), np.nan, values[:10])]))
    coordinates = get_coordinates(con, metric="manhattan")
    assert np.abs(coordinates[300:] - coordinates[:10]).max() < 0.05 * np.ptp(coordinates)
