"""Centers in the layout of the float32 dot product kernels."""

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.kernels.metrics import finalize_identity
from duckdb_cluster.kernels.products import PackedCenters, Workspace, accumulate_product, pack_center_rows
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import BATCH_SIZE, allocate_vectors, compile_distance_kernel, count_tiles

# The cost of one coordinate of a float32 dot product, in the unit of `map_blocks`.
PRODUCT_COST = 0.125


def allocate_rows(row_count: int, column_count: int) -> FloatArray:
    """Return an uninitialized float32 matrix whose column count is rounded up to a multiple of 32."""
    return allocate_vectors(row_count, count_tiles(column_count), dtype=np.float32).reshape(row_count, -1)


def allocate_workspace(k: int, column_count: int) -> Workspace:
    batch = allocate_rows(BATCH_SIZE, column_count)
    batch[:, column_count:] = 0
    return batch, allocate_rows(BATCH_SIZE, k)


def pack_centers(centers: FloatArray, origin: FloatArray) -> PackedCenters:
    k, column_count = centers.shape
    rows, tiles = allocate_rows(k, column_count), allocate_vectors(count_tiles(k), column_count, dtype=np.float32)
    squared_norms = np.full(len(tiles) * LANE_COUNT, np.inf, np.float32)
    rows[:, column_count:] = 0
    pack_center_rows(centers, origin, np.arange(k), rows, tiles, squared_norms)
    product_kernel = compile_distance_kernel(accumulate_product, finalize_identity, np.float32), origin
    return product_kernel, origin, rows, tiles, squared_norms
