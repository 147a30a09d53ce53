"""Silhouette coefficients (Rousseeuw, 1987)."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.evaluation.silhouette_distances import DistanceSums
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks


def compute_silhouettes(
    sums: DistanceSums,
    labels: IntArray,
    point_indices: IntArray,
    row_weights: FloatArray | None,
    observation_weight: float | None,
) -> FloatArray:
    """Return (b - a) / max(a, b) for each row. Several rows may share a point.

    A row's peers exclude `observation_weight` where the weights are counts, and else the row's whole weight.
    """
    cluster_weights, coefficients = np.bincount(labels[point_indices], row_weights), np.empty(len(point_indices))

    def fill_block(start: int, stop: int) -> None:
        points = point_indices[start:stop]
        own_weights = observation_weight or (1 if row_weights is None else row_weights[start:stop])
        peer_weights = cluster_weights[labels[points]] - own_weights
        with np.errstate(invalid="ignore", divide="ignore"):
            own_means, other_means = sums.own_sums[points] / peer_weights, sums.other_means[points]
            ratios = (other_means - own_means) / np.maximum(own_means, other_means)
        coefficients[start:stop] = np.where((peer_weights <= 0) | np.isnan(ratios), 0, ratios)

    map_blocks(fill_block, len(point_indices), 10 * MEMORY_COST)
    return coefficients
