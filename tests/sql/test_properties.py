"""Invariants of the methods, on generated tables with many ties."""

import duckdb
import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from support import call_function, create_table, make_blobs

from duckdb_cluster.methods.hierarchical.linkages import LINKAGES

pytestmark = pytest.mark.usefixtures("small_blocks")

property_settings = settings(
    max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

RESULT_COLUMNS = ["cluster", "is_medoid", "distance", "silhouette"]
hierarchical_fits = st.sampled_from([("hclust", {"linkage": linkage}) for linkage in LINKAGES])
numeric_fits = st.sampled_from([("kmedoids", {}), ("kmeans", {}), ("ward", {})]) | hierarchical_fits
fits, cluster_counts = numeric_fits | st.just(("kmodes", {})), st.integers(1, 4)
small_tables = arrays(
    float, st.tuples(st.integers(4, 18), st.integers(1, 3)), elements=st.integers(0, 5), fill=st.nothing()
)
# These have more than 32 distinct rows, which is one SIMD tile and, with `small_blocks`, one block.
large_tables = st.builds(
    lambda seed, shape: np.random.default_rng(seed).integers(6, size=shape).astype(float),
    st.integers(0, 999),
    st.tuples(st.integers(50, 150), st.integers(3, 5)),
)
tables = small_tables | large_tables


def create_table_for_k(con, values, k):
    assume(len(np.unique(values, axis=0)) >= k)
    create_table(con, values)


@property_settings
@given(tables, fits, cluster_counts)
def test_every_source_type_gives_the_same_result(con, tmp_path, values, fit, k):
    method, arguments = fit
    create_table_for_k(con, values, k)
    con.execute(f"CREATE OR REPLACE VIEW v AS FROM t; COPY t TO '{tmp_path}/t.csv'")
    con.register("frame", con.execute("FROM t").df())
    expected = call_function(con, method, k=k, **arguments)
    for source in "v", "frame", f"{tmp_path}/t.csv":
        assert call_function(con, method, source, k=k, **arguments).equals(expected)


@property_settings
@given(tables, fits, cluster_counts, st.randoms(use_true_random=False))
def test_row_order_does_not_change_the_result(con, values, fit, k, random):
    method, arguments = fit
    assume(len(np.unique(values, axis=0)) >= k)
    table = {"id": np.arange(len(values)), **{f"x{j}": column for j, column in enumerate(values.T)}}
    order = random.sample(range(len(values)), len(values))
    create_table(con, table)
    expected = call_function(con, method, k=k, **arguments)
    create_table(con, {name: column[order] for name, column in table.items()})
    assert call_function(con, method, k=k, **arguments).sort_values("id", ignore_index=True).equals(expected)


@property_settings
@given(tables, fits, cluster_counts, st.integers(0, 3))
def test_every_row_is_returned_with_the_result_columns(con, values, fit, k, null_row_count):
    method, arguments = fit
    assume(len(np.unique(values, axis=0)) >= k)
    rows = np.insert(values, [1] * null_row_count, np.nan, axis=0)
    create_table(con, rows)
    result = call_function(con, method, k=k, **arguments)
    assert list(result.columns[:4]) == RESULT_COLUMNS
    np.testing.assert_array_equal(result.iloc[:, 4:].to_numpy(float), rows)
    clustered = result.dropna(subset="cluster")
    sizes = clustered.cluster.value_counts().sort_index()
    assert len(clustered) == len(values)
    assert sizes.index.tolist() == sorted(clustered.cluster[clustered.is_medoid]) == list(range(1, k + 1))
    assert sizes.is_monotonic_decreasing
    assert clustered.silhouette.isna().all() if k == 1 else clustered.silhouette.between(-1, 1).all()


@property_settings
@given(tables, fits, st.integers(1, 3))
def test_k_above_the_distinct_row_count_raises_with_a_valid_hint(con, values, fit, excess):
    method, arguments = fit
    create_table(con, values)
    distinct_count = len(np.unique(values, axis=0))
    with pytest.raises(
        duckdb.Error, match=f"{method}: k is {distinct_count + excess}, .* Use k := {distinct_count} or less"
    ):
        call_function(con, method, k=distinct_count + excess, **arguments)
    assert call_function(con, method, k=distinct_count, **arguments).distance.max() < 1e-12


@pytest.mark.numerical
@property_settings
@given(tables, cluster_counts, st.sampled_from(["kmedoids", "kmeans"]))
def test_each_row_is_assigned_to_the_nearest_center(con, values, k, method):
    create_table_for_k(con, values, k)
    result = call_function(con, method, k=k, scale="none")
    members = [(result.cluster == cluster).to_numpy() for cluster in range(1, k + 1)]
    if method == "kmeans":
        distances = cdist(values, [values[rows].mean(axis=0) for rows in members])
    else:
        distances = cdist(values, [values[rows & result.is_medoid][0] for rows in members], "cityblock")
    np.testing.assert_allclose(result.distance, distances.min(axis=1), atol=1e-9)
    np.testing.assert_allclose(result.distance, distances[np.arange(len(values)), result.cluster - 1], atol=1e-9)


@pytest.mark.numerical
@property_settings
@given(tables, cluster_counts, st.sampled_from([("manhattan", "cityblock"), ("euclidean",) * 2, ("chebyshev",) * 2]))
def test_no_single_swap_improves_pam(con, values, k, metric):
    create_table_for_k(con, values, k)
    result = call_function(con, "kmedoids", k=k, metric=metric[0], algorithm="pam", scale="none")
    matrix, medoids = cdist(values, values, metric[1]), np.flatnonzero(result.is_medoid)
    swaps = [[*np.delete(medoids, removed), row] for removed in range(k) for row in range(len(values))]
    assert min(matrix[swap].min(axis=0).sum() for swap in swaps) == pytest.approx(result.distance.sum(), abs=1e-9)


@pytest.mark.numerical
@property_settings
@given(st.integers(0, 999), numeric_fits, st.floats(-1e4, 1e4), st.floats(1e-3, 1e6))
def test_shifting_and_scaling_a_column_does_not_change_the_result(con, seed, fit, shift, factor):
    method, arguments = fit
    values = make_blobs(40, 3, 3, seed)
    create_table(con, values)
    expected = call_function(con, method, **arguments)
    create_table(con, values * [factor, 1, 1] + [shift, 0, 0])
    actual = call_function(con, method, **arguments)
    assert actual.cluster.tolist() == expected.cluster.tolist()
    np.testing.assert_allclose(actual[RESULT_COLUMNS[2:]], expected[RESULT_COLUMNS[2:]], atol=1e-6)
