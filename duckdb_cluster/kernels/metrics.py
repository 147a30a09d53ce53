"""Every metric, as an accumulate function for one column and a finalize function for the accumulators.

An accumulate function takes two accumulators, one column `x` of 32 points, the same column `y` of one point, and the
column's parameter.
"""

from duckdb_cluster.kernels.jit import helper
from duckdb_cluster.kernels.simd import Vector, absolute, arcsin, maximum, minimum, multiply_add, power, sqrt, where

EARTH_RADIUS_KM = 6371.0088

Accumulators = tuple[Vector, Vector]


@helper
def accumulate_absolute_difference(total: Vector, unused: Vector, x: Vector, y: float, one: float) -> Accumulators:
    """The factor `one` moves the addition to the FMA units, which are otherwise idle during the subtraction."""
    return multiply_add(absolute(x - y), one, total), unused


@helper
def accumulate_squared_difference(total: Vector, unused: Vector, x: Vector, y: float, parameter: float) -> Accumulators:
    return multiply_add(x - y, x - y, total), unused


@helper
def accumulate_max_difference(total: Vector, unused: Vector, x: Vector, y: float, parameter: float) -> Accumulators:
    return maximum(absolute(x - y), total), unused


@helper
def accumulate_minkowski(total: Vector, max_difference: Vector, x: Vector, y: float, p: float) -> Accumulators:
    """Powers are relative to the running maximum difference, so that none overflows."""
    difference = absolute(x - y)
    ratio = power(maximum(minimum(difference, max_difference) / maximum(difference, max_difference), 0.0), p)
    return where(difference > max_difference, total * ratio + 1.0, total + ratio), maximum(difference, max_difference)


@helper
def accumulate_mismatch(total: Vector, column_count: Vector, x: Vector, y: float, parameter: float) -> Accumulators:
    return where(x != y, total + 1.0, total), column_count + 1.0


@helper
def accumulate_jaccard(total: Vector, union_size: Vector, x: Vector, y: float, parameter: float) -> Accumulators:
    return total + absolute(x - y), union_size + maximum(x, y)


@helper
def accumulate_gower(total: Vector, shared_count: Vector, x: Vector, y: float, max_difference: float) -> Accumulators:
    """Gower (1971). Category codes are integers, so a `max_difference` of 1 makes their difference a mismatch."""
    is_present = x - y == x - y
    return where(is_present, total + minimum(absolute(x - y), max_difference), total), where(
        is_present, shared_count + 1.0, shared_count
    )


@helper
def finalize_identity(total: Vector, unused: Vector, parameter: float) -> Vector:
    return total


@helper
def finalize_sqrt(total: Vector, unused: Vector, parameter: float) -> Vector:
    return sqrt(total)


@helper
def finalize_minkowski(total: Vector, max_difference: Vector, p: float) -> Vector:
    return max_difference * power(total, 1.0 / p)


@helper
def finalize_half(total: Vector, unused: Vector, parameter: float) -> Vector:
    """For unit vectors this is 1 - cos, without catastrophic cancellation at small angles."""
    return total * 0.5


@helper
def finalize_mean(total: Vector, count: Vector, parameter: float) -> Vector:
    return total / maximum(count, 1.0)


@helper
def finalize_gower(total: Vector, shared_count: Vector, parameter: float) -> Vector:
    return where(shared_count > 0.0, total / shared_count, 1.0)


@helper
def finalize_haversine(squared_chord: Vector, unused: Vector, parameter: float) -> Vector:
    return arcsin(minimum(sqrt(squared_chord) * 0.5, 1.0)) * (2 * EARTH_RADIUS_KM)
