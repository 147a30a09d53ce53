"""WeightedDataset: the input of every clustering method and score."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.distances.indexing import take_rows
from duckdb_cluster.distances.metrics import EUCLIDEAN


class DatasetColumns(NamedTuple):
    """What the d columns of a dataset's points are. A value in the source's units is origin + scale * coordinate."""

    # Of each column's feature. An embedding has several columns.
    names: tuple[str, ...]
    kinds: tuple[str, ...]
    origin: FloatArray
    scale: FloatArray
    # All features, including the constant ones, which have no column.
    feature_names: tuple[str, ...]


class WeightedDataset(NamedTuple):
    """Distinct points in canonical order. A point's weight is the sum of the weights of its source rows."""

    points: FloatArray
    weights: FloatArray
    distance: DistanceFunction
    # (n,) Missing values per point. None unless incomplete rows take part in the fit and there is one.
    missing_counts: IntArray | None = None
    # Set by preprocessing, for methods that model each column.
    columns: DatasetColumns | None = None

    def select_points(self, indices: IntArray, weights: FloatArray | None = None) -> WeightedDataset:
        missing_counts = None if self.missing_counts is None else self.missing_counts[indices]
        return WeightedDataset(
            take_rows(self.points, indices),
            self.weights[indices] if weights is None else weights,
            self.distance,
            missing_counts,
            self.columns,
        )

    def with_euclidean_distance(self) -> WeightedDataset:
        return self._replace(distance=DistanceFunction(EUCLIDEAN, self.distance.parameters))

    def compute_weighted_sum(self, values: FloatArray) -> float:
        """Avoids `@`, because the summation order of BLAS depends on its thread count."""
        return float(np.einsum("i,i->", self.weights, values))

    def compute_cost(self, centers: FloatArray, power: int = 1) -> float:
        """Return the weighted sum of each point's distance to its nearest center, raised to `power`."""
        return self.compute_weighted_sum(self.distance.find_nearest(self.points, centers).distances ** power)
