"""Helpers that create a model table and apply it."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import build_call_sql


def create_model(con, source="t", name="m", **arguments):
    con.execute(f"CREATE OR REPLACE TABLE {name} AS {build_call_sql('cluster_model', source, **arguments)}").fetchall()
    return con.execute(f"FROM {name}").df()


def predict_table(con, source="t", model="m"):
    return con.execute(f"FROM cluster_predict('{source}', '{model}')").df()


def get_labels(result):
    """Return the cluster numbers, with 0 for NULL."""
    return result["cluster"].fillna(0).tolist()


def evaluate_model_sql(con, source="t", model="m", alias="s"):
    """Return the `cluster` of cluster_model_sql's expression, in a DuckDB that has none of the functions."""
    [(expression,)] = con.execute(f"FROM cluster_model_sql('{model}')").fetchall()
    with duckdb.connect() as plain:
        plain.register("incoming", con.sql(f"FROM {source}").to_arrow_table())
        return plain.execute(f"SELECT {expression} AS cluster FROM incoming {alias}").df()


def assert_clusters(con, source, expected):
    """Assert that cluster_predict and cluster_model_sql give the `expected` clusters under the model `m`."""
    [(expression,)] = con.execute("FROM cluster_model_sql('m')").fetchall()
    for query in f"SELECT cluster FROM cluster_predict('{source}', 'm')", f"SELECT {expression} FROM {source}":
        assert [cluster for (cluster,) in con.execute(query).fetchall()] == list(expected)


def assert_rejected(con, source, message):
    """Assert that cluster_predict and cluster_model_sql raise an error that matches `message`."""
    [(expression,)] = con.execute("FROM cluster_model_sql('m')").fetchall()
    for query in f"FROM cluster_predict('{source}', 'm')", f"SELECT {expression} FROM {source}":
        with pytest.raises(duckdb.Error, match=message):
            con.execute(query).fetchall()


def write_shards(data, shard_count, directory="events"):
    """Split a data frame, or an array whose columns become x0, x1 and so on, into Parquet files."""
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data).add_prefix("x")
    Path(directory).mkdir(exist_ok=True)
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), shard_count)):
        frame.iloc[rows].to_parquet(Path(directory, f"{index:03}.parquet"), index=False)
