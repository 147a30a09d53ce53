"""The accumulate functions of metrics whose column parameter is a weight. See kernels/metrics.py."""

import numpy as np

from duckdb_cluster.kernels.jit import helper
from duckdb_cluster.kernels.metrics import Accumulators
from duckdb_cluster.kernels.simd import Vector, absolute, maximum, minimum, multiply_add, where


@helper
def accumulate_weighted_mismatch(total: Vector, weight_sum: Vector, x: Vector, y: float, weight: float) -> Accumulators:
    return where(x != y, total + weight, total), weight_sum + weight


@helper
def accumulate_weighted_jaccard(total: Vector, union_size: Vector, x: Vector, y: float, weight: float) -> Accumulators:
    return multiply_add(absolute(x - y), weight, total), multiply_add(maximum(x, y), weight, union_size)


@helper
def accumulate_weighted_gower(total: Vector, weight_sum: Vector, x: Vector, y: float, parameter: float) -> Accumulators:
    """`parameter` is the column's weight, negated for a category."""
    weight, is_present = abs(parameter), x - y == x - y
    difference = minimum(absolute(x - y), 1.0 if parameter < 0 else np.inf)
    total = where(is_present, multiply_add(difference, weight, total), total)
    return total, where(is_present, weight_sum + weight, weight_sum)


@helper
def accumulate_mixed(total: Vector, unused: Vector, x: Vector, y: float, mismatch_cost: float) -> Accumulators:
    """Huang (1998). `mismatch_cost` is 0 for a numeric column, which adds its squared difference."""
    if mismatch_cost > 0:
        return where(x != y, total + mismatch_cost, total), unused
    return multiply_add(x - y, x - y, total), unused
