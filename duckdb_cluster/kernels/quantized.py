"""Half the Manhattan distance of 16-bit points, as the sum of max(x, y) - x / 2 - y / 2 over the columns."""

from duckdb_cluster.kernels.jit import helper
from duckdb_cluster.kernels.metrics import Accumulators
from duckdb_cluster.kernels.simd import Vector, add_unsigned_maximum


@helper
def accumulate_maximum(total: Vector, unused: Vector, x: Vector, y: int, parameter: float) -> Accumulators:
    """The halved sums are two further columns, in each of which one side is 0."""
    return add_unsigned_maximum(total, x, y), unused
