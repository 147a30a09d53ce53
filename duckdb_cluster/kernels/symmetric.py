"""A matrix-vector product that reads half of a symmetric matrix, and starts no BLAS threads."""

import functools

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.kernels.jit import kernel


@functools.partial(kernel, fastmath={"reassoc", "contract"})
def multiply_symmetric(matrix: FloatArray, vector: FloatArray, product: FloatArray) -> None:
    """Write `product` (n,) = `matrix` (n, n) @ `vector` (n,), from the lower triangle."""
    for i in range(len(vector)):
        row, factor, total = matrix[i], vector[i], 0.0
        for j in range(i):
            total += row[j] * vector[j]
            product[j] += row[j] * factor
        product[i] = total + row[i] * factor
