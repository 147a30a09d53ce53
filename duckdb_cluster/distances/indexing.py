"""Gathering, ordering and tiling the rows of arrays."""

import math

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.tiles import allocate_vectors, count_tiles, fill_tiles
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks

_MAX_SERIAL_SIZE = 100_000


def take_rows[T: np.generic](array: NDArray[T], indices: IntArray) -> NDArray[T]:
    """Return array[indices], gathered in parallel."""
    if indices.size * array[:1].size <= _MAX_SERIAL_SIZE:
        return array.take(indices, 0, None, "clip")
    array = np.ascontiguousarray(array)  # otherwise `take` copies it for every block
    result = np.empty((len(indices), *array.shape[1:]), array.dtype)
    cost = 2 * MEMORY_COST * math.prod(array.shape[1:])
    map_blocks(lambda start, stop: array.take(indices[start:stop], 0, result[start:stop], "clip"), len(indices), cost)
    return result


def argsort_rows(points: FloatArray) -> IntArray:
    """Return the indices that sort the rows lexicographically."""
    return np.lexsort(points.T[::-1])


def find_equal_rows(points: FloatArray, queries: FloatArray) -> IntArray:
    """Return the index of the first point that each query equals, or -1. NaN equals NaN."""
    rows = np.concatenate([points, queries])
    rows = np.where(np.isnan(rows), np.nan, rows + 0.0)  # one bit pattern for NaN, and one for zero
    _, first_indices, inverse = np.unique(
        rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True
    )
    indices = first_indices[inverse[len(points) :]]
    return np.where(indices < len(points), indices, -1)


def pack_tiles(points: FloatArray, indices: IntArray | None = None) -> FloatArray:
    """Return `points`, or points[indices], as (m, d, 32) tiles."""
    indices = np.arange(len(points)) if indices is None else indices
    tiles = allocate_vectors(count_tiles(len(indices)), points.shape[1])
    map_blocks(
        lambda start, stop: fill_tiles(points, indices, start, stop, tiles), len(indices), MEMORY_COST * points.shape[1]
    )
    return tiles


def compute_offsets(sizes: IntArray) -> IntArray:
    """Return the (m + 1,) boundaries of consecutive runs with these (m,) sizes."""
    return np.concatenate(((0,), sizes.cumsum()))
