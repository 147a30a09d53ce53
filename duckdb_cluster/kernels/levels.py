"""Dictionary encoding of columns with few distinct values."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.simd import LANE_COUNT, count_trailing_zeros, load_lanes, to_bitmask

_LEVELS_PER_COMPARISON = 8


@kernel
def look_up_levels(
    points: FloatArray,
    start: int,
    stop: int,
    columns: IntArray,
    levels: FloatArray,
    codes: IntArray,
    is_missed: IntArray,
) -> None:
    """Write codes[j, start:stop] for each of `columns` (c,): the index of each value among the column's `levels`.

    `levels` (c, 32) is padded with NaN. Sets `is_missed` (c,) for a column with a value that is not among them.
    """
    for batch_start in range(start, stop, 8 * LANE_COUNT):
        for position in range(len(columns)):
            j = np.uintp(columns[position])
            for i in range(batch_start, min(batch_start + 8 * LANE_COUNT, stop)):
                first, matches, value = 0, 0, points[np.uintp(i), j]
                while not matches and first < LANE_COUNT:
                    matches = (
                        to_bitmask(load_lanes(levels, (position, first), _LEVELS_PER_COMPARISON) == value) << first
                    )
                    first += _LEVELS_PER_COMPARISON
                codes[j, np.uintp(i)] = count_trailing_zeros(matches)
                if not matches:
                    is_missed[position] = 1
