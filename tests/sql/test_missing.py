"""Incomplete rows under each value of `missing`."""

import duckdb
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import call_function, create_table, make_blobs, make_likert


@pytest.fixture
def incomplete_values():
    values = make_blobs(300, 4, 3) + 2
    values[:40, 0], values[30:50, 1], values[35:40, 2], values[39, 3] = np.nan, np.inf, -np.inf, np.nan
    return values


@pytest.mark.parametrize("function", ["kmedoids", "kmeans", "ward"])
@pytest.mark.numerical
def test_skip_is_the_fit_of_the_complete_rows(con, incomplete_values, function):
    create_table(con, incomplete_values[50:])
    expected = call_function(con, function).iloc[:, :4]
    create_table(con, incomplete_values)
    result = call_function(con, function, missing="skip").iloc[:, :4]
    assert result[:50].isna().all(axis=None)
    assert result[50:].to_numpy(float).tolist() == expected.to_numpy(float).tolist()


@pytest.mark.parametrize(
    ("metric", "power"),
    [("manhattan", 1), ("euclidean", 2), ("minkowski", 3), ("chebyshev", np.inf), ("cosine", np.inf)],
)
@pytest.mark.numerical
def test_rows_with_half_of_their_values_are_assigned_after_the_fit(con, incomplete_values, metric, power):
    create_table(con, incomplete_values)
    options = {"p": power} if metric == "minkowski" else {}
    result, skipped = (
        call_function(con, "kmedoids", metric=metric, scale="none", missing=missing, **options)
        for missing in ("auto", "skip")
    )
    assert result.distance[50:].equals(skipped.distance[50:])
    assert result.silhouette[:50].isna().all()
    assert result.cluster[35:40].isna().all()
    assert result.cluster.value_counts().sort_index().is_monotonic_decreasing
    medoids = incomplete_values[result.query("is_medoid == True").sort_values("cluster").index]
    for row in [*range(35), *range(40, 50)]:
        is_present = np.isfinite(incomplete_values[row])
        distances = cdist(
            [incomplete_values[row, is_present]],
            medoids[:, is_present],
            metric.replace("manhattan", "cityblock"),
            **options,
        )[0]
        assert result.cluster[row] == distances.argmin() + 1
        assert result.distance[row] == pytest.approx(distances.min() * (4 / is_present.sum()) ** (1 / power))


def test_impute_fills_in_medians_and_modes(con):
    create_table(
        con, {"x": [1, 2, 4, 90, None], "word": ["a", "b", None, "b", "c"], "flag": [True, False, None, True, True]}
    )
    imputed = call_function(con, "cluster_distances", metric="gower", missing="impute")
    create_table(
        con, {"x": [1, 2, 4, 90, 3], "word": ["a", "b", "b", "b", "c"], "flag": [True, False, True, True, True]}
    )
    assert imputed.equals(call_function(con, "cluster_distances", metric="gower"))


def test_error_names_the_columns(con, incomplete_values):
    create_table(con, incomplete_values)
    with pytest.raises(
        duckdb.InvalidInputException, match="50 of 300 rows have missing values, most of all in 'x0', 'x1'"
    ):
        call_function(con, "kmeans", missing="error")


def test_a_mostly_missing_column_is_refused(con):
    create_table(con, {"a": [1, 2, 3, 4, 9], "b": [1, 5, 2, 6, 1], "optional": [None, None, None, 1, 2]})
    with pytest.raises(duckdb.InvalidInputException, match=r"3 of 5 rows .* 'optional'\. .*exclude := \['optional'\]"):
        call_function(con, "kmedoids", k=2)
    assert call_function(con, "kmedoids", k=2, missing="skip").cluster.count() == 2
    assert call_function(con, "kmedoids", k=2, metric="gower").cluster.count() == 5


def test_blank_rows_do_not_count_as_incomplete(con):
    create_table(con, [[1, 1], [2, 2], [9, 9], *[[np.nan] * 2] * 5])
    assert call_function(con, "kmedoids", k=2).cluster.fillna(0).tolist() == [1, 1, 2, 0, 0, 0, 0, 0]


def test_a_mostly_incomplete_group_is_an_error_but_an_unasked_question_is_not(con):
    values = np.column_stack([make_blobs(300, 3, 2), np.arange(300) >= 240])
    values[245:, 2] = np.nan
    create_table(con, values)
    with pytest.raises(duckdb.InvalidInputException, match=r"in the group of row 241, 55 of 60 rows .* 'x2'"):
        call_function(con, "kmeans", partition_by=["x3"])
    values[240:, 2] = np.nan
    create_table(con, values)
    assert call_function(con, "kmeans", partition_by=["x3"]).silhouette.notna().all()


@pytest.mark.parametrize("groups", [2, 20])
def test_groups_that_were_asked_different_questions_fit_as_they_do_alone(con, groups):
    con.execute(f"""
        CREATE TABLE t AS SELECT i % {groups} AS form, hash(i) % 50 AS q,
            if(i % 2 = 0, hash(-i) % 50, NULL) AS a, if(i % 2 = 1, hash(i, 1) % 50, NULL) AS b,
            if(i % 2 = 0, 1, NULL) AS agreed_to_a, if(i % 2 = 1, 1, NULL) AS agreed_to_b
        FROM range(200) r(i)""")
    together = call_function(con, "kmedoids", partition_by=["form"])
    for form in 0, 1:
        con.execute(f"CREATE OR REPLACE TABLE one AS FROM t WHERE form = {form}")
        alone, own = call_function(con, "kmedoids", "one"), together[together.form == form]
        assert own.iloc[:, :4].to_numpy(float).tolist() == alone.iloc[:, :4].to_numpy(float).tolist()


def test_a_group_that_lacks_a_column_is_an_error_under_cosine(con):
    values = np.column_stack([make_blobs(100, 3, 2), np.arange(100) // 30])
    values[30:60, 1] = np.nan
    create_table(con, values)
    with pytest.raises(duckdb.InvalidInputException, match=r"in the group of row 31, 30 of 30 rows .* 'x1'"):
        call_function(con, "kmeans", metric="cosine", partition_by=["x3"])


def test_small_groups_are_checked_together(con):
    values = np.column_stack([make_blobs(100, 2, 2), np.arange(100) // 10])
    values[np.arange(100) % 10 >= 3, 1] = np.nan
    create_table(con, values)
    with pytest.raises(duckdb.InvalidInputException, match=r"kmeans: 70 of 100 rows .* 'x1'"):
        call_function(con, "kmeans", partition_by=["x2"])


def test_incomplete_rows_count_by_their_weight(con):
    create_table(con, {"x": range(7), "y": [1, 5, 2, None, None, None, None], "w": [1, 1, 1, 0, 0, 0, 0]})
    assert call_function(con, "kmeans", k=2, weight="w").cluster.notna().all()
    create_table(con, {"x": range(4), "y": [1, 5, 2, None], "w": [1, 1, 1, 1000]})
    with pytest.raises(duckdb.InvalidInputException, match="missing values, most of all in 'y'"):
        call_function(con, "kmeans", k=2, weight="w")


def test_a_filter_question_is_refused(con):
    create_table(con, {"has_car": [1, 1, 1, 1, 0, 0], "km": [10, 20, 30, 40, None, None], "q": [1, 2, 4, 5, 1, 5]})
    with pytest.raises(duckdb.InvalidInputException, match="'has_car' varies only in rows that lack 'km'"):
        call_function(con, "kmeans", k=2)
    assert call_function(con, "kmeans", k=2, exclude=["has_car"]).cluster.notna().all()


@pytest.mark.parametrize("function", ["kmedoids", "kmeans", "ward"])
@pytest.mark.numerical
def test_scattered_missing_values_are_imputed_when_most_rows_are_incomplete(con, function):
    values = make_likert(400, 20, 3)
    values[np.random.default_rng(0).random(values.shape) < 0.04] = np.nan
    values[0, 3:] = np.nan
    assert np.isnan(values).any(axis=1).mean() > 0.5
    create_table(con, np.where(np.isnan(values), np.nanmedian(values[1:], axis=0), values)[1:])
    expected = call_function(con, function)
    create_table(con, values)
    result = call_function(con, function)
    assert result.iloc[0, :4].isna().all()
    assert result.cluster[1:].tolist() == expected.cluster.tolist()
    np.testing.assert_allclose(result.distance[1:], expected.distance)


@pytest.mark.numerical
def test_gower_needs_half_of_a_rows_values(con):
    values = make_likert(100, 13, 3)
    values[0, 1:] = values[1, 6:] = values[2, 7:] = np.nan
    create_table(con, values)
    assert call_function(con, "kmedoids", metric="gower").cluster.isna().tolist() == [True] * 2 + [False] * 98
