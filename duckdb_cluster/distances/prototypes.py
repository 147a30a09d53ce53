"""Prototypes under the mixed metric: means of the numeric columns, and modes of the categorical ones."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.levels import LevelEncoding


def find_category_columns(dataset: WeightedDataset) -> IntArray:
    """A categorical column's parameter is its mismatch cost, and a numeric column's is 0."""
    return np.flatnonzero(dataset.distance.parameters)


class PrototypeEncoding:
    """A dataset's columns by kind, with the levels of the categorical ones."""

    def __init__(self, dataset: WeightedDataset) -> None:
        self.dataset, self.category_columns = dataset, find_category_columns(dataset)
        self.numeric_columns = np.flatnonzero(dataset.distance.parameters == 0)
        self.levels = LevelEncoding(dataset.points.take(self.category_columns, axis=1))

    def compute_prototypes(self, labels: IntArray, k: int) -> FloatArray:
        """Return the (k, d) prototypes of non-empty clusters."""
        prototypes = compute_centroids(self.dataset, labels, k)
        counts = self.levels.count_levels(self.dataset.weights, labels, k)
        prototypes[:, self.category_columns] = self.levels.compute_modes(counts)
        return prototypes
