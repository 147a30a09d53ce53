"""The kernels of cluster_predict: outlier scores, and a fused loop for complete numeric rows."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.nearest import LABEL, NEAREST_DISTANCE, TIE_TOLERANCE, rank_centers
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    count_trailing_zeros,
    load,
    store,
    to_bitmask,
)
from duckdb_cluster.kernels.tiles import DistanceKernel


@helper
def _count_quantiles(quantiles: FloatArray, label: int, distance: float) -> int:
    """Return the number of quantiles[label] up to `distance`.

    `quantiles` (k, width) has ascending rows, padded with NaN to a multiple of LANE_COUNT. Comparing whole vectors is
    faster than a binary search, whose branches are unpredictable.
    """
    count = 0
    for start in range(0, quantiles.shape[1], LANE_COUNT):
        count += count_trailing_zeros(~to_bitmask(load(quantiles, (label, start)) <= distance * (1 + TIE_TOLERANCE)))
    return count


@kernel
def locate_in_quantiles(labels: IntArray, distances: FloatArray, quantiles: FloatArray, indices: IntArray) -> None:
    """Write `indices` (n,): each distance's position in `quantiles`, flattened. A negative label counts as 0."""
    for i in range(len(labels)):
        label = max(labels[i], 0)
        indices[i] = label * quantiles.shape[1] + _count_quantiles(quantiles, label, distances[i])


@kernel
def predict_columns(
    distance_kernel: DistanceKernel,
    columns: FloatArray,
    scaling: tuple[FloatArray, FloatArray, float],
    components: tuple[FloatArray, IntArray, FloatArray, FloatArray],
    tile: FloatArray,
    outputs: tuple[IntArray, FloatArray, FloatArray],
) -> bool:
    """Scale `columns` (d, n), apply `rank_centers` and score the distances, one tile at a time.

    n is a multiple of LANE_COUNT. `components` are the centers (k, d) in tie-breaking order, with their cluster
    numbers, quantiles and shares. `tile` (1, d, 32) is workspace. Writes `outputs`: cluster numbers, distances and
    outlier scores, each (n,). Returns False at the first value that is not finite.
    """
    (origin, divisors, unit), (centers, cluster_numbers, quantiles, shares) = scaling, components
    numbers, distances, scores = outputs
    ranking = allocate_on_stack(tile, 3)
    for start in range(0, columns.shape[1], LANE_COUNT):
        zero_if_finite = broadcast(tile, 0)
        for j in range(columns.shape[0]):
            values = (load(columns, (j, start)) - origin[j]) / divisors[j]
            zero_if_finite = zero_if_finite + (values - values)
            store(tile, (0, j), values)
        rank_centers(distance_kernel, centers, tile, ranking)
        if to_bitmask(~(load(ranking, (NEAREST_DISTANCE,)) * unit + zero_if_finite < np.inf)):
            return False
        for lane in range(LANE_COUNT):
            label, distance = int(ranking[LABEL, lane]), ranking[NEAREST_DISTANCE, lane] * unit
            numbers[start + lane], distances[start + lane] = cluster_numbers[label], distance
            scores[start + lane] = shares[label, _count_quantiles(quantiles, label, distance)]
    return True
