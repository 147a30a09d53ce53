"""The distance primitive of every algorithm: from a few points to tiles of 32 points.

Points are the rows of an (n, d) matrix. A tile stores 32 points column-major, with shape (d, 32).
"""

import functools
import math
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import config, from_dtype, types
from numba.extending import intrinsic

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import get_address, helper, kernel
from duckdb_cluster.kernels.simd import LANE_COUNT, broadcast, create_zeros, load, load_lanes, store, transpose_block

# A compiled metric: the address of its tile distance function, and its (d,) per-column parameters.
DistanceKernel = tuple[int, FloatArray]

# Points per call of `compute_tile_distances`, so that the distances stay in the L1 cache.
BATCH_SIZE = 32


def _get_argument_types(dtype: Any) -> tuple[Any, ...]:
    matrix, tiles = types.Array(dtype, 2, "C"), types.Array(dtype, 3, "C")
    return types.float64[::1], matrix, types.intp, types.intp, tiles, types.intp, types.intp, matrix


def _get_register_block_bytes() -> int:
    """Return the size of one point's accumulator, such that those of 4 points fill half of the vector registers.

    AVX-512 has 32 registers of 64 bytes. AVX2 has 16 of 32 bytes, and NEON 32 of 16 bytes.
    """
    features = getattr(config, "CPU_FEATURES", None)
    return 256 if "+avx512f" in (get_host_cpu_features().flatten() if features is None else features) else 64


# The float64 lanes of which a kernel can keep about 8 vectors in registers.
REGISTER_LANES = _get_register_block_bytes() // 8


@functools.cache
def compile_distance_kernel(
    accumulate: Any, finalize: Any, dtype: type = np.float64, block_bytes: int | None = None
) -> int:
    """Return the address of the tile distance function for a metric's `accumulate` and `finalize` functions.

    `block_bytes` overrides the processor's register blocking, on which no result depends.
    """
    block_lanes = min((block_bytes or 8 * REGISTER_LANES) // np.dtype(dtype).itemsize, LANE_COUNT)

    def compute_distances(
        parameters: FloatArray,
        points: FloatArray,
        start: int,
        stop: int,
        tiles: FloatArray,
        tile_start: int,
        tile_stop: int,
        out: FloatArray,
    ) -> None:
        for tile_index in range(tile_start, tile_stop):
            column, i = (tile_index - tile_start) * LANE_COUNT, start
            while i + 4 <= stop:  # unrolled by 4, to share each load and hide instruction latency
                for lane in range(0, LANE_COUNT, block_lanes):
                    a = b = c = d = a2 = b2 = c2 = d2 = create_zeros(tiles, block_lanes)
                    for j in range(tiles.shape[1]):
                        x = load_lanes(tiles, (tile_index, j, lane), block_lanes)
                        parameter, row = parameters[j], np.uintp(i)
                        a, a2 = accumulate(a, a2, x, points[row, j], parameter)
                        b, b2 = accumulate(b, b2, x, points[row + np.uintp(1), j], parameter)
                        c, c2 = accumulate(c, c2, x, points[row + np.uintp(2), j], parameter)
                        d, d2 = accumulate(d, d2, x, points[row + np.uintp(3), j], parameter)
                    store(out, (i - start, column + lane), finalize(a, a2, parameters[0]))
                    store(out, (i - start + 1, column + lane), finalize(b, b2, parameters[0]))
                    store(out, (i - start + 2, column + lane), finalize(c, c2, parameters[0]))
                    store(out, (i - start + 3, column + lane), finalize(d, d2, parameters[0]))
                i += 4
            while i < stop:
                e = e2 = broadcast(tiles, 0)
                for j in range(tiles.shape[1]):
                    e, e2 = accumulate(e, e2, load(tiles, (tile_index, j)), points[np.uintp(i), j], parameters[j])
                store(out, (i - start, column), finalize(e, e2, parameters[0]))
                i += 1

    compute_distances.__qualname__ = f"{accumulate.__name__}.{finalize.__name__}.{block_lanes}"
    return get_address(
        _retain_dispatcher(kernel(compute_distances, dependencies=(accumulate, finalize), no_cpython_wrapper=True)),
        _get_argument_types(from_dtype(np.dtype(dtype))),
    )


@functools.cache  # the machine code lives only as long as its dispatcher
def _retain_dispatcher(dispatcher: Any) -> Any:
    return dispatcher


@intrinsic
def compute_tile_distances(
    typing_context: Any,
    distance_kernel: Any,
    points: Any,
    start: Any,
    stop: Any,
    tiles: Any,
    tile_start: Any,
    tile_stop: Any,
    out: Any,
) -> Any:
    """Write out[i - start, 32 * (t - tile_start) + lane] for points start..stop and tiles tile_start..tile_stop."""
    expected_types = _get_argument_types(tiles.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, parameters = builder.extract_value(values[0], 0), builder.extract_value(values[0], 1)
        casts = zip([parameters, *values[1:]], [distance_kernel[1], *signature.args[1:]], expected_types)
        function = builder.inttoptr(
            address, context.call_conv.get_function_type(types.none, expected_types).as_pointer()
        )
        arguments = [context.cast(builder, *argument) for argument in casts]
        context.call_conv.call_function(builder, function, types.none, expected_types, arguments)
        return context.get_dummy_value()

    return types.none(distance_kernel, points, start, stop, tiles, tile_start, tile_stop, out), lower


@helper
def fill_tile(points: FloatArray, indices: IntArray, start: int, stop: int, tiles: FloatArray, tile_index: int) -> None:
    """Write the first 32 of points[indices[start:stop]] to tiles[tile_index]. Padding lanes repeat the last point."""
    column_count, last = points.shape[1], stop - 1
    if column_count < 4:
        for lane in range(LANE_COUNT):
            row = np.uintp(indices[min(start + lane, last)])
            for j in range(column_count):
                tiles[np.uintp(tile_index), j, lane] = points[row, j]
        return
    for lane in range(0, LANE_COUNT, 4):
        i = start + lane
        rows = indices[min(i, last)], indices[min(i + 1, last)], indices[min(i + 2, last)], indices[min(i + 3, last)]
        for j in range(0, column_count, 4):  # the last block may overlap the previous one
            transpose_block(points, rows, min(j, column_count - 4), tiles, (tile_index, lane))


@kernel
def fill_tiles(points: FloatArray, indices: IntArray, start: int, stop: int, tiles: FloatArray) -> None:
    """Write points[indices[start:stop]] to `tiles` (m, d, 32). `start` must be a multiple of 32."""
    for position in range(start, stop, LANE_COUNT):
        fill_tile(points, indices, position, stop, tiles, position // LANE_COUNT)


@kernel
def compute_distance_matrix(
    distance_kernel: DistanceKernel,
    points: FloatArray,
    tiles: FloatArray,
    tile_start: int,
    tile_stop: int,
    out: FloatArray,
) -> None:
    """Write `out` (n, 32 * (tile_stop - tile_start)), the distances from `points` (n, d) to those tiles."""
    compute_tile_distances(distance_kernel, points, 0, points.shape[0], tiles, tile_start, tile_stop, out)


def allocate_aligned(*shape: int, dtype: type = np.float64) -> FloatArray:
    """Return an uninitialized array. A large one is cache-line aligned, which halves the time of a vector load."""
    if (element_count := math.prod(shape)) <= 512:
        return np.empty(shape, dtype)
    buffer: FloatArray = np.empty(element_count + 64, dtype)
    padding = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[padding : padding + element_count].reshape(shape)


def allocate_vectors(*shape: int, dtype: type = np.float64) -> FloatArray:
    """Return an uninitialized (*shape, 32) array."""
    return allocate_aligned(*shape, LANE_COUNT, dtype=dtype)


def count_tiles(point_count: int) -> int:
    return -(-point_count // LANE_COUNT)
