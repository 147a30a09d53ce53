"""`model :=` in the functions that read a labeled table."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from model_support import create_model
from sklearn.metrics import silhouette_samples
from support import build_call_sql, call_function, create_table, make_blobs

FIT_ARGUMENTS = {"columns": ["a", "b"], "transform": {"a": "log"}, "column_weights": {"b": 2}, "weight": "w"}


def make_customers(row_count=120, seed=0):
    rng, values = np.random.default_rng(seed), make_blobs(row_count, 3, 3)
    frame = pd.DataFrame({"a": np.exp(values[:, 0] / 3), "b": values[:, 1], "other": values[:, 2]})
    return frame.assign(w=rng.integers(1, 4, row_count), part=rng.choice(["x", "y"], row_count))


def store_predictions(con, source="t"):
    con.execute(f"CREATE OR REPLACE TABLE result AS FROM cluster_predict('{source}', 'm')").fetchall()


@pytest.mark.parametrize("function", ["cluster_score", "cluster_summary", "cluster_profile", "cluster_map"])
def test_a_model_stands_for_the_arguments_of_its_fit(con, function):
    create_table(con, make_customers())
    create_model(con, **FIT_ARGUMENTS)
    store_predictions(con)
    expected = call_function(con, function, "result", metric="manhattan", **FIT_ARGUMENTS)
    actual = call_function(con, function, "result", model="m")
    pd.testing.assert_frame_equal(actual[list(expected)], expected)


@pytest.mark.numerical
@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "kprototypes", "gamma": 7},
        {"method": "kmedoids", "metric": "gower", "missing": "impute"},
        {"method": "kmedoids", "metric": "minkowski", "p": 3, "partition_by": ["part"]},
        {"method": "kmeans", "metric": "cosine", "max_share": 0.35},
        {"method": "gaussian_mixture", "k": 3},
        {"method": "dbscan", "eps": 1.5},
    ],
    ids=str,
)
def test_silhouettes_equal_those_of_the_fit(con, arguments):
    frame = make_customers()
    frame.loc[::17, "b"] = np.nan
    create_table(con, frame)
    create_model(con, **arguments)
    call = build_call_sql(arguments["method"], **{name: arguments[name] for name in arguments.keys() - {"method"}})
    expected = con.execute(f"CREATE TABLE result AS {call}; FROM result").df().silhouette
    actual = call_function(con, "cluster_silhouette", "result", model="m", partition_by=arguments.get("partition_by"))
    assert expected.notna().sum() > 60
    np.testing.assert_allclose(actual.silhouette, expected, atol=1e-9)


@pytest.mark.numerical
def test_new_rows_keep_the_fitted_scaling_unless_an_argument_overrides_it(con):
    create_table(con, training := make_customers()[["a", "b"]])
    create_table(con, new := training * [3, 1], "new")
    create_model(con, method="kmeans")
    store_predictions(con, "new")
    for arguments, points in ({}, new / training.std()), ({"scale": "none"}, new), ({"columns": ["b"]}, new[["b"]]):
        result = call_function(con, "cluster_silhouette", "result", model="m", **arguments)
        np.testing.assert_allclose(result.silhouette, silhouette_samples(points, result.cluster), atol=1e-7)


def test_crosstab_tests_only_the_columns_that_the_model_does_not_read(con):
    create_table(con, make_customers())
    create_model(con, **FIT_ARGUMENTS)
    store_predictions(con)
    crosstab = call_function(con, "cluster_crosstab", "result", model="m")
    assert set(crosstab.variable[crosstab.p_value.isna()]) == {"a", "b"}
    assert set(crosstab.variable[crosstab.p_value.notna()]) == {"other", "part"}


def test_invalid_models_are_errors(con):
    create_table(con, make_customers())
    create_model(con, columns=["a", "b"], partition_by="part")
    store_predictions(con)
    con.execute("CREATE TABLE narrow AS SELECT * EXCLUDE (b) FROM result").fetchall()
    for source, arguments, message in (
        ("result", {"model": "m"}, r"Pass partition_by := \['part'\]"),
        ("narrow", {"model": "m", "partition_by": "part"}, "the model needs the column 'b'"),
        ("result", {"model": "t"}, "cluster_score: .*model"),
    ):
        with pytest.raises(duckdb.InvalidInputException, match=message):
            call_function(con, "cluster_score", source, **arguments)
