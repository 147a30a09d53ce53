"""The tile distance function of a precomputed matrix. A point's only coordinate is its index in that matrix."""

import functools

import numpy as np
from numba import types

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.kernels.jit import get_address, kernel
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import _get_argument_types


@functools.partial(kernel, no_cpython_wrapper=True)
def gather_distances(
    parameters: FloatArray,
    points: FloatArray,
    start: int,
    stop: int,
    tiles: FloatArray,
    tile_start: int,
    tile_stop: int,
    out: FloatArray,
) -> None:
    """Write `out` as `compute_tile_distances` describes. `parameters` is n, followed by the flattened (n, n) matrix."""
    count = parameters[0]
    for i in range(start, stop):
        row_start = np.uintp(1 + points[i, 0] * count)
        for tile in range(tile_start, tile_stop):
            for lane in range(LANE_COUNT):
                index = tiles[tile, 0, lane]
                index = index if 0 <= index < count else 0.0  # an unused lane can hold any value
                out[i - start, (tile - tile_start) * LANE_COUNT + lane] = parameters[row_start + np.uintp(index)]


@functools.cache
def compile_gather_kernel() -> int:
    return get_address(gather_distances, _get_argument_types(types.float64))
