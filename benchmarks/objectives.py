"""Objectives for `Benchmark.objective`, computed in the same way for every implementation. Lower is better."""

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.harness import Connection, Objective
from benchmarks.peers import compute_centroids, fetch_standardized


def fetch_result_column(connection: Connection, name: str) -> np.ndarray:
    return np.asarray(connection.execute(f"SELECT {name} FROM result").fetchnumpy()[name])


def make_inertia_objective(columns: str = "*") -> Objective:
    """The mean squared distance to the cluster's centroid, from the labels alone."""

    def compute_inertia(connection: Connection) -> float:
        values = fetch_standardized(connection, columns).astype(float)
        labels = fetch_result_column(connection, "cluster")
        return float(((values - compute_centroids(values, labels)[labels]) ** 2).sum() / len(values))

    return compute_inertia


def compute_medoid_cost(connection: Connection) -> float:
    """Return the mean Manhattan distance to the nearest medoid, from the medoids alone."""
    values = fetch_standardized(connection)
    medoids = values[fetch_result_column(connection, "is_medoid")]
    chunks = np.array_split(values, len(values) // 10_000 + 1)
    return sum(cdist(chunk, medoids, "cityblock").min(axis=1).sum() for chunk in chunks) / len(values)


def make_mean_objective(expression: str) -> Objective:
    """The mean of a SQL expression over the result."""
    return lambda connection: connection.execute(f"SELECT avg({expression}) FROM result").fetchall()[0][0]
