"""The two steps of k-prototypes (Huang, 1998). The update reads only the points that have changed cluster."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.nearest import LABEL, NEAREST_DISTANCE, TIE_TOLERANCE, rank_centers
from duckdb_cluster.kernels.simd import LANE_COUNT, allocate_on_stack
from duckdb_cluster.kernels.tiles import DistanceKernel


@kernel
def assign_tiles(
    distance_kernel: DistanceKernel,
    tiles: FloatArray,
    weights: FloatArray,
    centers: FloatArray,
    labels: IntArray,
    start: int,
    stop: int,
) -> float:
    """Write start..stop of `labels` (n,), and return those points' sum of distances, times `weights` (n,).

    `tiles` (m, d, 32) holds the points, and `centers` is (k, d). `start` must be a multiple of 32.
    """
    ranking, cost = allocate_on_stack(tiles, 3), 0.0
    for position in range(start, stop, LANE_COUNT):
        tile_index = position // LANE_COUNT
        rank_centers(distance_kernel, centers, tiles[tile_index : tile_index + 1], ranking)
        for lane in range(min(LANE_COUNT, stop - position)):
            i = np.uintp(position + lane)
            labels[i] = int(ranking[LABEL, lane])
            cost += weights[i] * ranking[NEAREST_DISTANCE, lane]
    return cost


@kernel
def update_prototypes(
    data: tuple[FloatArray, FloatArray, IntArray],
    levels: tuple[IntArray, FloatArray, IntArray, IntArray],
    new_labels: IntArray,
    labels: IntArray,
    statistics: tuple[IntArray, FloatArray, FloatArray],
    centers: FloatArray,
) -> int:
    """Move the points from `labels` (n,), where -1 is no cluster, to `new_labels` (n,). Return how many have moved.

    `data` is points (n, d), weights (n,) and the indices of the m numeric columns. `levels` is the codes (c, n), values
    and offsets of a `LevelEncoding`, and the indices of its c columns. Writes `labels`, the non-empty clusters' rows of
    `centers` (k, d), and `statistics`: point counts (k,), numeric sums followed by the weight (k, m + 1), and the
    weight in each level (k, levels).
    """
    points, weights, numeric_columns = data
    codes, values, offsets, category_columns = levels
    sizes, sums, counts = statistics
    moved_count, numeric_count = 0, len(numeric_columns)
    for i in range(len(labels)):
        if labels[i] == new_labels[i]:
            continue
        for label, sign in ((labels[i], -1), (new_labels[i], 1)):
            if label >= 0:
                cluster, weight = np.uintp(label), sign * weights[i]
                sizes[cluster] += sign
                sums[cluster, numeric_count] += weight
                for j in range(numeric_count):
                    sums[cluster, j] += weight * points[i, np.uintp(numeric_columns[j])]
                for j in range(codes.shape[0]):
                    counts[cluster, codes[j, i]] += weight
        labels[i] = new_labels[i]
        moved_count += 1

    for c in range(len(sizes)):
        if sizes[c] == 0 or sums[c, numeric_count] <= 0:
            continue
        for j in range(numeric_count):
            centers[c, numeric_columns[j]] = sums[c, j] / sums[c, numeric_count]
        for j in range(len(category_columns)):
            mode = offsets[j]
            for level in range(offsets[j] + 1, offsets[j + 1]):
                if counts[c, level] * (1 - TIE_TOLERANCE) > counts[c, mode]:
                    mode = level
            centers[c, category_columns[j]] = values[mode]
    return moved_count
