"""Per-cluster medians of presorted columns."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel


@kernel
def find_cluster_medians(
    values: FloatArray, indices: IntArray, weights: FloatArray, labels: IntArray, sums: FloatArray, medians: FloatArray
) -> None:
    """Write each non-empty cluster's weighted lower median to `medians` (k,).

    `values` is a sorted column without NaN, and `indices` are its points. `sums` (k,) is scratch space.
    """
    for i in range(len(sums)):
        sums[i] = 0
    for i in range(len(indices)):
        point = np.uintp(indices[i])
        sums[np.uintp(labels[point])] += weights[point] / 2
    for i in range(len(indices)):
        point = np.uintp(indices[i])
        cluster = np.uintp(labels[point])
        medians[cluster] = values[i] if sums[cluster] > 0 else medians[cluster]
        sums[cluster] -= weights[point]
