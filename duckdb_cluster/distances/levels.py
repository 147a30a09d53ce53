"""Dictionary encoding of each column, for modes and per-level distance sums."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.kernels.clusters import count_cluster_levels
from duckdb_cluster.kernels.levels import look_up_levels
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks, parallel_map

_MAX_LEVELS_FOR_SCAN = 24  # up to this many levels, one comparison per level is faster than an argsort
_MIN_SAMPLED_POINTS, _SAMPLE_SIZE = 20_000, 4000


class LevelEncoding:
    """values[offsets[j]:offsets[j + 1]] are column j's sorted distinct values. `codes` (d, n) index `values`."""

    def __init__(self, points: FloatArray) -> None:
        point_count, column_count = points.shape
        self.codes = np.empty((column_count, point_count), np.uint32)

        values = self._encode_sampled_levels(points) if point_count > _MIN_SAMPLED_POINTS else {}

        def encode_column(j: int) -> None:
            column = points[:, j].copy()
            sorted_values = np.sort(column)
            is_new = np.concatenate(((True,), sorted_values[1:] != sorted_values[:-1]))
            values[j] = sorted_values[is_new]
            if len(values[j]) <= _MAX_LEVELS_FOR_SCAN:
                self.codes[j] = sum(((column >= value).view(np.uint8) for value in values[j][1:]), np.uint8(0))
            else:
                self.codes[j, column.argsort()] = is_new.cumsum() - 1

        remaining = [j for j in range(column_count) if j not in values]
        if point_count > _MIN_SAMPLED_POINTS:
            parallel_map(encode_column, remaining)
        else:
            for j in remaining:
                encode_column(j)
        self.offsets = compute_offsets(np.array([len(values[j]) for j in range(column_count)], np.intp))
        self.values = np.concatenate([np.empty(0), *(values[j] for j in range(column_count))])
        self.codes += self.offsets[:-1, None].astype(np.uint32)

    def _encode_sampled_levels(self, points: FloatArray) -> dict[int, FloatArray]:
        """Encode the columns whose few levels all occur in a sample, in one pass. Return their levels by column."""
        sampled = map(np.unique, points[:: len(points) // _SAMPLE_SIZE].T)
        values = {j: levels for j, levels in enumerate(sampled) if len(levels) <= LANE_COUNT}
        if not values:
            return values
        columns, table, is_missed = (
            np.array(list(values)),
            np.full((len(values), LANE_COUNT), np.nan),
            np.zeros(len(values), np.intp),
        )
        for row, levels in zip(table, values.values()):
            row[: len(levels)] = levels
        map_blocks(
            lambda start, stop: look_up_levels(points, start, stop, columns, table, self.codes, is_missed),
            len(points),
            MEMORY_COST * len(columns),
        )
        return {j: values[j] for j in columns[is_missed == 0].tolist()}

    def count_levels(self, weights: FloatArray, labels: IntArray, k: int) -> FloatArray:
        """Return each cluster's weight in each level."""
        counts = np.zeros((k, len(self.values)))
        count_cluster_levels(self.codes, weights, labels, counts)
        return counts

    def compute_modes(self, counts: FloatArray) -> FloatArray:
        """Return the (k, d) modes for the result of `count_levels`. The smallest value wins a tie."""
        return compute_level_modes(self.values, self.offsets, counts)


def compute_level_modes(values: FloatArray, offsets: IntArray, counts: FloatArray) -> FloatArray:
    """`LevelEncoding.compute_modes` for the given `values` and `offsets`."""
    max_counts = np.maximum.reduceat(counts, offsets[:-1], axis=1).repeat(np.diff(offsets), axis=1)
    tied_values = np.where(counts >= max_counts * (1 - TIE_TOLERANCE), values, np.inf)
    return np.ascontiguousarray(np.minimum.reduceat(tied_values, offsets[:-1], axis=1))
