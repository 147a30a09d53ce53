"""Decides when cluster_sweep and cluster_stability estimate their fits from a sample, and draws that sample."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.precomputed import PrecomputedDistance
from duckdb_cluster.distances.sampling import sample_coreset
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.center_based import CenterBasedMethod
from duckdb_cluster.parameters import Boolean, Parameter

MAX_EXACT_POINTS = 100_000
MAX_ESTIMATED_K = 100

EXACT = Parameter(
    Boolean(),
    False,
    f"Whether every fit uses all rows. Otherwise those above {MAX_EXACT_POINTS:,} distinct rows are estimated.",
)


class Estimator(NamedTuple):
    """A method, and the sample from which it estimates fits to `dataset`."""

    method: CenterBasedMethod
    dataset: WeightedDataset
    sample: WeightedDataset
    # The index in `dataset` of each point of `sample`.
    indices: IntArray

    def estimate_centers(self, k: int, initial_centers: FloatArray | None = None) -> FloatArray:
        return self.method.estimate_centers(self.dataset, self.sample, k, initial_centers)


def create_estimator(dataset: WeightedDataset, method: ClusteringMethod, max_k: int) -> Estimator | None:
    """Return None where the fits must use all points."""
    if (
        len(dataset.points) <= MAX_EXACT_POINTS
        or max_k > MAX_ESTIMATED_K
        or not (isinstance(method, CenterBasedMethod) and method.supports_estimation)
        or isinstance(dataset.distance, PrecomputedDistance)
    ):
        return None
    rng = np.random.default_rng(method.seed)
    return Estimator(method, dataset, *sample_coreset(dataset, method.estimation_sample_size, rng))
